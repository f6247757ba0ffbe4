"""What a smooth's prior adds to its straight line, beyond the range of the data.

The penalty ``integral(f''(u)^2) / rate^2`` is the prior of an integrated random walk (Wahba 1978).
Given the curve over the data, the curve at a distance d beyond them is its tangent plus a fresh
walk, of variance ``rate^2 d^3 / 3``. A penalty on first differences gives a plain random walk, of
variance ``rate^2 d``. Each posterior draw gets one such path at each end of each variable.

For a skewed variable the penalty has a weight, `Smooth.stiffness`, which divides the walk's
intensity. Distances are in the standardised units of `Smooth.functions`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.interpolate import PPoly
from scipy.special import erf

from distreg.arrays import Array
from distreg.bases import AdaptiveSmooth, Smooth
from distreg.bases.functions import (
    Deviations,
    Piecewise,
    Spherical,
    Tensor,
    ThinPlate,
    penalty_order,
    radial,
)
from distreg.bases.shapes import SHAPES

# A walk is drawn at distances that grow geometrically from this one, and is linear between them.
# That loses under 1% of an integrated walk's variance, and up to 4% of a plain one's.
FIRST_NODE, NODE_RATIO = 2.0**-9, 2.0**0.25
# A row that is outside by less than this share of the range is there by rounding.
ROUNDING = 1e-9

# From some rows' standardised arguments and their distances, to departures: (draws, rows).
type Departure = Callable[[Array, Array], Array]


def distances(smooth: Smooth, x: Array) -> Array:
    """Return how far each row lies below, and above, each variable's range: (rows, d, 2).

    The data on a sphere have one edge, that of their cap. It counts as the first variable's top.
    """
    if isinstance(smooth.functions, Spherical):
        outside = np.zeros((len(x), 2, 2))
        outside[:, 0, 1] = smooth.functions.beyond(smooth.standardise(x))
        return np.where(outside > ROUNDING, outside, 0.0)
    low, high = smooth.limits.T
    outside = np.stack([low - x, x - high], axis=-1) / smooth.unit[:, None]
    return np.where(outside > ROUNDING, outside, 0.0)


class Continuation:
    """The departures of one smooth from its straight continuation, under each posterior draw.

    Parameters
    ----------
    smooth : Smooth
    coefficients : ndarray of shape (draws, columns)
    scales : ndarray of shape (draws, penalties)
        The smooth's sds.
    farthest : ndarray of shape (d, 2)
        The largest `distances` that will be asked for. A path is the same however far it goes.
    key : sequence of int
        Seeds the paths.
    centred : bool
        Whether to make the departures average exactly zero over these draws.
    """

    def __init__(
        self,
        smooth: Smooth,
        coefficients: Array,
        scales: Array,
        farthest: Array,
        key: Sequence[int],
        *,
        centred: bool,
    ) -> None:
        self._smooth, self._centred, self._draws = smooth, centred, len(coefficients)
        self._ends: dict[tuple[int, int], Departure] = {}
        for axis, end in np.argwhere(farthest > 0).tolist():
            walks = _Walks(smooth, axis, end, farthest[axis, end], self._draws, [*key, axis, end])
            if smooth.shape is not None:
                departure = _shaped(smooth, coefficients, end, walks, centred=centred)
            elif isinstance(smooth, AdaptiveSmooth):
                departure = _adaptive(smooth, scales, end, walks)
            elif isinstance(smooth.functions, Spherical):
                departure = _sphere(smooth.functions, scales, walks)
            elif isinstance(smooth.functions, Deviations):
                penalty = smooth.penalties[0, :: smooth.curves]
                departure = _deviations(smooth.functions, penalty, scales, walks)
            elif isinstance(smooth.functions, ThinPlate):
                departure = _plate(smooth.functions, smooth.penalties[0], scales, walks)
            elif isinstance(smooth.functions, Tensor):
                departure = _tensor(smooth.functions, smooth.penalties, scales, axis, walks)
            else:
                departure = _curve(smooth.functions, smooth.penalties[0], scales, walks)
            self._ends[axis, end] = departure

    def at(self, x: Array) -> Array:
        """Return the departures at `x`, of shape (rows, d), as (draws, rows)."""
        total, outside = np.zeros((self._draws, len(x))), distances(self._smooth, x)
        for (axis, end), departure in self._ends.items():
            if len(rows := np.flatnonzero(outside[:, axis, end])):
                standard = self._smooth.standardise(x[rows])
                total[:, rows] += departure(standard, outside[rows, axis, end])
        return total - total.mean(axis=0) if self._centred else total


class _Walks:
    """Random walks of rate 1 from one end of one variable, one or several for each draw."""

    def __init__(
        self, smooth: Smooth, axis: int, end: int, farthest: float, draws: int, key: Sequence[int]
    ) -> None:
        count = max(math.ceil(math.log(farthest / FIRST_NODE, NODE_RATIO)), 0) + 1
        self.nodes = np.append(0.0, FIRST_NODE * NODE_RATIO ** np.arange(count))
        self._draws, self._key = draws, key
        self.axis, self._stiffness = axis, partial(smooth.stiffness, axis=axis)
        self.edge = (smooth.limits[axis, end] - smooth.origin[axis]) / smooth.unit[axis]
        self._middles = self.edge + (-1, 1)[end] * (self.nodes[1:] + self.nodes[:-1]) / 2

    def weight(self, u: Array, order: int) -> Array:
        """Return the penalty's weight on the square of a derivative of this order."""
        return self._stiffness(u) ** ((2 * order - 1) / 3)

    def variance(self, order: int, integrals: int) -> PPoly:
        """Return the variance of a walk integrated 0 or 1 times, as a function of the distance."""
        intensity = math.factorial(2 * integrals) / self.weight(self._middles, order)
        return PPoly(intensity[None], self.nodes).antiderivative(2 * integrals + 1)

    def normals(self, count: int, each: int = 1) -> Array:
        """Return (count, draws, each) numbers. A larger count only adds to them."""
        return np.random.default_rng(self._key).standard_normal((count, self._draws, each))

    def heights(self, order: int, each: int = 1) -> Array:
        """Return the walks at the nodes: (nodes, draws, each)."""
        variances = np.diff(self.nodes) / self.weight(self._middles, order)
        steps = np.sqrt(variances)[:, None, None] * self.normals(len(variances), each)
        return np.pad(steps.cumsum(axis=0), ((1, 0), (0, 0), (0, 0)))

    def through(self, heights: Array) -> PPoly:
        """Join heights at the nodes by straight lines."""
        slopes = np.diff(heights, axis=0) / np.diff(self.nodes)[:, None, None]
        return PPoly(np.stack([slopes, heights[:-1]]), self.nodes)

    def paths(self, order: int, each: int = 1) -> PPoly:
        """Return plain (order 1) or integrated (2) walks, as functions of the distance."""
        return self.through(self.heights(order, each)).antiderivative(order - 1)


