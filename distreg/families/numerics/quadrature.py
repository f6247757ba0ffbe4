"""Sums and integrals over a tail, in log space, for many distributions at once.

The `terms` of each take points of shape (nodes, m) and arguments of shape (m,). They return the
log of the summand, followed by any quantities to average under it. Results are stacked likewise:
the log of the total, then the averages.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array

type Terms = Callable[..., Sequence[Any]]

# The exp-sinh rule for an integral from zero to infinity (Takahasi and Mori, 1974).
_GRID = np.arange(-60, 61)[:, None] / 16
NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
LOG_WEIGHTS = np.log(NODES * np.pi / 2 * np.cosh(_GRID) / 16)
_CHUNK = 1024


def chunked(function: Callable[..., Any], *arrays: Any, size: int = _CHUNK) -> Array:
    """Apply a function of flat arrays to arrays that broadcast, a few elements at a time."""
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    flat = [np.broadcast_to(np.asarray(x, float), shape).flat for x in arrays]
    starts = range(0, max(len(flat[0]), 1), size)
    whole = np.concatenate([function(*[x[i : i + size] for x in flat]) for i in starts], axis=-1)
    return whole.reshape(whole.shape[:-1] + shape)


def patch(values: Any, where: Any, function: Callable[..., Any], *arrays: Any) -> Any:
    """Replace some values by a function of the same elements of the arrays."""
    if not where.any():
        return values
    values = np.array(values)
    where = np.broadcast_to(where, values.shape)
    values[where] = function(*[np.broadcast_to(x, values.shape)[where] for x in arrays])
    return values


def total(logs: Array, *quantities: Any) -> Array:
    """Add up terms along the first axis, and average quantities under them."""
    peak = np.maximum(logs.max(axis=0), -1e300)
    weights = np.exp(logs - peak)
    mass = weights.sum(axis=0)
    sums = [(weights * x).sum(axis=0) for x in quantities]
    if np.isnan(sums).any():
        # A quantity need not be defined where its weight is zero.
        sums = [np.where(weights > 0, weights * x, 0.0).sum(axis=0) for x in quantities]
    return np.array([peak + np.log(mass), *(x / np.maximum(mass, 1e-300) for x in sums)])


def merge(*parts: Array) -> Array:
    """Combine the results of several sums."""
    return total(*np.stack(parts, axis=1))


def log_sum(terms: Terms, start: Array, step: Any, stop: Any, *arguments: Any) -> Array:
    """Sum from `start` by `step`, as far as `stop` or until the terms have died away."""
    step, stop = np.broadcast_to(step, start.shape), np.broadcast_to(stop, start.shape)
    active, done, count = np.arange(len(start)), 0, 16
    result: Any = None
    while result is None or len(active):
        points = start[active] + step[active] * np.arange(done, done + count)[:, None]
        logs, *quantities = terms(points, *[x[active] for x in arguments])
        if np.isfinite(stop).any():
            logs = np.where((stop[active] - points) * step[active] < 0, -np.inf, logs)
        if result is None:
            result = total(logs, *quantities)
        else:
            result[:, active] = merge(result[:, active], total(logs, *quantities))
        active = active[(logs[-1] > result[0, active] - 33) & np.isfinite(logs[-1])]
        done += count
        count = min(done, max(16, 2**17 // max(len(active), 1)))
    return result


def log_integral(terms: Terms, start: Array, direction: Any, *arguments: Array) -> Array:
    """Integrate from `start` to infinity in a `direction` (1 or -1) in which the terms fall."""
    level = terms(start, *arguments)[0] - 1
    # The distance over which the integrand falls by a factor e sets the scale of the rule.
    power = np.zeros(len(start))
    for change in 2.0 ** np.arange(6, -3, -1):
        higher = terms(start + direction * np.exp(power), *arguments)[0] > level
        power += np.where(higher, change, -change)
    logs, *quantities = terms(start + direction * np.exp(power) * NODES, *arguments)
    logs = np.where(np.isnan(logs) | (logs == np.inf), -np.inf, logs)
    result = total(logs + LOG_WEIGHTS + power, *quantities)
    return np.where(np.isnan(level), np.nan, result)
