"""R's algebra of terms: sums, removals, crossings, nestings and powers."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from distreg.formula import limits
from distreg.formula.expressions import Resolver, is_bar, is_number
from distreg.formula.specs import LinearSpec, Node, Product

type Products = dict[frozenset[Node], Product]  # a:b and b:a are one term


@dataclass
class Sum:
    """An expanded sum. `special` has its offsets and the terms that are not linear, unread."""

    products: Products = field(default_factory=dict)
    intercept: bool | None = None
    special: list[Node] = field(default_factory=list)

    def linear(self) -> LinearSpec:
        """Return the linear terms in R's order."""
        return LinearSpec(
            self.intercept is not False, tuple(sorted(self.products.values(), key=len))
        )


class Expander:
    """Expands the right of a part. `rest` is what '.' stands for, if the part has one.

    Calls of the `interacting` functions go through the algebra unread, as if they were variables.
    """

    def __init__(
        self, resolver: Resolver, rest: Sequence[str] | None, interacting: Collection[str] = ()
    ) -> None:
        self.resolver, self.rest, self.interacting = resolver, rest, interacting

    def expand(self, node: Node) -> Sum:
        """Return the terms of a node."""
        match node.kind, node.value:
            case "brackets", _:
                return Sum(special=[node]) if is_bar(node.args[0]) else self.expand(node.args[0])
            case "call", name if name in self.interacting:
                return Sum(_collect(node, [(node,)]))
            case "call", name if name in self.resolver.term_calls:
                return Sum(special=[node])
            case "literal", value if is_number(value):
                if value not in (0, 1):
                    raise node.error(
                        "Only 0 and 1 can stand among the terms. Arithmetic goes inside I(), as "
                        "in I(2 * x), and a column with a number for a name in backticks."
                    )
                return Sum(intercept=bool(value))
            case "dot", _:
                if not self.rest:
                    raise node.error("'.' stands for the other columns, and the data has none.")
                columns = (Node("column", name, text=name, span=node.span) for name in self.rest)
                return Sum(_collect(node, ((column,) for column in columns)))
            case "unary", "+" | "-":
                return self._sum(node, [node.value])
            case "chain", ("+" | "-", *_):
                return self._sum(node, ["+", *node.value])
            case "chain", ("^",):
                return Sum(self._power(node))
            case "chain", operators if set(operators) <= {"*", "/", ":", "%in%"}:
                return Sum(self._product(node))
            case "chain" | "unary", _:
                raise node.error(
                    "A group term needs its own brackets, as in x + (1 | g)."
                    if is_bar(node)
                    else f"Arithmetic and comparisons go inside I(): I({node.text})."
                )
        return Sum(_collect(node, [(self.resolver.variable(node, matrix=True),)]))

    def take_interactions(self, found: Sum) -> dict[Node, LinearSpec]:
        """Remove the products that have an interacting call. Return what each call multiplies."""
        sums: dict[Node, Sum] = {}
        for key, product in list(found.products.items()):
            calls = [x for x in product if x.kind == "call" and x.value in self.interacting]
            if len(calls) > 1:
                raise calls[1].error(
                    f"{calls[0].text} cannot interact with {calls[1].text}, only with numbers and "
                    "factors. Write one of the two as a plain column."
                )
            if calls:
                del found.products[key]
                own = sums.setdefault(calls[0], Sum(intercept=False))
                if others := tuple(x for x in product if x != calls[0]):
                    own.products[frozenset(others)] = others
                else:
                    own.intercept = True
        return {call: own.linear() for call, own in sums.items()}

    def plain(self, node: Node, place: str) -> Sum:
        """Return the terms of a node where only linear terms may stand."""
        found = self.expand(node)
        for term in found.special:
            advice = self.resolver.term_calls.get(term.value, "")
            raise term.error(f"{term.text} cannot be {place}. {advice}".strip())
        return found

    def _sum(self, node: Node, signs: Sequence[str]) -> Sum:
        total = Sum()
        for sign, operand in zip(signs, node.args, strict=True):
            found = self.expand(operand) if sign == "+" else self.plain(operand, "subtracted")
            if found.intercept is not None:
                total.intercept = found.intercept == (sign == "+")
            total.special += found.special
            for key, product in found.products.items():
                if sign == "+":
                    total.products.setdefault(key, product)
                elif total.products.pop(key, None) is None and not self._left_out(product):
                    name = ":".join(variable.text for variable in product)
                    raise operand.error(
                        f"There is no term {name} before this to remove. To subtract numbers, "
                        "use I(), as in I(a - b)."
                    )
            _check_count(node, len(total.products) + len(total.special))
        return total

    def _left_out(self, product: Product) -> bool:
        """Say whether subtracting this column has already kept it out of '.'."""
        return self.rest is not None and len(product) == 1 and product[0].kind == "column"

    def _factors(self, node: Node) -> Products:
        found = self.plain(node, "part of an interaction")
        if found.intercept is not None or not found.products:
            raise node.error(
                "Only columns can be part of an interaction. Arithmetic goes inside I(), as in "
                "I(1 / x)."
            )
        return found.products

    def _product(self, node: Node) -> Products:
        left = self._factors(node.args[0])
        for operator, operand in zip(node.value, node.args[1:], strict=True):
            right = self._factors(operand)
            if len(right) == 1 and left.keys() == right.keys():
                raise node.error(
                    f"Among terms, {node.text} is just {operand.text}. For arithmetic, write "
                    f"I({operand.text}^2)."
                )
            outer, inner = list(left.values()), list(right.values())
            if operator == "/":
                outer = [sum(outer, ())]
            elif operator == "%in%":
                outer, inner = [sum(inner, ())], outer
            _check_count(node, len(outer) * len(inner))
            kept = {"*": [*left.values(), *inner], "/": [*left.values()]}.get(operator, [])
            left = _collect(node, [*kept, *(a + b for a in outer for b in inner)])
        return left

    def _power(self, node: Node) -> Products:
        base, exponent = list(self._factors(node.args[0]).values()), node.args[1]
        power = exponent.value
        if len(base) == 1 or not (is_number(power) and power >= 1 and power % 1 == 0):
            raise node.error(
                "Among terms, a power crosses several of them, as in (a + b + c)^2. For "
                f"arithmetic, write I({node.args[0].text}^{exponent.text})."
            )
        orders, count = range(1, min(int(power), len(base)) + 1), 0
        for order in orders:
            _check_count(node, count := count + math.comb(len(base), order))
        return _collect(node, (sum(chosen, ()) for r in orders for chosen in combinations(base, r)))


def _collect(node: Node, products: Iterable[Product]) -> Products:
    found: Products = {}
    for product in products:
        key = frozenset(product)
        if len(key) > limits.INTERACTION:
            raise node.error(
                f"This makes an interaction of {len(key)} variables; the limit is "
                f"{limits.INTERACTION}."
            )
        found.setdefault(key, tuple(dict.fromkeys(product)))
    _check_count(node, len(found))
    return found


def _check_count(node: Node, count: int) -> None:
    if count > limits.TERMS:
        raise node.error(
            f"This expands to more than {limits.TERMS:,} terms, which is the limit. Use fewer "
            "columns, or interactions of a lower order."
        )
