"""The arrays that a model's terms make of some rows."""

from dataclasses import dataclass, field

from distreg.arrays import Array, Mask, Positions
from distreg.covariates.expressions import Expression
from distreg.covariates.training import Training
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted
from distreg.families import Response
from distreg.terms.blocks import Block


@dataclass(frozen=True, eq=False)
class Rows:
    """A design's arrays for the usable rows of some data. They may be shared: do not change them.

    Attributes
    ----------
    keep : ndarray of bool
        Marks these rows in the data.
    n : int
        Their number.
    response : Response or None
    blocks : dict
        For each parameter, a block for each term; None for a group term that was left out, and
        a block without codes for one that is to be averaged over.
    offsets : dict
        For each parameter, the sum of its offsets and of what precision weights add, or None.
    inputs : dict
        The values of what ``nl()`` takes from the data, and of known standard errors.
    stack : Training or None
        If these are the first of several imputed tables, the rows of all. A term that changes its
        knots or places after a pilot fit must take them from there.
    """

    keep: Mask
    n: int
    response: Response | None
    blocks: dict[str, tuple[Block | None, ...]]
    offsets: dict[str, Array | None]
    inputs: dict[Expression, Array] = field(default_factory=dict)
    stack: Training | None = None

    def inputs_at(self, rows: Positions) -> dict[Expression, Array]:
        """Return the inputs of some of the rows."""
        return {key: values[rows] for key, values in self.inputs.items()}

    def block(self, parameter: str, place: int) -> Block:
        """Return the block of a parameter's term, which must not have been left out."""
        block = self.blocks[parameter][place]
        assert block is not None
        return block

    def weighted(self, values: Array) -> Weighted:
        """Return values of these rows with their case weights."""
        return Weighted.of(values, None if self.response is None else self.response.weights)


def stack_of(rows: Pieces[Rows]) -> Training | None:
    """Return `Rows.stack`. Imputed tables are never in partitions."""
    return None if rows.remote else rows.only.stack


def block_points(rows: Pieces[Rows], parameter: str, place: int) -> Points:
    """Return the columns of a parameter's term, given by its place, as weighted rows."""
    return Points(rows.map(lambda own: own.weighted(own.block(parameter, place).values)))
