"""Logs of the incomplete gamma and beta functions and of Student's cdf, without underflow.

Derivatives in the shape parameters have no closed form, and are central differences.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.families.quadrature import chunked, log_integral, patch
from distreg.families.response import Tensor
from distreg.families.stable import LOG_ROOT_2PI, log_rising
from distreg.kernels import Special
from distreg.kernels.functions import horner, sigmoid, softplus

_UNDERFLOW = 1e-280


def _difference(function: Callable[..., Any], position: int) -> Special:
    """Make the derivative of a function in a positive shape parameter."""

    def slope(*inputs: Any) -> Any:
        before, a, after = inputs[:position], inputs[position], inputs[position + 1 :]
        step = 2e-5 * a / np.sqrt(np.minimum(1 + a, 1e6))
        return (function(*before, a + step, *after) - function(*before, a - step, *after)) / (2 * step)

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


def _gamma_lower(a: Any, t: Any) -> Any:
    tail = special.gammainc(a, np.exp(t))
    other = lambda a, t: special.gammaincc(a, np.exp(t))  # noqa: E731
    result = _log_tail(tail, other, _gamma_terms, -1, a, t)
    return patch(result, t < -700, lambda a, t: a * t - special.gammaln(a + 1), a, t)


def _gamma_upper(a: Any, t: Any) -> Any:
    def series(a: Any, t: Any) -> Any:
        x = np.exp(t)
        return _gamma_terms(t, a)[0] - t + np.log1p((a - 1) / x * (1 + (a - 2) / x))

    far = t > np.log(a + 3) + 9
    tail = np.where(far, 0.5, special.gammaincc(a, np.exp(t)))
    result = _log_tail(tail, lambda a, t: special.gammainc(a, np.exp(t)), _gamma_terms, 1, a, t)
    return patch(result, far, series, a, t)


def _gamma_tail(function: Callable[..., Any], sign: int) -> Special:
    def partials(out: Tensor, a: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        hazard = pt.exp(a * t - pt.exp(t) - pt.gammaln(a) - out)
        # Far out, that exponent is the difference of two huge numbers.
        hazard = pt.switch((sign < 0) & (t > pt.log(a + 3) + 12), pt.exp(t) + 1 - a, hazard)
        return _difference(function, 0)(a, t), sign * hazard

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
    return _log_tail(_betainc(a, b, t), lambda a, b, t: _betainc(b, a, -t), _beta_terms, -1, a, b, t)


def _beta_hazard(out: Any, a: Any, b: Any, t: Any) -> Any:
    return np.exp(_beta_terms(t, a, b)[0] - out)


# log P(logit(X) <= t) for X ~ Beta(a, b), as a function of (a, b, t).
log_beta_lower = Special(
    _beta_lower,
    lambda out, *inputs: (
        _difference(_beta_lower, 0)(*inputs),
        _difference(_beta_lower, 1)(*inputs),
        Special(_beta_hazard)(out, *inputs),
    ),
)


def student_logpdf(z: Tensor, nu: Tensor) -> Tensor:
    """Return the log density of Student's standard t distribution."""
    return (log_rising(nu / 2, 0.5) - LOG_ROOT_2PI) - (nu + 1) / 2 * pt.log1p(z**2 * (1 / nu))


def _student_exact(nu: Any, x: Any) -> Any:
    tail = special.stdtr(nu, -x)
    far = lambda nu, x: _beta_lower(nu / 2, 0.5, np.log(nu) - 2 * np.log(x)) - np.log(2)  # noqa: E731
    return patch(np.log(tail), tail < _UNDERFLOW, far, nu, x)


_DEGREE = 32
_POINTS = np.polynomial.chebyshev.chebpts1(_DEGREE)
_TO_CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _DEGREE - 1))
_TO_POWERS = np.array(
    [np.pad(np.polynomial.chebyshev.cheb2poly(row), (0, _DEGREE - 1 - i)) for i, row in enumerate(np.eye(_DEGREE))]
)


def _student_upper(nu: Any, x: Any) -> Any:
    """Return log P(T > x) for x >= 0.

    Less its leading term, this is a smooth function of (x - c) / (x + c). Where many x share each
    nu, a polynomial through a few exact values is ten times faster than SciPy.
    """
    if np.broadcast(nu, x).size < max(8 * _DEGREE * nu.size, 1000) or not nu.min() >= 0.5:
        return _student_exact(nu, x)

    def leading(nu: Any, x: Any, c: Any) -> Any:
        return (1 - nu) / 2 * np.log1p(x * x * (1 / nu)) - np.log(x + c)

    c = np.sqrt(nu / (1 + nu / 25))
    at = c[..., None] * (1 + _POINTS) / (1 - _POINTS)
    exact = _student_exact(nu[..., None], at) - leading(nu[..., None], at, c[..., None])
    powers = np.moveaxis(exact @ _TO_CHEBYSHEV.T @ _TO_POWERS, -1, 0)
    result = horner(powers[::-1], 1 - 2 * c / (x + c)) + leading(nu, x, c)
    return patch(result, ~np.isfinite(result) | (nu > 200), _student_exact, nu, x)


def _student_lower(nu: Any, z: Any) -> Any:
    tail = _student_upper(nu, np.abs(z))
    return np.where(z > 0, np.log1p(-np.exp(tail)), tail)


# log P(T <= z) for Student's t, as a function of (nu, z).
log_student_cdf = Special(
    _student_lower,
    lambda out, nu, z: (
        _difference(_student_lower, 0)(nu, z),
        pt.exp(student_logpdf(z, nu) - out),
    ),
)
