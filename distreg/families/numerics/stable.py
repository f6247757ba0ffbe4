"""Elementary expressions that keep their precision, and their gradient's, at the extremes.

A link leaves notes on the parameter that it makes: its logarithm and its complement in terms of
the linear predictor. `log` and `complement` read them, so that ``log(1 - mu)`` never rounds to
``log(0)`` and ``log(sigma)`` costs nothing.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.families.numerics.quadrature import patch
from distreg.families.response import Tensor
from distreg.kernels import Special
from distreg.kernels.functions import digamma, gammaln, horner

LOG_2 = math.log(2)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# Exponents are held below this where an overflow would turn an unused gradient into NaN.
MAX_EXPONENT = 300.0
# Log gammas of a precision cancel, and leave a rounding error that is 0.05 here and grows in
# proportion. It would make false modes, where a row's precision is free to be huge.
MOST_PRECISION = 1e13


def note(x: Tensor, **forms: Tensor) -> Tensor:
    """Record exact forms of functions of `x`, and return it."""
    vars(x.tag).update(forms)
    return x


def log(x: Tensor) -> Tensor:
    """Return log(x), straight from the linear predictor if `x` is a parameter."""
    return x.tag.log if hasattr(x.tag, "log") else pt.log(x)


def complement(p: Tensor) -> Tensor:
    """Return 1 - p, straight from the linear predictor if `p` is a parameter."""
    return p.tag.complement if hasattr(p.tag, "complement") else note(1 - p, log=pt.log1p(-p))


def logit(p: Tensor) -> Tensor:
    """Return log(p / (1 - p))."""
    return p.tag.logit if hasattr(p.tag, "logit") else log(p) - log(complement(p))


def over(x: Tensor, scale: Tensor) -> Tensor:
    """Return x / scale, in a form whose gradient does not square the scale."""
    return x * pt.exp(-scale.tag.log) if hasattr(scale.tag, "log") else x / scale


def if_computable(precision: Tensor, log_density: Tensor) -> Tensor:
    """Return a gamma, beta or Dirichlet log density, which is none beyond `MOST_PRECISION`."""
    return pt.switch(precision < MOST_PRECISION, log_density, -np.inf)


def xlog(k: Tensor, x: Tensor) -> Tensor:
    """Return k * log(x), which is 0 where k is."""
    if getattr(x.tag, "interior", False):
        return k * log(x)
    return pt.switch(pt.eq(k, 0), 0.0, k * log(x))


def log_trials(successes: Tensor, trials: Tensor, p: Tensor) -> Tensor:
    """Return the log probability of one sequence of trials."""
    if hasattr(p.tag, "logit"):
        return successes * logit(p) + trials * log(complement(p))
    return xlog(successes, p) + xlog(trials - successes, complement(p))


def log_one_minus(x: Tensor) -> Tensor:
    """Return log(1 - exp(x)) for a log probability, with a finite gradient at 0."""
    return pt.log1mexp(pt.minimum(x, -1e-300))


def capped_exp(x: Tensor) -> Tensor:
    """Return exp(x) for a cumulative hazard, short of overflow."""
    return pt.exp(pt.minimum(x, MAX_EXPONENT))


def log_cloglog(x: Tensor) -> Tensor:
    """Return log(1 - exp(-exp(x)))."""
    return pt.switch(x < -36.0, x, pt.log1mexp(-pt.exp(pt.clip(x, -37.0, 6.7))))


def _log_add(a: Any, b: Any) -> Any:
    """Do what `numpy.logaddexp` does, several times faster."""
    larger = np.maximum(a, b)
    return larger + np.log1p(np.exp(np.fmin(np.minimum(a, b) - larger, 0.0)))


# log(exp(a) + exp(b)).
log_add = Special(
    _log_add,
    lambda out, a, b: (pt.exp(a - out), pt.exp(b - out)),
    lambda a, b: pt.switch(a > b, a, b) + pt.softplus(pt.switch(a > b, b - a, a - b)),
)


def _log_ndtr(x: Tensor) -> Tensor:
    left, right = pt.switch(x < 0, x, 0.0) / math.sqrt(2), pt.switch(x < 0, 0.0, x) / math.sqrt(2)
    return pt.switch(x < 0, pt.log(pt.erfcx(-left) / 2) - left**2, pt.log1p(-pt.erfc(right) / 2))


def _normal_hazard(out: Any, x: Any) -> Any:
    far = lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))  # noqa: E731
    return patch(np.exp(-0.5 * x * x - LOG_ROOT_2PI - out), x < -100, far, x)


# The log of the standard normal cdf.
log_ndtr = Special(special.log_ndtr, lambda out, x: [Special(_normal_hazard)(out, x)], _log_ndtr)


def _ratio(function: Any, native: Any, derivative: Any, series: tuple[float, ...]) -> Special:
    """Make the operation f(x) / x, given its power series (highest power first) near zero."""
    slope_series = np.polyder(series)

    def value(x: Any) -> Any:
        return patch(function(x) / x, x == 0, np.ones_like, x)

    def slope(out: Any, x: Any) -> Any:
        near = lambda x: horner(slope_series, x)  # noqa: E731
        return patch((derivative(x) - out) / x, np.abs(x) < 1e-4, near, x)

    def symbolic(x: Tensor) -> Tensor:
        small = pt.abs(x) < 1e-4
        safe = pt.switch(small, 1.0, x)
        near = sum(c * x**i for i, c in enumerate(series[-2::-1], 1)) + series[-1]
        return pt.switch(small, near, native(safe) / safe)

    return Special(value, lambda out, x: [Special(slope)(out, x)], symbolic)


# expm1(x) / x and log1p(x) / x.
expm1_ratio = _ratio(np.expm1, pt.expm1, np.exp, (1 / 24, 1 / 6, 1 / 2, 1.0))
log1p_ratio = _ratio(np.log1p, pt.log1p, lambda x: 1 / (1 + x), (-1 / 4, 1 / 3, -1 / 2, 1.0))

# Beyond this, differences of log gamma lose more digits than Stirling's series does.
_LARGE = 1e3
# A table of sums is made for at least so many rows, if it is shorter than they are.
_FEWEST_TABULATED = 50


def _tabulated(term: Any) -> Any:
    """Give a quicker way to f(a, k), which is the sum of ``term(a, j)`` over 0 < j < k.

    Where `a` is the same in all rows, one running sum has it for every count k.
    """

    def decorate(function: Any) -> Any:
        def run(a: Any, k: Any) -> Any:
            many = k.ndim == 1 and len(k) >= _FEWEST_TABULATED
            if many and a.shape[-1:] == (1,) and k.min() >= 0 and (most := k.max()) < len(k):
                counts = k.astype(np.intp)
                if (counts == k).all():
                    table = np.zeros((*a.shape[:-1], int(most) + 1))
                    np.cumsum(term(a, np.arange(1, most)), axis=-1, out=table[..., 2:])
                    return table.take(counts, axis=-1)
            return function(a, k)

        return run

    return decorate


def _rising_series(a: Any, k: Any, log1p: Any = np.log1p) -> Any:
    return (a + k - 0.5) * log1p(k / a) - k - k / a / (a + k) / 12


@_tabulated(lambda a, j: np.log1p(j / a))
def _rising(a: Any, k: Any) -> Any:
    direct = gammaln(a + k) - (gammaln(a) + k * np.log(a))
    return patch(direct, a > _LARGE, _rising_series, a, k)


@_tabulated(lambda a, j: -j / a / (a + j))
def log_rising_slope(a: Any, k: Any) -> Any:
    """Return the derivative of `log_rising` in a, on arrays."""

    def series(a: Any, k: Any) -> Any:
        return np.log1p(k / a) - k / a + k / a / (a + k) * (0.5 + (1 / a + 1 / (a + k)) / 12)

    return patch(digamma(a + k) - (digamma(a) + k / a), a > _LARGE, series, a, k)


# log(gamma(a + k) / gamma(a) / a**k), which tends to 0 as a grows. The count k is data.
log_rising = Special(
    _rising,
    lambda _, a, k: (Special(log_rising_slope)(a, k), None),
    lambda a, k: pt.switch(
        a > _LARGE,
        _rising_series(a, k, pt.log1p),
        pt.gammaln(a + k) - pt.gammaln(a) - k * pt.log(a),
    ),
)
