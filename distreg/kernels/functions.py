"""NumPy forms of the functions that SciPy lacks, or evaluates one element at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

# Below this many elements, one SciPy call beats twenty NumPy calls.
_FEW = 1500
# exp() overflows just past this.
_LARGEST_EXPONENT = 700.0
# Where a product of eight neighbours of x neither underflows nor overflows.
_SERIES_RANGE = 1e-300, 1e30
# Stirling's series for log gamma and digamma, highest power first.
_GAMMALN = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_DIGAMMA = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def horner(coefficients: Any, x: Any) -> Any:
    """Evaluate a polynomial, highest power first, in place."""
    total = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def flat_call(loop: Callable[..., Sequence[Any]], *arrays: Any) -> list[Any]:
    """Apply an elementwise function of vectors, with several results, to arrays that broadcast.

    Predictions lie in memory by column. Keeping to that order spares the copies.
    """
    shape = np.broadcast(*arrays).shape
    order: Any = "F" if any(np.isfortran(x) for x in map(np.asarray, arrays)) else "C"
    whole = (x if x.shape == shape else np.full(shape, x, order=order) for x in arrays)
    return [x.reshape(shape, order=order) for x in loop(*(x.ravel(order) for x in whole))]


def sigmoid(x: Any) -> Any:
    """Return 1 / (1 + exp(-x))."""
    return 1.0 / (1.0 + np.exp(-x))


def softplus(x: Any) -> Any:
    """Return log(1 + exp(x))."""
    if x.max(initial=0.0) < _LARGEST_EXPONENT:
        return np.log1p(np.exp(x))
    return np.where(x < _LARGEST_EXPONENT, np.log1p(np.exp(x)), x)


def log1mexp(x: Any) -> Any:
    """Return log(1 - exp(x))."""
    return np.where(x < -math.log(2.0), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _suits_series(x: Any) -> bool:
    return x.size > _FEW and x.min() > _SERIES_RANGE[0] and x.max() < _SERIES_RANGE[1]


def gammaln(x: Any) -> Any:
    """Return log gamma(x), from Stirling's series at x + 8, where it is exact to rounding.

    The recurrence then gives log gamma(x) = log gamma(x + 8) - log(x (x + 1) ... (x + 7)).
    """
    if not _suits_series(x):
        return special.gammaln(x)
    z = x + 8.0
    inverse = 1.0 / z
    total = horner(_GAMMALN, inverse * inverse)
    total *= inverse
    total -= z
    total += (z - 0.5) * np.log(z)
    # The eight factors x, ..., x + 7 pair up as u, u + 6, u + 10 and u + 12.
    u = x * (x + 7.0)
    u *= horner((1.0, 28.0, 252.0, 720.0), u)
    total -= np.log(u)
    total += 0.5 * math.log(2 * math.pi)
    return total


def digamma(x: Any) -> Any:
    """Return the derivative of `gammaln`, by the same method."""
    if not _suits_series(x):
        return special.psi(x)
    z = x + 8.0
    inverse = 1.0 / z
    total = horner(_DIGAMMA, inverse * inverse)
    total *= inverse
    total += 0.5
    total *= inverse
    later = x + 7.0
    u = x * later
    steps = horner((4.0, 84.0, 504.0, 720.0), u)
    u *= horner((1.0, 28.0, 252.0, 720.0), u)
    steps /= u
    later += x
    steps *= later
    total += steps
    return np.log(z) - total
