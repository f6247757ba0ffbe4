"""When a default prior yields to the data, and by how much.

A default is scaled by the spread of the response and of the predictors. That can be far too narrow:
the far rows of a skewed predictor set its sd, yet say nothing about a logistic slope. So a pilot
fit measures the *pull* of each default: how far it moves an estimate from the one under a flat
prior, in standard errors. A default that pulls is widened, and the pilot is run again.

Only widths change, never centres, and only where the data determine the quantity. Under separation
they do not, so the prior still holds the estimate.
"""

from collections.abc import Sequence

import numpy as np

from distreg.arrays import Array
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description
from distreg.priors.term import Estimate

# A skewed likelihood can double the pull that is measured at the mode. This keeps it under half a
# standard error all the same.
TOLERATED_PULL = 0.2
# Widening aims lower, so that it ends in a round or two.
TARGET_PULL = 0.1
# The data determine a coefficient that they put this many standard errors from the prior's centre.
# Under separation that ratio falls as the prior widens (Hauck and Donner 1977), which ends it.
INFORMATIVE_Z = 2.0
# With less of the posterior precision than this, the likelihood is a slope with no summit in sight.
LEAST_DATA_SHARE = 0.01
# The smallest step that is worth another pilot fit.
LEAST_STRETCH = 1.5
# A scale is determined if the posterior sd of its log is below this: some four groups' worth.
INFORMATIVE_LOG_SD = 0.5
# A scale's prior conflicts only once the estimate is this many units, out in its tail.
TAIL_UNITS = 1.5
# Stands for a scale of zero, which has no logarithm.
_NEAR_ZERO = 1e-12


@np.errstate(all="ignore")
def normal_stretch(estimate: Array, variance: Array) -> Array:
    """Return the factors by which to widen independent normal priors; 1 where they may stay.

    The posterior mode m and variance v are in units of the prior, which is then standard normal.
    Taking that prior out again leaves the estimate m / (1 - v), with variance v / (1 - v). So

        pull = |m| sqrt(v / (1 - v)),    z = |m| / sqrt(v (1 - v)),

    and widening by a factor f divides the pull by about f².
    """
    data_share = 1 - variance
    pull = np.abs(estimate) * np.sqrt(variance / data_share)
    z = np.abs(estimate) / np.sqrt(variance * data_share)
    conflict = (pull > TOLERATED_PULL) & (z > INFORMATIVE_Z) & (data_share > LEAST_DATA_SHARE)
    # A step no larger than the evidence keeps a separated coefficient from overshooting.
    factor = np.minimum(np.sqrt(pull / TARGET_PULL), z / INFORMATIVE_Z)
    return np.where(conflict, np.maximum(factor, LEAST_STRETCH), 1.0)


def joint_stretch(estimate: Array, covariance: Array) -> Array:
    """Return the matrix that applies `normal_stretch` along the posterior's principal axes.

    Those keep what the data determine apart from what they do not, and do not depend on how the
    columns are coded.
    """
    variances, axes = np.linalg.eigh(covariance)
    excess = normal_stretch(estimate @ axes, variances) - 1
    return np.eye(len(estimate)) + (axes * excess) @ axes.T


def _scale_stretch(hyper: Hyper, estimate: float, log_sd: float) -> float:
    """Return the factor by which to widen the default prior of a standard deviation.

    The pull of its tail is the fall in the slope of its log density, from zero to the estimate and
    on the log scale, times the posterior sd there. A conflict puts the estimate at half a unit.
    """
    units = estimate / hyper.unit
    if not (log_sd < INFORMATIVE_LOG_SD and units > TAIL_UNITS):
        return 1.0
    (at_zero, here), _ = hyper.kernel(slope=True)(np.log([_NEAR_ZERO, units]))
    return 2 * units if (at_zero - here) * log_sd > TOLERATED_PULL else 1.0


def scale_stretches(scales: Sequence[Hyper], estimate: Estimate) -> Array:
    """Return the factor for each of a term's scales, which are its first hyperparameters."""
    return np.array(list(map(_scale_stretch, scales, estimate.hypers, estimate.log_sd)))


def noted(row: Description, widened: bool) -> Description:
    """Say in the table of priors that a default has yielded, if it has."""
    if widened and not row.by_user:
        return row._replace(acts_on=f"{row.acts_on}; widened to suit the data")
    return row
