"""Unpenalised columns: numbers, factors, their interactions and regression splines."""

# Term documents the methods.
# ruff: noqa: D102

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Covariate, Factor, Polynomial, Spline, checked
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula.specs import columns_of
from distreg.priors.explicit import is_anchor
from distreg.terms import rank
from distreg.terms.blocks import Block
from distreg.terms.contract import Term
from distreg.terms.linear.default import LinearDefault, learn_linear
from distreg.terms.linear.prior import LinearPrior
from distreg.terms.panels import CoefficientsPanel, Curve, EffectPanel, Panel
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws, Variable

_ALIAS_ROUNDING = 1e-6  # relative error of a dropped column that is computed from the others
MANY_PREDICTORS = "For many predictors, use a shrinkage prior: horseshoe(a + b + ...)."
_OR_PRIORS = " To keep them all, give them proper priors of your own."
# In an overview, more panels than this become one plot of coefficients.
MAX_PANELS = 12


@dataclass(frozen=True)
class Piece:
    """Columns that are products of variables. In their order, the first variable runs fastest.

    `part` is the formula's term that they belong to, `variables` are places in the linear term's
    list of variables, and `skipped` is 1 for each factor that leaves out its reference level.
    """

    part: str
    variables: tuple[int, ...]
    skipped: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LinearTerm(Term):
    """All the unpenalised columns of a predictor, in the data's units.

    Attributes
    ----------
    intercept : bool
        Whether the first column is the constant, "Intercept".
    aliased : tuple of int
        The places, among all the pieces' columns, of those dropped for an empty cell.
    aliases : array or None
        In the training rows, the dropped columns are a constant and the others times this.
    """

    intercept: bool
    variables: tuple[Covariate, ...]
    pieces: tuple[Piece, ...]
    aliased: tuple[int, ...] = ()
    aliases: Array | None = None
    name = "linear"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.variables)

    @cached_property
    def _every_column(self) -> list[tuple[str, str]]:
        """The label and the part of each column, dropped or not."""
        found = [("Intercept", "")] if self.intercept else []
        for piece in self.pieces:
            names = [_names(variable)[skip:] for variable, skip in self._members(piece)]
            found += [(":".join(reversed(x)), piece.part) for x in product(*reversed(names))]
        return found

    @cached_property
    def _kept(self) -> list[int]:
        return sorted({*range(len(self._every_column))} - {*self.aliased})

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One name for each column: ``Intercept``, ``x``, ``g[b]``, ``x:g[b]``."""
        return tuple(self._every_column[at][0] for at in self._kept)

    @property
    def dropped(self) -> tuple[str, ...]:
        """The labels of the columns that were dropped for an empty cell."""
        return tuple(self._every_column[at][0] for at in self.aliased)

    @cached_property
    def parts(self) -> dict[str, tuple[int, ...]]:
        """The places of the columns of each of the formula's terms."""
        parts: dict[str, list[int]] = {piece.part: [] for piece in self.pieces}
        for place, at in enumerate(self._kept):
            if part := self._every_column[at][1]:
                parts[part].append(place)
        return {part: tuple(places) for part, places in parts.items()}

    def factors_of(self, part: str) -> list[Factor]:
        """Return the factors in one of the formula's terms."""
        places = {at for piece in self.pieces if piece.part == part for at in piece.variables}
        return [x for at in sorted(places) if isinstance(x := self.variables[at], Factor)]

    @cached_property
    def part_columns(self) -> dict[str, tuple[str, ...]]:
        """The data columns of each of the formula's terms."""
        found: dict[str, list[Covariate]] = {}
        for piece in self.pieces:
            found.setdefault(piece.part, []).extend(self.variables[i] for i in piece.variables)
        return {part: columns_of(variables) for part, variables in found.items()}

    @cached_property
    def size(self) -> int:
        """The number of columns."""
        return self.intercept + sum(map(self.width, self.pieces)) - len(self.aliased)

    def width(self, piece: Piece) -> int:
        """Return the number of a piece's columns."""
        return math.prod(size_of(variable) - skip for variable, skip in self._members(piece))

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        matrix = self._matrix(table)
        return Block(matrix[:, self._kept] if self.aliased else matrix)

    def empty_cells(self, table: Table) -> dict[str, Mask]:
        """Mark the rows whose prediction would depend on a dropped column, by its part.

        Those are the rows that are not estimable: the dropped columns are not the same
        combinations of the others as they were in the training rows.
        """
        if self.aliases is None:
            return {}
        matrix = self._matrix(table)
        kept = np.column_stack([np.ones(table.n), matrix[:, self._kept]])
        gaps = np.abs(matrix[:, self.aliased] - kept @ self.aliases)
        broken = gaps > _ALIAS_ROUNDING * (np.abs(kept) @ np.abs(self.aliases))
        parts = np.array([self._every_column[at][1] for at in self.aliased])
        return {str(part): broken[:, parts == part].any(axis=1) for part in dict.fromkeys(parts)}

    def crossings(self) -> list[list[Factor]]:
        members = ([variable for variable, _ in self._members(piece)] for piece in self.pieces)
        return [found for own in members if (found := [x for x in own if isinstance(x, Factor)])]

    def check_leaves_noise(self, n: int) -> None:
        for variable in self.variables:
            if isinstance(variable, Factor) and len(variable.levels) == n:
                raise DataError(
                    f"{variable.label!r} has a level for each of the {n:,} rows, such as "
                    f"{variable.levels[0]!r}, so it fits every row exactly. If it is an "
                    "identifier, remove it from the formula."
                )

    def free_columns(self, slot: Slot, anchored: Collection[str]) -> tuple[list[int], list[str]]:
        """Return the places that the data must determine, and their names after any constant's."""
        free = [j for j, label in enumerate(self.labels) if label not in anchored]
        names = [self.labels[j] for j in free]
        return free, ["Intercept", *names] if slot.implied_intercept else names

    def check_identified(
        self, slot: Slot, terms: Sequence[Term], anchored: Collection[str]
    ) -> None:
        if not self.pieces:
            return
        free, names = self.free_columns(slot, anchored)
        if len(names) > slot.n:
            widest = max(self.pieces, key=self.width)
            raise DataError(too_wide(self, widest, f"there are only {slot.n:,} rows"))
        found = rank.find_collinear(slot.rows, slot.parameter, {0: free}, slot.implied_intercept)
        rank.refuse_collinear(found, names, f"the formula of {slot.parameter}", _OR_PRIORS)

    def _chosen(self, slot: PriorSlot) -> dict[int, Any]:
        return {
            j: slot.chosen[label] for j, label in enumerate(self.labels) if label in slot.chosen
        }

    def _told_apart_by_priors(self, slot: PriorSlot) -> list[int]:
        """Return the collinear columns that the user's priors anchor, which cannot be whitened."""
        anchored = [j for j, choice in self._chosen(slot).items() if is_anchor(choice)]
        every = {0: range(self.size)}
        if anchored and rank.find_collinear(
            slot.rows, slot.parameter, every, slot.implied_intercept
        ):
            return anchored
        return []

    def default_prior(self, slot: PriorSlot) -> LinearDefault:
        chosen, guess = self._chosen(slot), slot.guesses[slot.parameter]
        fixed = {j: value for j, value in chosen.items() if isinstance(value, float)}
        net = replace(guess, centre=guess.centre - slot.mean_offset)
        if slot.version_1:
            apart, offset = list(chosen), 0.0
        else:
            apart, offset = self._told_apart_by_priors(slot), slot.mean_offset
        return learn_linear(slot.points(), net, fixed, slot.intercept, apart, slot.robust, offset)

    def prior(self, default: LinearDefault, slot: PriorSlot) -> LinearPrior:
        return LinearPrior(self.labels, default, slot.link, self._chosen(slot), slot.intercept)

    @property
    def prior_names(self) -> dict[str, list[str]]:
        whole = {part: [self.labels[j] for j in places] for part, places in self.parts.items()}
        return whole | {label: [label] for label in self.labels}

    def coefficients(self, parameter: str) -> Variable:
        return Variable.coefficients(parameter, self.name, "coef", self.labels, column=self.labels)

    def slopes(self, draws: TermDraws) -> dict[str, Array]:
        return dict(zip(self.labels, draws.coefficients.T, strict=True)) if self.labels else {}

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        """Make a panel for each largest set of columns: an interaction takes its main effects."""
        sets = {frozenset(names): names for names in self.part_columns.values() if names}
        found = [
            self._panel(
                [part for part, used in self.part_columns.items() if set(used) <= key], names
            )
            for key, names in sets.items()
            if not any(key < other for other in sets if len(other) > 1)
        ]
        return [CoefficientsPanel(self.name, ())] if overview and len(found) > MAX_PANELS else found

    def _panel(self, parts: list[str], names: tuple[str, ...]) -> Panel:
        places = [j for part in parts for j in self.parts[part]]

        def columns(frame: pd.DataFrame) -> Array:
            return self.transform(frame).values[:, places]

        def hidden(frame: pd.DataFrame) -> Mask:
            empty = self.empty_cells(Table.of(frame, self.columns))
            marks = [rows for part, rows in empty.items() if part in parts]
            return np.any([np.zeros(len(frame), bool), *marks], axis=0)

        curve = Curve(self.name, columns, places, hidden)
        return EffectPanel(" + ".join(parts), (*parts, *names), names, (curve,), centred=True)

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}  # Its splines and dates are moved wherever they stand.

    def _matrix(self, table: Table) -> Array:
        values = [
            variable.evaluate(table) if isinstance(variable, Factor) else checked(variable, table)
            for variable in self.variables
        ]
        # Filled by column, which is contiguous in this order.
        matrix = np.zeros((table.n, self.size + len(self.aliased)), order="F")
        start = int(self.intercept)
        matrix[:, :start] = 1
        for piece in self.pieces:
            stop = start + self.width(piece)
            self._fill(matrix[:, start:stop], piece, values, table)
            start = stop
        return matrix

    def _members(self, piece: Piece) -> list[tuple[Covariate, int]]:
        return [(self.variables[i], s) for i, s in zip(piece.variables, piece.skipped, strict=True)]

    def _fill(self, out: Array, piece: Piece, values: list, table: Table) -> None:
        """Multiply out the numbers, and let the factors pick the columns that they go to."""
        numbers, offsets, stride = np.ones((table.n, 1)), np.zeros(1, np.intp), 1
        first, inside = np.zeros(table.n, np.intp), np.ones(table.n, bool)
        for place, (variable, skip) in zip(piece.variables, self._members(piece), strict=True):
            size = size_of(variable) - skip
            if isinstance(variable, Factor):
                first += stride * (values[place] - skip)
                inside &= values[place] >= skip
            else:
                offsets = (stride * np.arange(size)[:, None] + offsets).ravel()
                with np.errstate(over="ignore"):
                    numbers = values[place].reshape(table.n, size, 1) * numbers[:, None, :]
                numbers = numbers.reshape(table.n, len(offsets))
            stride *= size
        if len(piece.variables) > 1 and not np.isfinite(numbers).all():
            raise DataError(f"{piece.part} is too large for a float. Rescale its columns.")
        if len(offsets) == stride and inside.all():
            out[:] = numbers
        else:
            rows = np.flatnonzero(inside)
            out[rows[:, None], first[rows, None] + offsets] = numbers[rows]


