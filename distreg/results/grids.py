"""Rows that nobody observed: grids over some columns, with the others at typical values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Factor
from distreg.data.columns import ColumnInfo
from distreg.design import Design
from distreg.errors import OptionError, check_choice
from distreg.formula.specs import columns_of
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.queries import make_query
from distreg.results.uncertain.rows import TRUE_VALUES, Change
from distreg.terms import Block, Term

MAX_ROWS = 10_000_000


def inputs(design: Design, *, groups: bool = True) -> list[str]:
    """List the columns that a prediction reads; without `groups`, none that only names a group."""
    names = list(columns_of(design.inputs()))
    for predictor in design.of_response.predictors.values():
        terms = [term if groups else term.ungrouped for term in predictor.terms]
        names += [name for part in (*terms, *predictor.offsets) for name in part.columns]
    names += columns_of([design.response.precisions, design.response.errors])
    names += design.response.required(observed=False)
    return list(dict.fromkeys(names))


def column_info(design: Design, name: Any) -> ColumnInfo:
    """Look up an input of the model, with an error that lists them."""
    if not (names := inputs(design)):
        raise OptionError(f"The model has no predictors, so {name!r} is not one.")
    check_choice("predictor", name, names)
    if name not in inputs(design, groups=False):
        for term in design.group_terms():
            term.require_effects()
    return design.columns[name]


def values_at(info: ColumnInfo, numbers: Any) -> Any:
    """Turn numbers, or the places of levels, into values of a column."""
    # A bool may take part in arithmetic, which its label could not.
    if info.levels == ("False", "True"):
        return np.atleast_1d(numbers).astype(bool)
    return info.from_numbers(numbers)


def as_factor(design: Design, info: ColumnInfo) -> Factor | None:
    """Return the factor that a formula makes of a number, as C(dose) does, if there is one."""
    for factors in (factors for term in design.terms for factors in term.crossings()):
        for factor in factors:
            if factor.source == info.name:
                return factor if info.kind == "number" else None
    return None


def span(design: Design, info: ColumnInfo, points: int) -> Array:
    """Return numbers that cover a column: its range evenly, or the places of all its levels."""
    if info.levels is not None:
        return np.arange(len(info.levels), dtype=float)
    if factor := as_factor(design, info):
        return np.sort(np.array(factor.levels, float))
    numbers = np.linspace(*info.limits, points)
    trials = design.response.trials
    return np.unique(numbers.round()) if trials and info.name in trials.columns else numbers


def make_grid(design: Design, given: Mapping[str, Any], held: Collection[str]) -> pd.DataFrame:
    """Cross the `given` values, the last column fastest, and hold others at typical values."""
    columns = dict(given)
    for name in held:
        info = design.columns[name]
        typical = info.typical if info.levels is None else info.levels.index(str(info.typical))
        columns.setdefault(name, values_at(info, typical))
    if (rows := np.prod([len(x) for x in columns.values()], dtype=float)) > MAX_ROWS:
        raise OptionError(f"The grid would have {rows:,.0f} rows; the limit is {MAX_ROWS:,}.")
    index, repeats, series = pd.RangeIndex(int(rows)), int(rows), {}
    for name, values in columns.items():
        if not len(values):
            raise OptionError(f"{name!r} needs at least one value.")
        repeats //= len(values)
        at = np.arange(len(index)) // max(repeats, 1) % len(values)
        series[name] = pd.Series(values).iloc[at].set_axis(index)
    frame = pd.DataFrame(series, index)
    if design.uncertain:
        frame.attrs[TRUE_VALUES] = True
    return frame


def setting(design: Design, frame: pd.DataFrame, columns: Collection[str]) -> Change | None:
    """Describe the change that sets some columns of a table, if the model needs to know of it.

    Where they were left empty, the record has a typical value, unless they are in ``mi()``.
    """
    if not design.uncertain:
        return None
    frame = frame.rename(columns=str)
    lacking = {name for x in design.uncertain if x.may_be_missing for name in x.columns}
    for name in columns:
        info = design.columns[name]
        numbers = info.to_numbers(frame[name]) if name in frame else np.full(len(frame), np.nan)
        if name not in lacking:
            typical = info.typical if info.levels is None else info.levels.index(str(info.typical))
            numbers = np.where(np.isnan(numbers), typical, numbers)
        frame = frame.assign(**{name: values_at(info, numbers)})
    return Change(frame, columns)


def scenario(fit: Fitted, given: Mapping[str, Any], *, new_groups: bool, **needs: Any) -> Query:
    """Query a grid. Groups that it does not name have no effect, or are new if `new_groups`."""
    design = fit.model.structure
    frame = make_grid(design, given, inputs(design))
    query = make_query(fit, frame, warn=False, skip_empty_cells=True, placeholders=True, **needs)
    named = {name for name in given if design.columns[name].levels is not None}

    def edit(term: Term, block: Block | None) -> Block | None:
        if not term.grouped:
            return block
        if set(term.columns) <= {*term.ungrouped.columns, *named}:
            term.grouped.require_effects()
            return block
        assert block is not None
        return term.grouped.in_new_group(block) if new_groups else None

    blocks = {
        parameter: tuple(map(edit, design.predictors[parameter].terms, found))
        for parameter, found in query.rows.blocks.items()
    }
    return replace(query, rows=replace(query.rows, blocks=blocks))


def show(info: ColumnInfo, number: float) -> str:
    """Write one value of a column, given as a number or a level's place."""
    if info.levels is not None:
        return info.levels[int(number)]
    if info.kind == "date":
        return f"{info.from_numbers(number)[0]:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    return f"{number:.6g} days" if info.kind == "duration" else f"{number:.6g}"


def typical_text(design: Design, names: Sequence[str]) -> str:
    """Say where some columns are held, as "at w = 2, g = a"."""
    if len(names) > 4:
        return f"{len(names)} other predictors at typical values"
    infos = [design.columns[name] for name in names]
    held = [f"{i.name} = {i.typical if i.levels else show(i, float(i.typical))}" for i in infos]
    return f"at {', '.join(held)}" if held else ""
