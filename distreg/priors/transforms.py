"""Forms of PyMC variables that NUTS samples easily."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from distreg.priors.hyper import Array

_KNOTS = 10_000


def whitened_normal(name: str, mean: Any, precision: Any, information: Array, pull: Array) -> Any:
    """Add independent normals, each sampled as its distance from a guess at its posterior.

    The guess takes the log likelihood of a coefficient b to be ``pull * b - information * b² / 2``,
    and follows the prior's `mean` and `precision` as they vary. So there is no funnel even for a
    coefficient that is now negligible and now large, which no fixed centring suits. A wrong guess
    costs time, and changes no distribution.
    """
    import pymc as pm

    sd = (precision + information) ** -0.5
    gap = sd * (information * mean - pull)
    variable = pm.Normal(name, gap, pt.sqrt(1 + information / precision), shape=information.shape)
    variable.tag.start = np.zeros(information.shape)
    return mean + sd * (variable - gap)


def normal_mixture(name: str, weights: Array, sds: Array, size: int) -> Any:
    """Add independent draws from a mixture of normals about zero, each as its normal score.

    On its own scale, a narrow and a wide normal leave a valley between them that NUTS seldom
    crosses. On this one the prior is a standard normal, and the narrow part is a plateau of the
    likelihood. The quantile function has no closed form, so it is interpolated in a table, which
    keeps the distribution function within 1e-6 of the mixture's.
    """
    import pymc as pm

    values = sds.min() * np.sinh(np.linspace(0, np.arcsinh(30 * sds.max() / sds.min()), _KNOTS))
    scores = -ndtri_exp(logsumexp(log_ndtr(-values[:, None] / sds), b=weights, axis=1))
    z = pm.Normal(name, 0, 1, shape=size)
    at = pt.searchsorted(scores[1:-1], pt.abs(z))
    slope, score, value = map(pt.constant, (np.diff(values) / np.diff(scores), scores, values))
    return pt.sign(z) * (value[at] + slope[at] * (pt.abs(z) - score[at]))
