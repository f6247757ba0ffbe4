"""Group terms with the options of ``gr()`` and ``mm()``, or with a tag that links them."""

# Term documents the methods.
# ruff: noqa: D102

import itertools
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import cross
from distreg.covariates.structures import Structure
from distreg.data.columns import Labels
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula import limits
from distreg.priors.term import Choice, TermPrior
from distreg.terms.blocks import Block, SharedBlock
from distreg.terms.contract import NEW_GROUP, Member, Term
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.group.covariance import (
    Covariance,
    GroupDefault,
    cor_labels,
    joint_default,
    learn_group,
    sd_labels,
)
from distreg.terms.group.effects import AveragedEffects, GroupEffects, covariance_root
from distreg.terms.group.linked import LinkedPrior
from distreg.terms.group.membership import Membership, Stratum, UnknownGroups, all_labels, merged
from distreg.terms.group.prior import GroupPrior
from distreg.terms.group.relatives import RelatedEffects, RelatedPrior, Relatives
from distreg.terms.group.student import StudentEffects, StudentPrior
from distreg.terms.group.term import GroupTerm
from distreg.terms.levels import Levels
from distreg.terms.panels import LevelsPanel, Panel
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import TermDraws


@dataclass(frozen=True, eq=False)
class ExtendedGroupTerm(GroupTerm):
    """A `GroupTerm` with any of these.

    Attributes
    ----------
    membership : Membership or None
        If set, each of the `sources` names one of a row's groups. Otherwise they are crossed.
    stratum : Stratum or None
        If set, the term has only the groups at one level of a factor, and is zero in other rows.
    relatives : Relatives or None
    variance : float
        That of a group with no known relatives, as a multiple of the square of its sd.
    student : bool
    tag : str or None
    linked : tuple
        The parameter, the name and the effects of each term that has this tag, if there are two
        or more. The first reports their correlations.
    place : int
        Its own position among those.
    """

    membership: Membership | None = None
    stratum: Stratum | None = None
    relatives: Relatives | None = None
    variance: float = 1.0
    student: bool = False
    tag: str | None = None
    linked: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    place: int = 0

    # Its columns.

    @cached_property
    def ungrouped(self) -> Term:
        return UnknownGroups(self.name, self.effects, self.membership, self.stratum)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.ungrouped.columns, *super().columns]))

    @cached_property
    def _known(self) -> Levels:
        if self.relatives is None:
            return super()._known
        return Levels(self.name, [*self.levels, *self.relatives.others], self.relatives.given.name)

    def block(self, table: Table) -> Block:
        values = self.effects.block(table).values
        found = (all_labels if self.membership else cross)(self.sources, table)
        if self.stratum:
            own = self.stratum.rows(table)
            # Other rows may have any group, since their columns are zero.
            labels = (*found.labels, self.levels[0] if self.levels else NEW_GROUP)
            present, codes = np.unique(np.where(own, found.codes, -1), return_inverse=True)
            values, found = values * own[:, None], Labels(codes, tuple(labels[i] for i in present))
        codes, unseen = self._known.find(found)
        unseen = self.relatives.others if self.relatives else unseen
        if self.membership:
            return SharedBlock(values, codes, merged(codes, self.membership.shares(table)), unseen)
        return Block(values, codes, unseen)

    def in_new_group(self, block: Block) -> Block:
        if self.membership is None:
            return super().in_new_group(block)
        members = np.arange(self.membership.count)
        codes = np.broadcast_to(len(self.levels) + members, (len(block.values), len(members)))
        return block.changed(codes=codes, unseen=tuple(NEW_GROUP * (1 + at) for at in members))

    @property
    def independent(self) -> bool:
        return not (self.membership or self.relatives)

    @property
    def normal(self) -> bool:
        return not self.student

    @property
    def structures(self) -> Sequence[Structure]:
        return [self.relatives.given] if self.relatives else []

    def check_leaves_noise(self, n: int) -> None:
        if self.independent:  # Relatives are alike, which tells their effects from noise.
            super().check_leaves_noise(n)

    def without_levels(self) -> Self:
        return replace(super().without_levels(), relatives=None)

    # Its link to other terms.

    @property
    def _key(self) -> Hashable:
        return self.tag, self.group, self._suffix

    @property
    def link(self) -> Hashable:
        return self._key if self.linked else None

    def _alike(self, terms: Mapping[str, Sequence[Term]]) -> "list[tuple[str, ExtendedGroupTerm]]":
        return [
            (name, term)
            for name, own in terms.items()
            for term in own
            if self.tag and isinstance(term, ExtendedGroupTerm) and term._key == self._key
        ]

    def across(self, parameter: str, terms: Mapping[str, Sequence[Term]]) -> Term:
        """Also take on the groups that only the other responses have rows in."""
        alike = [term for _, term in self._alike(terms)]
        if (
            len({(term.student, term.relatives and term.relatives.given.name) for term in alike})
            > 1
        ):
            raise DataError(
                f"The terms with the tag {self.tag} must have the same options in gr()."
            )
        levels = tuple(dict.fromkeys(level for term in alike for level in term.levels))
        if self.relatives and any(term.levels != levels for term in alike):
            raise DataError(
                f"{self.name} has a known covariance, so every response that it links needs rows "
                f"in the same groups. Keep only the groups that have them all."
            )
        term: Any = self.among(parameter, terms)
        return self if term is self else replace(term, levels=levels)

    @property
    def partners(self) -> Sequence[tuple[str, str]]:
        return [(parameter, name) for parameter, name, _ in self.linked]

    def among(self, parameter: str, terms: Mapping[str, Sequence[Term]]) -> Term:
        alike = self._alike(terms)
        if len(alike) < 2:
            return self
        if (count := sum(len(term.labels) for _, term in alike)) > limits.GROUP_EFFECTS:
            raise DataError(
                f"The terms with the tag {self.tag} have {count} effects together; the limit is "
                f"{limits.GROUP_EFFECTS}."
            )
        linked = tuple((name, term.name, term.labels) for name, term in alike)
        return replace(self, linked=linked, place=alike.index((parameter, self)))

    @cached_property
    def _joint_effects(self) -> list[str]:
        """The effects that share one covariance matrix."""
        linked = [f"{name}:{label}" for name, _, labels in self.linked for label in labels]
        return linked or list(self.labels)

    @cached_property
    def _slices(self) -> list[slice]:
        """Each linked term's places among those."""
        counts = [len(labels) for *_, labels in self.linked] or [len(self.labels)]
        return list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *counts]).tolist())))

    # The names of its quantities.

    @property
    def _suffix(self) -> str:
        return f"[{self.stratum.level}]" if self.stratum else ""

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(name + self._suffix for name in super().effect_names)

    @property
    def level_names(self) -> tuple[str, ...]:
        if self.membership or not self.group.startswith("gr("):
            return (self.group,)
        return self.group.removeprefix("gr(")[:-1], self.group

    @property
    def _cors(self) -> dict[tuple[int, int], str]:
        correlated = self.correlated or self.linked
        return cor_labels(self._joint_effects, self.group, self._suffix) if correlated else {}

    @property
    def _df_label(self) -> str:
        return f"df({', '.join(self._joint_effects)} | {self.group}){self._suffix}"

    @cached_property
    def _joint_labels(self) -> dict[str, str]:
        """Each of its rows in the summary, with its label in the prior that it may share."""
        name = partial(sd_labels, group=self.group, suffix=self._suffix)
        own = name(self._joint_effects)[self._slices[self.place]]
        shared = [*self._cors.values(), *[self._df_label] * self.student] if not self.place else []
        return dict(zip([*name(self.labels), *shared], [*own, *shared], strict=True))

    @cached_property
    def scale_labels(self) -> tuple[str, ...]:
        return tuple(self._joint_labels)

    @property
    def prior_names(self) -> dict[str, list[str]]:
        """Also let one prior serve all levels of a ``by``."""
        whole = {label.removesuffix(self._suffix): [label] for label in self.scale_labels}
        return whole | super().prior_names

    # Its prior.

    def default_prior(self, slot: PriorSlot) -> GroupDefault:
        points, centred = slot.points(), self.correlated and self.labels[0] == "Intercept"
        if self.stratum:
            points = points.where(lambda values: values.any(axis=1))
        return learn_group(points, slot.unit / np.sqrt(self.variance), centred, slot.robust)

    def _joint_prior(self, default: GroupDefault, chosen: Mapping[str, Choice]) -> GroupPrior:
        sds = sd_labels(self._joint_effects, self.group, self._suffix)
        intercepts = np.concatenate([[own.start] * (own.stop - own.start) for own in self._slices])
        covariance = Covariance(sds, self._cors, default, chosen, intercepts)
        if self.relatives:
            return RelatedPrior(covariance, self.relatives.precision)
        if self.student:
            label = self._df_label
            return StudentPrior(covariance, len(self.levels), label, chosen.get(label))
        return GroupPrior(covariance, len(self.levels))

    def prior(self, default: GroupDefault, slot: PriorSlot) -> TermPrior:
        return self._joint_prior(default, slot.chosen)

    def priors_of(self, members: Sequence[Member]) -> list[TermPrior]:
        if not self.linked:
            return super().priors_of(members)
        labels = [m.term._joint_labels for m in members if isinstance(m.term, ExtendedGroupTerm)]
        chosen = {
            joint: member.slot.chosen[label]
            for member, own in zip(members, labels, strict=True)
            for label, joint in own.items()
            if label in member.slot.chosen
        }
        joint = self._joint_prior(joint_default([member.default for member in members]), chosen)
        return [
            LinkedPrior(joint, self._slices, place, labels[place], member.default)
            for place, member in enumerate(members)
        ]

    # Its predictions and plots.

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        each = [draws.of(parameter, name).scales for parameter, name, _ in self.linked]
        each, key = each or [draws.scales], randomness.key
        sds = [x[:, : own.stop - own.start] for x, own in zip(each, self._slices, strict=True)]
        cors = each[0][:, self._slices[0].stop :][:, : len(self._cors)]
        root = covariance_root(np.hstack([*sds, cors]), len(self._joint_effects))
        root = root[:, self._slices[self.place]]
        if block.codes is None:
            return AveragedEffects(block, np.sqrt(self.variance) * root, self.link)
        if self.linked:  # A new group must be the same group in each of the terms.
            key = [key[0], zlib.crc32(repr(self._key).encode())]
        if self.relatives:
            return RelatedEffects(block, draws, root, key, self.relatives)
        if self.student:
            return StudentEffects(block, len(self.levels), draws, root, key, each[0][:, -1])
        return GroupEffects(block, len(self.levels), draws, np.sqrt(self.variance) * root, key)

    def level_effects(self, draws: TermDraws) -> tuple[Sequence[str], dict[str, Array]]:
        levels, effects = super().level_effects(draws)
        if not (self.relatives and self.relatives.others):
            return levels, effects
        no_rows = Block(np.zeros((0, len(self.labels))), np.zeros(0, int))
        drawn = self.contribution(no_rows, draws, Randomness([0, 0], False))
        assert isinstance(drawn, RelatedEffects)
        others = np.stack(list(map(drawn.new_effects, self.relatives.others)), axis=-1)
        both = {name: np.hstack([x, others[:, j]]) for j, (name, x) in enumerate(effects.items())}
        return [*levels, *self.relatives.others], both

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        names = self.name, self.name.removesuffix(self._suffix), *self.level_names
        found = super().panels(terms, overview)
        return [LevelsPanel(panel.title, names, j) for j, panel in enumerate(found)]
