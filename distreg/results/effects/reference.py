"""The rows that predictions are averaged over: those observed, or a balanced grid.

The grid is the *reference grid* of Searle, Speed and Milliken (1980), as emmeans builds it. It
crosses the levels of all factors, and holds each number at its mean.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import checked
from distreg.data.columns import ColumnInfo
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.design import Design
from distreg.design.weights import read_weights
from distreg.errors import DataError, OptionError
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.imputed.tables import frames_of
from distreg.results.strata import column_of
from distreg.terms.panels import EffectPanel

# With the default draws, a grid of this size takes some ten seconds for each mean.
MAX_GRID = 100_000


def _counts(frame: pd.DataFrame, expression: Any, read: Any) -> Array:
    """Return the rows' weights or trials: 0 where missing, and all 1 if the table has none."""
    counts = np.ones(len(frame))
    if expression is not None and set(expression.columns) <= set(frame):
        table = Table.of(frame, expression.columns)
        known, _ = table.complete(expression.columns)
        counts[known], counts[~known] = read(expression, table.take(known)), 0
    return counts


def row_counts(fit: Fitted, frame: pd.DataFrame, *, by_trials: bool = True) -> Array:
    """Return how many rows each one stands for. A row of n trials stands for n rows of one."""
    response = fit.model.structure.response
    counts = _counts(frame, response.weights, read_weights)
    if by_trials:
        counts *= _counts(frame, response.trials, checked)
    if fit.model.family.discrete:
        counts *= _counts(frame, response.total, checked)
    return counts


def quantiles_of(x: Array, weights: Array, levels: Any) -> Array:
    """Return quantiles that are among the numbers, which count as often as their weights say."""
    return np.quantile(x, levels, weights=weights, method="inverted_cdf")


def given_numbers(info: ColumnInfo, values: Any) -> Array:
    """Return a user's value of a column, or several, as numbers."""
    series = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values])
    if series.empty or series.isna().any():
        raise OptionError(f"{info.name!r} needs values that are not missing, not {values!r}.")
    if info.kind == "date" and isinstance(series[0], str):
        series = pd.to_datetime(series, format="ISO8601", errors="coerce")
        if series.isna().any():
            raise OptionError(f"{info.name!r} takes dates such as '2020-06-01', not {values!r}.")
    return info.to_numbers(series)


def read_at(design: Design, at: Any) -> dict[str, Array]:
    """Return a user's ``at=`` as numbers, by column."""
    if not isinstance(at, Mapping | None):
        raise OptionError(f"at= takes a dict of columns, such as at={{'age': 40}}, not {at!r}.")
    return {x: given_numbers(grids.column_info(design, x), own) for x, own in (at or {}).items()}


def levels_of(design: Design, info: ColumnInfo) -> Array | None:
    """Return the numbers that a column may take, if the formula makes it a factor or ``mo()``."""
    if info.levels is not None or grids.as_factor(design, info):
        return grids.span(design, info, 0)
    for predictor in design.predictors.values():
        for term in (x for x in predictor.terms[1:] if info.name in x.columns):
            for panel in term.panels(predictor.terms, overview=True):
                if isinstance(panel, EffectPanel) and panel.stepped and panel.along[0] == info.name:
                    return np.array(panel.stepped, float)
    return None


