"""A hazard that is a cubic B-spline with positive weights: its integral, inverse and mean.

    h(t) = u'(t) sum_k w_k B_k(u(t)),        H(t) = sum_k w_k I_k(u(t)),

where u is a `Clock`, and I_k the integral of B_k. The B-splines add up to 1, so equal weights give
a Weibull hazard. Before the first knot and after the last their sum stays at its value there. The
last two share a weight, so the sum levels off, and its final value rests on more than a few events.

H is a polynomial in u of degree four on each *piece*: from 0 to the first knot, between two knots,
and beyond the last.

Arrays of weights and of basis functions have k on their first axis.
"""

import functools
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.families.numerics.clock import Clock
from distreg.families.numerics.quadrature import patch

DEGREE = 3
# So many more weights than knots.
MORE_THAN_KNOTS = DEGREE - 2
# Newton's method takes about six steps. The bound is for bisection, which it falls back on.
_MOST_STEPS, _PRECISION = 100, 1e-12
# Survival is integrated over a piece by Gauss-Legendre, to about 1e-7: with few nodes while the
# cumulative hazard rises by less than `_GENTLE`, and else with many, as far as a rise of `_SPENT`.
_FEW_NODES, _MANY_NODES, _GENTLE, _SPENT = 12, 32, 3.0, 25.0


