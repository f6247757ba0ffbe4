"""Draw the scales from their marginal posterior under a surrogate. No draw reads the rows.

=========================================== ===================================================
Marginal                                    Method
=========================================== ===================================================
Of one scale                                Inverse cdf, on a grid
Of several                                  Short Metropolis chains, started from such grids
Narrow, where factorisations are expensive  A normal distribution with the marginal's curvature
With mixing scales, as of Student's t       Longer chains, with a Gibbs step by way of a draw of b
=========================================== ===================================================
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.data.points import GOLDEN
from distreg.inference.approximation.scales import axes_of, derivatives_of, optimise_scales
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.proposal import Proposal, metropolis, proposals

# A marginal that is flat at its mode is given this curvature: an sd of 2 in the log of the scale.
_LEAST_CURVATURE = 0.25
# With an sd below this in every log scale, the marginal's skewness is of the same small order.
_NARROW_SD = 0.08
# The normal's correlations take four factorisations for each pair of scales.
_MOST_NARROW_SCALES = 6
# Its draws cost no factorisation, so there is one for each of a default fit's.
_NORMAL_DRAWS = 4000
# No direction of it may be over ten times as wide as the scales are singly.
_LEAST_EIGENVALUE = 0.01
# The grid, in sd from the mode: close near it, and from -12 to 7. The tail towards a scale of zero
# is the longer.
_GRID = np.sinh(np.linspace(-3.2, 2.6, 17))
# The log marginal is interpolated at so many points. Lower values than the floor have no mass, and
# minus infinity cannot be interpolated.
_FINE_POINTS, _FLOOR = 2000, -200
# A surrogate that overstates the log likelihood by this much no longer describes it.
_BROKEN_PROMISE = 10.0
# The chains together factor about this many entries in a sweep, within limits on their number.
_ENTRIES_PER_SWEEP, _FEWEST_CHAINS, _MOST_CHAINS = 2**20, 16, 128
# One scale gets this many draws for each such chain.
_DRAWS_PER_CHAIN = 4
# Their starts already have nearly the right margins, so they need only learn the correlations.
_WARM_UP_SWEEPS, _TUNING_RATE, _KEPT_SWEEPS = 3, 2.0, 8
# Mixing scales all start at 1, and take many sweeps to settle. So warm-up is repeated this often.
_MIXING_ROUNDS = 12


class ScaleDraws(NamedTuple):
    """Draws of t, a row for each.

    Attributes
    ----------
    t : array
    narrow : bool
        Whether they are so close together that the coefficients' centre is linear in them, and
        their covariance fixed.
    effective : float
        How many independent draws they are worth. Stratified ones have no error worth counting.
    """

    t: Array
    narrow: bool = False
    effective: float = np.inf


def draw_scales(surrogate: Surrogate, mode: Array, rng: np.random.Generator) -> ScaleDraws:
    """Draw from the marginal, whose mode is at or near `mode`."""
    _, slope, curvature = derivatives_of(surrogate, mode)
    sd = np.maximum(curvature, _LEAST_CURVATURE) ** -0.5
    mixing = surrogate.posterior.priors.with_mixing
    narrow = sd.max(initial=0) < _NARROW_SD and len(sd) <= _MOST_NARROW_SCALES
    if narrow and surrogate.expensive and not mixing:
        return ScaleDraws(_from_normal(surrogate, mode, slope, sd, rng), narrow=True)
    sample, bounds = _from_profiles(surrogate, mode, sd, rng)
    steps = proposals(surrogate.posterior.priors.scale_places, sample)
    affordable = _ENTRIES_PER_SWEEP // (surrogate.entries * max(len(steps), 1))
    chains = int(np.clip(affordable, _FEWEST_CHAINS, _MOST_CHAINS))
    if len(sd) == 1 and not mixing:
        return ScaleDraws(sample[: _DRAWS_PER_CHAIN * chains])
    kept = _run_chains(surrogate, mode, sample[:chains], steps, bounds, rng)
    # The chains are independent, so the spread of their means gives the error of the overall mean.
    moving = kept[:, :, slice(None) if mixing else surrogate.posterior.priors.scale_places]
    effective = chains * moving.var(axis=(0, 1)) / moving.mean(axis=0).var(axis=0, ddof=1)
    least = np.clip(np.nan_to_num(effective.min()), chains, chains * len(kept))
    return ScaleDraws(rng.permutation(np.concatenate(kept)), effective=float(least))


def draw_profiles(surrogate: Surrogate, t: Array, rng: np.random.Generator) -> Array:
    """Draw the scales independently, each from its marginal through the mode near `t`."""
    mode, _ = optimise_scales(surrogate, t)
    sd = np.maximum(derivatives_of(surrogate, mode)[2], _LEAST_CURVATURE) ** -0.5
    return _from_profiles(surrogate, mode, sd, rng)[0]


def _from_normal(
    surrogate: Surrogate, mode: Array, slope: Array, sd: Array, rng: np.random.Generator
) -> Array:
    """Spread points evenly, by a Latin hypercube, over the normal that matches the marginal."""
    axes = sd[:, None] * axes_of(surrogate, mode)
    # The precision in units of each scale's own sd, with its other entries by central differences.
    precision, (i, j) = np.eye(len(sd)), np.triu_indices(len(sd), 1)
    together, opposed = (
        surrogate.marginal(mode + np.vstack([step, -step])).reshape(2, -1).sum(axis=0)
        for step in (axes[i] + axes[j], axes[i] - axes[j])
    )
    precision[i, j] = precision[j, i] = (opposed - together) / 4
    values, vectors = np.linalg.eigh(precision)
    root = (vectors / np.sqrt(np.maximum(values, _LEAST_EIGENVALUE))) @ vectors.T
    quantiles = ndtri((np.arange(_NORMAL_DRAWS) + 0.5) / _NORMAL_DRAWS)
    z = rng.permuted(np.tile(quantiles, (len(sd), 1)), axis=1)
    # Any slope that is left at `mode` moves the centre by a Newton step.
    return mode + (z.T + (slope * sd) @ root) @ root @ axes


def _false_rise(surrogate: Surrogate, t: Array, heights: Array) -> int | None:
    """Return where the marginal, along the rows of `t`, turns up towards a summit that is not real.

    Row 0 is the mode. The surrogate is linear in how log sigma follows the coefficients. On
    few rows it therefore promises that a rough curve would leave next to no noise, which the
    likelihood itself denies.
    """
    if not len(rises := 1 + np.flatnonzero(np.diff(heights[1:]) > 0)):
        return None
    summit = rises[0] + heights[rises[0] :].argmax()
    here, there = surrogate.log_weight(surrogate.given(t[[0, summit]]).centre)
    return None if here - there < _BROKEN_PROMISE else int(rises[0])


def _from_profiles(
    surrogate: Surrogate, mode: Array, sd: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw each scale by itself from the marginal along its axis, long tails included.

    Also return the least and the greatest coordinates, beyond which the surrogate is misleading.
    """
    count, scales = _DRAWS_PER_CHAIN * _MOST_CHAINS, surrogate.posterior.priors.scale_places
    sample, bounds = mode.repeat(count, axis=0), np.outer([-np.inf, np.inf], np.ones(mode.size))
    for at, axis, width in zip(scales, axes_of(surrogate, mode), sd, strict=True):
        grid = width * _GRID
        along = mode + grid[:, None] * axis
        heights = surrogate.marginal(along)
        peak, kept = int(np.abs(grid).argmin()), np.ones(len(grid), bool)
        # An sd makes a curve rougher as it grows, and a length scale as it shrinks.
        for side, outwards in enumerate([np.arange(peak, -1, -1), np.arange(peak, len(grid))]):
            if last := _false_rise(surrogate, along[outwards], heights[outwards]):
                kept[outwards[last + 1 :]], bounds[side, at] = False, along[outwards[last], at]
        grid, heights = grid[kept], heights[kept]
        fine = np.linspace(grid[0], grid[-1], _FINE_POINTS)
        logs = PchipInterpolator(grid, np.maximum(heights - heights.max(), _FLOOR))(fine)
        cdf = np.exp(logs).cumsum()
        # Stratified, in an order whose every beginning is spread evenly too.
        levels = (rng.random() + np.arange(count) * GOLDEN) % 1
        if len(scales) > 1:
            levels = rng.permutation(levels)
        sample[:, at] += np.interp(cdf[-1] * levels, cdf, fine)
    return sample, bounds


