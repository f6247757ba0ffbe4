"""One design for several imputed tables.

A coefficient can be pooled only if it means the same in every table. So levels, knots and scaling
are learnt from all the tables at once, with each row weighted by the share of them that has it.
Identical tables then give the design of one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distreg.covariates.expressions import Factor
from distreg.covariates.learner import Learner
from distreg.data.frames import column_names
from distreg.data.imputed import Imputations, Stack
from distreg.data.pieces import Pieces
from distreg.data.table import Table
from distreg.data.text import listing, numbered
from distreg.design.design import Design
from distreg.errors import DataError
from distreg.formula.specs import columns_of


class _StackLearner(Learner):
    """Columns are made for one table at a time, so their size is judged by the `rows` of one."""

    def __init__(self, tables: Pieces[Table], rows: int) -> None:
        self._rows = rows
        super().__init__(tables)

    def _hold(self, tables: Pieces[Table]) -> None:
        super()._hold(tables)
        self.most_rows = min(self.most_rows, self._rows)


class Stacking:
    """Takes `build_design` from the first table to the stack of all, and back again.

    Attributes
    ----------
    imputations : Imputations
        The columns in use. After `first_table`, only the rows in use.
    """

    imputations: Imputations

    def __init__(self, tables: Sequence[Any]) -> None:
        self._tables = tables

    def all_tables(self, first: Learner, *, has_dot: bool) -> Learner:
        """Return a learner of the stack, given one of the first table's complete rows."""
        if has_dot:
            self._require_same_columns()
        names = list(first.example.series)
        self.imputations = whole = Imputations.of(self._tables, names)
        self._first = Table.of(whole.table(1), names)
        stack = Stack(Table.of(whole.stack, names), whole.numbers, whole.shares)
        return _StackLearner(Pieces([stack.take(first.example.keep[whole.places])]), first.n)

    def first_table(self, learner: Learner, design: Design) -> Learner:
        """Check that every table has the rows and levels that were learnt. Return the first."""
        whole, kept = self.imputations, learner.example.keep
        if (odd := kept != kept[whole.places]).any():
            raise DataError(
                f"The weight at index {whole.stack.index[odd].tolist()[0]!r} is zero in only one "
                f"of tables 1 and {whole.numbers[odd][0]}, so they would fit different rows. Keep "
                "the rows that have a weight in every table."
            )
        self.imputations = whole.take(kept[: whole.n])
        ordering = self.imputations.imputed(columns_of([design.response.series, design.residual]))
        for name in ordering.columns[ordering.any()]:
            raise DataError(
                f"{name!r} places the rows in their series, so it must be the same in every table, "
                f"but it differs at index {ordering.index[ordering[name]].tolist()[0]!r}. Order "
                "the rows by a column that is not imputed, such as the number of the visit."
            )
        for factors in _crossings(design):
            _require_levels(self.imputations, learner.example, factors)
        return Learner(Pieces([self._first.take(kept[: whole.n])]))

    def others(self) -> Iterator[tuple[int, Table]]:
        """Yield each table but the first, with its number."""
        for number in range(2, self.imputations.count + 1):
            frame = self.imputations.table(number)
            yield number, Table.of(frame, frame.columns)

    def _require_same_columns(self) -> None:
        first, *others = (set(column_names(table)) for table in self._tables)
        for number, names in enumerate(others, 2):
            if odd := sorted(first ^ names):
                raise DataError(
                    f"Only one of tables 1 and {number} has the column {listing(odd)}, so '.' "
                    "would not mean the same in both. Give them the same columns."
                )


def _crossings(design: Design) -> list[Sequence[Factor]]:
    """List the factors, and then their crossings, that have a coefficient for each level."""
    crossed = [factors for term in design.terms for factors in term.crossings()]
    single = [x for x in (design.response.y,) if isinstance(x, Factor) and x.levels]
    single += [factor for factors in crossed for factor in factors]
    return [*([factor] for factor in dict.fromkeys(single)), *(x for x in crossed if len(x) > 1)]


def _require_levels(imputations: Imputations, stack: Table, factors: Sequence[Factor]) -> None:
    """Refuse a level that some tables lack: their draws of its effect would be the prior's."""
    cells, codes = np.unique([x.evaluate(stack) for x in factors], axis=1, return_inverse=True)
    tables = range(1, imputations.count + 1)
    counts = [np.bincount(codes[imputations.positions(j)], None, cells.shape[1]) for j in tables]
    if not (absent := np.equal(counts, 0)).any():
        return
    cell = int(absent.any(axis=0).argmax())
    lacking = np.flatnonzero(absent[:, cell]) + 1
    level = ":".join(x.levels[int(at)] for x, at in zip(factors, cells[:, cell], strict=True))
    raise DataError(
        f"{':'.join(x.label for x in factors)!r} has the level {level!r} in only some of the "
        f"tables. No row of {numbered('table', lacking)} has it, so nothing there "
        "could estimate its effect. Merge it with another level or, for a predictor, use a group "
        "term such as (1 | g), whose levels may differ between tables."
    )
