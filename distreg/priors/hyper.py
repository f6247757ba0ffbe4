"""Hyperparameters: the scalars given which every term's prior is Gaussian."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from distreg.errors import OptionError
from distreg.kernels import Kernel, simplify
from distreg.priors.prior import Bounds, Prior

type Array = NDArray[np.float64]


@dataclass(frozen=True)
class Hyper:
    """A scalar ``shift + unit * v``, where ``v`` has the prior, or a fixed number.

    Default priors are on ``v``, so that they are the same few for all data. The engines move
    each free hyperparameter along an unbounded coordinate: ``log v`` for a scale.
    """

    label: str
    prior: Prior | float
    start: float
    unit: float = 1.0
    shift: float = 0.0
    domain: Bounds = (0.0, np.inf)
    by_user: bool = False

    def chosen(self, prior: Prior | float | None) -> "Hyper":
        """Put the user's prior, if there is one, on the quantity itself."""
        if prior is None:
            return self
        if isinstance(prior, Prior):
            (prior,) = prior.split(1, self.label)
        elif not self.domain[0] < prior < self.domain[1]:
            raise OptionError(
                f"{self.label!r} cannot be fixed at {prior:g}: it must be above "
                f"{self.domain[0]:g} and below {self.domain[1]:g}."
            )
        return replace(self, prior=prior, unit=1.0, shift=0.0, by_user=True)

    @property
    def bounds(self) -> Bounds:
        """The range of ``v``."""
        assert isinstance(self.prior, Prior)
        lower, upper = ((end - self.shift) / self.unit for end in self.domain)
        return self.prior.support((lower, upper))

    def describe(self) -> str:
        """Say what the prior is, in the quantity's own units."""
        if not isinstance(self.prior, Prior):
            return f"fixed at {self.prior:g}"
        shown = f"{self.prior!r}" if self.unit == 1 else f"{self.unit:.4g} * {self.prior!r}"
        return shown if self.bounds == self.prior.support() else f"{shown}, truncated"

    def to_pymc(self, name: str, start: float) -> Any:
        """Add the hyperparameter to the PyMC model in context, and return its value."""
        if not isinstance(self.prior, Prior):
            return pt.constant(self.prior, dtype="float64")
        v = self.prior.variable(name, self.bounds, (start - self.shift) / self.unit)
        return self.shift + self.unit * v


@functools.lru_cache(maxsize=256)
def _kernel(prior: Prior, bounds: Bounds) -> Callable[..., list[Array]]:
    """Build the map from a coordinate to ``v`` and to the coordinate's log density."""
    t, (lower, upper) = pt.dscalar(), bounds
    if np.isinf(upper):
        v, log_jacobian = lower + pt.exp(t), t
    else:
        v = lower + (upper - lower) * pt.sigmoid(t)
        log_jacobian = -pt.softplus(t) - pt.softplus(-t)
    return Kernel([], [t], simplify([v, prior.log_density(v) + log_jacobian])).bind()


class Hypers:
    """All of a model's hyperparameters, evaluated together.

    Attributes
    ----------
    free : array of int
        Which of the hyperparameters have a coordinate.
    start : array
        Coordinates to start from.
    """

    def __init__(self, hypers: Sequence[Hyper]) -> None:
        self._fixed = np.array([np.nan if isinstance(h.prior, Prior) else h.prior for h in hypers])
        self.free = np.flatnonzero(np.isnan(self._fixed))
        free = [hypers[i] for i in self.free]
        self._unit = np.array([hyper.unit for hyper in free])
        self._shift = np.array([hyper.shift for hyper in free])
        self._lower, self._upper = np.reshape([hyper.bounds for hyper in free], (-1, 2)).T
        alike = defaultdict(list)
        for at, hyper in enumerate(free):
            alike[hyper.prior, hyper.bounds].append(at)
        self._alike = [(_kernel(*key), np.array(at)) for key, at in alike.items()]
        start = self.coordinates(np.array([hyper.start for hyper in hypers]))
        self.start = np.where(np.isfinite(start), start, 0.0)

    def evaluate(self, t: Array) -> tuple[Array, Array]:
        """Return the values of all hyperparameters at coordinates `t`, and the log prior of `t`."""
        v, log_density = np.empty_like(t), np.empty_like(t)
        for kernel, at in self._alike:
            v[:, at], log_density[:, at] = kernel(t[:, at])
        values = np.empty((len(t), len(self._fixed)))
        values[:] = self._fixed
        values[:, self.free] = self._shift + self._unit * v
        return values, log_density.sum(axis=1)

    @np.errstate(all="ignore")
    def coordinates(self, values: Array) -> Array:
        """Invert `evaluate`."""
        v = (values[..., self.free] - self._shift) / self._unit
        return np.log(v - self._lower) - np.log(np.where(np.isinf(self._upper), 1, self._upper - v))
