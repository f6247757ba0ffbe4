"""The posterior predictive distribution: the average of a `Conditional` over its draws.

Nothing here is random, and no row's result depends on another row.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp

from distreg.arrays import Array
from distreg.data.points import GOLDEN
from distreg.results.conditional import Conditional
from distreg.results.estimates import scaled_mad

SECANT_STEPS = 8
# A time by which every event that ever happens has happened.
FOREVER = 1e100


@np.errstate(all="ignore")
def log_average(logs: Array) -> Array:
    """Average over draws, in log space."""
    top = np.nan_to_num(logs.max(axis=0), posinf=0.0, neginf=0.0)
    return top + np.log(np.exp(logs - top).mean(axis=0))


def cdf(c: Conditional, y: Any) -> Array:
    """Return P(Y <= y)."""
    return np.exp(c.logcdf(y)).mean(axis=0)


def just_below(c: Conditional, y: Any) -> Array:
    """Return the value whose cdf is P(Y < y)."""
    if c.family.discrete:
        return np.ceil(y) - 1
    return np.where(np.isin(y, c.family.atoms), np.nextafter(y, -np.inf), y)


@np.errstate(all="ignore")
def _log_tails(c: Conditional, y: Array) -> Array:
    """Stack log P(Y <= y) and log P(Y > y), each precise however small."""
    below = log_average(c.logcdf(y))
    above = np.log(-np.expm1(below))
    if len(far := np.flatnonzero(below > -1e-6)):
        above[far] = log_average(c.take(far).logsf(y[far]))
    return np.stack([below, above])


def _normal_score(tails: Array) -> Array:
    return np.where(tails[0] < tails[1], 1, -1) * ndtri_exp(tails.min(axis=0))


def normal_score(c: Conditional, y: Array) -> Array:
    """Return the standard normal quantile of P(Y <= y)."""
    return _normal_score(_log_tails(c, y))


def tails_of_range(c: Conditional, least: Array, most: Array) -> Array:
    """Return log P(Y < least) and its complement, then the same for P(Y <= most): (2, 2, rows)."""
    below, end = just_below(c, least), _log_tails(c, most)
    start = end.copy()
    if len(wide := np.flatnonzero(below != most)):
        start[:, wide] = _log_tails(c.take(wide), below[wide])
    return np.stack([start, end])


@np.errstate(all="ignore")
def score_within(tails: Array, share: Any) -> Array:
    """Return the normal score that lies a `share` of the way through a range's probability."""
    return _normal_score(np.logaddexp(np.log1p(-share) + tails[0], np.log(share) + tails[1]))


@np.errstate(all="ignore")
def quantiles(c: Conditional, q: Array) -> Array:
    """Return the smallest y with P(Y <= y) >= q, of shape (len(q), rows)."""
    atoms = [(a, cdf(c, just_below(c, a)), cdf(c, a)) for a in c.family.atoms]
    solve = _search_counts if c.family.discrete else _search_line
    result = np.empty((len(q), c.shape[1]))
    for row, p in zip(result, q, strict=True):
        todo = np.full(len(row), True)
        for atom, before, after in atoms:
            here = (before < p) & (p <= after)
            row[here], todo[here] = atom, False
        if todo.any():
            row[todo] = solve(c.take(np.flatnonzero(todo)), p)
    return uncrossed(result, q)


def uncrossed(values: Array, q: Array) -> Array:
    """Put in order, in place, quantiles so close that their rounding has made them cross."""
    order = np.argsort(q)
    values[order] = np.maximum.accumulate(values[order])
    return values


def _search_counts(c: Conditional, q: float) -> Array:
    """Step away from the central draw's quantile, doubling each time, and then bisect."""
    at = c.central().quantile(q)[0]
    low, high = np.full(len(at), -np.inf), np.full(len(at), np.inf)
    active, step = np.arange(len(at)), 1.0
    while len(active):
        excess = cdf(c.take(active), at) - q * (1 - 1e-12)
        low[active] = below = np.where(excess < 0, at, low[active])
        high[active] = above = np.where(excess < 0, high[active], at + 0 * excess)
        at = np.where(np.isinf(above), below + step, np.floor((below + above) / 2))
        at = np.where(np.isinf(below), above - step, at)
        going = np.isfinite(at) & ((below < at) & (at < above) | np.isinf(above - below))
        at, active, step = at[going], active[going], step * 2
    return high


