"""What the reader of a formula needs to know about a kind of term."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

from distreg.formula.algebra import Expander
from distreg.formula.specs import LinearSpec, Node, names_in

# Stands for ``(effects | group)`` among the names of calls.
BAR = "|"


def with_basis(call: str, basis: str) -> str:
    """Return what stands among the names of calls for one whose ``bs=`` makes another kind."""
    return f"{call}(bs={basis!r})"


def kind_of[T](node: Node, kinds: Mapping[str, T]) -> T:
    """Return the kind of term that a call, or a group term in brackets, writes."""
    if node.kind == "brackets":
        return kinds[BAR]
    bases = [arg.args[0].value for arg in node.args if (arg.kind, arg.value) == ("keyword", "bs")]
    special = with_basis(node.value, bases[0]) if bases else node.value
    return kinds.get(special, kinds[node.value])


class TermSyntax(ABC):
    """A term as it was typed. Subclasses are frozen dataclasses, equal if they mean the same.

    Attributes
    ----------
    calls : tuple of str
        The functions that write this kind of term, such as "s"; or `BAR`; or `with_basis`.
    advice_if_nested : str
        Added to the error for a term of this kind inside an interaction or another term.
    interacts : bool
        Whether it may be multiplied by linear terms. It then defines `times`.
    beside_expression : bool
        Whether it may be added to an ``nl()``, since it is no part of the predictor.
    source : Node
        Its place in the formula, for errors. It takes no part in comparisons.
    """

    calls: ClassVar[tuple[str, ...]]
    advice_if_nested: ClassVar[str] = ""
    interacts: ClassVar[bool] = False
    beside_expression: ClassVar[bool] = False
    source: Node

    @classmethod
    @abstractmethod
    def read(cls, call: Node, expander: Expander) -> Sequence[Self]:
        """Check a call's arguments, and return the terms that it stands for."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""

    def times(self, multipliers: LinearSpec) -> Self:
        """Return the term in all its interactions. An intercept stands for its main effect."""
        raise NotImplementedError

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        """Return the columns whose main effect a call has, which ``.`` therefore leaves out.

        `main_effects` finds those of an argument that is itself a sum of terms.
        """
        return {name for arg in call.args if arg.kind != "keyword" for name in names_in(arg)}
