"""What one term adds to a linear predictor at some rows, under each posterior draw."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Mask, Positions
from distreg.terms.blocks import Block


class Randomness(NamedTuple):
    """How a term is to draw what the data say nothing about, such as a new group's effect.

    Attributes
    ----------
    key : list of int
        Seeds those draws. It is the same whichever other rows come with a row.
    centred : bool
        Whether they may be made to average exactly zero. That suits the whole posterior, but would
        take the variance out of a few draws.
    """

    key: list[int]
    centred: bool

    def normals(self, shape: int | tuple[int, ...], *more: int) -> Array:
        """Return standard normals, the draws first, that the key and `more` numbers decide."""
        z = np.random.default_rng([*self.key, *more]).standard_normal(shape)
        return z - z.mean(axis=0) if self.centred and len(z) > 1 else z


class Contribution:
    """A term's columns times its coefficients. A subclass adds what that product leaves out.

    Attributes
    ----------
    product : (Block, array) or None
        Columns without groups, and the draws of their coefficients. Those of all terms are put side
        by side, for one matrix product in place of many.
    """

    def __init__(self, product: tuple[Block, Array] | None) -> None:
        self.product = product

    def add_rest(self, total: Array, rows: Positions) -> Array:
        """Return `total` plus all but the `product`. One that has a product may add in place."""
        return total

    def has_rest(self, rows: Positions) -> bool:
        """Say whether `add_rest` may add anything to these rows."""
        return type(self).add_rest is not Contribution.add_rest

    def variance(self, rows: Positions) -> Array | None:
        """Return the variance of effects that are to be integrated out, if there are any."""
        return None

    def loadings(self, rows: Positions) -> tuple[Hashable, Array] | None:
        """Say how such effects follow standard normals that other terms share, if they do.

        Return a key that those terms have too, and the weights: (draws, rows, normals).
        """
        return None

    def from_prior(self, rows: Positions) -> Mask | None:
        """Mark the rows whose effect comes from the prior and not from the data, if any may."""
        return None


class KnownLevels(Contribution):
    """A sparse term at rows whose levels all have draws, (draws, levels, columns)."""

    def __init__(self, block: Block, coefficients: Array) -> None:
        super().__init__(None)
        self._block, self._coefficients = block, coefficients

    def add_rest(self, total: Array, rows: Positions) -> Array:  # noqa: D102
        block = self._block.take(rows)
        # Indexing first spares a pass over all levels for each column.
        own = self._coefficients[:, np.asarray(block.codes)]
        return total + np.vecdot(own, block.values)
