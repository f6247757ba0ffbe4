"""The spline on the sphere (Wahba 1981; Wendelberger 1981), of latitude and longitude in degrees.

The penalty is the integral of the squared Laplacian, which leaves only the constant free. Its
kernel is `distreg.bases.functions.spherical`. As for a thin plate, the basis is the kernel's
leading eigenvectors at some knots.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from distreg.arrays import Array
from distreg.bases.algebra import arbitrary, complement, data_root, orient
from distreg.bases.checks import whole_number
from distreg.bases.functions import Spherical, angles_from, spherical, unit_vectors
from distreg.bases.knots import distinct_points, representatives
from distreg.bases.raw import THIN_PLATE_KNOTS, RawBasis
from distreg.bases.smooth import Smooth, single
from distreg.data.points import Points
from distreg.errors import DataError

# As in mgcv. It holds about the spherical harmonics up to degree 6.
SPHERE_K = 50
# The constant, and two more for a slope in any direction.
_LEAST_K = 3
# Data that reach this far from their centre span three quarters of the sphere. What is left is
# a gap among them, and not beyond them.
_WHOLE_SPHERE = np.radians(120)
# Places that agree to so many decimals, under a millimetre on the earth, are the same. Rounding
# to them keeps a longitude's whole turns from settling ties between knots.
_DECIMALS = 10
# The functions take turns: the longitude then has a period of 1, as every cycle does.
ORIGIN, UNIT = np.zeros(2), np.full(2, 360.0)


def check_latitudes(latitudes: Array) -> None:
    """Raise a `DataError` if any is beyond a pole."""
    if len(wrong := latitudes[np.abs(latitudes) > 90]):
        raise DataError(
            f"a latitude lies between -90 and 90 degrees, but the first variable is {wrong[0]:g} "
            "in some row. If that is the longitude, swap the two: s(lat, lon, bs='sos')."
        )


def make_sphere(points: Points, *, k: tuple[int] | None = None, centre: bool = True) -> Smooth:
    """Build a penalised spline on the sphere.

    Parameters
    ----------
    points : Points
        Latitudes and longitudes, in degrees.
    k : (int,), optional
        The dimension of the basis: by default 50, or the number of distinct places if that is less.
    centre : bool
        If False, the constant stays as the first column.
    """
    check_latitudes(points.extent[:, 0])
    standard = points.mapped(lambda x: (x - ORIGIN) / UNIT)
    tally = standard.mapped(lambda u: unit_vectors(u).round(_DECIMALS)).tally()
    places = distinct_points(tally.thinned().x)
    size = _choose_k(k, len(places))
    knots = representatives(places, max(THIN_PLATE_KNOTS, 2 * size))
    knots = knots / np.linalg.norm(knots, axis=1, keepdims=True)
    # The kernel is positive definite for loadings that sum to zero.
    contrasts = complement(np.ones((len(knots), 1)))
    kernel = spherical(knots, knots)
    values, vectors = np.linalg.eigh(contrasts.T @ kernel @ contrasts)
    order = np.argsort(-values)[: size + 8]  # a few more, which may tie with the last
    probes = arbitrary(len(order), len(knots))
    loadings = orient(contrasts @ vectors[:, order], values[order], probes)[:, : size - 1]
    whole = Spherical(knots, block_diag(1.0, loadings), *_cap(tally))
    penalty = loadings.T @ kernel @ loadings
    functions, penalties = single(RawBasis(whole, penalty, knots[:, :2]), standard)
    assert isinstance(functions, Spherical)
    # Every penalised column has the same roughness, and the last stands for all.
    last = functions.coefficients[1:, -1]
    functions = replace(functions, rate=float(np.sqrt(last @ kernel @ last)))
    if centre:
        functions, penalties = functions.combine(np.eye(size)[:, 1:]), penalties[:, 1:]
    root = data_root(functions, standard)
    root *= np.copysign(1, np.diag(root))[:, None]  # whatever the order of the rows
    limits = np.array([[-90, 90], [-np.inf, np.inf]])
    return Smooth(functions, ORIGIN, UNIT, penalties, (size,), limits, None, None, root)


def _choose_k(asked: tuple[int] | None, places: int) -> int:
    if places < _LEAST_K:
        raise DataError(
            f"the data have only {places} distinct place{'s' * (places > 1)}, and a smooth on the "
            f"sphere needs {_LEAST_K}. Use a factor instead."
        )
    k = min(SPHERE_K, places) if asked is None else whole_number("k", asked[0], _LEAST_K)
    if k > places:
        raise DataError(
            f"k={k} is too high for the {places} distinct places in the data. "
            f"Use k={places} or less, or leave k out."
        )
    return k


def _cap(vectors: Points) -> tuple[Array, float]:
    """Return the centre and the angular radius of a cap that holds the data."""
    mean = vectors.average()
    if (length := np.linalg.norm(mean)) > 10.0**-_DECIMALS:
        centre = mean / length
        radius = float(vectors.mapped(lambda x: angles_from(centre, x)).extent[1, 0])
        if radius < _WHOLE_SPHERE:
            return centre, radius
    return np.array([0.0, 0.0, 1.0]), np.pi
