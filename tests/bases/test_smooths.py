import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg import errors
from distreg.bases import BASES, SHAPES, make_smooth
from distreg.data.points import Points

PENALISED = {
    name: (1, {"bs": (name,), "period": (0.7 if basis.periodic else None,)})
    for name, basis in BASES.items()
} | {
    "ps1": (1, {"bs": ("ps",), "order": 1}),
    "tp2": (2, {}),
    "map": (2, {"scale": False}),
    "tp3": (3, {"k": (25,)}),
    "te": (2, {"kind": "te"}),
    "te_tp_ps": (2, {"kind": "te", "bs": ("tp", "ps")}),
    "ti": (2, {"kind": "ti"}),
    "ti_cc": (2, {"kind": "ti", "bs": ("cr", "cc"), "period": (None, 0.7)}),
}
CASES = PENALISED | {shape: (1, {"shape": shape}) for shape in SHAPES}
every_case = pytest.mark.parametrize(("d", "options"), CASES.values(), ids=CASES)
every_penalised = pytest.mark.parametrize(("d", "options"), PENALISED.values(), ids=PENALISED)


def scattered(d, n=300):
    return np.random.default_rng(1).beta(2, 3, (n, d))


def grid(d):
    """Symmetry makes ties among eigenvalues and among distances."""
    axis = np.arange({1: 28, 2: 21, 3: 7}[d]) * {1: 0.025, 2: 0.05, 3: 0.1}[d]
    return np.column_stack([a.ravel() for a in np.meshgrid(*[axis] * d)])


def assert_same(first, second, x, second_x=None, tolerance=1e-6):
    assert_allclose(first.penalties, second.penalties, rtol=tolerance)
    other = second.evaluate(x if second_x is None else second_x)
    assert_allclose(first.evaluate(x), other, atol=tolerance)


@every_penalised
def test_columns_are_centred_and_scaled(d, options):
    x = scattered(d)
    weights = np.random.default_rng(2).gamma(2, size=len(x))
    smooth = make_smooth(Points.of(x, weights), **options)
    columns, shares = smooth.evaluate(x), weights / weights.sum()
    gram, precision = columns.T * shares @ columns, smooth.penalties.sum(axis=0)
    free = np.count_nonzero(precision == 0)
    assert (smooth.penalties >= 0).all()
    assert_allclose(shares @ columns, 0, atol=1e-10)
    assert_allclose(gram[:free], np.eye(smooth.size)[:free], atol=1e-10)
    assert np.sum(np.diag(gram)[free:] / precision[free:]) == pytest.approx(1)


@every_case
@pytest.mark.parametrize("make", [scattered, grid])
@pytest.mark.parametrize(("shift", "factor"), [(2e4, 365), (1e9, 1e3), (0, 1e-12)])
def test_units_do_not_matter(d, options, make, shift, factor):
    x = make(d)
    period = tuple(length and length * factor for length in options.get("period", [None]))
    moved = make_smooth(Points.of(x * factor + shift), **options | {"period": period})
    assert_same(make_smooth(Points.of(x), **options), moved, x, x * factor + shift, tolerance=1e-5)


@every_case
@pytest.mark.parametrize("make", [scattered, grid])
def test_weights_equal_repeated_rows_in_any_order(d, options, make):
    x, rng = make(d), np.random.default_rng(3)
    counts = rng.integers(1, 4, len(x))
    repeated = rng.permutation(np.repeat(x, counts, axis=0))
    assert_same(
        make_smooth(Points.of(x, counts), **options), make_smooth(Points.of(repeated), **options), x
    )


@every_case
def test_a_row_does_not_depend_on_the_others(d, options):
    smooth = pickle.loads(pickle.dumps(make_smooth(Points.of(scattered(d)), **options)))
    new = 2 * scattered(d, 8000) - 0.3
    assert_allclose(smooth.evaluate(new[-1:]), smooth.evaluate(new)[-1:], atol=1e-8)
    assert smooth.evaluate(new[:0]).shape == (0, smooth.size)


