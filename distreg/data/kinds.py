"""Number the distinct rows of some columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Codes


def number_kinds(columns: Iterable[Any], rows: int, most: float) -> Codes | None:
    """Give each row a number, the same to those that are equal in every column.

    The numbers count from 0, in the order in which they first appear. The result is None as soon as
    there are more than `most` kinds, so one continuous column ends the search.
    """
    kinds = np.zeros(rows, np.intp)
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kinds, distinct = pd.factorize(kinds * len(values) + codes)
        if len(distinct) > most:
            return None
    return kinds
