"""Forecasts of a series: one with correlated residuals, or a hidden Markov model."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.copula import Arma, Decay
from distreg.covariates.expressions import Column
from distreg.data.frames import as_frame, select
from distreg.data.imputed import is_list
from distreg.data.table import Table
from distreg.errors import OptionError
from distreg.results.base import Fitted
from distreg.results.dependence.given import timeline_of
from distreg.results.imputed.tables import as_new, frames_of
from distreg.results.intervals import check_count
from distreg.results.predicting import predict
from distreg.results.states import forecast_states
from distreg.terms.levels import source_columns

# A step within this share of a whole number of mean months is that many calendar months.
_MONTH, _MONTH_TOLERANCE = 365.25 / 12, 0.03


def forecast(fit: Fitted, steps: Any = 1, *, after: Any = None, prob: float = 0.95) -> pd.DataFrame:
    """Forecast the next steps of each series, under correlated residuals or hidden states.

    Parameters
    ----------
    steps : int or DataFrame
        How many steps or, if the formula has predictors that change in other ways than time
        does, their rows: with the predictors, and any columns of the series and the time.
    after : DataFrame, optional
        The series so far. By default the training rows.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        The ``estimate``, ``sd``, ``lower`` and ``upper`` of each new observation and, in a hidden
        Markov model, its probability of each state. It is indexed as `steps` is, or by series and
        step. With correlated residuals, a number of steps also gives the column of their times.
    """
    if fit.model.family.coupled:
        return forecast_states(fit, steps, after, prob)
    if timeline_of(fit) is None:
        raise OptionError(
            "forecast() needs correlated residuals, such as ar(time), or a family from "
            "distreg.hmm(). For this model, use predict(new, 'observation')."
        )
    pasts = list(frames_of(fit, after))
    if not isinstance(steps, int | float | np.number):
        future = steps if is_list(steps) else as_frame(steps)
        return predict(fit, future, "observation", prob=prob, given=as_new(pasts))
    check_count("steps", steps)
    futures, (time, *_) = zip(*(_next_rows(fit, past, int(steps)) for past in pasts), strict=True)
    table = predict(fit, as_new(futures), "observation", prob=prob, given=as_new(pasts))
    return table if time in table else table.assign(**{time: futures[0][time]})


def _next_rows(fit: Fitted, past: pd.DataFrame, steps: int) -> tuple[pd.DataFrame, str]:
    """Continue each series from its last row. Also return the name of the time."""
    design, timeline = fit.model.structure, timeline_of(fit)
    assert design.residual and timeline
    correlation, time = design.residual.correlation, timeline.time
    if not (isinstance(correlation, Arma | Decay) and isinstance(time, Column)):
        raise OptionError(
            f"{timeline.name} has no next step to go on to. Give the rows: forecast(DataFrame)."
        )
    inputs = [*design.columns_read(), *design.response.required(observed=False)]
    past = pd.DataFrame(select(past, dict.fromkeys([*inputs, *timeline.columns])))
    table = Table.of(past, list(past))
    table = table.take(table.complete(list(past))[0])
    past, series = past[table.keep], timeline.series(table).codes
    counts = past.drop(columns=time.name).groupby(series).nunique()
    if changing := [name for name in counts if counts[name].max() > 1]:
        raise OptionError(
            f"The next steps depend on {', '.join(map(repr, changing))}, which changes within a "
            "series. Give their rows: forecast(DataFrame)."
        )
    order = np.lexsort((timeline.times(table), series))
    last = past.iloc[order[np.diff(series[order], append=-1) != 0]]
    counted, names = range(1, steps + 1), list(source_columns(timeline.sources))
    times = last[time.name]
    later = [last.assign(**{time.name: _later(times, time, k, correlation.step)}) for k in counted]
    future = pd.concat(later).iloc[np.arange(steps * len(last)).reshape(steps, -1).T.ravel()]
    levels = [*(future[name] for name in names), pd.Index([*counted] * len(last), name="step")]
    return future.set_axis(pd.MultiIndex.from_arrays(levels) if names else levels[0]), time.name


def _later(times: pd.Series, time: Column, count: int, step: float) -> pd.Series:
    """Return some times, so many steps later. Months keep to the calendar."""
    if time.kind == "number":
        whole = float(step).is_integer() and times.dtype.kind in "iu"
        return times.astype("int64" if whole else float) + count * (int(step) if whole else step)
    times = pd.to_datetime(times) if time.kind == "date" else times
    months = round(step / _MONTH) if time.kind == "date" else 0
    if months and abs(step / _MONTH / months - 1) < _MONTH_TOLERANCE:
        at_ends, ahead = times.dt.is_month_end.all(), count * months
        return times + (pd.offsets.MonthEnd(ahead) if at_ends else pd.DateOffset(months=ahead))
    return times + pd.Timedelta(days=count * step).round("us")
