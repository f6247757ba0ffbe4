"""Average contrasts and slopes, on the scale that people report."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.arrays import Array
from distreg.covariates.expressions import checked
from distreg.data.columns import ColumnInfo
from distreg.data.table import Table
from distreg.design import Design
from distreg.design.design import Groups
from distreg.design.weights import read_weights
from distreg.errors import DataError, OptionError, unrepeated
from distreg.progress import bar_if_slow
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.differences import difference_points
from distreg.results.estimates import estimate, wrap
from distreg.results.imputed.tables import pairs
from distreg.results.intervals import STATISTICS, check_flag, check_groups, ends
from distreg.results.quantities import quantity
from distreg.results.queries import make_query
from distreg.results.strata import column_of, strata
from distreg.results.uncertain.rows import Change
from distreg.terms import Block, Rows

MAX_CONTRASTS = 200
# Averaging a probability over groups takes a dozen evaluations. Beyond this many distinct rows,
# it uses the thinned draws, as a quantile does. An nl() takes more, and always uses those.
MANY_ROWS = 1000


def _counts(frame: pd.DataFrame, expression: Any, read: Any) -> Array:
    """Return the rows' weights or trials: 0 where missing, and all 1 if the table has none."""
    counts = np.ones(len(frame))
    if expression is not None and set(expression.columns) <= set(frame):
        table = Table.of(frame, expression.columns)
        known, _ = table.complete(expression.columns)
        counts[known], counts[~known] = read(expression, table.take(known)), 0
    return counts


def _default_groups(design: Design, column: str, by: Any) -> Groups:
    """Ask about the population of groups, unless the question is about the groups themselves."""
    only_groups = set(grids.inputs(design)) - set(grids.inputs(design, groups=False))
    about_groups = column in only_groups or (isinstance(by, str) and by in only_groups)
    return about_groups or not all(term.normal for term in design.group_terms()) or "average"


def _in_groups_of(rows: Rows, original: Rows) -> Rows:
    """Keep rows in their groups, though a number that also names a group has moved."""

    def regroup(block: Any, old: Any) -> Block | None:
        grouped = block is not None and block.codes is not None
        return block.in_groups_of(old) if grouped else block

    blocks = {k: tuple(map(regroup, x, original.blocks[k])) for k, x in rows.blocks.items()}
    return replace(rows, blocks=blocks)


