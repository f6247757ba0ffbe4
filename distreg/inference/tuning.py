"""Pool what several copies of a sampler have learnt while they tuned themselves.

A class names in `TUNED` the attributes that tuning changes. Each is a number, a `Log`, another such
object, a list or dict of those, or None.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class Log(list[Any]):
    """Observations that are gathered until the next refit."""


def _attributes(x: Any) -> Iterator[tuple[Any, str]]:
    """Yield each number and log within `x`, as its owner and its name."""
    if isinstance(x, list | dict):
        for each in x.values() if isinstance(x, dict) else x:
            yield from _attributes(each)
    elif x is not None:
        for name in x.TUNED:
            if isinstance(value := getattr(x, name), float | int | Log):
                yield x, name
            else:
                yield from _attributes(value)


def tuning_of(sampler: Any) -> list[Any]:
    """Return all the numbers and logs of a sampler."""
    return [getattr(owner, name) for owner, name in _attributes(sampler)]


def adopt(sampler: Any, tunings: Sequence[list[Any]]) -> None:
    """Give a sampler the mean of its copies' numbers, and all that they added to its logs."""
    for (owner, name), *values in zip(list(_attributes(sampler)), *tunings, strict=True):
        if isinstance(log := getattr(owner, name), Log):
            log += [entry for value in values for entry in value[len(log) :]]
        else:
            setattr(owner, name, float(np.mean(values)))