class Reference:
    """What some rows, by default the training rows, say of the columns' usual values."""

    def __init__(self, fit: Fitted, new: Any = None) -> None:
        self._fit, self._new, self._design = fit, new, fit.model.structure
        self._has_rows = new is not None or fit.model.has_data

    @cached_property
    def _rows(self) -> tuple[pd.DataFrame, Array]:
        frame = pd.concat(list(frames_of(self._fit, self._new))).rename(columns=str)
        return frame, row_counts(self._fit, frame)

    def numbers(self, info: ColumnInfo) -> tuple[Array, Array]:
        """Return a column's values as numbers, where it has any, and their weights."""
        if not self._has_rows:
            raise DataError(
                f"This fit has no training rows, so the mean of {info.name!r} is unknown. Give "
                f"its value, as in at={{{info.name!r}: ...}}, or pass the rows as new=."
            )
        frame, weights = self._rows
        x = info.to_numbers(column_of(frame, info.name))
        if not (known := ~np.isnan(x) & (weights > 0)).any():
            raise DataError(f"The rows have no value of {info.name!r}.")
        return x[known], weights[known]

    def held(self, info: ColumnInfo) -> Array:
        """Return the values of a column that is averaged over: all its levels, or its mean.

        A number that has two values counts as a factor, so 0 and 1 serve as False and True do.
        """
        if (levels := levels_of(self._design, info)) is not None:
            return levels
        x, weights = self.numbers(info)
        mean, trials = np.average(x, weights=weights), self._design.response.trials
        if trials and info.name in trials.columns:
            return np.array([np.ceil(mean)])
        return np.unique(x) if np.isin(x, [x.min(), x.max()]).all() else np.array([mean])

    def shown(self, info: ColumnInfo, most: int) -> Array:
        """Return the values of a column that is asked about: up to `most`, or its quartiles."""
        if (levels := levels_of(self._design, info)) is not None:
            return levels
        x, weights = self.numbers(info)
        if len(distinct := np.unique(x)) <= most:
            return distinct
        return np.unique(quantiles_of(x, weights, [0.25, 0.5, 0.75]))

    def grid(self, given: Mapping[str, Array], others: Collection[str]) -> pd.DataFrame:
        """Cross the `given` numbers with the `held` values of the other columns."""
        infos = self._design.columns
        numbers = {name: self.held(infos[name]) for name in others if name not in given} | {**given}
        if (size := math.prod(map(len, numbers.values()))) > MAX_GRID:
            widest = sorted(numbers, key=lambda name: -len(numbers[name]))[:3]
            raise OptionError(
                f"A balanced grid would have {float(size):.3g} rows, and the limit is "
                f"{MAX_GRID:,}. Average over the data with weights='observed', or hold some "
                f"factors at one level with at=. {join_names(widest)} have the most levels."
            )
        values = {name: grids.values_at(infos[name], x) for name, x in numbers.items()}
        return grids.make_grid(self._design, values, ())

    def nesting(self, names: Collection[str]) -> "Nesting":
        """Find which of these columns are nested in others, as schools are in districts."""
        infos, found = self._design.columns, []
        if not self._has_rows:
            return Nesting([])
        frame = (Reference(self._fit) if self._fit.model.has_data else self)._rows[0]
        codes = pd.DataFrame({x: infos[x].to_numbers(frame[x]) for x in names if x in frame})
        factors = [infos[x] for x in codes if infos[x].levels or codes[x].nunique() == 2]
        for inner, outer in itertools.permutations(factors, 2):
            cells = codes[[inner.name, outer.name]].dropna().drop_duplicates()
            # A few rows of the user's may lack levels, and look nested by chance.
            if cells[inner.name].is_unique and len(cells) == len(inner.levels or ()):
                found.append((inner, outer, cells.sort_values(inner.name)[outer.name].to_numpy()))
        return Nesting(found)


class Nesting:
    """Pairs of factors, with the level of the second that each level of the first lies in."""

    def __init__(self, pairs: Sequence[tuple[ColumnInfo, ColumnInfo, Any]]) -> None:
        self._pairs = pairs

    def possible(self, frame: pd.DataFrame) -> Mask:
        """Mark the rows of a grid whose levels can go together."""
        marks = np.ones(len(frame), bool)
        for inner, outer, within in self._pairs:
            own = inner.to_numbers(frame[inner.name]).astype(int)
            wanted = outer.to_numbers(frame[outer.name])
            marks &= (within[own] == wanted) | ~np.isin(wanted, within)
        return marks
