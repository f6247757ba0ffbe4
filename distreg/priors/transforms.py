"""Forms of PyMC variables that NUTS samples easily, each with its inverse."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.interpolate import make_interp_spline
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from distreg.arrays import Array

# A mixture's quantile function is tabulated at so many points, out to so many of its larger sd.
_KNOTS, _TABLE_SD = 10_000, 30


def _guess(mean: Any, precision: Any, information: Array, pull: Array) -> tuple[Any, Any]:
    sd = (precision + information) ** -0.5
    return sd, sd * (information * mean - pull)


def whitened_normal(name: str, mean: Any, precision: Any, information: Array, pull: Array) -> Any:
    """Add independent normals, each sampled as its distance from a guess at its posterior.

    The guess takes the log likelihood of a coefficient b to be ``pull * b - information * b² / 2``,
    and follows the prior's `mean` and `precision` as they vary. So there is no funnel even for a
    coefficient that is now negligible and now large, which no fixed centring suits. A wrong guess
    costs time, and changes no distribution.
    """
    import pymc as pm

    sd, gap = _guess(mean, precision, information, pull)
    variable = pm.Normal(name, gap, pt.sqrt(1 + information / precision), shape=information.shape)
    variable.tag.start = np.zeros(information.shape)
    return mean + sd * (variable - gap)


def raw_of_whitened(
    b: Array, mean: Any, precision: Array, information: Array, pull: Array
) -> Array:
    """Return the values of the variable of `whitened_normal` that give `b`."""
    sd, gap = _guess(mean, precision, information, pull)
    return gap + (b - mean) / sd


def _partial_centring(sd: Any, typical: Array, information: Array) -> tuple[Array, Any]:
    signal = np.maximum(information, 0) * typical**2
    stretch = np.sqrt(1 + signal)  # for a posterior sd near 1, which suits the jitter of starts
    return stretch, stretch * (sd / typical) ** (signal / (1 + signal))


def standard_normal(name: str, sd: Any, typical: Array, information: Array, start: Array) -> Any:
    """Add standard normal variables, to be multiplied by `sd`, in the form that NUTS likes best.

    A coefficient that the data pin down is best sampled as it is, and one that they leave to its
    prior is best sampled divided by its sd; either is a funnel in the other form. So each is
    centred by the share of its precision that comes from the data (Papaspiliopoulos et al. 2007).
    """
    import pymc as pm

    stretch, spread = _partial_centring(sd, typical, information)
    variable = pm.Normal(name, 0, spread, shape=stretch.shape)
    variable.tag.start = stretch * start
    return variable / spread


def raw_of_standard(z: Array, sd: Array, typical: Array, information: Array) -> Array:
    """Return the values of the variable of `standard_normal` that give `z`."""
    return z * _partial_centring(sd, typical, information)[1]


def _quantile_table(weights: Array, sds: Array) -> tuple[Array, Array]:
    """Return positive values of a mixture of normals, and their normal scores."""
    values = sds.min() * np.sinh(
        np.linspace(0, np.arcsinh(_TABLE_SD * sds.max() / sds.min()), _KNOTS)
    )
    return values, -ndtri_exp(logsumexp(log_ndtr(-values[:, None] / sds), b=weights, axis=1))


def raw_of_mixture(b: Array, weights: Array, sds: Array) -> Array:
    """Return the values of the variable of `normal_mixture` that give `b`."""
    return np.sign(b) * make_interp_spline(*_quantile_table(weights, sds), k=1)(np.abs(b))


def normal_mixture(name: str, weights: Array, sds: Array, size: int) -> Any:
    """Add independent draws from a mixture of normals about zero, each as its normal score.

    On its own scale, a narrow and a wide normal leave a valley between them that NUTS seldom
    crosses. On this one the prior is a standard normal, and the narrow part is a plateau of the
    likelihood. The quantile function has no closed form, so it is interpolated in a table, which
    keeps the distribution function within 1e-6 of the mixture's.
    """
    import pymc as pm

    values, scores = _quantile_table(weights, sds)
    z = pm.Normal(name, 0, 1, shape=size)
    at = pt.searchsorted(scores[1:-1], pt.abs(z))
    slope, score, value = map(pt.constant, (np.diff(values) / np.diff(scores), scores, values))
    return pt.sign(z) * (value[at] + slope[at] * (pt.abs(z) - score[at]))
