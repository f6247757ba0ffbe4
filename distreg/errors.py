"""Error and warning types."""

import difflib
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np


def _width(text: str) -> int:
    """Return the columns that text takes in a terminal, where a character such as 年 takes two."""
    shown = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)


class DistregError(Exception):
    """Base of every error that distreg raises."""


class FormulaError(DistregError, ValueError):
    """A formula that cannot be read or built.

    Parameters
    ----------
    message : str
        What is wrong, and the mend.
    formula : str, optional
        The whole formula, shown under the message.
    span : tuple of int, optional
        Start and end of the offending text, marked with carets.
    """

    def __init__(self, message: str, formula: str = "", span: tuple[int, int] = (0, 0)) -> None:
        super().__init__(message, formula, span)
        self.message, self.formula, self.span = message, formula, span

    def __str__(self) -> str:
        if not self.formula:
            return self.message
        # One line, so that the carets stand under the text however it was broken or tabbed.
        line, (start, end) = re.sub(r"\s", " ", self.formula), self.span
        marks = " " * _width(line[:start]) + "^" * max(_width(line[start:end]), 1)
        return f"{self.message}\n    {line}\n    {marks}"


class DataError(DistregError, ValueError):
    """Data that the model cannot use."""


class ColumnError(FormulaError, DataError):
    """A column that a formula names is absent or unfit. Either of the two may be at fault."""


class UnseenLevelError(DataError):
    """New rows have a level of a factor that the training rows lacked."""


class OptionError(DistregError, ValueError):
    """An unknown or invalid family, prior, method or other argument."""


class InferenceError(DistregError, RuntimeError):
    """A model that the chosen engine cannot fit."""


class InferenceWarning(UserWarning):
    """The numbers of a fit cannot be trusted."""


class DataWarning(UserWarning):
    """Rows were dropped, or a prediction goes beyond the data."""


_SILENCED = ContextVar("silenced", default=False)
_GIVEN = ContextVar[set[str] | None]("warnings given", default=None)


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back distreg's warnings in this thread. Python's own filters are the whole process's."""
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


@contextmanager
def unrepeated() -> Iterator[None]:
    """Let only the first warning of each kind through, where many tables would all give it."""
    token = _GIVEN.set(set())
    try:
        yield
    finally:
        _GIVEN.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Raise a warning that points at the user's own line."""
    if _SILENCED.get():
        return
    if (given := _GIVEN.get()) is not None:
        # Warnings of one kind agree up to their first number.
        if (kind := re.split(r"\d", message, maxsplit=1)[0]) in given:
            return
        given.add(kind)
    # NumPy's own frames come between ours where its errstate is a decorator.
    folders = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, np.__file__))
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=folders)


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest choice, or "" if none is close."""
    by_folded = {choice.casefold().strip(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).casefold().strip(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def check_choice(kind: str, name: object, choices: Iterable[str]) -> None:
    """Raise an `OptionError` that lists the choices, unless `name` is one of them."""
    valid = list(choices)
    if name not in valid:
        shown = ", ".join(map(repr, valid[:60])) + (", ..." if len(valid) > 60 else "")
        raise OptionError(f"Unknown {kind} {name!r}.{did_you_mean(name, valid)} Valid: {shown}.")