def _quadrature(functions: Piecewise) -> tuple[Array, Array]:
    """Return Gauss-Legendre points and weights, four to a piece."""
    points, weights = np.polynomial.legendre.leggauss(4)
    half = np.diff(functions.breaks)[:, None] / 2
    return (functions.breaks[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()


def _derivatives(functions: Piecewise, order: int, walks: _Walks) -> Array:
    """Return a matrix whose columns' squared norms are the functions' weighted roughness."""
    at, weights = _quadrature(functions)
    values = PPoly(functions.coefficients, functions.breaks)(at, order)
    return np.sqrt(weights * walks.weight(at, order))[:, None] * values


def _order_and_rate(functions: Piecewise, penalty: Array, walks: _Walks) -> tuple[int, float]:
    """Return which derivative a diagonal penalty acts on, and the walk's rate when sd is 1."""
    penalised, values = penalty > 0, functions.evaluate(functions.breaks[:, None])
    line_is_free = (np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0))[~penalised].any()
    order = 2 if line_is_free else 1
    roughness = np.sum(_derivatives(functions, order, walks) ** 2, axis=0)
    # The ratio is the same for every column of a cubic spline. A difference penalty matches the
    # integral only for slow columns, where the ratio is largest.
    return order, math.sqrt(np.max(roughness[penalised] / penalty[penalised]))


def _curve(functions: Piecewise, penalty: Array, scales: Array, walks: _Walks) -> Departure:
    """Continue a smooth of one variable."""
    order, rate = _order_and_rate(functions, penalty, walks)
    path = walks.paths(order)
    return lambda _, distance: rate * scales * path(distance)[:, :, 0].T


def _adaptive(smooth: AdaptiveSmooth, scales: Array, end: int, walks: _Walks) -> Departure:
    """Continue an adaptive smooth, with the sd that it has at its last knot on this side."""
    weights = smooth.penalties[:, smooth.penalties.any(axis=0)][:, [(0, -1)[end]]]
    sd = (scales**-2.0 @ weights) ** -0.5
    rate, path = smooth.rate * smooth.unit[0] ** 1.5 * sd, walks.paths(2)
    return lambda _, distance: rate * path(distance)[:, :, 0].T


def _deviations(functions: Deviations, penalty: Array, scales: Array, walks: _Walks) -> Departure:
    """Continue each contrast by a walk of its own, so that the levels still sum to zero."""
    order, rate = _order_and_rate(functions.curve, penalty, walks)
    path = walks.paths(order, functions.contrasts.shape[1])

    def departure(x: Array, distance: Array) -> Array:
        return rate * scales * np.einsum("rdc,rc->dr", path(distance), functions.of_levels(x))

    return departure


def _sphere(functions: Spherical, scales: Array, walks: _Walks) -> Departure:
    """Continue a spline on the sphere beyond the cap of its data, alike all round that cap.

    Over short distances it is a thin plate, whose variance at a distance r from a half-plane is
    ``(rate r)^2``. With the chord for r, that is 4 ``rate^2`` opposite a small cap, where the
    exact variance is pi^2 / 3 = 3.3 of them.
    """
    slopes = functions.rate * scales * walks.normals(1)[0]
    return lambda _, angle: slopes * 2 * np.sin(angle / 2)


def _margin_penalties(functions: Tensor, penalties: Array) -> Array:
    """Return the penalties of the products of the margins' functions: (d, k1, ..., kd)."""
    # A penalised column is one product, in order, less its projection on the free columns.
    free, products = ~penalties.any(axis=0), functions.coefficients[1:]
    penalised = products.any(axis=1) & ~products[:, free].any(axis=1)
    whole = np.zeros((len(penalties), len(products)))
    whole[:, penalised] = penalties[:, ~free]
    return whole.reshape(-1, *(margin.size for margin in functions.margins))


def _tensor(
    functions: Tensor, penalties: Array, scales: Array, axis: int, walks: _Walks
) -> Departure:
    """Continue a tensor product along one variable: a walk for each function of the others.

    A function that the other margins penalise, with precision p, has the stationary spectrum
    ``1 / (w^(2 order) / rate^2 + p)``. Its walk is scaled to level off at that variance.
    """
    others = [a for a in range(len(functions.margins)) if a != axis]
    table = np.moveaxis(_margin_penalties(functions, penalties), axis + 1, 1)
    table = table.reshape(*table.shape[:2], -1)
    order, unit_rate = _order_and_rate(functions.margins[axis], table[axis, :, 0], walks)
    rate, precision = unit_rate * scales[:, [axis]], scales[:, others] ** -2.0 @ table[others, 0]
    root = 1 / (2 * order)
    # The variance of a walk of rate 1, over that at which it levels off.
    levelling = 2 * order * math.sin(math.pi * root) * (rate**2 * precision) ** (1 - root)
    # That holds on the scale where the margin is evenly spread, on which its range is this long.
    at, weights = _quadrature(functions.margins[axis])
    levelling /= (weights @ (1 / walks.weight(at, 1))) ** (1 - root)
    path, variance = walks.paths(order, table.shape[2]), walks.variance(order, order - 1)

    def departure(x: Array, distance: Array) -> Array:
        margins = [functions.margins[a].evaluate(x[:, [a]]) for a in others]
        across = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(x), -1), margins)
        along = path(distance) / np.sqrt(1 + variance(distance)[:, None, None] * levelling)
        return rate * np.einsum("rdj,rj->dr", along, across)

    return departure


