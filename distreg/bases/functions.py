"""Sets of functions that can be evaluated and recombined: what a fitted basis stores."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import factorial

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline, PPoly
from scipy.spatial.distance import cdist
from scipy.special import spence

from distreg.arrays import Array
from distreg.data.points import chunks


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Piecewise polynomials of one variable, linear or periodic beyond their breaks.

    Attributes
    ----------
    breaks : ndarray of shape (pieces + 1,)
    coefficients : ndarray of shape (degree + 1, pieces, size)
        Highest power first, about the left end of each piece.
    periodic : bool
    """

    breaks: Array
    coefficients: Array
    periodic: bool = False

    @classmethod
    def from_bsplines(cls, knots: Array, degree: int, lower: float, upper: float) -> "Piecewise":
        """Return the B-splines on `knots` between `lower` and `upper`."""
        spline = BSpline(knots, np.eye(len(knots) - degree - 1), degree)
        breaks = np.unique(np.clip(knots, lower, upper))
        taylor = [spline(breaks[:-1], nu) / factorial(nu) for nu in range(degree, -1, -1)]
        return cls(breaks, np.array(taylor))

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.coefficients.shape[2]

    def evaluate(self, x: Array) -> Array:
        """Return one column per function at `x`, of shape (n, 1)."""
        polynomials, at = PPoly.construct_fast(self.coefficients, self.breaks), x[:, 0]
        if self.periodic:
            return polynomials(at, extrapolate="periodic")
        inside = np.clip(at, self.breaks[0], self.breaks[-1])
        values = polynomials(inside)
        beyond = np.flatnonzero(at != inside)
        values[beyond] += polynomials(inside[beyond], 1) * (at - inside)[beyond, None]
        return values

    @cached_property
    def table(self) -> Array:
        """The coefficients of 1, u, u^2 and u^3 on each piece, of shape (pieces, 4, size)."""
        rising = self.coefficients[::-1].transpose(1, 0, 2)
        return np.pad(rising, ((0, 0), (0, max(4 - rising.shape[1], 0)), (0, 0)))

    def locate(self, x: Array) -> tuple[NDArray[np.uint16], Array]:
        """Return the piece of each `x`, of shape (n, 1), and its distance u into that piece.

        Unless the functions are periodic, `x` must lie within their breaks.
        """
        at, first = x[:, 0], self.breaks[0]
        if self.periodic:
            at = first + (at - first) % (self.breaks[-1] - first)
        pieces = self.breaks[1:-1].searchsorted(at, side="right")
        return pieces.astype(np.uint16), at - self.breaks[pieces]

    def combine(self, matrix: Array) -> "Piecewise":
        """Return the linear combinations in the columns of `matrix`."""
        return replace(self, coefficients=self.coefficients @ matrix)

    def integrate(self, times: int) -> "Piecewise":
        """Return the powers 1, x, ... below `times`, then the functions integrated that often."""
        result = self.coefficients
        for _ in range(times):
            result = PPoly(result, self.breaks).antiderivative().c
            constant = np.zeros((*result.shape[:2], 1))
            constant[-1] = 1
            result = np.concatenate([constant, result], axis=2)
        return Piecewise(self.breaks, result)


def warped(x: Array, centre: Array | float, width: Array | float) -> Array:
    """Return a scale that has a slope of 1 at `centre`, and is logarithmic far from it."""
    return width * np.arcsinh((x - centre) / width)


def radial(x: Array, knots: Array) -> Array:
    """Return the thin-plate kernel between points, up to a positive factor."""
    squared = cdist(x, knots, "sqeuclidean")
    return squared * (np.sqrt(squared) if x.shape[1] % 2 else np.log(squared + 1e-300))


def penalty_order(dimension: int) -> int:
    """Return the lowest order of derivative that gives a thin-plate spline a smooth look."""
    return (dimension + 1) // 2 + 1


