"""Leaps of the scales and of sigma together, for a model whose coefficients could fit every row.

A process with a level for each row trades off against the noise: their variances add up to about
that of the data. The posterior is then a bent ridge, often with a long arm where either one is near
zero. Steps of one unknown at a time crawl along it.

But given the scales and the few coefficients of the other parameters, the first parameter's have a
Gaussian that is exact for a gaussian response. So those few unknowns are proposed together, with z
held as in `blocked`, and independently of where they are. The proposal is a mixture that is fitted
to their posterior by population Monte Carlo, as in `jumps`, after a `Shear` has made the
ridge straight.
"""

from typing import NamedTuple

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
# The points of one round of the fit: where factorisations are expensive, and where they are not.
_FEW_POINTS, _MANY_POINTS = 160, 480
# The first fit has several rounds, and each later one has one. More follow while the weights are
# uneven.
_FIRST_ROUNDS, _MOST_ROUNDS, _EM_STEPS, _EVEN_ENOUGH = 3, 6, 15, 0.4
# The values of log c that a `Shear` is chosen among, about that which makes both variances equal.
_LOG_RATIOS = np.arange(-8, 4, 0.1)
# The leaps in each sweep of a run that starts again.
_MORE_LEAPS = 3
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
    return (
        plain and count <= _MOST_CARRIED and 0 < len(priors.scale_places) <= _MOST_LEAPING - count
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


class _Proposal(NamedTuple):
    shear: Shear
    mixture: StudentMixture

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.shear.undo(self.mixture.draw(count, rng))

    def log_density(self, x: Array) -> Array:
        return self.mixture.log_density(self.shear.apply(x))


class Leaps(Move):
    """The move of the first parameter. It is `ready` once it has watched some sweeps of others."""

    def __init__(self, posterior: Posterior, sample: Array, rng: np.random.Generator) -> None:
        super().__init__(posterior, posterior.parameters[:1], sample, rng)
        self._carried = np.setdiff1d(np.arange(posterior.size), self._system.index)
        self._scales = posterior.priors.scale_places
        self._proposal: _Proposal | None = None
        self._visited, self._accepted = list[Array](), list[Array]()
        self._rounds: list[tuple[Array, Array]] = []
        self.sufficient, self._leaps = False, 1

    @property
    def ready(self) -> bool:
        """Whether it has a mixture to propose from."""
        return self._proposal is not None

    def _point(self, b: Array, t: Array) -> Array:
        return np.hstack([t[:, self._scales], b[:, self._carried]])

    def _at(self, b: Array, t: Array, x: Array) -> tuple[Array, Array]:
        """Return copies of b and t, with the unknowns that leap set to `x`."""
        b, t = b.copy(), t.copy()
        t[:, self._scales], b[:, self._carried] = np.hsplit(x, [len(self._scales)])
        return b, t

    def _move_scales(self, chains: Chains, block: Whitened, tuning_rate: float) -> None:
        assert self._proposal
        for _ in range(self._leaps):
            x = self._proposal.draw(len(chains.b), self._rng)
            both = self._proposal.log_density(np.vstack([self._point(chains.b, chains.t), x]))
            (here, there), (b, t) = both.reshape(2, -1), self._at(chains.b, chains.t, x)
            surrogate = self._surrogate_given_others(block.joint, b)
            _, probability = self._try_with_z_held(chains, block, surrogate, b, t, here - there)
            if tuning_rate:
                self._accepted.append(probability)

    # The rest adapts the move, and is never called while draws are kept.

    def watch(self, chains: Chains) -> None:
        """Note where the chains are."""
        self._visited.append(self._point(chains.b, chains.t))

    def strengthen(self, chains: Chains, joint: Surrogate, b: Array, t: Array) -> None:
        """Learn from the draws of a run that fell short, and leap more often."""
        self._visited, self._leaps = [self._point(b, t)], _MORE_LEAPS
        self._accepted = []
        self.refit(chains, joint, _MOST_ROUNDS)

    def _weighed(self, chains: Chains, block: Whitened) -> tuple[Array, Array]:
        """Draw a round of points, and return those that are possible with their weights."""
        assert self._proposal
        joint, count = block.joint, _FEW_POINTS if block.joint.expensive else _MANY_POINTS
        x, log_weights = self._proposal.draw(count, self._rng), np.empty(count)
        for batch in joint.batches(count):
            own = np.arange(count)[batch] % len(chains.b)
            (b, t), z = self._at(chains.b[own], chains.t[own], x[batch]), block.z[own]
            prior = self._posterior.priors.given(t)
            moved = self._surrogate_given_others(joint, b).conditional(prior)
            density = self._posterior.log_density(prior, self._with_block(b, moved.at(z)))
            # Each chain's z adds a constant to its densities: this, if the Gaussian is exact.
            log_weights[batch] = density - moved.factor.log_determinant + np.vecdot(z, z) / 2
        log_weights -= self._proposal.log_density(x)
        return x[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)]

    def refit(self, chains: Chains, joint: Surrogate, fewest_rounds: int = 1) -> None:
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
            block, visited = self._whitened(chains, joint, 0.0), np.concatenate(self._visited)
            self._fit(chains, block, visited, fewest_rounds if self.ready else _FIRST_ROUNDS)
        except np.linalg.LinAlgError:
            # No mixture fits chains that drift without end, as they may under a flat prior.
            self._proposal, self.sufficient = None, False

    def _fit(self, chains: Chains, block: Whitened, visited: Array, fewest_rounds: int) -> None:
        self._proposal = self._proposal or self._fitted(visited)
        for count in range(1, _MOST_ROUNDS + 1):
            points, log_weights = self._weighed(chains, block)
            if not len(points):
                raise np.linalg.LinAlgError("No point is possible.")
            weights = truncated_weights(log_weights)
            effective = 1 / (weights @ weights)
            self._rounds = [*self._rounds[1 - _ROUNDS_POOLED :], (points, effective * weights)]
            self._proposal = self._fitted(visited)
            if count >= fewest_rounds and effective > _EVEN_ENOUGH * len(points):
                break

    def _fitted(self, visited: Array) -> _Proposal:
        """Fit a proposal to the chains' points, and to those of the last rounds."""
        total = sum(weights.sum() for _, weights in self._rounds) or 1.0
        own = np.full(
            len(visited), _WEIGHT_OF_CHAINS / (1 - _WEIGHT_OF_CHAINS) * total / len(visited)
        )
        x, weights = map(np.concatenate, zip(*self._rounds, (visited, own), strict=True))
        weights /= weights.sum()
        shear = Shear.best(x, weights, len(self._scales))
        x = shear.apply(x)
        mixture = StudentMixture.around(
            self._rng.choice(x, len(x), p=weights), _COMPONENTS, self._rng
        )
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(x, weights)
        return _Proposal(shear, mixture.defensive())
