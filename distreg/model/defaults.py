"""Learn each term's default prior from the rows, as plain numbers that a saved fit can hold."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.bases.bulk import bulk_wiggle
from distreg.data.points import Points, chunks
from distreg.design import GroupTerm, LinearTerm, Rows, SmoothTerm, Term, block_points
from distreg.design.resizing import arguments_of
from distreg.draws.draws import scales_of
from distreg.model.choices import is_anchor
from distreg.model.noise import pseudo_sd
from distreg.model.observed import Observed
from distreg.terms.group.prior import GroupDefault, learn_group
from distreg.terms.linear.default import LinearDefault, learn_linear
from distreg.terms.rank import find_collinear
from distreg.terms.shrinkage.priors import ShrinkageDefault
from distreg.terms.smooth.prior import SmoothDefault, learn_smooth

type TermDefault = LinearDefault | SmoothDefault | GroupDefault | ShrinkageDefault
# By parameter and the term's name.
type Defaults = Mapping[tuple[str, str], TermDefault]
# The user's priors, by parameter and then by their labels in the summary.
type Choices = Mapping[str, Mapping[str, Any]]

_VERSION_1_ETA = 2.0


def _offsets(parameter: str, rows: Rows) -> Any:
    return rows.offsets[parameter]


def _first_squared(parameter: str, place: int, rows: Rows) -> Array:
    block = rows.block(parameter, place)
    return np.concatenate([block.take(some).values[:, 0] ** 2 for some in chunks(rows.n, 8)])


def _mean(observed: Observed, values: Callable[[Rows], Array]) -> float:
    return float(Points(observed.rows.map(lambda own: own.weighted(values(own)))).average()[0])


def mean_offset(observed: Observed, parameter: str) -> float:
    """Return the mean over the rows of a parameter's offsets."""
    design, weighting = observed.design, observed.design.response.weighting
    if not (
        design.predictors[parameter].offsets or (weighting and weighting.columns_of(parameter))
    ):
        return 0.0
    return _mean(observed, partial(_offsets, parameter))


def intercept_place(observed: Observed, choices: Choices, parameter: str) -> str:
    """Say where a parameter's intercept is, in the terms of `LinearPrior`."""
    if host := observed.family.intercept_in.get(parameter):
        return "pinned" if "Intercept" in choices[host] else "elsewhere"
    labels = observed.design.predictors[parameter].terms[0].labels
    return "own" if labels[:1] == ("Intercept",) else "none"


def learn_defaults(observed: Observed, choices: Choices, version_1: bool = False) -> Defaults:
    """Return the default prior of every term, before any has yielded to the data.

    Files of format version 1 describe their priors but lack the numbers. `version_1` finds those
    again: far rows were never trimmed, and the user's priors had a say in the defaults.
    """
    return {
        (parameter, term.name): _learn(observed, choices, parameter, place, term, version_1)
        for parameter, predictor in observed.design.predictors.items()
        for place, term in enumerate(predictor.terms)
    }


def _collinear(
    observed: Observed, parameter: str, term: LinearTerm, given: Mapping[int, Any]
) -> list[int]:
    """Return the columns that only the user's priors tell apart, which cannot be whitened."""
    anchored = [j for j, choice in given.items() if is_anchor(choice)]
    implied = parameter in observed.family.intercept_in
    if anchored and find_collinear(observed.rows, parameter, {0: range(term.size)}, implied):
        return anchored
    return []


def _learn(
    observed: Observed, choices: Choices, parameter: str, place: int, term: Term, version_1: bool
) -> TermDefault:
    rough, chosen = observed.rough[parameter], choices[parameter]
    robust = rough.yields and not version_1
    if isinstance(term, SmoothTerm):
        unit = rough.unit
        if term.by is not None and term.level is None:
            # The smooth is a slope, so its size depends on the units of what it multiplies.
            unit /= _mean(observed, partial(_first_squared, parameter, place)) ** 0.5
        wiggle = (
            bulk_wiggle(term.smooth, arguments_of(observed.rows, (parameter, place)))
            if robust
            else 1.0
        )
        return learn_smooth(unit, len(term.smooth.penalties), wiggle)
    points = block_points(observed.rows, parameter, place)
    if isinstance(term, LinearTerm):
        given = {j: chosen[label] for j, label in enumerate(term.labels) if label in chosen}
        fixed = {j: value for j, value in given.items() if isinstance(value, float)}
        offset = mean_offset(observed, parameter)
        net = replace(rough, centre=rough.centre - offset)
        level = intercept_place(observed, choices, parameter)
        apart = list(given) if version_1 else _collinear(observed, parameter, term, given)
        return learn_linear(points, net, fixed, level, apart, robust, 0.0 if version_1 else offset)
    if isinstance(term, GroupTerm):
        centred = term.correlated and term.labels[0] == "Intercept"
        if not version_1:
            return learn_group(points, rough.unit, centred, robust)
        centred = centred and chosen.keys().isdisjoint(scales_of(term))
        return replace(learn_group(points, rough.unit, centred, robust), eta=_VERSION_1_ETA)
    mean = points.average()
    sd = np.sqrt(points.average(lambda values: (values - mean) ** 2))
    sigma = pseudo_sd(observed.family, observed.response, observed.rough, parameter)
    return ShrinkageDefault(mean, sd, rough.unit, sigma, points.total)
