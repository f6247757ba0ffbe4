"""The sampler's main move: new scales and then new coefficients, for all chains as one batch.

A surrogate gives a Gaussian for a block of coefficients at any scales t, with a centre(t) and a
precision L(t) L(t)'. That defines whitened coefficients z, by

    b = centre(t) + L(t)'^-1 z.

If the surrogate were exact, z would be standard normal and independent of t. The move has two
parts.

1. *Scales.* Propose t' with z held, so that b moves to suit t'. This leaves none of the funnel
   that ties a scale to its coefficients. With the Jacobian of the map from z to b, the
   Metropolis-Hastings ratio is

       p(b', t' | y) / p(b, t | y)  *  det L(t) / det L(t')  *  q(t | t') / q(t' | t).

2. *Coefficients.* Update z by split Hamiltonian Monte Carlo (Shahbaba et al. 2014). The standard
   normal part of the dynamics is a rotation of position and momentum, which is exact. Only the
   posterior's departure from it is integrated in steps. If there is none, a quarter turn gives an
   independent draw.

Two kinds of model add to it. With a shrinkage term, the move begins with `local_scales`, and part 1
also steps the term's global scale. In a crowded model, a move of one parameter also steps the other
parameters' intercepts as part 1 steps a scale. With more columns than rows, L comes from `wide`.

Every proposal is accepted or rejected on the true posterior, so a poor surrogate costs time but
never accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.inference.approximation.nested import CROWDED_ROWS
from distreg.inference.approximation.surrogate import Conditional, Surrogate
from distreg.inference.mcmc.chains import Chains, overwrite
from distreg.inference.mcmc.merged import MergedProposals
from distreg.inference.mcmc.wide import RowSpace
from distreg.inference.proposal import GuidedWalk, metropolis, proposals
from distreg.inference.tuning import Log
from distreg.model.posterior import Posterior
from distreg.model.system import System

QUARTER_TURN = math.pi / 2
# The most steps of a trajectory. Where more are needed, other moves serve better.
MOST_STEPS = 24
# The usual acceptance rate to aim for in Hamiltonian Monte Carlo.
_TARGET_ACCEPTANCE = 0.8
# Tuning may take the step past the quarter turn that is needed, so that its noise does not split
# a trajectory that could be a single step.
_LONGEST_STEP = 2 * QUARTER_TURN
# Each chain's steps vary by these factors, and a trajectory's length by these powers of the reach,
# so that no trajectory keeps returning to where it began.
_STEP_JITTER, _REACH_JITTER = (0.75, 1.25), (0.5, 1.5)
# Now and then a trajectory has finer steps, which frees a chain from a corner of high curvature.
_FINE_CHANCE, _FINER = 0.05, 4
# The reach is the widest sd of any z, less what the largest of many estimates has by chance.
_CHANCE_WIDTH, _MOST_REACH = 0.25, 8
# A first step for the log of a scale, which tuning soon replaces.
FIRST_SCALE_STEP = 0.2
# With this many columns to a row, sigma and the global scale trade off, and mix slowest. Their
# steps are then taken so many times more.
_VERY_WIDE, _WIDE_REPEATS = 5, 2


class Whitened(NamedTuple):
    """The chains' coefficients in one block: their Gaussian for each chain, and z.

    `surrogate` is the block's when it was whitened, and was made from the `joint` one.
    """

    joint: Surrogate
    surrogate: Surrogate
    conditional: Conditional
    z: Array


class Move:
    """The update of a system's coefficients, and of their terms' hyperparameters.

    `sample` has draws of t, to which the proposals of the scales are fitted.

    Attributes
    ----------
    system : System
    scales : array of int
        Where its terms' scales are in t.
    merged : MergedProposals
        If the sampler has fitted any, they mostly take the place of the usual `proposals`.
    step : float
        The angle of one Hamiltonian step. Tuning shortens it where the surrogate is poor.
    reach : float
        The typical length of a trajectory, in quarter turns.
    most_steps : int
    acceptance : array
        Each chain's probability of accepting the last trajectory.
    """

    TUNED: tuple[str, ...] = (
        *("step", "_z_seen", "proposals", "merged"),
        *("_local_scales", "_global_walks", "_intercept_walks"),
    )

    def __init__(
        self, posterior: Posterior, system: System, sample: Array, rng: np.random.Generator
    ) -> None:
        self._posterior, self.system, self._rng = posterior, system, rng
        priors, parameters = posterior.priors, system.parameters
        own = np.concatenate([priors.coordinates(part) for part in system.parts])
        self.scales = np.intersect1d(own, priors.scale_places)
        self.proposals = proposals(self.scales, sample)
        self.merged = MergedProposals()
        self.step, self.reach, self.most_steps = QUARTER_TURN, 1.0, MOST_STEPS
        self.acceptance = np.zeros(0)
        self._z_seen = Log()
        self._last: Whitened | None = None

        self._local_scales, self._global_walks = [], []
        for part in priors.with_local_scales:
            if part in self.system.parts:
                # Late, since numba is slow to import.
                from distreg.inference.mcmc.local_scales import LocalScales

                self._local_scales.append(LocalScales(posterior, part, rng))
                if part.prior.tied:
                    self._global_walks.append(
                        GuidedWalk(priors.coordinates(part)[0], FIRST_SCALE_STEP)
                    )

        self._row_space = RowSpace.of(posterior, self.system) if self._local_scales else None
        very_wide = self._row_space and self.system.size >= _VERY_WIDE * posterior.nobs
        self._repeats = _WIDE_REPEATS if very_wide else 0

        # Many coefficients can fit the rows as closely as sigma says, and so hold sigma in place.
        # The other parameters' intercepts are then proposed as scales are, with z held.
        self._intercept_walks = []
        if self.system.size > posterior.nobs / CROWDED_ROWS:
            others = [posterior.intercept(k) for k in posterior.parameters if k not in parameters]
            standard_error = posterior.nobs**-0.5
            self._intercept_walks = [
                GuidedWalk(at, standard_error) for at in others if at is not None
            ]

    def __call__(self, chains: Chains, joint: Surrogate, tuning_rate: float, alone: bool) -> None:
        """Update the chains in place.

        `joint` is the surrogate of all parameters. The move is `alone` if no other changes the
        chains, so that it can use its last factorisation again.
        """
        if alone and not self._local_scales and self._last and self._last.joint is joint:
            block = self._last
        else:
            block = self._whitened(chains, joint, tuning_rate)
        self._move_scales(chains, block, tuning_rate)
        for _ in range(self._repeats):
            # The last step may have moved the other parameters.
            block = block._replace(surrogate=self._given_others(joint, chains.b))
            self._move_scales(chains, block, tuning_rate)
        self._last = block._replace(z=self._hamiltonian(chains, block.conditional, block.z))
        if tuning_rate:
            self._z_seen.append(block.z[:, self.system.sparse_size :])
            growth = math.exp(tuning_rate * (self.acceptance.mean() - _TARGET_ACCEPTANCE))
            self.step = min(self.step * growth, _LONGEST_STEP)

    def _given_others(self, joint: Surrogate, b: Array) -> Surrogate:
        if self._row_space:
            return self._row_space.surrogate(joint, b)
        return joint.given_others(self.system, b)

    def _whitened(self, chains: Chains, joint: Surrogate, tuning_rate: float) -> Whitened:
        """Update any local scales, and then whiten the block's coefficients."""
        surrogate = self._given_others(joint, chains.b)
        for update in self._local_scales:
            update(chains, surrogate, tuning_rate)
        conditional = surrogate.conditional(chains.prior)
        z = surrogate.whiten(chains.prior, conditional, chains.b)
        return Whitened(joint, surrogate, conditional, z)

    def _move_scales(self, chains: Chains, block: Whitened, tuning_rate: float) -> None:
        rng, surrogate = self._rng, block.surrogate
        for proposal in self.merged.or_else(self.proposals, rng):
            t, correction = proposal.propose(chains.t, rng)
            _, probability = self._try_with_z_held(
                chains, block, surrogate, chains.b, t, correction
            )
            proposal.tune(probability, tuning_rate)
            if tuning_rate:
                self.merged.record(proposal, probability)
        for walk in self._global_walks:
            t = walk.propose(chains.t, rng)
            walk.record(*self._try_with_z_held(chains, block, surrogate, chains.b, t), tuning_rate)
        for walk in self._intercept_walks:
            b = walk.propose(chains.b, rng)
            there = self._given_others(block.joint, b)
            walk.record(*self._try_with_z_held(chains, block, there, b, chains.t), tuning_rate)

    def _with_block(self, b: Array, own: Array) -> Array:
        """Return all coefficients `b`, with the block's replaced by `own`."""
        if self.system.size == b.shape[1]:
            return own
        b = b.copy()
        b[:, self.system.span] = own
        return b

    def _try_with_z_held(
        self,
        chains: Chains,
        block: Whitened,
        surrogate: Surrogate,
        b: Array,
        t: Array,
        log_correction: Array | float = 0.0,
    ) -> tuple[Mask, Array]:
        """Accept or reject new scales `t`, or new coefficients `b` outside the block: part 1.

        `surrogate` is the block's at those. Chains that accept also get their new Gaussian in
        `block`. Return which do, and with what probability.
        """
        prior = chains.prior if t is chains.t else self._posterior.priors.given(t)
        moved = surrogate.conditional(prior)
        trial = Chains.at(self._posterior, self._with_block(b, moved.at(block.z)), t, prior)
        log_jacobian = block.conditional.factor.log_determinant - moved.factor.log_determinant
        log_ratio = trial.density - chains.density + log_jacobian + log_correction
        accept, probability = metropolis(log_ratio, self._rng)
        chains.take(trial, accept)
        overwrite(block.conditional, moved, accept)
        return accept, probability

    def _trajectory(self, chains: int) -> tuple[int, Array]:
        """Choose the number of steps, and each chain's angle for one of them."""
        rng = self._rng
        length = QUARTER_TURN * self.reach ** rng.uniform(*_REACH_JITTER)
        fine = self.step < QUARTER_TURN and rng.random() < _FINE_CHANCE
        # Rounded at random, so that the cost varies smoothly with the tuned step.
        steps = min(max(int(length / self.step + rng.random()), 1), self.most_steps)
        if fine:
            steps *= _FINER
        angle = min(length, self.most_steps * self.step) / steps
        return steps, angle * rng.uniform(*_STEP_JITTER, (chains, 1))

    def _hamiltonian(self, chains: Chains, conditional: Conditional, start: Array) -> Array:
        """Update the whitened coefficients from `start`, and return their new values: part 2."""
        posterior, system = self._posterior, self.system
        steps, angle = self._trajectory(len(start))
        # Position z and momentum as one complex number, which the Gaussian part only rotates.
        point = start + 1j * self._rng.standard_normal(start.shape)
        half_rotation, momentum_before = np.exp(-0.5j * angle), np.vecdot(point.imag, point.imag)
        for _ in range(steps):
            point *= half_rotation
            z = point.real.copy()
            b = self._with_block(chains.b, conditional.at(z))
            gradient = posterior.gradient(chains.prior, b, system.parameters)[:, system.span]
            # The rotation has already applied the standard normal's gradient, which is -z.
            point.imag += angle * (conditional.factor.forward_solve(gradient) + z)
            point *= half_rotation
        b = self._with_block(chains.b, conditional.at(point.real.copy()))
        trial = Chains.at(posterior, b, chains.t, chains.prior)
        kinetic_loss = (momentum_before - np.vecdot(point.imag, point.imag)) / 2
        accept, self.acceptance = metropolis(
            trial.density - chains.density + kinetic_loss, self._rng
        )
        chains.take(trial, accept)
        return np.where(accept[:, None], point.real, start)

    def forget(self) -> None:
        """Drop the whitened coefficients of the last call, since the chains have moved."""
        self._last = None

    def learn_reach(self) -> None:
        """Lengthen the trajectories if the posterior has proved wider than the surrogate says.

        That happens where the likelihood levels off on one side, as for a probability near zero.
        """
        if self._z_seen and self._z_seen[0].size:
            widest = np.nan_to_num(np.concatenate(self._z_seen).std(axis=0)).max()
            self.reach = float(np.clip(widest - _CHANCE_WIDTH, 1, _MOST_REACH))
        self._z_seen.clear()
