"""Add a few dense outer products to a sparse Cholesky factor, as linear constraints need.

A constraint such as "these effects sum to zero" adds w cc' to a precision, which would fill its
factor. So it stays beside the factor L. With the rows c in C and their weights w in W,

    LL' + C'WC = L (I + U R W R' U') L',    where  L^-1 C' = U R  and  U'U = I.

If GG' = I + R W R', which is small, the whole has the root LM, with M = I + U (G - I) U'. A weight
may be negative, as long as the whole stays positive definite.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from distreg.arrays import Array


class Correction(NamedTuple):
    """The matrix M of each chain: its `basis` U, and the `change` G^-1 - I that inverts it."""

    basis: Array
    change: Array

    def solve(self, x: Array) -> Array:
        """Apply the inverse of M to (chains, coefficients, columns)."""
        return x + self.basis @ (self.change @ (self.basis.mT @ x))

    def solve_transposed(self, x: Array) -> Array:
        """Apply the inverse of M'."""
        return x + self.basis @ (self.change.mT @ (self.basis.mT @ x))


def correction(whitened: Array, weights: Array) -> tuple[Correction, Array]:
    """Return M and its log determinant, from L^-1 C' and the weights of each chain.

    Both are NaN where the whole is not positive definite.
    """
    basis, triangle = np.linalg.qr(whitened)
    identity = np.eye(weights.shape[1])
    inverses = np.full(triangle.shape, np.nan)
    small = identity + (triangle * weights[:, None]) @ triangle.mT
    for matrix, inverse in zip(small, inverses, strict=True):
        root, failed = lapack.dpotrf(matrix, lower=True)
        if not failed:
            inverse[:] = lapack.dtrtri(root, lower=True)[0]
    log_determinant = -np.log(inverses.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return Correction(basis, inverses - identity), log_determinant
