"""The Cox family's formulas, against SciPy's splines and plain quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.interpolate import BSpline

from distreg.families import Response, RowKernel, family
from distreg.families.distributions.cox import waves

KNOTS, SHIFT, RATE = [0.5, 1.0, 1.7, 3.0, 8.0], 1e-3, 1.5
THETA = np.array([0.5, -0.6, 0.3, 0.2, -0.1])
VALUES = {f"baseline[{j}]": x for j, x in enumerate(THETA, 1)}


def cox(power, knots=KNOTS, shift=SHIFT):
    return family("cox", _learnt={"knots": knots, "power": power, "shift": shift, "rate": RATE})


def hazard_by_hand(power):
    def u(t):
        return ((t + SHIFT) ** power - SHIFT**power) / (8 + SHIFT) ** power

    weights, knots = np.exp(waves(6)[0] @ THETA), u(np.array(KNOTS))
    spline = BSpline(np.pad(knots, 3, mode="edge"), [*weights, weights[-1]], 3)

    def hazard(t):
        t = min(t, 8)
        slope = power * (t + SHIFT) ** (power - 1) / (8 + SHIFT) ** power
        return RATE * slope * spline(max(u(t), knots[0]))

    return hazard


@pytest.mark.parametrize("power", [0.3, 1.0, 2.5])
def test_the_hazard_is_the_spline_and_survival_its_integral(power):
    ours, hazard = cox(power), hazard_by_hand(power)
    t = np.array([0, 0.2, 0.5, 0.9, 2.4, 7.0, 8.0, 11.0])
    logsf = ours.logsf(t, mu=0.7, **VALUES)
    areas = [quad(hazard, 0, x, points=[0.01, *KNOTS], limit=200)[0] if x else 0 for x in t]
    assert_allclose(logsf, -0.7 * np.array(areas), rtol=1e-7)
    assert_allclose(np.exp(ours.logpdf(t, mu=0.7, **VALUES) - logsf), [0.7 * hazard(x) for x in t])
    assert_allclose(ours.quantile(-np.expm1(logsf), mu=0.7, **VALUES), t, rtol=1e-9)


def test_equal_weights_are_a_weibull_distribution():
    t, theirs = np.array([0.1, 1.0, 6.0]), stats.weibull_min(1.7, scale=8 / (2 * RATE) ** (1 / 1.7))
    assert_allclose(cox(1.7, shift=1e-12).logpdf(t, mu=2.0), theirs.logpdf(t))


@pytest.mark.parametrize("power", [0.3, 1.2, 4.0])
@pytest.mark.parametrize("entry", [0.0, 1.3, 9.0])
def test_the_mean_is_the_area_under_survival_however_high_the_risk(power, entry):
    ours, mu = cox(power), np.array([0.05, 1.0, 12.0, 400.0])
    for each, mean in zip(mu, ours.mean(mu=mu, lower_bound=entry, **VALUES), strict=True):
        t = np.geomspace(1e-12, 1e5, 20_001)
        survival = np.exp(ours.logsf(entry + t, mu=each, lower_bound=entry, **VALUES))
        assert mean - entry == pytest.approx(np.trapezoid(survival * t, np.log(t)), rel=2e-5)


@pytest.mark.parametrize("rows", [1, 30])
def test_the_shortcut_for_usual_rows_is_the_general_kernel(rows):
    rng, ours = np.random.default_rng(0), cox(1.4)
    y = np.append(0.0, rng.uniform(0, 10, 29))
    entry = np.where(rng.random(30) < 0.5, -np.inf, y * rng.random(30))
    response = Response(y, censoring=1.0 * (np.arange(30) % 3 == 1), lower_bound=entry)
    eta = [rng.normal(size=(2, 30)), *rng.normal(0, 0.4, (5, 2, rows))]
    general = RowKernel(ours.distribution, tuple(ours.links.values()), response)
    assert not isinstance(ours.kernel(response), RowKernel)
    for wrt in [(), (3,), tuple(range(6))]:
        (value, scores), expected = (x.gradient(eta, wrt) for x in (ours.kernel(response), general))
        assert_allclose([value, *scores], [expected[0], *expected[1]], atol=1e-11)


def test_the_waves_have_the_penalty_of_a_p_spline():
    z, sds = waves(9)
    bends = np.diff(z, 2, axis=0)
    assert_allclose(bends[:, 0], 0, atol=1e-12)
    # Under the prior the second differences are independent, with one variance.
    covariance = (bends[:, 1:] * sds**2) @ bends[:, 1:].T
    assert_allclose(covariance / covariance[0, 0], np.eye(7), atol=1e-9)
