"""A panel for each term of each parameter, on the link scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Column
from distreg.data.columns import ColumnInfo
from distreg.errors import OptionError, check_choice
from distreg.results import grids
from distreg.results.base import Fitted, draws_of
from distreg.results.plots import canvas, maps
from distreg.results.plots.canvas import Axes
from distreg.results.plots.rulers import Ruler, at_values, ruler
from distreg.results.quantities import linked
from distreg.results.summaries import describe_all
from distreg.results.terms.effects import TermEffects, is_called, panels_of
from distreg.terms import SparseTerm, Term
from distreg.terms.panels import Curve, EffectPanel, LevelsPanel, Panel, PathsPanel
from distreg.terms.variables import TermDraws

MAX_INTERVALS, MAX_COEFFICIENTS = 1000, 30
MAX_BANDED_PATHS, MAX_PATHS = 4, 100


class _Painter(TermEffects):
    """Draws the panels of one term of one parameter."""

    def __init__(self, fit: Fitted, parameter: str, term: Term, prob: float) -> None:
        super().__init__(fit, parameter, term, thin=True)
        self.prob, self.scale = prob, linked(fit.model.wiring, parameter)

    def draw(self, panel: Panel, ax: Axes) -> None:
        """Draw one panel, with its title."""
        if isinstance(panel, EffectPanel):
            self._effect(panel, ax)
        elif isinstance(panel, LevelsPanel):
            assert self.term.sparse
            self._levels(self.term.sparse, panel.effect, ax)
        elif isinstance(panel, PathsPanel):
            self._paths(panel, ax)
        else:
            self._coefficients(ax)
        canvas.label(ax, title=f"{self.parameter}: {panel.title}")

    def _draws(self, term: Term) -> TermDraws:
        return draws_of(self.fit, self.parameter, term, thin=True)

    def _ruler(self, info: ColumnInfo, *points: int) -> Ruler:
        return ruler(self.fit, info, [self.term.period(info.name)], *points)

    def _describe(
        self, panel: EffectPanel, curve: Curve, given: dict[str, Any], discrete: bool = False
    ) -> Array:
        frame = grids.make_grid(self.design, given, self.term.columns)
        effects = self.raw(curve, frame) - self.zero(panel, curve, discrete=discrete)
        if curve.hidden:
            effects[:, curve.hidden(frame)] = np.nan
        return describe_all(effects, self.prob).T

    def _numbers(self, info: ColumnInfo, level: tuple[str, str] | None = None) -> Array:
        """Return a column of the training rows, or of those of one level, if they are at hand."""
        if self.data is None:
            return np.empty(0)
        return info.to_numbers(self.data[info.name])[self.of_level(level)]

    def _effect(self, panel: EffectPanel, ax: Axes) -> None:
        rulers = [self._ruler(self.design.columns[name]) for name in panel.along]
        if panel.stepped is not None:
            rulers[0] = at_values(rulers[0].info, np.array(panel.stepped))
        if panel.logarithmic and canvas.spans_magnitudes(rulers[0].info):
            ax.set_xscale("log")
        rulers.sort(key=lambda side: side.shown.levels is not None)  # numbers first
        if len(rulers) > 1 and rulers[1].shown.levels is None:
            self._surface(panel, [side.info for side in rulers[:2]], ax)
        else:
            self._curves(panel, rulers, ax)
        if held := grids.typical_text(self.design, [side.info.name for side in rulers[2:]]):
            canvas.label(ax, x=f"{ax.get_xlabel()} ({held})")

    def _curves(self, panel: EffectPanel, rulers: list[Ruler], ax: Axes) -> None:
        x, legend = rulers[0], panel.legend
        series: list[tuple[Curve, dict[str, Any], str]] = [(c, {}, c.label) for c in panel.curves]
        if len(rulers) > 1:
            factor = rulers[1].info
            legend = factor.name
            series = [
                (panel.curves[0], {factor.name: grids.values_at(factor, j)}, grids.show(factor, j))
                for j in rulers[1].numbers
            ]
        entries = []
        for i, (curve, fixed, text) in enumerate(series):
            given = {x.info.name: x.values, **fixed}
            stats = self._describe(panel, curve, given, x.shown.levels is not None)
            entries.append((canvas.band(ax, x.shown, x.at, stats, i, len(series)), text))
        if x.shown.levels is None:
            canvas.rug(ax, x.shown, x.place(self._numbers(x.info)))
        canvas.legend(ax, entries if len(entries) > 1 else [], legend)
        canvas.reference(ax)
        per_unit = f" per unit of {panel.per_unit_of}" if panel.per_unit_of else ""
        canvas.label(ax, y=f"Effect on {self.scale}{per_unit}")
        x.label(ax.xaxis)

    def _surface(self, panel: EffectPanel, infos: list[ColumnInfo], ax: Axes) -> None:
        curve, pair = panel.curves[0], [self._ruler(info, maps.POINTS) for info in infos]
        stats = self._describe(panel, curve, {side.info.name: side.values for side in pair})
        rows = np.column_stack([self._numbers(info, curve.level) for info in infos])
        maps.draw_surface(ax, pair, stats, rows, f"Effect on {self.scale}")

    def _levels(self, term: SparseTerm, effect: int, ax: Axes) -> None:
        levels, effects = term.level_effects(self._draws(term))
        stats = describe_all(list(effects.values())[effect], self.prob)
        order = np.argsort(stats[:, 0])
        count = min(len(order), MAX_INTERVALS)
        order = order[np.linspace(0, len(order) - 1, count).round().astype(int)]
        _intervals(ax, stats[order], [levels[i] for i in order])
        many = (
            f", {len(levels):,} {'groups' if term.grouped else 'levels'} in order"
            if count > canvas.MAX_TICKS
            else ""
        )
        canvas.label(ax, f"Effect on {self.scale}", term.level_names[0] + many)

    def _paths(self, panel: PathsPanel, ax: Axes) -> None:
        """Draw a few paths with their intervals, or many as thin lines of their means."""
        paths, coefficients, along = panel.paths(), self._draws(self.term).coefficients, panel.along
        info = ColumnInfo(along.label, "number", None, (0.0, 0.0), 0.0)
        info = self.design.columns[along.name] if isinstance(along, Column) else info
        if len(paths) <= MAX_BANDED_PATHS:
            entries = []
            for i, path in enumerate(paths):
                stats = describe_all(path.effect(coefficients), self.prob).T
                entries.append((canvas.band(ax, info, path.x, stats, i, len(paths)), path.label))
            canvas.legend(ax, entries if len(entries) > 1 else [], panel.legend)
            note = ""
        else:
            mean, shown = coefficients.mean(axis=0)[None], canvas.some(len(paths), MAX_PATHS)
            for path in (paths[i] for i in shown):
                x, style = canvas.position(info, path.x), "-" if len(path.x) > 1 else "."
                ax.plot(x, path.effect(mean)[0], style, color=canvas.BLUE, lw=0.8, alpha=0.5)
            share = f"{len(shown):,} of " if len(shown) < len(paths) else ""
            note = f"\n(means of {share}{len(paths):,} groups)"
        canvas.reference(ax)
        canvas.label(ax, y=f"Effect on {self.scale}{note}")
        canvas.column_axis(ax.xaxis, info)

    def _coefficients(self, ax: Axes) -> None:
        term = self.term
        at = np.flatnonzero(np.array(term.labels) != "Intercept")
        draws, text = self._draws(term).coefficients[:, at], f"Coefficient in {self.scale}"
        if self.data is not None:
            rows = self.data.iloc[canvas.some(len(self.data))]
            draws = draws * term.transform(rows).values[:, at].std(axis=0)
            text = f"Effect on {self.scale} per sd of the column"
        stats = describe_all(draws, self.prob)
        order = np.argsort(np.abs(stats[:, 0]))[-MAX_COEFFICIENTS:]
        _intervals(ax, stats[order], [term.labels[i] for i in at[order]])
        canvas.label(
            ax, text, f"Largest {len(order)} of {len(at):,}" if len(at) > len(order) else ""
        )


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
    found = panels_of(fit, parameter, overview=terms is None)
    if terms is not None and found:
        wanted = [terms] if isinstance(terms, str) else list(terms)
        known = dict.fromkeys(name for *_, panel in found for name in (panel.title, *panel.names))
        for name in wanted:
            if not any(is_called(panel, name) for *_, panel in found):
                check_choice("term", name, known)
        found = [each for each in found if any(is_called(each[-1], name) for name in wanted)]
    if not found:
        raise OptionError(
            f"{parameter or 'The model'} has no terms to plot. plot_ppc() and plot_density() show "
            "the fitted distribution."
        )
    axes = canvas.panels(len(found), ax, advice="Choose some: plot_terms(terms, parameter=).")
    for (name, term, panel), one in zip(found, axes, strict=True):
        _Painter(fit, name, term, prob).draw(panel, one)
    return axes
