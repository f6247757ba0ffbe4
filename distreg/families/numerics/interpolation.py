"""Polynomials that stand in for costly smooth functions of a few variables.

Each passes through the function's values on a grid of Chebyshev points. Its coefficients in
Chebyshev polynomials then fall geometrically, and its error is about the size of the last ones
(Trefethen, 2013, Approximation Theory and Approximation Practice).
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from distreg.arrays import Array, Indices
from distreg.kernels.compiling import compiled
from distreg.kernels.functions import flat_call

# Points are taken in blocks whose powers and partial sums are about this many numbers.
_BLOCK_ENTRIES = 2**18
# A cell with fewer points than this does not repay the calls that evaluate its polynomial.
_FEWEST_POINTS = 32
# Cells are numbered within so many of zero along each axis. Points beyond are evaluated exactly.
_MOST_CELLS = 1000
# A cell's polynomial takes a few kilobytes.
_KEPT_CELLS = 4096
# A square has so many tiles along each side, and each a polynomial of this total degree. With 32,
# the tail of Student's t would miss its 1e-10. They take 660 kB, of which a fit visits little.
_TILES, _TILE_DEGREE = 48, 5


def _along_each_axis(matrix: Callable[[int], Array], array: Array) -> Array:
    for size in array.shape:
        array = np.tensordot(array, matrix(size), (0, 1))
    return array


@functools.cache
def _values_to_chebyshev(size: int) -> Any:
    return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(size), size - 1))


@functools.cache
def _chebyshev_to_powers(size: int) -> Array:
    columns = [chebyshev.cheb2poly(unit) for unit in np.eye(size)]
    return np.column_stack([np.pad(x, (0, size - len(x))) for x in columns])


def expansion(function: Callable[..., Array], sizes: Sequence[int]) -> Array:
    """Return the Chebyshev coefficients of a function on [-1, 1]^d, `sizes` of them by axis."""
    grid = np.meshgrid(*map(chebyshev.chebpts1, sizes), indexing="ij")
    return _along_each_axis(_values_to_chebyshev, function(*grid))


def _powers(x: Array, out: Array) -> Array:
    """Fill the rows of `out` with 1, x, x^2 and so on."""
    out[0] = 1
    for lower, higher in itertools.pairwise(out):
        np.multiply(lower, x, out=higher)
    return out


class Polynomial:
    """The function of arrays in [-1, 1] that has the Chebyshev coefficients of an `expansion`."""

    def __init__(self, coefficients: Array) -> None:
        self._powers = np.ascontiguousarray(_along_each_axis(_chebyshev_to_powers, coefficients))

    def __call__(self, *variables: Array) -> Array:
        """Evaluate it, at arrays that broadcast."""
        *others, last = (x.ravel() for x in np.broadcast_arrays(*variables))
        *sizes, count = self._powers.shape
        table, result = self._powers.reshape(-1, count), np.empty(len(last))
        # The blocks share their memory, since to get fresh pages costs more than the arithmetic.
        height = len(table) + max(self._powers.shape)
        step = _BLOCK_ENTRIES // height
        memory = np.empty(height * min(step, len(last)))
        for start in range(0, len(last), step):
            block = slice(start, start + step)
            rows = memory[: height * len(last[block])].reshape(height, -1)
            total, spare = rows[: len(table)], rows[len(table) :]
            # One matrix product sums over the last variable's powers, which is most of the work.
            np.matmul(table, _powers(last[block], spare[:count]), out=total)
            for x, size in zip(others[::-1], sizes[::-1], strict=True):
                terms = total.reshape(-1, size, total.shape[1])
                total = np.einsum("ijn,jn->in", terms, _powers(x[block], spare[:size]))
            result[block] = total[0]
        return result.reshape(np.broadcast(*variables).shape)


class Tiled:
    """A smooth function on [-1, 1]^2, as a short polynomial on each of many small tiles.

    A value takes 21 terms, where one polynomial for the whole square may need hundreds. Outside the
    square it is NaN.
    """

    def __init__(self, function: Callable[[Array, Array], Array]) -> None:
        size = _TILE_DEGREE + 1
        points = (2 * np.arange(_TILES)[:, None] + 1 + chebyshev.chebpts1(size)) / _TILES - 1
        values = function(points[:, None, :, None], points[None, :, None, :])
        coefficients = _values_to_chebyshev(size) @ values @ _values_to_chebyshev(size).T
        coefficients[..., np.indices((size, size)).sum(axis=0) > _TILE_DEGREE] = 0
        powers = _chebyshev_to_powers(size) @ coefficients @ _chebyshev_to_powers(size).T
        self._table = powers.reshape(_TILES**2, size**2)

    def __call__(self, x: Array, y: Array) -> Array:
        """Evaluate it, at arrays that broadcast."""
        return flat_call(lambda *flat: [_look_up(self._table, *flat)], x, y)[0]


@compiled
def _look_up(table: Array, x: Array, y: Array) -> Array:
    """Evaluate each point's polynomial, in coordinates that run from -1 to 1 over its tile."""
    # Apart from the look-up, this loop can take several points at once.
    tiles, u, v = np.empty(len(x), np.uint32), np.empty(len(x)), np.empty(len(x))
    for n in range(len(x)):
        inside = (abs(x[n]) <= 1) & (abs(y[n]) <= 1)
        across = (x[n] + 1) * (_TILES / 2) if inside else 0.0
        up = (y[n] + 1) * (_TILES / 2) if inside else 0.0
        i, j = min(np.floor(across), _TILES - 1.0), min(np.floor(up), _TILES - 1.0)
        tiles[n] = i * _TILES + j
        u[n], v[n] = 2 * (across - i) - 1 if inside else np.nan, 2 * (up - j) - 1
    result = np.empty(len(x))
    for n in range(len(x)):
        total = 0.0
        for k in range(_TILE_DEGREE, -1, -1):
            first = k * (_TILE_DEGREE + 1)
            inner = table[tiles[n], first + _TILE_DEGREE - k]
            for power in range(_TILE_DEGREE - k - 1, -1, -1):
                inner = inner * v[n] + table[tiles[n], first + power]
            total = total * u[n] + inner
        result[n] = total
    return result


