"""The rate and the normalising constant of a Conway-Maxwell-Poisson distribution with a given mean.

P(k) = exp(k r - nu log k!) / Z is an exponential family in the log rate r, so the mean rises with
r, at the slope Var(Y). Newton's method finds r (Huang, 2017). The sums run over a window of counts
that is fixed beforehand, so the factorials are computed once. Where many rows share nu, a few of
them are solved and the rest interpolated.
"""

import itertools

import numpy as np

from distreg.arrays import Array
from distreg.families.numerics import series
from distreg.families.numerics.quadrature import chunked
from distreg.kernels.functions import gammaln

# The window holds all terms within exp(-_DEPTH) of the largest.
_DEPTH = 34.0
# Rows are summed in groups, by the least of these lengths that covers their window. In a longer
# window the terms change slowly, and Gauss-Legendre quadrature in log k follows the first few.
_LENGTHS = np.array([12, 20, 28, 40, 56, 80, 128, 176, 256])
# A window that is clear of zero holds a whole bell. This many even steps across it are under half
# an sd each, and give the sum as well as all the counts do.
_ACROSS_BELL = 40
_NODES, _WEIGHTS = (x[:, None] for x in np.polynomial.legendre.leggauss(56))
_LOG_FACTORIALS = gammaln(np.arange(1.0, _LENGTHS[-1] + 1))[:, None]
# The mean's error, in sd, at which one more Newton step is exact and the moments are good enough
# for a gradient that is to be differenced.
_TOLERANCE = 1e-9
# Enough for bisection alone to get there.
_MOST_STEPS = 60
# A group's NumPy calls cost as much as this many terms. A small one therefore joins the next.
_OVERHEAD = 8000
# The points of interpolation, the places of the results that grow as mu log mu, and the size that
# each result's last coefficients must be under. The last three serve only for the gradient.
_POINTS, _GROWING = np.polynomial.chebyshev.chebpts1(36), [1, 3]
_TO_CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, len(_POINTS) - 1))
_LAST_COEFFICIENTS = np.array([1e-11, 1e-11, 1e-9, 1e-9, 1e-9])
# So many elements are interpolated at a time, for their polynomials to stay in the cache.
_CACHED = 2**13


def _window(mu: Array, nu: Array) -> tuple[Array, Array]:
    """Return the least and the greatest count that matter.

    The log terms fall from near mu at least nu times as fast as a Poisson's, which Bernstein's
    inequality bounds, and no more slowly than those of a geometric with the same mean.
    """
    depth, centre = _DEPTH / nu, mu + 1
    by_poisson = centre + depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * centre)
    by_geometric = (_DEPTH + 3) / np.log1p(1 / mu)
    low = np.maximum(np.floor(mu - 1 - np.sqrt(2 * depth * centre)), 0)
    return low, np.ceil(np.minimum(by_poisson, by_geometric)) + 2


def _rule(low: Array, high: Array, length: int | None) -> tuple[Array, Array, Array | float]:
    """Return the points of a sum over the window, their log factorials and their log weights."""
    if length is not None:
        steps = np.arange(float(length))[:, None]
        if not low.any():
            return steps, _LOG_FACTORIALS[:length], 0.0
        stride = np.where(low > 0, np.maximum((high - low) / (length - 1), 1), 1)
        k = low + stride * steps
        return k, gammaln(k + 1), np.log(stride)
    first = low + series.HEAD - 1
    half = np.log(high / first) / 2
    far = first * np.exp(half * (1 + _NODES))
    k = np.vstack([low + series.STEPS, far])
    return (
        k,
        gammaln(k + 1),
        np.vstack([series.LOG_GREGORY + 0 * low, np.log(half * _WEIGHTS * far)]),
    )


def _first_guess(mu: Array, nu: Array) -> tuple[Array, Array, Array]:
    """Return a log rate near the right one, and bounds below and above it.

    The rate is E[Y^nu], which Jensen's inequality compares with mu^nu. It is least at nu = 0.
    """
    geometric, power = -np.log1p(1 / mu), nu * np.log(mu)
    least = np.where(nu < 1, geometric, np.maximum(power, geometric))
    most = np.where(nu < 1, power, nu * np.log(mu + 2))
    asymptotic = nu * np.log(mu + (nu - 1) / (2 * nu))
    sparse = geometric + np.minimum(nu, 2) * np.log1p(mu)
    guess = np.where(mu * np.minimum(nu, 1) > 1, asymptotic, sparse)
    return np.clip(guess, least, most), least, most


