"""Survival and hazard curves, and the median and restricted mean that summarise them.

With S(t) = P(T > t), the hazard is f(t) / S(t), and the mean restricted to t is the area under S up
to t. These describe the population, so they ignore the `cens()` and `trunc()` of the sample.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import leggauss

from distreg.arrays import Array, Positions
from distreg.design.design import Groups
from distreg.errors import DataError, OptionError
from distreg.families import Family, Response
from distreg.kernels.threads import one_thread
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional, Query
from distreg.results.estimates import estimate
from distreg.results.imputed.tables import as_new, frames_of
from distreg.results.intervals import STATISTICS, Seed, ends, key_of, probabilities
from distreg.results.queries import make_query
from distreg.results.survival.beyond import warn_beyond

# The area under S is taken in panels that end where these shares have had the event, so that the
# nodes follow each row's own time scale. Gauss-Legendre is then good to about 1e-6.
_PANELS, _NODES = (1e-4, 0.02, 0.25, 0.75, 0.98, 1 - 1e-4, 1 - 1e-9), 8
# A quantile with no formula is bisected between exp(-this) and exp(this), to 1e-11 of its value.
_LOG_REACH, _BISECTIONS = 100.0, 44


def require_times(family: Family, subject: str) -> None:
    """Refuse a family whose response is no time to an event."""
    support = family.distribution.support
    if family.distribution.needs_decision:
        raise OptionError(
            f"{subject} is for one kind of event, and the {family.name} family has two."
        )
    if family.discrete or (support.lower, support.upper) != (0, np.inf):
        raise OptionError(
            f"{subject} needs a family of positive times, such as 'cox', 'weibull' or 'lognormal', "
            f"and the {family.name} family is for {support}. Model the time itself, not its log."
        )


def untruncated(query: Query) -> Query:
    """Return the same rows, with no response and no bounds."""
    return replace(
        query, rows=replace(query.rows, response=Response(np.full(query.rows.n, np.nan)))
    )


def _times(name: str, given: Any) -> Array:
    values = np.atleast_1d(given)
    if values.dtype.kind == "m" or (values.size and hasattr(values.flat[0], "total_seconds")):
        values = np.asarray(pd.to_timedelta(values) / pd.Timedelta(days=1))
    numbers = values.dtype.kind in "iuf" and values.ndim == 1 and values.size
    if not numbers or not (np.isfinite(values) & (values >= 0)).all():
        raise OptionError(f"{name} takes finite times of at least 0, not {given!r:.60}.")
    return values.astype(float)


def _start(given: Any) -> float:
    if np.ndim(given):
        raise OptionError(f"start= takes one time for all rows, not {given!r:.60}.")
    return float(_times("start=", given)[0])


class _Question:
    """A user's rows, and perhaps the same rows with other values to set them against."""

    def __init__(
        self, fit: Fitted, new: Any, versus: Any, groups: Groups, prob: float, seed: Seed
    ) -> None:
        self._interval, frames = ends(prob), list(frames_of(fit, new))
        key = key_of(seed)
        options: dict[str, Any] = {"response": "none", "groups": groups, "seed": key}
        self._query, self._other = untruncated(make_query(fit, as_new(frames), **options)), None
        if versus is None:
            return
        if not isinstance(versus, Mapping) or not versus or any(map(np.ndim, versus.values())):
            raise OptionError(
                f"versus= takes one value for each of some columns, as in {{'arm': 'control'}}; "
                f"not {versus!r:.60}."
            )
        for name in versus:
            grids.column_info(fit.model.structure, name)
        kept = [frame[self._query.rows.keep] for frame in frames]
        others = as_new([frame.assign(**versus) for frame in kept])
        change = as_new([grids.setting(fit.model.structure, frame, [*versus]) for frame in kept])
        self._other = untruncated(make_query(fit, others, change=change, **options))
        if self._other.rows.n < self._query.rows.n:
            raise DataError(f"versus= has a missing value: {versus!r:.60}.")

    def _chunks(self) -> Iterator[tuple[Positions, list[Conditional]]]:
        others = [] if self._other is None else [self._other.silent_chunks()]
        for rows, c in self._query.chunks():
            yield rows, [c, *(next(each)[1] for each in others)]

    @one_thread
    @np.errstate(all="ignore")
    def answer(
        self,
        draws: Callable[[Conditional, float], Array],
        points: Array,
        against: Callable[[Array, Array], Array] = np.subtract,
        bounded: bool = False,
    ) -> Array:
        """Describe some draws at each row and point: (rows * points, statistics)."""
        result = np.empty((self._query.rows.n, len(points), len(STATISTICS)))
        for rows, sides in self._chunks():
            unseen = [marks for c in sides for marks in c.from_prior.values()]
            heavy = np.any(unseen, axis=0) & (not bounded)
            for j, point in enumerate(points):
                own, *other = (draws(c, point) for c in sides)
                values = against(own, *other) if other else own
                result[rows, j] = estimate(values, self._interval, heavy=heavy, bounded=bounded).T
        return self._query.spread(result).reshape(-1, len(STATISTICS))

    def by_row(self, numbers: Array) -> pd.DataFrame:
        """Label an `answer` at one point."""
        return pd.DataFrame(numbers, self._query.index, STATISTICS)

    def by_time(self, numbers: Array, times: Array) -> pd.DataFrame:
        """Label an `answer` at some times."""
        rows = self._query.index.to_flat_index()
        name = "row" if rows.name in (None, "time") else rows.name
        index = pd.MultiIndex.from_product([rows, times], names=[name, "time"])
        return pd.DataFrame(numbers, index, STATISTICS)


