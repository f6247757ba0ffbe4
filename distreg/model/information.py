"""Assemble the information matrix from the curvature of each row."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from distreg.model.chunks import Chunk, Columns
from distreg.model.draws import Array
from distreg.model.system import Symmetric, System


def blend(curvature: Array, share: float, diagonal: bool = True) -> Array:
    """Move a curvature some way to its size or, off the diagonal, to zero."""
    return (1 - share) * curvature + share * diagonal * np.abs(curvature)


class Assembly:
    """Where the rows of some chunks add to the matrix of a system."""

    def __init__(self, system: System, chunks: Sequence[Chunk]) -> None:
        self._system, self._chunks, parameters = system, chunks, system.parameters
        self._dense = {k: system.dense_place(chunks[0].columns[k].place) for k in parameters}
        self._touched = [
            {k: system.local(c.touched) for k in parameters if (c := chunk.columns[k]).groups}
            for chunk in chunks
        ]
        self._products = [
            [
                (pair, product, system.position(system.local(at), system.local(to)))
                for pair, product, at, to in chunk.group_products(parameters)
            ]
            for chunk in chunks
        ]

    def __call__(
        self, curvatures: Iterable[Mapping[tuple[int, int], Array]], count: int
    ) -> Symmetric:
        """Form X'WX from each chunk's row curvatures W; a missing pair of parameters is zero."""
        system = self._system
        dense_size = system.size - system.sparse_size
        matrix = Symmetric(
            np.zeros((count, len(system.pattern.rows))),
            np.zeros((count, system.sparse_size, dense_size)),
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
