"""Predictions given other rows, against the closed form of a multivariate normal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import distreg

STRUCTURES = ["ar(t, gr=g)", "arma(t, gr=g, p=2, q=1)", "cosy(t, gr=g)", "unstr(t, gr=g)"]


def moments(fit, dense, new, known_of, link=np.asarray):
    """Return each new row's mean and sd under each draw. `known_of` gives what it knows."""
    values, labels = fit.draws.pooled, fit.model.structure.residual.correlation.labels
    found = np.empty((2, len(values["mu_coef"]), len(new)))
    for j in range(len(new)):
        known = known_of(j)
        rows = pd.concat([new.iloc[[j]], known[known.g == new.g.iloc[j]]])
        for i, (a, slope) in enumerate(values["mu_coef"]):
            matrix = dense(dict(zip(labels, values["residual_coef"][i], strict=True)), rows)
            weights = np.linalg.solve(matrix[1:, 1:], matrix[0, 1:])
            mean = a + slope * rows.x.to_numpy()
            found[0, i, j] = mean[0] + weights @ (link(rows.y.to_numpy()[1:]) - mean[1:])
            found[1, i, j] = np.sqrt(1 - weights @ matrix[0, 1:])
    return found[0], found[1] * np.exp(values["sigma_coef"])


@pytest.fixture(scope="module", params=STRUCTURES)
def fit(request, make_series, quick):
    return quick(f"y ~ x + {request.param}", make_series(), draws=25)


def test_every_method_equals_the_closed_form(fit, dense, make_series):
    rows = make_series(groups=3, seed=3)
    new, given = rows.iloc[:5], rows.iloc[3:]  # two rows are in both
    mean, sd = moments(fit, dense, new, lambda j: given.drop(new.index[j], errors="ignore"))
    each = stats.norm(mean, sd)
    assert_allclose(fit.predict(new, given=given)["estimate"], mean.mean(axis=0))
    assert_allclose(fit.predict(new, given=given)["sd"], mean.std(axis=0, ddof=1), rtol=0.02)
    assert_allclose(fit.predict(new, 0.9, given=given)["estimate"], each.ppf(0.9).mean(axis=0))
    assert_allclose(fit.cdf(new, given=given), each.cdf(new.y).mean(axis=0))
    assert_allclose(fit.zscore(new, given=given), special.ndtri(each.cdf(new.y).mean(axis=0)))
    assert_allclose(fit.log_density(new, given=given), np.log(each.pdf(new.y).mean(axis=0)))
    upper = fit.predict(new, "observation", given=given)["upper"]
    assert_allclose(each.cdf(upper).mean(axis=0), 0.975, atol=1e-5)
    assert_allclose(fit.quantile(new, 0.975, given=given)[0.975], upper)
    drawn = each.rvs((400, *mean.shape), random_state=1).reshape(-1, 5)
    crps = np.abs(drawn - new.y.to_numpy()).mean(0) - np.abs(drawn - drawn[::-1]).mean(0) / 2
    assert_allclose(fit.crps(new, given=given), crps, rtol=0.1, atol=0.02)
    simulated = fit.simulate(new, 4000, seed=1, given=given)
    assert_allclose(simulated.mean(axis=1), mean.mean(axis=0), atol=0.04)
    assert_allclose(simulated.std(axis=1), drawn.std(axis=0), rtol=0.06)


def test_without_given_rows_are_marginal(fit, make_series):
    new = make_series(seed=3).iloc[:4]
    assert_frame_equal(fit.quantile(new), fit.quantile(new[["x"]]))
    strangers = make_series(seed=4).assign(g=lambda d: "other " + d.g)
    assert_allclose(fit.quantile(new, given=strangers), fit.quantile(new), atol=1e-6)
    assert_allclose(fit.quantile(new, given=strangers.iloc[:0]), fit.quantile(new), atol=1e-6)


def test_a_row_does_not_depend_on_the_others_that_are_asked_about(fit, make_series):
    rows = make_series(seed=3)
    new, given = rows.iloc[:12].set_axis([7] * 12), rows.iloc[12:]
    new.iloc[2, new.columns.get_loc("g")] = None
    whole = fit.predict(new, "observation", given=given)
    assert whole.iloc[2].isna().all() and whole.index.equals(new.index)
    shuffled = fit.predict(new.iloc[[5, 0]], "observation", given=given.iloc[::-1])
    assert_allclose(shuffled, whole.iloc[[5, 0]], rtol=1e-6)
    assert fit.predict(new.iloc[:0], given=given).empty


def test_residuals_are_one_step_ahead_and_loo_is_given_all_others(fit, dense):
    rows = fit.model.data
    some = rows[rows.g.isin(["g1", "g2"])]
    mean, sd = moments(fit, dense, some, lambda j: rows[rows.t < some.t.iloc[j]])
    expected = special.ndtri(stats.norm.cdf(some.y, mean, sd).mean(axis=0))
    assert_allclose(fit.residuals()[some.index], expected, atol=1e-8)
    mean, sd = moments(fit, dense, some, lambda j: rows.drop(some.index[j]))
    logs = fit.to_idata(raw=False).log_likelihood["y"].sel(row=some.index.to_numpy())
    assert_allclose(logs.values.reshape(mean.shape), stats.norm.logpdf(some.y, mean, sd))


def test_simulated_series_have_the_correlation(fit, dense):
    new = pd.DataFrame({"g": ["a"] * 3 + ["b"], "t": [3, 0, 1, 0], "x": 0.0})
    labels, values = fit.model.structure.residual.correlation.labels, fit.draws.pooled
    expected = np.cov(values["mu_coef"][:, 0]) + np.mean(
        [
            dense(dict(zip(labels, own, strict=True)), new) * np.exp(2 * log_sigma)
            for own, log_sigma in zip(values["residual_coef"], values["sigma_coef"], strict=True)
        ],
        axis=0,
    )
    assert_allclose(np.cov(fit.simulate(new, 10_000, seed=1)), expected, atol=0.015)


