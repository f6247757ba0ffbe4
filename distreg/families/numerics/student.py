"""The log density, log cdf and quantiles of Student's t, quickly where nu differs between rows.

SciPy's cdf takes dozens of times as long as an exponential. For nu >= 1 and x >= 0, write

    P(T > x) = (1 + x^2 / nu)^(-nu / 2) R(x, nu).

R is like Mills' ratio: it varies slowly, and has limits as x or nu grows without bound. So a change
of variables takes all x and nu to a square, on which one polynomial gives the tail to a relative
error of 1e-10. Short polynomials on tiles of the square then stand in for that long one.
"""

import functools
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.numerics.incomplete import differenced, log_beta_lower
from distreg.families.numerics.interpolation import Piecewise, Polynomial, Tiled, expansion
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import (
    LOG_2,
    LOG_ROOT_2PI,
    capped_exp,
    log_rising,
    log_rising_slope,
)
from distreg.families.response import Tensor
from distreg.kernels import Special
from distreg.kernels.compiling import compiled
from distreg.kernels.functions import flat_call

_UNDERFLOW = 1e-280
# With fewer values than this, SciPy is quick enough, and spares the loading of numba.
_FEWEST = 500
# The middle of the square is near these values of x and of sqrt(nu) - 1. Of the round numbers, they
# need the least degrees.
_MIDDLE_X, _MIDDLE_ROOT = 4.0, 2.0
# The numbers of coefficients in x and in nu. The derivative in nu is good to 1e-8 with fewer.
_TAIL_SIZES, _SLOPE_SIZES = (16, 20), (12, 16)
# Of log nu, in a central difference. It balances rounding against truncation.
_STEP = 1e-5
# Quantiles are interpolated in the normal score and log nu, to this relative error, if there are
# enough of them to repay the making of some cells.
_QUANTILE_WIDTHS, _QUANTILE_SIZES, _QUANTILE_TOLERANCE = (1.0, 1.0), (16, 16), 1e-10
_FEWEST_QUANTILES, _NEAR_MEDIAN = 20_000, 1e-5
# The asymptotic series of the density's constant, in odd powers of 1 / a from the highest, and that
# of minus its derivative. From a = 5 on, it is exact to 1e-12.
_SERIES = (-5461 / 425984, 691 / 180224, -31 / 18432, 17 / 14336, -1 / 640, 1 / 192, -1 / 8)
_SERIES_SLOPE = tuple(x * power for x, power in zip(_SERIES, range(13, 0, -2), strict=True))
_SHIFT = 5


@compiled
def _to_square(nu: Array, x: Array) -> tuple[Array, Array, Array]:
    """Return the two coordinates, and a factor by which R is nearly level in x.

    The first coordinate is v / (v + a constant), stretched to run from -1 to 1. Here
    v = x / sqrt(1 + x^2 / nu), which tends to x as nu grows, and to sqrt(nu) as x does. The second
    runs from 1 to -1 as nu does from 1 to infinity.
    """
    across, side, factor = np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    for n in range(len(x)):
        root, v = np.sqrt(nu[n]), x[n] / np.sqrt(1 + x[n] * x[n] / nu[n])
        factor[n] = v + _MIDDLE_X
        # Rounding must not carry a huge x off the square.
        across[n] = min(v / (v + _MIDDLE_X) * (2 + 2 * _MIDDLE_X / root) - 1, 1.0)
        side[n] = 2 * _MIDDLE_ROOT / (root + (_MIDDLE_ROOT - 1)) - 1
    return across, side, factor


def _from_square(across: Array, side: Array) -> tuple[Array, Array]:
    nu = (1 + _MIDDLE_ROOT * (1 - side) / (1 + side)) ** 2
    v = _MIDDLE_X * (1 + across) / (1 - across + 2 * _MIDDLE_X / np.sqrt(nu))
    return nu, v / np.sqrt(1 - v * v / nu)


def _exact_upper(nu: Any, x: Any) -> Any:
    def far(nu: Any, x: Any) -> Any:
        return log_beta_lower.function(nu / 2, 0.5, np.log(nu) - 2 * np.log(x)) - LOG_2

    tail = special.stdtr(nu, -x)
    return patch(np.log(tail), tail < _UNDERFLOW, far, nu, x)


@functools.cache
def _ratio() -> Polynomial:
    """Return R times the factor that levels it, on the square."""

    def exact(*square: Array) -> Array:
        nu, x = _from_square(*square)
        factor = flat_call(_to_square, nu, x)[2]
        return np.exp(_exact_upper(nu, x) + nu / 2 * np.log1p(x * x / nu)) * factor

    return Polynomial(expansion(exact, _TAIL_SIZES))


@functools.cache
def _tiled_ratio() -> Tiled:
    # Tiles have points so near the corner that the exact formula would lose its digits there.
    return Tiled(_ratio())


def _log_ratio(ratio: Polynomial | Tiled, nu: Any, x: Any) -> Array:
    across, side, factor = flat_call(_to_square, nu, x)
    return np.log(ratio(across, side) / factor)


@functools.cache
def _ratio_slope() -> Tiled:
    """Return the derivative of log R in log nu with x^2 / nu held, on the square.

    With x held instead, it would not be smooth in the corner where x and nu are both infinite.
    """

    def difference(*square: Array) -> Array:
        nu, x = _from_square(*square)
        above, below = (
            _log_ratio(_ratio(), nu * np.exp(h), x * np.exp(h / 2)) for h in (_STEP, -_STEP)
        )
        return (above - below) / (2 * _STEP)

    return Tiled(Polynomial(expansion(difference, _SLOPE_SIZES)))


