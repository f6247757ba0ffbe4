"""Freeze what a formula's variables learn from the training rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from distreg.bases import regression_spline
from distreg.design import columns, text
from distreg.design.columns import Array, ColumnInfo, Mask, label_of
from distreg.design.table import Table
from distreg.design.variables import (
    Column,
    Constant,
    Expression,
    Factor,
    Operation,
    Polynomial,
    Spline,
    Variable,
    checked,
    labels_of,
)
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


class Learner:
    """The training rows and their weights, and what has been asked of them so far."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.weights: Array | None = None
        self._as_numbers: dict[str, Column] = {}
        self._variables: dict[tuple[Node, str], Variable] = {}
        self._cells = 0

    def weigh(self, weights: Array) -> Mask:
        """Set the case weights, forget the rows of weight zero, and mark those that stay."""
        used = weights > 0
        self.table, self.weights = self.table.take(used), weights[used]
        return used

    def reserve(self, name: str, width: int) -> None:
        """Count a term's columns, before any memory is asked for."""
        self._cells += self.table.n * width
        if self._cells > limits.CELLS:
            raise DataError(
                f"{name} has {width:,} columns, which on {self.table.n:,} rows takes the design "
                f"past the limit of {limits.CELLS:,} cells. Use fewer columns or rows; a factor "
                "with many levels is far smaller as a group, (1 | g)."
            )

    def kind(self, node: Node) -> str | None:
        """Return the kind of a bare column, and None for anything else."""
        return columns.kind_of(self.table.series[node.value]) if node.kind == "column" else None

    def variable(self, node: Node) -> Variable:
        """Fit a variable as whatever it is: numbers, a factor or several columns."""
        if (node, node.text) not in self._variables:
            is_matrix = node.kind == "call" and node.value in MATRICES
            self._variables[node, node.text] = (self._matrix if is_matrix else self.single)(node)
        return self._variables[node, node.text]

    def single(self, node: Node) -> Expression:
        """Fit a variable that is numbers or a factor."""
        if self.kind(node) == "text":
            found = self.table.labels(node.value)
            text.check_disguise(self.table.whole[node.value], found.labels, found.codes)
        if self._has_labels(node) or self.kind(node) == "bool":
            return self.factor(node)
        fitted = self.number(node)
        return self.factor(node) if isinstance(fitted, Operation) and fitted.is_logical else fitted

    def factor(self, node: Node) -> Factor:
        """Fit a variable as a factor, whatever its values."""
        if node.kind == "call" and node.value == "C":
            return self._relevelled(node)
        source = node.value if node.kind == "column" else self.number(node)
        levels = labels_of(source, self.table).labels
        if self.kind(node) == "text":
            text.check_spelling(node.value, levels)
        return Factor(node.text, source, levels)

    def number(self, node: Node) -> Expression:
        """Fit a variable that must be numbers; True and False count as 1 and 0."""
        if self._has_labels(node):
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
        present, _ = self.table.complete([name])
        if name not in self._as_numbers and not present.all():  # the response of a series
            seen, node = Learner(self.table.take(present)), Node("column", name, text=name)
            if seen.kind(node) == "number":
                seen.number(node)
            return seen.describe(name)
        if column := self._as_numbers.get(name):
            values = column.read(self.table)
            finite = np.isfinite(values)  # only bounds can fail this
            if not finite.any():
                return ColumnInfo(name, column.kind, None, (0.0, 0.0), 0.0, column.origin)
            values, weights = values[finite], None if self.weights is None else self.weights[finite]
            ends = float(values.min()), float(values.max())
            typical = columns.median(values, weights)
            return ColumnInfo(name, column.kind, None, ends, typical, column.origin)
        codes, levels = self.table.labels(name)
        commonest = levels[np.bincount(codes, self.weights).argmax()]
        return ColumnInfo(name, "factor", levels, (0.0, len(levels) - 1.0), commonest)

    def _has_labels(self, node: Node) -> bool:
        return self.kind(node) in ("text", "category") or (node.kind, node.value) == ("call", "C")

    def _operation(self, node: Node, operations: tuple[str, ...]) -> Operation:
        return Operation(node.text, operations, tuple(map(self.number, node.args)))

    @cached_property
    def _origins(self) -> dict[str, str]:
        """Give every date column the same origin, so that their differences are right."""
        firsts = {
            name: columns.to_dates(series).min()
            for name, series in self.table.series.items()
            if columns.kind_of(series) == "date"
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
        if self._has_labels(other) and node.value[0] in ("==", "!="):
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
        values = checked(x, self.table)
        if name == "median":
            # The mean of the lower and the upper median.
            return (
                columns.median(values, self.weights) - columns.median(-values, self.weights)
            ) / 2
        if name in ("min", "max"):
            return float(values.min() if name == "min" else values.max())
        mean = float(np.average(values, weights=self.weights))
        return mean if name == "mean" else self._spread(values - mean)

    def _spread(self, deviations: Array) -> float:
        total = self.table.n if self.weights is None else self.weights.sum()
        # R divides by n - 1, which weights that sum to one would make zero.
        correction = total / max(total - 1, total / 2)
        return float(np.sqrt(np.average(deviations**2, weights=self.weights) * correction))

    def _scaled(self, node: Node) -> Operation:
        x, options = self.number(node.args[0]), dict(node.options)
        centre = self._statistic("mean", x) if options.get("center", True) else 0.0
        spread = 1.0
        if options.get("scale", node.value == "scale"):
            values = checked(x, self.table)
            if values.min() == values.max():
                raise DataError(f"{node.text}: {x.label} is constant, at {values[0]:g}.")
            spread = self._spread(values - centre)
        return Operation(node.text, ("-", "/"), (x, Constant("", centre), Constant("", spread)))

    def _matrix(self, node: Node) -> Polynomial | Spline:
        x, options = self.number(node.args[0]), dict(node.options)
        values = checked(x, self.table)
        if node.value != "poly":
            with naming(node, node.text):
                basis = regression_spline(values, node.value, weights=self.weights, **options)
            return Spline(node.text, x, basis.evaluate(values[:1]).shape[1], basis)
        degree, distinct = options["degree"], len(pd.unique(values))
        if degree >= distinct:
            raise DataError(
                f"{node.text}: the degree must be below the number of distinct values of "
                f"{x.label}, which is {distinct}."
            )
        recurrence = None if options.get("raw") else self._recurrence(values, degree)
        return Polynomial(node.text, x, degree, recurrence)

    def _recurrence(self, x: Array, degree: int) -> Array:
        """Run Stieltjes's procedure, which gives the columns of R's poly()."""
        weights = np.ones_like(x) if self.weights is None else self.weights
        centres, norms = np.zeros(degree + 1), np.full(degree + 1, np.sqrt(weights.sum()))
        before, last, mean = np.zeros_like(x), np.full_like(x, 1 / norms[0]), x.mean()
        for j in range(degree):
            centres[j] = mean + weights @ ((x - mean) * last**2)
            following = (x - centres[j]) * last - norms[j] * before
            norms[j + 1] = np.sqrt(weights @ following**2)
            before, last = last, following / norms[j + 1]
        return np.array([centres, norms])