def _run_chains(
    surrogate: Surrogate,
    mode: Array,
    starts: Array,
    steps: list[Proposal],
    bounds: Array,
    rng: np.random.Generator,
) -> Array:
    """Sample the marginal by Metropolis-Hastings. Return (sweeps, chains, coordinates)."""
    t, here, history = starts.copy(), surrogate.marginal(starts), list[Array]()
    t[np.isinf(here)], here[np.isinf(here)] = mode, surrogate.marginal(mode)

    priors = surrogate.posterior.priors

    def sweep(tuning_rate: float) -> None:
        if priors.with_mixing:
            b = surrogate.given(t).at(rng.standard_normal((len(t), priors.size)))
            t[:] = np.where(np.isfinite(redrawn := priors.redrawn(t, b, rng)), redrawn, t)
            here[:] = surrogate.marginal(t)
        for step in steps:
            proposed, correction = step.propose(t, rng)
            beyond = ((proposed < bounds[0]) | (proposed > bounds[1])).any(axis=1)
            there = np.where(beyond, -np.inf, surrogate.marginal(proposed))
            accept, probability = metropolis(there - here + correction, rng)
            t[accept], here[accept] = proposed[accept], there[accept]
            step.tune(probability, tuning_rate)
        history.append(t.copy())

    for _ in range(_MIXING_ROUNDS if priors.with_mixing else 1):
        history[:] = [t.copy()]
        for _ in range(_WARM_UP_SWEEPS):
            sweep(_TUNING_RATE)
        for step in steps:
            step.refit(np.concatenate([*history[2:], history[0]]))
    for _ in range(_KEPT_SWEEPS):
        sweep(0.0)
    return np.array(history[-_KEPT_SWEEPS:])
