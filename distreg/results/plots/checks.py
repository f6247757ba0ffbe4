"""Plots of residuals, and of the data beside simulations from the fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo, is_missing, kind_of, read_labels, to_dates
from distreg.errors import OptionError, check_choice
from distreg.families.response import RIGHT
from distreg.results import checks
from distreg.results.base import Fitted
from distreg.results.checks import residuals as residuals_of
from distreg.results.dependence.given import paths_query
from distreg.results.intervals import ends
from distreg.results.plots import canvas
from distreg.results.plots.canvas import BLUE, GREY, Axes
from distreg.results.queries import make_query
from distreg.results.strata import column_of, strata
from distreg.results.survival.follow_up import FollowUp, Recorded

MAX_BARS = 120


def plot_normal_scores(
    fit: Fitted, by: Any, bins: int, new: Any, prob: float, rng: Any, ax: Any, *, worm: bool
) -> Any:
    """Draw Q-Q plots of the residuals, or worm plots, which are those with the line taken away."""
    interval, frame = ends(prob), checks.cases(fit, new)
    codes, labels = strata(fit, frame, by, bins)
    axes = canvas.panels(len(labels), ax, share=True)
    residuals = residuals_of(fit, rng, new=frame).to_numpy()
    for code, one in enumerate(axes):
        sample = np.sort(residuals[codes == code])
        n = len(sample)
        # In a large sample the middle is a solid line, so only the tails need every point.
        tail = np.arange(min(n, 200))
        ranks = np.unique([*tail, *(n - 1 - tail), *np.linspace(0, n - 1, 1000).astype(int)])
        normal = ndtri((ranks + 0.5) / n)
        trend = normal * worm
        limits = ndtri(betaincinv(ranks + 1, n - ranks, interval[:, None]))
        one.fill_between(normal, *(limits - trend), color=GREY, alpha=0.2, linewidth=0)
        one.plot(normal, normal - trend, color=GREY, linewidth=0.8)
        one.plot(normal, sample[ranks] - trend, ".", color=BLUE, markersize=4)
        title = "" if by is None else f"{by}: {labels[code]} ({n:,} rows)"
        canvas.label(one, "Normal quantile", "Deviation" if worm else "Quantile residual", title)
    return axes[0] if by is None else axes


def as_numbers(column: pd.Series) -> tuple[ColumnInfo, Array]:
    """Describe any column for an axis, and read it."""
    name, kind = str(column.name), kind_of(column)
    if kind in ("number", "date", "duration"):
        origin = to_dates(column).min().isoformat() if kind == "date" else None
        info = ColumnInfo(name, kind, None, (0.0, 0.0), 0.0, origin)
    else:
        info = ColumnInfo(name, "factor", read_labels(column).labels, (0.0, 0.0), "")
    return info, info.to_numbers(column)


def plot_residuals(fit: Fitted, x: str | None, new: Any, rng: Any, ax: Any) -> Axes:
    """Draw residuals against a column or the first parameter, with their local quantiles."""
    frame, first = checks.cases(fit, new), fit.model.family.parameters[0]
    if x is None:
        query = make_query(fit, frame, response="none", parameters=[first], thin=True, warn=False)
        fitted = query.collect(lambda c: np.broadcast_to(c.parameters[first].mean(0), c.shape[1]))
        column = pd.Series(fitted, name=f"Fitted {first}")
    else:
        frame = frame[~is_missing(column_of(frame, x))]
        column = column_of(frame, x)
    info, numbers = as_numbers(column)
    residuals = residuals_of(fit, rng, new=frame).to_numpy()
    (one,) = canvas.panels(1, ax)
    canvas.scatter(one, info, numbers, residuals)
    bins = len(info.levels) if info.levels else int(np.clip(len(frame) // 60, 2, 12))
    codes, _ = strata(fit, pd.DataFrame({"": numbers}), "", bins)
    groups = pd.DataFrame({"x": numbers, "r": residuals}).groupby(codes)
    centres = canvas.position(info, groups["x"].median().to_numpy())
    for level in (0.1, 0.5, 0.9):
        expected = one.axhline(ndtri(level), color=GREY, linewidth=0.8, linestyle="--")
        style = "o" if info.levels else "o-"
        (found,) = one.plot(centres, groups["r"].quantile(level), style, color=BLUE, markersize=4)
    canvas.legend(one, [(found, "10%, 50% and 90% points"), (expected, "If the model is right")])
    canvas.column_axis(one.xaxis, info)
    canvas.label(one, y="Quantile residual")
    return one


class Replication:
    """The observed response, and the means to simulate it again.

    Under right censoring both are what a study would record, so neither passes the follow-up.
    """

    def __init__(self, fit: Fitted, new: Any, draws: int, rng: np.random.Generator) -> None:
        self.family, self.name = fit.model.family, fit.model.structure.response.name
        self._query = paths_query(fit, checks.cases(fit, new), None, rng, response="all")
        self._draws, self._rng, response = draws, rng, self._query.response
        imputed, y = ~response.observed(), checks.completed(self._query, rng)
        self._data, self.follow_up = Recorded(y, np.full(len(y), True)), None
        if self.family.levels is None and np.any(response.censoring == RIGHT):
            self.follow_up = FollowUp(response, y, self.family.discrete)
            self._data, imputed = self.follow_up.data, imputed & self.follow_up.data.exact
        self.y, self.label = self._data.y, "Data"
        if imputed.any():
            self.label += f", {'other ' if self.follow_up else ''}censored rows imputed"

    @property
    def rows(self) -> str:
        """What `counts` counts."""
        return "uncensored rows" if self.follow_up else "rows"

    def _compare(self, function: Callable[[Recorded], Any]) -> tuple[Array, Array]:
        simulated = (
            self.follow_up.record(y, self._rng) if self.follow_up else self._data._replace(y=y)
            for y in checks.replicates(self._query, self._draws, self._rng)
        )
        return np.asarray(function(self._data), float), np.array([*map(function, simulated)], float)

    def apply(self, function: Callable[[Array], Any]) -> tuple[Array, Array]:
        """Return a function of the data, and of each simulated data set along the first axis."""
        return self._compare(lambda recorded: function(recorded.y))

    def counts(self, edges: Array) -> tuple[Array, Array]:
        """Count exact values in bins, as `apply` does."""
        return self._compare(lambda recorded: np.histogram(recorded.y[recorded.exact], edges)[0])

    def cdf(self, at: Array) -> tuple[Array, Array]:
        """Estimate the share at or below some values, as `apply` does."""
        if self.follow_up:
            return self._compare(partial(self.follow_up.cdf, at=at))
        return self.apply(lambda y: np.searchsorted(np.sort(y), at, "right") / len(y))

    def edges(self, most: float | None = None) -> Array:
        """Choose bins: whole numbers for counts, and no far outlier to squeeze the rest."""
        if self.family.levels is not None:
            return np.arange(len(self.family.levels) + 1, dtype=np.float64) - 0.5
        first, third = np.quantile(self.y, [0.05, 0.95])
        reach = 1.5 * (third - first) or np.inf
        low, high = max(self.y.min(), first - reach), min(self.y.max(), third + reach)
        if not self.family.discrete:
            bins = int(np.clip(2 * len(self.y) ** (1 / 3), 8, 40))
            return canvas.aligned(np.histogram_bin_edges(self.y, bins, (low, high)), self.y)
        low, high = (
            (0 if low < high / 2 else np.floor(low)),
            np.ceil(high if most is None else most),
        )
        low = 0 if low > high else low
        width = np.ceil((high - low + 1) / MAX_BARS) if most is None else 1
        # Zero keeps a bin of its own, since an excess of zeros is what people look for.
        return np.union1d([low], np.arange(low + (low == 0), high + width + 1, width)) - 0.5

    def finish(self, ax: Axes, y: str, entries: list[tuple[Any, str]], edges: Array) -> None:
        """Label a plot whose x axis is the response, and say what lies outside it."""
        if self.family.levels is not None:
            canvas.ticks(ax.xaxis, self.family.levels)
        elif self.family.discrete:
            ax.locator_params(axis="x", integer=True)
        outside = int(np.count_nonzero((self.y < edges[0]) | (self.y > edges[-1])))
        note = f" ({outside:,} row{'s' * (outside > 1)} beyond the axis)" if outside else ""
        canvas.legend(ax, entries)
        if self.family.discrete and (width := edges[-1] - edges[-2]) > 1:
            note = f", in bins of {width:,.0f}{note}"
        canvas.label(ax, self.name + note, y)


def plot_ppc(data: Replication, kind: Any, prob: float, ax: Any) -> Axes:
    """Set the data's histogram, ecdf or a statistic beside those of simulated data sets."""
    if not callable(kind):
        check_choice("kind", kind, ("histogram", "ecdf"))
    interval, simulations = ends(prob), f"{prob * 100:g}% of simulations"
    if callable(kind):
        observed, simulated = data.apply(kind)
        if observed.ndim:
            raise OptionError("A statistic must turn the response into one number.")
        (one,) = canvas.panels(1, ax)
        finite = np.isfinite(simulated)  # An event that never comes has an infinite time.
        bars = one.hist(simulated[finite], bins=25, color=BLUE, alpha=0.5)[2][0]
        line = one.axvline(float(observed), color="black", linewidth=2)
        canvas.legend(one, [(line, data.label), (bars, "Simulations")])
        name = getattr(kind, "__name__", "statistic").replace("<lambda>", "statistic")
        title = f"{np.mean(simulated >= observed):.0%} of simulations are at least as large"
        censored = ", as censored" if data.follow_up else ""
        unseen = "" if finite.all() else f" (not finite in {np.mean(~finite):.0%} of simulations)"
        canvas.label(one, f"{name} of {data.name}{censored}{unseen}", "Simulations", title)
        return one
    (one,), edges = canvas.panels(1, ax), data.edges()
    if kind == "histogram":
        observed, simulated = data.counts(edges)
        centres, widths = (edges[1:] + edges[:-1]) / 2, 0.9 * np.diff(edges)
        shown = one.bar(centres, observed, widths, color="#cccccc")
        one.vlines(centres, *np.quantile(simulated, interval, axis=0), color=BLUE)
        (model,) = one.plot(centres, simulated.mean(axis=0), "o", color=BLUE, markersize=4)
    else:
        at = edges if data.family.discrete else np.linspace(edges[0], edges[-1], 300)
        observed, simulated = data.cdf(at)
        x, limits = at - 0.5 * data.family.discrete, np.quantile(simulated, interval, axis=0)
        model = one.fill_between(x, *limits, step="post", color=BLUE, alpha=0.3, linewidth=0)
        (shown,) = one.step(x, observed, where="post", color="black", linewidth=1.2)
    share = f"Share of rows at or below{' (Kaplan-Meier)' if data.follow_up else ''}"
    text = data.rows.capitalize() if kind == "histogram" else share
    data.finish(one, text, [(shown, data.label), (model, simulations)], edges)
    return one


def plot_rootogram(data: Replication, most: int | None, prob: float, ax: Any) -> Axes:
    """Hang the observed frequencies from the expected ones, on a square-root scale."""
    interval, edges = ends(prob), data.edges(most)
    observed, simulated = data.counts(edges)
    centres, expected = (edges[1:] + edges[:-1]) / 2, np.sqrt(simulated.mean(axis=0))
    (one,), hung = canvas.panels(1, ax), np.sqrt(observed)
    bars = one.bar(centres, hung, 0.85 * np.diff(edges), expected - hung, color="#bbbbbb")
    (line,) = one.plot(centres, expected, "o-", color=BLUE, markersize=4)
    low, high = expected - np.sqrt(np.quantile(simulated, interval[::-1], axis=0))
    band = one.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.2, zorder=2)
    one.axhline(0, color="black", linewidth=0.8)
    one.use_sticky_edges = False
    entries = [(bars, data.label), (line, "Expected")]
    entries.append((band, f"Where {prob * 100:g}% of bars should end"))
    data.finish(one, f"Square root of the number of {data.rows}", entries, edges)
    return one
