"""Weighted rows of numbers, and their moments and quantiles, wherever the rows are.

All that a model learns from numbers comes through here, so it does not depend on how the rows are
ordered or split, nor on whether a row is repeated or weighted.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distreg.arrays import Array
from distreg.data.pieces import Pieces

MOST_POINTS = 20_000  # that are ever brought together
GOLDEN = (5**0.5 - 1) / 2  # a stride that cannot fall in step with a grid
_BUCKET_ROWS, _MOST_BUCKETS = 500_000, 64


def chunks(rows: int, width: int) -> list[slice]:
    """Cut `rows` rows of `width` numbers into pieces that stay in the processor's cache."""
    step = max(2**16 // max(width, 1), 2 * width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def join_roots(*roots: Array) -> Array:
    """Return the triangle whose columns have the inner products of these matrices, stacked.

    Unlike a Gram matrix, such a *root* keeps the small directions of skewed data.
    """
    root = np.linalg.qr(np.vstack(roots), mode="r")
    missing = root.shape[1] - len(root)
    return np.pad(root, ((0, missing), (0, 0))) if missing else root


@dataclass(frozen=True, eq=False)
class Weighted:
    """Rows of shape (n, d), and the weight of each, which is positive."""

    x: Array
    weights: Array

    @classmethod
    def of(cls, x: Array, weights: Array | None = None) -> "Weighted":
        """Take a vector as one column, and no weights as weights of 1."""
        x = x[:, None] if x.ndim == 1 else x
        return cls(x, np.broadcast_to(1.0, len(x)) if weights is None else weights)

    def take(self, rows: Any) -> "Weighted":
        """Return some of the rows."""
        return Weighted(self.x[rows], self.weights[rows])


class Points:
    """Weighted rows in pieces. The functions that its methods take map rows to rows."""

    def __init__(self, pieces: Pieces[Weighted]) -> None:
        self.pieces = pieces

    @staticmethod
    def of(x: ArrayLike, weights: Array | None = None) -> "Points":
        """Return the points of an array."""
        return Points(Pieces([Weighted.of(np.asarray(x, float), weights)]))

    def mapped(self, function: Callable[[Array], Array]) -> "Points":
        """Return a function of the rows, with the same weights."""
        return Points(self.pieces.map(lambda own: Weighted.of(function(own.x), own.weights)))

    def where(self, function: Callable[[Array], Any]) -> "Points":
        """Return the rows that a function marks."""
        return Points(self.pieces.map(lambda own: own.take(function(own.x))))

    def reweighted(self, function: Callable[[Array], Array]) -> "Points":
        """Multiply each row's weight by a function of it."""

        def reweigh(own: Weighted) -> Weighted:
            factors = [function(own.x[rows]) for rows in chunks(*own.x.shape)]
            return Weighted(own.x, own.weights * np.concatenate(factors))

        return Points(self.pieces.map(reweigh))

    @cached_property
    def _sizes(self) -> Array:
        """The rows and the total weight of each piece."""
        return np.array(self.pieces.gather(lambda own: (len(own.x), own.weights.sum())))

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self._sizes[:, 0].sum())

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self._sizes[:, 1].sum())

    @cached_property
    def extent(self) -> Array:
        """The least and the greatest value of each column, of shape (2, d)."""
        return self.pieces.reduce(
            lambda own: np.array([own.x.min(0, initial=np.inf), own.x.max(0, initial=-np.inf)]),
            lambda a, b: np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])]),
        )

    def average(self, function: Callable[[Array], Array] = operator.pos) -> Array:
        """Return the weighted mean of the rows, or of a function of them."""

        def total(own: Weighted) -> Any:
            return sum(own.weights[rows] @ function(own.x[rows]) for rows in chunks(*own.x.shape))

        return self.pieces.reduce(total) / self.total

    def root(self, function: Callable[[Array], Array], width: int) -> Array:
        """Return the root of the weighted mean products of a function's `width` columns."""

        def own_root(own: Weighted) -> Array:
            root = np.zeros((0, width))
            for rows in chunks(len(own.x), width):
                root = join_roots(root, np.sqrt(own.weights[rows, None]) * function(own.x[rows]))
            return root

        return self.pieces.reduce(own_root, join_roots) / np.sqrt(self.total)

    def gathered(self) -> Weighted:
        """Return all the rows, which must be few."""
        return _stacked(*self.pieces.gather(lambda own: own))

    def tally(self) -> "Tally":
        """Return the distinct rows. Between workers they move in buckets of bounded size."""
        pieces = self.pieces.map(_tallied).kept()
        if len(pieces) == 1:
            return Tally(pieces)
        step = max(_BUCKET_ROWS // 500, 1)
        marks = np.sort(np.concatenate(pieces.gather(lambda own: own.x[step::step, 0].copy())))
        every = max(_BUCKET_ROWS // step, len(marks) // _MOST_BUCKETS)
        cuts = [None, *np.unique(marks[every::every]), None]
        selections = [partial(_between, low=low, high=high) for low, high in pairwise(cuts)]
        return Tally(pieces.regroup(selections, lambda *some: _tallied(_stacked(*some))).kept())


def _stacked(*some: Weighted) -> Weighted:
    return Weighted(np.vstack([own.x for own in some]), np.hstack([own.weights for own in some]))


def _between(own: Weighted, low: float | None, high: float | None) -> Weighted:
    return own.take(
        slice(*(at if at is None else own.x[:, 0].searchsorted(at) for at in (low, high)))
    )


def _tallied(own: Weighted) -> Weighted:
    x, weights = own.x, own.weights
    if not len(x):
        return own
    if x.shape[1] == 1 and weights.min() == weights.max():
        x = np.sort(x[:, 0])[:, None]  # several times faster than finding the order
    else:
        order = np.lexsort(x.T[::-1]) if x.shape[1] > 1 else np.argsort(x[:, 0])
        x, weights = x[order], weights[order]
    if (changes := (x[1:] != x[:-1]).any(axis=1)).all():
        return Weighted(x, weights)
    firsts = np.flatnonzero(np.append(True, changes))
    return Weighted(x[firsts], np.add.reduceat(weights, firsts))


class Tally(Points):
    """Distinct rows, in lexical order through all pieces, each with the weight of its copies."""

    def tally(self) -> "Tally":  # noqa: D102
        return self

    def _at(self, ranks: NDArray[np.intp]) -> Weighted:
        """Return the rows of these rising ranks, each with the weight of all rows up to it."""

        def pick(own: Weighted, first: int, before: float) -> Weighted:
            some = ranks[(first <= ranks) & (ranks < first + len(own.x))] - int(first)
            return Weighted(own.x[some], before + own.weights.cumsum()[some])

        return _stacked(*self.pieces.gather(pick, *self._before.T))

    @property
    def _before(self) -> Array:
        return self._sizes.cumsum(axis=0) - self._sizes

    def _ranks(self, masses: Array) -> NDArray[np.intp]:
        """Return the first row at which the weight so far reaches each mass."""
        below = self.pieces.gather(
            lambda own, before: own.weights.cumsum().searchsorted(masses - before),
            self._before[:, 1],
        )
        return np.minimum(np.sum(below, axis=0), self.count - 1)

    def medians(self) -> Array:
        """Return the lower and the upper median of the first column, which are values of it."""
        # The margin settles a tie in the same way however the weights were added up.
        return self._at(self._ranks(self.total * (0.5 + np.array([-1e-11, 1e-11])))).x[:, 0]

    def quantiles(self, probabilities: Array) -> Array:
        """Return R's default quantiles, as if each value were repeated by its weight.

        The probabilities must rise.
        """
        one_row = self.pieces.reduce(lambda own: own.weights.min(initial=1.0), min)
        masses = probabilities * (self.total - one_row)
        ranks = self._ranks(masses)
        here, following = self._at(ranks), self._at(np.minimum(ranks + 1, self.count - 1))
        share = np.clip((masses - here.weights) / one_row + 1, 0, 1)
        return here.x[:, 0] + share * (following.x - here.x)[:, 0]

    def thinned(self) -> Weighted:
        """Return the rows or, of more than `MOST_POINTS`, the ends and one from each even run."""
        if self.count <= MOST_POINTS:
            return self.gathered()
        ends = np.append(np.linspace(1, self.count - 1, MOST_POINTS - 1).astype(int), self.count)
        within = np.diff(ends, prepend=0) * (np.arange(MOST_POINTS) * GOLDEN % 1)
        weights = np.diff(self._at(ends - 1).weights, prepend=0)
        return Weighted(self._at(ends - 1 - within.astype(int)).x, weights)
