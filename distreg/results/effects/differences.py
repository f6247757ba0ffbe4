"""Where to difference a prediction, so that the slope leaves out the jumps of a formula."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.data.columns import ColumnInfo
from distreg.design import Design
from distreg.design.design import Groups
from distreg.errors import DataError, OptionError
from distreg.results import grids

STEP = 1e-6  # of a column's range
# A change over one step that exceeds that over the next by this factor is a jump or a cusp.
UNEVEN = 1.05
# Over a sixteenth of a step, a line changes by 1/16 as much, a jump by as much, and a cusp such as
# sqrt(x) at 0 by a share between these.
SHORTER, CUSP_SHARES = 16, (0.07, 0.9)
ROUNDING = 1e-11  # of a value; a smaller change means nothing


@dataclass(frozen=True, eq=False)
class _Inputs:
    """The expressions in some parameters' formulas, as functions of one column of complete rows."""

    design: Design
    info: ColumnInfo
    frame: pd.DataFrame
    parameters: Sequence[str]
    groups: Groups

    def at(self, numbers: Array, rows: Mask) -> Array:
        frame = self.frame[rows].assign(**{self.info.name: self.info.from_numbers(numbers[rows])})
        made = self.design.transform(
            frame, parameters=self.parameters, groups=self.groups, warn=False
        )
        columns = [np.empty((made.n, 0)), *made.offsets.values(), *made.inputs.values()]
        for name, blocks in made.blocks.items():
            for term, block in zip(self.design.predictors[name].terms, blocks, strict=True):
                if block is not None and self.info.name in term.columns:
                    columns += block.inputs()
        return np.column_stack([x for x in columns if x is not None])

    def uneven(self, x: Array, step: Array, rows: Mask) -> Mask:
        """Mark those of `rows` where some expression changes abruptly within a step from `x`."""
        here, near, far = (self.at(x + k * step, rows) for k in range(3))
        limit = UNEVEN * np.abs(far - near) + ROUNDING * np.abs(here)
        marks = rows.copy()
        marks[rows] = (np.abs(near - here) > limit).any(axis=1)
        return marks

    @np.errstate(all="ignore")
    def cusps(self, x: Array, step: Array, rows: Mask) -> Mask:
        """Mark those of `rows` where some expression leaves `x` with an infinite slope."""
        here = self.at(x, rows)
        changes = np.abs([self.at(x + step / SHORTER**k, rows) - here for k in range(3)])
        shares = changes[1:] / changes[:-1]
        between = (shares > CUSP_SHARES[0]) & (shares < CUSP_SHARES[1])
        marks = rows.copy()
        marks[rows] = (between & (changes[1:] > ROUNDING * np.abs(here))).all(axis=0).any(axis=1)
        return marks


def difference_points(
    design: Design,
    info: ColumnInfo,
    frame: pd.DataFrame,
    x: Array,
    rows: Mask,
    parameters: Collection[str],
    groups: Groups,
) -> tuple[Array, Array]:
    """Return two values at or just beside each `x`, with no jump of the formula between them.

    Parameters
    ----------
    design : Design
    info : ColumnInfo
        The column, whose numbers in `frame` are `x`.
    frame : DataFrame
    x : ndarray
    rows : ndarray of bool
        The rows that count, which are complete.
    parameters : collection of str
        Those that the prediction depends on.
    groups : bool or "average"
        If False, group terms are no part of it.
    """
    low, high = info.limits
    size = np.full(len(x), STEP * (high - low or 1.0))
    if low > 0 and info.kind == "number":
        size = np.where(x > 0, np.minimum(size, 10 * STEP * x), size)  # as log(x) needs
    # Towards the middle, so that the step stays where the formula's functions are defined.
    step, start = np.where(x < (low + high) / 2, size, -size), x.copy()
    inputs = _Inputs(design, info, frame, list(parameters), "average" if groups else False)
    if (abrupt := inputs.uneven(x, step, rows)).any():
        if (infinite := inputs.cusps(x, step, abrupt)).any():
            raise OptionError(
                f"The slope in {info.name!r} is infinite at {grids.show(info, x[infinite][0])}, in "
                f"{infinite.sum():,} of the rows, so it has no average. Use contrast(), or pass "
                "the other rows as new=."
            )
        # A row on a step takes the slope of the side that it belongs to. One that belongs to
        # neither, as under I(x == 0), takes the slope just beside it.
        try:
            isolated = inputs.uneven(x, -step, abrupt)
        except DataError:  # The formula is undefined on the other side.
            isolated = abrupt
        step[abrupt & ~isolated] *= -1
        start[isolated] += step[isolated]
    # As rounded in a date.
    first, second = (info.to_numbers(info.from_numbers(at)) for at in (start, start + step))
    return first, second
