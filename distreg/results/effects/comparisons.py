"""Which averages are compared with which: the weights and the names of contrasts."""

import itertools
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.errors import OptionError, check_choice
from distreg.results import grids
from distreg.results.effects.reference import given_numbers

KINDS = ("first", "all", "successive", "mean")
# Fractions such as 1 / 3 miss a sum of zero by less than this share of the weights' size.
_ROUNDING = 1e-9


class Comparisons(NamedTuple):
    """Contrasts of one column's values: their names, and their weights as (contrasts, values)."""

    names: pd.Index
    weights: sparse.csr_array


def _own_weights(info: ColumnInfo, values: Array, name: Any, given: Any) -> Array:
    """Read a user's contrast: a weight for each value, or a dict of those that have one."""
    weights = np.zeros(len(values))
    given = given.to_dict() if isinstance(given, pd.Series) else given
    numbers = list(given.values() if isinstance(given, Mapping) else np.ravel(given))
    if not all(isinstance(x, Real) and np.isfinite(float(x)) for x in numbers) or not any(numbers):
        raise OptionError(f"The contrast {name!r} needs numbers for weights, not {given!r}.")
    if isinstance(given, Mapping):
        for value, weight in zip(given_numbers(info, list(given)), numbers, strict=True):
            if value not in values:
                raise OptionError(
                    f"The contrast {name!r} has {grids.show(info, value)}, which is not among the "
                    f"values of {info.name!r} that are compared. Add it to values=."
                )
            weights[np.argmax(values == value)] = weight
    elif len(numbers) == len(values):
        weights[:] = numbers
    else:
        raise OptionError(
            f"The contrast {name!r} has {len(numbers)} weights, and needs one for each of "
            f"{', '.join(grids.show(info, x) for x in values)}."
        )
    if abs(weights.sum()) > _ROUNDING * np.abs(weights).sum():
        raise OptionError(
            f"The weights of the contrast {name!r} sum to {weights.sum():g}, and must sum to 0. "
            "Write a third as 1 / 3."
        )
    return weights


def comparisons(info: ColumnInfo, values: Array, pairs: Any, sign: str) -> Comparisons:
    """Return the contrasts that ``pairs=`` asks for. `sign` stands between two values' labels."""
    if isinstance(pairs, Mapping) and pairs:
        rows = [_own_weights(info, values, name, own) for name, own in pairs.items()]
        return Comparisons(pd.Index(list(pairs), name=info.name), sparse.csr_array(np.array(rows)))
    check_choice("pairs", pairs, KINDS)
    count, shown = len(values), [grids.show(info, x) for x in values]
    if pairs == "mean":
        names = pd.Index([f"{x} {sign} mean" for x in shown], name=info.name)
        return Comparisons(names, sparse.csr_array(np.eye(count) - 1 / count))
    chosen = {
        "first": [(0, later) for later in range(1, count)],
        "all": [(earlier, later) for later in range(count) for earlier in range(later)],
        "successive": list(itertools.pairwise(range(count))),
    }[pairs]
    names = pd.Index([f"{shown[b]} {sign} {shown[a]}" for a, b in chosen], name=info.name)
    unit, (earlier, later) = sparse.eye_array(count, format="csr"), np.array(chosen).T
    return Comparisons(names, unit[later] - unit[earlier])
