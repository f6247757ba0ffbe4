"""Summaries by way of one linear predictor are those of all the draws."""

import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg
from distreg.draws.standardised import StandardisedProduct, standardise
from distreg.results import one_predictor, sifting
from distreg.results.quantities import Quantity
from distreg.results.queries import make_query
from distreg.results.shortcuts import describe_rows
from distreg.results.tallies import DEGREE, MIDDLE, tally

# The manual's bound, in posterior sds.
BOUND = 1e-5


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, g = rng.random(1500), rng.random(1500), rng.integers(0, 6, 1500)
    eta, n = np.sin(4 * x) + 0.5 * z + 0.1 * g, rng.integers(5, 30, 1500)
    columns = {"x": x, "z": z, "g": g, "n": n, "y": rng.normal(eta, np.exp(z - 1))}
    columns |= {"count": rng.poisson(np.exp(eta)), "size": rng.gamma(9, np.exp(eta) / 9)}
    return pd.DataFrame(columns | {"hits": rng.binomial(n, 1 / (1 + np.exp(-eta)))})


@pytest.fixture
def singly(monkeypatch):
    """Count any number of rows as many, and list those that are summarised draw by draw."""
    monkeypatch.setattr(sifting, "_FEWEST_DRAWS", 0)
    monkeypatch.setattr(one_predictor, "_BATCH", 128)
    counts, describe = [], Quantity.describe

    def counting(self, c, interval):
        counts.append(c.shape[1])
        return describe(self, c, interval)

    monkeypatch.setattr(Quantity, "describe", counting)
    return counts


def by_brute_force(draws, prob=0.95):
    limits = np.quantile(draws, [0.5 - prob / 2, 0.5 + prob / 2], axis=1)
    return np.column_stack([draws.mean(axis=1), draws.std(axis=1, ddof=1), *limits])


