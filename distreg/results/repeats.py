"""Find the rows that are alike, as are children of one age in a growth chart, or in all but age."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes, Indices
from distreg.data.kinds import number_kinds
from distreg.design.design import Design, Groups, as_used
from distreg.formula.specs import columns_of
from distreg.terms import Rows

# With fewer rows, or a greater share of distinct ones, to prepare those a second time costs about
# as much as it saves.
_FEWEST_ROWS, _MOST_DISTINCT = 100, 0.8
# To interpolate along curves pays only with so many rows in all, and so many on an average curve.
_FEWEST_ON_CURVES, _FEWEST_PER_CURVE = 1000, 100
# A smaller request is quick anyway, and so each of its rows gets exactly what it would get alone.
FEWEST_TO_INTERPOLATE = 5000


class Curves(NamedTuple):
    """For each complete row a number `x`, and a kind that rows alike in all else but y share."""

    x: Array
    kinds: Codes

    def in_order(self, fewest: int, most: int) -> Iterator[Indices]:
        """Yield rows of one kind in the order of `x`, from `fewest` to `most` at a time."""
        order = np.lexsort((self.x, self.kinds))
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(self.kinds[order]))):
            if len(rows) >= fewest:
                yield from np.array_split(rows, -(-len(rows) // most))


def kinds_of_row(design: Design, frame: pd.DataFrame, rows: Rows, groups: Groups) -> Codes | None:
    """Give a number to each complete row, the same to those alike in all but y, if many are.

    The numbers count from 0, in the order in which they first appear.
    """
    if rows.n < _FEWEST_ROWS or (names := _names(design, frame, rows, groups)) is None:
        return None
    return _kinds(frame, names, rows, _MOST_DISTINCT * rows.n)


def curves_of(design: Design, frame: pd.DataFrame, rows: Rows, groups: Groups) -> Curves | None:
    """Find the curves, if the rows are many and differ mainly in one numeric column."""
    if rows.n < _FEWEST_ON_CURVES or (names := _names(design, frame, rows, groups)) is None:
        return None
    most = rows.n / _FEWEST_PER_CURVE
    name = next((x for x in names if frame[x].nunique() > most), None)
    if name is None or frame[name].dtype.kind not in "iuf":
        return None
    kinds = _kinds(frame, [x for x in names if x != name], rows, most)
    return None if kinds is None else Curves(frame[name].iloc[rows.keep].to_numpy(float), kinds)


def _names(design: Design, frame: pd.DataFrame, rows: Rows, groups: Groups) -> list[str] | None:
    """Name the columns that the terms read, if the table has them all."""
    terms = [as_used(x, groups) for name in rows.blocks for x in design.predictors[name].terms]
    names = list(columns_of(terms))
    return names if {*names} <= {*frame.columns} else None


def _kinds(frame: pd.DataFrame, names: Sequence[str], rows: Rows, most: float) -> Codes | None:
    """Give rows a number by some columns and their other inputs, unless over `most` differ."""
    read: list[Any] = [frame[name].iloc[rows.keep] for name in names]
    # Trials, bounds, offsets, known errors and the inputs of nl().
    known = {} if rows.response is None else vars(rows.response)
    others = [*known.values(), *rows.offsets.values(), *rows.inputs.values()]
    read += [x for array in others if array is not None for x in np.atleast_2d(array.T)]
    return number_kinds(read, rows.n, most)
