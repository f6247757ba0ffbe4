"""Predictions along one predictor, with the data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.errors import OptionError
from distreg.results import grids, predictive
from distreg.results.base import Fitted
from distreg.results.intervals import ends
from distreg.results.plots import canvas
from distreg.results.plots.canvas import Axes
from distreg.results.plots.rulers import Ruler, periods_along, ruler
from distreg.results.plug_in import PlugInQuery
from distreg.results.quantities import Quantity, quantity, require_order
from distreg.results.queries import make_query

MAX_CURVES = 6  # in one panel; more get a panel each
MAX_OUTER_BANDS = 4  # in one panel
LABEL_GAP = 0.042  # between the labels of centiles, as a share of the axis


@dataclass(frozen=True, eq=False)
class Stratum:
    """One value of `by`, with the training rows that lie nearest to it, if they are at hand."""

    given: dict[str, Any]
    label: str
    rows: pd.DataFrame | None
    imputed: pd.DataFrame | None = None  # marks the cells of `rows` that differ in other tables

    @property
    def title(self) -> str:
        """Such as "g = a"; empty without `by`."""
        return "".join(f"{name} = {self.label}" for name in self.given)

    def numbers(self, info: ColumnInfo) -> Array:
        """Return a column of the rows."""
        return np.empty(0) if self.rows is None else info.to_numbers(self.rows[info.name])


def split(fit: Fitted, by: str | None) -> list[Stratum]:
    """Return the strata that a plot shows."""
    rows = fit.model.data.rename(columns=str) if fit.model.has_data else None
    imputed = fit.model.imputations.imputed() if fit.model.imputations else None
    if by is None:
        return [Stratum({}, "", rows, imputed)]
    values = _values_of(fit, info := grids.column_info(fit.model.structure, by))
    if len(values) > canvas.MAX_PANELS:
        raise OptionError(f"{by!r} has {len(values):,} levels; by= takes {canvas.MAX_PANELS}.")
    numbers = Stratum({}, "", rows).numbers(info)  # which mi() lets be missing
    nearest = np.where(
        np.isnan(numbers), -1, ((values[1:] + values[:-1]) / 2).searchsorted(numbers)
    )
    return [
        Stratum(
            {by: grids.values_at(info, at)},
            grids.show(info, at),
            None if rows is None else rows[nearest == i],
            None if imputed is None else imputed[nearest == i],
        )
        for i, at in enumerate(values)
    ]


def _trials(fit: Fitted, given: Mapping[str, Any]) -> Any:
    """Return the trials at each point of a grid, by which counts become shares; else 1."""
    if not fit.model.family.needs_trials:
        return 1.0
    query = grids.scenario(fit, given, new_groups=False)
    return query.spread(np.maximum(np.asarray(query.response.trials), 1))


def describe(fit: Fitted, given: Mapping[str, Any], asked: Quantity, interval: Array) -> Array:
    """Return the statistics of a quantity on a grid: (statistic, category, point)."""
    query = grids.scenario(fit, given, new_groups=False, **asked.needs)
    shape = 4, len(asked.categories or [None])
    stats = query.collect(lambda c: asked.describe(c, interval).reshape(*shape, -1), *shape)
    return np.moveaxis(query.spread(stats), 0, -1) / (
        1 if asked.kind == "parameter" else _trials(fit, given)
    )


class _Slice:
    """One predictor over its range, in one stratum."""

    def __init__(self, fit: Fitted, x: Ruler, stratum: Stratum) -> None:
        self.fit, self.stratum = fit, stratum
        self.places = x.place(stratum.numbers(x.info))
        of_factor = any(fit.model.structure.columns[name].levels for name in stratum.given)
        seen = np.unique(self.places[~np.isnan(self.places)])
        if x.shown.levels is None and of_factor and len(seen) > 1:
            x = replace(x, numbers=np.unique(x.numbers.clip(seen[0], seen[-1])))
        self.x, self.given = x, {x.info.name: x.values} | stratum.given

    def quantiles(self, q: Array, about: Array | None = None, plug_in: bool = False) -> Array:
        """Return predictive quantiles, for a member of a new group: (quantile, point).

        Angles are measured `about` a direction at each point, if one is given. The `plug_in` ones
        are for a typical group, as the table of parameters on a grid is.
        """
        query = grids.scenario(self.fit, self.given, new_groups=not plug_in, thin=not plug_in)
        query = PlugInQuery.of(query) if plug_in else query
        result = np.empty((len(q), query.rows.n))
        about = None if about is None else about[query.rows.keep]
        for rows, c in query.chunks():
            turned, zero = (c, 0.0) if about is None else predictive.about(c, about[rows])
            result[:, rows] = zero + predictive.quantiles(turned, q)
        return query.spread(result.T).T / _trials(self.fit, self.given)

    def rug(self, ax: Axes) -> None:
        """Mark where the rows lie."""
        if self.x.shown.levels is None and len(self.places):
            canvas.rug(ax, self.x.shown, self.places)

    def scatter_shares(self, ax: Axes) -> None:
        """Draw each category's share of the rows, for a response of several columns."""
        if self.stratum.rows is None:
            return
        query = make_query(self.fit, self.stratum.rows, response="all", warn=False)
        totals, info, count = query.response.y.sum(axis=1), self.x.shown, query.response.y.shape[1]
        x = self.places[query.rows.keep][totals > 0]
        for i, y in enumerate(query.response.y[totals > 0].T / totals[totals > 0]):
            style = {"color": canvas.colour(i), "marker": canvas.MARKERS[i % len(canvas.MARKERS)]}
            shift = 0.0 if info.levels is None else canvas.dodge(i, count)
            canvas.scatter(ax, info, x + shift, y, jitter=0.2 / count, **style)

    def scatter(self, ax: Axes, shift: float = 0.0, **style: Any) -> list[tuple[Any, str]]:
        """Draw the rows, censored and imputed ones as open marks. Return the legend's entries."""
        if self.stratum.rows is None:
            return []
        query = make_query(self.fit, self.stratum.rows, response="all", warn=False, validate=False)
        # A step of a series may have no response.
        response, info, x = query.response, self.x.shown, self.places[query.rows.keep]
        y = response.y if response.trials is None else response.y / np.maximum(response.trials, 1)
        x, seen = x if info.levels is None else x + shift, response.observed()
        imputed = np.zeros(len(x), bool)
        if self.stratum.imputed is not None:
            shown = [self.x.info.name, *self.fit.model.structure.response.y.columns]
            imputed = self.stratum.imputed[shown].to_numpy().any(axis=1)[query.rows.keep]
        canvas.scatter(ax, info, x[seen & ~imputed], y[seen & ~imputed], **style)
        style |= {"facecolors": "none", "linewidths": 0.7}
        others = [(~seen, "^", "Censored"), (seen & imputed, "D", "Imputed, as\nin table 1")]
        return [
            (canvas.scatter(ax, info, x[own], y[own], **style | {"marker": marker}), text)
            for own, marker, text in others
            if own.any()
        ]


