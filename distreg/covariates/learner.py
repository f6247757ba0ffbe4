"""Freeze what a formula's variables learn from the training rows."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.bases import regression_spline
from distreg.covariates.expressions import (
    Column,
    Constant,
    Covariate,
    Expression,
    Factor,
    Operation,
    Polynomial,
    Source,
    Spline,
    Uncertain,
    labels_of,
    orthonormal,
)
from distreg.covariates.structures import Structures
from distreg.covariates.training import Training
from distreg.data import columns, text
from distreg.data.columns import ColumnInfo, label_of
from distreg.data.pieces import Pieces
from distreg.data.points import Points
from distreg.data.table import Table
from distreg.errors import DataError, OptionError, did_you_mean
from distreg.formula import Node, limits
from distreg.formula.functions import MATRICES, STATISTICS

BOOLS = ("False", "True")


@contextmanager
def naming(node: Node, name: str) -> Iterator[None]:
    """Put a term's name on the errors of the code that builds its basis."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except OptionError as error:
        raise node.error(f"{name}: {error}") from None


class Learner(Training):
    """The training rows, the user's `structures`, and what has been asked of them so far."""

    def __init__(self, tables: Pieces[Table]) -> None:
        super().__init__(tables)
        self.structures = Structures()
        self._as_numbers: dict[str, Column] = {}
        self._variables: dict[tuple[Node, str], Covariate] = {}
        self.uncertain: dict[Node, Uncertain] = {}  # the fitted variable of each me() and mi()
        self._cells = 0
        self._fitted: dict[Hashable, Any] = {}

    def once[T](self, key: Hashable, fit: Callable[[], T]) -> T:
        """Return what `fit` returned when it was first called with this key."""
        if key not in self._fitted:
            self._fitted[key] = fit()
        return self._fitted[key]

    def having(self, names: Sequence[str]) -> "Learner":
        """Return the rows that have these columns. Only a series keeps any that do not."""
        present, _ = self.example.complete(names)
        return self if present.all() else Learner(Pieces([self.example.take(present)]))

    def reserve(self, name: str, width: int) -> None:
        """Count a term's columns, before any memory is asked for."""
        self._cells += self.most_rows * width
        if self._cells > limits.CELLS:
            raise DataError(
                f"{name} has {width:,} columns, which on {self.most_rows:,} rows takes the design "
                f"past the limit of {limits.CELLS:,} cells. Use fewer columns or rows; a factor "
                "with many levels is far smaller as a group, (1 | g)."
            )

    def kind(self, node: Node) -> str | None:
        """Return the kind of a bare column, and None for anything else."""
        return columns.kind_of(self.example.series[node.value]) if node.kind == "column" else None

    def variable(self, node: Node) -> Covariate:
        """Fit a variable as whatever it is: numbers, a factor or several columns."""
        if node in self.uncertain:
            return self.uncertain[node]
        if (node, node.text) not in self._variables:
            is_matrix = node.kind == "call" and node.value in MATRICES
            self._variables[node, node.text] = (self._matrix if is_matrix else self.single)(node)
        return self._variables[node, node.text]

    def single(self, node: Node) -> Expression:
        """Fit a variable that is numbers or a factor."""
        if self.kind(node) == "text":
            self._limit_levels(node.text, node.value)
            found = Factor(node.text, node.value, self.labels(node.value))
            cells = self.witnesses(node.value).whole[node.value]
            text.check_disguise(cells, found.levels, self.counts(found)[0])
        if self.has_labels(node) or self.kind(node) == "bool":
            return self.factor(node)
        fitted = self.number(node)
        return self.factor(node) if isinstance(fitted, Operation) and fitted.is_logical else fitted

    def factor(self, node: Node, *, grouping: bool = False) -> Factor:
        """Fit a variable as a factor, whatever its values. A grouping may have any number."""
        if node.kind == "call" and node.value == "C":
            return self._relevelled(node)
        source = node.value if node.kind == "column" else self.number(node)
        if not grouping:
            self._limit_levels(node.text, source)
        levels = self.labels(source)
        if self.kind(node) == "text":
            text.check_spelling(node.value, levels)
        return Factor(node.text, source, levels)

    def _limit_levels(self, label: str, source: Source) -> None:
        """Refuse what no term could take, before a row of each level leaves its partition."""
        if self.tables.remote:
            self.tables.gather(partial(_check_levels, label, source))

    def number(self, node: Node) -> Expression:
        """Fit a variable that must be numbers; True and False count as 1 and 0."""
        if self.has_labels(node):
            example = self.single(node).levels[0]  # type: ignore[union-attr]
            raise DataError(
                f"{node.text!r} is a factor, with levels such as {example!r}, where numbers are "
                "needed. If its levels are numbers, convert the column with .astype(float)."
            )
        if node.kind == "literal":
            return Constant(node.text, float(node.value))
        if kind := self.kind(node):
            if kind == "bool":
                return Factor(node.text, node.value, BOOLS)
            origin = self._origins[node.value] if kind == "date" else None
            self._as_numbers[node.value] = Column(node.text, node.value, kind, origin)
            return self._as_numbers[node.value]
        if node.kind == "chain":
            return self._compared(node) or self._operation(node, node.value)
        if node.value in STATISTICS:
            return Constant(node.text, self._statistic(node.value, self.number(node.args[0])))
        if node.value in ("center", "scale"):
            return self._scaled(node)
        return self._operation(node, (node.value,))

    def describe(self, name: str) -> ColumnInfo:
        """Return what plots and summaries need to know about a column."""
        if column := self._as_numbers.get(name):
            # Only bounds can be infinite, and only the end of an interval missing.
            tally = self.points(column.read, lambda table: np.isfinite(column.read(table))).tally()
            if not tally.count:
                return ColumnInfo(name, column.kind, None, (0.0, 0.0), 0.0, column.origin)
            low, high = tally.extent[:, 0].tolist()
            typical = float(tally.medians()[0])
            return ColumnInfo(name, column.kind, None, (low, high), typical, column.origin)
        if (seen := self.having([name])) is not self:
            if seen.kind(node := Node("column", name, text=name)) == "number":
                seen.number(node)
            return seen.describe(name)
        levels = self.labels(name)
        commonest = levels[self.counts(Factor(name, name, levels))[1].argmax()]
        return ColumnInfo(name, "factor", levels, (0.0, len(levels) - 1.0), commonest)

    def has_labels(self, node: Node) -> bool:
        """Say whether a variable is text, categories or ``C()``."""
        return self.kind(node) in ("text", "category") or (node.kind, node.value) == ("call", "C")

    def has_order(self, node: Node, factor: Factor) -> bool:
        """Say whether the order of a factor's levels means something, and is not the alphabet's."""
        levels, column = factor.levels, node.args[0] if node.value == "C" and node.args else node
        ordered = (
            self.kind(column) == "category" and self.example.series[column.value].dtype.ordered
        )
        natural = all(map(text.is_plain_number, levels)) or set(levels) <= set(BOOLS)
        # An unordered Categorical in alphabetical order is what astype("category") makes of text.
        return ordered or natural or "levels" in dict(node.options) or levels != (*sorted(levels),)

    def _operation(self, node: Node, operations: tuple[str, ...]) -> Operation:
        return Operation(node.text, operations, tuple(map(self.number, node.args)))

    @cached_property
    def _origins(self) -> dict[str, str]:
        """Give every date column the same origin, so that their differences are right."""
        names = [name for name, x in self.example.series.items() if columns.kind_of(x) == "date"]
        found = self.tables.gather(
            lambda table: [columns.to_dates(table.series[name]).min() for name in names]
        )
        firsts = {
            name: pd.DatetimeIndex(own).min() for name, *own in zip(names, *found, strict=True)
        }
        midnights = [first.normalize().asm8 for first in firsts.values() if pd.notna(first)]
        start = pd.Timestamp(min(midnights, default=0), tz="UTC")
        return {name: start.tz_convert(first.tz).isoformat() for name, first in firsts.items()}

    def _compared(self, node: Node) -> Operation | None:
        """Fit a comparison of a factor with one of its levels, or of a date with text."""
        literals = [arg for arg in node.args if arg.kind == "literal"]
        if len(node.args) != 2 or not literals:
            return None
        literal, (other,) = literals[0], (arg for arg in node.args if arg.kind != "literal")
        fitted: Expression
        if self.has_labels(other) and node.value[0] in ("==", "!="):
            fitted = self.factor(other)
            value = float(fitted.levels.index(self._level(literal, fitted, literal.value)))
        elif not isinstance(literal.value, str):
            return None
        elif self.kind(other) == "date":
            fitted, origin = self.number(other), pd.Timestamp(self._origins[other.value])
            date = pd.to_datetime(literal.value, format="ISO8601", errors="coerce")
            if pd.isna(date) or date.tz is not None:
                raise literal.error("Write a date as '2020-12-31', with no time zone.")
            value = (date - origin.tz_localize(None)) / pd.Timedelta(days=1)
        else:
            raise node.error("Text can be compared with a date, or by == and != with a factor.")
        args = fitted, Constant(literal.text, value)
        return Operation(node.text, node.value, args if node.args[0] is other else args[::-1])

    def _level(self, node: Node, factor: Factor, value: object) -> str:
        if (label := label_of(value)) not in factor.levels:
            raise DataError(
                f"{node.text}: {factor.label!r} has no level {label!r} in the rows used."
                f"{did_you_mean(label, factor.levels)} Its levels are "
                f"{text.listing(factor.levels, 12)}."
            )
        return label

    def _relevelled(self, node: Node) -> Factor:
        factor, options = self.factor(node.args[0]), dict(node.options)
        levels = factor.levels
        if "levels" in options:
            declared = dict.fromkeys(map(label_of, options["levels"]))
            if others := [level for level in levels if level not in declared]:
                raise DataError(f"{node.text}: levels= leaves out {text.listing(others)}.")
            levels = tuple(level for level in declared if level in factor.levels)
        if "ref" in options:
            first = self._level(node, factor, options["ref"])
            levels = (first, *(level for level in levels if level != first))
        return replace(factor, label=node.text, levels=levels)

    def _statistic(self, name: str, x: Expression) -> float:
        points = self.values(x)
        if name == "median":
            return float(points.tally().medians().mean())
        if name in ("min", "max"):
            return float(points.extent[int(name == "max"), 0])
        mean = float(points.average()[0])
        return mean if name == "mean" else _spread(points, mean)

    def _scaled(self, node: Node) -> Operation:
        x, options = self.number(node.args[0]), dict(node.options)
        centre = self._statistic("mean", x) if options.get("center", True) else 0.0
        spread = 1.0
        if options.get("scale", node.value == "scale"):
            points = self.values(x)
            if (low := points.extent[0, 0]) == points.extent[1, 0]:
                raise DataError(f"{node.text}: {x.label} is constant, at {low:g}.")
            spread = _spread(points, centre)
        return Operation(node.text, ("-", "/"), (x, Constant("", centre), Constant("", spread)))

    def _matrix(self, node: Node) -> Polynomial | Spline:
        x, options = self.number(node.args[0]), dict(node.options)
        tally = self.values(x).tally()
        if node.value != "poly":
            with naming(node, node.text):
                basis = regression_spline(tally, node.value, **options)
            return Spline(node.text, x, basis.functions.size, basis)
        degree, distinct = options["degree"], tally.count
        if degree >= distinct:
            raise DataError(
                f"{node.text}: the degree must be below the number of distinct values of "
                f"{x.label}, which is {distinct}."
            )
        recurrence = None if options.get("raw") else _recurrence(tally, degree)
        return Polynomial(node.text, x, degree, recurrence)


