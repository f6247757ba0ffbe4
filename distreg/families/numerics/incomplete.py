"""Logs of the incomplete gamma and beta functions and of related cdfs, without underflow.

Derivatives in the shape parameters have no closed form, and are central differences.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.families.numerics.quadrature import chunked, log_integral, patch
from distreg.families.numerics.stable import LOG_2, LOG_ROOT_2PI, capped_exp, log_ndtr
from distreg.families.response import Tensor
from distreg.kernels import Special
from distreg.kernels.functions import log1mexp, sigmoid, softplus

_UNDERFLOW = 1e-280


def differenced(function: Callable[..., Any], position: int) -> Special:
    """Make the derivative of a function in a positive shape parameter."""

    def slope(*inputs: Any) -> Any:
        before, a, after = inputs[:position], inputs[position], inputs[position + 1 :]
        step = 2e-5 * a / np.sqrt(np.minimum(1 + a, 1e6))
        return (function(*before, a + step, *after) - function(*before, a - step, *after)) / (
            2 * step
        )

    return Special(slope)


def _log_tail(
    tail: Any, other: Callable[..., Any], terms: Callable[..., Any], direction: int, *inputs: Any
) -> Any:
    """Take the log of SciPy's tail: by the other tail near 1, and by quadrature near 0."""

    def integral(*inputs: Any) -> Any:
        return log_integral(terms, inputs[-1], direction, *inputs[:-1])[0]

    result = patch(np.log(tail), tail > 0.999, lambda *x: np.log1p(-other(*x)), *inputs)
    far = (tail < _UNDERFLOW) & np.isfinite(inputs[-1])
    return patch(result, far, functools.partial(chunked, integral), *inputs)


def _gamma_terms(t: Any, a: Any) -> list[Any]:
    return [a * t - np.exp(t) - special.gammaln(a)]


def _gamma_start(a: Any, t: Any) -> Any:
    """Return the lower tail where exp(t) underflows."""
    return a * t - special.gammaln(a + 1)


def _gamma_lower(a: Any, t: Any) -> Any:
    tail = special.gammainc(a, np.exp(np.maximum(t, -700)))
    result = _log_tail(tail, lambda a, t: special.gammaincc(a, np.exp(t)), _gamma_terms, -1, a, t)
    return patch(result, t < -700, _gamma_start, a, t)


def _gamma_upper(a: Any, t: Any) -> Any:
    def near(a: Any, t: Any) -> Any:
        tail = special.gammaincc(a, np.exp(t))
        result = _log_tail(tail, lambda a, t: special.gammainc(a, np.exp(t)), _gamma_terms, 1, a, t)
        return patch(result, t < -700, lambda a, t: log1mexp(_gamma_start(a, t)), a, t)

    far = t > np.log(30 * (a + 10))
    if not far.any():
        return near(a, t)
    inverse, series = np.exp(-t), 0.0
    for k in range(8, 0, -1):
        series = (a - k) * inverse * (1 + series)
    result = np.where(t == np.inf, -t, _gamma_terms(t, a)[0] - t + np.log1p(series))
    return patch(result, ~far, near, a, t)


def _gamma_tail(function: Callable[..., Any], sign: int) -> Special:
    def partials(out: Tensor, a: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        hazard = pt.exp(a * t - pt.exp(t) - pt.gammaln(a) - out)
        if sign < 0:
            # Far out, that exponent is the difference of two huge numbers.
            hazard = pt.switch(t > pt.log(a + 3) + 12, pt.exp(t) + 1 - a, hazard)
        return differenced(function, 0)(a, t), sign * hazard

    return Special(function, partials)


# log P(X <= exp(t)) and log P(X > exp(t)) for X ~ Gamma(a, 1), as functions of (a, t).
log_gamma_lower = _gamma_tail(_gamma_lower, 1)
log_gamma_upper = _gamma_tail(_gamma_upper, -1)


def _beta_terms(t: Any, a: Any, b: Any) -> list[Any]:
    return [-a * softplus(-t) - b * softplus(t) - special.betaln(a, b)]


def _betainc(a: Any, b: Any, t: Any) -> Any:
    # Near 1, the argument is known precisely only through its complement.
    exact = lambda a, b, t: special.betaincc(b, a, sigmoid(-t))  # noqa: E731
    return patch(special.betainc(a, b, sigmoid(t)), t > 9, exact, a, b, t)


def _beta_lower(a: Any, b: Any, t: Any) -> Any:
    return _log_tail(
        _betainc(a, b, t), lambda a, b, t: _betainc(b, a, -t), _beta_terms, -1, a, b, t
    )


def _beta_hazard(out: Any, a: Any, b: Any, t: Any) -> Any:
    return np.exp(_beta_terms(t, a, b)[0] - out)


# log P(logit(X) <= t) for X ~ Beta(a, b), as a function of (a, b, t).
log_beta_lower = Special(
    _beta_lower,
    lambda out, *inputs: (
        differenced(_beta_lower, 0)(*inputs),
        differenced(_beta_lower, 1)(*inputs),
        Special(_beta_hazard)(out, *inputs),
    ),
)


def _skew_normal_terms(x: Any, alpha: Any) -> list[Any]:
    return [LOG_2 - LOG_ROOT_2PI - x * x / 2 + special.log_ndtr(alpha * x)]


def _skew_normal_lower(alpha: Any, x: Any) -> Any:
    def cdf(alpha: Any, x: Any) -> Any:
        normal = special.ndtr(x)
        tail = normal - 2 * special.owens_t(x, alpha)
        # In the light tail the two terms cancel, and a zero asks for quadrature.
        return np.where(tail < 1e-5 * normal, 0.0, tail)

    def other(alpha: Any, x: Any) -> Any:
        return special.ndtr(-x) + 2 * special.owens_t(x, alpha)

    return _log_tail(cdf(alpha, x), other, _skew_normal_terms, -1, alpha, x)


# The log cdf of the density 2 phi(x) Phi(alpha x), as a function of (alpha, x).
log_skew_normal_cdf = Special(
    _skew_normal_lower,
    lambda out, alpha, x: (
        -capped_exp(-(x**2) * (1 + alpha**2) / 2 - out) / (np.pi * (1 + alpha**2)),
        capped_exp(LOG_2 - LOG_ROOT_2PI - x**2 / 2 + log_ndtr(alpha * x) - out),
    ),
)
