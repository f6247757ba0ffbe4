"""The blocked sampler: exact, with all chains advanced as one batch.

A surrogate likelihood gives a Gaussian for a block of coefficients, and so whitened coordinates
for them, at any value of the hyperparameters. A move first proposes hyperparameters with the
whitened coordinates held fixed, which leaves no funnel, and then updates those coordinates by
Hamiltonian dynamics whose Gaussian part is integrated exactly. Every proposal is accepted or
rejected on the true posterior, so a poor surrogate costs time but never accuracy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.inference.nested import Approximation
from distreg.inference.proposal import metropolis, proposals
from distreg.inference.surrogate import Conditional, Surrogate, fit_surrogate
from distreg.model.draws import Array
from distreg.model.posterior import Gaussian, Posterior

_QUARTER_TURN = math.pi / 2
_TARGET = 0.8
_MOST_STEPS = 24


@dataclass
class Chains:
    """The state of every chain. `density` is the log posterior, and `likelihood` its part."""

    b: Array
    t: Array
    prior: Gaussian
    likelihood: Array
    density: Array

    @classmethod
    def at(
        cls, posterior: Posterior, b: Array, t: Array, prior: Gaussian | None = None
    ) -> "Chains":
        """Evaluate the posterior at a point for each chain."""
        prior = posterior.prior(t) if prior is None else prior
        likelihood, _ = posterior.log_likelihood(b, ())
        return cls(b, t, prior, likelihood, likelihood + posterior.log_prior(prior, b)[0])

    def take(self, other: "Chains", accept: Array) -> None:
        """Move the chains that accept to their state in `other`."""
        _overwrite(tuple(vars(self).values()), tuple(vars(other).values()), accept)


def _overwrite(old: Any, new: Any, accept: Array) -> None:
    if old is new:
        return
    if isinstance(old, np.ndarray):
        np.copyto(old.T, new.T, where=accept)
    elif isinstance(old, dict):
        _overwrite(tuple(old.values()), tuple(new.values()), accept)
    else:
        for pair in zip(old, new, strict=True):
            _overwrite(*pair, accept)


class Move:
    """The update of some parameters' coefficients, and of their terms' hyperparameters."""

    def __init__(self, posterior: Posterior, parameters: tuple[int, ...], sample: Array) -> None:
        self._posterior, self.system = posterior, posterior.system(parameters)
        parts = sorted(self.system.parts, key=lambda part: part.hypers.start)
        self.proposals = proposals(
            np.concatenate([posterior.coordinates(p) for p in parts]), sample
        )
        self.step, self.most_steps = _QUARTER_TURN / 2, _MOST_STEPS
        self.acceptance = np.zeros(0)

    def _placed(self, b: Array, own: Array) -> Array:
        if self.system.size == b.shape[1]:
            return own
        b = b.copy()
        b[:, self.system.index] = own
        return b

    def __call__(
        self, chains: Chains, surrogate: Surrogate, rng: np.random.Generator, rate: float
    ) -> None:
        """Update the chains in place, tuning at the given rate."""
        conditional = surrogate.conditional(chains.prior)
        z = surrogate.whiten(chains.prior, conditional, chains.b)
        for proposal in self.proposals:
            t, correction = proposal.propose(chains.t, rng)
            prior = self._posterior.prior(t)
            moved = surrogate.conditional(prior)
            trial = Chains.at(self._posterior, self._placed(chains.b, moved.at(z)), t, prior)
            jacobian = conditional.factor.log_determinant - moved.factor.log_determinant
            accept, chance = metropolis(trial.density - chains.density + jacobian + correction, rng)
            chains.take(trial, accept)
            _overwrite(conditional, moved, accept)
            if rate:
                proposal.tune(chance.mean(), rate)
        self._hamiltonian(chains, conditional, z, rng)
        if rate:
            growth = math.exp(rate * (self.acceptance.mean() - _TARGET))
            self.step = min(self.step * growth, 2 * _QUARTER_TURN)

    def _hamiltonian(
        self, chains: Chains, conditional: Conditional, z: Array, rng: np.random.Generator
    ) -> None:
        posterior, system = self._posterior, self.system
        wanted = _QUARTER_TURN / self.step
        # An occasional fine trajectory frees a chain from a corner of high curvature.
        finer = 4 if wanted > 1 and rng.random() < 0.05 else 1
        steps = finer * min(max(int(wanted + rng.random()), 1), self.most_steps)
        turn = _QUARTER_TURN * min(self.most_steps / wanted, 1)
        angle = turn / steps * rng.uniform(0.75, 1.25, (len(z), 1))
        # Position and momentum as one complex number, which the Gaussian part only rotates.
        point = z + 1j * rng.standard_normal(z.shape)
        half_step, kinetic = np.exp(-0.5j * angle), np.vecdot(point.imag, point.imag)
        for _ in range(steps):
            point *= half_step
            z = point.real.copy()
            b = self._placed(chains.b, conditional.at(z))
            gradient = posterior.log_likelihood(b, system.parameters)[1]
            gradient += posterior.times_precision(chains.prior, chains.prior.mean - b)
            point.imag += angle * (conditional.factor.solve(gradient[:, system.index]) + z)
            point *= half_step
        b = self._placed(chains.b, conditional.at(point.real.copy()))
        trial = Chains.at(posterior, b, chains.t, chains.prior)
        kinetic -= np.vecdot(point.imag, point.imag)
        accept, self.acceptance = metropolis(trial.density - chains.density + kinetic / 2, rng)
        chains.take(trial, accept)


class Sampler:
    """Chains that start from draws of the Laplace approximation.

    One joint move with a fixed surrogate serves a posterior that is nearly Gaussian given the
    hyperparameters. Where one parameter's precision depends much on another, as the mean's does on
    sigma, each parameter also gets a move of its own, expanded afresh in every sweep.
    """

    def __init__(self, approximation: Approximation, count: int, rng: np.random.Generator) -> None:
        self._surrogate, self._rng = approximation.surrogate, rng
        self._posterior = posterior = self._surrogate.posterior
        self._sample = approximation.coordinates
        self.chains = Chains.at(posterior, *approximation.draw(count, rng))
        # A draw may land against a wall of the likelihood, where no step is ever accepted.
        for _ in range(30):
            typical = self._surrogate.value(self.chains.b)
            typical += posterior.log_likelihood(self._surrogate.reference, ())[0]
            lost = ~(self.chains.likelihood > typical - 10 - posterior.size)
            if not lost.any():
                break
            nearer = (self.chains.b + self._surrogate.reference) / 2
            self.chains.take(Chains.at(posterior, nearer, self.chains.t), lost)
        self._joint = Move(posterior, posterior.parameters, self._sample)
        self._blocks: list[Move] = []

    def sweep(self, rate: float = 0.0) -> Array:
        """Update everything once, and return each chain's chance of moving its coefficients."""
        self._joint(self.chains, self._surrogate, self._rng, rate)
        for move in self._blocks:
            # The expansion must not depend on the block's own current coefficients.
            b, index = self.chains.b.copy(), move.system.index
            b[:, index] = self._surrogate.reference[:, index]
            gradient, information = self._posterior.expand(move.system, b, average=False)
            surrogate = Surrogate(self._posterior, move.system, b, gradient, information(1.0))
            move(self.chains, surrogate, self._rng, rate)
        return np.mean([move.acceptance for move in self._blocks or [self._joint]], axis=0)

    def choose_blocks(self) -> None:
        """Add the moves of single parameters, if tuning has found the joint move to be hard."""
        parameters = self._posterior.parameters
        if len(parameters) > 1 and self._joint.step < _QUARTER_TURN / 4 and not self._blocks:
            self._blocks = [Move(self._posterior, (k,), self._sample) for k in parameters]
            self._joint.most_steps = 8

    def relearn(self, b: Array, t: Array) -> None:
        """Fit the surrogate and the proposals to draws from the chains."""
        self._surrogate = fit_surrogate(self._posterior, b, np.median(t, axis=0)[None])
        self._sample = np.concatenate([t, self._sample[: len(t) // 8]])
        for move in [self._joint, *self._blocks]:
            for proposal in move.proposals:
                proposal.refit(self._sample)