def assert_within_bound(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert_allclose((found - expected) / expected[:, [1]], 0 * expected, atol=BOUND)


@pytest.mark.parametrize(
    ("formula", "family", "options", "served"),
    [
        ("count ~ s(x) + s(z)", "poisson", {}, True),
        ("count ~ s(x) + offset(log(n))", "poisson", {}, True),
        ("count ~ s(x) + (1 | g)", "poisson", {}, True),
        ("count ~ s(x) + (1 | g)", "poisson", {"groups": False}, True),
        ("count ~ 0 + (1 | g)", "poisson", {}, True),
        ("hits | trials(n) ~ s(x) + z", "binomial", {}, True),
        ("y ~ s(x), sigma ~ z", "gaussian", {}, True),
        ("y ~ s(x), sigma ~ z", "gaussian", {"what": "sigma"}, True),
        ("y ~ s(x), sigma ~ z", "gaussian", {"what": "sigma", "scale": "link"}, True),
        ("y ~ gp(x)", "gaussian", {}, True),
        ("size ~ s(x)", "gamma", {}, True),
        ("size ~ x + z", distreg.family("gamma", mu="inverse"), {}, True),
        ("size ~ s(x)", "lognormal", {}, False),
        ("log(size) ~ x", "gaussian", {"scale": "original"}, False),
        ("y | trunc(lb=-5) ~ x, sigma ~ z", "student", {"what": "mu"}, True),
        ("size | trunc(lb=0) ~ x", "gaussian", {}, False),
        ("hits | trials(n) ~ x + (1 | g)", "binomial", {"groups": "average"}, False),
        ("size ~ nl(a * exp(b * x)), a ~ z, b ~ 1", "gaussian", {}, False),
    ],
)
def test_predictions_are_those_of_all_draws(rough, data, singly, formula, family, options, served):
    fit = rough(formula, data, family, draws=100)
    new = data[:300].assign(x=data.x.mask(data.index == 7))
    draws = fit.predict_draws(new, **options).to_numpy()
    for prob in (0.95, 0.5, 0.9999):
        singly.clear()
        found, expected = fit.predict(new, prob=prob, **options), by_brute_force(draws, prob)
        assert_within_bound(found, expected)
        assert (sum(singly) < 30) == served


def test_rows_that_it_does_not_suit_are_summarised_draw_by_draw(rough, data, singly, monkeypatch):
    fit = rough("count ~ s(x) + z + (1 | g)", data, "poisson", draws=100)
    new = data[:300].copy()
    new.loc[10:19, "x"], new.loc[140:149, "g"], new.loc[200:209, "z"] = 1.5, 99, 60.0
    with warnings.catch_warnings(action="ignore", category=distreg.DataWarning):
        found = fit.predict(new)
        assert sum(singly) == 30
        monkeypatch.setattr(sifting, "_FEWEST_DRAWS", np.inf)
        assert_within_bound(found, fit.predict(new))


@pytest.mark.parametrize(
    "function",
    [
        lambda mu: (mu - 1) ** 2,
        lambda mu: np.abs(mu - 1) + 3 * mu,
        lambda mu: np.where(mu > 1, mu + 0.01, mu),
        lambda mu: np.exp(mu**3),
    ],
    ids=["turning", "kink", "jump", "steep"],
)
def test_a_row_where_the_quantity_misbehaves_is_found(rough, data, singly, function):
    query = make_query(rough("y ~ x", data, draws=100), data[:600])
    asked = Quantity("odd", lambda c: function(c.eta["mu"]))
    interval = np.array([0.025, 0.975])
    found = describe_rows(query, asked, interval)
    assert sum(singly) < 300
    assert_within_bound(found, query.collect(lambda c: asked.describe(c, interval), 4))


def test_a_second_predictor_that_matters_in_one_row_is_found(rough, data, singly):
    new = data[:600].assign(size=1e4 * (data.index[:600] != 301) + 1.0)
    fit = rough("y | trunc(ub=size) ~ x", data.assign(size=1e4), draws=100)
    assert_within_bound(fit.predict(new), by_brute_force(fit.predict_draws(new).to_numpy()))
    assert sum(singly) == 1


def test_a_mean_that_a_few_draws_rule_still_yields_to_the_median(rough, data, singly):
    query = make_query(rough("y ~ x", data, draws=100), data[:100])
    values = query.values["mu_coef"].copy()
    values[:2] += 1e4
    query = replace(query, values={**query.values, "mu_coef": values})
    asked = Quantity("mu", lambda c: c.eta["mu"])
    found = describe_rows(query, asked, np.array([0.025, 0.975]))
    assert_allclose(found[:, 0], np.median(query.collect(asked.draws, 400), axis=1))


def test_memory_does_not_grow_with_rows_times_draws(rough, data, singly):
    fit = rough("count ~ s(x)", data, "poisson")
    new = pd.DataFrame({"x": np.linspace(0.1, 0.9, 10_000)})
    fit.predict(new[:100])
    tracemalloc.start()
    fit.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 4000 * 8 / 10


@pytest.mark.parametrize("count", [2, 7, 1001, 40_000])
@pytest.mark.parametrize(
    "shape",
    [
        lambda z: z,
        lambda z: np.exp(2 * z),
        lambda z: z / z[::-1],
        lambda z: np.round(z),
        lambda z: z + 1e6 * (z == z.max(axis=0)),
        lambda z: np.repeat(z, 3, axis=0)[: len(z)] + (np.arange(len(z)) == 0)[:, None],
    ],
    ids=["normal", "skewed", "cauchy", "ties", "outlier", "stuck"],
)
def test_tallies_are_those_of_numpy(shape, count):
    scores = standardise(shape(np.random.default_rng(1).normal(size=(count, 20)))).scores
    scores = scores[scores.any(axis=1)]
    ranks = np.unique((np.array([0, 0.025, 0.5, 0.9, 1]) * (count - 2)).astype(np.intp))
    found, x = tally(scores, ranks), np.sort(scores.astype(float)).T
    assert_allclose(found.ordered, [x[ranks], x[ranks + 1]], rtol=3e-7, atol=3e-7)
    assert_allclose(found.reach, np.abs(x).max(axis=0), rtol=3e-7)
    powers = [((x / found.reach) ** k).mean(axis=0) for k in range(DEGREE + 1)]
    assert_allclose(found.moments, powers, rtol=1e-5, atol=1e-7)
    assert_allclose(found.flank, np.minimum((x < -MIDDLE).mean(axis=0), (x > MIDDLE).mean(axis=0)))


def test_scores_that_are_no_numbers_or_all_zero_end_the_search():
    scores = np.array([[np.nan] * 50, [0.0] * 50, [np.inf] * 50], np.float32)
    assert not tally(scores, np.array([1, 47])).ordered.any()


@pytest.mark.parametrize("width", [3, 1000])
@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
def test_single_precision_survives_any_units_and_collinear_columns(unit, width):
    rng = np.random.default_rng(0)
    columns, coefficients = rng.normal(size=(50, width)), rng.normal(size=(4000, width))
    columns[:, 0], columns[:, 1] = 1.0, 1e6 + columns[:, 1]
    coefficients[:, 0] += 1e5 - 1e6 * coefficients[:, 1]
    coefficients *= unit
    ((mean, sd, scores),) = StandardisedProduct(coefficients).pieces(columns, 0.0, 50)
    error = mean + sd * scores.T - coefficients @ columns.T
    assert np.abs(error / sd).max() < BOUND / 2
