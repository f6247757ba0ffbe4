"""Effective degrees of freedom."""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate

_STEP = 1e-4


def degrees_of_freedom(surrogate: Surrogate, t: Array) -> dict[str, dict[str, float]]:
    """Return each term's share of the trace of the hat matrix, on average over draws `t`.

    What the prior takes away from a term is the derivative of the posterior precision's log
    determinant in the log of that term's prior precision, so no inverse is needed.
    """
    posterior = surrogate.posterior
    most = int(np.clip(2**20 // surrogate.entries, 1, 16))
    edf: dict[str, dict[str, float]] = {name: {} for name in posterior.family.parameters}
    typical = posterior.prior(np.median(t, axis=0)[None])
    shared = typical, surrogate.conditional(typical).factor.log_determinant
    for part in posterior.parts:
        prior, before = shared
        if len(own := posterior.coordinates(part)) and most > 1:
            order = np.argsort(t[:, own].sum(axis=1))
            prior = posterior.prior(t[order[((np.arange(most) + 0.5) / most * len(t)).astype(int)]])
            before = surrogate.conditional(prior).factor.log_determinant
        diagonal = prior.diagonal.copy()
        diagonal[:, part.coefficients] *= 1 + _STEP
        off = {key: x * (1 + _STEP * (key[0] is part)) for key, x in prior.off.items()}
        firmer = prior._replace(diagonal=diagonal, off=off)
        after = surrogate.conditional(firmer).factor.log_determinant
        taken = 2 * (after - before).mean() / np.log1p(_STEP)
        edf[part.parameter][part.term.name] = float(np.clip(part.prior.size - taken, 0, None))
    return edf
