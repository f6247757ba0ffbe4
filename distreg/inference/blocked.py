"""The blocked sampler: exact, with all chains advanced as one batch.

A surrogate likelihood gives a Gaussian for a block of coefficients, and so whitened coordinates
for them, at any value of the hyperparameters. A move first proposes hyperparameters with the
whitened coordinates held fixed, which leaves no funnel, and then updates those coordinates by
Hamiltonian dynamics whose Gaussian part is integrated exactly. Every proposal is accepted or
rejected on the true posterior, so a poor surrogate costs time but never accuracy.
"""

import math

import numpy as np

from distreg.errors import InferenceError
from distreg.inference.chains import Chains, overwrite
from distreg.inference.jumps import MOST_UNKNOWNS, Jumps
from distreg.inference.nested import Approximation
from distreg.inference.proposal import Walk, metropolis, proposals
from distreg.inference.surrogate import Conditional, Surrogate, fit_surrogate
from distreg.model.draws import Array
from distreg.model.posterior import Posterior

_QUARTER_TURN = math.pi / 2
_TARGET = 0.8
_MOST_STEPS = 24
# Shares of effective draws at which jumps are worth their cost, and at which they do most of the
# work, so that trajectories can be short.
_USEFUL_JUMPS, _GOOD_JUMPS = 0.004, 0.05
_STEPS_BESIDE_JUMPS, _STEPS_BESIDE_BLOCKS = 2, 8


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
        self.step, self.most_steps = _QUARTER_TURN, _MOST_STEPS
        self.acceptance = np.zeros(0)
        self.reach, self._seen = 1.0, list[Array]()
        self._last: tuple[Surrogate, Conditional, Array] | None = None
        self._sites, self._walks = [], []
        for part, prior in posterior.shrunk:
            if part in self._system.parts:
                from distreg.inference.sites import Sites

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
            self.step = min(self.step * growth, 2 * _QUARTER_TURN)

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
        length = _QUARTER_TURN * self.reach ** rng.uniform(0.5, 1.5)
        # An occasional fine trajectory frees a chain from a corner of high curvature.
        finer = 4 if self.step < _QUARTER_TURN and rng.random() < 0.05 else 1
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


def _start(approximation: Approximation, count: int, rng: np.random.Generator) -> Chains:
    """Start from draws of the approximation, pulling in any that hit a wall of the likelihood."""
    surrogate = approximation.surrogate
    posterior, reference = surrogate.posterior, surrogate.reference
    chains = Chains.at(posterior, *approximation.draw(count, rng))
    floor = posterior.log_likelihood(reference, ())[0] - 10 - posterior.size
    # The mode itself may lie on the wall; the prior's centre does not.
    for goal in [reference] * 8 + [chains.prior.mean] * 30:
        lost = ~np.isfinite(chains.density)
        lost |= (goal is reference) & (chains.likelihood < surrogate.value(chains.b) + floor)
        if not lost.any():
            break
        b = np.where(
            np.isnan(chains.b),
            goal,
            chains.b + (0.5 if goal is reference else 0.3) * (goal - chains.b),
        )
        chains.take(Chains.at(posterior, b, chains.t), lost)
    if not np.isfinite(chains.density).all():
        raise InferenceError("No start was found at which the data are possible.")
    return chains


