"""Which likelihoods are known to have a single mode."""

from collections.abc import Sequence

from distreg.families.base import Family
from distreg.families.distribution import Distribution
from distreg.families.distributions import (
    categories,
    compositions,
    counts,
    cox,
    dispersed,
    durations,
    extremes,
    lifetimes,
    ordinal,
    positive,
    real,
    skewed,
)
from distreg.families.distributions.inflated import Hurdle

# Under its usual link, each has a log density and log tails that are concave in the first
# predictor (Pratt 1981). A subclass may have another density, so it does not count.
_LOG_CONCAVE = {
    real.Gaussian,
    real.Logistic,
    skewed.AsymmetricLaplace,
    extremes.Gumbel,
    extremes.Frechet,
    positive.Gamma,
    positive.Lognormal,
    cox.Cox,
    durations.Exponential,
    durations.Weibull,
    durations.LogLogistic,
    lifetimes.Gompertz,
    counts.Bernoulli,
    counts.Binomial,
    counts.Poisson,
    counts.NegativeBinomial,
    ordinal.Cumulative,
    ordinal.StoppingRatio,
    ordinal.ContinuationRatio,
    dispersed.Geometric,
    categories.Categorical,
    compositions.Multinomial,
}
# The links of a probability that keep it so.
_LOG_CONCAVE_LINKS = ("logit", "probit", "cloglog", "loglog")


def _is_log_concave(d: Distribution) -> bool:
    if type(d) is Hurdle:
        return _is_log_concave(d.base)
    if type(d) is ordinal.AdjacentCategory:
        return d.link == "logit"
    return type(d) in _LOG_CONCAVE and d.options().get("link", "logit") in _LOG_CONCAVE_LINKS


def is_quadratic(family: Family, parameters: Sequence[str]) -> bool:
    """Say whether the log density is quadratic in the linear predictors of some parameters."""
    normal = type(family.distribution) in (real.Gaussian, positive.Lognormal)
    return normal and [*parameters] == ["mu"] and family.links["mu"] == "identity"


def has_one_mode(family: Family, varying: set[str]) -> bool:
    """Say whether the likelihood of untruncated rows surely has one mode.

    `varying` are the parameters that have predictors. One in a scale is enough to spoil it: the
    rows that do not fit can then be either followed or called noisy.
    """
    leading = family.aliases.get(family.first, (family.first,))
    usual_links = all(link in _LOG_CONCAVE_LINKS for _, link in family.changed_links)
    return _is_log_concave(family.distribution) and usual_links and varying <= {*leading}