def _log_reaching(c: Conditional, start: float) -> Any:
    """Return log P(T >= start). It is divided out after groups are averaged, as frail ones die."""
    return c.logsf(start) if start else 0.0


def _hazard(c: Conditional, t: float) -> Array:
    """Return f / S, which is infinite past the end of a bounded distribution."""
    logsf = c.logsf(t)
    return np.where(logsf == -np.inf, np.inf, np.exp(c.logpdf(t) - logsf))


def _quantile(c: Conditional, q: float, start: float) -> Array:
    """Return the time by which a share `q` of those who reach `start` have had the event."""
    target = np.log1p(-q) + _log_reaching(c, start)
    found = c.quantile(-np.expm1(target))
    if np.isfinite(found).all():
        return found
    # Some may never have the event, which no search for a quantile expects.
    low, high = np.full(c.shape, -_LOG_REACH), np.full(c.shape, _LOG_REACH)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        early = c.logsf(np.exp(middle)) > target
        low, high = np.where(early, middle, low), np.where(early, high, middle)
    return np.where(np.isfinite(found), found, np.where(high < _LOG_REACH, np.exp(high), np.inf))


def _area(c: Conditional, start: float, end: float) -> Array:
    """Integrate the survival of those who reach `start`, from there to `end`."""
    central, reaching = c.central(), _log_reaching(c, start)
    edges = [np.clip(_quantile(central, q, start), start, end) for q in _PANELS]
    edges = [np.full(edges[0].shape, start), *edges, np.full(edges[0].shape, end)]
    total = np.zeros(c.shape)
    for low, high in itertools.pairwise(edges):
        if not (high > low).any():
            continue
        # A panel may span magnitudes, so the nodes are even in log time unless it begins at zero.
        span = np.log(high / low)
        for node, weight in zip(*leggauss(_NODES), strict=True):
            t = np.where(low > 0, low * np.exp(span * (node + 1) / 2), high * (node + 1) / 2)
            width = weight / 2 * np.where(low > 0, t * span, high)
            total += width * np.exp(c.logsf(t[0]) - reaching)
    return total


