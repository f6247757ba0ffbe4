"""Recognise text columns that were meant to be numbers, dates or fewer labels."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distreg.errors import DataError

_MONTH = (
    r"(?:jan|january|feb|february|mar|march|apr|april|may|june?|july?|aug|august|sept?|september"
    r"|oct|october|nov|november|dec|december)(?![a-z])\.?"
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:"
    r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{1,4}(?![-\d])"  # 2020-12-31, 31.12.20
    r"|\d{4}[-/](?:0\d|1[0-2])$|\d{1,2}/\d{4}$|\d{4}-?q[1-4]$|\d{4}年"  # months, quarters
    rf"|\d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}|{_MONTH}[-/ ]\d"  # 31-Dec, Dec 31
    r"|\d{1,2}\.?[- ](?:de )?[^\W\d]{3,10}\.?[- ](?:de )?\d{4}$"  # 31. Dezember 2020
    r"|\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?$)"  # times of day
)
_DIGITS = r"[.,]?\d[\d .,'’]*(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"['(+−$€£¥₹ -]*{_DIGITS}[%)$€£¥₹* -]*")
_MEASURE = re.compile(rf"-?{_DIGITS} ?([^\d\s]{{1,8}})|(?:usd|eur|gbp|chf|r\$|kr) ?-?{_DIGITS}")
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_SAMPLE = 1000  # distinct values looked at
_FEW = 12  # so few values with a unit, such as "10 mg", are levels


def fold(text: str) -> str:
    """Return text without the differences of case, spacing and encoding that a reader overlooks."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).casefold().split())


def listing(items: Iterable[object], most: int = 6) -> str:
    """Return the first few items, quoted, for a message."""
    first = [repr(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


def join_names(names: Sequence[str]) -> str:
    """Return "a, b and c", shortened if there are many."""
    shown = [*names[:10], f"{len(names) - 10} more"] if len(names) > 11 else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Return "table 2", or "tables 2, 3 and 5"."""
    names = list(map(str, numbers))
    return f"{noun}{'s' * (len(names) > 1)} {join_names(names)}"


def is_plain_number(text: str) -> bool:
    """Say whether text is a number as Python writes them."""
    return _PLAIN.fullmatch(text) is not None


def is_date(text: str) -> bool:
    """Say whether text, in lower case, starts as a date or a time of day does."""
    return _DATE.match(text) is not None


def check_spelling(name: str, labels: Sequence[str]) -> None:
    """Refuse labels that differ only in case or spaces, or that stand for a missing value."""
    seen: dict[str, str] = {}
    for label in labels:
        # read_csv misses its own marks when they are padded, and astype(str) makes "nan".
        if label == "nan" or (label != label.strip() and label.strip() in _MISSING):
            raise DataError(
                f"Column {name!r} has the label {label!r}. If that marks a missing value, use "
                f"data[{name!r}].replace({label!r}, None); if not, .astype('category')."
            )
        if (other := seen.setdefault(fold(label), label)) != label:
            raise DataError(
                f"Column {name!r} has labels that differ only in case, spaces or encoding: "
                f"{other!r} and {label!r}. If they are the same, use "
                f"data[{name!r}].str.strip().str.lower(); if not, .astype('category')."
            )


def check_disguise(column: pd.Series, labels: Sequence[str], counts: NDArray[np.intp]) -> None:
    """Refuse text that is mostly dates or numbers, by its rows or by its distinct values.

    `labels` and their `counts` are of the rows in use; the cause may be elsewhere in `column`.
    """
    name, step = str(column.name), len(labels) // _SAMPLE + 1
    counts = counts[::step]
    folded = [fold(label)[:60] for label in labels[::step]]

    def mostly(pattern: re.Pattern[str], *, start: bool = False) -> bool:
        test = pattern.match if start else pattern.fullmatch
        found = np.array([test(text) is not None for text in folded], dtype=bool)
        return 2 * found.sum() > len(found) or 2 * counts[found].sum() > counts.sum()

    as_levels = f"If they are labels, write C({name}) or use .astype('category')."
    if mostly(_DATE, start=True):
        raise DataError(
            f"Column {name!r} holds dates or times as text, such as {labels[0]!r}. Convert them "
            f"with pandas.to_datetime(data[{name!r}], format=...). {as_levels}"
        )
    if mostly(_NUMBER) or (len(labels) > _FEW and mostly(_MEASURE)):
        cause = _cause(name, [str(cell) for cell in column.dropna().unique()])
        raise DataError(f"Column {name!r} holds numbers as text{cause} {as_levels}")


def _cause(name: str, labels: Sequence[str]) -> str:
    odd = [label for label in labels if not is_plain_number(label.strip())]
    if name in odd:
        return f", and a row that repeats the header, {name!r}. Remove that row from the file."
    if not odd:
        example = next((label for label in labels if label != label.strip()), labels[0])
        return f", such as {example!r}. Use pandas.to_numeric(data[{name!r}], errors='coerce')."
    for label in odd:
        if re.fullmatch(
            r"-?\d{1,3}(?:[,. '’]\d{3})+(?:[.,]\d+)?|-?\d*,\d+(?:e.?\d+)?", fold(label)
        ):
            return (
                f", such as {label!r}, with a decimal comma or a thousands separator. Say which "
                "when reading the file: pandas.read_csv(..., decimal=',') or thousands=','."
            )
    if words := [label for label in odd if label[:1] == "#" or not re.search(r"\d", label)]:
        return (
            f", because of {listing(words, 3)}. If that marks a missing value, read the file with "
            f"pandas.read_csv(..., na_values=[{words[0]!r}])."
        )
    return (
        f", such as {odd[0]!r}. Remove what is not part of the number, then use "
        f"pandas.to_numeric(data[{name!r}])."
    )


def squeezed(name: object) -> str:
    """Return a name without its spaces, so that ``(1|g)`` can be matched with ``(1 | g)``."""
    return "".join(str(name).split())
