"""The scales and sigma together, in a model whose coefficients could fit every row.

A process with a level for each row trades off against the noise: their variances add up to about
that of the data. The posterior is then a bent *ridge*, often with a long arm where either one is
near zero. No quadratic in log sigma follows it.

But given a *point* x, which holds the scales and the few coefficients of the other parameters, the
first parameter's coefficients have a Gaussian with some centre and root L. Integrating them out,

    p(x | y) is proportional to p(y, centre(x), x) / det L(x),

which is exact for a gaussian response. A mixture is fitted to that by population Monte Carlo (Cappé
et al. 2008), after a `Shear` has made the ridge straight.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Conditional, Surrogate
from distreg.inference.mixture import StudentMixture, truncated_weights
from distreg.model.posterior import Posterior

# The most coefficients of the other parameters, and the most unknowns in a point.
_MOST_CARRIED, _MOST_UNKNOWNS = 4, 9
# Enough to follow a bend, and few enough for the points that are affordable.
_COMPONENTS, _EM_STEPS = 5, 15
# The points of one round of the fit: where factorisations are expensive, and where they are not.
_FEW_POINTS, _MANY_POINTS = 160, 480
# Rounds follow one another until this share of their points is effective.
_EVEN_ENOUGH, MOST_ROUNDS = 0.4, 6
# The mixture is fitted to the points of so many rounds. Others that are known to be typical, such
# as the states of chains, add this share to their weight.
_ROUNDS_POOLED, _WEIGHT_OF_KNOWN = 5, 0.25
# The values of log c that a `Shear` is chosen among, about that which makes both variances equal.
_LOG_RATIOS = np.arange(-8, 4, 0.1)


def is_small(posterior: Posterior) -> bool:
    """Say whether the scales and the coefficients outside the first parameter are few enough."""
    priors = posterior.priors
    if priors.with_local_scales or not posterior.plain_location:
        return False
    first = posterior.names[posterior.parameters[0]]
    others = [part for part in posterior.parts if part.parameter != first]
    count = sum(part.prior.size for part in others)
    plain = not any(part.prior.hypers or part.levels for part in others)
    return (
        plain and count <= _MOST_CARRIED and 0 < len(priors.scale_places) <= _MOST_UNKNOWNS - count
    )


class Shear(NamedTuple):
    """A map that keeps volumes, and straightens the ridge along which sigma² + c sd² is constant.

    The logs of sd and sigma, at two places of a point, become

        log(sd / sigma)    and    log(sigma² + c sd²) / 2.
    """

    sd: int
    sigma: int
    log_c: float

    @classmethod
    def best(cls, x: Array, weights: Array, sigma: int) -> "Shear":
        """Choose the sd, at a place before `sigma`, and the c that make the total steadiest."""
        tried = []
        for sd in range(sigma):
            log_c = _LOG_RATIOS[:, None] + 2 * weights @ (x[:, sigma] - x[:, sd])
            totals = np.logaddexp(2 * x[:, sigma], log_c + 2 * x[:, sd])
            spreads = (totals - (totals @ weights)[:, None]) ** 2 @ weights
            tried.append((spreads.min(), cls(sd, sigma, log_c[spreads.argmin(), 0])))
        return min(tried)[1]

    def _lift(self, log_ratio: Array) -> Array:
        return np.logaddexp(0, self.log_c + 2 * log_ratio) / 2

    def apply(self, x: Array) -> Array:
        """Return the straightened points."""
        x = x.copy()
        x[:, self.sd] -= x[:, self.sigma]
        x[:, self.sigma] += self._lift(x[:, self.sd])
        return x

    def undo(self, x: Array) -> Array:
        """Invert `apply`."""
        x = x.copy()
        x[:, self.sigma] -= self._lift(x[:, self.sd])
        x[:, self.sd] += x[:, self.sigma]
        return x


class Mixture(NamedTuple):
    """A mixture in sheared coordinates."""

    shear: Shear
    mixture: StudentMixture

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent points."""
        return self.shear.undo(self.mixture.draw(count, rng))

    def log_density(self, x: Array) -> Array:
        """Return the log density, up to a constant."""
        return self.mixture.log_density(self.shear.apply(x))


