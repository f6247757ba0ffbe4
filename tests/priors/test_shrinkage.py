"""Each shrinkage prior against its definition."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import distreg
from distreg.priors.transforms import normal_mixture

ROWS, DRAWS = 50, 2000
UNITS = np.array([1, 1000, 0.01, 1, 5, 1])
COLUMNS = "a + b + c + d + e + f"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(3, 1, (ROWS, 6)) * UNITS, columns=list("abcdef"))
    return frame.assign(
        w=rng.normal(2, 1, ROWS),
        y=rng.normal(10, 7, ROWS),
        event=np.arange(ROWS) < 10,
        count=rng.poisson(9, ROWS),
    )


def prior_draws(formula, data, family="gaussian"):
    tree = distreg.Model(formula, data, family).prior_predictive(DRAWS, seed=1)
    return {name: x.to_numpy()[0] for name, x in tree.prior.items()}


def standardised(coefficients, data):
    return coefficients * data[list("abcdef")].std(ddof=0).to_numpy()


def follows(draws, distribution):
    return stats.kstest(np.ravel(draws), distribution.cdf).pvalue > 0.001


def test_r2d2(data):
    options = "r2=0.3, r2_std=0.1, concentration=2, importance=[4, 2, 1, 1, 1, 3]"
    positive = [0, 1, 0.5, 0.9, 0.2, 0.5]
    draws = prior_draws(f"y ~ r2d2({COLUMNS}, {options}, positive_probs={positive})", data)
    r2, shares = draws["mu_R2(r2d2)"], draws["mu_share(r2d2)"]
    assert (r2.mean(), r2.std()) == pytest.approx((0.3, 0.1), abs=0.007)
    assert follows(r2, stats.beta(6, 14))
    assert shares.sum(axis=1) == pytest.approx(1)
    for share, alpha in zip(shares.T, [4, 2, 1, 1, 1, 3], strict=True):
        assert follows(share, stats.beta(alpha, 12 - alpha))

    b = standardised(draws["mu_r2d2"], data)
    assert (b[:, 0] < 0).all() and (b[:, 1] > 0).all()
    assert (b > 0).mean(axis=0) == pytest.approx(positive, abs=0.035)
    variance = np.exp(2 * draws["sigma_coef"]) * (r2 / (1 - r2))[:, None] * shares
    assert (b**2 / variance).mean(axis=0) == pytest.approx(1, abs=0.11)


def test_r2_is_uniform_by_default(data):
    assert follows(prior_draws(f"y ~ r2d2({COLUMNS})", data)["mu_R2(r2d2)"], stats.uniform())


def test_spike_and_slab(data):
    draws = prior_draws(f"y ~ spike_slab({COLUMNS}, expected=2, slab_scale=30)", data)
    b = standardised(draws["mu_spike_slab"], data)
    large = np.abs(b) > 5 * 0.05 * data.y.std() / np.sqrt(ROWS)
    assert large.sum(axis=1).mean() == pytest.approx(2, abs=0.08)
    assert large.sum(axis=1).var() == pytest.approx(6 * 1 / 3 * 2 / 3, rel=0.1)
    assert draws["mu_inclusion(spike_slab)"].mean() == pytest.approx(1 / 3, abs=0.015)
    assert follows(b[large], stats.norm(0, 30))


@pytest.mark.parametrize("chance", [0.001, 0.5])
def test_the_mixture_has_its_distribution_function(chance):
    weights, sds = np.array([1 - chance, chance]), np.array([1e-4, 3])
    z = np.linspace(-6, 6, 99_999)
    with pm.Model() as model:
        b = normal_mixture("z", weights, sds, len(z)).eval({model["z"]: z}, mode="FAST_COMPILE")
    assert np.abs(stats.norm.cdf(b[:, None] / sds) @ weights - stats.norm.cdf(z)).max() < 1e-6


def test_horseshoe(data):
    draws = prior_draws(f"y ~ horseshoe({COLUMNS}, expected=2, slab_scale=3, slab_df=6)", data)
    tau, slab = draws["mu_tau(horseshoe)"], draws["mu_slab(horseshoe)"]
    sigma = np.exp(draws["sigma_coef"][:, 0])
    assert follows(tau / sigma, stats.halfcauchy(scale=2 / 4 / np.sqrt(ROWS)))
    assert follows(slab**2, stats.invgamma(3, scale=3 * 3**2))

    # Equation 2.8 of Piironen and Vehtari (2017).
    rng = np.random.default_rng(2)
    local = rng.standard_cauchy(DRAWS) ** 2
    expected = rng.normal(0, tau * np.sqrt(slab**2 * local / (slab**2 + tau**2 * local)))
    for b in standardised(draws["mu_horseshoe"], data).T:
        assert stats.ks_2samp(np.abs(b) / tau, np.abs(expected) / tau).pvalue > 0.001


@pytest.mark.parametrize(
    ("response", "family", "variance"),
    [("event", "bernoulli", lambda m: 1 / (m * (1 - m))), ("count", "poisson", lambda m: 1 / m)],
)
def test_other_families_use_the_pseudo_variance(data, response, family, variance):
    draws = prior_draws(f"{response} ~ horseshoe({COLUMNS}, expected=1)", data, family)
    scale = 1 / 5 * np.sqrt(variance(data[response].mean()) / ROWS)
    assert follows(draws["mu_tau(horseshoe)"], stats.halfcauchy(scale=scale))


def test_sigma_with_a_formula_is_its_geometric_mean(data):
    draws = prior_draws(f"y ~ horseshoe({COLUMNS}, expected=3), sigma ~ w", data)
    sigma = np.exp(draws["sigma_coef"] @ [1, data.w.mean()])
    assert follows(draws["mu_tau(horseshoe)"] / sigma, stats.halfcauchy(scale=ROWS**-0.5))


@pytest.mark.parametrize("kind", ["horseshoe", "r2d2", "spike_slab"])
def test_laplace_refuses(data, kind):
    with pytest.raises(distreg.InferenceError, match=rf"{kind}\(\) in sigma.*method='mcmc'"):
        distreg.fit(f"y ~ w, sigma ~ {kind}(a + b)", data, method="laplace")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("horseshoe(a + b, expected=2)", "expected=.*2 columns.*below 2"),
        ("horseshoe(a + b, expected=0)", "expected=.*above 0"),
        ("horseshoe(a + b, expected='one')", "expected=.*'one'"),
        ("horseshoe(a + b, slab_scale=-1)", "slab_scale="),
        ("horseshoe(a + b, slab_df=0)", "slab_df="),
        ("horseshoe(a + b, expcted=1)", "Did you mean 'expected'"),
        ("r2d2(a + b, r2=1)", "r2=.*below 1"),
        ("r2d2(a + b, r2=0.1, r2_std=0.4)", "r2_std=.*below 0.3"),
        ("r2d2(a + b, concentration=0.001)", "underflows"),
        ("r2d2(a + b, importance=[1, 2, 3])", "importance=.*one for each column"),
        ("r2d2(a + b, importance=[1, 0])", "importance=.*above 0"),
        ("r2d2(a + b, positive_probs=1.5)", "positive_probs=.*from 0 to 1"),
        ("spike_slab(a + b, expected=[1, 1])", "expected="),
        ("spike_slab(a + b, expected=True)", "expected="),
        ("spike_slab(a + b, slab_scale=0.0001)", "slab_scale=.*above"),
        ("spike_slab(a + I(0 * b))", "constant"),
    ],
)
def test_bad_options(data, term, message):
    with pytest.raises(distreg.DistregError, match=message):
        distreg.Model(f"y ~ {term}", data)