def monomials(x: Array) -> Array:
    """Return the polynomials that a thin-plate penalty leaves free, the constant first."""
    dimension = x.shape[1]
    return np.column_stack(
        [
            x[:, list(axes)].prod(axis=1)
            for degree in range(penalty_order(dimension))
            for axes in combinations_with_replacement(range(dimension), degree)
        ]
    )


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Thin-plate splines of several variables, linear beyond a box.

    Attributes
    ----------
    knots : ndarray of shape (knots, d)
    coefficients : ndarray of shape (monomials + knots, size)
    box : ndarray of shape (d, 2)
    warps : ndarray of shape (3, d) or None
        If a variable is skewed, the centre, width and unit of each one's warped scale. The knots
        are then on those scales, and the warped variables come between monomials and knots.
    """

    knots: Array
    coefficients: Array
    box: Array
    warps: Array | None = None

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.coefficients.shape[1]

    def evaluate(self, x: Array) -> Array:
        """Return one column per function at `x`, of shape (n, d)."""
        inside = np.clip(x, self.box[:, 0], self.box[:, 1])
        values = self._unbounded(inside)
        beyond = np.flatnonzero((x != inside).any(axis=1))
        edge, outwards = inside[beyond], (x - inside)[beyond]
        fraction = 1e-4 / np.abs(outwards).max(axis=1, keepdims=True)
        step = fraction * outwards
        values[beyond] += (self._unbounded(edge + step) - self._unbounded(edge - step)) / (
            2 * fraction
        )
        return values

    def _unbounded(self, x: Array) -> Array:
        count = len(self.knots)
        plain = monomials(x)
        if self.warps is not None:
            centre, width, unit = self.warps
            x = warped(x, centre, width) / unit
            plain = np.hstack([plain, x])
        values = plain @ self.coefficients[:-count]
        for rows in chunks(len(x), count):
            values[rows] += radial(x[rows], self.knots) @ self.coefficients[-count:]
        return values

    def combine(self, matrix: Array) -> "ThinPlate":
        """Return the linear combinations in the columns of `matrix`."""
        return replace(self, coefficients=self.coefficients @ matrix)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Combinations of a constant and of every product of one function from each margin.

    Attributes
    ----------
    margins : tuple of Piecewise
    coefficients : ndarray of shape (1 + products, size)
        The last margin varies fastest along the products.
    """

    margins: tuple[Piecewise, ...]
    coefficients: Array

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.coefficients.shape[1]

    def evaluate(self, x: Array) -> Array:
        """Return one column per function at `x`, of shape (n, d)."""
        products = np.ones((len(x), 1))
        for axis, margin in enumerate(self.margins):
            outer = products[:, :, None] * margin.evaluate(x[:, [axis]])[:, None, :]
            products = outer.reshape(len(x), outer.shape[1] * outer.shape[2])
        return self.coefficients[0] + products @ self.coefficients[1:]

    def combine(self, matrix: Array) -> "Tensor":
        """Return the linear combinations in the columns of `matrix`."""
        return replace(self, coefficients=self.coefficients @ matrix)


def unit_vectors(turns: Array) -> Array:
    """Return the points of the unit sphere at latitudes and longitudes, in whole turns."""
    latitude, longitude = 2 * np.pi * turns.T
    across = np.cos(latitude)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )


def angles_from(centre: Array, vectors: Array) -> Array:
    """Return the angles between one unit vector and others. Unlike arccos, it keeps small ones."""
    return np.arctan2(np.linalg.norm(np.cross(vectors, centre), axis=1), vectors @ centre)


def spherical(x: Array, knots: Array) -> Array:
    """Return the kernel of the spline on the sphere between unit vectors, less its value at 0.

    At an angle g the kernel is the sum over degrees l >= 1 of (2l + 1) P_l(cos g) / (l (l + 1))^2,
    which is 1 - pi^2 / 6 + Li2(cos(g / 2)^2). SciPy's ``spence(z)`` is the dilogarithm Li2(1 - z).
    """
    return spence(cdist(x, knots, "sqeuclidean") / 4) - np.pi**2 / 6


@dataclass(frozen=True, eq=False)
class Spherical:
    """Splines on the sphere, of latitude and longitude in whole turns.

    Attributes
    ----------
    knots : ndarray of shape (knots, 3)
        Unit vectors.
    coefficients : ndarray of shape (1 + knots, size)
    centre, radius : ndarray of shape (3,), and float
        Of a cap that holds the data. The radius is an angle, and pi for the whole sphere.
    rate : float
        With an sd of 1, the prior that the functions stand for has the covariance
        ``rate^2 spherical``.
    """

    knots: Array
    coefficients: Array
    centre: Array
    radius: float
    rate: float = 1.0

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.coefficients.shape[1]

    def evaluate(self, x: Array) -> Array:
        """Return one column per function at `x`, of shape (n, 2)."""
        vectors, values = unit_vectors(x), np.tile(self.coefficients[0], (len(x), 1))
        for rows in chunks(len(x), len(self.knots)):
            values[rows] += spherical(vectors[rows], self.knots) @ self.coefficients[1:]
        return values

    def beyond(self, x: Array) -> Array:
        """Return the angle by which each `x` lies outside the cap; negative within it."""
        return angles_from(self.centre, unit_vectors(x)) - self.radius

    def combine(self, matrix: Array) -> "Spherical":
        """Return the linear combinations in the columns of `matrix`."""
        return replace(self, coefficients=self.coefficients @ matrix)


@dataclass(frozen=True, eq=False)
class Deviations:
    """Every product of a function of one variable and a contrast of some levels.

    Attributes
    ----------
    curve : Piecewise
    contrasts : ndarray of shape (levels, levels - 1)
        They vary fastest along the products.
    centred : bool
        Whether the curve's functions lack the constant.
    """

    curve: Piecewise
    contrasts: Array
    centred: bool

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.curve.size * self.contrasts.shape[1]

    def of_levels(self, x: Array) -> Array:
        """Return the contrasts of each row's level."""
        return self.contrasts[np.rint(x[:, 1]).astype(int)]

    def evaluate(self, x: Array) -> Array:
        """Return one column per function at `x`, whose columns are the variable and the level."""
        products = self.curve.evaluate(x[:, :1])[:, :, None] * self.of_levels(x)[:, None, :]
        return products.reshape(len(x), self.size)


Functions = Piecewise | ThinPlate | Tensor | Spherical
