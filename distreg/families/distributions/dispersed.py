"""Counts whose variance is proportional to their mean, as in glmmTMB, and the geometric."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.counts import NegativeBinomial, draw_poisson
from distreg.families.numerics import conway, numeric, series
from distreg.families.numerics.quadrature import chunked, patch, total
from distreg.families.numerics.stable import log, log_one_minus, note
from distreg.families.response import COUNT, Tensor
from distreg.kernels import Special
from distreg.kernels.functions import gammaln

# Above this level, a running sum of probabilities is too rough to give a quantile.
_TABLE_TOP = 1 - 1e-6
# With phi < 1, Consul's probabilities add up to 1, to twelve digits, if the variance is above this
# and the largest possible count above that. Otherwise these counts about the mean hold all.
_SMOOTH_VARIANCE, _DISTANT_END, _ABOUT_MEAN = 3.0, 60.0, np.arange(-24.0, 37)[:, None]
# Above this phi, a branching process takes too many generations to die out.
_SLOW_BRANCHING = 1e4


def _defaults(sample: Sample) -> list[Default]:
    """Centre the log of phi halfway from 0 to the log of the response's variance over its mean.

    Predictors explain some unknown part of that ratio.
    """
    ratio = 0.0 if sample.constant else math.log(sample.sd**2 / sample.mean)
    return [sample.log_mean(), Default(max(ratio, 0.0) / 2, 1.0, max(2.5, abs(ratio) / 2))]


class Geometric(Distribution):
    """Failures before the first success, by their mean."""

    name = "geometric"
    links = {"mu": "log"}
    support = COUNT

    def logpdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return pt.switch(y > 0, -y * pt.softplus(-log(mu)), 0.0) - pt.softplus(log(mu))

    def logcdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log_one_minus(self.logsf(y, mu))

    def logsf(self, y: Tensor, mu: Tensor) -> Tensor:
        return -(y + 1) * pt.softplus(-log(mu))

    def quantile(self, q: Array, mu: Array) -> Array:
        return np.maximum(np.ceil(-np.log1p(-q) / np.log1p(1 / mu)) - 1, 0)

    def mean(self, mu: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array) -> Array:
        return NegativeBinomial().mean_between(low, high, mu, np.ones(()))


class NegativeBinomial1(Distribution):
    """The negative binomial with mean mu and variance mu (1 + phi)."""

    name = "negative_binomial_1"
    links = {"mu": "log", "phi": "log"}
    support = COUNT

    def _alpha(self, mu: Tensor, phi: Tensor) -> Tensor:
        return note(pt.exp(log(mu) - log(phi)), log=log(mu) - log(phi))

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return NegativeBinomial().logpdf(y, mu, self._alpha(mu, phi))

    def logcdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return NegativeBinomial().logcdf(y, mu, self._alpha(mu, phi))

    def logsf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return NegativeBinomial().logsf(y, mu, self._alpha(mu, phi))

    def mean(self, mu: Array, phi: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array, phi: Array) -> Array:
        return NegativeBinomial().mean_between(low, high, mu, mu / phi)

    def random(self, rng: np.random.Generator, mu: Array, phi: Array) -> Array:
        return draw_poisson(rng, rng.gamma(mu / phi, phi))

    def defaults(self, sample: Sample) -> list[Default]:
        return _defaults(sample)


class _Summed(Distribution):
    """Counts whose probabilities need sums, and are written in NumPy with their scores."""

    links = {"mu": "log", "phi": "log"}
    support = COUNT

    def constants(self, mu: Array, phi: Array) -> Sequence[Array]:
        """Return all that does not depend on the count."""
        raise NotImplementedError

    def terms(self, score: bool, k: Array, *constants: Array) -> Sequence[Array]:
        """Return log P(k), for real k too, and if `score` its slopes in log mu and log phi."""
        raise NotImplementedError

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return _operation(self, 0)(y, log(mu), log(phi))

    def logcdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return _operation(self, -1)(y, log(mu), log(phi))

    def logsf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return _operation(self, 1)(y, log(mu), log(phi))

    def _from_table(self, q: Array, *constants: Array) -> Array:
        """Read quantiles off a running sum over the first counts. Beyond those give NaN."""
        cdf = np.exp(self.terms(False, series.STEPS, *constants)[0]).cumsum(axis=0)
        return np.where((cdf[-1] >= q) & (q < _TABLE_TOP), (cdf < q).sum(axis=0), np.nan)

    def quantile(self, q: Array, mu: Array, phi: Array) -> Array:
        y = chunked(self._from_table, q, *self.constants(mu, phi))
        return patch(y, np.isnan(y), super().quantile, q, mu, phi)

    def guess(self, mu: Array, phi: Array) -> Array:
        return mu

    def defaults(self, sample: Sample) -> list[Default]:
        return _defaults(sample)


@functools.cache
def _operation(d: _Summed, side: int) -> Any:
    """Make the log probability (side 0) or a log tail, as a function of (y, log mu, log phi)."""

    def run(score: bool, y: Array, log_mu: Array, log_phi: Array) -> Any:
        constants = d.constants(np.exp(log_mu), np.exp(log_phi))
        terms = functools.partial(d.terms, score)
        if side == 0:
            return terms(y, *constants)
        return chunked(functools.partial(series.log_tail, terms, side), y, *constants)

    both = Special(functools.partial(run, True), lambda _, *x: (None, *x[:2]), outputs=3)
    if side == 0:
        # Beside the constants, the scores cost nothing.
        return lambda *inputs: both(*inputs)[0]
    return Special(lambda *x: run(False, *x)[0], lambda _, *x: (None, *both(*x)[1:]))


class ComPoisson(_Summed):
    """Conway and Maxwell's counts, P(y) ∝ rate**y / y!**(1 / phi), by their exact mean."""

    name = "com_poisson"
    effort = 10.0

    def constants(self, mu: Array, phi: Array) -> list[Array]:
        return [mu, 1 / phi, *conway.solve(mu, 1 / phi)]

    def terms(self, score: bool, k: Array, *constants: Array) -> list[Array]:
        mu, nu, log_rate, log_total, variance, mean_factorial, slope = constants
        gap, factorial = k - mu, gammaln(k + 1)
        logs = gap * log_rate - nu * factorial - log_total
        if not score:
            return [logs]
        return [logs, gap * (mu / variance), nu * (factorial - mean_factorial - slope * gap)]

    def mean(self, mu: Array, phi: Array) -> Array:
        return np.where(np.isnan(phi), np.nan, mu)


