"""Tweedie's compound Poisson distribution: a Poisson number of gamma amounts, added up.

The density and the cdf are series over that number, j (Dunn and Smyth, 2005). Their terms form a
smooth bell, so where it is wide every few terms give the sum as well as all of them do.

With amounts of shape alpha = (2 - power) / (power - 1), the density's bell has its peak near
m = y^(2 - power) / (phi (2 - power)), and

    y f(y) = S(m, alpha) exp(-deviance / (2 phi)),
    S(m, alpha) = exp(-(1 + alpha) m) sum_j (m^(1 + alpha) alpha^alpha)^j / (j! gamma(j alpha)).

S is of moderate size however large m is. The sum and the exponential are not, and were they kept
apart until the end, their rounding could pass for a huge density and trap a sampler.
"""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import functools
import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.counts import draw_poisson
from distreg.families.distributions.positive import PRECISION_SPREAD
from distreg.families.numerics import numeric, quadrature
from distreg.families.numerics.incomplete import differenced, log_gamma_lower, log_gamma_upper
from distreg.families.numerics.stable import LOG_ROOT_2PI, expm1_ratio, log
from distreg.families.response import NON_NEGATIVE, Tensor
from distreg.kernels import Special
from distreg.kernels.functions import digamma, gammaln, log1mexp

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025))
# Beyond this m, Laplace's method gives log S to 1e-7, and rounding leaves the sum no better.
_FAR_PEAK = 1e7
# Beyond this m, the gamma distribution of the same mean and variance has the cdf to 3e-6, and so
# again to the rounding of the sum.
_GAMMA_PEAK = 1e9
# Beyond this, the first term of Stirling's series is exact to 1e-11.
_LARGE_SHAPE = 1e3
# Rows at zero do not use the series, and get an m that keeps it short.
_UNUSED_LOG_PEAK = -10.0


def _log_factorial(j: Array) -> Array:
    small = j.max(initial=0) < len(_LOG_FACTORIALS)
    return _LOG_FACTORIALS.take(j.astype(np.intp)) if small else gammaln(j + 1)


