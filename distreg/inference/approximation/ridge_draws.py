"""Draw from a gaussian model that has a `ridge`, by importance sampling of its points.

Sigma is then treated as one more scale, as INLA does. The only error is that of Monte Carlo,
as long as the sampling finds every mode.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.ridge import MOST_ROUNDS, Ridge
from distreg.inference.approximation.scales import derivatives_of
from distreg.inference.approximation.surrogate import Surrogate

# The Gaussian is exact if the density of a point changes by less than this with z: rounding.
_EXACT = 1e-2
# The first mixture is fitted to so many guesses, whose log scales vary by at most this sd, and
# whose other unknowns vary by so many standard errors of a mean.
_GUESSES, _WIDEST_GUESS, _STANDARD_ERRORS = 200, 1.0, 2.0
# One guess in so many has log scales of this sd instead, so that a second mode is found: a faint
# process may well be none, at any length scale.
_SCOUT_EVERY, _SCOUT_SD = 2, 2.0
# Weights can be even within one mode before another has been learnt.
_FEWEST_ROUNDS = 3
# The effective points that are wanted: by a pilot, and by a fit. With the second, a mean has an
# error of 0.05 sd. At most so many rounds are spent on them.
ROUGH, FINE, _MOST_FINAL_ROUNDS = 60, 400, 8
# Each of the points that are kept costs a factorisation whenever coefficients are drawn.
_KEPT = 500


class RidgeDraws(NamedTuple):
    """Points of a `ridge`, as rows of b and t, and how many independent ones they are worth."""

    ridge: Ridge
    b: Array
    t: Array
    effective: float

    def draw(self, joint: Surrogate, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` draws of b and of t. Points are used again if there are too few."""
        given, t, index = self.b[:count], self.t[:count], self.ridge.system.index
        b = np.tile(given, (-(-count // len(t)), 1, 1))
        for batch in joint.batches(len(t)):
            conditional = self.ridge.conditional(joint, given[batch], t[batch])
            z = rng.standard_normal((len(b), *conditional.centre.shape))
            b[:, batch, index] = conditional.at_many(z)
        # In their cycle, every k-th draw could come from a few points only.
        order = rng.permutation(count)
        return b.reshape(-1, b.shape[2])[order], t[order % len(t)]


def draw_ridge(
    joint: Surrogate, mode: Array, wanted: int, rng: np.random.Generator
) -> RidgeDraws | None:
    """Return about `wanted` effective points, or None if the first parameter is not Gaussian."""
    posterior, ridge = joint.posterior, Ridge(joint.posterior, seek_modes=True)
    b = joint.given(mode).centre
    z = np.vstack([np.zeros(ridge.system.size), rng.standard_normal((2, ridge.system.size))])
    if (
        not np.ptp(ridge.log_density(joint, b.repeat(3, axis=0), mode.repeat(3, axis=0), z))
        < _EXACT
    ):
        return None
    centre, curvature = ridge.point(b, mode), derivatives_of(joint, mode)[2]
    sd = np.full(
        centre.size,
        _STANDARD_ERRORS * posterior.units[posterior.parameters[1]] / np.sqrt(posterior.nobs),
    )
    sd[: len(curvature)] = np.maximum(curvature, _WIDEST_GUESS**-2) ** -0.5
    sd = np.tile(sd, (_GUESSES, 1))
    sd[::_SCOUT_EVERY, : len(curvature)] = _SCOUT_SD
    known, state = rng.normal(centre, sd), (b, mode, z[:1])
    try:
        for count in range(1, 2 * MOST_ROUNDS + 1):
            if ridge.add_round(joint, state, known, rng) and count >= _FEWEST_ROUNDS:
                break
            known = known[: len(known) // 2]  # Guesses count for less as more is learnt.
        kept = ridge.rounds[-1:]
        while sum(weights.sum() for _, weights in kept) < wanted and len(kept) < _MOST_FINAL_ROUNDS:
            ridge.add_round(joint, state, known[:0], rng)
            kept.append(ridge.rounds[-1])
    except np.linalg.LinAlgError:
        return None
    x, weights = map(np.concatenate, zip(*kept, strict=True))
    # Systematic resampling, in order along the first unknown, adds next to no noise.
    order = np.argsort(x[:, 0])
    levels = weights.sum() * (rng.random() + np.arange(_KEPT)) / _KEPT
    chosen = order[weights[order].cumsum().searchsorted(levels).clip(max=len(x) - 1)]
    effective = min(float(weights.sum()), _KEPT)
    return RidgeDraws(ridge, *ridge.moved(b, mode, x[rng.permutation(chosen)]), effective)
