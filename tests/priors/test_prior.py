"""A prior as data, and every distribution that it may name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg import OptionError, Prior

ON_THE_LINE = [
    ("Normal", {"mu": 1, "sigma": 2}, stats.norm(1, 2)),
    ("Normal", {"tau": 4}, stats.norm(0, 0.5)),
    ("StudentT", {"nu": 3, "mu": 1, "sigma": 2}, stats.t(3, 1, 2)),
    ("Cauchy", {"alpha": 1, "beta": 2}, stats.cauchy(1, 2)),
    ("Laplace", {"mu": 1, "b": 2}, stats.laplace(1, 2)),
    ("Logistic", {"mu": 1, "s": 2}, stats.logistic(1, 2)),
    ("Gumbel", {"mu": 1, "beta": 2}, stats.gumbel_r(1, 2)),
    ("Moyal", {"mu": 1, "sigma": 2}, stats.moyal(1, 2)),
    ("SkewNormal", {"alpha": 3, "mu": 1, "sigma": 2}, stats.skewnorm(3, 1, 2)),
    ("ExGaussian", {"mu": 1, "sigma": 2, "nu": 3}, stats.exponnorm(1.5, 1, 2)),
    ("AsymmetricLaplace", {"kappa": 2, "mu": 1, "b": 2}, stats.laplace_asymmetric(2, 1, 0.5)),
    ("SkewStudentT", {"a": 2, "b": 3, "mu": 1, "sigma": 2}, stats.jf_skew_t(2, 3, 1, 2)),
]
BOUNDED = [
    ("HalfNormal", {"sigma": 2}, stats.halfnorm(0, 2)),
    ("HalfCauchy", {"beta": 2}, stats.halfcauchy(0, 2)),
    ("HalfStudentT", {"nu": 1, "sigma": 2}, stats.halfcauchy(0, 2)),
    ("Exponential", {"lam": 2}, stats.expon(0, 0.5)),
    ("Exponential", {"scale": 2}, stats.expon(0, 2)),
    ("Gamma", {"alpha": 3, "beta": 2}, stats.gamma(3, 0, 0.5)),
    ("Gamma", {"mu": 2, "sigma": 1}, stats.gamma(4, 0, 0.5)),
    ("InverseGamma", {"alpha": 3, "beta": 2}, stats.invgamma(3, 0, 2)),
    ("ChiSquared", {"nu": 3}, stats.chi2(3)),
    ("LogNormal", {"mu": 1, "sigma": 2}, stats.lognorm(2, 0, np.e)),
    ("Weibull", {"alpha": 3, "beta": 2}, stats.weibull_min(3, 0, 2)),
    ("Wald", {"mu": 2, "lam": 4}, stats.invgauss(0.5, 0, 4)),
    ("Rice", {"nu": 1, "sigma": 2}, stats.rice(0.5, 0, 2)),
    ("Pareto", {"alpha": 3, "m": 2}, stats.pareto(3, 0, 2)),
    ("Uniform", {"lower": 1, "upper": 3}, stats.uniform(1, 2)),
    ("Beta", {"alpha": 3, "beta": 2}, stats.beta(3, 2)),
    ("Kumaraswamy", {"a": 3, "b": 1}, stats.beta(3, 1)),
    ("Triangular", {"lower": 1, "c": 2, "upper": 5}, stats.triang(0.25, 1, 4)),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "lower": 3}, stats.truncnorm(1, np.inf, 1, 2)),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "upper": 3}, stats.truncnorm(-np.inf, 1, 1, 2)),
]
DATA = pd.DataFrame({"y": [0.1, 2, 1, 3, 0.5, 4], "x": range(6), "g": list("aabbcc")})


def each(cases):
    return pytest.mark.parametrize(
        ("name", "parameters", "truth"), cases, ids=[c[0] for c in cases]
    )


@each(ON_THE_LINE + BOUNDED)
def test_on_a_scale_it_is_scipys_density_cut_at_zero(name, parameters, truth):
    prior = Prior(name, **parameters)
    assert prior.support() == pytest.approx(truth.support())
    model = distreg.Model("y ~ (1 | g)", DATA, priors={"sd(Intercept | g)": prior})
    shown = model.priors.loc[("mu", "sd(Intercept | g)"), "prior"]
    assert shown.endswith("truncated") == (truth.support()[0] < 0)
    hypers, t = model.posterior.priors.hypers, np.linspace(-2, 2, 7)[:, None]
    sd, density = hypers.evaluate(t)
    slope = (hypers.evaluate(t + 1e-5)[0] - hypers.evaluate(t - 1e-5)[0]) / 2e-5
    assert (sd > 0).all()
    assert np.ptp(density - truth.logpdf(sd) - np.log(slope)) < 1e-6
    assert_allclose(hypers.coordinates(sd), t, atol=1e-9)


@each(ON_THE_LINE)
def test_on_a_coefficient_it_is_scipys_density(log_posterior, name, parameters, truth):
    model = distreg.Model("y ~ 0 + x", DATA, priors={"x": Prior(name, **parameters), "sigma": 1})
    b, t = np.linspace(-5, 5, 7)[:, None], np.zeros((7, 0))
    slope = model.posterior.priors.report(b, t)["mu_coef"]
    expected = truth.logpdf(slope[:, 0]) + stats.norm.logpdf(DATA.y, slope * range(6)).sum(axis=1)
    assert np.ptp(log_posterior(model, b, t) - expected) < 1e-6


@pytest.mark.slow
@each(ON_THE_LINE + BOUNDED)
def test_pymc_can_draw_from_it_on_a_scale(assert_follows, name, parameters, truth):
    model = distreg.Model("y ~ 1", DATA, priors={"sigma": Prior(name, **parameters)})
    if name in ("SkewNormal", "AsymmetricLaplace"):  # PyMC has no cdf by which to cut them
        with pytest.raises(distreg.OptionError, match="cannot cut"):
            model.to_pymc()
        return
    sigma = np.exp(model.prior_predictive(300, seed=1).prior["sigma_coef"].to_numpy()[..., 0])
    assert_follows(sigma, lambda x: 1 - truth.sf(x) / truth.sf(0))
    assert model.to_pymc().logp().ndim == 0


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("normal", {}, "Did you mean 'Normal'"),
        ("Poisson", {"mu": 1}, "Poisson"),
        ("Normal", {"sd": 1}, "no parameter 'sd'.*sigma"),
        ("Normal", {"shape": 2}, "no parameter 'shape'"),
        ("Normal", {"sigma": "1"}, "must be a number"),
        ("Normal", {"sigma": np.nan}, "must be a number"),
        ("Normal", {"sigma": True}, "must be a number"),
        ("Normal", {"sigma": [[1]]}, "must be a number"),
        ("Normal", {"sigma": Prior("HalfNormal", sigma=1)}, "name the scale itself"),
        ("Normal", {"sigma": -1}, "sigma > 0"),
        ("Normal", {"sigma": 0}, "sigma > 0"),
        ("Normal", {"sigma": np.inf}, "sigma"),
        ("Normal", {"mu": np.inf}, "mu"),
        ("Normal", {"sigma": 1, "tau": 1}, "tau"),
        ("Normal", {"sigma": [1, 2]}, "2 values of sigma"),
        ("Gamma", {"alpha": 2}, "incomplete"),
        ("Cauchy", {}, "incomplete"),
        ("Uniform", {"lower": 2, "upper": 1}, "lower"),
        ("LKJ", {"eta": 2}, "correlations of a group term only"),
    ],
    ids=str,
)
def test_an_invalid_prior_is_refused_before_fitting(name, parameters, message):
    with pytest.raises(OptionError, match=message):
        distreg.Model("y ~ x", DATA, priors={"x": Prior(name, **parameters)})


def test_priors_are_values():
    prior = Prior("Normal", mu=0, sigma=np.array([1, 2]))
    assert {prior} == {Prior("Normal", sigma=(1.0, 2.0), mu=0.0)}
    assert prior != Prior("Normal", mu=0, sigma=1)
    assert repr(prior) == "Normal(mu=0, sigma=[1.0, 2.0])"
