"""Steps of one group term's scales, given the coefficients of all other terms.

Crossed factors fill the factor of their joint precision, and each proposal of a few scales pays for
all of it. But given the rest, the groups of one term are independent, and its factor is a small
block for each group. So the steps of `blocked` are made for the term alone, with its own z held.
They are as good where one factor's effects say little about another's, as in a balanced design.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.blocked import Move
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.work import Work
from distreg.inference.proposal import MOST_TOGETHER
from distreg.linalg.symmetric import Symmetric
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.model.system import System

# They are used if they cut the time of the scales' steps to this share, since they mix less well.
_WORTH_IT = 0.6


class TermMove(Move):
    """The steps of one term's scales. Its coefficients only follow them."""

    def __init__(
        self, posterior: Posterior, part: Part, sample: Array, rng: np.random.Generator
    ) -> None:
        own = np.arange(part.coefficients.start, part.coefficients.stop)
        crossings = posterior.likelihood.crossings(posterior.parameters)
        crossings = crossings[:, np.isin(crossings, own).all(axis=0)]
        system = System(posterior.parameters, [part], crossings, posterior.priors.links)
        super().__init__(posterior, system, sample, rng)
        entries, whole = np.hstack([crossings, [own, own]]), posterior.system(posterior.parameters)
        self._here, self._there = (x.position(*x.local(entries)) for x in (system, whole))

    def _given_others(self, joint: Surrogate, b: Array) -> Surrogate:
        system, b = self.system, b.copy()
        b[:, system.span] = joint.reference[:, system.span]
        groups = np.zeros((1, len(system.pattern.rows)))
        groups[:, self._here] = joint.information.groups[:, self._there]
        information = Symmetric(groups, np.zeros((1, system.size, 0)), np.zeros((1, 0, 0)))
        return Surrogate(self._posterior, system, b, joint.slope(b)[:, system.span], information)

    def __call__(self, chains: Chains, joint: Surrogate, tuning_rate: float, alone: bool) -> None:
        """Update the chains in place."""
        self._move_scales(chains, self._whitened(chains, joint, tuning_rate), tuning_rate)


def terms_to_step_alone(posterior: Posterior, chains: int) -> list[Part]:
    """Return the group terms that have scales of their own, or none if that would save little."""
    grouped = (x for x in posterior.parts if x.term.sparse and x.term.sparse.independent)
    parts = [x for x in grouped if x.prior.covers is None and len(posterior.priors.coordinates(x))]
    steps = sum(-(-len(posterior.priors.coordinates(x)) // MOST_TOGETHER) for x in parts)
    work = Work.of(posterior)
    alone, together = work._replace(factorisation=0.0).batch(chains), work.batch(chains)
    # Each term must first be whitened, and afterwards all of them together.
    cost = (steps + len(parts)) * alone + together
    return parts if len(parts) > 1 and cost < _WORTH_IT * steps * together else []
