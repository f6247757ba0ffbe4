"""Spline bases and their penalties, from arrays."""

from distreg.bases.adaptive import AdaptiveSmooth
from distreg.bases.bsplines import difference_matrix, even_bsplines
from distreg.bases.deviations import make_deviations
from distreg.bases.factory import BASES, make_smooth
from distreg.bases.regression import RegressionSpline, regression_spline
from distreg.bases.shapes import SHAPES
from distreg.bases.smooth import Smooth
from distreg.bases.sphere import make_sphere

__all__ = [
    "BASES",
    "SHAPES",
    "AdaptiveSmooth",
    "RegressionSpline",
    "Smooth",
    "difference_matrix",
    "even_bsplines",
    "make_deviations",
    "make_smooth",
    "make_sphere",
    "regression_spline",
]