def _upper(nu: Any, x: Any) -> Any:
    """Return log P(T > x) for x >= 0."""
    if np.broadcast(nu, x).size < _FEWEST:
        return _exact_upper(nu, x)
    result = _log_ratio(_tiled_ratio(), nu, x) - nu / 2 * np.log1p(x * x / nu)
    return patch(result, ~np.isfinite(result), _exact_upper, nu, x)


def _lower(nu: Any, z: Any) -> Any:
    tail, right = _upper(nu, np.abs(z)), z > 0
    if not right.any():
        return tail
    other = np.log1p(-np.exp(tail))
    return other if right.all() else np.where(right, other, tail)


_exact_slope = differenced(_lower, 0).function


def _lower_slope(log_cdf: Any, by_z: Any, nu: Any, z: Any) -> Any:
    """Return the derivative of the log cdf in nu, given that in z."""
    if np.broadcast(nu, z).size < _FEWEST:
        return _exact_slope(nu, z)
    across, side, _ = flat_call(_to_square, nu, np.abs(z))
    slope = _ratio_slope()(across, side) / nu - 0.5 * np.log1p(z * z / nu)
    if (right := z > 0).any():
        other = (1 - np.exp(-log_cdf)) * slope
        slope = other if right.all() else np.where(right, other, slope)
    # That is the derivative as z grows with sqrt(nu). Take out the part that is due to z.
    slope -= by_z * z / (2 * nu)
    return patch(slope, ~np.isfinite(slope), _exact_slope, nu, z)


@compiled
def _series_and_product(a: Array) -> tuple[Array, Array]:
    """Split log(gamma(a + 1/2) / gamma(a) / sqrt(a)) into a series and the log of a product.

    The series is at a larger a, from which the recurrence of the gamma function leads back. That
    takes one log in all, where two log gammas take four.
    """
    series, product = np.empty(len(a)), np.empty(len(a))
    for n in range(len(a)):
        inverse, total, steps = 1 / (a[n] + _SHIFT), 0.0, np.sqrt(1 + _SHIFT / a[n])
        for k in range(len(_SERIES)):
            total = total * (inverse * inverse) + _SERIES[k]
        for k in range(_SHIFT):
            steps *= (a[n] + k) / (a[n] + (k + 0.5))
        series[n], product[n] = inverse * total, steps
    return series, product


@compiled
def _series_slope(a: Array) -> tuple[Array]:
    """Return the derivative of what `_series_and_product` splits."""
    slope = np.empty(len(a))
    for n in range(len(a)):
        inverse, total = 1 / (a[n] + _SHIFT), 0.0
        for k in range(len(_SERIES_SLOPE)):
            total = total * (inverse * inverse) + _SERIES_SLOPE[k]
        total = -inverse * (inverse * total + _SHIFT / 2 / a[n])
        for k in range(_SHIFT):
            total += 0.5 / ((a[n] + k) * (a[n] + (k + 0.5)))
        slope[n] = total
    return (slope,)


def _repays_a_loop(a: Any) -> bool:
    """Say whether there are many values, and not only one for each draw, which all rows share."""
    return a.size >= _FEWEST and a.shape[-1] > 1


def _log_gamma_ratio(a: Any) -> Any:
    if not _repays_a_loop(a):
        return log_rising.function(a, np.asarray(0.5))
    series, product = flat_call(_series_and_product, a)
    return series + np.log(product)


def _log_gamma_ratio_slope(a: Any) -> Any:
    if not _repays_a_loop(a):
        return log_rising_slope(a, np.asarray(0.5))
    return flat_call(_series_slope, a)[0]


# log(gamma(a + 1/2) / gamma(a) / sqrt(a)), the density's constant at nu = 2 a.
log_half_rising = Special(
    _log_gamma_ratio,
    lambda _, a: [Special(_log_gamma_ratio_slope)(a)],
    lambda a: log_rising.native(a, 0.5),  # type: ignore[misc]
)


def student_logpdf(z: Tensor, nu: Tensor) -> Tensor:
    """Return the log density of Student's standard t distribution."""
    return (log_half_rising(nu / 2) - LOG_ROOT_2PI) - (nu + 1) / 2 * pt.log1p(z**2 * (1 / nu))


def _partials(log_cdf: Tensor, nu: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    by_z = capped_exp(student_logpdf(z, nu) - log_cdf)
    return Special(_lower_slope)(log_cdf, by_z, nu, z), by_z


# log P(T <= z) for Student's t, as a function of (nu, z).
log_student_cdf = Special(_lower, _partials)


def _exact_quantile(q: Array, nu: Array) -> Array:
    return np.where(q == 0, -np.inf, special.stdtrit(nu, q))


def _log_stretch(score: Array, log_nu: Array) -> Array:
    """Return the log of a quantile over the normal's, where that is `score`, which is negative."""
    return np.log(special.stdtrit(np.exp(log_nu), special.ndtr(score)) / score)


_stretch = Piecewise(_log_stretch, _QUANTILE_WIDTHS, _QUANTILE_SIZES, _QUANTILE_TOLERANCE)


def student_quantile(q: Array, nu: Array) -> Array:
    """Return a quantile of Student's standard t distribution."""
    if np.broadcast(q, nu).size < _FEWEST_QUANTILES:
        return _exact_quantile(q, nu)
    score = special.ndtri(q)
    # The stretch is even, and so level at the median, where it cannot be found by division.
    result = score * np.exp(_stretch(-np.maximum(np.abs(score), _NEAR_MEDIAN), np.log(nu)))
    return patch(result, ~np.isfinite(result), _exact_quantile, q, nu)
