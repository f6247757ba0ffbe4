"""Cholesky factors of posterior precisions: sparse for group effects, dense for the rest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from distreg.arrays import Array
from distreg.linalg.sparse import eliminate, solve_lower, solve_upper
from distreg.model.system import Symmetric, System


class Factor(NamedTuple):
    """L with LL' equal to a `Symmetric`, for each chain; NaN where that is not positive definite.

    The group effects are in the order of the system's pattern, in L and in whitened coordinates.

    Attributes
    ----------
    groups, cross : array
        The columns of the system's head: the sparse part, and the transpose of the part below.
    dense : array
        The transpose of the last block, in its upper triangle: the other group effects, then the
        dense coefficients.
    log_determinant : array
        Of L.
    """

    system: System
    groups: Array
    cross: Array
    dense: Array
    log_determinant: Array

    def _solve_dense(self, x: Array, transposed: bool) -> Array:
        for triangle, each in zip(self.dense.mT, x if x.size else (), strict=False):
            # By position, since keywords would cost more than the solve: the last says in place.
            blas.dtrsv(triangle, each, 1, 0, 1, transposed, 0, 1)
        return x

    def solve(self, x: Array) -> Array:
        """Apply the inverse of L, which takes a gradient to whitened coordinates."""
        pattern, split, x = self.system.pattern, self.system.sparse_size, x.copy()
        if split:
            x[:, :split] = x[:, pattern.order]
            solve_lower(*pattern.of_head, self.groups, x.reshape(len(x), -1, 1))
            x[:, split:] -= np.vecmat(x[:, : pattern.head], self.cross)
        self._solve_dense(x[:, pattern.head :], False)
        return x

    def colour(self, z: Array) -> Array:
        """Apply the inverse of L', which gives standard normals the posterior's covariance."""
        z = z.copy()
        self._solve_dense(z[:, self.system.pattern.head :], True)
        if self.system.sparse_size:
            self._colour_head(z.reshape(len(z), -1, 1))
        return z

    def colour_many(self, z: Array) -> Array:
        """Apply `colour` to (chains, coefficients, draws), reading each factor only once."""
        z = z.copy()
        last = z[:, self.system.pattern.head :]
        for triangle, each in zip(self.dense.mT, last.mT if last.size else (), strict=False):
            blas.dtrsm(1.0, triangle, each, side=1, lower=True, overwrite_b=True)
        if self.system.sparse_size:
            self._colour_head(z)
        return z

    def _colour_head(self, z: Array) -> None:
        pattern, split = self.system.pattern, self.system.sparse_size
        z[:, : pattern.head] -= self.cross @ z[:, split:]
        solve_upper(*pattern.of_head, self.groups, z)
        z[:, :split] = z[:, pattern.rank]


def factorise(system: System, matrix: Symmetric) -> Factor:
    """Factor a matrix, overwriting it."""
    groups, cross, dense = matrix
    log_determinant = np.zeros(len(dense))
    if system.sparse_size:
        groups, cross, dense = _eliminate_head(system, matrix)
        diagonal = system.pattern.starts[: system.pattern.head]
        log_determinant = np.log(groups[:, diagonal]).sum(axis=1)
    # The transposed views are in Fortran's order, so LAPACK works in place.
    for each in dense.mT if dense.size else ():
        if lapack.dpotrf(each, lower=True, clean=False, overwrite_a=True)[1]:
            each[:] = np.nan
    log_determinant += np.log(dense.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return Factor(system, groups, cross, dense, log_determinant)


def _eliminate_head(system: System, matrix: Symmetric) -> tuple[Array, Array, Array]:
    """Return the head's columns of the factor, and the square that is left to be factored."""
    (groups, cross, dense), (starts, rows, order, _, head) = matrix, system.pattern
    cross, tail = np.ascontiguousarray(cross[:, order]), system.sparse_size - head
    size = tail + dense.shape[1]
    square = np.zeros((len(dense), size, size))
    eliminate(starts, rows, groups, head, square)
    solve_lower(*system.pattern.of_head, groups, cross)
    square[:, :tail, tail:] = cross[:, head:]
    square[:, tail:, tail:] = dense - cross[:, :head].mT @ cross[:, :head]
    return np.ascontiguousarray(groups[:, : starts[head]]), cross[:, :head], square
