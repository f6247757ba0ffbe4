"""The Box-Cox distributions of centile charts (Cole and Green 1992; Rigby and Stasinopoulos).

z = ((y / mu)**nu - 1) / (nu sigma) has a symmetric distribution, cut off at -1 / (nu sigma),
which no positive y can pass.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.families import numeric, quadrature
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.real import LocationScale
from distreg.families.response import POSITIVE, Array, Tensor
from distreg.families.stable import expm1_ratio, log, log_one_minus, over

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


class BoxCox(Distribution):
    """Positive values whose Box-Cox transform follows the `core`; mu is close to the median."""

    support = POSITIVE

    def __init__(self, name: str, core: LocationScale) -> None:
        self.name, self.core = name, core
        self.links = {"mu": "log", "sigma": "log", "nu": "identity"}
        self.links |= {"tau": "log"} if core.shapes else {}

    def _transform(self, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor) -> tuple[Tensor, ...]:
        """Return z, nu log(y / mu), and the distance from zero to the cut."""
        ratio = pt.log(y) - log(mu)
        z = over(ratio * expm1_ratio(nu * ratio), sigma)
        return z, nu * ratio, 1 / (sigma * pt.abs(nu) + 1e-30)

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor, *tau: Tensor) -> Tensor:
        z, power, cut = self._transform(y, mu, sigma, nu)
        constant = log(sigma) + self.core.z_logcdf(cut, *tau)
        return self.core.z_logpdf(z, *tau) + power - pt.log(y) - constant

    def _tail(
        self, side: int, y: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor, *tau: Tensor
    ) -> Tensor:
        z, power, cut = self._transform(y, mu, sigma, nu)
        whole, lost = self.core.z_logcdf(-side * z, *tau), self.core.z_logcdf(-cut, *tau)
        share = pt.switch(side * nu < 0, lost - whole, -np.inf)
        # Next to the cut that difference has no digits left, but the density is level.
        close = share > -1e-4
        log_gap = pt.switch(close, power, 0.0) + pt.log(cut)
        sliver = log_gap + self.core.z_logpdf(pt.exp(log_gap) / 2 - cut, *tau)
        bulk = whole + log_one_minus(pt.minimum(share, -1e-5))
        return pt.switch(close, sliver, bulk) - pt.log1p(-pt.exp(lost))

    def logcdf(self, *arguments: Tensor) -> Tensor:
        return self._tail(-1, *arguments)

    def logsf(self, *arguments: Tensor) -> Tensor:
        return self._tail(1, *arguments)

    def quantile(self, q: Array, mu: Array, sigma: Array, nu: Array, *tau: Array) -> Array:
        lost = np.exp(numeric.log_tail(self.core, -1, -1 / np.abs(sigma * nu), 0.0, 1.0, *tau))
        below, above = lost * (nu > 0) + q * (1 - lost), lost * (nu < 0) + (1 - q) * (1 - lost)
        z = np.where(below < above, 1, -1) * self.core.z_quantile(np.minimum(below, above), *tau)
        y = mu * np.exp(np.where(nu == 0, sigma * z, np.log1p(sigma * nu * z) / nu))
        close = (sigma * nu * z < 1e-6 - 1) | (q == 0) | (q == 1)
        return quadrature.patch(y, close, super().quantile, q, mu, sigma, nu, *tau)

    def guess(self, mu: Array, *others: Array) -> Array:
        return mu

    def _reach(self, sigma: Array) -> Array:
        """Return the log of the multiple of mu beyond which the mean ignores the tail.

        For most nu <= 0 a vanishing share of huge values makes the exact mean infinite.
        """
        return math.log(100) + 5 * sigma

    def _relative_mean(self, sigma: Array, *shapes: Array) -> Array:
        """Integrate at mu = 1, by Gauss-Legendre panels in asinh(log(y) / sigma)."""
        least, most = (
            np.arcsinh(-600 / sigma),
            np.arcsinh(np.minimum(self._reach(sigma), 600) / sigma),
        )
        edges = np.clip(np.array([-np.inf, -2.7, -1.3, 0, 1.3, 2.7, np.inf])[:, None], least, most)
        half = np.diff(edges, axis=0)[:, None] / 2
        u = (edges[:-1, None] + half * (1 + _NODES[:, None])).reshape(-1, len(sigma))
        weights = (half * _WEIGHTS[:, None]).reshape(u.shape) * np.cosh(u)
        y = np.exp(sigma * np.sinh(u))
        weights *= np.nan_to_num(np.exp(numeric.logpdf(self, y, 1.0, sigma, *shapes)) * y)
        return (weights * y).sum(axis=0) / weights.sum(axis=0)

    def mean(self, mu: Array, *others: Array) -> Array:
        return mu * quadrature.chunked(self._relative_mean, *others, size=256)

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array, *shapes: Array) -> Any:
        high = np.where(np.isinf(high), np.maximum(mu, low) * np.exp(self._reach(sigma)), high)
        return numeric.mean_between(self, low, high, mu, sigma, *shapes)

    def defaults(self, sample: Sample) -> list[Default]:
        # A change in nu bends z by about sigma, so narrow distributions need large ones.
        sd = sample.log_sd
        skew = Default(0.0, min(max(0.15 / sd, 0.4), 1.5), min(max(0.6 / sd, 1.5), 6.0))
        location = Default(sample.log().mean, sd, 2.5 * sd)
        return [location, Default(math.log(sd)), skew, *self.core.shapes]