@every_case
@pytest.mark.parametrize("side", [0, 1])
def test_the_tangent_continues_beyond_the_data(d, options, side):
    smooth = make_smooth(Points.of(scattered(d)), **options)
    if np.isinf(smooth.limits[0, side]):
        new = np.linspace(-3, 3, 50)[:, None]
        assert_allclose(smooth.evaluate(new + 0.7 * (side - 2)), smooth.evaluate(new), atol=1e-10)
        return
    new = np.full((4, d), 0.4)
    new[:, 0] = smooth.limits[0, side] + (2 * side - 1) * np.array([-1e-6, 0, 1, 5])
    slopes = np.diff(smooth.evaluate(new), axis=0) / np.diff(new[:, :1], axis=0)
    assert_allclose(slopes[1], slopes[2], atol=1e-7)
    assert_allclose(slopes[0], slopes[1], atol=1e-2)


@every_case
def test_uncentred_smooths_keep_their_constant(d, options):
    x = scattered(d)
    centred, whole = (
        make_smooth(Points.of(x), **options),
        make_smooth(Points.of(x), centre=False, **options),
    )
    if options.get("kind") == "ti":
        assert whole.size == centred.size
    else:
        assert_allclose(whole.evaluate(x), np.insert(centred.evaluate(x), 0, 1, axis=1), atol=1e-9)
        assert_array_equal(whole.penalties, np.insert(centred.penalties, 0, 0, axis=1))


@every_penalised
@pytest.mark.parametrize("kind", ["skewed", "outlier", "rounding"])
def test_awkward_values_keep_the_scaling(d, options, kind):
    rng = np.random.default_rng(4)
    x = {
        "skewed": rng.lognormal(0, 3, (300, d)),
        "outlier": np.vstack([rng.random((99, d)), np.eye(d) * -1e4]),
        "rounding": rng.integers(0, 5, (300, d)) * 0.1 + rng.integers(0, 5, (300, d)) * 0.1,
    }[kind]
    smooth = make_smooth(Points.of(x), **options)
    columns, precision = smooth.evaluate(x), smooth.penalties.sum(axis=0)
    variances = np.mean(columns**2, axis=0)[precision > 0] / precision[precision > 0]
    # In three variables the kernel is distance cubed, so the outliers cost twelve digits.
    assert_allclose(columns.mean(axis=0), 0, atol=1e-3 if (kind, d) == ("outlier", 3) else 1e-5)
    assert variances.sum() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [3, 4, 10])
def test_shapes_hold_for_each_column_and_so_for_any_positive_sum(shape, k):
    x = scattered(1) ** 3
    smooth = make_smooth(Points.of(x), shape=shape, k=(k,))
    order, sign = SHAPES[shape]
    assert_array_equal(smooth.penalties, [[0] * (order - 1) + [1] * (k - order)])
    wide = smooth.evaluate(np.linspace(-2, 3, 2000)[:, None])
    assert (sign * np.diff(wide[:, order - 1 :], order, axis=0) > -1e-11).all()

    columns = smooth.evaluate(x)
    assert_allclose(columns.mean(axis=0), 0, atol=1e-12)
    power = x[:, 0] ** order
    power = power - np.polyval(np.polyfit(x[:, 0], power, order - 1), x[:, 0])
    assert_allclose(columns @ smooth.penalties[0], sign * power / power.std(), atol=1e-9)


def test_isotropic_smooths_standardise_unless_told_not_to():
    x, stretch = scattered(2), np.array([1, 50])
    assert_same(make_smooth(Points.of(x)), make_smooth(Points.of(x * stretch)), x, x * stretch)
    plain, stretched = (
        make_smooth(Points.of(x), scale=False),
        make_smooth(Points.of(x * stretch), scale=False),
    )
    assert np.abs(plain.evaluate(x) - stretched.evaluate(x * stretch)).max() > 0.1


def test_whole_periods_added_to_some_rows_change_nothing():
    x = scattered(1)
    later = x + np.random.default_rng(5).integers(-3, 3, x.shape)
    options = {"bs": ("cc",), "period": (1,)}
    assert_same(make_smooth(Points.of(x), **options), make_smooth(Points.of(later), **options), x)


