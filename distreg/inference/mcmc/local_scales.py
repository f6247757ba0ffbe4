"""Update the scales of a shrinkage term, column by column and with no factorisation.

Each column draws a few candidate local scales, and picks among them and its own with its
coefficient integrated out under the surrogate. That takes it between negligible and large in one
step. A global scale can change on the way: each column then passes from the old value to the new
at its turn, so that the global scale too is judged with the rest integrated out. Columns come in
random order, which makes the path reversible, and one acceptance step makes it exact.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.proposal import Walk, metropolis
from distreg.kernels.compiling import compiled
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.terms.shrinkage.priors import ShrinkagePrior

_CANDIDATES = 8


@register_jitable
def _weigh(d: float, r: float, options: Any, running: Any) -> float:
    """Fill `running` with the candidates' cumulated weights, and return the log of their sum."""
    best = -np.inf
    for k in range(len(running)):
        weight, m, precision = options[k, 0], options[k, 1], options[k, 2]
        running[k] = weight + ((r - d * m) ** 2 / (d + precision) + m * (2 * r - d * m)) / 2
        best = max(best, running[k])
    total = 0.0
    for k in range(len(running)):
        total += np.exp(running[k] - best) / np.sqrt(1 + d / options[k, 2])
        running[k] = total
    return best + np.log(total)


@compiled
def _visit(
    information: Any, slope: Any, b: Any, options: Any, order: Any, noise: Any, chosen: Any
) -> Any:
    """Redraw the columns in `order`, and return each chain's log gain in normalising constants.

    `options` is (old and new global scales or just one, chain, column, candidate, 3): the log
    weight of the candidate, and the prior mean and precision that it gives.
    """
    running, gain = np.empty(options.shape[3]), np.zeros(len(b))
    for c in range(len(b)):
        own = information[c % len(information)]
        for step in range(order.shape[1]):
            j = order[c, step]
            d = own[j, j]
            r = slope[c, j] + d * b[c, j]
            before = _weigh(d, r, options[0, c, j], running)
            if len(options) > 1:
                gain[c] += _weigh(d, r, options[1, c, j], running) - before
            k = 0
            while k < len(running) - 1 and running[k] < noise[0, c, step] * running[-1]:
                k += 1
            m, total = options[-1, c, j, k, 1], d + options[-1, c, j, k, 2]
            change = m + (r - d * m) / total + noise[1, c, step] / np.sqrt(total) - b[c, j]
            chosen[c, j] = k
            b[c, j] += change
            for i in range(len(own)):
                slope[c, i] -= own[j, i] * change
    return gain


class Sites:
    """The move for one shrinkage term."""

    def __init__(self, posterior: Posterior, part: Part, rng: np.random.Generator) -> None:
        assert isinstance(part.prior, ShrinkagePrior)
        self._posterior, self._part, self._prior, self._rng = posterior, part, part.prior, rng
        self._global, self._local = np.split(posterior.coordinates(part), [-part.prior.size])
        self._share, self._walks = 1.0, [Walk(place, 0.3) for place in self._global]
        self._rough = 0.0

    def __call__(self, chains: Chains, surrogate: Surrogate, rate: float) -> None:
        """Update the chains in place, tuning at the given rate."""
        ceiling = self._pass(chains, surrogate, chains.t, self._share)[1].mean()
        self._share = min(self._share * np.exp(2 * rate * (ceiling - 0.5)), 1.0)
        if rate:
            self._rough += (ceiling < 0.9) - 0.5
        if self._rough > 0:
            # Where the surrogate is poor, only a few columns at a time get through.
            self._pass(chains, surrogate, chains.t, self._share / 5)
        for walk in self._walks:
            t = walk.propose(chains.t, self._rng)
            walk.record(*self._pass(chains, surrogate, t, self._share), rate, 0.6 * ceiling)

    def _candidates(self, ends: list[Array]) -> tuple[Array, Array, Array]:
        """Return local coordinates (the current ones first), their log prior, and their options."""
        (centre, scale), (count, _) = self._prior.candidates, ends[0].shape
        z = self._rng.logistic(size=(count, _CANDIDATES, len(self._local)))
        z[:, 0] = (ends[0][:, self._local] - centre) / scale
        local, every = centre + scale * z, ends[0].repeat(_CANDIDATES, axis=0)
        every[:, self._local] = local.reshape(len(every), -1)
        values, density = self._posterior.hypers.evaluate(every)
        density, hypers = density[:, self._local].reshape(z.shape), values[:, self._part.hypers]
        options = np.empty((len(ends), 3, *z.shape))
        options[:, 0] = density + np.abs(z) + 2 * np.log1p(np.exp(-np.abs(z)))
        for option, t in zip(options, ends, strict=True):
            # The global hyperparameters come first, and each is a multiple of exp(coordinate).
            growth = np.exp((t - ends[0])[:, self._global]).repeat(_CANDIDATES, axis=0)
            hypers[:, : len(self._global)] *= growth
            option[1].reshape(len(every), -1)[:] = self._prior.mean(hypers)
            option[2] = self._prior.diagonal(hypers).reshape(z.shape)
        options = options.transpose(0, 2, 4, 3, 1).copy()
        options[~np.isfinite(options.sum(axis=-1))] = -np.inf, 0.0, 1.0
        return local, density, options

    def _pass(
        self, chains: Chains, surrogate: Surrogate, t: Array, share: float
    ) -> tuple[Array, Array]:
        """Try the global scales of `t`, with new values for a share of the columns."""
        rng, place, system = self._rng, self._part.coefficients, surrogate.system
        dense = system.dense_place(place)
        information = np.ascontiguousarray(surrogate.information.dense[:, dense, dense])
        slope = surrogate.slope(chains.b)[:, system.sparse_size :][:, dense]
        local, density, options = self._candidates([chains.t] + [t] * (t is not chains.t))
        visits = max(int(share * slope.shape[1]), 1)
        order = rng.random(slope.shape).argsort(axis=1)[:, :visits].copy()
        noise = np.stack([rng.random(order.shape), rng.standard_normal(order.shape)])
        own, end, chosen = chains.b[:, place].copy(), slope.copy(), np.zeros(slope.shape, np.int64)
        gain = _visit(information, end, own, options, order, noise, chosen)

        b, t, rows = chains.b.copy(), t.copy(), np.arange(len(own))[:, None]
        picked = rows, chosen, np.arange(own.shape[1])
        b[:, place], t[:, self._local] = own, local[picked]
        trial = Chains.at(self._posterior, b, t)

        def log_prior(state: Chains) -> Array:
            precision, gap = state.prior.diagonal[:, place], (state.b - state.prior.mean)[:, place]
            return (np.log(precision) - precision * gap**2) / 2

        # What the columns were drawn in proportion to cancels from the acceptance ratio.
        drawn = density[picked] + log_prior(trial) - density[:, 0] - log_prior(chains)
        gain -= (
            drawn[rows, order].sum(axis=1) + np.vecdot(slope + end, own - chains.b[:, place]) / 2
        )
        accept, chance = metropolis(trial.density - chains.density + gain, rng)
        chains.take(trial, accept)
        return accept, chance
