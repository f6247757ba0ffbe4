"""The families of brms, mgcv, gamlss, glmmTMB, flexsurv and Bambi, and what to use here."""

import re
from collections.abc import Collection

from distreg.errors import OptionError
from distreg.formula.foreign import by_name, slip_for

# The same distribution under another name. Names are in lower case, and without the "_family" of
# glmmTMB's. docs/migrating.md converts the parameters.
SAME = {
    "gaussian": "normal no no2 gaulss",
    "student": "t tf tf2 student_t studentt scat",
    "skew_normal": "sn1 skewnormal",
    "exgaussian": "exgaus",
    "logistic": "lo",
    "gumbel": "rg gumbls",
    "gev": "gen_extreme_value gevlss",
    "shash": "shasho shasho2",
    "johnson_su": "jsu jsuo johnsonsu",
    "skew_t": "sst st3 st3c",
    "power_exponential": "pe pe2 gennorm",
    "asymmetric_laplace": "asym_laplace asymmetriclaplace laplace quantile",
    "von_mises": "vonmises",
    "gamma": "ga gammals",
    "lognormal": "logno logno2 lnorm",
    "exponential": "exp",
    "cox": "cox.ph cox.pht coxph",
    "weibull": "wei wei2 wei3 weibullph",
    "inverse_gaussian": "inverse.gaussian ig wald",
    "loglogistic": "fisk llogis",
    "generalized_gamma": "gengamma gengamma.orig gg generalised_gamma",
    "generalized_pareto": "gp gpd pareto2 pareto2o",
    "frechet": "invweibull",
    "shifted_lognormal": "shifted_lnorm",
    "wiener": "ddm diffusion",
    "bccg": "bccgo lms",
    "bct": "bcto",
    "bcpe": "bcpeo",
    "tweedie": "tw twlss",
    "beta": "be beo betar",
    "zero_inflated_beta": "bezi beinf0",
    "one_inflated_beta": "beoi beinf1",
    "zero_one_inflated_beta": "beinf zoib",
    "ordered_beta": "ordbeta ordbetareg",
    "bernoulli": "binary logit",
    "binomial": "bi",
    "beta_binomial": "bb betabinomial",
    "poisson": "po",
    "negative_binomial": "negbinomial negbinomial2 negativebinomial nbi nb nbinom2 negbin",
    "negative_binomial_1": "nbinom1 nbii nb1",
    "geometric": "geom geomo",
    "generalized_poisson": "genpois gpo generalised_poisson",
    "com_poisson": "compois cmp",
    "zero_inflated_poisson": "zip zip2",
    "zero_inflated_negative_binomial": "zero_inflated_negbinomial zero_inflated_negativebinomial "
    "zinbi zinb",
    "zero_inflated_binomial": "zibi",
    "zero_inflated_beta_binomial": "zibb",
    "hurdle_poisson": "zap ziplss",
    "hurdle_negative_binomial": "hurdle_negbinomial hurdle_negativebinomial zanbi",
    "hurdle_gamma": "zaga zigamma",
    "cumulative": "ordinal ocat",
    "categorical": "multinom mn3 mn4 mn5",
}
_OURS = {theirs: ours for ours, names in SAME.items() for theirs in names.split()}

# Names whose case tells two families apart.
_BY_CASE = {
    "ziP": "mgcv's ziP, which ties the zeros to the mean, is not supported. Use 'hurdle_poisson'.",
    "SHASH": "gamlss's SHASH is not supported. 'shash' is its SHASHo.",
}

# A family of ours, with something more.
_WRITTEN = by_name(
    {
        "truncated_poisson": "Use 'poisson' with 'y | trunc(lb=1) ~ ...', or 'hurdle_poisson' if "
        "there are zeros.",
        "truncated_nbinom2": "Use 'negative_binomial' with 'y | trunc(lb=1) ~ ...', or "
        "'hurdle_negative_binomial' if there are zeros.",
        "truncated_nbinom1": "Use 'negative_binomial_1' with 'y | trunc(lb=1) ~ ...'.",
        "truncated_genpois": "Use 'generalized_poisson' with 'y | trunc(lb=1) ~ ...'.",
        "truncated_compois": "Use 'com_poisson' with 'y | trunc(lb=1) ~ ...'.",
        "cnorm tobit": "Use 'gaussian' with 'y | cens(c) ~ ...'.",
        "clog": "Use 'logistic' with 'y | cens(c) ~ ...'.",
        "cpois": "Use 'poisson' with 'y | cens(c) ~ ...'.",
        "probit": "Use distreg.family('bernoulli', mu='probit').",
        "quasipoisson": "For a variance in proportion to the mean, use 'negative_binomial_1' or "
        "'com_poisson'.",
        "sn2": "It is 'skew_t' with a large tau, as in priors={'tau': 1000}.",
        "igamma": "It is 'generalized_gamma' where nu is minus sigma.",
        "logitno": "Use 'gaussian' with 'logit(y) ~ ...'.",
        "gu": "For minima, use 'gumbel' with 'I(-y) ~ ...'.",
        "rge": "For minima, use 'gev' with 'I(-y) ~ ...'.",
        "mixture gamlssmx": "Use distreg.mixture('gaussian', 2).",
        "hmm": "Use distreg.hmm('gaussian', 2).",
        "custom custom_family": "Derive a class from distreg.families.Distribution.",
    }
)

