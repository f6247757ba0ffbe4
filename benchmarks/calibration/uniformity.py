"""Test ranks for uniformity, by how far into a binomial tail their ECDF goes at any point."""

import functools

import numpy as np
from scipy import stats

from .measures import KEPT, Array

GRID = np.arange(1, KEPT + 1) / (KEPT + 1)
_SIMULATIONS = 50_000


def _counts(ranks: Array) -> Array:
    return np.bincount(ranks, minlength=KEPT + 1).cumsum()[:-1]


@functools.cache
def _tails(n: int) -> Array:
    """Return the smaller tail probability of each count from 0 to n, at each point of the grid."""
    count = np.arange(n + 1)[:, None]
    return np.minimum(stats.binom.cdf(count, n, GRID), stats.binom.sf(count - 1, n, GRID))


def _extremity(counts: Array, n: int) -> Array:
    return _tails(n)[counts, np.arange(KEPT)].min(axis=-1)


@functools.cache
def _null(n: int) -> Array:
    """Return the sorted extremities of sets of n uniform ranks."""
    even = np.full(KEPT + 1, 1 / (KEPT + 1))
    counts = np.random.default_rng(0).multinomial(n, even, _SIMULATIONS).cumsum(axis=1)
    return np.sort(_extremity(counts[:, :-1], n))


def difference(ranks: Array) -> Array:
    """Return the ECDF of the ranks minus the uniform one, on `GRID`."""
    return _counts(ranks) / len(ranks) - GRID


def p_value(ranks: Array) -> float:
    """Return the chance that uniform ranks stray as far."""
    found = _extremity(_counts(ranks), len(ranks))
    return float(_null(len(ranks)).searchsorted(found, "right") + 1) / (_SIMULATIONS + 1)


def band(n: int, level: float) -> tuple[Array, Array]:
    """Return limits that `difference` leaves, anywhere at all, with a chance of `level`."""
    inside = _tails(n) >= _null(n)[int(level * _SIMULATIONS) - 1]
    return inside.argmax(axis=0) / n - GRID, 1 - inside[::-1].argmax(axis=0) / n - GRID
