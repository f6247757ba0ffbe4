"""The same functions on a grid that owes nothing to the rows, for a fit that is shared.

A basis has its knots and ends at values of the data. Here it is written again on round numbers.
The grid starts coarse, and is halved only where the fitted curve would otherwise move by more than
a small share of its posterior sd. The coefficients, and so the draws, stay as they are.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import block_diag, lstsq

from distreg.arrays import Array
from distreg.bases.algebra import arbitrary, complement
from distreg.bases.deviations import one_curve, with_levels
from distreg.bases.functions import (
    Deviations,
    Piecewise,
    Spherical,
    Tensor,
    ThinPlate,
    angles_from,
    monomials,
    unit_vectors,
)
from distreg.bases.regression import RegressionSpline
from distreg.bases.smooth import Smooth

# Of a curve's posterior sd. A fifth of the hundredth that is promised leaves room for several
# smooths, and for a prediction that is more certain than one of its terms.
TOLERANCE = 0.002
# Rounding moves a value by up to this share of its distance from the middle of the data.
_STEP_SHARE = 0.1
_FIRST_PIECES = 8
# Enough for a variable whose far row is a billion times further out than the rest.
_MOST_HALVINGS = 36
# A thin plate's cells, as a share of its extent. The smallest is reached only with no noise.
_PLATE_CELLS = 2.0 ** -np.arange(3, 13)
_PROBES_PER_PIECE, _PROBES_ACROSS = 4, 6


def round_step(size: float) -> float:
    """Return the largest of 1, 2 and 5 times a power of ten that is at most `size`."""
    power = 10.0 ** math.floor(math.log10(size))
    return max(m for m in (1, 2, 5) if m * power <= size * (1 + 1e-12)) * power


def steps_about(low: float, middle: float, high: float) -> tuple[float, float]:
    """Return the grid's step below and above the middle. They differ for a skewed variable."""
    whole = (high - low) or abs(high) or 1.0
    below, above = middle - low or whole, high - middle or whole
    return round_step(_STEP_SHARE * below), round_step(_STEP_SHARE * above)


def _wider(low: float, middle: float, high: float) -> Array:
    """Return round numbers strictly outside a range."""
    below, above = steps_about(low, middle, high)
    margin = 1e-6  # of a step, so that an end which is round itself still moves
    ends = math.floor(low / below - margin) * below, math.ceil(high / above + margin) * above
    return np.array(ends)


def _rounded(values: Array, widths: Array, share: float) -> Array:
    steps = np.array([round_step(share * width) for width in widths])
    return np.round(values / steps) * steps


def _moment_root(draws: Array) -> Array:
    return np.linalg.qr(draws, mode="r") / np.sqrt(len(draws))


def _excess(smooth: Smooth, new: Smooth, draws: Array, x: Array) -> Array:
    """Return the root mean square change of the curve at `x`, in units of the tolerance."""
    old = smooth.evaluate(x)
    change = new.evaluate(x) - old
    excesses = [
        np.linalg.norm(change @ _moment_root(own).T, axis=1) / _wiggle_sd(smooth, own, old)
        for own in draws
    ]
    return np.max(excesses, axis=0) / TOLERANCE


def _wiggle_sd(smooth: Smooth, draws: Array, columns: Array) -> Array:
    """Return the posterior sd of the penalised part, with its dips at the zero crossings filled."""
    penalised = smooth.penalties.any(axis=0)
    # A single draw has no spread, so its own size must serve.
    spread = draws - draws.mean(axis=0) if len(draws) > 1 else draws
    sd = np.linalg.norm(columns[:, penalised] @ _moment_root(spread[:, penalised]).T, axis=1)
    return np.maximum(sd, np.median(sd) / 2)


def _probes(breaks: Array) -> Array:
    """Return the breaks, and points between them."""
    at = np.arange((len(breaks) - 1) * _PROBES_PER_PIECE + 1) / _PROBES_PER_PIECE
    return np.interp(at, np.arange(len(breaks)), breaks)


