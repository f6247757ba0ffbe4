"""Small and awkward inputs on which similar packages go wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import log_expit

import distreg
from distreg import Prior


@pytest.fixture(scope="module")
def data(make_rows):
    rows = make_rows(100)
    return rows.assign(noise=2 * (rows.y - rows.signal), y=lambda d: 1 + 2 * d.x + d.noise)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_straight_line_has_an_edf_near_one(trusted, data, method):
    fit = trusted("y ~ s(x)", data, method=method)
    assert 0.95 < fit.edf()["mu", "s(x)"] < 1.8
    line = np.polyval(np.polyfit(data.x, data.y, 1), data.x)
    assert ((fit.predict().estimate - line) / fit.predict().sd).abs().max() < 0.6


def test_perfect_separation_is_held_by_the_prior(trusted, data):
    fit = trusted("y ~ x", data.assign(y=data.x > 0), "bernoulli")
    # The likelihood-ratio interval is open above, and starts at this slope.
    least = optimize.brentq(lambda b: log_expit(b * data.x.abs()).sum() + 1.92, 1, 1e4)
    assert 0 < fit.summary().lower["mu", "x"] < fit.summary().upper["mu", "x"] < 10 * least
    assert ((fit.predict().estimate > 0.5) == (data.x > 0))[data.x.abs() > 0.1].all()


@pytest.mark.parametrize("events", [0, 3])
def test_a_rate_of_one_in_a_hundred_or_less(trusted, make_rows, events):
    fit = trusted("y ~ x", make_rows(300).assign(y=1 * (np.arange(300) < events)), "poisson")
    assert events - 1 < fit.predict().estimate.sum() < events + 1
    drawn = fit.model.prior_predictive(100, seed=1).prior_predictive["y"]
    assert (drawn == 0).mean() > 0.7


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_tight_prior_acts_on_the_intercept_of_the_summary(trusted, data, method):
    years = data.assign(x=2000 + 10 * data.x)
    priors = {"Intercept": Prior("Normal", mu=-50, sigma=0.01)}
    summary = trusted("y ~ x", years, priors=priors, method=method).summary()
    assert summary["mean"]["mu", "Intercept"] == pytest.approx(-50, abs=0.002)
    assert summary["sd"]["mu", "Intercept"] == pytest.approx(0.01, rel=0.1)
    slope = years.x @ (years.y + 50) / (years.x @ years.x)
    assert summary["mean"]["mu", "x"] == pytest.approx(slope, abs=2e-5)


def test_doubling_the_exposure_doubles_the_mean(trusted, data):
    y = np.random.default_rng(3).poisson(3 * data.e)
    fit = trusted("y ~ offset(log(e))", data.assign(y=y, e=1e6 * data.e), "poisson")
    means = fit.predict(pd.DataFrame({"e": [1e6, 2e6]})).estimate
    assert_allclose(means, np.array([1, 2]) * y.sum() / data.e.sum(), rtol=0.01)


@pytest.mark.parametrize("values", [[-3, -1, 0, 3], [1, 2, 4, 5]])
def test_ordinal_numbers_keep_their_order(rough, data, values):
    y = np.array(values)[np.digitize(data.y, [0, 1, 2])]
    fit = rough("y ~ x", data.assign(y=y), "cumulative")
    assert list(fit.model.family.levels) == values
    assert fit.summary().lower["mu", "x"] > 1


@pytest.mark.slow
def test_r2d2_with_a_certain_sign(rough, data):
    fit = rough("y ~ r2d2(x + z + w, positive_probs=[1, 0, 0.5])", data, method="mcmc")
    assert np.isfinite(fit.summary()).all(axis=None)
    slopes = fit.draws.values["mu_r2d2"]
    assert slopes[..., 0].min() > 0 > slopes[..., 1].max()


@pytest.mark.parametrize(
    ("groups", "most"), [(3000, 40), pytest.param(30_000, 400, marks=pytest.mark.slow)]
)
def test_many_groups_make_no_dense_array(rough, groups, most):
    rng, g = np.random.default_rng(0), np.arange(6 * groups) // 6
    x = rng.normal(size=len(g))
    y = x + 0.5 * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    data, formula = pd.DataFrame({"y": y, "x": x, "g": g}), "y ~ x + (1 | g)"
    rough(formula, data[:60], draws=5)  # to leave imports out of the count
    tracemalloc.start()
    try:
        fit = rough(formula, data, draws=10)
        fit.predict()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Groups by groups would be 72 MB and 7,200 MB.
    assert peak < most * 1e6
    assert fit.summary()["mean"]["mu", "sd(Intercept | g)"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("formula", "rows"), [("y ~ 1", 2), ("y ~ x", 3), ("y ~ s(x)", 8)])
def test_a_handful_of_rows(trusted, data, formula, rows):
    fit = trusted(formula, data[:rows])
    new = fit.predict(what="observation", seed=1)
    assert ((new.lower < data.y[:rows]) & (data.y[:rows] < new.upper)).all()
    assert 0.05 < fit.predict(what="sigma").estimate.mean() < 5


@pytest.mark.parametrize(("formula", "rows"), [("y ~ s(x)", 8), ("y ~ s(x) + z", 10)])
def test_laplace_does_not_interpolate_a_handful_of_rows(rough, data, formula, rows):
    assert rough(formula, data[:rows]).predict(what="sigma").estimate.min() > 0.05


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
@pytest.mark.parametrize(
    ("y", "family"), [("3 + 0 * x", "gaussian"), ("3 + 0 * x", "gamma"), ("1 + 2 * x", "gaussian")]
)
def test_a_response_without_noise_is_explained(rough, data, y, family, method):
    with pytest.raises(distreg.DistregError, match=r"constant|exactly|no noise|same value"):
        rough("y ~ x", data.assign(y=data.eval(y)), family, method=method, draws=20)


def test_a_probability_that_runs_to_zero_is_not_a_lack_of_noise(rough, data):
    rows = data.assign(y=1 + np.arange(len(data)) % 7)
    priors = {"zi": {"Intercept": distreg.Prior("Normal", mu=-40, sigma=1)}}
    flat = {"zi": {"Intercept": distreg.Prior("Flat")}}
    for chosen in priors, flat:
        fit = rough("y ~ 1", rows, "zero_inflated_poisson", priors=chosen, method="mcmc", draws=50)
        assert fit.predict(rows[:1], "mu").estimate.item() == pytest.approx(rows.y.mean(), 0.05)


@pytest.mark.parametrize(("shift", "noise"), [(1e9, 1), (0, 1e-6)])
def test_noise_that_is_tiny_beside_the_signal(trusted, data, shift, noise):
    y = shift + 2 * data.x + noise * data.noise
    summary = trusted("y ~ x", data.assign(y=y)).summary()
    (slope, _), covariance = np.polyfit(data.x, y - shift, 1, cov=True)
    assert abs(summary["mean"]["mu", "x"] - slope) < 0.15 * covariance[0, 0] ** 0.5
    assert summary["sd"]["mu", "x"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.1)


def test_groups_far_apart_against_the_noise(trusted, data):
    level = data.h.map({f"h{i}": x for i, x in enumerate([0, 100, -50, 20, 300, 70])})
    fit = trusted("y ~ x + (1 | h)", data.assign(y=level + 1e-3 * data.y))
    assert fit.summary()["mean"]["mu", "x"] == pytest.approx(2e-3, abs=6e-4)
    assert 80 < fit.summary()["mean"]["mu", "sd(Intercept | h)"] < 250


def test_counts_in_the_billions(trusted, data):
    y = np.random.default_rng(3).poisson(1e9 * np.exp(0.3 * data.x))
    summary = trusted("y ~ x", data.assign(y=y), "poisson").summary()
    assert_allclose(summary["mean"], [np.log(1e9), 0.3], atol=2e-5)
    assert summary.sd.iloc[0] == pytest.approx(y.sum() ** -0.5, rel=0.1)


def test_student_ignores_a_typing_error(trusted, data):
    fit = trusted("y ~ x", data.assign(y=data.y.mask(data.index == 3, 1e6)), "student")
    assert_allclose(fit.summary()["mean"]["mu"], [1, 2], atol=0.5)


def test_a_level_with_only_zeros(trusted, data):
    y = np.random.default_rng(3).poisson(5 * (data.f != "c"))
    means = trusted("y ~ f", data.assign(y=y), "poisson").predict().estimate.groupby(data.f).mean()
    assert_allclose(means, pd.Series(y).groupby(data.f).mean(), atol=0.1)


def test_a_level_with_one_row_and_a_sigma_of_its_own(rough, data):
    data = data.assign(f=data.f.mask(data.index == 3, "q"))
    fit = rough("y ~ x + f, sigma ~ f", data, method="mcmc", draws=200)
    assert fit.summary()["mean"]["mu", "x"] == pytest.approx(2, abs=0.6)


def test_a_mean_that_reaches_the_end_of_its_range(rough, data):
    y = np.random.default_rng(3).poisson(3 * (data.x + 1))
    family = distreg.family("poisson", mu="identity")
    fit = rough("y ~ x", data.assign(y=y), family, method="mcmc", draws=200)
    assert_allclose(fit.summary()["mean"], [3, 3], atol=0.7)


def test_no_intercept_with_a_response_far_from_zero(trusted, data):
    data = data.assign(y=1e4 + 100 * data.noise)
    means = trusted("y ~ 0 + f, sigma ~ 0 + f", data).summary()["mean"]
    assert_allclose(means["mu"], data.y.groupby(data.f).mean(), atol=2)
    assert_allclose(means["sigma"], np.log(data.y.groupby(data.f).std()), atol=0.05)


def test_only_an_offset(trusted, data):
    fit = trusted("y ~ 0 + offset(1 + 2 * x)", data)
    assert_allclose(fit.predict().estimate, 1 + 2 * data.x)
    sigma = fit.predict(what="sigma").estimate
    assert_allclose(sigma, np.sqrt(np.mean(data.noise**2)), rtol=0.02)
    with pytest.raises(distreg.InferenceError, match="nothing to estimate"):
        trusted("count ~ 0 + offset(x)", data, "poisson")
