"""Fitted expressions: what turns a table's rows into the values of one variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes, Mask
from distreg.bases import RegressionSpline
from distreg.data.columns import Labels, level_codes, read_labels
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula.functions import COMPARISONS, ELEMENTWISE, LOGIC, OPERATORS
from distreg.formula.specs import columns_of
from distreg.formula.uncertain import own_parameters


@dataclass(frozen=True)
class Constant:
    """A number, typed or learnt."""

    label: str
    value: float

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return ()

    def evaluate(self, table: Table) -> Array:
        """Return the number for each row."""
        return np.full(table.n, self.value)


@dataclass(frozen=True)
class Column:
    """A column of numbers, dates or durations."""

    label: str
    name: str
    kind: str
    origin: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return (self.name,)

    def read(self, table: Table) -> Array:
        """Return the column as numbers, which may be infinite."""
        return table.numbers(self.name, self.kind, self.origin)

    def evaluate(self, table: Table) -> Array:
        """Return the column as finite numbers."""
        values = self.read(table)
        if (infinite := np.isinf(values)).any():
            raise DataError(
                f"Column {self.name!r} is {values[infinite][0]} {table.where(infinite)}. Mend the "
                "value, or set it to NaN to leave the row out."
            )
        return values


@dataclass(frozen=True)
class Operation:
    """One function of its arguments, or else operators between them, applied left first."""

    label: str
    operations: tuple[str, ...]
    args: tuple["Expression", ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.args)

    @property
    def is_logical(self) -> bool:
        """Whether its values are True and False."""
        return self.operations[-1] in (*COMPARISONS, *LOGIC, "logical_not")

    def evaluate(self, table: Table) -> Array:
        """Return its values. They may be NaN, since ifelse() can still discard them."""
        values = (
            # A comparison would hide a NaN.
            checked(arg, table, infinite=True) if self.is_logical else arg.evaluate(table)
            for arg in self.args
        )
        with np.errstate(all="ignore"):
            if function := ELEMENTWISE.get(self.operations[0]):
                return function.apply(*(np.asarray(value, np.float64) for value in values))
            result = np.asarray(next(values), np.float64)
            for operator, value in zip(self.operations, values, strict=True):
                result = OPERATORS[operator](np.asarray(result, np.float64), value)
        return result


@dataclass(frozen=True)
class Crossing:
    """The combinations of the labels of several columns or expressions."""

    sources: tuple["Source", ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(Factor("", source, ()) for source in self.sources)


@dataclass(frozen=True)
class Factor:
    """A column, or the values of an expression, taken as labels. The first is the reference."""

    label: str
    source: "Source"
    levels: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return (self.source,) if isinstance(self.source, str) else self.source.columns

    def evaluate(self, table: Table) -> Codes:
        """Return each row's place among the levels."""
        name = self.source if isinstance(self.source, str) else self.label
        return level_codes(name, labels_of(self.source, table), self.levels)


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Orthonormal polynomials by their three-term recurrence, or powers if that is None."""

    label: str
    x: "Expression"
    size: int
    recurrence: Array | None  # rows: the centre and the norm of each degree, from degree 0

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.x.columns

    def evaluate(self, table: Table) -> Array:
        """Return one column for each degree."""
        x = checked(self.x, table)
        with np.errstate(all="ignore"):
            if self.recurrence is None:
                return x[:, None] ** np.arange(1, self.size + 1)
            return np.column_stack(orthonormal(x, self.recurrence)[1:])


def orthonormal(x: Array, recurrence: Array) -> list[Array]:
    """Return the polynomials of a recurrence at `x`, from degree 0."""
    centres, norms = recurrence
    rows = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for j in range(len(norms) - 1):
        rows.append(((x - centres[j]) * rows[-1] - norms[j] * rows[-2]) / norms[j + 1])
    return rows[1:]


@dataclass(frozen=True, eq=False)
class Spline:
    """``bs()`` or ``ns()``."""

    label: str
    x: "Expression"
    size: int
    basis: RegressionSpline

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.x.columns

    def evaluate(self, table: Table) -> Array:
        """Return one column for each basis function."""
        x = checked(self.x, table)
        note_range(table, self.label, self.x, x, np.ravel(self.basis.limits))
        return self.basis.evaluate(x)


class Measured(NamedTuple):
    """What some rows record of an uncertain predictor.

    Attributes
    ----------
    value : array
        The measurement, or a stand-in where there is none.
    present : array
        1 where there is a measurement, and else 0.
    error : array
        The sd of its error, which is 0 if it is exact or absent.
    """

    value: Any
    present: Any
    error: Any

    @property
    def uncertain(self) -> Mask:
        """Marks the rows whose true value is unknown."""
        return (self.present == 0) | (self.error > 0)


@dataclass(frozen=True)
class Uncertain:
    """``me()`` or ``mi()``. It makes its columns from the recorded values, as if they were true.

    Attributes
    ----------
    label : str
        Such as ``me(x)``.
    name : str
        Such as ``x``.
    x : Expression
    error : Expression or None
        The known sd of the measurements.
    may_be_missing : bool
    centre, unit : float
        The mean and sd of the recorded values. The mean stands in for one that is missing.
    """

    label: str
    name: str
    x: "Expression"
    error: "Expression | None"
    may_be_missing: bool
    centre: float
    unit: float

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns of its values."""
        return self.x.columns

    @property
    def error_columns(self) -> tuple[str, ...]:
        """The data columns of its errors, which a table of true values need not have."""
        return columns_of([self.error])

    @property
    def parameters(self) -> tuple[str, str]:
        """The names of the mean and the sd of its true values."""
        return own_parameters(self.name)

    @property
    def key(self) -> Constant:
        """The key of what `read` returns, among the inputs of some rows."""
        return Constant(self.label, 0.0)

    def measured(self, inputs: "Mapping[Expression, Array]") -> Measured:
        """Return its part of the inputs of some rows."""
        return Measured(*inputs[self.key].T.copy())

    def present(self, table: Table) -> Mask:
        """Mark the rows that have a value."""
        if not table.series.keys() >= set(self.columns):
            return np.zeros(table.n, bool)
        return table.complete(self.columns)[0]

    def evaluate(self, table: Table) -> Array:
        """Return the recorded values."""
        values, present = np.full(table.n, self.centre), self.present(table)
        if present.any():
            values[present] = checked(self.x, table.take(present))
        return values

    def read(self, table: Table) -> Array:
        """Return the fields of `Measured` as the columns of one array."""
        errors, present = np.zeros(table.n), self.present(table)
        if self.error and present.any() and table.series.keys() >= set(self.error_columns):
            errors[present] = checked(self.error, table.take(present))
        if (bad := errors < 0).any():
            raise DataError(
                f"The error sd of {self.label} is {errors[bad][0]:g} {table.where(bad)}. It must "
                "be positive, or 0 for a value that is exact."
            )
        return np.column_stack([self.evaluate(table), present, errors])