def _values_of(fit: Fitted, by: ColumnInfo) -> Array:
    """Return the values of `by` to draw: its levels, or a low, a middle and a high number."""
    if by.levels is not None or not fit.model.has_data:
        return grids.span(fit.model.structure, by, 3)
    numbers = by.to_numbers(fit.model.data.rename(columns=str)[by.name])
    distinct = np.unique(numbers := numbers[~np.isnan(numbers)])
    if len(distinct) <= 4:
        return distinct
    return np.unique(np.quantile(numbers, [1 / 6, 1 / 2, 5 / 6], method="inverted_cdf"))


def _slices(fit: Fitted, x: str, by: str | None, parameters: Any = None) -> list[_Slice]:
    along = ruler(fit, grids.column_info(fit.model.structure, x), periods_along(fit, x, parameters))
    if by == x:
        raise OptionError(f"by= must be another column than {x!r}.")
    return [_Slice(fit, along, stratum) for stratum in split(fit, by)]


def held(fit: Fitted, shown: Collection[str | None], parameters: Any = None) -> str:
    """Say where the predictors that are not `shown` are held."""
    design = fit.model.structure
    names = [name for name in grids.inputs(design, groups=False) if name not in shown]
    if parameters is not None:
        names = [n for n in names if n in design.columns_read(parameters)]
    return grids.typical_text(design, names)


def response_label(fit: Fitted) -> str:
    """Name the response as plots of the data show it."""
    response = fit.model.structure.response
    return response.name + ("" if response.trials is None else f" / {response.trials.label}")


