"""Effects that vary by group, stored as one code a row."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from distreg.arrays import Array
from distreg.covariates.expressions import Factor, Source, cross
from distreg.data.table import Table
from distreg.errors import DataWarning, warn
from distreg.priors.term import TermPrior
from distreg.terms import rank
from distreg.terms.blocks import Block
from distreg.terms.contract import GroupedTerm, Term
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.group.covariance import (
    Covariance,
    GroupDefault,
    cor_labels,
    learn_group,
    sd_labels,
)
from distreg.terms.group.effects import AveragedEffects, GroupEffects, covariance_root
from distreg.terms.group.prior import GroupPrior
from distreg.terms.levels import Levels, source_columns
from distreg.terms.linear.term import LinearTerm
from distreg.terms.panels import LevelsPanel, Panel
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws

# Of the LKJ prior in files of format version 1.
_VERSION_1_ETA = 2.0


@dataclass(frozen=True, eq=False)
class GroupTerm(GroupedTerm):
    """Linear effects, in the data's units, with one set of coefficients for each group.

    Attributes
    ----------
    name : str
        Such as ``(1 + x | g)``.
    correlated : bool
        False for ``||``, and for a single effect.
    effects : LinearTerm
        The columns left of the bar.
    sources : tuple
        The columns or expressions right of the bar.
    """

    name: str
    group: str
    levels: tuple[str, ...]
    correlated: bool
    effects: LinearTerm
    sources: tuple[Source, ...]
    withheld: int = 0

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return tuple(dict.fromkeys([*self.effects.columns, *source_columns(self.sources)]))

    @property
    def labels(self) -> tuple[str, ...]:
        """One name for each effect."""
        return self.effects.labels

    def block(self, table: Table) -> Block:
        """Return its effects' columns and each row's group."""
        return Block(
            self.effects.block(table).values, *self._known.find(cross(self.sources, table))
        )

    @property
    def ungrouped(self) -> Term:
        return self.effects

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(source for source in self.sources if isinstance(source, str))

    def crossings(self) -> list[list[Factor]]:
        return self.effects.crossings()

    def check_leaves_noise(self, n: int) -> None:
        if len(self.levels) == n:
            warn(
                f"{self.name}: each of the {n:,} groups has one row, so the data cannot tell "
                "the groups' variation from the residual variation. Remove the term, or group by "
                "a column whose values repeat.",
                DataWarning,
            )

    def check_identified(
        self, slot: Slot, terms: Sequence[Term], anchored: Collection[str]
    ) -> None:
        if self.effects.pieces:
            every = {slot.place: range(self.effects.size)}
            found = rank.find_collinear(slot.rows, slot.parameter, every, False)
            rank.refuse_collinear(found, self.labels, self.name, "")

    def default_prior(self, slot: PriorSlot) -> GroupDefault:
        centred = self.correlated and self.labels[0] == "Intercept"
        if not slot.version_1:
            return learn_group(slot.points(), slot.unit, centred, slot.robust)
        centred = centred and slot.chosen.keys().isdisjoint(self.scale_labels)
        return replace(learn_group(slot.points(), slot.unit, centred, False), eta=_VERSION_1_ETA)

    def prior(self, default: GroupDefault, slot: PriorSlot) -> TermPrior:
        cors = cor_labels(self.labels, self.group) if self.correlated else {}
        covariance = Covariance(sd_labels(self.labels, self.group), cors, default, slot.chosen)
        return GroupPrior(covariance, len(self.levels))

    @cached_property
    def scale_labels(self) -> tuple[str, ...]:
        """The sds, and then any correlations, in the order that `covariance_root` takes."""
        correlations = cor_labels(self.labels, self.group) if self.correlated else {}
        return *sd_labels(self.labels, self.group), *correlations.values()

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        root = covariance_root(draws.scales, len(self.labels))
        if block.codes is None:
            return AveragedEffects(block, root)
        return GroupEffects(block, len(self.levels), draws, root, randomness.key)

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        if self.withheld and overview:
            return []
        names = self.name, self.group
        return [LevelsPanel(title, names, j) for j, title in enumerate(self.effect_names)]

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}

    @cached_property
    def _known(self) -> Levels:
        return Levels(self.name, self.levels)
