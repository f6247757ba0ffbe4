"""The three kinds of weights, against least squares and against one another."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg

PRECISION = "y | weights(w, type='precision') ~ x"
SAMPLING = "y | weights(w, type='sampling') ~ x"


@pytest.fixture(scope="module")
def means():
    """Each row is the mean of `w` observations with an sd of 3."""
    rng = np.random.default_rng(1)
    w, x = rng.integers(5, 200, 120), rng.normal(size=120)
    return pd.DataFrame({"y": 1 + 0.5 * x + rng.normal(0, 3 / np.sqrt(w)), "x": x, "w": w})


@pytest.fixture(scope="module")
def precise(trusted, means):
    return trusted(PRECISION, means)


def test_precisions_give_weighted_least_squares(precise, means):
    (slope, _), covariance = np.polyfit(means.x, means.y, 1, w=means.w**0.5, cov=True)
    row = precise.summary().loc["mu", "x"]
    assert row["mean"] == pytest.approx(slope, abs=0.1 * row["sd"])
    assert row["sd"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.06)
    assert "precision, summing to" in repr(precise) and "On the natural scale" in repr(precise)


def test_a_new_row_has_its_own_precision_or_else_1(precise):
    sigma = precise.predict({"x": [0.0]}, "sigma")["estimate"].item()
    assert sigma == pytest.approx(3, rel=0.15)
    new = {"x": 0.0, "w": [1, 100, 0]}
    assert_allclose(precise.predict(new, "sigma")["estimate"][:2], [sigma, sigma / 10])
    assert precise.predict(new)["estimate"].nunique() == 1
    assert precise.residuals().std() == pytest.approx(1, abs=0.05)
    assert precise.grid("x")["w"].iloc[0] > 50


@pytest.mark.parametrize("formula", [PRECISION, SAMPLING])
def test_their_scale_is_arbitrary(trusted, means, formula):
    first, second = (
        trusted(formula, means.assign(w=means.w * c), method="laplace").summary().loc["mu"]
        for c in (1, 1e-5)
    )
    assert_allclose(first[["mean", "sd"]], second[["mean", "sd"]], rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "density"),
    [
        ("gamma", lambda y, w: stats.gamma(2 * w, scale=1 / (2 * w)).logpdf(y)),
        ("inverse_gaussian", lambda y, w: stats.invgauss(1 / (2 * w), scale=2 * w).logpdf(y)),
    ],
)
def test_precisions_divide_a_glms_dispersion(rough, means, family, density):
    rows = means.assign(y=np.exp(means.y / 20))
    fixed = {"Intercept": 0.0, "shape": 2.0, "x": distreg.Prior("Normal", mu=0, sigma=1e-9)}
    fit = rough(PRECISION, rows, family, priors=fixed, draws=5)
    assert_allclose(fit.log_density(), density(rows.y, rows.w), atol=1e-5)


def test_a_mixture_takes_precisions(rough, means):
    rows = means.assign(y=means.y + 8 * (np.arange(120) % 2))
    found = rough(PRECISION, rows, distreg.mixture("gaussian", 2)).parameters({"x": [0.0]})
    assert_allclose(found[["sigma1", "sigma2"]], 3, rtol=0.25)


def test_sampling_weights_sum_to_kishs_rows(trusted, means):
    rows = means.assign(v=means.w * means.w.sum() / (means.w**2).sum())
    sampled = trusted(SAMPLING, rows)
    counted = trusted("y | weights(v, type='frequency') ~ x", rows)
    assert_allclose(sampled.summary()["sd"], counted.summary()["sd"], rtol=0.06)
    assert f"scaled to {rows.v.sum():.1f} effective rows" in repr(sampled)


def test_cross_validation_holds_out_a_sampled_row_whole(trusted, means):
    rows = means.query("w > 60")[:40].assign(w=np.resize([1, 1, 1, 1, 1, 1, 1, 4.5], 40))
    fit = trusted(SAMPLING, rows)
    loo, kfold = fit.loo(), fit.kfold(40, seed=1, method="laplace", progress=False)
    assert_allclose(loo.pointwise["elpd"], kfold.pointwise["elpd"], atol=0.15)
    shares = loo.elpd_i - loo.pointwise["weight"] * loo.elpd / loo.pointwise["weight"].sum()
    assert loo.se == pytest.approx(shares.std() * 40**0.5)


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("y | weights(w / 7)", "gaussian", "type='precision'.*type='sampling'.*type='frequency'"),
        ("y | weights(w, type='precison')", "gaussian", "Did you mean 'precision'"),
        ("y | weights(w, type=precision)", "gaussian", "in quotes"),
        ("w | weights(w, type='precision')", "poisson", "no dispersion"),
        (PRECISION[:-4], distreg.family("gaussian", sigma="softplus"), "log link"),
        (PRECISION[:-4], distreg.hmm("gaussian", 2), "takes no weights"),
    ],
)
def test_refusals(means, left, family, message):
    with pytest.raises(distreg.DistregError, match=message):
        distreg.Model(f"{left} ~ x", means, family)


def test_the_printout_counts_what_is_censored_and_weighted(rough, means):
    rows = means.assign(c=np.resize([0, 0, 1, 1, 1, -1], 120))
    text = repr(rough("y | cens(c) + weights(w) ~ x", rows, draws=5))
    assert "20 left, 60 right (40 observed)" in text
    assert f"frequency, summing to {means.w.sum():,}" in text
