"""The state of a batch of Markov chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array, Mask
from distreg.model.joint_prior import ConditionalPrior
from distreg.model.posterior import Posterior

# From about this many numbers on, copying only the rows that change beats one masked copy. With as
# many in each row, those are best copied one by one.
_LARGE = 2000


@dataclass
class Chains:
    """The state of every chain, a row for each.

    Attributes
    ----------
    b, t : array
    prior : ConditionalPrior
        At `t`.
    non_gaussian : array
        f(b), which is kept because it takes a pass over the data.
    density : array
        The whole log posterior.
    """

    b: Array
    t: Array
    prior: ConditionalPrior
    non_gaussian: Array
    density: Array

    @classmethod
    def at(
        cls, posterior: Posterior, b: Array, t: Array, prior: ConditionalPrior | None = None
    ) -> "Chains":
        """Evaluate the posterior at a point for each chain. Give the `prior` if it is known."""
        prior = posterior.priors.given(t) if prior is None else prior
        f, _ = posterior.log_non_gaussian(b)
        return cls(b, t, prior, f, f + posterior.priors.log_density(prior, b)[0])

    def take(self, other: "Chains", accept: Mask) -> None:
        """Move the chains that accept to their state in `other`."""
        overwrite(tuple(vars(self).values()), tuple(vars(other).values()), accept)


def overwrite(old: Any, new: Any, accept: Mask) -> None:
    """Copy the accepting chains' rows of every array inside `new` into `old`."""
    if old is new:
        return
    if isinstance(old, np.ndarray):
        if old.size < _LARGE:
            np.copyto(old.T, new.T, where=accept)
        elif old[0].size < _LARGE:
            old[accept] = new[accept]
        else:
            for chain in np.flatnonzero(accept):
                old[chain] = new[chain]
    elif isinstance(old, dict):
        overwrite(tuple(old.values()), tuple(new.values()), accept)
    else:
        for pair in zip(old, new, strict=True):
            overwrite(*pair, accept)
