"""Recognise a label as another spelling of a known one: "0.10" for 0.1, "Lima " for "Lima"."""

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from itertools import product

import numpy as np
import pandas as pd

from distreg.data.text import fold, is_date, is_plain_number

# A time with a zone, as `columns.label_of` writes it.
_ZONED = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?[-+]\d\d:\d\d")
# One part of a label such as "a:b". The colons of a time of day separate nothing.
_PART = re.compile(
    r"(?:^|:)([^:]*?[ t]\d\d?:\d\d(?::\d\d)?(?:[^:]*[-+]\d\d:\d\d|[^:]*)|[^:]*)", re.IGNORECASE
)
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(?:[, '’]\d{3})+(?:\.\d+)?")
_LOGICAL = {"false": Decimal(0), "true": Decimal(1)}
_DIGITS = 14  # significant digits of a float that arithmetic leaves alone: 0.1 + 0.2 is then 0.3


def in_utc(label: str) -> str:
    """Return a label with its zoned times in UTC, so that one instant has one label."""
    return _ZONED.sub(_utc, label)


def _utc(time: re.Match[str]) -> str:
    found = pd.to_datetime(time[0], format="ISO8601", errors="coerce", utc=True)
    return time[0] if pd.isna(found) else str(found)


def has_zone(label: str) -> bool:
    """Say whether a label holds a time with a zone."""
    return _ZONED.search(label) is not None


class Spellings:
    """Known labels, found by what they stand for."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels: dict[Hashable, str] = {}
        self._zoned = any(map(has_zone, levels))
        for level in levels:
            meaning = tuple(_readings(part)[0] for part in _PART.findall(level))
            if self._levels.setdefault(meaning, level) != level:
                # The fit itself told two such spellings apart, so a third may well be new.
                self._levels = {}
                return
        for level in filter(has_zone, levels):
            self._levels.setdefault(_clock(_readings(x)[0] for x in _PART.findall(level)), level)

    def twin(self, label: str) -> str | None:
        """Return the known label of which this is another spelling, if there is one."""
        for meaning in product(*map(_readings, _PART.findall(label))):
            if meaning in self._levels:
                return self._levels[meaning]
            # Between two zoned times only the instant counts: a clock shows 02:30 twice in autumn.
            if not self._zoned:
                for naive in (_clock(meaning), _clock(meaning, utc=True)):
                    if naive in self._levels:
                        return self._levels[naive]
        return None


def _clock(meaning: Iterable[Hashable], *, utc: bool = False) -> tuple[Hashable, ...]:
    """Drop the time zones, and keep the time that a local clock shows, or one in Greenwich."""

    def naive(time: pd.Timestamp) -> pd.Timestamp:
        return time.tz_convert(None) if utc and time.tz else time.tz_localize(None)

    return tuple(naive(part) if isinstance(part, pd.Timestamp) else part for part in meaning)


def _readings(part: str) -> list[Hashable]:
    """Return what text may stand for, the likeliest first: "1,500" is 1500 or 1.5."""
    word = fold(part).replace("−", "-")
    if word in _LOGICAL:
        return [_LOGICAL[word]]
    numbers = [re.sub("[, '’]", "", word)] if _THOUSANDS.fullmatch(word) else []
    numbers += filter(is_plain_number, [word.replace(",", ".")])
    if numbers:
        return [_number(number) for number in numbers]
    return (_dates(word) if is_date(word) else []) or [word]


def _number(text: str) -> Hashable:
    try:
        exact = Decimal(text)
    except InvalidOperation:  # an exponent of twenty digits, as in a hexadecimal id
        return text
    if exact == exact.to_integral_value():
        return exact
    value = float(exact)
    with np.errstate(over="ignore"):
        single = np.float32(value)
    # 0.1 in float32 is 0.10000000149011612 once it is widened.
    return Decimal(str(single) if float(single) == value else f"{value:.{_DIGITS}g}")


def _dates(text: str) -> list[Hashable]:
    """Return the times that text may stand for: 1/2/2020 has two."""
    with suppress(ValueError):  # the quick way, for the usual form
        return [pd.Timestamp(datetime.fromisoformat(text.upper()))]
    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    found = (
        pd.to_datetime(text.upper(), format="mixed", dayfirst=order, errors="coerce")
        for order in orders
    )
    return [time for time in found if pd.notna(time)]
