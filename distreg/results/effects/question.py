"""Read the options that means, contrasts and slopes share, and write their tables."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.design.design import Groups, as_used
from distreg.errors import DataWarning, OptionError, check_choice, unrepeated, warn
from distreg.memory import BYTES, capacity, gigabytes
from distreg.progress import bar_if_slow
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.effects.averaging import Averager
from distreg.results.effects.reference import Reference, read_at
from distreg.results.estimates import estimate, simultaneous_limits, wrap
from distreg.results.imputed.tables import pairs
from distreg.results.intervals import NULL, STATISTICS, check_count, ends
from distreg.results.quantities import quantity
from distreg.results.queries import read_groups
from distreg.results.strata import column_of, strata
from distreg.results.summaries import ordered_index

# Of the averages' draws: as they are made, joined, combined and sorted.
_COPIES = 4


def names_in(argument: str, names: Any) -> list[str]:
    """Return one column's name, or several, as a list."""
    found = [] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    for name in found:
        if not isinstance(name, str):
            column_of(pd.DataFrame(), name)  # which says what is wrong with it
        if found.count(name) > 1:
            raise OptionError(f"{argument} names {name!r} twice.")
    return found


def labels_at(info: ColumnInfo, numbers: Array) -> pd.Index:
    """Index by some values of a column: the labels of levels, and numbers as they are."""
    if info.levels is not None:
        return pd.Index([grids.show(info, x) for x in numbers], name=info.name)
    return pd.Index(info.from_numbers(numbers), name=info.name)


def crossed(indexes: Sequence[pd.Index]) -> pd.Index:
    """Return every combination of the entries of some indexes, the last one fastest."""
    if len(indexes) == 1:
        return indexes[0]
    places = np.indices([len(x) for x in indexes]).reshape(len(indexes), -1)
    levels = [
        x.get_level_values(j)[at]
        for x, at in zip(indexes, places, strict=True)
        for j in range(x.nlevels)
    ]
    return ordered_index(list(zip(*levels, strict=True)), *(x.name for x in levels))


