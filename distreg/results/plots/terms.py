"""A panel for each term of each parameter, on the link scale."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.table import Table
from distreg.design import ColumnInfo, GroupTerm, LinearTerm, SmoothTerm, Term
from distreg.draws.draws import coefficients_of
from distreg.errors import OptionError, check_choice
from distreg.formula.specs import columns_of
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.plots import canvas, maps
from distreg.results.plots.canvas import Axes
from distreg.results.plots.rulers import Ruler, ruler
from distreg.results.quantities import linked
from distreg.results.summaries import describe_all

MAX_LINEAR_PANELS = 12  # of one parameter; more become one plot of coefficients
MAX_INTERVALS = 1000


@dataclass(frozen=True)
class Panel:
    """Something to draw, and the names by which a user can ask for it."""

    parameter: str
    title: str
    names: tuple[str, ...]
    draw: Callable[[Axes], None]


@dataclass(frozen=True)
class _Curve:
    """Columns as a function of a grid, NaN where they should not be shown, and their draws."""

    columns: Callable[[pd.DataFrame], Array]
    draws: Array
    label: str = ""
    where: tuple[str, str] | None = None  # a column and a level: the rows that it rests on


class _Painter:
    """Makes the panels of one parameter."""

    def __init__(self, fit: Fitted, parameter: str, prob: float) -> None:
        self.fit, self.parameter, self.prob = fit, parameter, prob
        self.design = fit.model.structure
        self.data = fit.model.data if fit.model.has_data else None
        self.scale = linked(fit.model.family, parameter)

    def panels(self, *, crowded: bool) -> Iterator[Panel]:
        """Yield the panels. If `crowded`, many linear terms share one; withheld groups get none."""
        by_level: dict[str, list[SmoothTerm]] = {}
        terms = self.design.predictors[self.parameter].terms
        for term in terms:
            if isinstance(term, SmoothTerm) and term.level is not None:
                by_level.setdefault(term.name.removesuffix(f"[{term.level}]"), []).append(term)
        for term in terms:
            if isinstance(term, LinearTerm):
                found = list(self._linear(term))
                yield from (
                    [self._forest(term)] if crowded and len(found) > MAX_LINEAR_PANELS else found
                )
            elif isinstance(term, GroupTerm):
                if not (term.withheld and crowded):
                    yield from (self._caterpillar(term, j) for j in range(len(term.labels)))
            elif not isinstance(term, SmoothTerm):
                yield self._forest(term)
            elif term.level is None or len(columns_of(term.arguments)) > 1:
                yield self._smooth(term.name, [term])
            elif siblings := by_level.pop(name := term.name.removesuffix(f"[{term.level}]"), None):
                yield self._smooth(name, siblings)

    def _draws(self, term: Term) -> Array:
        return self.fit._thinned[coefficients_of(self.parameter, term).name]

    def _panel(self, title: str, names: Sequence[str], draw: Callable[[Axes], None]) -> Panel:
        return Panel(self.parameter, title, (title, *names), draw)

    def _linear(self, term: LinearTerm) -> Iterator[Panel]:
        """Yield a panel for each largest set of columns: an interaction takes its main effects."""
        sets = {frozenset(names): names for names in term.part_columns.values() if names}
        for key, names in sets.items():
            if not any(key < other for other in sets if len(other) > 1):
                parts = [part for part, used in term.part_columns.items() if set(used) <= key]
                draw = partial(self._draw_linear, term, parts, names)
                yield self._panel(" + ".join(parts), [*parts, *names], draw)

    def _draw_linear(
        self, term: LinearTerm, parts: list[str], names: Sequence[str], ax: Axes
    ) -> None:
        at = [j for part in parts for j in term.parts[part]]
        rulers = [ruler(self.fit, self.design.columns[name], [term]) for name in names]
        rulers.sort(key=lambda side: side.shown.levels is not None)
        infos = [side.info for side in rulers]

        def table(given: pd.DataFrame) -> Table:
            typical = grids.make_grid(self.design, {}, term.columns).iloc[[0] * len(given)]
            frame = typical.set_axis(given.index).assign(**{n: given[n] for n in names})
            return Table.of(frame, term.columns)

        def columns(given: pd.DataFrame) -> Array:
            return term.block(table(given)).values[:, at]

        def effects(given: pd.DataFrame) -> Array:
            values = columns(given) - centre
            for part, rows in term.empty_cells(table(given)).items():
                if part in parts:
                    values[rows] = np.nan
            return values

        # A factor is shown against its reference level, and a number against its average.
        centre: Any = 0.0
        if rulers[0].shown.levels is not None:
            if numbers := {i.name: [i.limits[0]] for i in infos if i.levels is None}:
                first = {i.name: grids.values_at(i, 0) for i in infos if i.levels is not None}
                centre = columns(grids.make_grid(self.design, first | numbers, names))
        else:
            spans = {i.name: grids.values_at(i, grids.span(self.design, i, 20)) for i in infos[:2]}
            rows = grids.make_grid(self.design, spans, names) if self.data is None else self.data
            centre = columns(rows.iloc[canvas.some(len(rows))].rename(columns=str)).mean(axis=0)
        curve = _Curve(effects, self._draws(term)[:, at])
        self._draw_effect(rulers, term, [curve], None, ax)

    def _smooth(self, title: str, terms: list[SmoothTerm]) -> Panel:
        first = terms[0]

        def columns(term: SmoothTerm, frame: pd.DataFrame) -> Array:
            x, (low, high) = term.covariates(frame), term.smooth.limits.T
            slack = 0.01 * np.where(np.isinf(low), 0.0, high - low)
            inside = ((x >= low - slack) & (x <= high + slack)).all(axis=1)
            return np.where(inside[:, None], term.smooth.evaluate(x), np.nan)

        def where(term: SmoothTerm) -> tuple[str, str] | None:
            info = self.design.columns.get(term.by or "")
            return (info.name, term.level) if info and info.levels and term.level else None

        curves = [
            _Curve(partial(columns, t), self._draws(t), t.level or "", where(t)) for t in terms
        ]
        infos = [self.design.columns[name] for name in columns_of(first.arguments)]

        def draw(ax: Axes) -> None:
            functions = getattr(first.arguments[0], "operations", ("",))
            if functions[0].startswith("log") and canvas.spans_magnitudes(infos[0]):
                ax.set_xscale("log")
            rulers = [ruler(self.fit, info, [first]) for info in infos]
            self._draw_effect(rulers, first, curves, first.by, ax)
            if first.by is not None and first.level is None and len(infos) == 1:
                canvas.label(ax, y=f"Effect on {self.scale} per unit of {first.by}")

        return self._panel(title, [*first.columns, *(term.name for term in terms)], draw)

    def _describe(self, curve: _Curve, given: dict[str, Any], infos: list[ColumnInfo]) -> Array:
        frame = grids.make_grid(self.design, given, [info.name for info in infos])
        return describe_all(curve.draws @ curve.columns(frame).T, self.prob).T

    def _numbers(self, info: ColumnInfo, where: tuple[str, str] | None = None) -> Array:
        """Return a column of the training rows, if they are at hand."""
        if self.data is None:
            return np.empty(0)
        data = self.data.rename(columns=str)
        numbers = info.to_numbers(data[info.name])
        if where is None:
            return numbers
        by = self.design.columns[where[0]]
        return numbers[by.to_numbers(data[by.name]) == by.to_numbers([where[1]])]

    def _draw_effect(
        self, rulers: list[Ruler], term: Term, curves: list[_Curve], by: str | None, ax: Axes
    ) -> None:
        x, infos = rulers[0], [side.info for side in rulers]
        if len(rulers) > 1 and x.shown.levels is None and rulers[1].shown.levels is None:
            self._draw_surface(infos, term, curves[0], ax)
        else:
            series: list[tuple[_Curve, dict[str, Any], str]] = [(c, {}, c.label) for c in curves]
            if len(infos) > 1:
                by, other = infos[1].name, infos[1]
                few = rulers[1].shown.levels is not None
                series = [
                    (curves[0], {by: grids.values_at(other, j)}, grids.show(other, j))
                    for j in (rulers[1].numbers if few else grids.span(self.design, other, 3))
                ]
            entries = []
            for i, (curve, fixed, text) in enumerate(series):
                stats = self._describe(curve, {x.info.name: x.values, **fixed}, infos)
                entries.append((canvas.band(ax, x.shown, x.at, stats, i, len(series)), text))
            if x.shown.levels is None:
                canvas.rug(ax, x.shown, x.place(self._numbers(x.info)))
            canvas.legend(ax, entries if len(entries) > 1 else [], by)
            canvas.reference(ax)
            canvas.label(ax, y=f"Effect on {self.scale}")
            x.label(ax.xaxis)
        if held := grids.typical_text(self.design, [info.name for info in infos[2:]]):
            canvas.label(ax, x=f"{ax.get_xlabel()} ({held})")

    def _draw_surface(self, infos: list[ColumnInfo], term: Term, curve: _Curve, ax: Axes) -> None:
        pair = [ruler(self.fit, info, [term], maps.POINTS) for info in infos[:2]]
        stats = self._describe(curve, {side.info.name: side.values for side in pair}, infos)
        rows = np.column_stack([self._numbers(info, curve.where) for info in infos[:2]])
        maps.draw_surface(ax, pair, stats, rows, f"Effect on {self.scale}")

    def _caterpillar(self, term: GroupTerm, j: int) -> Panel:
        def draw(ax: Axes) -> None:
            term.require_effects()
            stats = describe_all(self._draws(term)[:, :, j], self.prob)
            order = np.argsort(stats[:, 0])
            count = min(len(order), MAX_INTERVALS)
            order = order[np.linspace(0, len(order) - 1, count).round().astype(int)]
            _intervals(ax, stats[order], [term.levels[i] for i in order])
            many = f", {len(term.levels):,} groups in order" * (count > canvas.MAX_TICKS)
            canvas.label(ax, f"Effect on {self.scale}", term.group + many)

        return self._panel(f"{term.labels[j]} | {term.group}", [term.name, term.group], draw)

    def _forest(self, term: Term) -> Panel:
        def draw(ax: Axes) -> None:
            at = np.flatnonzero(np.array(term.labels) != "Intercept")
            draws, text = self._draws(term)[:, at], f"Coefficient in {self.scale}"
            if self.data is not None:
                rows = self.data.iloc[canvas.some(len(self.data))]
                draws = draws * term.transform(rows).values[:, at].std(axis=0)
                text = f"Effect on {self.scale} per sd of the column"
            stats = describe_all(draws, self.prob)
            order = np.argsort(np.abs(stats[:, 0]))[-30:]
            _intervals(ax, stats[order], [term.labels[i] for i in at[order]])
            canvas.label(ax, text, f"Largest {len(order)} of {len(at):,}" * (len(at) > len(order)))

        return self._panel(term.name, [], draw)


def _intervals(ax: Axes, stats: Array, labels: Sequence[str]) -> None:
    rows, named = np.arange(len(stats)), len(stats) <= canvas.MAX_TICKS
    style = {"linewidth": 1.5} if named else {"linewidth": 0.7, "alpha": 0.5}
    ax.hlines(rows, stats[:, 2], stats[:, 3], color=canvas.BLUE, **style)
    ax.plot(stats[:, 0], rows, "o", color=canvas.BLUE, markersize=4 if named else 1.5)
    canvas.reference(ax, vertical=True)
    if named:
        canvas.ticks(ax.yaxis, labels)
    else:
        ax.set_yticks([])


def plot_terms(fit: Fitted, terms: Any, parameter: str | None, prob: float, ax: Any) -> Any:
    """Draw the chosen panels, and return their axes."""
    parameters = fit.model.family.parameters
    if parameter is not None:
        check_choice("parameter", parameter, parameters)
    found = [
        panel
        for name in (parameters if parameter is None else [parameter])
        for panel in _Painter(fit, name, prob).panels(crowded=terms is None)
    ]
    if terms is not None and found:
        wanted = [terms] if isinstance(terms, str) else list(terms)
        for name in wanted:
            check_choice("term", name, dict.fromkeys(n for panel in found for n in panel.names))
        found = [panel for panel in found if set(wanted) & set(panel.names)]
    if not found:
        raise OptionError(
            f"{parameter or 'The model'} has no terms to plot. plot_ppc() and plot_density() show "
            "the fitted distribution."
        )
    axes = canvas.panels(len(found), ax, advice="Choose some: plot_terms(terms, parameter=).")
    for panel, one in zip(found, axes, strict=True):
        panel.draw(one)
        canvas.label(one, title=f"{panel.parameter}: {panel.title}")
    return axes
