"""Penalised smooths, alone or by a factor or a number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.bases import Smooth, make_smooth
from distreg.covariates.expressions import Crossing, Expression, Factor, checked, note_range
from distreg.covariates.learner import Learner, naming
from distreg.data.frames import as_frame
from distreg.data.points import Weighted
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula import SmoothSpec, limits
from distreg.formula.specs import columns_of
from distreg.terms.contract import Block, Term

BANDED_ROWS, BANDED_CELLS = 50_000, 8_000_000
_FEW_CELLS = 2**19  # so few are evaluated once, and kept
_FEWEST_ROWS = 5  # of a level that gets its own smooth


def is_banded(variables: int, size: int, rows: int, cells: int) -> bool:
    """Say whether a smooth is best held by its cubic pieces, not as columns.

    It is on `rows` rows in one place, and all smooths would have `cells` numbers as columns.
    """
    # It has up to twice as many pieces as columns, and two smooths need a table of their pairs.
    return variables == 1 and rows >= max(BANDED_ROWS, (2 * size) ** 2) and cells >= BANDED_CELLS


class SmoothBlock(Block):
    """The columns of a smooth, held as its arguments until some rows of them are wanted.

    Attributes
    ----------
    smooth : Smooth
    x : ndarray of shape (n, d)
    by : ndarray of shape (n,) or None
        What multiplies each row: numbers, or the mark of a level's rows.
    """

    def __init__(self, smooth: Smooth, x: Array, by: Any) -> None:
        self.smooth, self.x, self.by = smooth, x, by

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        """The columns."""
        if self.by is None:
            return self.smooth.evaluate(self.x)
        values, rows = np.zeros((len(self.x), self.smooth.size)), np.flatnonzero(self.by)
        values[rows] = self.smooth.evaluate(self.x[rows]) * self.by[rows, None]
        return values

    def take(self, rows: Any) -> Block:  # noqa: D102
        few = len(self.x) * self.smooth.size < _FEW_CELLS
        return super().take(rows) if few else self.part(rows)

    def points(self, weights: Array | None) -> Weighted:
        """Return the arguments of the rows that the smooth applies to, with their weights."""
        every = Weighted.of(self.x, weights)
        return every.take(self.by) if self.by is not None and self.by.dtype == bool else every

    def part(self, rows: Any) -> "SmoothBlock":
        """Return some rows, still unevaluated."""
        return SmoothBlock(self.smooth, self.x[rows], None if self.by is None else self.by[rows])


@dataclass(frozen=True, eq=False)
class SmoothTerm(Term):
    """A smooth, or for a factor ``by`` the smooth of one level, which is zero in other rows.

    Attributes
    ----------
    name : str
        ``s(x)``, ``te(x, z)``, ``s(x):z`` for a numeric ``by``, ``s(x):g[b]`` for a factor.
    smooth : distreg.bases.Smooth
    level : str or None
        The level of a factor ``by``.
    """

    name: str
    smooth: Smooth
    arguments: tuple[Expression, ...]
    multiplier: Expression | None
    level: str | None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of([*self.arguments, self.multiplier])

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One name for each column."""
        return tuple(f"{self.name}[{j + 1}]" for j in range(self.smooth.size))

    @property
    def variables(self) -> tuple[str, ...]:
        """The labels of its arguments, such as ``log(x)``."""
        return tuple(argument.label for argument in self.arguments)

    @property
    def by(self) -> str | None:
        """The label of its ``by`` variable."""
        return None if self.multiplier is None else self.multiplier.label

    def covariates(self, frame: pd.DataFrame) -> Array:
        """Return the values of its arguments, one column each."""
        return _covariates(self.arguments, Table.of(as_frame(frame), columns_of(self.arguments)))

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        x, by, used = _covariates(self.arguments, table), None, slice(None)
        if isinstance(self.multiplier, Factor):
            by = used = _has_level(self.multiplier, self.level, table)
        elif self.multiplier is not None:
            by = checked(self.multiplier, table)
        for argument, values, ends in zip(self.arguments, x.T, self.smooth.limits, strict=True):
            note_range(table, self.name, argument, values[used], ends)
        return SmoothBlock(self.smooth, x, by)


