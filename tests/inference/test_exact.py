"""Posteriors that are known in closed form, or by quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from distreg import Prior

ENGINES = ["mcmc", "laplace", "nuts"]


def marginal_cdf(grid, log_density, axis):
    """Return the cdf along one axis of a log density on an even grid."""
    others = tuple(set(range(log_density.ndim)) - {axis})
    mass = np.exp(log_density - log_density.max()).sum(axis=others)
    return lambda x: np.interp(x, grid, (np.cumsum(mass) - mass / 2) / mass.sum())


@pytest.mark.parametrize("method", ENGINES)
def test_a_gaussian_model_with_known_scales(trusted, make_rows, assert_follows, method):
    data = make_rows(40).assign(x=lambda d: 20 + 3 * d.x)
    mean, sd = np.array([2, 0.1, 0, 1]), np.array([1, 0.05, 0.2, 0.4])
    priors = {
        "Intercept": Prior("Normal", mu=mean[0], sigma=sd[0]),
        "x": Prior("Normal", mu=mean[1], sigma=sd[1]),
        "f": Prior("Normal", mu=mean[2:], sigma=sd[2:]),
        "sd(Intercept | h)": 0.3,
        "sigma": 0.8,
    }
    fit = trusted(
        "y | weights(e, type='frequency') ~ x + f + offset(w) + (1 | h)",
        data,
        priors=priors,
        method=method,
    )
    assert fit.method == method
    x = np.c_[np.ones(40), data.x, data.f == "b", data.f == "c", pd.get_dummies(data.h)]
    prior, weighted = np.r_[sd, [0.3] * 6] ** -2, x.T * data.e.to_numpy() / 0.8**2
    covariance = np.linalg.inv(weighted @ x + np.diag(prior))
    centre = covariance @ (weighted @ (data.y - data.w) + prior * np.r_[mean, np.zeros(6)])
    values = fit.draws.values
    draws = np.concatenate([values["mu_coef"], values["mu_(1 | h)"][..., 0]], axis=2)
    z = (draws - centre) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    for j in range(10):
        assert_follows(z[:, :, j], stats.norm.cdf)
    assert_follows((z**2).sum(axis=2), stats.chi2(10).cdf)


def test_a_gamma_prior_on_a_rate(trusted, draws_of, assert_follows):
    data = pd.DataFrame({"y": [0, 1, 0, 0, 2]})
    fit = trusted("y ~ 1", data, "poisson", priors={"mu": Prior("Gamma", alpha=0.5, beta=2)})
    assert_follows(np.exp(draws_of(fit, "mu", "Intercept")), stats.gamma(3.5, scale=1 / 7).cdf)


def test_a_beta_prior_on_a_probability(trusted, draws_of, assert_follows):
    data = pd.DataFrame({"y": [0, 0, 0], "n": [3, 4, 1]})
    priors = {"mu": Prior("Beta", alpha=1, beta=2)}
    fit = trusted("y | trials(n) ~ 1", data, "binomial", priors=priors)
    assert fit.method == "mcmc"
    assert_follows(expit(draws_of(fit, "mu", "Intercept")), stats.beta(1, 10).cdf)


def test_six_rows_with_an_unknown_sigma(trusted, draws_of, assert_follows):
    y = np.array([0.3, 1.9, -0.4, 0.8, 5.0, 1.1])
    priors = {"Intercept": Prior("Cauchy", alpha=0, beta=2), "sigma": Prior("HalfNormal", sigma=2)}
    fit = trusted("y ~ 1", pd.DataFrame({"y": y}), "student", priors=priors | {"nu": 3})
    mu, sigma = np.linspace(-6, 8, 400), np.linspace(0.01, 9, 400)
    density = stats.t.logpdf(y[:, None, None], 3, mu[:, None], sigma).sum(axis=0)
    density += stats.cauchy.logpdf(mu[:, None], 0, 2) + stats.halfnorm.logpdf(sigma, 0, 2)
    assert_follows(draws_of(fit, "mu", "Intercept"), marginal_cdf(mu, density, 0))
    assert_follows(np.exp(draws_of(fit, "sigma", "Intercept")), marginal_cdf(sigma, density, 1))


def test_a_separated_logistic_regression(trusted, draws_of, assert_follows):
    x = np.array([1.0, 2, 3, 4, 5, 7, 8])
    priors = {"Intercept": Prior("Normal", mu=0, sigma=5), "x": Prior("Laplace", mu=0, b=1)}
    fit = trusted("y ~ x", pd.DataFrame({"x": x, "y": x > 4}), "bernoulli", priors=priors)
    a, b = np.linspace(-28, 12, 400), np.linspace(-2, 8, 400)
    eta = np.sign(x - 4.5)[:, None, None] * (a[:, None] + b * x[:, None, None])
    density = np.log(expit(eta)).sum(axis=0) + stats.norm.logpdf(a[:, None], 0, 5) - np.abs(b)
    assert_follows(draws_of(fit, "mu", "Intercept"), marginal_cdf(a, density, 0))
    assert_follows(draws_of(fit, "mu", "x"), marginal_cdf(b, density, 1))


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_the_funnel_of_the_eight_schools(trusted, draws_of, assert_follows, method):
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    se = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    priors = {
        "Intercept": Prior("Normal", mu=0, sigma=5),
        "sd(Intercept | school)": Prior("HalfCauchy", beta=5),
    }
    data = pd.DataFrame({"y": y, "se": se, "school": range(8)})
    formula = "y ~ (1 | school), sigma ~ 0 + offset(log(se))"
    fit = trusted(formula, data, priors=priors, method=method)
    mu, tau = np.linspace(-15, 25, 300), np.arange(0.02, 60, 0.04)
    density = stats.norm.logpdf(y[:, None, None], mu[:, None], np.hypot(se[:, None, None], tau))
    density = density.sum(axis=0) + stats.norm.logpdf(mu[:, None], 0, 5) - np.log(25 + tau**2)
    assert_follows(draws_of(fit, "mu", "Intercept"), marginal_cdf(mu, density, 0))
    # Laplace reuses a few hundred draws of each scale.
    slack = 0.04 * (method == "laplace")
    scale = draws_of(fit, "mu", "sd(Intercept | school)")
    assert_follows(scale, marginal_cdf(tau, density, 1), slack)


def test_group_effects_in_counts(trusted, draws_of, assert_follows):
    y = np.array([[0, 0], [1, 0], [4, 7], [2, 1]])
    data = pd.DataFrame({"y": y.ravel(), "g": np.repeat(list("abcd"), 2)})
    priors = {"Intercept": 0.2, "sd(Intercept | g)": Prior("Exponential", lam=1)}
    fit = trusted("y ~ (1 | g)", data, "poisson", priors=priors)
    sd, z = np.arange(0.01, 10, 0.02), np.linspace(-6, 6, 600)
    rows = stats.poisson.pmf(y[:, :, None, None], np.exp(0.2 + sd[:, None] * z))
    density = np.log(rows.prod(axis=1) @ stats.norm.pdf(z)).sum(axis=0) - sd
    assert_follows(draws_of(fit, "mu", "sd(Intercept | g)"), marginal_cdf(sd, density, 0))


@pytest.mark.slow
def test_bounded_priors_under_nuts(trusted, make_rows, draws_of, assert_follows):
    data = make_rows(12).assign(y=lambda d: d.y - d.signal - 0.2 * d.x)
    priors = {"x": Prior("HalfNormal", sigma=0.5), "sigma": Prior("Uniform", lower=0.1, upper=0.6)}
    fit = trusted("y ~ 0 + x", data, priors=priors, method="mcmc")
    assert fit.method == "nuts"
    b, sigma = np.arange(0.001, 2, 0.002), np.arange(0.1005, 0.6, 0.001)
    x, y = (data[name].to_numpy()[:, None, None] for name in "xy")
    density = stats.norm.logpdf(y, x * b[:, None], sigma).sum(axis=0) - 2 * b[:, None] ** 2
    assert_follows(draws_of(fit, "mu", "x"), marginal_cdf(b, density, 0))
    assert_follows(np.exp(draws_of(fit, "sigma", "Intercept")), marginal_cdf(sigma, density, 1))
