"""The standardised log of a gamma variable, smoothly through its normal limit (Prentice, 1974).

W is such that exp(nu W) / nu^2 is Gamma(1 / nu^2, 1). Its log density is

    -log(2 pi) / 2 - s(1 / nu^2) - (exp(nu w) - 1 - nu w) / nu^2,

where s(a) is the error of Stirling's formula for log gamma(a). At nu = 0 it is standard normal, and
-W is the same with -nu.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.numerics.incomplete import log_gamma_lower, log_gamma_upper
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import LOG_ROOT_2PI, MAX_EXPONENT, capped_exp, expm1_ratio
from distreg.families.response import Tensor
from distreg.kernels import Special

# Power series, highest power first, and the arguments below which each is exact to rounding:
# (exp(x) - 1 - x) / x^2 in x, and a s(a) in 1 / a^2.
_REMAINDER, _SMALL_X = tuple(1 / math.factorial(k) for k in range(8, 1, -1)), 0.03
_STIRLING, _SMALL_NU = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12), 0.25
# The first two coefficients of Temme's (1979) expansion of the incomplete gamma function, as series
# in his eta. Within these limits of nu and eta, what they leave out is 1e-11 of a tail.
_TEMME_0 = (-139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3)
_TEMME_1 = (-77 / 77760, 1 / 378, -1 / 288, -1 / 540)
_TEMME_NU, _TEMME_ETA = 0.02, 0.1
# Below this nu, three terms of the Cornish-Fisher series beat SciPy's inverse.
_CORNISH_FISHER_NU = 3e-3
# Balances rounding against truncation in a central difference.
_STEP = 1e-5
# Below this log tail, the hazard is the slope of the log density, to eight digits.
_FAR_TAIL = -1e8


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _half_deviance(nu: Any, w: Any, xp: Any) -> Any:
    """Return (exp(nu w) - 1 - nu w) / nu^2, in NumPy or PyTensor."""
    x = xp.minimum(nu * w, MAX_EXPONENT)
    small = xp.abs(x) < _SMALL_X
    near, far = xp.where(small, x, 0.0), xp.where(small, 1.0, x)
    return w**2 * xp.where(small, _polynomial(_REMAINDER, near), (xp.expm1(far) - far) / far**2)


def logpdf(nu: Tensor, w: Tensor) -> Tensor:
    """Return the log density of W."""
    small = pt.abs(nu) < _SMALL_NU
    a = 1 / pt.switch(small, 1.0, nu**2)
    direct = pt.gammaln(a) - (a - 0.5) * pt.log(a) + a - LOG_ROOT_2PI
    stirling = pt.switch(small, nu**2 * _polynomial(_STIRLING, (nu**2) ** 2), direct)
    return -(LOG_ROOT_2PI + stirling) - _half_deviance(nu, w, pt)


def _nearly_normal_upper(nu: Array, w: Array) -> Array:
    """Return log(Phi(-r) + phi(r) nu (c0 + c1 nu^2)), where r is the signed root deviance."""
    r = np.sign(w) * np.sqrt(2 * _half_deviance(nu, w, np))
    shift = nu * (_polynomial(_TEMME_0, nu * r) + nu**2 * _polynomial(_TEMME_1, nu * r))
    hazard = math.sqrt(2 / math.pi) / special.erfcx(r / math.sqrt(2))
    return special.log_ndtr(-r) + np.log1p(hazard * shift)


def _upper(nu: Array, w: Array) -> Array:
    x = np.minimum(nu * w, MAX_EXPONENT)
    near = (np.abs(nu) < _TEMME_NU) & (np.abs(x) < _TEMME_ETA)
    result = patch(np.full(x.shape, np.nan), near, _nearly_normal_upper, nu, w)
    a, t = nu**-2.0, x - 2 * np.log(np.abs(nu))
    result = patch(result, ~near & (nu > 0), log_gamma_upper.function, a, t)
    return patch(result, ~near & (nu < 0), log_gamma_lower.function, a, t)


def _upper_by_nu(nu: Array, w: Array) -> Array:
    step = _STEP / np.maximum(np.abs(w), 1)
    return (_upper(nu + step, w) - _upper(nu - step, w)) / (2 * step)


def _upper_partials(out: Tensor, nu: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    far = w * expm1_ratio(pt.minimum(nu * w, MAX_EXPONENT))
    hazard = pt.switch(out < _FAR_TAIL, far, capped_exp(logpdf(nu, w) - out))
    return Special(_upper_by_nu)(nu, w), -hazard


# log P(W > w), as a function of (nu, w).
logsf = Special(_upper, _upper_partials)


def quantile(nu: Array, q: Array) -> Array:
    """Return a quantile of W."""

    def of_gamma(sign: int, nu: Array, q: Array) -> Array:
        a = nu**-2.0
        inverse = special.gammaincinv if sign > 0 else special.gammainccinv
        # Under a small shape the gamma's quantile underflows, where its cdf is just a power.
        power = ((np.log(q) if sign > 0 else np.log1p(-q)) + special.gammaln(a + 1)) / a
        return np.where(power < -40, power - np.log(a), np.log(inverse(a, q) / a)) / nu

    z = special.ndtri(q)
    series = z - nu * (z**2 + 2) / 6 + nu**2 * (z**3 + 5 * z) / 36
    w = np.where(np.isinf(z), z, series)
    w = patch(w, nu > _CORNISH_FISHER_NU, lambda *x: of_gamma(1, *x), nu, q)
    return patch(w, nu < -_CORNISH_FISHER_NU, lambda *x: of_gamma(-1, *x), nu, q)
