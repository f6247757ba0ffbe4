"""Estimates are finite and inside their intervals; ranges, quantile regression and angles."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg import progress
from distreg.results.estimates import estimate, wrap
from distreg.results.intervals import ends

X = np.linspace(-1, 1, 300)


def inside(table):
    assert np.isfinite(table.to_numpy()).all()
    return ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()


def test_a_mean_that_a_few_draws_rule_gives_way_unless_it_is_a_probability():
    draws = np.random.default_rng(0).lognormal(0, [0.5, 8, 0.5], (4000, 3))
    draws[0, 2] = np.inf
    found = estimate(draws, ends(0.95))
    np.testing.assert_allclose(found[0], [draws[:, 0].mean(), *np.median(draws[:, 1:], axis=0)])
    rare = draws[:, [1]] / draws[:, 1].max()
    centre, _, lower, upper = estimate(rare, ends(0.95), bounded=True)
    assert lower < centre == upper == pytest.approx(rare.mean())


@pytest.mark.parametrize(
    ("name", "link"), [("bernoulli", "log"), ("bernoulli", "identity"), ("poisson", "identity")]
)
def test_draws_that_leave_the_range_are_held_at_its_edge(rough, name, link):
    y = 1 * (np.random.default_rng(0).random(300) < 0.4 + 0.2 * X)
    fit = rough("y ~ x", {"x": X, "y": y}, distreg.family(name, mu=link), draws=100)
    new = pd.DataFrame({"x": [-30, -2, 3, 30], "y": [0, 1, 0, 1]})
    b = fit.draws.values["mu_coef"].reshape(-1, 2)
    mu = fit.model.family.link("mu").inverse(b @ [np.ones(4), new["x"]])
    mu = mu.clip(0, 1 if name == "bernoulli" else None)
    table = fit.predict(new)
    assert inside(table)
    np.testing.assert_allclose(table["estimate"], mu.mean(axis=0), atol=1e-9)
    expected = getattr(stats, name).pmf(new["y"], mu).mean(axis=0)
    np.testing.assert_allclose(np.exp(fit.log_density(new)), expected, atol=1e-9)
    assert fit.simulate(new, seed=1).notna().all(axis=None)
    assert fit.quantile(new).notna().all(axis=None)


def test_a_quantile_regression_predicts_and_plots_its_quantile(rough):
    y = X + np.random.default_rng(0).normal(0, 1 + X / 2)
    family = distreg.family("asymmetric_laplace", quantile=0.9)
    fit = rough("y ~ x, sigma ~ x", {"x": X, "y": y}, family, draws=100)
    pd.testing.assert_frame_equal(fit.predict(), fit.predict(what="mu"))
    pd.testing.assert_frame_equal(fit.slope("x"), fit.slope("x", what="mu"))
    pd.testing.assert_frame_equal(fit.predict(what="median"), fit.predict(what=0.5))
    assert (fit.predict(what="mean")["estimate"] < fit.predict()["estimate"]).all()
    x, curve = fit.plot("x").lines[0].get_data()
    np.testing.assert_allclose(curve, fit.predict({"x": x})["estimate"])


def test_intervals_of_angles_are_arcs(rough):
    y = np.random.default_rng(0).vonmises(np.pi + 0.5 * X, 8)
    fit = rough("y ~ x", {"x": X, "y": y}, distreg.family("von_mises", mu="identity"), draws=100)
    new = pd.DataFrame({"x": [-1, 0, 1]})
    mean, one = fit.predict(new), fit.predict(new, "observation")
    assert inside(mean) and inside(one) and (mean["estimate"].abs() <= np.pi).all()
    np.testing.assert_allclose(wrap(mean["estimate"] - np.pi), 0.5 * new["x"], atol=0.1)
    width = np.ptp(stats.vonmises.interval(0.95, 8))
    np.testing.assert_allclose(one["upper"] - one["lower"], width, rtol=0.1)
    assert fit.contrast("x", [-1, 1])["estimate"].item() == pytest.approx(1, abs=0.2)
    assert fit.slope("x")["estimate"].item() == pytest.approx(0.5, abs=0.1)
    assert all(np.abs(np.diff(line.get_ydata())).max() < 0.1 for line in fit.plot("x").lines)


def test_only_slow_predictions_show_progress(rough, capsys, monkeypatch):
    fit = rough("y ~ x", {"x": X, "y": np.sin(9 * X)}, draws=50)
    for patience, shown in (1e9, False), (0, True):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        fit.predict()
        assert ("Predicting" in capsys.readouterr().err) == shown