def survival(
    fit: Fitted,
    new: Any,
    times: Any,
    *,
    start: float = 0,
    versus: Mapping[str, Any] | None = None,
    groups: Groups = True,
    prob: float = 0.95,
    seed: Seed = None,
) -> pd.DataFrame:
    """Return the probability of no event by each of some times, with an interval.

    Parameters
    ----------
    new : DataFrame or None
        The predictors; no time, status or entry is needed. None means the training rows.
    times : float or sequence of float
        In the units of the response.
    start : float
        The curve is that of those who have had no event by this time.
    versus : dict, optional
        Values for some columns, such as ``{"arm": "control"}``. The result is then each row's
        difference from the same row with those values.
    groups, prob, seed
        As for `predict`. With a frailty, "average" gives the curve of the whole population.

    Returns
    -------
    DataFrame
        Indexed by ``(row, time)``, with columns ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    require_times(fit.model.family, "survival()")
    at, start = _times("times", times), _start(start)
    question = _Question(fit, new, versus, groups, prob, seed)
    warn_beyond(fit.model.family, start, at.max())

    def draws(c: Conditional, t: float) -> Array:
        return np.exp(np.minimum(c.logsf(t) - _log_reaching(c, start), 0.0))

    return question.by_time(question.answer(draws, at, bounded=True), at)


def hazard(
    fit: Fitted,
    new: Any,
    times: Any,
    *,
    versus: Mapping[str, Any] | None = None,
    groups: Groups = True,
    prob: float = 0.95,
    seed: Seed = None,
) -> pd.DataFrame:
    """Return the rate of events among those still at risk, at each of some times.

    With `versus` the result is a ratio: the hazard ratio at each time. At time 0 it is NaN in a
    family that has no density there. Other arguments, and the result, are as for `survival`.
    """
    require_times(family := fit.model.family, "hazard()")
    at, question = _times("times", times), _Question(fit, new, versus, groups, prob, seed)
    warn_beyond(family, at.min(), at.max())
    numbers = question.answer(_hazard, at, np.divide)
    if 0 in family.atoms or not family.distribution.support.contains(0.0):
        numbers[np.resize(at == 0, len(numbers))] = np.nan
    return question.by_time(numbers, at)


def median_survival(
    fit: Fitted,
    new: Any = None,
    q: float = 0.5,
    *,
    start: float = 0,
    versus: Mapping[str, Any] | None = None,
    groups: Groups = True,
    prob: float = 0.95,
    seed: Seed = None,
) -> pd.DataFrame:
    """Return the time by which half, or another share `q`, have had the event.

    It is infinite where so many never do. The result has the index of `new`, and the other
    arguments are as for `survival`.
    """
    require_times(fit.model.family, "median_survival()")
    if not isinstance(q, Real):
        raise OptionError(f"q takes one share, such as 0.25, not {q!r:.60}.")
    start, question = _start(start), _Question(fit, new, versus, groups, prob, seed)
    latest = [0.0]

    def draws(c: Conditional, level: float) -> Array:
        found = _quantile(c, level, start)
        latest.append(np.median(found, axis=0).max())
        return found

    table = question.by_row(question.answer(draws, probabilities("q", q)))
    warn_beyond(fit.model.family, start, max(latest))
    return table


def restricted_mean(
    fit: Fitted,
    new: Any,
    times: Any,
    *,
    start: float = 0,
    versus: Mapping[str, Any] | None = None,
    groups: Groups = True,
    prob: float = 0.95,
    seed: Seed = None,
) -> pd.DataFrame:
    """Return the mean time without an event, from `start` up to each of some times.

    That is the area under the `survival` curve, whose arguments and form of result it has.
    """
    require_times(fit.model.family, "restricted_mean()")
    at, start = _times("times", times), _start(start)
    if at.min() < start:
        raise OptionError(f"The time {at.min():g} is before start={start:g}.")
    question = _Question(fit, new, versus, groups, prob, seed)
    warn_beyond(fit.model.family, start, at.max())
    return question.by_time(question.answer(lambda c, t: _area(c, start, t), at, bounded=True), at)
