"""Hold each conversion in docs/migrating.md to figures from the other packages."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, gamma

import distreg
from distreg.terms import parse

R = json.loads(Path(__file__).with_name("figures.json").read_text())
BAMBI = json.loads(Path(__file__).with_name("bambi.json").read_text())
LIKELIHOODS = R["likelihoods"] | BAMBI["likelihoods"]


def same(**parameters):
    return parameters


def from_mean(mu, shape):
    return {"mu": mu / gamma(1 + 1 / shape), "shape": shape}


def from_moments(mu, sigma, zi):
    variance = np.log1p((sigma / mu) ** 2)
    return {"mu": np.log(mu) - variance / 2, "sigma": np.sqrt(variance)}


# Our family, and our parameters as a function of theirs.
CONVERSIONS = {
    "gamlss NO": ("gaussian", same),
    "gamlss TF": ("student", same),
    "gamlss GA": ("gamma", lambda mu, sigma: same(mu=mu, shape=sigma**-2)),
    "gamlss WEI": ("weibull", lambda mu, sigma: same(mu=mu, shape=sigma)),
    "gamlss BE": ("beta", lambda mu, sigma: same(mu=mu, phi=sigma**-2 - 1)),
    "gamlss NBI": ("negative_binomial", lambda mu, sigma: same(mu=mu, alpha=1 / sigma)),
    "gamlss ZIP": ("zero_inflated_poisson", lambda mu, sigma: same(mu=mu, zi=sigma)),
    "gamlss ZAP": ("hurdle_poisson", lambda mu, sigma: same(mu=mu, hu=sigma)),
    "gamlss SHASHo": ("shash", same),
    "gamlss BCCGo": ("bccg", same),
    "gamlss BCTo": ("bct", same),
    "gamlss BCPEo": ("bcpe", same),
    "gamlss BCT": ("bct", same),
    "gamlss MN3": ("categorical", lambda mu, sigma: same(mu=np.log([sigma / mu, 1 / mu]))),
    "brms gaussian": ("gaussian", same),
    "brms student": ("student", same),
    "brms gamma": ("gamma", same),
    "brms weibull": ("weibull", from_mean),
    "brms beta": ("beta", same),
    "brms negbinomial": ("negative_binomial", lambda mu, shape: same(mu=mu, alpha=shape)),
    "brms zero_inflated_poisson": ("zero_inflated_poisson", same),
    "brms hurdle_poisson": ("hurdle_poisson", same),
    "brms gen_extreme_value": ("gev", same),
    "brms cumulative": ("cumulative", lambda mu, disc: same(mu=mu, thresholds=[-1, 0.5])),
    "brms categorical": ("categorical", lambda mu2, mu3: same(mu=[mu2, mu3])),
    "mgcv gaulss": ("gaussian", lambda first, second: same(mu=first, sigma=1 / second)),
    "mgcv scat": ("student", same),
    "mgcv gammals": ("gamma", lambda first, second: same(mu=first, shape=np.exp(-second))),
    "mgcv betar": ("beta", lambda mu, theta: same(mu=mu, phi=theta)),
    "mgcv nb": ("negative_binomial", lambda mu, theta: same(mu=mu, alpha=theta)),
    "mgcv ziplss": (
        "hurdle_poisson",
        lambda first, second: same(mu=np.exp(first), hu=np.exp(-np.exp(second))),
    ),
    "mgcv tw": ("tweedie", lambda mu, p, scale: same(mu=mu, phi=scale, power=p)),
    "mgcv twlss": (
        "tweedie",
        lambda first, second, third: same(
            mu=first, phi=np.exp(third), power=1.01 + 0.98 * expit(second)
        ),
    ),
    "mgcv gevlss": (
        "gev",
        lambda first, second, third: same(mu=first, sigma=np.exp(second), xi=third),
    ),
    "mgcv shash": (
        "shash",
        lambda first, second, third, fourth: same(
            mu=first, sigma=np.exp(second + fourth), nu=third, tau=np.exp(fourth)
        ),
    ),
    "mgcv ocat": ("cumulative", lambda mu, cuts: same(mu=mu, thresholds=cuts)),
    "mgcv multinom": ("categorical", lambda first, second: same(mu=[first, second])),
    "glmmTMB t_family": (
        "student",
        lambda mu, sigma, zi, extra: same(mu=mu, sigma=sigma, nu=extra),
    ),
    "glmmTMB Gamma": ("gamma", lambda mu, sigma, zi: same(mu=mu, shape=sigma**-2)),
    "glmmTMB lognormal": ("lognormal", from_moments),
    "glmmTMB beta_family": ("beta", lambda mu, sigma, zi: same(mu=mu, phi=sigma)),
    "glmmTMB nbinom2": ("negative_binomial", lambda mu, sigma, zi: same(mu=mu, alpha=sigma)),
    "glmmTMB poisson": ("zero_inflated_poisson", lambda mu, sigma, zi: same(mu=mu, zi=zi)),
    "glmmTMB truncated_poisson": ("hurdle_poisson", lambda mu, sigma, zi: same(mu=mu, hu=zi)),
    "glmmTMB tweedie": (
        "tweedie",
        lambda mu, sigma, zi, extra: same(mu=mu, phi=sigma, power=extra),
    ),
    "Bambi gaussian": ("gaussian", same),
    "Bambi t": ("student", same),
    "Bambi gamma": ("gamma", lambda mu, alpha: same(mu=mu, shape=alpha)),
    "Bambi weibull": ("weibull", lambda mu, alpha: from_mean(mu, alpha)),
    "Bambi beta": ("beta", lambda mu, kappa: same(mu=mu, phi=kappa)),
    "Bambi negativebinomial": ("negative_binomial", same),
    "Bambi zero_inflated_poisson": (
        "zero_inflated_poisson",
        lambda mu, psi: same(mu=mu, zi=1 - psi),
    ),
    "Bambi hurdle_poisson": ("hurdle_poisson", lambda mu, psi: same(mu=mu, hu=1 - psi)),
    "Bambi cumulative": ("cumulative", same),
    "Bambi categorical": ("categorical", same),
}


@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name != "brms censored"])
def test_converted_parameters_give_their_log_likelihood(name):
    figure, (ours, convert) = LIKELIHOODS[name], CONVERSIONS[name]
    y, family = np.array(R["samples"][figure["sample"]]), distreg.family(ours)
    parameters = convert(**figure["parameters"])
    if figure["sample"] == "category":
        each = np.log(family.probabilities(**parameters))[y - 1]
    else:
        each = family.logpdf(y, **parameters)
    assert each.sum() == pytest.approx(figure["value"], abs=1e-6)


def test_brms_reads_a_censored_count_as_more_than_y():
    y = np.array(R["samples"]["count"])
    at_least_one_more = np.log(1 - distreg.family("poisson").cdf(y, mu=3))
    assert at_least_one_more.sum() == pytest.approx(LIKELIHOODS["brms censored"]["value"])


def test_default_links():
    assert R["links"]["Gamma"] == R["links"]["brms_Gamma"] == BAMBI["links"]["gamma"] == "inverse"
    assert distreg.family("gamma").links["mu"] == "log"
    assert (R["links"]["BCT"], R["links"]["BCTo"]) == (
        "identity",
        distreg.family("bct").links["mu"],
    )


def levels(term, values):
    data = pd.DataFrame({"y": np.sin(np.arange(30)), "g": np.resize(values, 30)})
    model = distreg.Model(f"y ~ 0 + {term}", data)
    return [name.rsplit("[")[-1].removesuffix("]") for name in model.design().columns]


def test_the_order_of_levels():
    factors = R["factors"]
    assert levels("g", factors["words"]) == sorted(factors["words"]) != factors["sorted"]
    assert levels(f"C(g, levels={factors['sorted']})", factors["words"]) == factors["sorted"]
    assert (levels("C(g)", ["10", "9", "1"]), factors["numbers_as_text"]) == (
        ["1", "9", "10"],
        ["1", "10", "9"],
    )
    assert (levels("relevel(g, 2)", [0, 1, 2])[0], factors["relevel"]) == ("2", "1")


@pytest.mark.parametrize("formula", R["factors"]["dots"])
def test_the_dot(formula):
    ours = formula.replace(".^2 - w", "(x + z + w)^2 - w")
    products = parse(ours, ["y", "x", "z", "w"]).parts[0].linear.products
    assert [":".join(x.text for x in term) for term in products] == R["factors"]["dots"][formula]


def children():
    return distreg.datasets.load("nhanes").query("age <= 18").iloc[:2000:5]


def made_up():
    return pd.DataFrame(R["rows"])


BY_ORDERED = "y ~ s(x) + s(x, by=ifelse(g == 'b', 1, 0)) + s(x, by=ifelse(g == 'c', 1, 0))"
FITS = {
    "gaulss": ("height ~ s(age), sigma ~ age", children, "gaussian"),
    "pb": ("height ~ s(age, bs='ps', k=17), sigma ~ age", children, "gaussian"),
    "pbm": ("height ~ s(age, shape='increasing'), sigma ~ age", children, "gaussian"),
    "BCT": ("weight ~ age", children, distreg.family("bct", mu="identity")),
    "random": (
        "log(invest) ~ log(value) + (1 | firm)",
        lambda: distreg.datasets.load("grunfeld"),
        "gaussian",
    ),
    "ordered_by": (BY_ORDERED, made_up, "gaussian"),
    "unscaled": ("y ~ s(x, z, scale=False)", made_up, "gaussian"),
}


@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_converted_model_fits_as_theirs_does(name):
    formula, load, family = FITS[name]
    data = load()
    fit = distreg.fit(formula, data, family, method="laplace", draws=250, seed=1, progress=False)
    for parameter, theirs in R["fits"][name].items():
        ours = fit.predict(data[:30], parameter)
        assert_allclose((ours["estimate"] - theirs) / ours["sd"], 0, atol=1)


WEIGHTS = {
    **dict.fromkeys(["lm", "mgcv"], ("y | weights(n, type='precision') ~ x", "gaussian")),
    **dict.fromkeys(["gamlss", "glmmTMB"], ("y | weights(n) ~ x", "gaussian")),
    "glm": ("exp(y) | weights(n, type='precision') ~ x", distreg.family("gamma", mu="inverse")),
    "lme4": ("y | weights(n, type='precision') ~ x + (1 | site)", "gaussian"),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_converted_weights_give_their_standard_error(rough, name):
    formula, family = WEIGHTS[name]
    data = made_up().assign(n=np.resize([2, 5, 30, 11, 20], 150), site=np.arange(150) // 15)
    sd = rough(formula, data, family).summary()["sd"]["mu", "x"]
    assert sd == pytest.approx(R["weights"][name], rel=0.06)


def test_the_last_category_as_the_reference():
    data = {"y": R["samples"]["category"]}
    fit = distreg.fit(
        "C(y, ref=3) ~ 1", data, "categorical", method="laplace", seed=1, progress=False
    )
    counts = np.bincount(data["y"])
    assert_allclose(fit.summary()["mean"], np.log(counts[1:3] / counts[3]), atol=0.1)
