"""Marginal means and their contrasts, against least squares and averages made by hand."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg
from distreg import DataError, DataWarning, OptionError


@pytest.fixture(scope="module")
def rows():
    """An unbalanced factorial, with a skewed covariate."""
    rng, n = np.random.default_rng(0), 240
    rows = pd.DataFrame({"a": rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1])})
    rows["b"], rows["x"] = rng.choice(list("uv"), n, p=[0.7, 0.3]), rng.lognormal(0, 0.7, n)
    rows["flag"], rows["g"] = 1 * (rng.random(n) < 0.2), rng.integers(0, 12, n)
    eta = 0.5 * (rows.a == "q") + (rows.a == "r") * (rows.b == "v") + 0.3 * rows.x + rows.flag - 1
    rows["y"] = rng.normal(eta, 0.5)
    eta += rng.normal(0, 1, 12)[rows.g]
    return rows.assign(won=rng.random(n) < special.expit(eta), count=rng.poisson(np.exp(eta)))


@pytest.fixture(scope="module")
def linear(rough, rows):
    return rough("y ~ a * b + x + flag", rows)


@pytest.fixture(scope="module")
def logistic(rough, rows):
    return rough("won ~ a * b + x", rows, "bernoulli", draws=100)


def grid(**columns):
    return pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))


def assert_describes(table, draws):
    draws = np.asarray(draws)
    np.testing.assert_allclose(table["estimate"], draws.mean(axis=1), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(table["upper"], np.quantile(draws, 0.975, axis=1), rtol=1e-9)


def test_means_are_those_of_least_squares(linear, rows):
    design = linear.model.design("mu").to_numpy()
    b, residual, *_ = np.linalg.lstsq(design, rows.y)
    covariance = np.linalg.inv(design.T @ design) * residual / (len(rows) - len(b))
    cells = grid(a=list("pqr"), b=list("uv"), flag=[0, 1], x=[rows.x.mean()])
    columns = linear.model.structure.predictors["mu"].linear.transform(cells).values
    weights = columns.reshape(3, 4, -1).mean(axis=1)
    se, means = np.sqrt(np.diag(weights @ covariance @ weights.T)), linear.means("a")
    assert list(means.index) == list("pqr")
    assert list(means) == ["estimate", "sd", "lower", "upper"]
    assert (np.abs(means["estimate"] - weights @ b) < 0.15 * se).all()
    np.testing.assert_allclose(means["sd"], se, rtol=0.08)


def test_a_flag_counts_the_same_as_numbers_as_bools_and_as_text(rough, linear, rows):
    for flag in rows.flag == 1, rows.flag.map({0: "no", 1: "yes"}):
        other = rough("y ~ a * b + x + flag", rows.assign(flag=flag)).means("a")
        np.testing.assert_allclose(other["estimate"], linear.means("a")["estimate"], atol=0.01)


def test_predictions_are_averaged_on_the_scale_asked_for(logistic, rows):
    cells = grid(a=list("pqr"), b=list("uv"), x=[rows.x.mean()])
    for options in {}, {"what": "mu", "scale": "link"}:
        draws = logistic.predict_draws(cells, **options)
        assert_describes(logistic.means("a", **options), draws.groupby(cells.a).mean())
        assert_describes(logistic.means("a", by="b", **options), draws)
        assert_describes(logistic.means(["a", "b"], **options), draws)
        assert_describes(logistic.means(**options), draws.mean().to_frame().T)


def test_at_sets_what_is_shown_and_what_is_averaged(logistic):
    cells = grid(x=[1.0, 2.0], a=["r", "p"], b=["v"])
    table = logistic.means("x", at={"x": [1, 2], "a": ["r", "p"], "b": "v"})
    assert list(table.index) == [1, 2]
    assert_describes(table, logistic.predict_draws(cells).groupby(cells.x).mean())


def test_observed_weights_average_over_the_rows_of_each_stratum(logistic, rows):
    by = {"by": ["b", "flag"], "weights": "observed", "new": rows, "at": {"x": 1}}
    table = logistic.means("a", **by)
    each = [logistic.predict_draws(rows.assign(a=a, x=1)) for a in "pqr"]
    assert_describes(table, pd.concat([x.groupby([rows.b, rows.flag]).mean() for x in each]))
    assert table.index.names == ["a", "b", "flag"]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("all", {"q - p": [-1, 1, 0], "r - p": [-1, 0, 1], "r - q": [0, -1, 1]}),
        ("successive", {"q - p": [-1, 1, 0], "r - q": [0, -1, 1]}),
        ("mean", {f"{x} - mean": np.eye(3)[j] - 1 / 3 for j, x in enumerate("pqr")}),
        (
            {"rest": [-1, 0.5, 0.5], "r": {"r": 1, "p": -1}},
            {"rest": [-1, 0.5, 0.5], "r": [-1, 0, 1]},
        ),
    ],
)
def test_each_kind_of_pairs(logistic, rows, pairs, expected):
    means = np.array([logistic.predict_draws(rows.assign(a=a)).mean() for a in "pqr"])
    table, weights = logistic.contrast("a", pairs=pairs), np.array(list(expected.values()))
    assert list(table.index) == list(expected)
    assert_describes(table, weights @ means)
    np.testing.assert_allclose(table["prob_positive"], (weights @ means > 0).mean(axis=1))


def test_differences_of_differences_and_of_log_odds_are_the_interaction(linear, logistic):
    table = linear.contrast(["a", "b"])
    assert list(table.index) == [("q - p", "v - u"), ("r - p", "v - u")]
    names = [("mu", "a[q]:b[v]"), ("mu", "a[r]:b[v]")]
    np.testing.assert_allclose(table["estimate"], linear.summary().loc[names, "mean"])
    odds = logistic.contrast(["a", "b"], ratio="odds", weights="equal")
    np.testing.assert_allclose(odds["lower"], logistic.coefficients(True).loc[names, "lower"], 1e-3)


def test_simultaneous_intervals_of_all_pairs_are_tukeys(rough):
    rows = pd.DataFrame(
        {"a": np.repeat(list("pqrst"), 12), "y": np.random.default_rng(1).normal(size=60)}
    )
    fit = rough("y ~ a", rows, draws=3000)
    table = fit.contrast("a", pairs="all", simultaneous=True)
    tukey = stats.tukey_hsd(*(x for _, x in rows.groupby("a").y)).confidence_interval()
    np.testing.assert_allclose(
        table["upper"] - table["lower"], (tukey.high - tukey.low)[1, 0], 0.08
    )


def test_trials_and_weights_count_as_repeated_rows(rough, rows):
    rows = rows.assign(x=rows.x.round())
    counts = rows.groupby(["a", "x"], as_index=False).won.agg(["sum", "size"])
    weighted = rows.groupby(["a", "x", "won"], as_index=False).size()
    single = rough("won ~ a + x", rows, "bernoulli")
    for other in (
        rough("sum | trials(size) ~ a + x", counts, "binomial"),
        rough("won | weights(size) ~ a + x", weighted, "bernoulli"),
    ):
        for ask in (lambda fit: fit.means("a"), lambda fit: fit.r2()):
            np.testing.assert_allclose(ask(other)["estimate"], ask(single)["estimate"], atol=0.01)


def test_a_mean_over_an_empty_cell_is_unknown(rough, rows):
    with pytest.warns(DataWarning):
        fit = rough("y ~ a * b", rows[(rows.a != "r") | (rows.b != "v")], draws=50)
    with pytest.warns(DataWarning, match="no rows in the data"):
        assert list(fit.means("a")["estimate"].isna()) == [False, False, True]
    with pytest.warns(DataWarning, match="no rows in the data"):
        assert list(fit.contrast("a", weights="equal")["sd"].isna()) == [False, True]
    assert fit.means("a", at={"b": "u"}).notna().all(axis=None)


def test_nested_levels_are_averaged_only_where_they_occur(rough, rows):
    rows = rows.assign(side=rows.g < 5)
    fit = rough("y ~ side + (1 | g)", rows, draws=50)
    groups = pd.DataFrame({"g": range(12), "side": np.arange(12) < 5})
    draws = fit.predict_draws(groups)
    assert_describes(fit.means("g"), draws)
    assert_describes(fit.means("side", groups=True), draws.groupby(groups.side).mean())


@pytest.mark.parametrize(
    ("left", "family", "inverse"),
    [("won", "bernoulli", special.expit), ("count", "poisson", np.exp)],
)
def test_the_population_mean_is_the_integral_over_groups(rough, rows, left, family, inverse):
    fit, new = rough(f"{left} ~ a + (1 | g)", rows, family, draws=25), {"a": list("pqr")}
    eta = fit.predict_draws(new, "mu", scale="link", groups=False).to_numpy()
    sd, z = fit.draws.pooled["mu_sd(Intercept | g)"], np.linspace(-12, 12, 2401)
    by_force = np.trapezoid(inverse(eta[..., None] + sd[:, None] * z) * stats.norm.pdf(z), z)
    np.testing.assert_allclose(fit.predict_draws(new, groups="average"), by_force, rtol=1e-5)
    np.testing.assert_allclose(fit.means("a")["upper"], np.quantile(by_force, 0.975, axis=1), 1e-5)


def test_a_list_keeps_only_the_group_terms_that_it_names(rough, make_rows):
    rows = make_rows()
    fit = rough("y ~ x + (1 + z | g) + (1 | h)", rows, draws=25)
    none, both = (fit.predict_draws(groups=x) for x in (False, True))
    only_h = fit.predict_draws(rows[["x", "h"]], groups=["h"])
    effects = fit.group_effects("h")["estimate"].droplevel([0, 1])
    np.testing.assert_allclose((only_h - none).mean(axis=1), effects[rows.h], atol=1e-12)
    only_g = fit.predict_draws(groups=["(1+z|g)"])
    np.testing.assert_allclose(only_g + only_h - none, both, atol=1e-12)
    pd.testing.assert_frame_equal(fit.predict(groups=[]), fit.predict(groups=False))
    with pytest.raises(OptionError, match=r"Did you mean '\(1 \| h\)'"):
        fit.predict(groups=["(1 | hh)"])
    with pytest.raises(OptionError, match=r"groups=\['h'\]"):
        fit.predict(groups="h")


def test_slopes_on_the_grid_and_at_a_value(logistic, rows):
    for x, options in (rows.x.mean(), {}), (3.0, {"at": {"x": 3}}):
        cells = grid(a=list("pqr"), b=list("uv"), x=[x])
        p = logistic.predict_draws(cells)
        slopes = (p * (1 - p) * logistic.draws.pooled["mu_coef"][:, 4]).groupby(cells.b).mean()
        assert logistic.coefficients().index[4] == ("mu", "x")
        table = logistic.slope("x", by="b", weights="equal", **options)
        np.testing.assert_allclose(table["estimate"], slopes.mean(axis=1), rtol=1e-4)


def test_angles_are_averaged_round_the_circle(rough, rows):
    y = np.random.default_rng(0).vonmises(np.where(rows.b == "u", 2.6, -2.6), 20)
    family = distreg.family("von_mises", mu="identity")
    table = rough("y ~ b", rows.assign(y=y), family, draws=50).means()
    assert np.cos(table["estimate"].item()) < -0.99


def test_without_the_rows_a_number_needs_a_value(logistic, rows, tmp_path):
    logistic.save(tmp_path / "fit.nc", include_data=False)
    fit = distreg.load(tmp_path / "fit.nc")
    with pytest.raises(DataError, match=r"at=\{'x'"):
        fit.means("a")
    for options in {"at": {"x": rows.x.mean()}}, {"new": rows}:
        np.testing.assert_allclose(fit.means("a", **options), logistic.means("a"))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.means("flg"), "Did you mean 'flag'"),
        (lambda fit: fit.means("a", at={"b": "uu"}), "Did you mean 'u'"),
        (lambda fit: fit.means("a", by="a"), "cannot also be in by"),
        (lambda fit: fit.means(["a", "a"]), "twice"),
        (lambda fit: fit.means("a", weights="equals"), "Did you mean 'equal'"),
        (lambda fit: fit.means("a", at={"x": np.arange(10**5)}), "limit is 100,000"),
        (lambda fit: fit.contrast("a", pairs="al"), "Did you mean 'all'"),
        (lambda fit: fit.contrast("a", pairs={"c": [1, 1, 0]}), "must sum to 0"),
        (lambda fit: fit.contrast("a", pairs={"c": [1, -1]}), "one for each of p, q, r"),
        (lambda fit: fit.contrast(["a", "b"], ["p", "q"]), "is a dict"),
        (lambda fit: fit.contrast("a", ratio="odds"), "for a probability"),
    ],
)
def test_bad_questions(linear, ask, message):
    with pytest.raises(distreg.DistregError, match=message):
        ask(linear)


def test_a_group_keeps_what_it_is_nested_in(rough, rows):
    rows = rows.assign(district=rows.g // 3, north=1 * (rows.g < 6))
    rows["y"] += rows.district + rows.north
    fit = rough("y ~ north + (1 | district) + (1 | g)", rows, draws=25)
    draws = fit.predict_draws(rows.drop_duplicates("g").sort_values("g"))
    assert_describes(fit.means("g"), draws)
    assert_describes(fit.means("g", new=rows[:5]), draws)
    assert_describes(fit.means("g", by="north"), draws)


def test_weights_in_a_series_go_by_their_labels(linear):
    weights = {"r": 1, "q": 0, "p": -1}
    by_series, by_dict = (
        linear.contrast("a", pairs={"c": x}) for x in (pd.Series(weights), weights)
    )
    assert by_series.equals(by_dict)


def test_a_ratio_of_logs_is_pointed_out(rough, rows):
    with pytest.warns(DataWarning, match="scale='original'"):
        rough("log(x + 5) ~ b", rows, draws=25).contrast("b", ratio=True)
