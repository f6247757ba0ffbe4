"""How widely some columns vary, which sets the scale of their coefficients' default priors."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from distreg.arrays import Array
from distreg.data.points import Points

# The default must be no narrower than this share of the one that the bulk of the rows would get.
BULK_SHARE = 0.5
# Trimming has found the bulk once no spread falls by more than this factor.
_SETTLED = 1.25
# Each trim takes off one order of magnitude or more.
_MOST_TRIMS = 8
# A row is far at this many sd in one column. Each further column adds 1 to the squared distance on
# average, and is allowed more than that.
_FAR_SD, _FAR_PER_COLUMN = 4, 4
# A spread below this, relative to that of all rows, is rounding: the bulk does not vary that way.
_NO_SPREAD = 1e-9


def _far(count: int) -> float:
    """Return the squared Mahalanobis distance beyond which a row of so many columns is far."""
    return _FAR_SD**2 + _FAR_PER_COLUMN * (count - 1)


def _squared_distance(centre: Array, whitener: Array, values: Array) -> Array:
    return np.square((values - centre) @ whitener).sum(axis=1)


def whitening(points: Points, origin: Array) -> Array:
    """Return the matrix that makes the columns orthonormal, with far rows counting for more.

    Otherwise a level with one row in a thousand would get a prior thirty times too wide.
    """
    count = len(origin)

    def inverse_root(rows: Points) -> Array:
        root = rows.root(lambda values: values - origin, count) * np.sqrt(rows.total / points.total)
        return solve_triangular(root * np.sign(np.diag(root))[:, None], np.eye(count))

    inverse = inverse_root(points)
    distance = partial(_squared_distance, origin, inverse)
    boosted = points.reweighted(lambda values: np.maximum(distance(values) / _far(count), 1))
    return inverse if boosted.total == points.total else inverse_root(boosted)


def _is_near(centre: Array, whitener: Array, values: Array) -> Any:
    return _squared_distance(centre, whitener, values) <= _far(len(centre))


def _whitened(centre: Array, basis: Array, values: Array) -> Array:
    return (values - centre) @ basis


def bulk(points: Points, basis: Array, centred: bool) -> tuple[Array, Array] | None:
    """Trim far rows again and again, and compare the spread of the rest with that of all.

    One row at a thousand sd sets the sd of its column, but the other rows must still be allowed a
    slope of ordinary size. A rare level is different: without its rows its column does not vary,
    and its prior stays as it is.

    Parameters
    ----------
    points : Points
    basis : array
        It whitens the columns of all rows.
    centred : bool
        Whether spread is about the mean, and not about zero.

    Returns
    -------
    centre, stretch : array
        The centre of the bulk, and the matrix by which `basis` must be multiplied to suit the
        bulk. The result is None if it needs no change.
    """
    count, rows, before = len(basis), points, np.full(len(basis), np.inf)
    for _ in range(_MOST_TRIMS):
        centre = rows.average() if centred else np.zeros(count)
        _, spreads, axes = np.linalg.svd(rows.root(partial(_whitened, centre, basis), count))
        varies = spreads > _NO_SPREAD
        settled = (before <= _SETTLED * spreads)[varies].all()
        spreads, before = np.where(varies, spreads, np.inf), spreads
        near = rows.reweighted(partial(_is_near, centre, basis @ axes.T / spreads))
        if settled or near.total == rows.total:
            excess = np.maximum(BULK_SHARE / spreads, 1) - 1
            return (centre, np.eye(count) + (axes.T * excess) @ axes) if excess.any() else None
        rows = near
    return None
