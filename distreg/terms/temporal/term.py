"""Read ``ar1(time, gr=g)`` and ``rw(time, gr=g, order=1)``, and give each time a state."""

# TermSpec and Term document the methods.
# ruff: noqa: D102

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Column, Expression, Source, checked, cross
from distreg.covariates.learner import Learner
from distreg.data.columns import label_of
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula import Node, PredictorSpec, Product
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, is_bar, whole
from distreg.formula.specs import columns_of, names_in
from distreg.priors.prior import Prior
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import SparseTerm, Term, TermSpec
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.levels import Levels, bare, group_source, source_columns
from distreg.terms.panels import Panel, Path, PathsPanel
from distreg.terms.slots import PriorSlot
from distreg.terms.temporal.nodes import ROUNDING, Nodes, TimeBlock
from distreg.terms.temporal.paths import Autoregression, Dynamics, ProcessPaths, Walk
from distreg.terms.temporal.prior import AutoregressivePrior, WalkPrior
from distreg.terms.variables import TermDraws, Variable

# A walk of order 2 has a precision that grows as the cube of 1 / gap, which rounding would ruin.
# So its nodes are this many steps apart, and it is straight for that long. That leaves out 1/64 of
# the variance of a step.
_CLOSEST_IN_ORDER_2 = 0.25
# The mean square of a walk of sd 1 over a time of 1, about its mean or about its line.
_MEAN_SQUARE = {1: 1 / 6, 2: 1 / 420}


@dataclass(frozen=True)
class ProcessSpec(TermSpec):
    """``ar1()``, whose `order` is 0, or ``rw()``."""

    calls = ("ar1", "rw")
    advice_if_nested = "For a process in each group, write gr=g."

    source: Node = field(compare=False)
    time: Node
    group: Product
    order: int

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        names = ["time", "gr", "order"][: 3 if call.value == "rw" else 2]
        bound, resolver = bind(call, names, required=1, positional=2), expander.resolver
        if is_bar(bound["time"]):
            raise call.error(f"Write {call.value}(time, gr=g), with time as a number or a date.")
        group: Product = ()
        if "gr" in bound:
            found = expander.plain(bound["gr"], "a group")
            if found.intercept is not None or len(found.products) != 1:
                raise bound["gr"].error("gr takes one group, as in gr=g or gr=a:b.")
            (group,) = found.products.values()
        order = int(call.value == "rw")
        if "order" in bound:
            order = whole(bound["order"], resolver.constant(bound["order"]), "order", 2)
        return [cls(call, resolver.variable(bound["time"]), group, order)]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return names_in(call)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.time, *self.group])

    @property
    def group_columns(self) -> tuple[str, ...]:
        return columns_of(self.group)

    def requires(self, learner: Learner, present: Callable[[Product], bool]) -> Sequence[Product]:
        """Ask for the line in time, of which a walk of order 2 holds none."""
        return [(self.time,)] if self.order == 2 else []

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        own = self.time, bool(self.order)
        alike = [
            x for x in part.terms if isinstance(x, ProcessSpec) and (x.time, bool(x.order)) == own
        ]
        name = self.source.text if len(alike) > 1 else f"{self.source.value}({self.time.text})"
        time, sources = (
            learner.number(self.time),
            tuple(group_source(x, learner) for x in self.group),
        )
        labels = learner.labels(*sources) if sources else ("",)
        if len(set(labels)) < len(labels):
            raise DataError(
                f"{name}: two groups get the same name. Take the ':' out of the labels."
            )
        group = ":".join(bare(node).text for node in self.group)
        read = partial(_series_and_times, Levels(name, labels), sources, time)
        series, times = learner.points(read).tally().gathered().x.T
        closest = _CLOSEST_IN_ORDER_2 if self.order == 2 else ROUNDING
        nodes = Nodes.of(series.astype(np.int64), times, closest)
        if nodes is None or len(nodes.times) <= self.order:
            where = f" within any {group}" if group else ""
            raise DataError(f"{name}: {time.label!r} has too few values{where} for a process.")
        if not self.order:
            return [AutoregressiveTerm(name, time, group, sources, labels, nodes)]
        centred = len(labels) == 1 and part.linear.intercept and not sources
        return [WalkTerm(name, time, group, sources, labels, nodes, self.order, centred)]


def _series_and_times(
    levels: Levels, sources: Sequence[Source], time: Expression, table: Table
) -> Array:
    series = levels.find(cross(sources, table))[0] if sources else np.zeros(table.n)
    return np.column_stack([series, checked(time, table)])


