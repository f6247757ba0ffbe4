"""Distributions with skew and heavy tails, by their mean and sd, as in gamlss."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import DEGREES_OF_FREEDOM, Default
from distreg.families.distributions.real import LocationScale, Student
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import LOG_2, LOG_ROOT_2PI, log, log_ndtr
from distreg.families.numerics.student import log_half_rising, log_student_cdf, student_logpdf
from distreg.families.response import Tensor


class JohnsonSU(LocationScale):
    """Johnson's unbounded distribution: X = sinh((N + nu) / tau), standardised, for a normal N."""

    name = "johnson_su"
    links = {"mu": "identity", "sigma": "log", "nu": "identity", "tau": "log"}
    # At tau = 1 the kurtosis is 36, and at 4 it is 3.3.
    shapes = (Default(0.0, 0.4, 1.5), Default(LOG_2, 0.3, 0.8))
    heavy_tailed = True

    def _moments(self, nu: Any, tau: Any, xp: Any = pt) -> tuple[Any, Any]:
        """Return the mean and the sd of X."""
        growth = xp.expm1(1 / tau**2)
        variance = growth * ((1 + growth) * xp.cosh(2 * nu / tau) + 1) / 2
        return xp.sqrt(1 + growth) * xp.sinh(nu / tau), xp.sqrt(variance)

    def _normal(self, z: Tensor, nu: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
        """Return N, and the log of its slope in z."""
        mean, sd = self._moments(nu, tau)
        x = mean + sd * z
        return tau * pt.arcsinh(x) - nu, (log(tau) + pt.log(sd)) - 0.5 * pt.log1p(x**2)

    def z_logpdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        normal, log_slope = self._normal(z, nu, tau)
        return log_slope - 0.5 * normal**2 - LOG_ROOT_2PI

    def z_logcdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        return log_ndtr(self._normal(z, nu, tau)[0])

    def z_logsf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        return log_ndtr(-self._normal(z, nu, tau)[0])

    def z_quantile(self, q: Array, nu: Array, tau: Array) -> Array:
        mean, sd = self._moments(nu, tau, np)
        return (np.sinh((special.ndtri(q) + nu) / tau) - mean) / sd


class SkewT(LocationScale):
    """Fernández and Steel's t, standardised: X is nu |T| or -|T| / nu, with the odds nu**2."""

    name = "skew_t"
    links = {"mu": "identity", "sigma": "log", "nu": "log", "tau": "logm2"}
    shapes = (Default(0.0, 0.3, 0.75), replace(DEGREES_OF_FREEDOM, centre=math.log(10 - 2)))
    heavy_tailed = True

    def _moments(self, nu: Any, tau: Any, xp: Any = pt) -> tuple[Any, Any]:
        """Return the mean and the sd of X."""
        rising = log_half_rising(tau / 2) if xp is pt else log_half_rising.function(tau / 2)
        mean = 2 * tau / (tau - 1) * xp.exp(rising - LOG_ROOT_2PI) * (nu - 1 / nu)
        return mean, xp.sqrt(tau / (tau - 2) * (nu**2 + 1 / nu**2 - 1) - mean**2)

    def z_logpdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        mean, sd = self._moments(nu, tau)
        x = mean + sd * z
        t = x * pt.switch(x < 0, nu, 1 / nu)
        return student_logpdf(t, tau) + pt.log(2 * sd / (nu + 1 / nu))

    def z_logcdf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        mean, sd = self._moments(nu, tau)
        x = mean + sd * z
        stretch = pt.switch(x < 0, nu, 1 / nu)
        outer = log_student_cdf(tau, pt.switch(x < 0, x, -x) * stretch)
        outer += LOG_2 - pt.log1p(stretch**2)
        return pt.switch(x < 0, outer, pt.log1p(-pt.exp(outer)))

    def z_logsf(self, z: Tensor, nu: Tensor, tau: Tensor) -> Tensor:
        return self.z_logcdf(-z, 1 / nu, tau)

    def z_quantile(self, q: Array, nu: Array, tau: Array) -> Array:
        left = q < 1 / (1 + nu**2)
        stretch = np.where(left, nu, 1 / nu)
        t = Student().z_quantile(np.where(left, q, 1 - q) * (1 + stretch**2) / 2, tau)
        mean, sd = self._moments(nu, tau, np)
        return (np.where(left, t, -t) / stretch - mean) / sd

    def mean_between(self, low: Array, high: Array, *values: Array) -> Array:
        """Average the means of the two halves, each of which is part of a Student's t."""
        mu, sigma, nu, tau = values
        mean, sd = self._moments(nu, tau, np)
        mode, result = mu - sigma * mean / sd, np.zeros(())
        whole = numeric.log_between(self, low, high, *values)
        for ends, stretch in (
            ((low, np.minimum(high, mode)), 1 / nu),
            ((np.maximum(low, mode), high), nu),
        ):
            share = np.exp(numeric.log_between(self, *ends, *values) - whole)
            part = Student().mean_between(ends[0], ends[1], mode, sigma * stretch / sd, tau)
            result = result + np.where(share == 0, 0.0, share * part)
        return result

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        mu, sigma, nu, tau = values
        stretch = np.where(rng.random(mu.shape) < 1 / (1 + nu**2), -1 / nu, nu)
        mean, sd = self._moments(nu, tau, np)
        return mu + sigma * (stretch * np.abs(rng.standard_t(tau)) - mean) / sd
