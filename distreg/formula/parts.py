"""Read a whole formula: the response and each part."""

from collections.abc import Iterator, Sequence

from distreg.errors import FormulaError, did_you_mean
from distreg.formula import functions as fn
from distreg.formula.algebra import Expander, is_bar
from distreg.formula.expressions import Resolver, bind
from distreg.formula.parser import read_parts
from distreg.formula.specs import Formula, Node, PredictorSpec, ResponseSpec, TermSpec
from distreg.formula.terms import read_groups, read_shrinkage, read_smooth
from distreg.formula.tokens import pointing_into


def parse(text: str, columns: Sequence[str] = ()) -> Formula:
    """Read a formula.

    Parameters
    ----------
    text : str
        The formula.
    columns : sequence of str
        The names of the data's columns, which give '.' its meaning.

    Raises
    ------
    FormulaError
        With a caret under the place, for any text that is not a formula.

    Examples
    --------
    >>> formula = parse("y ~ a * b, sigma ~ s(x)")
    >>> [[variable.text for variable in term] for term in formula.parts[0].linear.products]
    [['a'], ['b'], ['a', 'b']]
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be one string, such as 'y ~ x, sigma ~ x', not a "
            f"{type(text).__name__}."
        )
    with pointing_into(text):
        sides = read_parts(text)
        leaves = [leaf for node in (sides[0][0], *(s[1] for s in sides)) for leaf in _leaves(node)]
        named = {leaf.value for leaf in leaves if leaf.kind in ("name", "column")}
        has_dot = any(leaf.kind == "dot" for leaf in leaves)
        resolver = Resolver(set(columns))
        expander = Expander(resolver, [c for c in columns if c not in named] if has_dot else None)
        response = _read_response(sides[0][0], resolver)
        parts = []
        for position, (left, right) in enumerate(sides):
            if position and left.kind not in ("name", "column"):
                raise left.error("Each part after a comma starts with one parameter: 'sigma ~ x'.")
            parts.append(_read_part(left if position else None, right, text, expander))
    return Formula(response, tuple(parts), resolver.mentions)


def _leaves(node: Node) -> Iterator[Node]:
    if not node.args:
        yield node
    signs = ("", *node.value) if node.kind == "chain" else ("",) * len(node.args)
    for sign, arg in zip(signs, node.args, strict=True):
        # Removing one interaction, as in ".^2 - a:b", must not take a and b out of the dot.
        if not (sign == "-" and arg.kind == "chain" and ":" in arg.value):
            yield from _leaves(arg)


def _read_response(left: Node, resolver: Resolver) -> ResponseSpec:
    if not is_bar(left):
        return ResponseSpec(resolver.variable(left))
    if left.value != ("|",):
        raise left.error("The response takes one bar, as in 'y | trials(n) + weights(w) ~ x'.")
    y, extras = resolver.variable(left.args[0]), left.args[1]
    is_sum = extras.kind == "chain" and set(extras.value) == {"+"}
    fields: dict[str, Node] = {}
    for call in extras.args if is_sum else [extras]:
        if call.kind != "call" or call.value not in fn.RESPONSE_TERMS:
            advice = fn.ADVICE.get(call.value) or did_you_mean(call.value, fn.RESPONSE_TERMS)
            raise call.error(
                "After the response's bar come trials(), weights(), cens() and trunc(), joined "
                f"by +. {advice.strip()}".strip()
            )
        targets = fn.RESPONSE_TERMS[call.value]
        if fields.keys() & targets.values():
            raise call.error(f"{call.value}() is given twice.")
        required = int(call.value != "trunc")
        bound = bind(call, list(targets), required=required, positional=len(targets))
        if not bound:
            raise call.error("trunc() needs a bound, as in trunc(lb=0) or trunc(lb=0, ub=10).")
        fields |= {targets[name]: resolver.value(node) for name, node in bound.items()}
    return ResponseSpec(y, **fields)


def _read_part(parameter: Node | None, right: Node, text: str, expander: Expander) -> PredictorSpec:
    found = expander.expand(right)
    terms: dict[TermSpec, None] = {}
    offsets: dict[Node, None] = {}
    for node in found.special:
        new: Sequence[TermSpec | Node]
        if node.kind == "brackets":
            new = read_groups(node, expander)
        elif node.value in fn.SMOOTHS:
            new = [read_smooth(node, expander.resolver)]
        elif node.value in fn.SHRINKAGE:
            new = [read_shrinkage(node, expander)]
        else:
            new = [expander.resolver.value(bind(node, ["x"], required=1, positional=1)["x"])]
        for item in new:
            if item in terms or item in offsets:
                raise node.error(f"{node.text} repeats an earlier term. Remove one of them.")
            if isinstance(item, Node):
                offsets[item] = None
            else:
                terms[item] = None
    typed = text[slice(*right.span)]
    return PredictorSpec(parameter, right, typed, found.linear(), tuple(terms), tuple(offsets))
