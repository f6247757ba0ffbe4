"""Effects that vary by group, stored as one code a row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distreg.covariates.expressions import Source, cross
from distreg.covariates.learner import Learner, naming
from distreg.data.spelling import Spellings
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula import GroupSpec, limits
from distreg.formula.functions import MATRICES
from distreg.terms.contract import Block, Term
from distreg.terms.linear.term import LinearTerm, fit_linear


@dataclass(frozen=True, eq=False)
class GroupTerm(Term):
    """Linear effects, in the data's units, with one set of coefficients for each group.

    Attributes
    ----------
    name : str
        Such as ``(1 + x | g)``.
    group : str
        Such as ``g`` or ``a:b``.
    levels : tuple of str
        The groups of the training rows.
    correlated : bool
        False for ``||``, and for a single effect.
    withheld : int
        The number of groups, if the fit was saved without them. It then has no `levels`.
    """

    name: str
    group: str
    levels: tuple[str, ...]
    correlated: bool
    effects: LinearTerm
    sources: tuple[Source, ...]
    withheld: int = 0

    @property
    def count(self) -> int:
        """The number of groups in the training rows."""
        return self.withheld or len(self.levels)

    def require_effects(self) -> None:
        """Raise a `DataError` if the groups were not saved."""
        if self.withheld:
            raise DataError(
                f"This fit was saved without the labels and effects of the groups in {self.name}. "
                "Predict with groups=False for a typical group, or groups='average' for the "
                "population; or save the full fit again with include_groups=True."
            )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        named = [c for s in self.sources for c in ((s,) if isinstance(s, str) else s.columns)]
        return tuple(dict.fromkeys([*self.effects.columns, *named]))

    @property
    def labels(self) -> tuple[str, ...]:
        """One name for each effect."""
        return self.effects.labels

    def block(self, table: Table) -> Block:
        """Return its effects' columns and each row's group."""
        found = cross(self.sources, table)
        places = found.match(self._places)
        # Sorted, so that a new group's code does not depend on the order of the rows.
        new = sorted(np.flatnonzero(places < 0).tolist(), key=found.labels.__getitem__)
        places[new] = len(self.levels) + np.arange(len(new))
        unseen = tuple(found.labels[place] for place in new)
        for label in unseen:
            if twin := self._spellings.twin(label):
                raise DataError(
                    f"{self.name}: the group {label!r} is new, but differs from {twin!r} only "
                    "in spelling. Give it the spelling and type that it had in the fit, or give "
                    "a new group a distinct name."
                )
        return Block(self.effects.block(table).values, places[found.codes], unseen)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.levels)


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


def fit_group(spec: GroupSpec, learner: Learner) -> GroupTerm:
    """Fit a group term."""
    nodes = []
    for node in spec.group:
        if node.kind == "call" and node.value in MATRICES:
            raise node.error("The group's column comes after the bar, as in (1 + x | g).")
        if node.kind == "call" and node.value == "C" and node.options:
            raise node.error("Groups have no reference level and no order: write the bare column.")
        nodes.append(node.args[0] if (node.kind, node.value) == ("call", "C") else node)
    group = ":".join(node.text for node in nodes)
    parts = [":".join(node.text for node in product) for product in spec.effects.products]
    left = " + ".join([str(int(spec.effects.intercept)), *parts])
    name = f"({left} {'|' if spec.correlated else '||'} {group})"

    sources = tuple(learner.factor(node, grouping=True).source for node in nodes)
    for source in sources:
        if isinstance(source, str):
            _check_digits(source, learner)
    levels = learner.labels(*sources)
    if len(levels) < 2:
        raise DataError(
            f"{name}: {group!r} has only one group, {levels[0]!r}, in the rows used, so there is "
            "no variation between groups to estimate. Remove the term."
        )
    if len(set(levels)) < len(levels):
        raise DataError(f"{name}: two groups get the same name. Take the ':' out of the labels.")
    with naming(spec.source, name):
        effects = fit_linear(spec.effects, learner, most=limits.GROUP_EFFECTS)
    return GroupTerm(name, group, levels, spec.correlated and effects.size > 1, effects, sources)
