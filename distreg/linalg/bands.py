"""The columns of a smooth on many rows, held by its structure.

A smooth of one variable is a cubic on each of its pieces, so a row needs only its piece and its
place in it, however many columns there are. Sums over the rows go to the pieces, and from there
to the columns. Nothing is binned: results differ from those of the full columns by rounding only.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.kernels.compiling import compiled


@compiled
def _spread(pieces: Any, offsets: Any, cubics: Any, out: Any) -> None:
    for c in range(len(out)):
        own, into = cubics[c], out[c]
        for i in range(len(pieces)):
            at, u = pieces[i], offsets[i]
            into[i] = own[at, 0] + u * (own[at, 1] + u * (own[at, 2] + u * own[at, 3]))


@compiled
def _add_powers(pieces: Any, offsets: Any, weights: Any, sums: Any) -> None:
    for c in range(len(sums)):
        own, into = weights[c], sums[c]
        for i in range(len(pieces)):
            at, term = pieces[i], own[i]
            for power in range(4):
                into[at, power] += term
                term *= offsets[i]


@compiled
def _add_pairs(left: Any, u: Any, right: Any, v: Any, weights: Any, sums: Any, step: int) -> None:
    """Add each row's products of powers at its two pieces; with a `step` of 0, at the first."""
    for i in range(len(left)):
        into, term, x = sums[left[i], right[i] * step], weights[i], v[i]
        for power in range(4):
            into[power, 0] += term
            into[power, 1] += term * x
            into[power, 2] += term * (x * x)
            into[power, 3] += term * (x * x * x)
            term *= u[i]


class Band:
    """The columns of a piecewise cubic basis on one chunk of rows.

    Parameters
    ----------
    table : array of shape (pieces, 4, columns)
        Each column's coefficients of 1, u, u² and u³ on each piece.
    locate : callable
        From rows of `x` to their pieces, and their offsets u within those.
    x : array
    by : array or None
        Numbers that multiply the rows, or bools that mark a level's rows. Others are then left out.
    """

    def __init__(
        self, table: Array, locate: Callable[[Array], tuple[Any, Array]], x: Array, by: Any
    ) -> None:
        self.shape, self._table = (len(x), table.shape[2]), table
        is_level = by is not None and by.dtype == bool
        self._rows: Any = np.flatnonzero(by) if is_level else None
        self._by = None if is_level else by
        self._pieces, self._offsets = locate(x[self._rows] if is_level else x)

    def add_to(self, total: Any, coefficients: Any) -> Any:
        """Return `total` plus the columns times each row of coefficients (array or variable)."""
        if isinstance(coefficients, np.ndarray):
            return total + self.times(coefficients)
        return total + coefficients @ self.values.T

    @property
    def values(self) -> Array:
        """The columns themselves."""
        return self.times(np.eye(self.shape[1])).T

    def times(self, coefficients: Array) -> Array:
        """Return the smooth at each row, for each row of coefficients."""
        own = self._times(coefficients)
        if self._rows is None:
            return own
        result = np.zeros((len(own), self.shape[0]))
        result[:, self._rows] = own
        return result

    def _times(self, coefficients: Array) -> Array:
        cubics = coefficients @ self._table.reshape(-1, self.shape[1]).T
        own = np.empty((len(cubics), len(self._pieces)))
        _spread(self._pieces, self._offsets, cubics.reshape(len(cubics), -1, 4), own)
        return own if self._by is None else own * self._by

    def pull(self, scores: Array) -> Array:
        """Return each row of `scores` times the columns."""
        return self._pull(scores if self._rows is None else scores[:, self._rows])

    def _pull(self, scores: Array) -> Array:
        scores = np.ascontiguousarray(scores if self._by is None else scores * self._by)
        sums = np.zeros((len(scores), *self._table.shape[:2]))
        _add_powers(self._pieces, self._offsets, scores, sums)
        return sums.reshape(len(scores), -1) @ self._table.reshape(-1, self.shape[1])

    def against(self, dense: Array, weights: Array) -> Array:
        """Return X'WZ for dense columns X and these, for each row of weights."""
        rows = slice(None) if self._rows is None else self._rows
        weighted = dense[rows].T * weights[:, None, rows]
        if dense.shape[1] < self.shape[1]:
            return np.array([self._pull(own) for own in weighted])
        return weighted @ self._times(np.eye(self.shape[1])).T

    def _meet(self, other: "Band") -> tuple[Any, Any, Any]:
        """Return the rows that both have: in the chunk, among this one's and among the other's."""
        every = slice(None)
        if self._rows is None:
            return (every,) * 3 if other._rows is None else (other._rows, other._rows, every)
        if other._rows is None:
            return self._rows, every, self._rows
        return np.intersect1d(self._rows, other._rows, assume_unique=True, return_indices=True)

    @staticmethod
    def product(
        lefts: Sequence["Band"], weights: Sequence[Array], rights: Sequence["Band"]
    ) -> Array:
        """Return X'WZ for two smooths, given chunk by chunk, with one vector of weights."""
        first, second, same = lefts[0]._table, rights[0]._table, lefts[0] is rights[0]
        sums = None
        for left, w, right in zip(lefts, weights, rights, strict=True):
            for by in (left._by, right._by):
                w = w if by is None else w * by
            rows, i, j = left._meet(right)
            if len(w := np.ascontiguousarray(w[rows])):
                if sums is None:
                    sums = np.zeros((len(first), 1 if same else len(second), 4, 4))
                places = left._pieces[i], left._offsets[i], right._pieces[j], right._offsets[j]
                _add_pairs(*places, w, sums, int(not same))
        if sums is None:
            return np.zeros((first.shape[2], second.shape[2]))
        halfway = sums[:, 0] @ second if same else np.tensordot(sums, second, ((1, 3), (0, 1)))
        return np.tensordot(first, halfway, ((0, 1), (0, 1)))
