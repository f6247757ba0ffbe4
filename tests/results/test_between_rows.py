"""Predictions interpolated between rows are those of each row, within the stated bounds."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

import distreg
from distreg.results import queries, repeats, shortcuts
from distreg.results.quantities import Quantity
from distreg.results.queries import make_query

# The manual's bounds, in posterior sds and in normal scores.
SD_BOUND, SCORE_BOUND = 1e-3, 1e-4
LEVELS = [0.97, 0.001, 0.5]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, sex = rng.beta(1, 2, 2000) * 10, rng.choice(["f", "m"], 2000)
    y = rng.lognormal(np.sin(x / 2) + 0.2 * (sex == "m"), 0.2 + 0.02 * x)
    return pd.DataFrame({"x": x, "sex": sex, "y": y, "z": rng.random(2000), "n": rng.poisson(y)})


@pytest.fixture(autouse=True)
def even_on_few_rows(monkeypatch):
    monkeypatch.setattr(queries, "FEWEST_TO_INTERPOLATE", 0)


@pytest.fixture
def served(monkeypatch):
    """List the positions of the rows that are interpolated."""
    positions, interpolated = [], shortcuts.interpolated

    def listing(*arguments):
        for rows, values in interpolated(*arguments):
            positions.extend(rows)
            yield rows, values

    monkeypatch.setattr(shortcuts, "interpolated", listing)
    return positions


def assert_within_bound(found, draws):
    sd = draws.std(axis=1, ddof=1)
    expected = np.column_stack(
        [draws.mean(axis=1), sd, *np.quantile(draws, [0.025, 0.975], axis=1)]
    )
    assert_allclose((np.asarray(found) - expected) / sd[:, None], 0 * expected, atol=SD_BOUND)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x), sigma ~ s(x, k=5)", "bccg"),
        ("y ~ s(x, by=sex, k=6) + sex, sigma ~ x", "lognormal"),
        ("y ~ s(sqrt(x)) + (1 | sex)", "lognormal"),
        ("y ~ x + I(x > 3) + I(abs(x - 1) < 0.004), sigma ~ abs(x - 2)", "lognormal"),
        ("y ~ x, sigma ~ x", "lognormal"),
        ("y | trunc(lb=0) ~ s(x), sigma ~ x", "gaussian"),
    ],
)
def test_means_and_centiles_are_within_their_bounds(rough, data, served, formula, family):
    fit = rough(formula, data, family, draws=50)
    new = data.assign(x=data.x.mask(data.index == 7))
    assert_within_bound(fit.predict(new), fit.predict_draws(new).to_numpy())
    assert len(served) > 1500
    served.clear()
    centiles = fit.quantile(new, LEVELS).drop(7)
    assert len(served) > 1500
    for level in LEVELS:
        scores = fit.zscore(data.drop(7).assign(y=centiles[level]))
        assert_allclose(scores, ndtri(level), rtol=0, atol=SCORE_BOUND)


def test_tied_rows_and_a_transformed_response(rough, data, served):
    fit = rough("log(y) ~ s(x), sigma ~ x", data, draws=50)
    new = pd.concat([data, data], ignore_index=True)
    centiles = fit.quantile(new, 0.9, scale="original")
    assert 1500 < len(served) <= 2000
    assert_allclose(fit.zscore(new.assign(y=centiles[0.9])), ndtri(0.9), rtol=0, atol=SCORE_BOUND)


def test_centiles_that_all_but_touch_do_not_cross(rough, data, served):
    fit = rough("y ~ s(x), sigma ~ x", data, "lognormal", draws=50)
    centiles = fit.quantile(q=0.9 + np.arange(4) * 1e-15).to_numpy()
    assert served
    assert (np.diff(centiles) >= 0).all()


def test_rows_beyond_the_data_are_evaluated_singly(rough, data, served, monkeypatch):
    fit = rough("y ~ s(x), sigma ~ x", data, "lognormal", draws=50)
    new = pd.DataFrame({"x": np.linspace(1, 12, 1500)})
    with warnings.catch_warnings(action="ignore", category=distreg.DataWarning):
        found = fit.predict(new)
        monkeypatch.setattr(repeats, "_FEWEST_ON_CURVES", np.inf)
        expected = fit.predict(new)
    assert 9 < new.x[served].max() <= data.x.max()
    assert_allclose(found.sub(expected).div(expected.sd, axis=0), 0, atol=SD_BOUND)


@pytest.mark.parametrize(
    "function",
    [
        lambda mu, sigma: np.abs(mu - 1.2) + sigma,
        lambda mu, sigma: mu + (mu > 1.2) + sigma,
        lambda mu, sigma: np.sin(1e4 * mu) + sigma,
    ],
    ids=["kink", "jump", "noise"],
)
def test_a_quantity_that_is_not_smooth_is_found(rough, data, function):
    query = make_query(rough("y ~ x", data, draws=50), None, merge_repeats=True)
    asked = Quantity("odd", lambda c: function(c.eta["mu"], c.eta["sigma"]))
    interval = np.array([0.025, 0.975])
    found = shortcuts.describe_rows(query, asked, interval)
    expected = query.collect(lambda c: asked.describe(c, interval), 4)
    assert_allclose((found - expected) / expected[:, [1]], 0, atol=SD_BOUND)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + z", "lognormal"),
        ("y ~ x + offset(z)", "lognormal"),
        ("n ~ x", "poisson"),
        ("n ~ x", "hurdle_lognormal"),
    ],
)
def test_other_centiles_are_not_interpolated(rough, data, served, formula, family):
    fit = rough(formula, data, family, draws=25)
    assert_array_equal(fit.quantile(q=0.2)[:20].round(9), fit.quantile(data[:20], 0.2).round(9))
    assert not served


def test_a_small_request_is_not_interpolated(rough, data, served, monkeypatch):
    monkeypatch.setattr(queries, "FEWEST_TO_INTERPOLATE", repeats.FEWEST_TO_INTERPOLATE)
    fit = rough("y ~ s(x), sigma ~ x", data, "lognormal", draws=50)
    assert_allclose(fit.predict()[:5], fit.predict(data[:5]), rtol=1e-10)
    fit.quantile(q=0.9)
    assert not served