def _resampled(
    values: Callable[[Array], Array],
    periodic: bool,
    inside: tuple[float, float],
    breaks: Array,
    excess: Callable[[Piecewise, Array], Array],
) -> Piecewise:
    """Return a cubic spline through `values` on [0, 1], halving pieces until none has an excess.

    It is judged from `inside[0]` to `inside[1]`, near its own nodes and near the old `breaks`.
    """
    nodes = np.linspace(0, 1, _FIRST_PIECES + 1)
    for _ in range(_MOST_HALVINGS):
        heights = values(nodes)
        if periodic:
            heights[-1] = heights[0]
        spline = CubicSpline(nodes, heights, bc_type="periodic" if periodic else "natural")
        functions = Piecewise(nodes, spline.c, periodic)
        u = np.union1d(_probes(nodes), _probes(breaks)).clip(*inside)
        pieces = np.unique(nodes[1:-1].searchsorted(u[excess(functions, u) > 1]))
        if not len(pieces):
            break
        nodes = _graded(np.union1d(nodes, (nodes[pieces] + nodes[pieces + 1]) / 2))
    return functions


def _graded(nodes: Array) -> Array:
    """Halve pieces until none is over twice as long as the next, which keeps a spline steady."""
    while True:
        widths = np.diff(nodes)
        shortest = np.minimum(np.append(widths[1:], np.inf), np.append(np.inf, widths[:-1]))
        if not (long := widths > 3 * shortest).any():
            return nodes
        nodes = np.union1d(nodes, nodes[:-1][long] + widths[long] / 2)


def _margins(smooth: Smooth) -> tuple[Piecewise, ...]:
    assert isinstance(smooth.functions, Piecewise | Tensor)
    return smooth.functions.margins if isinstance(smooth.functions, Tensor) else (smooth.functions,)


def _with_margin(
    smooth: Smooth, axis: int, margin: Piecewise, origin: float, unit: float
) -> Smooth:
    origins, units, margins = smooth.origin.copy(), smooth.unit.copy(), list(_margins(smooth))
    origins[axis], units[axis], margins[axis] = origin, unit, margin
    tensor = smooth.functions
    functions = replace(tensor, margins=tuple(margins)) if isinstance(tensor, Tensor) else margin
    return replace(smooth, functions=functions, origin=origins, unit=units)


def _coarse_margin(smooth: Smooth, axis: int, draws: Array) -> Smooth:
    """Move one variable of a spline or a tensor product to the grid."""
    margins, d = _margins(smooth), len(smooth.origin)
    knots = [
        at + size * own.breaks
        for own, at, size in zip(margins, smooth.origin, smooth.unit, strict=True)
    ]
    old, limits = margins[axis], smooth.limits.copy()
    if old.periodic:
        unit = smooth.unit[axis]
        origin, inside = np.floor(smooth.origin[axis] / unit) * unit, (0.0, 1.0)
        breaks = np.sort((knots[axis] - origin) / unit % 1)
    else:
        low, high = limits[axis]
        limits[axis] = _wider(low, float(np.median(knots[axis])), high)
        origin, unit = limits[axis, 0], np.ptp(limits[axis])
        inside, breaks = (
            ((low - origin) / unit, (high - origin) / unit),
            (knots[axis] - origin) / unit,
        )

    def values(u: Array) -> Array:
        return old.evaluate((origin + unit * u[:, None] - smooth.origin[axis]) / smooth.unit[axis])

    def excess(margin: Piecewise, u: Array) -> Array:
        repeats = _PROBES_ACROSS if d > 1 else 1
        shares = arbitrary(repeats * len(u), d).T
        x = np.column_stack([np.quantile(own, q) for own, q in zip(knots, shares, strict=True)])
        x[:, axis] = np.tile(origin + unit * u, repeats)
        new = _with_margin(smooth, axis, margin, origin, unit)
        return _excess(smooth, new, draws, x).reshape(repeats, -1).max(axis=0)

    margin = _resampled(values, old.periodic, inside, breaks, excess)
    new = replace(_with_margin(smooth, axis, margin, origin, unit), limits=limits)
    return _with_coarse_warp(new, smooth, axis)


