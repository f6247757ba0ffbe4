"""Plain B-spline bases and difference penalties."""

import numpy as np

from distreg.arrays import Array
from distreg.bases.functions import Piecewise


def even_bsplines(
    lower: float, upper: float, size: int, degree: int = 3, margin: float = 0.0
) -> Piecewise:
    """Return B-splines on evenly spaced knots, continued linearly beyond their range.

    Parameters
    ----------
    lower, upper : float
        The range. It holds ``size - degree + 1`` knots, its ends included.
    size : int
        The number of functions, more than `degree`.
    degree : int
        3 for cubic splines.
    margin : float
        How far outside the range to put the two knots at its ends.

    Returns
    -------
    Piecewise
        Its ``evaluate`` takes a column of shape (n, 1) and gives rows that sum to one.

    Examples
    --------
    >>> even_bsplines(0, 2, size=3, degree=1).evaluate(np.array([[0.5], [2.0]]))
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 1. ]])
    """
    inner, step = np.linspace(lower - margin, upper + margin, size - degree + 1, retstep=True)
    outer = step * np.arange(1, degree + 1)
    knots = np.concatenate([inner[0] - outer[::-1], inner, inner[-1] + outer])
    return Piecewise.from_bsplines(knots, degree, lower, upper)


def clamped_bsplines(breaks: Array, degree: int) -> Piecewise:
    """Return the B-splines on `breaks` whose first and last are 1 at the ends."""
    knots = np.pad(breaks, degree, mode="edge")
    return Piecewise.from_bsplines(knots, degree, breaks[0], breaks[-1])


def difference_matrix(size: int, order: int) -> Array:
    """Return the matrix `D` that takes differences of coefficients; the penalty is ``D.T @ D``.

    Examples
    --------
    >>> difference_matrix(4, order=2)
    array([[ 1., -2.,  1.,  0.],
           [ 0.,  1., -2.,  1.]])
    """
    return np.diff(np.eye(size), order, axis=0)
