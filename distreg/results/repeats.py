"""Find the rows that must get the same prediction, as do children of one age in a growth chart."""

import numpy as np
import pandas as pd

from distreg.arrays import Codes
from distreg.design.design import Design, Groups, as_used
from distreg.formula.specs import columns_of
from distreg.terms import Rows

# With fewer rows, or a greater share of distinct ones, to prepare those a second time costs about
# as much as it saves.
_FEWEST_ROWS, _MOST_DISTINCT = 100, 0.8


def kinds_of_row(design: Design, frame: pd.DataFrame, rows: Rows, groups: Groups) -> Codes | None:
    """Give a number to each complete row, the same to those alike in all but y, if many are.

    The numbers count from 0, in the order in which they first appear.
    """
    terms = [as_used(x, groups) for name in rows.blocks for x in design.predictors[name].terms]
    if rows.n < _FEWEST_ROWS or not {*columns_of(terms)} <= {*frame.columns}:
        return None
    read = [frame[name].iloc[rows.keep] for name in columns_of(terms)]
    # Trials, bounds, offsets, known errors and the inputs of nl().
    known = {} if rows.response is None else vars(rows.response)
    others = [*known.values(), *rows.offsets.values(), *rows.inputs.values()]
    read += [x for array in others if array is not None for x in np.atleast_2d(array.T)]
    kinds = np.zeros(rows.n, np.intp)
    for column in read:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kinds, distinct = pd.factorize(kinds * len(values) + codes)
        if len(distinct) > _MOST_DISTINCT * rows.n:
            return None
    return kinds
