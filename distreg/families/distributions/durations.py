"""Distributions of times to an event."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.positive import PRECISION_SPREAD, Gamma
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import (
    LOG_ROOT_2PI,
    capped_exp,
    log,
    log_add,
    log_cloglog,
    log_ndtr,
    log_one_minus,
    over,
)
from distreg.families.response import NON_NEGATIVE, POSITIVE, Tensor


class Exponential(Distribution):
    """Times with a constant hazard, by their mean."""

    name = "exponential"
    links = {"mu": "log"}
    support = NON_NEGATIVE

    def logpdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return -over(y, mu) - log(mu)

    def logsf(self, y: Tensor, mu: Tensor) -> Tensor:
        return -over(y, mu)

    def quantile(self, q: Array, mu: Array) -> Array:
        return -mu * np.log1p(-q)

    def mean(self, mu: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array) -> Array:
        return Gamma().mean_between(low, high, mu, np.ones(()))


class _LogLinear(Distribution):
    """A distribution in which shape * log(y / mu) has no parameters."""

    links = {"mu": "log", "shape": "log"}
    support = POSITIVE

    def _z(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return shape * (pt.log(y) - log(mu))

    def guess(self, mu: Array, shape: Array) -> Array:
        return mu

    def defaults(self, sample: Sample) -> list[Default]:
        return [sample.log_mean(), Default(-math.log(sample.log_sd), 0.5, 2.5)]


class Weibull(_LogLinear):
    """Times whose hazard is a power of time; mu is the scale."""

    name = "weibull"

    def logpdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        z = self._z(y, mu, shape)
        return z - pt.exp(z) + log(shape) - pt.log(y)

    def logcdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return log_cloglog(self._z(y, mu, shape))

    def logsf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return -capped_exp(self._z(y, mu, shape))

    def quantile(self, q: Array, mu: Array, shape: Array) -> Array:
        return mu * (-np.log1p(-q)) ** (1 / shape)

    def mean(self, mu: Array, shape: Array) -> Array:
        return mu * special.gamma(1 + 1 / shape)

    def mean_between(self, low: Array, high: Array, mu: Array, shape: Array) -> Array:
        ends, order = [(np.maximum(x, 0) / mu) ** shape for x in (low, high)], 1 + 1 / shape
        share = numeric.log_between(Gamma(), ends[0], ends[1], order, order)
        return self.mean(mu, shape) * np.exp(
            share - numeric.log_between(self, low, high, mu, shape)
        )


class LogLogistic(_LogLinear):
    """Times whose log is logistic; mu is the median."""

    name = "loglogistic"

    def logpdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        z = self._z(y, mu, shape)
        return z - 2 * pt.softplus(z) + log(shape) - pt.log(y)

    def logcdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return -pt.softplus(-self._z(y, mu, shape))

    def logsf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return -pt.softplus(self._z(y, mu, shape))

    def quantile(self, q: Array, mu: Array, shape: Array) -> Array:
        return mu * np.exp(special.logit(q) / shape)

    def mean(self, mu: Array, shape: Array) -> Array:
        return np.where(shape <= 1, np.inf, mu / np.sinc(1 / shape))


class InverseGaussian(Distribution):
    """First-passage times, with mean mu and variance mu**3 / shape."""

    name = "inverse_gaussian"
    links = {"mu": "log", "shape": "log"}
    precision_powers = {"shape": 1.0}
    support = POSITIVE

    def _parts(self, y: Tensor, mu: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
        """Return the direct path's z, and the log probability of the reflected path."""
        root, ratio = pt.sqrt(shape / y), over(y, mu)
        return root * (ratio - 1), 2 * over(shape, mu) + log_ndtr(-root * (ratio + 1))

    def logpdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        misfit = shape * (over(y, mu) - 1) ** 2 * (0.5 / y)
        return 0.5 * log(shape) - (LOG_ROOT_2PI + 1.5 * pt.log(y)) - misfit

    def logcdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        z, reflected = self._parts(y, mu, shape)
        return log_add(log_ndtr(z), reflected)

    def logsf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        z, reflected = self._parts(y, mu, shape)
        return log_ndtr(-z) + log_one_minus(reflected - log_ndtr(-z))

    def mean(self, mu: Array, shape: Array) -> Array:
        return mu

    def random(self, rng: np.random.Generator, mu: Array, shape: Array) -> Array:
        return rng.wald(mu, shape)

    def defaults(self, sample: Sample) -> list[Default]:
        mean = sample.log_mean()
        return [mean, Default(mean.centre - 2 * math.log(sample.log_sd), 1.0, PRECISION_SPREAD)]
