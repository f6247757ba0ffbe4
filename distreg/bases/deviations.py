"""Curves for the levels of a factor that sum to zero over the levels, at every x.

With b(x) the basis of one curve, and C orthogonal contrasts of the L levels, level l has the curve

    f_l(x) = sum_j sum_c C[l, c] b_j(x) beta[j, c].

The L - 1 contrasts have independent coefficients with the same prior. That is the prior of L
independent curves, given that they sum to zero, so it does not depend on which contrasts they are,
nor on the order of the levels.
"""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.linalg import helmert

from distreg.bases.algebra import data_root
from distreg.bases.checks import MAX_COLUMNS
from distreg.bases.factory import make_smooth
from distreg.bases.functions import Deviations, Piecewise
from distreg.bases.smooth import Smooth
from distreg.bases.warps import Warp
from distreg.data.points import Points
from distreg.errors import DataError


def make_deviations(points: Points, *, centre: bool = False, **options: Any) -> Smooth:
    """Build the smooth of each level's departure from a common curve.

    Parameters
    ----------
    points : Points
        A variable, and each row's level, counted from 0. The last level must have a row.
    centre : bool
        Whether to leave out the levels' constant departures.
    **options
        Those of `make_smooth`, for one curve.
    """
    levels = round(points.extent[1, 1]) + 1
    if levels < 2:
        raise DataError("its factor has only one level, which has no others to depart from.")
    curve = make_smooth(points.mapped(itemgetter((slice(None), [0]))), centre=centre, **options)
    if (size := curve.size * (levels - 1)) > MAX_COLUMNS:
        raise DataError(
            f"k={curve.k[0]} and {levels:,} levels make {size:,} columns, and a smooth has at most "
            f"{MAX_COLUMNS:,}. Lower k, or write bs='fs' for a random curve in each of many groups."
        )
    # Each level's row has a length of 1, so that the sd is that of one level's departure.
    contrasts = helmert(levels).T * np.sqrt(levels / (levels - 1))
    assert isinstance(curve.functions, Piecewise)
    smooth = with_levels(curve, Deviations(curve.functions, contrasts, centre))
    root = data_root(smooth.functions, points.mapped(smooth.standardise))
    return replace(smooth, root=root * np.copysign(1, np.diag(root))[:, None])


def with_levels(curve: Smooth, deviations: Deviations) -> Smooth:
    """Return the smooth of all levels, from that of one curve. The level is its second variable."""
    levels = len(deviations.contrasts)
    return replace(
        curve,
        functions=replace(deviations, curve=curve.functions),  # type: ignore[arg-type]
        origin=np.append(curve.origin, 0.0),
        unit=np.append(curve.unit, 1.0),
        penalties=np.repeat(curve.penalties, levels - 1, axis=1),
        limits=np.vstack([curve.limits, [0, levels - 1]]),
        warps=None if curve.warps is None else np.vstack([curve.warps, Warp()]),
    )


def one_curve(smooth: Smooth) -> Smooth:
    """Undo `with_levels`."""
    assert isinstance(smooth.functions, Deviations)
    return replace(
        smooth,
        functions=smooth.functions.curve,
        origin=smooth.origin[:1],
        unit=smooth.unit[:1],
        penalties=smooth.penalties[:, :: smooth.curves],
        limits=smooth.limits[:1],
        warps=None if smooth.warps is None else smooth.warps[:1],
    )
