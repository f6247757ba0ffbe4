"""Cholesky factors of posterior precisions: sparse for group effects, dense for the rest.

A Gaussian of precision LL' has the *whitened* coordinates z = L'(b - centre), which are
standard normal. So b = centre + L'^-1 z, and a gradient g in b is the gradient L^-1 g in z.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from distreg.arrays import Array
from distreg.linalg import small
from distreg.linalg.constraints import Correction, correction
from distreg.linalg.sparse import eliminate, solve_lower, solve_upper
from distreg.linalg.symmetric import Layout, Symmetric


class Cholesky(NamedTuple):
    """L with LL' equal to a `Symmetric`, for each chain; NaN where that is not positive definite.

    The group effects are in the order of the layout's pattern, in L and in whitened coordinates.

    Attributes
    ----------
    groups, cross : array
        The columns of the layout's head: the sparse part, and the transpose of the part below.
    dense : array
        The transpose of the last block, in its upper triangle: the other group effects, then the
        dense coefficients.
    log_determinant : array
        Of L.
    correction : Correction or None
        If the matrix has constraints, L is the triangle times this.
    """

    layout: Layout
    groups: Array
    cross: Array
    dense: Array
    log_determinant: Array
    correction: Correction | None = None

    def constrained(self, rows: Array, weights: Array) -> "Cholesky":
        """Return the factor with each row's outer product added, by each chain's `weights`."""
        shape = len(weights), rows.shape[1]
        whitened = [self.forward_solve(np.broadcast_to(row, shape)) for row in rows]
        added, log_determinant = correction(np.stack(whitened, axis=-1), weights)
        return self._replace(
            log_determinant=self.log_determinant + log_determinant, correction=added
        )

    def shared(self, count: int) -> "Cholesky":
        """Return one chain's factor as that of `count` chains, read-only and without a copy."""
        groups, cross, dense, log_determinant = (
            np.broadcast_to(x, (count, *x.shape[1:]))
            for x in (self.groups, self.cross, self.dense, self.log_determinant)
        )
        return Cholesky(self.layout, groups, cross, dense, log_determinant)

    def dense_root(self) -> Array:
        """Return R, where RR' is the first chain's covariance of the dense coefficients."""
        # They come last, so that this needs only the end of the factor.
        count = self.layout.size - self.layout.sparse_size
        first = len(self.dense[0]) - count
        root = np.linalg.inv(np.triu(self.dense[0, first:, first:]))
        if self.correction is None:
            return root
        rows = np.pad(root, ((0, 0), (self.layout.sparse_size, 0)))
        return self.correction.solve(rows.T[None])[0].T

    def _solve_dense(self, x: Array, transposed: bool) -> None:
        """Apply the inverse of the last block, or of its transpose, to the end of `x` in place."""
        if _is_small(self.layout) and len(x) == len(self.dense):
            small.solve_each(self.dense, x, transposed)
        elif (last := x[:, self.layout.pattern.head :]).size:
            for triangle, each in zip(self.dense.mT, last, strict=True):
                # By position, since keywords would cost more than the solve. The last is in place.
                blas.dtrsv(triangle, each, 1, 0, 1, transposed, 0, 1)

    def forward_solve(self, x: Array) -> Array:
        """Apply the inverse of L, which takes a gradient to whitened coordinates."""
        pattern, split, x = self.layout.pattern, self.layout.sparse_size, x.copy()
        if split:
            x[:, :split] = x[:, pattern.order]
            solve_lower(*pattern.of_head, self.groups, x.reshape(len(x), -1, 1))
            x[:, split:] -= np.vecmat(x[:, : pattern.head], self.cross)
        self._solve_dense(x, False)
        return x if self.correction is None else self.correction.solve(x[:, :, None])[:, :, 0]

    def unwhiten(self, z: Array) -> Array:
        """Apply the inverse of L', which gives standard normals the posterior's covariance."""
        z = self._uncorrected(z[:, :, None])[:, :, 0]
        self._solve_dense(z, True)
        if self.layout.sparse_size:
            self._unwhiten_head(z.reshape(len(z), -1, 1))
        return z

    def solve(self, x: Array) -> Array:
        """Apply the inverse of LL', for each chain to its own row of `x`."""
        return self.unwhiten(self.forward_solve(x))

    def solve_each(self, x: Iterable[Array]) -> Array:
        """Apply the inverse of one chain's LL' to each of some vectors."""
        return np.vstack([self.solve(vector[None]) for vector in x])

    def unwhiten_many(self, z: Array) -> Array:
        """Apply `unwhiten` to (chains, coefficients, draws), reading each factor only once."""
        z = self._uncorrected(z)
        last = z[:, self.layout.pattern.head :]
        if last.size:
            for triangle, each in zip(self.dense.mT, last.mT, strict=True):
                blas.dtrsm(1.0, triangle, each, side=1, lower=True, overwrite_b=True)
        if self.layout.sparse_size:
            self._unwhiten_head(z)
        return z

    def _uncorrected(self, z: Array) -> Array:
        """Return a new array, to which only the triangle's inverse is left to be applied."""
        if self.correction is None:
            return z.copy()
        return np.ascontiguousarray(self.correction.solve_transposed(z))

    def _unwhiten_head(self, z: Array) -> None:
        pattern, split = self.layout.pattern, self.layout.sparse_size
        z[:, : pattern.head] -= self.cross @ z[:, split:]
        solve_upper(*pattern.of_head, self.groups, z)
        z[:, :split] = z[:, pattern.rank]


def _is_small(layout: Layout) -> bool:
    """Say whether the last block is `small`. Only group effects are worth loading numba for."""
    return layout.sparse_size > 0 and layout.size - layout.pattern.head <= small.SMALL


def factorise(layout: Layout, matrix: Symmetric) -> Cholesky:
    """Factor a matrix, overwriting it."""
    groups, cross, dense = matrix
    log_determinant = np.zeros(len(dense))
    if layout.sparse_size:
        groups, cross, dense = _eliminate_head(layout, matrix)
        diagonal = layout.pattern.starts[: layout.pattern.head]
        log_determinant = np.log(groups.take(diagonal, axis=1)).sum(axis=1)
    if _is_small(layout):
        small.factorise_each(dense)
    else:
        # The transposed views are in Fortran's order, so LAPACK works in place.
        for each in dense.mT:
            if each.size and lapack.dpotrf(each, lower=True, clean=False, overwrite_a=True)[1]:
                each[:] = np.nan
    log_determinant += np.log(dense.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return Cholesky(layout, groups, cross, dense, log_determinant)


def _eliminate_head(layout: Layout, matrix: Symmetric) -> tuple[Array, Array, Array]:
    """Return the head's columns of the factor, and the square that is left to be factored."""
    (groups, cross, dense), (starts, rows, order, _, head) = matrix, layout.pattern
    cross, tail = np.ascontiguousarray(cross[:, order]), layout.sparse_size - head
    size = tail + dense.shape[1]
    square = np.zeros((len(dense), size, size))
    eliminate(starts, rows, groups, head, square)
    solve_lower(*layout.pattern.of_head, groups, cross)
    square[:, :tail, tail:] = cross[:, head:]
    square[:, tail:, tail:] = dense - cross[:, :head].mT @ cross[:, :head]
    return np.ascontiguousarray(groups[:, : starts[head]]), cross[:, :head], square