def _plate(functions: ThinPlate, penalty: Array, scales: Array, walks: _Walks) -> Departure:
    """Continue a thin-plate spline beyond one face of its box, alike all along that face.

    The prior's generalised covariance is ``s^2 radial(r)``. Given a half-space, the variance at a
    distance r from it is the diagonal of Boggio's Green function: a multiple of ``s^2 r^2`` with
    an even number of variables, and of ``s^2 r^3`` with an odd number.
    """
    (count, d), penalised = functions.knots.shape, penalty > 0
    loadings, m = functions.coefficients[-count:, penalised], penalty_order(d)
    energies = np.sum(loadings * (radial(functions.knots, functions.knots) @ loadings), axis=0)
    s = scales * math.sqrt(np.max(np.abs(energies) / penalty[penalised]))
    if functions.warps is not None:
        # The knots are on warped scales. With an odd d the walk itself allows for the stiffness.
        _, _, unit = functions.warps[:, walks.axis]
        s = s / (unit**1.5 if d % 2 else unit * walks.weight(np.array(walks.edge), 1))
    if d % 2 == 0:
        slopes = 2 / math.sqrt(m - 1) * s * walks.normals(1)[0]
        return lambda _, distance: slopes * distance
    singular = abs(sum((-1) ** i * math.comb(m - 1, i) / (2 * i + 2 - d) for i in range(m)))
    path = walks.paths(2)
    return lambda _, distance: math.sqrt(8 / singular) * s * path(distance)[:, :, 0].T


