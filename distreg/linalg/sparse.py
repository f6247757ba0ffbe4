"""Compiled loops for sparse symmetric matrices and their Cholesky factors.

A lower triangle is stored by columns, diagonal first: the rows of column j are
``rows[starts[j]:starts[j + 1]]``. Values and right-hand sides have a leading axis of chains.
"""

from typing import Any

import numpy as np

from distreg.kernels.compiling import compiled


@compiled
def visit_fill(
    starts: Any, columns: Any, parent: Any, seen: Any, cursor: Any, rows: Any, limit: int
) -> int:
    """Walk the entries of the factor of a lower triangle that is given by rows.

    Advances `cursor` for the column of each entry, and records its row if `rows` has room.
    Returns their number, giving up past `limit`.
    """
    count = 0
    for i in range(len(parent)):
        parent[i] = seen[i] = -1
    for i in range(len(parent)):
        for at in range(starts[i + 1] - 1, starts[i] - 1, -1):
            j = columns[at]
            while seen[j] != i:
                seen[j] = i
                if len(rows):
                    rows[cursor[j]] = i
                cursor[j] += 1
                count += 1
                if j < i:
                    if parent[j] < 0:
                        parent[j] = i
                    j = parent[j]
        if count > limit:
            break
    return count


@compiled
def eliminate(starts: Any, rows: Any, values: Any, head: int, square: Any) -> None:
    """Factor the first `head` columns in place.

    What is left of the other columns is added to the upper triangle of `square`.
    """
    for c in range(len(values)):
        x = values[c]
        for k in range(head, len(starts) - 1):
            into = square[c, k - head]
            for a in range(starts[k], starts[k + 1]):
                into[np.uint64(rows[a] - head)] += x[a]
        for j in range(head):
            first, end = starts[j], starts[j + 1]
            pivot = np.sqrt(x[first])
            for a in range(first, end):
                x[a] /= pivot
            for a in range(first + 1, end):
                k, entry = rows[a], x[a]
                if k >= head:
                    into = square[c, k - head]
                    for b in range(a, end):
                        into[np.uint64(rows[b] - head)] -= entry * x[b]
                    continue
                at = starts[k]
                for b in range(a, end):
                    while rows[at] != rows[b]:
                        at += 1
                    x[at] -= entry * x[b]


@compiled
def solve_lower(starts: Any, rows: Any, values: Any, x: Any) -> None:
    """Overwrite `x`, of shape (chains, size, columns), with the inverse of the factor times it.

    Past the columns that `starts` gives, the factor is the identity.
    """
    for c in range(len(x)):
        for j in range(len(starts) - 1):
            inverse = 1 / values[c, starts[j]]
            for m in range(x.shape[2]):
                x[c, j, m] *= inverse
            for a in range(starts[j] + 1, starts[j + 1]):
                i, entry = rows[a], values[c, a]
                for m in range(x.shape[2]):
                    x[c, i, m] -= entry * x[c, j, m]


@compiled
def solve_upper(starts: Any, rows: Any, values: Any, x: Any) -> None:
    """As `solve_lower`, for the transposed factor."""
    for c in range(len(x)):
        for j in range(len(starts) - 2, -1, -1):
            for a in range(starts[j] + 1, starts[j + 1]):
                i, entry = rows[a], values[c, a]
                for m in range(x.shape[2]):
                    x[c, j, m] -= entry * x[c, i, m]
            for m in range(x.shape[2]):
                x[c, j, m] /= values[c, starts[j]]


@compiled
def add_product(starts: Any, rows: Any, values: Any, x: Any, out: Any) -> None:
    """Add the symmetric matrix times `x` to `out`; one matrix may serve all chains."""
    for c in range(len(x)):
        own, vector, into = values[c % len(values)], x[c], out[c]
        for j in range(len(starts) - 1):
            total = own[starts[j]] * vector[j]
            for a in range(starts[j] + 1, starts[j + 1]):
                # Most entries of crossed factors are only room for the fill.
                if own[a] != 0:
                    total += own[a] * vector[rows[a]]
                    into[rows[a]] += own[a] * vector[j]
            into[j] += total
