import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import distreg
from distreg import DataError, DataWarning, InferenceWarning, OptionError, Prior
from distreg.results.comparison import folds

# With these priors y ~ x is conjugate, and cross-validation has a closed form.
PRIORS = {"Intercept": Prior("Normal", mu=0, sigma=3), "x": Prior("Normal", mu=0, sigma=3)}
KNOWN = PRIORS | {"sigma": 0.5}


def fit(formula, data, family="gaussian", **options):
    options = {"method": "laplace", "draws": 250, "seed": 1, "progress": False} | options
    return distreg.fit(formula, data, family, **options)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-1, 1, (2, 60))
    y = 1 + x + rng.normal(0, 0.5, 60)
    columns = {"x": x, "z": z, "y": y, "t": np.exp(y), "g": np.resize(list("abcdef"), 60)}
    columns |= {"w": rng.integers(1, 4, 60), "count": rng.poisson(np.exp(x))}
    return pd.DataFrame(columns | {"c": np.resize([0, 0, 0, 1, -1, 2], 60)}, np.arange(60) * 2 + 7)


@pytest.fixture(scope="module")
def known(data):
    return fit("y ~ x", data, priors=KNOWN, method="mcmc", draws=1000)


@pytest.fixture(scope="module")
def line(data):
    return fit("y ~ x", data)


def exact(data, training_weights, offset=0.0):
    """Each row's log predictive density, given the weight that training gives to every row."""
    x, y = np.column_stack([np.ones(len(data)), data.x]), (data.y - offset).to_numpy()
    scores = []
    for i, w in enumerate(training_weights):
        covariance = np.linalg.inv(x.T * w @ x / 0.25 + np.eye(2) / 9)
        mean = x[i] @ covariance @ (x.T * w @ y) / 0.25
        scores.append(stats.norm.logpdf(y[i], mean, np.sqrt(0.25 + x[i] @ covariance @ x[i])))
    return np.array(scores)


def test_loo_agrees_with_exact_leave_one_out(data, known):
    result, expected = known.loo(), exact(data, 1 - np.eye(60))
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.03)
    assert result.elpd == pytest.approx(expected.sum(), abs=0.15)
    assert result.se == pytest.approx(np.sqrt(60 * expected.var(ddof=1)), rel=0.02)
    assert result.p == pytest.approx((exact(data, np.ones((60, 60))) - expected).sum(), abs=0.15)
    assert result.elpd_i.index.equals(data.index)
    assert "Reliable" in repr(result)


def test_loo_agrees_with_arviz(known):
    ours, theirs = known.loo(), az.loo(known.idata, pointwise=True, reff=1.0)
    np.testing.assert_allclose([ours.elpd, ours.se], [theirs.elpd, theirs.se], atol=0.01)
    assert ours.good_k == theirs.good_k


def test_loo_leaves_out_one_copy_of_a_weighted_row_and_sees_offsets(data):
    data = data.assign(w=data.w.where(data.x < 0.7, 0.4))
    result = fit(
        "y | weights(w, 'frequency') ~ x + offset(z / 4)", data, priors=KNOWN, draws=1000
    ).loo()
    w = data.w.to_numpy()
    expected = exact(data, w - np.diag(np.minimum(w, 1)), data.z / 4)
    np.testing.assert_allclose(result.pointwise["elpd"], expected, atol=0.03)
    assert result.elpd == pytest.approx(w @ expected, abs=0.3)
    assert result.elpd_i.sum() == pytest.approx(result.elpd)


def test_a_weight_of_two_is_a_repeated_row(data):
    weighted = fit("y | weights(w) ~ x", data)
    repeated = distreg.Fit(
        distreg.Model("y ~ x", data.loc[data.index.repeat(data.w)]), weighted.draws
    )
    a, b = weighted.loo(), repeated.loo()
    np.testing.assert_allclose([a.elpd, a.se, a.p], [b.elpd, b.se, b.p])


