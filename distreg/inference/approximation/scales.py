"""Find the mode of the scales' marginal posterior under a surrogate.

The method is Newton's, with derivatives by central differences and a diagonal Hessian. Scales are
few and only weakly coupled, and the differences of all of them are one batch of factorisations.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate

# A change of 2% in a scale: far above rounding, and well inside the width of most marginals.
_DIFFERENCE_STEP = 0.02
# The caller expands f afresh and calls again, so there is no need to go all the way.
_MOST_ITERATIONS = 12
# Where the marginal is flat or convex, a log scale moves by at most this: a factor of 7.
_LONGEST_STEP = 2.0
_LEAST_CURVATURE = 1e-9  # against division by zero
# Stop once slope times step, which is the squared distance from the mode in sd, is below this.
_NEWTON_DECREMENT = 0.01
# A full step that gains less than this share of what a parabola would is tried shorter too.
_GOOD_SHARE = 0.7
_STEP_LENGTHS = np.array([1.0, 0.5, 0.1])
# Also stop after a step whose gain was within this of the parabola's, since it found the mode.
_PARABOLA_TOLERANCE = 0.05
# `scan_scales` tries a log scale in steps of this, from one step down to at least two steps up.
_SCAN_STEP = 2


def axes_of(surrogate: Surrogate, t: Array) -> Array:
    """Return a unit step in each scale, a row for each. Local scales stay where they start."""
    return np.equal.outer(surrogate.posterior.priors.scale_places, np.arange(t.shape[1])).astype(
        float
    )


def derivatives_of(surrogate: Surrogate, t: Array) -> tuple[float, Array, Array]:
    """Return the marginal at `t`, and along each axis its slope and minus its second derivative."""
    h, axes = _DIFFERENCE_STEP, axes_of(surrogate, t)
    values = surrogate.marginal(np.vstack([t, t + h * axes, t - h * axes]))
    here, (above, below) = values[0], values[1:].reshape(2, -1)
    derivatives = (above - below) / (2 * h), (2 * here - above - below) / h**2
    return here, *np.nan_to_num(derivatives, posinf=0.0, neginf=0.0)


def optimise_scales(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Return the mode of the marginal that is uphill from `t`, and its height above `t`."""
    total_gain, axes = 0.0, axes_of(surrogate, t)
    if not axes.size:
        return t, total_gain
    for _ in range(_MOST_ITERATIONS):
        here, slope, curvature = derivatives_of(surrogate, t)
        step = slope / np.maximum(curvature, np.abs(slope) / _LONGEST_STEP + _LEAST_CURVATURE)
        if slope @ step < _NEWTON_DECREMENT:
            break
        move = step @ axes
        gain = surrogate.marginal(t + move)[0] - here
        share_of_promise = gain / (slope @ step / 2)
        if not share_of_promise > _GOOD_SHARE:
            shorter = surrogate.marginal(t + _STEP_LENGTHS[1:, None] * move) - here
            gains = np.append(gain, shorter)
            move, gain = _STEP_LENGTHS[gains.argmax()] * move, gains.max()
        if not gain > 0:
            break
        t, total_gain = t + move, total_gain + gain
        if abs(share_of_promise - 1) * gain < _PARABOLA_TOLERANCE:
            break
    return t, total_gain


def scan_scales(surrogate: Surrogate, t: Array) -> Array:
    """Try each scale that may have a false mode over a wide grid, and keep the best.

    A very rough curve has a false mode, at which it is flat and its waves count as noise.
    """
    priors = surrogate.posterior.priors
    scanned: dict[int, Array] = {}
    for part in priors.parts:
        # The j-th function's wave needs a scale of about j² times its height.
        furthest = max(2 * np.log(max(part.prior.size, 1)), 2 * _SCAN_STEP)
        steps = np.arange(-_SCAN_STEP, furthest + 1, _SCAN_STEP)
        if not part.levels:
            scanned |= dict.fromkeys(range(part.hypers.start, part.hypers.stop), steps)
        scanned |= {part.hypers.start + at: own for at, own in part.prior.scans.items()}
    axes = dict(zip(priors.hypers.free[priors.scale_places], axes_of(surrogate, t), strict=True))
    for at in filter(axes.__contains__, scanned):
        tries = t + scanned[at][:, None] * axes[at]
        t = tries[[surrogate.marginal(tries).argmax()]]
    return t
