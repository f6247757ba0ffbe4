"""Split rows by a column, for tables and plots that take ``by=``."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.data.columns import is_missing, kind_of, label_of, read_labels
from distreg.errors import DataError, did_you_mean
from distreg.results.base import Fitted
from distreg.results.intervals import check_count


def column_of(frame: pd.DataFrame, name: Any) -> pd.Series:
    """Return a column that the model need not use."""
    if not isinstance(name, str):
        raise DataError(f"Give the name of one column, not a {type(name).__name__}.")
    frame = frame.rename(columns=str)
    if name not in frame:
        raise DataError(
            f"There is no column {name!r}.{did_you_mean(name, frame.columns)} A fit keeps only "
            "the columns of its formula: for another, pass your table as new=."
        )
    return frame[name]


def strata(
    fit: Fitted, frame: pd.DataFrame, by: Any, bins: int, weights: Any = None
) -> tuple[Any, pd.Index]:
    """Return each row's stratum, -1 where `by` is missing, and the strata's labels.

    Numbers and dates with more than `bins` values are cut into ranges of about equal counts, in
    which a row counts as often as its weight says.
    """
    check_count("bins", bins)
    if by is None:
        return np.zeros(len(frame), int), pd.Index(["all"])
    column, info = column_of(frame, by), fit.model.structure.columns.get(by)
    weights = np.ones(len(frame)) if weights is None else weights
    present = ~is_missing(column) & (weights > 0)
    values, codes = column[present], np.full(len(frame), -1)
    factor = info is not None and info.levels is not None
    if factor or kind_of(values) not in ("number", "date", "duration") or values.nunique() <= bins:
        codes[present], labels = read_labels(values)
        return codes, pd.Index(labels, name=by)
    places = pd.factorize(values, sort=True)[0]
    counts = np.bincount(places, weights[present])
    share = ((counts.cumsum() - counts / 2) / counts.sum())[places]
    codes[present] = np.unique((share * bins).astype(int).clip(max=bins - 1), return_inverse=True)[
        1
    ]
    ranges = values.groupby(codes[present]).agg(["min", "max"]).itertuples(index=False)
    labels = tuple(" to ".join(dict.fromkeys(map(short, ends))) for ends in ranges)
    return codes, pd.Index(labels, name=by)


def short(value: Any) -> str:
    """Write a value briefly."""
    return f"{value:.5g}" if isinstance(value, float) and abs(value) < 1e5 else label_of(value)
