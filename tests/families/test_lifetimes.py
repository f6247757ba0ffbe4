"""The generalized gamma through its lognormal limit, and a Gompertz in which some never die."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import distreg
from distreg.errors import InferenceWarning
from distreg.families import Response, family

CURED = {"mu": 0.6, "shape": -0.5}
CURE = np.exp(0.6 / -0.5)


def test_generalized_gamma_holds_the_lognormal_the_weibull_and_the_gamma():
    ours, y = family("generalized_gamma"), np.array([1e-3, 0.4, 2, 30])
    for nu, theirs in [
        (0, stats.lognorm(0.5, 0, np.e)),
        (1, stats.weibull_min(2, 0, np.e)),
        (0.5, stats.gamma(4, 0, np.e / 4)),
    ]:
        for method in ("logpdf", "logcdf", "logsf"):
            found = getattr(ours, method)(y, mu=1, sigma=0.5, nu=nu)
            assert_allclose(found, getattr(theirs, method)(y), rtol=1e-10, atol=1e-15)
        assert_allclose(ours.mean(mu=1, sigma=0.5, nu=nu), theirs.mean(), rtol=1e-7)


@pytest.mark.parametrize("code", [0, 1, -1])
def test_generalized_gamma_has_no_seam_where_its_formulas_change(code):
    nu = np.linspace(-0.03, 0.03, 601)[:, None]
    response = Response(np.exp([-6.0, -1, 0, 2, 6]), censoring=np.full(5, code))
    kernel = family("generalized_gamma").kernel(response)
    value, (slope,) = kernel.gradient([0 * nu, 0 * nu, nu], (2,))
    assert np.abs(np.diff(value, 4, axis=0)).max() < 5e-9
    assert_allclose((value[2:] - value[:-2]) / 2e-4, slope[1:-1], rtol=1e-5, atol=1e-5)


def test_generalized_gamma_without_a_mean():
    ours, values = family("generalized_gamma"), {"mu": 0, "sigma": 1, "nu": -1.5}
    with pytest.warns(InferenceWarning, match="too heavy a tail"):
        assert np.isfinite(ours.mean(**values))
    part = integrate.quad(lambda y: y * np.exp(ours.logpdf(y, **values)), 0, 4)[0]
    assert_allclose(ours.mean(**values, upper_bound=4), part / ours.cdf(4, **values), rtol=1e-6)


def test_a_falling_gompertz_hazard_leaves_some_without_the_event():
    ours = family("gompertz")
    assert_allclose(ours.cdf([100, 1e300], **CURED), 1 - CURE)
    q = np.array([0.3, 1 - CURE - 1e-6, 1 - CURE + 1e-6, 1])
    y = ours.quantile(q, **CURED)
    assert_allclose(ours.cdf(y[:2], **CURED), q[:2])
    assert (y[2:] == np.inf).all()
    for bound, share in [(0, CURE), (2, CURE ** np.exp(-1))]:
        draws = ours.random(1, 4000, **CURED, lower_bound=bound)
        assert np.isinf(draws).mean() == pytest.approx(share, abs=0.025)
    assert ours.quantile(0.9, mu=7, shape=-0.5, lower_bound=9) == np.inf
    mixed = {"mu1": 0.6, "shape1": -0.5, "mu2": 1, "shape2": 1, "weight2": 0.5}
    assert distreg.mixture("gompertz", 2).quantile(0.9, **mixed) == np.inf


@pytest.mark.parametrize("mu", [1e-6, 0.6, 4])
@pytest.mark.parametrize("bound", [0, 2])
def test_the_mean_of_a_falling_gompertz_is_that_of_the_events(mu, bound):
    ours, values = family("gompertz"), {"mu": mu, "shape": -0.5}
    with pytest.warns(InferenceWarning, match="never have the event"):
        mean = ours.mean(**values, lower_bound=bound)
    moments = [
        integrate.tanhsinh(lambda y, k=k: y**k * np.exp(ours.logpdf(y, **values)), bound, 200)
        for k in (0, 1)
    ]
    assert_allclose(mean, moments[1].integral / moments[0].integral, rtol=1e-8)


def test_predictions_where_some_never_have_the_event(rough):
    x = np.random.default_rng(0).normal(size=300)
    times = family("gompertz").random(1, mu=0.6 * np.exp(x / 2), shape=-0.5)
    data = pd.DataFrame({"x": x, "y": np.minimum(times, 8), "c": times > 8})
    fit = rough("y | cens(c) ~ x", data, "gompertz")
    # Near the middle of these rows, some draws have a median and others have none.
    new = pd.DataFrame({"x": np.linspace(-2.5, 0.5, 13), "c": False})
    median, ever = fit.quantile(new, [0.5])[0.5], fit.cdf(new.assign(y=1e6))
    assert (np.isinf(median) == (ever < 0.5)).all() and 0 < np.isinf(median).sum() < 13
    assert_allclose(fit.cdf(new.assign(y=median)[ever > 0.5]), 0.5, atol=1e-6)
    assert np.isfinite(fit.crps(data[data.c])).all()
    assert all(np.isfinite(line.get_xydata()).all() for line in fit.plot_density(new[:2]).lines)
