"""Jumps across the whole posterior, for small models that are far from Gaussian.

Hamiltonian dynamics crawl along a wall of the likelihood, over a plateau, or round a bend. With few
unknowns, a mixture of Student t distributions can be fitted to such a shape by population Monte
Carlo (Cappé et al. 2008). Each chain then chooses among its own state and several independent draws
from the mixture, in proportion to their importance weights. That is iterated sampling importance
resampling (Andrieu, Lee and Vihola 2018), which is exact whatever the mixture. It needs no
gradient, and many points cost far less in one batch than one after another.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.chains import Chains

# Beyond this many unknowns, importance weights are too uneven for any jump to be taken.
MOST_UNKNOWNS = 32
# Enough to follow a bend, and few enough that each has hundreds of points.
_COMPONENTS = 8
# Degrees of freedom. Tails heavier than the posterior's keep the weights bounded.
_NU = 5.0
# Each component has a copy that is this much wider and takes this share of its draws, so that the
# next round can find what the last one missed (Hesterberg's defensive mixture).
_WIDER, _WIDE_SHARE = 2.5, 0.12
# The fit's rounds cost as many evaluations as a default run's 4,000 draws at four steps each.
_ROUNDS, _ROUND_DRAWS, _EM_STEPS = 8, 2000, 4
# Each round is fitted to the points of the last few. The chains' own draws keep a share of the
# weight, since they know of any far corner.
_ROUNDS_POOLED, _WEIGHT_OF_POINTS, _WEIGHT_OF_CHAINS = 3, 0.85, 0.15
# A point with less than this share of an even weight is left out of the EM steps, to save time.
_NEGLIGIBLE_WEIGHT = 1e-3
# A share that every component keeps, so that none dies before it has found its place.
_LEAST_SHARE = 0.01
# As a share of all the points' variance. Without it a component would collapse on a point that a
# stuck chain has repeated.
_LEAST_VARIANCE, _TINY = 1e-3, 1e-12
# For each chain and sweep. At an efficiency of 5%, a chain then jumps in nearly half its sweeps.
_CANDIDATES = 16
# Candidates are evaluated ahead, for so many chains times sweeps in one batch.
_JUMPS_AT_ONCE = 128


class StudentMixture(NamedTuple):
    """Multivariate t distributions: their shares, centres, and Cholesky roots of their scales."""

    shares: Array
    centres: Array
    roots: Array
    inverse_roots: Array

    @classmethod
    def of(cls, shares: Array, centres: Array, scales: Array) -> "StudentMixture":
        """Make a mixture from scale matrices."""
        if not (np.isfinite(shares).all() and np.isfinite(scales).all()):
            raise np.linalg.LinAlgError("The points overflow.")
        roots = np.linalg.cholesky(scales)
        return cls(shares / shares.sum(), centres, roots, np.linalg.inv(roots))

    @classmethod
    def around(cls, x: Array, rng: np.random.Generator) -> "StudentMixture":
        """Return a first guess: the covariance of the points `x`, about a few of them."""
        scale = np.atleast_2d(np.cov(x.T))
        scale += np.diag(_LEAST_VARIANCE * np.diag(scale) + _TINY)
        centres = x[rng.choice(len(x), _COMPONENTS)]
        return cls.of(np.ones(_COMPONENTS), centres, np.array([scale] * _COMPONENTS))

    def defensive(self) -> "StudentMixture":
        """Return the mixture with a wide copy of each component."""
        return StudentMixture(
            np.concatenate([(1 - _WIDE_SHARE) * self.shares, _WIDE_SHARE * self.shares]),
            np.concatenate([self.centres, self.centres]),
            np.concatenate([self.roots, self.roots * _WIDER]),
            np.concatenate([self.inverse_roots, self.inverse_roots / _WIDER]),
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        which = rng.choice(len(self.shares), count, p=self.shares)
        z = rng.standard_normal((count, self.centres.shape[1]))
        z *= np.sqrt(_NU / rng.chisquare(_NU, (count, 1)))
        return self.centres[which] + np.matvec(self.roots[which], z)

    def _by_component(self, x: Array) -> tuple[Array, Array]:
        """Return each component's log share plus log density, and squared distance, at `x`."""
        z = (x - self.centres[:, None]) @ self.inverse_roots.mT
        distances = np.vecdot(z, z)
        heights = np.log(self.shares) - np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return heights[:, None] - (_NU + x.shape[1]) / 2 * np.log1p(distances / _NU), distances

    def log_density(self, x: Array) -> Array:
        """Return the log density, up to a constant that depends only on the dimension."""
        logs, _ = self._by_component(x)
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    def refitted(self, x: Array, weights: Array) -> "StudentMixture":
        """Take one step of the EM algorithm towards points whose weights sum to one."""
        size, effective = x.shape[1], 1 / (weights @ weights)
        logs, distances = self._by_component(x)
        # In units of effective points.
        memberships = softmax(logs, axis=0) * weights * effective
        counts = memberships.sum(axis=1)
        pulls = memberships * (_NU + size) / (_NU + distances)
        centres = (pulls @ x + self.centres) / (pulls.sum(axis=1, keepdims=True) + 1)
        gaps = x - centres[:, None]
        scatter = (gaps.mT * pulls[:, None]) @ gaps
        # Imagined points at the old scale steady a component that has few real ones.
        imagined, variances = size + 2, weights @ (x - weights @ x) ** 2
        floor = np.diag(_LEAST_VARIANCE * variances + _TINY)
        scales = scatter + imagined * (self.roots @ self.roots.mT + floor)
        scales /= (counts + imagined)[:, None, None]
        return self.of(counts + _LEAST_SHARE * effective, centres, scales)


