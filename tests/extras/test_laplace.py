import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

from distreg.errors import InferenceError, InferenceWarning, OptionError
from distreg.extras import DiscreteMarkovChain, fit_laplace, laplace, marginalize

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(80), RNG.normal(size=(80, 2))])
Y = X @ [0.5, 1, -0.5] + RNG.normal(size=80)


@pytest.fixture(autouse=True)
def fewer_points(monkeypatch):
    monkeypatch.setattr(laplace, "CHECK_POINTS", 300)


@pytest.mark.parametrize("units", [[1, 1, 1], [1, 1e6, 1e-6]])
def test_exact_on_a_gaussian_posterior(units):
    with pm.Model(coords={"term": list("abc"), "row": range(80)}):
        beta = pm.Normal("beta", 0, 3 / np.array(units), dims="term")
        mean = pm.Deterministic("mean", pm.Data("x", X * units) @ beta, dims="row")
        pm.Normal("y", mean, observed=Y, dims="row")
        idata = fit_laplace(draws=500, chains=2, seed=1)
    covariance = np.linalg.inv(X.T @ X + np.eye(3) / 9)
    np.testing.assert_allclose(idata.fit["mean_vector"] * units, covariance @ X.T @ Y)
    np.testing.assert_allclose(idata.fit["covariance_matrix"] * np.outer(units, units), covariance)
    draws = idata.posterior["beta"].to_numpy() * units
    white = (draws - covariance @ X.T @ Y) @ np.linalg.cholesky(np.linalg.inv(covariance))
    assert stats.kstest(white.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(idata.posterior["mean"], draws @ X.T, atol=1e-10)
    assert idata.posterior["beta"].dims == ("chain", "draw", "term")
    assert idata.posterior["term"].to_numpy().tolist() == list("abc")
    assert idata.observed_data["y"].dims == ("row",)
    assert "x" in idata.constant_data


def test_the_mode_is_on_the_unconstrained_scale_and_the_seed_holds():
    with pm.Model() as model:
        pm.Gamma("rate", 50, 10)
    first, again, other = (fit_laplace(model, draws=50, seed=seed) for seed in (1, 1, 2))
    assert first.fit["mean_vector"].sel(rows="rate_log__") == pytest.approx(np.log(5))
    assert first.fit["covariance_matrix"].item() == pytest.approx(1 / 50, rel=1e-4)
    assert float(first.posterior["rate"].mean()) == pytest.approx(5, abs=0.2)
    assert first.posterior["rate"].equals(again.posterior["rate"])
    assert not first.posterior["rate"].equals(other.posterior["rate"])


@pytest.mark.parametrize(
    "respond",
    [
        lambda eta: pm.Normal("y", eta, pm.HalfNormal("sigma", 2), observed=Y),
        lambda eta: pm.Bernoulli("y", logit_p=eta, observed=Y + X[::-1, 1] > 0.5),
        lambda eta: pm.Poisson("y", pm.math.exp(eta), observed=np.exp(Y / 2).round()),
    ],
)
def test_regressions_do_not_warn(respond):
    with pm.Model():
        respond(X @ pm.Normal("beta", 0, 2.5, shape=3))
        assert fit_laplace(draws=5, seed=1).posterior["beta"].shape == (4, 5, 3)


@pytest.mark.parametrize("centred", [False, True])
def test_few_groups_warn(centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        theta = pm.Normal("a", mu, tau, shape=4) if centred else mu + tau * pm.Normal("a", shape=4)
        pm.Normal("y", theta, 0.4, observed=[-3, 0, 1, 4])
    with pytest.warns(InferenceWarning, match="poor.*pm.sample"):
        fit_laplace(model, draws=5)


def test_a_density_with_one_derivative():
    with pm.Model() as model:
        z = DiscreteMarkovChain("z", [[0.5, 0.5]] * 2, shape=Y.size)
        pm.Normal("y", pm.Flat("mu") + z, observed=Y)
    fit = fit_laplace(marginalize(model, z), draws=5).fit

    def loss(mu):
        return -np.log(stats.norm.pdf(Y, mu) + stats.norm.pdf(Y, mu + 1)).sum()

    mode = minimize_scalar(loss).x
    curvature = (loss(mode + 1e-3) - 2 * loss(mode) + loss(mode - 1e-3)) / 1e-6
    assert fit["mean_vector"].item() == pytest.approx(mode, abs=1e-6)
    assert fit["covariance_matrix"].item() == pytest.approx(1 / curvature, rel=1e-5)


def funnel():
    theta = pm.Normal("theta", 0, pm.HalfNormal("tau", 5), shape=4)
    pm.Normal("y", theta, 10, observed=[-3, 0, 1, 4])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=Y),
            "definite.*'[ab]', '[ab]'",
        ),
        (lambda: pm.Normal("y", pm.Normal("a") ** 2, observed=5), "saddle along 'a'"),
        (lambda: pm.Bernoulli("z", 0.5), "Sum out 'z'"),
        (lambda: pm.Exponential("y", pm.Normal("a", -1), observed=1), "starting point"),
        (lambda: pm.Flat("a"), "flat.*'a'"),
        (funnel, "positive definite"),
    ],
)
def test_failures_are_clear(build, message):
    with pm.Model(), pytest.raises(InferenceError, match=message):
        build()
        fit_laplace()


def test_initvals_choose_the_mode():
    with pm.Model():
        pm.Normal("y", pm.Flat("a") ** 2, 0.1, observed=4)
        assert fit_laplace(initvals={"a": -1}, draws=5).fit["mean_vector"] == pytest.approx(-2)
        with pytest.raises(OptionError, match="Did you mean 'a'"):
            fit_laplace(initvals={"aa": -1})
