"""The distribution of angles."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.errors import DataWarning, warn
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import quadrature
from distreg.families.response import Support, Tensor
from distreg.kernels import Special

_NODES, _WEIGHTS = (x[:, None] for x in np.polynomial.legendre.leggauss(24))


def _fall(angle: Any, sin: Any = np.sin) -> Any:
    """Return cos(angle) - 1."""
    return -2 * sin(angle / 2) ** 2


def _arc(start: Array, end: Array, kappa: Array) -> Array:
    """Integrate exp(kappa (cos x - 1)) over part of -2 pi to 2 pi, and average cos x - 1."""
    parts = []
    for mode, direction in ((-2 * math.pi, 1), (0, -1), (0, 1), (2 * math.pi, -1)):
        # On each half turn the integrand only falls, and is followed down by a factor exp(36).
        near, far = np.sort(
            np.clip([direction * (x - mode) for x in (start, end)], 0, math.pi), axis=0
        )
        far = np.minimum(
            far, 2 * np.arcsin(np.sqrt(np.minimum(np.sin(near / 2) ** 2 + 18 / kappa, 1)))
        )
        half = np.maximum(far - near, 0) / 2
        fall = _fall(near + half * (1 + _NODES))
        parts.append(quadrature.total(kappa * fall + np.log(half * _WEIGHTS), fall))
    return quadrature.merge(*parts)


_log_arc = Special(
    lambda *inputs: quadrature.chunked(_arc, *inputs),
    lambda out, fall, start, end, kappa: (
        -pt.exp(kappa * _fall(start, pt.sin) - out),
        pt.exp(kappa * _fall(end, pt.sin) - out),
        fall,
    ),
    outputs=2,
)
_log_circle = Special(
    lambda kappa: np.log(2 * math.pi * special.i0e(kappa)),
    lambda _, kappa: [Special(lambda k: special.i1e(k) / special.i0e(k) - 1)(kappa)],
    lambda kappa: pt.log(2 * math.pi * pt.ive(0.0, kappa)),
)


class VonMises(Distribution):
    """Angles in radians, around a mean direction mu. The cdf starts at -pi."""

    name = "von_mises"
    links = {"mu": "tan_half", "kappa": "log"}
    precision_powers = {"kappa": 1.0}
    support = Support(-math.pi, math.pi, (True, True))

    def _log_share(self, start: Tensor, end: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        mu = pt.arctan2(pt.sin(mu), pt.cos(mu))
        return _log_arc(start - mu, end - mu, kappa)[0] - _log_circle(kappa)

    def logpdf(self, y: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        return kappa * _fall(y - mu, pt.sin) - _log_circle(kappa)

    def logcdf(self, y: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        return self._log_share(-math.pi, y, mu, kappa)

    def logsf(self, y: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        return self._log_share(y, math.pi, mu, kappa)

    def mean(self, mu: Array, kappa: Array) -> Array:
        return mu

    def resultant(self, mu: Array, kappa: Array) -> Array:
        return special.i1e(kappa) / special.i0e(kappa) * np.exp(1j * mu)

    def guess(self, mu: Array, kappa: Array) -> Array:
        return np.arctan2(np.sin(mu), np.cos(mu))

    def random(self, rng: np.random.Generator, mu: Array, kappa: Array) -> Array:
        return rng.vonmises(mu, kappa)

    def _resultant(self, sample: Sample) -> tuple[float, float]:
        """Return the length and the direction of the mean of the angles' unit vectors."""
        east, north = sample.average(np.cos(sample.y)), sample.average(np.sin(sample.y))
        return math.hypot(east, north), math.atan2(north, east)

    def review(self, sample: Sample, links: Mapping[str, str]) -> None:
        length, direction = self._resultant(sample)
        if links["mu"] == "tan_half" and length > 0.2 and abs(direction) > 2.5:
            warn(
                f"The angles centre on {direction:.2f}, and the tan_half link cannot cross -pi or "
                "pi. Use family=distreg.family('von_mises', mu='identity').",
                DataWarning,
            )

    def defaults(self, sample: Sample) -> list[Default]:
        length, direction = self._resultant(sample)
        length = min(max(length, 0.1), 0.999)
        centre = math.tan(min(max(direction, -3.0), 3.0) / 2)
        # One radian, on the scale of the link.
        unit = (1 + centre**2) / 2
        kappa = length * (2 - length**2) / (1 - length**2)
        return [Default(centre, unit, 2.5 * unit), Default(math.log(kappa))]
