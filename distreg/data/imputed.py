"""Multiply imputed tables: the same rows several times, with other values in the imputed cells.

They are held as one *stack*: the first table, and then only those rows of the others that differ
from it. Messages number the tables from 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes, Mask
from distreg.data.columns import is_missing, kind_of
from distreg.data.frames import as_frame, as_table, is_partitioned
from distreg.data.table import Table
from distreg.errors import DataError, DistregError

# Each table is a whole fit. A hundred are enough even where most of the information is missing.
MOST_TABLES = 1000

_NOUNS = {"bool": "True and False", "text": "text", "category": "categories"}


@contextmanager
def in_table(number: int) -> Iterator[None]:
    """Put a table's number on the errors that it causes."""
    try:
        yield
    except DistregError as error:
        message, *rest = error.args
        raise type(error)(f"In table {number}: {message}", *rest) from None


def is_list(data: Any) -> bool:
    """Say whether the data are given as several tables."""
    return isinstance(data, list | tuple)


def as_tables(data: Sequence[Any]) -> list[Any]:
    """Check that a list holds tables, and return each as `as_table` does."""
    if not data:
        raise DataError("The list of tables is empty. Pass one table, or several imputed ones.")
    if len(data) > MOST_TABLES:
        raise DataError(
            f"A list is read as imputed tables, of which the limit is {MOST_TABLES:,}, and this "
            f"one has {len(data):,} items. If they are rows, pass pandas.DataFrame(data)."
        )
    tables = []
    for number, item in enumerate(data, 1):
        # as_frame would take each record for a table of one row.
        is_row = isinstance(item, dict) and all(map(pd.api.types.is_scalar, item.values()))
        if is_row or is_list(item) or isinstance(item, np.ndarray | pd.Series):
            raise DataError(
                f"A list is read as imputed tables, but its item {number} is no table: "
                f"{' '.join(repr(item).split()):.50}. If the items are rows, pass "
                "pandas.DataFrame(data)."
            )
        if is_partitioned(item) and len(data) > 1:
            raise DataError(
                f"Table {number} is a Dask DataFrame. Imputed tables are matched row by row, in "
                "one process: pass [table.compute() for table in data]."
            )
        with in_table(number):
            tables.append(as_table(item))
    return tables


def require_same_rows(first: pd.Index, other: pd.Index, number: int) -> None:
    """Refuse a table whose rows are not those of the first, in their order."""
    if len(other) != len(first):
        raise DataError(
            f"Table {number} has {len(other):,} rows and table 1 has {len(first):,}. A list is "
            "read as imputations of the same rows. To fit different rows together, join them "
            "with pandas.concat."
        )
    if not other.equals(first):
        at = int(np.argmax(other.to_flat_index() != first.to_flat_index()))
        theirs, ours = (index[[at]].tolist()[0] for index in (other, first))
        raise DataError(
            f"Table {number} has the index {theirs!r} where table 1 has {ours!r}. Imputed tables "
            "need the same rows in the same order. Use sort_index() or, if the order is right and "
            "only the labels differ, reset_index(drop=True)."
        )


def _require_same_column(first: pd.Series, other: pd.Series, number: int) -> None:
    if (lacking := is_missing(first) != is_missing(other)).any():
        at = int(lacking.argmax())
        without, having = (1, number) if is_missing(first)[at] else (number, 1)
        raise DataError(
            f"{first.name!r} is missing at index {first.index[[at]].tolist()[0]!r} in table "
            f"{without}, but not in table {having}, so they would fit different rows. Impute it "
            "in every table, or in none. The data before imputation do not belong in the list."
        )
    if (ours := kind_of(first)) != (theirs := kind_of(other)):
        ours, theirs = (_NOUNS.get(kind, f"{kind}s") for kind in (ours, theirs))
        raise DataError(
            f"{first.name!r} holds {ours} in table 1, but {theirs} in table {number}. Give it one "
            "type in all of them."
        )
    if kind_of(first) == "category" and not (
        first.dtype == other.dtype and first.cat.categories.equals(other.cat.categories)
    ):
        raise DataError(
            f"{first.name!r} has other categories in table {number} than in table 1, or another "
            "order of them. Declare them once, for all the tables: "
            "astype(pandas.CategoricalDtype([...]))."
        )


