"""How a row comes by its groups, where that is more than one label: ``mm()`` and ``by=``."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Expression, Factor, Source, checked, labels_of
from distreg.data.columns import Labels
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula.specs import columns_of
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import Term
from distreg.terms.linear.term import LinearTerm
from distreg.terms.slots import PriorSlot


@dataclass(frozen=True, eq=False)
class Membership:
    """The shares of a row's `count` groups.

    Attributes
    ----------
    count : int
    weights : tuple of Expression
        One for each group, or none for equal shares.
    scale : bool
        Whether the weights of a row are divided by their sum.
    """

    count: int
    weights: tuple[Expression, ...]
    scale: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.weights)

    def shares(self, table: Table) -> Array:
        """Return them, (rows, count)."""
        shares = np.ones((table.n, self.count))
        for at, weight in enumerate(self.weights):
            shares[:, at] = checked(weight, table)
        if not self.scale:
            return shares
        totals = shares.sum(axis=1, keepdims=True)
        if (bad := (shares < 0).any(axis=1) | (totals[:, 0] == 0)).any():
            raise DataError(
                f"The weights of mm() are negative or all zero {table.where(bad)}, so they cannot "
                "be shares. To use them as they are, add scale=False."
            )
        return shares / totals


def all_labels(sources: Sequence[Source], table: Table) -> Labels:
    """Read several columns as one set of labels. The codes are (rows, columns)."""
    each = [labels_of(source, table) for source in sources]
    labels = tuple(dict.fromkeys(label for own in each for label in own.labels))
    places = {label: at for at, label in enumerate(labels)}
    return Labels(np.column_stack([own.match(places)[own.codes] for own in each]), labels)


def merged(codes: Any, shares: Array) -> Array:
    """Give all of a group's share to its first mention in a row."""
    shares = shares.copy()
    for later in range(codes.shape[1] - 1, 0, -1):
        first = (codes == codes[:, [later]]).argmax(axis=1)
        again = np.flatnonzero(first < later)
        shares[again, first[again]] += shares[again, later]
        shares[again, later] = 0
    return shares


@dataclass(frozen=True, eq=False)
class Stratum:
    """One `level` of a factor `by`, whose groups have a covariance of their own."""

    by: Factor
    level: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.by.columns

    def rows(self, table: Table) -> Mask:
        """Mark its rows."""
        return self.by.evaluate(table) == self.by.levels.index(self.level)


class UnknownGroups(Term):
    """The columns that give a row's variance between groups, whichever groups it is in.

    It is made when it is needed, and is never saved.
    """

    def __init__(
        self, name: str, effects: LinearTerm, membership: Membership | None, stratum: Stratum | None
    ) -> None:
        self.name, self.effects, self.membership, self.stratum = name, effects, membership, stratum

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.effects, self.membership, self.stratum])

    @property
    def labels(self) -> tuple[str, ...]:
        return self.effects.labels

    def block(self, table: Table) -> Block:
        values = self.effects.block(table).values
        if self.membership:
            values = values * np.linalg.norm(self.membership.shares(table), axis=1)[:, None]
        return Block(values * self.stratum.rows(table)[:, None] if self.stratum else values)

    def prior(self, default: Any, slot: PriorSlot) -> TermPrior:
        raise NotImplementedError("It serves only to predict.")
