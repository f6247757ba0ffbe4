"""Take each row's own entry from a list of expressions, such as its category's threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.families.response import Tensor
from distreg.kernels import Special

# Up to this many entries, multiplying each by an indicator is quicker than indexing.
_FEW = 4


def _indicators(k: Tensor, count: int) -> list[Tensor]:
    return [pt.eq(k, j).astype("float64") for j in range(count)]


def _masked(k: Tensor, entries: Sequence[Tensor]) -> Tensor:
    return sum(x * entry for x, entry in zip(_indicators(k, len(entries)), entries, strict=True))


def _take(k: Any, *entries: Any) -> Any:
    # The caller discards the result at a position that is missing or out of range.
    places = np.fmin(np.fmax(k, 0), len(entries) - 1).astype(np.intp)
    table = np.stack(np.broadcast_arrays(*entries), axis=-1)
    depth = max(table.ndim - 1, places.ndim) + 1
    table, places = (np.array(x, copy=None, ndmin=depth) for x in (table, places[..., None]))
    return np.take_along_axis(table, places, axis=-1)[..., 0]


def _native(k: Tensor, *entries: Tensor) -> Tensor:
    if all(all(x.type.broadcastable) for x in entries):
        return pt.concatenate([x.ravel() for x in entries])[k.astype("int64")]
    return _masked(k, entries)


_lookup = Special(_take, lambda _, k, *entries: [None, *_indicators(k, len(entries))], _native)


def pick(k: Tensor, entries: Sequence[Tensor]) -> Tensor:
    """Return ``entries[k]``. If all rows share the entries, a row's cost is that of one."""
    return _masked(k, entries) if len(entries) <= _FEW else _lookup(k, *entries)
