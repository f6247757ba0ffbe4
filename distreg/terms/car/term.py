"""Read ``car(region, W, type=)``, and give each region of the graph an effect."""

# TermSpec and Term document the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Array, Indices
from distreg.covariates.expressions import Source, labels_of
from distreg.covariates.learner import Learner, naming
from distreg.covariates.structures import Structure, read_name
from distreg.data.table import Table
from distreg.errors import DataError, did_you_mean
from distreg.formula import Node, PredictorSpec, Product
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind
from distreg.formula.specs import names_in
from distreg.priors.prior import Prior
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.car.prior import PRIORS, connected_parts
from distreg.terms.contract import SparseTerm, Term, TermSpec
from distreg.terms.contributions import Contribution, KnownLevels, Randomness
from distreg.terms.levels import Levels, bare, group_source, source_columns
from distreg.terms.panels import LevelsPanel, Panel
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import TermDraws

# Each part of two or more regions has a constraint, which is held as a dense row.
MOST_PARTS = 100
_ISLANDS = "An island is a row of edges with one label, or has an empty list of neighbours."
_BRMS_TYPES = {"escar": " Write 'proper'.", "esicar": " Write 'icar'.", "bym": " Write 'bym2'."}


@dataclass(frozen=True)
class CarSpec(TermSpec):
    """``car(region, W, type=)``."""

    calls = ("car",)

    source: Node = field(compare=False)
    region: Node
    graph: Node
    kind: str

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        bound, resolver = (
            bind(call, ["region", "W", "type"], required=2, positional=3),
            expander.resolver,
        )
        kind = resolver.constant(bound["type"]) if "type" in bound else "bym2"
        if kind not in PRIORS:
            advice = _BRMS_TYPES.get(kind) or did_you_mean(kind, PRIORS)
            raise bound["type"].error(f"type must be 'bym2', 'icar' or 'proper'.{advice}")
        graph = read_name(bound["W"], "car(region, W)")
        if graph.value in resolver.columns and not names_in(bound["region"]) <= {*resolver.columns}:
            raise call.error("The regions' column comes first, and then the graph: car(region, W).")
        return [cls(call, resolver.variable(bound["region"]), graph, kind)]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return names_in(bind(call, ["region", "W", "type"], required=2, positional=3)["region"])

    @property
    def columns(self) -> tuple[str, ...]:
        return self.region.columns

    @property
    def includes(self) -> Sequence[Product]:
        return [(self.region,)]

    @property
    def group_columns(self) -> tuple[str, ...]:
        return self.columns

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        region, graph = bare(self.region).text, learner.structures.graph(self.graph)
        alike = [x for x in part.terms if isinstance(x, CarSpec) and x.region == self.region]
        name = self.source.text if len(alike) > 1 else f"car({region})"
        source, parts = group_source(self.region, learner), connected_parts(graph)
        Levels(name, graph.labels, graph.name, _ISLANDS).find(
            labels_of(source, learner.witnesses(source))
        )
        if not len(graph.entries):
            raise DataError(f"{name}: the graph {graph.name!r} has no edges. Write (1 | {region}).")
        if (count := np.sum(np.bincount(parts) > 1)) > MOST_PARTS:
            raise DataError(
                f"{name}: the graph {graph.name!r} falls into {count:,} parts, not counting "
                f"islands; the limit is {MOST_PARTS}. Join some parts by an edge."
            )
        with naming(self.source, name):
            tabulate = partial(PRIORS[self.kind].tabulate, graph, parts)
            table = learner.once((graph.name, self.kind), tabulate)
        return [CarTerm(name, region, source, graph, self.kind, parts, table)]


@dataclass(frozen=True, eq=False)
class CarTerm(SparseTerm):
    """An effect for each region of a graph, whether or not it has rows.

    Attributes
    ----------
    name, region : str
    source : str or Expression
        What names each row's region.
    graph : Structure
    kind : {"bym2", "icar", "proper"}
    parts : array of int
        Each region's connected part.
    table : array
        What its prior has worked out from the graph.
    """

    name: str
    region: str
    source: Source
    graph: Structure
    kind: str
    parts: Indices
    table: Array

    @property
    def levels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.graph.labels

    @property
    def columns(self) -> tuple[str, ...]:
        return source_columns([self.source])

    @property
    def labels(self) -> tuple[str, ...]:
        return PRIORS[self.kind].effects

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(f"{label} | {self.name}" for label in self.labels)

    @property
    def structures(self) -> Sequence[Structure]:
        return [self.graph]

    @cached_property
    def _known(self) -> Levels:
        return Levels(self.name, self.levels, self.graph.name, _ISLANDS)

    def block(self, table: Table) -> Block:
        codes, _ = self._known.find(labels_of(self.source, table))
        return Block(np.ones((table.n, len(self.labels))), codes)

    @property
    def scale_labels(self) -> tuple[str, ...]:
        return (f"sd({self.name})", f"rho({self.name})")[: 1 + PRIORS[self.kind].has_rho]

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        return ScalesDefault.of([slot.unit], Prior("Beta", alpha=1, beta=1))

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        learnt = self.graph, self.parts, self.table
        return PRIORS[self.kind](*learnt, default, self.scale_labels, slot.chosen)

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        return KnownLevels(block, draws.coefficients)

    @property
    def level_names(self) -> tuple[str, ...]:
        return self.region, self.name

    def level_effects(self, draws: TermDraws) -> tuple[Sequence[str], dict[str, Array]]:
        return self.levels, {self.name: draws.coefficients.sum(axis=2)}

    @property
    def facts(self) -> str:
        sizes = np.bincount(self.parts)
        islands, parts = int(np.sum(sizes == 1)), int(np.sum(sizes > 1))
        counts = {"regions": len(self.levels), "edges": len(self.graph.entries)}
        counts |= {"islands": islands, "parts": parts if parts > 1 else 0}
        shown = [f"{n:,} {noun[: -1 if n == 1 else None]}" for noun, n in counts.items() if n]
        return ", ".join([self.kind, *shown])

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        return [LevelsPanel(self.name, (self.region,), 0)]

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        """Keep the regions: they come from the graph, and not from the rows."""
        return {}
