"""Penalised smooths, alone or by a factor or a number."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask, Positions
from distreg.bases import AdaptiveSmooth, Smooth
from distreg.bases.bulk import bulk_wiggle
from distreg.bases.coarse import coarse_smooth
from distreg.bases.functions import Deviations, Spherical
from distreg.bases.sphere import check_latitudes
from distreg.covariates.expressions import Column, Expression, Factor, checked, note_range
from distreg.data.frames import as_frame
from distreg.data.points import Points, Weighted, chunks
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.errors import DataError
from distreg.formula.specs import columns_of
from distreg.priors.prior import Prior
from distreg.priors.term import TermPrior
from distreg.terms import rank
from distreg.terms.blocks import Block
from distreg.terms.contract import Term
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.linear.term import LinearTerm
from distreg.terms.panels import Curve, EffectPanel, Panel, beyond, is_logarithmic
from distreg.terms.rows import Rows
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.smooth.beyond import Continuation, distances
from distreg.terms.smooth.block import Place, SmoothBlock, arguments_of
from distreg.terms.smooth.prior import (
    VANISHING_SHAPE,
    SmoothDefault,
    SmoothPrior,
    learn_smooth,
    scale_labels,
)
from distreg.terms.smooth.shapes import ShapePrior
from distreg.terms.variables import TermDraws, Variable

_BASIS_NOISE = 1e-8  # the error of a column that came out of a decomposition


@dataclass(frozen=True, eq=False)
class SmoothTerm(Term):
    """A smooth, or for a factor ``by`` the smooth of one level, which is zero in other rows.

    Attributes
    ----------
    name : str
        ``s(x)``, ``te(x, z)``, ``s(x):z`` for a numeric ``by``, ``s(x):g[b]`` for a factor.
    smooth : distreg.bases.Smooth
    arguments : tuple of Expression
        Its variables. Under ``bs='sz'`` they are the one of numbers, and then the factor.
    level : str or None
        The level of a factor ``by``.
    kind : {"s", "te", "ti"}
    title : str
        Its name without the level, which the smooths of all levels share.
    """

    name: str
    smooth: Smooth
    arguments: tuple[Expression, ...]
    multiplier: Expression | None
    level: str | None
    kind: str
    title: str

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

    @property
    def centred(self) -> bool:
        """Whether its basis leaves the constant to other terms."""
        if isinstance(self.smooth.functions, Deviations):
            return self.smooth.functions.centred
        return self.by is None or self.level is not None

    @property
    def penalties(self) -> Array:
        """Those of its prior, one for each of its scales."""
        return self.smooth.penalties

    def covariates(self, frame: pd.DataFrame) -> Array:
        """Return the values of its arguments, one column each."""
        return covariates_of(self.arguments, Table.of(as_frame(frame), columns_of(self.arguments)))

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        x, by, used = covariates_of(self.arguments, table), None, slice(None)
        if isinstance(self.multiplier, Factor):
            by = used = has_level(self.multiplier, self.level, table)
        elif self.multiplier is not None:
            by = checked(self.multiplier, table)
        for argument, values, ends in zip(self.arguments, x.T, self.smooth.limits, strict=True):
            note_range(table, self.name, argument, values[used], ends)
        if isinstance(self.smooth.functions, Spherical):
            self._check_places(x[used], table)
        return SmoothBlock(self.smooth, x, by)

    def _check_places(self, x: Array, table: Table) -> None:
        """Refuse latitudes past a pole, and note the rows beyond the data's part of the sphere."""
        try:
            check_latitudes(x[:, 0])
        except DataError as error:
            raise DataError(f"{self.name}: {error}") from None
        if count := np.count_nonzero(distances(self.smooth, x)):
            rows = f"{count:,} rows have" if count > 1 else "1 row has"
            table.beyond.append(
                f"{rows} {join_names(self.variables)} outside the circle that holds the data, in "
                f"{self.name}"
            )

    def _levels_among(self, terms: Sequence[Term]) -> dict[int, "SmoothTerm"]:
        """Return itself and the smooths of the other levels, by their places."""
        return {at: term for at, term in smooths_among(terms).items() if term.title == self.title}

    def check_identified(
        self, slot: Slot, terms: Sequence[Term], anchored: Collection[str]
    ) -> None:
        """Refuse unpenalised columns that repeat linear ones. The first level checks for all."""
        levels = self._levels_among(terms)
        if slot.place == min(levels):
            _check_overlap(slot, cast(LinearTerm, terms[0]), levels, anchored)

    def default_prior(self, slot: PriorSlot) -> SmoothDefault:
        unit, wiggle = slot.unit, 1.0
        if self.by is not None and self.level is None:
            # The smooth is a slope, so its size depends on the units of what it multiplies.
            squares = slot.rows.map(partial(_first_squared, (slot.parameter, slot.place)))
            unit /= float(Points(squares).average()[0]) ** 0.5
        if slot.robust:
            wiggle = bulk_wiggle(self.smooth, arguments_of(slot.rows, (slot.parameter, slot.place)))
        return learn_smooth(unit, len(self.penalties), wiggle)

    def prior(self, default: SmoothDefault, slot: PriorSlot) -> TermPrior:
        penalties = self.penalties
        if self.smooth.shape:
            return ShapePrior(self.name, penalties, default.unit, slot.chosen)
        return SmoothPrior(self.name, self.scale_labels, penalties, default, slot.chosen)

    @property
    def scale_labels(self) -> tuple[str, ...]:
        count, margins = len(self.smooth.penalties), self.variables
        if isinstance(self.smooth, AdaptiveSmooth):
            margins = tuple(str(i + 1) for i in range(count))
        return tuple(scale_labels(self.name, margins, count))

    def reported(self, parameter: str) -> list[Variable]:
        """Also report the root mean square over the rows, since the sd measures only the bends."""
        variables = super().reported(parameter)
        if self.smooth.root is not None:
            variables.insert(
                1, Variable.scalar(parameter, self.name, f"rms({self.name})", "derived")
            )
        return variables

    def derived(self, coefficients: Any) -> list[Any]:
        if self.smooth.root is None:
            return []
        return [((coefficients @ self.smooth.root.T) ** 2).sum(axis=-1) ** 0.5]

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        assert isinstance(block, SmoothBlock)
        if self.smooth.widens:
            outside = distances(self.smooth, block.x)
            if block.by is not None:
                outside[block.by == 0] = 0.0
            if outside.any():
                return _BeyondTheData(block, outside, draws, randomness)
        return super().contribution(block, draws, randomness)

    def period(self, column: str) -> float | None:
        axes = zip(self.arguments, self.smooth.limits, self.smooth.unit, strict=True)
        for argument, ends, unit in axes:
            if isinstance(argument, Column) and argument.name == column and np.isinf(ends).all():
                return float(unit)
        return None

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        """Make one panel for all levels' curves, which the first returns; or for each's surface."""
        if isinstance(factor := self.arguments[-1], Factor):
            return [self._panel_of_levels(factor)]
        # A map has the longitude across.
        on_sphere = isinstance(self.smooth.functions, Spherical)
        along = columns_of(self.arguments[::-1] if on_sphere else self.arguments)
        together = list(self._levels_among(terms).values()) if len(along) == 1 else [self]
        if together[0] is not self:
            return []
        panel = EffectPanel(
            self.title if len(along) == 1 else self.name,
            (*self.columns, *(term.name for term in together)),
            along,
            tuple(term._curve() for term in together),
            logarithmic=is_logarithmic(self.arguments[0]),
            legend=self.by,
            per_unit_of=self.by if self.level is None and len(along) == 1 else None,
        )
        return [panel]

    def _panel_of_levels(self, factor: Factor) -> Panel:
        """Show the departure of each level, over the range of all levels' rows."""

        def columns(code: int, frame: pd.DataFrame) -> Array:
            x = covariates_of(self.arguments[:1], Table.of(as_frame(frame), along))
            return self.smooth.evaluate(np.column_stack([x, np.full(len(x), code)]))

        along = columns_of(self.arguments[:1])
        curves = tuple(
            Curve(self.name, partial(columns, code), label=level)
            for code, level in enumerate(factor.levels)
        )
        logarithmic = is_logarithmic(self.arguments[0])
        return EffectPanel(
            self.name, self.columns, along, curves, logarithmic=logarithmic, legend=factor.label
        )

    def _curve(self) -> Curve:
        def columns(frame: pd.DataFrame) -> Array:
            return self.smooth.evaluate(self.covariates(frame))

        def hidden(frame: pd.DataFrame) -> Mask:
            return beyond(self.covariates(frame), self.smooth.limits)

        level = (self.by, self.level) if self.by and self.level else None
        shaped = bool(self.smooth.shape)
        return Curve(self.name, columns, None, hidden, self.level or "", level, constrained=shaped)

    @property
    def movable_dates(self) -> list[Column]:
        return [x for x in self.arguments if isinstance(x, Column) and x.kind == "date"]

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        smooth = self.smooth
        shifts = np.array([days if x in self.movable_dates else 0.0 for x in self.arguments])
        moved = replace(
            smooth, origin=smooth.origin + shifts, limits=smooth.limits + shifts[:, None]
        )
        return {id(smooth): coarse_smooth(moved, coefficients())}


