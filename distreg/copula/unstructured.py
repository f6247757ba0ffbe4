"""A free correlation for each pair of a few visits, or of a few responses.

A point's time is the number of its visit. Series that have the same visits share a *pattern*, and
each pattern's matrix is factored once. It keeps its full size, with the identity in the place of
the visits that it lacks.
"""

# Correlation and Whitening document the methods.
# ruff: noqa: D102

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.copula.contract import (
    Arrangement,
    Correlation,
    Score,
    Whitening,
    chain_rule,
    correlation_link,
    namespace,
)
from distreg.families import Link
from distreg.kernels.compiling import compiled


@cache
def _pairs(count: int) -> tuple[Indices, Array]:
    """Return each pair's flat place below the diagonal, and the matrix that puts it there."""
    places = np.array([j * count + i for i, j in itertools.combinations(range(count), 2)])
    return places, np.eye(count * count)[places]


@dataclass(frozen=True)
class Unstructured(Correlation):
    """Any correlation matrix of the visits with these `levels`.

    u holds the partial correlation of each pair given the visits before both (a C-vine;
    Lewandowski, Kurowicka and Joe 2009). Those give the Cholesky factor directly.
    """

    levels: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"cor({a}, {b})" for a, b in itertools.combinations(self.levels, 2))

    @property
    def links(self) -> Sequence[Link]:
        return [correlation_link()] if len(self.levels) == 2 else ()

    def matrix(self, u: Any) -> Any:
        """Return R (arrays or variables)."""
        xp, count = namespace(u), len(self.levels)
        below = (u @ _pairs(count)[1]).reshape((*u.shape[:-1], count, count))
        # The sd of a visit that is left, given those before each column.
        left = xp.exp(-xp.log(xp.cosh(below)) @ np.triu(np.ones((count, count)), 1))
        root = (xp.tanh(below) + np.eye(count)) * left
        return root @ root.mT

    def reported(self, u: Any) -> Any:
        count = len(self.levels)
        return self.matrix(u).reshape((*u.shape[:-1], count * count))[..., _pairs(count)[0]]

    def at(self, points: Arrangement) -> Whitening:
        return _Patterns(self, points)


@compiled
def _inverse_roots(matrices: Array, present: Mask) -> Array:
    """Return the inverse of each pattern's Cholesky factor, which is zero at absent visits.

    Where a matrix is singular to rounding, that is not finite.
    """
    size = present.shape[1]
    result = np.zeros((len(matrices), len(present), size, size))
    along = np.empty(size)
    for c in range(len(matrices)):
        for p in range(len(present)):
            inverse = result[c, p]
            for i in np.flatnonzero(present[p]):
                # Regress visit i on the innovations of those before it.
                left = 1.0
                for j in range(i):
                    along[j] = 0.0
                    for m in range(j + 1):
                        along[j] += inverse[j, m] * matrices[c, m, i]
                    left -= along[j] ** 2
                inverse[i, i] = 1 / np.sqrt(left)
                for j in range(i):
                    for m in range(j + 1):
                        inverse[i, m] -= along[j] * inverse[j, m] * inverse[i, i]
    return result


@compiled
def _times(matrices: Array, patterns: Indices, starts: Indices, visits: Indices, x: Array) -> Array:
    """Multiply each series of `x`, (chains, points, columns), by its pattern's matrix."""
    result = np.zeros(x.shape)
    for c in range(len(x)):
        for s in range(len(patterns)):
            matrix = matrices[c, patterns[s]]
            for i in range(starts[s], starts[s + 1]):
                for k in range(x.shape[2]):
                    total = 0.0
                    for j in range(starts[s], starts[s + 1]):
                        total += matrix[visits[i], visits[j]] * x[c, j, k]
                    result[c, i, k] = total
    return result


class _Patterns(Whitening):
    """An unstructured correlation at some points."""

    def __init__(self, correlation: Unstructured, points: Arrangement) -> None:
        self._correlation, self._points = correlation, points
        self._size, self._visits = len(correlation.levels), points.time.astype(np.int64)
        self._present, self._patterns = self._find(np.ones(len(points), bool))
        self._counts = np.bincount(self._patterns).astype(float)
        self._places = self._patterns[points.series] * self._size + self._visits

    def _find(self, seen: Mask) -> tuple[Mask, Indices]:
        """Return the visits that each pattern has, and the pattern of each series."""
        keys = np.add.reduceat(seen * 2**self._visits, self._points.starts[:-1])
        distinct, patterns = np.unique(keys, return_inverse=True)
        return (distinct[:, None] >> np.arange(self._size)) % 2 == 1, patterns

    def _times(self, matrices: Array, x: Array, patterns: Indices | None = None) -> Array:
        patterns = self._patterns if patterns is None else patterns
        matrices, x = np.ascontiguousarray(matrices), np.ascontiguousarray(x)
        return _times(matrices, patterns, self._points.starts, self._visits, x)

    def _factored(self, u: Array) -> tuple[Array, Array]:
        """Return `_inverse_roots`, and the sd of each point's innovation."""
        inverse = _inverse_roots(self._correlation.matrix(u), self._present)
        return inverse, 1 / np.linalg.diagonal(inverse).reshape(len(u), -1).take(self._places, 1)

    def whiten(self, u: Array, x: Array) -> tuple[Array, Array]:
        inverse, sd = self._factored(u)
        return self._times(inverse, x), sd

    def colour(self, u: Array, innovations: Array) -> Array:
        # With R = LL', L is R times the transpose of its inverse.
        roots = self._correlation.matrix(u)[:, None] @ self._factored(u)[0].mT
        return self._times(roots, innovations[:, :, None])[:, :, 0]

    def score(self, u: Array, z: Array, in_u: bool) -> Score:
        inverse, sd = self._factored(u)
        e = self._times(inverse, z[:, :, None])
        solved = self._times(inverse.mT, e)[:, :, 0]
        if not in_u:
            return Score(e[:, :, 0], sd, solved, None)
        # The derivative in R is half the sum over series of (R⁻¹z)(R⁻¹z)' - R⁻¹.
        wide = np.zeros((len(u), len(self._patterns), self._size))
        wide.reshape(len(u), -1)[:, self._points.series * self._size + self._visits] = solved
        stacked = (inverse * np.sqrt(self._counts)[:, None, None]).reshape(len(u), -1, self._size)
        in_matrix = (wide.mT @ wide - stacked.mT @ stacked) / 2
        slope = chain_rule(lambda u: [self._correlation.matrix(u)], u, [in_matrix])
        return Score(e[:, :, 0], sd, solved, slope)

    def conditional(self, u: Array, z: Array, seen: Mask) -> tuple[Array, Array]:
        (present, patterns), matrix = self._find(seen), self._correlation.matrix(u)[:, None]
        inverse = _inverse_roots(matrix[:, 0], present)
        precision = inverse.mT @ inverse
        diagonal = np.where(present, np.linalg.diagonal(precision), 1.0)
        left_out = np.eye(self._size) - precision / diagonal[..., None]
        weights = np.where(present[:, :, None], left_out, matrix @ precision)
        variances = np.where(present, 1 / diagonal, 1 - np.vecdot(weights, matrix))
        mean = self._times(weights, np.where(seen, z, 0.0)[:, :, None], patterns)[:, :, 0]
        return mean, np.sqrt(variances[:, patterns[self._points.series], self._visits].clip(min=0))
