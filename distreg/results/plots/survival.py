"""The fitted survival curve of some rows, over their Kaplan-Meier curve."""

from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.errors import DataError, OptionError
from distreg.kernels.threads import one_thread
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.intervals import describe, ends
from distreg.results.plots import canvas
from distreg.results.queries import frame_of, make_query
from distreg.results.strata import strata
from distreg.results.survival.curves import require_times, untruncated
from distreg.results.survival.kaplan_meier import is_right_censored, observed_curve

# The curve is drawn through this many even times, and as many quantiles of the rows' own.
_TIMES = 30
# Draws are fewer as the rows grow, within this range, to make about so many curves in all.
_DRAWS, _CURVES = (40, 400), 500_000
# Censored rows are marked on the curve, if they are few enough to tell apart.
_MOST_MARKS = 150


def _average_curve(query: Query, times: Array) -> Array:
    """Return draws of the curve that the rows' Kaplan-Meier estimates, as (draws, times).

    That is the mean of their own curves (Ederer I). Under late entry each step is instead the
    mean over the rows then at risk (Ederer II), since those who enter later are other people.
    """
    count = int(np.clip(_CURVES // query.rows.n, *_DRAWS))
    some = untruncated(query).under(query.pick(count, np.random.default_rng(0)))
    entry, (least, most) = query.response.bounds()[0], query.response.extent()
    late, leaving = (entry > times[0]).any(), np.where(most < np.inf, (least + most) / 2, least)
    kept, present = np.zeros((2, count, len(times)))
    for rows, c in some.chunks():
        before = np.zeros(c.shape)
        for j, t in enumerate(times):
            now, last = c.logsf(t), times[max(j - 1, 0)]
            if late:  # by the time that each is at risk within the step
                risk = np.minimum(leaving[rows], t) - np.maximum(entry[rows], last)
                weights = np.broadcast_to(query.weights[rows] * risk.clip(min=0), c.shape)
            else:
                weights = query.weights[rows] * np.exp(before)
            if j or not t:
                kept[:, j] += np.vecdot(weights, np.exp(np.fmin(now - before, 0.0)))
                present[:, j] += weights.sum(axis=1)
            before = now
    return np.cumprod(np.where(present > 0, kept / present, 1.0), axis=1)


def _draw(ax: Any, query: Query, interval: Array, i: int, count: int) -> tuple[Any, Any]:
    """Draw one set of rows, from their first entry to their last record."""
    response = query.response.take(query.weights > 0)
    least, most = response.extent()
    recorded, first = np.where(most < np.inf, most, least), max(response.bounds()[0].min(), 0.0)
    even = np.linspace(0, 1, _TIMES)
    times = np.union1d(first + even * (recorded.max() - first), np.quantile(recorded, even))
    axis = ColumnInfo("", "number", None, (first, times[-1]), first)
    model = canvas.band(ax, axis, times, describe(_average_curve(query, times), interval), i, count)
    curve, style = observed_curve(response), {"color": canvas.colour(i) if count > 1 else "black"}
    at = np.union1d([first, times[-1]], curve.times)
    (steps,) = ax.step(at, curve.at(at), where="post", linewidth=0.9, **style)
    if len(lost := np.unique(least[most == np.inf])) <= _MOST_MARKS:
        ax.plot(lost, curve.at(lost), "|", markersize=5, markeredgewidth=0.7, **style)
    return model, steps


@one_thread
@np.errstate(all="ignore")
def plot_survival(
    fit: Fitted,
    by: str | None = None,
    *,
    bins: int = 3,
    new: Any = None,
    prob: float = 0.95,
    ax: Any = None,
) -> Any:
    """Plot the fitted survival of the rows, with a band, over their Kaplan-Meier curve.

    The fitted curve is the average over the same rows, so the two should agree. With left or
    interval censoring the steps are Turnbull's estimate.

    Parameters
    ----------
    by : str, optional
        Draw a pair of curves for each level of this column, or for each of `bins` ranges of a
        number.
    bins : int
    new : DataFrame, optional
        Rows with their times and status. By default the training rows.
    prob : float
        The probability of the band, which is that of the fitted curve and not of the steps.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    require_times(fit.model.family, "plot_survival()")
    interval, frame = ends(prob), frame_of(fit, new)
    every = make_query(fit, frame, response="all")
    if np.isfinite(every.response.bounds()[1]).any():
        raise OptionError("Rows under trunc(ub=) have no Kaplan-Meier curve. Use plot_ppc().")
    codes, labels = strata(fit, frame, by, bins, np.nan_to_num(every.spread(every.weights)))
    if not every.weights.any() or not len(labels):
        raise DataError("There is no complete row to check the fit against.")
    if len(labels) >= canvas.MAX_LEGEND:
        raise OptionError(
            f"{by!r} has {len(labels):,} levels, and the most is {canvas.MAX_LEGEND - 1}. Pass "
            "the rows of some of them as new=."
        )
    (one,), entries = canvas.panels(1, ax), []
    for i, label in enumerate(labels):
        query = make_query(fit, frame[codes == i], response="all", warn=False)
        model, steps = _draw(one, query, interval, i, len(labels))
        entries.append((model, f"Fit, with {prob * 100:g}% band" if by is None else label))
    if len(labels) > 1:
        (steps,) = one.plot([], [], color=canvas.GREY, linewidth=0.9)
    estimator = "Kaplan-Meier" if is_right_censored(every.response) else "Turnbull"
    canvas.legend(one, [*entries, (steps, f"Data ({estimator})")], by)
    canvas.label(one, fit.model.structure.response.name, "Share without an event")
    return one