class _Averager:
    """Averages a quantity over the rows of a table, within strata, as one column is changed."""

    def __init__(
        self,
        fit: Fitted,
        column: str,
        what: Any,
        scale: str,
        frame: pd.DataFrame,
        by: Any,
        groups: Groups | None,
    ) -> None:
        design = fit.model.structure
        self.fit, self.frame = fit, frame.rename(columns=str)
        self.info = grids.column_info(design, column)
        self.quantity = quantity(fit.model.wiring, what, scale)
        self.groups = _default_groups(design, column, by) if groups is None else groups
        check_groups(self.groups)
        # A row of n trials stands for n rows of one. That does not hold for a quantile of its
        # count, nor for the effect of n itself.
        trials = design.response.trials
        if trials is not None and (self.quantity.kind == "quantile" or column in trials.columns):
            trials = None
        self.per_trial = trials is not None and self.quantity.kind == "mean"
        self.weights = _counts(self.frame, design.response.weights, read_weights)
        self.weights *= _counts(self.frame, trials, checked)
        if fit.model.family.discrete:
            self.weights *= _counts(self.frame, design.response.total, checked)

    def stratify(self, codes: Any, labels: pd.Index) -> None:
        """Take each row's stratum, which completes the averager."""
        fit, design, self.codes, self.strata = self.fit, self.fit.model.structure, codes, labels
        self.weights[self.codes < 0] = 0.0
        # The strata in which a few draws would rule the mean of an effect.
        self.heavy = np.zeros(len(self.strata), bool)
        if not fit.model.family.coupled:
            self._merge_equal_rows()
        self.needs = dict(self.quantity.needs)
        self.change = grids.setting(design, self.frame, [self.info.name])
        integrated = (self.groups == "average" and design.has_groups) or design.uncertain
        costly = design.nonlinear.trees or (self.quantity.bounded and len(self.frame) > MANY_ROWS)
        if integrated and costly:
            self.needs["thin"] = True

    def _merge_equal_rows(self) -> None:
        """Keep one of each set of rows that predict alike, with the weight of them all."""
        design, frame = self.fit.model.structure, self.frame
        own_groups = self.groups != "average" and bool(self.groups)
        names = [name for name in grids.inputs(design, groups=own_groups) if name in frame]
        if design.uncertain:  # Their own models may read any column of the formula.
            names = [name for name in design.columns if name in frame]
        columns = Table.of(frame, names).series.values()
        keys = pd.DataFrame(dict(enumerate([self.codes, *(pd.factorize(x)[0] for x in columns)])))
        sets = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        weights, first = np.bincount(sets, self.weights), np.unique(sets, return_index=True)[1]
        first, self.weights = first[weights > 0], weights[weights > 0]
        self.frame, self.codes = frame.iloc[first], self.codes[first]

    def shift(self) -> None:
        """Prepare to move the column from each row's own value, and drop the rows that lack one."""
        if self.change:
            kept = ~np.isnan(self.numbers())
            self.frame, self.change = self.frame[kept], Change(self.frame[kept])
            self.weights, self.codes = self.weights[kept], self.codes[kept]

    def numbers(self) -> Array:
        """Return the column that is changed, as numbers."""
        return self.info.to_numbers(column_of(self.frame, self.info.name))

    def query(self, numbers: Any, *, warn: bool = True) -> Query:
        """Return the rows with the column set to these numbers."""
        values = grids.values_at(self.info, np.broadcast_to(numbers, len(self.frame)))
        frame = self.frame.assign(**{self.info.name: values})
        query = make_query(
            self.fit, frame, groups=self.groups, warn=warn, change=self.change, **self.needs
        )
        if not self.weights[query.rows.keep].any():
            raise DataError("There is no complete row to average over.")
        return query

    def _draws(self, query: Query) -> Iterator[tuple[Any, Array]]:
        """Yield the quantity by chunks of rows, and note the strata where its tail is heavy."""
        codes, counted = self.codes[query.rows.keep], self.weights[query.rows.keep] > 0
        for rows, c in query.silent_chunks():
            self.heavy[codes[rows][self.quantity.heavy(c) & counted[rows]]] = True
            x = self.quantity.draws(c)
            yield rows, x / np.maximum(np.asarray(c.response.trials), 1) if self.per_trial else x

    @np.errstate(invalid="ignore")
    def average(
        self, query: Query, progress: Any, less: Query | None = None, factor: Any = 1.0
    ) -> Array:
        """Average `factor` times the quantity: (draws, strata, categories).

        With `less`, each row first loses its value there. Angles differ by the shorter turn.
        """
        keep = query.rows.keep
        weights, codes = self.weights[keep], self.codes[keep].clip(min=0)
        shares = weights / np.bincount(codes, weights)[codes].clip(min=1e-300)
        shares *= np.broadcast_to(factor, len(keep))[keep]
        shape = (len(codes), len(self.strata))
        matrix = sparse.csr_array((shares, (np.arange(len(codes)), codes)), shape)
        matrix.eliminate_zeros()
        total: Any = 0.0
        others = None if less is None else self._draws(less)
        for rows, x in self._draws(query):
            if others is not None:
                x = x - next(others)[1]
                x = wrap(x) if self.quantity.angle else x
            sums = x.reshape(-1, x.shape[-1]) @ matrix[rows]
            total = total + sums.reshape(len(x), -1, shape[1])
            progress.update(x.shape[-1] / len(codes))
        return np.where(np.bincount(codes, weights, shape[1]) > 0, total, np.nan).mT

    def averages_at(self, values: Array, progress: Any) -> list[Array]:
        """Return the `average` with the column at each of some values."""
        base = self.query(values[0])
        less = base if self.quantity.angle else None
        first = self.average(base, progress, less)
        return [first, *(self.average(self.query(x), progress, less) for x in values[1:])]

    def report(
        self,
        effects: Sequence[Array],
        names: pd.Index,
        interval: Array,
        *,
        ratio: bool = False,
        turns: bool = False,
    ) -> pd.DataFrame:
        """Summarise effects, with a row for each effect, stratum and category."""
        stacked = np.stack(effects, axis=1)
        heavy = np.broadcast_to(self.heavy[:, None], stacked.shape[1:]).ravel()
        x = stacked.reshape(len(stacked), -1)
        levels = [names] if self.strata.name is None else [names, self.strata]
        if self.quantity.categories is not None:
            response = self.fit.model.structure.response.name
            levels.append(pd.Index(self.quantity.categories, name=response))
        index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else names
        bounded = self.quantity.bounded and not ratio
        numbers = estimate(x, interval, heavy=heavy, bounded=bounded, angle=turns)
        positive = (x > (1 if ratio else 0)).mean(axis=0)
        table = pd.DataFrame(numbers.T, index, STATISTICS)
        return table.assign(prob_positive=np.where(np.isnan(x).all(axis=0), np.nan, positive))


def _averagers(
    fit: Fitted, column: str, what: Any, scale: str, new: Any, by: Any, bins: int, groups: Any
) -> list[_Averager]:
    """Return one averager or, for imputed tables, one for each table's rows and draws."""
    each = [_Averager(own, column, what, scale, x, by, groups) for own, x in pairs(fit, new)]
    # The ranges of `by` must be the same in every table.
    columns = [x.frame[[]] if by is None else column_of(x.frame, by).to_frame() for x in each]
    weights = np.concatenate([x.weights for x in each])
    codes, labels = strata(fit, pd.concat(columns), by, bins, weights)
    for averager, own in zip(each, np.split(codes, len(each)), strict=True):
        averager.stratify(own, labels)
        # All use as many draws, and a tail that is heavy in one is heavy in the report.
        averager.needs, averager.heavy = each[0].needs, each[0].heavy
    return each


