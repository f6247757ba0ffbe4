"""Tweedie's compound Poisson distribution: a Poisson number of gamma amounts, added up.

The density and the cdf are series over that number, j (Dunn and Smyth, 2005). Their terms form a
smooth bell, so where it is wide every few terms give the sum as well as all of them do.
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
from distreg.families.numerics.stable import log
from distreg.families.response import NON_NEGATIVE, Tensor
from distreg.kernels import Special
from distreg.kernels.functions import digamma, gammaln, log1mexp

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025))


def _log_factorial(j: Array) -> Array:
    small = j.max(initial=0) < len(_LOG_FACTORIALS)
    return _LOG_FACTORIALS.take(j.astype(np.intp)) if small else gammaln(j + 1)


def _bell(w: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Return the peak and the width of the terms exp(j w) / j! / gamma(j alpha), and a stride."""
    peak = np.exp((w - alpha * np.log(alpha)) / (1 + alpha))
    width = np.sqrt(peak / (1 + alpha))
    return peak, width, np.maximum(np.floor((width - 1) / 1.2), 1)


def _density_series(w: Array, alpha: Array) -> Array:
    """Return the log of the sum of those terms, and its derivatives."""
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

    peak, width, stride = _bell(w, alpha)
    start = np.maximum(np.floor(peak - 7.5 * width), 1)
    result = quadrature.log_sum(terms, start, stride, np.inf, w, alpha, which)
    result[0] += np.log(stride)
    return result


_log_series = Special(
    lambda *inputs: quadrature.chunked(_density_series, *inputs),
    lambda _, by_w, by_alpha, *inputs: (by_w, by_alpha),
    outputs=3,
)


def _tail_series(side: int, rate: Array, alpha: Array, x: Array) -> Array:
    """Return the log of a tail at x, in units of the amounts' scale, from the smaller tail."""
    result = np.empty(len(x))
    for small, rows in ((1, x > rate * alpha), (-1, ~(x > rate * alpha))):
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

    def _compound(self, y: Tensor, mu: Tensor, phi: Tensor, power: Tensor) -> tuple[Tensor, ...]:
        """Return the Poisson rate, each amount's shape, and y in units of their scale."""
        rate = pt.exp((2 - power) * log(mu) - (log(phi) + pt.log(2 - power)))
        log_scale = (power - 1) * log(mu) + (log(phi) + pt.log(power - 1))
        # Rows at zero do not use the series, and get a value that keeps it short.
        x = pt.switch(y > 0, y * pt.exp(-log_scale), 1e-10)
        return rate, (2 - power) / (power - 1), x

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor, power: Tensor) -> Tensor:
        rate, alpha, x = self._compound(y, mu, phi, power)
        series = _log_series(pt.log(rate) + alpha * pt.log(x), alpha)[0]
        return pt.switch(y > 0, series - x - pt.log(y), 0.0) - rate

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
