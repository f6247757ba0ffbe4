"""A prior of any shape on one coefficient."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families import Link
from distreg.kernels import Kernel
from distreg.priors.prior import Bounds, Description, Prior, log_density

# Where a prior is compared with its mirror image: from a negligible log odds to a decisive one.
_SIZES_TRIED = np.geomspace(1e-3, 10, 9)
# Of a log density, far in a tail.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Explicit:
    """A prior of any shape on one coefficient, or, given a link, on its natural-scale value."""

    prior: Prior
    link: Link | None = None

    @property
    def _range(self) -> Bounds:
        return self.link.range if self.link else (-np.inf, np.inf)

    @property
    def bounds(self) -> Bounds:
        """The range of the quantity that has the prior."""
        return self.prior.support(self._range)

    @property
    def bounded(self) -> bool:
        """Whether the prior rules out some values of the coefficient."""
        return self.bounds != self._range

    @property
    def even(self) -> bool:
        """Whether a coefficient and its negative have the same density, as under Beta(5, 5)."""
        sizes, density = _SIZES_TRIED, self.kernel()
        with np.errstate(all="ignore"):
            return np.allclose(
                density(sizes)[0], density(-sizes)[0], rtol=_ROUNDING, atol=_ROUNDING
            )

    def kernel(self) -> Callable[..., list[Array]]:
        """Return the map from the coefficient to its log prior and the derivative of that."""
        parameters = self.prior.parameters
        return _kernel(self.prior.name, tuple(parameters), self.link).bind(*parameters.values())

    def log_density(self, coefficient: Array) -> Array:
        """Return the log prior of the `natural` quantity itself, which has no Jacobian."""
        (density, _) = Explicit(self.prior).kernel()(self.natural(coefficient))
        return np.broadcast_to(density, coefficient.shape)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the coefficient at most `count` times: what is out of its range is left out."""
        values = self.prior.draws(count, rng)
        values = self.link.apply(values) if self.link else values
        return values[np.isfinite(values)]

    def describe(self, label: str, by_user: bool) -> Description:
        """Make the row of the table of priors."""
        cut = "" if self.bounds == self.prior.support() else ", truncated"
        scale = "natural scale" if self.link else "link scale"
        return Description(label, f"{self.prior!r}{cut}", scale, by_user)

    def natural(self, coefficient: Array) -> Array:
        """Return the quantity that has the prior."""
        return self.link.inverse(coefficient) if self.link else coefficient

    def to_pymc(self, name: str, start: float) -> Any:
        """Add the prior to the PyMC model in context, and return the coefficient."""
        if self.link is None:
            return self.prior.variable(name, self.bounds, start)
        return self.link.predictor(
            self.prior.variable(name, self.bounds, float(self.link.inverse(start)))
        )


class ExplicitTerm(NamedTuple):
    """An `Explicit` prior on ``b @ weights + constant``, in place of the normal one on b[place]."""

    place: int
    prior: Explicit
    weights: Array
    constant: float

    def value(self, b: Array) -> Array:
        """Return the quantity that has the prior, on the link scale."""
        return b @ self.weights + self.constant


def is_anchor(choice: Prior | float | Explicit) -> bool:
    """Say whether a choice determines a coefficient that the data do not."""
    prior = choice.prior if isinstance(choice, Explicit) else choice
    return not (isinstance(prior, Prior) and prior.flat)


@functools.lru_cache(maxsize=256)
def _kernel(name: str, keys: tuple[str, ...], link: Link | None) -> Kernel:
    x, parameters = pt.dscalar(), {key: pt.dscalar() for key in keys}
    value = link.expression(x) if link else x
    density = log_density(name, parameters, value, pt.log(pt.abs(pt.grad(value, x))))
    slope = pt.grad(density, x, disconnected_inputs="ignore")
    return Kernel(list(parameters.values()), [x], [density, slope])