def _bell(w: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Return the peak and the width of the terms exp(j w) / j! / gamma(j alpha), and a stride."""
    peak = np.exp((w - alpha * np.log(alpha)) / (1 + alpha))
    width = np.sqrt(peak / (1 + alpha))
    return peak, width, np.maximum(np.floor((width - 1) / 1.2), 1)


def _near_series(log_m: Array, alpha: Array) -> Array:
    """Return log S and its derivatives in log m and alpha, from a few dozen terms at most."""
    distinct, which = np.unique(alpha, return_inverse=True)

    def gammas(j: Array, alpha: Array) -> list[Array]:
        shape = j * alpha
        return [_log_factorial(j) + gammaln(shape), -j * digamma(shape)]

    def terms(j: Array, w: Array, alpha: Array, which: Any) -> list[Array]:
        if len(distinct) * (most := j.max(initial=1)) < j.size / 2:
            at = j.astype(np.intp) + (which * int(most) - 1)
            divisor, slope = (x.take(at) for x in gammas(np.arange(most) + 1, distinct[:, None]))
        else:
            divisor, slope = gammas(j, alpha)
        return [j * w - divisor, j, slope]

    log_shape = log_m + np.log(alpha)
    w = log_m + alpha * log_shape
    m, width, stride = _bell(w, alpha)
    start = np.maximum(np.floor(m - 7.5 * width), 1)
    log_sum, count, slope = quadrature.log_sum(terms, start, stride, np.inf, w, alpha, which)
    value = log_sum + np.log(stride) - (1 + alpha) * m
    return np.array([value, (1 + alpha) * (count - m), count * (log_shape + 1) + slope - m])


def _far_series(log_m: Array, alpha: Array) -> Array:
    """Return the same by Laplace's method, whose error is of the order of 1 / m.

        log S = log(a / (2 pi (1 + alpha))) / 2 - s(a),

    where a = m alpha, and s(a) is the error of Stirling's formula for log gamma(a).
    """
    log_a = log_m + np.log(alpha)
    a = np.exp(log_a)
    stirling = (a - 0.5) * log_a - a + LOG_ROOT_2PI
    error = np.where(a > _LARGE_SHAPE, 1 / (12 * a), gammaln(a) - stirling)
    by_log_a = 0.5 + np.where(a > _LARGE_SHAPE, error, a * (log_a - digamma(a)) - 0.5)
    value = (log_a - np.log1p(alpha)) / 2 - LOG_ROOT_2PI - error
    return np.array([value, by_log_a, by_log_a / alpha - 0.5 / (1 + alpha)])


def _density_series(log_m: Array, alpha: Array) -> Array:
    far = log_m > math.log(_FAR_PEAK)
    result = _near_series(np.where(far, _UNUSED_LOG_PEAK, log_m), alpha)
    if far.any():
        result[:, far] = _far_series(log_m[far], alpha[far])
    return result


_log_series = Special(
    lambda *inputs: quadrature.chunked(_density_series, *inputs),
    lambda _, by_log_m, by_alpha, *inputs: (by_log_m, by_alpha),
    outputs=3,
)


def _tail_series(side: int, rate: Array, alpha: Array, x: Array) -> Array:
    """Return the log of a tail at x, in units of the amounts' scale, from the smaller tail."""
    result, upper = np.empty(len(x)), x > rate * alpha
    far = _bell(np.log(rate) + alpha * np.log(x), alpha)[0] > _GAMMA_PEAK
    if far.any():
        gamma = (log_gamma_upper if side > 0 else log_gamma_lower).function
        result[far] = gamma((rate * alpha / (1 + alpha))[far], np.log(x / (1 + alpha))[far])
    for small, rows in ((1, upper & ~far), (-1, ~upper & ~far)):
        amounts = (log_gamma_upper if small > 0 else log_gamma_lower).function

        def terms(
            j: Array, rate: Array, alpha: Array, x: Array, amounts: Any = amounts
        ) -> list[Array]:
            count = np.maximum(j, 1)
            return [
                count * np.log(rate)
                - rate
                - _log_factorial(count)
                + amounts(count * alpha, np.log(x))
            ]

        mine = rate[rows], alpha[rows], x[rows]
        peak, _, stride = _bell(np.log(mine[0]) + mine[1] * np.log(mine[2]), mine[1])
        start = np.ceil(peak)
        up = quadrature.log_sum(terms, start + stride, stride, np.inf, *mine)[0]
        down = quadrature.log_sum(terms, start, -stride, 1.0, *mine)[0]
        tail = np.logaddexp(up, down) + np.log(stride)
        tail = np.minimum(tail if small > 0 else np.logaddexp(tail, -mine[0]), 0.0)
        result[rows] = tail if small == side else log1mexp(tail)
    return result


def _tail(side: int) -> Special:
    function = functools.partial(quadrature.chunked, functools.partial(_tail_series, side))
    return Special(function, lambda _, *x: [differenced(function, i)(*x) for i in range(3)])


_log_lower, _log_upper = _tail(-1), _tail(1)


class Tweedie(Distribution):
    """Exact zeros and positive amounts, with mean mu and variance phi mu**power."""

    name = "tweedie"
    links = {"mu": "log", "phi": "log", "power": "logit_1_2"}
    precision_powers = {"phi": -1.0}
    support = NON_NEGATIVE
    atoms = (0.0,)
    effort = 12.0

    def _compound(self, y: Tensor, mu: Tensor, phi: Tensor, power: Tensor) -> tuple[Tensor, ...]:
        """Return the Poisson rate, each amount's shape, and y in units of their scale."""
        rate = pt.exp((2 - power) * log(mu) - (log(phi) + pt.log(2 - power)))
        log_scale = (power - 1) * log(mu) + (log(phi) + pt.log(power - 1))
        # Rows at zero do not use the series, and get a value that keeps it short.
        x = pt.switch(y > 0, y * pt.exp(-log_scale), 1e-10)
        return rate, (2 - power) / (power - 1), x

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor, power: Tensor) -> Tensor:
        rate, alpha, _ = self._compound(y, mu, phi, power)
        log_y = pt.log(pt.switch(y > 0, y, 1.0))
        log_size, ratio = (2 - power) * log_y - log(phi), log_y - log(mu)
        log_m = pt.switch(y > 0, log_size - pt.log(2 - power), _UNUSED_LOG_PEAK)
        # The usual form of the deviance divides by 2 - power and by power - 1.
        bend = expm1_ratio((power - 1) * ratio) - expm1_ratio((power - 2) * ratio)
        positive = _log_series(log_m, alpha)[0] - pt.exp(log_size) * ratio * bend - log_y
        return pt.switch(y > 0, positive, -rate)

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        rate, alpha, x = self._compound(y, *values)
        return pt.switch(y > 0, _log_lower(rate, alpha, x), -rate)

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        rate, alpha, x = self._compound(y, *values)
        return pt.switch(y > 0, _log_upper(rate, alpha, x), pt.log1mexp(-rate))

    def mean(self, mu: Array, phi: Array, power: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, *values: Array) -> Array:
        start = np.maximum(low, 0.0)
        positive = numeric.log_between(self, start, high, *values)
        share = np.exp(positive - numeric.log_between(self, low, high, *values))
        return np.where(share == 0, 0.0, share * numeric.mean_between(self, start, high, *values))

    def random(self, rng: np.random.Generator, mu: Array, phi: Array, power: Array) -> Array:
        count = draw_poisson(rng, mu ** (2 - power) / (phi * (2 - power)))
        return rng.gamma(count * (2 - power) / (power - 1), phi * (power - 1) * mu ** (power - 1))

    def defaults(self, sample: Sample) -> list[Default]:
        mean = sample.log_mean()
        phi = Default(2 * math.log(sample.sd) - 1.5 * mean.centre, 1.0, PRECISION_SPREAD)
        return [mean, phi, Default(0.0, 0.4, 1.25)]
