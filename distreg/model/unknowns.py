"""The engines' unknowns behind a fit's draws, as PyMC and ArviZ need them."""

from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.model.posterior import Posterior
from distreg.terms.variables import variable_name

# The key of `Draws.stats` that holds all the hyperparameters, which the summary does not show.
HYPERS = "hypers"
# Coordinates this far either side of the start change every prior that depends on them.
_FAR = 20.0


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
def log_priors(posterior: Posterior, b: Array, hypers: Array) -> dict[str, Array]:
    """Return each term's top-level log prior, one row for each draw.

    Power-scaling (Kallioinen et al. 2024) perturbs only the top of a hierarchy, or it would count
    each level again. That is the prior of the scales, and of the coefficients that depend on none.
    Constants are left out.
    """
    t = posterior.priors.hypers.coordinates(hypers)
    densities = posterior.priors.hypers.evaluate(t)[1] - posterior.priors.hypers.log_jacobian(t)
    ends = posterior.priors.given(posterior.priors.hypers.start + np.array([[-_FAR], [_FAR]]))
    steady = ends.diagonal[0] == ends.diagonal[1]
    found = {}
    for part in posterior.parts:
        own, prior = b[:, part.coefficients], part.prior
        # A shrinkage term's local scales, one for each column, are not at the top.
        counts = [hyper.count for hyper in prior.hypers]
        single = part.hypers.start + np.flatnonzero(np.repeat(counts, counts) == 1)
        pieces = list(densities[:, np.isin(posterior.priors.hypers.free, single)].T)
        if prior.tied:
            values = hypers[:, part.hypers]
            shift, _ = prior.tie(values, part.noise.log_sigma(b))
            pieces.append(prior.tied.log_density(np.log(values[:, 0]) + shift))
        if not part.levels and (top := steady[part.coefficients]).any():
            gap = own[:, top] - ends.mean[0, part.coefficients][top]
            pieces.append(-(gap**2) @ ends.diagonal[0, part.coefficients][top] / 2)
        pieces += [each.prior.kernel()(each.value(own))[0] for each in prior.explicit]
        if pieces:
            found[variable_name(part.parameter, part.term.name)] = sum(pieces, np.zeros(len(b)))
    return found
