"""The engines' unknowns behind a fit's draws, as PyMC and ArviZ need them."""

from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.terms.variables import variable_name

# The key of `Draws.stats` that holds all the hyperparameters, which the summary does not show.
HYPERS = "hypers"


def sampler_stats(draws: Draws) -> dict[str, Any]:
    """Return the entries of `Draws.stats` that describe the sampler."""
    return {name: x for name, x in draws.stats.items() if name != HYPERS}


def unknowns_of(posterior: Posterior, draws: Draws) -> tuple[Array, Array]:
    """Return the coefficients and the hyperparameters, one row for each draw.

    A file of format version 1 has only the hyperparameters that the summary shows, as it shows
    them. Arbitrary values stand in for the others, which changes no coefficient.
    """
    values = draws.pooled
    b, start = posterior.priors.internal(values), posterior.priors.hypers.start
    if HYPERS in draws.stats:
        return b, np.concatenate(draws.stats[HYPERS])
    t = np.random.default_rng(0).normal(start, 1, (len(b), len(start)))
    hypers, _ = posterior.priors.hypers.evaluate(t)
    for part in posterior.parts:
        scales = (variable for variable in part.variables if variable.role == "scale")
        for at, variable in enumerate(scales, part.hypers.start):
            hypers[:, at] = values[variable.name]
    return b, hypers


@np.errstate(all="ignore")
def top_level(part: Part, b: Array, hypers: Array) -> dict[str, Array]:
    """Return a term's top-level log priors at each draw, by their names in the table of priors.

    Power-scaling (Kallioinen et al. 2024) perturbs only the top of a hierarchy, or it would count
    each level again. That is the prior of the scales, and of the coefficients that depend on none.
    Constants are left out.
    """
    own = b[:, part.coefficients], hypers[:, part.reads]
    return part.prior.top_level(*own, part.noise.log_sigma(b))


def log_priors(posterior: Posterior, b: Array, hypers: Array) -> dict[str, Array]:
    """Return the sum of each term's `top_level`, if it has any."""
    return {
        variable_name(part.parameter, part.term.name): np.sum(list(own.values()), axis=0)
        for part in posterior.parts
        if (own := top_level(part, b, hypers))
    }
