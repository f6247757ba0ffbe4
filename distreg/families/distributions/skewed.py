"""Skewed distributions on the real line."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.real import LocationScale
from distreg.families.numerics.incomplete import log_skew_normal_cdf
from distreg.families.numerics.stable import (
    LOG_2,
    LOG_ROOT_2PI,
    MAX_EXPONENT,
    log,
    log_add,
    log_ndtr,
    log_one_minus,
    over,
)
from distreg.families.response import Tensor


class SkewNormal(LocationScale):
    """Azzalini's skew normal, by its mean, its sd and its slant alpha."""

    name = "skew_normal"
    links = {"mu": "identity", "sigma": "log", "alpha": "identity"}

    def _moments(self, alpha: Any) -> tuple[Any, Any]:
        """Return the mean and sd of the distribution with density 2 phi(x) Phi(alpha x)."""
        mean = math.sqrt(2 / math.pi) * alpha / (1 + alpha**2) ** 0.5
        return mean, (1 - mean**2) ** 0.5

    def z_logpdf(self, z: Tensor, alpha: Tensor) -> Tensor:
        mean, sd = self._moments(alpha)
        x = mean + sd * z
        return (LOG_2 - LOG_ROOT_2PI + pt.log(sd)) - 0.5 * x**2 + log_ndtr(alpha * x)

    def z_logcdf(self, z: Tensor, alpha: Tensor) -> Tensor:
        mean, sd = self._moments(alpha)
        return log_skew_normal_cdf(alpha, mean + sd * z)

    def z_logsf(self, z: Tensor, alpha: Tensor) -> Tensor:
        return self.z_logcdf(-z, -alpha)

    def random(self, rng: np.random.Generator, mu: Array, sigma: Array, alpha: Array) -> Array:
        folded, plain = rng.standard_normal((2, *mu.shape))
        mean, sd = self._moments(alpha)
        return mu + sigma * ((alpha * np.abs(folded) + plain) / np.hypot(1, alpha) - mean) / sd

    def defaults(self, sample: Sample) -> list[Default]:
        # The likelihood is always flat at alpha = 0, so a search must start to one side of it.
        skewness = sample.average(((sample.y - sample.mean) / sample.sd) ** 3)
        return [*sample.location_scale(), Default(1.0 if skewness > -1e-6 else -1.0, 1.0, 4.0)]


class ExGaussian(Distribution):
    """A normal with sd sigma plus an exponential with mean beta; mu is the mean of the sum."""

    name = "exgaussian"
    links = {"mu": "identity", "sigma": "log", "beta": "log"}
    precision_powers = {"sigma": -0.5, "beta": -0.5}

    def _parts(self, y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normal part's z, and the log of beta times the density."""
        z, k = over(y - mu + beta, sigma), over(sigma, beta)
        # Where beta is small, the two terms of `direct` are huge and cancel.
        far = k - z > 100
        x = pt.switch(far, k - z, 100.0)
        series = -0.5 * z**2 - LOG_ROOT_2PI - pt.log(x) - (1 - (2.5 - 37 / 3 / x**2) / x**2) / x**2
        direct = k * (k / 2 - z) + log_ndtr(z - k)
        return z, pt.switch(far, series, direct)

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        return self._parts(y, mu, sigma, beta)[1] - log(beta)

    def logcdf(self, y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        z, lag = self._parts(y, mu, sigma, beta)
        return log_ndtr(z) + log_one_minus(lag - log_ndtr(z))

    def logsf(self, y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        z, lag = self._parts(y, mu, sigma, beta)
        return log_add(log_ndtr(-z), lag)

    def mean(self, mu: Array, sigma: Array, beta: Array) -> Array:
        return mu

    def random(self, rng: np.random.Generator, mu: Array, sigma: Array, beta: Array) -> Array:
        return rng.normal(mu - beta, sigma) + rng.exponential(beta)

    def defaults(self, sample: Sample) -> list[Default]:
        location, scale = sample.location_scale()
        half = Default(scale.centre - LOG_2 / 2, 1.0, 2.0)
        return [location, half, half]


class SinhArcsinh(LocationScale):
    """Jones and Pewsey's distribution: sinh(tau asinh(Z) - nu) is standard normal."""

    name = "shash"
    links = {"mu": "identity", "sigma": "log", "nu": "identity", "tau": "log"}
    shapes = (Default(0.0, 0.4, 1.0), Default(0.0, 0.3, 0.7))
    heavy_tailed = True

    def _normal(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        limit = MAX_EXPONENT / 2
        return pt.sinh(pt.clip(tau * pt.arcsinh(z) - nu, -limit, limit))

    def z_logpdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        square = self._normal(z, nu, tau) ** 2
        return (log(tau) - LOG_ROOT_2PI) + 0.5 * (pt.log1p(square) - square - pt.log1p(z**2))

    def z_logcdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        return log_ndtr(self._normal(z, nu, tau))

    def z_logsf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        return log_ndtr(-self._normal(z, nu, tau))

    def z_quantile(self, q: Array, nu: Array, tau: Array) -> Array:
        return np.sinh((np.arcsinh(special.ndtri(q)) + nu) / tau)

    def z_mean(self, nu: Array, tau: Array) -> Array:
        bessel = special.kv((1 / tau + 1) / 2, 0.25) + special.kv((1 / tau - 1) / 2, 0.25)
        return np.sinh(nu / tau) * bessel * math.exp(0.25) / math.sqrt(8 * math.pi)


class AsymmetricLaplace(LocationScale):
    """The distribution whose mode mu is a given quantile: the likelihood of quantile regression."""

    name = "asymmetric_laplace"
    kinked = ("mu",)

    def __init__(self, quantile: float = 0.5) -> None:
        if not (isinstance(quantile, Real) and 0 < quantile < 1):
            raise OptionError(f"quantile must be a number between 0 and 1, not {quantile!r}.")
        self.level: float = float(quantile)
        self.target_quantile = self.level

    def options(self) -> dict[str, Any]:
        return {"quantile": self.level}

    def _left_tail(self, z: Tensor, p: float) -> Tensor:
        beyond = pt.log1p(-(1 - p) * pt.exp(-p * pt.abs(z)))
        return pt.switch(z > 0, beyond, math.log(p) + (1 - p) * z)

    def z_logpdf(self, z: Tensor) -> Tensor:
        return math.log(self.level * (1 - self.level)) - z * (
            self.level - (z < 0).astype("float64")
        )

    def z_logcdf(self, z: Tensor) -> Tensor:
        return self._left_tail(z, self.level)

    def z_logsf(self, z: Tensor) -> Tensor:
        return self._left_tail(-z, 1 - self.level)

    def z_quantile(self, q: Array) -> Array:
        p = self.level
        return np.where(q < p, np.log(q / p) / (1 - p), -np.log((1 - q) / (1 - p)) / p)

    def z_mean(self) -> float:
        return 1 / self.level - 1 / (1 - self.level)

    def defaults(self, sample: Sample) -> list[Default]:
        centre, sd = sample.quantile(self.level), sample.sd
        loss = sample.average((sample.y - centre) * (self.level - (sample.y < centre)))
        return [Default(centre, sd, 2.5 * sd), Default(math.log(loss or sd))]