class GeneralizedPoisson(_Summed):
    """Consul's counts, P(y) = theta (theta + lambda y)**(y - 1) exp(-theta - lambda y) / y!.

    theta = mu / sqrt(phi) and lambda = 1 - 1 / sqrt(phi) give the mean mu and the variance mu phi.
    With phi < 1, counts above 1 end where theta + lambda y reaches 0, and the probabilities are
    scaled to add up to 1. That moves the mean off mu if only a few counts are possible.
    """

    name = "generalized_poisson"

    def _consul(self, score: bool, k: Array, theta: Array, lam: Array) -> list[Array]:
        """Return `terms` before they are scaled."""
        rate = theta + lam * k
        base = np.where(rate > 0, rate, 1.0)
        logs = np.log(theta) + (k - 1) * np.log(base) - rate - gammaln(k + 1)
        logs = np.where((rate <= 0) & (k > 1), -np.inf, logs)
        if not score:
            return [logs]
        by_rate = (k - 1) / base - 1
        by_mu = 1 + theta * by_rate
        return [logs, by_mu, (k * (1 - lam) * by_rate - by_mu) / 2]

    def _totals(self, mu: Array, phi: Array) -> Array:
        """Stack the log of the sum of the unscaled terms, its two slopes, and the mean."""
        result = np.vstack([np.zeros((3, len(mu))), mu + 0 * phi])
        root = np.sqrt(phi)
        rows = (phi < 1) & ((mu * phi < _SMOOTH_VARIANCE) | (mu < _DISTANT_END * (1 - root)))
        if rows.any():
            mu, root = mu[rows], root[rows]
            k = np.maximum(np.floor(mu), -_ABOUT_MEAN[0]) + _ABOUT_MEAN
            result[:, rows] = total(*self._consul(True, k, mu / root, 1 - 1 / root), k)
        return result

    def constants(self, mu: Array, phi: Array) -> list[Array]:
        totals = chunked(self._totals, mu, phi)[:3] if (phi < 1).any() else np.zeros(3)
        return [mu / np.sqrt(phi), 1 - 1 / np.sqrt(phi), *totals]

    def terms(self, score: bool, k: Array, *constants: Array) -> list[Array]:
        unscaled = self._consul(score, k, *constants[:2])
        return [x - whole for x, whole in zip(unscaled, constants[2:], strict=False)]

    def mean(self, mu: Array, phi: Array) -> Array:
        return chunked(self._totals, mu, phi)[3]

    def random(self, rng: np.random.Generator, mu: Array, phi: Array) -> Array:
        def whole_family(mu: Array, root: Array) -> Array:
            """Count Poisson(theta) founders and their descendants, each with Poisson(lambda)."""
            count = born = draw_poisson(rng, mu / root)
            rows = np.arange(len(count))
            while len(rows := rows[born > 0]):
                born = draw_poisson(rng, born[born > 0] * (1 - 1 / root[rows]))
                count[rows] += born
            return count

        def inverted(mu: Array, phi: Array) -> Array:
            return self.quantile(numeric.uniform(rng, mu.shape), mu, phi)

        branching = (phi >= 1) & (phi < _SLOW_BRANCHING)
        y = patch(np.zeros(mu.shape), branching, whole_family, mu, np.sqrt(phi))
        return patch(y, ~branching, inverted, mu, phi)
