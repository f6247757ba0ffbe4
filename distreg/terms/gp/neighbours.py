"""Order some places, find the neighbours of each, and condition each on those."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from distreg.arrays import Array, Indices
from distreg.kernels.compiling import compiled

# By the number of variables: the neighbours that a place needs, and up to how many places the exact
# process costs no more than that.
_NEEDS = {1: (12, 150), 2: (24, 500), 3: (30, 600)}
# Near places screen off far ones least under an infinitely smooth kernel, which needs more.
_NEEDS_IF_SMOOTH = {1: (24, 250), 2: (48, 1000), 3: (60, 1500)}
# Distances that agree to this many digits are a tie, which the order of the places settles.
_DIGITS = 9
# Each shell is this many times as large as all before it, and the inner ones give fewer neighbours.
_SHELL_GROWTH, _INNER_SHARE = 4, 3
# So many sets are factored side by side.
_TOGETHER = 32


@compiled
def _maximin(x: Any, first: int, closest: float, most: int) -> tuple[Any, Any]:
    n, d = x.shape
    order, neighbours = np.empty(n, np.int64), np.full((n, most), -1, np.int64)
    apart, squared = np.full(n, np.inf), np.empty(n)
    for rank in range(n):
        order[rank], squared[:] = first, 0.0
        for axis in range(d):
            for i in range(n):
                squared[i] += (x[i, axis] - x[first, axis]) ** 2
        # Insertion into the list of the nearest so far, which is nearest last.
        own, found = neighbours[rank], np.full(most, np.inf)
        for earlier in range(rank):
            distance, at = squared[order[earlier]] * (1 + 10.0**-_DIGITS), -1
            while at + 1 < most and distance < found[at + 1]:
                if at >= 0:
                    own[at], found[at] = own[at + 1], found[at + 1]
                at += 1
            if at >= 0:
                own[at], found[at] = earlier, squared[order[earlier]]
        furthest = 0.0
        for i in range(n):
            apart[i] = min(apart[i], squared[i])
            if apart[i] > furthest * (1 + 10.0**-_DIGITS):
                first, furthest = i, apart[i]
        if furthest <= closest**2:
            return order[: rank + 1], neighbours[: rank + 1]
    return order, neighbours


def neighbour_count(smooth: bool, d: int) -> int:
    """Return how many neighbours a place needs, in `d` variables."""
    return (_NEEDS_IF_SMOOTH if smooth else _NEEDS)[d][0]


def most_exact(smooth: bool, d: int) -> int:
    """Return the most places that are better off with all the others as neighbours."""
    return (_NEEDS_IF_SMOOTH if smooth else _NEEDS)[d][1]


def maximin(x: Array, closest: float, smooth: bool) -> tuple[Indices, Indices | None]:
    """Order places so that each is as far as it can be from all before it, the middle one first.

    Those within `closest` of an earlier one are left out. Also return each one's nearest earlier
    ones, by their ranks, after a -1 for each that it lacks; or None if it may as well have all.
    """
    n, d = x.shape
    first = np.square(x - x.mean(axis=0)).sum(axis=1).round(_DIGITS).argmin()
    order, neighbours = _maximin(np.asfortranarray(x), first, closest, neighbour_count(smooth, d))
    return order, None if n <= most_exact(smooth, d) else neighbours


class Shells:
    """Finds neighbours at all distances among places in maximin order.

    The first few of those cover the data thinly, and each later *shell* fills them in. The nearest
    places alone would all lie on one side of a gap, and too close together to show a trend.
    """

    def __init__(self, x: Array, count: int) -> None:
        self._shells: list[tuple[KDTree, int, int]] = []
        stop, wanted = len(x), count
        while stop:
            start = stop // _SHELL_GROWTH if stop > 2 * wanted else 0
            own = min(wanted, stop - start) if start else stop
            self._shells.append((KDTree(x[start:stop]), start, own))
            stop, wanted = start, count // _INNER_SHARE

    def nearest(self, x: Array) -> Indices:
        """Return the neighbours of each of some places."""
        return np.hstack(
            [start + tree.query(x, [*range(1, own + 1)])[1] for tree, start, own in self._shells]
        )


@compiled
def add_conditionals(
    sets: Any,
    places: Any,
    correlations: Any,
    variance: float,
    diagonal: Any,
    entries: Any,
    logs: Any,
) -> None:
    """Add the precision of each set's last place given its others, in each chain.

    `places` says where each pair of a set is among the `correlations` and the `entries`, row by row
    of its lower triangle. The logs of the conditional precisions are added to `logs`.
    """
    width = sets.shape[1]
    # The last axis holds the sets that are worked on together, so that the loops run in vectors.
    root, u = np.empty((width, width, _TOGETHER)), np.empty((width, _TOGETHER))
    for c in range(len(correlations)):
        for first in range(0, len(sets), _TOGETHER):
            count = min(_TOGETHER, len(sets) - first)
            for s in range(_TOGETHER):
                own, at = places[first + min(s, count - 1)], 0
                for i in range(width):
                    for j in range(i):
                        root[i, j, s] = correlations[c, own[at]] if own[at] >= 0 else 0.0
                        at += 1
                    root[i, i, s] = variance
            # Cholesky's method, with the inverse of each pivot on the diagonal.
            for i in range(width):
                for j in range(i + 1):
                    entry = root[i, j]
                    for k in range(j):
                        left, right = root[i, k], root[j, k]
                        for s in range(_TOGETHER):
                            entry[s] -= left[s] * right[s]
                    for s in range(_TOGETHER):
                        entry[s] = entry[s] * root[j, j, s] if j < i else 1 / np.sqrt(entry[s])
            for i in range(width - 1, -1, -1):
                u[i] = 1.0 if i == width - 1 else 0.0
                for k in range(i + 1, width):
                    for s in range(_TOGETHER):
                        u[i, s] -= root[k, i, s] * u[k, s]
                for s in range(_TOGETHER):
                    u[i, s] *= root[i, i, s]
            for s in range(count):
                own, at = places[first + s], 0
                logs[c] += 2 * np.log(u[width - 1, s])
                for i in range(width):
                    for j in range(i):
                        if own[at] >= 0:
                            entries[c, own[at]] += u[i, s] * u[j, s]
                        at += 1
                    if sets[first + s, i] >= 0:
                        diagonal[c, sets[first + s, i]] += u[i, s] ** 2
