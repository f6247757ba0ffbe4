import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import arviz as az
import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.results import tree

ODD = "<b>$x_1$</b>"


def laplace(formula, data, family="gaussian", **options):
    return distreg.fit(
        formula, data, family, method="laplace", draws=250, seed=1, progress=False, **options
    )


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(size=300), rng.random(300), np.arange(300) % 20
    y = x + np.sin(5 * z) + rng.normal(size=20)[g] + 0.5 * rng.standard_t(6, 300)
    frame = pd.DataFrame({ODD: x, "z": z, "g": g, "y": y, "w": 1 + g % 2})
    return frame.assign(said=np.where(y > 0, "yes", "no"), grade=np.digitize(y, [-1, 0, 1]))


@pytest.fixture(scope="module")
def fit(data):
    return laplace(f"y ~ `{ODD}` + s(z) + (1 | g)", data, "student", priors={"nu": 4})


def test_the_summary_agrees_with_arviz(fit):
    summary = fit.summary(prob=0.9)
    assert list(summary.columns) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert list(summary.loc["mu"].index) == [
        "Intercept",
        ODD,
        "rms(s(z))",
        "sd(s(z))",
        "sd(Intercept | g)",
    ]
    theirs = az.summary(fit.idata, ci_prob=0.9, round_to="none").loc[f"mu_coef[{ODD}]"]
    expected = theirs[["mean", "sd", "eti90_lb", "eti90_ub", "ess_bulk", "r_hat"]]
    np.testing.assert_allclose(summary.loc[("mu", ODD)], expected.astype(float), rtol=1e-3)
    fixed = summary.loc[("nu", "Intercept")]
    assert fixed["sd"] == 0 and np.isnan(fixed["r_hat"])
    assert 3 < fit.edf()[("mu", "s(z)")] < 9


def test_arviz_accepts_the_tree(fit, data):

    idata = fit.idata
    np.testing.assert_array_equal(idata.observed_data["y"], data["y"])
    pointwise = np.log(np.exp(idata.log_likelihood["y"]).mean(["chain", "draw"]))
    np.testing.assert_allclose(pointwise, fit.log_density())
    assert pointwise.sum() - 40 < az.loo(idata).elpd < pointwise.sum()
    np.testing.assert_allclose(
        idata.posterior["sigma"], np.exp(idata.posterior["sigma_coef"][..., 0])
    )
    assert idata.constant_data["nu"].item() == pytest.approx(4)
    assert "sigma" in az.plot_trace(idata, var_names=["sigma", "mu_coef"]).viz["plot"]


def test_a_large_log_likelihood_comes_on_request_and_is_weighted(data, monkeypatch):
    monkeypatch.setattr(tree, "MAX_POINTWISE", 1000)
    fit = laplace("I(y / 2) | weights(w) ~ z", data.set_axis([0] * len(data)))
    assert "log_likelihood" not in fit.idata
    full = fit.to_idata(posterior_predictive=True, seed=1)
    ((name, logs),) = full.log_likelihood.data_vars.items()
    pointwise = np.log(np.exp(logs / data["w"].values).mean(["chain", "draw"]))
    np.testing.assert_allclose(pointwise, fit.log_density())
    assert full.posterior_predictive[name].std() == pytest.approx(data["y"].std() / 2, rel=0.1)


def test_the_view_leads_with_the_laplace_check_and_shows_natural_scales(fit):
    text = repr(fit)
    assert f"{fit.draws.error:.2f} posterior sd" in text
    assert "r_hat" not in text + repr(fit.diagnostics())
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    sigma = fit.predict(what="sigma")["estimate"][0]
    assert float(rows["sigma"][0]) == pytest.approx(sigma, abs=0.001)
    assert rows["nu"] == ["4", "fixed"] and rows["Rows"] == ["300"]


def test_a_samplers_verdict_and_problems_are_shown(fit):
    stats = {"diverging": np.zeros((4, 250), bool)}
    sampled = replace(fit.draws, method="nuts", error=None, stats=stats)
    good = distreg.Fit(fit.model, sampled)
    assert "Converged" in repr(good) and "no divergences" in repr(good) and "r_hat" in repr(good)
    report = good.diagnostics()
    assert report.ok and report.divergences == 0 and ("mu", "(1 | g)") in report.convergence.index
    bad = distreg.Fit(fit.model, replace(sampled, problems=("Chains <disagree>.",)))
    for view in bad, bad.diagnostics():
        assert "Chains <disagree>." in repr(view) and "Converged" not in repr(view)
        assert "Chains <disagree>." in Parsed(view._repr_html_()).texts
    assert not bad.diagnostics().ok


def test_names_stay_text_in_html(fit):
    html = fit._repr_html_()
    assert ODD in Parsed(html).texts and "b" not in Parsed(html).tags
    assert "tex2jax_ignore" in html and "mathjax_ignore" in html


def test_labels_and_thresholds_are_shown(data):
    binary = laplace("said ~ z", data, "bernoulli")
    assert "said = yes (against no)" in repr(binary)
    assert set(binary.simulate(seed=1)[0]) == {"no", "yes"}
    ordinal = laplace("grade ~ z", data, "cumulative")
    (shown,) = [line for line in repr(ordinal).splitlines() if line.startswith("threshold3")]
    threshold = ordinal.predict(what="threshold3")["estimate"][0]
    assert float(shown.split()[1]) == pytest.approx(threshold, abs=0.01)
    assert "0 < 1 < 2 < 3" in repr(ordinal)


def test_printing_a_fit_imports_nothing_slow():
    code = """
import sys, distreg, numpy as np
from distreg.draws.draws import Draws
model = distreg.Model("y ~ 1", {"y": [0, 1, 3]}, "poisson")
before = set(sys.modules)
fit = distreg.Fit(model, Draws("mcmc", {"mu_coef": np.arange(40.0).reshape(2, 20, 1)}, {}))
repr(fit), fit._repr_html_(), fit.summary()
slow = {"xarray", "arviz", "matplotlib"}
assert not slow & (set(sys.modules) - before) and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("term", ["s(x)", "te(x, z)", "s(x, shape='increasing')"])
def test_the_summary_shows_the_size_of_a_straight_smooth(rough, make_rows, term):
    rows = make_rows().assign(y=lambda d: 50 * d.x + d.y - d.signal)
    summary = rough(f"y ~ {term}", rows).summary().loc["mu"]
    (size,) = summary.loc[summary.index.str.startswith("rms("), "mean"]
    assert size == pytest.approx(50 * rows.x.std(ddof=0), rel=0.01)


def test_thresholds_stand_together(rough, make_rows):
    rows = make_rows(80).assign(grade=lambda d: pd.qcut(d.y, 4, labels=False))
    lines = repr(rough("grade ~ x", rows, "cumulative", draws=20)).splitlines()
    names = [line.split()[0] for line in lines[-5:]]
    assert names[0] == "Thresholds" and names[2:] == ["threshold1", "threshold2", "threshold3"]
