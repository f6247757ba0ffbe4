"""Predictions along one predictor, with the data; and predicted densities."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.design import ColumnInfo
from distreg.errors import DataError, OptionError
from distreg.model.draws import Array
from distreg.results import grids, predictive
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional
from distreg.results.intervals import describe, ends
from distreg.results.plots import canvas
from distreg.results.plots.canvas import Axes
from distreg.results.quantities import Quantity, quantity, require_order
from distreg.results.strata import short

MAX_DENSITIES = 12


class _Slice:
    """One predictor over its range, at one value of `by`, with the rows that belong there."""

    def __init__(self, fit: Fitted, x: ColumnInfo, by: ColumnInfo | None, at: float) -> None:
        self.fit, self.x = fit, x
        self.label = "" if by is None else grids.show(by, at)
        self.rows = self.numbers = None
        self.span = canvas.fine_span(fit.model.structure, x)
        if fit.model.has_data:
            self.rows = fit.model.data.rename(columns=str)
            if by is not None:
                numbers, values = by.to_numbers(self.rows[by.name]), _values_of(fit, by)
                nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, numbers)]
                self.rows = self.rows[nearest == at]
            self.numbers = x.to_numbers(self.rows[x.name])
            if x.levels is None and by is not None and by.levels and np.ptp(self.numbers) > 0:
                low, high = self.numbers.min(), self.numbers.max()
                self.span = np.unique(self.span.clip(low, high))
        self.given = {x.name: grids.values_at(x, self.span)}
        if by is not None:
            self.given[by.name] = grids.values_at(by, at)

    def describe(self, asked: Quantity, prob: float) -> Array:
        """Return the statistics of a quantity: (statistic, category, point)."""
        query = grids.scenario(self.fit, self.given, new_groups=False, **asked.needs)
        shape = 4, len(asked.categories or [None])
        stats = query.collect(
            lambda c: describe(asked.draws(c), ends(prob)).reshape(*shape, -1), *shape
        )
        return np.moveaxis(stats, 0, -1)

    def quantiles(self, q: Array) -> Array:
        """Return predictive quantiles, for a member of a new group: (quantile, point)."""
        query = grids.scenario(self.fit, self.given, new_groups=True, thin=True)
        return query.collect(lambda c: predictive.quantiles(c, q), len(q)).T / self.trials

    @property
    def trials(self) -> Any:
        """The trials at each point, by which counts become shares; 1 if there are none."""
        if not self.fit.model.family.needs_trials:
            return 1.0
        trials = grids.scenario(self.fit, self.given, new_groups=False).response.trials
        return np.maximum(np.asarray(trials), 1)

    def scatter(self, ax: Axes, shift: float = 0.0, **style: Any) -> list[tuple[Any, str]]:
        """Draw the rows, the censored ones as open marks. Return entries for the legend."""
        if self.rows is None or self.numbers is None:
            return []
        response = self.fit._query(self.rows, response="all", warn=False, validate=False).response
        y = response.y if response.trials is None else response.y / np.maximum(response.trials, 1)
        x, seen = self.numbers + shift * (self.x.levels is not None), response.observed()
        canvas.scatter(ax, self.x, x[seen], y[seen], **style)
        if seen.all():
            return []
        style |= {"marker": "^", "facecolors": "none", "linewidths": 0.7}
        return [(canvas.scatter(ax, self.x, x[~seen], y[~seen], **style), "Censored")]


def _values_of(fit: Fitted, by: ColumnInfo) -> Array:
    """Return the values of `by` to draw: its levels, or a low, a middle and a high number."""
    if by.levels is not None or not fit.model.has_data:
        return grids.span(fit.model.structure, by, 3)
    numbers = by.to_numbers(fit.model.data.rename(columns=str)[by.name])
    distinct = np.unique(numbers)
    if len(distinct) <= 4:
        return distinct
    return np.unique(np.quantile(numbers, [1 / 6, 1 / 2, 5 / 6], method="inverted_cdf"))


def _slices(fit: Fitted, x: str, by: str | None) -> list[_Slice]:
    design = fit.model.structure
    info = grids.column_info(design, x)
    if by is None:
        return [_Slice(fit, info, None, 0.0)]
    if by == x:
        raise OptionError(f"by= must be another column than {x!r}.")
    values = _values_of(fit, other := grids.column_info(design, by))
    if len(values) > canvas.MAX_PANELS:
        raise OptionError(f"{by!r} has {len(values):,} levels; by= takes {canvas.MAX_PANELS}.")
    return [_Slice(fit, info, other, at) for at in values]


def _held(fit: Fitted, x: str, by: str | None, parameters: Any = None) -> str:
    design = fit.model.structure
    names = [name for name in grids.inputs(design, groups=False) if name not in (x, by)]
    if parameters is not None:
        names = [n for n in names if any(n in design.predictors[p].columns for p in parameters)]
    return grids.typical_text(design, names)


def response_label(fit: Fitted) -> str:
    """Name the response as plots of the data show it."""
    response = fit.model.structure.response
    return response.name + ("" if response.trials is None else f" / {response.trials.label}")


def _title(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def plot_prediction(fit: Fitted, x: str, by: str | None, what: Any, prob: float, ax: Any) -> Any:
    """Draw a quantity along a predictor; the mean also gets the data and a predictive band."""
    family, asked = fit.model.family, quantity(fit.model.family, what)
    slices, held = _slices(fit, x, by), _held(fit, x, by, asked.needs.get("parameters"))
    info, name = slices[0].x, fit.model.structure.response.name
    if asked.categories is not None:
        axes = canvas.panels(len(slices), ax, share=True)
        for part, one in zip(slices, axes, strict=True):
            stats, count = part.describe(asked, prob), len(asked.categories)
            lines = [canvas.band(one, info, part.span, stats[:, i], i, count) for i in range(count)]
            named = list(zip(lines, map(str, asked.categories), strict=True))
            canvas.legend(one, named if one is axes[0] else [], name)
            if info.levels is None and part.numbers is not None:
                canvas.rug(one, info, part.numbers)
            canvas.column_axis(one.xaxis, info)
            canvas.label(
                one, y="Probability", title=_title(f"{by} = {part.label}" * bool(by), held)
            )
        return axes[0] if by is None else axes

    (one,) = canvas.panels(1, ax)
    of_y, count = what == "mean" or not isinstance(what, str), len(slices)
    entries: list[tuple[Any, str]] = []
    extra: list[tuple[Any, str]] = []
    for i, part in enumerate(slices):
        stats = part.describe(asked, prob)[:, 0] / (part.trials if of_y else 1)
        entries.append((canvas.band(one, info, part.span, stats, i, count), part.label))
        if of_y:
            marks = {"color": canvas.colour(i), "marker": canvas.MARKERS[i % len(canvas.MARKERS)]}
            style = marks | {"jitter": 0.2 / count} if by else {}
            censored = part.scatter(one, canvas.dodge(i, count), **style)
            extra = censored or extra
        elif info.levels is None and part.numbers is not None:
            canvas.rug(one, info, part.numbers)
        if what == "mean" and family.levels is None and count <= 4:
            outer = _outer_band(one, info, part.span, part.quantiles(ends(prob)), i, count)
            if by is None:
                mean = (entries[0][0], f"Mean, with {prob * 100:g}% interval")
                entries = [mean, (outer, f"{prob * 100:g}% of new observations")]
    canvas.legend(one, [entry for entry in entries if entry[1]] + extra, by)
    canvas.column_axis(one.xaxis, info)
    text = response_label(fit) if of_y else asked.label
    if what == "mean" and family.levels is not None:
        text = f"P({name} = {family.levels[1]})"
    canvas.label(one, y=text, title=_title(asked.label * (not isinstance(what, str)), held))
    return one


def _outer_band(ax: Axes, info: ColumnInfo, x: Array, limits: Array, i: int, count: int) -> Any:
    colour = canvas.colour(i)
    if info.levels is not None:
        x = x + canvas.dodge(i, count)
        return ax.vlines(x, *limits, color=colour, alpha=0.2, linewidth=12 / count**0.5)
    x = canvas.position(info, x)
    ax.plot(x, limits.T, **canvas.line_style(i) | {"linewidth": 0.6, "alpha": 0.7})
    return ax.fill_between(x, *limits, color=colour, alpha=0.1 / count**0.5, linewidth=0)


def plot_centiles(fit: Fitted, x: str, by: str | None, q: Array, ax: Any) -> Any:
    """Draw a centile chart, with a panel for each value of `by`."""
    require_order(fit.model.family, "centiles")
    slices, held, q = _slices(fit, x, by), _held(fit, x, by), np.unique(q)
    axes, info, last = canvas.panels(len(slices), ax, share=True), slices[0].x, []
    for part, one in zip(slices, axes, strict=True):
        canvas.legend(one, part.scatter(one, alpha=0.45))
        at, curves = canvas.position(info, part.span), part.quantiles(q)
        for level, curve in zip(q, curves, strict=True):
            style = {"color": canvas.BLUE, "linewidth": 2.2 if level == 0.5 else 1.1}
            if info.levels is None:
                one.plot(at, curve, linestyle="--" if abs(level - 0.5) > 0.45 else "-", **style)
            else:
                one.hlines(curve, at - 0.35, at + 0.35, **style)
        canvas.column_axis(one.xaxis, info)
        title = _title(f"{by} = {part.label}" * bool(by), held)
        canvas.label(one, y=response_label(fit), title=title)
        if fit.model.family.levels is not None:
            canvas.ticks(one.yaxis, fit.model.family.levels)
        last.append((at[-1] if info.levels is None else at[-1] + 0.35, curves[:, -1]))
    for one, (end, heights) in zip(axes, last, strict=True):
        _name_centiles(one, end, heights, q)
    return axes[0] if by is None else axes


def _name_centiles(ax: Axes, x: Any, heights: Array, q: Array) -> None:
    """Write each centile at the end of its curve, moved apart where they would overlap."""
    gap, steps = 0.042 * np.ptp(ax.get_ylim()), np.arange(len(q))
    up = np.maximum.accumulate(heights - gap * steps)
    down = np.minimum.accumulate((heights - gap * steps)[::-1])[::-1]
    for level, y in zip(q, (up + down) / 2 + gap * steps, strict=True):
        style = {"va": "center", "fontsize": "small", "annotation_clip": False}
        ax.annotate(f"{level * 100:g}%", (x, y), (3, 0), textcoords="offset points", **style)


def plot_density(fit: Fitted, new: Any, groups: bool, ax: Any) -> Axes:
    """Draw the posterior predictive distribution of each row of `new`."""
    family, frame = fit.model.family, fit._frame(new)
    query = fit._query(frame, groups=groups, thin=True)
    if not 0 < query.rows.n <= MAX_DENSITIES:
        raise DataError(f"Give 1 to {MAX_DENSITIES} complete rows to plot, not {query.rows.n:,}.")
    rows = [c.take([j]) for _, c in query.chunks() for j in range(c.shape[1])]
    (one,), entries = canvas.panels(1, ax), []
    for i, (c, text) in enumerate(zip(rows, _row_labels(fit, frame[query.rows.keep]), strict=True)):
        y = _support(c)
        height = np.exp(predictive.log_average(c.take(np.zeros(len(y), int)).logpdf(y)))
        marker = canvas.MARKERS[i % len(canvas.MARKERS)]
        if family.discrete and len(y) <= 60:
            y = y + canvas.dodge(i, len(rows))
            one.vlines(y, 0, height, color=canvas.colour(i), linewidth=1.2)
            line = one.plot(y, height, marker, color=canvas.colour(i), markersize=4)[0]
        else:
            line = one.plot(y, height, **canvas.line_style(i))[0]
        for atom in family.atoms:
            text += f"; P({atom:g}) = {np.exp(predictive.log_average(c.logpdf(atom)))[0]:.2g}"
        entries.append((line, text.removeprefix("; ")))
    canvas.legend(one, [entry for entry in entries if entry[1]])
    if family.levels is not None:
        canvas.ticks(one.xaxis, family.levels)
    elif family.discrete:
        one.locator_params(axis="x", integer=True)
    one.set_ylim(bottom=0)
    name = fit.model.structure.response.name
    canvas.label(one, name, "Probability" if family.discrete else "Density")
    return one


def _support(c: Conditional) -> Array:
    """Return the values at which to draw one row's distribution, its atoms apart."""
    if c.family.levels is not None:
        return np.arange(len(c.family.levels), dtype=float)
    start, end = 0.0, 1.0
    for atom in c.family.atoms:  # They lie at the ends of the support.
        before, after = (predictive.cdf(c, y)[0] for y in (predictive.just_below(c, atom), atom))
        start, end = (after, end) if before == 0 else (start, before)
    levels = start + (end - start) * np.array([0.001, 0.1, 0.9, 0.999])
    low, first, third, high = predictive.quantiles(c, levels)[:, 0]
    if third > first:  # A heavy tail must not squeeze the bulk out of sight.
        low, high = max(low, first - 3 * (third - first)), min(high, third + 3 * (third - first))
    if c.family.discrete:
        return np.unique(np.linspace(low, high, 300).round())
    # Midpoints, as a density may be infinite at an end.
    return low + (high - low) * (np.arange(300) + 0.5) / 300


def _row_labels(fit: Fitted, frame: pd.DataFrame) -> list[str]:
    """Tell rows apart by the predictors that differ, or by their index if many do."""
    design, frame = fit.model.structure, frame.rename(columns=str)
    names = [name for name in grids.inputs(design) if name in frame]
    names = [name for name in names if len(frame) == 1 or frame[name].nunique() > 1]
    if len(names) > 3:
        return [f"Row {label}" for label in frame.index]
    cells = [[f"{name} = {short(value)}" for value in frame[name]] for name in names]
    return [", ".join(column[i] for column in cells) for i in range(len(frame))]
