"""What is taken out of a fit that is saved without its data."""

import math
from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.bases.coarse import TOLERANCE, coarse_spline, steps_about
from distreg.covariates.expressions import Column, Spline
from distreg.data.columns import ColumnInfo
from distreg.design import Design
from distreg.draws.draws import Draws
from distreg.formula.specs import columns_of
from distreg.results import grids
from distreg.results.base import Fitted, draws_of
from distreg.results.comparison.folds import records
from distreg.terms import Term
from distreg.terms.levels import source_columns
from distreg.terms.variables import Variable

# A value that this many rows have, and this share of them, is a category and nobody's own.
_COMMON_ROWS, _COMMON_SHARE = 10, 0.05
# Neighbouring columns of a spline trade off, so a prediction is this much surer than each of them.
_SPLINE_MARGIN = 10.0
_NO_LABEL = "(withheld)"


def _swapped(value: Any, swaps: dict[int, Any]) -> Any:
    """Replace some records within a value, by their `id`. What was shared stays shared."""
    if id(value) in swaps:
        return swaps[id(value)]
    new: Any
    if is_dataclass(value) and not isinstance(value, type):
        new = replace(
            value, **{f.name: _swapped(getattr(value, f.name), swaps) for f in fields(value)}
        )
    elif isinstance(value, dict):
        new = {key: _swapped(item, swaps) for key, item in value.items()}
    elif isinstance(value, tuple):
        new = tuple(_swapped(item, swaps) for item in value)
    else:
        return value
    swaps[id(value)] = new
    return new


def without_groups(
    design: Design, variables: Collection[Variable], draws: Draws
) -> tuple[Design, tuple[Variable, ...], Draws]:
    """Take out the labels and effects of groups, and the labels of a series' sequences."""
    effects = {
        term.coefficients(parameter).name
        for parameter in design.predictors
        for term in design.group_terms([parameter])
    }
    swaps: dict[int, Any] = {id(t): t.without_levels() for t in design.group_terms()}
    names = {*columns_of([*design.group_terms(), design.response.series])}
    timeline = design.residual.timeline if design.residual else None
    names |= {*source_columns(timeline.sources if timeline else ())}
    for name in names - {*grids.inputs(design, groups=False)}:
        if (info := design.columns[name]).levels is not None:
            swaps[id(info)] = ColumnInfo(name, "factor", (_NO_LABEL,), (0.0, 0.0), _NO_LABEL)
    values = {name: x for name, x in draws.values.items() if name not in effects}
    kept = tuple(variable for variable in variables if variable.name not in effects)
    return _swapped(design, swaps), kept, replace(draws, values=values)


def _coarse_value(value: float, step: float, direction: Any, own: Array) -> float:
    """Round to the grid in a direction, then by half a step at a time off the rows' own values."""
    rounded = direction(value / step) * step
    while np.isclose(own, rounded, rtol=0, atol=1e-9 * step).any():
        step /= 2
        rounded += -step if direction is math.floor else step
    return float(f"{rounded:.15g}")


def _coarse_column(info: ColumnInfo, numbers: Array | None, whole: bool) -> ColumnInfo:
    """Round a column's range inwards, where any function of it is defined, and its median."""
    (low, high), middle = info.limits, float(info.typical)
    # Without the rows, a median at an end shows a value that half of them share.
    own, common = np.array([low, middle, high]), {middle} & {low, high}
    if numbers is not None:
        own, counts = np.unique(numbers, return_counts=True)
        common = {*own[counts >= max(_COMMON_ROWS, _COMMON_SHARE * len(numbers))]}
    below, above = steps_about(low, middle, high)
    rules = (low, below, math.ceil), (middle, min(below, above), round), (high, above, math.floor)
    rounded = [x if x in common else _coarse_value(x, step, way, own) for x, step, way in rules]
    low, middle, high = np.sort(np.round(rounded) if whole else rounded).tolist()
    return replace(info, limits=(low, high), typical=middle)


def _coarse_columns(fit: Fitted, design: Design, shift: float) -> dict[str, ColumnInfo]:
    data = fit.model.data.rename(columns=str) if fit.model.has_data else None
    tables = fit.model.imputations
    trials, columns = columns_of([design.response.trials]), dict(design.columns)
    for name, info in columns.items():
        if info.levels is None and not grids.as_factor(design, info):
            if info.kind == "date":
                limits = info.limits[0] + shift, info.limits[1] + shift
                info = replace(info, limits=limits, typical=float(info.typical) + shift)
                info = replace(info, origin=_earlier(info.origin, shift))
            numbers = None if data is None else info.to_numbers(data[name])
            if tables and numbers is not None:
                # A value that a later table imputes may be a donor's. Its copies are not more rows.
                numbers = np.append(
                    numbers, np.setdiff1d(info.to_numbers(tables.stack[name]), numbers)
                )
            columns[name] = _coarse_column(info, numbers, name in trials)
    return columns


def _earlier(origin: str | None, days: float) -> str:
    return (pd.Timestamp(origin) - pd.Timedelta(days=days)).isoformat()


def _is_date(value: Any) -> bool:
    return isinstance(value, Column) and value.kind == "date"


def _date_shift(design: Design) -> float:
    """Return the days by which the origin of dates, which is the earliest one, can move back.

    That is to the start of its decade, unless a coefficient or a constant counts days from it.
    """
    free: list[Any] = [x for term in design.terms for x in term.movable_dates]
    timed = design.response.series.time if design.response.series else None
    if design.residual and design.residual.timeline:
        timed = design.residual.timeline.time
    free += [timed] if timed and _is_date(timed) else []
    if not free or len(free) < sum(map(_is_date, records(design))):
        return 0.0
    first = pd.Timestamp(free[0].origin)
    return float((first - first.replace(year=first.year // 10 * 10, month=1, day=1)).days)


def _coefficients(fit: Fitted, term: Term) -> Array:
    """Return the draws of a term's coefficients, in every parameter that has it."""
    owners = [name for name, own in fit.model.structure.predictors.items() if term in own.terms]
    return np.stack([draws_of(fit, name, term).coefficients for name in owners])


def _spline_tolerance(fit: Fitted) -> float:
    """Return the error of a spline's columns that the surest coefficient can bear."""
    ratios = [1.0]
    for term in fit.model.structure.terms:
        if any(isinstance(x, Spline) for x in records(term)):
            draws = _coefficients(fit, term)
            sd, size = draws.std(axis=1), np.abs(draws.mean(axis=1))
            ratios += [*(size[sd > 0] / sd[sd > 0])]
    return TOLERANCE / _SPLINE_MARGIN / max(ratios)


def coarse_design(fit: Fitted) -> Design:
    """Return the design with its knots, ranges and typical values off those of the rows."""
    design = fit.model.structure
    if design.coarse:
        return design
    shift, tolerance = _date_shift(design), _spline_tolerance(fit)
    swaps: dict[int, Any] = {}
    for record in records(design):
        if _is_date(record):
            swaps[id(record)] = replace(record, origin=_earlier(record.origin, shift))
        elif isinstance(record, Spline) and id(record.basis) not in swaps:
            swaps[id(record.basis)] = coarse_spline(record.basis, tolerance)
    for term in design.terms:
        swaps |= term.coarsened(partial(_coefficients, fit, term), shift)
    columns = _coarse_columns(fit, design, shift)
    return replace(_swapped(design, swaps), columns=columns, coarse=True)
