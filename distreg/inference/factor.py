"""Cholesky factors of posterior precisions: sparse for group effects, dense for the rest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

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
    inverse : array
        The inverse of the last, dense block.
    log_determinant : array
        Of L.
    """

    system: System
    groups: Array
    cross: Array
    inverse: Array
    log_determinant: Array

    def solve(self, x: Array) -> Array:
        """Apply the inverse of L, which takes a gradient to whitened coordinates."""
        system, split = self.system, self.system.sparse_size
        if not split:
            return np.matvec(self.inverse, x)
        from distreg.model.sparse import solve_lower

        first = x[:, :split].copy()
        solve_lower(system.starts, system.rows, self.groups, first.reshape(len(x), split, 1))
        second = np.matvec(self.inverse, x[:, split:] - np.vecmat(first, self.cross))
        return np.concatenate([first, second], axis=1)

    def colour(self, z: Array) -> Array:
        """Apply the inverse of L', which gives standard normals the posterior's covariance."""
        system, split = self.system, self.system.sparse_size
        second = np.vecmat(z[:, split:], self.inverse)
        if not split:
            return second
        from distreg.model.sparse import solve_upper

        first = z[:, :split] - np.matvec(self.cross, second)
        solve_upper(system.starts, system.rows, self.groups, first)
        return np.concatenate([first, second], axis=1)


def factorise(system: System, matrix: Symmetric) -> Factor:
    """Factor a matrix, overwriting it."""
    groups, cross, dense = matrix
    log_determinant = 0.0
    if system.sparse_size:
        _factorise_groups(system, groups, cross)
        dense -= cross.mT @ cross
        log_determinant = np.log(groups[:, system.starts[:-1]]).sum(axis=1)
    for each in dense if dense.size else ():
        # The transposed view is in Fortran's order, so LAPACK works in place.
        if lapack.dpotrf(each.T, overwrite_a=True)[1]:
            each[:] = np.nan
        lapack.dtrtri(each.T, overwrite_c=True)
    log_determinant -= np.log(dense.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return Factor(system, groups, cross, dense, np.asarray(log_determinant))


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