def _search_line(c: Conditional, q: float) -> Array:
    """Take secant steps on the normal score, which is close to linear: two or three passes."""
    z, central = ndtri(q), c.central()
    x, left, right = (central.quantile(p)[0] for p in (q, ndtr(z - 0.01), ndtr(z + 0.01)))
    result, active = np.full(len(x), np.nan), np.arange(len(x))
    error = normal_score(c, x) - z
    step = -error * (right - left) / 0.02
    done = np.abs(error) < 1e-5
    for _ in range(SECANT_STEPS):
        result[active[done]] = (x + step)[done]
        going = ~done & np.isfinite(step) & (step != 0)
        active, x, last, step = active[going], (x + step)[going], error[going], step[going]
        if not len(active):
            break
        error = normal_score(c.take(active), x) - z
        step = step * error / (last - error)
        # Once the steps shrink fast, the next error is about the product of the last two.
        done = (np.abs(error) < 0.02 * np.abs(last)) & (np.abs(error * last) < 1e-6)
    if len(rest := np.flatnonzero(np.isnan(result))):
        result[rest] = _search_bracket(c.take(rest), q)
    return result


def _search_bracket(c: Conditional, q: float) -> Array:
    """Search between the least and the greatest of the draws' own quantiles: slow but sure."""
    from scipy.optimize.elementwise import find_root

    def error(x: Array, rows: Any) -> Array:
        return np.clip(normal_score(c.take(rows.astype(int)), x) - ndtri(q), -50, 50)

    each, rows = c.quantile(q), np.arange(c.shape[1])
    low, high = each.min(axis=0), each.max(axis=0)
    if len(endless := np.flatnonzero(high == np.inf)):
        # In some draws the event may never come. Their quantile is no use as a bracket.
        never = cdf(c.take(endless), FOREVER) <= q
        low[endless[never]], short = np.inf, endless[~never]
        high[short] = low[short]
        while len(short := short[high[short] < FOREVER]):
            high[short] *= 4
            short = short[error(high[short], short) < 0]
    found = find_root(error, (low, high), args=(rows,), tolerances={"fatol": 1e-9})
    unbracketed = np.where(found.f_bracket[0] >= 0, low, high)
    return np.where(low == np.inf, low, np.where(found.status == -1, unbracketed, found.x))


def _paired_quantiles(c: Conditional, levels: Array) -> tuple[Array, Any]:
    """Take one quantile from each draw, at one of `levels`. Also return which level each took.

    A golden-ratio lattice over the levels and the order of the draws covers both evenly, which is
    far more precise than pairing them at random.
    """
    leading = c.leading()
    lattice = np.argsort(np.argsort((np.arange(len(levels)) + 0.5) * GOLDEN % 1))
    which = np.empty(leading.shape, int)
    np.put_along_axis(which, np.argsort(leading, axis=0, kind="stable"), lattice[:, None], axis=0)
    return c.quantile(levels[which]), which


@np.errstate(invalid="ignore")
def sd(c: Conditional, back: Callable[[Array], Array]) -> Array:
    """Return the standard deviation of `back` of y, by quadrature out to 5 normal scores."""
    c = c.sampled()
    z = ((np.arange(c.shape[0]) + 0.5) / c.shape[0] - 0.5) * 10
    x, which = _paired_quantiles(c, ndtr(z))
    x = back(x)
    weights = (np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum())[which]
    spread = np.sqrt((weights * (x - (weights * x).sum(axis=0)) ** 2).sum(axis=0))
    return np.where(np.isinf(x).any(axis=0), np.inf, spread)


def mad(c: Conditional, centre: Array, back: Callable[[Array], Array]) -> Array:
    """Return the median absolute deviation of `back` of y, scaled to the sd of a normal."""
    c = c.sampled()
    x, _ = _paired_quantiles(c, (np.arange(c.shape[0]) + 0.5) / c.shape[0])
    return scaled_mad(back(x), centre)


def about(c: Conditional, direction: Array) -> tuple[Conditional, Any]:
    """Measure angles from a direction, so that quantiles bound arcs. Also return the new zero."""
    if c.response.lower_bound is not None or c.response.upper_bound is not None:
        return c, 0.0  # Truncation has already cut the circle.
    return replace(c, origin=direction), direction


@np.errstate(invalid="ignore")
def crps(c: Conditional) -> Array:
    """Integrate (F(x) - [y <= x])^2, over the x at which censoring leaves the bracket known."""
    c, (least, most) = c.sampled(), c.response.extent()
    if c.family.levels is not None:
        codes = np.arange(len(c.family.levels) - 1)[:, None]
        below = np.stack([cdf(c, code) for code in codes])
        return (below**2 * (codes < least) + (1 - below) ** 2 * (codes >= most)).sum(axis=0)
    levels = (np.arange(c.shape[0]) + 0.5) / c.shape[0]
    x = np.sort(_paired_quantiles(c, levels)[0], axis=0)
    beyond = np.where(x > most, x - most, 0.0)
    return 2 * (levels @ (least - x).clip(min=0) + (1 - levels) @ beyond) / len(x)
