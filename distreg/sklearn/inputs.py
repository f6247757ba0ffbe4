"""Read scikit-learn's X, y and sample_weight. Their rows match by position, never by index."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from distreg.arrays import Array
from distreg.data.arrow import is_arrow
from distreg.data.frames import as_frame, is_partitioned
from distreg.data.text import listing
from distreg.errors import DataError

# A standardised column is redundant if the others leave less than this share of its sd unexplained.
# That is above the rounding of single precision, which some transformers give.
_UNEXPLAINED = 1e-5


def read_predictors(estimator: Any, X: Any, *, fitting: bool) -> pd.DataFrame:
    """Return X as a table. Columns without names are x0, x1 and so on, as in scikit-learn."""
    if isinstance(X, list | tuple) and any(isinstance(x, pd.DataFrame) or is_arrow(x) for x in X):
        raise DataError(
            "X is a list of tables, which scikit-learn cannot split by rows. Pass imputed tables "
            "to distreg.fit, or impute in a step of the Pipeline."
        )
    if sparse.issparse(X):
        X = X.toarray()  # as a model's linear columns are
    if isinstance(X, pd.DataFrame | Mapping) or is_arrow(X) or is_partitioned(X):
        X = as_frame(X)
    else:
        X = check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator)
    validate_data(estimator, X, reset=fitting, skip_check_array=True)
    # An array that mixes numbers with text holds them all as objects.
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).infer_objects()
    numbered = [f"x{j}" for j in range(table.shape[1])]
    return table.set_axis(list(getattr(estimator, "feature_names_in_", numbered)), axis=1)


def read_targets(y: Any, rows: int) -> pd.DataFrame:
    """Return y as a table of one or more columns, which keep their types and any names."""
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series | pd.Categorical):
        table = pd.Series(y).to_frame()
    elif isinstance(y, pd.DataFrame):
        table = y
    else:
        y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="y")
        table = pd.DataFrame(y).infer_objects()
    if len(table) != rows:
        raise DataError(f"X has {rows:,} rows, and y has {len(table):,}.")
    if missing := (table.isna() | table.isin([np.inf, -np.inf])).any(axis=1).sum():
        raise DataError(
            f"y is missing (NaN) or infinite in {missing:,} of {rows:,} rows. Drop them from X "
            "and y."
        )
    return table.reset_index(drop=True)


def read_weights(sample_weight: Any, rows: int) -> Array | None:
    """Return a weight for each row, if any are given."""
    if sample_weight is None:
        return None
    given = [sample_weight] * rows if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(given, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise DataError(f"sample_weight has shape {weights.shape}, and X has {rows:,} rows.")
    if (weights < 0).any() or not weights.any():
        raise DataError(
            "sample_weight says how many times each row counts, so no weight can be negative, and "
            "the weights cannot all be zero."
        )
    return weights


def refuse_missing(table: pd.DataFrame, columns: Iterable[str]) -> None:
    """Refuse gaps in these columns. A fit would drop the rows, but each needs a prediction."""
    gaps = table[table.columns.intersection(list(columns))].isna()
    if names := gaps.columns[gaps.any()].tolist():
        raise DataError(
            f"X is missing (NaN) in {listing(names)}, in {gaps.any(axis=1).sum():,} of "
            f"{len(table):,} rows, and scikit-learn needs a prediction for every row. Drop those "
            "rows, put an imputer before this step, or write a numeric predictor as mi(x)."
        )


def constant_columns(table: pd.DataFrame) -> list[str]:
    """Name the columns that have one value."""
    return table.columns[table.nunique() < 2].tolist()


def dependent_columns(table: pd.DataFrame) -> list[str]:
    """Name the numeric columns that a constant and the columns before them add up to."""
    numbers = table.drop(columns=constant_columns(table)).select_dtypes(["number", "bool"])
    values = numbers.to_numpy(float)
    # Among more columns than rows most are dependent, though none is redundant in new rows.
    if not 0 < values.shape[1] < len(values) or not np.isfinite(values).all():
        return []
    centred = values - values.mean(axis=0)
    unexplained = np.linalg.qr(centred / np.linalg.norm(centred, axis=0), mode="r").diagonal()
    return numbers.columns[np.abs(unexplained) < _UNEXPLAINED].tolist()
