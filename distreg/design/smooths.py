"""Penalised smooths, alone or by a factor or a number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from distreg.bases import Smooth, make_smooth
from distreg.design import rank
from distreg.design.columns import Array
from distreg.design.frames import as_frame
from distreg.design.learner import Learner, naming
from distreg.design.linear import LinearTerm
from distreg.design.table import Table
from distreg.design.term import Block, Term
from distreg.design.variables import Expression, Factor, checked, note_range
from distreg.errors import DataError
from distreg.formula import SmoothSpec, limits
from distreg.formula.specs import columns_of

_FEWEST_ROWS = 5  # of a level that gets its own smooth
_BASIS_NOISE = 1e-8  # the error of a column that came out of a decomposition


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
        x = _covariates(self.arguments, table)
        if isinstance(self.multiplier, Factor):
            rows = self.multiplier.evaluate(table) == self.multiplier.levels.index(self.level)
            values = np.zeros((table.n, self.smooth.size))
            values[rows] = self._evaluate(x[rows], table)
            return Block(values)
        values = self._evaluate(x, table)
        if self.multiplier is not None:
            values = values * checked(self.multiplier, table)[:, None]
        return Block(values)

    def _evaluate(self, x: Array, table: Table) -> Array:
        for argument, values, ends in zip(self.arguments, x.T, self.smooth.limits, strict=True):
            note_range(table, self.name, argument, values, ends)
        return self.smooth.evaluate(x)


def _covariates(arguments: Sequence[Expression], table: Table) -> Array:
    return np.column_stack([checked(argument, table) for argument in arguments])


def short_name(spec: SmoothSpec) -> str:
    """Return a smooth's name without its options and its ``by``."""
    return f"{spec.kind}({', '.join(variable.text for variable in spec.variables)})"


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
    by = None if spec.by is None else learner.single(spec.by)
    x, weights, options = _covariates(arguments, learner.table), learner.weights, dict(spec.options)
    subsets: list[tuple[str, str | None, slice | np.ndarray]]
    if isinstance(by, Factor):
        subsets = _levels(name, by, learner)
    else:
        subsets = [(name if by is None else f"{name}:{by.label}", None, slice(None))]

    def reserve(size: int) -> None:
        if size * len(subsets) > limits.COLUMNS:
            raise DataError(
                f"{spec.source.text} makes {size * len(subsets):,} columns, {size:,} for each of "
                f"{len(subsets):,} levels; the limit is {limits.COLUMNS:,}. Lower k, or merge "
                "levels."
            )
        learner.reserve(spec.source.text, size * len(subsets))

    if "k" in options:
        reserve(math.prod(options["k"]))
    terms: list[SmoothTerm] = []
    for label, level, rows in subsets:
        with naming(spec.source, label):
            smooth = make_smooth(
                x[rows],
                kind=spec.kind,
                centre=by is None or level is not None,
                weights=None if weights is None else weights[rows],
                **options,
            )
        if not terms and "k" not in options:
            reserve(smooth.size)
        terms.append(SmoothTerm(label, smooth, arguments, by, level))
    return terms


def _levels(name: str, by: Factor, learner: Learner) -> list:
    """Return the name, the level and the rows of each level's smooth."""
    codes = by.evaluate(learner.table)
    counts = np.bincount(codes)
    sizes = np.maximum(counts, np.bincount(codes, learner.weights))
    if sizes.min() < _FEWEST_ROWS:
        raise DataError(
            f"{name}:{by.label}[{by.levels[sizes.argmin()]}]: too few rows have this level "
            f"({sizes.min():g}); a smooth of its own needs {_FEWEST_ROWS}. Merge it with another "
            f"level, leave its rows out, or share one curve: {name} + (1 | {by.label})."
        )
    rows = np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])
    return [(f"{name}:{by.label}[{x}]", x, r) for x, r in zip(by.levels, rows, strict=True)]


def check_overlap(
    smooths: Sequence[tuple[SmoothTerm, Block]],
    linear: LinearTerm,
    values: Array,
    *,
    add_constant: bool,
    where: str,
) -> None:
    """Refuse a smooth whose unpenalised columns repeat linear ones. Its levels come together."""
    blocks = [np.ones((len(values), int(add_constant))), values]
    names = [*["Intercept"] * add_constant, *linear.labels]
    known = len(names)
    for term, block in smooths:
        free = int((~term.smooth.penalties.any(axis=0)).sum())
        blocks.append(block.values[:, :free])
        names += [term.name] * free
    noise = np.where(np.arange(len(names)) < known, rank.ROUNDING, _BASIS_NOISE)
    if len(names) == known or (found := rank.find_collinear(blocks, noise)) is None:
        return
    term, others = smooths[0][0], {place - add_constant for place in found[1]}
    name, parts = term.name, [part for part, at in linear.parts.items() if others.intersection(at)]
    if term.level is not None:
        # The main effect of the factor only makes up for the centring of each level.
        name = names[found[0]]
        parts = [part for part in parts if part != term.by] or parts
    if not parts:
        raise DataError(
            f"In {where}, the unpenalised part of {name} is collinear with the Intercept or with "
            "itself. Its variables, and its by variable, must vary independently."
        )
    raise DataError(
        f"In {where}, {name} is collinear with {rank.join_names(parts)}: the smooth already "
        f"contains that linear effect. Remove {rank.join_names(parts)} from the formula."
    )
