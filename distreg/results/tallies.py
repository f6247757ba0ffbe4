"""All that a summary needs to know of each row's standard scores, from two compiled loops."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from distreg.arrays import Array, Indices
from distreg.draws.standardised import Scores
from distreg.kernels.compiling import compiled, compiled_sums

# The highest power that `_moments` adds up, each in a variable of its own.
DEGREE = 12
# Scores this near to zero are the middle of a row. Of normal ones, 40% lie on either side of it.
MIDDLE = 0.25
# Scores are compared as whole numbers up to this, of which the processor takes many at once. A
# unit is then finer than the scores' own rounding.
_LARGEST = 2**30
# A sum in single precision has at most so many terms, lest its rounding errors pile up.
_TERMS = 1024
# A search for a rank moves as if the scores were normal. After so many steps it bisects instead.
_NORMAL_STEPS = 12


class Tally(NamedTuple):
    """The tallies of some rows, which are the last axis of each.

    Attributes
    ----------
    reach : ndarray
        The greatest absolute score.
    moments : ndarray
        The means of the powers 0 to `DEGREE` of the scores divided by their reach.
    flank : ndarray
        The share of the scores below the `MIDDLE` or the share above it, whichever is less.
    ordered : ndarray
        The scores at some ranks and at the next ranks, of shape (2, ranks, rows).
    """

    reach: Array
    moments: Array
    flank: Array
    ordered: Array


def tally(scores: Scores, ranks: Indices) -> Tally:
    """Tally scores of shape (rows, draws). Ranks count from 0, and must not be the last."""
    count = scores.shape[1]
    expected = ndtri((ranks + 1) / count)
    gaps = np.sqrt(2 * np.pi) * np.exp(expected**2 / 2) / count
    reach, ordered = _order_statistics(scores, ranks, expected, gaps)
    moments, flank = _moments(scores, reach)
    return Tally(reach, moments, flank, ordered)


@compiled_sums
def _moments(scores: Scores, reach: Array) -> tuple[Array, Array]:
    """Return `Tally.moments` and `Tally.flank`."""
    rows, count = scores.shape
    sums, sides, middle = np.zeros((rows, DEGREE + 1)), np.zeros((2, rows)), np.float32(MIDDLE)
    for i, piece in np.ndindex(rows, -(-count // _TERMS)):
        row, factor = scores[i, piece * _TERMS : (piece + 1) * _TERMS], np.float32(1 / reach[i])
        s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = s9 = s10 = s11 = s12 = np.float32(0)
        below = above = np.int32(0)
        for j in range(len(row)):
            u1 = row[j] * factor
            u2 = u1 * u1
            u3, u4 = u1 * u2, u2 * u2
            u5, u6 = u2 * u3, u3 * u3
            s1, s2, s3, s4, s5, s6 = s1 + u1, s2 + u2, s3 + u3, s4 + u4, s5 + u5, s6 + u6
            s7, s8, s9 = s7 + u3 * u4, s8 + u4 * u4, s9 + u4 * u5
            s10, s11, s12 = s10 + u5 * u5, s11 + u5 * u6, s12 + u6 * u6
            below = np.int32(below + (row[j] < -middle))
            above = np.int32(above + (row[j] > middle))
        for power, total in enumerate((s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12)):
            sums[i, power + 1] += total
        sums[i, 0] += len(row)
        sides[0, i] += below
        sides[1, i] += above
    return sums.T / count, np.minimum(sides[0], sides[1]) / count


@compiled
def _order_statistics(
    scores: Scores, ranks: Indices, expected: Array, gaps: Array
) -> tuple[Array, Array]:
    """Return `Tally.reach` and `Tally.ordered`.

    A fence is moved until just the right number of scores lie at or below it. The two wanted are
    then its neighbours. To count a row half a dozen times is quicker than to rearrange it once.
    Normal scores would have each rank at `expected`, and `gaps` from the next.
    """
    rows, count = scores.shape
    reach, ordered = np.empty(rows), np.empty((2, len(ranks), rows))
    # The squares of a row's scores add up to their number, which bounds each of them.
    whole, unit = np.empty(count, np.int32), np.float32(_LARGEST / np.sqrt(count))
    for i in range(rows):
        row, most = scores[i], np.int32(0)
        for j in range(count):
            whole[j] = np.int32(row[j] * unit if np.isfinite(row[j]) else np.float32(0))
            most = max(most, np.int32(abs(whole[j])))
        least, reach[i] = np.int32(-most), most / unit
        for k, rank in enumerate(ranks):
            # Too few scores lie at or below `low`, and too many at or below `high`.
            low, high, at, steps = int(least) - 1, int(most), int(expected[k] * unit), 0
            while high - low > 1:
                fence, counted = np.int32(at), np.int32(0)
                for j in range(count):
                    counted = np.int32(counted + (whole[j] <= fence))
                short = rank + 1 - counted
                if short == 0:
                    break
                low, high = (at, high) if short > 0 else (low, at)
                at, steps = at + int(short * gaps[k] * unit), steps + 1
                if steps > _NORMAL_STEPS or not low < at < high:
                    at = (low + high) // 2
            else:  # No fence parts the two, so they are tied.
                ordered[:, k, i] = high / unit
                continue
            before, after = least, most
            for j in range(count):
                before = max(before, whole[j] if whole[j] <= fence else least)
                after = min(after, whole[j] if whole[j] > fence else most)
            ordered[0, k, i], ordered[1, k, i] = before / unit, after / unit
    return reach, ordered
