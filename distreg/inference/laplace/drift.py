"""Check the approximation by starting exact chains from it, and seeing whether they drift away.

If the approximation were exact, the chains would be stationary from their first sweep, and in its
standard units every watched quantity would keep a mean of 0 and an sd of 1. The chains are
independent, so the spread of their own means gives the noise of that measurement. They run in
rounds of growing length, until the answer is clear or the work is spent.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.nested import Approximation
from distreg.inference.laplace.errors import (
    CLEARLY_NEGLIGIBLE,
    LIMIT,
    NEGLIGIBLE,
    SERIOUS,
    Check,
    Standardiser,
)
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.sampler import Sampler
from distreg.linalg.cholesky import Cholesky
from distreg.model.posterior import Posterior

# The draws that set the standard units, with a noise of 0.03 sd; or, in a model of very many
# coefficients, of 0.05.
_UNIT_DRAWS, _UNIT_DRAWS_OF_WIDE_MODELS, _WIDE_MODEL = 1000, 400, 2000
# Chains times rows are kept near the first number. Fewer than a dozen could not tell their noise.
_ROWS_PER_SWEEP, _FEWEST_CHAINS, _MOST_CHAINS = 400_000, 12, 32
# There is no warm-up to speak of, so the step lengths are tuned in three sweeps at high rates.
_TUNING_RATES = (2.5, 2.0, 1.0)
# The sweeps of each round, which double the total. A long, thin tail shows only after a while, so
# chains that find the posterior not to be Gaussian are first judged after the fourth.
_ROUNDS, _PATIENT_ROUNDS = (3, 3, 6, 12, 24, 48), (24, 24, 48)
# Large data get that patience only below these sizes. Among many coefficients, short steps are no
# sign of a tail.
_PATIENT_ROWS, _PATIENT_COEFFICIENTS = 50_000, 500
# After this many sweeps, chains have made most of their drift. They never stop sooner for work.
_ENOUGH_SWEEPS = 12
# The bound on work, in rows evaluated. The alternative to a strict check is a whole run of the
# sampler, so that may take longer.
_MOST_WORK, _MOST_STRICT_WORK = 3e7, 2e8
# The first quarter of the sweeps is left out, since it remembers the start.
_BURN_IN_PART = 4
# Errors are in the exact sd, for which the chains' own stands. Short chains understate it, which
# would inflate the errors. So it has a floor that falls as they lengthen, 1 - sqrt(sweeps) / this:
# 0.86 of the approximation's sd after the first round, and 0.18 after the last.
_ROOT_SWEEPS_TO_TRUST_SD = 12
# An error is beyond a limit, stands out from zero, or is safely under a limit, by so many times
# its noise. The first is the largest, since the worst of some hundred quantities is taken.
_SURELY_BEYOND, _STANDS_OUT, _SAFELY_UNDER = 3, 2, 2.5
# A drift is small enough to ignore if, doubled by further sweeps, it would still be negligible.
_AT_REST = NEGLIGIBLE / 2
# `Drift.travelled` at which the chains have moved enough to show that a fit is close, and at which
# they have moved too little to say anything.
_MIXED, _STUCK = 0.6, 0.4
# How many times too narrow an interval may be. The largest of many sds from short chains is noisy,
# so the limit is loose. Overlapping components widen a posterior without moving its mean, so in a
# mixture it is lower.
_TOO_NARROW, _TOO_NARROW_IN_A_MIXTURE = 1.8, 1.4


class Drift(NamedTuple):
    """What the chains say of each watched quantity.

    Attributes
    ----------
    error, noise : array
        The distance of their mean from the approximation's, and its standard error.
    width : array
        Their sd over the approximation's.
    travelled : array
        Their mean squared distance from their starts: 1 if they have forgotten those, 0 if stuck.
    """

    error: Array
    noise: Array
    width: Array
    travelled: Array


def check_by_chains(
    approximation: Approximation, large: bool, strict: bool, rng: np.random.Generator
) -> Check:
    """Run the chains, and judge them. `large` and `strict` are as in `check`."""
    surrogate, posterior = approximation.surrogate, approximation.surrogate.posterior
    draws = _UNIT_DRAWS if posterior.size < _WIDE_MODEL else _UNIT_DRAWS_OF_WIDE_MODELS
    standardise = Standardiser(posterior, *approximation.draw(draws, rng))
    count = int(np.clip(_ROWS_PER_SWEEP // posterior.nobs, _FEWEST_CHAINS, _MOST_CHAINS))
    sampler = Sampler(approximation, count, rng)
    chains = sampler.chains
    # Large data allow only a few short chains, whose noise alone would reach the limit. Control
    # variates cancel most of it, if the predictors are linear in the coefficients.
    with_controls = large and not posterior.priors.transforms
    factor = surrogate.given(approximation.t_mode).factor if with_controls else None

    start = standardise(chains.b, chains.t)
    for tuning_rate in _TUNING_RATES:
        sampler.sweep(tuning_rate)
        sampler.add_blocks_if_needed()
    modest = posterior.nobs < _PATIENT_ROWS and posterior.size < _PATIENT_COEFFICIENTS
    rounds: tuple[int, ...] = _ROUNDS
    if (modest or not large) and not sampler.nearly_gaussian:
        sampler.lengthen_trajectories()
        rounds = _PATIENT_ROUNDS

    path, controlled = list[Array](), list[Array]()
    for sweeps in rounds:
        for _ in range(sweeps):
            sampler.sweep()
            path.append(standardise(chains.b, chains.t))
            if factor is not None:
                b = chains.b + _newton_steps(posterior, factor, chains)
                controlled.append(standardise(b, chains.t))
        drift = _measure(start, path, controlled)
        if _is_clearly_wrong(drift, strict) or _is_clearly_right(drift, strict, len(path)):
            break
        work = len(path) * count * posterior.nobs
        if len(path) >= _ENOUGH_SWEEPS and work > (_MOST_STRICT_WORK if strict else _MOST_WORK):
            break
    return _verdict(drift, standardise.names, posterior.latent)


def _newton_steps(posterior: Posterior, factor: Cholesky, chains: Chains) -> Array:
    """Return each chain's Newton step to the centre of its coefficients.

    A gradient of the log posterior averages zero over that posterior, and so do these steps. Adding
    them cancels the Gaussian part of a chain's noise (Mira, Solgi and Imparato 2013).
    """
    return factor.solve_each(posterior.gradient(chains.prior, chains.b, posterior.parameters))


def _measure(start: Array, path: list[Array], controlled: list[Array]) -> Drift:
    """Summarise the sweeps so far, each of shape (chains, quantities)."""
    burn_in = len(path) // _BURN_IN_PART
    kept = np.array(path[burn_in:])
    width, chain_means = kept.std(axis=(0, 1)), kept.mean(axis=0)
    if controlled:
        # Both estimate the same mean. Each quantity takes the one with less noise.
        other = np.mean(controlled[burn_in:], axis=0)
        chain_means = np.where(other.std(axis=0) < chain_means.std(axis=0), other, chain_means)
    chain_means = chain_means / np.maximum(width, 1 - len(path) ** 0.5 / _ROOT_SWEEPS_TO_TRUST_SD)
    return Drift(
        error=np.abs(chain_means.mean(axis=0)),
        noise=chain_means.std(axis=0, ddof=1) / np.sqrt(len(start)),
        width=width,
        travelled=((kept - start) ** 2).mean(axis=(0, 1)) / (start.var(axis=0) + width**2),
    )


def _is_clearly_wrong(drift: Drift, strict: bool) -> bool:
    least_error = (drift.error - _SURELY_BEYOND * drift.noise).max()
    return bool(least_error > (NEGLIGIBLE if strict else LIMIT))


def _is_clearly_right(drift: Drift, strict: bool, sweeps: int) -> bool:
    error, noise = drift.error, drift.noise
    if not drift.travelled.min() > _MIXED:
        return False
    if strict:
        bound = NEGLIGIBLE if sweeps >= _ENOUGH_SWEEPS else CLEARLY_NEGLIGIBLE
        return bool((error + noise).max() < bound)
    # A drift that stands out from the noise may not have ended yet.
    at_rest = (error - _STANDS_OUT * noise).max() < _AT_REST
    return bool(at_rest and error.max() < LIMIT and (error + _SAFELY_UNDER * noise).max() < SERIOUS)


def _verdict(drift: Drift, names: Array, is_mixture: bool) -> Check:
    # Noise may excuse a moderate error, but a serious one is never passed.
    allowed = np.clip(_AT_REST + _STANDS_OUT * drift.noise, LIMIT, SERIOUS)
    if (wrong := drift.error > allowed).any():
        worst = np.where(wrong, drift.error, 0.0).argmax()
        error = float(drift.error[worst])
        return Check(error, f"is off by about {error:.1f} posterior sd in {names[worst]}")
    error, widest, slowest = (
        float(drift.error.max()),
        drift.width.argmax(),
        drift.travelled.argmin(),
    )
    if (width := drift.width[widest]) > (_TOO_NARROW_IN_A_MIXTURE if is_mixture else _TOO_NARROW):
        return Check(
            error, f"gives intervals up to {width:.1f} times too narrow for {names[widest]}"
        )
    if not drift.travelled[slowest] > _STUCK:
        return Check(error, f"could not be checked: exact chains hardly move in {names[slowest]}")
    # The work may have run out first. A small error counts only if it was measured well enough.
    measured = drift.travelled[slowest] > _MIXED and (drift.error + drift.noise).max() < LIMIT
    return Check(error, conclusive=bool(measured))