@dataclass(frozen=True, eq=False)
class ProcessTerm(SparseTerm):
    """A process with a state at each of its `nodes`.

    Attributes
    ----------
    name : str
    time : Expression
    group : str
        What names the series, or "" if there is one.
    sources : tuple
        Its columns or expressions.
    series : tuple of str
        Their labels.
    nodes : Nodes
    """

    name: str
    time: Expression
    group: str
    sources: tuple[Source, ...]
    series: tuple[str, ...]
    nodes: Nodes

    @abstractmethod
    def dynamics(self, draws: TermDraws) -> Dynamics:
        """Return how its state moves under each draw."""

    @cached_property
    def levels(self) -> tuple[str, ...]:  # type: ignore[override]
        times: Any = self.nodes.times
        if isinstance(self.time, Column) and self.time.kind == "date":
            elapsed = pd.to_timedelta(np.round(times * 86_400e6), unit="us")
            times = pd.Timestamp(self.time.origin) + elapsed
        pairs = zip(self.nodes.series, map(label_of, times), strict=True)
        return tuple(f"{self.series[at]}:{time}" if self.group else time for at, time in pairs)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.time.columns, *source_columns(self.sources)]))

    @property
    def labels(self) -> tuple[str, ...]:
        return ("level",)

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(f"{label} | {self.name}" for label in self.labels)

    @cached_property
    def _known(self) -> Levels:
        return Levels(self.name, self.series)

    def block(self, table: Table) -> Block:
        series, unseen = np.zeros(table.n, np.intp), tuple[str, ...]()
        if self.sources:
            series, unseen = self._known.find(cross(self.sources, table))
        return TimeBlock(self.nodes, len(self.labels), series, checked(self.time, table), unseen)

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        assert isinstance(block, TimeBlock)
        return ProcessPaths(block, self.nodes, draws.coefficients, self.dynamics(draws), randomness)

    @property
    def facts(self) -> str:
        series = f" in {len(self.series):,} series by {self.group}" if self.group else ""
        return f"{len(self.nodes.times):,} times{series}"

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        return [PathsPanel(self.name, self.columns, self.time, self._paths, self.group)]

    def _paths(self) -> list[Path]:
        def levels(own: slice, coefficients: Array) -> Array:
            return coefficients[:, own, 0]

        runs = map(slice, self.nodes.starts[:-1], self.nodes.starts[1:])
        return [
            Path(label, self.nodes.times[own], partial(levels, own))
            for label, own in zip(self.series, runs, strict=True)
        ]

    @property
    def values_of_rows(self) -> str:
        """Nothing, if it is one series with no gap: such times are nobody's own."""
        complete = self.nodes.regular and self.nodes.gaps.max() < 1.5 * self.nodes.step
        return "" if complete and not self.group else "times"

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}


@dataclass(frozen=True, eq=False)
class AutoregressiveTerm(ProcessTerm):
    """``ar1()``."""

    @property
    def scale_labels(self) -> tuple[str, ...]:
        return f"sd({self.name})", f"rho({self.name})"

    def reported(self, parameter: str) -> list[Variable]:
        """Also report the correlation over the typical gap, where that is not one unit."""
        label = f"rho({self.name})[{self.nodes.step:.6g}]"
        rows = () if np.isclose(self.nodes.step, 1) else (label,)
        typical = Variable.scalar(parameter, self.name, label, "derived")
        return [*super().reported(parameter), replace(typical, rows=rows)]

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        return ScalesDefault.of([slot.unit], Prior("Beta", alpha=1, beta=1))

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        return AutoregressivePrior(self.nodes, default, self.scale_labels, slot.chosen)

    def dynamics(self, draws: TermDraws) -> Dynamics:
        return Autoregression(draws.scales[:, 0], draws.derived[0], self.nodes)


@dataclass(frozen=True, eq=False)
class WalkTerm(ProcessTerm):
    """``rw()``. Unless it is `centred`, each series starts from a normal state of its own."""

    order: int
    centred: bool

    @property
    def labels(self) -> tuple[str, ...]:
        return ("level", "slope")[: self.order]

    @property
    def scale_labels(self) -> tuple[str, ...]:
        first = () if self.centred else self.effect_names
        return f"sd({self.name})", *(f"sd(first {effect})" for effect in first)

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        """Let a walk, over the length of a typical series, vary by about one unit."""
        nodes = self.nodes
        lengths = nodes.times[nodes.starts[1:] - 1] - nodes.times[nodes.starts[:-1]]
        length = float(np.median(lengths[lengths > 0]))
        units = [(_MEAN_SQUARE[self.order] * length ** (2 * self.order - 1)) ** -0.5, 1, 2 / length]
        return ScalesDefault.of([slot.unit * unit for unit in units[: len(self.scale_labels)]])

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        return WalkPrior(self.nodes, self.order, default, self.scale_labels, slot.chosen)

    def dynamics(self, draws: TermDraws) -> Dynamics:
        return Walk(self.order, draws.scales)
