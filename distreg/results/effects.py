"""Average contrasts and slopes, on the scale that people report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.design import ColumnInfo
from distreg.design.response import read_weights
from distreg.design.table import Table
from distreg.errors import DataError, OptionError
from distreg.model.draws import Array
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.intervals import STATISTICS, check_flag, describe, ends
from distreg.results.quantities import quantity
from distreg.results.strata import column_of, strata

STEP = 1e-6  # of a column's range, for a slope
MAX_CONTRASTS = 200


class _Averager:
    """Averages a quantity over the rows of a table, within strata, as one column is changed."""

    def __init__(
        self, fit: Fitted, column: str, what: Any, scale: str, new: Any, by: Any, bins: int
    ) -> None:
        self.fit, self.frame = fit, fit._frame(new).rename(columns=str)
        self.info = grids.column_info(fit.model.structure, column)
        self.quantity = quantity(fit.model.family, what, scale)
        self.codes, self.strata = strata(fit, self.frame, by, bins)
        self.weights = np.ones(len(self.frame))
        term = fit.model.structure.response.weights
        if term is not None and set(term.columns) <= set(self.frame):
            table = Table.of(self.frame, term.columns)
            known, _ = table.complete(term.columns)
            self.weights[known], self.weights[~known] = read_weights(term, table.take(known)), 0

    def numbers(self) -> Array:
        """Return the column that is changed, as numbers."""
        return self.info.to_numbers(column_of(self.frame, self.info.name))

    @np.errstate(invalid="ignore")
    def average(self, numbers: Array, groups: bool, factor: Any = 1.0, warn: bool = True) -> Array:
        """Average `factor` times the quantity at these values: (draws, strata, categories)."""
        frame = self.frame.assign(**{self.info.name: grids.values_at(self.info, numbers)})
        query = self.fit._query(frame, groups=groups, warn=warn, **self.quantity.needs)
        keep = query.rows.keep
        weights, codes = (self.weights * (self.codes >= 0))[keep], self.codes[keep].clip(min=0)
        if not weights.any():
            raise DataError("There is no complete row to average over.")
        shares = weights / np.bincount(codes, weights)[codes].clip(min=1e-300)
        shares *= np.broadcast_to(factor, len(keep))[keep]
        shape = (len(codes), len(self.strata))
        matrix = sparse.csr_array((shares, (np.arange(len(codes)), codes)), shape)
        total: Any = 0.0
        for rows, conditional in query.chunks():
            x = self.quantity.draws(conditional)
            total = total + (x.reshape(-1, x.shape[-1]) @ matrix[rows]).reshape(
                len(x), -1, shape[1]
            )
        return np.where(np.bincount(codes, weights, shape[1]) > 0, total, np.nan).mT

    def report(self, effects: Sequence[Array], names: pd.Index, null: float, prob: Array) -> Any:
        """Summarise effects, with a row for each effect, stratum and category."""
        x = np.stack(effects, axis=1).reshape(len(effects[0]), -1)
        levels = [names, *[self.strata] * (self.strata.name is not None)]
        if self.quantity.categories is not None:
            response = self.fit.model.structure.response.name
            levels.append(pd.Index(self.quantity.categories, name=response))
        index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else names
        table = pd.DataFrame(describe(x, prob).T, index, STATISTICS)
        return table.assign(prob_positive=np.where(np.isnan(x[0]), np.nan, (x > null).mean(axis=0)))


def _default_values(info: ColumnInfo, averager: _Averager) -> Array:
    if info.levels is not None:
        return np.arange(len(info.levels), dtype=float)
    x = averager.numbers()
    weights = averager.weights * ~np.isnan(x)
    if weights.any():
        quartiles = np.quantile(
            x[weights > 0], [0.25, 0.75], weights=weights[weights > 0], method="inverted_cdf"
        )
        if quartiles[0] < quartiles[1]:
            return quartiles
    return np.array(info.limits)


def _given_values(info: ColumnInfo, values: Any) -> Array:
    series = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values])
    if len(series) < 2 or series.isna().any():
        raise OptionError(f"A contrast needs two or more values of {info.name!r}, not {values!r}.")
    if info.kind == "date" and isinstance(series[0], str):
        series = pd.to_datetime(series, format="ISO8601")
    return info.to_numbers(series)


class Effects(Fitted):
    """Average contrasts and slopes."""

    def contrast(
        self,
        column: str,
        values: Any = None,
        *,
        what: str | float = "mean",
        ratio: bool = False,
        new: Any = None,
        by: str | None = None,
        bins: int = 4,
        scale: str = "response",
        groups: bool = True,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Compare average predictions, with a column set to one value and then another.

        Parameters
        ----------
        column : str
            A column of the data, however the formula transforms it.
        values : sequence, optional
            Each later value is compared with the first. By default a factor's levels, or the
            lower and upper quartile of a number (its range, if they are equal).
        what : str or float
            "mean", a parameter's name, or a probability for that quantile of y.
        ratio : bool
            Divide the averages, instead of subtracting them.
        new : DataFrame, optional
            The rows to average over, with their weights; by default the training rows.
        by : str, optional
            Average within each level of this column, or each of `bins` ranges of a number.
        bins : int
        scale, groups, prob
            As for `predict`.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``sd``, ``lower``, ``upper`` and ``prob_positive``, the posterior
            probability of a difference above 0 or of a ratio above 1.
        """
        check_flag("ratio", ratio)
        interval, averager = ends(prob), _Averager(self, column, what, scale, new, by, bins)
        info = averager.info
        at = _default_values(info, averager) if values is None else _given_values(info, values)
        if len(at) > MAX_CONTRASTS + 1:
            raise OptionError(f"At most {MAX_CONTRASTS} contrasts at once. Name fewer values.")
        first, *others = (averager.average(np.full(len(averager.frame), x), groups) for x in at)
        if ratio and (first <= 0).any():
            raise OptionError(
                f"A ratio needs a positive {averager.quantity.label}, but at {column} = "
                f"{grids.show(info, at[0])} it may be zero or less. Use a difference."
            )
        sign = "/" if ratio else "-"
        names = [f"{grids.show(info, x)} {sign} {grids.show(info, at[0])}" for x in at[1:]]
        effects = [other / first if ratio else other - first for other in others]
        return averager.report(effects, pd.Index(names, name=column), float(ratio), interval)

    def slope(
        self,
        column: str,
        *,
        what: str | float = "mean",
        new: Any = None,
        by: str | None = None,
        bins: int = 4,
        scale: str = "response",
        groups: bool = True,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Average the derivative of a prediction in a column: per unit, or per day of a date.

        Arguments and result are as for `contrast`.
        """
        interval, averager = ends(prob), _Averager(self, column, what, scale, new, by, bins)
        info = averager.info
        if info.levels is not None:
            raise OptionError(f"{column!r} is a factor, which has no slope. Use contrast().")
        if not isinstance(what, str) and self.model.family.discrete:
            raise OptionError("A quantile of counts or categories moves in steps. Use contrast().")
        x, (low, high) = averager.numbers(), info.limits
        size: Any = STEP * (high - low or 1.0)
        if low > 0 and info.kind == "number":
            size = np.where(x > 0, np.minimum(size, 10 * STEP * x), size)  # as log(x) needs
        # Towards the middle, so that the step stays where the formula's functions are defined.
        moved = x + np.where(x < (low + high) / 2, size, -size)
        moved = info.to_numbers(info.from_numbers(moved))  # as rounded in a date
        here = averager.average(x, groups, 1 / (moved - x))
        there = averager.average(moved, groups, 1 / (moved - x), warn=False)
        return averager.report([there - here], pd.Index([column], name="slope"), 0.0, interval)
