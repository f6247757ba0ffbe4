"""Tweedie's series, at the extreme parameters that a sampler may try."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from distreg.families import Response, family
from distreg.families.numerics import quadrature

TWEEDIE = family("tweedie")


@pytest.mark.parametrize("gap", [1e-7, 1e-10, 1e-13, 3e-16])
@pytest.mark.parametrize("phi", [1e-5, 0.3, 20])
def test_it_becomes_gamma_as_the_power_nears_two(phi, gap):
    gamma = stats.gamma(1 / phi, scale=2 * phi)
    y, values = gamma.ppf([0.2, 0.5, 0.999]), {"mu": 2, "phi": phi, "power": 2 - gap}
    # The two differ by about the gap times log(y / mu)^2.
    assert_allclose(TWEEDIE.logpdf(y, **values), gamma.logpdf(y), atol=1e-7 + 100 * gap)
    assert_allclose(TWEEDIE.cdf(y, **values), gamma.cdf(y), atol=3e-6)


@pytest.mark.parametrize("peak", [1e3, 0.99e7, 1.01e7, 1e9])
def test_density_against_bessel_function(peak):
    """At a power of 1.5 the amounts are exponential, and the series is that of I_1."""
    phi = 2 / peak
    y = 1 + np.sqrt(phi) * np.array([-5, 0, 0.5, 5])
    log_bessel = np.log(special.i1e(4 * np.sqrt(y) / phi))
    expected = np.log(2 / phi / np.sqrt(y)) + log_bessel - 2 / phi * (np.sqrt(y) - 1) ** 2
    assert_allclose(TWEEDIE.logpdf(y, mu=1, phi=phi, power=1.5), expected, atol=2e-7, rtol=0)


@pytest.mark.parametrize("peak", [1e8, 1.1e9])
def test_cdf_against_edgeworth_expansion(peak):
    power, z = 1.1, np.array([-2, 0, 1.5])
    sd = (peak * (2 - power)) ** -0.5
    expected = stats.norm.cdf(z) - power * sd / 6 * (z**2 - 1) * stats.norm.pdf(z)
    assert_allclose(TWEEDIE.cdf(1 + sd * z, mu=1, phi=sd**2, power=power), expected, atol=3e-6)


@pytest.mark.parametrize(("log_phi", "logit_power"), [(-18, 0.5), (-2, 17), (-9, 12)])
def test_gradient_where_the_peak_is_far(log_phi, logit_power):
    kernel = TWEEDIE.kernel(Response(np.exp(np.exp(log_phi / 2) * np.array([-1.0, 0.3, 2]))))
    eta = np.array([0.0, log_phi, logit_power])[:, None, None]
    _, slopes = kernel.gradient(eta, (0, 1, 2))
    for slope, step in zip(slopes, 1e-5 * np.eye(3)[..., None, None], strict=True):
        difference = kernel.log_density(eta + step) - kernel.log_density(eta - step)
        assert_allclose(slope, difference / 2e-5, rtol=1e-5, atol=1e-5)


def test_the_terms_of_the_density_are_few(monkeypatch):
    counts, total = [], quadrature.total
    monkeypatch.setattr(quadrature, "total", lambda *x: counts.append(len(x[0])) or total(*x))
    sizes, logits = 10.0 ** np.array([-40, -14, -6, -2, 0, 3, 40]), [-30, -8, 0, 3, 15, 36]
    y, phi, logit = np.array([*itertools.product(np.pi * sizes, sizes, logits)]).T
    logs = TWEEDIE.logpdf(y, mu=2, phi=phi, power=1 + special.expit(logit))
    assert sum(counts) < 150
    # Nor is rounding ever taken for a peak: none of these y is near enough to the mean for one.
    assert (logs + np.log(y) < 1).all()
