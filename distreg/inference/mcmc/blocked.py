"""The blocked sampler's main move, for all chains as one batch.

A surrogate likelihood gives a Gaussian for a block of coefficients, and so whitened coordinates
for them, at any value of the hyperparameters. A move first proposes hyperparameters with the
whitened coordinates held fixed, which leaves no funnel, and then updates those coordinates by
Hamiltonian dynamics whose Gaussian part is integrated exactly. Every proposal is accepted or
rejected on the true posterior, so a poor surrogate costs time but never accuracy.
"""

import math

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Conditional, Surrogate
from distreg.inference.mcmc.chains import Chains, overwrite
from distreg.inference.proposal import Walk, metropolis, proposals
from distreg.model.posterior import Posterior

QUARTER_TURN = math.pi / 2
_TARGET = 0.8
MOST_STEPS = 24


class Move:
    """The update of some parameters' coefficients, and of their terms' hyperparameters."""

    def __init__(
        self,
        posterior: Posterior,
        parameters: tuple[int, ...],
        sample: Array,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self._system, self._rng = posterior, posterior.system(parameters), rng
        own = np.concatenate([posterior.coordinates(part) for part in self._system.parts])
        self.proposals = proposals(np.intersect1d(own, posterior.scales), sample)
        self.step, self.most_steps = QUARTER_TURN, MOST_STEPS
        self.acceptance = np.zeros(0)
        self.reach, self._seen = 1.0, list[Array]()
        self._last: tuple[Surrogate, Conditional, Array] | None = None
        self._sites, self._walks = [], []
        for part, prior in posterior.shrunk:
            if part in self._system.parts:
                from distreg.inference.mcmc.local_scales import Sites

                self._sites.append(Sites(posterior, part, rng))
                self._walks += [Walk(posterior.coordinates(part)[0], 0.2)] * prior.hypers[0].tied
        # Many coefficients can fit the rows as closely as sigma says, and so hold sigma in place.
        crowded = self._system.size > posterior.nobs / 3
        others = [k for k in posterior.parameters if k not in parameters and crowded]
        places = [at for at in map(posterior.intercept, others) if at is not None]
        self._shifts = [Walk(at, posterior.nobs**-0.5) for at in places]

    def _expand(self, joint: Surrogate, b: Array) -> Surrogate:
        """Return the surrogate given the other coefficients. It must not depend on the block's."""
        if self._system is joint.system:
            return joint
        b = self._placed(b, joint.reference[:, self._system.index])
        gradient, information = self._posterior.expand(self._system, b, average=False, rough=True)
        return Surrogate(self._posterior, self._system, b, gradient, information(1.0))

    def _placed(self, b: Array, own: Array) -> Array:
        if self._system.size == b.shape[1]:
            return own
        b = b.copy()
        b[:, self._system.index] = own
        return b

    def __call__(self, chains: Chains, joint: Surrogate, rate: float, alone: bool) -> None:
        """Update the chains in place, tuning at the given rate; `alone` if no other move does."""
        rng, surrogate = self._rng, self._expand(joint, chains.b)
        for sites in self._sites:
            sites(chains, surrogate, rate)
        if alone and not self._sites and self._last and self._last[0] is surrogate:
            _, conditional, z = self._last
        else:
            conditional = surrogate.conditional(chains.prior)
            z = surrogate.whiten(chains.prior, conditional, chains.b)

        def carry(
            to: Surrogate, b: Array, t: Array, correction: Array | float = 0.0
        ) -> tuple[Array, Array]:
            """Try new values outside the block, with its whitened coefficients carried along."""
            prior = chains.prior if t is chains.t else self._posterior.prior(t)
            moved = to.conditional(prior)
            trial = Chains.at(self._posterior, self._placed(b, moved.at(z)), t, prior)
            jacobian = conditional.factor.log_determinant - moved.factor.log_determinant
            accept, chance = metropolis(trial.density - chains.density + jacobian + correction, rng)
            chains.take(trial, accept)
            overwrite(conditional, moved, accept)
            return accept, chance

        for proposal in self.proposals:
            proposal.tune(carry(surrogate, chains.b, *proposal.propose(chains.t, rng))[1], rate)
        for walk in self._walks:
            walk.record(*carry(surrogate, chains.b, walk.propose(chains.t, rng)), rate)
        for walk in self._shifts:
            b = walk.propose(chains.b, rng)
            walk.record(*carry(self._expand(joint, b), b, chains.t), rate)
        self._last = surrogate, conditional, self._hamiltonian(chains, conditional, z)
        if rate:
            self._seen.append(z[:, self._system.sparse_size :])
            growth = math.exp(rate * (self.acceptance.mean() - _TARGET))
            self.step = min(self.step * growth, 2 * QUARTER_TURN)

    def forget(self) -> None:
        """Drop the whitened coefficients of the last call, since the chains have moved."""
        self._last = None

    def learn_reach(self) -> None:
        """Lengthen the trajectories if the posterior has proved wider than the surrogate says.

        That happens where the likelihood levels off on one side, as for a probability near zero.
        """
        if self._seen and self._seen[0].size:
            widest = np.nan_to_num(np.concatenate(self._seen).std(axis=0)).max()
            self.reach = float(np.clip(widest - 0.25, 1, 8))
        self._seen = []

    def _hamiltonian(self, chains: Chains, conditional: Conditional, start: Array) -> Array:
        """Update the coefficients, and return their whitened values."""
        posterior, system, rng = self._posterior, self._system, self._rng
        length = QUARTER_TURN * self.reach ** rng.uniform(0.5, 1.5)
        # An occasional fine trajectory frees a chain from a corner of high curvature.
        finer = 4 if self.step < QUARTER_TURN and rng.random() < 0.05 else 1
        steps = finer * min(max(int(length / self.step + rng.random()), 1), self.most_steps)
        angle = (
            min(length, self.most_steps * self.step)
            / steps
            * rng.uniform(0.75, 1.25, (len(start), 1))
        )
        # Position and momentum as one complex number, which the Gaussian part only rotates.
        point = start + 1j * rng.standard_normal(start.shape)
        half_step, kinetic = np.exp(-0.5j * angle), np.vecdot(point.imag, point.imag)
        for _ in range(steps):
            point *= half_step
            z = point.real.copy()
            b = self._placed(chains.b, conditional.at(z))
            gradient = posterior.log_likelihood(b, system.parameters)[1]
            gradient += posterior.log_prior(chains.prior, b)[1]
            point.imag += angle * (conditional.factor.solve(gradient[:, system.index]) + z)
            point *= half_step
        b = self._placed(chains.b, conditional.at(point.real.copy()))
        trial = Chains.at(posterior, b, chains.t, chains.prior)
        kinetic -= np.vecdot(point.imag, point.imag)
        accept, self.acceptance = metropolis(trial.density - chains.density + kinetic / 2, rng)
        chains.take(trial, accept)
        return np.where(accept[:, None], point.real, start)