def _newton(mu: Array, nu: Array, k: Array, factorials: Array, log_weights: Array | float) -> Array:
    """Return `solve` for rows that share a rule. A step beyond the bounds bisects them."""
    rate, least, most = _first_guess(mu, nu)
    gap, fixed = k - mu, log_weights - nu * factorials
    for _ in range(_MOST_STEPS):
        weights = gap * rate
        weights += fixed
        peak = weights.max(axis=0)
        weights -= peak
        np.exp(weights, out=weights)
        mass, moment = weights.sum(axis=0), weights * gap
        excess = moment.sum(axis=0) / mass
        variance = np.einsum("ij,ij->j", moment, gap) / mass - excess**2
        # The log of the mean is the closer to linear in the log rate.
        step = -np.log1p(excess / mu) * (mu + excess) / np.maximum(variance, 1e-300)
        # Rounding in the log terms sets a floor under the error.
        tolerance = (_TOLERANCE + 1e-15 * np.abs(peak)) * np.sqrt(variance)
        if not (going := np.abs(excess) > tolerance + 1e-14 * mu).any():
            break
        least, most = np.where(excess < 0, rate, least), np.where(excess > 0, rate, most)
        inside = (rate + step >= least) & (rate + step <= most)
        rate = np.where(going, np.where(inside, rate + step, (least + most) / 2), rate)
    rate = np.where(going, np.nan, rate + np.where(np.abs(step) < 1e-3, step, 0.0))
    mean_factorial = (weights * factorials).sum(axis=0) / mass
    covariance = (moment * factorials).sum(axis=0) / mass - excess * mean_factorial
    slope = covariance / np.maximum(variance, 1e-300)
    return np.array([rate, peak + np.log(mass), variance, mean_factorial - slope * excess, slope])


def _exact(mu: Array, nu: Array) -> Array:
    """Return `solve` for flat arrays."""
    low, high = _window(mu, nu)
    result = np.full((5, len(mu)), np.nan)
    points = np.minimum(high - low + 1, np.where(low > 0, _ACROSS_BELL, np.inf))
    groups = np.where(np.isfinite(high), np.searchsorted(_LENGTHS, points), -1)
    present = np.unique(groups[groups >= 0])
    for group, following in itertools.zip_longest(present, present[1:], fillvalue=len(_LENGTHS)):
        rows, length = groups == group, _LENGTHS[group] if group < len(_LENGTHS) else None
        if following < len(_LENGTHS) and rows.sum() * (_LENGTHS[following] - length) < _OVERHEAD:
            groups[rows] = following
        else:
            result[:, rows] = _newton(mu[rows], nu[rows], *_rule(low[rows], high[rows], length))
    return result


def _interpolated(mu: Array, nu: Array) -> Array:
    """Return `solve` for mu of (draws, rows) and one nu a draw, by Chebyshev series in log mu.

    A draw whose series has not converged is solved row by row.
    """
    t = np.log(mu)
    least, most = t.min(axis=1, keepdims=True), t.max(axis=1, keepdims=True)
    middle, half = (most + least) / 2, np.maximum((most - least) / 2, 1e-3)
    at = np.exp(middle + half * _POINTS)
    known = chunked(_exact, at, nu)
    # Scaled like this, all five grow no faster than log mu.
    known[_GROWING] /= 1 + at
    known[2] = np.log(known[2])
    coefficients = known.transpose(1, 0, 2) @ _TO_CHEBYSHEV.T
    basis, double = np.empty((len(_POINTS), *mu.shape)), 2 * (t - middle) / half
    basis[0], basis[1] = 1.0, double / 2
    for j in range(2, len(basis)):
        np.multiply(double, basis[j - 1], out=basis[j])
        basis[j] -= basis[j - 2]
    result = (coefficients @ basis.transpose(1, 0, 2)).transpose(1, 0, 2)
    result[_GROWING] *= 1 + mu
    result[2] = np.exp(result[2])
    rough = ~(np.abs(coefficients[..., -2:]).max(axis=2) < _LAST_COEFFICIENTS).all(axis=1)
    if rough.any():
        result[:, rough] = chunked(_exact, mu[rough], nu[rough])
    return result


def solve(mu: Array, nu: Array) -> Array:
    """Stack r, log Z - mu r, Var(Y), E[log Y!] and the slope of log Y! on Y."""
    shape = np.broadcast_shapes(np.shape(mu), np.shape(nu))
    if (
        np.shape(nu)[-1:] not in ((), (1,))
        or not shape
        or shape[-1] < 2 * len(_POINTS)
        or 0 in shape
    ):
        return chunked(_exact, mu, nu)
    mu = np.broadcast_to(mu, shape).reshape(-1, shape[-1])
    nu = np.broadcast_to(nu, (*shape[:-1], 1)).reshape(-1, 1)
    step = max(_CACHED // shape[-1], 1)
    parts = [_interpolated(mu[i : i + step], nu[i : i + step]) for i in range(0, len(mu), step)]
    return np.concatenate(parts, axis=1).reshape(5, *shape)
