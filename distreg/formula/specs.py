"""What a formula says, before any data is seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from distreg.errors import FormulaError

type Span = tuple[int, int]


@dataclass(frozen=True)
class Node:
    """A piece of a formula. Two nodes are equal if they mean the same, however they were typed.

    ========= ================================== =====================
    kind      value                              args
    ========= ================================== =====================
    literal   a number, text, bool or None
    column    its name
    quantity  its name, inside nl()
    chain     the operators, applied left first  the operands
    call      the function's name                its arguments
    ========= ================================== =====================

    The parser also makes the kinds name, dot, list, keyword, unary and brackets, which no spec
    holds.
    """

    kind: str
    value: Any = None
    args: tuple["Node", ...] = ()
    options: tuple[tuple[str, Any], ...] = ()
    text: str = field(default="", compare=False)
    span: Span = field(default=(0, 0), compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return (self.value,) if self.kind == "column" else columns_of(self.args)

    def error(self, message: str) -> FormulaError:
        """Return an error that points at this piece."""
        return FormulaError(message, span=self.span)


def leaves(node: Node) -> Iterator[Node]:
    """Yield the names, literals and dots of a tree."""
    if not node.args:
        yield node
    for arg in node.args:
        yield from leaves(arg)


def names_in(node: Node) -> set[str]:
    """Return the names in a tree that the parser made, which may be those of columns."""
    return {leaf.value for leaf in leaves(node) if leaf.kind in ("name", "column")}


def quantities_in(node: Node) -> list[Node]:
    """Return each place where an expression names a quantity or a parameter."""
    return [leaf for leaf in leaves(node) if leaf.kind == "quantity"]


def columns_of(items: Any) -> tuple[str, ...]:
    """Return the columns of all the items that are not None, once each and in order."""
    return tuple(dict.fromkeys(c for item in items if item is not None for c in item.columns))


type Product = tuple[Node, ...]
"""The variables of one interaction; a main effect has one."""


@dataclass(frozen=True)
class LinearSpec:
    """Main effects and interactions, lowest order first."""

    intercept: bool
    products: tuple[Product, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(variable for product in self.products for variable in product)


@dataclass(frozen=True)
class PredictorSpec[T]:
    """One part of a formula. `parameter` is None in the first part, and `terms` are of type T.

    A part that is ``nl(expression)`` has no terms. `link` is the function around its left side.
    """

    parameter: Node | None
    source: Node
    text: str
    linear: LinearSpec
    terms: tuple[T, ...] = ()
    offsets: tuple[Node, ...] = ()
    expression: Node | None = None
    link: str = "identity"

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of([self.linear, *self.terms, *self.offsets, self.expression])


@dataclass(frozen=True)
class ResponseSpec:
    """The left of the first part: the response, and what follows its bar."""

    y: Node
    trials: Node | None = None
    weights: Node | None = None
    weight_type: Node | None = None
    censoring: Node | None = None
    upper: Node | None = None
    lower_bound: Node | None = None
    upper_bound: Node | None = None
    errors: Node | None = None
    residual: Node | None = None  # whether known errors have a sigma beside them
    decision: Node | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(vars(self).values())


@dataclass(frozen=True)
class Formula[T]:
    """A whole formula. `mentions` has each column that is named, even to be removed."""

    response: ResponseSpec
    parts: tuple[PredictorSpec[T], ...]
    mentions: dict[str, Span]
    has_dot: bool
