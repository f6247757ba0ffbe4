"""Which rows of a user's table lack a true value, and what they record of it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Mask
from distreg.covariates.expressions import Measured, Uncertain
from distreg.data.frames import column_names
from distreg.data.table import Table
from distreg.design import Design
from distreg.design.design import Groups
from distreg.errors import DataError
from distreg.terms import Rows

# The entry of `DataFrame.attrs` that marks a table of true values, such as a grid.
TRUE_VALUES = "distreg_true_values"


class Change(NamedTuple):
    """Says that a table was made from `recorded` by changing some columns.

    What is believed about a row's true values still comes from its record. Otherwise the effect of
    z would include that of the x which z predicts. The true values of a changed column are those
    that it was `set_to`, or else they move as its recorded ones have.
    """

    recorded: pd.DataFrame
    set_to: Collection[str] = ()


class Unknown(NamedTuple):
    """The rows of a query that lack a true value: their `marks`, and their own models' arrays."""

    marks: Mask
    rows: Rows


def _table(frame: pd.DataFrame, x: Uncertain) -> Table:
    present = column_names(frame)
    return Table.of(frame, [name for name in (*x.columns, *x.error_columns) if name in present])


def lacking_errors(design: Design, frame: pd.DataFrame) -> Mask:
    """Mark the rows that have a measurement, but a missing value for its error."""
    marks = np.zeros(len(frame), bool)
    for x in design.uncertain:
        table = _table(frame, x)
        marks |= x.present(table) & ~table.complete(table.series)[0]
    return marks


def own_rows(design: Design, frame: pd.DataFrame, **options: Any) -> Rows:
    """Return `Design.transform` of a table, whose values may be marked as the true ones."""
    rows = design.transform(frame, **options)
    if not frame.attrs.get(TRUE_VALUES):
        return rows
    keys = (x.key for x in design.uncertain if x.key in rows.inputs)
    exact: dict[Any, Any] = {key: rows.inputs[key] * Measured(1, 1, error=0) for key in keys}
    return replace(rows, inputs=rows.inputs | exact)


def find_unknown(
    design: Design, rows: Rows, recorded: pd.DataFrame, groups: Groups
) -> tuple[Mask, Unknown | None]:
    """Return the rows that can be predicted, and those among them that lack a true value.

    `rows` are those of the table that the response's own predictors allow.
    """
    keep, marks = rows.keep & ~lacking_errors(design, recorded), np.zeros(len(recorded), bool)
    involved = dict.fromkeys(slope.variable for slope in design.slopes if slope.key in rows.inputs)
    for x in involved:
        measured = Measured(*x.read(_table(recorded[keep], x)).T)
        exact = recorded.attrs.get(TRUE_VALUES)
        marks[keep] |= measured.present == 0 if exact else measured.uncertain
    if not marks.any():
        return keep, None
    try:
        own = own_rows(design, recorded[marks], parameters=design.own_parameters, groups=groups)
    except DataError as error:
        labels = " or ".join(x.label for x in involved)
        raise DataError(
            f"Rows that lack the true value of {labels} need its model. {error}"
        ) from None
    keep[marks] = own.keep
    return keep, Unknown(marks[keep], own) if own.n else None


def without_slopes(design: Design, rows: Rows, columns: Collection[str]) -> Rows:
    """Make some columns' values count as true: no other value then changes a predictor."""
    keys = (x.key for x in design.slopes if not {*x.variable.columns}.isdisjoint(columns))
    flat = {key: 0 * rows.inputs[key] for key in keys if key in rows.inputs}
    return replace(rows, inputs=rows.inputs | flat)
