"""Responses of a list that are also uncertain predictors, as x is in ``["y ~ mi(x)", "x ~ z"]``.

A row's likelihood of y and x is one integral over the true x. So x's formula is folded into that of
y, its *host*, as the parts ``mu(x)`` and ``sigma(x)``. As a *guest*, x is no further factor of the
posterior: its model is a view of those parts, under the names that they would have alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import pandas as pd

from distreg.arrays import Mask
from distreg.covariates.expressions import Constant, Operation, Uncertain
from distreg.data.table import Table
from distreg.design import Design, ResponseTerm
from distreg.design.assignment import parse_for
from distreg.design.known_errors import KnownErrors
from distreg.errors import DataWarning, OptionError, warn
from distreg.families import Family, as_family
from distreg.formula import pointing_into
from distreg.formula.expressions import is_bar
from distreg.formula.functions import OWN_PARAMETERS
from distreg.formula.nonlinear import each_left
from distreg.formula.parser import read_parts
from distreg.formula.specs import columns_of
from distreg.formula.uncertain import name_of, own_parameters, uncertain_in

# Of the variable's sd. A known standard error must be positive, so this stands for an exact value.
_LEAST_ERROR = 1e-12


class Guest(NamedTuple):
    """A response's host, the name that it has there, and its formula as typed."""

    host: str
    name: str
    formula: str


def without_mark(formula: Any) -> Any:
    """Blank out the ``| mi()`` with which brms marks a response that is missing in places."""
    if not isinstance(formula, str):
        return formula
    with pointing_into(formula):
        left = read_parts(formula)[0][0]
        if not is_bar(left) or (left.args[1].kind, left.args[1].value) != ("call", "mi"):
            return formula
        for error in left.args[1].args:
            raise error.error(
                "A known error goes with the predictor, in the other formula: "
                f"mi({left.args[0].text}, {error.text})."
            )
    start, stop = left.args[0].span[1], left.span[1]
    return formula[:start] + " " * (stop - start) + formula[stop:]


def added_parts(guests: Iterable[Guest]) -> str:
    """Return what the formulas of some guests add to that of their host."""
    text = ""
    for _, name, formula in guests:
        x = formula[slice(*read_parts(without_mark(formula))[0][0].span)]
        with pointing_into(formula):
            for place, (left, right) in enumerate(read_parts(formula)):
                for each in each_left(left) if place else [replace(left, value="mu")]:
                    if each.value not in OWN_PARAMETERS:
                        raise each.error(f"The true values of {name} have only mu and sigma.")
                    text += f", {each.value}({x}) ~ {formula[slice(*right.span)]}"
    return text


def find_guests(
    formulas: Sequence[str], families: Sequence[Family], columns: Sequence[str]
) -> tuple[list[str], dict[str, Guest]]:
    """Name the responses, and find those that are in another's ``me()`` or ``mi()``."""
    plain = [*map(without_mark, formulas)]
    specs = [parse_for(*own, columns) for own in zip(families, plain, strict=True)]
    names, ys = [x.response.y.text for x in specs], [x.response.y for x in specs]
    uses = [{call.args[0]: call for call in uncertain_in(*spec.parts)} for spec in specs]
    for name, y in zip(names, ys, strict=True):
        for call in (x for own in uses for x in own.values() if x.args[0] != y):
            if call.args[0].columns == y.columns:
                raise OptionError(
                    f"The formula of {name} is no model for {call.text}. Write "
                    f"{call.args[0].text} in both places."
                )
    used = [k for k, y in enumerate(ys) if any(y in own for own in uses)]
    guests: dict[str, Guest] = {}
    for host in (k for k in range(len(ys)) if k not in used):
        reached = [host]
        for k in reached:  # which grows
            for j in (j for j in used if ys[j] in uses[k] and j not in reached):
                if names[j] in guests:
                    raise OptionError(
                        f"The formula of {names[j]} can serve one response, and both "
                        f"{guests[names[j]].host} and {names[host]} need its true values. Give "
                        f"each its own part, 'mu({names[j]}) ~ ...'."
                    )
                _require_normal(names[j], families[j], specs[j].response, plain[j])
                guests[names[j]] = Guest(names[host], name_of(uses[k][ys[j]].args[0]), formulas[j])
                reached.append(j)
    for k in (k for k in used if names[k] not in guests):
        raise OptionError(
            f"The true values of {names[k]} depend on themselves, through mi() or me()."
        )
    return names, {name: guests[name] for name in names if name in guests}


