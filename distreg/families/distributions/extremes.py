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
from distreg.families.distributions.real import LocationScale
from distreg.families.numerics.stable import capped_exp, log, log1p_ratio, log_cloglog, over
from distreg.families.response import NON_NEGATIVE, Tensor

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
