"""Flexible distributions of lifetimes, as in flexsurv."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.errors import InferenceWarning, warn
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.positive import Lognormal
from distreg.families.numerics import loggamma, numeric
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import (
    MAX_EXPONENT,
    capped_exp,
    expm1_ratio,
    log,
    log1p_ratio,
    log_cloglog,
    log_rising,
    over,
)
from distreg.families.response import NON_NEGATIVE, POSITIVE, Tensor

# A generalized gamma's mean at this nu is the lognormal's to eight digits, and has as many left.
_LEAST_NU = 1e-8
# A mean that leaves out a smaller share of endless times than this gets no warning.
_NEGLIGIBLE_CURE = 1e-4
# Below this |shape| / mu, a Gompertz mean is the series sum of k! (-shape / mu)^k / mu.
_NEARLY_CONSTANT, _FACTORIALS = 0.01, special.factorial(np.arange(12, -1, -1))
# A time by which any hazard has done all that it will do, and whose products do not overflow.
_FOREVER = 1e100
# The most that the starting log hazard rises over the data; about as much as over a human life.
_STEEPEST_START = 10.0


class GeneralizedGamma(Distribution):
    """Times whose log is mu + sigma W, where exp(nu W) / nu**2 is Gamma(1 / nu**2, 1).

    It is the lognormal at nu = 0, the Weibull at nu = 1 and the gamma at nu = sigma.
    """

    name = "generalized_gamma"
    links = {"mu": "identity", "sigma": "log", "nu": "identity"}
    precision_powers = {"sigma": -0.5}
    support = POSITIVE
    log_locations = ("mu",)

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor) -> Tensor:
        return loggamma.logpdf(nu, over(pt.log(y) - mu, sigma)) - log(sigma) - pt.log(y)

    def logcdf(self, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor) -> Tensor:
        return loggamma.logsf(-nu, over(mu - pt.log(y), sigma))

    def logsf(self, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor) -> Tensor:
        return loggamma.logsf(nu, over(pt.log(y) - mu, sigma))

    def quantile(self, q: Array, mu: Array, sigma: Array, nu: Array) -> Array:
        return np.exp(mu + sigma * loggamma.quantile(nu, q))

    def mean(self, mu: Array, sigma: Array, nu: Array) -> Array:
        nu = np.where(np.abs(nu) < _LEAST_NU, _LEAST_NU, nu)
        a, k = np.broadcast_arrays(nu**-2.0, sigma / nu)
        return np.where(sigma * nu <= -1, np.inf, np.exp(mu + log_rising.function(a, k)))

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array, nu: Array) -> Array:
        root = np.sqrt(1 + sigma * nu)
        biased = (mu + sigma**2 * log1p_ratio.function(sigma * nu), sigma / root, nu / root)
        mean = numeric.mean_by_size_bias(self, low, high, (mu, sigma, nu), biased)
        return patch(mean, sigma * nu <= -1, super().mean_between, low, high, mu, sigma, nu)

    def guess(self, mu: Array, sigma: Array, nu: Array) -> Array:
        return np.exp(mu)

    def defaults(self, sample: Sample) -> list[Default]:
        # Beyond |nu| = 3 the shape hardly changes: log y is all but an exponential with one end.
        return [*Lognormal().defaults(sample), Default(0.0, 0.4, 1.25)]


class Gompertz(Distribution):
    """Times with the hazard mu exp(shape y).

    If shape < 0, a share exp(mu / shape) never has the event. Their time is infinite, and `mean`
    is that of the others.
    """

    name = "gompertz"
    links = {"mu": "log", "shape": "identity"}
    support = NON_NEGATIVE

    def _exposure(self, y: Tensor, shape: Tensor) -> Tensor:
        """Return the cumulative hazard at mu = 1, which is (exp(shape y) - 1) / shape."""
        y = pt.minimum(y, _FOREVER)
        return y * expm1_ratio(pt.minimum(shape * y, MAX_EXPONENT))

    def logpdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return log(mu) + shape * y - mu * self._exposure(y, shape)

    def logcdf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return log_cloglog(log(mu) + pt.log(self._exposure(y, shape)))

    def logsf(self, y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        return -capped_exp(log(mu)) * self._exposure(y, shape)

    def quantile(self, q: Array, mu: Array, shape: Array) -> Array:
        exposure = -np.log1p(-q) / mu
        never = (shape * exposure <= -1) | (exposure == np.inf)
        return np.where(never, np.inf, exposure * log1p_ratio.function(shape * exposure))

    def mean(self, mu: Array, shape: Array) -> Array:
        ratio = mu / np.abs(shape)
        if np.any((shape < 0) & (ratio < -math.log(_NEGLIGIBLE_CURE))):
            warn(
                "Where the gompertz family's shape is negative, some never have the event, so "
                "there is no mean time. There the mean is that of those who do have it. Prefer "
                "quantiles or survival probabilities.",
                InferenceWarning,
            )
        rising = np.exp(ratio) * special.exp1(ratio)
        # The integral of (exp(u) - 1) / u from 0 to the ratio. Near 0 its closed form cancels.
        closed = special.expi(ratio) - np.euler_gamma - np.log(ratio)
        integral = np.where(ratio < 1e-4, ratio * (1 + ratio / 4 + ratio**2 / 18), closed)
        mean = np.where(shape > 0, rising, integral / np.expm1(ratio)) / np.abs(shape)
        return np.where(
            ratio > 1 / _NEARLY_CONSTANT, np.polyval(_FACTORIALS, -shape / mu) / mu, mean
        )

    def mean_between(self, low: Array, high: Array, mu: Array, shape: Array) -> Array:
        def after(low: Array, mu: Array, shape: Array) -> Array:
            # What remains of a life is Gompertz too, from the hazard that it has reached.
            return low + self.mean(mu * np.exp(shape * low), shape)

        def within(*arguments: Array) -> Array:
            return numeric.mean_between(self, *arguments)

        low = np.maximum(low, 0.0)
        mean = np.full(np.broadcast(low, high, mu, shape).shape, np.nan)
        mean = patch(mean, np.isinf(high), after, low, mu, shape)
        return patch(mean, np.isfinite(high), within, low, high, mu, shape)

    def guess(self, mu: Array, shape: Array) -> Array:
        return self.quantile(-np.expm1(-mu / (mu + np.maximum(-shape, 0))), mu, shape)

    def defaults(self, sample: Sample) -> list[Default]:
        # The shape is 0 where the sd is the mean, and about 1 / sd where it is far less, as with
        # ages at death. Censoring distorts both, so the priors also reach a constant hazard.
        time, sd = sample.log_mean(), sample.sd
        scale = math.exp(time.centre)
        shape = min(max(1 / sd - 1 / scale, 0.0), _STEEPEST_START / (sample.quantile(1.0) or 1.0))
        exposure = sample.average(sample.y * special.exprel(shape * sample.y)) or scale
        rate = Default(-math.log(exposure), 1.0, time.spread + 1.5 * math.log(exposure / scale))
        return [rate, Default(shape, 0.5 / sd, 2.5 / sd)]
