"""`fit` and `Model`, as a user calls them."""

import pickle

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import distreg


@pytest.fixture(scope="module")
def data(make_rows):
    return make_rows(60).set_axis(np.arange(60)[::-1] * 2)


@pytest.fixture(scope="module")
def model(data):
    return distreg.Model("y ~ x + f + s(z, k=5) + (1 + x | h), sigma ~ w", data, "student")


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def test_fit_is_a_model_fitted_and_leaves_the_frame_alone(data):
    before, options = data.copy(), {"method": "laplace", "seed": 1, "progress": False}
    fit = distreg.fit("y ~ x", data, **options)
    assert_frame_equal(fit.summary(), distreg.Model("y ~ x", data).fit(**options).summary())
    assert (fit.method, fit.nobs, type(fit.model)) == ("laplace", 60, distreg.Model)
    assert_frame_equal(data, before)


def test_a_model_does_not_follow_later_changes_to_the_frame(data):
    frame = data.copy()
    model = distreg.Model("y ~ x", frame)
    frame.loc[:, "x"] = 0.0
    assert_allclose(model.design().x, data.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laplce"}, "Did you mean 'laplace'"),
        ({"method": None}, "method"),
        ({"family": "normal"}, "gaussian"),
        ({"draws": 0}, "draws must be a whole number of at least 1"),
        ({"draws": 100.5}, "draws must"),
        ({"chains": True}, "chains must"),
        ({"seed": -1}, "seed must"),
        ({"seed": "1"}, "seed must"),
        ({"progress": "no"}, "progress"),
    ],
    ids=str,
)
def test_bad_options_are_refused(rough, data, options, message):
    with pytest.raises(distreg.OptionError, match=message):
        rough("y ~ x", data, **options)


def test_the_table_of_priors_has_every_default(model, data):
    table = model.priors
    shown = [(v.parameter, row) for v in model.variables for row in v.rows]
    assert set(table.index) == {*shown, ("mu", "s(z)")} - {("mu", "rms(s(z))")}
    assert set(table.source) == {"default"}
    assert table.prior["nu", "Intercept"] == "Gamma(alpha=2, beta=0.1)"
    assert table.acts_on["nu", "Intercept"] == "natural scale"
    assert table.prior["mu", "cor(Intercept, x | h)"] == "LKJ(eta=1)"


def test_the_design_has_named_columns_in_the_datas_units(model, data):
    design = model.design("mu")
    assert list(design.columns[:4]) == ["Intercept", "x", "f[b]", "f[c]"]
    assert design.shape == (60, 4 + 4 + 12) and design.columns.is_unique
    assert design.index.equals(data.index)
    assert_allclose(design["x | h[h2]"], data.x * (data.h == "h2"))
    assert isinstance(design["x | h[h2]"].dtype, pd.SparseDtype)
    assert_frame_equal(model.design("sigma"), data[["w"]].assign(Intercept=1.0).iloc[:, ::-1])
    with pytest.raises(distreg.OptionError, match="Did you mean 'sigma'"):
        model.design("sigm")


def test_the_prior_predictive_follows_the_table_of_priors(data, assert_follows):
    model, centre, sd = distreg.Model("y ~ e", data), data.y.mean(), data.y.std(ddof=0)
    tree = model.prior_predictive(seed=1)
    assert set(tree.children) == {"prior", "prior_predictive", "observed_data"}
    assert model.priors.prior["mu", "Intercept"] == f"Normal(mu={centre:.4g}, sigma={2.5 * sd:.4g})"
    b, log_sigma = tree.prior["mu_coef"].to_numpy(), tree.prior["sigma_coef"].to_numpy()
    assert_follows(b @ [1, data.e.mean()], stats.norm(centre, 2.5 * sd).cdf)
    assert_follows(b[..., 1] * data.e.std(ddof=0), stats.norm(0, 2.5 * sd).cdf)
    z = (tree.prior_predictive["y"].to_numpy() - b @ model.design().to_numpy().T) / np.exp(
        log_sigma
    )
    assert_follows(z[:, :, 7], stats.norm.cdf)
    assert tree.equals(model.prior_predictive(seed=1))


@pytest.mark.parametrize(
    ("formula", "family", "low", "high"),
    [
        ("count | trials(n) ~ x", "binomial", 0, 5),
        ("e | trunc(lb=0.4, ub=3) ~ 1", "lognormal", 0.4, 3),
        ("count ~ x", "cumulative", 0, 2),
        ("I(log(e) / 2) ~ (1 | h)", "von_mises", -np.pi, np.pi),
    ],
)
def test_the_prior_predictive_stays_in_the_support(data, formula, family, low, high):
    tree = distreg.Model(formula, data.assign(n=5), family).prior_predictive(20, seed=1)
    (drawn,) = tree.prior_predictive.data_vars.values()
    assert drawn.shape == (1, 20, 60)
    assert low <= drawn.min(skipna=False) < drawn.max(skipna=False) <= high


def test_the_pymc_model_has_the_variables_of_a_fit_with_named_dims(model):
    pymc = model.to_pymc()
    assert [x.name for x in pymc.deterministics] == [v.name for v in model.variables]
    assert all("_raw" in x.name for x in pymc.free_RVs)
    dims = pymc.named_vars_to_dims["mu_(1 + x | h)"]
    assert [pymc.coords[dim] for dim in dims] == [
        tuple(f"h{i}" for i in range(6)),
        ("Intercept", "x"),
    ]


@pytest.mark.usefixtures("uncompiled")
def test_pymcs_own_tools_work_on_an_extended_model(data):
    import pymc as pm

    with distreg.Model("y ~ x", data).to_pymc() as pymc:
        pm.Deterministic("twice", 2 * pymc["mu_coef"][1])
        options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
        tree = pm.sample(40, tune=40, chains=1, nuts_sampler="pymc", **options)
        pm.compute_log_likelihood(tree, progressbar=False)
        new = pm.sample_posterior_predictive(tree, progressbar=False, random_seed=1)
    b, log_sigma = (tree.posterior[name].to_numpy()[0] for name in ("mu_coef", "sigma_coef"))
    assert_allclose(b.mean(axis=0), np.polyfit(data.x, data.y, 1)[::-1], atol=0.2)
    assert_allclose(tree.posterior["twice"][0], 2 * b[:, 1])
    expected = stats.norm.logpdf(data.y, b[:, :1] + b[:, 1:] * data.x.to_numpy(), np.exp(log_sigma))
    assert_allclose(tree.log_likelihood["y"][0], expected)
    assert new.posterior_predictive["y"].shape == (1, 40, 60)


def test_a_pickled_model_fits_to_the_same_draws(rough, data):
    fit = rough("y ~ s(x) + (1 | h)", data, priors={"sigma": 1})
    again = pickle.loads(pickle.dumps(fit.model)).fit(method="laplace", seed=1, progress=False)
    assert_frame_equal(again.summary(), fit.summary())


def test_no_dimension_of_the_pymc_model_has_a_comma_for_nutpie_to_split(make_rows):
    model = distreg.Model("y ~ te(x, z, k=3) + (1 | g)", make_rows()).to_pymc()
    vectors = [variable.name for variable in model.free_RVs if variable.ndim]
    assert len(vectors) == 4
    assert not any("," in name for name in [*vectors, *model.coords])