class Sampler:
    """Chains that start from draws of the Laplace approximation.

    One joint move with a fixed surrogate serves a posterior that is nearly Gaussian given the
    hyperparameters. Where one parameter's precision depends much on another, as the mean's does on
    sigma, each parameter also gets a move of its own, expanded afresh in every sweep.
    """

    def __init__(self, approximation: Approximation, count: int, rng: np.random.Generator) -> None:
        self.surrogate, self._sample, self._rng = (
            approximation.surrogate,
            approximation.coordinates,
            rng,
        )
        self._posterior = posterior = self.surrogate.posterior
        self.chains = _start(approximation, count, rng)
        self._joint = Move(posterior, posterior.parameters, self._sample, rng)
        self._blocks: list[Move] = []
        self._jumps: Jumps | None = None
        self._centred: list[Walk] = []
        # Many shrunk columns make every factorisation dear, and their precision follows sigma.
        self._jointly = sum(prior.size for _, prior in posterior.shrunk) <= 50
        self.choose_blocks()

    @property
    def struggling(self) -> bool:
        """Whether tuning has made the joint move's steps short."""
        return self._joint.step < _QUARTER_TURN / 4

    @property
    def jumping(self) -> bool:
        """Whether jumps do most of the work."""
        return self._jumps is not None and self._jumps.efficiency > _GOOD_JUMPS

    def sweep(self, rate: float = 0.0) -> Array:
        """Update everything once, and return each chain's chance of moving its coefficients."""
        if self._jumps:
            self._jumps(self.chains)
        for walk in self._centred:
            self._move_scale(walk, rate)
        moves = list(self._blocks)
        if self._jointly or not self._blocks:
            moves.insert(0, self._joint)
        alone = not (self._blocks or self._jumps or self._centred)
        for move in moves:
            move(self.chains, self.surrogate, rate, alone)
        return move.acceptance

    def _move_scale(self, walk: Walk, rate: float) -> None:
        """Update a scale with the coefficients held, which needs neither data nor surrogate.

        This works where the surrogate whitens badly, and so complements the usual proposal (the
        interweaving of Yu and Meng 2011).
        """
        chains, posterior = self.chains, self._posterior
        t = walk.propose(chains.t, self._rng)
        prior = posterior.prior(t)
        density = chains.likelihood + posterior.log_prior(prior, chains.b)[0]
        accept, chance = metropolis(density - chains.density, self._rng)
        chains.take(Chains(chains.b, t, prior, chains.likelihood, density), accept)
        walk.record(accept, chance, rate)

    def choose_blocks(self) -> None:
        """Add the moves of single parameters, if the joint move is hard."""
        posterior = self._posterior
        hard = self.struggling or posterior.size > posterior.nobs / 3 or not self._jointly
        if len(posterior.parameters) > 1 and hard and not self._blocks and not self.jumping:
            last_first = posterior.parameters[::-1]
            self._blocks = [Move(posterior, (k,), self._sample, self._rng) for k in last_first]
            self._joint.most_steps = _STEPS_BESIDE_BLOCKS

    def reinforce(self, b: Array, t: Array) -> None:
        """Add the moves for a posterior that is far from Gaussian, given draws from the chains."""
        posterior = self._posterior
        self._centred = self._centred or [Walk(at, 0.2) for at in posterior.scales]
        if b.shape[1] + t.shape[1] <= MOST_UNKNOWNS and not posterior.distributed:
            jumps = Jumps(self.surrogate, b, t, self._rng)
            self._jumps = jumps if jumps.efficiency > _USEFUL_JUMPS else None
        if self.jumping:
            self._blocks, self._joint.most_steps = [], _STEPS_BESIDE_JUMPS
        elif not self._blocks:
            self._joint.most_steps = _MOST_STEPS
        self.choose_blocks()

    def restart(self, b: Array, t: Array) -> None:
        """Go on with one chain from each of some earlier draws, and the same tuning."""
        self.chains = Chains.at(self._posterior, b, t)
        for move in [self._joint, *self._blocks]:
            move.forget()

    def explore(self) -> bool:
        """Take long trajectories if tuning has found the posterior far from Gaussian; say so."""
        if far := self._joint.step < _QUARTER_TURN / 1.1:
            self._joint.reach = 3.0
        return far

    def relearn(self, b: Array, t: Array) -> None:
        """Fit the surrogate and the proposals to draws from the chains."""
        self.surrogate = fit_surrogate(self._posterior, b, np.median(t, axis=0)[None])
        self._sample = np.concatenate([t, self._sample[: len(t) // 8]])
        for move in [self._joint, *self._blocks]:
            move.learn_reach()
            for proposal in move.proposals:
                proposal.refit(self._sample)
