"""A score test of whether a larger basis would explain what a smooth left over.

Cosines of rising frequency stand for the larger basis. With A those of their combinations that
the smooth lacks, made orthonormal, and s the scores, the statistic is |A's|^2. If the scores have
the variances v, it is close to a scaled chi-squared whose mean is the trace of A' diag(v) A and
whose variance is twice the trace of its square (Satterthwaite).

The variances are found in two ways, and the more cautious counts: from the model's information,
which withstands skew and rare events, and from the rows' own scores, so that outliers and a wrong
family are not blamed on `k`.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import chdtri

from distreg.arrays import Array
from distreg.bases import Smooth
from distreg.bases.functions import Deviations, Spherical, spherical, unit_vectors
from distreg.bases.knots import representatives
from distreg.bases.warps import Warp
from distreg.model.adequacy.cells import Cells, Residuals, warp_of

# Observed information can be zero or negative, so each cell gets this share of the average too.
INFORMATION_FLOOR = 0.05
# It also varies with a row's own noise, so it is averaged over about so many neighbouring rows.
WINDOW_ROWS = 60
# With fewer cells, neighbours differ by the curve as well as by noise.
FEWEST_NEIGHBOURS = 50
# A squared difference counts for at most this many medians, which is 3 sd: more is a jump.
JUMP = 20.0
# Scores with so many times the variance that the model gives them show a wrong family.
OVERDISPERSED = 1.5
# With more knots than this, the chance spacing of the rows would blur a regular wave.
ANGLE_KNOTS = 10
# The two-sided level at which neighbouring cells refute a dispersion of 1.
DISPERSION_LEVEL = 0.01
# A direction with less than this share of the columns' size is their rounding error.
_NO_DIRECTION = 1e-8
# Keeps rounding from changing a window whose length is exactly whole.
_ROUNDING = 1e-9


def expected_information(cells: Cells) -> Array:
    """Estimate each cell's expected information, scaled to the total of the squared scores."""
    window = 2 * int(WINDOW_ROWS / 2 / cells.rows.mean() + _ROUNDING) + 1
    local = uniform_filter1d(cells.information, window) / uniform_filter1d(cells.size, window)
    positive = np.maximum(local, 0.0) * cells.size
    floor = cells.size / cells.size.sum()
    shares = positive / positive.sum() + INFORMATION_FLOOR * floor if positive.any() else floor
    return shares / shares.sum() * cells.square.sum()


def dispersion(cells: Cells) -> tuple[float, float]:
    """Return the variance of the cells' scores over what their rows imply, and its df.

    It is above 1 where rows that share a value also share their noise, and below 1 where group
    effects have taken up the differences between cells. Differences between neighbours estimate
    it, since a smooth misfit cancels in them. It is taken as 1 unless they refute that.
    """
    before = cells.size[:-1] / (cells.size[:-1] + cells.size[1:])
    found = (before * cells.score[1:] - (1 - before) * cells.score[:-1]) ** 2
    expected = before**2 * cells.square[1:] + (1 - before) ** 2 * cells.square[:-1]
    found, expected = found[expected > 0], expected[expected > 0]
    if len(found) < FEWEST_NEIGHBOURS:
        return 1.0, np.inf
    limit = JUMP * max(np.median(found / expected), 0.5)
    ratio = np.minimum(found, limit * expected).sum() / expected.sum()
    df = 2 / 3 * expected.sum() ** 2 / np.sum(expected**2)  # successive differences overlap
    least, most = chdtri(df, [1 - DISPERSION_LEVEL / 2, DISPERSION_LEVEL / 2])
    if not ratio > 0 or least < ratio * df < most:
        return 1.0, np.inf
    return float(ratio), float(df)


def angles_of(x: Array, values: Array, warp: Warp) -> Array:
    """Spread `x` from 0 to pi, about as the knots are spread over its distinct `values`."""
    knots = warp.knots(values, min(len(values), ANGLE_KNOTS))
    margin = np.pi / 2 / len(values)  # as in the discrete cosine transform
    return np.interp(x, knots, np.linspace(margin, np.pi - margin, len(knots)))


