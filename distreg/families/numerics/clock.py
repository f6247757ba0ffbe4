"""The scale of time on which a hazard is a spline: a power, as in a Weibull distribution.

    u(t) = ((t + shift)^power - shift^power) / (end + shift)^power        up to `end`,

and beyond that its tangent. The small shift keeps the slope finite and positive at t = 0.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from distreg.arrays import Array


class Clock(NamedTuple):
    """A rising map from time to u, which is about 1 at `end`."""

    power: float
    shift: float
    end: float

    def _log_share(self, t: Any) -> Array:
        return np.log((np.minimum(t, self.end) + self.shift) / (self.end + self.shift))

    def slope(self, t: Any) -> Array:
        """Return du / dt."""
        return self.power / (self.end + self.shift) * np.exp((self.power - 1) * self._log_share(t))

    def __call__(self, t: Any) -> Array:
        """Return u, in a form that is precise near zero."""
        above_zero = -np.expm1(-self.power * np.log1p(np.minimum(t, self.end) / self.shift))
        beyond = self.slope(self.end) * np.maximum(np.subtract(t, self.end), 0)
        return np.exp(self.power * self._log_share(t)) * above_zero + beyond

    @np.errstate(divide="ignore")
    def inverse(self, u: Any) -> Array:
        """Return t."""
        last = self(self.end)
        logs = np.logaddexp(0, np.log(np.minimum(u, last)) - self.power * self._log_share(0.0))
        beyond = np.maximum(u - last, 0) / self.slope(self.end)
        return self.shift * np.expm1(logs / self.power) + beyond

    def nodes(self, count: int, low: Any, high: Any) -> Iterator[tuple[Array, Array]]:
        """Yield u and a weight, for an integral over time between two values of u before `end`.

        The rule is Gauss-Legendre in a root of time, in which both t and u are smooth at zero.
        """
        root, origin = math.ceil(2 / self.power), np.exp(self.power * self._log_share(0.0))
        first, last = ((u + origin) ** (1 / (root * self.power)) for u in (low, high))
        scale = (last - first) / 2 * root * (self.end + self.shift)
        for node, weight in zip(*_rule(count), strict=True):
            v = first + (last - first) * ((node + 1) / 2)
            yield v ** (root * self.power) - origin, weight * scale * v ** (root - 1)


_rule = functools.cache(leggauss)
