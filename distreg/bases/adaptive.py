"""A spline whose smoothness varies along its variable.

Its coefficients c are its second derivatives at the inner knots, which on even knots are a
P-spline's second differences. The roughness integral(f''^2) is close to sum(a_j c_j^2), where a_j
is the length that belongs to knot j. That penalty is diagonal as it stands, so each knot can have
a precision of its own:

    c_j ~ Normal(0, 1 / (a_j p_j)),    p_j = sum_i w_i(j) / sd_i^2,

where the weight functions w_i overlap and sum to one. With equal sds it is an ordinary spline.
"""

from dataclasses import dataclass

import numpy as np

from distreg.arrays import Array
from distreg.bases.algebra import data_root, orthogonalise
from distreg.bases.bsplines import clamped_bsplines
from distreg.bases.checks import whole_number
from distreg.bases.functions import Functions
from distreg.bases.raw import RawBasis
from distreg.bases.smooth import Smooth
from distreg.data.points import Points
from distreg.errors import OptionError

# The defaults of k and m, as in mgcv: some eight knots inform each sd.
ADAPTIVE_K, WEIGHT_FUNCTIONS = 40, 5
# One knot alone could not tell its sd from its coefficient.
_KNOTS_PER_WEIGHT = 2
# The line's two functions, and knots for the two weight functions without which nothing varies.
LEAST_ADAPTIVE_K = 2 + 2 * _KNOTS_PER_WEIGHT
# The integral of a hat function, over that of its square.
_HAT_AREA = 1.5


@dataclass(frozen=True, eq=False)
class AdaptiveSmooth(Smooth):
    """A smooth of one variable whose `penalties` are weight functions, one for each sd.

    The penalised columns are not orthogonal, since each must keep its place along the variable.

    Attributes
    ----------
    rate : float
        That of the integrated random walk which the prior is where the sd is 1, in the variable's
        own units.
    """

    rate: float = 1.0


def adaptive(raw: RawBasis, points: Points, m: int | None) -> tuple[Functions, Array, float]:
    """Return the functions of a natural cubic spline, its `m` weight functions, and their rate."""
    count = len(raw.penalty)
    most = count // _KNOTS_PER_WEIGHT
    wanted = max(min(WEIGHT_FUNCTIONS, most), 2) if m is None else whole_number("m", m, 2)
    if wanted > most:
        raise OptionError(
            f"m={wanted} needs at least {2 + wanted * _KNOTS_PER_WEIGHT} knots, and this basis has "
            f"{count + 2}. Give it more{', or lower m' * (wanted > 2)}."
        )
    root = data_root(raw.functions, points)
    matrix = orthogonalise(root, 2)
    matrix[:, 2:] /= np.sqrt(_HAT_AREA * np.diag(raw.penalty))
    rate = 1 / float(np.linalg.norm(root @ matrix[:, 2:]))
    matrix[:, 2:] *= rate
    # Hats along the knots' ranks, so that each has as many knots. The outer knots stop short of the
    # outer peaks: one that had an sd to itself could flick up at the end of a flat stretch.
    hats = clamped_bsplines(np.linspace(0, 1, wanted), 1)
    weights = hats.evaluate((np.arange(count)[:, None] + 0.5) / count).T.clip(0, 1)
    return raw.functions.combine(matrix), np.pad(weights, ((0, 0), (2, 0))), rate
