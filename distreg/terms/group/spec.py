"""Read ``(effects | groups)`` and ``s(g, bs='re')``, and learn the groups."""

# TermSpec documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.covariates.expressions import Factor, Source, cross
from distreg.covariates.learner import Learner, naming
from distreg.data.columns import Labels, read_labels
from distreg.errors import DataError
from distreg.formula import LinearSpec, Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, split_arguments
from distreg.formula.specs import columns_of
from distreg.formula.syntax import BAR, with_basis
from distreg.terms.contract import Term, TermSpec
from distreg.terms.group.extended import ExtendedGroupTerm
from distreg.terms.group.membership import Membership, Stratum
from distreg.terms.group.options import Options, read_options
from distreg.terms.group.relatives import learn_relatives
from distreg.terms.group.term import GroupTerm
from distreg.terms.levels import Levels, bare, group_source
from distreg.terms.linear.coding import fit_linear


@dataclass(frozen=True)
class GroupSpec(TermSpec):
    """``(effects | group)`` or ``(effects | tag | group)``, for one group."""

    calls = (BAR,)

    source: Node = field(compare=False)
    effects: LinearSpec
    group: Product
    correlated: bool
    options: Options | None = None
    tag: str | None = None

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        """Return one term for each group after the bar."""
        bar = call.args[0]
        tag = _read_tag(bar)
        effects = expander.plain(bar.args[0], "a group effect").linear()
        if not effects.intercept and not effects.products:
            raise bar.args[0].error(
                "Nothing is left to vary by group. Write (1 | g) for an intercept."
            )
        groups, options = read_options(bar.args[-1], expander)
        if options and options.tag is not None:
            if tag or bar.value[0] == "||":
                raise bar.args[-1].error("id= is a tag, and needs a term with one plain bar.")
            tag, options = options.tag, replace(options, tag=None)
        correlated = bar.value[0] == "|" and (options is None or options.correlated)
        if tag and not correlated:
            raise bar.error("A tag correlates all the effects that have it. Leave out cor=False.")
        return [cls(call, effects, group, correlated, options, tag) for group in groups]

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.effects, *self.group, self.options])

    @property
    def includes(self) -> Sequence[Product]:
        return [self.group] if self.effects.intercept and not self._several else []

    @property
    def group_columns(self) -> tuple[str, ...]:
        return columns_of(self.group)

    @property
    def shared_by(self) -> Product:
        return () if self._several else self.group

    @property
    def _several(self) -> bool:
        """Whether each variable of the group names one of a row's groups."""
        return self.options is not None and self.options.function == "mm"

    @property
    def _group_name(self) -> str:
        inside = (", " if self._several else ":").join(bare(node).text for node in self.group)
        return f"{self.options.function}({inside})" if self.options else inside

    def check_beside(self, others: Sequence[TermSpec], learner: Learner) -> None:
        """Require the terms of one tag to have the same groups, in the same way."""
        tagged = [x for x in others if isinstance(x, GroupSpec) and self.tag and x.tag == self.tag]
        by_term: dict[int, set[Any]] = {}
        for other in tagged:
            by_term.setdefault(id(other.source), set()).add((other._group_name, other.options))
        if any(groups != by_term[id(self.source)] for groups in by_term.values()):
            raise self.source.error(
                f"Terms with the tag {self.tag} are correlated, so the same must come after their "
                "last bar. Give other groups another tag."
            )

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        group = self._group_name
        parts = [":".join(node.text for node in product) for product in self.effects.products]
        left = " + ".join([str(int(self.effects.intercept)), *parts])
        name = f"({left} {'|' if self.correlated else '||'} {group})"

        sources = tuple(group_source(node, learner) for node in self.group)
        if self._several:
            every = [label for source in sources for label in learner.labels(source)]
            levels = read_labels(pd.Series(every, dtype=object)).labels
        else:
            levels = learner.labels(*sources)
        check_levels(name, group, levels)
        with naming(self.source, name):
            effects = fit_linear(self.effects, learner, most=limits.GROUP_EFFECTS)
        plain = name, group, levels, self.correlated and effects.size > 1, effects, sources
        if self.options is None and self.tag is None:
            return [GroupTerm(*plain)]
        term = ExtendedGroupTerm(*plain, tag=self.tag)
        return [term] if self.options is None else self._with_options(term, self.options, learner)

    def _with_options(
        self, term: ExtendedGroupTerm, options: Options, learner: Learner
    ) -> list[ExtendedGroupTerm]:
        term = replace(term, student=options.student)
        if self._several:
            weights = tuple(map(learner.number, options.weights))
            term = replace(term, membership=Membership(len(self.group), weights, options.scale))
        if options.matrix is not None:
            given = learner.structures.matrix(options.matrix)
            present = Labels(np.arange(len(term.levels)), term.levels)
            codes, _ = Levels(term.name, given.labels, given.name).find(present)
            with_rows = frozenset(given.labels[code] for code in codes)
            with naming(self.source, term.name):
                key = given, options.is_precision, with_rows
                relatives = learner.once((given.name, *key[1:]), lambda: learn_relatives(*key))
            levels, variance = relatives.precision.labels, relatives.variance
            term = replace(term, levels=levels, relatives=relatives, variance=variance)
        if options.by is None:
            return [term]
        by = learner.factor(options.by)
        return [
            replace(term, name=f"{term.name}[{level}]", levels=own, stratum=Stratum(by, level))
            for level, own in _levels_by(term.name, term.sources, by, learner).items()
        ]


