"""Checks of the arrays, scales and dims that users pass."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable

from distreg.arrays import Array
from distreg.errors import DataError, OptionError

type Dims = str | Sequence[str] | None


def matrix(label: str, values: Any) -> Array:
    """Return finite numbers as (rows, columns), from an array, a table or a ``pm.Data``."""
    if isinstance(values, SharedVariable):
        values = values.get_value()
    if isinstance(values, pt.Variable) or np.ndim(values) > 2:
        raise DataError(f"{label} must be data, a vector or a matrix, not {type(values).__name__}.")
    frame = pd.DataFrame(values if np.ndim(values) else [values]).infer_objects()
    for column, dtype in frame.dtypes.items() if len(frame) else ():
        if dtype.kind not in "biuf":
            where = f"Column {column!r} of {label}" if frame.shape[1] > 1 else label
            raise DataError(f"{where} must hold numbers, not {dtype}.")
    array = frame.to_numpy(float, na_value=np.nan)
    if bad := int((~np.isfinite(array)).any(axis=1).sum()):
        raise DataError(f"{label} is missing or infinite in {bad} of its rows. Drop or fill them.")
    return array


def vector(label: str, values: Any) -> Array:
    """Return one column of finite numbers."""
    array = matrix(label, values)
    if array.shape[1] > 1:
        raise DataError(f"{label} must be one column, not {array.shape[1]}.")
    return array.ravel()


def response(y: Any, rows: int) -> tuple[Array | None, float]:
    """Return the response, if there is one, and its sd, or else 1."""
    if y is None:
        return None, 1.0
    if len(y := vector("y", y)) != rows:
        raise DataError(f"The matrix has {rows} rows, but y has {len(y)}.")
    if not np.ptp(y):
        raise DataError("y is constant, so it cannot set the scale of the prior.")
    return y, float(y.std())


def positive(label: str, value: Any) -> Any:
    """Return a positive number, or a scalar variable of the model, as a tensor."""
    if isinstance(value, pt.Variable) and value.ndim == 0:
        return value
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < np.inf:
        raise OptionError(f"{label} must be one positive number or variable, not {value!r}.")
    return pt.constant(float(value), dtype="float64")


def dimension(dims: Dims, labels: Sequence[Any], named: bool = False) -> tuple[str, ...] | None:
    """Check the dimension of a vector of coefficients, and add it to the model if it is new.

    With `named`, the labels are the user's own, and the model must not have them in another order.
    """
    model = pm.modelcontext(None)
    if dims is None:
        return None
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(names) != 1:
        raise OptionError(f"dims must be one name, for the coefficients, not {dims!r}.")
    if names[0] not in model.dim_lengths:
        model.add_coord(names[0], labels)
    if (length := int(model.dim_lengths[names[0]].eval(mode="FAST_COMPILE"))) != len(labels):
        raise OptionError(
            f"The dimension {names[0]!r} has length {length}, "
            f"but there are {len(labels)} coefficients."
        )
    known = list(model.coords[names[0]] or ())
    if named and set(known) == set(labels) and known != list(labels):
        raise OptionError(f"The dimension {names[0]!r} has the columns of X in another order.")
    return names
