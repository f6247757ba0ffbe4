"""Effective degrees of freedom: each term's share of the trace of the hat matrix.

For a term of n coefficients with the prior precision P, within the posterior precision Q,

    edf = n - trace(Q^-1 P).

That trace is the derivative of log det Q when P is multiplied by a number near 1, so a difference
of two log determinants gives it, and no inverse is needed.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate

# The relative change of P. The difference then has a relative error of the same size.
_STEP = 1e-4
# The edf is averaged over up to this many quantiles of a term's scales, as far as their
# factorisations have no more than so many entries.
_MOST_QUANTILES, _MOST_ENTRIES = 16, 2**20


def degrees_of_freedom(surrogate: Surrogate, t: Array) -> dict[str, dict[str, float]]:
    """Return the edf by parameter and term, on average over draws `t`."""
    posterior, priors = surrogate.posterior, surrogate.posterior.priors
    count = int(np.clip(_MOST_ENTRIES // surrogate.entries, 1, _MOST_QUANTILES))
    edf: dict[str, dict[str, float]] = {name: {} for name in posterior.names}
    typical = priors.given(np.median(t, axis=0)[None])
    at_typical = typical, surrogate.conditional(typical).factor.log_determinant
    for part in posterior.parts:
        prior, before = at_typical
        if len(own := priors.coordinates(part)) and count > 1:
            order = np.argsort(t[:, own].sum(axis=1))
            prior = priors.given(t[order[((np.arange(count) + 0.5) / count * len(t)).astype(int)]])
            before = surrogate.conditional(prior).factor.log_determinant
        firmer = prior.scaled(1 + _STEP, part.coefficients)
        after = surrogate.conditional(firmer).factor.log_determinant
        # These are of the Cholesky factor, and so half those of Q.
        trace = 2 * (after - before).mean() / np.log1p(_STEP)
        edf[part.parameter][part.term.name] = float(np.clip(part.prior.size - trace, 0, None))
    return edf
