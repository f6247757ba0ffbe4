"""The nested Laplace approximation, which also gives the samplers their start.

Newton's method finds the coefficients, with the hyperparameters chosen by their marginal
posterior. The expansion is then taken again on average over the approximation itself, which
moves it from the mode to the mean. Last, the hyperparameters are drawn from their marginal.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.data.points import GOLDEN
from distreg.errors import DataError
from distreg.inference.approximation.dispersion import centred_at, integrated
from distreg.inference.approximation.modes import locate, mean_is_mode
from distreg.inference.approximation.newton import approach, axes_of, climb, log_joint, slopes_of
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.inference.proposal import metropolis, proposals
from distreg.model.posterior import Posterior

# Distances from the start, in a parameter's units: a sigma of 1/400, and of 1e-11.
_SUSPECT, _EXACT = 6.0, 25.0
_DRAWS_AT_ONCE = 100
_KEPT_SWEEPS = 8
# A surrogate that overstates the log likelihood by this much no longer describes it.
_BROKEN_PROMISE = 10.0
# Most fits need a handful. A sigma far below the sd of its groups is approached by small steps.
_MOST_CORRECTIONS = 50
# Shares of the way to the marginal's mode. Where a group's sd trades off against sigma, the
# surrogate holds only near its reference, and that mode can be far beyond the true one.
_SCALE_STEPS = (1.0, 1 / 3, 1 / 9, 1 / 27)


class Approximation(NamedTuple):
    """A surrogate likelihood, the coordinates' mode and draws under it, and any rival modes.

    If the draws are `narrow`, the coefficients' mean is linear in them and their covariance fixed.
    They are worth `effective` independent ones; stratified draws have no error worth counting.
    """

    surrogate: Surrogate
    mode: Array
    coordinates: Array
    rivals: list[Array]
    narrow: bool = False
    effective: float = np.inf

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent draws of the coefficients and coordinates."""
        posterior, t = self.surrogate.posterior, self.coordinates[:count]
        rounds = -(-count // len(t))
        coordinates = np.tile(t, (rounds, 1))[:count]
        if self.narrow:
            return self._about_the_mode(coordinates, rng), coordinates
        b = np.empty((rounds, len(t), posterior.size))
        for batch in self.surrogate.batches(len(t)):
            conditional = self.surrogate.conditional(posterior.prior(t[batch]))
            b[:, batch] = conditional.at_many(rng.standard_normal(b[:, batch].shape))
        return b.reshape(-1, posterior.size)[:count], coordinates

    def _about_the_mode(self, t: Array, rng: np.random.Generator) -> Array:
        """Draw coefficients for each row of `t` from one factorisation."""
        posterior, axes, h = self.surrogate.posterior, axes_of(self.surrogate, self.mode), 1e-4
        centre, factor = self.surrogate.conditional(posterior.prior(self.mode))
        above, below = (
            posterior.log_prior(posterior.prior(self.mode + step * axes), centre)[1]
            for step in (h, -h)
        )
        slopes = np.vstack([factor.colour(factor.solve(x[None])) for x in above - below]) / (2 * h)
        steps = np.column_stack([np.ones(len(t)), (t - self.mode) @ axes.T])
        b = steps @ np.vstack([centre, slopes])
        for some in np.array_split(b, -(-len(b) // _DRAWS_AT_ONCE)):
            some += factor.colour_many(rng.standard_normal((1, *some.T.shape)))[0].T
        return b


def _even_sizes(count: int) -> Array:
    """Return evenly spread sizes of a standard normal, with its second and fourth moments."""
    sizes = ndtri((1 + (np.arange(count) + 0.5) / count) / 2)
    power = brentq(lambda p: np.mean(sizes ** (4 * p)) - 3 * np.mean(sizes ** (2 * p)) ** 2, 1, 2)
    return sizes**power / np.sqrt(np.mean(sizes ** (2 * power)))


def _cubature(posterior: Posterior, rng: np.random.Generator) -> Array:
    """Return opposite pairs of points that stand for a standard normal.

    Where there can be a pair for each dimension they are exact for cubics.
    """
    size = posterior.size
    pairs = int(np.clip(25_000 // posterior.nobs, 8, 96))
    if size > 10 * pairs:
        # Group effects are nearly independent, so it is each one's own moments that matter.
        sizes = _even_sizes(pairs)[:, None] * np.ones(size)
        points = rng.permuted(sizes, axis=0) * rng.choice([-1.0, 1.0], (pairs, size))
    else:
        frames = rng.standard_normal((max(8 // size, 1), size, min(pairs, size)))
        points = np.sqrt(size) * np.linalg.qr(frames).Q.mT.reshape(-1, size)
    return np.concatenate([points, -points])


def _evidence(surrogate: Surrogate, t: Array, points: Array) -> tuple[float, Array]:
    """Return the variational bound of the surrogate's Gaussian, and its possible points."""
    prior = surrogate.posterior.prior(t)
    conditional = surrogate.conditional(prior)
    b = conditional.at_many(points[:, None])[:, 0].copy()
    values = log_joint(surrogate.posterior, prior, b)
    possible = np.isfinite(values)
    if possible.mean() < 0.5:
        return -np.inf, b[:0]
    values[~possible] = values[possible].min()
    return values.mean() - conditional.factor.log_determinant[0], b[possible]


class _Corrected(NamedTuple):
    bound: float
    surrogate: Surrogate
    t: Array


def _correct(surrogate: Surrogate, t: Array, points: Array) -> _Corrected:
    """Take natural-gradient steps to the Gaussian that is closest to the posterior."""
    (bound, b), climbed = _evidence(surrogate, t, points), 0.0
    for iteration in range(_MOST_CORRECTIONS if len(b) else 0):
        fresh, before = fit_surrogate(surrogate.posterior, b, t), bound
        for share in (1.0, 0.4, 0.1, 1e-2, 1e-4, 1e-7):
            trial = surrogate.towards(fresh, share)
            if (found := _evidence(trial, t, points))[0] > bound - 0.02:
                surrogate, (bound, b) = trial, found
                break
        # Where it is dear, scales that are not moving get a look every fourth step, and at the end.
        if surrogate.dear and not climbed and bound - before >= 0.05 and iteration % 4 < 3:
            continue
        guide = integrated(surrogate, t)
        mode, climbed = climb(guide, t)
        for length in _SCALE_STEPS if climbed else ():
            trial_t = mode if length == 1 else t + length * (mode - t)
            trial = surrogate
            if guide is not surrogate:
                centre = guide.conditional(surrogate.posterior.prior(trial_t)).centre
                trial = centred_at(surrogate, trial_t, centre)
            if (found := _evidence(trial, trial_t, points))[0] > bound - 0.5:
                surrogate, t, (bound, b) = trial, trial_t, found
                break
        if max(bound - before, 0) / share**0.5 + climbed * (t is mode) < 0.05:
            break
    return _Corrected(bound, surrogate, t)


def _start(posterior: Posterior) -> Array:
    return posterior.prior(posterior.hypers.start[None]).mean


def _drift(surrogate: Surrogate) -> Array:
    """Return how far the parameters after the first have moved at some rows, in their units."""
    posterior = surrogate.posterior
    ends = _start(posterior), surrogate.reference
    before, after = (posterior.telling_predictors(b)[1:] for b in ends)
    moves = [
        np.abs(x - y)[0] / unit
        for x, y, unit in zip(before, after, posterior.units[1:], strict=True)
    ]
    return np.max(np.broadcast_arrays(0.0, *moves), axis=0)


def _from_first_parameter(posterior: Posterior, points: Array) -> _Corrected:
    """Start the correction with only the first parameter fitted.

    Where coefficients can fit some rows exactly, the mode runs off to no noise at all, though the
    mass does not.
    """
    surrogate, _ = approach(posterior, _start(posterior), first_only=True)
    return _correct(surrogate, posterior.hypers.start[None], points)


def is_crowded(posterior: Posterior) -> bool:
    """Say whether coefficients are so many that the joint mode underrates the noise."""
    several = len(posterior.parameters) > 1
    return several and not posterior.latent and posterior.size > posterior.nobs / 3


def centre_of(posterior: Posterior) -> tuple[Surrogate, Array, list[Array]]:
    """Return the expansion at the best mode, its coordinates, and any rival modes.

    In a crowded model the closest Gaussian stands in for the mode. Either is found once, whatever
    the user's seed.
    """
    if is_crowded(posterior) and posterior.located is None:
        points = _cubature(posterior, np.random.default_rng(0))
        posterior.located = *_from_first_parameter(posterior, points)[1:], []
    return locate(posterior)


def require_noise(surrogate: Surrogate) -> None:
    """Refuse a mode at which the noise has all but vanished."""
    posterior = surrogate.posterior
    if not posterior.latent and np.median(_drift(surrogate)) > _EXACT:
        raise DataError(
            f"The formula reproduces {posterior.response_name!r} exactly, so there is no noise "
            "to model. Check that the response varies, and is not computed from a predictor."
        )


def _fit(posterior: Posterior, rng: np.random.Generator) -> tuple[Surrogate, Array, list[Array]]:
    """Return the surrogate, the mode of the coordinates, and any rival modes."""
    if is_crowded(posterior):
        return centre_of(posterior)
    points, near = _cubature(posterior, rng), mean_is_mode(posterior)
    surrogate, t, rivals = locate(posterior)
    if posterior.latent:
        return *((surrogate, t) if near else _correct(surrogate, t, points)[1:]), rivals
    require_noise(surrogate)
    drift = _drift(surrogate)
    sane = len(posterior.parameters) == 1 or drift.max() < _SUSPECT
    # Few coefficients cannot fit all rows exactly, so little noise everywhere is real.
    if near and (sane or np.ptp(drift) < _SUSPECT / 2):
        return surrogate, t, rivals
    from_mode = _correct(surrogate, t, points)
    if sane:
        return *from_mode[1:], rivals
    fits = _from_first_parameter(posterior, points), from_mode
    return *max(fits, key=lambda fit: fit.bound)[1:], []


def _normal_coordinates(
    surrogate: Surrogate, mode: Array, slope: Array, sd: Array, rng: np.random.Generator
) -> Array:
    """Spread points evenly over a marginal that is narrow, and so close to normal."""
    axes, count = sd[:, None] * axes_of(surrogate, mode), 4000
    precision, (i, j) = np.eye(len(sd)), np.triu_indices(len(sd), 1)
    rising, falling = (
        surrogate.marginal(mode + np.vstack([step, -step])).reshape(2, -1).sum(axis=0)
        for step in (axes[i] + axes[j], axes[i] - axes[j])
    )
    precision[i, j] = precision[j, i] = (falling - rising) / 4
    values, vectors = np.linalg.eigh(precision)
    root = (vectors / np.sqrt(np.maximum(values, 0.01))) @ vectors.T
    z = rng.permuted(np.tile(ndtri((np.arange(count) + 0.5) / count), (len(sd), 1)), axis=1)
    return mode + (z.T + (slope * sd) @ root) @ root @ axes


def _false_rise(surrogate: Surrogate, t: Array, heights: Array, mode: int) -> int | None:
    """Return where the marginal, along the rows of `t`, turns up towards a summit that is not real.

    The surrogate is linear in how log sigma follows the coefficients. On few rows it therefore
    promises that a rough curve would leave next to no noise, which the likelihood itself denies.
    """
    if not len(rises := mode + 1 + np.flatnonzero(np.diff(heights[mode + 1 :]) > 0)):
        return None
    posterior, summit = surrogate.posterior, rises[0] + heights[rises[0] :].argmax()
    b = surrogate.conditional(posterior.prior(t[[mode, summit]])).centre
    here, there = posterior.log_likelihood(b, ())[0] - surrogate.value(b)
    return None if here - there < _BROKEN_PROMISE else int(rises[0])


def _profile_draws(
    surrogate: Surrogate, mode: Array, sd: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw each scale by itself from the marginal along its axis, long tails included.

    Also return the coordinates beyond which the surrogate is not to be believed.
    """
    count, stretched = 512, np.sinh(np.linspace(-3.2, 2.6, 17))
    sample, scales = mode.repeat(count, axis=0), surrogate.posterior.scales
    ceiling = np.full(mode.shape[1], np.inf)
    for at, axis, width in zip(scales, axes_of(surrogate, mode), sd, strict=True):
        grid = width * stretched
        heights = surrogate.marginal(along := mode + grid[:, None] * axis)
        if last := _false_rise(surrogate, along, heights, int(np.abs(grid).argmin())):
            grid, heights, ceiling[at] = grid[: last + 1], heights[: last + 1], along[last, at]
        fine = np.linspace(grid[0], grid[-1], 2000)
        logs = PchipInterpolator(grid, np.maximum(heights - heights.max(), -200))(fine)
        cdf = np.exp(logs).cumsum()
        # Stratified, in an order whose every beginning is spread evenly too.
        even = (rng.random() + np.arange(count) * GOLDEN) % 1
        sample[:, at] += np.interp(
            cdf[-1] * (even if len(scales) == 1 else rng.permutation(even)), cdf, fine
        )
    return sample, ceiling


def _draw_coordinates(
    surrogate: Surrogate, mode: Array, sd: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draw from the marginal; for several scales, by short chains that never touch the data.

    Also return the least effective sample size.
    """
    size = len(sd)
    cost = surrogate.entries * -(-size // 3)
    count = int(np.clip(2**20 // cost, 16, 128))
    sample, ceiling = _profile_draws(surrogate, mode, sd, rng)
    if size == 1:
        return sample[: 4 * count], np.inf
    steps, t = proposals(surrogate.posterior.scales, sample), sample[:count].copy()
    here, history = surrogate.marginal(t), list[Array]()
    t[np.isinf(here)], here[np.isinf(here)] = mode, surrogate.marginal(mode)
    burn = 3
    for sweep in range(burn + _KEPT_SWEEPS):
        for step in steps:
            proposed, correction = step.propose(t, rng)
            there = np.where(
                (proposed > ceiling).any(axis=1), -np.inf, surrogate.marginal(proposed)
            )
            accept, probability = metropolis(there - here + correction, rng)
            t[accept], here[accept] = proposed[accept], there[accept]
            step.tune(probability, 2.0 * (sweep < burn))
        history.append(t.copy())
        for step in steps if sweep == burn - 1 else ():
            step.refit(np.concatenate([*history[1:], sample[:count]]))
    kept = np.array(history[burn:])
    # The chains are independent, so the spread of their means gives the error of the overall mean.
    moving = kept[:, :, surrogate.posterior.scales]
    effective = count * moving.var(axis=(0, 1)) / moving.mean(axis=0).var(axis=0, ddof=1)
    least = np.clip(np.nan_to_num(effective.min()), count, count * len(kept))
    return rng.permutation(np.concatenate(kept)), float(least)


def approximate(posterior: Posterior, rng: np.random.Generator) -> Approximation:
    """Fit the nested Laplace approximation."""
    surrogate, t, rivals = _fit(posterior, rng)
    if not len(posterior.scales):
        return Approximation(surrogate, t, t.copy(), rivals)
    surrogate = integrated(surrogate, t)
    _, slope, curvature = slopes_of(surrogate, t)
    sd = np.maximum(curvature, 0.25) ** -0.5
    if sd.max() < 0.08 and len(sd) <= 6 and surrogate.dear:
        coordinates = _normal_coordinates(surrogate, t, slope, sd, rng)
        return Approximation(surrogate, t, coordinates, rivals, narrow=True)
    coordinates, effective = _draw_coordinates(surrogate, t, sd, rng)
    return Approximation(surrogate, t, coordinates, rivals, effective=effective)
