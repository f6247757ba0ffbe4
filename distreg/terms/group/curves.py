"""A random curve for each group: ``s(x, g, bs='fs')``.

Each group's curve is a level, a line and a penalised spline, whose coefficients are independent
normals with three sds that all groups share (Pedersen et al. 2019). It is thus a group term whose
effects are the columns of a basis.
"""

# Term, TermSpec and TermPrior document the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Array
from distreg.bases import Smooth, make_smooth
from distreg.bases.coarse import coarse_smooth
from distreg.covariates.expressions import Column, Expression, Source, checked, cross, note_range
from distreg.covariates.learner import Learner, naming
from distreg.data.table import Table
from distreg.formula import Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, is_number, split_arguments, whole
from distreg.formula.specs import columns_of, names_in
from distreg.formula.syntax import with_basis
from distreg.priors.prior import Description
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import Estimate, TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import GroupedTerm, Term, TermSpec
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.group.effects import AveragedEffects, GroupEffects
from distreg.terms.group.spec import check_levels, split_groups
from distreg.terms.levels import Levels, bare, group_source, source_columns
from distreg.terms.panels import Panel, Path, PathsPanel
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import TermDraws

_PLOTTED_POINTS, _CHECKED_GROUPS = 100, 20


@dataclass(frozen=True)
class CurvesSpec(TermSpec):
    """``s(x, g, bs='fs', k=, period=)``. The options are keywords of `bases.make_smooth`."""

    calls = (with_basis("s", "fs"),)

    source: Node = field(compare=False)
    variables: tuple[Node, ...]
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        resolver = expander.resolver
        unnamed, keywords = split_arguments(call)
        if len(unnamed) != 2:
            raise call.error("bs='fs' takes one number and one group, as in s(x, g, bs='fs').")
        bound = bind(keywords, ["bs", "k", "period"], required=1, positional=0)
        options: dict[str, Any] = {}
        if "k" in bound:
            k = resolver.constant(bound["k"])
            options["k"] = (whole(bound["k"], k, "k", limits.GROUP_EFFECTS),)
        if "period" in bound:
            if not (is_number(period := resolver.constant(bound["period"])) and period > 0):
                raise bound["period"].error("period must be a positive number.")
            options |= {"bs": ("cc",), "period": (period,)}
        return [cls(call, tuple(map(resolver.variable, unnamed)), tuple(options.items()))]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        unnamed, _ = split_arguments(call)
        return names_in(unnamed[-1]) if unnamed else set()

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.variables)

    @property
    def includes(self) -> Sequence[Product]:
        return [self.variables[1:]]

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        numbers, groups = split_groups(self.variables, learner)
        if not numbers:
            raise self.variables[0].error("A curve needs numbers, and both variables are factors.")
        x, source, group = learner.number(numbers[0]), group_source(groups[0], learner), groups[0]
        name = f"s({', '.join(bare(node).text for node in self.variables)})"
        check_levels(name, bare(group).text, levels := learner.labels(source))
        with naming(self.source, name):
            smooth = make_smooth(learner.values(x), centre=False, **dict(self.options))
        learner.reserve(name, smooth.size)
        return [CurvesTerm(name, bare(group).text, levels, CurveBasis(name, smooth, x), source)]


@dataclass(frozen=True, eq=False)
class CurveBasis(Term):
    """The columns of one group's curve: the constant, any line, and the penalised ones."""

    name: str
    smooth: Smooth
    x: Expression

    @property
    def columns(self) -> tuple[str, ...]:
        return self.x.columns

    @cached_property
    def labels(self) -> tuple[str, ...]:
        bends = int(self.smooth.penalties.any(axis=0).sum())
        free = ("level", "line")[: self.smooth.size - bends]
        return *free, *(f"{self.name}[{j + 1}]" for j in range(bends))

    def block(self, table: Table) -> Block:
        x = checked(self.x, table)
        note_range(table, self.name, self.x, x, self.smooth.limits[0])
        return Block(self.smooth.evaluate(x[:, None]))

    def prior(self, default: Any, slot: PriorSlot) -> TermPrior:
        raise NotImplementedError("The groups' curves have the prior.")


