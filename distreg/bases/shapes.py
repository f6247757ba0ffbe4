"""Bases whose non-negative combinations are monotone, convex or concave everywhere."""

import numpy as np

from distreg.arrays import Array
from distreg.bases.algebra import data_root, orthogonalise
from distreg.bases.bsplines import clamped_bsplines
from distreg.bases.functions import Functions
from distreg.bases.knots import quantiles
from distreg.bases.warps import Warp
from distreg.data.points import Points

# The derivative that each shape constrains, and its sign.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def shaped(
    shape: str, distinct: Array, k: int, points: Points, warp: Warp | None
) -> tuple[Functions, Array]:
    """Return `k` functions, the constant first, and 1 for each that is constrained, else 0.

    The constrained derivative is a sum of B-splines, which are non-negative and sum to one.
    """
    derivative, sign = SHAPES[shape]
    size = k - derivative
    degree = min(3 - derivative, size - 1)
    place = quantiles if warp is None else warp.knots
    breaks = place(distinct[:, 0], size - degree + 1)
    functions = clamped_bsplines(breaks, degree).integrate(derivative)
    root = data_root(functions, points)
    matrix = orthogonalise(root, derivative)
    matrix[:, derivative:] *= sign / np.linalg.norm(root @ matrix[:, derivative:].sum(axis=1))
    return functions.combine(matrix), np.repeat([[0.0, 1.0]], [derivative, size], axis=1)