def _shaped(
    smooth: Smooth, coefficients: Array, end: int, walks: _Walks, *, centred: bool
) -> Departure:
    """Continue a shaped smooth, whose slope walks on at the rate that each draw shows.

    Its sd acts inside a softplus, so the rate comes from the curve: an integrated walk on k
    columns has ``E integral(f''^2) = k rate^2``. A monotone curve's slope is reflected at zero, and
    scaled to keep its mean.
    """
    functions: Any = smooth.functions
    roughness = np.sum(
        (coefficients @ _derivatives(functions, 2, walks).T) ** 2, axis=1, keepdims=True
    )
    rate = np.sqrt(roughness / np.count_nonzero(smooth.penalties))
    change = rate * walks.heights(2)
    derivative, _ = SHAPES[str(smooth.shape)]
    if derivative == 1:
        edge = PPoly(functions.coefficients, functions.breaks)(functions.breaks[[0, -1][end]], 1)
        outwards = (coefficients @ edge)[:, None] * (-1, 1)[end]
        sd = rate * np.sqrt(walks.variance(2, 0)(walks.nodes))[:, None, None]
        slopes = outwards * _ratio(np.abs(outwards + change), _folded_mean(np.abs(outwards), sd))
        if centred:
            slopes *= _ratio(outwards.mean(), slopes.mean(axis=1, keepdims=True))
        change = slopes - outwards
    path = walks.through(change).antiderivative()
    return lambda _, distance: path(distance)[:, :, 0].T


@np.errstate(all="ignore")
def _ratio(a: Any, b: Array) -> Array:
    return np.where(b == 0, 1.0, a / b)


@np.errstate(all="ignore")
def _folded_mean(mean: Array, sd: Array) -> Array:
    """Return E|X| for a normal X."""
    z = np.where(sd > 0, mean / sd, np.inf) / math.sqrt(2)
    return sd * math.sqrt(2 / math.pi) * np.exp(-(z**2)) + mean * erf(z)
