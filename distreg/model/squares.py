"""The likelihood of least squares, at a cost that is free of the number of rows.

If each row's log density is linear in its squared residual, as a gaussian one is, and the other
parameters are the same in all rows, then with case weights W the rows enter only through

    RSS(c) = y'Wy - 2 c'X'Wy + c'X'WX c.

Their log likelihood is sum(W) times that of one row whose residual is r = sqrt(RSS / sum(W)). So
the family's own density still gives it, and the chain rule through r gives its gradient.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from distreg.arrays import Array
from distreg.families import Response
from distreg.model.chunks import Chunk, Columns, Dense
from distreg.model.likelihood import Likelihood

# With fewer entries in X than this, a pass over the rows is mostly Python's overhead anyway.
_FEWEST_ENTRIES = 100_000
# Where RSS is less than this share of the sums that cancel in it, the rows are read after all. The
# rounding of the log likelihood then stays near 1e-12 for each row.
_LEAST_SHARE_LEFT = 1e-4


class _Sums(NamedTuple):
    """sum(W), y'Wy, X'Wy and X'WX, where y is the response less any offset."""

    weight: float
    squares: float
    products: Array
    gram: Array


class SquaresLikelihood(Likelihood):
    """A `Likelihood` that is evaluated from sums of squares and products, wherever it can be.

    It is for a family whose `least_squares` holds. Second derivatives still come from the rows.
    """

    @cached_property
    def _sums(self) -> _Sums | None:
        """The sums, if they suffice and are quicker than the rows."""
        response, first = self.response, self.chunks[0].columns
        qualifiers = response.censoring, response.lower_bound, response.upper_bound
        if any(x is not None for x in qualifiers):
            return None
        for chunk in self.chunks:
            if not all(map(_is_dense, chunk.columns)):
                return None
            if not all(map(_is_same_constant, chunk.columns[1:], first[1:])):
                return None
        rows, size = len(response.y), first[0].runs[0][0].values.shape[1]
        if rows * size < _FEWEST_ENTRIES or rows < size:
            return None
        by_field: Any = zip(*map(_sums_of, self.chunks), strict=True)
        return _Sums._make(map(sum, by_field))

    @cached_property
    def _one_row(self) -> Any:
        return self._family.kernel(Response(np.zeros(1)))

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """Return the log likelihood of each row of `c`, and its gradient for parameters `wrt`."""
        if (sums := self._sums) is None:
            return super().evaluate(c, wrt, gradient_only)
        location, *others = columns = self.chunks[0].columns
        place = location.runs[0][1]
        slopes = c[:, place]
        # X'WX c, by a routine that reads only half of the matrix; then X'W times the residuals.
        fitted = [blas.dsymv(1.0, sums.gram.T, x) for x in slopes]
        pull = sums.products - np.reshape(fitted, slopes.shape)
        rss = sums.squares - np.vecdot(slopes, sums.products + pull)
        if (rss <= _LEAST_SHARE_LEFT * (sums.squares + slopes**2 @ sums.gram.diagonal())).any():
            return super().evaluate(c, wrt, gradient_only)
        self.passes += 1
        residual, wrt = np.sqrt(rss / sums.weight)[:, None], self.own(wrt)
        eta = [residual, *(each.predictor(c) for each in others)]
        density, scores = self._one_row.gradient(eta, wrt)
        gradient = np.zeros(c.shape)
        for k, score in zip(wrt, scores, strict=True):
            if k:
                columns[k].add_gradient(sums.weight * score, gradient)
            else:
                gradient[:, place] = -score / residual * pull
        return sums.weight * density[:, 0], gradient


def _is_dense(columns: Columns) -> bool:
    return not columns.groups and [type(run) for run, _ in columns.runs] == [Dense]


def _is_same_constant(columns: Columns, other: Columns) -> bool:
    """Say whether a predictor has one value in all rows of two chunks."""
    (dense, _), (its, _) = columns.runs[0], other.runs[0]
    same = dense.constant and np.array_equal(dense.values, its.values)
    return same and np.ndim(columns.offset) == 0 and np.array_equal(columns.offset, other.offset)


def _sums_of(chunk: Chunk) -> _Sums:
    columns, weights = chunk.columns[0], chunk.response.weights
    ((dense, _),), y = columns.runs, chunk.response.y - columns.offset
    if weights is None and not dense.constant:
        return _Sums(chunk.size, y @ y, y @ dense.values, dense.gram)
    weights = np.ones(chunk.size) if weights is None else weights
    x = np.broadcast_to(dense.values, (chunk.size, dense.values.shape[1]))
    return _Sums(weights.sum(), weights @ y**2, (weights * y) @ x, (x.T * weights) @ x)
