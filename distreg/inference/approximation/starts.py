"""Other places from which to climb, for a likelihood that may have several modes.

A mode is usually minor because it follows the wrong rows: some with a misrecorded predictor, or one
of two clusters. As in least trimmed squares (Rousseeuw and Van Driessen 2006), the model is fitted
to halves of the rows, one of which should be free of those. Each such fit then climbs on all rows.

The climb from the prior's centre can also go astray: a skew or a tail takes up a far row that the
mean should have followed. So the central half is fitted afresh, and not from that mode, and one
more start holds such shapes until the location and the spread have settled.

The search runs on a subsample, with the scales held, so its cost hardly grows with the data.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.newton import CONVERGED, newton_step
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.model.posterior import Posterior

# A start only has to end in the right basin. Most do within ten steps.
_MOST_STEPS = 30
# Steps are cautious until one gains less than this: two sd from a mode.
_ROUGH_GAIN = 2.0
# Rousseeuw and Van Driessen found that two or three steps tell a good half from a bad one.
_CONCENTRATION_STEPS = 3
# A direction with less than this share of the largest spread is constant in the half.
_NO_SPREAD = 1e-6


def _lower_half(values: Array) -> Any:
    return values <= np.median(values)


def _central_half(columns: Array) -> Array:
    """Return the rows with the least outlying predictors, by steps towards the tightest half."""
    half = np.ones(len(columns), bool)
    for _ in range(_CONCENTRATION_STEPS):
        centred = columns - columns[half].mean(axis=0)
        whitener = np.linalg.pinv(np.linalg.qr(centred[half], mode="r"), rtol=_NO_SPREAD)
        half = _lower_half(np.square(centred @ whitener).sum(axis=1))
    return half


def _halves(sample: Posterior, mode: Array) -> Iterator[tuple[Array, Array]]:
    """Split the rows by their predictors, their fit, their fitted values, and their residuals.

    Each half comes with the coefficients from which to fit it.
    """
    rows = sample.row_facts(mode)
    yield _central_half(rows.columns), sample.start
    yield _lower_half(-rows.log_density), mode
    # It orders the rows as a residual would, in any family.
    misfit = np.sign(rows.score) * (rows.log_density.max() - rows.log_density)
    for values in rows.predictor, misfit:
        yield _lower_half(values), mode
        yield _lower_half(-values), mode


def _is_within(at_mode: Surrogate, t: Array, b: Array) -> bool:
    """Say whether `b` is no further from a mode than a typical draw of the Gaussian there."""
    return at_mode.distance(t, b) ** 2 < 1 + at_mode.system.size


def _roughly_fitted(posterior: Posterior, b: Array, t: Array, held: Any = slice(0)) -> Array:
    """Take cautious steps from `b`, with no pull from the rows on the coefficients `held`."""
    for _ in range(_MOST_STEPS):
        surrogate = fit_surrogate(posterior, b, t, cautious=True)
        surrogate.gradient[:, held] = 0
        b, gain = newton_step(surrogate, t)
        if not gain > _ROUGH_GAIN:
            break
    return b


def _new_mode(sample: Posterior, b: Array, t: Array, known: list[Surrogate]) -> Surrogate | None:
    """Climb from `b`, and give up on coming near a mode that is known."""
    gain = np.inf
    for _ in range(_MOST_STEPS):
        if any(_is_within(mode, t, b) for mode in known):
            return None
        cautious = gain > _ROUGH_GAIN
        surrogate = fit_surrogate(sample, b, t, cautious)
        b, gain = newton_step(surrogate, t)
        if not cautious and not gain > CONVERGED:
            break
    return surrogate


def _starts(posterior: Posterior, sample: Posterior, mode: Array, t: Array) -> Iterator[Array]:
    """Yield the fit of each half, and then one of all rows with the shapes held."""
    leading = posterior.system(posterior.leading).index
    for half, b in _halves(sample, mode):
        if not half.all():
            start = _roughly_fitted(sample.restricted(half), b, t)
            if sample.parameters != sample.leading:
                # Sigma and the tails must first make room for the rows that were left out.
                start = _roughly_fitted(sample, start, t, held=leading)
            yield start
    shapes = tuple(k for k in sample.parameters if k in sample.shapes)
    if shapes:
        yield _roughly_fitted(sample, sample.start, t, held=posterior.system(shapes).index)


def other_starts(posterior: Posterior, b: Array, t: Array) -> list[Array]:
    """Return a point near each mode that the search finds, apart from the one at `b`."""
    if (sample := posterior.subsample()) is None:
        return []
    first = _new_mode(sample, b, t, [])
    assert first is not None
    known = [first]
    for start in _starts(posterior, sample, first.reference, t):
        if mode := _new_mode(sample, start, t, known):
            known.append(mode)
    return [mode.reference for mode in known[1:]]
