"""Families by name."""

from collections.abc import Mapping
from typing import Any

from distreg.errors import OptionError, check_choice
from distreg.families.base import Family
from distreg.families.compositional import Compositional
from distreg.families.distribution import Distribution
from distreg.families.distributions import (
    categories,
    circular,
    compositions,
    counts,
    cox,
    dispersed,
    durations,
    extremes,
    flexible,
    lifetimes,
    ordinal,
    positive,
    reactions,
    real,
    skewed,
    tweedie,
)
from distreg.families.distributions.boxcox import BoxCox
from distreg.families.distributions.inflated import Hurdle, ZeroInflated
from distreg.families.distributions.ordered_beta import OrderedBeta
from distreg.families.foreign import unknown_family
from distreg.families.links import LINKS, alternatives

_REGISTRY: dict[str, Distribution] = {
    d.name: d
    for d in (
        real.Gaussian(),
        real.Student(),
        real.Logistic(),
        real.PowerExponential(),
        skewed.SkewNormal(),
        skewed.ExGaussian(),
        skewed.SinhArcsinh(),
        flexible.JohnsonSU(),
        flexible.SkewT(),
        skewed.AsymmetricLaplace(),
        extremes.Gumbel(),
        extremes.GeneralizedExtremeValue(),
        extremes.GeneralizedPareto(),
        extremes.Frechet(),
        circular.VonMises(),
        positive.Gamma(),
        positive.Lognormal(),
        cox.Cox(),
        durations.Exponential(),
        durations.Weibull(),
        durations.LogLogistic(),
        durations.InverseGaussian(),
        lifetimes.GeneralizedGamma(),
        lifetimes.Gompertz(),
        reactions.ShiftedLognormal(),
        reactions.Wiener(),
        BoxCox("bccg", real.Gaussian()),
        BoxCox("bct", real.Student()),
        BoxCox("bcpe", real.PowerExponential()),
        tweedie.Tweedie(),
        ZeroInflated(tweedie.Tweedie()),
        Hurdle("hurdle_gamma", positive.Gamma(), "hu"),
        Hurdle("hurdle_lognormal", positive.Lognormal(), "hu"),
        positive.Beta(),
        Hurdle("zero_inflated_beta", positive.Beta(), "zi"),
        Hurdle("one_inflated_beta", positive.Beta(), "oi", ends=(1.0,)),
        Hurdle("zero_one_inflated_beta", positive.Beta(), "zoi", "coi", ends=(0.0, 1.0)),
        OrderedBeta(),
        counts.Bernoulli(),
        counts.Binomial(),
        counts.BetaBinomial(),
        counts.Poisson(),
        counts.NegativeBinomial(),
        dispersed.NegativeBinomial1(),
        dispersed.Geometric(),
        dispersed.GeneralizedPoisson(),
        dispersed.ComPoisson(),
        ZeroInflated(counts.Binomial()),
        ZeroInflated(counts.BetaBinomial()),
        ZeroInflated(counts.Poisson()),
        ZeroInflated(counts.NegativeBinomial()),
        Hurdle("hurdle_poisson", counts.Poisson(), "hu"),
        Hurdle("hurdle_negative_binomial", counts.NegativeBinomial(), "hu"),
        ordinal.Cumulative(),
        ordinal.StoppingRatio(),
        ordinal.ContinuationRatio(),
        ordinal.AdjacentCategory(),
        categories.Categorical(),
        compositions.Multinomial(),
        compositions.Dirichlet(),
    )
}
NAMES = tuple(_REGISTRY)
# Those whose response is one column, and so has a cdf.
UNIVARIATE = tuple(name for name, d in _REGISTRY.items() if d.width == 1)
# No family of a user's may have one of these names, which were the first to be built in. The list
# never grows: a user's family keeps its name when a later built-in one takes that too.
RESERVED = frozenset(
    """
    gaussian student logistic skew_normal exgaussian shash asymmetric_laplace gumbel gev
    generalized_pareto von_mises gamma lognormal exponential weibull loglogistic
    inverse_gaussian bccg bct bcpe tweedie hurdle_gamma hurdle_lognormal beta zero_inflated_beta
    one_inflated_beta zero_one_inflated_beta bernoulli binomial beta_binomial poisson
    negative_binomial zero_inflated_binomial zero_inflated_poisson
    zero_inflated_negative_binomial hurdle_poisson hurdle_negative_binomial cumulative
    categorical
    """.split()  # noqa: SIM905
)
_OWN: dict[str, Distribution] = {}


