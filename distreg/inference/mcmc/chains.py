"""The state of a batch of Markov chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.model.posterior import Gaussian, Posterior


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

    def take(self, other: "Chains", accept: Any) -> None:
        """Move the chains that accept to their state in `other`."""
        overwrite(tuple(vars(self).values()), tuple(vars(other).values()), accept)


def overwrite(old: Any, new: Any, accept: Array) -> None:
    """Copy the accepting chains' rows of every array inside `new` into `old`."""
    if old is new:
        return
    if isinstance(old, np.ndarray):
        np.copyto(old.T, new.T, where=accept)
    elif isinstance(old, dict):
        overwrite(tuple(old.values()), tuple(new.values()), accept)
    else:
        for pair in zip(old, new, strict=True):
            overwrite(*pair, accept)
