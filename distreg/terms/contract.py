"""What every fitted term has in common."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from distreg.arrays import Array, Codes
from distreg.data.frames import as_frame
from distreg.data.table import Table


class Block:
    """One term's columns for some rows.

    Attributes
    ----------
    values : ndarray of shape (n, q)
    codes : ndarray of shape (n,) or None
        For a group term, each row's place among its levels.
    unseen : tuple of str
        The labels of new groups. Their codes follow those of the term's levels.
    """

    codes: Codes | None = None
    unseen: tuple[str, ...] = ()

    def __init__(
        self, values: Array, codes: Codes | None = None, unseen: tuple[str, ...] = ()
    ) -> None:
        self.values, self.codes, self.unseen = values, codes, unseen

    def take(self, rows: Any) -> "Block":
        """Return the rows of a slice, or at some positions."""
        codes = None if self.codes is None else self.codes[rows]
        return Block(self.values[rows], codes, self.unseen)


class Term(ABC):
    """A fitted term: a name that is unique in its predictor, and a block of columns."""

    name: str

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """One name for each column of its block."""

    @abstractmethod
    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""

    def transform(self, frame: pd.DataFrame) -> Block:
        """Return its columns for a frame that has `columns`, with no missing values."""
        return self.block(Table.of(as_frame(frame), self.columns))
