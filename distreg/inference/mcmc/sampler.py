"""Where the sampler's chains start, and which moves make up a sweep.

A sweep applies these in order. Each leaves the exact posterior invariant. Most models need only
the third. The others are added during warm-up if it struggles, or if a rival mode goes unvisited.

1. Jumps across the whole posterior, in a small model that is far from Gaussian: `jumps`.
2. A step of each scale with the coefficients held, which works where the surrogate whitens badly.
   Beside the usual step with z held, that is the interweaving of Yu and Meng (2011).
3. The joint move: all scales, then all coefficients, under one fixed surrogate: `blocked`. In a
   large model it proposes many scales at once, if that works: `merged`. Crossed groups with
   many scales step those one term at a time: `termwise`.
4. The same move for each parameter by itself, under a surrogate that is expanded afresh given the
   other parameters. That helps where one's precision depends on another, as the mean's on sigma.
   A crowded model has these from the start. Beside a wide shrinkage term they replace the third.
5. A leap of all scales and of sigma together, then the first parameter's coefficients: `leaps`. A
   crowded model gets it after some warm-up, and for as long as it does well it replaces all others.

If the third is the only one and the rows are costly, `transitions` stand in for it in most sweeps.
If it takes more than one step, a term with an invertible transform gets `slides` before it.
If a predictor has a long tail, the joint move ends with a move along it: `tails`.
If a prior is a mixture of normals, such as Student's t, a Gibbs draw of its weights comes first.
A wide gaussian regression under shrinkage priors has `regression` in the place of moves 2 to 5.
"""

import contextlib
from typing import Any

import numpy as np

from distreg.arrays import Array, Mask
from distreg.errors import InferenceError
from distreg.inference.approximation.nested import CROWDED_ROWS, Approximation, has_ridge
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.inference.mcmc.blocked import FIRST_SCALE_STEP, MOST_STEPS, QUARTER_TURN, Move
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.jumps import MOST_UNKNOWNS, Jumps
from distreg.inference.mcmc.leaps import Leaps
from distreg.inference.mcmc.slides import Slides
from distreg.inference.mcmc.tails import find_tails
from distreg.inference.mcmc.termwise import TermMove
from distreg.inference.mcmc.transitions import JointMove
from distreg.inference.proposal import ROUGH_SMOOTHING, GuidedWalk, metropolis, proposals
from distreg.model.parts import Part
from distreg.priors.term import Invertible

# The joint move struggles once a quarter turn takes four steps. If it takes more than about one,
# the posterior is at least not Gaussian.
_STRUGGLING_STEP, _GAUSSIAN_STEP = QUARTER_TURN / 4, QUARTER_TURN / 1.1
# Shares of effective draws at which jumps are worth their cost, and at which they do most of the
# work, so that trajectories can be short.
_USEFUL_JUMPS, _GOOD_JUMPS = 0.004, 0.05
# The joint move's most steps, once other moves carry the chains.
_STEPS_BESIDE_JUMPS, _STEPS_BESIDE_BLOCKS = 2, 8
# A rival mode within this many sds of the draws is among them, and most often is their own.
_VISITED_SDS = 3
# More columns with local scales make every factorisation expensive, and their precision follows
# sigma. The joint move then costs more than it gives.
_MOST_JOINT_LOCAL_SCALES = 50
# In quarter turns: long enough to go some way down a thin tail.
_EXPLORING_REACH = 3.0
# Proposals are refitted to new draws, and one earlier draw for this many, which remembers the
# tails.
_NEW_DRAWS_PER_OLD = 8
# A start is lost if f there falls short of the surrogate by this, plus one for each coefficient.
_LOST_SHORTFALL = 10
# How many times lost starts are pulled towards a goal, and by what share of the way. The
# surrogate's reference is tried first. It may itself lie on a wall of the likelihood, which the
# prior's centre does not.
_PULLS_TO_REFERENCE, _SHARE_TO_REFERENCE = 8, 0.5
_PULLS_TO_PRIOR, _SHARE_TO_PRIOR = 30, 0.3


