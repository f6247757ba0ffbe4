"""A few rows that stand for all: for comparing two sets of draws."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from distreg.design import Rows, SmoothBlock
from distreg.families import Family
from distreg.model.chunks import Columns
from distreg.model.draws import Array
from distreg.model.parts import Part
from distreg.pieces import Pieces

_SPREAD_ROWS = 200
_MANY_ROWS = 100_000


def _extremes(large: bool, rows: Rows) -> tuple[Array, Array]:
    """Return the least value of each term's first columns and of their negatives, and its row."""
    found = [(0.0, 0)]
    for block in (block for blocks in rows.blocks.values() for block in blocks if block):
        if large and isinstance(block, SmoothBlock):
            columns = block.x if block.by is None else np.where(block.by[:, None], block.x, np.nan)
        else:
            columns = block.values[:, : 2 if large else 8]
        for column in columns.T:
            low = np.fmin.reduce(column, initial=np.inf)
            high = np.fmax.reduce(column, initial=-np.inf)
            found += [(low, (column == low).argmax()), (-high, (column == high).argmax())]
    return tuple(np.transpose(found))


class TellingRows:
    """Rows spread through the data, and those at the ends of each term."""

    def __init__(
        self, family: Family, parts: Sequence[Part], rows: Pieces[Rows], sizes: Sequence[int]
    ) -> None:
        n, starts = sum(sizes), np.cumsum(sizes) - sizes
        values, places = np.transpose(rows.gather(partial(_extremes, n >= _MANY_ROWS)), (1, 0, 2))
        ends = np.take_along_axis(places + starts[:, None], values.argmin(axis=0)[None], axis=0)
        picked = np.union1d(np.linspace(0, n - 1, _SPREAD_ROWS).astype(int), ends.astype(int))
        owners = starts.searchsorted(picked, side="right") - 1
        counts = np.bincount(owners, minlength=len(sizes))
        self._sizes = counts[counts > 0]
        self._columns = rows.where(counts.tolist()).gather(
            lambda own, some: [Columns(name, parts, own, some) for name in family.parameters],
            np.split(picked - starts[owners], self._sizes.cumsum()[:-1]),
        )

    def predictors(self, c: Array) -> list[Array]:
        """Return each parameter's linear predictor at these rows."""
        found = [[own.predictor(c) for own in columns] for columns in self._columns]
        if len(found) == 1:
            return found[0]
        shapes = [(len(c), size) for size in self._sizes]
        return [np.hstack([*map(np.broadcast_to, own, shapes)]) for own in zip(*found, strict=True)]
