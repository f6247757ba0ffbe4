"""Shaped smooths where the shape binds: flat stretches, and steep rises between them."""

import numpy as np
import pytest
from scipy.special import expit

import distreg


def rise(n=200):
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 1, n))
    truth = expit(20 * (x - 0.5))
    return {"x": x, "y": truth + rng.normal(0, 0.03, n)}, truth


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_a_steep_rise_is_followed(trusted, rough, method):
    (data, truth), fit = rise(), trusted if method == "auto" else rough
    table = fit("y ~ s(x, k=12, shape='increasing')", data, method=method).predict()
    assert np.sqrt(np.mean((table["estimate"] - truth) ** 2)) < 0.015


def test_a_failed_check_leaves_the_curve_alone(rough):
    data, _ = rise(300)
    truth = expit(40 * (data["x"] - 0.5))
    data["y"] = np.random.default_rng(2).normal(truth, 0.03)
    fit = rough("y ~ s(x, k=20, shape='increasing')", data)
    assert fit.draws.problems
    assert np.sqrt(np.mean((fit.predict()["estimate"] - truth) ** 2)) < 0.02


def test_the_information_is_the_hessian_where_the_data_ask_for_less():
    data, _ = rise()
    data["y"] = -data["x"]
    model = distreg.Model("y ~ s(x, k=5, shape='increasing')", data, priors={"sigma": 0.5})
    posterior = model.posterior
    b, steps = np.zeros((1, posterior.size)), 1e-5 * np.eye(posterior.size)
    below, above = (posterior.log_non_gaussian(b + side * steps, (0,))[1] for side in (-1, 1))
    found = posterior.expand(posterior.system((0,)), b, average=True).information(0.0)
    np.testing.assert_allclose(found.dense[0], (below - above) / 2e-5, rtol=1e-4, atol=1e-4)