def quantity_label(fit: Fitted, asked: Quantity) -> str:
    """Name the axis that shows a quantity."""
    levels = fit.model.family.levels
    if asked.kind == "mean" and levels is not None:
        return f"P({fit.model.structure.response.name} = {levels[1]})"
    return asked.label if asked.kind == "parameter" else response_label(fit)


def title(*parts: str) -> str:
    """Join the parts of a title that are not empty."""
    return ", ".join(filter(None, parts))


def _finish(axes: Any, slices: list[_Slice], y: str, common: str) -> None:
    """Label a panel for each slice. Of many panels, the figure carries what is `common`."""
    figure = axes[0].figure
    if common and len(axes) > canvas.FEW_PANELS and figure.get_gid() == canvas.OWN_FIGURE:
        figure.suptitle(common, parse_math=False, fontsize="medium")
        common = ""
    for part, one in zip(slices, axes, strict=True):
        part.x.label(one.xaxis)
        canvas.label(one, y=y, title=title(part.stratum.title, common))
    canvas.trim_labels(axes)


def plot_prediction(fit: Fitted, x: str, by: str | None, what: Any, prob: float, ax: Any) -> Any:
    """Draw a quantity along a predictor; the mean also gets the data and a predictive band."""
    asked = quantity(fit.model.wiring, what)
    parameters = asked.needs.get("parameters")
    slices = _slices(fit, x, by, parameters)
    common = title(asked.label if asked.kind == "quantile" else "", held(fit, [x, by], parameters))
    if asked.categories is not None:
        axes = canvas.panels(len(slices), ax, share=True)
        for part, one in zip(slices, axes, strict=True):
            entries = _draw_categories(one, part, asked, prob)
        _finish(
            axes, slices, "Share" if fit.model.structure.response.total else "Probability", common
        )
        canvas.legend(axes[-1], entries, fit.model.structure.response.name)
        return axes[0] if by is None else axes
    if len(slices) > MAX_CURVES and (ax is None or np.size(ax) > 1):
        axes = canvas.panels(len(slices), ax, share=True)
        for part, one in zip(slices, axes, strict=True):
            _draw_curves(one, [part], asked, prob)
        _finish(axes, slices, quantity_label(fit, asked), common)
        return axes
    (one,) = canvas.panels(1, ax)
    canvas.legend(one, _draw_curves(one, slices, asked, prob), by)
    slices[0].x.label(one.xaxis)
    canvas.label(one, y=quantity_label(fit, asked), title=common)
    return one


def _draw_categories(ax: Axes, part: _Slice, asked: Quantity, prob: float) -> list[tuple[Any, str]]:
    """Draw the probability of each category. Return entries for the legend."""
    stats, names = describe(part.fit, part.given, asked, ends(prob)), asked.categories or ()
    if part.fit.model.structure.response.total:
        part.scatter_shares(ax)
    else:
        part.rug(ax)
    return [
        (canvas.band(ax, part.x.shown, part.x.at, stats[:, i], i, len(names)), str(name))
        for i, name in enumerate(names)
    ]


def _draw_curves(
    ax: Axes, slices: list[_Slice], asked: Quantity, prob: float
) -> list[tuple[Any, str]]:
    """Draw a quantity in each slice, over its rows. Return entries for the legend."""
    family, count = slices[0].fit.model.family, len(slices)
    with_outer = asked.kind == "mean" and family.levels is None and count <= MAX_OUTER_BANDS
    entries: list[tuple[Any, str]] = []
    censored: list[tuple[Any, str]] = []
    for i, part in enumerate(slices):
        info, at = part.x.shown, part.x.at
        stats = describe(part.fit, part.given, asked, ends(prob))[:, 0]
        limits = stats[2:]
        if with_outer:
            limits = part.quantiles(ends(prob), stats[0] if asked.angle else None)
        for turn in canvas.turns(np.vstack([stats[0], limits])) if asked.angle else [0.0]:
            line = canvas.band(ax, info, at, stats + turn, i, count)
            outer = _outer_band(ax, info, at, limits + turn, i, count) if with_outer else None
        if part.stratum.label:
            entries.append((line, part.stratum.label))
        elif with_outer:
            entries.append((line, f"Mean, with\n{prob * 100:g}% interval"))
            entries.append((outer, f"{prob * 100:g}% of new\nobservations"))
        if asked.kind == "parameter":
            part.rug(ax)
        else:
            marks = {"color": canvas.colour(i), "marker": canvas.MARKERS[i % len(canvas.MARKERS)]}
            style = marks | {"jitter": 0.2 / count} if count > 1 else {}
            censored = part.scatter(ax, canvas.dodge(i, count), **style) or censored
    if asked.angle:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, -np.pi), min(high, np.pi))
    return entries + censored


