"""Which number stands for the draws of a prediction or an effect, and its interval."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from distreg.arrays import Array, Mask
from distreg.results.intervals import describe, describe_with_balance

# The median absolute deviation of a standard normal.
NORMAL_MAD = ndtri(0.75)
# A mean this many interquartile ranges from the median comes from draws that all but overflowed.
OVERFLOW = 1e6
# A mean lies between the quartiles if the share of draws below it is this near to a half.
SOUND_SHARE = 0.2
_LANDMARKS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def wrap(angle: Any) -> Array:
    """Return the same direction, from -pi to pi."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


def scaled_mad(draws: Array, centre: Array) -> Array:
    """Return the median absolute deviation, scaled to equal the sd of a normal."""
    return np.median(np.abs(draws - centre), axis=0) / NORMAL_MAD


def _ruled_by_a_few(draws: Array) -> Mask:
    """Mark the quantities whose mean says nothing of the bulk of their draws."""
    mean, _, least, first, median, third, most = describe(draws, _LANDMARKS)
    overflowed = (third > first) & (np.abs(mean - median) > OVERFLOW * (third - first))
    # Where nearly all draws are the same, as under a spike, the mean is all that tells more.
    outside = (most > least) & ((mean < least) | (mean > most))
    return overflowed | outside | np.isinf(mean) | np.isinf(most - least)


@np.errstate(all="ignore")
def estimate(
    draws: Array, interval: Array, *, heavy: Any = False, bounded: bool = False, angle: bool = False
) -> Array:
    """Stack the estimate, sd and interval of draws (the first axis).

    The estimate is the mean, unless a few draws rule it. Then it is the median, and the sd a scaled
    MAD. The interval is central, but always reaches the estimate.

    Parameters
    ----------
    draws : ndarray
    interval : ndarray
        From `ends`.
    heavy : bool or ndarray of bool
        Marks the quantities that are known to have too heavy a tail for a mean. Others count as
        such if the mean lies outside the central 95% of their draws.
    bounded : bool
        For probabilities and the like, whose mean is what a forecast needs, and is always kept.
    angle : bool
        For directions. The estimate is the mean direction, and the interval an arc about it, whose
        ends may pass -pi or pi.
    """
    if angle:
        direction = np.angle(np.exp(1j * draws).mean(axis=0))
        _, sd, lower, upper = describe(wrap(draws - direction), interval)
        return np.stack([direction, sd, direction + lower.clip(max=0), direction + upper.clip(0)])
    (centre, sd, lower, upper), share_below = describe_with_balance(draws, interval)
    ruled = np.full(centre.shape, heavy)
    # A mean between the quartiles is sound, and spares the search for any other quantile.
    if not bounded and (doubtful := np.abs(share_below - 0.5) > SOUND_SHARE).any():
        ruled[doubtful] |= _ruled_by_a_few(draws[:, doubtful])
    if ruled.any():
        centre[ruled] = describe(draws[:, ruled], np.array([0.5]))[2]
        sd[ruled] = scaled_mad(draws[:, ruled], centre[ruled])
    return np.array([centre, sd, np.minimum(lower, centre), np.maximum(upper, centre)])


@np.errstate(all="ignore")
def simultaneous_limits(draws: Array, interval: Array) -> Array:
    """Return limits that hold all the quantities, (draws, quantities), at once.

    Each one's own interval is stretched about its median. All are stretched by the same factor: the
    least that takes in as many whole draws as one interval did (Krivobokova, Kneib and Claeskens
    2010). For normal draws that is the quantile of the largest |z|, as in Tukey's intervals.
    """
    _, _, lower, median, upper = describe(draws, np.insert(interval, 1, 0.5))
    stretch = np.where(draws > median, upper - median, lower - median)
    needed = np.nan_to_num((draws - median) / stretch, posinf=0.0, neginf=0.0)
    factor = max(np.quantile(needed.max(axis=1, initial=0.0), interval[1] - interval[0]), 1.0)
    return median + factor * (np.stack([lower, upper]) - median)