def _start(approximation: Approximation, count: int, rng: np.random.Generator) -> Chains:
    """Start from draws of the approximation, pulling in any that hit a wall of the likelihood."""
    surrogate = approximation.surrogate
    posterior, reference = surrogate.posterior, surrogate.reference
    chains = Chains.at(posterior, *approximation.draw(count, rng))
    floor = posterior.log_non_gaussian(reference)[0] - _LOST_SHORTFALL - posterior.size

    def pull(lost: Mask, goal: Array, share: float) -> None:
        b = np.where(np.isnan(chains.b), goal, chains.b + share * (goal - chains.b))
        chains.take(Chains.at(posterior, b, chains.t), lost)

    for _ in range(_PULLS_TO_REFERENCE):
        far_short = chains.non_gaussian < surrogate.value(chains.b) + floor
        if not (lost := far_short | ~np.isfinite(chains.density)).any():
            break
        pull(lost, reference, _SHARE_TO_REFERENCE)
    for _ in range(_PULLS_TO_PRIOR):
        if not (lost := ~np.isfinite(chains.density)).any():
            break
        pull(lost, chains.prior.mean, _SHARE_TO_PRIOR)
    if not np.isfinite(chains.density).all():
        raise InferenceError("No start was found at which the data are possible.")
    return chains


