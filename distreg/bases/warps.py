"""The scale on which a skewed variable is evenly spread, and knots that follow it.

One penalty on the raw scale cannot suit both the crowded and the sparse part of such a variable:
the bends of log(x) in the one are a million times sharper than in the other. So the variable gets
a *warp*, ``asinh((x - centre) / width)``, which is linear near its centre and logarithmic far from
it. The warp places the knots and weighs the penalty. The functions stay splines in x itself, so a
straight line stays free of penalty.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.bases.functions import warped
from distreg.bases.knots import RESOLUTION
from distreg.data.points import Weighted

# A variable is skewed if a third of its mass lies within this share of its range. The share is
# 0.33 for a uniform sample, 0.13 for 1,000 normal rows, and 0.05 for as many exponential ones.
CROWDED = 0.065
# No value counts for more than this, so that a heap at zero does not hide the other values.
MAX_MASS = 0.1
# A milder warp is preferred while its lack of fit, 1 - r^2, is within this factor of the best.
TOLERANCE = 1.5
# Values that no warp fits better than this lie in clusters, none of which may be made stiff.
CLUSTERED = 0.12
# Beyond this width, in units of the range, a warp is the identity to six digits.
NO_WARP = 1e3


class Warp(NamedTuple):
    """A centre and a width, on the scale of the points that it was fitted to."""

    centre: float = 0.0
    width: float = NO_WARP

    def stiffness(self, x: Array) -> Array:
        """Return the weight of the squared second derivative in the penalty.

        If x = h u locally, a bend in u has the penalty h^3 f''(x)^2 dx.
        """
        return np.hypot(1, (x - self.centre) / self.width) ** 3

    def knots(self, values: Array, count: int) -> Array:
        """Return `count` of the sorted, distinct values, both ends among them.

        They are evenly spaced in the mean of the rank and the warped value. No gap between two
        values counts for more than one step, so a far row takes one knot and leaves one at the
        edge of the rest.
        """
        if count >= len(values):
            return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(values)), values)
        gaps = _shares(np.diff(warped(values, *self)), 1 / (count - 1))
        steps = _shares(gaps + 1 / len(gaps), 1 / (count - 1))
        steps = _shares(np.where(gaps > 0.999 / (count - 1), 1.0, steps), 1 / (count - 1))
        positions = np.append(0, steps.cumsum()) * (count - 1)
        middles = (positions[1:] + positions[:-1]) / 2
        nearest = middles.searchsorted(np.arange(count) + 1e-9)
        # Both edges of a gap take the knot next to them, or the rows there would get a line.
        wide, edged = np.flatnonzero(steps > 0.999 / (count - 1)), nearest.copy()
        places = np.round(positions[wide] + 1e-9).astype(int)
        edged[places], edged[places + 1] = wide, wide + 1
        edged[[0, -1]] = nearest[[0, -1]]
        return values[edged if (np.diff(edged) > 0).all() else nearest]


def _shares(sizes: Array, most: float) -> Array:
    """Return shares that sum to one and are proportional to `sizes`, but at most `most`."""
    if len(sizes) * most <= 1 + 1e-9:
        return np.full(len(sizes), 1 / len(sizes))
    falling = np.sort(sizes)[::-1]
    # The factor for the others, if the first 0, 1, 2, ... are held at the limit.
    factors = (1 - most * np.arange(len(sizes))) / falling[::-1].cumsum()[::-1]
    return np.minimum(sizes * factors[np.argmax(falling * factors <= most)], most)


def fit_warp(points: Weighted) -> Warp | None:
    """Return the warp of one variable, or None if it is not skewed.

    The warp makes the central 96% of the values as nearly normal as it can. A far row therefore
    does not bend it: that needs only its own knot.
    """
    values, masses = _masses(points)
    if len(values) < 4:
        return None
    extent, below = values[-1] - values[0], masses.cumsum() - masses / 2
    starts = np.linspace(0, 2 / 3, 41)
    thirds = np.interp(starts + 1 / 3, below, values) - np.interp(starts, below, values)
    if thirds.min() > CROWDED * extent:
        return None
    levels = np.linspace(0.02, 0.98, 49)
    body = values[masses.cumsum().searchsorted(levels + 1e-9)]
    scores = ndtri(levels) / np.linalg.norm(ndtri(levels))
    centres = np.array([values[0], values[-1], *body[::8]])
    widths = np.append(NO_WARP * extent, np.ptp(body) * np.geomspace(2, 1e-5, 25))
    tried = warped(body, centres[None, :, None], widths[:, None, None])
    tried -= tried.mean(axis=2, keepdims=True)
    # Rounding must not settle a tie.
    misfits = np.round(1 - (tried @ scores) ** 2 / np.vecdot(tried, tried), 9)
    if misfits.min() > CLUSTERED:
        return Warp(0.0, NO_WARP * extent)
    mildest = np.argmax(misfits.min(axis=1) <= TOLERANCE * misfits.min())
    best = misfits[mildest].argmin()
    return Warp(float(centres[best]), float(widths[mildest]))


def _masses(points: Weighted) -> tuple[Array, Array]:
    """Return the distinct values, and the share of the rows that each has, up to `MAX_MASS`."""
    order = np.argsort(points.x[:, 0])
    values = points.x[order, 0]
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > RESOLUTION)
    weights = np.add.reduceat(points.weights[order], firsts)
    return values[firsts], _shares(weights, MAX_MASS)
