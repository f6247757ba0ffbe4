"""Spline bases and their penalties, from arrays."""

from distreg.bases.bsplines import difference_matrix, even_bsplines
from distreg.bases.factory import BASES, make_smooth
from distreg.bases.regression import RegressionSpline, regression_spline
from distreg.bases.shapes import SHAPES
from distreg.bases.smooth import Smooth

__all__ = [
    "BASES",
    "SHAPES",
    "RegressionSpline",
    "Smooth",
    "difference_matrix",
    "even_bsplines",
    "make_smooth",
    "regression_spline",
]
