"""Hyperparameters: the numbers given which every term's prior is Gaussian."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array, as_slice
from distreg.errors import OptionError
from distreg.kernels import Kernel
from distreg.priors.explicit import Explicit
from distreg.priors.prior import Bounds, Prior, legal, log_density


@dataclass(frozen=True)
class Hyper:
    """A number ``shift + unit * v``, where ``v`` has the prior, or a fixed number.

    The engines move each free hyperparameter along an unbounded coordinate: ``log v`` for a scale.

    Attributes
    ----------
    count : int
        Above 1, this stands for a vector with independent entries.
    tied : bool
        Whether this is a scale whose prior depends on other unknowns. Its term then says which
        function of them has the prior.
    """

    label: str
    prior: Prior | float
    start: float
    unit: float = 1.0
    shift: float = 0.0
    domain: Bounds = (0.0, np.inf)
    count: int = 1
    tied: bool = False
    by_user: bool = False

    def chosen(self, prior: Prior | float | None) -> "Hyper":
        """Put the user's prior, if there is one, on the quantity itself."""
        if prior is None:
            return self
        if isinstance(prior, Prior):
            prior.support(self.domain)  # which refuses one that has no mass there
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
        shown = f"{self.unit:.4g} * {self.prior!r}".removeprefix("1 * ")
        return shown if self.bounds == self.prior.support() else f"{shown}, truncated"

    def kernel(self, slope: bool = False) -> Callable[..., list[Array]]:
        """Return the map from a coordinate to ``v``, and to the coordinate's log prior.

        If `slope`, the derivative of that log prior takes the place of ``v``.
        """
        assert isinstance(self.prior, Prior)
        kernel = _kernel(self.prior.name, tuple(self.prior.parameters), self.bounds, slope)
        return kernel.bind(*self.prior.parameters.values())

    def log_density(self, t: Array) -> Array:
        """Return the log prior of ``v`` itself at coordinates `t`, up to a constant."""
        return self.kernel()(t)[1] - _log_jacobian(t, self.bounds[1])

    def to_pymc(self, name: str, start: Array) -> Any:
        """Add the hyperparameter to the PyMC model in context, and return it as a vector."""
        if not isinstance(self.prior, Prior):
            return pt.constant([self.prior], dtype="float64")
        v = self.prior.variable(
            legal(name), self.bounds, (start.squeeze() - self.shift) / self.unit
        )
        return pt.atleast_1d(self.shift + self.unit * v)


def log_prior_of_each(hypers: Sequence[Hyper], values: Array) -> dict[str, Array]:
    """Return, by label, the log prior of draws of each single, free and untied hyperparameter."""
    starts = np.cumsum([0, *(hyper.count for hyper in hypers)])
    return {
        h.label: Explicit(h.prior).log_density((values[:, at] - h.shift) / h.unit)
        for h, at in zip(hypers, starts, strict=False)
        if isinstance(h.prior, Prior) and h.count == 1 and not h.tied
    }


def write_each(hypers: Sequence[Hyper], name: str, start: Array) -> Any:
    """Add hyperparameters to the PyMC model in context, and return them as one vector."""
    starts = np.split(start, np.cumsum([hyper.count for hyper in hypers], dtype=int))
    drawn = [h.to_pymc(f"{name}_{h.label}", s) for h, s in zip(hypers, starts, strict=False)]
    return pt.concatenate([pt.zeros(0), *drawn])


def raw_of_each(hypers: Sequence[Hyper], name: str, values: Array) -> dict[str, Array]:
    """Invert `write_each`: return draws of the PyMC variables that it adds."""
    each = np.split(values, np.cumsum([hyper.count for hyper in hypers], dtype=int), axis=1)
    return {
        legal(f"{name}_{h.label}"): ((x if h.count > 1 else x[:, 0]) - h.shift) / h.unit
        for h, x in zip(hypers, each, strict=False)
        if isinstance(h.prior, Prior)
    }


def _log_jacobian(t: Array, upper: Array | float) -> Array:
    """Return the log slope of ``v`` in its coordinate, up to a constant."""
    return np.where(np.isinf(upper), t, t - 2 * np.logaddexp(0.0, t))


@functools.lru_cache(maxsize=256)
def _kernel(name: str, keys: tuple[str, ...], bounds: Bounds, slope: bool) -> Kernel:
    t, (lower, upper) = pt.dscalar(), bounds
    if np.isinf(upper):
        v, log_jacobian = lower + pt.exp(t), t
    else:
        v = lower + (upper - lower) * pt.sigmoid(t)
        log_jacobian = -pt.softplus(t) - pt.softplus(-t)
    parameters = {key: pt.dscalar() for key in keys}
    density = log_density(name, parameters, v, log_jacobian)
    return Kernel(list(parameters.values()), [t], [pt.grad(density, t) if slope else v, density])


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
        each = [hyper for hyper in hypers for _ in range(hyper.count)]
        self._fixed = np.array([np.nan if isinstance(h.prior, Prior) else h.prior for h in each])
        self.free = np.flatnonzero(np.isnan(self._fixed))
        self._free = as_slice(self.free)
        free = [each[i] for i in self.free]
        self._unit = np.array([hyper.unit for hyper in free])
        self._shift = np.array([hyper.shift for hyper in free])
        alike = defaultdict(list)
        for i, hyper in enumerate(free):
            if not hyper.tied:
                alike[hyper.prior, hyper.bounds].append(i)
        self._alike = [(free[at[0]].kernel(), as_slice(np.array(at))) for at in alike.values()]
        self._lower, self._upper = np.zeros(len(free)), np.full(len(free), np.inf)
        for (_, bounds), at in alike.items():
            self._lower[at], self._upper[at] = bounds
        start = self.coordinates(np.array([hyper.start for hyper in each]))
        self.start = np.where(np.isfinite(start), start, 0.0)

    def evaluate(self, t: Array) -> tuple[Array, Array]:
        """Return the values of all hyperparameters at `t`, and the log prior of each coordinate.

        That is zero for a tied one.
        """
        v, density = np.exp(t), np.zeros(t.shape)
        for kernel, at in self._alike:
            v[:, at], density[:, at] = kernel(t[:, at])
        values = np.empty((len(t), len(self._fixed)))
        values[:] = self._fixed
        values[:, self._free] = self._shift + self._unit * v
        return values, density

    @np.errstate(all="ignore")
    def coordinates(self, values: Array) -> Array:
        """Invert `evaluate`."""
        v = (values[..., self.free] - self._shift) / self._unit
        return np.log(v - self._lower) - np.log(np.where(np.isinf(self._upper), 1, self._upper - v))
