"""The Box-Cox distributions of centile charts (Cole and Green 1992; Rigby and Stasinopoulos).

z = ((y / mu)**nu - 1) / (nu sigma) has a symmetric distribution, cut off at -1 / (nu sigma),
which no positive y can pass.
"""

# Distribution documents the methods.
# ruff: noqa: D102

import functools
import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.real import LocationScale
from distreg.families.numerics import numeric, quadrature
from distreg.families.numerics.interpolation import Piecewise
from distreg.families.numerics.stable import expm1_ratio, log, log_one_minus, over
from distreg.families.response import POSITIVE, Tensor

# A coefficient of variation that few centile charts pass. The prior yields to data that do.
_USUAL_SIGMA = 0.5
# A rule for integrals over log(y / mu) / sigma: Gauss-Legendre panels in its asinh. They widen away
# from the centre. The last three grow in equal ratios up to where the mean ignores the tail.
_NODES, _WEIGHTS = (x[:, None] for x in np.polynomial.legendre.leggauss(10))
_FIXED_EDGES = np.array([-7, -4.4, -2.5, -1.3, 0, 1.3])[:, None]
_GROWTH = np.array([1 / 3, 2 / 3, 1])[:, None]
# Many means are interpolated, to this relative error. The cells, in log sigma, log tau and
# sigma nu, are small enough for polynomials of these sizes to reach it, unless tau is very small.
_MEAN_TOLERANCE = 1e-7
_CELL_WIDTHS = {"sigma": 0.25, "tau": 0.5, "nu": 0.0625}
_CELL_SIZES = {"sigma": 7, "tau": 9, "nu": 12}


class BoxCox(Distribution):
    """Positive values whose Box-Cox transform follows the `core`; mu is close to the median."""

    support = POSITIVE

    def __init__(self, name: str, core: LocationScale) -> None:
        self.name, self.core = name, core
        self.links = {"mu": "log", "sigma": "log", "nu": "identity"}
        self.precision_powers = core.precision_powers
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

    def _log_relative_mean(self, log_sigma: Array, *others: Array) -> Array:
        """Return log(mean / mu), given log sigma, any log tau, and sigma nu."""
        sigma, tau = np.exp(log_sigma), map(np.exp, others[:-1])
        bend = np.where(others[-1] == 0, 1e-100, others[-1])
        fixed = np.broadcast_to(_FIXED_EDGES, (len(_FIXED_EDGES), len(sigma)))
        end = np.arcsinh(self._reach(sigma) / sigma)
        edges = np.vstack([fixed, fixed[-1] * (end / fixed[-1]) ** _GROWTH])[:, None]
        half = np.diff(edges, axis=0) / 2
        u = np.sinh(edges[:-1] + half * (1 + _NODES))
        logs = numeric.logpdf(self.core, np.expm1(bend * u) / bend, 0.0, 1.0, *tau) + bend * u
        weights = half * _WEIGHTS * np.sqrt(1 + u * u) * np.exp(logs)
        total = (weights * np.exp(np.minimum(sigma * u, 700))).sum(axis=(0, 1))
        return np.log(total / weights.sum(axis=(0, 1)))

    @functools.cache  # noqa: B019 (there are three instances, which live for ever)
    def _interpolated_mean(self) -> Piecewise:
        names = [name for name in _CELL_WIDTHS if name in self.links]
        widths, sizes = [_CELL_WIDTHS[x] for x in names], [_CELL_SIZES[x] for x in names]
        exact = functools.partial(quadrature.chunked, self._log_relative_mean, size=128)
        return Piecewise(exact, widths, sizes, _MEAN_TOLERANCE)

    def mean(self, mu: Array, sigma: Array, nu: Array, *tau: Array) -> Array:
        return mu * np.exp(self._interpolated_mean()(np.log(sigma), *map(np.log, tau), sigma * nu))

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array, *shapes: Array) -> Any:
        high = np.where(np.isinf(high), np.maximum(mu, low) * np.exp(self._reach(sigma)), high)
        return numeric.mean_between(self, low, high, mu, sigma, *shapes)

    def defaults(self, sample: Sample) -> list[Default]:
        # A change in nu bends z by about sigma, so narrow distributions need large ones.
        sd = sample.log_sd
        skew = Default(0.0, min(max(0.15 / sd, 0.4), 1.5), min(max(0.6 / sd, 1.5), 6.0))
        location = Default(sample.log().mean, sd, 2.5 * sd)
        # Once sigma is far above 1 / |nu|, the cut removes half of the core, and only
        # mu sigma^(1 / nu) is determined. A half-normal keeps sigma off that endless ridge.
        scale = Default(math.log(sd), natural=("HalfNormal", {"sigma": min(sd, _USUAL_SIGMA)}))
        return [location, scale, skew, *self.core.shapes]