@dataclass(frozen=True, eq=False)
class SelectedTerm(SmoothTerm):
    """A smooth that can vanish whole: the columns that its basis leaves free get a scale too.

    This is the double penalty of Marra and Wood (2011). The new scale comes last.
    """

    @cached_property
    def penalties(self) -> Array:
        """Those of the basis, and one under which the free part's mean square is its variance."""
        assert self.smooth.root is not None
        free = ~self.smooth.penalties.any(axis=0)
        return np.vstack([self.smooth.penalties, free * np.sum(self.smooth.root[:, free] ** 2)])

    def default_prior(self, slot: PriorSlot) -> SmoothDefault:
        return replace(
            super().default_prior(slot), scale=Prior("Weibull", alpha=VANISHING_SHAPE, beta=1)
        )

    @property
    def scale_labels(self) -> tuple[str, ...]:
        return (*super().scale_labels, f"sd({self.name})[linear part]")


class _BeyondTheData(Contribution):
    """A smooth at rows of which some are `outside` its range, where its prior adds a path."""

    def __init__(
        self, block: SmoothBlock, outside: Array, draws: TermDraws, randomness: Randomness
    ) -> None:
        super().__init__((block, draws.coefficients))
        self._block, self._outside = block, outside.any(axis=(1, 2))
        self._paths = Continuation(
            block.smooth,
            draws.coefficients,
            draws.scales[:, : len(block.smooth.penalties)],  # the bends' alone
            outside.max(axis=0),
            randomness.key,
            centred=randomness.centred,
        )

    def add_rest(self, total: Array, rows: Positions) -> Array:
        if len(some := np.flatnonzero(self._outside[rows])):
            part = self._block.part(rows).part(some)
            total[:, some] += self._paths.at(part.x) * (1.0 if part.by is None else part.by)
        return total

    def has_rest(self, rows: Positions) -> bool:
        return bool(self._outside[rows].any())

    def from_prior(self, rows: Positions) -> Mask:
        return self._outside[rows]


