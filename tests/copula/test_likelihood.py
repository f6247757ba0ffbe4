"""The likelihood of correlated rows, and its derivatives, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import distreg
from distreg.families import UNIVARIATE
from distreg.model.defaults import learn_defaults
from distreg.model.posterior import Posterior

STRUCTURES = [
    "ar(t, gr=g)",
    "ar(uneven, gr=g)",
    "ar(t, gr=g, p=3)",
    "ma(t, gr=g, q=2)",
    "arma(t, gr=g, p=2, q=1)",
    "cosy(gr=g)",
    "unstr(t, gr=g)",
]
CONTINUOUS = [name for name in UNIVARIATE if distreg.family(name).continuous and name != "cox"]


def posterior_of(formula, rows, family="gaussian"):
    """Skip the pilot fits, which only suit the priors."""
    model = distreg.Model(formula, rows, family)
    observed, _ = model._unsettled
    choices = model._choices(observed.design)
    return Posterior(observed, choices, learn_defaults(observed, choices))


def somewhere(posterior, spread=0.3):
    b = posterior.start + spread * np.random.default_rng(1).standard_normal((1, posterior.size))
    values = posterior.priors.report(b, posterior.priors.given(posterior.priors.start).hypers)
    labels = posterior.parts[-1].term.correlation.labels
    return b, values, dict(zip(labels, values["residual_coef"][0], strict=True))


def differenced(function, b, step=1e-5):
    shifts = step * np.eye(b.shape[1])
    return (function(b + shifts) - function(b - shifts)) / (2 * step)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_gaussian_rows_are_multivariate_normal(structure, make_series, dense):
    rows = make_series(visits=7)
    posterior = posterior_of(f"y ~ x + {structure}, sigma ~ w", rows)
    b, values, correlations = somewhere(posterior, 0.5)
    mean = np.polyval(values["mu_coef"][0, ::-1], rows.x)
    sd = np.exp(np.polyval(values["sigma_coef"][0, ::-1], rows.w))
    matrix = dense(correlations, rows, "uneven" if "uneven" in structure else "t")
    expected = stats.multivariate_normal(mean, matrix * np.outer(sd, sd)).logpdf(rows.y)
    for wrt in (), posterior.parameters:
        assert_allclose(posterior.likelihood.evaluate(b, wrt)[0], expected, rtol=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("student", "gamma", "lognormal")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in CONTINUOUS
    ],
)
def test_every_continuous_family_is_a_copula(name, make_series, respond, dense):
    rows, left, _ = respond(name, make_series(), {})
    posterior = posterior_of(f"{left} ~ 1 + arma(t, gr=g)", rows, name)
    b, values, _ = somewhere(posterior, 0.02)
    b[0, -2:] = 0.5, 0.3
    family, matrix = posterior.family, dense({"ar[1]": np.tanh(0.5), "ma[1]": np.tanh(0.3)}, rows)
    natural = {x: family.link(x).inverse(values[f"{x}_coef"][0]) for x in family.parameters}
    z = special.ndtri(family.cdf(rows.y, **natural))
    copula = stats.multivariate_normal(cov=matrix).logpdf(z) - stats.norm.logpdf(z).sum()
    value, gradient = posterior.likelihood.evaluate(b, posterior.parameters)
    assert_allclose(value, family.logpdf(rows.y, **natural).sum() + copula, rtol=1e-7)
    slopes = differenced(lambda x: posterior.likelihood.evaluate(x, ())[0], b)
    assert_allclose(gradient[0], slopes, rtol=1e-4, atol=1e-3)


def test_truncated_rows_and_far_tails(make_series, dense):
    rows = make_series()
    rows = rows.assign(y=np.abs(rows.y))
    posterior = posterior_of("y | trunc(lb=0) ~ 1 + ar(t, gr=g)", rows)
    b, values, correlations = somewhere(posterior)
    b[0, 1] -= 2.5  # a sigma so small that some scores are beyond 9
    values = posterior.priors.report(b, np.zeros((1, 0)))
    mu, sigma = values["mu_coef"][0, 0], np.exp(values["sigma_coef"][0, 0])
    margin = stats.truncnorm(-mu / sigma, np.inf, mu, sigma)
    below, above = margin.logcdf(rows.y), margin.logsf(rows.y)
    z = np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))
    assert z.max() > 9
    copula = stats.multivariate_normal(cov=dense(correlations, rows)).logpdf(z)
    expected = margin.logpdf(rows.y).sum() + copula - stats.norm.logpdf(z).sum()
    assert_allclose(posterior.likelihood.evaluate(b, ())[0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        *((f"y ~ x + {structure}, sigma ~ w", "gaussian") for structure in STRUCTURES),
        ("y ~ x + (1 + x | g) + (1 | h) + ma(t, gr=g), sigma ~ (1 | g)", "gaussian"),
        ("y ~ s(x, k=5) + rw(t) + cosy(gr=g)", "student"),
        ("y ~ nl(a * exp(k * x)) + ar(t, gr=g), a ~ 1 + (1 | g), k ~ 1", "gaussian"),
        ("y | se(0.3 + w^2, sigma=True) ~ x + unstr(t, gr=g)", "gaussian"),
    ],
)
def test_the_information_is_minus_the_hessian(formula, family, make_series):
    posterior = posterior_of(formula, make_series(), family)
    b, likelihood, wrt = somewhere(posterior)[0], posterior.likelihood, posterior.parameters
    system = posterior.system(wrt)
    gradient, information = likelihood.expand(system, b, average=True, rough=False)
    assert_allclose(gradient[0], differenced(lambda x: likelihood.evaluate(x, ())[0], b), atol=1e-4)

    def whole(caution):
        matrix = information(caution)
        return np.vstack([system.multiply(matrix, x[None]) for x in np.eye(system.size)])

    hessian = differenced(lambda x: likelihood.evaluate(x, wrt)[1], b, 1e-4)
    scale = np.sqrt(np.abs(np.diag(hessian))) + 1
    assert_allclose(
        whole(0.0) / np.outer(scale, scale), -hessian / np.outer(scale, scale), atol=0.02
    )
    assert np.linalg.eigvalsh(whole(1.0)).min() > -1e-6


def test_a_long_series_needs_no_matrix():
    n = 200_000
    y = np.random.default_rng(0).standard_normal(n)
    posterior = posterior_of("y ~ 1 + ar(t)", {"y": y, "t": np.arange(n)})
    b, values, correlations = somewhere(posterior)
    rho, sigma = correlations["ar[1]"], np.exp(values["sigma_coef"][0, 0])
    gaps = y - values["mu_coef"][0, 0]
    steps = stats.norm.logpdf(gaps[1:], rho * gaps[:-1], sigma * np.sqrt(1 - rho**2)).sum()
    expected = stats.norm.logpdf(gaps[0], 0, sigma) + steps
    assert_allclose(posterior.likelihood.evaluate(b, ())[0], expected)
