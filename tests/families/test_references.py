"""Each family against an independent source: SciPy, R's figures or a closed form."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from distreg.families import NAMES, family

FIGURES = json.loads((Path(__file__).parent / "figures.json").read_text())


def skew_normal(mu, sigma, alpha):
    scale = sigma / stats.skewnorm(alpha).std()
    return stats.skewnorm(alpha, mu - scale * stats.skewnorm(alpha).mean(), scale)


SCIPY = {
    "gaussian": lambda mu, sigma: stats.norm(mu, sigma),
    "student": lambda mu, sigma, nu: stats.t(nu, mu, sigma),
    "logistic": lambda mu, sigma: stats.logistic(mu, sigma),
    "skew_normal": skew_normal,
    "exgaussian": lambda mu, sigma, beta: stats.exponnorm(beta / sigma, mu - beta, sigma),
    "asymmetric_laplace": lambda mu, sigma: stats.laplace(mu, 2 * sigma),
    "gumbel": lambda mu, sigma: stats.gumbel_r(mu, sigma),
    "gev": lambda mu, sigma, xi: stats.genextreme(-xi, mu, sigma),
    "generalized_pareto": lambda sigma, xi: stats.genpareto(xi, 0, sigma),
    "gamma": lambda mu, shape: stats.gamma(shape, 0, mu / shape),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    "exponential": lambda mu: stats.expon(0, mu),
    "weibull": lambda mu, shape: stats.weibull_min(shape, 0, mu),
    "loglogistic": lambda mu, shape: stats.fisk(shape, 0, mu),
    "inverse_gaussian": lambda mu, shape: stats.invgauss(mu / shape, 0, shape),
    "generalized_gamma": lambda mu, sigma, nu: stats.gengamma(
        nu**-2.0, nu / sigma, 0, np.exp(mu) * (nu**2) ** (sigma / nu)
    ),
    "gompertz": lambda mu, shape: stats.gompertz(mu / shape, 0, 1 / shape),
    "shifted_lognormal": lambda mu, sigma, ndt: stats.lognorm(sigma, ndt, np.exp(mu)),
    "frechet": lambda mu, nu: stats.invweibull(nu, 0, mu / stats.invweibull(nu).mean()),
    "power_exponential": lambda mu, sigma, nu: stats.gennorm(
        nu, mu, sigma / stats.gennorm(nu).std()
    ),
    "geometric": lambda mu: stats.geom(1 / (1 + mu), -1),
    "negative_binomial_1": lambda mu, phi: stats.nbinom(mu / phi, 1 / (1 + phi)),
    "beta": lambda mu, phi: stats.beta(mu * phi, (1 - mu) * phi),
    "bernoulli": lambda mu: stats.bernoulli(mu),
    "binomial": lambda mu, trials: stats.binom(trials, mu),
    "beta_binomial": lambda mu, phi, trials: stats.betabinom(trials, mu * phi, (1 - mu) * phi),
    "poisson": lambda mu: stats.poisson(mu),
    "negative_binomial": lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
}
UNUSUAL = [
    ("student", {"nu": 2500}),
    ("skew_normal", {"alpha": -12}),
    ("skew_normal", {"alpha": 0}),
    ("exgaussian", {"beta": 0.005}),
    ("exgaussian", {"sigma": 0.01}),
    ("gev", {"xi": -0.4}),
    ("gev", {"xi": 0}),
    ("gev", {"xi": 1e-9}),
    ("generalized_pareto", {"xi": -0.4}),
    ("generalized_pareto", {"xi": 0}),
    ("gamma", {"shape": 0.2}),
    ("gamma", {"shape": 3000}),
    ("inverse_gaussian", {"shape": 0.1}),
    *(("generalized_gamma", {"nu": nu}) for nu in (-1.2, -0.2, 0.019, -0.019, 3)),
    ("gompertz", {"mu": 1e-4, "shape": 0.085}),
    ("gompertz", {"shape": 1e-3}),
    ("frechet", {"nu": 1.05}),
    ("frechet", {"nu": 200}),
    ("geometric", {"mu": 1e-3}),
    ("geometric", {"mu": 1e5}),
    ("negative_binomial_1", {"phi": 1e-3}),
    ("negative_binomial_1", {"phi": 300}),
    ("beta", {"phi": 2000}),
    ("beta_binomial", {"phi": 0.5}),
    ("beta_binomial", {"phi": 5000, "trials": 700}),
    ("poisson", {"mu": 0.01}),
    ("poisson", {"mu": 1e5}),
    ("negative_binomial", {"mu": 400, "alpha": 0.3}),
    ("negative_binomial", {"alpha": 5000}),
]


def test_every_family_has_a_reference():
    below = {"von_mises", "hurdle_lognormal", "cumulative", "categorical"}
    below.add("cox")  # in test_cox.py
    below |= {"sratio", "cratio", "acat", "multinomial", "dirichlet"}  # in files of their own
    below |= {"com_poisson", "ordered_beta", "zero_inflated_tweedie"}
    assert set(NAMES) == set(SCIPY) | {figure["family"] for figure in FIGURES} | below
    assert len(NAMES) == 60


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in SCIPY), *UNUSUAL])
def test_scipy(name, changes, make_case):
    case = make_case(name, **changes)
    theirs = SCIPY[name](**case.values)
    q = np.array([1e-6, 0.02, 0.31, 0.5, 0.9, 1 - 1e-6])
    y = theirs.ppf(q)
    density = theirs.logpmf if case.family.discrete else theirs.logpdf
    assert_allclose(case.logpdf(y), density(y), rtol=1e-8, atol=1e-9)
    assert_allclose(case.cdf(y), theirs.cdf(y), rtol=1e-6)
    assert_allclose(np.exp(case.logsf(y)), theirs.sf(y), rtol=1e-6, atol=1e-11)
    assert_allclose(case.quantile(q), y, rtol=1e-6, atol=1e-9)
    assert_allclose(case.mean(), theirs.mean(), rtol=1e-6)


@pytest.mark.parametrize("figure", FIGURES, ids=lambda figure: figure["family"])
def test_r(figure):
    ours = family(figure["family"])
    for method in {"logpdf", "cdf"} & set(figure):
        values = getattr(ours, method)(figure["y"], **figure["parameters"])
        assert_allclose(values, figure[method], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("mu", "kappa"), [(0.7, 3), (-3, 0.2), (3.1, 30), (7.0, 2), (0, 5000)])
def test_von_mises(mu, kappa):
    ours, theirs = family("von_mises"), stats.vonmises(kappa, mu)
    y = np.array([-3.1, -1, -0.02, 0.01, 2, 3.1])
    assert_allclose(ours.logpdf(y, mu=mu, kappa=kappa), theirs.logpdf(y))
    cdf = [integrate.quad(theirs.pdf, -np.pi, x, points=[min(x, -0.1)], epsabs=1e-12)[0] for x in y]
    assert_allclose(ours.cdf(y, mu=mu, kappa=kappa), cdf, atol=1e-9)


def test_hurdle_lognormal(make_case):
    case, base = make_case("hurdle_lognormal"), stats.lognorm(0.6, 0, np.exp(0.5))
    assert_allclose(np.exp(case.logpdf([0, 2])), [0.3, 0.7 * base.pdf(2)])
    assert_allclose(case.cdf([-1, 0, 2]), [0, 0.3, 0.3 + 0.7 * base.cdf(2)])


def test_zero_inflated_tweedie(make_case):
    case, base, y = make_case("zero_inflated_tweedie"), make_case("tweedie", mu=5, phi=1), [0, 2]
    assert_allclose(np.exp(case.logpdf(y)), [0.25, 0] + 0.75 * np.exp(base.logpdf(y)))
    assert_allclose(case.cdf(y), 0.25 + 0.75 * base.cdf(y))


@pytest.mark.parametrize("second", [{"gap": 3}, {"cut2": 1}])
def test_ordered_beta(second):
    ours, values = family("ordered_beta"), {"mu": 0.3, "phi": 5, "cut1": -2} | second
    zero, most = special.expit(np.array([-2, 1]) - special.logit(0.3))
    inside = (most - zero) * stats.beta(1.5, 3.5).pdf(0.4)
    assert_allclose(np.exp(ours.logpdf([0, 0.4, 1], **values)), [zero, inside, 1 - most])
    assert_allclose(ours.mean(**values), (most - zero) * 0.3 + 1 - most)
    assert ours.derived(cut1=-2, gap=3) == {"cut2": 1}


@pytest.mark.parametrize("mu", [1e-4, 0.4, 3, 5.5, 45, 2500])
@pytest.mark.parametrize("phi", [0.02, 0.3, 1, 2.5, 40, 1e4])
def test_com_poisson_against_the_whole_series(mu, phi):
    k = np.arange(40 * mu + 60).round()
    logs = lambda rate: special.log_softmax(k * rate - special.gammaln(k + 1) / phi)  # noqa: E731
    rate = optimize.brentq(lambda x: np.exp(logs(x)) @ k - mu, -20, 500, xtol=1e-14)
    check_counts(family("com_poisson"), logs(rate), mu=mu, phi=phi)


@pytest.mark.parametrize("mu", [0.05, 2, 12, 70, 3000])
@pytest.mark.parametrize("phi", [0.1, 0.5, 0.97, 1, 9, 400])
def test_generalized_poisson_against_the_whole_series(mu, phi):
    k, theta, lam = np.arange(2 * mu + 150 * phi + 60).round(), mu / phi**0.5, 1 - phi**-0.5
    k = k[(theta + lam * k > 0) | (k < 2)]
    logs = special.xlogy(k - 1, np.abs(theta + lam * k)) - lam * k - special.gammaln(k + 1)
    check_counts(family("generalized_poisson"), special.log_softmax(logs), mu=mu, phi=phi)


def test_com_poisson_for_many_rows_is_that_of_each():
    ours, mu = family("com_poisson"), np.geomspace([0.02, 3, 1e-6], [30, 900, 1e4], 200).T
    phi, y = np.array([0.05, 0.5, 2, 300])[:, None, None], np.round(1.2 * mu)
    each = ours.logpdf(y, mu=mu, phi=phi + 0 * mu)
    assert_allclose(ours.logpdf(y, mu=mu, phi=phi), each, rtol=1e-9, atol=1e-9)


def check_counts(ours, logs, **values):
    """Hold a family against the log probabilities of all counts that matter."""
    below, above = np.logaddexp.accumulate(logs), np.logaddexp.accumulate(logs[::-1])[-2::-1]
    q = np.array([1e-30, 1e-9, 0.01, 0.4, 0.9, 0.9999, 1 - 1e-8])
    y = np.searchsorted(below, np.log(q))
    assert_allclose(ours.logpdf(y, **values), logs[y], rtol=1e-9, atol=1e-8)
    assert_allclose(ours.logcdf(y, **values), below[y], rtol=1e-9, atol=1e-8)
    assert_allclose(ours.logsf(y, **values), np.append(above, -np.inf)[y], atol=1e-7)
    assert_allclose(ours.quantile(q[:-1], **values), y[:-1])
    assert_allclose(ours.mean(**values), np.exp(logs) @ np.arange(len(logs)), rtol=1e-9)


def test_asymmetric_laplace_has_its_quantile_at_mu():
    ours = family("asymmetric_laplace", quantile=0.9)
    theirs = stats.laplace_asymmetric(3, 1, 2 / 0.3)
    y = np.array([-30, 0, 1, 4])
    assert_allclose(ours.logpdf(y, mu=1, sigma=2), theirs.logpdf(y))
    assert_allclose(ours.cdf(y, mu=1, sigma=2), theirs.cdf(y))
    assert_allclose(ours.quantile([0.2, 0.9, 0.99], mu=1, sigma=2), theirs.ppf([0.2, 0.9, 0.99]))
    assert_allclose(ours.mean(mu=1, sigma=2), theirs.mean())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit"])
def test_cumulative(link):
    cdf = {
        "logit": stats.logistic,
        "probit": stats.norm,
        "cloglog": stats.gumbel_l,
        "loglog": stats.gumbel_r,
        "cauchit": stats.cauchy,
    }[link].cdf
    ours, mu, thresholds = family("cumulative", link=link), np.array([-1.0, 0.6]), [-1, 0.5, 2]
    expected = np.diff(cdf(np.subtract(thresholds, mu[:, None])), prepend=0, append=1)
    gaps = {"threshold1": -1, "gap2": 1.5, "gap3": 1.5}
    for spelling in (
        {"thresholds": thresholds},
        gaps,
        {"threshold1": -1} | ours.bind("abcd").derived(**gaps),
    ):
        assert_allclose(ours.probabilities(mu=mu, **spelling), expected, atol=1e-15)


def test_categorical():
    ours, odds = family("categorical"), np.array([[0.4, -1.0], [30, 2]])
    expected = special.softmax(np.pad(odds, ((0, 0), (1, 0))), axis=1)
    named = {"mu[b]": odds[:, 0], "mu[c]": odds[:, 1]}
    for chosen in (ours, ours.bind("abc")):
        assert_allclose(chosen.probabilities(mu=odds), expected)
        assert_allclose(chosen.probabilities(**named), expected)


def test_limits_of_huge_shapes():
    y = np.array([0, 1, 7, 30])
    poisson, normal = stats.poisson(6), stats.norm(1, 9)
    for huge in (1e12, 1e200):
        assert_allclose(family("negative_binomial").logpdf(y, mu=6, alpha=huge), poisson.logpmf(y))
        assert_allclose(family("student").logpdf(y, mu=1, sigma=9, nu=huge), normal.logpdf(y))
        assert_allclose(family("student").cdf(y, mu=1, sigma=9, nu=huge), normal.cdf(y))
        binomial = family("beta_binomial").logpdf(y, mu=0.2, phi=huge, trials=30)
        assert_allclose(binomial, stats.binom(30, 0.2).logpmf(y))
    assert_allclose(family("negative_binomial").cdf(y, mu=6, alpha=1e12), poisson.cdf(y))
    assert_allclose(family("exgaussian").logpdf(y, mu=1, sigma=9, beta=1e-9), normal.logpdf(y))


def test_students_cdf_for_many_rows_is_scipys():
    nu = np.array([0.5, 1, 2.5, 7, 30, 100, 199, 5000])[:, None]
    z = np.sinh(np.linspace(-4, 4, 600))
    ours = family("student").logcdf(z, mu=0, sigma=1, nu=nu)
    assert_allclose(ours, stats.t.logcdf(z, nu), rtol=1e-10, atol=1e-11)


def test_probabilities_that_round_to_the_ends():
    assert family("bernoulli").logpdf([0, 1], mu=1.0).tolist() == [-np.inf, 0]
    assert family("binomial").cdf([0, 2], mu=0.0, trials=3).tolist() == [1, 1]
    assert family("poisson").logpdf([0, 1], mu=0.0).tolist() == [0, -np.inf]
    assert family("poisson").cdf(0, mu=0.0) == 1
    assert_allclose(family("zero_inflated_poisson").logpdf([0, 1], mu=1, zi=0.0), -1)
