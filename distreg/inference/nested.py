"""The nested Laplace approximation, which also gives the samplers their start.

Newton's method finds the coefficients, with the hyperparameters chosen by their marginal
posterior. The expansion is then taken again on average over the approximation itself, which
moves it from the mode to the mean. Last, the hyperparameters are drawn from their marginal.
"""

from typing import NamedTuple

import numpy as np

from distreg.errors import InferenceError
from distreg.inference.proposal import metropolis, proposals
from distreg.inference.surrogate import Surrogate, fit_surrogate
from distreg.model.draws import Array
from distreg.model.posterior import Gaussian, Posterior


class Approximation(NamedTuple):
    """A surrogate likelihood, the mode of the coordinates under it, and draws of them."""

    surrogate: Surrogate
    mode: Array
    coordinates: Array

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent draws of the coefficients and coordinates."""
        posterior, t = self.surrogate.posterior, self.coordinates[:count]
        rounds = -(-count // len(t))
        b = np.empty((rounds, len(t), posterior.size))
        for batch in self.surrogate.batches(len(t)):
            conditional = self.surrogate.conditional(posterior.prior(t[batch]))
            for each in b:
                each[batch] = conditional.at(rng.standard_normal(conditional.centre.shape))
        return b.reshape(-1, posterior.size)[:count], np.tile(t, (rounds, 1))[:count]


def _log_joint(posterior: Posterior, prior: Gaussian, b: Array) -> Array:
    value = posterior.log_likelihood(b, ())[0] + posterior.log_prior(prior, b)[0]
    return np.where(np.isfinite(value), value, -np.inf)


def _newton_step(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Go uphill from the surrogate's reference; return the new point and the gain."""
    posterior, b = surrogate.posterior, surrogate.reference
    prior = posterior.prior(t)
    step, here = surrogate.conditional(prior).centre - b, _log_joint(posterior, prior, b)[0]
    for length in 0.4 ** np.arange(25):
        gain = _log_joint(posterior, prior, b + length * step)[0] - here
        if gain >= 0:
            return b + length * step, gain / length
    return b, 0.0


def _axes(surrogate: Surrogate, t: Array) -> Array:
    """Return a unit step in each scale. Those of shrinkage terms stay where they start."""
    return 1.0 * (surrogate.posterior.scales[:, None] == np.arange(t.shape[1]))


def _slopes(surrogate: Surrogate, t: Array) -> tuple[float, Array, Array]:
    """Return the marginal at `t`, and along each axis its slope and minus its curvature."""
    h, axes = 0.02, _axes(surrogate, t)
    values = surrogate.marginal(np.vstack([t, t + h * axes, t - h * axes]))
    here, (above, below) = values[0], values[1:].reshape(2, -1)
    slopes = (above - below) / (2 * h), (2 * here - above - below) / h**2
    return here, *np.nan_to_num(slopes, posinf=0.0, neginf=0.0)