def test_another_family_conditions_on_its_normal_scores(make_series, quick, dense):
    rows = make_series().assign(y=lambda d: np.exp(d.y))
    fit = quick("y ~ x + ar(t, gr=g)", rows, "lognormal", draws=25)
    new, given = rows.iloc[:4], rows.iloc[4:].copy()
    given["y"] *= np.where(given.g == new.g.iloc[0], 1e5, 1)  # scores of 20, where 1 - F is 1e-90
    mean, sd = moments(fit, dense, new, lambda j: given, np.log)
    assert_allclose(
        fit.predict(new, "median", given=given)["estimate"][1:], np.exp(mean).mean(0)[1:]
    )
    lower = fit.predict(new, given=given)["lower"]
    assert_allclose(lower, np.quantile(np.exp(mean + sd**2 / 2), 0.025, axis=0), rtol=1e-6)


def test_cosy_without_times_leaves_out_only_the_row_itself(make_series, quick, dense):
    rows = make_series()
    fit, new = quick("y ~ x + cosy(gr=g)", rows, draws=25), rows.iloc[:3]
    own = moments(fit, dense, new, lambda j: rows.drop(new.index[j]))[0]
    assert_allclose(fit.predict(new, given=rows)["estimate"], own.mean(axis=0))
    further = moments(fit, dense, new, lambda j: rows)[0]
    assert_allclose(fit.predict(new[["g", "x"]], given=rows)["estimate"], further.mean(axis=0))


def test_the_rows_of_a_new_group_inform_its_effect(make_series, quick):
    rows = make_series(groups=60)
    rows["y"] += rows.g.map(
        dict(zip(rows.g.unique(), np.random.default_rng(1).normal(size=60), strict=True))
    )
    priors = {"sd(Intercept | g)": 1.0, "sigma": 0.5, "residual": {"ar[1]": 0.6}, "Intercept": 1.0}
    fit = quick("y ~ x + (1 | g) + ar(t, gr=g)", rows, priors=priors, draws=500)
    visits = pd.DataFrame({"g": "new", "t": [0, 1, 6], "x": 0.0, "y": [2.0, 2.4, 2.1]})
    cov = 1 + 0.25 * 0.6 ** np.abs(np.subtract.outer(visits.t.values, visits.t.values))
    weights = np.linalg.solve(cov[:2, :2], cov[2, :2])
    mean, sd = 1 + weights @ (visits.y[:2] - 1), np.sqrt(cov[2, 2] - weights @ cov[2, :2])
    for given in visits[:2], visits:
        found = fit.predict(visits[2:], "observation", given=given).iloc[0]
        assert_allclose(found[["estimate", "sd"]], [mean, sd], atol=0.05)
    assert_allclose(fit.residuals(new=visits)[2], (2.1 - mean) / sd, atol=0.08)
    with pytest.warns(distreg.InferenceWarning, match="likely draws"):
        fit.predict(visits[2:], given=visits[:2].assign(y=7.0))
    with pytest.raises(distreg.OptionError, match="never saw"):
        fit.simulate(visits[2:], given=visits[:2])


def test_forecast_continues_each_series(make_series, quick):
    rows = make_series(groups=4).assign(arm=lambda d: d.g < "g2")
    fit = quick("y ~ t + arm + ar(t, gr=g)", rows)
    table = fit.forecast(2)
    assert table.index.names == ["g", "step"] and len(table) == 8
    last = rows[rows.g == "g3"].t.max()
    new = pd.DataFrame({"g": "g3", "t": [last + 1, last + 2], "arm": False})
    assert list(table.loc["g3", "t"]) == list(new.t)
    assert_allclose(table.loc["g3"].drop(columns="t"), fit.predict(new, "observation", given=rows))
    assert_allclose(fit.forecast(new, after=rows), fit.predict(new, "observation", given=rows))
    with pytest.raises(distreg.OptionError, match="'x', which changes"):
        quick("y ~ x + ar(t, gr=g)", rows).forecast(2)


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "W", "h"])
def test_dates_count_in_their_own_steps(frequency, quick):
    days = pd.date_range("2001-01-01", periods=62, freq=frequency)
    rows = pd.DataFrame({"day": days[:60], "t": range(60)}).drop([7, 20, 21])
    rows["y"] = np.random.default_rng(0).normal(size=57).cumsum()
    dated, counted = (quick(f"y ~ arma({time})", rows) for time in ("day", "t"))
    assert_allclose(dated.summary()["mean"], counted.summary()["mean"], rtol=1e-6)
    assert list(dated.forecast(2)["day"]) == list(days[60:])
    assert_allclose(dated.forecast(2)["upper"], counted.forecast(2)["upper"], rtol=1e-5)


def test_given_is_refused_where_it_means_nothing(fit, make_series, quick):
    rows = make_series()
    with pytest.raises(distreg.OptionError, match="sigma is a parameter"):
        fit.predict(rows, "sigma", given=rows)
    with pytest.raises(distreg.DataError, match=r"'g'.*needs it here"):
        fit.predict(rows[["x", "t"]], given=rows)
    with pytest.raises(distreg.DataError, match="repeats within a series"):
        fit.predict(rows, given=pd.concat([rows, rows]))
    with pytest.raises(distreg.DataError, match="only in spelling"):
        fit.predict(rows.assign(g=rows.g.str.upper()), given=rows)
    with pytest.raises(distreg.OptionError, match="independent"):
        quick("y ~ x", rows).predict(rows, given=rows)
