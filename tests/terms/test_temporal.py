"""Latent processes in time, against dense Gaussian conditioning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg
from distreg.draws.predictions import Predictions

NOISE = 0.3
TIMES = np.array([0.0, 1, 2, 3, 5, 6, 7, 14, 15, 16])


def wiener(s, t, order):
    """From time zero, in both directions."""
    near, far = np.minimum(abs(s), abs(t)), np.maximum(abs(s), abs(t))
    return (s * t > 0) * (near if order == 1 else near**2 * (3 * far - near) / 6)


PROCESSES = {
    "ar1(t, gr=g)": ({"rho(ar1(t))": 0.8}, lambda s, t: 0.8 ** abs(s - t)),
    "ar1(t, g)": ({"rho(ar1(t))": -0.6}, lambda s, t: (-0.6) ** np.round(abs(s - t))),
    "rw(t, gr=g)": ({"sd(first level | rw(t))": 2}, lambda s, t: 4 + wiener(s, t, 1)),
    "rw(t, gr=g, order=2)": (
        {"sd(first level | rw(t))": 2, "sd(first slope | rw(t))": 0.5, "t": 0},
        lambda s, t: 4 + s * t / 4 + wiener(s, t, 2),
    ),
}


def paths(fit, new):
    design = fit.model.structure
    drawn = Predictions(design, fit.model.variables, fit.draws.pooled, design.transform(new), 0)
    return drawn.at(slice(None))["mu"]


@pytest.mark.parametrize("term", PROCESSES)
def test_gaps_forecasts_and_new_series_have_the_exact_joint_distribution(trusted, term):
    priors, covariance = PROCESSES[term]
    y = np.random.default_rng(0).normal(size=10)
    rows = pd.DataFrame({"t": TIMES, "y": y, "g": "a"})
    priors = priors | {f"sd({term.split('(')[0]}(t))": 1, "sigma": NOISE, "Intercept": 0}
    fit = trusted(f"y ~ {term}", rows, priors=priors, method="laplace", draws=4000)
    at = np.array([-3.0, -1, 3, 4, 8, 9, 11, 13, 17, 18, 19, 25, 40])
    if term != "ar1(t, g)":  # A negative correlation has a meaning only on the grid.
        at = np.append(at, [2.5, 10.3, 16.7])
    known = covariance(TIMES[:, None], TIMES) + NOISE**2 * np.eye(10)
    weights = np.linalg.solve(known, cross := covariance(TIMES[:, None], at))
    prior = covariance(at[:, None], at)
    for g, mean, expected in [("a", y @ weights, prior - cross.T @ weights), ("new", 0, prior)]:
        drawn, sd = paths(fit, pd.DataFrame({"t": at, "g": g})), np.sqrt(np.diag(expected))
        assert_allclose((drawn.mean(axis=0) - mean) / sd, 0, atol=0.05)
        assert_allclose((np.cov(drawn.T) - expected) / np.outer(sd, sd), 0, atol=0.07)


@pytest.fixture(scope="module")
def counts():
    rng, state = np.random.default_rng(0), np.zeros(400)
    for at in range(1, 400):
        state[at] = 0.7 * state[at - 1] + rng.normal(0, 0.6 * np.sqrt(1 - 0.49))
    rows = pd.DataFrame({"t": np.arange(400), "y": rng.poisson(np.exp(2 + state))})
    return rows.sample(frac=0.75, random_state=1)


def test_the_correlation_is_over_one_unit_whatever_the_step(rough, counts):
    days = rough("y ~ ar1(t)", counts, "poisson").summary().loc["mu"]
    truth = pd.Series({"sd(ar1(t))": 0.6, "rho(ar1(t))": 0.7})
    assert ((days["mean"] - truth) / days["sd"]).abs().max() < 2.5
    dates = counts.assign(t=pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * counts.t, "D"))
    weeks = rough("y ~ ar1(t)", dates, "poisson").summary().loc["mu", "mean"]
    assert weeks["rho(ar1(t))[7]"] == pytest.approx(days["mean"]["rho(ar1(t))"], abs=0.01)
    assert weeks["rho(ar1(t))"] == pytest.approx(weeks["rho(ar1(t))[7]"] ** (1 / 7), abs=0.002)


def test_a_correlation_that_underflows_over_one_unit_still_forecasts(rough, counts):
    fits = [
        rough("y ~ ar1(t)", counts.assign(t=counts.t * k), "poisson", draws=250) for k in (1, 1e-6)
    ]
    found = [
        fit.predict({"t": [400 * k]}, scale="link", what="mu")
        for fit, k in zip(fits, (1, 1e-6), strict=True)
    ]
    assert_allclose(*found, rtol=0.1)


def test_times_that_differ_by_rounding_are_one(counts):
    twice = pd.concat([counts.assign(t=counts.t * 0.1), counts.assign(t=counts.t / 10)])
    for term in "ar1(t)", "rw(t)", "rw(t, order=2)":
        assert len(distreg.Model(f"y ~ {term}", twice, "poisson").structure.terms[1].levels) == 300


def test_a_walk_of_order_2_takes_times_that_nearly_touch(rough):
    rng = np.random.default_rng(0)
    t = np.append(t := rng.uniform(0, 10, 150), t + 1e-6)
    fit = rough(
        "y ~ rw(t, order=2)", pd.DataFrame({"t": t, "y": rng.normal(np.sin(t), 0.2)}), draws=100
    )
    assert np.abs(fit.predict().estimate - np.sin(t)).max() < 0.25
    assert fit.slope("t").estimate.item() == pytest.approx(np.cos(t).mean(), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_a_process_that_could_stand_in_for_the_noise_converges(trusted, draws_of, rho):
    """With one row a time the posterior is a bent ridge. Its marginal is known by quadrature."""
    rng, t = np.random.default_rng(1), np.arange(60)
    lags = np.abs(t - t[:, None])
    y = np.linalg.cholesky(rho**lags + 0.2 * np.eye(60)) @ rng.normal(size=60)
    wide = distreg.Prior("Normal", mu=-1, sigma=1.5)
    priors = {
        "sd(ar1(t))": distreg.Prior("LogNormal", mu=-1, sigma=1.5),
        "sigma": {"Intercept": wide},
    }
    fit = trusted("y ~ 0 + ar1(t)", pd.DataFrame({"t": t, "y": y}), priors=priors)
    logs, heights = np.linspace(-7, 1.5, 171), []
    for each in np.linspace(-0.99, 0.99, 100):
        values, vectors = np.linalg.eigh(each**lags)
        variances = np.exp(2 * logs)[:, None, None] * values + np.exp(2 * logs)[:, None]
        heights.append(-(np.log(variances) + (y @ vectors) ** 2 / variances).sum(axis=2) / 2)
    mass = np.exp(heights - np.max(heights) - ((logs[:, None] + 1) ** 2 + (logs + 1) ** 2) / 4.5)
    below = mass.sum(axis=(0, 1))[logs < -0.975].sum() / mass.sum()
    assert (draws_of(fit, "sigma", "Intercept") < -0.975).mean() == pytest.approx(below, abs=0.08)
