"""Make each response of a list of formulas a model by itself, and see what may join them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Indices
from distreg.covariates.structures import Structures
from distreg.data.frames import column_names
from distreg.data.table import Table
from distreg.design import RESIDUAL, Design
from distreg.design.assignment import parse_for
from distreg.design.residual import copula_obstacle
from distreg.errors import DataError, FormulaError, OptionError, check_choice
from distreg.families import Family, Latent, as_family
from distreg.formula import Formula, limits
from distreg.formula.specs import columns_of
from distreg.model.joint.guests import (
    Guest,
    added_parts,
    has_value,
    require_unlinked,
    variable_of,
    warn_of_unused_rows,
    with_guests_priors,
    without_mark,
)
from distreg.model.specification import Specification
from distreg.terms import TermSpec


class Alone(NamedTuple):
    """One response's own model, its formula as read, and the positions of its rows."""

    model: Specification
    spec: Formula[TermSpec]
    rows: Indices


def families_for(formulas: Sequence[Any], family: Any) -> list[Family]:
    """Return a family for each formula."""
    if not 2 <= len(formulas) <= limits.VISITS:
        raise FormulaError(
            f"A list takes a formula for each of 2 to {limits.VISITS} responses, and this one has "
            f"{len(formulas)}. For one response, pass its formula as a string."
        )
    if isinstance(family, list | tuple) and len(family) != len(formulas):
        raise OptionError(
            f"There are {len(formulas)} formulas, but the list of families has {len(family)}. "
            "Give one family for each formula or, without a list, one for all."
        )
    families = [
        *map(as_family, family if isinstance(family, list | tuple) else [family] * len(formulas))
    ]
    for own in families:
        if isinstance(own, Latent):
            raise OptionError(f"{own.name} cannot be one of several responses. Fit it by itself.")
    return families


def _without_links(priors: Any, names: Sequence[str]) -> Any:
    """Leave out the priors of what only the joint model has, as ``cor(a:mu:x, b:mu:x | g)``."""
    if not isinstance(priors, Mapping):
        return priors
    joint = tuple(f"{kind}({name}:" for kind in ("cor", "df") for name in names)
    return {k: _without_links(x, names) for k, x in priors.items() if not str(k).startswith(joint)}


def each_alone(
    kind: type[Specification],
    formulas: Sequence[str],
    families: Sequence[Family],
    frame: pd.DataFrame,
    priors: Any,
    structures: Mapping[str, Any] | None,
    guests: Mapping[str, Guest],
) -> dict[str, Alone]:
    """Return a model of this `kind` for each response that is none of the `guests`, by its name."""
    present = column_names(frame)
    formulas = [*map(without_mark, formulas)]
    specs = [parse_for(*own, present) for own in zip(families, formulas, strict=True)]
    names, read = [spec.response.y.text for spec in specs], [x.response.y.columns for x in specs]
    for name, columns in zip(names, read, strict=True):
        if read.count(columns) > 1 and (len(columns) == 1 or names.count(name) > 1):
            raise FormulaError(
                f"Two formulas have the response {columns[0]!r}. The parts of one response go in "
                f"one string, as in '{name} ~ x, sigma ~ x'."
            )
    if not isinstance(priors, Mapping):
        raise OptionError(f"priors must be a dict from responses to their priors, not {priors!r}.")
    for name in priors:
        check_choice("response in priors", name, [*names, RESIDUAL])
    Structures(structures)  # which refuses what is no mapping
    unused, found = dict(structures or {}), {}
    for name, spec, formula, family in zip(names, specs, formulas, families, strict=True):
        if name in guests:
            continue
        own_guests = {key: guest for key, guest in guests.items() if guest.host == name}
        if own_guests:
            formula += added_parts(own_guests.values())
            spec = parse_for(family, formula, present)
        # A dot does not stand for the other responses.
        others = {*columns_of(x.response for x in specs)} - spec.mentions.keys()
        own = frame.loc[:, [column not in others for column in present]]
        rows = np.arange(len(own))
        if {*spec.response.y.columns} <= {*present}:
            table = Table.of(own, spec.response.y.columns)
            if not len(rows := rows[table.complete(spec.response.y.columns)[0]]) and len(own):
                raise DataError(f"The response {name!r} is missing in every row.")
        words = {*re.findall(r"\w+", formula)}
        named = {key: x for key, x in (structures or {}).items() if key in words}
        unused = {key: x for key, x in unused.items() if key not in named}
        chosen = _without_links(with_guests_priors(priors, name, guests), names)
        model = kind(formula, own.iloc[rows], family, priors=chosen, structures=named)
        found[name] = Alone(model, spec, rows[model.kept])
        for key, guest in own_guests.items():
            require_unlinked(model.first_design, guest)
            x = variable_of(model.first_design, guest)
            warn_of_unused_rows(key, guest, np.delete(has_value(x, frame), found[name].rows).sum())
    Structures(unused).require_all_used()
    return found


def why_independent(each: Mapping[str, Alone], rescor: bool | None) -> str:
    """Say why the responses' residuals are not correlated; "" if they are.

    Where the user has asked for a correlation that cannot be, that is an error.
    """
    if rescor is False:
        return "rescor=False"
    for name, (model, spec, _) in each.items():
        design = model.first_design
        reason = copula_obstacle(model.family, spec.response, design.response.weights is not None)
        if design.residual:
            reason = f"its residuals have a structure already, {design.residual.name}"
        if design.uncertain:
            reason = (
                f"the true values of {design.uncertain[0].label} leave a row no single residual"
            )
        if reason and rescor:
            raise OptionError(
                f"rescor=True cannot be used with {name!r}: {reason}. Pass rescor=False, and link "
                "the responses by group effects, as in (1 | p | g)."
            )
        if reason:
            return f"for {name}, {reason}"
    for name, (_, spec, _) in each.items():
        for other, (model, *_) in each.items():
            # Without an instrument, its slope and the correlation could not be told apart.
            if rescor is None and {*spec.response.y.columns} & {*model.first_design.columns_read()}:
                return f"{name} is a predictor of {other}"
    return ""


def linked(designs: Mapping[str, Design]) -> dict[str, Design]:
    """Return each response's design as it stands among the others."""
    every = {
        f"{name}:{parameter}": predictor.terms
        for name, design in designs.items()
        for parameter, predictor in design.predictors.items()
    }
    found = {}
    for name, design in designs.items():
        predictors = dict(design.predictors)
        for parameter, own in predictors.items():
            terms = tuple(term.across(f"{name}:{parameter}", every) for term in own.terms)
            predictors[parameter] = own if terms == own.terms else replace(own, terms=terms)
        found[name] = replace(design, predictors=predictors, prefix=f"{name}:")
    return found
