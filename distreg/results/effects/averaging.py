"""Average a prediction over rows, within strata, while some columns are set to given values."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.data.table import Table
from distreg.design.design import Groups
from distreg.errors import DataError
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.effects.reference import Nesting, row_counts
from distreg.results.estimates import wrap
from distreg.results.quantities import Quantity
from distreg.results.queries import make_query
from distreg.results.strata import column_of
from distreg.results.uncertain.rows import Change

# Averaging a probability over groups takes a dozen evaluations. Beyond this many distinct rows,
# it uses the thinned draws, as a quantile does. An nl() takes more, and always uses those.
MANY_ROWS = 1000


class Scenario(NamedTuple):
    """The rows with the columns at some values, and each row's weight in the average."""

    query: Query
    weights: Array


class Averager:
    """Averages a quantity over the rows of one table, under the draws that go with it.

    Attributes
    ----------
    infos : sequence of ColumnInfo
        The columns that are changed.
    nesting : Nesting or None
        Given if the rows are a balanced grid. An average that lacks a cell of that is unknown.
    incomplete : bool
        Whether some average has been unknown for that reason.
    """

    def __init__(
        self,
        fit: Fitted,
        infos: Sequence[ColumnInfo],
        quantity: Quantity,
        frame: pd.DataFrame,
        groups: Groups,
        nesting: Nesting | None,
    ) -> None:
        self.fit, self.infos, self.quantity, self.frame = fit, infos, quantity, frame
        self.groups, self.nesting, self.incomplete = groups, nesting, False
        # A row of n trials stands for n rows of one. That does not hold for a quantile of its
        # count, nor for the effect of n itself.
        trials, names = fit.model.structure.response.trials, {info.name for info in infos}
        by_trials = bool(
            trials and quantity.kind != "quantile" and names.isdisjoint(trials.columns)
        )
        self.per_trial = by_trials and quantity.kind == "mean"
        self.weights = row_counts(fit, frame, by_trials=by_trials)

    def stratify(self, codes: Any, count: int, also_set: Sequence[str]) -> None:
        """Take each row's stratum, and the other columns that were set. That completes it."""
        fit, design, self.codes, self.count = self.fit, self.fit.model.structure, codes, count
        self.weights[self.codes < 0] = 0.0
        # The strata in which a few draws would rule the mean of an effect.
        self.heavy = np.zeros(count, bool)
        if not fit.model.family.coupled:
            self._merge_equal_rows()
        self.needs, self.change = dict(self.quantity.needs), None
        if self.nesting is None:
            names = [info.name for info in self.infos]
            self.change = grids.setting(design, self.frame, [*names, *also_set])
        self._also_set = also_set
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
            kept = ~np.isnan(self.numbers(self.infos[0]))
            self.frame, self.change = self.frame[kept], Change(self.frame[kept], self._also_set)
            self.weights, self.codes = self.weights[kept], self.codes[kept]

    def numbers(self, info: ColumnInfo) -> Array:
        """Return a column as numbers."""
        return info.to_numbers(column_of(self.frame, info.name))

    def scenario(self, *numbers: Any, warn: bool = True) -> Scenario:
        """Return the rows with each of the columns set to its numbers."""
        values = {
            info.name: grids.values_at(info, np.broadcast_to(x, len(self.frame)))
            for info, x in zip(self.infos, numbers, strict=True)
        }
        frame, weights = self.frame.assign(**values), self.weights
        if self.nesting is not None and not (possible := self.nesting.possible(frame)).all():
            frame, weights = (
                frame.where(pd.Series(possible, frame.index), axis=0),
                weights * possible,
            )
        options = {"groups": self.groups, "warn": warn, "change": self.change, **self.needs}
        query = make_query(self.fit, frame, skip_empty_cells=self.nesting is not None, **options)
        if self.nesting is not None:
            lacking = np.isin(self.codes, self.codes[(weights > 0) & ~query.rows.keep])
            weights = weights * ~lacking
            self.incomplete |= bool(lacking.any())
        elif not weights[query.rows.keep].any():
            raise DataError("There is no complete row to average over.")
        return Scenario(query, weights)

    def _draws(self, scenario: Scenario) -> Iterator[tuple[Any, Array]]:
        """Yield the quantity by chunks of rows, and note the strata where its tail is heavy."""
        keep = scenario.query.rows.keep
        codes, counted = self.codes[keep], scenario.weights[keep] > 0
        for rows, c in scenario.query.silent_chunks():
            self.heavy[codes[rows][self.quantity.heavy(c) & counted[rows]]] = True
            x = self.quantity.draws(c)
            yield rows, x / np.maximum(np.asarray(c.response.trials), 1) if self.per_trial else x

    @np.errstate(invalid="ignore")
    def average(
        self, scenario: Scenario, progress: Any, less: Scenario | None = None, factor: Any = 1.0
    ) -> Array:
        """Average `factor` times the quantity: (draws, strata, categories).

        With `less`, each row first loses its value there. Angles differ by the shorter turn, and
        their average is the direction of the sum of unit vectors.
        """
        query, directions = scenario.query, self.quantity.angle and less is None
        keep = query.rows.keep
        weights, codes = scenario.weights[keep], self.codes[keep].clip(min=0)
        shares = weights / np.bincount(codes, weights)[codes].clip(min=1e-300)
        shares *= np.broadcast_to(factor, len(keep))[keep]
        shape = (len(codes), self.count)
        matrix = sparse.csr_array((shares, (np.arange(len(codes)), codes)), shape)
        matrix.eliminate_zeros()
        total = np.zeros((query.draws, len(self.quantity.categories or [None]), self.count))
        others = None if less is None else self._draws(less)
        for rows, x in self._draws(scenario):
            if others is not None:
                x = x - next(others)[1]
                x = wrap(x) if self.quantity.angle else x
            x = np.exp(1j * x) if directions else x
            total = total + (x.reshape(-1, x.shape[-1]) @ matrix[rows]).reshape(total.shape)
            progress.update(x.shape[-1] / len(codes))
        total = np.angle(total) if directions else total
        return np.where(np.bincount(codes, weights, self.count) > 0, total, np.nan).mT

    def averages_at(self, values: Sequence[Array], progress: Any, *, relative: bool) -> Array:
        """Return the `average` at each combination of the columns' values, the last one fastest.

        If only their differences matter (`relative`), each row's angle is measured from its first.
        """
        scenarios = itertools.starmap(self.scenario, itertools.product(*values))
        first = next(scenarios)
        less = first if relative and self.quantity.angle and self.nesting is None else None
        each = [self.average(x, progress, less) for x in itertools.chain([first], scenarios)]
        return np.stack(each, axis=1)
