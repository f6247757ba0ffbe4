import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from distreg.bases import difference_matrix, even_bsplines, regression_spline
from distreg.data.points import Points
from distreg.errors import DataError, OptionError

X = np.random.default_rng(1).gamma(3, size=60)
both_kinds = pytest.mark.parametrize("kind", ["bs", "ns"])


@both_kinds
def test_weights_equal_repeated_rows_in_any_order(kind):
    rng = np.random.default_rng(2)
    counts = rng.integers(1, 4, len(X))
    repeated = regression_spline(Points.of(rng.permutation(np.repeat(X, counts))), kind, df=7)
    weighted = regression_spline(
        Points.of(X, counts),
        kind,
        df=7,
    )
    assert_allclose(weighted.evaluate(X), repeated.evaluate(X), atol=1e-12)


@both_kinds
@pytest.mark.parametrize(("shift", "factor", "weight"), [(1e9, 1e3, 1), (0, 1e-12, 1 / 60)])
def test_units_do_not_matter(kind, shift, factor, weight):
    moved = regression_spline(
        Points.of(X * factor + shift, np.full(60, weight)),
        kind,
        df=6,
    )
    plain = regression_spline(Points.of(X), kind, df=6)
    assert_allclose(moved.evaluate(X * factor + shift), plain.evaluate(X), atol=1e-8)


@both_kinds
def test_linear_beyond_the_data(kind):
    spline = regression_spline(Points.of(X), kind, df=6)
    assert_allclose(spline.limits, [[X.min(), X.max()]])
    for beyond in (X.min() - np.arange(4), X.max() + np.arange(4)):
        assert_allclose(np.diff(spline.evaluate(beyond), 2, axis=0), 0, atol=1e-10)
    assert spline.evaluate(X[:0]).shape == (0, 6)


@pytest.mark.parametrize(
    ("x", "kind", "options", "error", "message"),
    [
        (X, "bs", {"df": 2}, OptionError, "at least 3"),
        (X, "bs", {"df": 10**9}, OptionError, "at most 1000"),
        (X, "bs", {"degree": 0}, OptionError, "at least 1"),
        (X, "ns", {"degree": 2}, OptionError, "always cubic"),
        (X, "bs", {"df": 9, "knots": [2]}, OptionError, "make 4 columns"),
        (X, "bs", {"knots": ["a"]}, OptionError, "list of numbers"),
        (X, "ns", {"knots": [100]}, DataError, "100 does not"),
        (X, "bs", {"knots": 2 + np.arange(9) * 1e-6}, DataError, "collinear"),
        (X, "bs", {"knots": [2] * 5}, DataError, "collinear"),
        (np.arange(5), "ns", {"df": 5}, DataError, "at most 4"),
        (np.ones(5), "ns", {}, DataError, "constant"),
    ],
)
def test_errors(x, kind, options, error, message):
    with pytest.raises(error, match=message):
        regression_spline(Points.of(x), kind, **options)


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_even_bsplines_are_scipys(degree):
    x = np.linspace(2, 7, 33)
    knots = np.arange(2.0 - degree, 8 + degree)
    expected = BSpline.design_matrix(x, knots, degree).toarray()
    splines = even_bsplines(2, 7, 5 + degree, degree)
    assert_allclose(splines.evaluate(x[:, None]), expected, atol=1e-13)
    assert_allclose(splines.evaluate(np.array([[-4.0], [11.0]])).sum(axis=1), 1)


@pytest.mark.parametrize("order", [1, 2])
def test_difference_matrix(order):
    assert_allclose(difference_matrix(len(X), order) @ X, np.diff(X, order), atol=1e-12)