def _check_levels(label: str, source: Source, table: Table) -> None:
    codes, levels = labels_of(source, table)
    if len(levels) > limits.SHRINKAGE_COLUMNS:
        if isinstance(source, str) and columns.kind_of(table.series[source]) == "text":
            text.check_disguise(table.whole[source], levels, np.bincount(codes))
        raise DataError(
            f"{label!r} has {len(levels):,} levels, and the limit is {limits.SHRINKAGE_COLUMNS:,}. "
            "A factor with many levels belongs in a group term, (1 | g)."
        )


def _spread(points: Points, centre: float) -> float:
    # R divides by n - 1, which weights that sum to one would make zero.
    correction = points.total / max(points.total - 1, points.total / 2)
    return float(np.sqrt(points.average(lambda x: (x - centre) ** 2)[0] * correction))


def _recurrence(points: Points, degree: int) -> Array:
    """Run Stieltjes's procedure, which gives the columns of R's poly()."""
    mean, total = points.average()[0], points.total
    recurrence = np.ones((2, degree + 1))
    recurrence[:, 0] = mean, np.sqrt(total)
    for j in range(degree + 1):
        # The norm of degree j is still 1, unless it is the constant.
        known = recurrence[:, : j + 1].copy()
        square, moment = total * points.average(partial(_moments, known, mean))
        recurrence[:, j] = mean + moment / square, recurrence[1, j] * np.sqrt(square)
    return recurrence


def _moments(recurrence: Array, mean: float, x: Array) -> Array:
    return orthonormal(x[:, 0], recurrence)[-1][:, None] ** 2 * (x - mean) ** [0, 1]