def _polynomial(coefficients: Any, x: Any) -> Any:
    """Evaluate by Horner's rule, with the constant first."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[::-1])


def _derivative(coefficients: Any) -> list[Any]:
    return [power * each for power, each in enumerate(coefficients)][1:]


def _root(target: Array, width: Array, *coefficients: Array) -> Array:
    """Return where a rising polynomial reaches `target`, between 0 and `width`."""
    slope, start = _derivative(coefficients), coefficients[0]
    low, high = np.zeros(target.shape), width
    x = width * (target - start) / (_polynomial(coefficients, width) - start)
    for _ in range(_MOST_STEPS):
        excess = _polynomial(coefficients, x) - target
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        if not (np.abs(excess) > _PRECISION * target).any():
            break
        step = x - excess / _polynomial(slope, x)
        x = np.where((step >= low) & (step <= high), step, (low + high) / 2)
    return x


def _tied(size: int) -> Array:
    """Return the matrix that gives each B-spline its weight. The last two share theirs."""
    return np.eye(size)[[*range(size), -1]]


def spans(size: int) -> Array:
    """Count the intervals between knots that the B-splines of each weight cover."""
    return np.convolve(np.ones(size + 1 - DEGREE), np.ones(DEGREE + 1)) @ _tied(size)


def _aligned(stack: Array, ndim: int) -> Array:
    """Give each array of a stack at least `ndim` axes, as broadcasting would."""
    return stack.reshape(len(stack), *[1] * (ndim + 1 - stack.ndim), *stack.shape[1:])


def weighted_sums(mixes: Array, weights: Array, basis: Array) -> Array:
    """Return ``sum_k mixes[j, k] w_k basis_k`` for each j."""
    if weights.shape[-1] == 1 and weights.ndim > 1 and basis.ndim == 2:
        # All rows share their weights, so one matrix product serves.
        mixed = np.einsum("jk,k...->j...k", mixes, weights[..., 0])
        return (mixed.reshape(-1, len(basis)) @ basis).reshape(*mixed.shape[:-1], -1)
    ndim = max(weights.ndim, basis.ndim) - 1
    return np.tensordot(mixes, _aligned(weights, ndim) * _aligned(basis, ndim), 1)


class HazardSpline:
    """The basis with knots at some times, of which the first and the last are its ends."""

    def __init__(self, times: tuple[float, ...], clock: Clock) -> None:
        from scipy.interpolate import BSpline

        self._clock, knots = clock, clock(np.array(times))
        # A small power stretches the tail, so that more of the mean comes from the last survivors.
        self._spent = _SPENT + 2 / clock.power
        self.size = len(knots) + MORE_THAN_KNOTS
        basis = BSpline(np.pad(knots, DEGREE, mode="edge"), _tied(self.size), DEGREE)
        self._starts = np.array([0.0, *knots])
        self._widths = np.diff(self._starts)
        # By piece, power of the time since its start, and basis function: the coefficients of I.
        table = np.zeros((len(self._starts), DEGREE + 2, self.size))
        table[0, 1, 0] = table[-1, 1, -1] = 1
        for power in range(1, DEGREE + 2):
            table[1:-1, power] = basis(knots[:-1], power - 1) / np.prod(range(1, power + 1))
        for piece, width in enumerate(self._widths):
            table[piece + 1, 0] = _polynomial(table[piece], width)
        self._table = table

    def _evaluate(self, table: Any, t: Any) -> Array:
        u = self._clock(t)
        piece = np.maximum(self._starts.searchsorted(u, side="right") - 1, 0)
        values = _polynomial([x.take(piece, axis=1) for x in table], u - self._starts[piece])
        return np.maximum(values, 0.0)  # which rounding could break

    def basis(self, t: Any) -> Array:
        """Return each u'(t) B_k(u(t))."""
        return self._clock.slope(t) * self._evaluate(_derivative(self._table.transpose(1, 2, 0)), t)

    def integrals(self, t: Any) -> Array:
        """Return each I_k(u(t))."""
        return self._evaluate(self._table.transpose(1, 2, 0), t)

    @np.errstate(all="ignore")
    def invert(self, target: Array, weights: Array) -> Array:
        """Return the time at which H reaches `target`."""
        shape = np.broadcast_shapes(np.shape(target), weights.shape[1:])
        target, weights = np.broadcast_to(target, shape), _aligned(weights, len(shape))
        table = np.tensordot(self._table, weights, 1)
        piece = (table[1:, 0] <= target).sum(axis=0)
        own = np.take_along_axis(table, np.asarray(piece)[None, None], axis=0)[0]
        widths = np.append(self._widths, np.nan)[piece]
        beyond = (target - own[0]) / own[1]
        within = patch(beyond, ~np.isnan(widths), _root, target, widths, *own)
        return self._clock.inverse(self._starts[piece] + within)

    def _area(self, count: int, first: float, start: Any, end: Any, *coefficients: Array) -> Any:
        """Integrate exp(-polynomial) over time, within the piece that begins at `first`."""
        nodes = self._clock.nodes(count, first + start, first + end)
        return sum(weight * np.exp(-_polynomial(coefficients, u - first)) for u, weight in nodes)

    def _steep_area(self, first: float, start: Array, width: Array, *own: Array) -> Array:
        """Do as `_area`, but stop where survival has run out."""
        spent = _polynomial(own, start) + self._spent
        end = patch(width, _polynomial(own, width) > spent, _root, spent, width, *own)
        return self._area(_MANY_NODES, first, start, end, *own)

    @np.errstate(all="ignore")
    def mean_beyond(self, low: Array, ratio: Array, weights: Array) -> Array:
        """Return E[T | T > low] under the hazard ``ratio * h``.

        That is `low`, plus the integral of S(t) / S(low) from there on.
        """
        before = weighted_sums(np.ones((1, self.size)), weights, self.integrals(low))[0]
        total, clock = low, self._clock
        for piece, (first, width) in enumerate(zip(self._starts, self._widths, strict=False)):
            start = np.clip(clock(low) - first, 0, width)
            if (start == width).all():
                continue
            constant, *others = np.tensordot(self._table[piece], weights, 1)
            own = [ratio * x for x in (constant - before, *others)]
            so_far, area = (
                _polynomial(own, start),
                self._area(_FEW_NODES, first, start, width, *own),
            )
            # The fewer who reach a piece, the less its error matters.
            steep = (_polynomial(own, width) - 2 * so_far > _GENTLE) & (so_far < self._spent)
            area = patch(
                area, steep, functools.partial(self._steep_area, first), start, width, *own
            )
            total = total + np.where(start == width, 0.0, area)
        left = np.exp(-ratio * np.maximum(np.tensordot(self._table[-1, 0], weights, 1) - before, 0))
        return total + left / (ratio * weights[-1] * clock.slope(clock.end))