def guests_among(designs: Mapping[str, Design]) -> dict[str, Guest]:
    """Find the guests again, among the designs of all responses."""
    found = [
        (name, Guest(host, x.name, design.formula))
        for name, design in designs.items()
        for host, other in designs.items()
        for x in other.uncertain
        if x.columns == design.response.y.columns
    ]
    return {name: guest for name, guest in found if guest.host not in dict(found)}


def _require_normal(name: str, family: Family, response: Any, formula: str) -> None:
    if family != as_family("gaussian"):
        raise OptionError(
            f"{name} is in me() or mi(), so its family must be 'gaussian', with the usual links. "
            f"Give a family for each formula. For a skewed {name}, write log({name}) in "
            "both places."
        )
    with pointing_into(formula):
        for extra in (x for x in vars(response).values() if x not in (None, response.y)):
            raise extra.error(f"{name} is in me() or mi(), so nothing but mi() can follow its bar.")


def with_guests_priors(priors: Mapping[str, Any], host: str, guests: Mapping[str, Guest]) -> Any:
    """Return a response's priors, with those of its guests under the names that they have in it."""
    chosen = priors.get(host, {})
    for response, guest in guests.items():
        if guest.host == host and (given := priors.get(response)) is not None:
            if not (isinstance(given, Mapping) and isinstance(chosen, Mapping)):
                raise OptionError(f"The priors of {host} and {response} must each be a dict.")
            names = names_in_host(guest)
            own = {names[key]: x for key, x in given.items() if key in names}
            if loose := {key: x for key, x in given.items() if key not in names}:
                if not isinstance(nested := own.get(names["mu"], {}), Mapping):
                    raise OptionError("mu is given priors twice, inside and outside its entry.")
                own[names["mu"]] = {**nested, **loose}
            chosen = {**chosen, **own}
    return chosen


def warn_of_unused_rows(name: str, guest: Guest, unused: Any) -> None:
    """Say so if some rows have a guest's value, but do not count for its host."""
    if unused:
        warn(
            f"{unused:,} rows that have {name} do not count for {guest.host}, and so are left out "
            f"of the model of {name} too.",
            DataWarning,
        )


def variable_of(host: Design, guest: Guest) -> Uncertain:
    """Return the uncertain predictor that a guest is."""
    return next(x for x in host.uncertain if x.name == guest.name)


def has_value(x: Uncertain, frame: pd.DataFrame) -> Mask:
    """Mark the rows of a table that have a variable."""
    return x.present(Table.of(frame, x.columns))


def names_in_host(guest: Guest) -> dict[str, str]:
    """Return the name that each of a guest's parameters has in its host."""
    return dict(zip(OWN_PARAMETERS, own_parameters(guest.name), strict=True))


def require_unlinked(host: Design, guest: Guest) -> None:
    """Refuse a tag in a guest's formula, since its view could not draw a new group's effects."""
    for name in own_parameters(guest.name):
        for term in (term for term in host.predictors[name].terms if term.link):
            raise OptionError(
                f"In a list, {term.name} of {guest.name} cannot be linked to other terms. Write it "
                f"as a part of the formula of {guest.host}: '..., {name} ~ ...'."
            )


def design_of(host: Design, guest: Guest, response: str) -> Design:
    """Return a guest's design: its two parts, and the models of uncertain predictors in them."""
    x = variable_of(host, guest)
    needed = [*x.parameters]
    for name in needed:  # which grows
        others = (slope.variable for slope in host.slopes if slope.parameter == name)
        needed += [own for other in others for own in other.parameters if own not in needed]
    predictors = {new: host.predictors[old] for new, old in names_in_host(guest).items()}
    predictors |= {name: own for name, own in host.predictors.items() if name in needed[2:]}
    errors = None
    if x.error:
        least = Constant("", _LEAST_ERROR * x.unit)
        errors = KnownErrors(Operation(x.error.label, ("pmax",), (x.error, least)), "sigma", True)
    absent: dict[str, Any] = dict.fromkeys(field.name for field in fields(ResponseTerm))
    term = replace(ResponseTerm(**absent), y=replace(x.x, label=response), errors=errors)
    design = Design(guest.formula, term, predictors, {}, prefix=f"{response}:")
    used = {*columns_of([x, errors, *predictors.values()])}
    used |= {name for other in design.uncertain for name in other.error_columns}
    return replace(design, columns={name: x for name, x in host.columns.items() if name in used})
