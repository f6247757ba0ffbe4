"""Where the Cholesky factor of group effects has entries, in an order that keeps them few."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from distreg.arrays import Indices
from distreg.linalg.sparse import visit_fill

# 160 MB for each copy of the factor, of which a fit holds several for each chain.
MAX_FACTOR_ENTRIES = 20_000_000
# Below this size, LAPACK's speed does not repay the copying.
_SMALLEST_SQUARE = 64
_LAPACK_SPEED = 12  # in multiples of the sparse loop's
# A level that meets more than this times the root of all is eliminated last, as in AMD.
_HUB = 10
# Other orders are tried if the fill passes this many entries, and kept if they need this share.
_NEGLIGIBLE_FILL, _WORTH_REORDERING = 1000, 0.9
# The time of a minimum degree ordering grows faster than the number of links.
_MOST_LINKS_ORDERED = 3_000_000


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


def _minimum_degree(graph: sparse.csr_array) -> Indices:
    """Return SuperLU's multiple minimum degree ordering (Liu 1985).

    SciPy gives it only with a factorisation, so this asks for one that drops every entry.
    """
    matrix = sparse.csc_array(graph + graph.shape[0] * sparse.eye_array(graph.shape[0]))
    options = {"SymmetricMode": True}
    factor = spilu(matrix, 1.0, 1, None, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return np.argsort(factor.perm_c)


def _orders(graph: sparse.csr_array, leading: int) -> Iterator[Indices]:
    """Yield orders for popular and rare levels, for levels along a line, and for a map."""
    degrees, size = np.diff(graph.indptr).astype(np.int64), graph.shape[0]
    yield np.argsort(np.where(np.arange(size) < leading, 0, degrees), kind="stable")
    others = np.flatnonzero(degrees <= _HUB * np.sqrt(size))
    among, places = graph[others][:, others], np.full(size, size)
    if not len(others):
        return
    places[others[reverse_cuthill_mckee(among, True)]] = np.arange(len(others))
    yield np.argsort(np.where(np.arange(size) < leading, 0, places), kind="stable")
    if not leading and among.nnz <= _MOST_LINKS_ORDERED:
        places[others[_minimum_degree(among)]] = np.arange(len(others))
        yield np.argsort(places, kind="stable")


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
