"""Decide what each column is, and read it as numbers or as labels."""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from distreg.arrays import Array, Codes, Mask
from distreg.data import spelling, text
from distreg.errors import DataError, UnseenLevelError, did_you_mean

_DAY = np.timedelta64(1, "D")
_KINDS = {"b": "bool", "M": "date", "m": "duration", **dict.fromkeys("iuf", "number")}
_OBJECT_KINDS = {
    "boolean": "bool",
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
    **dict.fromkeys(["string", "bytes", "interval"], "text"),
}
_TWINS = {"0": "False", "1": "True", "False": "0", "True": "1"}
_NOUNS = {"bool": "True and False", "text": "text", "category": "categories"}


def kind_of(series: pd.Series) -> str:
    """Return "number", "bool", "date", "duration", "text" or "category"."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if isinstance(dtype, pd.StringDtype):
        return "text"
    if dtype.kind in _KINDS:
        return _KINDS[dtype.kind]
    values = series.dropna().to_numpy(object)
    if kind := _OBJECT_KINDS.get(pd.api.types.infer_dtype(values)):
        return kind
    for value in values:
        if not isinstance(value, str | Real | Decimal | np.bool_ | datetime.date):
            raise DataError(
                f"Column {series.name!r} holds a {type(value).__name__}, {str(value)[:40]}. A "
                "model takes numbers, labels, dates and durations."
            )
    return "number" if all(isinstance(v, Real | Decimal | np.bool_) for v in values) else "text"


def is_missing(series: pd.Series) -> Mask:
    """Mark NaN, None, NaT and cells of text that are blank."""
    if series.dtype.kind == "f":
        return np.isnan(series.to_numpy(np.float64, na_value=np.nan))
    if kind_of(series) != "text":
        return np.asarray(series.isna())
    codes, values = pd.factorize(series)
    blank = [isinstance(value, str) and not value.strip() for value in values.tolist()]
    return np.array([*blank, True])[codes]


def to_dates(series: pd.Series) -> pd.DatetimeIndex:
    """Return a column of any type of date as timestamps."""
    if series.dtype == object:
        series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(series).to_timestamp()
    try:
        return pd.DatetimeIndex(series)
    except ValueError:
        raise DataError(
            f"Column {series.name!r} mixes time zones. Use pandas.to_datetime(..., utc=True)."
        ) from None


def to_numbers(series: pd.Series, kind: str, origin: str | None) -> Array:
    """Read a column that must be of `kind` as float64: a date as the days since `origin`."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = pd.Series(np.asarray(series), name=series.name)
    found = kind_of(series)
    if found != kind and (found, kind) != ("bool", "number"):
        if series.isna().all():
            return np.full(len(series), np.nan)
        if found == "text":
            labels = read_labels(series.dropna())
            text.check_disguise(series, labels.labels, np.bincount(labels.codes))
        raise DataError(
            f"Column {series.name!r} must hold {kind}s, as it did in the fit, but has "
            f"{_NOUNS.get(found, f'{found}s')} such as {label_of(series.dropna().iloc[0])!r}."
        )
    if kind == "number":
        return series.to_numpy(np.float64, na_value=np.nan, copy=True)
    if kind == "duration":
        return pd.TimedeltaIndex(series).to_numpy() / _DAY
    dates, start = to_dates(series), pd.Timestamp(origin)
    if (dates.tz is None) != (start.tz is None):
        raise DataError(
            f"Column {series.name!r} must have a time zone if and only if it had one in the fit. "
            "Use .dt.tz_localize()."
        )
    # In microseconds, dates that are centuries apart do not overflow.
    return (dates.as_unit("us") - start.as_unit("us")).to_numpy() / _DAY


