"""The sampler's short cuts for many coefficients and many scales leave the posterior exact."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from distreg import Prior
from distreg.inference.mcmc.merged import MergedProposals

pytestmark = pytest.mark.slow


@pytest.fixture
def merged(monkeypatch):
    """Note how many merged proposals there are after each window of warm-up."""
    counts, refit = [], MergedProposals.refit

    def noted(self, *arguments):
        refit(self, *arguments)
        counts.append(len(self.proposals))

    monkeypatch.setattr(MergedProposals, "refit", noted)
    return counts


def test_many_columns_against_the_closed_form(trusted, assert_follows):
    """Under a flat prior on b and on log sigma, RSS / sigma² is chi-squared and b is Student's."""
    rng, n, p = np.random.default_rng(0), 900, 150
    x = rng.normal(size=(n, p))
    y = x @ rng.normal(0, 0.1, p) + rng.normal(size=n)
    data, flat = pd.DataFrame(x).add_prefix("x"), Prior("Flat")
    priors = {"mu": dict.fromkeys(["Intercept", *data], flat), "sigma": {"Intercept": flat}}
    values = trusted("y ~ .", data.assign(y=y), priors=priors).draws.values
    x, df = np.c_[np.ones(n), x], n - p - 1
    estimate, (rss,), *_ = np.linalg.lstsq(x, y)
    assert_follows(rss * np.exp(-2 * values["sigma_coef"][:, :, 0]), stats.chi2(df).cdf)
    z = (values["mu_coef"] - estimate) @ np.linalg.cholesky(x.T @ x) / np.sqrt(rss / df)
    assert_follows((z**2).mean(axis=2), stats.f(p + 1, df).cdf)
    for j in range(0, p, 30):
        assert_follows(z[:, :, j], stats.t(df).cdf)


def smooths(rows, family):
    """Return six smooths' data. Two are flat and one is a line, so their scales have plateaus."""
    rng = np.random.default_rng(0)
    x = rng.random((rows, 6))
    eta = np.sin(6 * x[:, 0]) + 2 * (x[:, 1] - 0.5) ** 2 + x[:, 2] + 0.3 * np.sin(12 * x[:, 3])
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_merged_proposals_against_nuts(trusted, by_nuts, assert_agree, merged, family):
    model = "y ~ " + " + ".join(f"s(x{j}, k=20)" for j in range(6)), smooths(1000, family), family
    ours = trusted(*model)
    assert set(merged) == {1}
    assert_agree(ours, by_nuts(*model))


def test_scales_that_trade_off_get_the_usual_proposals(trusted, merged):
    """Either of two smooths in nearly the same predictor can take the wave."""
    data = smooths(1000, "gaussian")
    data["x4"], data["x5"] = data.x0 + 0.02 * data.x4, data.x3 + 0.02 * data.x5
    fit = trusted("y ~ " + " + ".join(f"s(x{j}, k=20)" for j in range(6)), data)
    assert merged[0] == 1 and merged[-1] == 0
    assert fit.summary().ess.min() >= 400
