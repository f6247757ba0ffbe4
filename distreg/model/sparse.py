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
def eliminate(starts: Any, rows: Any, values: Any, tail: int) -> None:
    """Factor the columns before `tail` in place; those from there on are full, and are updated."""
    for c in range(len(values)):
        x = values[c]
        for j in range(tail):
            first, end = starts[j], starts[j + 1]
            pivot = np.sqrt(x[first])
            for a in range(first, end):
                x[a] /= pivot
            for a in range(first + 1, end):
                k = rows[a]
                at = starts[k]
                for b in range(a, end):
                    if k >= tail:
                        at = starts[k] + rows[b] - k
                    while rows[at] != rows[b]:
                        at += 1
                    x[at] -= x[a] * x[b]


@compiled
def solve_lower(starts: Any, rows: Any, values: Any, x: Any) -> None:
    """Overwrite `x`, of shape (chains, size, columns), with the inverse of the factor times it."""
    for c in range(len(x)):
        for j in range(x.shape[1]):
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
        for j in range(x.shape[1] - 1, -1, -1):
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
        own = values[c % len(values)]
        for j in range(len(starts) - 1):
            out[c, j] += own[starts[j]] * x[c, j]
            for a in range(starts[j] + 1, starts[j + 1]):
                out[c, j] += own[a] * x[c, rows[a]]
                out[c, rows[a]] += own[a] * x[c, j]
