"""Draws to an estimate and an interval, and the checks of the arguments that ask for them."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.results.sifting import row_statistics

STATISTICS = ["estimate", "sd", "lower", "upper"]
# The entry of `DataFrame.attrs` with the value that means no effect: 0, or 1 in a table of ratios.
NULL = "distreg_null"

type Seed = int | np.random.Generator | None


def probabilities(name: str, values: Any) -> Array:
    """Return one or several probabilities as a vector, or raise an `OptionError`."""
    items = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    for item in items or [values]:
        if not isinstance(item, Real) or not 0 < float(item) < 1:
            percent = isinstance(item, Real) and 1 < float(item) < 100
            hint = f" For {item}%, write {item / 100:g}." if percent else ""
            raise OptionError(f"{name} must lie strictly between 0 and 1, not {item!r}.{hint}")
    return np.array(items, float)


def ends(prob: float) -> Array:
    """Return the probabilities at the ends of a central interval."""
    return 0.5 + np.array([-0.5, 0.5]) * probabilities("prob", [prob])


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Raise an `OptionError` unless `value` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Raise an `OptionError` unless `value` is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False, not {value!r}.")


def generator(seed: Seed) -> np.random.Generator:
    """Return the generator for a user's seed."""
    if not (seed is None or isinstance(seed, np.random.Generator)):
        if not isinstance(seed, Real):
            raise OptionError(f"seed must be a number or a Generator, not a {type(seed).__name__}.")
        check_count("seed", seed, 0)
    return np.random.default_rng(seed)


def key_of(seed: Seed) -> int:
    """Return what seeds unseen groups and paths. Without a user's seed it is always the same."""
    return 0 if seed is None else int(generator(seed).integers(2**63))


def describe(draws: Array, interval: Array) -> Array:
    """Stack the `STATISTICS` of draws (the first axis), for an interval from `ends`."""
    return describe_with_balance(draws, interval)[0]


@np.errstate(all="ignore")
def describe_with_balance(draws: Array, interval: Array) -> tuple[Array, Array]:
    """Return what `describe` does, and the share of the draws that lie below their mean."""
    positions = interval * (len(draws) - 1)
    rows = draws.reshape(len(draws), -1).T
    (mean, variance, share), (below, above) = row_statistics(rows, positions.astype(np.intp))
    between = below + (positions % 1)[:, None] * (above - below)
    limits = np.where(np.isinf(below) | np.isinf(above), below, between)
    table = np.array([mean, np.sqrt(variance), *limits])
    return table.reshape(len(table), *draws.shape[1:]), share.reshape(draws.shape[1:])
