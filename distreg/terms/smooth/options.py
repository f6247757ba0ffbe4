"""Read the options of ``s()``, ``te()`` and ``ti()``, and refuse those that do not go together."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from distreg.bases import BASES
from distreg.covariates.expressions import Column, Expression
from distreg.errors import OptionError, check_choice
from distreg.formula import Node, foreign, limits
from distreg.formula.expressions import Resolver, is_number, whole

OPTIONS = ("k", "bs", "by", "period", "order", "shape", "scale", "knots", "select", "m")
SPHERE, DEVIATIONS = ("sos",), ("sz",)
# mgcv's names for a basis whose smooth can vanish whole.
_SHRINKING = {"ts": "tp", "cs": "cr"}
# The bases that say what their two variables are: an example, and the options that they take.
_OF_TWO_VARIABLES = {
    "sos": ("s(lat, lon, bs='sos')", ("k", "by", "select")),
    "sz": ("s(x, g, bs='sz')", ("k", "period", "knots", "select")),
}
_DAY = pd.Timedelta(days=1)


def read_options(
    call: Node, bound: Mapping[str, Node], variables: int, resolver: Resolver
) -> dict[str, Any]:
    """Return the value of each option but ``by``, as the builders of bases take it."""
    margins = 1 if call.value == "s" else variables

    def each(name: str, count: int) -> tuple[Any, ...]:
        value = resolver.constant(bound[name])
        if isinstance(value, tuple) and len(value) != count:
            many = f", or a list of {count}: one for each variable" if count > 1 else ""
            raise bound[name].error(f"Here {name} takes one value{many}.")
        return value if isinstance(value, tuple) else (value,) * count

    options: dict[str, Any] = {}
    if "k" in bound:
        options["k"] = tuple(whole(bound["k"], k, "k", limits.BASIS) for k in each("k", margins))
        whole(bound["k"], math.prod(options["k"]), "The product of k", limits.BASIS)
    for name, example in (("bs", "'cr'"), ("shape", "'increasing'")):
        if name in bound:
            values = each(name, margins if name == "bs" else 1)
            if not all(isinstance(value, str) for value in values):
                raise bound[name].error(f"{name} must be text, as in {name}={example}.")
            options[name] = values if name == "bs" else values[0]
    bases = options.get("bs", ())
    for basis in bases:
        _check_basis(basis, call, bound, variables)
    if "m" in bound:
        if "ad" not in bases:
            raise bound["m"].error(f"m does not apply here. {foreign.option_advice('s', 'm')}")
        options["m"] = whole(bound["m"], each("m", 1)[0], "m", limits.BASIS)
    if "order" in bound:
        options["order"] = whole(bound["order"], each("order", 1)[0], "order", limits.DEGREE)
    if "scale" in bound:
        options["scale"] = resolver.flag(bound["scale"], "scale")
        if call.value != "s" or variables == 1:
            raise bound["scale"].error("scale is for s() of several variables, as in s(x, z).")
    if "period" in bound:
        periods = each("period", 1 if bases == DEVIATIONS else variables)
        if not all(period is None or (is_number(period) and period > 0) for period in periods):
            raise bound["period"].error("period must be a positive number.")
        if bound["period"].kind != "list" and "cc" in bases and margins > 1:
            # One period is meant for the cyclic margins alone.
            periods = tuple(periods[0] if bs == "cc" else None for bs in bases)
        options["period"] = periods
    if "knots" in bound:
        if call.value != "s" or (variables > 1 and bases != DEVIATIONS):
            raise bound["knots"].error(
                "Given knots are not supported in te(), ti() or a smooth of several variables. "
                "Write k= for their number, and period= for the length of a cycle."
            )
        options |= _read_knots(bound["knots"], options, resolver)
    return options | _read_select(bound, options, resolver)


def _check_basis(basis: str, call: Node, bound: Mapping[str, Node], variables: int) -> None:
    if basis in foreign.BASES:
        raise bound["bs"].error(f"There is no basis {basis!r}. {foreign.BASES[basis]}")
    if basis not in _OF_TWO_VARIABLES:
        return
    example, allowed = _OF_TWO_VARIABLES[basis]
    if call.value != "s" or variables != 2:
        raise bound["bs"].error(f"bs={basis!r} is for s() of two variables. Write {example}.")
    for name, node in bound.items():
        if name not in ("bs", *allowed):
            known = ", ".join(f"{other}=" for other in allowed)
            raise node.error(f"{name}= does not apply with bs={basis!r}, which takes {known}.")


def check_basis_names(options: Mapping[str, Any]) -> None:
    """Refuse an unknown basis, with the list of all that a formula can have."""
    for basis in options.get("bs", ()):
        check_choice("basis", basis, [*BASES, *_SHRINKING, *_OF_TWO_VARIABLES, "fs", "re"])


def is_cycle(options: Mapping[str, Any]) -> bool:
    """Say whether a smooth of one variable, or each level's under "sz", is cyclic."""
    bases = options.get("bs")
    return bases == ("cc",) or (bases == DEVIATIONS and any(options.get("period", ())))


