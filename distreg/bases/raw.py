"""The raw bases: each is a set of functions and a penalty, neither centred nor scaled.

A builder takes the distinct points, sorted and of shape (n, d), and `k`. One variable runs
from 0 to 1; several are standardised. Each basis has a second builder for skewed variables, which
also takes their warps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, eigh

from distreg.arrays import Array
from distreg.bases.algebra import arbitrary, complement, orient
from distreg.bases.bsplines import clamped_bsplines, difference_matrix, even_bsplines
from distreg.bases.functions import Piecewise, Spherical, ThinPlate, monomials, radial, warped
from distreg.bases.knots import quantiles, representatives
from distreg.bases.warps import Warp

THIN_PLATE_KNOTS = 200


@dataclass(frozen=True, eq=False)
class RawBasis:
    """Functions and their penalty.

    Attributes
    ----------
    functions : Piecewise, ThinPlate or Spherical
        The constant, any other unpenalised functions, then the penalised ones.
    penalty : ndarray
        Positive definite, for the penalised functions only.
    nodes : ndarray of shape (at least size, d)
        Points whose values determine a function. In a tensor product, the other margins'
        penalties are summed over them.
    """

    functions: Piecewise | ThinPlate | Spherical
    penalty: Array
    nodes: Array


def thin_plate(points: Array, k: int) -> RawBasis:
    """Thin-plate regression spline (Wood 2003): the kernel's `k` leading eigenvectors."""
    knots = representatives(points, max(THIN_PLATE_KNOTS, 2 * k))
    kernel, free = radial(knots, knots), monomials(knots)
    values, vectors = np.linalg.eigh(kernel)
    order = np.argsort(-np.abs(values))[: k + 8]  # a few more, which may tie with the last
    leading = orient(vectors[:, order], values[order], arbitrary(len(order), len(knots)))[:, :k]
    loadings = leading @ complement(leading.T @ free)
    if points.shape[1] == 1:
        # A sum of |x - knot|^3 is a natural cubic spline: a row costs one piece, not every knot.
        curvatures = np.abs(knots - knots.T) @ loadings
        return _from_curvatures(knots[:, 0], np.pad(np.linalg.qr(curvatures[1:-1]).Q, _ENDS))
    box = np.column_stack([points.min(axis=0), points.max(axis=0)])
    functions = ThinPlate(knots, block_diag(np.eye(free.shape[1]), loadings), box)
    return RawBasis(functions, loadings.T @ kernel @ loadings, knots)


def skewed_thin_plate(points: Array, k: int, warps: Sequence[Warp]) -> RawBasis:
    """Thin-plate spline of the warped variables, with polynomials of the raw ones left free."""
    if points.shape[1] == 1:
        # The leading eigenvectors would all be spent on the sparse part.
        return skewed_cubic(points, k, warps)
    centre, width = np.transpose(warps)
    even = warped(points, centre, width)
    unit = np.subtract(*np.quantile(even, [0.95, 0.05], axis=0))
    raw = thin_plate(even / unit, k)
    assert isinstance(raw.functions, ThinPlate)
    d, free = points.shape[1], k - len(raw.penalty)
    loadings = raw.functions.coefficients[free:, free:]
    # A warped variable is no longer free. It takes the place of the roughest function, and gets
    # the penalty of the smoothest one of its size.
    bent = np.flatnonzero(np.ptp(even, axis=0) < 0.9 * np.ptp(points, axis=0))[: k - free - 1]
    values = radial(raw.nodes, raw.nodes) @ loadings
    values -= monomials(raw.nodes) @ np.linalg.lstsq(monomials(raw.nodes), values)[0]
    gains, rotation = eigh(values.T @ values / len(values), raw.penalty)
    loadings = loadings @ rotation[:, len(bent) :]
    penalty = np.append(raw.nodes.var(axis=0)[bent] / gains[-1], np.ones(loadings.shape[1]))
    functions = ThinPlate(
        raw.nodes,
        block_diag(np.eye(free), np.eye(d)[:, bent], loadings),
        np.column_stack([points.min(axis=0), points.max(axis=0)]),
        np.array([centre, width, unit]),
    )
    return RawBasis(functions, np.diag(penalty), raw.nodes)


