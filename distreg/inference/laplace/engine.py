"""Draw from the nested Laplace approximation."""

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.inference.approximation.nested import Approximation
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.inference.laplace.errors import Check
from distreg.inference.run import Run


def _widened(approximation: Approximation) -> Approximation:
    """Keep the mean, but take the curvature at it rather than on average around it.

    Far from a Gaussian the steep side rules that average, and makes the intervals too narrow.
    """
    surrogate, mode, *_ = approximation
    posterior, prior = surrogate.posterior, surrogate.posterior.priors.given(mode)
    mean = surrogate.conditional(prior).centre
    wider = fit_surrogate(posterior, mean, mode)._replace(gradient=surrogate.slope(mean))
    before, after = (
        each.conditional(prior).factor.log_determinant[0] for each in (surrogate, wider)
    )
    return approximation._replace(surrogate=wider) if after < before else approximation


def _spread_out(t: Array, rng: np.random.Generator) -> Array:
    """Replace each draw of a scale by a uniform one among the values that are nearest to it.

    Each value of the scales costs a factorisation, so a few hundred serve all the draws. This makes
    the draws distinct, and moves each by too little for its coefficients to notice.
    """
    spread = t.copy()
    for j, column in enumerate(t.T):
        values, ranks = np.unique(column, return_inverse=True)
        places = ranks + rng.uniform(-0.5, 0.5, len(ranks))
        # Mirrored at the ends, so that no draws pile up there.
        last = len(values) - 1
        spread[:, j] = np.interp(last - np.abs(last - np.abs(places)), np.arange(last + 1), values)
    return spread


def sample(run: Run, approximation: Approximation, checked: Check) -> Draws:
    """Return independent draws from the approximation, with the result of its check."""
    # The fault is reported as it was found, though widening may lessen it: that is not checked.
    # Under a non-linear transform, such as a shaped smooth's, widening would move the mean.
    if checked.fault and not run.posterior.priors.transforms:
        approximation = _widened(approximation)
    b, t = approximation.draw(run.chains * run.draws, run.rng)
    problems = []
    if checked.fault:
        problems.append(f"The Laplace approximation {checked.fault}.")
        if any(part.term.grouped for part in run.posterior.parts):
            problems[0] += " Few groups, or few rows in each, often cause that."
        problems[0] += " Fit again with method='mcmc' for the exact posterior."
    scale_ess = approximation.effective if approximation.effective < len(t) else None
    if len(approximation.coordinates) < len(t):
        t = _spread_out(t, run.rng)
    return run.finish(
        "laplace", b, t, approximation, problems, error=checked.error, scale_ess=scale_ess
    )
