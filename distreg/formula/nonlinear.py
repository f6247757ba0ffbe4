"""Read ``nl()``, and the left sides that name its quantities."""

from collections.abc import Collection

from distreg.errors import ColumnError, did_you_mean
from distreg.formula.expressions import CONSTANTS, Resolver, bind
from distreg.formula.functions import COMPARISONS, LOGIC
from distreg.formula.specs import Node, quantities_in
from distreg.formula.uncertain import read_own

# The functions that may stand around a quantity on the left, to keep it in a range.
LEFT_LINKS = ("log", "logit")
# These are flat but for their jumps.
_STEPS = {"sign", "floor", "ceil", "round", "logical_not", "%/%", "//", *COMPARISONS, *LOGIC}


def is_nonlinear(right: Node) -> bool:
    """Say whether the right side of a part is a call of ``nl()``."""
    return (right.kind, right.value) == ("call", "nl")


def each_left(left: Node) -> tuple[Node, ...]:
    """Split the left of ``a + log(b) ~ x``, which stands for a part for each."""
    return left.args if left.kind == "chain" and set(left.value) == {"+"} else (left,)


def read_left(left: Node) -> tuple[Node, str]:
    """Return the name on the left of a later part, and its link."""
    if own := read_own(left):
        return own, "identity"
    name, link = left, "identity"
    if left.kind == "call" and len(left.args) == 1 and left.args[0].kind in ("name", "column"):
        name, link = left.args[0], left.value
        if link not in LEFT_LINKS:
            raise left.error(
                f"Only log() and logit() can stand on the left of a part. Write '{name.text} ~ ...'"
                ", and put any other function inside nl()."
            )
    if name.kind not in ("name", "column"):
        raise left.error("Each part after a comma starts with one parameter: 'sigma ~ x'.")
    return name, link


class _WithQuantities(Resolver):
    """Resolves the inside of ``nl()``, where a name may also be a quantity or a parameter."""

    def __init__(self, outer: Resolver, names: Collection[str]) -> None:
        super().__init__(outer.columns, outer.term_calls)
        self.mentions, self._names = outer.mentions, names

    def _resolve(self, node: Node) -> Node:
        name = node.value
        if node.kind == "call" and name in self.term_calls:
            raise node.error(
                f"{name}() is a term, which cannot stand inside nl(). Give it to a named "
                f"quantity, as in 'y ~ nl(a * x), a ~ {node.text}'."
            )
        if node.kind not in ("name", "column"):
            return super()._resolve(node)
        is_column, in_backticks = name in self.columns, node.kind == "column"
        if name in self._names and not is_column:
            return Node("quantity", name)
        if name in self._names and not in_backticks:
            raise node.error(
                f"{name!r} is both a column of the data and something to estimate. Rename one of "
                f"them. If the column is meant here, write it in backticks: `{name}`."
            )
        if self.columns and not is_column and name not in CONSTANTS:
            raise ColumnError(
                f"{name!r} is neither a column of the data nor the left side of a part."
                f"{did_you_mean(name, [*self._names, *self.columns])} To estimate it, add the "
                f"part '{node.text} ~ 1', or 'log({node.text}) ~ 1' if it is positive.",
                span=node.span,
            )
        return super()._resolve(node)


def read_expression(call: Node, names: Collection[str], resolver: Resolver) -> Node:
    """Return the argument of ``nl()``, in which `names` are quantities."""
    argument = bind(call, ["x"], required=1, positional=1)["x"]
    expression = _WithQuantities(resolver, names).value(argument)
    if not quantities_in(expression):
        raise call.error(
            f"{call.text} has nothing to estimate. Name a quantity in it and give that a part, "
            f"or write 0 + offset({argument.text})."
        )
    return expression


def with_slopes(node: Node) -> set[str]:
    """Return the quantities of an expression that do more than place a jump."""
    if node.kind == "quantity":
        return {node.value}
    operations = node.value if node.kind == "chain" else [node.value]
    # A chain is applied left first, so a step flattens all that comes before it.
    last = max((at for at, x in enumerate(operations) if x in _STEPS), default=None)
    first = last + 2 if last is not None else int(node.value == "ifelse")
    return set().union(*map(with_slopes, node.args[first:]))
