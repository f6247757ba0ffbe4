"""Draw from the nested Laplace approximation."""

from distreg.inference.check import Check
from distreg.inference.nested import Approximation
from distreg.inference.run import Run
from distreg.inference.surrogate import fit_surrogate
from distreg.model.draws import Draws


def _widened(approximation: Approximation) -> Approximation:
    """Keep the mean, but take the curvature at it rather than on average around it.

    Far from a Gaussian the steep side rules that average, and makes the intervals too narrow.
    """
    surrogate, mode, *_ = approximation
    posterior, prior = surrogate.posterior, surrogate.posterior.prior(mode)
    mean = surrogate.conditional(prior).centre
    wider = fit_surrogate(posterior, mean, mode)._replace(gradient=surrogate.slope(mean))
    before, after = (
        each.conditional(prior).factor.log_determinant[0] for each in (surrogate, wider)
    )
    return approximation._replace(surrogate=wider) if after < before else approximation


def sample(run: Run, approximation: Approximation, checked: Check) -> Draws:
    """Return independent draws from the approximation, with the result of its check."""
    if checked.fault:
        approximation = _widened(approximation)
    b, t = approximation.draw(run.chains * run.draws, run.rng)
    cause = " Few groups, or few rows in each, often cause that."
    cause *= any(part.levels for part in run.posterior.parts)
    problem = (
        f"The Laplace approximation {checked.fault}.{cause} "
        "Fit again with method='mcmc' for the exact posterior."
    )
    problems = [problem] if checked.fault else []
    return run.finish("laplace", b, t, approximation, problems, notes={"error": checked.error})