@dataclass(frozen=True)
class RandomEffectSpec(TermSpec):
    """mgcv's ``s(g, bs='re')`` and ``s(x, g, bs='re')``: ``(1 | g)`` and ``(0 + x | g)``."""

    calls = (with_basis("s", "re"),)

    source: Node = field(compare=False)
    variables: tuple[Node, ...]

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        unnamed, keywords = split_arguments(call)
        others = [arg for arg in keywords.args if arg.value != "bs"]
        if others or not unnamed:
            raise (others[0] if others else call).error(
                "bs='re' takes variables and no option: s(g, bs='re') is (1 | g), and "
                "s(x, g, bs='re') is (0 + x | g)."
            )
        bind(keywords, ["bs"], required=1, positional=0)
        return [cls(call, tuple(map(expander.resolver.variable, unnamed)))]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return main_effects(split_arguments(call)[0][-1])

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.variables)

    @property
    def includes(self) -> Sequence[Product]:
        return [self.variables] if len(self.variables) == 1 else []

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        numbers, group = split_groups(self.variables, learner)
        effects = LinearSpec(not numbers, (numbers,) if numbers else ())
        return GroupSpec(self.source, effects, group, correlated=True).fit(learner, part)


def split_groups(variables: Product, learner: Learner) -> tuple[Product, Product]:
    """Return the numbers and the factors. If all are numbers, the last names the groups."""
    factors = [node for node in variables if learner.has_labels(node)] or [variables[-1]]
    return tuple(node for node in variables if node not in factors), tuple(factors)


def check_levels(name: str, group: str, levels: Sequence[str]) -> None:
    """Refuse groups that are too few, or that cannot be told apart."""
    if len(levels) < 2:
        raise DataError(
            f"{name}: {group!r} has only one group, {levels[0]!r}, in the rows used, so there "
            "is no variation between groups to estimate. Remove the term."
        )
    if len(set(levels)) < len(levels):
        raise DataError(f"{name}: two groups get the same name. Take the ':' out of the labels.")


def _read_tag(bar: Node) -> str | None:
    if len(bar.args) == 2:
        return None
    tag = bar.args[1]
    if bar.value != ("|", "|") or tag.kind not in ("name", "literal"):
        raise bar.error(
            "A group term has one bar, as in (1 + x | g), or two with a tag between them, as in "
            "(1 | p | g). Terms with the same tag are correlated."
        )
    return str(tag.value)


def _levels_by(
    name: str, sources: Sequence[Source], by: Factor, learner: Learner
) -> dict[str, tuple[str, ...]]:
    """Return the groups at each level of a factor. No group may be at two."""
    rows = learner.witnesses(*sources, by.source)
    groups = cross(sources, rows)
    codes, strata = np.unique([groups.codes, by.evaluate(rows)], axis=1)
    if len(twice := np.flatnonzero(np.diff(codes) == 0)):
        at = twice[0]
        raise DataError(
            f"{name}: the group {groups.labels[codes[at]]!r} has rows with {by.label} "
            f"{by.levels[strata[at]]!r} and {by.levels[strata[at + 1]]!r}, but by= needs one level "
            f"for each group. If those are two groups, write gr(g:{by.label}, by={by.label})."
        )
    found = {
        level: tuple(groups.labels[code] for code in codes[strata == at])
        for at, level in enumerate(by.levels)
    }
    for level, own in found.items():
        check_levels(name, f"{by.label} = {level}", own)
    return found
