"""The distribution of a row, given the rows that it is correlated with.

Its normal score is then normal with some mean m and sd s, so

    P(Y <= y) = Φ((z(y) - m) / s),        Y = F⁻¹(Φ(m + s e))    for a standard normal e.
"""

# Conditional documents the methods.
# ruff: noqa: D102

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import log_ndtr, ndtri, ndtri_exp

from distreg.arrays import Array
from distreg.families.expectations import over_normal_scores
from distreg.families.normal_scores import FAR, at_normal_score
from distreg.results.conditional import Conditional

# These reach 5.5 sd, and give the mean of a lognormal with a sigma of 2 to seven digits.
_NODES, _WEIGHTS = hermegauss(12)


def normal_scores(c: Conditional) -> Array:
    """Return the normal score of each row's own response."""
    return c.family.normal_scores(c.response).gradient(list(c.confined.values()), ())[0]


def log_ratio(z: Array, centre: Array, sd: Array) -> Array:
    """Return what the other rows add to a row's log density: log of φ(e) / (s φ(z))."""
    return (z**2 - ((z - centre) / sd) ** 2) / 2 - np.log(sd)


@dataclass(frozen=True, eq=False, kw_only=True)
class Shifted(Conditional):
    """A `Conditional` whose normal scores have a `centre` and an `sd`, each (draws, rows)."""

    centre: Array
    sd: Array

    @classmethod
    def of(cls, c: Conditional, centre: Array, sd: Array) -> "Shifted":
        """Shift the rows of a marginal distribution."""
        return cls(**{x.name: getattr(c, x.name) for x in fields(c)}, centre=centre, sd=sd)

    def take(self, rows: Any) -> Self:
        return replace(super().take(rows), centre=self.centre[:, rows], sd=self.sd[:, rows])

    def central(self) -> Self:
        centre, sd = (x.mean(axis=0)[None] for x in (self.centre, self.sd))
        return replace(super().central(), centre=centre, sd=sd)

    def leading(self) -> Array:
        return self._value(0.0)

    def resampled(self, draws: Any) -> Self:
        """Return each row under draws of its own, given by their positions: (draws, rows)."""

        def chosen(x: Array) -> Array:
            return np.take_along_axis(np.broadcast_to(x, self.shape), draws, axis=0)

        eta = {name: chosen(x) for name, x in self.eta.items()}
        return replace(self, eta=eta, centre=chosen(self.centre), sd=chosen(self.sd))

    def _score(self, y: Any) -> Array:
        z = ndtri_exp(np.minimum(super().logcdf(y), 0.0))
        return np.where(far, -ndtri_exp(super().logsf(y)), z) if (far := z > FAR).any() else z

    def _value(self, innovation: Any) -> Array:
        z = self.centre + self.sd * innovation
        bounds = self.response.lower_bound, self.response.upper_bound
        return at_normal_score(self.family, z, self.parameters, *bounds)

    @np.errstate(all="ignore")
    def _adjusted(self, logs: Array, z: Array) -> Array:
        return np.where(np.isinf(z), -np.inf, logs + log_ratio(z, self.centre, self.sd))

    def logpdf(self, y: Any) -> Array:
        return self._adjusted(super().logpdf(y), self._score(y))

    def log_likelihood(self) -> Array:
        return self._adjusted(super().log_likelihood(), normal_scores(self))

    def logcdf(self, y: Any) -> Array:
        return log_ndtr((self._score(y) - self.centre) / self.sd)

    def logsf(self, y: Any) -> Array:
        return log_ndtr((self.centre - self._score(y)) / self.sd)

    def quantile(self, q: Any) -> Array:
        return self._value(ndtri(q))

    def random(self, rng: np.random.Generator) -> Array:
        return self._value(rng.standard_normal(self.shape))

    def mean(self) -> Array:
        """Return E[y], by Gauss-Hermite quadrature over the innovation."""
        terms = (weight * self._value(node) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
        return sum(terms, np.zeros(self.shape)) / _WEIGHTS.sum()

    def mean_of(self, function: Callable[[Array], Array]) -> Array:
        return over_normal_scores(lambda innovation: function(self._value(innovation)))
