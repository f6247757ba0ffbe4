"""Slides along the directions in which the data leave a transformed term's coefficients open.

A shaped smooth has positive coefficients c = T(b). Where x has a gap or few values, the data fix
only a sum of neighbouring ones. That ridge is straight in c but bent in b, and Hamiltonian dynamics
stall at its ends. So these are Metropolis steps in c, along the principal axes of its draws. With J
the Jacobian of T, the density of c is p(b | y) / |det J(b)|.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.mcmc.chains import Chains
from distreg.inference.proposal import GuidedWalk, metropolis
from distreg.model.posterior import Posterior
from distreg.priors.term import Invertible

# The widest axes get a step, at a pass each: enough for both ends of a curve and a gap between.
_AXES = 3
# A point is in the range of T if T undoes its own inverse there, to this relative error.
_ROUND_TRIP = 1e-8


class Slides:
    """The move of the coefficients at `place`, whose axes are learnt from the draws `b`."""

    TUNED = ("_walks",)

    def __init__(
        self,
        posterior: Posterior,
        place: slice,
        transform: Invertible,
        b: Array,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self._place, self._transform, self._rng = posterior, place, transform, rng
        c = transform.apply(b[:, place])
        _, lengths, axes = np.linalg.svd(c - c.mean(axis=0), full_matrices=False)
        self._axes, sds = axes[:_AXES], lengths[:_AXES] / np.sqrt(len(c))
        self._walks = [GuidedWalk(0, sd) for sd in sds]

    def _log_jacobian(self, b: Array) -> Array:
        return np.linalg.slogdet(self._transform.jacobian(b[:, self._place]))[1]

    def __call__(self, chains: Chains, tuning_rate: float) -> None:
        """Update the chains in place."""
        transform, place = self._transform, self._place
        for walk, axis in zip(self._walks, self._axes, strict=True):
            distance = walk.propose(np.zeros((len(chains.b), 1)), self._rng)
            c, b = transform.apply(chains.b[:, place]) + distance * axis, chains.b.copy()
            b[:, place] = transform.invert(c)
            in_range = (np.abs(transform.apply(b[:, place]) - c) <= _ROUND_TRIP * np.abs(c)).all(1)
            trial = Chains.at(self._posterior, b, chains.t, chains.prior)
            log_jacobian = self._log_jacobian(chains.b) - self._log_jacobian(b)
            log_ratio = np.where(in_range, trial.density - chains.density + log_jacobian, -np.inf)
            accept, probability = metropolis(log_ratio, self._rng)
            chains.take(trial, accept)
            walk.record(accept, probability, tuning_rate)