def _with_coarse_warp(new: Smooth, old: Smooth, axis: int) -> Smooth:
    """Round the warp, which only slows the walk beyond the data, and put it on the new scale."""
    if new.warps is None:
        return new
    warps, (centre, width) = new.warps.copy(), new.warps[axis] * old.unit[axis]
    centre, width = _rounded(np.array([centre + old.origin[axis], width]), np.full(2, width), 0.25)
    warps[axis] = (centre - new.origin[axis]) / new.unit[axis], width / new.unit[axis]
    return replace(new, warps=warps)


def _simplex_corners(points: Array) -> Array:
    """Return the whole-number points at the corners of the simplices that hold some points."""
    lowest, d = np.floor(points), points.shape[1]
    ranks = np.argsort(np.argsort(lowest - points, axis=1), axis=1)
    corners = lowest[:, None] + (ranks[:, None] < np.arange(d + 1)[:, None])
    return np.unique(corners.reshape(-1, d), axis=0)


def _plate_on_grid(old: ThinPlate, cell: float, box: Array) -> ThinPlate:
    """Return every function of a plate whose knots are on a grid, around the old ones."""
    warps = old.warps
    if warps is not None:
        centre, width, unit = warps
        # The width of a variable that is not skewed is huge, and its centre is no row's.
        warps = np.array(
            [_rounded(centre, np.minimum(width, 1), cell), _rounded(width, width, cell), unit]
        )
    steps = np.array([round_step(cell * extent) for extent in np.ptp(old.knots, axis=0)])
    knots = _simplex_corners(old.knots / steps) * steps
    free = len(old.coefficients) - len(old.knots)
    return ThinPlate(knots, block_diag(np.eye(free), complement(monomials(knots))), box, warps)


def _unwarped(plate: ThinPlate) -> Array:
    """Return a plate's knots on the scale of its arguments."""
    if plate.warps is None:
        return plate.knots
    centre, width, unit = plate.warps
    return centre + width * np.sinh(plate.knots * unit / width)


