"""The mean, variance and order statistics of many sets of draws, each a row of a matrix.

The ends of an interval depend only on the outer draws. So where there is much to do, a compiled
loop sets a fence on each side of a row's mean and keeps what lies beyond, and only those few draws
are sorted. The order statistics are exactly those of the whole row, wherever the fences stand.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.kernels.compiling import compiled, compiled_sums

# To sift saves about as much time on so many draws as it takes to load numba.
_FEWEST_DRAWS = 2**27
# A fence may have up to so many times the needed draws beyond it. A closer one takes more tries.
_SLACK = 2
# A fence starts so many standard deviations out, which suits a 95% interval of normal draws, and in
# later rows where it last stood. It moves by this factor, and by less once it has overshot. A row
# for which so many tries do not serve, as one of many ties, is searched whole.
_FIRST_DISTANCE, _FIRST_STEP, _TRIES = 1.8, 1.2, 12
# To sift is worth while only if it keeps less than this share of a row.
_LARGEST_SHARE = 0.5

_sifting = ContextVar("sifting", default=False)


def repays_compiling(draws: int) -> bool:
    """Say whether so many draws, over all rows, are worth the wait for a compiled loop."""
    return draws >= _FEWEST_DRAWS


@contextlib.contextmanager
def expecting(draws: int) -> Iterator[None]:
    """Say how many draws, over all rows, are about to be summarised a chunk at a time."""
    token = _sifting.set(repays_compiling(draws))
    try:
        yield
    finally:
        _sifting.reset(token)


def row_statistics(rows: Array, ranks: Indices) -> tuple[Array, Array]:
    """Return each row's mean, variance and share below the mean, and some order statistics.

    Those are the values at `ranks` and at the next ranks, of shape (2, ranks, rows). Ranks count
    from 0, and NaN comes last.
    """
    return (_sifted if _sifting.get() else _whole)(rows, ranks)


def _whole(rows: Array, ranks: Indices) -> tuple[Array, Array]:
    # Selecting within contiguous rows is several times faster than numpy.quantile down the columns.
    x, count = np.array(rows, float, order="C"), rows.shape[1]
    ordered = np.empty((2, len(ranks), len(x)))
    for k, rank in enumerate(ranks):
        x.partition(rank)
        ordered[:, k] = x[:, rank], np.fmin.reduce(x[:, min(rank + 1, count - 1) :], axis=1)
    centre = np.nan_to_num(ordered[0, 0], posinf=0.0, neginf=0.0)
    x -= centre[:, None]
    mean = x.mean(axis=1)
    below = np.count_nonzero(x < mean[:, None], axis=1)
    return _moments(centre, mean, np.vecdot(x, x), below, count), ordered


def _moments(centre: Array, mean: Array, squares: Array, below: Array, count: int) -> Array:
    """Stack the mean, variance and share below the mean, from values less one of the row's own.

    A fixed quantity then has its own value for a mean, and a variance of exactly zero.
    """
    return np.array([centre + mean, (squares - count * mean**2) / (count - 1), below / count])


def _sifted(rows: Array, ranks: Indices) -> tuple[Array, Array]:
    count, upper = rows.shape[1], ranks >= rows.shape[1] / 2
    needed = int(np.where(upper, count - ranks, ranks + 2).max())
    if (width := 2 * _SLACK * needed) > _LARGEST_SHARE * count:
        return _whole(rows, ranks)
    rows = np.ascontiguousarray(rows, float)
    mean, squares, below = _sums_about_first(rows)
    moments = _moments(rows[:, 0], mean, squares, below, count)
    outer, failed = _sift(rows, moments[0], np.sqrt(moments[1]), needed)
    outer.sort()
    ordered = outer.T[np.minimum(ranks - upper * (count - width) + [[0], [1]], width - 1)]
    if failed.any():
        moments[:, failed], ordered[..., failed] = _whole(rows[failed], ranks)
    return moments, ordered


@compiled_sums
def _sums_about_first(rows: Array) -> tuple[Array, Array, Array]:
    """Return what `_moments` needs, for each row less its first value."""
    means, squares, below = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    for i in range(len(rows)):
        row, total, square, smaller = rows[i], 0.0, 0.0, 0
        for j in range(len(row)):
            total += row[j] - row[0]
            square += (row[j] - row[0]) ** 2
        mean = total / len(row)
        for j in range(len(row)):
            smaller += row[j] - row[0] < mean
        means[i], squares[i], below[i] = mean, square, smaller
    return means, squares, below


@compiled
def _sift(rows: Array, means: Array, sds: Array, needed: int) -> tuple[Array, Mask]:
    """Shorten rows, keeping their `needed` least and greatest values. Mark those that failed."""
    count = rows.shape[1]
    outer, failed = np.zeros((len(rows), 2 * _SLACK * needed)), np.zeros(len(rows), np.bool_)
    distances, fences = np.full(2, _FIRST_DISTANCE), np.empty(2)
    kept, outside = np.empty(count), np.empty(count, np.uint8)
    for i in range(len(rows)):
        row, centre, sd = rows[i], means[i], sds[i]
        for side, sign in enumerate((-1.0, 1.0)):
            distance, step, was_short = distances[side], _FIRST_STEP, False
            for attempt in range(_TRIES):
                fences[side] = fence = centre + sign * distance * sd
                beyond = 0
                for j in range(count):
                    beyond += sign * row[j] > sign * fence
                if needed <= beyond <= _SLACK * needed:
                    distances[side] = distance
                    break
                if attempt and was_short != (beyond < needed):
                    step = np.sqrt(step)
                was_short = beyond < needed
                distance *= 1 / step if was_short else step
            else:
                failed[i] = True
        if failed[i]:
            continue

        low, high, place = fences[0], fences[1], np.uint64(0)
        for j in range(count):
            outside[j] = (row[j] < low) | (row[j] > high)
        # Every value is written, and only the place depends on it: a branch would be mispredicted.
        for j in range(count):
            kept[place] = row[j]
            place += outside[j]
        # What fills the rest lies between the tails, and so changes the ranks of neither.
        for j in range(outer.shape[1]):
            outer[i, j] = kept[j] if j < place else centre
    return outer, failed