def differs(first: pd.Series, other: pd.Series) -> Mask:
    """Mark the cells in which two versions of a column differ."""
    codes = pd.factorize(pd.concat([first, other], ignore_index=True))[0]
    return codes[: len(first)] != codes[len(first) :]


@dataclass(frozen=True, eq=False)
class Imputations:
    """Several imputed tables.

    Attributes
    ----------
    count : int
        The number of tables.
    stack : DataFrame
        The first table, then the rows of each other table that differ from it.
    numbers, places : ndarray of int
        For each row of the stack: its table's number, and its position in that table.
    """

    count: int
    stack: pd.DataFrame
    numbers: Codes
    places: Codes

    @classmethod
    def of(cls, tables: Sequence[Any], names: Sequence[str]) -> "Imputations":
        """Stack the named columns of some tables, which must agree in all but their values."""
        first = Table.of(as_frame(tables[0], set(names)), names)
        places, pieces = [np.arange(first.n)], [first.frame(np.arange(first.n))]
        for number, table in enumerate(tables[1:], 2):
            with in_table(number):
                other = Table.of(as_frame(table, set(names)), names)
            require_same_rows(first.index, other.index, number)
            changed = np.zeros(first.n, bool)
            for name in names:
                _require_same_column(first.series[name], other.series[name], number)
                changed |= differs(first.series[name], other.series[name])
            places.append(np.flatnonzero(changed))
            pieces.append(other.frame(places[-1]))
        numbers = np.repeat(np.arange(1, len(tables) + 1), [len(own) for own in places])
        at = np.concatenate(places)
        stack = pd.concat([piece for piece in pieces if len(piece)]).set_axis(first.index[at])
        return cls(len(tables), stack, numbers, at)

    @cached_property
    def n(self) -> int:
        """The number of rows in a table."""
        return int(np.count_nonzero(self.numbers == 1))

    def positions(self, number: int) -> Codes:
        """Return where in the stack each row of a table is."""
        found, own = np.arange(self.n), np.flatnonzero(self.numbers == number)
        found[self.places[own]] = own
        return found

    def table(self, number: int) -> pd.DataFrame:
        """Return one table, from 1."""
        return self.stack.iloc[self.positions(number)].set_axis(self.stack.index[: self.n])

    def take(self, rows: Mask) -> "Imputations":
        """Return the marked rows of every table."""
        kept = rows[self.places]
        places = (np.cumsum(rows) - 1)[self.places[kept]]
        return Imputations(self.count, self.stack[kept], self.numbers[kept], places)

    @property
    def shares(self) -> Array:
        """The share of the tables that each row of the stack stands for."""
        replaced = np.bincount(self.places[self.n :], minlength=self.n)
        counts: Array = np.append(self.count - replaced, np.ones(len(self.places) - self.n))
        return counts / self.count

    def imputed(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """Mark the cells of some columns, by default of all, that differ between the tables."""
        later, marks = self.places[self.n :], {}
        for name in self.stack if names is None else names:
            column, marks[name] = self.stack[name], np.zeros(self.n, bool)
            marks[name][later[differs(column.iloc[later], column.iloc[self.n :])]] = True
        return pd.DataFrame(marks, self.stack.index[: self.n])


class Stack(Table):
    """The rows of a stack that are in use, each with its table's number and its `shares`."""

    shares: Array

    def __init__(self, table: Table, numbers: Codes, shares: Array) -> None:
        super().__init__(table.series, table.index)
        self.whole, self.keep, self.numbers_of_tables = table.whole, table.keep, numbers
        self.shares = shares

    def take(self, rows: Mask) -> Table:  # noqa: D102
        return Stack(super().take(rows), self.numbers_of_tables[rows], self.shares[rows])

    def once_each(self) -> Table:  # noqa: D102
        return super().take(self.numbers_of_tables == 1)

    def where(self, rows: Mask) -> str:
        """Describe the marked rows of the first table that has any."""
        number = self.numbers_of_tables[rows.argmax()]
        return f"{super().where(rows & (self.numbers_of_tables == number))} of table {number}"
