"""A cheap stand-in for the joint move, where the surrogate is close to the posterior.

Under the surrogate, the scales have a marginal m(t) that needs no pass over the rows, and the
whitened coefficients z are standard normal. So a whole new state is proposed by some
Metropolis-Hastings steps of t under m alone, and a fresh z. That is reversible for the
approximation, and so it is accepted with the ratio of the importance weights,

    w(b', t') / w(b, t),        w = p(b, t | y) / [m(t) det L(t) Normal(z)].

This is the surrogate transition method of Liu (2001, section 9.4.3). It takes one pass over the
rows and no gradient, which is about a fifth of the cost of the usual move. But it holds on to a
state of high weight, as in a tail that the surrogate lacks. So the sampler alternates the two.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.blocked import Move
from distreg.inference.mcmc.chains import Chains, overwrite
from distreg.inference.mcmc.tails import Tail
from distreg.inference.mcmc.work import Work
from distreg.inference.proposal import metropolis
from distreg.inference.tuning import Log
from distreg.model.posterior import Posterior

# The least rates of acceptance at which the usual move is made only once in so many sweeps.
_CYCLES = {0.8: 8, 0.6: 4}
# They are tried in every other sweep, if the rows are at least this share of a sweep's work.
_TRIAL_CYCLE, _LEAST_SHARE_OF_ROWS = 2, 0.5
# With this share, a second round of the scales' steps is nearly free.
_SHARE_FOR_TWO_ROUNDS = 0.75


class JointMove(Move):
    """The move of all parameters, which can also make a surrogate transition.

    Attributes
    ----------
    cycle : int
        The usual move is made once in so many sweeps, and a transition in the others.
    tails : list of Tail
        The usual move ends with these. They belong to the whitening of one surrogate.
    """

    TUNED = (*Move.TUNED, "_accepted")

    def __init__(self, posterior: Posterior, sample: Array, rng: np.random.Generator) -> None:
        super().__init__(posterior, posterior.system(posterior.parameters), sample, rng)
        self.cycle, self._rounds, self._sweeps = 1, 0, 0
        self._accepted = Log()
        self.tails: list[Tail] = []

    def __call__(self, chains: Chains, joint: Surrogate, tuning_rate: float, alone: bool) -> None:
        """Make the usual move, as `Move` does, and then go along the `tails`."""
        super().__call__(chains, joint, tuning_rate, alone)
        for tail in self.tails:
            block = self._last
            assert block is not None
            z, _ = tail.move(self._posterior, chains, block.conditional, block.z, self._rng)
            self._last = block._replace(z=z)

    def plan_transitions(self, chains: int) -> None:
        """Begin to try them if they would save time, or else judge them by their acceptance."""
        if not self._rounds:
            work = Work.of(self._posterior)
            rows = work.overhead + chains * work.rows
            scales = len(self.proposals) * (work.overhead + chains * work.factorisation)
            share = rows / (rows + scales)
            self._rounds = 2 if share > _SHARE_FOR_TWO_ROUNDS else 1
            self.cycle = _TRIAL_CYCLE if share > _LEAST_SHARE_OF_ROWS else 1
        elif self._accepted:
            rate = np.concatenate(self._accepted).mean()
            self.cycle = max((cycle for least, cycle in _CYCLES.items() if rate > least), default=1)

    def transition_is_due(self) -> bool:
        """Count a sweep, and say whether it is to be a transition."""
        self._sweeps += 1
        return self._sweeps % self.cycle > 0

    def transition(self, chains: Chains, joint: Surrogate, tuning_rate: float) -> Array:
        """Update the chains in place, and return their probabilities of acceptance.

        No other move may have changed them since this one.
        """
        rng, priors, block = self._rng, self._posterior.priors, self._last
        if not (block and block.joint is joint):
            block = self._whitened(chains, joint, 0.0)
        steps = self.merged.or_else(self.proposals, rng) * self._rounds
        start = joint.marginal_at(chains.prior, block.conditional) if steps else np.zeros(1)
        t, prior, conditional, marginal = chains.t, chains.prior, block.conditional, start
        # In random order, so that the steps together are reversible.
        for at in rng.permutation(len(steps)):
            before = t, prior, conditional, marginal
            t, correction = steps[at].propose(t, rng)
            prior = priors.given(t)
            conditional = joint.conditional(prior)
            marginal = joint.marginal_at(prior, conditional)
            accept, _ = metropolis(marginal - before[-1] + correction, rng)
            overwrite((t, prior, conditional, marginal), before, ~accept)

        z = rng.standard_normal(block.z.shape)
        trial = Chains.at(self._posterior, conditional.at(z), t, prior)
        new = marginal + conditional.factor.log_determinant - np.vecdot(z, z) / 2
        old = start + block.conditional.factor.log_determinant - np.vecdot(block.z, block.z) / 2
        accept, probability = metropolis(trial.density - new - (chains.density - old), rng)
        chains.take(trial, accept)
        overwrite(block.conditional, conditional, accept)
        self._last = block._replace(z=np.where(accept[:, None], z, block.z))
        if tuning_rate:
            self._accepted.append(probability)
        return probability
