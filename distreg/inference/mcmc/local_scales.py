"""Update the scales of a shrinkage term, column by column and with no factorisation.

Under the surrogate, and given the others, one coefficient has the log likelihood r b - d b² / 2.
A local scale gives it a normal prior of mean m and precision p, and the coefficient integrates out:

    log weight = [(r - d m)² / (d + p) + m (2 r - d m)] / 2 - log(1 + d / p) / 2.

Each column draws a few candidate local scales, picks among them and its own by these weights, and
draws its coefficient anew. That takes it between negligible and large in one step. A global scale
can change on the way: each column then passes from the old value to the new at its turn, so that
the global scale too is judged with the rest integrated out. Columns come in random order, which
makes the path reversible, and one Metropolis step on the true posterior makes it exact.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from distreg.arrays import Array, Mask
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.proposal import FAST_TUNING, WALK_TARGET, GuidedWalk, metropolis
from distreg.kernels.compiling import compiled
from distreg.model.parts import Part
from distreg.model.posterior import Posterior

# For each column, its own included. One of them then mostly lies on the other side of the choice
# between negligible and large.
_CANDIDATES = 8
# The share of the columns that a pass visits is tuned to this acceptance rate.
_TARGET_ACCEPTANCE = 0.5
# If most passes of warm-up were accepted less often than this, the surrogate is poor. Only a few
# columns at a time then get through, so a second pass visits this many times fewer.
_GOOD_ACCEPTANCE, _FEWER = 0.9, 5
# For the log of a global scale. Tuning soon replaces it.
_FIRST_STEP = 0.3
# The first global scale, which all columns share, mixes slowest of all. So it gets further steps.
_MORE_STEPS = 2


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


@register_jitable
def _own_quadratic(matrix: Any, weights: Any, fall: Any, j: int) -> tuple[float, float]:
    """Return column j's curvature, and how far its slope has fallen by the changes so far."""
    if not len(weights):
        return matrix[j, j], fall[j]
    curvature = fallen = 0.0
    for i in range(len(weights)):
        curvature += matrix[j, i] ** 2 * weights[i]
        fallen += matrix[j, i] * fall[i]
    return curvature, fallen


@compiled
def _visit(
    matrices: Any,
    weights: Any,
    slope: Any,
    b: Any,
    options: Any,
    order: Any,
    noise: Any,
    chosen: Any,
) -> Any:
    """Redraw the columns in `order`, and return each chain's log gain, less the surrogate's.

    That is the gain in normalising constants. `matrices` and `weights` are from
    `Surrogate.curvatures`, and `slope` is the surrogate's at `b`. `options` is (old and new global
    scales or just one, chain, column, candidate, 3): the log weight of the candidate, and the prior
    mean and precision that it gives. `noise` has uniform and then normal draws. `b` and `chosen`
    are updated in place.
    """
    running, gain = np.empty(options.shape[3]), np.zeros(len(b))
    for c in range(len(b)):
        own, w = matrices[c % len(matrices)], weights[c % len(weights)]
        # H times the changes so far or, in the space of the rows, W X times them.
        fall = np.zeros(own.shape[1])
        for step in range(order.shape[1]):
            j = order[c, step]
            d, fallen = _own_quadratic(own, w, fall, j)
            r = slope[c, j] - fallen + d * b[c, j]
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
            gain[c] -= change * (slope[c, j] - fallen - d * change / 2)
            if len(w):
                for i in range(len(w)):
                    fall[i] += own[j, i] * w[i] * change
            else:
                for i in range(len(fall)):
                    fall[i] += own[j, i] * change
    return gain


