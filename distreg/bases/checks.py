"""Checks that penalised and unpenalised splines share."""

from numbers import Real

import numpy as np

from distreg.bases.functions import Array
from distreg.errors import DataError, OptionError

# Time grows with the cube of the number of columns, here and in every engine.
MAX_COLUMNS = 1000


def whole_number(name: str, value: object, least: int, most: int = MAX_COLUMNS) -> int:
    """Return an option as an integer, or raise an `OptionError` that gives its range."""
    if isinstance(value, bool) or not isinstance(value, Real) or float(value) % 1 != 0:
        raise OptionError(f"{name} must be a whole number, not {value!r}.")
    number = int(float(value))
    if not least <= number <= most:
        raise OptionError(f"{name} must be at least {least} and at most {most}, not {number}.")
    return number


def weighted_rows(x: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the rows that count, which those of weight zero do not, and their weights."""
    x = np.asarray(x, dtype=float)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, dtype=float)
    if not np.isfinite(x).all():
        raise DataError("a spline needs finite values.")
    if not (counted := weights > 0).any():
        raise DataError("there are no rows to build a spline on.")
    return x[counted], weights[counted]