def test_loo_of_a_censored_row_is_the_probability_of_its_range(data):
    censored = fit("y | cens(g == 'a') ~ x", data, priors=KNOWN)
    b = censored.draws.values["mu_coef"].reshape(-1, 2)
    rows = data[data.g == "a"]
    p = stats.norm.sf(rows.y, b[:, :1] + b[:, 1:] * rows.x.to_numpy(), 0.5)
    expected = -np.log(np.mean(1 / p, axis=0))
    np.testing.assert_allclose(censored.loo().elpd_i[rows.index], expected, atol=0.01)


def test_loo_of_a_row_that_no_parameter_affects(data):
    result = fit("count ~ x", data, "hurdle_poisson", priors={"hu": 0.3}).loo()
    np.testing.assert_allclose(result.elpd_i[data["count"] == 0], np.log(0.3))


def test_loo_of_many_rows_smooths_only_uneven_weights(data, monkeypatch):
    model = fit("y ~ 1", pd.concat([data] * 5, ignore_index=True), draws=250)
    smoothed = model.loo()
    monkeypatch.setattr("distreg.results.comparison.loo._MANY_ROWS", 100)
    quick = type(model)(model.model, model.draws).loo()
    plain = quick.pareto_k == 0
    assert 0.2 < plain.mean() < 1
    np.testing.assert_allclose(quick.elpd_i, smoothed.elpd_i, atol=2e-4)
    np.testing.assert_array_equal(quick.pareto_k[~plain], smoothed.pareto_k[~plain])


def test_unreliable_loo_points_to_kfold(data, line):
    lonely = fit("y ~ x + (1 | id)", data.assign(id=np.arange(60) % 59), priors={"sigma": 0.1})
    with pytest.warns(InferenceWarning, match=r"kfold\(by='id'\)"):
        assert lonely.loo().warning
    with pytest.warns(InferenceWarning, match="'lonely': loo is unreliable"):
        table = distreg.compare({"line": line, "lonely": lonely})
    assert table["warning"].to_dict() == {"line": False, "lonely": True}


def test_loo_makes_no_array_of_rows_by_draws(data):
    large = fit("y ~ x", data.sample(2000, replace=True, random_state=1), draws=1500)
    large.summary()
    tracemalloc.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distreg.results.comparison.loo._row", lambda logs, *_: (logs[0], 0.0))
        large.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 6000 * 8 / 3


@pytest.mark.parametrize("by", [None, "g"])
def test_kfold_agrees_with_its_closed_form(data, known, by):
    result = known.kfold(3, by=by and data[by], method="laplace", seed=2, progress=False)
    fold = result.pointwise["fold"].to_numpy()
    expected = exact(data, fold != fold[:, None])
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.03)
    assert np.bincount(fold).tolist() == [0, 20, 20, 20]
    if by:
        assert (result.pointwise["fold"].groupby(data.g).nunique() == 1).all()
        sums = result.elpd_i.groupby(data.g).sum()
        assert result.se == pytest.approx(np.sqrt(6 * sums.var()))


def test_by_is_a_name_an_array_or_a_series_and_new_groups_are_predicted(data):
    data = data.assign(y=data.y + np.resize([-3, -2, 0, 1, 2, 3], 60))
    with pytest.warns(DataWarning):
        grouped = fit("y ~ x + (1 | g)", data.assign(x=data.x.mask(data.index == 7)))
    first = grouped.kfold(2, by="g")
    for by in data.g.iloc[::-1], list(data.g)[1:]:
        assert_frame_equal(grouped.kfold(2, by=by).pointwise, first.pointwise)
    assert first.elpd < grouped.kfold(3).elpd - 40
    for by, message in [
        ("z", r"by=data\['z'\]"),
        (data.g.to_numpy(), "pass a Series"),
        (data.g.reset_index(drop=True), "matched to the rows"),
        (data.g.mask(data.g == "b"), "missing in 10"),
    ]:
        with pytest.raises(DataError, match=message):
            grouped.kfold(by=by)
    for options in {"k": 7, "by": "g"}, {"k": 1}, {"k": 60}, {"method": "lapalce"}:
        with pytest.raises(OptionError):
            grouped.kfold(**options)


