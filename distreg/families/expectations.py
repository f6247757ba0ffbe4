"""The mean of a function of a continuous response.

With Q the quantile function, E[g(Y)] is the integral of g(Q(Φ(z))) φ(z) over normal scores z. The
integrand is smooth, so the error of the trapezoid rule falls exponentially with its step.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from distreg.arrays import Array
from distreg.families.base import TRIM, Family, warn_of_trimming
from distreg.families.latent.families import Latent

# The step, and the last score whose probability a float can tell from 1 to three digits. They give
# the mean of a lognormal to five digits if its sigma is 3 or less.
STEP, REACH = 0.5, 7.5
# An integral diverges if more than this share of it comes from its last unit of z.
DIVERGENT_SHARE = 1e-2

type Function = Callable[[Array], Array]


@np.errstate(all="ignore")
def over_normal_scores(value: Callable[[float], Array]) -> Array:
    """Return the mean of a function of a standard normal. One that diverges is trimmed."""
    scores = np.arange(-REACH, REACH + STEP, STEP)
    weights = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    central = np.abs(scores) < -ndtri(TRIM)
    inner: Any = 0.0
    outer, size, edge = inner, inner, inner
    for z, weight, is_central in zip(scores, weights, central, strict=True):
        term = weight * value(z)
        size = size + np.abs(term)
        if is_central:
            inner = inner + term
        else:
            outer = outer + term
        if abs(z) > REACH - 1:
            edge = edge + np.abs(term)
    if not np.any(diverges := np.isinf(edge) | (edge > DIVERGENT_SHARE * size)):
        return inner + outer
    warn_of_trimming("the response on this scale")
    return np.where(diverges, inner / weights[central].sum(), inner + outer)


def _of_mixture(family: Latent, g: Function, known: Mapping[str, Any]) -> Array:
    """Go by components, since the quantile function of the whole leaps between their modes."""
    d, values = family.distribution, [known[name] for name in family.parameters]
    bounds = {key: known.get(key) for key in ("lower_bound", "upper_bound")}
    total: Any = 0.0
    weights = total
    for part, own, share in zip(
        family.components, d.split(values), d.shares(values)[0], strict=True
    ):
        parameters = dict(zip(part.parameters, own, strict=True))
        low, high = bounds.values()
        inside = 1.0 if high is None else part.cdf(high, **parameters)
        weight = share * (inside - (0.0 if low is None else part.cdf(low, **parameters)))
        mean = expectation(part, g, **parameters, **bounds)
        total, weights = total + np.where(weight > 0, weight * mean, 0.0), weights + weight
    return total / weights


@np.errstate(all="ignore")
def expectation(family: Family, g: Function, **known: Any) -> Array:
    """Return E[g(Y)]. The keywords are those of `Family.quantile`."""
    if isinstance(family, Latent):
        return _of_mixture(family, g, known)
    # An end that has a probability of its own is summed, and left out of the integral.
    total: Any = 0.0
    start, width = total, total + 1.0
    for atom in family.atoms:
        mass = np.exp(family.logpdf(atom, **known))
        total, width = total + mass * g(np.asarray(atom)), width - mass
        start = mass if atom == family.distribution.support.lower else start

    def value(z: float) -> Array:
        return g(family.quantile(np.clip(start + width * ndtr(z), 0, ndtr(REACH)), **known))

    return total + width * over_normal_scores(value)
