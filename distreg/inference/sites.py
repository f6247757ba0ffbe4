"""Update the scales of a shrinkage term, with no factorisation.

Each column draws a few candidate scales, and picks among them and its own with its coefficient
integrated out under the surrogate. That takes it between negligible and large in one step.
Columns come in random order, so the whole is reversible for the surrogate, and one acceptance
step on the true likelihood makes it exact.
"""

from typing import Any

import numpy as np

from distreg.inference.chains import Chains
from distreg.inference.proposal import metropolis
from distreg.inference.surrogate import Surrogate
from distreg.model.draws import Array
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.model.sparse import compiled
from distreg.priors.shrinkage import ShrinkagePrior

_CANDIDATES = 8
_MOST_PASSES = 1.5


@compiled
def _visit(
    information: Any, gradient: Any, b: Any, options: Any, order: Any, noise: Any, chosen: Any
) -> None:
    """Run the Gibbs steps. `options` holds each candidate's log weight, mean and precision."""
    scores = np.empty(options.shape[2])
    for c in range(len(b)):
        own = information[c % len(information)]
        weight, mean, precision = options[0, c], options[1, c], options[2, c]
        for step in range(order.shape[1]):
            j = order[c, step]
            d = own[j, j]
            r = gradient[c, j] + d * b[c, j]
            best = -np.inf
            for k in range(len(scores)):
                m, total = mean[k, j], d + precision[k, j]
                fit = (r - d * m) ** 2 / total + m * (2 * r - d * m)
                scores[k] = weight[k, j] + fit / 2
                best = max(best, scores[k])
            running = 0.0
            for k in range(len(scores)):
                running += np.exp(scores[k] - best) / np.sqrt(1 + d / precision[k, j])
                scores[k] = running
            k = 0
            while k < len(scores) - 1 and scores[k] < noise[0, c, step] * running:
                k += 1
            m, total = mean[k, j], d + precision[k, j]
            change = m + (r - d * m) / total + noise[1, c, step] / np.sqrt(total) - b[c, j]
            chosen[c, j] = k
            b[c, j] += change
            for i in range(len(own)):
                gradient[c, i] -= own[j, i] * change


class Sites:
    """The move for one shrinkage term."""

    def __init__(self, posterior: Posterior, part: Part) -> None:
        assert isinstance(part.prior, ShrinkagePrior)
        self._posterior, self._part, self._prior = posterior, part, part.prior
        self._global, self._local = np.split(posterior.coordinates(part), [-part.prior.size])
        self._passes, self._steps = 1.0, np.full(len(self._global), 0.5)

    def _candidates(self, t: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return candidate local coordinates, the current ones first, and `_visit`'s options."""
        (centre, scale), shape = self._prior.candidates, (len(t), _CANDIDATES, len(self._local))
        z = rng.logistic(size=shape)
        z[:, 0] = (t[:, self._local] - centre) / scale
        local, every = centre + scale * z, t.repeat(_CANDIDATES, axis=0)
        every[:, self._local] = local.reshape(len(every), -1)
        values, density = self._posterior.hypers.evaluate(every)
        hypers = values[:, self._part.hypers]
        options = np.empty((3, len(every), shape[2]))
        options[1], options[2] = self._prior.mean(hypers), self._prior.diagonal(hypers)
        size = np.abs(z).reshape(len(every), -1)
        options[0] = density[:, self._local] + size + 2 * np.log1p(np.exp(-size))
        options[:, ~np.isfinite(options.sum(axis=0))] = [[-np.inf], [0.0], [1.0]]
        return local, options.reshape(3, *shape)

    def __call__(
        self, chains: Chains, surrogate: Surrogate, rng: np.random.Generator, rate: float
    ) -> None:
        """Update the chains in place, tuning at the given rate."""
        dense = surrogate.system.dense_place(self._part.coefficients)
        information = np.ascontiguousarray(surrogate.information.dense[:, dense, dense])
        for _ in range(3 if self._global.size else 1):
            slope = surrogate.slope(chains.b)[:, surrogate.system.sparse_size :][:, dense]
            self._columns(chains, slope, information, rng, rate)
            for i in [0] * bool(self._global.size) + [*range(self._global.size)]:
                self._rescale(chains, i, np.linalg.diagonal(information), rng, rate)

    def _rescale(
        self, chains: Chains, i: int, information: Array, rng: np.random.Generator, rate: float
    ) -> None:
        """Move a global scale. Columns that the data pin down stay; the others scale with it.

        Which are pinned is drawn at random, and that draw's probability enters the acceptance.
        """
        place, t = self._part.coefficients, chains.t.copy()
        precision = chains.prior.diagonal[:, place]
        pinned = rng.random(precision.shape) * (information + precision) < information
        change = self._steps[i] * rng.standard_normal(len(t))
        t[:, self._global[i]] += change
        if i == 0:  # the scale that multiplies the local ones
            t[:, self._local] -= pinned * change[:, None]
        prior, b = self._posterior.prior(t), chains.b.copy()
        after = prior.diagonal[:, place]
        stretch = np.where(pinned, 1.0, np.sqrt(precision / after))
        scaled = prior.mean[:, place] + stretch * (b - chains.prior.mean)[:, place]
        b[:, place] = np.where(pinned, b[:, place], scaled)
        trial = Chains.at(self._posterior, b, t, prior)
        # The Jacobian is `stretch`, and an unpinned column's odds change by its inverse square.
        correction = np.log((information + precision) / (information + after) / stretch).sum(axis=1)
        accept, chance = metropolis(trial.density - chains.density + correction, rng)
        chains.take(trial, accept)
        self._steps[i] *= np.exp(rate * (chance.mean() - 0.44))

    def _columns(
        self,
        chains: Chains,
        slope: Array,
        information: Array,
        rng: np.random.Generator,
        rate: float,
    ) -> None:
        """Update local scales and their coefficients, given the surrogate's derivatives."""
        posterior, place = self._posterior, self._part.coefficients
        local, options = self._candidates(chains.t, rng)
        count, size = slope.shape
        order = rng.integers(size, size=(count, max(int(self._passes * size), 1)))
        noise = np.stack([rng.random(order.shape), rng.standard_normal(order.shape)])
        own, end, chosen = chains.b[:, place].copy(), slope.copy(), np.zeros(slope.shape, np.int64)
        _visit(information, end, own, options, order, noise, chosen)

        b, t = chains.b.copy(), chains.t.copy()
        b[:, place], t[:, self._local] = own, np.take_along_axis(local, chosen[:, None], 1)[:, 0]
        trial = Chains.at(posterior, b, t)
        expected = np.vecdot(slope + end, own - chains.b[:, place]) / 2
        ties = posterior.ties(trial.prior, b)[0] - posterior.ties(chains.prior, chains.b)[0]
        accept, chance = metropolis(trial.likelihood - chains.likelihood - expected + ties, rng)
        chains.take(trial, accept)
        self._passes = min(self._passes * np.exp(2 * rate * (chance.mean() - 0.5)), _MOST_PASSES)