def _warning_once(averagers: Sequence[_Averager]) -> Any:
    return unrepeated() if len(averagers) > 1 else nullcontext()


def _default_values(info: ColumnInfo, averagers: Sequence[_Averager]) -> Array:
    if info.levels is not None:
        return np.arange(len(info.levels), dtype=float)
    x = np.concatenate([averager.numbers() for averager in averagers])
    weights = np.concatenate([averager.weights for averager in averagers]) * ~np.isnan(x)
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


def contrast(
    fit: Fitted,
    column: str,
    values: Any = None,
    *,
    what: str | float | None = None,
    ratio: bool = False,
    new: Any = None,
    by: str | None = None,
    bins: int = 4,
    scale: str = "response",
    groups: Groups | None = None,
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
    what : str or float, optional
        As for `predict`, but for "observation". With ``trials()`` the mean is per trial.
    ratio : bool
        Divide the averages, instead of subtracting them.
    new : DataFrame, optional
        The rows to average over, with their weights and trials; by default the training rows.
    by : str, optional
        Average within each level of this column, or each of `bins` ranges of a number.
    bins : int
    groups : bool or "average", optional
        By default "average", for the effect in the population of groups. True holds the fitted
        groups' effects, and is the default if `column` or `by` only names groups.
    scale, prob
        As for `predict`.

    Returns
    -------
    DataFrame
        Columns ``estimate``, ``sd``, ``lower``, ``upper`` and ``prob_positive``, the posterior
        probability of a difference above 0 or of a ratio above 1.
    """
    check_flag("ratio", ratio)
    interval, each = ends(prob), _averagers(fit, column, what, scale, new, by, bins, groups)
    averager, info = each[0], each[0].info
    at = _default_values(info, each) if values is None else _given_values(info, values)
    if len(at) > MAX_CONTRASTS + 1:
        raise OptionError(f"At most {MAX_CONTRASTS} contrasts at once. Name fewer values.")
    if ratio and averager.quantity.angle:
        raise OptionError("Angles have no ratio. Use a difference.")
    with bar_if_slow("Comparing", len(at) * len(each)) as progress, _warning_once(each):
        first, *others = np.concatenate([x.averages_at(at, progress) for x in each], axis=1)
    if ratio and (first <= 0).any():
        raise OptionError(
            f"A ratio needs a positive {averager.quantity.label}, but at {column} = "
            f"{grids.show(info, at[0])} it may be zero or less. Use a difference."
        )
    sign = "/" if ratio else "-"
    names = [f"{grids.show(info, x)} {sign} {grids.show(info, at[0])}" for x in at[1:]]
    effects = [other / first if ratio else other - first for other in others]
    index = pd.Index(names, name=column)
    return averager.report(effects, index, interval, ratio=ratio, turns=averager.quantity.angle)


def slope(
    fit: Fitted,
    column: str,
    *,
    what: str | float | None = None,
    new: Any = None,
    by: str | None = None,
    bins: int = 4,
    scale: str = "response",
    groups: Groups | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Average the derivative of a prediction in a column: per unit, or per day of a date.

    The jump of a step, such as ``I(age >= 65)``, is no part of it. Arguments and result are
    as for `contrast`.
    """
    interval, each = ends(prob), _averagers(fit, column, what, scale, new, by, bins, groups)
    averager, info = each[0], each[0].info
    if info.levels is not None or grids.as_factor(fit.model.structure, info):
        raise OptionError(f"{column!r} is a factor, which has no slope. Use contrast().")
    if averager.quantity.kind == "quantile" and fit.model.family.discrete:
        raise OptionError("A quantile of counts or categories moves in steps. Use contrast().")
    with bar_if_slow("Differentiating", len(each)) as progress, _warning_once(each):
        slopes = np.concatenate([_average_slope(own, progress) for own in each])
    return averager.report([slopes], pd.Index([column], name="slope"), interval)


def _average_slope(averager: _Averager, progress: Any) -> Array:
    averager.shift()
    fit, info, x = averager.fit, averager.info, averager.numbers()
    query = averager.query(x)
    _, sample = next(query.silent_chunks())
    design, asked = fit.model.structure, averager.quantity
    parameters = [name for name in query.rows.blocks if asked.depends_on(sample, name).any()]
    parameters += design.nonlinear.trees.keys() & design.nonlinear.reached(
        asked.needs.get("parameters", design.nonlinear.trees)
    )
    counted = query.rows.keep & (averager.weights > 0)
    start, end = difference_points(
        design, info, averager.frame, x, counted, parameters, averager.groups
    )
    here, there = (averager.query(at, warn=False) for at in (start, end))
    here, there = (replace(q, rows=_in_groups_of(q.rows, query.rows)) for q in (here, there))
    return averager.average(there, progress, here, 1 / (end - start))
