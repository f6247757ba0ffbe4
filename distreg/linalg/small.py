"""Compiled loops for a small dense matrix in each of many chains.

To call LAPACK for each chain would cost more than the arithmetic. A matrix is held in its upper
triangle, and so is the transpose U of its Cholesky factor.
"""

from typing import Any

import numpy as np

from distreg.kernels.compiling import compiled

# Up to this size, these loops are the quicker.
SMALL = 12


@compiled
def factorise_each(squares: Any) -> None:
    """Overwrite each matrix with its U. That has a NaN if the matrix is not positive definite."""
    for u in squares:
        for j in range(len(u)):
            for i in range(j + 1):
                left = u[i, j]
                for k in range(i):
                    left -= u[k, i] * u[k, j]
                u[i, j] = left / u[i, i] if i < j else np.sqrt(left if left > 0 else np.nan)


@compiled
def solve_each(triangles: Any, x: Any, backwards: bool) -> None:
    """Overwrite the end of each row of `x` with U'^-1 times it or, `backwards`, U^-1 times it."""
    size = triangles.shape[1]
    for c in range(len(x)):
        u, own = triangles[c], x[c, x.shape[1] - size :]
        if backwards:
            for j in range(size - 1, -1, -1):
                for k in range(j + 1, size):
                    own[j] -= u[j, k] * own[k]
                own[j] /= u[j, j]
        else:
            for j in range(size):
                for k in range(j):
                    own[j] -= u[k, j] * own[k]
                own[j] /= u[j, j]
