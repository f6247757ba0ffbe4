"""What a family's link scale means: its residual variance there, and its exponential.

The variances are those of Nakagawa, Johnson and Schielzeth (2017), extended to every family in
which the first parameter shifts the response, or a latent variable behind it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.special import polygamma

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.families.base import Family
from distreg.families.distributions.categories import Categorical
from distreg.families.distributions.compositions import Dirichlet
from distreg.families.distributions.counts import BetaBinomial, Binomial
from distreg.families.distributions.cox import Cox
from distreg.families.distributions.inflated import Hurdle, ZeroInflated
from distreg.families.distributions.lifetimes import Gompertz
from distreg.families.distributions.ordinal import Ordinal
from distreg.families.distributions.positive import Beta
from distreg.families.distributions.reactions import ShiftedLognormal
from distreg.families.expectations import expectation
from distreg.families.latent.families import Latent

# The variance of the distribution whose cdf is each link's inverse. The Cauchy has none.
_GUMBEL = np.pi**2 / 6
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": _GUMBEL, "loglog": _GUMBEL}
_LOGARITHMIC = ("log", "logit", "log_ratio", "cloglog")
# A count's variance is summed over so many bins, between the quantiles this far out. They hold one
# count each at first, and then widen. The error is under 1% for a mean of a million.
_BINS, _TAIL = 256, 1e-10
_RELATIVE_STEP = 1e-6  # for the slope of a link

type Values = Mapping[str, Any]


def _owner(family: Family, parameter: str, values: Values) -> tuple[Family, str, Values]:
    """Return the component, or the part without extra zeros, that a parameter belongs to."""
    d = family.distribution
    if isinstance(family, Latent):
        for component, names in zip(family.components, family.distribution.own, strict=True):
            if parameter in names:
                plain = dict(zip(names, component.parameters, strict=True))
                own = {plain[name]: values.get(name) for name in names}
                return _owner(component, plain[parameter], own)
    if isinstance(d, ZeroInflated | Hurdle) and parameter in d.base.links:
        changed = tuple(pair for pair in family.changed_links if pair[0] in d.base.links)
        return Family(d.base, changed), parameter, {x: values.get(x) for x in d.base.links}
    return family, parameter, values


def exponentiates(family: Family, parameter: str) -> bool:
    """Say whether the exponential of a coefficient is a ratio: of odds, rates, hazards or means."""
    family, parameter, _ = _owner(family, parameter, {})
    d, link = family.distribution, family.links[parameter]
    if isinstance(d, Ordinal):
        # Under a cloglog link, a larger mu means a later category, and so a lower hazard.
        return parameter in d.intercept_in and (d.link == "logit" or link == "log")
    of_logs = isinstance(d, Categorical) or parameter in family.log_locations
    return of_logs if link == "identity" else link in _LOGARITHMIC


def locations(family: Family) -> list[str]:
    """Name the parameters that have a `residual_variance`."""

    def shifts(name: str) -> bool:
        own, plain, _ = _owner(family, name, {})
        first = own.aliases.get(own.first, (own.first,))
        return plain in first and not (own.angles or own.distribution.needs_decision)

    return list(filter(shifts, family.parameters))


def _latent_variance(link: str) -> float:
    if link not in _LATENT_VARIANCES:
        raise OptionError(
            f"The latent variable of a {link} link has no variance to take shares of."
        )
    return _LATENT_VARIANCES[link]


def _moments(family: Family, g: Any, values: Values) -> tuple[Array, Array]:
    """Return the mean and variance of g(y) or, for counts, of y itself."""
    if not family.discrete:
        mean = expectation(family, g, **values)
        return mean, expectation(family, lambda y: (g(y) - mean) ** 2, **values)
    low, high = (family.quantile(q, **values) for q in (_TAIL, 1 - _TAIL))
    ends = np.round(low - 1 + np.geomspace(1, high - low + 1, _BINS))
    starts = np.concatenate([low[None], ends[:-1] + 1])
    masses = np.diff(family.cdf(ends, **values), axis=0, prepend=0.0)
    mean = family.mean(**values)
    return mean, np.sum(masses * ((starts + ends) / 2 - mean) ** 2, axis=0)


def residual_variance(family: Family, parameter: str, values: Values) -> Array | float:
    """Return the variance of one response, in the units of a location's linear predictor.

    `values` has every parameter, on its natural scale. A count out of trials is taken trial by
    trial.
    """
    family, parameter, values = _owner(family, parameter, values)
    d, link = family.distribution, family.link(parameter)
    if isinstance(d, Ordinal):
        return _latent_variance(d.link) / values.get("disc", 1.0) ** 2
    if isinstance(d, Dirichlet):  # that of the log of two gamma variables' ratio
        shapes = values["phi"][..., None] * d.shares(*values.values())
        return polygamma(1, shapes[..., [0, 1 + family.parameters.index(parameter)]]).sum(axis=-1)
    if isinstance(d, Categorical):
        return _latent_variance("logit")
    if isinstance(d, Cox | Gompertz):  # The log of the cumulative hazard is a Gumbel variable.
        return _GUMBEL
    if isinstance(d, ShiftedLognormal):
        return values["sigma"] ** 2
    if link.range == (0, 1) and family.discrete:
        between = isinstance(d, BetaBinomial) and _moments(Family(Beta()), link.apply, values)[1]
        return _latent_variance(link.name) + between
    if d.needs_trials:
        family, values = Family(Binomial()), {"mu": values["mu"], "trials": 1}
    positive = not (family.discrete or family.atoms) and d.support.lower == 0
    moments = partial(_moments, family, values=values)
    if parameter in family.log_locations:
        return moments(np.log)[1]
    if positive and (link.name == "log" or link.range == (0, 1)):
        return moments(link.apply)[1]
    # The link of y may be infinite. Then y is taken for a lognormal, or else the link for a line.
    mean, variance = moments(np.positive)
    if link.name == "identity":
        return variance
    if link.name == "log":
        return np.log1p(variance / mean**2)
    step = _RELATIVE_STEP * mean
    return variance * ((link.apply(mean + step) - link.apply(mean)) / step) ** 2
