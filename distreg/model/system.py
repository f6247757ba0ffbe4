"""The information matrix of some parameters' coefficients: its layout and its assembly."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from distreg.errors import InferenceError
from distreg.model.draws import Array
from distreg.model.likelihood import Chunk, Columns
from distreg.model.parts import Part

type Indices = NDArray[np.int64]

MAX_FACTOR_ENTRIES = 20_000_000


class Symmetric(NamedTuple):
    """Symmetric matrices, one for each chain, with the group effects first.

    Attributes
    ----------
    groups : array (chains, entries)
        The lower triangle among the group effects, in the layout of a `System`.
    cross : array (chains, group effects, dense coefficients)
    dense : array (chains, dense coefficients, dense coefficients)
    """

    groups: Array
    cross: Array
    dense: Array


class System:
    """The coefficients of some of a model's parameters, to be solved for together.

    Attributes
    ----------
    parameters : tuple of int
        Positions in the family's parameters.
    index : array of int
        Where the coefficients are in the model's vector.
    sparse_size, size : int
        The number of group effects, and of all coefficients.
    starts, rows : array of int
        The pattern of the Cholesky factor among the group effects.
    pairs : dict of arrays
        Where the prior's off-diagonal entries go in that pattern.
    """

    def __init__(
        self, parameters: tuple[int, ...], parts: Sequence[Part], chunks: Sequence[Chunk]
    ) -> None:
        self.parameters, self.parts, self._chunks = parameters, parts, chunks
        places = sorted((part.coefficients.start, part.coefficients.stop) for part in parts)
        self.index = np.concatenate([np.arange(*place) for place in places])
        self.size = len(self.index)
        self.sparse_size = sum(part.prior.size for part in parts if part.levels)
        self._dense = {k: self.dense_place(chunks[0].columns[k].place) for k in parameters}
        self.starts, self.rows = np.zeros(1, np.int64), np.zeros(0, np.int64)
        self._products: list[list[tuple[tuple[int, int], Array, Indices]]] = [[] for _ in chunks]
        if self.sparse_size:
            self._lay_out()
        self._touched = [
            {k: self.local(c.touched) for k in parameters if (c := chunk.columns[k]).groups}
            for chunk in chunks
        ]

    def local(self, index: Indices | int) -> Indices:
        """Turn places in the model's vector into places in this system."""
        return np.searchsorted(self.index, index)

    def dense_place(self, place: slice) -> slice:
        """Turn a run of the model's vector into a run of the dense block."""
        start = int(self.local(place.start)) - self.sparse_size
        return slice(start, start + place.stop - place.start)

    def position(self, row: Indices, column: Indices) -> Indices:
        """Return where entries among the group effects are stored."""
        size = self.sparse_size
        return np.searchsorted(self._keys, np.minimum(row, column) * size + np.maximum(row, column))

    def _lay_out(self) -> None:
        from distreg.model.sparse import visit_fill

        size, pairs = self.sparse_size, self._prior_pairs()
        products = [
            [
                ((min(j, k), max(j, k)), x * y, at, to)
                for (j, x, at), (k, y, to) in itertools.combinations_with_replacement(
                    self._group_columns(chunk), 2
                )
            ]
            for chunk in self._chunks
        ]
        entries = [(at, to) for chunk in products for *_, at, to in chunk]
        entries += [(np.arange(size),) * 2, *pairs.values()]
        at, to = np.concatenate(entries, axis=1)
        lower = np.maximum(at, to), np.minimum(at, to)
        pattern = sparse.csr_array((np.ones(len(at), bool), lower), shape=(size, size))
        given = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
        parent, seen, counts = np.zeros((3, size), np.int64)
        total = visit_fill(*given, parent, seen, counts, self.rows, MAX_FACTOR_ENTRIES)
        if total > MAX_FACTOR_ENTRIES:
            names = ", ".join(part.term.name for part in self.parts if part.levels)
            raise InferenceError(
                f"The group terms {names} are crossed so densely that solving for them needs more "
                f"than {MAX_FACTOR_ENTRIES:,} numbers. Drop one, or merge some of its levels."
            )
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        self.rows = np.empty(total, np.int64)
        visit_fill(*given, parent, seen, self.starts.copy(), self.rows, total)
        self._keys = np.repeat(np.arange(size), counts) * size + self.rows
        self.pairs = {key: self.position(*pair) for key, pair in pairs.items()}
        self._products = [
            [(pair, product, self.position(at, to)) for pair, product, at, to in chunk]
            for chunk in products
        ]

    def _group_columns(self, chunk: Chunk) -> list[tuple[int, Array, Indices]]:
        """List each column of each group term: its parameter, values, and rows' coefficients."""
        return [
            (k, column, self.local(place.start) + np.asarray(block.codes) * len(block.values.T) + j)
            for k in self.parameters
            for block, place in chunk.columns[k].groups
            for j, column in enumerate(block.values.T)
        ]

    def _prior_pairs(self) -> dict[tuple[Part, int], tuple[Indices, Indices]]:
        """List the rows and columns of each off-diagonal run of the prior precision."""
        return {
            (part, i): (places[row], places[column])
            for part in self.parts
            for places in [self.local(part.coefficients.start) + np.arange(part.prior.size)]
            for i, (row, column) in enumerate(part.prior.pairs)
        }

    def assemble(self, curvatures: Sequence[Mapping[tuple[int, int], Array]]) -> Symmetric:
        """Form X'WX from each chunk's row curvatures W; a missing pair of parameters is zero."""
        count, dense_size = len(next(iter(curvatures[0].values()))), self.size - self.sparse_size
        matrix = Symmetric(
            np.zeros((count, len(self.rows))),
            np.zeros((count, self.sparse_size, dense_size)),
            np.zeros((count, dense_size, dense_size)),
        )
        pieces = zip(self._chunks, curvatures, self._products, self._touched, strict=True)
        for chunk, curvature, products, touched in pieces:
            for (j, k), weights in curvature.items():
                block = _weighted_product(chunk.columns[j], weights, chunk.columns[k])
                matrix.dense[:, self._dense[j], self._dense[k]] += block
                if j != k:
                    matrix.dense[:, self._dense[k], self._dense[j]] += block.mT
                for a, b in {(j, k), (k, j)}:
                    for c in range(count if a in touched else 0):
                        weighted = weights[c, :, None] * chunk.columns[b].dense
                        cross = chunk.columns[a].transposed @ weighted
                        matrix.cross[c, touched[a], self._dense[b]] += cross
            for pair, product, positions in products:
                for c in range(count if pair in curvature else 0):
                    np.add.at(matrix.groups[c], positions, curvature[pair][c] * product)
        return matrix

    def multiply(self, matrix: Symmetric, x: Array) -> Array:
        """Return the matrix times each row of `x`."""
        split = self.sparse_size
        if not split:
            return np.matvec(matrix.dense, x)
        from distreg.model.sparse import add_product

        first = np.matvec(matrix.cross, x[:, split:])
        add_product(self.starts, self.rows, matrix.groups, np.ascontiguousarray(x), first)
        second = np.matvec(matrix.dense, x[:, split:]) + np.vecmat(x[:, :split], matrix.cross)
        return np.concatenate([first, second], axis=1)


def _weighted_product(left: Columns, weights: Array, right: Columns) -> Array:
    if len(left.dense) == 1 == len(right.dense):
        return weights.sum(axis=1)[:, None, None] * left.dense.T * right.dense
    # Beside group effects, even rounding must be the same in every block of the matrix.
    if (
        left is right
        and not left.groups
        and (np.ptp(weights, axis=1) <= 1e-7 * weights[:, 0]).all()
    ):
        return weights[:, :1, None] * left.gram
    if len(right.dense) == 1:
        return (weights @ left.dense)[:, :, None] * right.dense
    return (left.dense.T * weights[:, None]) @ right.dense
