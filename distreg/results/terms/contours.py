"""The contour probability of zero: how far out it lies in the posterior of several quantities.

With m and V their posterior mean and covariance, let D(b) = (b - m)' V⁻¹ (b - m). The contour
probability is P(D(b) > D(0) | y), the posterior's mass outside the ellipsoid through zero (Box and
Tiao 1973, section 2.8). In a linear model with flat priors it is the p-value of the F test.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import fdtrc, fdtri

from distreg.arrays import Array
from distreg.kernels.threads import one_thread

# Below this probability too few draws lie outside, and the tail is taken to be that of an F.
_TAIL = 0.01
# The F's denominator degrees of freedom lie between those of a very heavy tail and of none.
_DEGREES = 2.0, 1e4
# Draws are dealt to two halves in runs this long, so that neighbours in a chain stay together.
_RUN = 25
# A covariance needs at least so many draws for each quantity.
DRAWS_EACH = 8
# A direction with less than this share of the largest variance is fixed.
_FIXED = 1e-10


class Contour(NamedTuple):
    """The number of free directions, D(0) on the scale of a chi-squared, and the probability."""

    df: float
    chi2: float
    p_value: float


UNKNOWN = Contour(np.nan, np.nan, np.nan)


def principal(draws: Array, most: int) -> Array:
    """Project draws, (draws, quantities), on the directions in which they vary most."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(draws, rowvar=False)))
    return draws @ directions[:, variances > _FIXED * variances[-1]][:, ::-1][:, :most]


def _far_tail(distances: Array, at_zero: float, k: int) -> float:
    """Go on from the last well-known quantile, by the F that has its ratio to the median."""
    median, far = np.quantile(distances, [0.5, 1 - _TAIL])

    def excess(nu: float) -> float:
        return fdtri(k, nu, 1 - _TAIL) / fdtri(k, nu, 0.5) - far / median

    heavy, light = _DEGREES
    nu = heavy if excess(heavy) <= 0 else light if excess(light) >= 0 else brentq(excess, *_DEGREES)
    return min(fdtrc(k, nu, fdtri(k, nu, 1 - _TAIL) * at_zero / far), _TAIL)


@one_thread
def contour_test(draws: Array) -> Contour:
    """Test whether all the quantities, (draws, quantities), are zero.

    Each half of the draws is measured by the other's m and V. Measured by their own, they would
    seem closer than zero does, and the more so the more quantities there are.
    """
    draws = draws[:, np.ptp(draws, axis=0) > 0]  # A prior may fix a coefficient.
    if not draws.size:
        return Contour(0, np.nan, np.nan)
    draws = principal(draws / draws.std(axis=0), draws.shape[1])
    n, k = draws.shape
    half, each, at_zero = np.arange(n) // min(_RUN, n // 2) % 2 == 0, list[Array](), 0.0
    for own in half, ~half:
        mean, covariance = draws[~own].mean(axis=0), np.cov(draws[~own], rowvar=False)
        offsets = np.vstack([np.zeros(k), draws[own]]) - mean
        distance = np.vecdot(offsets, np.linalg.solve(np.atleast_2d(covariance), offsets.T).T)
        at_zero, each = at_zero + distance[0] / 2, [*each, distance[1:]]
    distances = np.concatenate(each)
    if (p_value := float(np.mean(distances > at_zero))) < _TAIL:
        p_value = _far_tail(distances, at_zero, k)
    return Contour(k, at_zero * k / distances.mean(), p_value)
