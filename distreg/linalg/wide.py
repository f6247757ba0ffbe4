"""A root of the precision Q = X'WX + P where X has far fewer rows than columns, and P is diagonal.

With A = W^1/2 X P^-1/2, the covariance is P^-1/2 (I + A'A)^-1 P^-1/2. By Woodbury's identity that
needs only the Cholesky factor L of I + AA', which is n by n. So a draw costs n²p and not p³, as for
Bhattacharya, Chakraborty and Mallick (2016). Their draw takes n + p normals. The sampler also needs
a one-to-one map from p normals, and that is the root of Andrews (1968):

    S = I - A' L'^-1 (L + I)^-1 A,        SS' = (I + A'A)^-1,        det S = 1 / det L.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from distreg.arrays import Array


def _solve_each(triangles: Array, x: Array, transposed: bool) -> None:
    """Apply the inverse of each chain's lower triangle, which is stored transposed, in place."""
    for triangle, each in zip(triangles.mT, x, strict=True):
        blas.dtrsv(triangle, each, lower=True, trans=transposed, overwrite_x=True)


class WideFactor(NamedTuple):
    """What a `Cholesky` of Q would do, for each chain.

    Attributes
    ----------
    columns : array (n, p)
        X, which all chains share.
    root_weights, sds : array
        The diagonals of W^1/2 and of P^-1/2.
    triangle, raised : array (chains, n, n)
        The transposes of L and of L + I.
    log_determinant : array
        Half that of Q.
    """

    columns: Array
    root_weights: Array
    sds: Array
    triangle: Array
    raised: Array
    log_determinant: Array

    def _root_times(self, x: Array, transposed: bool) -> Array:
        """Apply S, or its transpose."""
        inner = (x * self.sds) @ self.columns.T * self.root_weights
        first, second = (self.triangle, self.raised) if transposed else (self.raised, self.triangle)
        _solve_each(first, inner, False)
        _solve_each(second, inner, True)
        return x - (inner * self.root_weights) @ self.columns * self.sds

    def forward_solve(self, x: Array) -> Array:
        """Take a gradient to whitened coordinates."""
        return self._root_times(self.sds * x, True)

    def unwhiten(self, z: Array) -> Array:
        """Give standard normals the covariance Q^-1."""
        return self.sds * self._root_times(z, False)

    def solve(self, x: Array) -> Array:
        """Apply the inverse of Q."""
        return self.unwhiten(self.forward_solve(x))


def _outer_products(columns: Array, sds: Array) -> Array:
    """Return X diag(sds²) X' for each chain. Only the upper triangle is filled."""
    squares = np.zeros((len(sds), len(columns), len(columns)))
    for square, own in zip(squares, sds, strict=True):
        blas.dsyrk(1.0, columns * own, c=square.T, lower=True, overwrite_c=True)
    return squares


def _factorise_plus_identity(squares: Array) -> Array:
    """Turn each upper triangle of A into L', where LL' = I + A, in place. Return log det L.

    Both are NaN where A overflows.
    """
    diagonals = squares.reshape(len(squares), -1)[:, :: squares.shape[1] + 1]
    diagonals += 1
    for square in squares:
        if lapack.dpotrf(square.T, lower=True, clean=False, overwrite_a=True)[1]:
            square[:] = np.nan
    return np.log(diagonals).sum(axis=1)


def factorise_wide(columns: Array, weights: Array, precisions: Array) -> WideFactor:
    """Factor Q for each chain's diagonals of W and P. It is NaN where they overflow."""
    root_weights, sds = np.sqrt(weights), precisions**-0.5
    triangle = _outer_products(columns, sds)
    triangle *= root_weights[:, None] * root_weights[:, :, None]
    log_determinant = _factorise_plus_identity(triangle) - np.log(sds).sum(axis=1)
    raised = triangle + np.eye(len(columns))
    return WideFactor(columns, root_weights, sds, triangle, raised, log_determinant)


class RowCovariance:
    """M = X V X' + I / w, for each chain's diagonal of V, and any precision w of its noise.

    That is the covariance of the rows with the coefficients integrated out. It costs n²p once, and
    then n³ / 3 for each w.
    """

    def __init__(self, columns: Array, variances: Array) -> None:
        self._products = _outer_products(columns, np.sqrt(variances))

    def _whitened(self, precision: Array, x: Array) -> tuple[Array, Array, Array]:
        """Return L' and log det L, where LL' = wM, and L^-1 x."""
        triangle, x = self._products * precision[:, None, None], x.copy()
        log_determinant = _factorise_plus_identity(triangle)
        _solve_each(triangle, x, False)
        return triangle, log_determinant, x

    def log_evidence(self, precision: Array, gap: Array) -> Array:
        """Return log E[exp(-w |gap - X b|² / 2)], where b ~ Normal(0, V)."""
        _, log_determinant, z = self._whitened(precision, gap)
        return -log_determinant - precision * np.vecdot(z, z) / 2

    def solve(self, precision: Array, x: Array) -> Array:
        """Apply the inverse of M."""
        triangle, _, z = self._whitened(precision, x)
        _solve_each(triangle, z, True)
        return precision[:, None] * z
