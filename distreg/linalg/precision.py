"""One sparse precision matrix by itself: its log determinant, its variances, and draws from it."""

import numpy as np
from scipy import sparse

from distreg.arrays import Array, Indices
from distreg.errors import DataError
from distreg.linalg.pattern import MAX_FACTOR_ENTRIES, lay_out
from distreg.linalg.sparse import eliminate, invert_on_pattern, solve_lower, solve_upper
from distreg.linalg.symmetric import Layout


def lower_triangle(matrix: Array | sparse.sparray) -> tuple[Indices, Array]:
    """Return the places of the entries below the diagonal, as two rows, and their values."""
    below = sparse.csc_array(sparse.tril(sparse.coo_array(matrix), -1)).tocoo()
    return np.array(below.coords, np.int64), below.data


class SparsePrecision:
    """Matrices of one `size` that have entries at some `pairs` of places, and on the diagonal."""

    def __init__(self, size: int, pairs: Indices) -> None:
        if (pattern := lay_out(pairs, size, 0, MAX_FACTOR_ENTRIES)) is None:
            raise DataError(
                f"its {size:,} levels are linked so densely that solving for them needs more than "
                f"{MAX_FACTOR_ENTRIES:,} numbers."
            )
        self._layout = Layout(size, size, pattern._replace(head=size))
        self._positions = self._layout.position(*pairs)

    def factor(self, diagonal: Array, entries: Array) -> "SparseRoot":
        """Factor the matrix that has these values."""
        layout, pattern = self._layout, self._layout.pattern
        values = np.zeros((1, len(pattern.rows)))
        values[0, layout.diagonal], values[0, self._positions] = diagonal, entries
        eliminate(pattern.starts, pattern.rows, values, layout.size, np.zeros((1, 0, 0)))
        return SparseRoot(layout, values)


class SparseRoot:
    """The Cholesky factor L of a precision Q. Its results are NaN unless Q is positive definite."""

    def __init__(self, layout: Layout, values: Array) -> None:
        self._pattern, self._values = layout.pattern, values

    @property
    def pivots(self) -> Array:
        """The precision of each unknown, given those that are eliminated after it."""
        return self._values[0, self._pattern.starts[:-1]][self._pattern.rank] ** 2

    @property
    def log_determinant(self) -> float:
        """Of Q."""
        return float(np.log(self.pivots).sum())

    def variances(self) -> Array:
        """Return the diagonal of Q^-1."""
        starts, rows, _, rank, _ = self._pattern
        return invert_on_pattern(starts, rows, self._values[0])[starts[:-1]][rank]

    def unwhiten(self, z: Array) -> Array:
        """Turn standard normals, (size, draws), into draws that have the precision Q."""
        x = np.array(z, order="C")[None]
        solve_upper(*self._pattern.of_head, self._values, x)
        return x[0, self._pattern.rank]

    def solve(self, x: Array) -> Array:
        """Return Q^-1 times the columns of `x`."""
        x = np.array(x[self._pattern.order], order="C")[None]
        solve_lower(*self._pattern.of_head, self._values, x)
        return self.unwhiten(x[0])
