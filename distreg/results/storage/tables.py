"""A DataFrame as lists and arrays of numbers, and back, with its index and dtypes."""

import datetime
import re
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from distreg.data.table import Table

# Such as "Int64", "period[Q-DEC]" and "double[pyarrow]". pandas would take a time zone in the name
# of a dtype for the path of a file, so those are no match.
_DTYPE = re.compile(r"\w+(\[[\w-]+\])*")


def pack_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Take apart a frame whose columns are named by distinct strings."""
    columns = Table.of(frame, frame.columns).series
    return {"index": _pack_index(frame.index), "columns": {k: _pack(x) for k, x in columns.items()}}


def unpack_frame(packed: dict[str, Any]) -> pd.DataFrame:
    """Invert `pack_frame`."""
    values = {name: _unpack(column) for name, column in packed["columns"].items()}
    frame = pd.DataFrame({name: pd.Series(x, dtype=x.dtype) for name, x in values.items()})
    return frame.set_axis(_unpack_index(packed["index"]))


def _pack_index(index: pd.Index) -> list[Any]:
    names = [_pack_label(name) for name in index.names]
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return ["multi", [_pack_index(level) for level in index.levels], list(index.codes), names]
    if isinstance(index, pd.RangeIndex):
        return ["range", index.start, index.stop, index.step, names]
    regular = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None
    return ["regular" if regular else "flat", _pack(index), names]


def _unpack_index(packed: list[Any]) -> pd.Index:
    match packed[:-1]:
        case ["multi", levels, codes]:
            index = pd.MultiIndex([_unpack_index(level) for level in levels], codes)
        case ["range", start, stop, step]:
            index = pd.RangeIndex(start, stop, step)
        case ["flat" | "regular" as kind, column]:
            values = _unpack(column)
            index = pd.Index(values, dtype=values.dtype, tupleize_cols=False)
            index = type(index)(index, freq="infer") if kind == "regular" else index
        case _:
            raise ValueError("it has an unknown kind of index")
    return index.set_names([_unpack_label(name) for name in packed[-1]])


def _pack(values: pd.Series | pd.Index) -> list[Any]:
    dtype, array = values.dtype, values.array
    if isinstance(dtype, pd.CategoricalDtype):
        return ["category", array.codes, _pack_index(dtype.categories), dtype.ordered]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", array.tz_convert(None).to_numpy(), _pack_zone(dtype.tz)]
    if isinstance(dtype, pd.IntervalDtype):
        return ["interval", _pack(array.left), _pack(array.right), array.closed]
    if isinstance(dtype, np.dtype) and dtype.kind in "biufcmM":
        return ["numpy", values.to_numpy()]
    if isinstance(dtype, np.dtype) or not _DTYPE.fullmatch(dtype.name):
        return ["objects", [_pack_label(label) for label in values]]
    codes, distinct = pd.factorize(array)
    plain = np.asarray(distinct) if dtype.kind in "biuf" else np.fromiter(distinct, object)
    return ["extension", codes, _pack(pd.Series(plain, dtype=plain.dtype)), dtype.name]


def _unpack(packed: list[Any]) -> Any:
    match packed:
        case ["category", codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, _unpack_index(categories), ordered)
        case ["zoned", instants, zone]:
            return pd.array(instants).tz_localize("UTC").tz_convert(_unpack_zone(zone))
        case ["interval", left, right, closed]:
            return pd.arrays.IntervalArray.from_arrays(_unpack(left), _unpack(right), closed)
        case ["numpy", values]:
            return values
        case ["objects", labels]:
            return np.fromiter(map(_unpack_label, labels), object, len(labels))
        case ["extension", codes, distinct, name] if _DTYPE.fullmatch(name):
            return pd.array(_unpack(distinct), dtype=name).take(codes, allow_fill=True)
    raise ValueError("it has an unknown kind of column")


def _pack_zone(zone: datetime.tzinfo | None) -> str | float | None:
    """Return a time zone's name or its fixed offset in seconds. One with neither becomes UTC."""
    if zone is None:
        return None
    # zoneinfo and pytz print the name; dateutil prints the path of the zone's file.
    named = re.fullmatch(r"(?:tzfile\('(?:.*zoneinfo/)?)?(\w[\w/+-]*)(?:'\))?", str(zone))
    if named and not isinstance(zone, datetime.timezone):
        return named[1]
    return (zone.utcoffset(None) or datetime.timedelta()).total_seconds()


def _unpack_zone(zone: str | float) -> datetime.tzinfo:
    if isinstance(zone, str):
        return ZoneInfo(zone)
    return datetime.timezone(datetime.timedelta(seconds=zone))


def _pack_label(label: Any) -> Any:
    """Return a JSON value, or a tagged list. An object of any other class becomes its text."""
    if label is pd.NA or label is pd.NaT:
        return [str(label)]
    match label:
        case None | bool():
            return label
        case np.bool_() | np.number() | np.datetime64() if not isinstance(label, float):
            return ["numpy", np.asarray(label)]
        case Integral():
            return int(label)
        case Real():
            return float(label)
        case tuple():
            return ["tuple", [_pack_label(item) for item in label]]
        case bytes():
            return ["bytes", label.hex()]
        case Decimal():
            return ["decimal", str(label)]
        case datetime.datetime():
            return ["time", label.isoformat(), _pack_zone(label.tzinfo)]
        case datetime.date():
            return ["date", label.isoformat()]
        case pd.Timedelta():
            return ["duration", np.asarray(label.to_timedelta64())]
        case datetime.timedelta():
            return ["timedelta", label.days, label.seconds, label.microseconds]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case pd.Interval():
            return ["interval", _pack_label(label.left), _pack_label(label.right), label.closed]
    return str(label)


def _unpack_label(packed: Any) -> Any:
    match packed:
        case None | int() | float() | str():
            return packed
        case ["<NA>"]:
            return pd.NA
        case ["NaT"]:
            return pd.NaT
        case ["numpy", value]:
            return value[()]
        case ["tuple", items]:
            return tuple(map(_unpack_label, items))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["decimal", text]:
            return Decimal(text)
        case ["time", text, None]:
            return pd.Timestamp(text)
        case ["time", text, zone]:
            return pd.Timestamp(text).tz_convert(_unpack_zone(zone))
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["duration", value]:
            return pd.Timedelta(value[()])
        case ["timedelta", days, seconds, microseconds]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["interval", left, right, closed]:
            return pd.Interval(_unpack_label(left), _unpack_label(right), closed)
    raise ValueError("it has an unknown kind of label")
