"""The log density, log cdf and quantiles of Student's t, quickly where nu differs between rows.

SciPy's cdf takes dozens of times as long as an exponential. For nu >= 1 and x >= 0, write

    P(T > x) = (1 + x^2 / nu)^(-nu / 2) R(x, nu).

R is like Mills' ratio: it varies slowly, and has limits as x or nu grows without bound. So a change
of variables takes all x and nu to a square, on which one polynomial gives the tail to a relative
error of 1e-10.
"""

import functools
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.numerics.incomplete import differenced, log_beta_lower
from distreg.families.numerics.interpolation import Piecewise, Polynomial, expansion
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
from distreg.kernels.functions import horner

_UNDERFLOW = 1e-280
# With fewer values than this, SciPy is quicker than the many calls of a polynomial.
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
_SERIES_SLOPE, _SHIFT = np.multiply(_SERIES, np.arange(13, 0, -2)), 5


def _nu_to_side(root: Any) -> Any:
    """Map sqrt(nu), from 1 to infinity, onto 1 to -1."""
    return 2 * _MIDDLE_ROOT / (root + (_MIDDLE_ROOT - 1)) - 1


def _nu_from_side(side: Array) -> Array:
    return (1 + _MIDDLE_ROOT * (1 - side) / (1 + side)) ** 2


def _to_square(nu: Any, x: Any) -> tuple[Array, Array, Array]:
    """Return the two coordinates, and a factor by which R is nearly level in x.

    The first coordinate is v / (v + a constant), stretched to run from -1 to 1. Here
    v = x / sqrt(1 + x^2 / nu), which tends to x as nu grows, and to sqrt(nu) as x does.
    """
    root, v = np.sqrt(nu), x / np.sqrt(1 + x * x / nu)
    factor = v + _MIDDLE_X
    return v / factor * (2 + 2 * _MIDDLE_X / root) - 1, _nu_to_side(root), factor


def _from_square(across: Array, side: Array) -> tuple[Array, Array]:
    nu = _nu_from_side(side)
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
        return np.exp(_exact_upper(nu, x) + nu / 2 * np.log1p(x * x / nu)) * _to_square(nu, x)[2]

    return Polynomial(expansion(exact, _TAIL_SIZES))


def _log_ratio(nu: Any, x: Any) -> Array:
    *square, factor = _to_square(nu, x)
    return np.log(_ratio()(*square) / factor)


@functools.cache
def _ratio_slope() -> Polynomial:
    """Return the derivative of log R in log nu with x^2 / nu held, on the square.

    With x held instead, it would not be smooth in the corner where x and nu are both infinite.
    """

    def difference(*square: Array) -> Array:
        nu, x = _from_square(*square)
        above, below = (_log_ratio(nu * np.exp(h), x * np.exp(h / 2)) for h in (_STEP, -_STEP))
        return (above - below) / (2 * _STEP)

    return Polynomial(expansion(difference, _SLOPE_SIZES))


def _upper(nu: Any, x: Any) -> Any:
    """Return log P(T > x) for x >= 0."""
    if np.broadcast(nu, x).size < _FEWEST:
        return _exact_upper(nu, x)
    result = _log_ratio(nu, x) - nu / 2 * np.log1p(x * x / nu)
    return patch(result, ~np.isfinite(result) | (nu < 1), _exact_upper, nu, x)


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
    slope = _ratio_slope()(*_to_square(nu, np.abs(z))[:2]) / nu - np.log1p(z * z / nu) / 2
    if (right := z > 0).any():
        slope = np.where(right, (1 - np.exp(-log_cdf)) * slope, slope)
    # That is the derivative as z grows with sqrt(nu). Take out the part that is due to z.
    slope -= by_z * z / (2 * nu)
    return patch(slope, ~np.isfinite(slope) | (nu < 1), _exact_slope, nu, z)


def _log_gamma_ratio(a: Any) -> Any:
    """Return log(gamma(a + 1/2) / gamma(a) / sqrt(a)), by its series at a larger a.

    The recurrence of the gamma function leads back from there. That takes one log in all, where two
    log gammas take four.
    """
    if a.size < _FEWEST:
        return log_rising.function(a, np.asarray(0.5))
    inverse, product = 1 / (a + _SHIFT), np.sqrt(1 + _SHIFT / a)
    for k in range(_SHIFT):
        product /= 1 + 0.5 / (a + k)
    return inverse * horner(_SERIES, inverse * inverse) + np.log(product)


def _log_gamma_ratio_slope(a: Any) -> Any:
    if a.size < _FEWEST:
        return log_rising_slope(a, np.asarray(0.5))
    inverse = 1 / (a + _SHIFT)
    total = -inverse * (inverse * horner(_SERIES_SLOPE, inverse * inverse) + _SHIFT / 2 / a)
    for k in range(_SHIFT):
        total += 0.5 / ((a + k) * (a + (k + 0.5)))
    return total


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
