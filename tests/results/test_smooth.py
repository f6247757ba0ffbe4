"""A term's curve, its derivatives and its bands."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import questions
from distreg import OptionError
from distreg.results.estimates import simultaneous_limits
from distreg.results.intervals import ends


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows(300)


@pytest.fixture(scope="module")
def by_level(rough, rows):
    return rough("y ~ s(x, by=f) + s(z), sigma ~ s(z, k=4)", rows, draws=100)


def test_the_curve_is_the_prediction_less_its_mean_over_the_rows(by_level, rows):
    for parameter in "mu", "sigma":
        table = by_level.smooth("s(z)", parameter=parameter, points=7)
        np.testing.assert_allclose(table.index, np.linspace(rows.z.min(), rows.z.max(), 7))
        at, seen = (
            by_level.predict_draws(by_level.grid(z=z), parameter, scale="link")
            for z in (table.index, rows.z)
        )
        np.testing.assert_allclose(table["upper"], (at - seen.mean()).quantile(0.975, axis=1), 1e-6)
    assert by_level.smooth("z").equals(by_level.smooth("s(z)", parameter="mu"))


def test_derivatives_of_a_cubic_and_of_a_logarithm(rough, rows, draws_of):
    fit = rough("y ~ x + I(x^2) + I(x^3) + log(e)", rows, draws=25)
    a, b, c, d = fit.coefficients().loc["mu", "estimate"].iloc[1:]
    first, second = (fit.smooth("x", order)["estimate"] for order in (1, 2))
    x = first.index.to_numpy()
    np.testing.assert_allclose(first, a + 2 * b * x + 3 * c * x**2, atol=1e-3)
    np.testing.assert_allclose(second.iloc[1:-1], (2 * b + 6 * c * x)[1:-1], atol=1e-6)
    slope = fit.smooth("e", 1)["estimate"]
    np.testing.assert_allclose(slope, d / slope.index, rtol=1e-4)


@pytest.mark.parametrize(
    "term", ["s(x)", "s(x, bs='ps')", "gp(x)", "gp(x, cov='matern52')", "te(x, z, k=[10, 4])"]
)
def test_the_derivative_is_the_slope_of_the_predictor(rough, rows, term):
    # So little noise that the rows determine the slope, even under a rough covariance.
    rows = rows.assign(y=np.sin(2.5 * rows.x) + 0.03 * (rows.y - rows.signal))
    fit, at = rough(f"y ~ {term}", rows, draws=25), {"x": [-0.5, 0.3]}
    at |= {"z": 0.2} if "z" in term else {}
    table, slopes = fit.smooth("x", 1, at=at), fit.slope("x", by="x", at=at, weights="equal")
    np.testing.assert_allclose(table, slopes.iloc[:, :4], atol=1e-3)
    np.testing.assert_allclose(table["estimate"], 2.5 * np.cos([-1.25, 0.75]), atol=0.3)


def test_a_difference_has_the_main_effect_and_ends_with_the_data(by_level, rows):
    x = [-0.5, 0.5, 5]
    table = by_level.smooth("s(x):f", difference=["b", "a"], at={"x": x})
    contrasts = by_level.contrast("f", ["a", "b"], by="x", at={"x": x[:2]}, weights="equal")
    np.testing.assert_allclose(table[:2], contrasts.iloc[:, :4], rtol=1e-8)
    assert table.loc["b - a", 5].isna().all()
    every = by_level.smooth("x", 1, difference="all")
    assert list(every.index.unique("f")) == ["b - a", "c - a", "c - b"]
    slopes = by_level.smooth("x", 1)["estimate"].unstack("f")
    np.testing.assert_allclose(
        every["estimate"]["c - b"], (slopes.c - slopes.b).dropna(), atol=1e-7
    )
    assert by_level.smooth("s(x):f[b]").equals(by_level.smooth("x").loc[["b"]])


def test_dates_are_differenced_by_the_day(rough, rows):
    rows = rows.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * rows.x, "D"))
    dated, plain = (rough(f"y ~ s({x})", rows, draws=250).smooth(x, 1) for x in ("day", "x"))
    assert isinstance(dated.index, pd.DatetimeIndex)
    np.testing.assert_allclose(100 * dated["estimate"], plain["estimate"], atol=0.1)


def test_simultaneous_limits_of_independent_draws_are_sidaks():
    draws = np.random.default_rng(0).normal(size=(100_000, 10)) * np.arange(1, 11)
    z = stats.norm.isf((1 - 0.9**0.1) / 2) * np.arange(1, 11)
    np.testing.assert_allclose(simultaneous_limits(draws, ends(0.9)), [-z, z], rtol=0.03)


def test_a_simultaneous_band_holds_its_share_of_whole_curves(by_level):
    options = {"difference": ["b", "a"], "prob": 0.9, "at": {"x": np.linspace(-0.9, 0.9, 40)}}
    band = by_level.smooth("x", simultaneous=True, **options).loc["b - a"]
    b, a = (by_level.predict_draws(by_level.grid(x=band.index, f=f)).to_numpy() for f in "ba")
    inside = (band[["lower"]].to_numpy() <= b - a) & (b - a <= band[["upper"]].to_numpy())
    assert inside.all(axis=0).mean() == pytest.approx(0.9, abs=0.005)


@pytest.mark.slow
@pytest.mark.study
def test_simultaneous_bands_cover_the_truth_and_tests_keep_their_level():
    shares = questions.study(100, "laplace")
    assert (shares.filter(like="simultaneous", axis=0) > 0.88).all(axis=None)
    assert (shares.filter(like="rejected", axis=0) < 0.12).all(axis=None)


def test_the_plot_draws_the_table(by_level):
    ax = by_level.plot_smooth("x", 1, True, ax=matplotlib.figure.Figure().add_subplot())
    np.testing.assert_allclose(
        ax.lines[1].get_ydata(), by_level.smooth("x", 1).loc["b", "estimate"]
    )
    assert "simultaneous" in ax.get_title()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "s(zz)"}, r"Did you mean 's\(z\)'"),
        ({"term": "z", "difference": "all"}, "not a curve for each level"),
        ({"term": "x", "difference": "b"}, "two levels"),
        ({"term": "x", "derivative": 3}, "0, 1 or 2"),
        ({"term": "x", "at": {"z": 0}}, "does not change this curve"),
        ({"term": "x", "parameter": "sigma"}, "Unknown curve"),
    ],
)
def test_bad_questions(by_level, options, message):
    with pytest.raises(OptionError, match=message):
        by_level.smooth(**options)


def test_a_rough_process_has_no_derivative(rough, rows):
    with pytest.raises(OptionError, match="no first derivative"):
        rough("y ~ gp(x, cov='exponential')", rows[:60], draws=25).smooth("x", 1)


def test_curves_beside_other_factors_and_as_they_are_typed(rough, rows, by_level):
    ordered = pd.Categorical(rows["count"], ordered=True)
    fit = rough("y ~ f * x + h + z + mo(o)", rows.assign(o=ordered), draws=25)
    gap, b = fit.smooth("x", difference=["b", "a"])["estimate"], fit.summary().loc["mu", "mean"]
    np.testing.assert_allclose(gap["b - a"], b["f[b]"] + b["f[b]:x"] * gap["b - a"].index)
    assert fit.smooth("o")["estimate"].iloc[-1] == pytest.approx(2 * b["mo(o)"])
    with pytest.raises(OptionError, match="not a curve for each level"):
        fit.smooth("z", difference="all")
    assert by_level.smooth("s(x, by=f, k=10)").equals(by_level.smooth("s(x):f"))