def skewed_cubic(points: Array, k: int, warps: Sequence[Warp]) -> RawBasis:
    """Natural cubic spline whose knots and penalty follow the warp."""
    (warp,) = warps
    return cubic_on(warp.knots(points[:, 0], k), warp)


def cubic_on(knots: Array, warp: Warp | None = None) -> RawBasis:
    """Natural cubic spline on these knots. A warp weighs its penalty."""
    curvatures = np.pad(np.eye(len(knots) - 2), _ENDS)
    if warp is None:
        return _from_curvatures(knots, curvatures)
    # Gauss-Legendre quadrature on each piece.
    nodes, weights = np.polynomial.legendre.leggauss(4)
    halves = np.diff(knots)[:, None] / 2
    x = (knots[:-1, None] + halves * (nodes + 1)).ravel()
    values = clamped_bsplines(knots, 1).evaluate(x[:, None]) @ curvatures
    penalty = values.T * ((halves * weights).ravel() * warp.stiffness(x)) @ values
    return replace(_from_curvatures(knots, curvatures), penalty=penalty)


def skewed_p_spline(points: Array, k: int, warps: Sequence[Warp], order: int = 2) -> RawBasis:
    """P-spline on knots that follow the warp.

    On uneven knots second differences would penalise a line, so the derivative stands for them.
    """
    if order == 2:
        return skewed_cubic(points, k, warps)
    (warp,) = warps
    splines = clamped_bsplines(warp.knots(points[:, 0], k - 2), 3)
    columns = np.column_stack([np.ones(k), np.linalg.pinv(difference_matrix(k, 1))])
    nodes = quantiles(splines.breaks, 2 * k)[:, None]
    return RawBasis(splines.combine(columns), np.eye(k - 1), nodes)


def cubic(points: Array, k: int) -> RawBasis:
    """Natural cubic spline with `k` knots at quantiles of the distinct values."""
    return cubic_on(quantiles(points[:, 0], k))


def cyclic(points: Array, k: int) -> RawBasis:
    """Cubic spline of period 1, whose first and last of `k` knots are the same point."""
    return cyclic_on(quantiles(np.append(points, 1.0), k))


def cyclic_on(knots: Array) -> RawBasis:
    """Cubic spline of period 1, on knots that run from 0 to 1."""
    k = len(knots)
    joined = np.eye(k - 1)[np.arange(k) % (k - 1)]
    # The slope comes back to its start only if the curvature integrates to zero.
    areas = _hat_products(knots).sum(axis=0) @ joined
    raw = _from_curvatures(knots, joined @ complement(areas[:, None]))
    # The value does so once the right multiple of x, the second function, is taken off.
    closing = np.eye(k)
    closing[1, 2:] = -raw.functions.evaluate(np.ones((1, 1)))[0, 2:]
    functions = raw.functions.combine(np.delete(closing, 1, axis=1))
    assert isinstance(functions, Piecewise)
    return RawBasis(replace(functions, periodic=True), raw.penalty, raw.nodes[:-1])


def p_spline(points: Array, k: int, order: int = 2) -> RawBasis:
    """Cubic B-splines on even knots, with a difference penalty (Eilers and Marx 1996)."""
    splines = even_bsplines(0, 1, k, margin=0.001)  # As mgcv.
    free = np.vander(np.arange(k), order, increasing=True)
    steps = np.linalg.pinv(difference_matrix(k, order))
    nodes = np.linspace(0, 1, k)[:, None]
    return RawBasis(splines.combine(np.hstack([free, steps])), np.eye(k - order), nodes)


# A natural spline has no curvature at its first and last knots.
_ENDS = ((1, 1), (0, 0))


def _from_curvatures(knots: Array, curvatures: Array) -> RawBasis:
    """Return 1, x and the cubic splines that have these second derivatives at the knots."""
    functions = clamped_bsplines(knots, 1).combine(curvatures).integrate(2)
    return RawBasis(functions, curvatures.T @ _hat_products(knots) @ curvatures, knots[:, None])


def _hat_products(knots: Array) -> Array:
    """Return the integrals of the products of the linear B-splines on `knots`."""
    widths = np.diff(knots)
    beside = np.diag(widths / 6, 1)
    return np.diag(np.convolve(widths, [1 / 3, 1 / 3])) + beside + beside.T
