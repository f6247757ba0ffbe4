"""Draw from the nested Laplace approximation, and measure how wrong it is."""

from typing import NamedTuple

import numpy as np

from distreg.inference.blocked import Sampler
from distreg.inference.nested import Approximation
from distreg.inference.run import Run
from distreg.inference.surrogate import fit_surrogate
from distreg.model.draws import Array, Draws

# In posterior standard deviations. Any error above the last must warn, and none below the first
# should; the check runs until it can tell which side it is on.
NEGLIGIBLE, LIMIT, SERIOUS = 0.2, 0.33, 0.5
_LIMIT_OF_FEW = 0.45
_ROUNDS = (3, 3, 6, 12, 24, 48)
_MOST_WORK = 3e7  # rows evaluated
# Overlapping components widen a posterior without moving its mean, so there the limit is lower.
_TOO_NARROW, _TOO_NARROW_MIXED = 1.8, 1.4


class Check(NamedTuple):
    """The largest error of a posterior mean, in posterior sd, and what is wrong, if anything."""

    error: float
    fault: str = ""


def _spread_of_weights(approximation: Approximation, rng: np.random.Generator) -> float:
    """Return the sd of the log importance weights, which bounds every mean's error while small."""
    surrogate = approximation.surrogate
    b, _ = approximation.draw(24 if surrogate.posterior.nobs < 100_000 else 8, rng)
    return float(np.std(surrogate.posterior.log_likelihood(b, ())[0] - surrogate.value(b), ddof=1))


def check(approximation: Approximation, rng: np.random.Generator) -> Check:
    """Start exact chains from the approximation, and see whether they drift away from it."""
    spread = _spread_of_weights(approximation, rng)
    if spread < NEGLIGIBLE:
        return Check(spread)
    posterior = approximation.surrogate.posterior

    def watch(b: Array, t: Array) -> Array:
        return np.concatenate(list(posterior.watched(b, t).values()), axis=1)

    claimed = posterior.watched(*approximation.draw(1000 if posterior.size < 2000 else 400, rng))
    names = np.repeat(list(claimed), [x.shape[1] for x in claimed.values()])
    draws = np.concatenate(list(claimed.values()), axis=1)
    moving = draws.std(axis=0) > 1e-13 * np.abs(draws[0])
    names, mean, sd = names[moving], draws.mean(axis=0)[moving], draws.std(axis=0)[moving]

    count = int(np.clip(400_000 // posterior.nobs, 12, 32))
    sampler = Sampler(approximation, count, rng)

    def position() -> Array:
        return (watch(sampler.chains.b, sampler.chains.t)[:, moving] - mean) / sd

    start, path = position(), []
    for rate in (2.5, 2.0, 1.0):
        sampler.sweep(rate)
        sampler.choose_blocks()
    # A long, thin tail shows only after a while.
    patient = posterior.nobs < 50_000 and sampler.explore()
    for sweeps in (sum(_ROUNDS[:4]), *_ROUNDS[4:]) if patient else _ROUNDS:
        for _ in range(sweeps):
            sampler.sweep()
            path.append(position())
        kept = np.array(path[len(path) // 4 :])
        width = kept.std(axis=(0, 1))
        # In the exact sd, as far as chains this short can tell it.
        means = kept.mean(axis=0) / np.maximum(width, 1 - len(path) ** 0.5 / 12)
        error, noise = np.abs(means.mean(axis=0)), means.std(axis=0, ddof=1) / np.sqrt(count)
        # Chains that have forgotten their start are at a squared distance of 2 from it.
        travelled = ((kept - start) ** 2).mean(axis=(0, 1)) / (start.var(axis=0) + width**2)
        if (error - 3 * noise).max() > LIMIT:
            break
        # A drift that stands out from the noise may not have ended yet.
        still = (error - 2 * noise).max() < NEGLIGIBLE / 2 and error.max() < LIMIT
        if still and (error + 2.5 * noise).max() < SERIOUS and travelled.min() > 0.6:
            break
        if len(path) >= 12 and len(path) * count * posterior.nobs > _MOST_WORK:
            break
    worst = error.argmax()
    # Large data allow only a few short chains, whose noise alone reaches the usual limit.
    limit = LIMIT if count > 16 else _LIMIT_OF_FEW
    if error[worst] > limit and error[worst] - 2 * noise[worst] > NEGLIGIBLE / 2:
        fault = f"is off by about {error[worst]:.1f} posterior sd in {names[worst]}"
    elif width.max() > (_TOO_NARROW_MIXED if posterior.latent else _TOO_NARROW):
        fault = (
            f"gives intervals up to {width.max():.1f} times too narrow for {names[width.argmax()]}"
        )
    elif not travelled.min() > 0.4:
        fault = f"could not be checked: exact chains hardly move in {names[travelled.argmin()]}"
    else:
        fault = ""
    return Check(float(error[worst]), fault)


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
