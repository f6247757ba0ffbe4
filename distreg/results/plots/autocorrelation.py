"""The autocorrelation of the residuals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from distreg.arrays import Array, Codes
from distreg.data.columns import is_missing, read_labels
from distreg.data.table import Table
from distreg.errors import DataError, OptionError
from distreg.results.base import Fitted
from distreg.results.checks import residuals
from distreg.results.dependence.given import timeline_of
from distreg.results.intervals import Seed, check_count, ends, generator
from distreg.results.margins import panel_by_category
from distreg.results.plots import canvas
from distreg.results.plots.canvas import BLUE, GREY
from distreg.results.plots.checks import as_numbers
from distreg.results.predicting import zscore
from distreg.results.queries import frame_of
from distreg.results.strata import column_of

_MOST_LAGS = 500


def _order(fit: Fitted, frame: pd.DataFrame, time: str | None, by: str | None) -> tuple[Any, ...]:
    """Return each row's series and time, and the name of the time. Either may be NaN."""
    timeline, steps = timeline_of(fit), fit.model.structure.response.series
    series, times, name = np.zeros(len(frame)), np.arange(float(len(frame))), ""
    if time is None and by is None and timeline:
        table = Table.of(frame, timeline.columns)
        table = table.take(table.complete(timeline.columns)[0])
        series[:] = np.nan
        series[table.keep], times[table.keep] = timeline.series(table).codes, timeline.times(table)
        return series, times, timeline.time.label if timeline.time else ""
    if time is None and by is None and steps:
        time, by = steps.time.columns[0] if steps.time else None, steps.sequence
    elif time is None:
        raise OptionError(
            "Name the column that orders the rows, and any that separates their series: "
            "plot_autocorrelation('time', by='g')."
        )
    if time is not None:
        known = ~is_missing(column := column_of(frame, time))
        times[:], name = np.nan, time
        times[known] = as_numbers(column[known])[1]
    if by is not None:
        known = ~is_missing(column := column_of(frame, by))
        series[:] = np.nan
        series[known] = read_labels(column[known]).codes
    return series, times, name


def autocorrelation(values: Array, series: Codes, lags: int) -> tuple[Array, Array]:
    """Return the correlation of rows that are 1, 2, ... apart in a series, and its pairs."""
    values = values - values.mean()
    same = [series[lag:] == series[:-lag] for lag in range(1, lags + 1)]
    pairs = [np.array([values[k:][own], values[:-k][own]]) for k, own in enumerate(same, 1)]
    found = [
        later @ before / np.prod(np.linalg.norm([later, before], axis=1)) for later, before in pairs
    ]
    return np.array(found), np.array([own.sum() for own in same])


@panel_by_category
def plot_autocorrelation(
    fit: Fitted,
    time: str | None = None,
    *,
    by: str | None = None,
    lags: int | None = None,
    new: Any = None,
    prob: float = 0.95,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the correlation between the `residuals` of rows that are 1, 2, ... apart in a series.

    If the model has correlated residuals, the bars are those of its one-step residuals, which
    should stay within the band. Circles then show the correlation that it had to explain.

    Parameters
    ----------
    time, by : str, optional
        The columns that order the rows, and that separate their series. By default those of the
        model, if it has any. Other columns than the formula's must come with `new`.
    lags : int, optional
        By default 10 log10(rows), as far as the series are that long.
    new : DataFrame, optional
        By default the training rows.
    prob : float
        The probability that a bar ends in the band, if the model is right.
    seed : int or Generator, optional
        As for `residuals`.
    ax : Axes, optional
    """
    frame, reach = frame_of(fit, new), ndtri(ends(prob)[1])
    series, times, name = _order(fit, frame, time, by)
    values = residuals(fit, generator(seed), new=new).to_numpy()
    order = np.lexsort((times, series))
    order = order[np.isfinite(series + times + values)[order]]
    series = series[order]
    if (longest := np.unique(series, return_counts=True)[1].max(initial=0)) < 2:
        raise DataError("No series has two complete rows, so there is no autocorrelation.")
    if lags is not None:
        check_count("lags", lags)
    lags = min(lags or int(10 * np.log10(len(order))), int(longest) - 1, _MOST_LAGS)
    (found, pairs), at = autocorrelation(values[order], series, lags), np.arange(1, lags + 1)
    (one,), limits = canvas.panels(1, ax), np.minimum(reach / np.sqrt(pairs), 1.0)
    band = one.stairs(limits, np.append(at, lags + 1) - 0.5, baseline=-limits, fill=True)
    band.set(color=GREY, alpha=0.2, linewidth=0)
    one.axhline(0, color="black", linewidth=0.8)
    bars, correlated = one.bar(at, found, 0.4, color=BLUE), timeline_of(fit) is not None
    entries = [(bars, "One-step residuals" if correlated else "Residuals")]
    if correlated:
        before = autocorrelation(zscore(fit, new).to_numpy()[order], series, lags)[0]
        style = {"color": canvas.colour(1), "markerfacecolor": "none", "markersize": 5}
        entries.append((one.plot(at, before, "o", **style)[0], "Marginal residuals"))
    one.use_sticky_edges = False
    one.locator_params(axis="x", integer=True, min_n_ticks=1)
    canvas.legend(one, [*entries, (band, f"{prob * 100:g}% if independent")])
    canvas.label(one, f"Lag, in rows{f' along {name}' * bool(name)}", "Autocorrelation")
    return one