def _climb(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Return the mode of the marginal, and its height above `t`."""
    total, axes = 0.0, _axes(surrogate, t)
    for _ in range(12 if axes.size else 0):
        here, slope, curvature = _slopes(surrogate, t)
        step = slope / np.maximum(curvature, np.abs(slope) / 2 + 1e-9)
        if slope @ step < 0.01:
            break
        tries = t + np.array([[1.0], [0.5], [0.1]]) * (step @ axes)
        gains = surrogate.marginal(tries) - here
        if not gains.max() > 0:
            break
        t, total = tries[[gains.argmax()]], total + gains.max()
    return t, total


def _scan(surrogate: Surrogate, t: Array) -> Array:
    """Try each scale widely, since a very rough curve has a false mode at the flat one."""
    for axis in _axes(surrogate, t):
        tries = t + np.array([[0.0], [-2.0], [2.0], [4.0]]) * axis
        t = tries[[surrogate.marginal(tries).argmax()]]
    return t


def find_mode(posterior: Posterior, b: Array) -> tuple[Surrogate, Array]:
    """Return the expansion at the nested mode that is uphill from `b`, and the coordinates."""
    t = posterior.hypers.start[None]
    if not np.isfinite(_log_joint(posterior, posterior.prior(t), b)).all():
        raise InferenceError(
            "The data are impossible at the starting values. Check the offsets, any fixed "
            "parameters, and whether a link lets a parameter leave its range."
        )
    # With nearly as many coefficients as rows, the mode runs off to a perfect fit with no noise.
    # Then only the first parameter moves here, and the correction to the mean does the rest.
    crowded = posterior.size > posterior.nobs / 3 and len(posterior.parameters) > 1
    held = np.zeros(posterior.size, bool)
    if crowded:
        held[posterior.system(posterior.parameters[1:]).index] = True
    for _ in range(40):
        surrogate = fit_surrogate(posterior, b, t, cautious=True)
        surrogate.gradient[:, held] = 0
        b, gain = _newton_step(surrogate, t)
        if gain < 1 + 0.01 * posterior.nobs:
            break
    for iteration in range(0 if crowded else 40):
        surrogate = fit_surrogate(posterior, b, t)
        t, climbed = _climb(surrogate, t if iteration else _scan(surrogate, t))
        b, gain = _newton_step(surrogate, t)
        if gain + climbed < 0.05:
            break
    return surrogate, t


def _cubature(posterior: Posterior, rng: np.random.Generator) -> Array:
    """Return opposite pairs of points that stand for a standard normal.

    Where there can be a pair for each dimension they are exact for cubics.
    """
    size = posterior.size
    pairs = int(np.clip(25_000 // posterior.nobs, 8, 96))
    if size > 1000:
        points = rng.standard_normal((pairs, size))
    else:
        frames = rng.standard_normal((max(8 // size, 1), size, min(pairs, size)))
        points = np.sqrt(size) * np.linalg.qr(frames).Q.mT.reshape(-1, size)
    return np.concatenate([points, -points])


def _evidence(surrogate: Surrogate, t: Array, points: Array) -> tuple[float, Array]:
    """Return the variational bound of the surrogate's Gaussian, and its possible points."""
    prior = surrogate.posterior.prior(t)
    conditional = surrogate.conditional(prior)
    b = np.concatenate([conditional.at(z[None]) for z in points])
    values = _log_joint(surrogate.posterior, prior, b)
    possible = np.isfinite(values)
    if possible.mean() < 0.5:
        return -np.inf, b[:0]
    values[~possible] = values[possible].min()
    return values.mean() - conditional.factor.log_determinant[0], b[possible]


def _correct(surrogate: Surrogate, t: Array, rng: np.random.Generator) -> tuple[Surrogate, Array]:
    """Take natural-gradient steps to the Gaussian that is closest to the posterior."""
    points = _cubature(surrogate.posterior, rng)
    bound, b = _evidence(surrogate, t, points)
    for _ in range(25 if len(b) else 0):
        fresh = fit_surrogate(surrogate.posterior, b, t)
        for share in (1.0, 0.4, 0.1, 1e-2, 1e-4, 1e-7):
            trial = surrogate.towards(fresh, share)
            trial_bound, trial_b = _evidence(trial, t, points)
            if trial_bound > bound - 0.02:
                break
        else:
            break
        surrogate, gain = trial, trial_bound - bound
        t, climbed = _climb(surrogate, t)
        if gain / share**0.5 + climbed < 0.05:
            break
        bound, b = _evidence(surrogate, t, points) if climbed else (trial_bound, trial_b)
        if not len(b):
            break
    return surrogate, t


def _draw_coordinates(surrogate: Surrogate, mode: Array, rng: np.random.Generator) -> Array:
    """Draw from the marginal by many short Metropolis chains, which never touch the data."""
    size = len(surrogate.posterior.scales)
    if not size:
        return mode.copy()
    _, _, curvature = _slopes(surrogate, mode)
    sd = np.maximum(curvature, 0.25) ** -0.5
    cost = surrogate.entries * -(-size // 3)
    count = int(np.clip(2**18 // cost, 12, 128))
    sample = mode + sd * rng.standard_normal((512, size)) @ _axes(surrogate, mode)
    steps = proposals(surrogate.posterior.scales, sample)
    t = sample[:count].copy()
    here, history = surrogate.marginal(t), []
    t[np.isinf(here)], here[np.isinf(here)] = mode, surrogate.marginal(mode)
    burn = 4
    for sweep in range(burn + (4 if count > 48 else 8)):
        for step in steps:
            proposed, correction = step.propose(t, rng)
            there = surrogate.marginal(proposed)
            accept, probability = metropolis(there - here + correction, rng)
            t[accept], here[accept] = proposed[accept], there[accept]
            if sweep < burn:
                step.tune(probability, 2.0)
                if sweep and count > 48:
                    step.refit(np.concatenate([t, history[-1]]))
        history.append(t.copy())
    return rng.permutation(np.concatenate(history[burn:]))


def approximate(posterior: Posterior, rng: np.random.Generator) -> Approximation:
    """Fit the nested Laplace approximation."""
    start = posterior.prior(posterior.hypers.start[None]).mean
    surrogate, t = find_mode(posterior, start)
    # The mean lies about size / sqrt(rows) standard deviations from the mode, at most.
    if posterior.size > 0.1 * np.sqrt(posterior.nobs):
        surrogate, t = _correct(surrogate, t, rng)
    return Approximation(surrogate, t, _draw_coordinates(surrogate, t, rng))
