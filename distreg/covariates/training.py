"""The training rows, in one table or in the partitions of a Dask DataFrame."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Expression, Factor, Source, checked, cross
from distreg.data.frames import stack
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted
from distreg.data.table import Table


def _weights(weights: Expression | None, table: Table) -> Array | None:
    if weights is None:
        return table.shares
    values = checked(weights, table)
    return values if table.shares is None else values * table.shares


class Training:
    """Answers questions about all the rows, without bringing them together.

    Attributes
    ----------
    tables : Pieces of Table
        None of them is empty.
    weights : Expression or None
        How many times each row counts.
    n, most_rows : int
        The number of rows in all, and in the largest table.
    example : Table
        Shows the type of each column. Rows that are in this process are all in it.
    """

    def __init__(self, tables: Pieces[Table]) -> None:
        self.weights: Expression | None = None
        self._hold(tables)

    def _hold(self, tables: Pieces[Table]) -> None:
        tables = tables.kept()
        sizes = tables.gather(lambda table: table.n)
        self.n, self.most_rows = sum(sizes), max(sizes)
        self._witnesses: dict[tuple[Source, ...], Table] = {}
        if self.n:
            self.tables = tables.where(sizes)
            self.example = self._pick(lambda _: [0])

    def _pick(self, positions: Callable[[Table], list[int]]) -> Table:
        """Return a table that has at least the rows which a function picks."""
        if not self.tables.remote:
            return self.tables.only
        frame = stack(self.tables.gather(lambda table: table.frame(positions(table))))
        return Table.of(frame, frame.columns)

    def keep(self, rows: Callable[[Table], Mask]) -> None:
        """Forget all but the rows that a function marks."""
        self._hold(self.tables.map(lambda table: table.take(rows(table))))

    def points(
        self, values: Callable[[Table], Array], rows: Callable[[Table], Mask] | None = None
    ) -> Points:
        """Return a function of the rows, or of those that another marks, with their weights."""
        weights = self.weights

        def read(table: Table) -> Weighted:
            found = Weighted.of(values(table), _weights(weights, table))
            return found if rows is None or (marked := rows(table)).all() else found.take(marked)

        return Points(self.tables.map(read))

    def values(self, x: Expression) -> Points:
        """Return the values of an expression, which must be finite."""
        return self.points(partial(checked, x))

    def witnesses(self, *sources: Source) -> Table:
        """Return rows that show each combination of some labels that occurs."""
        if sources not in self._witnesses:
            self._witnesses[sources] = self._pick(
                lambda table: np.unique(cross(sources, table).codes, return_index=True)[1].tolist()
            )
        return self._witnesses[sources]

    def labels(self, *sources: Source) -> tuple[str, ...]:
        """Return the labels of a column or expression, or the combinations of several, in order."""
        return cross(sources, self.witnesses(*sources)).labels

    def counts(self, factor: Factor) -> Array:
        """Return the rows of each level, and their weight, of shape (2, levels)."""
        weights, size = self.weights, len(factor.levels)

        def count(table: Table) -> Array:
            codes, each = factor.evaluate(table), _weights(weights, table)
            return np.array([np.bincount(codes, None, size), np.bincount(codes, each, size)])

        return self.tables.reduce(count)
