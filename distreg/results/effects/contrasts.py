"""Differences and ratios of average predictions, and differences of those differences."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.arrays import Array
from distreg.covariates.expressions import Operation
from distreg.data.columns import ColumnInfo
from distreg.design.design import Groups
from distreg.errors import DataWarning, OptionError, check_choice, warn
from distreg.formula.functions import LOGARITHMS
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.effects.comparisons import comparisons
from distreg.results.effects.question import Question, crossed
from distreg.results.effects.reference import given_numbers, levels_of, quantiles_of
from distreg.results.estimates import wrap
from distreg.results.intervals import check_flag

MAX_CONTRASTS = 200


def _default_values(question: Question, info: ColumnInfo) -> Array:
    if info.levels is not None:
        return np.arange(len(info.levels), dtype=float)
    if question.balanced:
        if (levels := levels_of(question.fit.model.structure, info)) is not None:
            return levels
        x, weights = question.reference.numbers(info)
    else:
        x = np.concatenate([averager.numbers(info) for averager in question.averagers])
        weights = np.concatenate([averager.weights for averager in question.averagers])
    if (counted := (weights > 0) & ~np.isnan(x)).any():
        quartiles = quantiles_of(x[counted], weights[counted], [0.25, 0.75])
        if quartiles[0] < quartiles[1]:
            return quartiles
    return np.array(info.limits)


def _values(question: Question, values: Any) -> list[Array]:
    """Return the numbers that each column is set to."""
    names = [info.name for info in question.infos]
    if not names:
        raise OptionError("Name the column whose values are to be compared.")
    if values is not None and not isinstance(values, Mapping):
        if len(names) > 1:
            raise OptionError(
                f"For several columns values= is a dict, such as {{{names[0]!r}: [...]}}."
            )
        values = {names[0]: values}
    for name in values or ():
        check_choice("column of the contrast", name, names)
        if name in question.at:
            raise OptionError(f"Both values= and at= have {name!r}. Leave it out of one.")
    found = []
    for info in question.infos:
        given = question.at.get(info.name)
        if info.name in (values or ()):
            own = values[info.name]
            several = pd.api.types.is_list_like(own) and not pd.isna(own := list(own)).any()
            given = given_numbers(info, own) if several and own else np.empty(0)
        found.append(_default_values(question, info) if given is None else given)
        if len(found[-1]) < 2:
            raise OptionError(
                f"A contrast needs two or more values of {info.name!r}, none missing."
            )
    if math.prod(map(len, found)) > MAX_CONTRASTS + 1:
        raise OptionError(
            f"At most {MAX_CONTRASTS} contrasts with the first value, or cell, at once. Name fewer "
            "values."
        )
    return found


def _pairs_of_each(pairs: Any, count: int) -> Sequence[Any]:
    if not isinstance(pairs, list | tuple):
        return [pairs] * count
    if len(pairs) != count or not all(isinstance(x, str | Mapping) for x in pairs):
        raise OptionError(
            "A list in pairs= has one entry for each column. For weights of your own, write "
            "pairs={'a name': [-1, 0.5, 0.5]}."
        )
    return pairs


@np.errstate(all="ignore")
def _ratios(question: Question, averages: Array, weights: Any, values: Sequence[Array]) -> Array:
    """Multiply the averages, (cells, ...), each to the power of its weight."""
    divisors = np.unique(weights.indices[weights.data != 1])
    for cell in (cell for cell in divisors if (averages[cell] <= 0).any()):
        places = np.unravel_index(cell, [len(x) for x in values])
        each = zip(question.infos, values, places, strict=True)
        where = ", ".join(f"{info.name} = {grids.show(info, x[at])}" for info, x, at in each)
        raise OptionError(
            f"A ratio needs a positive {question.quantity.label}, but at {where} it may be zero "
            "or less. Use a difference."
        )
    rows = map(slice, weights.indptr[:-1], weights.indptr[1:])
    powers = (averages[weights.indices[own]] ** weights.data[own, None] for own in rows)
    return np.stack([x.prod(axis=0) for x in powers])


@np.errstate(divide="ignore")
def _odds(question: Question, averages: Array) -> Array:
    if not question.quantity.bounded or (averages < 0).any() or (averages > 1).any():
        raise OptionError(
            f"ratio='odds' is for a probability, and this {question.quantity.label} is not one. "
            "Use ratio=True."
        )
    return averages / (1 - averages)


def contrast(
    fit: Fitted,
    column: str | Sequence[str],
    values: Any = None,
    *,
    pairs: Any = "first",
    what: str | float | None = None,
    ratio: bool | str = False,
    weights: str = "observed",
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    by: str | Sequence[str] | None = None,
    bins: int = 4,
    scale: str = "response",
    groups: Groups | None = None,
    simultaneous: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Compare average predictions, with a column set to one value and then another.

    Parameters
    ----------
    column : str or list of str
        A column of the data, however the formula transforms it. Two give a difference of
        differences: how the contrast of the first changes with the second. More go on likewise.
    values : sequence or dict, optional
        By default a factor's levels, or the lower and upper quartile of a number (its range, if
        they are equal). For several columns, a dict of sequences.
    pairs : {"first", "all", "successive", "mean"}, dict or list
        Compare each value with the first, with every earlier one, with the one before it, or with
        the mean of all. A dict has your own weights, which sum to zero, under their names:
        ``{"drug": [-1, 0.5, 0.5]}`` or ``{"dose": {"high": 1, "low": -1}}``. For several columns,
        a list may have one of these for each.
    what : str or float, optional
        As for `predict`, but for "observation". With ``trials()`` the mean is per trial.
    ratio : bool or "odds"
        Divide the averages, or the odds of average probabilities, instead of subtracting them.
    weights : {"observed", "equal"}
        Average over the rows, or over the balanced grid of `means`.
    at : dict, optional
        Hold other columns at these values, as in `means`.
    new : DataFrame, optional
        The rows to average over, with their weights and trials; by default the training rows.
    by : str or list of str, optional
        Average within each level of these columns, or each of `bins` ranges of a number.
    bins : int
    groups : bool, "average" or list of str, optional
        By default "average", for the effect in the population of groups. True holds the fitted
        groups' effects, and is the default if `column` or `by` only names groups.
    simultaneous : bool
        Widen the intervals until all hold together with probability `prob`, as Tukey's do.
    scale, prob
        As for `predict`.

    Returns
    -------
    DataFrame
        Columns ``estimate``, ``sd``, ``lower``, ``upper`` and ``prob_positive``, the posterior
        probability of a difference above 0 or of a ratio above 1.
    """
    if not (isinstance(ratio, bool | np.bool_) or (isinstance(ratio, str) and ratio == "odds")):
        raise OptionError(f"ratio must be True or False, or 'odds', not {ratio!r}.")
    check_flag("simultaneous", simultaneous)
    options: dict[str, Any] = {"weights": weights, "at": at, "new": new, "groups": groups}
    question = Question(fit, column, what=what, scale=scale, by=by, bins=bins, prob=prob, **options)
    numbers, angle = _values(question, values), question.quantity.angle
    if ratio and angle:
        raise OptionError("Angles have no ratio. Use a difference.")
    y = fit.model.wiring.y
    logged = isinstance(y, Operation) and y.operations[0] in LOGARITHMS
    if ratio and logged and scale == "response" and question.quantity.kind != "parameter":
        warn(
            f"This is a ratio of values of {y.label}. For that of the column itself, pass "
            "scale='original'.",
            DataWarning,
        )
    kinds = zip(question.infos, numbers, _pairs_of_each(pairs, len(numbers)), strict=True)
    each = [comparisons(info, x, own, "/" if ratio else "-") for info, x, own in kinds]
    matrix = reduce(lambda a, b: sparse.kron(a, b, "csr"), (x.weights for x in each))
    matrix.eliminate_zeros()

    with question.working("Comparing", *matrix.shape[::-1]) as progress:
        averages = question.pooled(lambda x: x.averages_at(numbers, progress, relative=True))
    cells = np.moveaxis(averages, 1, 0).reshape(matrix.shape[1], -1)
    if ratio:
        cells = _odds(question, cells) if ratio == "odds" else cells
        effects = _ratios(question, cells, matrix, numbers)
    else:
        effects = wrap(matrix @ cells) if angle else matrix @ cells
    effects = np.moveaxis(effects.reshape(-1, len(averages), *averages.shape[2:]), 0, 1)

    names, bounded = crossed([x.names for x in each]), question.quantity.bounded and not ratio
    null = 1.0 if ratio else 0.0
    return question.report(
        effects, names, together=simultaneous, null=null, bounded=bounded, angle=angle
    )