def smooths_among(terms: Sequence[Term]) -> dict[int, SmoothTerm]:
    """Return the smooths among a parameter's terms, by their places."""
    return {at: term for at, term in enumerate(terms) if isinstance(term, SmoothTerm)}


def _first_squared(place: Place, rows: Rows) -> Weighted:
    block = rows.block(*place)
    squares = [block.take(some).values[:, 0] ** 2 for some in chunks(rows.n, 8)]
    return rows.weighted(np.concatenate(squares))


def covariates_of(arguments: Sequence[Expression], table: Table) -> Array:
    """Return the values of some arguments, one column each."""
    values = [checked(argument, table) for argument in arguments]
    return values[0][:, None] if len(values) == 1 else np.column_stack(values)


def has_level(by: Factor, level: str | None, table: Table) -> Any:
    """Mark the rows of one level of a factor."""
    return by.evaluate(table) == by.levels.index(level)


def _check_overlap(
    slot: Slot, linear: LinearTerm, levels: dict[int, SmoothTerm], anchored: Collection[str]
) -> None:
    smooths, constant = list(levels.values()), slot.implied_intercept
    unanchored, names = linear.free_columns(slot, anchored)
    free = [int((~term.smooth.penalties.any(axis=0)).sum()) for term in smooths]
    widths = dict(zip([0, *levels], [unanchored, *map(range, free)], strict=True))
    where, known = f"the formula of {slot.parameter}", len(names)
    names += [term.name for term, count in zip(smooths, free, strict=True) for _ in range(count)]
    if len(names) == known:
        return
    noise = np.where(np.arange(len(names)) < known, rank.ROUNDING, _BASIS_NOISE)
    if (found := rank.find_collinear(slot.rows, slot.parameter, widths, constant, noise)) is None:
        return
    term, others = (
        smooths[0],
        {unanchored[at - constant] for at in found[1] if constant <= at < known},
    )
    name, parts = term.name, [part for part, at in linear.parts.items() if others.intersection(at)]
    if term.level is not None:
        # The main effect of the factor only makes up for the centring of each level.
        name = names[found[0]]
        parts = [part for part in parts if part != term.by] or parts
    elif isinstance(term.smooth.functions, Deviations):
        # The main effects only make up for the coding of their interaction.
        parts = [part for part in parts if part not in term.variables] or parts
    if not parts:
        raise DataError(
            f"In {where}, the unpenalised part of {name} is collinear with the Intercept or with "
            "itself. Its variables, and its by variable, must vary independently."
        )
    raise DataError(
        f"In {where}, {name} is collinear with {join_names(parts)}: the smooth already "
        f"contains that linear effect. Remove {join_names(parts)} from the formula."
    )
