"""Unpenalised splines with the columns of R's ``bs`` and ``ns``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PPoly

from distreg.arrays import Array
from distreg.bases.algebra import complement, data_root
from distreg.bases.bsplines import clamped_bsplines
from distreg.bases.checks import whole_number
from distreg.bases.functions import Piecewise
from distreg.bases.knots import distinct
from distreg.data.points import Points, Tally, Weighted
from distreg.errors import DataError, OptionError, check_choice

MAX_DEGREE = 10


@dataclass(frozen=True, eq=False)
class RegressionSpline:
    """The columns of ``bs`` or ``ns``, linear beyond the data.

    Attributes
    ----------
    functions : Piecewise
        The columns, on a scale where the data run from 0 to 1.
    limits : ndarray of shape (1, 2)
        The range of the data.
    """

    functions: Piecewise
    limits: Array

    def evaluate(self, x: Array) -> Array:
        """Return the columns, of shape (n, df), at `x`, of shape (n,)."""
        lower, upper = self.limits[0]
        return self.functions.evaluate((np.asarray(x)[:, None] - lower) / (upper - lower))


def regression_spline(
    points: Points,
    kind: str,
    *,
    df: int | None = None,
    degree: int = 3,
    knots: Sequence[float] | Array | None = None,
) -> RegressionSpline:
    """Build B-splines or natural cubic splines, without an intercept.

    Parameters
    ----------
    points : Points
        Of one variable.
    kind : {"bs", "ns"}
    df : int, optional
        The number of columns, which puts knots at the points' quantiles.
    degree : int
        The degree of "bs".
    knots : sequence of float, optional
        Interior knots, in place of `df`. With neither there are none.

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> regression_spline(Points.of(x), "ns", df=4).evaluate(x).shape
    (20, 4)
    """
    check_choice("kind of spline", kind, ("bs", "ns"))
    degree = whole_number("degree", degree, 1, MAX_DEGREE)
    if kind == "ns" and degree != 3:
        raise OptionError("ns() is always cubic. Use bs() for another degree.")
    tally = points.tally()
    lower, upper = tally.extent[:, 0]
    if lower == upper:
        raise DataError(f"its variable is constant, at {lower:g}. Leave it out.")
    standard = Tally(tally.mapped(lambda x: (x - lower) / (upper - lower)).pieces)

    knotless = degree if kind == "bs" else 1
    size = knotless if df is None else whole_number("df", df, knotless)
    if knots is None:
        inner = _quantile_knots(standard, size - knotless)
    else:
        inner = (_typed_knots(knots, lower, upper) - lower) / (upper - lower)
        size = whole_number("the number of columns", knotless + len(inner), 1)
        if df not in (None, size):
            raise OptionError(f"these knots make {size} columns, not df={df}. Give one of the two.")
    if size >= (count := len(distinct(standard.thinned().x[:, 0]))):
        mend = f"Use at most {count - 1}" if count > knotless else "Use a linear term instead"
        raise DataError(f"{size} columns are too many for {count} distinct values. {mend}.")

    splines = clamped_bsplines(np.concatenate([[0], inner, [1]]), degree)
    columns = np.eye(splines.size)[:, 1:]
    if kind == "ns":
        curvatures = PPoly(splines.coefficients, splines.breaks)([0, 1], 2)
        columns = columns @ complement(curvatures[:, 1:].T)
    with_intercept = splines.combine(np.column_stack([np.ones(splines.size), columns]))
    root = data_root(with_intercept, Points(standard.pieces.map(lambda own: Weighted.of(own.x))))
    if np.linalg.matrix_rank(root, rtol=1e-10) <= size:
        raise DataError(
            "too few distinct values lie between its knots, so its columns are collinear. "
            "Use fewer knots, or s()."
        )
    return RegressionSpline(splines.combine(columns), np.array([[lower, upper]]))


def _quantile_knots(tally: Tally, count: int) -> Array:
    knots = tally.quantiles(np.linspace(0, 1, count + 2)[1:-1])
    # Ties can put a knot on a boundary. R moves it an eighth of the way to the next knot.
    first, last = knots[knots > 0].min(initial=1), knots[knots < 1].max(initial=0)
    return np.clip(knots, np.where(knots > 0, 0, first / 8), np.where(knots < 1, 1, (7 + last) / 8))


def _typed_knots(knots: Sequence[float] | Array, lower: float, upper: float) -> Array:
    values = np.atleast_1d(knots)
    if values.dtype.kind not in "iuf" or values.ndim != 1:
        raise OptionError(f"knots must be a list of numbers, not {knots!r}.")
    if len(outside := values[~((lower < values) & (values < upper))]):
        raise DataError(
            f"knots must lie strictly inside the data's range, {lower:g} to {upper:g}, "
            f"and {outside[0]:g} does not."
        )
    return np.sort(values).astype(float)