def _truncated(log_weights: Array) -> Array:
    """Normalise n importance weights, with the sqrt(n) / 2 largest cut down to the next."""
    largest = int(np.sqrt(np.isfinite(log_weights).sum()) / 2)
    return softmax(np.minimum(log_weights, np.sort(log_weights)[-1 - largest]))


class Jumps:
    """The move. Its points are the whitened coefficients, then the hyperparameters' coordinates.

    Attributes
    ----------
    efficiency : float
        The share of the mixture's draws that are effective.
    """

    def __init__(self, surrogate: Surrogate, b: Array, t: Array, rng: np.random.Generator) -> None:
        """Fit the mixture, starting from draws `b` and `t` of the chains."""
        self._surrogate, self._posterior, self._rng = surrogate, surrogate.posterior, rng
        self._waiting: list[tuple[Array, Array, Array]] = []
        visited, visited_density = self._whitened(Chains.at(self._posterior, b, t))
        visited = visited[np.isfinite(visited_density)]
        if len(visited) < 2:
            raise np.linalg.LinAlgError("The chains have no density.")
        mixture = StudentMixture.around(visited, rng)
        for _ in range(2 * _EM_STEPS):
            mixture = mixture.refitted(visited, np.full(len(visited), 1 / len(visited)))
        points, logs = [], []
        for _ in range(_ROUNDS):
            self._mixture = mixture.defensive()
            x, _, log_weights = self._candidates(_ROUND_DRAWS)
            points.append(x[np.isfinite(log_weights)])
            logs.append(log_weights[np.isfinite(log_weights)])
            if not len(logs[-1]):
                break
            x = np.concatenate([*points[-_ROUNDS_POOLED:], visited])
            share = np.full(len(visited), _WEIGHT_OF_CHAINS / len(visited))
            pooled = _truncated(np.concatenate(logs[-_ROUNDS_POOLED:]))
            weights = np.concatenate([_WEIGHT_OF_POINTS * pooled, share])
            kept = weights > _NEGLIGIBLE_WEIGHT / len(weights)
            for _ in range(_EM_STEPS):
                mixture = mixture.refitted(x[kept], weights[kept])
        self._mixture = mixture.defensive()
        self.efficiency = 0.0
        if len(logs[-1]):
            self.efficiency = float(1 / (softmax(logs[-1]) ** 2).sum() / _ROUND_DRAWS)

    def _whitened(self, chains: Chains) -> tuple[Array, Array]:
        """Return the chains' points, and the log posterior density of those."""
        conditional = self._surrogate.conditional(chains.prior)
        z = self._surrogate.whiten(chains.prior, conditional, chains.b)
        return np.hstack([z, chains.t]), chains.density - conditional.factor.log_determinant

    def _candidates(self, count: int) -> tuple[Array, Array, Array]:
        """Draw points, and return them with their coefficients and log importance weights."""
        posterior, x = self._posterior, self._mixture.draw(count, self._rng)
        z, t = x[:, : posterior.size], x[:, posterior.size :]
        # Without hyperparameters, one factorisation serves all.
        prior = posterior.priors.given(t if t.size else t[:1])
        conditional = self._surrogate.conditional(prior)
        b = conditional.at(z) if t.size else conditional.at_many(z[:, None])[:, 0]
        density = Chains.at(posterior, b, t, prior).density - conditional.factor.log_determinant
        log_weights = density - self._mixture.log_density(x)
        return x, b, np.where(np.isfinite(log_weights), log_weights, -np.inf)

    def __call__(self, chains: Chains) -> None:
        """Update the chains in place."""
        count, rng = len(chains.b), self._rng
        if not self._waiting or len(self._waiting[-1][0]) != count:
            shape = max(_JUMPS_AT_ONCE // count, 1), count, _CANDIDATES
            x, b, log_weights = self._candidates(int(np.prod(shape)))
            b, x = b.reshape(*shape, -1), x.reshape(*shape, -1)
            t = x[..., self._posterior.size :]
            self._waiting = list(zip(b, t, log_weights.reshape(shape), strict=True))
        b, t, log_weights = self._waiting.pop()
        here, density = self._whitened(chains)
        own = density - self._mixture.log_density(here)
        # The largest of log weights plus Gumbel noise is a draw in proportion to the weights.
        scores = log_weights + rng.gumbel(size=log_weights.shape)
        best = np.arange(count), scores.argmax(axis=1)
        accept = scores[best] > own + rng.gumbel(size=count)
        if accept.any():
            chains.take(Chains.at(self._posterior, b[best], t[best]), accept)
