"""Adaptive, spherical and sum-to-zero bases, and given knots, against independent formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.special import eval_legendre

from distreg.bases import make_deviations, make_smooth, make_sphere
from distreg.bases.functions import spherical, unit_vectors
from distreg.data.points import Points

X = np.linspace(2, 12, 101)[:, None]


def prior_covariance(smooth, x, sds=(1.0,)):
    """That of the penalised part."""
    precision = np.array(sds) ** -2.0 @ smooth.penalties
    columns = smooth.evaluate(x)[:, precision > 0]
    return columns / precision[precision > 0] @ columns.T


def roughness(spline, low, high):
    """The integrals of the products of second derivatives, by the midpoint rule."""
    edges = np.linspace(low, high, 20_001)
    second = spline((edges[1:] + edges[:-1]) / 2, 2)
    return second.T @ second * (high - low) / len(second)


@pytest.mark.parametrize(
    ("given", "knots"),
    [
        ((7, 3, 4), (2, 3, 4, 7, 12)),
        ((0, 5, 9, 12 - 1e-14), (0, 5, 9, 12)),
        ((2, 6, 15, 20), (2, 6, 15, 20)),
        ((5,), (2, 5, 12)),
    ],
)
def test_given_knots_make_the_natural_spline_and_its_penalty(given, knots):
    smooth, knots = make_smooth(Points.of(X), knots=given), np.array(knots, float)
    assert smooth.k == (len(knots),)
    spline = CubicSpline(knots, smooth.evaluate(knots[:, None]), bc_type="natural")
    x = np.linspace(knots[0], knots[-1], 77)
    assert_allclose(smooth.evaluate(x[:, None]), spline(x), atol=1e-9)
    penalty = roughness(spline, knots[0], knots[-1])
    assert_allclose(penalty / penalty[-1, -1], np.diag(smooth.penalties[0]), atol=1e-5)


@pytest.mark.parametrize("knots", [(1, 2, 4, 8), (-3, 0, 4)])
def test_given_knots_make_the_periodic_spline_and_its_penalty(knots):
    smooth = make_smooth(Points.of(X), bs=("cc",), knots=knots)
    heights = smooth.evaluate(np.array([*knots[:-1], knots[0]], float)[:, None])
    spline = CubicSpline(knots, heights, bc_type="periodic")
    assert_allclose(smooth.evaluate(X), spline(X[:, 0]), atol=1e-9)
    penalty = roughness(spline, knots[0], knots[-1])
    assert_allclose(penalty / penalty[-1, -1], np.eye(len(knots) - 2), atol=1e-5)


def test_an_adaptive_prior_is_on_the_curvatures_and_follows_the_local_sd():
    smooth, sds = make_smooth(Points.of(X), bs=("ad",), k=(21,), m=3), np.array([0.1, 1.0, 5.0])
    knots = np.linspace(2, 12, 21)
    curvatures = CubicSpline(knots, smooth.evaluate(knots[:, None]), bc_type="natural")(knots, 2)
    bends = curvatures[1:-1, 1:]
    covariance = bends / (sds**-2 @ smooth.penalties[:, 1:]) @ bends.T
    precision = np.interp((np.arange(19) + 0.5) / 19, [0, 0.5, 1], sds**-2)
    # White noise of this rate, averaged over a knot's length of 0.5.
    assert_allclose(covariance, np.diag(smooth.rate**2 / 0.5 / precision), atol=1e-9)
    assert np.diag(prior_covariance(smooth, X, np.ones(3))).mean() == pytest.approx(1)


def test_with_equal_sds_an_adaptive_spline_is_an_ordinary_one():
    adaptive, plain = (make_smooth(Points.of(X), bs=(bs,), k=(40,)) for bs in ("ad", "cr"))
    assert_allclose(
        prior_covariance(adaptive, X, np.ones(5)), prior_covariance(plain, X), atol=0.02
    )


def places(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([np.degrees(np.arcsin(rng.uniform(-1, 1, n))), rng.uniform(0, 360, n)])


def legendre_kernel(x):
    latitude, longitude = np.radians(x).T[:, :, None]
    cosines = np.sin(latitude) * np.sin(latitude.T)
    cosines += np.cos(latitude) * np.cos(latitude.T) * np.cos(longitude - longitude.T)
    return sum((2 * n + 1) / (n * (n + 1)) ** 2 * eval_legendre(n, cosines) for n in range(1, 300))


def test_the_kernel_on_the_sphere_is_its_legendre_series():
    x = places(30)
    vectors = unit_vectors(x / 360)
    assert_allclose(spherical(vectors, vectors) + 1, legendre_kernel(x), atol=2e-5)


def test_the_full_basis_on_the_sphere_has_the_covariance_of_the_kernel():
    x, centring = places(40), np.eye(40) - 1 / 40
    smooth = make_sphere(Points.of(x))
    expected = smooth.functions.rate**2 * centring @ legendre_kernel(x) @ centring
    assert_allclose(prior_covariance(smooth, x), expected, atol=1e-4)
    assert np.diag(expected).mean() == pytest.approx(1, abs=1e-3)


def test_the_sphere_has_no_seam_and_no_edge():
    smooth = make_sphere(Points.of(places(300)))
    for one, other in [
        ([10, 180 - 1e-7], [10, -180 + 1e-7]),
        ([-35, 20], [-35, 740]),
        ([90, 0], [90, 123]),
        ([-90 + 1e-7, 10], [-90 + 1e-7, 190]),
    ]:
        assert_allclose(*smooth.evaluate(np.array([one, other], float)), atol=1e-7)


def test_whole_turns_and_the_order_of_rows_leave_the_basis_on_a_grid_as_it_is():
    x = np.stack(np.meshgrid(np.arange(-90, 91, 10.0), np.arange(-180, 181, 15.0)), -1)
    x, rng = x.reshape(-1, 2), np.random.default_rng(0)
    turned = x + [0, 360] * rng.integers(-1, 2, (len(x), 1))
    first, second = (make_sphere(Points.of(own)) for own in (x, rng.permutation(turned)))
    assert_allclose(prior_covariance(first, x[::7]), prior_covariance(second, x[::7]), atol=1e-7)


def test_deviations_are_independent_curves_given_that_they_sum_to_zero():
    levels = np.random.default_rng(0).choice(4, len(X), p=[0.55, 0.25, 0.1, 0.1])
    rows = np.column_stack([X, levels])
    smooth, curve = make_deviations(Points.of(rows), k=(6,)), make_smooth(Points.of(X), k=(6,))
    same = levels[:, None] == levels
    expected = prior_covariance(curve, X) * (same - 1 / 4) / (1 - 1 / 4)
    assert_allclose(prior_covariance(smooth, rows), expected, atol=1e-9)
    total = sum(smooth.evaluate(np.column_stack([3 * X, 0 * X + level])) for level in range(4))
    assert_allclose(total, 0, atol=1e-9)
