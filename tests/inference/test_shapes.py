"""Shaped smooths where the shape binds: flat stretches, and steep rises between them."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import distreg
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.slides import Slides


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


@pytest.mark.parametrize("shape", ["increasing", "convex"])
@np.errstate(all="ignore")
def test_slides_keep_a_sample_of_the_posterior(shape):
    """Under so large a sigma, the term's posterior is its prior: independent normals."""
    priors, rng = {"sigma": {"Intercept": 14.0}}, np.random.default_rng(0)
    posterior = distreg.Model(
        f"y ~ s(x, k=5, shape='{shape}')", rise(20)[0], priors=priors
    ).posterior
    ((part, transform),) = posterior.priors.transforms
    b, t = (x.repeat(4000, axis=0) for x in (posterior.priors.centre, posterior.priors.start))
    sds = part.prior.diagonal(np.exp(t[:1])) ** -0.5
    before = b[:, part.coefficients] = sds * rng.normal(size=(len(b), part.prior.size))
    chains = Chains.at(posterior, b, t)
    slides = Slides(posterior, part.coefficients, transform, b, rng)
    for _ in range(30):
        slides(chains, 0.0)
    after = chains.b[:, part.coefficients]
    assert (after != before).mean() > 0.5
    assert stats.kstest(after / sds, "norm").pvalue.min() > 1e-3


@pytest.mark.parametrize("seed", [1, 2])
def test_a_dilution_series_with_a_gap_mixes_at_once(trusted, seed):
    """Precise readings, and a knot between the first two doses, leave a long bent ridge."""
    rng = np.random.default_rng(0)
    x, run = np.tile([-4, -2, -1, 0, 1, 2, 3, 4], 20), np.arange(160) // 16
    mean = 2.3 * expit(0.65 * (x - 2.2)) + rng.normal(0, 0.03, 10)[run]
    rows = {"x": x, "run": run, "y": rng.normal(mean, 0.02 * np.exp(0.3 * x))}
    fit = trusted("y ~ s(x, shape='increasing') + (1 | run), sigma ~ x", rows, seed=seed)
    assert fit.draws.notes["thinning"] <= 2
