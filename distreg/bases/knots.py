"""Distinct values and knots, neither of which depends on the order or repetition of rows."""

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError

# On a scale where the data span about 1, closer values differ by rounding only (0.1 + 0.2 and
# 0.3), and a knot at each would make a piece of no length.
RESOLUTION = 1e-11


def distinct(x: Array, resolution: float = RESOLUTION) -> Array:
    """Return the distinct values of a vector, in order."""
    ordered = np.sort(x)
    return ordered[np.diff(ordered, prepend=-np.inf) > resolution]


def distinct_points(x: Array) -> Array:
    """Return the distinct rows of a matrix, in lexical order."""
    if x.shape[1] == 1:
        return distinct(x[:, 0])[:, None]
    codes = np.zeros(len(x), dtype=np.int64)
    for column in x.T:
        ranks = np.searchsorted(distinct(column), column, side="right") - 1
        _, first, codes = np.unique(codes * len(x) + ranks, return_index=True, return_inverse=True)
    return x[first]


def cycle(x: Array, period: float) -> tuple[float, Array]:
    """Return where a cycle starts, and the distinct phases in [0, 1) from there.

    It starts after the widest gap in the data, so that neither a shift of `x` nor whole periods
    added to some rows move the knots. Among equal gaps it starts nearest after the least `x`.
    """
    resolution = max(RESOLUTION, 8 * np.spacing(np.abs(x).max()) / period)
    phases = distinct((x - x.min()) / period % 1, resolution)
    phases = phases[phases < 1 - resolution]
    gaps = np.diff(phases, prepend=phases[-1] - 1)
    start = phases[np.argmax(gaps > gaps.max() - 4 * resolution)]
    return x.min() + start * period, np.sort((phases - start) % 1)


def quantiles(values: Array, count: int) -> Array:
    """Return `count` evenly spaced quantiles of sorted values, from the first to the last."""
    return np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)


def spanning(knots: Array, low: float, high: float) -> Array:
    """Return given knots, which rise, with each end of the data that they do not reach."""
    if knots[0] >= high or knots[-1] <= low:
        raise DataError(
            "its knots all lie to one side of the data. Give them in the units of the smooth's "
            "variable, as it is written."
        )
    slack = RESOLUTION * (high - low)
    inner = knots[(np.abs(knots - low) > slack) & (np.abs(knots - high) > slack)]
    # A knot that is an end but for rounding becomes that end.
    ends = [
        end
        for end, passed in ((low, knots[0] < low), (high, knots[-1] > high))
        if not passed or (np.abs(knots - end) <= slack).any()
    ]
    if len(knots := np.union1d(inner, ends)) < 3:
        raise DataError(
            "its two knots span the data, which leaves a line. Add a knot between them."
        )
    return knots


def representatives(points: Array, count: int) -> Array:
    """Return at most `count` points that are spread as the sorted, distinct `points` are."""
    if len(points) <= count:
        return points
    if points.shape[1] == 1:
        return quantiles(points[:, 0], count)[:, None]
    return np.array(_centroids(points, count))


def _centroids(points: Array, count: int) -> list[Array]:
    """Halve the points along their widest axis until there are `count` equally full cells."""
    if count == 1:
        return [points.mean(axis=0)]
    spread = points.var(axis=0)
    widest = np.argmax(spread > 0.9999 * spread.max())  # Rounding must not settle a tie.
    points = points[np.argsort(points[:, widest], kind="stable")]
    half = count // 2
    cut = len(points) * half // count
    return _centroids(points[:cut], half) + _centroids(points[cut:], count - half)