def _read_knots(node: Node, options: Mapping[str, Any], resolver: Resolver) -> dict[str, Any]:
    """Return the knots, as numbers or as dates. The two ends of a cycle give only its period."""
    value = resolver.constant(node)
    knots: Any = value if isinstance(value, tuple) else (value,)
    whole(node, len(knots), "The number of knots", limits.BASIS)
    if dated := all(isinstance(knot, str) for knot in knots):
        knots = tuple(pd.to_datetime(text, format="ISO8601", errors="coerce") for text in knots)
        if any(pd.isna(date) or date.tz is not None for date in knots):
            raise node.error("Write a date as '2020-12-31', with no time zone.")
    elif not all(map(is_number, knots)):
        raise node.error("knots must be numbers, as in knots=[10, 20], or dates in quotes.")
    knots = tuple(sorted(knots))
    if not (is_cycle(options) and len(knots) == len(set(knots)) == 2):
        return {"knots": knots}
    if any(options.get("period", ())):
        raise node.error("Two knots give only the period, as period= does. Leave one of them out.")
    return {"period": ((knots[1] - knots[0]) / (_DAY if dated else 1),)}


def knots_along(x: Expression, knots: tuple[Any, ...]) -> tuple[float, ...]:
    """Return given knots as numbers of their variable, which for dates are days from its origin."""
    dated = isinstance(knots[0], pd.Timestamp)
    if not (isinstance(x, Column) and x.kind == "date"):
        if dated:
            raise OptionError(f"{x.label} holds no dates, so its knots must be numbers.")
        return knots
    if not dated:
        raise OptionError(f"{x.label} holds dates, so write its knots as in knots=['2020-12-31'].")
    origin = pd.Timestamp(x.origin).tz_localize(None)
    return tuple((knot - origin) / _DAY for knot in knots)


def _read_select(
    bound: Mapping[str, Node], options: Mapping[str, Any], resolver: Resolver
) -> dict[str, Any]:
    """Return ``select`` if it is set, and the plain names of the bases that set it."""
    bases = options.get("bs", ())
    shrinking = [basis for basis in bases if basis in _SHRINKING]
    if not (resolver.flag(bound["select"], "select") if "select" in bound else shrinking):
        if shrinking:
            raise bound["select"].error(
                f"bs={shrinking[0]!r} means select=True. Write bs={_SHRINKING[shrinking[0]]!r}."
            )
        return {}
    if "shape" in options:
        raise bound["shape"].error("A smooth with a shape has a prior of its own, without select.")
    plain = {"bs": tuple(_SHRINKING.get(basis, basis) for basis in bases)} if bases else {}
    return {"select": True} | plain
