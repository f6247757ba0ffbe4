"""The PyMC model and the ArviZ tree, as those libraries' own tools use them."""

import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg.draws.draws import Draws

SAVED = Path(__file__).parents[1] / "results" / "saved"
cases = runpy.run_path(str(SAVED / "cases.py"))


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(scope="module")
def data(make_rows):
    rows = make_rows(30).set_axis(np.arange(30)[::-1] * 2)
    return rows.assign(c=np.resize([0, 1, -1, 0, 2], 30), top=rows.e + 1, n=6)


def row_densities(model, point):
    return model.compile_logp(model.observed_RVs, sum=False)(point)[0]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("e | weights(count) ~ x", "gaussian"),
        ("e | cens(c, top) + trunc(lb=0.2) ~ x", "lognormal"),
        ("count | trials(n) ~ x", "binomial"),
        ("e ~ 1", distreg.mixture("gaussian", 2)),
        ("e ~ 1", distreg.hmm("gaussian", 2)),
    ],
    ids=str,
)
def test_the_density_uses_its_value(data, formula, family):
    name, model = formula.split()[0], distreg.Model(formula, data, family)
    other = data.assign(e=data.e * 1.3, count=data["count"] + 2)
    pymc, y = model.to_pymc(), other[name].to_numpy()
    point, names = pymc.initial_point(), [v.name for v in model.variables]
    shown = pymc.replace_rvs_by_values([pymc[each] for each in names])
    values = pymc.compile_fn(shown, inputs=pymc.value_vars, on_unused_input="ignore")(point)
    draw = {each: x[None, None] for each, x in zip(names, values, strict=True)}
    at_point = distreg.Fit(model, Draws("laplace", draw, {}))
    expected = at_point.log_density(other) * (data["count"] if "weights" in formula else 1)

    known, later = pm.observe(pymc, {name: y}), pm.observe(pymc, {name: pytensor.shared(y)})
    assert_allclose(row_densities(known, point), expected)
    assert_allclose(row_densities(later, point), expected)
    assert_allclose(later.compile_dlogp()(point), known.compile_dlogp()(point), 1e-6, 1e-8)


def test_an_impossible_value_has_no_density(data):
    pymc = distreg.Model("e | trunc(ub=3) ~ x", data, "gamma").to_pymc()
    y = np.r_[-1.0, 4.0, data.e[2:].to_numpy()]
    for value in y, pytensor.shared(y):
        found = row_densities(pm.observe(pymc, {"e": value}), pymc.initial_point())
        assert (found[:2] == -np.inf).all() and np.isfinite(found[2:]).all()


@pytest.mark.parametrize("family", ["poisson", "cumulative", "categorical"])
def test_counts_and_categories_are_integers(rough, data, family):
    fit = rough("count ~ x", data, family, draws=5)
    tree, prior = fit.to_idata(posterior_predictive=True), fit.model.prior_predictive(5, seed=1)
    groups = tree.observed_data, tree.posterior_predictive, prior.prior_predictive
    assert {group["count"].dtype for group in groups} == {np.dtype(np.int64)}
    assert {tuple(group["row"].to_numpy()) for group in groups} == {tuple(data.index)}


def test_the_log_prior_is_that_of_the_top_level(rough, data, tmp_path):
    priors = {
        "Intercept": distreg.Prior("Normal", mu=1, sigma=2),
        "x": distreg.Prior("Laplace", mu=0, b=0.5),
        "sd(Intercept | h)": distreg.Prior("Gamma", alpha=3, beta=4),
    }
    rough("y ~ x + (1 | h)", data, priors=priors, draws=20).save(tmp_path / "fit.nc")
    tree = distreg.load(tmp_path / "fit.nc").idata
    b, log_sigma = tree.posterior["mu_coef"].to_numpy(), tree.posterior["sigma_coef"][..., 0]
    expected = {
        "mu_linear": stats.norm(1, 2).logpdf(b[..., 0]) + stats.laplace(0, 0.5).logpdf(b[..., 1]),
        "mu_(1 | h)": stats.gamma(3, scale=1 / 4).logpdf(tree.posterior["mu_sd(Intercept | h)"]),
        "sigma_linear": stats.norm(np.log(data.y.std(ddof=0)), 2.5).logpdf(log_sigma),
    }
    assert set(tree.log_prior) == set(expected)
    for name, density in expected.items():
        assert np.ptp(tree.log_prior[name].to_numpy() - density) < 1e-8


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # within ArviZ
def test_power_scaling_finds_the_prior_that_matters(rough, data):
    tight = {"x": distreg.Prior("Normal", mu=-1, sigma=0.3)}
    found = [
        az.psense_summary(rough("y ~ x", data, priors=priors, draws=250).idata, "mu_coef")
        for priors in ({}, tight)
    ]
    assert found[0]["prior"]["mu_coef[x]"] < 0.05 < found[1]["prior"]["mu_coef[x]"]