class Question:
    """The rows, strata and quantity of one call.

    Attributes
    ----------
    infos : list of ColumnInfo
        The columns that are asked about.
    at : dict of arrays
        The values that the user gave for any columns, as numbers.
    averagers : list of Averager
        One or, for the rows of imputed tables, one for each table.
    strata : Index or None
    """

    def __init__(
        self,
        fit: Fitted,
        columns: Any,
        *,
        what: Any,
        scale: str,
        by: Any,
        bins: int,
        weights: str,
        at: Any,
        new: Any,
        groups: Groups | None,
        prob: float,
        moved: bool = False,
    ) -> None:
        check_choice("kind of weights", weights, ("equal", "observed"))
        check_count("bins", bins)
        self.fit, self.interval, design = fit, ends(prob), fit.model.structure
        self.infos = [grids.column_info(design, name) for name in names_in("The call", columns)]
        self.quantity = quantity(fit.model.wiring, what, scale)
        self.at, self.reference, self.bins = read_at(design, at), Reference(fit, new), bins
        self.balanced, self.by = weights == "equal", names_in("by=", by)
        # A slope starts from the column's own values, where the others replace them.
        self._replaced = set() if moved else {info.name for info in self.infos}
        self._held = {name: x for name, x in self.at.items() if name not in self._replaced}
        self.groups = self._default_groups() if groups is None else read_groups(fit, groups)
        self.averagers = [self._on_grid()] if self.balanced else list(self._on_rows(new))
        self.strata = self._stratify()

    def _default_groups(self) -> Groups:
        """Ask about the population of groups, unless the question names the groups."""
        design = self.fit.model.structure
        named = {*(info.name for info in self.infos), *self.by, *self.at}
        named -= {*grids.inputs(design, groups=False)}
        terms = design.group_terms()
        return any(named & {*term.columns} or not term.normal for term in terms) or "average"

    def _on_grid(self) -> Averager:
        design, given = self.fit.model.structure, dict(self._held)
        for name in self.by:
            if name in self._replaced:
                raise OptionError(f"{name!r} is asked about, so it cannot also be in by=.")
            if name not in given:
                given[name] = self.reference.shown(grids.column_info(design, name), self.bins)
        parameters = self.quantity.needs.get("parameters")
        names = grids.inputs(design, groups=False)
        if parameters and not design.uncertain:
            names = [name for name in names if name in design.columns_read(parameters)]
        for term in design.group_terms(parameters):
            if as_used(term, self.groups) is term:
                term.require_effects()
                names += term.columns
        names = list(dict.fromkeys([*names, *given, *(info.name for info in self.infos)]))
        frame = self.reference.grid(given, [name for name in names if name not in self._replaced])
        nesting = self.reference.nesting(names)
        return Averager(self.fit, self.infos, self.quantity, frame, self.groups, nesting)

    def _on_rows(self, new: Any) -> Iterator[Averager]:
        design = self.fit.model.structure
        held = {name: grids.values_at(design.columns[name], x) for name, x in self._held.items()}
        for own, frame in pairs(self.fit, new):
            frame = frame.rename(columns=str)
            if held:
                if own.model.family.coupled and any(len(x) > 1 for x in held.values()):
                    raise OptionError("Along a series, at= takes one value for each column.")
                others = frame.drop(columns=list(held), errors="ignore")
                attrs, frame = frame.attrs, others.merge(grids.make_grid(design, held, ()), "cross")
                frame.attrs = attrs
            yield Averager(own, self.infos, self.quantity, frame, self.groups, None)

    def _strata_of(self, name: str, weights: Array) -> tuple[Any, pd.Index]:
        """Split by one column. Its ranges must be the same in every table."""
        column = pd.concat([column_of(x.frame, name) for x in self.averagers])
        if not (self.balanced or name in self._held):
            return strata(self.fit, column.to_frame(), name, self.bins, weights)
        info = self.fit.model.structure.columns[name]
        codes, numbers = pd.factorize(info.to_numbers(column))
        return codes, labels_at(info, numbers)

    def _stratify(self) -> pd.Index | None:
        weights = np.concatenate([x.weights for x in self.averagers])
        codes, labels = np.zeros(len(weights), int), None
        if each := [self._strata_of(name, weights) for name in self.by]:
            known = np.all([own >= 0 for own, _ in each], axis=0)
            rows = np.column_stack([own[known] for own, _ in each])
            cells, codes[known] = np.unique(rows, axis=0, return_inverse=True)
            codes[~known] = -1
            levels = [index[at] for (_, index), at in zip(each, cells.T, strict=True)]
            labels = levels[0] if len(each) == 1 else pd.MultiIndex.from_arrays(levels)
        first, count = self.averagers[0], 1 if labels is None else len(labels)
        for averager, own in zip(self.averagers, np.split(codes, len(self.averagers)), strict=True):
            averager.stratify(own, count, list(self._held))
            # All use as many draws, and a tail that is heavy in one is heavy in the report.
            averager.needs, averager.heavy = first.needs, first.heavy
        return labels

    @contextmanager
    def working(self, label: str, count: int, results: int) -> Iterator[Any]:
        """Show the progress of `count` averages in each stratum, which give so many `results`."""
        size = max(count, results) * self.averagers[0].count * len(self.quantity.categories or "-")
        needed = _COPIES * BYTES * size * math.prod(self.fit.draws.shape)
        if needed > (most := capacity()):
            raise OptionError(
                f"The draws of {size:,} averages need {gigabytes(needed)} of memory, and there are "
                f"{gigabytes(most)}. Name fewer values, or fewer columns in by=."
            )
        once = unrepeated() if len(self.averagers) > 1 or self.balanced else nullcontext()
        with bar_if_slow(label, count * len(self.averagers)) as progress, once:
            yield progress
        if any(x.incomplete for x in self.averagers):
            warn(
                "Some combinations of levels have no rows in the data, so the balanced averages "
                "that include them are unknown, and NaN. Choose other levels with at=, or remove "
                "the interaction.",
                DataWarning,
            )

    def pooled(self, average: Callable[[Averager], Array]) -> Array:
        """Join the tables' draws."""
        return np.concatenate([average(x) for x in self.averagers])

    def report(
        self,
        draws: Array,
        names: pd.Index | None,
        *,
        together: bool = False,
        null: float | None = None,
        **kind: bool,
    ) -> pd.DataFrame:
        """Summarise (draws, effects, strata, categories). The `kind` is as for `estimate`.

        `null` is the value that means no effect, if there is one: 0, or 1 for ratios.
        """
        heavy = np.broadcast_to(self.averagers[0].heavy[:, None], draws.shape[1:]).ravel()
        x, levels = (
            draws.reshape(len(draws), -1),
            [x for x in (names, self.strata) if x is not None],
        )
        if self.quantity.categories is not None:
            response = self.fit.model.structure.response.name
            levels.append(pd.Index(self.quantity.categories, name=response))
        kind.setdefault("bounded", self.quantity.bounded)
        numbers = estimate(x, self.interval, heavy=heavy, **kind)
        if together:
            # On a scale where a limit can move without leaving the range.
            x = numbers[0] + wrap(x - numbers[0]) if kind.get("angle") else x
            logged = null == 1 and not (x <= 0).any()
            limits = simultaneous_limits(np.log(x) if logged else x, self.interval)
            limits = np.exp(limits) if logged else limits
            numbers[2:] = np.minimum(limits[0], numbers[0]), np.maximum(limits[1], numbers[0])
        table = pd.DataFrame(numbers.T, crossed(levels or [pd.Index(["all"])]), STATISTICS)
        known = ~np.isnan(x).all(axis=0)
        if null is not None:
            table["prob_positive"] = np.where(known, (x > null).mean(axis=0), np.nan)
            table.attrs[NULL] = null
        # What a whole grid leaves unknown is a pair of nested levels that does not exist.
        return table[known] if self.balanced and not self.averagers[0].incomplete else table
