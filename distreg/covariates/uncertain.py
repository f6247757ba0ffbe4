"""A predictor whose true values are not all known: ``me(x, sx)`` and ``mi(x)``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Constant, Expression, checked
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula.specs import columns_of
from distreg.formula.uncertain import own_parameters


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
    """A variable that makes its columns from the recorded values, as if those were true.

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
    x: Expression
    error: Expression | None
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

    def measured(self, inputs: Mapping[Expression, Array]) -> Measured:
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
