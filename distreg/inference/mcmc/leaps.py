"""Leaps of the scales and of sigma together, for a model whose coefficients could fit every row.

A process with a level for each row trades off against the noise: their variances add up to about
that of the data. The posterior is then a bent ridge, often with a long arm where either one is near
zero. Steps of one unknown at a time crawl along it.

But given the scales and the few coefficients of the other parameters, the first parameter's have a
Gaussian that is exact for a gaussian response. So those few unknowns are proposed together, with z
held as in `blocked`, and independently of where they are. The proposal is a mixture that is fitted
to their posterior by population Monte Carlo, as in `jumps`.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.nested import is_crowded
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.blocked import QUARTER_TURN, Move, Whitened
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.mixture import StudentMixture, truncated_weights
from distreg.model.posterior import Posterior

# The most coefficients of the other parameters, and the most unknowns that leap.
_MOST_CARRIED, _MOST_LEAPING = 4, 9
# Enough to follow a bend, and few enough for the points that are affordable.
_COMPONENTS = 5
# Each round of the fit costs as much as this many sweeps. The first fit has several, and each later
# one has one, and more as long as its weights are uneven.
_ROUND_SWEEPS, _FIRST_ROUNDS, _MOST_ROUNDS, _EM_STEPS = 40, 3, 6, 5
_EVEN_ENOUGH = 0.45
# The mixture is fitted to the points of so many rounds, and to the chains' own with this weight.
_ROUNDS_POOLED, _WEIGHT_OF_CHAINS = 5, 0.2
# It needs no other move if this share of its leaps is accepted, and trajectories take few steps.
_ENOUGH_ACCEPTED, _LONG_ENOUGH_STEP = 0.2, QUARTER_TURN / 4


def can_leap(posterior: Posterior) -> bool:
    """Say whether a model is crowded, and all but its first parameter's coefficients are few."""
    priors = posterior.priors
    if not is_crowded(posterior) or priors.with_local_scales or posterior.distributed:
        return False
    first = posterior.family.parameters[posterior.parameters[0]]
    others = [part for part in posterior.parts if part.parameter != first]
    count = sum(part.prior.size for part in others)
    plain = not any(part.prior.hypers or part.levels for part in others)
    return plain and count <= _MOST_CARRIED and count + len(priors.scale_places) <= _MOST_LEAPING


class Leaps(Move):
    """The move of the first parameter. It is `ready` once it has watched some sweeps of others."""

    def __init__(self, posterior: Posterior, sample: Array, rng: np.random.Generator) -> None:
        super().__init__(posterior, posterior.parameters[:1], sample, rng)
        self._carried = np.setdiff1d(np.arange(posterior.size), self._system.index)
        self._scales = posterior.priors.scale_places
        self._fitted: StudentMixture | None = None
        self._visited, self._accepted = list[Array](), list[Array]()
        self._rounds: list[tuple[Array, Array]] = []
        self.sufficient = False

    @property
    def ready(self) -> bool:
        """Whether it has a mixture to propose from."""
        return self._fitted is not None

    def _point(self, chains: Chains) -> Array:
        return np.hstack([chains.t[:, self._scales], chains.b[:, self._carried]])

    def _at(self, chains: Chains, x: Array) -> tuple[Array, Array]:
        """Return the chains' b and t, with the unknowns that leap set to `x`."""
        b, t = chains.b.copy(), chains.t.copy()
        t[:, self._scales], b[:, self._carried] = np.hsplit(x, [len(self._scales)])
        return b, t

    def _move_scales(self, chains: Chains, block: Whitened, tuning_rate: float) -> None:
        x = self._mixture.draw(len(chains.b), self._rng)
        here, there = self._mixture.log_density(np.vstack([self._point(chains), x])).reshape(2, -1)
        b, t = self._at(chains, x)
        surrogate = self._surrogate_given_others(block.joint, b)
        _, probability = self._try_with_z_held(chains, block, surrogate, b, t, here - there)
        if tuning_rate:
            self._accepted.append(probability)

    # The rest adapts the move, and is never called while draws are kept.

    def watch(self, chains: Chains) -> None:
        """Note where the chains are."""
        self._visited.append(self._point(chains))

    def _weighed(self, chains: Chains, block: Whitened) -> tuple[Array, Array]:
        """Draw a round of points, and return those that are possible with their weights."""
        points, logs = [], []
        for _ in range(_ROUND_SWEEPS):
            b, t = self._at(chains, x := self._mixture.draw(len(chains.b), self._rng))
            prior = self._posterior.priors.given(t)
            moved = self._surrogate_given_others(block.joint, b).conditional(prior)
            density = self._posterior.log_density(prior, self._with_block(b, moved.at(block.z)))
            points.append(x)
            logs.append(density - moved.factor.log_determinant - self._mixture.log_density(x))
        # Each chain's own z adds a constant to its densities: this, if the Gaussian is exact.
        log_weights = np.concatenate(logs + np.vecdot(block.z, block.z) / 2)
        possible = np.isfinite(log_weights)
        return np.concatenate(points)[possible], log_weights[possible]

    def refit(self, chains: Chains, joint: Surrogate) -> None:
        """Fit the mixture, and judge whether the move is `sufficient` by itself."""
        if not self._visited:
            return
        accepted = np.mean(self._accepted) if self._accepted else 1.0
        self.sufficient, self._accepted = (
            accepted > _ENOUGH_ACCEPTED and self.step > _LONG_ENOUGH_STEP,
            [],
        )
        self.learn_reach()
        try:
            self._fit(chains, self._whitened(chains, joint, 0.0), np.concatenate(self._visited))
        except np.linalg.LinAlgError:
            # No mixture fits chains that drift without end, as they may under a flat prior.
            self._fitted, self.sufficient = None, False

    def _fit(self, chains: Chains, block: Whitened, visited: Array) -> None:
        evenly, fewest = np.full(len(visited), 1 / len(visited)), 1 if self.ready else _FIRST_ROUNDS
        mixture = self._fitted or StudentMixture.around(visited, _COMPONENTS, self._rng)
        for count in range(1, _MOST_ROUNDS + 1):
            self._mixture = mixture.defensive()
            points, log_weights = self._weighed(chains, block)
            if not len(points):
                raise np.linalg.LinAlgError("No point is possible.")
            weights = truncated_weights(log_weights)
            effective = 1 / (weights @ weights)
            self._rounds = [*self._rounds[1 - _ROUNDS_POOLED :], (points, effective * weights)]
            x, pooled = map(np.concatenate, zip(*self._rounds, strict=True))
            pooled = np.append(
                (1 - _WEIGHT_OF_CHAINS) * pooled / pooled.sum(), _WEIGHT_OF_CHAINS * evenly
            )
            for _ in range(_EM_STEPS):
                mixture = mixture.refitted(np.vstack([x, visited]), pooled)
            if count >= fewest and effective > _EVEN_ENOUGH * len(points):
                break
        self._fitted, self._mixture = mixture, mixture.defensive()
