"""Distributions on the whole real line."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import DEGREES_OF_FREEDOM, Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.numerics.incomplete import log_gamma_upper
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import LOG_2, LOG_ROOT_2PI, MAX_EXPONENT, log, log_ndtr, over
from distreg.families.numerics.student import log_student_cdf, student_logpdf, student_quantile
from distreg.families.response import Tensor

# The two terms of a power exponential's log density grow as 1 / nu. Below this their difference
# is lost, and could come out as a huge density that would trap a sampler.
_LEAST_POWER = 1e-6


class LocationScale(Distribution):
    """The distribution of mu + sigma Z. A subclass describes Z, given any further parameters."""

    links = {"mu": "identity", "sigma": "log"}
    shapes: tuple[Default, ...] = ()
    heavy_tailed = False
    precision_powers = {"sigma": -0.5}

    def z_logpdf(self, *arguments: Tensor) -> Tensor:
        """Return the log density of Z."""
        raise NotImplementedError

    def z_logcdf(self, *arguments: Tensor) -> Tensor:
        """Return log P(Z <= z)."""
        raise NotImplementedError

    def z_logsf(self, z: Tensor, *shapes: Tensor) -> Tensor:
        """Return log P(Z > z); by symmetry unless overridden."""
        return self.z_logcdf(-z, *shapes)

    def z_quantile(self, *arguments: Any) -> Array:
        """Return a quantile of Z."""
        q, *shapes = arguments
        return Distribution.quantile(self, q, 0.0, 1.0, *shapes)

    def z_mean(self, *shapes: Any) -> Any:
        """Return the mean of Z."""
        return 0.0

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor, *shapes: Tensor) -> Tensor:
        return self.z_logpdf(over(y - mu, sigma), *shapes) - log(sigma)

    def logcdf(self, y: Tensor, mu: Tensor, sigma: Tensor, *shapes: Tensor) -> Tensor:
        return self.z_logcdf(over(y - mu, sigma), *shapes)

    def logsf(self, y: Tensor, mu: Tensor, sigma: Tensor, *shapes: Tensor) -> Tensor:
        return self.z_logsf(over(y - mu, sigma), *shapes)

    def quantile(self, q: Array, mu: Array, sigma: Array, *shapes: Array) -> Array:
        return mu + sigma * self.z_quantile(q, *shapes)

    def mean(self, mu: Array, sigma: Array, *shapes: Array) -> Array:
        return mu + sigma * self.z_mean(*shapes)

    def guess(self, mu: Array, *others: Array) -> Array:
        return mu

    def defaults(self, sample: Sample) -> list[Default]:
        return [*sample.location_scale(self.heavy_tailed), *self.shapes]


class Gaussian(LocationScale):
    """The normal distribution."""

    name = "gaussian"
    least_squares = True
    error_scale = "sigma"

    def z_logpdf(self, z: Tensor) -> Tensor:
        return -0.5 * z**2 - LOG_ROOT_2PI

    def z_logcdf(self, z: Tensor) -> Tensor:
        return log_ndtr(z)

    def z_quantile(self, q: Array) -> Array:
        return special.ndtri(q)

    def normal_score(self, y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return over(y - mu, sigma)

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array) -> Array:
        mass = numeric.log_between(self, low, high, mu, sigma)
        first, last = (np.exp(numeric.logpdf(self, x, mu, sigma) - mass) for x in (low, high))
        return mu + sigma**2 * (first - last)

    def random(self, rng: np.random.Generator, mu: Array, sigma: Array) -> Array:
        return rng.normal(mu, sigma)


class Student(LocationScale):
    """Student's t. Its "mean" for nu <= 1 is mu, the centre of symmetry."""

    name = "student"
    error_scale = "sigma"
    links = {"mu": "identity", "sigma": "log", "nu": "log"}
    shapes = (DEGREES_OF_FREEDOM,)
    heavy_tailed = True

    def z_logpdf(self, z: Tensor, nu: Tensor) -> Tensor:
        return student_logpdf(z, nu)

    def z_logcdf(self, z: Tensor, nu: Tensor) -> Tensor:
        return log_student_cdf(nu, z)

    def z_quantile(self, q: Array, nu: Array) -> Array:
        return student_quantile(q, nu)

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array, nu: Array) -> Array:
        def moment(y: Array) -> Array:
            weight = np.exp(numeric.logpdf(self, y, mu, sigma, nu) - mass)
            return np.where(np.isinf(y), 0.0, (nu * sigma**2 + (y - mu) ** 2) * weight)

        mass = numeric.log_between(self, low, high, mu, sigma, nu)
        mean = mu + (moment(low) - moment(high)) / (nu - 1)
        mean = patch(mean, np.abs(nu - 1) < 1e-5, super().mean_between, low, high, mu, sigma, nu)
        return np.where((nu <= 1) & np.isinf(low + high), low + high, mean)

    def random(self, rng: np.random.Generator, mu: Array, sigma: Array, nu: Array) -> Array:
        return mu + sigma * rng.standard_t(nu)


class Logistic(LocationScale):
    """The logistic distribution."""

    name = "logistic"

    def z_logpdf(self, z: Tensor) -> Tensor:
        return z - 2 * pt.softplus(z)

    def z_logcdf(self, z: Tensor) -> Tensor:
        return -pt.softplus(-z)

    def z_quantile(self, q: Array) -> Array:
        return special.logit(q)


class PowerExponential(LocationScale):
    """The distribution with sd sigma whose density falls as exp(-|z / k|**nu)."""

    name = "power_exponential"
    links = {"mu": "identity", "sigma": "log", "nu": "log"}
    shapes = (Default(LOG_2, 0.3, 0.7),)

    def _log_width(self, nu: Any, gammaln: Any = pt.gammaln) -> Any:
        return (gammaln(1 / nu) - gammaln(3 / nu)) / 2

    def _log_power(self, z: Tensor, nu: Tensor) -> Tensor:
        size = pt.switch(z > 0, z, -z) + 1e-30
        return pt.minimum(nu * (pt.log(size) - self._log_width(nu)), MAX_EXPONENT)

    def z_logpdf(self, z: Tensor, nu: Tensor) -> Tensor:
        constant = log(nu) - LOG_2 - self._log_width(nu) - pt.gammaln(1 / nu)
        return pt.switch(nu < _LEAST_POWER, -np.inf, constant - pt.exp(self._log_power(z, nu)))

    def z_logcdf(self, z: Tensor, nu: Tensor) -> Tensor:
        tail = log_gamma_upper(1 / nu, self._log_power(z, nu)) - LOG_2
        return pt.switch(z > 0, pt.log1p(-pt.exp(tail)), tail)

    def z_quantile(self, q: Array, nu: Array) -> Array:
        size = special.gammainccinv(1 / nu, 2 * np.minimum(q, 1 - q)) ** (1 / nu)
        return np.sign(q - 0.5) * size * np.exp(self._log_width(nu, special.gammaln))