@pytest.mark.parametrize(
    ("d", "n"), [(1, 5000), (2, 5000), pytest.param(2, 45_000, marks=pytest.mark.slow)]
)
def test_a_few_knots_fit_as_well_as_a_knot_at_every_row(d, n, monkeypatch):
    x = np.random.default_rng(6).random((n, d))
    some, truth = x[:500], np.sin(4 * x[:500]).prod(axis=1)
    bounded = make_smooth(Points.of(x), centre=False)
    assert len(pickle.dumps(bounded)) < 80_000
    monkeypatch.setattr("distreg.bases.raw.THIN_PLATE_KNOTS", len(some))
    squares = [
        np.linalg.lstsq(smooth.evaluate(some), truth)[1].item()
        for smooth in (bounded, make_smooth(Points.of(some), centre=False))
    ]
    assert np.sqrt(squares[0]) < np.sqrt(squares[1]) + 0.01 * np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("d", "options", "k"),
    [(1, {}, (10,)), (2, {}, (30,)), (3, {}, (110,)), (2, {"kind": "te"}, (5, 5))],
)
def test_default_k_is_mgcvs(d, options, k):
    assert make_smooth(Points.of(scattered(d)), **options).k == k


# An adaptive smooth needs six values.
@pytest.mark.parametrize(
    "name", [name for name, (d, _) in CASES.items() if d == 1 and name != "ad"]
)
@pytest.mark.parametrize("count", [3, 4])
def test_few_values_lower_the_default_k(name, count):
    x = np.tile([0, 0.1, 0.2, 0.5][:count], 5)[:, None]
    smooth = make_smooth(Points.of(x), **CASES[name][1])
    assert smooth.size <= count
    assert np.linalg.matrix_rank(smooth.evaluate(x), tol=1e-8) == count - 1


@pytest.mark.parametrize(
    ("d", "options", "message"),
    [
        (1, {"bs": ("cs",)}, "Unknown basis 'cs'"),
        (1, {"k": (2,)}, "at least 3"),
        (2, {"k": (3,)}, "at least 4"),
        (1, {"k": (10**9,)}, "at most 1000"),
        (1, {"k": (4.5,)}, "whole number"),
        (1, {"k": ("5",)}, "whole number"),
        (2, {"k": (5, 5)}, "k takes one value"),
        (2, {"kind": "te", "k": (40, 40)}, "1,600 columns"),
        (9, {}, "too many"),
        (1, {"order": 1}, "only to bs='ps'"),
        (1, {"bs": ("ps",), "order": 3}, "at most 2"),
        (1, {"bs": ("cc",)}, "needs period="),
        (1, {"bs": ("cc",), "period": (0,)}, "positive"),
        (1, {"period": (12,)}, "only to bs='cc'"),
        (2, {"kind": "te", "bs": ("cr", "cc"), "period": (1, 1)}, "must be None"),
        (2, {"bs": ("cr",)}, "takes one variable"),
        (1, {"scale": False}, "two or more"),
        (2, {"kind": "te", "scale": False}, "two or more"),
        (1, {"shape": "increase"}, "Did you mean 'increasing'"),
        (2, {"shape": "convex"}, "one variable"),
        (1, {"shape": "convex", "bs": ("cr",)}, "bs= does not apply"),
    ],
)
def test_bad_options(d, options, message):
    with pytest.raises(errors.OptionError, match=message):
        make_smooth(Points.of(scattered(d)), **options)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[0], [1], [1]], {}, "only 2 distinct values.*linear term"),
        ([[0.3], [0.1 + 0.2], [1]], {}, "only 2 distinct values"),
        ([[2], [2]], {}, "constant, at 2"),
        (np.zeros((0, 1)), {}, "no rows"),
        ([[0], [1], [2], [3]], {"k": (10,)}, "Use k=4 or less"),
        ([[0], [1], [2], [3]], {"bs": ("cc",), "period": (1,)}, "within a period"),
        ([[0, 0], [1, 1], [2, 0]], {"kind": "te"}, "of variable 2"),
        ([[i, 2 * i] for i in range(40)], {}, "collinear"),
        ([[i, 2 * i] for i in range(40)], {"kind": "te"}, "collinear"),
    ],
)
def test_bad_data(x, options, message):
    with pytest.raises(errors.DataError, match=message):
        make_smooth(Points.of(np.array(x, dtype=float)), **options)