def test_idata_goes_to_a_file(rough, data, tmp_path):
    tree = rough("count ~ s(x, k=4) + (1 | h)", data, "poisson", draws=5).idata
    tree.to_netcdf(tmp_path / "tree.nc")
    assert az.from_netcdf(tmp_path / "tree.nc").equals(tree)


@pytest.mark.parametrize(
    ("family", "y"), [("gaussian", "2 * x"), ("student", "0 * x + 3"), ("poisson", "0 * x")]
)
def test_the_prior_predictive_takes_a_placeholder(data, family, y, monkeypatch):
    monkeypatch.setattr("distreg.inference.nuts.locate", None)
    model = distreg.Model("y ~ x", pd.DataFrame({"x": data.x, "y": data.eval(y)}), family)
    drawn = model.prior_predictive(20, seed=1).prior_predictive["y"]
    assert np.isfinite(drawn).all() and drawn.std() > 0


@pytest.mark.parametrize(("name", "prior"), [("x", "Flat"), ("sd(Intercept | h)", "HalfFlat")])
def test_nothing_is_drawn_from_an_improper_prior(data, name, prior):
    model = distreg.Model("y ~ x + (1 | h)", data, priors={name: distreg.Prior(prior)})
    with pytest.raises(distreg.OptionError, match="improper") as caught:
        model.prior_predictive(5)
    assert repr(name) in str(caught.value)


def assert_pymc_reads(fit, exact=True):
    """Its free variables must give back our draws, and so our log likelihood."""
    tree, model = fit.to_idata(), fit.model.to_pymc()
    some = tree.isel(chain=slice(2), draw=slice(2), missing_dims="ignore")
    (ours,) = some.log_likelihood.data_vars.values()
    options = {"model": model, "progressbar": False}
    logs = pm.compute_log_likelihood(some, extend_inferencedata=False, **options)
    measurements = {x.label for x in fit.model.structure.uncertain}  # which are observed too
    (theirs,) = (x for name, x in logs.items() if name not in measurements)
    if fit.model.structure.residual:  # PyMC has the density of all rows together.
        b = fit.model.posterior.priors.internal(fit.draws.pooled)
        ours = fit.model.posterior.likelihood.evaluate(b, ())[0].reshape(fit.draws.shape)[:2, :2]
    assert_allclose(theirs, ours, atol=1e-6)
    again = pm.compute_deterministics(some.posterior.to_dataset(), **options)
    for name in again.keys() & some.posterior.keys() if exact else ():
        assert_allclose(again[name], some.posterior[name], atol=1e-7, err_msg=name)


@pytest.mark.parametrize("name", [x for x in cases["CASES"] if x != "responses"])
def test_pymc_reads_every_kind_of_fit_to_one_response(name):
    assert_pymc_reads(cases["make"](name).table(1))


@pytest.mark.parametrize("name", ["linear", "ordinal", "shrinkage"])
def test_pymc_reads_a_file_of_version_1(name):
    assert_pymc_reads(distreg.load(SAVED / "v1" / f"{name}.nc"), exact=name != "shrinkage")


@pytest.mark.parametrize(
    "priors",
    [
        {"sd(Intercept | h)": distreg.Prior("Exponential", lam=1), "x": 0.5},
        {"cor(Intercept, e | h)": distreg.Prior("LKJ", eta=3)},
        {"Intercept": distreg.Prior("Flat"), "sigma": distreg.Prior("HalfNormal", sigma=1)},
    ],
)
def test_pymc_reads_a_fit_with_the_users_priors(rough, data, priors):
    assert_pymc_reads(rough("y ~ x + (1 + e | h)", data, priors=priors, draws=5))


def test_pymc_predicts_from_the_posterior(rough, data):
    fit = rough("y ~ x + (1 | h)", data, draws=100)
    with fit.model.to_pymc():
        drawn = pm.sample_posterior_predictive(fit.idata, progressbar=False, random_seed=1)
    y, ours = drawn.posterior_predictive["y"], fit.predict(None, "observation")
    assert_allclose(y.mean(("chain", "draw")), ours["estimate"], atol=0.2 * ours["sd"].max())
    assert_allclose(y.std(("chain", "draw")), ours["sd"], rtol=0.2)
    assert not any("_raw" in name for name in fit.to_idata(raw=False).posterior)
