"""The rows in use, with each column read once."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.data import columns
from distreg.data.arrow import sort_dictionary
from distreg.data.columns import Labels
from distreg.data.frames import select


class Table:
    """Some rows and columns of a frame.

    Attributes
    ----------
    keep : ndarray of bool
        Marks its rows in the frame.
    whole : dict of Series
        The columns before any row was left out.
    beyond : list of str
        Collects a note for each term that had to extrapolate.
    shares : ndarray or None
        In a stack of imputed tables, the share of them that each row stands for.
    """

    shares: Array | None = None

    def __init__(self, series: dict[str, pd.Series], index: pd.Index) -> None:
        self.series, self.index, self.n = series, index, len(index)
        self.whole, self.keep = series, np.ones(self.n, bool)
        self.beyond: list[str] = []
        self._numbers: dict[str, Array] = {}
        self._labels: dict[str, Labels] = {}

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Iterable[str]) -> Self:
        """Return the named columns of a frame."""
        return cls({name: _decoded(s) for name, s in select(frame, names).items()}, frame.index)

    def take(self, rows: Mask) -> "Table":
        """Return the marked rows."""
        if rows.all():
            return self
        table = Table({name: x[rows] for name, x in self.series.items()}, self.index[rows])
        table.whole, table.keep = self.whole, self.keep.copy()
        table.keep[self.keep] = rows
        return table

    def once_each(self) -> "Table":
        """Return the rows with none of the copies that a stack of imputed tables has."""
        return self

    def frame(self, rows: Any) -> pd.DataFrame:
        """Return a copy of the rows at some positions, with no trace of the others."""
        return pd.DataFrame({name: x.array.take(rows) for name, x in self.series.items()})

    def complete(self, names: Iterable[str]) -> tuple[Mask, dict[str, int]]:
        """Mark the rows that have all these columns, and count each column's missing values."""
        keep, counts = np.ones(self.n, dtype=bool), {}
        for name in names:
            missing = columns.is_missing(self.series[name])
            if missing.any():
                keep &= ~missing
                counts[name] = int(missing.sum())
        return keep, counts

    def numbers(self, name: str, kind: str, origin: str | None) -> Array:
        """Return a column as float64."""
        if name not in self._numbers:
            self._numbers[name] = columns.to_numbers(self.series[name], kind, origin)
        return self._numbers[name]

    def labels(self, name: str) -> Labels:
        """Return a column as labels."""
        if name not in self._labels:
            self._labels[name] = columns.read_labels(self.series[name])
        return self._labels[name]

    def where(self, rows: Mask) -> str:
        """Describe the marked rows for a message."""
        count, first = int(rows.sum()), self.index[[rows.argmax()]].tolist()[0]
        return (
            f"in {count:,} rows, first at index {first!r}" if count > 1 else f"at index {first!r}"
        )


def _decoded(series: pd.Series) -> pd.Series:
    """Turn an Arrow dictionary into the Categorical that it stands for."""
    if isinstance(series.dtype, pd.ArrowDtype) and hasattr(
        series.dtype.pyarrow_dtype, "index_type"
    ):
        return sort_dictionary(series.array.__arrow_array__().to_pandas().rename(series.name))
    return series
