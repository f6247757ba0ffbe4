"""Compiled loops for sparse symmetric matrices and their Cholesky factors.

A lower triangle is stored by columns, diagonal first: the rows of column j are
``rows[starts[j]:starts[j + 1]]``. Values and right-hand sides have a leading axis of chains.
"""

from typing import Any

import numpy as np

from distreg.kernels.compiling import compiled

# Up to so many right-hand sides are solved one after another, and more are solved side by side.
_FEW_COLUMNS = 4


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

    What is left of the other columns is added to the upper triangle of `square`. Neighbouring
    columns with the same rows, a *supernode*, update each later column together, so that most of
    the work is on runs of numbers that lie side by side.
    """
    work = np.empty(len(starts))
    for c in range(len(values)):
        x = values[c]
        for k in range(head, len(starts) - 1):
            into = square[c, k - head]
            for a in range(starts[k], starts[k + 1]):
                into[np.uint64(rows[a] - head)] += x[a]
        leader = 0
        for j in range(head):
            first, end = starts[j], starts[j + 1]
            if leader == j and end == first + 1:  # An effect that meets no other, as most do.
                x[first] /= np.sqrt(x[first])
                leader = j + 1
                continue
            own = x[first:end]
            for earlier in range(leader, j):
                source = x[starts[earlier + 1] - len(own) : starts[earlier + 1]]
                entry = source[0]
                for b in range(len(own)):
                    own[b] -= entry * source[b]
            pivot = np.sqrt(own[0])
            for b in range(len(own)):
                own[b] /= pivot
            chained = j + 1 < head and len(own) > 1 and rows[first + 1] == j + 1
            if chained and starts[j + 2] - end == len(own) - 1:
                continue
            for a in range(first + 1, end):
                below, targets, entry = x[a:end], rows[a:end], x[a]
                for b in range(len(below)):
                    work[b] = entry * below[b]
                for earlier in range(leader, j):
                    source = x[starts[earlier + 1] - len(below) : starts[earlier + 1]]
                    entry = source[0]
                    for b in range(len(source)):
                        work[b] += entry * source[b]
                k = targets[0]
                if k >= head:
                    into = square[c, k - head]
                    for b in range(len(targets)):
                        into[np.uint64(targets[b] - head)] -= work[b]
                    continue
                at = np.uint64(starts[k])
                for b in range(len(targets)):
                    while rows[at] != targets[b]:
                        at += np.uint64(1)
                    x[at] -= work[b]
            leader = j + 1


@compiled
def solve_lower(starts: Any, rows: Any, values: Any, x: Any) -> None:
    """Overwrite `x`, of shape (chains, size, columns), with the inverse of the factor times it.

    Past the columns that `starts` gives, the factor is the identity.
    """
    for c in range(len(x)):
        own, sides = values[c], x[c]
        if x.shape[2] <= _FEW_COLUMNS:
            for m in range(x.shape[2]):
                for j in range(len(starts) - 1):
                    sides[j, m] = solved = sides[j, m] / own[starts[j]]
                    for a in range(np.uint64(starts[j] + 1), np.uint64(starts[j + 1])):
                        sides[np.uint64(rows[a]), m] -= own[a] * solved
            continue
        for j in range(len(starts) - 1):
            inverse = 1 / own[starts[j]]
            for m in range(x.shape[2]):
                sides[j, m] *= inverse
            for a in range(starts[j] + 1, starts[j + 1]):
                i, entry = rows[a], own[a]
                for m in range(x.shape[2]):
                    sides[i, m] -= entry * sides[j, m]


@compiled
def solve_upper(starts: Any, rows: Any, values: Any, x: Any) -> None:
    """As `solve_lower`, for the transposed factor."""
    for c in range(len(x)):
        own, sides = values[c], x[c]
        if x.shape[2] <= _FEW_COLUMNS:
            for m in range(x.shape[2]):
                for j in range(len(starts) - 2, -1, -1):
                    left = sides[j, m]
                    for a in range(np.uint64(starts[j] + 1), np.uint64(starts[j + 1])):
                        left -= own[a] * sides[np.uint64(rows[a]), m]
                    sides[j, m] = left / own[starts[j]]
            continue
        for j in range(len(starts) - 2, -1, -1):
            for a in range(starts[j] + 1, starts[j + 1]):
                i, entry = rows[a], own[a]
                for m in range(x.shape[2]):
                    sides[j, m] -= entry * sides[i, m]
            for m in range(x.shape[2]):
                sides[j, m] /= own[starts[j]]


@compiled
def invert_on_pattern(starts: Any, rows: Any, factor: Any) -> Any:
    """Return the inverse S of LL' wherever L has an entry (Takahashi, Fagan and Chen 1973).

    From the last column to the first, S_ij = [i = j] / L_jj² - sum(S_ik L_kj) / L_jj, over k > j.
    """
    inverse = np.zeros(len(factor))
    for j in range(len(starts) - 2, -1, -1):
        first, end = starts[j], starts[j + 1]
        for a in range(first + 1, end):
            at = starts[rows[a]]
            inverse[a] -= inverse[at] * factor[a]
            for b in range(a + 1, end):
                while rows[at] != rows[b]:
                    at += 1
                inverse[a] -= inverse[at] * factor[b]
                inverse[b] -= inverse[at] * factor[a]
        total = 1 / factor[first]
        for a in range(first + 1, end):
            inverse[a] /= factor[first]
            total -= inverse[a] * factor[a]
        inverse[first] = total / factor[first]
    return inverse


@compiled
def add_entries(positions: Any, sources: Any, entries: Any, values: Any) -> None:
    """Add the `entries` at `sources` to the `values` at `positions`, in each chain."""
    for c in range(len(values)):
        into, own = values[c], entries[c]
        for a in range(len(positions)):
            into[np.uint64(positions[a])] += own[np.uint64(sources[a])]


@compiled
def add_pairs_product(pairs: Any, entries: Any, x: Any, out: Any) -> None:
    """Add to `out` the product of `x` and a symmetric matrix with `entries` at `pairs` of places.

    One matrix, or one vector, may serve all chains.
    """
    for c in range(len(out)):
        own, vector, into = entries[c % len(entries)], x[c % len(x)], out[c]
        # Pairs come in runs of one column, whose sum is kept at hand.
        j, total = np.uint64(0), 0.0
        for a in range(pairs.shape[1]):
            i = np.uint64(pairs[0, a])
            if np.uint64(pairs[1, a]) != j:
                into[j] += total
                j, total = np.uint64(pairs[1, a]), 0.0
            into[i] += own[a] * vector[j]
            total += own[a] * vector[i]
        into[j] += total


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


@compiled
def add_gathered(places: Any, values: Any, x: Any, out: Any) -> None:
    """Add Z times `x` to `out`, where row i of Z has ``values[:, i]`` at ``places[:, i]``."""
    for c in range(len(out)):
        vector, into = x[c], out[c]
        for j in range(len(places)):
            at, own = places[j], values[j]
            for i in range(len(into)):
                into[i] += own[i] * vector[at[i]]


@compiled
def add_scattered(places: Any, values: Any, x: Any, out: Any) -> None:
    """As `add_gathered`, for the transpose of Z."""
    for c in range(len(out)):
        vector, into = x[c], out[c]
        for i in range(len(vector)):
            for j in range(len(places)):
                into[places[j, i]] += values[j, i] * vector[i]
