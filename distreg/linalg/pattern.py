"""Where the Cholesky factor of group effects has entries, in an order that keeps them few."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from distreg.arrays import Indices
from distreg.linalg.sparse import visit_fill

# Below this size, LAPACK's speed does not repay the copying.
_SMALLEST_SQUARE = 64
_LAPACK_SPEED = 40  # in multiples of the sparse loop's
# A level that meets more than this times the root of all is eliminated last, as in AMD.
_HUB = 10
# Other orders are tried if the fill passes this many entries, and kept if they need this share.
_NEGLIGIBLE_FILL, _WORTH_REORDERING = 1000, 0.9


class Pattern(NamedTuple):
    """A lower triangle by columns, as `distreg.linalg.sparse` takes it.

    Attributes
    ----------
    starts, rows : array of int
    order, rank : array of int, or slice
        The effect of each column, and the column of each effect.
    head : int
        How many columns are factored as sparse. Crossed factors fill the others so much that they
        are factored with the dense coefficients.
    """

    starts: Indices = np.zeros(1, np.int64)
    rows: Indices = np.zeros(0, np.int64)
    order: Indices | slice = slice(0)
    rank: Indices | slice = slice(0)
    head: int = 0

    @property
    def of_head(self) -> tuple[Indices, Indices]:
        """The starts and rows of the head alone."""
        return self.starts[: self.head + 1], self.rows


def _orders(graph: sparse.csr_array, leading: int) -> Iterator[Indices]:
    """Yield orders for popular and rare levels, and for levels that meet only their neighbours."""
    degrees, size = np.diff(graph.indptr).astype(np.int64), graph.shape[0]
    yield np.argsort(np.where(np.arange(size) < leading, 0, degrees), kind="stable")
    hubs = degrees > _HUB * np.sqrt(size)
    others = np.flatnonzero(~hubs)
    places = np.full(size, size)
    places[others[reverse_cuthill_mckee(graph[others][:, others], True)]] = np.arange(len(others))
    yield np.argsort(np.where(np.arange(size) < leading, 0, places), kind="stable")


def _fill(graph: sparse.csr_array, cursor: Indices, rows: Indices, limit: int) -> int:
    lower = sparse.tril(graph, format="csr")
    lower.sort_indices()
    given = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
    return visit_fill(*given, *np.zeros((2, len(cursor)), np.int64), cursor, rows, limit)


def _head(counts: Indices) -> int:
    """Return the number of sparse columns at which a factorisation takes least time."""
    left = np.arange(len(counts), -1.0, -1)
    costs = np.cumsum(np.append(0, counts) ** 2.0) / 2 + left**3 / (6 * _LAPACK_SPEED) + left**2
    head = int(costs.argmin())
    return head if left[head] >= _SMALLEST_SQUARE else len(counts)


def lay_out(entries: Indices, size: int, leading: int, limit: int) -> Pattern | None:
    """Return the pattern of a factor, or None if it has more than `limit` entries.

    `entries` are two rows of places in the matrix. The `leading` effects are eliminated first.
    """
    at, to = np.hstack([entries, entries[::-1], np.tile(np.arange(size), (2, 1))])
    graph = sparse.csr_array((np.ones(len(at), bool), (at, to)), shape=(size, size))
    counts, nowhere = np.zeros(size, np.int64), Pattern().rows
    total, best = _fill(graph, counts, nowhere, limit), graph
    order: Indices | slice = slice(size)
    rank = order
    much_fill = total > graph.nnz + _NEGLIGIBLE_FILL
    other_orders = list(_orders(graph, leading)) if much_fill else []
    for other in other_orders:
        fewer, shuffled = np.zeros(size, np.int64), graph[other][:, other]
        enough = limit if total > limit else int(_WORTH_REORDERING * total)
        if (count := _fill(shuffled, fewer, nowhere, enough)) <= enough:
            total, best, counts, order, rank = count, shuffled, fewer, other, np.argsort(other)
    if total > limit:
        return None
    starts, rows = np.append(0, np.cumsum(counts)), np.empty(total, np.int64)
    _fill(best, starts[:-1].copy(), rows, total)
    return Pattern(starts, rows, order, rank, _head(counts))
