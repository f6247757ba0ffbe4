"""Tails of a distribution of counts, at a cost that does not grow with its spread.

The first terms of a tail are added up. If they have not died away by then, they change slowly, and
the rest is the integral of the same formula over real numbers, with Gregory's correction at its
end. `terms` and the results are as in `quadrature`.
"""

import math
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.families.numerics.quadrature import Terms, log_integral, log_sum, merge, total
from distreg.kernels.functions import log1mexp

# So many terms are added up one by one. With them, Gregory's rule is good to ten digits.
HEAD = 48
# Terms this far below a sum, in logs, are lost in its rounding.
NEGLIGIBLE = 33.0
# A tail whose log is above this is too close to 1 to give its complement.
_NEARLY_ALL = -1e-3


def _gregory_weights() -> Array:
    """Weigh f(1), ..., f(n) so that, with the integral from n on, they give the whole sum.

    The correction is minus a sum of backward differences at n, by Gregory's coefficients.
    """
    coefficients = 1 / 2, 1 / 12, 1 / 24, 19 / 720, 3 / 160, 863 / 60480, 275 / 24192
    weights = np.ones(HEAD)
    for order, coefficient in enumerate(coefficients):
        for back in range(order + 1):
            weights[-1 - back] -= coefficient * (-1) ** back * math.comb(order, back)
    return weights


LOG_GREGORY = np.log(_gregory_weights())[:, None]
STEPS = np.arange(float(HEAD))[:, None]


def _head(terms: Terms, start: Any, step: int, *arguments: Array) -> tuple[Array, Any]:
    """Sum the first terms, weighted for an integral to follow. Also mark where one is needed."""
    logs, *quantities = terms(start + step * STEPS, *arguments)
    result = total(logs + LOG_GREGORY, *quantities)
    return result, logs[-1] > result[0] - NEGLIGIBLE


def _upwards(terms: Terms, start: Array, *arguments: Array) -> Array:
    """Sum terms that fall, from `start` to infinity."""
    result, rows = _head(terms, start, 1, *arguments)
    if rows.any():
        rest = log_integral(terms, start[rows] + HEAD - 1, 1, *[x[rows] for x in arguments])
        result[:, rows] = merge(result[:, rows], rest)
    return result


def _downwards(terms: Terms, start: Array, *arguments: Array) -> Array:
    """Sum terms that fall, from a `start` of at least 2 HEAD down to zero."""

    def between_heads(u: Array, width: Array, *arguments: Array) -> list[Array]:
        logs, *quantities = terms(HEAD - 1 + width * np.exp(-u), *arguments)
        return [logs + np.log(width) - u, *quantities]

    result, rows = _head(terms, start, -1, *arguments)
    if rows.any():
        width, mine = start[rows] - 2 * (HEAD - 1), [x[rows] for x in arguments]
        middle = log_integral(between_heads, np.zeros(len(width)), 1, width, *mine)
        result[:, rows] = merge(result[:, rows], middle, _head(terms, 0.0, 1, *mine)[0])
    return result


def log_tail(terms: Terms, side: int, y: Array, *arguments: Array) -> Array:
    """Sum a probability function with one mode over counts up to y (side -1), or above y (1).

    The quantities must be scores, whose mean over all counts is zero.
    """
    here, following = terms(y, *arguments), terms(y + 1, *arguments)
    small, few = np.full((len(here), len(y)), np.nan), y < 2 * HEAD
    if few.any():
        small[:, few] = log_sum(terms, y[few], -1.0, 0.0, *[x[few] for x in arguments])
    # The tail that points away from the mode is the easy one; the other is its complement.
    up = np.where(few, small[0] > _NEARLY_ALL, following[0] <= here[0])
    for rows, function, start in ((up, _upwards, y + 1), (~up & ~few, _downwards, y)):
        if rows.any():
            small[:, rows] = function(terms, start[rows], *[x[rows] for x in arguments])
    rest = log1mexp(np.minimum(small[0], 0.0))
    return np.where(up == (side > 0), small, [rest, *(-np.exp(small[0] - rest) * small[1:])])
