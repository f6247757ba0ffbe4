import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg
from distreg import DataError, OptionError


def laplace(formula, data, family="gaussian"):
    return distreg.fit(formula, data, family, method="laplace", draws=250, seed=1, progress=False)


def coefficients(fit, parameter):
    x = fit.draws.values[f"{parameter}_coef"]
    return x.reshape(-1, x.shape[-1]).T


def described(x, null=0):
    return [x.mean(), x.std(ddof=1), *np.quantile(x, [0.025, 0.975]), np.mean(x > null)]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, f = rng.lognormal(0, 2, 300), rng.choice(["a", "b", "c"], 300)
    frame = pd.DataFrame({"x": x, "f": f, "w": rng.integers(1, 4, 300)})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, 300), "D")
    frame["y"] = rng.normal(np.log(x), np.where(f == "b", 2, 1))
    return frame.assign(hit=frame["y"] > 0, grade=np.digitize(frame["y"], [-1, 1]))


@pytest.fixture(scope="module")
def normal(data):
    return laplace("y ~ log(x) + day, sigma ~ f", data)


def test_a_weighted_average_contrast_and_slope_of_a_probability(data):
    fit = laplace("hit | weights(w) ~ f + log(x)", data, "bernoulli")
    a, b, c, slope = coefficients(fit, "mu")[:, :, None]
    p = {
        k: special.expit(a + v + slope * np.log(data["x"].values))
        for k, v in zip("abc", (0, b, c), strict=True)
    }
    mean = {k: np.average(v, axis=1, weights=data["w"]) for k, v in p.items()}
    table = fit.contrast("f")
    assert list(table.index) == ["b - a", "c - a"]
    np.testing.assert_allclose(table.iloc[1], described(mean["c"] - mean["a"]))
    ratio = fit.contrast("f", ["c", "b"], ratio=True).loc["b / c"]
    np.testing.assert_allclose(ratio, described(mean["b"] / mean["c"], 1))
    rows = (data["f"] == "b").to_numpy()
    slopes = (p["b"] * (1 - p["b"]) * slope / data["x"].values)[:, rows]
    expected = described(np.average(slopes, axis=1, weights=data["w"][rows]))
    np.testing.assert_allclose(fit.slope("x", by="f").loc[("x", "b")], expected, rtol=1e-4)
    repeated = data.loc[data.index.repeat(data["w"])].drop(columns="w")
    for method in fit.slope, fit.contrast:
        pd.testing.assert_frame_equal(method("x", new=repeated), method("x"))


def test_contrasts_of_a_parameter_and_of_a_quantile(normal):
    a, b, _ = coefficients(normal, "sigma")
    gap = np.exp(a + b) - np.exp(a)
    np.testing.assert_allclose(normal.contrast("f", what="sigma").iloc[0], described(gap))
    link = normal.contrast("f", what="sigma", scale="link")
    np.testing.assert_allclose(link.iloc[0], described(b))
    centile = normal.contrast("f", what=0.9)
    np.testing.assert_allclose(centile.iloc[0], described(gap * stats.norm.ppf(0.9)))
    assert (normal.contrast("f") == 0).all(axis=None)


def test_numbers_and_dates_are_in_the_datas_units(normal, data):
    _, log_x, day = coefficients(normal, "mu")
    np.testing.assert_allclose(
        normal.contrast("x", [1, 2]).loc["2 - 1"], described(log_x * np.log(2))
    )
    low, high = np.quantile(data["x"], [0.25, 0.75], method="inverted_cdf")
    np.testing.assert_allclose(normal.contrast("x").iloc[0], described(log_x * np.log(high / low)))
    np.testing.assert_allclose(normal.slope("day").iloc[0], described(day), rtol=1e-5)
    week = normal.contrast("day", ["2020-01-01", "2020-01-08"])
    np.testing.assert_allclose(week.loc["2020-01-08 - 2020-01-01"], described(7 * day))


def test_rows_with_a_missing_input_are_left_out(normal, data):
    holes = data.assign(x=data["x"].where(data.index > 9), f=data["f"].where(data.index < 290))
    holes["day"] = holes["day"].where(data.index != 50)
    for column in "x", "day":
        expected = normal.slope(column, new=holes.dropna(), by="f")
        pd.testing.assert_frame_equal(normal.slope(column, new=holes, by="f"), expected)
    with pytest.raises(DataError, match="no complete row"):
        normal.slope("x", new=holes[:5])


def test_categories_each_get_a_row(data):
    fit = laplace("grade ~ log(x) + f", data, "cumulative")
    table = fit.contrast("x", [1, 3], by="f")["estimate"].unstack()
    new = data.query("f == 'c'")
    change = fit.predict(new.assign(x=3))["estimate"] - fit.predict(new.assign(x=1))["estimate"]
    np.testing.assert_allclose(table.loc[("3 - 1", "c")], change.mean())
    np.testing.assert_allclose(table.sum(axis=1), 0, atol=1e-12)
    with pytest.raises(OptionError, match="steps"):
        fit.slope("x", what=0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.slope("f"), "Use contrast"),
        (lambda fit: fit.slope("y"), "Unknown predictor"),
        (lambda fit: fit.contrast("x", [1]), "two or more"),
        (lambda fit: fit.contrast("f", ["a", "z"]), "never saw"),
        (lambda fit: fit.contrast("x", [0.1, 1], ratio=True), "positive mean"),
        (lambda fit: fit.contrast("x", by="w"), "new="),
    ],
)
def test_bad_options_are_refused(normal, call, message):
    with pytest.raises(distreg.DistregError, match=message):
        call(normal)


def test_counts_weights_and_single_trials_give_the_same_effects(data):
    counts = data[:40].assign(n=np.arange(40) ** 2 // 40 + 1, k=np.arange(40) // 10)
    fit = laplace("k | trials(n) + weights(w) ~ f * log(x)", counts, "binomial")
    singles = counts.loc[counts.index.repeat(counts["n"] * counts["w"])].assign(n=1, w=1)
    for method, column in (fit.contrast, "x"), (fit.contrast, "f"), (fit.slope, "x"):
        for options in {}, {"by": "x"}, {"what": "mu"}:
            found = method(column, **options)
            pd.testing.assert_frame_equal(found, method(column, new=singles, **options))
    pd.testing.assert_frame_equal(fit.contrast("f"), fit.contrast("f", what="mu"))


def test_a_slope_leaves_out_jumps_and_refuses_cusps():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.integers(0, 10, 200) for name in "abc"})
    formula = (
        "y ~ a * I(a >= 7) + b + I(b == 0) + I(b == 4) + floor(b / 3) + sqrt(c), sigma ~ sqrt(b)"
    )
    fit = laplace(formula, rows.assign(y=rng.normal(size=200)))
    mean = fit.summary().loc["mu", "mean"]
    (interaction,) = mean[mean.index.str.contains(":")]
    expected = mean["a"] + interaction * np.mean(rows["a"] >= 7)
    assert fit.slope("a")["estimate"].item() == pytest.approx(expected)
    assert fit.slope("b")["estimate"].item() == pytest.approx(mean["b"])
    with pytest.raises(OptionError, match="infinite at 0"):
        fit.slope("c")
    rest = rows.query("c > 0")
    expected = mean["sqrt(c)"] * np.mean(0.5 / np.sqrt(rest["c"]))
    assert fit.slope("c", new=rest)["estimate"].item() == pytest.approx(expected, rel=1e-4)
