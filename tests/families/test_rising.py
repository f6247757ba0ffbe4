"""The table of rising factorials, by which counts share the work of one dispersion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from distreg.families.numerics.stable import log_rising, log_rising_slope


@pytest.mark.parametrize("most", [0, 1, 2, 90])
def test_against_log_gammas(most):
    a, k = np.geomspace(1e-6, 500, 9)[:, None], np.arange(100.0) % (most + 1)
    expected = special.gammaln(a + k) - special.gammaln(a) - k * np.log(a)
    assert_allclose(log_rising.function(a, k), expected, rtol=1e-11, atol=1e-11)
    slope = special.psi(a + k) - special.psi(a) - k / a
    assert_allclose(log_rising_slope(a, k), slope, rtol=1e-9, atol=1e-9)


def test_a_huge_dispersion_keeps_its_digits():
    a, k = np.array([[1e15]]), np.arange(100.0)
    assert_allclose(log_rising.function(a, k)[0], k * (k - 1) / 2e15, rtol=1e-12)
