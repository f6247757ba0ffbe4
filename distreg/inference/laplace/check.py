"""Measure the error of the approximation, by the cheapest of three methods that can tell.

A draw b from the approximation has the log importance weight f(b) - s(b), where s is the surrogate.

1. If these logs hardly vary, the approximation is exact but for a factor near 1. By the
   Cauchy-Schwarz inequality, their sd then bounds the error of every mean.
2. If they vary moderately, weighted means of more draws estimate the exact means. This is used on
   large data, where chains are expensive.
3. Otherwise exact chains start from the approximation, and show whether they drift away: `drift`.

The first two test the surrogate. They take the draws of the scales to follow its marginal, and
would not see a fault in how those were drawn. Draws along a `ridge` rest on no approximation, and
need no check.
"""

import numpy as np
from scipy.special import softmax

from distreg.inference.approximation.nested import Approximation
from distreg.inference.laplace.drift import check_by_chains
from distreg.inference.laplace.errors import (
    CLEARLY_NEGLIGIBLE,
    LARGE_ROWS,
    NEGLIGIBLE,
    ROUNDING,
    Check,
    Standardiser,
)

# The first look takes few draws, each a pass over the data; and on very many rows, fewer.
_FIRST_DRAWS, _FIRST_DRAWS_OF_MANY_ROWS, _MANY_ROWS = 24, 8, 100_000
# With log weights of this sd, half of the draws are effective.
_REWEIGHABLE = 0.8
# A weighted mean has a noise of about the logs' sd over the root of the draws. So many draws for
# each unit of their variance make that 0.04.
_DRAWS_PER_VARIANCE, _FEWEST_WEIGHTED_DRAWS = 600, 48
# A strict check takes this many, as far as they need no more rows than that in all.
_STRICT_DRAWS, _MOST_WEIGHED_ROWS = 400, 10_000_000


def check(approximation: Approximation, rng: np.random.Generator, strict: bool = False) -> Check:
    """Compare the approximation with the exact posterior.

    A `strict` check, as `auto` makes, tries to tell whether the fit is `close`, and not only
    whether to warn. It may therefore take longer.
    """
    if approximation.exact:
        return Check(approximation.effective**-0.5)  # that of Monte Carlo
    surrogate, nobs = approximation.surrogate, approximation.surrogate.posterior.nobs
    large = nobs > LARGE_ROWS or strict
    b, _ = approximation.draw(_FIRST_DRAWS if nobs < _MANY_ROWS else _FIRST_DRAWS_OF_MANY_ROWS, rng)
    if (np.ptp(b, axis=0) <= ROUNDING * np.abs(b[0])).all():
        # As on a wall of the likelihood. The weights would be equal, and so would show nothing.
        return Check(np.inf, "has collapsed to a single point")
    spread = float(surrogate.log_weight(b).std(ddof=1))
    # So few draws can halve it by chance, which a strict check must allow for.
    if spread < (NEGLIGIBLE / 2 if strict else NEGLIGIBLE):
        return Check(spread)
    if large and spread < _REWEIGHABLE:
        count = max(int(_DRAWS_PER_VARIANCE * spread**2), _FEWEST_WEIGHTED_DRAWS)
        if strict:
            count = max(count, min(_MOST_WEIGHED_ROWS // nobs, _STRICT_DRAWS))
        error = _error_by_weights(approximation, count, rng)
        if error < (CLEARLY_NEGLIGIBLE if strict else NEGLIGIBLE):
            return Check(error)
    return check_by_chains(approximation, large, strict, rng)


def _error_by_weights(approximation: Approximation, count: int, rng: np.random.Generator) -> float:
    """Return how far importance weights move any mean; infinity if they are too uneven to say."""
    b, t = approximation.draw(count, rng)
    log_weights = approximation.surrogate.log_weight(b)
    if not log_weights.std() < _REWEIGHABLE:
        return np.inf
    standardise = Standardiser(approximation.surrogate.posterior, b, t)
    return float(np.abs(softmax(log_weights) @ standardise(b, t)).max())