# Families that we lack, by the nearest thing that we have.
_LACKING = by_name(
    {
        "hurdle_cumulative": "For ordered categories there is 'cumulative'.",
        "dirichlet2 dirichlet_multinomial logistic_normal": "For the parts of a whole there are "
        "'dirichlet' and 'multinomial'.",
        "genf genf.orig gig gb2 gaf": "For positive numbers with a flexible shape there are "
        "'generalized_gamma', 'bccg' and 'bct'.",
        "pareto pareto1 pareto1o": "For excesses over a threshold there is 'generalized_pareto'.",
        "bcg lno": "For a Box-Cox transformation there is 'bccg'.",
        "xbeta": "For proportions with zeros and ones there are 'ordered_beta' and "
        "'zero_one_inflated_beta'.",
        "simplex gb1": "For proportions there is 'beta'.",
        "nbinom12 nbf bell discrete_weibull pig pig2 si sichel del dpo bnb dburr12 waring yule "
        "zipf lg": "For counts that vary more than a Poisson's there are 'negative_binomial', "
        "'negative_binomial_1' and 'generalized_poisson', and for less 'com_poisson'.",
        "zipig zisichel zibnb zinbf": "For counts with extra zeros there is "
        "'zero_inflated_negative_binomial'.",
        "zapig zasichel zabnb zalg zazipf": "For counts with a hurdle there is "
        "'hurdle_negative_binomial'.",
        "quasibinomial dbi": "For successes that vary more than a binomial's there is "
        "'beta_binomial'.",
        "zabb zabi": "For successes with extra zeros there are 'zero_inflated_binomial' and "
        "'zero_inflated_beta_binomial'.",
        "zaig": "For amounts with zeros there are 'hurdle_gamma', 'hurdle_lognormal' and "
        "'tweedie'.",
        "st1 st2 st4 st5 sep sep1 sep2 sep3 sep4 egb2": "For skew and heavy tails there are "
        "'skew_t', 'johnson_su' and 'shash'.",
        "gt net": "For other tails than a gaussian's there are 'student' and 'power_exponential'.",
        "nof lqno quasi": "Use 'gaussian', and give sigma a formula.",
        "mvn gfam": "Fit each response by itself.",
        "zero_inflated_asym_laplace": "Without the zeros there is 'asymmetric_laplace'.",
    }
)


def unknown_family(name: str, known: Collection[str]) -> OptionError:
    """Return the error for a name that is not among the `known` ones."""
    # As R writes it: "Gamma(link='log')", "brms::student()".
    called = re.fullmatch(r"(?:\w+::)?([\w.]+)(\(.*\))?", name.strip())
    bare = called[1] if called else name
    key = re.sub("[ -]", "_", bare.casefold())
    key = key if key in _WRITTEN else key.removesuffix("_family")
    if bare in _BY_CASE:
        return OptionError(_BY_CASE[bare])
    if key in known or key in _OURS:
        ours = key if key in known else _OURS[key]
        link = ""
        if called and called[2] not in (None, "()"):
            link = f" Links and options go in distreg.family({ours!r}, ...)."
        return OptionError(
            f"Unknown family {name!r}. Did you mean {ours!r}? Its parameters and their links may "
            f"differ from another package's.{link}"
        )
    if key in _WRITTEN:
        return OptionError(f"There is no family {name!r}. {_WRITTEN[key]}")
    if key in _LACKING:
        return OptionError(f"The family {name!r} is not supported. {_LACKING[key]}")
    valid = ", ".join(map(repr, known))
    return OptionError(f"Unknown family {name!r}.{slip_for(key, known)} Valid: {valid}.")
