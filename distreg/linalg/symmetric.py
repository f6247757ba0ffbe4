"""Symmetric matrices of a sparse block and a dense one.

| groups   cross |      The sparse block is that of the group effects, which meet only if they
| cross'   dense |      share a row. It is stored with room for the fill of its Cholesky factor.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.linalg.pattern import Pattern
from distreg.linalg.sparse import add_product


class Symmetric(NamedTuple):
    """Symmetric matrices, one for each chain, with the group effects first.

    Attributes
    ----------
    groups : array (chains, entries)
        The lower triangle among the group effects, as a `Layout` says.
    cross : array (chains, group effects, dense coefficients)
    dense : array (chains, dense coefficients, dense coefficients)
    """

    groups: Array
    cross: Array
    dense: Array


class Layout:
    """Where the entries of such a matrix are stored.

    Attributes
    ----------
    size, sparse_size : int
        The number of all coefficients, and of the group effects.
    pattern : Pattern
        Of the Cholesky factor among the group effects.
    diagonal : array of int
        Where each group effect's diagonal entry is in that pattern.
    """

    def __init__(self, size: int, sparse_size: int, pattern: Pattern) -> None:
        self.size, self.sparse_size, self.pattern = size, sparse_size, pattern
        self._ranks = np.arange(sparse_size)[pattern.rank]
        columns = np.repeat(np.arange(sparse_size), np.diff(pattern.starts))
        self._keys = columns * sparse_size + pattern.rows
        self.diagonal = pattern.starts[self._ranks]

    def position(self, row: Indices, column: Indices) -> Indices:
        """Return where entries among the group effects are stored."""
        row, column, size = self._ranks[row], self._ranks[column], self.sparse_size
        return np.searchsorted(self._keys, np.minimum(row, column) * size + np.maximum(row, column))

    def multiply(self, matrix: Symmetric, x: Array) -> Array:
        """Return the matrix times each row of `x`."""
        split = self.sparse_size
        if not split:
            return np.matvec(matrix.dense, x)
        starts, rows, order, rank, _ = self.pattern
        among = np.zeros((len(x), split))
        add_product(starts, rows, matrix.groups, np.ascontiguousarray(x[:, order]), among)
        first = among[:, rank] + np.matvec(matrix.cross, x[:, split:])
        second = np.matvec(matrix.dense, x[:, split:]) + np.vecmat(x[:, :split], matrix.cross)
        return np.concatenate([first, second], axis=1)