class Ridge:
    """The points of a posterior, and what has been learnt of their distribution.

    Parameters
    ----------
    posterior : Posterior
    seek_modes : bool
        Whether to follow up a few points of great weight, which may lie in another mode. That takes
        more rounds, and is needed if the points themselves are to serve as draws.

    Attributes
    ----------
    system : System
        That of the first parameter.
    mixture : Mixture or None
    rounds : list of (array, array)
        The latest points, with weights that add up to their effective number.
    """

    def __init__(self, posterior: Posterior, seek_modes: bool = False) -> None:
        self._seek_modes = seek_modes
        self._posterior, self.system = posterior, posterior.system(posterior.parameters[:1])
        self._carried = np.setdiff1d(np.arange(posterior.size), self.system.index)
        self._scales = posterior.priors.scale_places
        self.mixture: Mixture | None = None
        self.rounds: list[tuple[Array, Array]] = []

    def point(self, b: Array, t: Array) -> Array:
        """Return the point of each row of b and t."""
        return np.hstack([t[:, self._scales], b[:, self._carried]])

    def moved(self, b: Array, t: Array, x: Array) -> tuple[Array, Array]:
        """Return copies of b and t that have the points `x`. One row may serve for all."""
        b, t = (own[np.arange(len(x)) % len(own)] for own in (b, t))
        t[:, self._scales], b[:, self._carried] = np.hsplit(x, [len(self._scales)])
        return b, t

    def conditional(self, joint: Surrogate, b: Array, t: Array) -> Conditional:
        """Return the Gaussian of the first parameter's coefficients, given the others in `b`."""
        return joint.given_others(self.system, b).given(t)

    def log_density(self, joint: Surrogate, b: Array, t: Array, z: Array) -> Array:
        """Return that of the points in b and t, where the whitened coefficients are `z`.

        If the Gaussian is exact, the result is the same for every z.
        """
        prior, b = self._posterior.priors.given(t), b.copy()
        conditional = joint.given_others(self.system, b).conditional(prior)
        b[:, self.system.index] = conditional.at(z)
        density = self._posterior.log_density(prior, b)
        return density - conditional.factor.log_determinant + np.vecdot(z, z) / 2

    def add_round(
        self,
        joint: Surrogate,
        state: tuple[Array, Array, Array],
        known: Array,
        rng: np.random.Generator,
    ) -> bool:
        """Weigh new points, and fit the mixture again. Say whether their weights were even.

        `state` has some rows of b, t and z, which take turns to supply all but the points.

        Raises
        ------
        numpy.linalg.LinAlgError
            If no mixture fits, as where the posterior is improper.
        """
        mixture = self.mixture or self._fitted(known, rng)
        x = mixture.draw(_FEW_POINTS if joint.expensive else _MANY_POINTS, rng)
        log_weights = -mixture.log_density(x)
        for batch in joint.batches(len(x)):
            b, t, z = (own[np.arange(len(x))[batch] % len(own)] for own in state)
            log_weights[batch] += self.log_density(joint, *self.moved(b, t, x[batch]), z)
        if not (possible := np.isfinite(log_weights)).any():
            raise np.linalg.LinAlgError("No point is possible.")
        weights = truncated_weights(log_weights[possible], spare_outliers=self._seek_modes)
        effective = 1 / (weights @ weights)
        self.rounds = [*self.rounds[1 - _ROUNDS_POOLED :], (x[possible], effective * weights)]
        self.mixture = self._fitted(known, rng)
        return bool(effective > _EVEN_ENOUGH * len(weights))

    def _fitted(self, known: Array, rng: np.random.Generator) -> Mixture:
        total = sum(weights.sum() for _, weights in self.rounds) or 1.0
        own = np.full(len(known), _WEIGHT_OF_KNOWN * total / max(len(known), 1))
        x, weights = map(np.concatenate, zip(*self.rounds, (known, own), strict=True))
        weights /= weights.sum()
        shear = Shear.best(x, weights, len(self._scales))
        x = shear.apply(x)
        mixture = StudentMixture.around(rng.choice(x, len(x), p=weights), _COMPONENTS, rng)
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(x, weights)
        return Mixture(shear, mixture.defensive())
