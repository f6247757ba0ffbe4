"""Move the Gaussian from the posterior's mode to its mean, by variational inference.

A skewed posterior has its mean away from its mode. The Gaussian q that is closest to it, in
Kullback-Leibler divergence, maximises the evidence lower bound

    ELBO = E_q[log p(y, b, t)] + entropy(q),

and is the one whose surrogate has the gradient and information of f *on average over q itself*
(Opper and Archambeau 2009). So each iteration expands f on average over some points of the present
q, and moves the surrogate towards that expansion. This is a natural-gradient step (Khan and Lin
2017). The scales then move to the mode of their marginal under the new surrogate. Either step is
shortened until the ELBO rises, or falls by no more than its own noise. The same standard normal
points serve throughout, so that the ELBO is a deterministic function.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.inference.approximation.dispersion import centred_at, with_dispersion_curvature
from distreg.inference.approximation.scales import optimise_scales
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.model.posterior import Posterior

# A smaller improvement moves the Gaussian by under a third of an sd, and the next by far less.
ELBO_TOLERANCE = 0.05
# Most fits need a handful. A sigma far below the sd of its groups is approached by small steps.
_MOST_ITERATIONS = 50
# Shares of the way to the new expansion. One point beside a wall of the likelihood can give it a
# curvature that is orders of magnitude too large, and so the last shares are tiny.
_SURROGATE_STEPS = (1.0, 0.4, 0.1, 1e-2, 1e-4, 1e-7)
# Shares of the way to the marginal's mode. Where a group's sd trades off against sigma, the
# surrogate holds only near its reference, and that mode can be far beyond the true one.
_SCALE_STEPS = (1.0, 1 / 3, 1 / 9, 1 / 27)
# How far a step may lower the ELBO, which few points only estimate. Those points move more when
# the scales change, and the marginal that proposed the change has no such noise.
_SURROGATE_SLACK, _SCALE_SLACK = 0.02, 0.5
# Where factorisations are expensive, scales that have stopped moving are tried only this often.
_SCALES_EVERY = 4
# If more than this share of q's points are impossible, q is no approximation at all.
_MOST_IMPOSSIBLE = 0.5
# Each point is a pass over the data. Pairs of points times rows are kept near the first number.
_ROWS_PER_ITERATION, _FEWEST_PAIRS, _MOST_PAIRS = 25_000, 8, 96
# With more coefficients than this to a pair, they are mostly group effects.
_COEFFICIENTS_PER_PAIR = 10


class Gaussian(NamedTuple):
    """One state of the search: q is the surrogate's conditional at `t`.

    `points` are those of q at which the posterior has a density.
    """

    surrogate: Surrogate
    t: Array
    elbo: float
    points: Array


def _even_sizes(count: int) -> Array:
    """Return evenly spread absolute values of a standard normal, with its variance and kurtosis."""
    sizes = ndtri((1 + (np.arange(count) + 0.5) / count) / 2)
    power = brentq(lambda p: np.mean(sizes ** (4 * p)) - 3 * np.mean(sizes ** (2 * p)) ** 2, 1, 2)
    return sizes**power / np.sqrt(np.mean(sizes ** (2 * power)))


def cubature(posterior: Posterior, rng: np.random.Generator) -> Array:
    """Return opposite pairs of points that stand for a standard normal in all coefficients.

    They are randomly turned axes, at a radius of sqrt(dimensions). Where there can be a pair for
    each dimension, that rule is exact for cubics (Arasaratnam and Haykin 2009).
    """
    size = posterior.size
    pairs = int(np.clip(_ROWS_PER_ITERATION // posterior.nobs, _FEWEST_PAIRS, _MOST_PAIRS))
    if size > _COEFFICIENTS_PER_PAIR * pairs:
        # Group effects are nearly independent, so it is each one's own moments that matter.
        sizes = _even_sizes(pairs)[:, None] * np.ones(size)
        points = rng.permuted(sizes, axis=0) * rng.choice([-1.0, 1.0], (pairs, size))
    else:
        # In very few dimensions, several sets of axes make up the fewest pairs.
        frames = rng.standard_normal((max(_FEWEST_PAIRS // size, 1), size, min(pairs, size)))
        points = np.sqrt(size) * np.linalg.qr(frames).Q.mT.reshape(-1, size)
    return np.concatenate([points, -points])


def _evaluated(surrogate: Surrogate, t: Array, z: Array) -> Gaussian:
    """Estimate the ELBO, up to a constant, at the standard normal points `z`."""
    prior = surrogate.posterior.priors.given(t)
    q = surrogate.conditional(prior)
    b = q.at_many(z[:, None])[:, 0].copy()
    values = surrogate.posterior.log_density(prior, b)
    possible = np.isfinite(values)
    if 1 - possible.mean() > _MOST_IMPOSSIBLE:
        return Gaussian(surrogate, t, -np.inf, b[:0])
    # A Gaussian always reaches past a wall of the likelihood. Such points count as the worst other.
    values[~possible] = values[possible].min()
    entropy = -q.factor.log_determinant[0]
    return Gaussian(surrogate, t, values.mean() + entropy, b[possible])


def _update_surrogate(q: Gaussian, z: Array) -> tuple[Gaussian, float]:
    """Take a natural-gradient step. Also return the share of a full step that was tried last."""
    target = fit_surrogate(q.surrogate.posterior, q.points, q.t)
    for share in _SURROGATE_STEPS:
        trial = _evaluated(q.surrogate.towards(target, share), q.t, z)
        if trial.elbo > q.elbo - _SURROGATE_SLACK:
            return trial, share
    return q, share


def _update_scales(q: Gaussian, z: Array) -> tuple[Gaussian, float, bool]:
    """Move towards the marginal's mode. Also return the marginal's gain, and if it was reached."""
    guide = with_dispersion_curvature(q.surrogate, q.t)
    mode, gain = optimise_scales(guide, q.t)
    if not gain:
        return q, gain, True
    for share in _SCALE_STEPS:
        t = mode if share == 1 else q.t + share * (mode - q.t)
        surrogate = q.surrogate
        if guide is not surrogate:
            # Only the guide knows how the dispersion follows the scales.
            surrogate = centred_at(surrogate, t, guide.given(t).centre)
        trial = _evaluated(surrogate, t, z)
        if trial.elbo > q.elbo - _SCALE_SLACK:
            return trial, gain, share == 1
    return q, gain, False


def closest_gaussian(surrogate: Surrogate, t: Array, z: Array) -> Gaussian:
    """Maximise the ELBO, from a surrogate and its scales. `z` is from `cubature`."""
    q, gain_by_scales = _evaluated(surrogate, t, z), 0.0
    if not len(q.points):
        return q
    for iteration in range(1, _MOST_ITERATIONS + 1):
        before = q.elbo
        q, share = _update_surrogate(q, z)
        scales_can_wait = q.surrogate.expensive and not gain_by_scales
        if scales_can_wait and q.elbo - before >= ELBO_TOLERANCE and iteration % _SCALES_EVERY:
            continue
        q, gain_by_scales, reached = _update_scales(q, z)
        # A step that had to be shortened gains little even far from the optimum. So its gain is
        # scaled up, though by less than in proportion, or rounding would keep the search going.
        improvement = max(q.elbo - before, 0) / share**0.5
        # The ELBO's noise can hide a real move of the scales, which the marginal's gain shows.
        if reached:
            improvement += gain_by_scales
        if improvement < ELBO_TOLERANCE:
            break
    return q
