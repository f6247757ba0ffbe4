"""Measure how wrong a Laplace approximation is, in what users see."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from distreg.arrays import Array
from distreg.inference.approximation.nested import Approximation
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.sampler import Sampler
from distreg.linalg.cholesky import Factor
from distreg.model.posterior import Posterior

# In posterior standard deviations. Any error above the last must warn, and none below the first
# should; the check runs until it can tell which side it is on.
NEGLIGIBLE, LIMIT, SERIOUS = 0.2, 0.33, 0.5
LARGE_ROWS = 20_000
# With log weights of this sd, half of the draws are effective.
_REWEIGHABLE = 0.8
# Weights miss a tail that the approximation lacks, so they underrate an error by up to a third.
_CLEARLY_NEGLIGIBLE = 0.14
_MOST_WEIGHED_ROWS = 10_000_000
_ROUNDS = (3, 3, 6, 12, 24, 48)
_MOST_WORK = 3e7  # rows evaluated
# The alternative to a strict check is a whole run of the sampler, so it may take longer.
_MOST_STRICT_WORK = 2e8
# Overlapping components widen a posterior without moving its mean, so there the limit is lower.
_TOO_NARROW, _TOO_NARROW_MIXED = 1.8, 1.4


class Check(NamedTuple):
    """The largest error of a posterior mean, in posterior sd, and what is wrong, if anything."""

    error: float
    fault: str = ""

    @property
    def close(self) -> bool:
        """Whether the approximation can stand in for the exact posterior unasked."""
        return not self.fault and self.error < NEGLIGIBLE


def _watched(posterior: Posterior, b: Array, t: Array) -> dict[str, Array]:
    """Return the quantities to compare. Beside a smooth, no predictor shows an intercept alone."""
    watched = posterior.watched(b, t)
    for k in posterior.parameters:
        if (at := posterior.intercept(k)) is not None:
            watched[f"the intercept of {posterior.family.parameters[k]}"] = b[:, [at]]
    return watched


class _Gauge:
    """Reads the watched quantities in standard units of some draws of the approximation."""

    def __init__(self, posterior: Posterior, b: Array, t: Array) -> None:
        claimed = _watched(posterior, b, t)
        names = np.repeat(list(claimed), [x.shape[1] for x in claimed.values()])
        draws = np.concatenate(list(claimed.values()), axis=1)
        self._posterior, self._moving = posterior, draws.std(axis=0) > 1e-13 * np.abs(draws[0])
        self.names, draws = names[self._moving], draws[:, self._moving]
        self._mean, self._sd = draws.mean(axis=0), draws.std(axis=0)

    def __call__(self, b: Array, t: Array) -> Array:
        values = np.concatenate(list(_watched(self._posterior, b, t).values()), axis=1)
        return (values[:, self._moving] - self._mean) / self._sd


def check(approximation: Approximation, rng: np.random.Generator, strict: bool = False) -> Check:
    """Compare the approximation with the exact posterior, by the cheapest way that can tell.

    A `strict` check runs until it can tell whether the fit is `close`, not only whether to warn.
    """
    posterior = approximation.surrogate.posterior
    large = posterior.nobs > LARGE_ROWS or strict
    b, _ = approximation.draw(24 if posterior.nobs < 100_000 else 8, rng)
    # While it is small, this bounds the error of every mean. So few draws can halve it by chance.
    spread = float(_log_weights(approximation, b).std(ddof=1))
    if spread < (NEGLIGIBLE / 2 if strict else NEGLIGIBLE):
        return Check(spread)
    if large and spread < _REWEIGHABLE:
        count = max(int(600 * spread**2), 48)
        if strict:
            count = max(count, min(_MOST_WEIGHED_ROWS // posterior.nobs, 400))
        error = _error_by_weights(approximation, count, rng)
        if error < (_CLEARLY_NEGLIGIBLE if strict else NEGLIGIBLE):
            return Check(error)
    return _check_by_chains(approximation, large, strict, rng)


def _log_weights(approximation: Approximation, b: Array) -> Array:
    surrogate = approximation.surrogate
    return surrogate.posterior.log_likelihood(b, ())[0] - surrogate.value(b)


def _error_by_weights(approximation: Approximation, count: int, rng: np.random.Generator) -> float:
    """Return how far importance weights move any mean; infinity if they are too uneven to say."""
    b, t = approximation.draw(count, rng)
    logs = _log_weights(approximation, b)
    if not logs.std() < _REWEIGHABLE:
        return np.inf
    gauge = _Gauge(approximation.surrogate.posterior, b, t)
    return float(np.abs(softmax(logs) @ gauge(b, t)).max())


def _newton_steps(posterior: Posterior, factor: Factor, chains: Chains) -> Array:
    """Return each chain's step to the centre of its coefficients.

    The steps average zero over the exact posterior, and cancel the Gaussian part of a chain's
    noise (Mira, Solgi and Imparato 2013).
    """
    gradient = posterior.log_likelihood(chains.b, posterior.parameters)[1]
    gradient += posterior.log_prior(chains.prior, chains.b)[1]
    return np.vstack([factor.colour(factor.solve(each[None])) for each in gradient])


def _check_by_chains(
    approximation: Approximation, large: bool, strict: bool, rng: np.random.Generator
) -> Check:
    """Start exact chains from the approximation, and see whether they drift away from it."""
    surrogate, posterior = approximation.surrogate, approximation.surrogate.posterior
    gauge = _Gauge(posterior, *approximation.draw(1000 if posterior.size < 2000 else 400, rng))
    count = int(np.clip(400_000 // posterior.nobs, 12, 32))
    sampler = Sampler(approximation, count, rng)
    chains = sampler.chains
    # Large data allow only a few short chains, whose noise alone would reach the limit.
    steady = large and not posterior.shaped
    factor = surrogate.conditional(posterior.prior(approximation.mode)).factor if steady else None

    start, path, centres = gauge(chains.b, chains.t), [], []
    for rate in (2.5, 2.0, 1.0):
        sampler.sweep(rate)
        sampler.choose_blocks()
    # A long, thin tail shows only after a while. Among many coefficients, short steps are no sign
    # of one.
    modest = not large or (posterior.nobs < 50_000 and posterior.size < 500)
    most_work = _MOST_STRICT_WORK if strict else _MOST_WORK
    patient = modest and sampler.explore()
    for sweeps in (sum(_ROUNDS[:4]), *_ROUNDS[4:]) if patient else _ROUNDS:
        for _ in range(sweeps):
            sampler.sweep()
            path.append(gauge(chains.b, chains.t))
            if factor:
                centres.append(gauge(chains.b + _newton_steps(posterior, factor, chains), chains.t))
        kept = np.array(path[len(path) // 4 :])
        width, means = kept.std(axis=(0, 1)), kept.mean(axis=0)
        if factor:
            calm = np.mean(centres[len(path) // 4 :], axis=0)
            means = np.where(calm.std(axis=0) < means.std(axis=0), calm, means)
        # In the exact sd, as far as chains this short can tell it.
        means = means / np.maximum(width, 1 - len(path) ** 0.5 / 12)
        error, noise = np.abs(means.mean(axis=0)), means.std(axis=0, ddof=1) / np.sqrt(count)
        # Chains that have forgotten their start are at a squared distance of 2 from it.
        travelled = ((kept - start) ** 2).mean(axis=(0, 1)) / (start.var(axis=0) + width**2)
        if (error - 3 * noise).max() > (NEGLIGIBLE if strict else LIMIT):
            break
        # A drift that stands out from the noise may not have ended yet.
        still = (error - 2 * noise).max() < NEGLIGIBLE / 2 and error.max() < LIMIT
        settled = still and (error + 2.5 * noise).max() < SERIOUS
        if strict:
            # After a few sweeps, chains have made only part of their drift.
            bound = NEGLIGIBLE if len(path) >= 12 else _CLEARLY_NEGLIGIBLE
            settled = (error + noise).max() < bound
        if settled and travelled.min() > 0.6:
            break
        if len(path) >= 12 and len(path) * count * posterior.nobs > most_work:
            break
    worst, names = error.argmax(), gauge.names
    # Noise may excuse a moderate error, but a serious one is never passed.
    if error[worst] > min(max(LIMIT, NEGLIGIBLE / 2 + 2 * noise[worst]), SERIOUS):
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
