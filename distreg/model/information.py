"""Assemble the information matrix from the curvature of each row.

For parameters j and k with columns X and Z, the block of the information is X'WZ, where the
diagonal W holds each row's minus second derivative of its log density in the two predictors.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import product, repeat

import numpy as np

from distreg.arrays import Array
from distreg.linalg.bands import Band
from distreg.linalg.symmetric import Symmetric
from distreg.model.chunks import Chunk, Dense
from distreg.model.system import System

type Pair = tuple[int, int]

# Row curvatures that differ by less than this share are one number, differenced with rounding.
_EQUAL = 1e-7


def blend(curvature: Array, caution: float, diagonal: bool = True) -> Array:
    """Move a curvature part of the way to its absolute value or, off the diagonal, to zero."""
    if not caution:
        return curvature
    kept = (1 - caution) * curvature
    return kept + caution * np.abs(curvature) if diagonal else kept


class Assembly:
    """Where the rows of some chunks add to the matrix of a system.

    `parameters` are the places, among the chunks' own predictors, of those that the system has.
    """

    def __init__(
        self, system: System, chunks: Sequence[Chunk], parameters: tuple[int, ...]
    ) -> None:
        self._system, self._chunks, self._parameters = system, chunks, parameters
        # For each parameter and run of columns: its place, and its columns in each chunk.
        self._runs = {
            k: [
                (system.dense_place(place), [chunk.columns[k].runs[i][0] for chunk in chunks])
                for i, (_, place) in enumerate(chunks[0].columns[k].runs)
            ]
            for k in parameters
        }
        self._touched = [
            {k: system.local(c.touched) for k in parameters if (c := chunk.columns[k]).groups}
            for chunk in chunks
        ]
        self._products = [
            [
                (pair, values, system.position(system.local(at), system.local(to)))
                for pair, values, at, to in chunk.group_products(parameters)
            ]
            for chunk in chunks
        ]

    def __call__(self, curvatures: Sequence[Mapping[Pair, Array]], caution: float) -> Symmetric:
        """Form X'WX from each chunk's row curvatures W, with the caution of an `Expansion`.

        A missing pair of parameters is zero.
        """
        if len(self._parameters) == 1 and self._system.sparse_size:
            ((pair, first),) = curvatures[0].items()
            level = first[:, :1]
            if all((np.abs(own[pair] - level) <= _EQUAL * level).all() for own in curvatures):
                # As for a gaussian mean with one sigma: X'X serves for every value of that.
                return Symmetric(*(np.multiply.outer(level[:, 0], x[0]) for x in self._gram))
        return self._summed(curvatures, caution)

    @cached_property
    def _gram(self) -> Symmetric:
        (k,) = self._parameters
        return self._summed([{(k, k): np.ones((1, chunk.size))} for chunk in self._chunks], 0.0)

    def _summed(self, curvatures: Sequence[Mapping[Pair, Array]], caution: float) -> Symmetric:
        system, count = self._system, len(next(iter(curvatures[0].values())))
        dense_size = system.size - system.sparse_size
        matrix = Symmetric(
            np.zeros((count, len(system.pattern.rows))),
            np.zeros((count, system.sparse_size, dense_size)),
            np.zeros((count, dense_size, dense_size)),
        )
        for j, k in curvatures[0]:
            if j == k or caution < 1:
                weights = [blend(own[j, k], caution, j == k) for own in curvatures]
                self._add_dense(matrix.dense, (j, k), weights)
                if system.sparse_size:
                    self._add_groups(matrix, (j, k), weights)
        return matrix

    def _add_dense(self, dense: Array, pair: Pair, weights: Sequence[Array]) -> None:
        first, second = (self._runs[k] for k in pair)
        # Beside group effects, even rounding must be the same in every block of the matrix.
        exact = pair[0] in self._touched[0]
        for (rows, lefts), (columns, rights) in product(first, second):
            if first is second and rows.start > columns.start:
                continue
            if isinstance(lefts[0], Band) and isinstance(rights[0], Band):
                by_chain = zip(*weights, strict=True)
                block = np.array([Band.product(lefts, own, rights) for own in by_chain])
            else:
                block = reduce(np.add, map(_product, lefts, weights, rights, repeat(exact)))
            dense[:, rows, columns] += block
            if lefts is not rights:
                dense[:, columns, rows] += block.mT

    def _add_groups(self, matrix: Symmetric, pair: Pair, weights: Sequence[Array]) -> None:
        chunks = zip(self._chunks, weights, self._touched, self._products, strict=True)
        for i, (chunk, own, touched, products) in enumerate(chunks):
            for a, b in {pair, pair[::-1]}:
                if a not in touched:
                    continue
                for place, runs in self._runs[b]:
                    values, transposed = runs[i].values, chunk.columns[a].transposed
                    for cross, w in zip(matrix.cross, own, strict=True):
                        cross[touched[a], place] += transposed @ (w[:, None] * values)
            for parameters, values, positions in products:
                if parameters == pair:
                    for groups, w in zip(matrix.groups, own, strict=True):
                        np.add.at(groups, positions, w * values)


def _product(left: Dense | Band, weights: Array, right: Dense | Band, exact: bool) -> Array:
    """Return X'WZ on one chunk, for each row of weights."""
    if isinstance(left, Dense) and left.constant:
        return left.values.T * right.pull(weights)[:, None]
    if isinstance(left, Band) or (isinstance(right, Dense) and right.constant):
        return _product(right, weights, left, exact).mT
    if isinstance(right, Band):
        return right.against(left.values, weights)
    if left is right and not exact and (np.ptp(weights, axis=1) <= _EQUAL * weights[:, 0]).all():
        return weights[:, :1, None] * left.gram
    return (left.values.T * weights[:, None]) @ right.values
