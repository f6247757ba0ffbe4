"""Fitted objects to JSON values and bytes, and back.

Decoding makes plain containers, arrays of numbers, priors and the classes in `RECORDS`. A name in a
file is only ever a key of a fixed table.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from distreg import bases, design
from distreg.bases import functions
from distreg.covariates import expressions
from distreg.covariates.structures import Structure
from distreg.data.columns import ColumnInfo
from distreg.design import known_errors, nonlinear, series, weights
from distreg.draws.draws import Draws, TableRun
from distreg.priors import Prior
from distreg.terms import registry
from distreg.terms.variables import Variable

# A file knows a record by its tag, so a class can be renamed or moved. A change to its fields needs
# a step in `upgrades`.
_SHARED: dict[str, Any] = {
    "regression spline": bases.RegressionSpline,
    "smooth": bases.Smooth,
    "adaptive smooth": bases.AdaptiveSmooth,
    "spherical functions": functions.Spherical,
    "deviation functions": functions.Deviations,
    "piecewise functions": functions.Piecewise,
    "tensor functions": functions.Tensor,
    "thin-plate functions": functions.ThinPlate,
    "structure": Structure,
    "column facts": ColumnInfo,
    "design": design.Design,
    "predictor": design.Predictor,
    "response": design.ResponseTerm,
    "decided response": design.DecidedResponse,
    "series": series.SeriesTerm,
    "weighting": weights.Weighting,
    "known errors": known_errors.KnownErrors,
    "non-linear parts": nonlinear.Nonlinear,
    "applied function": nonlinear.Applied,
    "named quantity": nonlinear.Named,
    "mode found": nonlinear.Found,
    "uncertain predictor": expressions.Uncertain,
    "column": expressions.Column,
    "constant": expressions.Constant,
    "crossing": expressions.Crossing,
    "factor": expressions.Factor,
    "operation": expressions.Operation,
    "polynomial": expressions.Polynomial,
    "spline": expressions.Spline,
    "reported quantity": Variable,
    "draws": Draws,
    "run of one table": TableRun,
}
# Each kind of term registers its own.
RECORDS = ChainMap(_SHARED, registry.RECORDS)


def _plain_dtype(name: Any) -> np.dtype:
    dtype = np.dtype(name)
    if dtype.kind not in "biufcmM":
        raise TypeError(f"a saved fit holds no arrays of dtype {dtype}")
    return dtype


class Encoder:
    """Turns values into JSON values, and collects the records and arrays that they refer to.

    Parameters
    ----------
    places : mapping
        From the `id` of each array that the file holds as a variable, to that variable's path.

    Attributes
    ----------
    records : list
        Each record's tag and fields, after those it refers to. A shared record is listed once.
    pool : bytearray
        The other arrays, end to end: thousands of small netCDF variables would be slow.
    """

    def __init__(self, places: Mapping[int, str]) -> None:
        self.records: list[Any] = []
        self.pool = bytearray()
        self._tags = {record: tag for tag, record in RECORDS.items()}
        self._places, self._seen = places, dict[int, int]()

    def encode(self, value: Any) -> Any:
        """Return JSON values, in which a dict with one key tags what JSON lacks."""
        match value:
            case None | bool() | str():
                return value
            case np.bool_():
                return bool(value)
            case Integral():
                return int(value)
            case Real():
                return float(value)
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": [self.encode(item) for item in value]}
            case Mapping():
                return {"dict": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
            case np.ndarray():
                return self._array(value)
            case Prior():
                return {"prior": [value.name, value.parameters]}
        return {"record": self._record(value)}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        dtype = _plain_dtype(array.dtype).str
        if id(array) in self._places:
            return {"variable": [self._places[id(array)], dtype]}
        # The layout decides the order of a product's sums, and so its last digits.
        start, order = len(self.pool), "F" if np.isfortran(array) else "C"
        self.pool += array.tobytes(order)  # type: ignore[arg-type]
        return {"array": [start, dtype, list(array.shape), order]}

    def _record(self, record: Any) -> int:
        if type(record) not in self._tags:
            raise TypeError(f"A saved fit cannot hold a {type(record).__name__}.")
        if id(record) not in self._seen:
            values = {f.name: self.encode(getattr(record, f.name)) for f in fields(record)}
            self._seen[id(record)] = len(self.records)
            self.records.append([self._tags[type(record)], values])
        return self._seen[id(record)]


class Decoder:
    """The inverse of `Encoder`. `variable` reads one of the file's variables, given its path."""

    def __init__(self, records: list, pool: Any, variable: Callable[[str], np.ndarray]) -> None:
        self._pool, self._variable = pool, variable
        self._records: list[Any] = []
        for name, values in records:
            if name not in RECORDS:
                raise ValueError(f"it has a part of the unknown kind {name!r:.60}")
            self._records.append(RECORDS[name](**{k: self.decode(v) for k, v in values.items()}))

    def decode(self, value: Any) -> Any:
        """Return the value that JSON values stand for."""
        match value:
            case None | int() | float() | str():
                return value
            case list():
                return [self.decode(item) for item in value]
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"variable": [path, dtype]}:
                return self._variable(path).astype(_plain_dtype(dtype), copy=False)
            case {"array": [start, dtype, shape, order]}:
                flat = np.frombuffer(self._pool, _plain_dtype(dtype), math.prod(shape), start)
                return flat.reshape(shape, order=order).copy(order)
            case {"prior": [name, parameters]}:
                return Prior(name, **parameters)
            case {"record": place}:
                return self._records[place]
        raise ValueError(f"it has the unknown entry {value!r:.60}")
