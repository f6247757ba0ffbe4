"""Distributions of block maxima and of excesses over a threshold."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.positive import Gamma
from distreg.families.distributions.real import LocationScale
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import capped_exp, log, log1p_ratio, log_cloglog, over
from distreg.families.response import NON_NEGATIVE, POSITIVE, Tensor

# Starting at xi = 0 puts every row inside the support.
_TAIL_SHAPE = Default(0.0, 0.15, 0.5)


def _reduce(z: Tensor, xi: Tensor) -> tuple[Tensor, Tensor]:
    """Return whether z is inside the support, and there log(1 + xi z) / xi."""
    inside = xi * z > -1
    return inside, z * log1p_ratio(pt.switch(inside, xi * z, 0.0))


def _expand(t: Array, xi: Array) -> Array:
    """Invert `_reduce`."""
    return np.where(xi == 0, t, np.expm1(xi * t) / xi)


class Gumbel(LocationScale):
    """The light-tailed limit of maxima."""

    name = "gumbel"

    def z_logpdf(self, z: Tensor) -> Tensor:
        return -z - pt.exp(-z)

    def z_logcdf(self, z: Tensor) -> Tensor:
        return -capped_exp(-z)

    def z_logsf(self, z: Tensor) -> Tensor:
        return log_cloglog(-z)

    def z_quantile(self, q: Array) -> Array:
        return -np.log(-np.log(q))

    def z_mean(self) -> float:
        return np.euler_gamma

    def defaults(self, sample: Sample) -> list[Default]:
        location, scale = sample.location_scale()
        # A low outlier costs exp(-z), so the start must not leave one many scales away.
        reach = (sample.mean - sample.quantile(0.0)) / 4
        return [location, Default(max(scale.centre, math.log(reach) if reach > 0 else -math.inf))]


class GeneralizedExtremeValue(LocationScale):
    """The limit of maxima, with a heavy tail for xi > 0 and an upper end for xi < 0."""

    name = "gev"
    links = {"mu": "identity", "sigma": "log", "xi": "identity"}

    def z_logpdf(self, z: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(z, xi)
        return pt.switch(inside, Gumbel().z_logpdf(t) - xi * t, -np.inf)

    def z_logcdf(self, z: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(z, xi)
        return pt.switch(inside, Gumbel().z_logcdf(t), pt.switch(z > 0, 0.0, -np.inf))

    def z_logsf(self, z: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(z, xi)
        return pt.switch(inside, Gumbel().z_logsf(t), pt.switch(z > 0, -np.inf, 0.0))

    def z_quantile(self, q: Array, xi: Array) -> Array:
        return _expand(Gumbel().z_quantile(q), xi)

    def z_mean(self, xi: Array) -> Any:
        near = np.euler_gamma + xi * (np.euler_gamma**2 / 2 + math.pi**2 / 12)
        mean = np.where(np.abs(xi) < 1e-6, near, (special.gamma(1 - xi) - 1) / xi)
        return np.where(xi >= 1, np.inf, mean)

    def defaults(self, sample: Sample) -> list[Default]:
        return [*Gumbel().defaults(sample), _TAIL_SHAPE]


class GeneralizedPareto(Distribution):
    """The limit of excesses over a high threshold."""

    name = "generalized_pareto"
    links = {"sigma": "log", "xi": "identity"}
    support = NON_NEGATIVE

    def logpdf(self, y: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(over(y, sigma), xi)
        return pt.switch(inside, -(1 + xi) * t - log(sigma), -np.inf)

    def logcdf(self, y: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(over(y, sigma), xi)
        return pt.switch(inside, pt.log1mexp(-t), 0.0)

    def logsf(self, y: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
        inside, t = _reduce(over(y, sigma), xi)
        return pt.switch(inside, -t, -np.inf)

    def quantile(self, q: Array, sigma: Array, xi: Array) -> Array:
        return sigma * _expand(-np.log1p(-q), xi)

    def mean(self, sigma: Array, xi: Array) -> Array:
        return np.where(xi >= 1, np.inf, sigma / (1 - xi))

    def guess(self, sigma: Array, xi: Array) -> Array:
        return self.quantile(np.array(0.5), sigma, xi)

    def defaults(self, sample: Sample) -> list[Default]:
        return [sample.log_mean(), _TAIL_SHAPE]


class Frechet(Distribution):
    """The heavy-tailed limit of maxima, by its mean mu. Its log is Gumbel, with scale 1 / nu."""

    name = "frechet"
    links = {"mu": "log", "nu": "logm1"}
    support = POSITIVE

    def _z(self, y: Tensor, mu: Tensor, nu: Tensor) -> Tensor:
        return nu * (pt.log(y) - log(mu) + pt.gammaln(1 - 1 / nu))

    def _scale(self, mu: Array, nu: Array) -> Array:
        return mu / special.gamma(1 - 1 / nu)

    def logpdf(self, y: Tensor, mu: Tensor, nu: Tensor) -> Tensor:
        return Gumbel().z_logpdf(self._z(y, mu, nu)) + log(nu) - pt.log(y)

    def logcdf(self, y: Tensor, mu: Tensor, nu: Tensor) -> Tensor:
        return Gumbel().z_logcdf(self._z(y, mu, nu))

    def logsf(self, y: Tensor, mu: Tensor, nu: Tensor) -> Tensor:
        return Gumbel().z_logsf(self._z(y, mu, nu))

    def quantile(self, q: Array, mu: Array, nu: Array) -> Array:
        return self._scale(mu, nu) * np.exp(Gumbel().z_quantile(q) / nu)

    def mean(self, mu: Array, nu: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array, nu: Array) -> Array:
        # Under the density y f(y) / mu, (y / scale)^-nu is gamma with shape 1 - 1 / nu.
        ends = [(np.maximum(x, 0) / self._scale(mu, nu)) ** -nu for x in (high, low)]
        share = numeric.log_between(Gamma(), ends[0], ends[1], 1 - 1 / nu, 1 - 1 / nu)
        return mu * np.exp(share - numeric.log_between(self, low, high, mu, nu))

    def defaults(self, sample: Sample) -> list[Default]:
        # A sample mean is ruled by its largest values, so the start comes from the logs.
        logs, sd = sample.log(), sample.log_sd
        scale = sd if logs.constant else math.exp(Gumbel().defaults(logs)[1].centre)
        nu = 1 + 1 / scale
        centre = logs.mean - np.euler_gamma / nu + math.lgamma(1 - 1 / nu)
        return [Default(centre, 1.0, 2.5 * max(sd, 1.0)), Default(math.log(nu - 1), 0.5, 2.0)]