def label_of(value: Any) -> str:
    """Return the label of a value, which is the same in every dtype: 1, 1.0 and "1" are "1"."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, datetime.date | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Labels(NamedTuple):
    """A column as codes into the labels that occur in it, which are in their natural order."""

    codes: Codes
    labels: tuple[str, ...]

    def match(self, levels: dict[str, int]) -> Codes:
        """Return the place of each label among `levels`, or -1."""
        places = [levels.get(x, levels.get(_TWINS.get(x, x), -1)) for x in self.labels]
        if any(at < 0 and spelling.has_zone(x) for x, at in zip(self.labels, places, strict=True)):
            instants = {spelling.in_utc(level): place for level, place in levels.items()}
            places = [
                instants.get(spelling.in_utc(x), -1) if at < 0 else at
                for x, at in zip(self.labels, places, strict=True)
            ]
        return np.array(places, dtype=np.intp)


def _is_alphabetical(series: pd.Series) -> bool:
    """Say whether a Categorical has only the order that pandas gives any text: "1", "10", "2"."""
    dtype = series.dtype
    if not isinstance(dtype, pd.CategoricalDtype) or dtype.ordered:
        return False
    return dtype.categories.inferred_type == "string" and dtype.categories.is_monotonic_increasing


def read_labels(series: pd.Series) -> Labels:
    """Read a column with no missing values as labels."""
    kind = kind_of(series)
    if kind == "date":
        series = pd.Series(to_dates(series))
    # A Categorical sorts in its declared order. Text is sorted below, as it may be mixed.
    codes, values = pd.factorize(series, sort=kind != "text")
    labels = [label_of(value) for value in np.asarray(values, None if kind == "number" else object)]
    distinct = list(dict.fromkeys(labels))
    if kind == "text":
        distinct.sort()
    if (kind == "text" or _is_alphabetical(series)) and all(map(text.is_plain_number, distinct)):
        distinct.sort(key=float)
    places = {label: place for place, label in enumerate(distinct)}
    return Labels(np.array([places[x] for x in labels], dtype=np.intp)[codes], tuple(distinct))


def level_codes(name: str, found: Labels, levels: tuple[str, ...]) -> Codes:
    """Return each row's place among `levels`, all of which must be known."""
    places = found.match({level: place for place, level in enumerate(levels)})
    if (places < 0).any():
        unseen = [label for label, place in zip(found.labels, places, strict=True) if place < 0]
        twin = spelling.Spellings(levels).twin(unseen[0])
        hint = f" Did you mean {twin!r}?" if twin else did_you_mean(unseen[0], levels)
        raise UnseenLevelError(
            f"{name!r} has a level that the fit never saw: {text.listing(unseen)}."
            f"{hint} Its levels are {text.listing(levels, 12)}."
        )
    return places[found.codes]


@dataclass(frozen=True)
class ColumnInfo:
    """What the fit knows about one column of the data.

    Attributes
    ----------
    name : str
    kind : {"number", "date", "duration", "factor"}
        A column that the formula only uses as a factor or a group is a factor, as is a bool.
    levels : tuple of str or None
        A factor's labels.
    limits : tuple of float
        The range of the training rows, as numbers.
    typical : float or str
        The weighted median, as a number, or a factor's commonest level.
    origin : str or None
        The time from which a date's days are counted.
    """

    name: str
    kind: str
    levels: tuple[str, ...] | None
    limits: tuple[float, float]
    typical: float | str
    origin: str | None = None

    def to_numbers(self, series: pd.Series | ArrayLike) -> Array:
        """Return values as numbers: days for dates and durations, a level's place for a factor."""
        series = pd.Series(series, name=self.name)
        if self.levels is None:
            return to_numbers(series, self.kind, self.origin)
        numbers, present = np.full(len(series), np.nan), ~is_missing(series)
        numbers[present] = level_codes(self.name, read_labels(series[present]), self.levels)
        return numbers

    def from_numbers(self, numbers: ArrayLike) -> Any:
        """Return a 1-D array of numbers as values that the column could hold."""
        numbers = np.atleast_1d(np.asarray(numbers, dtype=np.float64))
        if self.levels is not None:
            return pd.Categorical.from_codes(numbers.astype(np.intp), self.levels)
        if self.kind == "number":
            return numbers
        elapsed = pd.TimedeltaIndex(np.round(numbers * 86_400e6).astype("timedelta64[us]"))
        return elapsed if self.kind == "duration" else pd.Timestamp(self.origin) + elapsed
