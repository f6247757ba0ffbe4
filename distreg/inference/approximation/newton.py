"""The nested mode: Newton's method, with the scales chosen by their marginal posterior."""

import numpy as np

from distreg.arrays import Array
from distreg.errors import InferenceError
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.model.posterior import Gaussian, Posterior

# The gain in log density at which Newton's method stops: a third of a posterior sd from the mode.
CONVERGED = 0.05
# Near a mode, steps shrink at every row. On an exponential tail they move a row by a whole unit.
_SMALL_MOVE = 0.5


def log_joint(posterior: Posterior, prior: Gaussian, b: Array) -> Array:
    """Return the log posterior, and minus infinity where it cannot be computed."""
    value = posterior.log_likelihood(b, ())[0] + posterior.log_prior(prior, b)[0]
    return np.where(np.isfinite(value), value, -np.inf)


def newton_step(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Go uphill from the surrogate's reference; return the new point and the gain."""
    posterior, b = surrogate.posterior, surrogate.reference
    prior = posterior.prior(t)
    step, here = surrogate.conditional(prior).centre - b, log_joint(posterior, prior, b)[0]
    for length in 0.4 ** np.arange(25):
        if (gain := log_joint(posterior, prior, b + length * step)[0] - here) >= 0:
            return b + length * step, gain / length
    return b, 0.0


def _moves_a_row(surrogate: Surrogate, b: Array) -> bool:
    """Say whether the step to `b` changes some row's linear predictor substantially.

    A far row that is all but fitted has much curvature and little to gain. It then holds Newton's
    method to steps that gain next to nothing, though the other rows want to go much further.
    """
    posterior = surrogate.posterior
    predictors = posterior.telling_predictors(np.vstack([surrogate.reference, b]))
    return any(
        np.ptp(eta, axis=0).max() > _SMALL_MOVE * unit
        for eta, unit in zip(predictors, posterior.units, strict=True)
    )


def axes_of(surrogate: Surrogate, t: Array) -> Array:
    """Return a unit step in each scale. Those of shrinkage terms stay where they start."""
    return 1.0 * (surrogate.posterior.scales[:, None] == np.arange(t.shape[1]))


def slopes_of(surrogate: Surrogate, t: Array) -> tuple[float, Array, Array]:
    """Return the marginal at `t`, and along each axis its slope and minus its curvature."""
    h, axes = 0.02, axes_of(surrogate, t)
    values = surrogate.marginal(np.vstack([t, t + h * axes, t - h * axes]))
    here, (above, below) = values[0], values[1:].reshape(2, -1)
    slopes = (above - below) / (2 * h), (2 * here - above - below) / h**2
    return here, *np.nan_to_num(slopes, posinf=0.0, neginf=0.0)


def climb(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Return the mode of the marginal, and its height above `t`."""
    total, axes = 0.0, axes_of(surrogate, t)
    for _ in range(12 if axes.size else 0):
        here, slope, curvature = slopes_of(surrogate, t)
        step = slope / np.maximum(curvature, np.abs(slope) / 2 + 1e-9)
        if slope @ step < 0.01:
            break
        move = step @ axes
        gain = surrogate.marginal(t + move)[0] - here
        share = gain / (slope @ step / 2)  # of the gain that a parabola would have
        if not share > 0.7:
            lengths = np.array([1.0, 0.5, 0.1])
            gains = np.append(gain, surrogate.marginal(t + lengths[1:, None] * move) - here)
            move, gain = lengths[gains.argmax()] * move, gains.max()
        if not gain > 0:
            break
        t, total = t + move, total + gain
        if abs(share - 1) * gain < 0.05:
            break
    return t, total


def _scan(surrogate: Surrogate, t: Array) -> Array:
    """Try each smooth's scale widely, since a very rough curve has a false mode at the flat one."""
    posterior = surrogate.posterior
    for part in (part for part in posterior.parts if not part.levels):
        # The j-th function's wave needs a scale of about j² times its height.
        steps = np.arange(-2, max(2 * np.log(max(part.prior.size, 1)), 4) + 1, 2)
        for axis in axes_of(surrogate, t)[np.isin(posterior.scales, posterior.coordinates(part))]:
            tries = t + steps[:, None] * axis
            t = tries[[surrogate.marginal(tries).argmax()]]
    return t


def approach(
    posterior: Posterior, b: Array, first_only: bool = False, t: Array | None = None
) -> tuple[Surrogate, Array]:
    """Step cautiously towards the mode at scales `t`; return the last expansion, and the point."""
    t = posterior.hypers.start[None] if t is None else t
    if not np.isfinite(log_joint(posterior, posterior.prior(t), b)).all():
        raise InferenceError(
            "The data are impossible at the starting values. Check the offsets, any fixed "
            "parameters, and whether a link lets a parameter leave its range."
        )
    held = np.zeros(posterior.size, bool)
    if first_only:
        held[posterior.system(posterior.parameters[1:]).index] = True
    for _ in range(40):
        surrogate = fit_surrogate(posterior, b, t, cautious=True)
        surrogate.gradient[:, held] = 0
        b, gain = newton_step(surrogate, t)
        if gain < 1 + 0.01 * posterior.nobs:
            break
    return surrogate, b


def find_mode(
    posterior: Posterior, b: Array, final: bool = True, t: Array | None = None
) -> tuple[Surrogate, Array]:
    """Return the expansion at the nested mode that is uphill from `b` and `t`, and the coordinates.

    Unless it is `final`, a mode that is dear to find is found only roughly.
    """
    t = posterior.hypers.start[None] if t is None else t
    surrogate, b = approach(posterior, b, t=t)
    cautious = len(posterior.parameters) > 1 and len(posterior.scales) > 0
    for iteration in range(60):
        # Far from the mode, the coupling between parameters would mislead the scales.
        surrogate = fit_surrogate(posterior, b, t, cautious)
        t, climbed = climb(surrogate, t if iteration else _scan(surrogate, t))
        b, gain = newton_step(surrogate, t)
        roughly = not final and surrogate.dear and gain + climbed < 5
        converged = gain + climbed < CONVERGED and not cautious
        if (roughly or converged) and not _moves_a_row(surrogate, b):
            break
        cautious &= gain + climbed > 5 and iteration < 30
    return surrogate, t
