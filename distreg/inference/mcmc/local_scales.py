"""Update the scales of a shrinkage term, column by column and with no factorisation.

A `column_pass` under the surrogate proposes new local scales and coefficients, alone or with a step
of a global scale. One Metropolis step on the true posterior makes it exact.
"""

import numpy as np

from distreg.arrays import Array, Mask
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.column_pass import FIRST_GLOBAL_STEP, ColumnPass, Quadratic
from distreg.inference.proposal import FAST_TUNING, WALK_TARGET, GuidedWalk, metropolis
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
# The first global scale, which all columns share, mixes slowest of all. So it gets a further step.
_MORE_STEPS = 1


class LocalScales:
    """The move for one term whose prior has local scales."""

    TUNED = "_columns", "_walks", "_share", "_votes_for_second_pass"

    def __init__(self, posterior: Posterior, part: Part, rng: np.random.Generator) -> None:
        self._posterior, self._part, self._rng = posterior, part, rng
        self._columns = ColumnPass(posterior.priors, part, _CANDIDATES, rng)
        self._walks = [GuidedWalk(place, FIRST_GLOBAL_STEP) for place in self._columns.globals]
        self._share = 1.0
        # During warm-up each poor pass adds a vote, and each good one takes a vote away.
        self._votes_for_second_pass = 0

    def __call__(self, chains: Chains, surrogate: Surrogate, tuning_rate: float) -> None:
        """Update the chains in place: the local scales alone, then with each global one."""
        acceptance = self._pass(chains, surrogate, chains.t, self._share)[1].mean()
        if tuning_rate:
            self._columns.tune(chains.t, self._quadratic(chains, surrogate), tuning_rate)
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

    def _pass(
        self, chains: Chains, surrogate: Surrogate, t: Array, share: float
    ) -> tuple[Mask, Array]:
        """Try the global scales of `t`, with new values for a share of the columns."""
        rng, part, columns = self._rng, self._part, self._columns
        order = rng.permutation(part.prior.size)[: max(int(share * part.prior.size), 1)]
        quadratic = self._quadratic(chains, surrogate)
        visit = columns(chains.b[:, part.coefficients], chains.t, t, quadratic, order)
        b = chains.b.copy()
        b[:, part.coefficients] = visit.b
        trial = Chains.at(self._posterior, b, visit.t)

        def unseen(state: Chains) -> Array:
            hypers, log_sigma = state.prior.hypers[:, part.hypers], part.noise.log_sigma(state.b)
            return state.non_gaussian + columns.log_global_prior(state.t, hypers, log_sigma)

        # The true likelihood takes the place of the surrogate.
        log_ratio = visit.log_ratio - visit.rise + unseen(trial) - unseen(chains)
        accept, probability = metropolis(
            np.where(np.isfinite(trial.density), log_ratio, np.nan), rng
        )
        chains.take(trial, accept)
        return accept, probability

    def _quadratic(self, chains: Chains, surrogate: Surrogate) -> Quadratic:
        place, system = self._part.coefficients, surrogate.system
        slope = surrogate.slope(chains.b)[:, system.sparse_size :][:, system.dense_place(place)]
        matrices, weights = surrogate.curvatures(place)
        curvatures = weights @ matrices[0].T ** 2 if weights.size else matrices.diagonal(0, 1, 2)
        fall = np.zeros((len(slope), matrices.shape[2]))
        return Quadratic(matrices, weights, curvatures.copy(), slope.copy(), fall)
