"""The columns of a smooth on some rows, held in the least space."""

# Block documents the methods.
# ruff: noqa: D102

from functools import cached_property, partial
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.bases import Smooth
from distreg.bases.functions import Piecewise
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted
from distreg.linalg.bands import Band
from distreg.terms.blocks import Block
from distreg.terms.rows import Rows

# Below either size, dense matrix products are faster than the loops over cubic pieces.
BANDED_ROWS, BANDED_CELLS = 50_000, 8_000_000
_FEW_CELLS = 2**19  # so few are evaluated once, and kept

type Place = tuple[str, int]  # a parameter, and a position among its terms


def is_banded(variables: int, size: int, rows: int, cells: int) -> bool:
    """Say whether a smooth is best held by its cubic pieces, not as columns.

    It is on `rows` rows in one place, and all smooths would have `cells` numbers as columns.
    """
    # It has up to twice as many pieces as columns, and two smooths need a table of their pairs.
    return variables == 1 and rows >= max(BANDED_ROWS, (2 * size) ** 2) and cells >= BANDED_CELLS


class SmoothBlock(Block):
    """The columns of a smooth, held as its arguments until some rows of them are wanted.

    Attributes
    ----------
    smooth : Smooth
    x : ndarray of shape (n, d)
    by : ndarray of shape (n,) or None
        What multiplies each row: numbers, or the mark of a level's rows.
    """

    def __init__(self, smooth: Smooth, x: Array, by: Any) -> None:
        self.smooth, self.x, self.by = smooth, x, by

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        """The columns."""
        if self.by is None:
            return self.smooth.evaluate(self.x)
        values, rows = np.zeros((len(self.x), self.smooth.size)), np.flatnonzero(self.by)
        values[rows] = self.smooth.evaluate(self.x[rows]) * self.by[rows, None]
        return values

    def take(self, rows: Any) -> Block:
        few = len(self.x) * self.smooth.size < _FEW_CELLS
        return super().take(rows) if few else self.part(rows)

    def points(self, weights: Array | None) -> Weighted:
        """Return the arguments of the rows that the smooth applies to, with their weights."""
        every = Weighted.of(self.x, weights)
        return every.take(self.by) if self.by is not None and self.by.dtype == bool else every

    def part(self, rows: Any) -> "SmoothBlock":
        """Return some rows, still unevaluated."""
        return SmoothBlock(self.smooth, self.x[rows], None if self.by is None else self.by[rows])

    def inputs(self) -> list[Array]:
        return [self.x] if self.by is None else [self.x, self.by]

    def probed_columns(self, many_rows: bool) -> Array:
        if not many_rows:
            return super().probed_columns(many_rows)
        return self.x if self.by is None else np.where(self.by[:, None], self.x, np.nan)

    @property
    def unevaluated_width(self) -> int:
        return self.smooth.size

    def as_band(self, rows: Any, cells: int) -> Band | None:
        smooth, functions = self.smooth, self.smooth.functions
        if not is_banded(self.x.shape[1], smooth.size, len(self.x), cells):
            return None
        assert isinstance(functions, Piecewise)
        some = self.part(rows)
        return Band(
            functions.table, lambda x: functions.locate(smooth.standardise(x)), some.x, some.by
        )


def smooth_block(rows: Rows, place: Place) -> SmoothBlock:
    """Return the block of a smooth."""
    block = rows.block(*place)
    assert isinstance(block, SmoothBlock)
    return block


def _arguments(place: Place, rows: Rows) -> Weighted:
    assert rows.response is not None
    return smooth_block(rows, place).points(rows.response.weights)


def arguments_of(rows: Pieces[Rows], place: Place) -> Points:
    """Return the arguments of a smooth, at the rows that it applies to."""
    return Points(rows.map(partial(_arguments, place)))
