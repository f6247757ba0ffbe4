"""With no priors and no starts, nl() finds the best mode, and says what the data leave open."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import distreg
from distreg import Prior

curves = runpy.run_path(str(Path(__file__).with_name("curves.py")))
CURVES, formula, simulate = curves["CURVES"], curves["formula"], curves["simulate"]
SATURATING = "y ~ nl(top * x / (half + x)), top ~ 1, log(half) ~ 1"
MIRRORED = {"SSbiexp", "SSfol", "SSfpl"}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-6, 1e6), (1e6, 1e-6)])
def test_rs_self_starting_models_reach_the_least_squares_optimum(rough, name, x_unit, y_unit):
    curve = CURVES[name]
    if name == "SSgompertz" and x_unit < 1:
        # Its b3 would be exp(-250000), so the same curve is written with the log of that.
        curve = curve._replace(
            expression="Asym * exp(-b2 * exp(b3 * x))",
            function=lambda x, a, b, c: a * np.exp(-b * np.exp(c * x)),
            truth=lambda u, v: [10 * v, 4, -0.25 / u],
        )
    data = simulate(curve, x_unit, y_unit)
    best, fit = curves["least_squares_fit"](curve, data, y_unit), rough(formula(curve), data)
    found = fit.model.structure.nonlinear.found.coefficients
    at_mode = curve.function(data.x.to_numpy(), *(found[x][0] for x in curve.names.split()))
    assert np.sum((at_mode - data.y) ** 2) == pytest.approx(np.sum((best - data.y) ** 2), rel=1e-4)
    predicted = fit.predict()
    assert (np.abs(predicted.estimate - best) < 0.3 * predicted.sd).all()
    assert any("two modes" in text for text in fit.draws.problems) == (name in MIRRORED)


def test_the_priors_and_the_posterior_follow_the_units(rough):
    text = "y ~ nl(top / (1 + exp((mid - x) / width))), top ~ g, mid ~ 1, log(width) ~ 1"
    data = simulate(CURVES["SSlogis"], 1, 1).assign(g=np.resize(["a", "b"], 63))
    plain, other = rough(text, data), rough(text, data.assign(x=2000 + data.x / 50, y=1e5 * data.y))
    for name, factor in ("top", 1e5), ("mid", 1 / 50), ("width", 1):
        first, second = (x.model.structure.nonlinear.found.guesses[name] for x in (plain, other))
        np.testing.assert_allclose(np.multiply(first[1:], factor), second[1:], rtol=0.02)
    np.testing.assert_allclose(1e5 * plain.predict(), other.predict(), rtol=0.02, atol=1e3)


def _hard_curves():
    x, dose = np.linspace(0, 10, 80), np.repeat([0, *np.geomspace(1e-9, 1e-5, 9)], 4)
    return {
        "hill with a dose of 0": (
            "a + b * x^h / (e^h + x^h)",
            dose,
            5 + 95 * dose**1.3 / (dose**1.3 + 5e-8**1.3),
        ),
        "log of a dose of 0": (
            "a / (1 + exp(h * (e - log(x))))",
            dose,
            100 * dose / (dose + 1e-7),
        ),
        "broken stick": ("a + b * pmax(x - e, 0)", x + 2000, 3 + 2 * np.maximum(x - 6, 0)),
        "growth by calendar year": ("exp(a + b * x)", x + 2000, 1e6 * np.exp(0.2 * x)),
        "narrow peak": (
            "a + b * exp(-((x - e) / h)^2)",
            x,
            1 + 4 * np.exp(-(((x - 7) / 0.4) ** 2)),
        ),
        "wave": ("a + b * sin(h * x + e)", x, 5 + 2 * np.sin(3 * x + 1)),
    }


@pytest.mark.parametrize("name", _hard_curves())
def test_curves_on_which_local_methods_get_lost(rough, name):
    expression, x, truth = _hard_curves()[name]
    noise = 0.1 * truth.std()
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(1).normal(truth, noise)})
    parts = ", ".join(f"{q} ~ 1" for q in dict.fromkeys(re.findall(r"\b[abeh]\b", expression)))
    fit = rough(f"y ~ nl({expression}), {parts}", data)
    assert np.sqrt(np.mean((fit.predict().estimate - truth) ** 2)) < 0.6 * noise


def test_levels_whose_curves_are_powers_of_ten_apart(trusted):
    x, potency = np.geomspace(1e-3, 1e3, 25), {"a": 0.01, "b": 1.0, "c": 200.0}
    data = pd.concat(pd.DataFrame({"x": x, "g": g, "y": x / (x + e)}) for g, e in potency.items())
    data["y"] += np.random.default_rng(0).normal(0, 0.03, len(data))
    fit = trusted("y ~ nl(top * x / (half + x)), top ~ 1, log(half) ~ g", data)
    found = fit.predict({"g": list(potency)}, "half")
    assert (np.abs(found.estimate - list(potency.values())) < 3 * found.sd).all()


def test_the_prior_that_the_warning_suggests_settles_a_mirror_image(trusted):
    curve = CURVES["SSbiexp"]
    data = simulate(curve, 1, 1)
    with pytest.warns(distreg.InferenceWarning, match="two modes of similar weight") as caught:
        first = trusted(formula(curve), data)
    name, mu, sigma = re.search(
        r"priors=\{'(\w+)'.*mu=(\S+), sigma=(\S+)\)", str(caught[0].message)
    ).groups()
    priors = {name: {"Intercept": Prior("Normal", mu=float(mu), sigma=float(sigma))}}
    settled = trusted(formula(curve), data, priors=priors).summary()
    assert (np.abs(settled["mean"] - first.summary()["mean"]) < 0.2 * settled.sd).all()


@pytest.mark.parametrize("guess", [0.3, -2.5])
def test_a_prior_chooses_the_mode(trusted, guess):
    curve, priors = CURVES["SSfol"], {"lKa": Prior("Normal", mu=guess, sigma=0.7)}
    fit = trusted(formula(curve), simulate(curve, 1, 1), priors=priors, method="laplace")
    assert fit.summary().loc[("lKa", "Intercept"), "mean"] == pytest.approx(guess, abs=0.3)


def test_quantities_that_the_data_leave_open_are_named(rough):
    x = np.linspace(0, 10, 60)
    line = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(2 * x, 1)})
    product = "y ~ nl(a * b * x), a ~ 1, b ~ 1"
    assert "do not determine a and b" in rough(product, line).draws.problems[0]
    assert (
        "do not determine top"
        in rough(SATURATING, line, method="mcmc", draws=400).draws.problems[0]
    )
    for prior in 4, Prior("Normal", mu=4, sigma=0.1):
        fit = rough(product, line, priors={"a": prior})
        assert not fit.draws.problems
        assert fit.summary().loc[("b", "Intercept"), "mean"] == pytest.approx(0.5, abs=0.03)


def test_a_rate_whose_best_value_is_zero_keeps_the_values_that_the_data_allow(rough):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 300)
    data = pd.DataFrame({"x": x, "y": rng.binomial(1, 0.5 + 0.5 * ndtr(x))})
    data.loc[x > 1, "y"] = 1
    text = "y ~ nl(0.5 + (0.5 - f / 2) * pnorm((x - m) / s)), m ~ 1, log(s) ~ 1, logit(f) ~ 1"
    fit = rough(text, data, distreg.family("bernoulli", mu="identity"), method="mcmc", draws=400)
    # A hundred trials without a lapse allow a rate of some percent.
    assert 0.005 < fit.predict({"x": [0]}, "f").upper[0] < 0.15


def test_an_expression_that_is_never_a_number_is_refused():
    data = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1, 2, 2.5, 3]})
    with pytest.raises(distreg.InferenceError, match="No values of a were found"):
        distreg.fit("y ~ nl(a / x), a ~ 1", data)