def test_folds_split_a_weight_as_they_would_repeated_rows(data):
    weights, rng = np.array([0.3, 1, 2.5, 3000]), np.random.default_rng(0)
    held = np.array([*folds.deal(weights, None, 3, rng, divisible=True)[2]])
    np.testing.assert_allclose(held.sum(axis=0), weights)
    assert (np.abs(held[:, 3] - 1000) < 100).all()
    # Whole rows of a frequency table would be predicted very badly.
    table = pd.DataFrame({"y": [0, 1, 2, 3, 4], "n": [140, 130, 80, 30, 10]})
    counts = fit("y | weights(n) ~ 1", table, "poisson")
    assert counts.kfold().elpd == pytest.approx(counts.loo().elpd, abs=1.5)
    with pytest.raises(DataError, match="must be a column"):
        fit("y | weights(2 * w) ~ x", data).kfold()


@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")
@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ rare", "gaussian"), ("rare ~ x", "categorical")]
)
def test_a_level_that_no_other_fold_has_is_not_scored(data, formula, family):
    data = data.assign(rare=["lone", *np.resize(["p", "q"], 59)])
    with pytest.warns(DataWarning, match="1 of 60 rows.*'rare'"):
        result = fit(formula, data, family).kfold(2)
    assert result.elpd_i.isna().tolist() == [True] + [False] * 59
    assert result.elpd == pytest.approx(result.elpd_i.sum())


def test_comparing_folds_uses_the_rows_that_all_scored(data, line):
    data = data.assign(a=["p", *np.resize(list("pqq"), 59)], b=["s", *np.resize(list("rrs"), 59)])
    with pytest.warns(DataWarning, match="'a:b'"):
        crossed = fit("y ~ a * b", data).kfold(3)
    plain = line.kfold(3)
    with pytest.warns(DataWarning, match="59 of 60"):
        table = distreg.compare({"crossed": crossed, "line": plain})
    assert table.loc["line", "elpd"] == pytest.approx(plain.elpd_i.drop(7).sum())
    for other in line, line.kfold(3, seed=5):
        with pytest.raises(DataError, match="same k, by and seed"):
            distreg.compare({"a": plain, "b": other})
    with pytest.raises(DataError, match=r"group term"):
        fit("y ~ g", data).kfold(by="g")


def test_kfold_keeps_the_scale_of_a_response_that_is_learnt(data, line):
    table = distreg.compare({"y": line.kfold(2), "scaled": fit("scale(y) ~ x", data).kfold(2)})
    assert table["elpd_diff"].min() > -0.3
    with pytest.raises(DataError, match="changes with the rows"):
        fit("I(y > mean(y)) ~ z", data, "bernoulli").kfold(2)


def test_compare_ranks_with_paired_standard_errors(data, line):
    flat = fit("y ~ 1", data.iloc[::-1])
    table, gaps = (
        distreg.compare({"flat": flat, "line": line}),
        flat.loo().elpd_i - line.loo().elpd_i,
    )
    assert list(table.index) == ["line", "flat"]
    assert list(table) == ["elpd", "se", "p", "elpd_diff", "dse", "warning"]
    np.testing.assert_allclose(table["elpd"], [line.loo().elpd, flat.loo().elpd])
    np.testing.assert_allclose(table["elpd_diff"], [0, gaps.sum()])
    np.testing.assert_allclose(table["dse"], [0, np.sqrt(60 * gaps.var())])


@pytest.mark.parametrize(
    ("logged", "plain"),
    [
        ("log(t)", "t"),
        ("log(t) | cens(c, log(top)) + weights(w)", "t | cens(c, top) + weights(w)"),
        ("log(t) | cens(c, log_top)", "t | cens(c, top)"),
    ],
)
def test_a_gaussian_of_log_y_is_a_lognormal_of_y(data, logged, plain):
    data = data.assign(top=2 * data.t, log_top=np.log(2 * data.t))
    gaussian = fit(f"{logged} ~ x", data, priors=KNOWN)
    lognormal = distreg.Fit(distreg.Model(f"{plain} ~ x", data, "lognormal"), gaussian.draws)
    table = distreg.compare({"gaussian": gaussian, "lognormal": lognormal})
    np.testing.assert_allclose(table[["elpd_diff", "dse"]], 0, atol=1e-8)
    assert table.loc["gaussian", "elpd"] == pytest.approx(lognormal.loo().elpd)
    assert table.loc["gaussian", "jacobian"] < -10


