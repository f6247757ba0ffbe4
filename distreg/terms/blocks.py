"""The columns of a term on some rows, and the linear predictor that such blocks add up to."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from distreg.arrays import Array, Codes
from distreg.linalg.bands import Band

# The ends of a term's first few columns find the rows at which its effect is least certain.
_PROBED_COLUMNS, _PROBED_COLUMNS_OF_MANY_ROWS = 8, 2


class Block:
    """One term's columns for some rows.

    A subclass may hold something smaller, and evaluate `values` only when they are wanted.

    Attributes
    ----------
    values : ndarray of shape (n, q)
    codes : ndarray of shape (n,) or None
        For a sparse term, each row's place among its levels.
    unseen : tuple of str
        The labels of new groups. Their codes follow those of the term's levels.
    """

    codes: Codes | None = None
    unseen: tuple[str, ...] = ()

    def __init__(
        self, values: Array, codes: Codes | None = None, unseen: tuple[str, ...] = ()
    ) -> None:
        self.values, self.codes, self.unseen = values, codes, unseen

    def take(self, rows: Any) -> "Block":
        """Return the rows of a slice, or at some positions."""
        codes = None if self.codes is None else self.codes[rows]
        return Block(self.values[rows], codes, self.unseen)

    def changed(self, **attributes: Any) -> Self:
        """Return a copy in which some attributes are replaced."""
        block = copy.copy(self)
        vars(block).update(attributes)
        return block

    def in_groups_of(self, other: "Block") -> "Block":
        """Return the same columns, with the rows in the groups that they have in another block."""
        return self.changed(codes=other.codes, unseen=other.unseen)

    def members(self) -> list[tuple[Codes, Array]]:
        """List the levels that each row of a sparse term has, each with its columns there."""
        assert self.codes is not None
        return [(self.codes, self.values)]

    def add_to(self, total: Any, coefficients: Any) -> Any:
        """Return `total` plus the columns times their coefficients, as for `linear_predictor`."""
        if self.codes is None:
            product = coefficients @ self.values.T
            return product if total is None else total + product
        for codes, values in self.members():
            for j, column in enumerate(values.T):
                total = total + coefficients[..., j].take(codes, axis=-1) * column
        return total

    def inputs(self) -> list[Array]:
        """Return numbers, a row for each row, of which the columns are a smooth function."""
        return [self.values]

    def probed_columns(self, many_rows: bool) -> Array:
        """Return a few columns whose least and greatest rows are the term's extremes."""
        return self.values[:, : _PROBED_COLUMNS_OF_MANY_ROWS if many_rows else _PROBED_COLUMNS]

    @property
    def unevaluated_width(self) -> int:
        """The number of columns that it stands for and does not hold."""
        return 0

    def as_band(self, rows: Any, cells: int) -> Band | None:
        """Return some rows as a `Band`, if that is the best way to hold them.

        `cells` is how many numbers the unevaluated columns of the whole model would take.
        """
        return None


class SharedBlock(Block):
    """The columns of a sparse term whose rows are each shared among several levels.

    Attributes
    ----------
    codes, shares : ndarray of shape (n, members)
        Where a row has a level twice, only one of the two has a share.
    """

    def __init__(
        self, values: Array, codes: Codes, shares: Array, unseen: tuple[str, ...] = ()
    ) -> None:
        super().__init__(values, codes, unseen)
        self.shares = shares

    def take(self, rows: Any) -> "SharedBlock":  # noqa: D102
        codes = np.asarray(self.codes)[rows]
        return SharedBlock(self.values[rows], codes, self.shares[rows], self.unseen)

    def members(self) -> list[tuple[Codes, Array]]:  # noqa: D102
        each = zip(np.asarray(self.codes).T, self.shares.T, strict=True)
        return [(codes, self.values * shares[:, None]) for codes, shares in each]

    def inputs(self) -> list[Array]:  # noqa: D102
        return [self.values, self.shares]


def linear_predictor(
    blocks: Sequence[Block | Band], coefficients: Sequence[Any], offset: Any
) -> Any:
    """Add up the terms of one parameter, for arrays or for PyTensor variables.

    Parameters
    ----------
    blocks : sequence of Block or Band
        The columns of each term.
    coefficients : sequence of arrays
        For each block, (..., columns), or (..., levels, columns) where it has group codes.
    offset : array, float or None
        None spares a pass over the result. The first block must then be a dense `Block`.

    Returns
    -------
    array
        Shape (..., rows).
    """
    total = offset
    for block, own in zip(blocks, coefficients, strict=True):
        total = block.add_to(total, own)
    return total
