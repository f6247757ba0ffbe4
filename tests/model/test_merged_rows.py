"""Repeated rows are evaluated once, and a gradient alone is the one that comes with the density."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg


@pytest.fixture(scope="module")
def rows():
    """So many that they fill two chunks, and nearly all are repeats."""
    rng, n = np.random.default_rng(0), 9000
    whole = {"g": 5, "h": 3, "dose": 3, "late": 2, "w": 4, "grade": 7}
    rows = pd.DataFrame({name: rng.integers(0, top, n) for name, top in whole.items()})
    y = rng.poisson(np.exp(0.2 * rows.dose))
    return rows.assign(y=y, trials=y + rows.h + 1, time=y + 1.0, x=rng.normal(size=n))


def points_of(posterior):
    return posterior.start + np.random.default_rng(0).normal(0, 0.2, (3, posterior.size))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ dose + (1 + late | g)", "poisson"),
        ("y | weights(w) ~ dose + offset(h)", "negative_binomial"),
        ("y ~ dose, zi ~ late + (1 | g)", "zero_inflated_poisson"),
        ("y ~ (1 | mm(g, h))", "poisson"),
        ("y | trials(trials) ~ dose", "binomial"),
        ("time | cens(late) ~ dose", "weibull"),
        ("time | cens(late) ~ dose", "cox"),
        ("y | trunc(ub=trials) ~ dose", "poisson"),
        ("y | se(time) ~ dose", "gaussian"),
        ("y ~ nl(a * dose + b * exp(h)), a ~ 1, b ~ 1", "poisson"),
        ("grade ~ dose", "cumulative"),
    ],
)
def test_merged_rows_have_the_likelihood_of_all_rows(rows, formula, family):
    posterior = distreg.Model(formula, rows, family).posterior
    merged, c, wrt = posterior.likelihood, points_of(posterior), posterior.parameters
    assert all(chunk.merged.size < chunk.size / 4 for chunk in merged.chunks)
    whole = copy.copy(merged)
    whole.chunks = [chunk.reweighted(np.ones(chunk.size)) for chunk in merged.chunks]
    assert not any(chunk.merged for chunk in whole.chunks)
    value, gradient = whole.evaluate(c, wrt)
    assert_allclose(merged.evaluate(c, wrt)[0], value, rtol=1e-11)
    for gradient_only in (False, True):
        assert_allclose(merged.evaluate(c, wrt, gradient_only)[1], gradient, rtol=1e-9, atol=1e-7)


def test_against_scipy(rows):
    posterior = distreg.Model("y ~ dose + offset(h)", rows, "negative_binomial").posterior
    c = points_of(posterior)[:1]
    values = posterior.priors.report(c, np.zeros((1, 0)))
    mean = np.exp(np.polyval(values["mu_coef"][0, ::-1], rows.dose) + rows.h)
    alpha = np.exp(values["alpha_coef"][0, 0])
    expected = stats.nbinom.logpmf(rows.y, alpha, alpha / (alpha + mean)).sum()
    assert_allclose(posterior.likelihood.evaluate(c, ())[0], expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ dose, alpha ~ x", "negative_binomial"),
        ("y ~ 1", distreg.hmm("poisson", 2)),
    ],
)
def test_distinct_or_coupled_rows_are_left_alone(rows, formula, family):
    chunks = distreg.Model(formula, rows[:500], family).posterior.likelihood.chunks
    assert [chunk.merged for chunk in chunks] == [None]


def test_a_gradient_alone_is_level_where_the_density_is(rows):
    kernel = distreg.family("zero_inflated_poisson").kernel(distreg.families.Response(np.zeros(2)))
    eta = [np.array([[0.0, 900.0]]), np.array([[0.0, 0.0]])]
    assert_allclose(kernel.scores(eta, (0, 1)), kernel.gradient(eta, (0, 1))[1])
    assert np.isfinite(kernel.scores(eta, (0, 1))).all()
