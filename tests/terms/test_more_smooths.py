"""Adaptive, spherical, sum-to-zero and vanishing smooths, and given knots, in whole fits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import distreg
from distreg import DataError, DataWarning, FormulaError
from distreg.bases.functions import spherical, unit_vectors

TERMS = {
    "ad": "s(x, bs='ad', k=12, m=3)",
    "sos": "s(lat, lon, bs='sos', k=12)",
    "select": "s(x, k=6, select=True)",
    "knots": "s(x, knots=[-0.5, 0, 0.4])",
    "sz": "s(x, k=6) + s(x, f, bs='sz', k=4)",
}
COMBINED = [
    "te(x, z, k=4, bs='cs') + te(w, month, k=4, bs=['ts', 'cc'], period=12)",
    "s(x, z, k=10, bs='ts') + s(w, by=f, k=4, select=True)",
    "s(month, by=z, bs='cc', knots=[0, 3, 7, 12], select=True) + s(x, bs='cs', k=4)",
    "s(x, by=z, bs='ad', knots=[-0.6, -0.2, 0.2, 0.6], select=True) + s(w, by=f, bs='ad', k=6)",
    "s(lat, lon, by=z, bs='sos', k=6, select=True) + s(lat, lon, by=f, bs='sos', k=5)",
    "s(f, month, bs='sz', k=5, period=12) + s(x, f, bs='sz', knots=[0], select=True)",
    "s(exp(5 * x), bs='ad', k=10) + s(exp(5 * z), f, bs='sz', k=4) + s(exp(5 * w), knots=[1, 9])",
]


@pytest.fixture(scope="module")
def data(make_rows):
    rows = make_rows(200)
    return rows.assign(lat=50 * rows.x, lon=180 + 60 * rows.z)


@pytest.fixture(scope="module", params=TERMS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def fit(rough, data, kind):
    return rough(f"y ~ {TERMS[kind]}", data, draws=250)


def smooth_of(model, parameter="mu"):
    return model.structure.predictors[parameter].terms[-1].smooth


def noisy(truth, n, seed=0, sd=0.3):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "f": rng.choice(list("abc"), n)})
    rows["lat"], rows["lon"] = np.degrees(np.arcsin(2 * rows.x - 1)), 360 * rows.z - 180
    return rows.assign(truth=truth).assign(y=lambda d: d.truth + rng.normal(0, sd, n))


def error_of(fit, rows):
    return np.sqrt(np.mean((fit.predict().estimate - rows.truth) ** 2))


def assert_same_posterior(found, expected):
    assert ((found.estimate - expected.estimate) / expected.sd).abs().max() < 0.35
    assert_allclose(found.sd, expected.sd, rtol=0.3)


# What every smooth must do.


def test_a_prediction_does_not_depend_on_the_other_rows(fit, data):
    rows = pd.concat([data, data[:2].assign(x=[3, -2], lon=[0, 20])], ignore_index=True)
    with pytest.warns(DataWarning, match="2 rows have"):
        whole = fit.predict(rows, seed=1)
    some = data.iloc[[17, 3, 150, 3]]
    backwards = some.astype({"f": pd.CategoricalDtype(list("cba"))})
    for new in (some, some[:1], some[:0], backwards, some.astype(object)):
        assert_frame_equal(fit.predict(new), whole.loc[new.index], rtol=1e-9)
    with pytest.warns(DataWarning, match="1 row has"):
        assert_frame_equal(fit.predict(rows[-1:], seed=1), whole[-1:], rtol=1e-9)


def test_units_and_the_order_of_rows_and_levels_change_no_prediction(rough, fit, kind, data):
    moved = data.assign(x=2000 + 10 * data.x, lon=data.lon - 360, y=5 + 1e3 * data.y)
    moved = moved.assign(f=data.f.map({"a": "z", "b": "k", "c": "m"})).sample(
        frac=1, random_state=1
    )
    right = TERMS[kind].replace("[-0.5, 0, 0.4]", "[1995, 2000, 2004]")
    found = rough(f"y ~ {right}", moved, draws=250).predict().sort_index() / 1e3
    assert_same_posterior(found.assign(estimate=found.estimate - 5e-3), fit.predict())


def test_a_weight_of_two_is_a_repeated_row(kind, data, log_posterior, points_near):
    weighted = distreg.Model(f"y | weights(count) ~ {TERMS[kind]}", data)
    repeated = distreg.Model(f"y ~ {TERMS[kind]}", data.loc[data.index.repeat(data["count"])])
    b, t = points_near(weighted)
    assert_allclose(log_posterior(weighted, b, t), log_posterior(repeated, b, t), rtol=1e-7)


@pytest.mark.slow
def test_partitions_give_the_same_model(kind, data, log_posterior, points_near):
    formula = f"y ~ {TERMS[kind]}".replace(", k=12", "").replace(", k=4", "")
    whole = distreg.Model(formula, data)
    parted = distreg.Model(formula, dd.from_pandas(data.sort_values(["f", "x"]), 3, sort=False))
    b, t = points_near(whole)
    assert_allclose(log_posterior(parted, b, t), log_posterior(whole, b, t), rtol=1e-6)


def far_rows(data):
    return data[:3].assign(x=[1.5, -1.5, 3], lon=[0, 20, 60])


def assert_saved(fit, data, path):
    fit.save(path)
    assert_frame_equal(distreg.load(path).predict(data), fit.predict(data), rtol=1e-12)
    fit.save(path, include_data=False)
    shared, expected = distreg.load(path), fit.predict(data)
    assert ((shared.predict(data).estimate - expected.estimate) / expected.sd).abs().max() < 0.02
    assert_frame_equal(shared.summary(), fit.summary())
    shared.plot_terms()
    return shared


def test_a_saved_fit_predicts_alike_with_or_without_its_data(fit, data, tmp_path):
    shared, far = assert_saved(fit, data, tmp_path / "fit.nc"), far_rows(data)
    with pytest.warns(DataWarning):
        assert_allclose(shared.predict(far, seed=1).sd, fit.predict(far, seed=1).sd, rtol=0.3)


def test_the_slope_is_that_of_the_predictions(fit, kind, data):
    name, step = ("lon", 1e-3) if kind == "sos" else ("x", 1e-5)
    rows = data[(data.x.abs() < 0.7) & (data.z.abs() < 0.7)]
    above, below = (fit.predict(rows.assign(**{name: rows[name] + h})) for h in (step, -step))
    expected = (above.estimate - below.estimate).mean() / (2 * step)
    assert fit.slope(name, new=rows).estimate.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("right", COMBINED)
def test_options_combine_in_another_parameter(rough, data, right, tmp_path):
    fit = rough(f"y ~ v, sigma ~ {right}", data, draws=100)
    assert_saved(fit, data, tmp_path / "fit.nc")
    with pytest.warns(DataWarning, match="Extrapolating"):
        assert np.isfinite(fit.predict(far_rows(data), "sigma", scale="link")).all(axis=None)


@pytest.mark.slow
def test_the_default_engine_agrees_with_nuts(rough, respond, data, kind, assert_agree):
    rows, _, _ = respond("poisson", data[:120], {"mu": 0.5 * data.signal[:120]})
    mcmc, nuts = (rough(f"y ~ {TERMS[kind]}", rows, "poisson", method=m) for m in ("mcmc", "nuts"))
    assert_agree(mcmc, nuts)


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("s(x, m=3)", FormulaError, "only for bs='ad'"),
        ("s(x, bs='ad', m=1)", FormulaError, "m must be at least 2"),
        ("s(x, bs='ad', k=10, m=5)", FormulaError, "m=5 needs at least 12 knots"),
        ("s(x, bs='ad', k=5)", FormulaError, "at least 6"),
        ("s(count, bs='ad')", DataError, "only 3 distinct values"),
        ("te(x, z, bs='ad')", FormulaError, r"only to s\(\) of one variable"),
        ("s(x, z, bs='ad')", FormulaError, "takes one variable"),
        ("s(x, bs='ad', order=1)", FormulaError, "only to bs='ps'"),
        ("s(x, bs='sso')", FormulaError, "'sos'"),
        ("s(lon, lat, bs='sos')", DataError, "swap"),
        ("s(lat, bs='sos')", FormulaError, "two variables"),
        ("te(lat, lon, bs='sos')", FormulaError, "two variables"),
        ("s(lat, lon, bs='sos', scale=False)", FormulaError, "scale= does not apply"),
        ("s(lat, lon, bs='sos', k=300)", DataError, "200 distinct places"),
        ("s(lat, lon, bs='sos', select=True)", FormulaError, "penalised already"),
        ("s(month, bs='cc', period=12, select=True)", FormulaError, "penalised already"),
        ("s(x, select=1)", FormulaError, "True or False"),
        ("s(x, bs='ts', select=False)", FormulaError, "bs='tp'"),
        ("s(x, select=True, shape='convex')", FormulaError, "without select"),
        ("s(x, knots=[0, 0.5], k=5)", FormulaError, "not both"),
        ("s(x, knots=[0, 0.5], shape='convex')", FormulaError, "knots= does not apply"),
        ("s(x, knots=[0, 0.5], bs='ps')", FormulaError, "even knots"),
        ("s(x, knots=[0, 0.5], period=2)", FormulaError, "only to bs='cc'"),
        ("te(x, z, knots=[0, 0.5])", FormulaError, "not supported"),
        ("s(x, z, knots=[0, 0.5])", FormulaError, "not supported"),
        ("s(x, knots=[0, 0.5, 0])", FormulaError, "same knot twice"),
        ("s(x, knots=[0, None])", FormulaError, "must be numbers"),
        ("s(x, knots=['2020-01-01'])", FormulaError, "holds no dates"),
        ("s(x, knots=['soon'])", FormulaError, "Write a date"),
        ("s(x, knots=[10, 20])", DataError, "one side of the data"),
        ("s(x, knots=[-1, 1])", DataError, "leaves a line"),
        ("s(month, bs='cc', knots=[3])", FormulaError, "two ends"),
        ("s(month, bs='cc', knots=[1, 6, 12], period=12)", FormulaError, "11 apart"),
        ("s(month, bs='cc', knots=[0, 12], period=12)", FormulaError, "only the period"),
        ("s(month, bs='cc', knots=[3, 3])", FormulaError, "same knot twice"),
        ("s(x, bs='sz')", FormulaError, "two variables"),
        ("s(g, f, bs='sz')", DataError, "both of these are factors"),
        ("s(x, f, bs='sz', by=z)", FormulaError, "by= does not apply"),
        ("s(x, z, bs='sz')", DataError, "200 levels"),
        ("s(x, I(z > 5), bs='sz')", DataError, "one level"),
        ("x * f + s(x, f, bs='sz')", DataError, "collinear with x:f"),
    ],
)
def test_what_has_no_meaning_is_refused(data, right, error, message):
    with pytest.raises(error, match=message):
        distreg.Model(f"y ~ {right}", data)


# Smoothness that varies.


def peak(rows):
    return 2 * np.exp(-(((rows.x - 0.75) / 0.03) ** 2))


@pytest.mark.slow
def test_an_adaptive_smooth_beats_a_plain_one_on_a_peak(trusted, rough):
    samples = [noisy(peak, 400, seed) for seed in range(3)]
    adaptive = [error_of(trusted("y ~ s(x, bs='ad')", rows), rows) for rows in samples]
    plain = [error_of(rough("y ~ s(x)", rows), rows) for rows in samples]
    assert np.mean(adaptive) < 0.85 * np.mean(plain)


def test_an_adaptive_smooth_finds_a_line(rough):
    fit = rough("y ~ s(x, bs='ad')", rows := noisy(lambda d: d.x, 400))
    assert error_of(fit, rows) < 0.04
    assert fit.edf()["mu", "s(x)"] < 4
    assert [f"sd(s(x))[{i}]" for i in range(1, 6)] == list(fit.summary().loc["mu"].index[2:])


def test_the_default_adaptive_basis_suits_few_values(data):
    smooth = smooth_of(distreg.Model("y ~ s(round(4 * x), bs='ad')", data))
    assert (smooth.k, len(smooth.penalties)) == ((9,), 3)


def test_beyond_the_data_an_adaptive_smooth_walks_at_the_rate_of_that_end(rough):
    rows, sds = noisy(lambda d: 0.0, 300, sd=1e-3).assign(x=lambda d: 10 * d.x), [0.5, 0.5, 9, 9]
    priors = {f"sd(s(x))[{i + 1}]": sd for i, sd in enumerate(sds)}
    fit = rough("y ~ s(x, bs='ad', k=12, m=4)", rows, priors=priors)
    with pytest.warns(DataWarning):
        found = fit.predict({"x": [rows.x.min() - 20, rows.x.max() + 20]}).sd
    walk = smooth_of(fit.model).rate * np.sqrt(20**3 / 3)
    assert_allclose(found, walk * np.array([0.5, 9]), rtol=0.15)


@pytest.mark.parametrize(
    ("right", "truth", "start"),
    [
        ("s(x, bs='ad')", lambda d: np.sin(150 * d.x) * (d.x > 0.7), 40),
        ("s(x, select=True)", lambda d: np.sin(40 * d.x), 10),
        ("s(x, f, bs='sz')", lambda d: np.sin(40 * d.x) * d.f.map({"a": 1, "b": -1, "c": 0}), 10),
        ("s(lat, lon, bs='sos')", lambda d: 4 * d.x * (1 - d.x) * np.sin(16 * np.pi * d.z), 50),
    ],
    ids=["ad", "select", "sz", "sos"],
)
@pytest.mark.slow
def test_a_default_basis_grows_and_a_given_one_is_checked(rough, right, truth, start):
    rows = noisy(truth, 400 if "sos" in right else 900)
    fit = rough(f"y ~ {right}", rows, draws=50)
    assert smooth_of(fit.model).k[0] > start
    assert error_of(fit, rows) < 0.25
    with pytest.warns(DataWarning, match="too small|correlated"):
        rough(f"y ~ {right[:-1]}, k={start})", rows, draws=50)


# The sphere.


def test_a_field_on_the_globe_is_recovered_and_drawn_as_a_map(rough):
    def field(rows):
        latitude, longitude = np.radians(rows.lat), np.radians(rows.lon)
        return np.cos(latitude) * np.cos(longitude) + np.sin(latitude) ** 2

    fit = rough("y ~ s(lat, lon, bs='sos', k=30)", noisy(field, 500))
    new = pd.DataFrame({"lat": [90, -90, 0, 0, 30], "lon": [0, 77, 180, -180, 900]})
    assert_allclose(fit.predict(new).estimate, field(new), atol=0.3)  # and none is beyond the data
    with pytest.raises(DataError, match=r"s\(lat, lon\).*swap"):
        fit.predict({"lat": [120], "lon": [0]})
    (ax,) = np.ravel(fit.plot_terms())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")


def test_far_from_the_data_the_sphere_is_about_as_uncertain_as_kriging(rough):
    rows = noisy(lambda d: 0.0, 60).assign(lat=lambda d: 20 * d.x, lon=lambda d: 20 * d.z)
    priors = {"sd(s(lat, lon))": 1.0, "sigma": 0.3}
    fit = rough("y ~ s(lat, lon, bs='sos', k=60)", rows, priors=priors)
    new = pd.DataFrame({"lat": [10, 10, -10], "lon": [50, 100, 190]})
    vectors = unit_vectors(pd.concat([rows, new])[["lat", "lon"]].to_numpy() / 360)
    kernel = 1e4 + smooth_of(fit.model).functions.rate ** 2 * (1 + spherical(vectors, vectors))
    known, across = kernel[:60, :60] + 0.09 * np.eye(60), kernel[60:, :60]
    exact = np.sqrt(np.diag(kernel[60:, 60:] - across @ np.linalg.solve(known, across.T)))
    with pytest.warns(DataWarning, match="3 rows have lat and lon outside"):
        assert_allclose(fit.predict(new).sd, exact, rtol=0.3)


# Smooths that can vanish.


def test_a_needless_smooth_vanishes_and_a_line_stays(rough):
    rows = noisy(lambda d: 3 * d.x, 300)
    # Noise that happens to follow z is no fault of the prior.
    lines = np.vander(rows.z, 4)
    rows["y"] -= lines @ np.linalg.lstsq(lines, rows.y - rows.truth)[0]
    kept, fit = (rough(f"y ~ s(x, {x}) + s(z, {x})", rows) for x in ("k=10", "select=True"))
    assert fit.edf()["mu", "s(z)"] < kept.edf()["mu", "s(z)"] - 0.3
    assert fit.slope("x").estimate.item() == pytest.approx(3, abs=0.3)


def test_select_gives_the_line_the_prior_of_its_scale(rough, data):
    priors = {"sd(s(x))": 1e-6, "sd(s(x))[linear part]": 0.05, "sigma": 1.0}
    rows = data.assign(y=data.x + np.random.default_rng(1).normal(size=len(data)))
    fit = rough("y ~ s(x, k=5, select=True)", rows, priors=priors)
    ridge = np.polyfit(rows.x, rows.y, 1)[0] * len(rows) / (len(rows) + 0.05**-2)
    assert fit.slope("x").estimate.item() == pytest.approx(ridge, abs=0.015)


@pytest.mark.parametrize(("short", "plain"), [("ts", "tp"), ("cs", "cr")])
def test_the_shrinking_bases_mean_select(data, short, plain):
    one, other = (
        distreg.Model(f"y ~ s(x, k=5, bs={x})", data)
        for x in (repr(short), f"{plain!r}, select=True")
    )
    assert_frame_equal(one.design("mu"), other.design("mu"))
    assert_frame_equal(one.priors, other.priors)


# Given knots.


def test_given_knots_never_grow(rough):
    with pytest.warns(DataWarning, match="k=4 looks too small"):
        fit = rough("y ~ s(x, knots=[0.3, 0.6])", noisy(lambda d: np.sin(20 * d.x), 300))
    assert smooth_of(fit.model).k == (4,)


def test_two_knots_of_a_cycle_are_its_period(data):
    one, other = (
        distreg.Model(f"y ~ s(month, bs='cc', k=6, {x})", data).design("mu")
        for x in ("knots=[0.5, 12.5]", "period=12")
    )
    assert_frame_equal(one, other)


@pytest.mark.parametrize("options", ["", ", bs='cc'"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_knots_may_be_dates(data, options, zone):
    days = np.arange(len(data))
    rows = data.assign(t=days, day=pd.Timestamp("2021-01-01", tz=zone) + pd.to_timedelta(days, "D"))
    dated, counted = (
        distreg.Model(f"y ~ s({x}{options})", rows.assign(y=np.resize([1.0, -1], len(rows))))
        for x in ("day, knots=['2021-01-11', '2021-02-01', '2021-03-01']", "t, knots=[10, 31, 59]")
    )
    assert_allclose(dated.design("mu"), counted.design("mu"), atol=1e-9)
    with pytest.raises(FormulaError, match="holds dates"):
        distreg.Model("y ~ s(day, knots=[10, 31])", rows)


# Departures that sum to zero.


def test_departures_sum_to_zero_even_beyond_the_data(rough, data):
    fit = rough("y ~ s(f, x, bs='sz', k=5)", data.assign(y=data.y - data.signal))
    new = pd.DataFrame({"x": np.repeat([-0.5, 0.3, 4.0], 3), "f": list("abc") * 3})
    with pytest.warns(DataWarning):
        found = fit.predict(new)
    summary = fit.summary().loc["mu"]
    assert list(summary.index) == ["Intercept", "rms(s(f, x))", "sd(s(f, x))"]
    assert_allclose(found.estimate.groupby(new.x).mean(), summary["mean"].iloc[0], atol=1e-6)
    with pytest.raises(DataError, match="'f' has a level that the fit never saw: 'd'"):
        fit.predict({"x": [0], "f": ["d"]})
    (ax,) = np.ravel(fit.plot_terms())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("abc")


@pytest.mark.parametrize(
    ("others", "columns"),
    [
        ("w", 10),
        ("f", 8),
        ("C(f, ref='b')", 8),
        ("(1 | f)", 8),
        ("s(z, by=f, k=4)", 8),
        ("s(z, f, bs='sz', k=4)", 8),
    ],
)
def test_departures_hold_the_constants_that_no_other_term_does(data, others, columns):
    model = distreg.Model(
        f"y ~ {others} + s(x, f, bs='sz', k=5), sigma ~ s(x, f, bs='sz', k=5)", data
    )
    assert (smooth_of(model).size, smooth_of(model, "sigma").size) == (columns, 10)


def test_of_two_numbers_the_last_is_the_factor(data):
    numbered = data.assign(f=data.f.map({"a": 1, "b": 2, "c": 3}))
    one, other = (distreg.Model("y ~ s(x, f, bs='sz', k=4)", rows) for rows in (data, numbered))
    assert_frame_equal(one.design("mu"), other.design("mu"))


def test_the_common_curves_misfit_is_not_blamed_on_the_departures(rough):
    rows = noisy(lambda d: np.sin(40 * d.x), 600).assign(f=lambda d: d.f.where(d.z < 0.5, "a"))
    fit = rough("y ~ s(x) + s(x, f, bs='sz')", rows, draws=50)
    sizes = fit.diagnostics().smooths.k["mu"]
    assert sizes["s(x, f)"] <= 20 < sizes["s(x)"]
