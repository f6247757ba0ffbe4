"""Proposals of many scales at once, where each proposal is costly to judge.

A proposal costs a factorisation and a pass over the rows, however many scales it moves. One that is
fitted to the chains' own few draws is too rough to be accepted for more than three scales. But the
surrogate gives the marginal of each scale, with the others held, precisely and far into its tails.
Where the scales are nearly independent, as those of smooths in different predictors are, the
product of these *profiles* is close to their joint posterior, and can propose many together.

Warm-up shows whether that holds. If not, the usual proposals return for good. Even if it does, they
have some of the sweeps, since the profiles may miss a corner where two scales trade off.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.scale_draws import draw_profiles
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.proposal import MOST_TOGETHER, Proposal
from distreg.inference.tuning import Log

# The small errors of the profiles add up, and beyond so many they cost more draws than they save.
_MOST_MERGED = 9
# A profile already has a scale's plateau, so its proposal needs only this much of the usual guard.
_DOUBT = 0.15
# Independent proposals accepted at a rate a give about a / (2 - a) effective draws each. At this
# rate that is 1,700 in a default run, which keeps the R-hat of dozens of scales below 1.01.
_LEAST_ACCEPTANCE = 0.6
# The share of sweeps that have the usual proposals. A chain that the merged ones leave stuck in a
# corner is then freed within ten sweeps or so.
_USUAL_SHARE = 0.15
# From about this many linear predictors of rows on, a pass costs more than Python's overhead.
_COSTLY_PASS = 10_000


def _would_repay(surrogate: Surrogate) -> bool:
    posterior, priors = surrogate.posterior, surrogate.posterior.priors
    costly = surrogate.expensive or posterior.nobs * len(posterior.parameters) > _COSTLY_PASS
    # The profiles would hold these other hyperparameters still, though the scales follow them.
    only_scales = not (priors.with_local_scales or priors.with_mixing)
    # The scales of one term, such as two sds and their correlation, depend on each other.
    apart = all(len(priors.coordinates(part)) <= 1 for part in priors.parts)
    return costly and only_scales and apart and len(priors.scale_places) > MOST_TOGETHER


class MergedProposals:
    """The proposals of all of a model's scales from their profiles, for as long as they do well.

    Attributes
    ----------
    proposals : list of Proposal
        Empty if only the usual ones are to serve.
    """

    TUNED = "proposals", "_accepted"

    def __init__(self) -> None:
        self.proposals, self._accepted, self._given_up = list[Proposal](), Log(), False

    def or_else(self, usual: list[Proposal], rng: np.random.Generator) -> list[Proposal]:
        """Choose the proposals for one sweep."""
        return self.proposals if self.proposals and rng.random() > _USUAL_SHARE else usual

    def record(self, proposal: Proposal, probability: Array) -> None:
        """Note each chain's probability of accepting a proposal. Call it for each in turn."""
        if proposal in self.proposals:
            self._accepted.append(probability.mean())

    def give_up(self) -> None:
        """Leave the scales to the usual proposals from now on."""
        self.proposals, self._accepted, self._given_up = [], Log(), True

    def refit(self, surrogate: Surrogate, t: Array, rng: np.random.Generator) -> None:
        """Judge the present proposals, and unless any did badly make new ones about the row `t`."""
        if self._accepted:
            rates = np.reshape(self._accepted, (-1, len(self.proposals))).mean(axis=0)
            if rates.min() < _LEAST_ACCEPTANCE:
                self.give_up()
        if self._given_up or not _would_repay(surrogate):
            return
        if not np.isfinite(surrogate.marginal(t)).all():
            self.give_up()
            return
        scales, sample = surrogate.posterior.priors.scale_places, draw_profiles(surrogate, t, rng)
        runs = np.array_split(scales, -(-len(scales) // _MOST_MERGED))
        self.proposals, self._accepted = [Proposal(run, sample, _DOUBT) for run in runs], Log()
