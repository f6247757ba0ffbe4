"""Cholesky factors of posterior precisions: sparse for group effects, dense for the rest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from distreg.model.draws import Array
from distreg.model.system import Symmetric, System

# Below this size, LAPACK's speed does not repay the copying.
_SMALLEST_FULL_TAIL = 64


class Factor(NamedTuple):
    """L with LL' equal to a `Symmetric`, for each chain; NaN where that is not positive definite.

    Attributes
    ----------
    groups, cross : array
        The columns of the group effects: the sparse part, and the transpose of the part below.
    dense : array
        The last block, in its lower triangle.
    log_determinant : array
        Of L.
    """

    system: System
    groups: Array
    cross: Array
    dense: Array
    log_determinant: Array

    def _solve_dense(self, x: Array, lower: bool) -> Array:
        for triangle, each in zip(self.dense.mT, x if x.size else (), strict=False):
            # By position, since keywords would cost more than the solve: the last says in place.
            blas.dtrsv(triangle, each, 1, 0, 0, lower, 0, 1)
        return x

    def solve(self, x: Array) -> Array:
        """Apply the inverse of L, which takes a gradient to whitened coordinates."""
        system, split = self.system, self.system.sparse_size
        if not split:
            return self._solve_dense(x.copy(), True)
        from distreg.model.sparse import solve_lower

        first = x[:, :split].copy()
        solve_lower(system.starts, system.rows, self.groups, first.reshape(len(x), split, 1))
        second = self._solve_dense((x[:, split:] - np.vecmat(first, self.cross)).copy(), True)
        return np.concatenate([first, second], axis=1)

    def colour(self, z: Array) -> Array:
        """Apply the inverse of L', which gives standard normals the posterior's covariance."""
        system, split = self.system, self.system.sparse_size
        second = self._solve_dense(z[:, split:].copy(), False)
        if not split:
            return second
        from distreg.model.sparse import solve_upper

        first = z[:, :split] - np.matvec(self.cross, second)
        solve_upper(system.starts, system.rows, self.groups, first.reshape(len(z), split, 1))
        return np.concatenate([first, second], axis=1)

    def colour_many(self, z: Array) -> Array:
        """Apply `colour` to (chains, coefficients, draws), reading each factor only once."""
        system, split = self.system, self.system.sparse_size
        second = z[:, split:].copy()
        for triangle, each in zip(self.dense.mT, second.mT if second.size else (), strict=False):
            blas.dtrsm(1.0, triangle, each, side=1, trans_a=1, overwrite_b=True)
        if not split:
            return second
        from distreg.model.sparse import solve_upper

        first = np.ascontiguousarray(z[:, :split] - self.cross @ second)
        solve_upper(system.starts, system.rows, self.groups, first)
        return np.concatenate([first, second], axis=1)


def factorise(system: System, matrix: Symmetric) -> Factor:
    """Factor a matrix, overwriting it."""
    groups, cross, dense = matrix
    log_determinant = np.zeros(len(dense))
    if system.sparse_size:
        _factorise_groups(system, groups, cross)
        dense -= cross.mT @ cross
        log_determinant = np.log(groups[:, system.starts[:-1]]).sum(axis=1)
    # The transposed views are in Fortran's order, so LAPACK works in place.
    for each in dense.mT if dense.size else ():
        if lapack.dpotrf(each, clean=False, overwrite_a=True)[1]:
            each[:] = np.nan
    log_determinant += np.log(dense.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return Factor(system, groups, cross, dense, log_determinant)


def _factorise_groups(system: System, values: Array, cross: Array) -> None:
    from distreg.model.sparse import eliminate, solve_lower

    # Crossed factors fill the last columns completely, and LAPACK is far quicker on those.
    starts, size = system.starts, system.sparse_size
    full = int((np.diff(starts) == np.arange(size, 0, -1)).sum())
    full *= full >= _SMALLEST_FULL_TAIL
    eliminate(starts, system.rows, values, size - full)
    for packed in values[:, starts[size - full] :] if full else ():
        square, _ = lapack.dtpttr(full, packed, uplo="L")
        square, failed = lapack.dpotrf(square, lower=True, overwrite_a=True, clean=False)
        packed[:] = np.nan if failed else lapack.dtrttp(square, uplo="L")[0]
    solve_lower(starts, system.rows, values, cross)
