"""What is interpolated for many rows at once is within its stated error of the exact value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from distreg.families import Response, family
from distreg.families.numerics.interpolation import Piecewise, Tiled

STUDENT = family("student")


def wide_range(count):
    rng = np.random.default_rng(0)
    nu = np.exp(rng.uniform(-2, 9, count))
    return rng.choice([-1, 1], count) * np.exp(rng.uniform(-6, 3.4, count)), nu


def test_student_against_scipy():
    z, nu = wide_range(20_000)
    values = {"mu": 0, "sigma": 1, "nu": nu}
    assert_allclose(STUDENT.cdf(-np.abs(z), **values), stats.t.cdf(-np.abs(z), nu), rtol=1e-10)
    assert_allclose(STUDENT.cdf(z, **values), stats.t.cdf(z, nu), rtol=1e-10)
    assert_allclose(STUDENT.logpdf(z, **values), stats.t.logpdf(z, nu), atol=1e-10, rtol=0)


def test_student_quantiles_against_scipy():
    rng = np.random.default_rng(0)
    q, nu = special.ndtr(rng.normal(0, 2, 30_000)), np.exp(rng.normal(2, 1.5, 30_000))
    q[:6] = 0, 1, 0.5, 0.5 + 1e-9, 1e-100, np.nan
    found = STUDENT.quantile(q, mu=0, sigma=1, nu=nu)
    assert_allclose(found, stats.t.ppf(q, nu), rtol=1e-10, atol=1e-12)


def test_student_at_the_ends_is_the_same_for_many_rows_as_for_few():
    z = np.array([0, 1e-200, 3, 50, 1e5, 1e100, 1e200, np.inf, np.nan])
    values = {"mu": 0, "sigma": 1, "nu": np.array([[1e-3], [1], [30], [1e6], [1e40], [np.nan]])}
    for method in (STUDENT.logpdf, STUDENT.logcdf, STUDENT.logsf):
        many = method(np.tile(z, 100), **values | {"nu": np.repeat(values["nu"], 900, axis=1)})
        assert_allclose(many[:, : len(z)], method(z, **values), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("censored", [False, True])
def test_student_gradient_in_nu(censored):
    z, nu = wide_range(3000)
    kernel = STUDENT.kernel(Response(z, censoring=np.full(len(z), 1.0 * censored)))
    _, (slope,) = kernel.gradient([np.zeros((1, 1)), np.zeros((1, 1)), np.log(nu)[None]], (2,))
    exact = stats.t.logsf if censored else stats.t.logpdf
    expected = (exact(z, nu * np.exp(1e-4)) - exact(z, nu * np.exp(-1e-4))) / 2e-4
    assert_allclose(slope[0], expected, rtol=1e-7, atol=3e-7)


def test_a_cell_with_a_kink_is_evaluated_exactly():
    counts = []

    def function(x, y):
        counts.append(len(x))
        return np.sin(x) * np.abs(y - 0.3)

    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 20_000))
    x[:3] = np.nan, 1e300, -1e9
    found = Piecewise(function, [1, 1], [12, 12], 1e-9)(x, y)
    assert sum(counts) < len(x) / 2
    assert_allclose(found, function(x, y), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("sigma", "nu", "tau", "error"),
    [
        (0.12, -1.5, 8, 1e-7),
        (0.1, -0.5, 3, 1e-7),
        (0.02, 5, 20, 1e-7),
        (0.6, 0.2, 50, 1e-7),
        # Tails heavier than Cauchy's strain the quadrature itself.
        (0.1, -0.5, 0.5, 1e-5),
    ],
)
def test_box_cox_t_mean_against_adaptive_quadrature(sigma, nu, tau, error):
    def moment(k):
        def integrand(log_y):
            z = special.powm1(np.exp(log_y), nu) / (nu * sigma)
            return stats.t.pdf(z, tau) * np.exp((k + nu) * log_y)

        edges = np.array([-40, -1, 0, 1, np.log(100) + 5 * sigma])
        return integrate.tanhsinh(integrand, edges[:-1], edges[1:], rtol=1e-11).integral.sum()

    means = family("bct").mean(mu=1, sigma=np.full(1000, sigma), nu=nu, tau=tau)
    assert_allclose(means, moment(1) / moment(0), rtol=error)


@pytest.mark.parametrize(("name", "tau"), [("bccg", None), ("bct", 12.0), ("bcpe", 1.7)])
def test_a_box_cox_mean_does_not_depend_on_the_other_rows(name, tau):
    noise = np.random.default_rng(0).normal(size=(3, 10_000))
    values = {"sigma": 0.12 * np.exp(0.1 * noise[0]), "nu": 0.8 * noise[1] - 1}
    values |= {"tau": tau * np.exp(0.2 * noise[2])} if tau else {}
    together = family(name).mean(mu=1, **values)
    # So few are never interpolated.
    for rows in np.arange(800).reshape(-1, 80):
        apart = family(name).mean(mu=1, **{key: x[rows] for key, x in values.items()})
        assert_allclose(together[rows], apart, rtol=1e-7)
        assert (together[rows] != apart).mean() > 0.5


def test_tiles_match_a_smooth_function_up_to_the_edges_and_no_further():
    def function(x, y):
        return np.exp(x + y) * np.sin(2 * x)

    x = np.linspace(-1, 1, 289)
    assert_allclose(Tiled(function)(x[:, None], x), function(x[:, None], x), atol=1e-10, rtol=0)
    off = np.array([1 + 1e-9, -1e300, np.inf, np.nan])
    assert np.isnan([Tiled(function)(off, np.zeros(4)), Tiled(function)(np.zeros(4), off)]).all()


@pytest.mark.parametrize("order", ["C", "F"])
def test_box_cox_t_kernel_against_scipy(order):
    def exact(log_mu, log_sigma, nu, log_tau):
        sigma, tau, ratio = np.exp(log_sigma), np.exp(log_tau), y / np.exp(log_mu)
        density = stats.t.logpdf(special.powm1(ratio, nu) / (nu * sigma), tau)
        kept = stats.t.logcdf(1 / (sigma * np.abs(nu)), tau)
        return density + nu * np.log(ratio) - np.log(y * sigma) - kept

    rng = np.random.default_rng(0)
    y = rng.lognormal(0, 0.3, 3000)
    eta = rng.uniform([-0.3, -3, -3, -1], [0.3, 1, 3, 5], (2, 3000, 4)).transpose(2, 0, 1)
    # With tau below 1 the density has a cusp at nu = 0, where differences would be no guide.
    eta[2] += 0.05 * np.sign(eta[2])
    kernel = family("bct").kernel(Response(y))
    value, slopes = kernel.gradient([np.array(x, order=order) for x in eta], (0, 1, 2, 3))
    assert_allclose(value, exact(*eta), atol=1e-10, rtol=0)
    for slope, step in zip(slopes, 1e-5 * np.eye(4)[..., None, None], strict=True):
        expected = (exact(*eta + step) - exact(*eta - step)) / 2e-5
        assert_allclose(slope, expected, rtol=1e-6, atol=1e-6)
