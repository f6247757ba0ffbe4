"""A gaussian likelihood from sums of squares and products is the one that the rows give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg.model.likelihood import Likelihood

COLUMNS = " + ".join(f"x{j}" for j in range(12))


@pytest.fixture(scope="module")
def rows():
    """So many that they fill two chunks."""
    rng, n = np.random.default_rng(0), 9000
    x = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("x")
    extra = {"w": rng.integers(1, 4, n), "g": np.arange(n) % 5, "late": rng.random(n) < 0.1}
    return x.assign(signal=1e4 + x.x0 - x.x1, noise=rng.normal(size=n), **extra)


def posterior_of(formula, rows, noise=1.0, **options):
    return distreg.Model(
        formula, rows.assign(y=rows.signal + noise * rows.noise), **options
    ).posterior


def assert_as_by_rows(posterior):
    mode = posterior.located.surrogate.reference if posterior.located else posterior.start
    c = mode * np.random.default_rng(0).normal(1, 1e-9, (3, posterior.size))
    for points in (c, c + np.random.default_rng(1).normal(0, 0.1, c.shape)):
        value, gradient = posterior.likelihood.evaluate(points, posterior.parameters)
        expected = Likelihood.evaluate(posterior.likelihood, points, posterior.parameters)
        assert_allclose(value, expected[0], rtol=1e-12)
        assert_allclose(gradient, expected[1], rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"y ~ {COLUMNS}", {}),
        (f"y | weights(w, type='frequency') ~ {COLUMNS} + offset(g)", {}),
        (f"y ~ {COLUMNS}", {"priors": {"sigma": 0.8}}),
        (f"y ~ {COLUMNS}", {"family": distreg.family("gaussian", sigma="softplus")}),
    ],
)
def test_the_sums_give_the_likelihood_of_the_rows(rows, formula, options):
    posterior = posterior_of(formula, rows, **options)
    assert posterior.likelihood._sums is not None
    assert_as_by_rows(posterior)


def test_against_scipy(rows):
    posterior = posterior_of(f"y ~ {COLUMNS}", rows)
    c = posterior.start + np.random.default_rng(0).normal(0, 0.3, posterior.size)
    values = posterior.priors.report(c, np.zeros((1, 0)))
    mean = values["mu_coef"][0, 0] + rows.filter(like="x") @ values["mu_coef"][0, 1:]
    expected = stats.norm.logpdf(rows.signal + rows.noise, mean, np.exp(values["sigma_coef"][0]))
    assert_allclose(posterior.likelihood.evaluate(c, ())[0], expected.sum(), rtol=1e-11)


def test_a_nearly_exact_fit_loses_no_digits(rows):
    assert_as_by_rows(posterior_of(f"y ~ {COLUMNS}", rows, noise=1e-6))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"y | cens(late) ~ {COLUMNS}", {}),
        (f"y | trunc(lb=9000) ~ {COLUMNS}", {}),
        (f"y | weights(w, type='precision') ~ {COLUMNS}", {}),
        (f"y ~ {COLUMNS}, sigma ~ x0", {}),
        (f"y ~ {COLUMNS} + (1 | g)", {}),
        (f"y ~ {COLUMNS}", {"family": distreg.family("gaussian", mu="log")}),
    ],
)
def test_models_that_need_the_rows(rows, formula, options):
    assert_as_by_rows(posterior_of(formula, rows, **options))