class LocalScales:
    """The move for one term whose prior has local scales."""

    TUNED = "_walks", "_share", "_votes_for_second_pass"

    def __init__(self, posterior: Posterior, part: Part, rng: np.random.Generator) -> None:
        assert part.prior.local_scales is not None
        self._posterior, self._part, self._rng = posterior, part, rng
        self._centre, self._scale = part.prior.local_scales
        self._global, self._local = np.split(posterior.priors.coordinates(part), [-part.prior.size])
        self._walks = [GuidedWalk(place, _FIRST_STEP) for place in self._global]
        self._share = 1.0
        # During warm-up each poor pass adds a vote, and each good one takes a vote away.
        self._votes_for_second_pass = 0

    def __call__(self, chains: Chains, surrogate: Surrogate, tuning_rate: float) -> None:
        """Update the chains in place: the local scales alone, then with each global one."""
        acceptance = self._pass(chains, surrogate, chains.t, self._share)[1].mean()
        if tuning_rate:
            growth = np.exp(FAST_TUNING * tuning_rate * (acceptance - _TARGET_ACCEPTANCE))
            self._share = min(self._share * growth, 1.0)
            self._votes_for_second_pass += 1 if acceptance < _GOOD_ACCEPTANCE else -1
        if self._votes_for_second_pass > 0:
            self._pass(chains, surrogate, chains.t, self._share / _FEWER)
        for walk in self._walks + self._walks[:1] * _MORE_STEPS:
            t = walk.propose(chains.t, self._rng)
            accept, probability = self._pass(chains, surrogate, t, self._share)
            # However short its step, it is accepted no more often than a pass without it.
            walk.record(accept, probability, tuning_rate, WALK_TARGET * acceptance)

    def _candidates(self, ends: list[Array]) -> tuple[Array, Array, Array]:
        """Return local coordinates (the current ones first), their log prior, and their options.

        `ends` has the present t and, if the global scales are to change, the new.
        """
        prior, count = self._part.prior, len(ends[0])
        logistic = self._rng.logistic(size=(count, _CANDIDATES, len(self._local)))
        logistic[:, 0] = (ends[0][:, self._local] - self._centre) / self._scale
        local, every = self._centre + self._scale * logistic, ends[0].repeat(_CANDIDATES, axis=0)
        every[:, self._local] = local.reshape(len(every), -1)
        values, density = self._posterior.priors.hypers.evaluate(every)
        density, hypers = (
            density[:, self._local].reshape(logistic.shape),
            values[:, self._part.hypers],
        )
        options = np.empty((len(ends), 3, *logistic.shape))
        # The importance weight: the prior over the logistic density that proposed it.
        options[:, 0] = density + np.abs(logistic) + 2 * np.log1p(np.exp(-np.abs(logistic)))
        for option, t in zip(options, ends, strict=True):
            # The global hyperparameters come first, and each is a multiple of exp(coordinate).
            growth = np.exp((t - ends[0])[:, self._global]).repeat(_CANDIDATES, axis=0)
            hypers[:, : len(self._global)] *= growth
            option[1].reshape(len(every), -1)[:] = prior.mean(hypers)
            option[2] = prior.diagonal(hypers).reshape(logistic.shape)
        options = options.transpose(0, 2, 4, 3, 1).copy()
        options[~np.isfinite(options.sum(axis=-1))] = -np.inf, 0.0, 1.0
        return local, density, options

    def _pass(
        self, chains: Chains, surrogate: Surrogate, t: Array, share: float
    ) -> tuple[Mask, Array]:
        """Try the global scales of `t`, with new values for a share of the columns."""
        rng, place, system = self._rng, self._part.coefficients, surrogate.system
        dense = system.dense_place(place)
        slope = surrogate.slope(chains.b)[:, system.sparse_size :][:, dense]
        local, density, options = self._candidates([t] if t is chains.t else [chains.t, t])
        visits = max(int(share * slope.shape[1]), 1)
        order = rng.random(slope.shape).argsort(axis=1)[:, :visits].copy()
        noise = np.stack([rng.random(order.shape), rng.standard_normal(order.shape)])
        own, chosen = chains.b[:, place].copy(), np.zeros(slope.shape, np.int64)
        gain = _visit(
            *surrogate.curvatures(place), slope.copy(), own, options, order, noise, chosen
        )

        b, t, rows = chains.b.copy(), t.copy(), np.arange(len(own))[:, None]
        picked = rows, chosen, np.arange(own.shape[1])
        b[:, place], t[:, self._local] = own, local[picked]
        trial = Chains.at(self._posterior, b, t)

        def log_prior(state: Chains) -> Array:
            precision, gap = state.prior.diagonal[:, place], (state.b - state.prior.mean)[:, place]
            return (np.log(precision) - precision * gap**2) / 2

        # What the columns were drawn in proportion to cancels from the acceptance ratio: their
        # priors, and the surrogate, which `_visit` has taken off.
        by_prior = density[picked] + log_prior(trial) - density[:, 0] - log_prior(chains)
        gain -= by_prior[rows, order].sum(axis=1)
        accept, probability = metropolis(trial.density - chains.density + gain, rng)
        chains.take(trial, accept)
        return accept, probability