def _outer_band(ax: Axes, info: ColumnInfo, x: Array, limits: Array, i: int, count: int) -> Any:
    colour = canvas.colour(i)
    if info.levels is not None:
        x = x + canvas.dodge(i, count)
        return ax.vlines(x, *limits, color=colour, alpha=0.2, linewidth=12 / count**0.5)
    x = canvas.position(info, x)
    ax.plot(x, limits.T, **canvas.line_style(i) | {"linewidth": 0.6, "alpha": 0.7})
    return ax.fill_between(x, *limits, color=colour, alpha=0.1 / count**0.5, linewidth=0)


def plot_centiles(fit: Fitted, x: str, by: str | None, q: Array, plug_in: bool, ax: Any) -> Any:
    """Draw a centile chart, with a panel for each value of `by`."""
    require_order(fit.model.family, "centiles")
    slices, q, labels = _slices(fit, x, by), np.unique(q), []
    axes, info = canvas.panels(len(slices), ax, share=True), slices[0].x.shown
    censored: list[tuple[Any, str]] = []
    for part, one in zip(slices, axes, strict=True):
        censored = part.scatter(one, alpha=0.45) or censored
        at, curves = canvas.position(info, part.x.at), part.quantiles(q, plug_in=plug_in)
        for level, curve in zip(q, curves, strict=True):
            style = {"color": canvas.BLUE, "linewidth": 2.2 if level == 0.5 else 1.1}
            if info.levels is None:
                one.plot(at, curve, linestyle="--" if abs(level - 0.5) > 0.45 else "-", **style)
            else:
                one.hlines(curve, at - 0.35, at + 0.35, **style)
        if fit.model.family.levels is not None:
            canvas.ticks(one.yaxis, fit.model.family.levels)
        if info.levels is not None:  # Each level's marks are flat.
            at, curves = np.add.outer(at, [-0.35, 0.35]).ravel(), curves.repeat(2, axis=1)
        labels.append((one, np.asarray(one.convert_xunits(at), float), curves))
    _finish(axes, slices, response_label(fit), held(fit, [x, by]))
    canvas.legend(axes[-1], censored)
    for one, places, curves in labels:
        _name_centiles(one, places, curves, q)
    return axes[0] if by is None else axes


def _name_centiles(ax: Axes, x: Array, curves: Array, q: Array) -> None:
    """Write each centile where its curve ends or leaves the view, and again after any zoom."""
    style = {"va": "center", "fontsize": "small", "annotation_clip": False}
    texts = [
        ax.annotate(f"{level * 100:g}%", (0, 0), (3, 0), textcoords="offset points", **style)
        for level in q
    ]

    def place(_: Any = None) -> None:
        # Reading the limits may rescale the axes, which calls this again, but only once.
        (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
        at = np.linspace(max(left, x[0]), min(right, x[-1]), 400)
        heights = np.array([np.interp(at, x, curve) for curve in curves])
        in_view = (heights >= bottom) & (heights <= top) & (at[0] <= at[-1])
        last = len(at) - 1 - in_view[:, ::-1].argmax(axis=1)
        y = heights[np.arange(len(q)), last]
        if (at_end := in_view[:, -1]).any():
            y[at_end] = _spread_out(y[at_end], LABEL_GAP * (top - bottom))
        for text, shown, *point in zip(texts, in_view.any(axis=1), at[last], y, strict=True):
            text.xy = tuple(point)
            text.set_visible(shown)

    place()
    for event in "xlim_changed", "ylim_changed":
        ax.callbacks.connect(event, place)


def _spread_out(heights: Array, gap: float) -> Array:
    """Move rising heights apart, to at least `gap`, and as far up as down."""
    steps = gap * np.arange(len(heights))
    up = np.maximum.accumulate(heights - steps)
    down = np.minimum.accumulate((heights - steps)[::-1])[::-1]
    return (up + down) / 2 + steps
