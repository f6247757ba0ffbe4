"""Jumps across the whole posterior, for small models that are far from Gaussian.

Hamiltonian dynamics crawl along a wall of the likelihood, over a plateau, or round a bend. With few
unknowns, a mixture of Student t distributions can be fitted to such a shape by population Monte
Carlo (Cappé et al. 2008). Each chain then chooses among its own state and several independent draws
from the mixture, in proportion to their importance weights. That is iterated sampling importance
resampling (Andrieu, Lee and Vihola 2018), which is exact whatever the mixture. It needs no
gradient, and many points cost far less in one batch than one after another.
"""

import numpy as np
from scipy.special import softmax

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mixture import StudentMixture, truncated_weights

# Beyond this many unknowns, importance weights are too uneven for any jump to be taken.
MOST_UNKNOWNS = 32
# Enough to follow a bend, and few enough that each has hundreds of points.
_COMPONENTS = 8
# The fit's rounds cost as many evaluations as a default run's 4,000 draws at four steps each.
_ROUNDS, _ROUND_DRAWS, _EM_STEPS = 8, 2000, 4
# Each round is fitted to the points of the last few. The chains' own draws keep a share of the
# weight, since they know of any far corner.
_ROUNDS_POOLED, _WEIGHT_OF_POINTS, _WEIGHT_OF_CHAINS = 3, 0.85, 0.15
# A point with less than this share of an even weight is left out of the EM steps, to save time.
_NEGLIGIBLE_WEIGHT = 1e-3
# For each chain and sweep. At an efficiency of 5%, a chain then jumps in nearly half its sweeps.
_CANDIDATES = 16
# Candidates are evaluated ahead, for so many chains times sweeps in one batch.
_JUMPS_AT_ONCE = 128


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
        mixture = StudentMixture.around(visited, _COMPONENTS, rng)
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
            pooled = truncated_weights(np.concatenate(logs[-_ROUNDS_POOLED:]))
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
