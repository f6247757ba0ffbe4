"""The blocked sampler: where its chains start, and which moves make up a sweep."""

import contextlib

import numpy as np

from distreg.arrays import Array
from distreg.errors import InferenceError
from distreg.inference.approximation.nested import Approximation
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.inference.mcmc.blocked import MOST_STEPS, QUARTER_TURN, Move
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.jumps import MOST_UNKNOWNS, Jumps
from distreg.inference.proposal import Walk, metropolis

# Shares of effective draws at which jumps are worth their cost, and at which they do most of the
# work, so that trajectories can be short.
_USEFUL_JUMPS, _GOOD_JUMPS = 0.004, 0.05
# A rival mode within this many sds of the draws is among them, and most often is their own.
_VISITED_SDS = 3
_STEPS_BESIDE_JUMPS, _STEPS_BESIDE_BLOCKS = 2, 8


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
        self._rivals = list(approximation.rivals)
        self._blocks: list[Move] = []
        self._jumps: Jumps | None = None
        self._centred: list[Walk] = []
        # Many shrunk columns make every factorisation dear, and their precision follows sigma.
        self._jointly = sum(prior.size for _, prior in posterior.shrunk) <= 50
        self.choose_blocks()

    @property
    def struggling(self) -> bool:
        """Whether tuning has made the joint move's steps short."""
        return self._joint.step < QUARTER_TURN / 4

    @property
    def needs_jumps(self) -> bool:
        """Whether steps are short or a rival mode is unvisited, and no jumps mend that yet."""
        return (self.struggling or bool(self._rivals)) and not self.jumping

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
            # The draws are also moved to each rival mode, so that the jumps learn its weight.
            starts = np.concatenate([b, *(b - b.mean(axis=0) + rival for rival in self._rivals)])
            t = np.tile(t, (1 + len(self._rivals), 1))
            # No mixture fits chains that drift without end, as they may under a flat prior.
            with contextlib.suppress(np.linalg.LinAlgError):
                jumps = Jumps(self.surrogate, starts, t, self._rng)
                self._jumps = jumps if jumps.efficiency > _USEFUL_JUMPS else None
        if self.jumping:
            self._blocks, self._joint.most_steps = [], _STEPS_BESIDE_JUMPS
        elif not self._blocks:
            self._joint.most_steps = MOST_STEPS
        self.choose_blocks()

    def restart(self, b: Array, t: Array) -> None:
        """Go on with one chain from each of some earlier draws, and the same tuning."""
        self.chains = Chains.at(self._posterior, b, t)
        for move in [self._joint, *self._blocks]:
            move.forget()

    def explore(self) -> bool:
        """Take long trajectories if tuning has found the posterior far from Gaussian; say so."""
        if far := self._joint.step < QUARTER_TURN / 1.1:
            self._joint.reach = 3.0
        return far

    def relearn(self, b: Array, t: Array) -> None:
        """Fit the surrogate and the proposals to draws from the chains."""
        self.surrogate = fit_surrogate(self._posterior, b, np.median(t, axis=0)[None])
        centre, reach = b.mean(axis=0), _VISITED_SDS * b.std(axis=0)
        self._rivals = [rival for rival in self._rivals if (np.abs(rival - centre) > reach).any()]
        self._sample = np.concatenate([t, self._sample[: len(t) // 8]])
        for move in [self._joint, *self._blocks]:
            move.learn_reach()
            for proposal in move.proposals:
                proposal.refit(self._sample)