def size_of(variable: Covariate) -> int:
    """Return the number of a variable's levels or columns."""
    if isinstance(variable, Factor):
        return len(variable.levels)
    return variable.size if isinstance(variable, Polynomial | Spline) else 1


def _names(variable: Covariate) -> list[str]:
    if isinstance(variable, Factor):
        return [f"{variable.label}[{level}]" for level in variable.levels]
    if isinstance(variable, Polynomial | Spline):
        return [f"{variable.label}[{j + 1}]" for j in range(variable.size)]
    return [variable.label]


def too_wide(linear: LinearTerm, widest: Piece, reason: str) -> str:
    """Say that there are too many columns, which term has the most, and what to do."""
    members = [linear.variables[place] for place in widest.variables]
    factors = [variable for variable in members if isinstance(variable, Factor)]
    message = f"The terms make {linear.size:,} columns, and {reason}."
    if linear.width(widest) > 1:
        message += f" {widest.part} alone makes {linear.width(widest):,}."
    if factors and linear.width(widest) > 10:
        factor = max(factors, key=size_of)
        message += (
            f" {factor.label!r} has {len(factor.levels):,} levels: a factor with many levels "
            f"belongs in a group term, (1 | {factor.label})."
        )
    return f"{message} {MANY_PREDICTORS}"
