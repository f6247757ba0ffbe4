"""Rewrite the formula of an old saved fit, so that a refit has the terms that the fit has."""

from collections.abc import Iterator, Sequence

from distreg.errors import FormulaError
from distreg.formula.expressions import CONSTANTS
from distreg.formula.parser import read_parts
from distreg.formula.specs import Node, leaves
from distreg.terms import parse


def upgrade_dots(text: str, columns: Sequence[str]) -> str:
    """Return a formula of format 1, in which '.' left out every column named anywhere.

    `columns` are those that the fit used. A formula whose terms have not changed is kept as it is.

    Examples
    --------
    >>> upgrade_dots("y ~ . + I(x^2)", ["y", "x", "z"])
    'y ~ (. - x) + I(x^2)'
    >>> upgrade_dots("y ~ . + s(x)", ["y", "x", "z"])
    'y ~ . + s(x)'
    """
    sides = read_parts(text)
    rights = [right for _, right in sides]
    dots = [leaf.span for right in rights for leaf in leaves(right) if leaf.kind == "dot"]
    named = dict.fromkeys(leaf for right in rights for leaf in _named(right))
    # A name such as pi is a constant unless the data has it.
    removed = [leaf for leaf in named if leaf.value in columns or leaf.value not in CONSTANTS]
    if not dots or not removed:
        return text
    dot = " - ".join([".", *(text[slice(*leaf.span)] for leaf in removed)])
    pinned = text
    for start, end in reversed(dots):
        pinned = f"{pinned[:start]}({dot}){pinned[end:]}"
    known = list(dict.fromkeys([*columns, *(leaf.value for leaf in removed)]))
    try:
        return text if _terms(text, known) == _terms(pinned, known) else pinned
    except FormulaError:
        return pinned


def _named(node: Node) -> Iterator[Node]:
    """Yield the names in a tree, except those of a subtracted interaction."""
    if node.kind in ("name", "column"):
        yield node
    signs = ("", *node.value) if node.kind == "chain" else ("",) * len(node.args)
    for sign, arg in zip(signs, node.args, strict=True):
        if not (sign == "-" and arg.kind == "chain" and ":" in arg.value):
            yield from _named(arg)


def _terms(text: str, columns: Sequence[str]) -> list[object]:
    return [(set(part.linear.products), part.terms) for part in parse(text, columns).parts]


def as_frequencies(text: str) -> str:
    """Say ``type='frequency'`` of weights that have no type, as all had in format 1.

    Examples
    --------
    >>> as_frequencies("y | weights(w / 2) ~ x")
    "y | weights(w / 2, type='frequency') ~ x"
    """
    extras = read_parts(text)[0][0].args[1]
    for call in extras.args if extras.kind == "chain" else [extras]:
        if call.value == "weights" and len(call.args) == 1:
            end = call.args[0].span[1]
            return f"{text[:end]}, type='frequency'{text[end:]}"
    return text