def _is_own(d: Distribution, built_in: Any) -> bool:
    """Say whether a distribution, or one that it wraps, is not the built-in one of its name."""
    wrapped = [(x, key) for key, x in vars(d).items() if isinstance(x, Distribution)]
    return type(d) is not type(built_in) or any(
        _is_own(x, getattr(built_in, key)) for x, key in wrapped
    )


def _checked(d: Distribution) -> Distribution:
    if not isinstance(getattr(d, "name", None), str) or not getattr(d, "links", None):
        raise OptionError(f"{type(d).__name__} needs a name, and links for its parameters.")
    for link in d.links.values():
        check_choice("link", link, LINKS)
    if d.name in RESERVED and _is_own(d, _REGISTRY[d.name]):
        raise OptionError(f"{d.name!r} is the name of a built-in family. Choose another.")
    return d


def register[D: type[Distribution]](distribution: D) -> D:
    """Make a subclass of `Distribution` available under its name. Use it as a decorator.

    A saved fit holds only the name, so register the family again before loading the fit.
    """
    d = _checked(distribution())
    _OWN[d.name] = d
    return distribution


def _find(name: Any) -> Distribution:
    if isinstance(name, type) and issubclass(name, Distribution):
        name = name()
    if isinstance(name, Distribution):
        return _checked(name)
    if not isinstance(name, str):
        raise OptionError(f"A family is a name such as 'gaussian', or a Family; not {name!r}.")
    known = _REGISTRY | _OWN
    if name not in known:
        raise unknown_family(name, known)
    return known[name]


def family(name: str | Distribution | type[Distribution], **settings: Any) -> Family:
    """Return a family by name.

    Parameters
    ----------
    name : str or Distribution
        One of `distreg.families.NAMES`, or a family of your own.
    **settings
        A link for any parameter, as in ``mu="probit"``, and the family's options: ``quantile``
        for asymmetric_laplace, ``levels`` for families of categories and ``thresholds`` for ordinal
        ones. ``link`` is the link of the first parameter.

    Examples
    --------
    >>> family("bernoulli", mu="probit").links
    {'mu': 'probit'}
    >>> family("poisson").quantile([0.1, 0.9], mu=4)
    array([2., 7.])
    """
    d = _find(name)
    levels = settings.pop("levels", None) if d.response_kind != "number" else None
    # `link` stands for the first parameter's link. An ordinal family has it as an option.
    first = next(iter(d.links))
    theirs, ours = (first, "link") if "link" in d.options() else ("link", first)
    if theirs in settings and ours not in settings:
        settings[ours] = settings.pop(theirs)
    d = d.configure(**{key: settings.pop(key) for key in d.options() if key in settings})
    d = Family(d).bind(levels).distribution
    for parameter, link in settings.items():
        check_choice(
            f"parameter or option of the {d.name} family", parameter, [*d.links, *d.options()]
        )
        if not isinstance(link, str):
            raise OptionError(
                f"{parameter}= takes the name of a link, not {link!r}. To fix a parameter in a "
                f"model, pass priors={{{parameter!r}: {link!r}}} to fit."
            )
        usual = d.links[parameter]
        labelled = d.response_kind in ("ordered", "nominal")
        check_choice(f"link for {parameter}", link, [usual] if labelled else alternatives(usual))
    changed = tuple(
        (p, settings[p]) for p, usual in d.links.items() if settings.get(p, usual) != usual
    )
    if isinstance(d, compositions.Composition):
        return Compositional(d).bind(levels)
    return Family(d, changed).bind(levels)


def as_family(given: Any) -> Family:
    """Return a family as it is, or look it up as `family` does."""
    return given if isinstance(given, Family) else family(given)


def to_state(given: Family) -> dict[str, Any]:
    """Return the `Family.state` of a family without components, and whether it is the user's."""
    return given.state() | {"own": _is_own(given.distribution, _REGISTRY.get(given.name))}


def from_state(state: Mapping[str, Any], given: Any = None) -> Family:
    """Make a family without components again; `latent.from_state` has the arguments."""
    name = state["name"]
    known = {True: _OWN, False: _REGISTRY, None: _REGISTRY | _OWN}[state.get("own")]
    if given is None and name not in known:
        raise OptionError(
            f"The fit's family {name!r} is not built in, and a saved fit holds no code. Run its "
            "definition again, with @distreg.families.register, before loading."
        )
    d = known[name] if given is None else as_family(given).distribution
    levels = {} if state["levels"] is None else {"levels": state["levels"]}
    parameters = family(d, **state["options"], **levels).parameters if d.name == name else ()
    if set(parameters) != set(state["links"]):
        raise OptionError(
            f"The saved family is {name!r} with parameters {', '.join(state['links'])}, "
            f"but the one at hand is {d.name!r} with {', '.join(d.links)}."
        )
    return family(d, **state["options"], **levels, **state["links"])
