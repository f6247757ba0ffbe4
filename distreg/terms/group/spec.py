"""Read ``(effects | groups)``, and learn the groups."""

# TermSpec documents the methods.
# ruff: noqa: D102

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distreg.covariates.learner import Learner, naming
from distreg.errors import DataError
from distreg.formula import LinearSpec, Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.functions import MATRICES
from distreg.formula.specs import columns_of
from distreg.formula.syntax import BAR
from distreg.terms.contract import TermSpec
from distreg.terms.group.term import GroupTerm
from distreg.terms.linear.coding import fit_linear


@dataclass(frozen=True)
class GroupSpec(TermSpec):
    """``(effects | group)``, for one group."""

    calls = (BAR,)

    source: Node = field(compare=False)
    effects: LinearSpec
    group: Product
    correlated: bool

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        """Return one term for each group after the bar."""
        bar = call.args[0]
        if len(bar.args) > 2:
            raise bar.error(
                "A group term has one bar, as in (1 + x | g). Correlation between the effects of "
                "different terms, brms's |ID|, is not supported."
            )
        effects = expander.plain(bar.args[0], "a group effect").linear()
        if not effects.intercept and not effects.products:
            raise bar.args[0].error(
                "Nothing is left to vary by group. Write (1 | g) for an intercept."
            )
        groups = expander.plain(bar.args[1], "a group")
        if groups.intercept is not None or not groups.products:
            raise bar.args[1].error("The group's column comes after the bar, as in (1 + x | g).")
        return [
            cls(call, effects, group, correlated=bar.value[0] == "|")
            for group in groups.products.values()
        ]

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.effects, *self.group])

    @property
    def includes(self) -> Sequence[Product]:
        return [self.group] if self.effects.intercept else []

    @property
    def group_columns(self) -> tuple[str, ...]:
        return columns_of(self.group)

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> list[GroupTerm]:
        nodes = []
        for node in self.group:
            if node.kind == "call" and node.value in MATRICES:
                raise node.error("The group's column comes after the bar, as in (1 + x | g).")
            if node.kind == "call" and node.value == "C" and node.options:
                raise node.error(
                    "Groups have no reference level and no order: write the bare column."
                )
            nodes.append(node.args[0] if (node.kind, node.value) == ("call", "C") else node)
        group = ":".join(node.text for node in nodes)
        parts = [":".join(node.text for node in product) for product in self.effects.products]
        left = " + ".join([str(int(self.effects.intercept)), *parts])
        name = f"({left} {'|' if self.correlated else '||'} {group})"

        sources = tuple(learner.factor(node, grouping=True).source for node in nodes)
        for source in sources:
            if isinstance(source, str):
                _check_digits(source, learner)
        levels = learner.labels(*sources)
        if len(levels) < 2:
            raise DataError(
                f"{name}: {group!r} has only one group, {levels[0]!r}, in the rows used, so there "
                "is no variation between groups to estimate. Remove the term."
            )
        if len(set(levels)) < len(levels):
            raise DataError(
                f"{name}: two groups get the same name. Take the ':' out of the labels."
            )
        with naming(self.source, name):
            effects = fit_linear(self.effects, learner, most=limits.GROUP_EFFECTS)
        correlated = self.correlated and effects.size > 1
        return [GroupTerm(name, group, levels, correlated, effects, sources)]


def _check_digits(name: str, learner: Learner) -> None:
    """Refuse ids that are floats too large to be exact, as one blank cell makes of long ids."""
    ids = learner.witnesses(name).series[name]
    if ids.dtype.kind != "f":
        return
    exact = 2.0 ** (np.finfo(np.asarray(ids).dtype).nmant + 1)
    if (largest := float(ids.abs().max())) > exact:
        raise DataError(
            f"The groups in {name!r} are floats as large as {largest:.0f}, which have lost their "
            "last digits, so different groups may have been merged. Read the ids as text or "
            f"integers: pandas.read_csv(..., dtype={{{name!r}: 'Int64'}})."
        )