def _covariates(arguments: Sequence[Expression], table: Table) -> Array:
    values = [checked(argument, table) for argument in arguments]
    return values[0][:, None] if len(values) == 1 else np.column_stack(values)


def _has_level(by: Factor, level: str | None, table: Table) -> Any:
    return by.evaluate(table) == by.levels.index(level)


def short_name(spec: SmoothSpec) -> str:
    """Return a smooth's name without its options and its ``by``."""
    return f"{spec.kind}({', '.join(variable.text for variable in spec.variables)})"


def _fit_by(spec: SmoothSpec, learner: Learner) -> Expression | None:
    if len(spec.by_variables) < 2:
        return None if spec.by is None else learner.single(spec.by)
    label, sources = ":".join(node.text for node in spec.by_variables), []
    for node in spec.by_variables:
        if not isinstance(factor := learner.single(node), Factor):
            raise node.error(
                f"by={label} crosses factors, and {node.text} holds numbers. Write C({node.text}) "
                "for a curve at each of its values."
            )
        sources.append(factor.source)
    levels = learner.labels(*sources)
    if len(set(levels)) < len(levels):
        raise DataError(f"by={label}: two cells get the same name. Take the ':' out of the labels.")
    return Factor(label, Crossing(tuple(sources)), levels)


def fit_smooths(spec: SmoothSpec, name: str, learner: Learner) -> list[SmoothTerm]:
    """Fit a smooth, which for a factor ``by`` is one term for each level."""
    arguments = tuple(map(learner.single, spec.variables))
    for argument in arguments:
        if isinstance(argument, Factor):
            raise DataError(
                f"{name}: a smooth needs numbers, but {argument.label!r} is a factor, with levels "
                f"such as {argument.levels[0]!r}. Write it as a term of its own, as a group "
                f"(1 | {argument.label}), or as s(x, by={argument.label})."
            )
    by = _fit_by(spec, learner)
    options = dict(spec.options)
    subsets: dict[str, str | None] = {name if by is None else f"{name}:{by.label}": None}
    if isinstance(by, Factor):
        _check_levels(name, by, learner)
        subsets = {f"{name}:{by.label}[{level}]": level for level in by.levels}

    def reserve(size: int) -> None:
        if size * len(subsets) > limits.COLUMNS:
            raise DataError(
                f"{spec.source.text} makes {size * len(subsets):,} columns, {size:,} for each of "
                f"{len(subsets):,} levels; the limit is {limits.COLUMNS:,}. Lower k, or merge "
                "levels."
            )
        # A banded smooth keeps two numbers a row, and a level's mark takes an eighth of one.
        banded = is_banded(len(arguments), size, learner.most_rows, learner.n * size * len(subsets))
        learner.reserve(spec.source.text, 2 + len(subsets) // 8 if banded else size * len(subsets))

    if "k" in options:
        reserve(math.prod(options["k"]))
    terms: list[SmoothTerm] = []
    for label, level in subsets.items():
        rows = partial(_has_level, by, level) if isinstance(by, Factor) else None
        points = learner.points(partial(_covariates, arguments), rows)
        with naming(spec.source, label):
            centre = by is None or level is not None
            smooth = make_smooth(points, kind=spec.kind, centre=centre, **options)
        if not terms and "k" not in options:
            reserve(smooth.size)
        terms.append(SmoothTerm(label, smooth, arguments, by, level))
    return terms


def _check_levels(name: str, by: Factor, learner: Learner) -> None:
    sizes = learner.counts(by).max(axis=0)
    if sizes.min() < _FEWEST_ROWS:
        raise DataError(
            f"{name}:{by.label}[{by.levels[sizes.argmin()]}]: too few rows have this level "
            f"({sizes.min():g}); a smooth of its own needs {_FEWEST_ROWS}. Merge it with another "
            f"level, leave its rows out, or share one curve: {name} + (1 | {by.label})."
        )