def test_a_decreasing_function_swaps_the_side_of_censoring(data):
    data = data.assign(c=data.c.replace(2, 0))
    straight = fit("y | cens(c) ~ x", data)
    table = distreg.compare({"a": straight, "b": fit("I(-y) | cens(-c) ~ x", data)})
    assert table["elpd_diff"].min() > -0.6
    with pytest.raises(DataError, match="swaps left and right"):
        distreg.compare({"a": straight, "b": fit("I(-y) | cens(c) ~ x", data, priors={"sigma": 1})})


@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")
@pytest.mark.parametrize(
    ("formula", "family", "change", "message"),
    [
        ("count ~ x", "gaussian", lambda d: d.iloc[1:], "different rows"),
        ("count ~ x", "gaussian", lambda d: d.set_axis(d.index + 2), "indexes differ"),
        ("count ~ x", "gaussian", lambda d: d.assign(count=d["count"] * 2), "different responses"),
        ("count | weights(w) ~ x", "gaussian", None, "different weights"),
        ("count | cens(z > 0.5) ~ x", "gaussian", None, "censor"),
        ("count ~ x", "poisson", None, "In 60 rows.*probability"),
        ("count ~ x", "hurdle_gamma", None, "probability"),
        ("abs(count - 2) ~ x", "gaussian", None, "one-to-one"),
        ("sqrt(count) ~ x", "gaussian", None, "zero or infinite"),
    ],
)
def test_compare_refuses(data, formula, family, change, message):
    other = fit(formula, change(data) if change else data, family, draws=10)
    with pytest.raises(DataError, match=message):
        distreg.compare({"a": fit("count ~ x", data, draws=10), "b": other})


def test_categories_are_the_same_events_in_any_order(data):
    grade = pd.cut(data.y, [-9, 0.5, 1.4, 9], labels=["low", "mid", "high"])
    ordinal = fit("grade ~ x", data.assign(grade=grade), "cumulative")
    nominal = fit("grade ~ 1", data.assign(grade=grade.astype(str)), "categorical")
    table = distreg.compare({"nominal": nominal, "ordinal": ordinal})
    np.testing.assert_allclose(table["elpd"], [ordinal.loo().elpd, nominal.loo().elpd])


def test_compare_says_what_it_takes(line):
    for fits in [line, line], {}, {"a": line, "b": line.model}:
        with pytest.raises(OptionError, match="compare takes"):
            distreg.compare(fits)


def test_refit_keeps_the_model_and_the_number_of_draws(known):
    again = known.refit(method="laplace", seed=1, progress=False)
    assert (again.method, again.draws.shape, again.model) == ("laplace", (4, 1000), known.model)
    assert again.refit(draws=30, progress=False).draws.shape == (4, 30)


def test_side_by_side_measures_in_posterior_sd(data, known):
    table = known.refit("laplace", seed=1, progress=False).side_by_side(known)
    assert table["difference"].abs().max() < 0.1
    np.testing.assert_allclose(table.loc["mu", "sd_ratio"], 1, atol=0.06)

    moved = fit("y ~ x", data.assign(y=data.y + data.x + 1), priors=KNOWN)
    table = moved.side_by_side(known).loc["mu"]
    assert table.loc["x", "difference"] == pytest.approx(1 / table.loc["x", "other_sd"], rel=0.03)
    a, b = moved.predict(), known.predict()
    gaps = (a.estimate - b.estimate) / b.sd
    assert table.loc[f"predictor at row {gaps.idxmax()}", "difference"] == pytest.approx(gaps.max())


def test_side_by_side_of_different_models(data, line):
    table = line.side_by_side(fit("y ~ x + z", data), data.iloc[[0, 1, 1]])
    assert table.loc[("mu", "z")].isna().tolist() == [True, False, True, False, True, True]
    with pytest.raises(OptionError, match="do not mean the same"):
        line.side_by_side(fit("t ~ x", data, "lognormal"))
    with pytest.raises(OptionError, match="must be a Fit"):
        line.side_by_side("mcmc")