class Piecewise:
    """A costly function, with a polynomial in its place in each cell of a fixed lattice.

    A cell's polynomial is made when it is first needed. Unless its last coefficients are within
    the tolerance, the function itself serves there. So a result never depends by more than that on
    the other points that come with it.

    Parameters
    ----------
    function : callable
        Of flat arrays, elementwise.
    widths : sequence of float
        Of a cell, along each variable.
    sizes : sequence of int
        The number of Chebyshev points along each.
    tolerance : float
        The absolute error to allow.
    """

    def __init__(
        self,
        function: Callable[..., Array],
        widths: Sequence[float],
        sizes: Sequence[int],
        tolerance: float,
    ) -> None:
        self._function, self._widths = function, widths
        self._sizes, self._tolerance = sizes, tolerance
        self._polynomial = functools.lru_cache(_KEPT_CELLS)(self._fit)

    def _fit(self, *corner: float) -> Polynomial | None:
        def within_cell(*x: Array) -> Array:
            axes = zip(x, corner, self._widths, strict=True)
            points = (width * (at + (own.ravel() + 1) / 2) for own, at, width in axes)
            return self._function(*points).reshape(x[0].shape)

        coefficients = expansion(within_cell, self._sizes)
        # Each axis drops the last degrees whose coefficients add up to its share of half the
        # tolerance. If it can drop any, the degrees beyond the grid's are within the other half.
        share, kept = self._tolerance / 2 / len(corner), []
        for axis, size in enumerate(self._sizes):
            by_degree = np.abs(np.moveaxis(coefficients, axis, 0)).reshape(size, -1).sum(1)
            needed = np.count_nonzero(~(by_degree[::-1].cumsum() < share))
            if needed == size:
                return None
            kept.append(slice(max(needed, 2)))
        return Polynomial(coefficients[tuple(kept)])

    def __call__(self, *variables: Array) -> Array:
        """Evaluate it, at arrays that broadcast."""
        points = [x.ravel() for x in np.broadcast_arrays(*variables)]
        result, exact = np.empty(len(points[0])), np.full(len(points[0]), True)
        if len(result) > math.prod(self._sizes):
            places = [x / width for x, width in zip(points, self._widths, strict=True)]
            for corner, members in _cells(places):
                if polynomial := self._polynomial(*corner):
                    pairs = zip(places, corner, strict=True)
                    result[members] = polynomial(*(2 * (x[members] - at) - 1 for x, at in pairs))
                    exact[members] = False
        if exact.any():
            result[exact] = self._function(*(x[exact] for x in points))
        return result.reshape(np.broadcast(*variables).shape)


def _cells(places: list[Array]) -> Iterator[tuple[Array, Indices]]:
    """Yield the lowest corner of each unit cell that has enough points, and their positions."""
    numbers = np.zeros(len(places[0]))
    for x in places:
        corners = np.floor(x)
        corners[~(np.abs(corners) < _MOST_CELLS)] = _MOST_CELLS
        corners -= corners.min()
        numbers *= corners.max() + 1
        numbers += corners
    # NumPy sorts small integers in linear time.
    numbers = numbers.astype(np.min_scalar_type(int(numbers.max())))
    order = np.argsort(numbers, kind="stable")
    ordered = numbers[order]
    for members in np.split(order, 1 + np.flatnonzero(ordered[1:] != ordered[:-1])):
        corner = np.floor([x[members[0]] for x in places])
        if len(members) >= _FEWEST_POINTS and np.abs(corner).max() < _MOST_CELLS:
            yield corner, members