class Sampler:
    """`count` chains that start from draws of the approximation, and their moves.

    Attributes
    ----------
    chains : Chains
    surrogate : Surrogate
        That of the joint move.
    rng : Generator
        The one that all its moves use.
    """

    TUNED = "_joint", "_blocks", "_terms", "_leaps", "_centred_walks", "_slides", "_regression"

    def __init__(self, approximation: Approximation, count: int, rng: np.random.Generator) -> None:
        self.surrogate, self.rng = approximation.surrogate, rng
        self._posterior = posterior = self.surrogate.posterior
        self._sample_of_t, self._rivals = approximation.coordinates, list(approximation.rivals)
        self.chains = _start(approximation, count, rng)
        self._jumps: Jumps | None = None
        self._centred_walks: list[GuidedWalk] = []
        self._slides: list[Slides] = []
        self._joint = JointMove(posterior, self._sample_of_t, rng)
        self._blocks: list[Move] = []
        self._terms: list[TermMove] = []
        local_scales = sum(part.prior.size for part in posterior.priors.with_local_scales)
        self._joint_is_cheap = local_scales <= _MOST_JOINT_LOCAL_SCALES
        self._leaps = Leaps(approximation, rng) if has_ridge(posterior) else None
        self._only_leaps = bool(self._leaps and self._leaps.sufficient and not self._rivals)
        self._regression = None
        if local_scales:
            # Late, since numba is slow to import.
            from distreg.inference.mcmc.regression import Regression

            self._regression = Regression.of(posterior, rng)
        self.add_blocks_if_needed()

    @property
    def _moves(self) -> list[Move]:
        return [self._joint, *self._blocks, *self._terms, *filter(None, [self._leaps])]

    @property
    def small_steps(self) -> int:
        """How many steps of a sweep are little but overhead."""
        if self._regression:
            return self._regression.small_steps
        return sum(len(move.proposals) for move in self._terms)

    @property
    def shared(self) -> list[Any]:
        """What no sweep changes, so that copies of the sampler can have it in common."""
        posterior, systems = self._posterior, [move.system for move in self._moves]
        return [self.surrogate, posterior, posterior.priors.links, *posterior.parts, *systems]

    def sweep(self, tuning_rate: float = 0.0) -> Array:
        """Update everything once. Return each chain's acceptance probability in the last move."""
        if mixing := self._posterior.priors.with_mixing:
            self._redraw_mixing()
        leaping = self._leaps is not None and self._leaps.ready
        if self._leaps and tuning_rate:
            self._leaps.watch(self.chains)
        if self._leaps and leaping:
            self._leaps(self.chains, self.surrogate, tuning_rate, self._only_leaps and not mixing)
            if self._only_leaps:
                return self._leaps.acceptance
        if self._jumps:
            self._jumps(self.chains)
        if self._regression:
            return self._regression(self.chains, tuning_rate)
        for walk in self._centred_walks:
            self._move_scale_with_b_held(walk, tuning_rate)
        for slide in self._slides:
            slide(self.chains, tuning_rate)
        moves = list(self._blocks)
        if self._joint_is_cheap or not self._blocks:
            moves.insert(0, self._joint)
        others = self._blocks or self._terms or self._jumps or self._centred_walks or self._slides
        alone = not (others or mixing or leaping)
        if alone and self._joint.transition_is_due():
            return self._joint.transition(self.chains, self.surrogate, tuning_rate)
        for move in [*self._terms, *moves]:
            move(self.chains, self.surrogate, tuning_rate, alone)
        return moves[-1].acceptance

    def _with_scales(self, t: Array) -> Chains:
        """Return the chains at other coordinates. That needs neither data nor surrogate."""
        chains, priors = self.chains, self._posterior.priors
        prior = priors.given(t)
        density = chains.non_gaussian + priors.log_density(prior, chains.b)[0]
        return Chains(chains.b, t, prior, chains.non_gaussian, density)

    def _redraw_mixing(self) -> None:
        t = self._posterior.priors.redrawn(self.chains.t, self.chains.b, self.rng)
        trial = self._with_scales(t)
        self.chains.take(trial, np.isfinite(trial.density))

    def _move_scale_with_b_held(self, walk: GuidedWalk, tuning_rate: float) -> None:
        chains = self.chains
        trial = self._with_scales(walk.propose(chains.t, self.rng))
        accept, probability = metropolis(trial.density - chains.density, self.rng)
        chains.take(trial, accept)
        walk.record(accept, probability, tuning_rate)

    # The rest adapts the sampler, and is never called while draws are kept.

    @property
    def struggling(self) -> bool:
        """Whether tuning has made the joint move's steps short."""
        return self._joint.step < _STRUGGLING_STEP

    @property
    def easy(self) -> bool:
        """Whether the joint move or the `regression` alone serves, and soon forgets its start."""
        priors = self._posterior.priors
        other_moves = self._blocks or self._leaps or priors.with_local_scales or priors.with_mixing
        return not self._rivals and bool(self._regression or not (self.struggling or other_moves))

    def step_scales_by_term(self, parts: list[Part]) -> None:
        """Leave the scales of some group terms to moves of their own."""
        self._terms = [TermMove(self._posterior, x, self._sample_of_t, self.rng) for x in parts]
        if self._terms:
            others = np.setdiff1d(self._joint.scales, np.hstack([x.scales for x in self._terms]))
            self._joint.proposals = proposals(others, self._sample_of_t)

    def try_transitions(self) -> None:
        """Have surrogate transitions take as many sweeps as they have so far deserved."""
        self._joint.plan_transitions(len(self.chains.b))

    def give_up_short_cuts(self) -> None:
        """Stop the transitions and the steps by term, since the chains have mixed badly."""
        self._joint.cycle = 1
        if self._terms:
            self._terms = []
            self._joint.proposals = proposals(self._joint.scales, self._sample_of_t)

    @property
    def nearly_gaussian(self) -> bool:
        """Whether tuning has left the joint move at about one step to a trajectory."""
        return not self._joint.step < _GAUSSIAN_STEP

    @property
    def jumping(self) -> bool:
        """Whether jumps do most of the work."""
        return self._jumps is not None and self._jumps.efficiency > _GOOD_JUMPS

    @property
    def needs_jumps(self) -> bool:
        """Whether steps are short or a rival mode is unvisited, and no jumps mend that yet."""
        struggling = self.struggling and not self._only_leaps
        return (struggling or bool(self._rivals)) and not self.jumping

    def add_blocks_if_needed(self) -> None:
        """Add the moves of single parameters, if the joint move is hard."""
        posterior = self._posterior
        crowded = posterior.size > posterior.nobs / CROWDED_ROWS
        hard = self.struggling or crowded or not self._joint_is_cheap
        if len(posterior.blocks) > 1 and hard and not self._blocks and not self.jumping:
            last_first = posterior.blocks[::-1]
            self._blocks = [
                Move(posterior, posterior.system(own), self._sample_of_t, self.rng)
                for own in last_first
            ]
            self._joint.most_steps = _STEPS_BESIDE_BLOCKS

    def add_robust_moves(self, b: Array, t: Array) -> None:
        """Add moves 1 and 2, for a posterior that is far from Gaussian, given draws of it."""
        posterior, self._only_leaps = self._posterior, False
        self._joint.merged.give_up()
        if not self._centred_walks:
            self._centred_walks = [
                GuidedWalk(at, FIRST_SCALE_STEP) for at in posterior.priors.scale_places
            ]
        if b.shape[1] + t.shape[1] <= MOST_UNKNOWNS and not posterior.distributed:
            # The draws are also moved to each rival mode, so that the jumps learn its weight.
            starts = np.concatenate([b, *(b - b.mean(axis=0) + rival for rival in self._rivals)])
            t = np.tile(t, (1 + len(self._rivals), 1))
            # No mixture fits chains that drift without end, as they may under a flat prior.
            with contextlib.suppress(np.linalg.LinAlgError):
                jumps = Jumps(self.surrogate, starts, t, self.rng)
                self._jumps = jumps if jumps.efficiency > _USEFUL_JUMPS else None
        if self.jumping:
            self._blocks, self._joint.most_steps = [], _STEPS_BESIDE_JUMPS
        elif not self._blocks:
            self._joint.most_steps = MOST_STEPS
        self.add_blocks_if_needed()

    def strengthen(self, b: Array, t: Array) -> None:
        """Learn from the draws of a run that fell far short."""
        if self._leaps and self._only_leaps:
            self._leaps.strengthen(self.chains, self.surrogate, b, t)
            if self._leaps.sufficient:
                return
        self.add_robust_moves(b, t)

    def start_afresh(self, approximation: Approximation, count: int) -> None:
        """Go on with so many new chains."""
        self.chains = _start(approximation, count, self.rng)
        self.forget()

    def restart(self, b: Array, t: Array) -> None:
        """Go on with one chain from each of some earlier draws, and the same tuning."""
        self.chains = Chains.at(self._posterior, b, t)
        self.forget()

    def forget(self) -> None:
        """Drop what the moves keep from one sweep for the next."""
        for move in self._moves:
            move.forget()

    def lengthen_trajectories(self) -> None:
        """Have the joint move go far enough to enter a thin tail."""
        self._joint.reach = _EXPLORING_REACH

    def refit(self, b: Array, t_of_b: Array, t: Array) -> None:
        """Fit the surrogate and the proposals to some draws from the chains, and to all `t`."""
        centre, visited = b.mean(axis=0), _VISITED_SDS * b.std(axis=0)
        self._rivals = [rival for rival in self._rivals if (np.abs(rival - centre) > visited).any()]
        typical = np.median(t, axis=0)[None]
        if self._regression:
            # Only the edf will need it. A cautious one spares a decomposition of all the columns.
            self.surrogate = fit_surrogate(self._posterior, b, typical, cautious=True)
            return
        self.surrogate = fit_surrogate(self._posterior, b, typical)
        if self._blocks or self._leaps:
            # There the scales follow sigma, or the surrogate is too poor to give their profiles.
            self._joint.merged.give_up()
        self._joint.merged.refit(self.surrogate, typical, self.rng)
        self._sample_of_t = np.concatenate([t, self._sample_of_t[: len(t) // _NEW_DRAWS_PER_OLD]])
        for move in [self._joint, *self._blocks, *self._terms]:
            move.learn_reach()
            for proposal in move.proposals:
                proposal.refit(self._sample_of_t, ROUGH_SMOOTHING)
        if self._slides or not self.nearly_gaussian:
            self._slides = [
                Slides(self._posterior, part.coefficients, transform, b, self.rng)
                for part, transform in self._posterior.priors.transforms
                if isinstance(transform, Invertible)
            ]
        # Local scales change the whitening so much that no one profile would serve.
        if not self._posterior.priors.with_local_scales:
            self._joint.tails = find_tails(self.surrogate, b, t_of_b, self.rng)
        if self._leaps:
            self._leaps.refit(self.chains, self.surrogate)
            self._only_leaps = self._leaps.sufficient and not (self._rivals or self._centred_walks)