def _between(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return points between pairs of these, most of them close to one of the pair."""
    first, second = points[rng.integers(len(points), size=(2, count))]
    return first + (second - first) * rng.random((count, 1)) ** 2


def _imitation(columns: Array, target: Array, sd: Array) -> Array:
    """Return the combinations of the columns that are closest to the target's, in units of `sd`."""
    weights = 1 / sd[:, None]
    lengths = np.linalg.norm(columns * weights, axis=0)
    fitted = lstsq(columns * weights / lengths, target * weights, 1e-11, lapack_driver="gelsy")[0]
    return fitted / lengths[:, None]


def _coarse_plate(smooth: Smooth, old: ThinPlate, draws: Array) -> Smooth:
    """Fit the old functions by least squares, on finer grids until one is close enough."""
    centres, rng = _unwarped(old), np.random.default_rng(0)
    middles = smooth.origin + smooth.unit * np.median(centres, axis=0)
    limits = np.array([*map(_wider, smooth.limits[:, 0], middles, smooth.limits[:, 1])])
    box = smooth.standardise(limits.T).T
    corners = np.array([*itertools.product(*old.box)])

    def spread(count: int) -> Array:
        anywhere = rng.uniform(old.box[:, 0], old.box[:, 1], (count // 4, len(box)))
        return np.vstack([centres, corners, anywhere, _between(centres, count, rng)])

    probes = smooth.origin + smooth.unit * spread(5 * len(centres))
    for cell in _PLATE_CELLS:
        plate = _plate_on_grid(old, cell, box)
        u = np.vstack([_unwarped(plate).clip(*old.box.T), spread(2 * plate.size)])
        target, columns = old.evaluate(u), plate.evaluate(u)
        fitted = _imitation(columns, target, _wiggle_sd(smooth, draws[0], target))
        new = replace(smooth, functions=plate.combine(fitted), limits=limits)
        if _excess(smooth, new, draws, probes).max() <= 1:
            break
    for axis in range(len(box)):
        new = _with_coarse_warp(new, smooth, axis)
    return new


def _turns(vectors: Array) -> Array:
    """Return the latitudes and longitudes of vectors of any length, in whole turns."""
    x, y, z = vectors.T
    return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]) / (2 * np.pi)


def _coarse_sphere(smooth: Smooth, old: Spherical, draws: Array) -> Smooth:
    """Do as for a plate, on grids of round degrees. The cap grows to one of round degrees too."""
    rng, degrees = np.random.default_rng(0), np.degrees(old.radius)
    step = round_step(_STEP_SHARE * degrees)
    centre = unit_vectors(np.round(_turns(old.centre[None]) * 360 / step) * step / 360)[0]
    moved = np.degrees(angles_from(centre, old.centre[None])[0])
    radius = min(np.radians((math.floor((degrees + moved) / step) + 1) * step), np.pi)

    def spread(count: int) -> Array:
        anywhere = rng.standard_normal((count // 4, 3))
        around = old.centre + old.radius * rng.standard_normal((count // 4, 3))
        return _turns(np.vstack([old.knots, anywhere, around, _between(old.knots, count, rng)]))

    probes = smooth.origin + smooth.unit * spread(5 * len(old.knots))
    for cell in _PLATE_CELLS:
        side = round_step(cell * min(2 * degrees, 180)) / 360
        corners = _simplex_corners(_turns(old.knots) / side) * side
        loadings = block_diag(1.0, complement(np.ones((len(corners), 1))))
        sphere = Spherical(unit_vectors(corners), loadings, centre, radius, old.rate)
        u = np.vstack([corners, spread(2 * sphere.size)])
        target = old.evaluate(u)
        fitted = _imitation(sphere.evaluate(u), target, _wiggle_sd(smooth, draws[0], target))
        new = replace(smooth, functions=sphere.combine(fitted))
        if _excess(smooth, new, draws, probes).max() <= 1:
            break
    return new


def _coarse_deviations(smooth: Smooth, old: Deviations, draws: Array) -> Smooth:
    """Move the basis of one curve to a grid that suits the curve of every level."""
    by_contrast = draws.reshape(*draws.shape[:2], old.curve.size, -1)
    by_level = np.concatenate(np.moveaxis(by_contrast @ old.contrasts.T, -1, 0))
    return with_levels(coarse_smooth(one_curve(smooth), by_level), old)


def coarse_smooth(smooth: Smooth, draws: Array) -> Smooth:
    """Return a smooth on the grid, given its coefficients: (parameters, draws, columns)."""
    if isinstance(smooth.functions, ThinPlate):
        return _coarse_plate(smooth, smooth.functions, draws)
    if isinstance(smooth.functions, Spherical):
        return _coarse_sphere(smooth, smooth.functions, draws)
    if isinstance(smooth.functions, Deviations):
        return _coarse_deviations(smooth, smooth.functions, draws)
    for axis in range(len(smooth.origin)):
        smooth = _coarse_margin(smooth, axis, draws)
    return smooth


def coarse_spline(spline: RegressionSpline, tolerance: float) -> RegressionSpline:
    """Return ``bs`` or ``ns`` on the grid, with no column further off than `tolerance`."""
    (low, high), old = spline.limits[0], spline.functions
    knots = low + (high - low) * old.breaks
    limits = _wider(low, float(np.median(knots)), high)
    breaks = (knots - limits[0]) / np.ptp(limits)

    def values(u: Array) -> Array:
        return spline.evaluate(limits[0] + np.ptp(limits) * u)

    def excess(functions: Piecewise, u: Array) -> Array:
        return np.abs(functions.evaluate(u[:, None]) - values(u)).max(axis=1) / tolerance

    functions = _resampled(values, False, (breaks[0], breaks[-1]), breaks, excess)
    return RegressionSpline(functions, limits[None])