class SizeTest:
    """Tests one smooth against larger bases. An interaction alone has no `main_effects`.

    Attributes
    ----------
    overdispersed : bool
        Whether the cells vary far more than the family allows, so that the smooth follows noise.
    """

    def __init__(self, smooth: Smooth, residuals: Residuals, main_effects: bool) -> None:
        cells = residuals.grid
        information = expected_information(cells)
        self._root = np.sqrt(information)[:, None]
        self._scores = cells.score / self._root[:, 0]
        self._dispersion, self._dispersion_df = dispersion(cells)
        observed = cells.information.sum()
        self.overdispersed = bool(self._dispersion * cells.square.sum() > OVERDISPERSED * observed)
        self._variances = cells.square / information
        self._smooth, self._centres = smooth, cells.centres
        self._own = _span(self._root * self._columns())
        self._lowest = 0 if main_effects else 1
        self._angles = [
            angles_of(x, values, warp_of(smooth, axis))
            for axis, (x, values) in enumerate(
                zip(self._variables(), residuals.values, strict=True)
            )
        ]

    def _variables(self) -> Array:
        """Return each variable at the cells."""
        return self._centres.T

    def _columns(self) -> Array:
        """Return the constant and the smooth's columns at the cells."""
        columns = self._smooth.functions.evaluate(self._centres)
        return np.column_stack([np.ones(len(columns)), columns])

    def _lacking(self, counts: Sequence[int]) -> Array:
        """Return orthonormal columns for what so many cosines a variable add to the smooth."""
        margins = [
            np.cos(angles[:, None] * np.arange(self._lowest, count))
            for angles, count in zip(self._angles, counts, strict=True)
        ]
        columns = functools.reduce(_row_products, margins, self._root)
        return self._beyond(columns, self._own, self._own.shape[1] - self._lowest)

    def _beyond(self, columns: Array, known: Array, shared: int) -> Array:
        """Return what `columns` add to the orthonormal `known`, which hold `shared` of them."""
        columns = columns - known @ (known.T @ columns)
        values, vectors = np.linalg.eigh(columns.T @ columns)
        wanted = len(values) - shared
        kept = (np.arange(len(values))[::-1] < wanted) & (
            values > _NO_DIRECTION * np.sum(self._root**2)
        )
        return columns @ (vectors[:, kept] / np.sqrt(values[kept]))

    def deviate(self, counts: Sequence[int]) -> float:
        """Return the evidence for so many functions a variable, as a standard normal deviate."""
        lacking = self._lacking(counts)
        if not (count := lacking.shape[1]):
            return np.nan
        statistic = np.sum((self._scores @ lacking) ** 2) / self._dispersion
        rooted = lacking * np.sqrt(self._variances)[:, None]
        covariance = rooted.T @ rooted
        mean = np.trace(covariance)
        by_model = _deviate(statistic / count, count, self._dispersion_df)
        by_rows = _deviate(statistic / mean, mean**2 / np.sum(covariance**2), self._dispersion_df)
        return min(by_model, by_rows)


class DeviationsTest(SizeTest):
    """Tests a factor's deviations against larger bases. The cells have the level first."""

    def _variables(self) -> Array:
        return self._centres.T[1:]

    def _columns(self) -> Array:
        """Return the deviations at the cells, with the levels' constants wherever those are."""
        functions, centres = self._smooth.functions, self._centres[:, ::-1]
        assert isinstance(functions, Deviations)
        return np.hstack([functions.of_levels(centres), functions.evaluate(centres)])

    def _lacking(self, counts: Sequence[int]) -> Array:
        """Leave out what all levels share, since that is for the common curve to follow."""
        functions = self._smooth.functions
        assert isinstance(functions, Deviations)
        common = self._root * np.cos(self._angles[0][:, None] * np.arange(counts[0]))
        columns = _row_products(common, functions.of_levels(self._centres[:, ::-1]))
        return self._beyond(columns, _span(np.hstack([self._own, common])), self._own.shape[1])


class SphereTest(SizeTest):
    """Tests a spline on the sphere against its kernel at more knots.

    Cosines of the coordinates would be too fine near the poles, and too coarse at the equator.
    """

    def _lacking(self, counts: Sequence[int]) -> Array:
        vectors = unit_vectors(self._centres)
        knots = representatives(vectors, math.prod(counts))
        kernel = spherical(vectors, knots / np.linalg.norm(knots, axis=1, keepdims=True))
        kernel[:, 1:] -= kernel[:, :1]  # loadings sum to zero
        kernel[:, 0] = 1.0
        columns = _span(self._root * kernel) * np.linalg.norm(self._root)
        return self._beyond(columns, self._own, self._own.shape[1])


def size_test(smooth: Smooth, residuals: Residuals, main_effects: bool) -> SizeTest:
    """Return the test that suits a smooth's basis."""
    tests: dict[type, type[SizeTest]] = {Deviations: DeviationsTest, Spherical: SphereTest}
    return tests.get(type(smooth.functions), SizeTest)(smooth, residuals, main_effects)


def _span(columns: Array) -> Array:
    """Return orthonormal columns that span the same."""
    norms = np.linalg.norm(columns, axis=0).clip(min=np.finfo(float).tiny)
    vectors, sizes, _ = np.linalg.svd(columns / norms, full_matrices=False)
    return vectors[:, sizes > _NO_DIRECTION]


def _row_products(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _deviate(ratio: float, df: float, residual_df: float) -> float:
    """Turn an F ratio into a normal deviate (Paulson), which unlike a p-value cannot underflow."""
    a, b, root = 2 / (9 * df), 2 / (9 * residual_df), np.cbrt(ratio)
    return float(((1 - b) * root - (1 - a)) / np.sqrt(a + b * root**2))