type Expression = Constant | Column | Operation | Factor
type Source = str | Expression | Crossing  # of labels
type Covariate = Expression | Polynomial | Spline | Uncertain


def checked(variable: Covariate, table: Table, *, infinite: bool = False) -> Array:
    """Return a variable's values as numbers, none NaN and, unless allowed, none infinite."""
    values = np.asarray(variable.evaluate(table), np.float64)
    bad = np.isnan(values) if infinite else ~np.isfinite(values)
    if bad.any():
        rows = bad if bad.ndim == 1 else bad.any(axis=1)
        inputs = [f"{c} = {table.series[c].iloc[rows.argmax()]}" for c in variable.columns[:4]]
        raise DataError(
            f"{variable.label} is {values[bad][0]} {table.where(rows)}"
            f"{', where ' if inputs else ''}{' and '.join(inputs)}. Change the function, or leave "
            "such rows out."
        )
    return values


def labels_of(source: Source, table: Table) -> Labels:
    """Return a column, or the values of an expression, as labels."""
    if isinstance(source, Crossing):
        return cross(source.sources, table)
    if isinstance(source, str):
        found = table.labels(source)
        if table.series[source].dtype.kind == "f":
            Column(source, source, "number", None).evaluate(table)  # refuses infinity
        return found
    values = checked(source, table)
    logical = isinstance(source, Operation) and source.is_logical
    return read_labels(pd.Series(values.astype(bool) if logical else values))


def cross(sources: Sequence[Source], table: Table) -> Labels:
    """Return the combinations that occur, without ever listing all that could."""
    codes, labels = labels_of(sources[0], table)
    for source in sources[1:]:
        inner = labels_of(source, table)
        pairs, codes = np.unique(codes * len(inner.labels) + inner.codes, return_inverse=True)
        places = (divmod(pair, len(inner.labels)) for pair in pairs.tolist())
        labels = tuple(f"{labels[i]}:{inner.labels[j]}" for i, j in places)
    return Labels(codes, labels)


def note_range(table: Table, term: str, x: Expression, values: Array, limits: Array) -> None:
    """Note the values that lie outside the range that a term was fitted on."""
    low, high = limits
    slack = 1e-9 * (high - low)
    if count := np.count_nonzero((values < low - slack) | (values > high + slack)):
        if isinstance(x, Column) and x.kind == "date":
            ends = [(pd.Timestamp(x.origin) + pd.Timedelta(days=d)).date() for d in limits]
        else:
            ends = [f"{limit:.6g}" for limit in limits]
        rows = f"{count:,} rows have" if count > 1 else "1 row has"
        table.beyond.append(f"{rows} {x.label} outside {ends[0]} to {ends[1]}, in {term}")
