"""The information matrix of some parameters' coefficients: its layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.errors import InferenceError
from distreg.linalg.pattern import Pattern, lay_out
from distreg.linalg.sparse import add_product
from distreg.model.parts import Part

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
    pattern : Pattern
        Of the Cholesky factor among the group effects.
    diagonal, pairs : array and dict of arrays
        Where the prior's diagonal and its other entries go in that pattern.
    """

    def __init__(
        self, parameters: tuple[int, ...], parts: Sequence[Part], crossings: Indices
    ) -> None:
        self.parameters, self.parts = parameters, parts
        places = sorted((part.coefficients.start, part.coefficients.stop) for part in parts)
        self.index = np.concatenate([np.arange(*place) for place in places])
        self.size = len(self.index)
        self.sparse_size = sum(part.prior.size for part in parts if part.levels)
        self.pattern, self.diagonal = Pattern(), np.zeros(0, np.int64)
        if self.sparse_size:
            self._lay_out(self.local(crossings))

    def local(self, index: Indices | int) -> Indices:
        """Turn places in the model's vector into places in this system."""
        return np.searchsorted(self.index, index)

    def dense_place(self, place: slice) -> slice:
        """Turn a run of the model's vector into a run of the dense block."""
        start = int(self.local(place.start)) - self.sparse_size
        return slice(start, start + place.stop - place.start)

    def position(self, row: Indices, column: Indices) -> Indices:
        """Return where entries among the group effects are stored."""
        row, column, size = self._ranks[row], self._ranks[column], self.sparse_size
        return np.searchsorted(self._keys, np.minimum(row, column) * size + np.maximum(row, column))

    def _lay_out(self, crossings: Indices) -> None:
        size, pairs = self.sparse_size, self._prior_pairs()
        entries = np.hstack([crossings, *map(np.array, pairs.values())])
        most = max(part.levels for part in self.parts)
        leading = sum(part.prior.size for part in self.parts if part.levels == most)
        if (pattern := lay_out(entries, size, leading, MAX_FACTOR_ENTRIES)) is None:
            names = ", ".join(part.term.name for part in self.parts if part.levels)
            raise InferenceError(
                f"The group terms {names} are crossed so densely that solving for them needs more "
                f"than {MAX_FACTOR_ENTRIES:,} numbers. Drop one, or merge some of its levels."
            )
        self.pattern, self._ranks = pattern, np.arange(size)[pattern.rank]
        self._keys = np.repeat(np.arange(size), np.diff(pattern.starts)) * size + pattern.rows
        self.diagonal = pattern.starts[self._ranks]
        self.pairs = {key: self.position(*pair) for key, pair in pairs.items()}

    def _prior_pairs(self) -> dict[tuple[Part, int], tuple[Indices, Indices]]:
        """List the rows and columns of each off-diagonal run of the prior precision."""
        return {
            (part, i): (places[row], places[column])
            for part in self.parts
            for places in [self.local(part.coefficients.start) + np.arange(part.prior.size)]
            for i, (row, column) in enumerate(part.prior.pairs)
        }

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
