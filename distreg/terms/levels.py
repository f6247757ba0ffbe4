"""Match the labels of some rows to the levels of a sparse term."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from distreg.arrays import Codes
from distreg.covariates.expressions import Source
from distreg.covariates.learner import Learner
from distreg.data.columns import Labels
from distreg.data.spelling import Spellings
from distreg.data.text import listing
from distreg.errors import DataError, did_you_mean
from distreg.formula import Node
from distreg.formula.functions import MATRICES


class Levels:
    """The `labels` that the term of this `name` knows.

    If they are those of a `structure`, no other label can have an effect. `advice` says how to
    add one.
    """

    def __init__(
        self, name: str, labels: Sequence[str], structure: str | None = None, advice: str = ""
    ) -> None:
        self._name, self._labels, self._structure = name, labels, structure
        self._advice = advice
        self._places = {label: place for place, label in enumerate(labels)}

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self._labels)

    def find(self, found: Labels) -> tuple[Codes, tuple[str, ...]]:
        """Return each row's code, and the new labels, whose codes follow the known ones."""
        places = found.match(self._places)
        # Sorted, so that a new group's code does not depend on the order of the rows.
        new = sorted(np.flatnonzero(places < 0).tolist(), key=found.labels.__getitem__)
        places[new] = len(self._labels) + np.arange(len(new))
        unseen = tuple(found.labels[place] for place in new)
        if unseen and self._structure is not None:
            raise self._not_in_structure(unseen)
        for label in unseen:
            if twin := self._spellings.twin(label):
                raise DataError(
                    f"{self._name}: the group {label!r} is new, but differs from {twin!r} only "
                    "in spelling. Give it the spelling and type that it had in the fit, or give "
                    "a new group a distinct name."
                )
        return places[found.codes], unseen

    def _not_in_structure(self, unseen: Sequence[str]) -> DataError:
        twin = self._spellings.twin(unseen[0])
        hint = f" It spells that as {twin!r}." if twin else did_you_mean(unseen[0], self._labels)
        return DataError(
            f"{self._name}: the structure {self._structure!r} has no label {listing(unseen)}."
            f"{hint} It needs every label that is fitted or predicted. {self._advice}".strip()
        )


def group_source(node: Node, learner: Learner) -> Source:
    """Fit a variable whose values name groups."""
    if node.kind == "call" and node.value in MATRICES:
        raise node.error("The group's column comes after the bar, as in (1 + x | g).")
    if node.kind == "call" and node.value == "C" and node.options:
        raise node.error("Groups have no reference level and no order: write the bare column.")
    source = learner.factor(bare(node), grouping=True).source
    if isinstance(source, str):
        _check_digits(source, learner)
    return source


def bare(node: Node) -> Node:
    """Return g for C(g), which means the same where groups are named."""
    return node.args[0] if (node.kind, node.value) == ("call", "C") else node


def source_columns(sources: Sequence[Source]) -> tuple[str, ...]:
    """Return the data columns that some sources of labels read."""
    return tuple(c for s in sources for c in ((s,) if isinstance(s, str) else s.columns))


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
