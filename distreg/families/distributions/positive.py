"""Distributions of positive amounts and of proportions."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.numerics.incomplete import log_beta_lower, log_gamma_lower, log_gamma_upper
from distreg.families.numerics.stable import (
    LOG_ROOT_2PI,
    complement,
    if_computable,
    log,
    log_ndtr,
    logit,
    over,
)
from distreg.families.response import POSITIVE, UNIT, Tensor

# A precision is an inverse square of a scale, so its log ranges more widely.
PRECISION_SPREAD = 3.5


class Gamma(Distribution):
    """The gamma distribution, by its mean and shape."""

    name = "gamma"
    links = {"mu": "log", "shape": "log"}
    precision_powers = {"shape": 1.0}
    support = POSITIVE

    def logpdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        ratio = pt.log(y) - log(mu)
        constant = shape * log(shape) - pt.gammaln(shape)
        return if_computable(shape, shape * (ratio - pt.exp(ratio)) + constant - pt.log(y))

    def logcdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return log_gamma_lower(shape, pt.log(y) + log(shape) - log(mu))

    def logsf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return log_gamma_upper(shape, pt.log(y) + log(shape) - log(mu))

    def quantile(self, q: Array, mu: Array, shape: Array) -> Array:
        return mu / shape * special.gammaincinv(shape, q)

    def mean(self, mu: Array, shape: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array, shape: Array) -> Array:
        return numeric.mean_by_size_bias(self, low, high, (mu, shape), (mu + mu / shape, shape + 1))

    def random(self, rng: np.random.Generator, mu: Array, shape: Array) -> Array:
        return np.maximum(rng.gamma(shape, mu / shape), np.finfo(float).tiny)

    def defaults(self, sample: Sample) -> list[Default]:
        # The variance of log y is about 1 / shape + 1 / shape**2.
        variance = sample.log_sd**2
        shape = (1 + math.sqrt(1 + 4 * variance)) / (2 * variance)
        return [sample.log_mean(), Default(math.log(shape), 1.0, PRECISION_SPREAD)]


class Lognormal(Distribution):
    """The distribution whose log is normal with mean mu and sd sigma."""

    name = "lognormal"
    links = {"mu": "identity", "sigma": "log"}
    precision_powers = {"sigma": -0.5}
    support = POSITIVE
    log_locations = ("mu",)

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return -0.5 * over(pt.log(y) - mu, sigma) ** 2 - log(sigma) - (pt.log(y) + LOG_ROOT_2PI)

    def logcdf(self, y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return log_ndtr(over(pt.log(y) - mu, sigma))

    def logsf(self, y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return log_ndtr(over(mu - pt.log(y), sigma))

    def normal_score(self, y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return over(pt.log(y) - mu, sigma)

    def quantile(self, q: Array, mu: Array, sigma: Array) -> Array:
        return np.exp(mu + sigma * special.ndtri(q))

    def mean(self, mu: Array, sigma: Array) -> Array:
        return np.exp(mu + sigma**2 / 2)

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array) -> Array:
        return numeric.mean_by_size_bias(self, low, high, (mu, sigma), (mu + sigma**2, sigma))

    def defaults(self, sample: Sample) -> list[Default]:
        sd = sample.log_sd
        return [Default(sample.log().mean, sd, 2.5 * sd), Default(math.log(sd))]


class Beta(Distribution):
    """The beta distribution, with shapes mu phi and (1 - mu) phi."""

    name = "beta"
    links = {"mu": "logit", "phi": "log"}
    precision_powers = {"phi": 1.0}
    support = UNIT

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        a, b = mu * phi, complement(mu) * phi
        powers = a * pt.log(y) + b * pt.log1p(-y) - (pt.log(y) + pt.log1p(-y))
        return if_computable(phi, powers + pt.gammaln(phi) - pt.gammaln(a) - pt.gammaln(b))

    def logcdf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return log_beta_lower(mu * phi, complement(mu) * phi, logit(y))

    def logsf(self, y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        return log_beta_lower(complement(mu) * phi, mu * phi, -logit(y))

    def quantile(self, q: Array, mu: Array, phi: Array) -> Array:
        return special.betaincinv(mu * phi, (1 - mu) * phi, q)

    def mean(self, mu: Array, phi: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array, phi: Array) -> Array:
        biased = ((mu * phi + 1) / (phi + 1), phi + 1)
        return numeric.mean_by_size_bias(self, low, high, (mu, phi), biased)

    def random(self, rng: np.random.Generator, mu: Array, phi: Array) -> Array:
        tiny = np.finfo(float).tiny
        draws = rng.beta(np.maximum(mu * phi, tiny), np.maximum((1 - mu) * phi, tiny))
        # Small shapes give draws that round to 0 or 1, which the family itself would refuse.
        return np.clip(draws, tiny, np.nextafter(1, 0))

    def defaults(self, sample: Sample) -> list[Default]:
        mean = sample.mean if 0 < sample.mean < 1 else 0.5
        phi = 10.0 if sample.constant else max(mean * (1 - mean) / sample.sd**2 - 1, 0.5)
        return [Default(float(special.logit(mean))), Default(math.log(phi), 1.0, PRECISION_SPREAD)]