@dataclass(frozen=True, eq=False)
class CurvesTerm(GroupedTerm):
    """The `basis`, with one set of coefficients for each label of the `source`."""

    name: str
    group: str
    levels: tuple[str, ...]
    basis: CurveBasis
    source: Source
    withheld: int = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.basis.columns, *source_columns([self.source])]))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.basis.labels

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(f"{label} | {self.name}" for label in self.labels)

    @property
    def ungrouped(self) -> Term:
        return self.basis

    @property
    def group_columns(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else ()

    @cached_property
    def _known(self) -> Levels:
        return Levels(self.name, self.levels)

    def block(self, table: Table) -> Block:
        return Block(self.basis.block(table).values, *self._known.find(cross([self.source], table)))

    @cached_property
    def _scale_of_column(self) -> Any:
        """The place of each column's sd among the `scale_labels`."""
        return np.where(self.basis.smooth.penalties[0], 0, 1 + np.arange(len(self.labels)))

    @property
    def scale_labels(self) -> tuple[str, ...]:
        free = self.effect_names[: self._scale_of_column.max()]
        return f"sd({self.name})", *(f"sd({effect})" for effect in free)

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        # Each of the three parts of a curve has a root mean square of 1 when its sd is 1.
        return ScalesDefault.of([slot.unit] * len(self.scale_labels))

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        places = np.tile(self._scale_of_column, (len(self.levels), 1))
        return CurvesPrior(default, self.scale_labels, slot.chosen, places)

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        root = draws.scales[:, self._scale_of_column, None] * np.eye(len(self.labels))
        if block.codes is None:
            return AveragedEffects(block, root)
        return GroupEffects(block, len(self.levels), draws, root, randomness.key)

    def level_effects(self, draws: TermDraws) -> tuple[Sequence[str], dict[str, Array]]:
        """Leave out the bends, which mean nothing one by one."""
        levels, effects = super().level_effects(draws)
        shown = self.labels[: self._scale_of_column.max()]
        return levels, {f"{label} of {self.name}": effects[label] for label in shown}

    def period(self, column: str) -> float | None:
        smooth, x = self.basis.smooth, self.basis.x
        cyclic = isinstance(x, Column) and x.name == column and np.isinf(smooth.limits).all()
        return float(smooth.unit[0]) if cyclic else None

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        if self.withheld and overview:
            return []
        return [PathsPanel(self.name, (self.group,), self.basis.x, self._paths, self.group)]

    def _paths(self) -> list[Path]:
        self.require_effects()
        smooth = self.basis.smooth
        x = smooth.origin + smooth.unit * np.linspace(0, 1, _PLOTTED_POINTS)
        if np.isfinite(smooth.limits).all():
            x = np.linspace(smooth.limits[0, 0], smooth.limits[0, 1], _PLOTTED_POINTS)
        columns = smooth.evaluate(x[:, None])

        def curve(level: int, coefficients: Array) -> Array:
            return coefficients[:, level] @ columns.T

        return [Path(label, x, partial(curve, at)) for at, label in enumerate(self.levels)]

    @property
    def movable_dates(self) -> list[Column]:
        x = self.basis.x
        return [x] if isinstance(x, Column) and x.kind == "date" else []

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        smooth, shift = self.basis.smooth, days if self.movable_dates else 0.0
        moved = replace(smooth, origin=smooth.origin + shift, limits=smooth.limits + shift)
        # A few groups' curves show how exact the new basis must be.
        some = np.concatenate(np.moveaxis(coefficients()[:, :, :_CHECKED_GROUPS], 2, 1))
        return {id(smooth): coarse_smooth(moved, some)}


class CurvesPrior(TermPrior):
    """Independent normals. `places` says which sd each has, and is (levels, columns)."""

    def __init__(
        self, default: ScalesDefault, labels: Sequence[str], chosen: Any, places: Any
    ) -> None:
        self._default, self._places, self.size = default, places, places.size
        self.hypers = default.sds(labels, chosen)

    def diagonal(self, hypers: Any) -> Any:
        return (hypers**-2)[..., self._places.ravel()]

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        return self.diagonal(hypers), 0.0, -2 * np.log(hypers) @ np.bincount(self._places.ravel())

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        return b.reshape((*b.shape[:-1], *self._places.shape)), super().report(b, hypers)[1]

    def internal(self, coefficients: Array) -> Array:
        return coefficients.reshape(len(coefficients), -1)

    def widened(self, estimate: Estimate) -> tuple[float, ScalesDefault]:
        return self._default.widened(self.hypers, estimate)

    def describe(self) -> list[Description]:
        return self._default.noted(super().describe())
