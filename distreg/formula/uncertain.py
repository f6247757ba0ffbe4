"""Where ``me(x, sx)`` and ``mi(x)`` may stand, and the parts that give x a model of its own."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from distreg.formula.functions import OWN_PARAMETERS, UNCERTAIN
from distreg.formula.specs import Formula, Node, PredictorSpec, columns_of

# The kind of the node that names a parameter of such a model, as on the left of ``mu(x) ~ z``.
OWN = "own"


def is_uncertain(node: Node) -> bool:
    """Say whether a variable is a call of ``me()`` or ``mi()``."""
    return node.kind == "call" and node.value in UNCERTAIN


def name_of(x: Node) -> str:
    """Name a variable, whether or not it was typed in backticks."""
    return x.value if x.kind in ("name", "column") else x.text


def own_parameters(name: str) -> tuple[str, str]:
    """Name the mean and the sd of a variable's true values, such as ``mu(x)`` and ``sigma(x)``."""
    mean, sd = (f"{parameter}({name})" for parameter in OWN_PARAMETERS)
    return mean, sd


def read_own(left: Node) -> Node | None:
    """Return the parameter on the left of ``mu(x) ~`` or ``sigma(x) ~``; None for any other."""
    if left.kind != "call" or left.value not in OWN_PARAMETERS or len(left.args) != 1:
        return None
    return Node(OWN, f"{left.value}({name_of(left.args[0])})", text=left.text, span=left.span)


def is_own(part: PredictorSpec[Any]) -> bool:
    """Say whether a part models an uncertain predictor, and not the response."""
    return part.parameter is not None and part.parameter.kind == OWN


def uncertain_in(*parts: PredictorSpec[Any]) -> list[Node]:
    """List the uncertain variables of some parts, once each."""
    variables = (x for part in parts for product in part.linear.products for x in product)
    return list(dict.fromkeys(filter(is_uncertain, variables)))


def certain_columns(formula: Formula[Any]) -> tuple[str, ...]:
    """Return the columns that a formula reads outside ``me()`` and ``mi()``."""
    read: list[Any] = [formula.response]
    for part in formula.parts:
        read += [x for product in part.linear.products for x in product if not is_uncertain(x)]
        read += [*part.terms, *part.offsets, part.expression]
    return columns_of(read)


def may_be_missing(formula: Formula[Any]) -> set[str]:
    """Return the columns that a row may lack, since only ``mi()`` reads them."""
    calls = uncertain_in(*formula.parts)
    needed = {*certain_columns(formula), *columns_of(x for x in calls if x.value != "mi")}
    return set(columns_of(calls)) - needed


def _calls_within(value: Any) -> Iterator[Node]:
    """Yield each ``me()`` and ``mi()`` anywhere in a spec."""
    if isinstance(value, Node) and is_uncertain(value):
        yield value
    elif is_dataclass(value):
        # A term's `source` is its unread text, which takes no part in comparisons.
        for each in (each for each in fields(value) if each.compare):
            yield from _calls_within(getattr(value, each.name))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _calls_within(item)


def check_uncertain(formula: Formula[Any]) -> None:
    """Refuse a formula whose linear predictors are not linear in the true values."""
    for call in _calls_within(formula.response):
        raise call.error(
            f"{call.value}() is for a predictor. For known errors in the response, write "
            "'y | se(s, sigma=True) ~ ...'."
        )
    elsewhere: list[Any] = []
    for part in formula.parts:
        for call in _calls_within(part.expression):
            raise call.error(
                f"{call.text} cannot stand inside nl(). Write it in the part of a quantity, as in "
                f"'y ~ nl(exp(a)), a ~ {call.text}'."
            )
        elsewhere += [part.terms, part.offsets]
        for product in part.linear.products:
            elsewhere += [x.args for x in product]
            if len(calls := list(filter(is_uncertain, product))) > 1:
                raise calls[1].error(
                    f"{calls[0].text} cannot interact with {calls[1].text}, only with columns that "
                    "are known exactly."
                )
    for call in _calls_within(elsewhere):
        x, *errors = (arg.text for arg in call.args)
        inside = f"{call.value}(log({x}){', sd_of_log' * len(errors)})"
        advice = " For a smooth or a group's slope, use imputed tables: data=[d1, d2, ...]."
        raise call.error(
            f"{call.text} can only be a linear term, by itself or in an interaction. A function "
            f"goes inside it, as in {inside}."
            f"{advice if call.value == 'mi' else ''}"
        )
    _check_one_form(formula)
    names = [name_of(call.args[0]) for call in uncertain_in(*formula.parts)]
    _check_own_parts(formula, [own for name in names for own in own_parameters(name)])


def _check_one_form(formula: Formula[Any]) -> None:
    """Require each column to be uncertain everywhere, and in one way."""
    certain, owners = set(certain_columns(formula)), dict[str, Node]()
    for call in uncertain_in(*formula.parts):
        for column in call.args[0].columns:
            if column in certain:
                raise call.error(
                    f"{call.text} takes {column!r} to be uncertain, but elsewhere the formula "
                    f"takes it as known. Write {call.text} in each place."
                )
            if (first := owners.setdefault(column, call)) != call:
                raise call.error(
                    f"{first.text} and {call.text} both say what the true {column!r} is. Write "
                    "the same in each place."
                )


def _check_own_parts(formula: Formula[Any], wanted: list[str]) -> None:
    seen = set()
    for part in filter(is_own, formula.parts):
        assert part.parameter is not None
        name, error = part.parameter.value, part.parameter.error
        if name not in wanted:
            x = name.partition("(")[2][:-1]
            raise error(f"{name} models an uncertain predictor, but no term is mi({x}) or me({x}).")
        if name in seen:
            raise error(f"An earlier part already models {name}. Put its terms in one part.")
        seen.add(name)
        if part.expression:
            raise part.source.error(f"{name} takes terms, such as s(z), and cannot be nl().")
        for call in uncertain_in(part) if name in wanted[1::2] else ():
            raise call.error(f"{name} can only depend on columns that are known exactly.")
