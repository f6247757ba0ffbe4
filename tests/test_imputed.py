"""Multiply imputed tables: against Rubin's rules, a known truth, and the fits to single tables."""

import pickle
import warnings

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import distreg
from benchmarks.imputed import TRUTH, least_squares, missing_at_random, with_ones
from distreg import DataError, DataWarning, InferenceWarning, OptionError
from distreg.inference import memory
from distreg.model.adequacy import Verdict
from distreg.model.imputed import median_verdicts

QUICK = {"method": "laplace", "draws": 100, "chains": 2, "seed": 1, "progress": False}


def jittered(rows, names, count=3, first=15, sd=0.3):
    """Stand in for imputation: move some numbers in the first rows."""
    rng, marks = np.random.default_rng(5), np.arange(len(rows)) < first
    return [
        rows.assign(**{x: rows[x] + marks * rng.normal(0, sd, len(rows)) for x in names})
        for _ in range(count)
    ]


def changed(rows, name, value, at=3):
    return rows.assign(**{name: rows[name].mask(rows.index == at, value)})


def each_table(fit):
    return [fit.table(number + 1) for number in range(fit.model.ntables)]


@pytest.fixture(scope="module")
def tables():
    return missing_at_random(300, 5, seed=0)


@pytest.fixture(scope="module")
def pooled(tables, trusted):
    return trusted("y ~ x + z", tables, method="laplace")


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows(80)


# Against independent answers


def test_the_pooled_fit_follows_rubins_rules(tables, pooled):
    fits = [least_squares(with_ones(x, "xz"), x["y"].to_numpy()) for x in tables]
    estimates, m = np.array([b for b, _, _ in fits]), len(tables)
    within = np.mean([np.diag(covariance) for _, covariance, _ in fits], axis=0)
    between = estimates.var(axis=0, ddof=1)
    r = (1 + 1 / m) * between / within
    df = (m - 1) * (1 + 1 / r) ** 2
    summary = pooled.summary().loc["mu"]
    np.testing.assert_allclose(summary["mean"], estimates.mean(axis=0), atol=0.004)
    np.testing.assert_allclose(summary["sd"], np.sqrt(within + (1 - 1 / m) * between), rtol=0.03)
    np.testing.assert_allclose(summary["fmi"], (r + 2 / (df + 3)) / (r + 1), atol=0.03)
    assert summary.loc["x", "fmi"] > 0.2
    rubin = stats.t.ppf(0.975, df) * np.sqrt(within + (1 + 1 / m) * between)
    narrower = (1 - stats.norm.ppf(0.975) * summary["sd"] / rubin).max()
    told = " ".join(repr(pooled).split()).partition("its interval is ")[2].partition("%")[0]
    assert float(told) == pytest.approx(100 * narrower, abs=2.5)


@pytest.mark.slow
def test_intervals_cover_the_truth_where_single_tables_do_not():
    truth, pooled, single = pd.Series(TRUTH), [], []
    for seed in range(60):
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            fit = distreg.fit("y ~ x + z", missing_at_random(150, 10, seed), **QUICK)
        for scores, own in (pooled, fit), (single, fit.table(1)):
            summary = own.summary().loc["mu"]
            scores.append((summary["mean"] - truth) / summary["sd"])
    assert 0.9 < np.mean(np.abs(pooled) < 1.96) < 0.99
    assert 0.85 < np.std(pooled) < 1.15 < np.std(single)


@pytest.mark.slow
def test_identical_tables_are_one_fit(rows, rough):
    formula = "y | weights(count) ~ s(x) + poly(z, 2) + scale(w) * f + (1 | g), sigma ~ ns(v, 2)"
    one, same = rough(formula, rows), rough(formula, [rows, rows.copy(), rows])
    assert_frame_equal(same.model.priors, one.model.priors)
    assert_frame_equal(same.model.design(), one.model.design())
    gaps = same.side_by_side(one)
    assert gaps["difference"].abs().max() < 0.15
    np.testing.assert_allclose(gaps["sd_ratio"], 1, atol=0.15)
    assert same.summary()["fmi"].max() < 0.02
    assert "all alike" in repr(same)
    assert "are few" not in repr(same)


def test_a_list_of_one_table_is_that_table(rows):
    one, listed = (distreg.fit("y ~ x", data, **QUICK) for data in (rows, [rows]))
    assert_frame_equal(listed.summary(), one.summary())
    assert repr(listed) == repr(one)
    assert listed.table(1) is listed


# One design


def test_scaling_is_learnt_from_all_tables_and_priors_are_shared(rows):
    tables = jittered(rows, "xy", sd=2)
    model = distreg.Model("y ~ center(x) + (1 | g), sigma ~ x", tables)
    centre = pd.concat(tables)["x"].mean()
    given = []
    for number, table in enumerate(tables, 1):
        own = model.table(number)
        np.testing.assert_allclose(own.design()["center(x)"], table["x"] - centre)
        given.append(own.posterior.priors.given(model.posterior.priors.start))
    for prior in given[1:]:
        np.testing.assert_array_equal(prior.mean, given[0].mean)
        np.testing.assert_array_equal(prior.diagonal, given[0].diagonal)


def test_a_grown_basis_spans_every_table(make_rows):
    rows = make_rows(400).assign(y=lambda d: np.sin(18 * d["x"]) + 0.2 * d["z"])
    model = distreg.Model("y ~ s(x)", [rows, changed(rows, "x", 1.1)])
    (smooth,) = (term.smooth for term in model.structure.terms[1:2])
    assert smooth.k[0] > 10
    assert smooth.limits[0][1] == 1.1


@pytest.mark.slow
def test_a_process_has_the_places_of_every_table(rows):
    for formula in "y ~ gp(x, z, cov='exponential')", "y ~ gp(x, z, cov='exponential', iso=False)":
        model = distreg.Model(formula, jittered(rows, "x", count=30, first=20))
        assert len(model.structure.terms[1].places) == 60 + 30 * 20


def test_a_group_that_a_table_lacks_is_drawn_from_the_population(rows, rough):
    moved = rows.assign(g=rows["g"].mask(rows["g"] == "g0", "new"))
    fit = rough("y ~ x + z + (1 | g)", [rows, moved])
    lacking, having = (x.group_effects().loc["mu", "Intercept", "new"] for x in each_table(fit))
    sd = fit.table(1).summary().loc[("mu", "sd(Intercept | g)"), ["mean", "sd"]]
    assert lacking["sd"] == pytest.approx(np.hypot(*sd), rel=0.1)
    assert abs(lacking["estimate"]) < 0.1 * lacking["sd"]
    own = fit.table(1).group_effects().loc["mu", "Intercept", "g0"]
    np.testing.assert_allclose(having, own, atol=0.2 * own["sd"])


def test_components_keep_their_numbers_across_tables(rough):
    # Two lines cross at the mean of x, which the imputed rows move to either side of the crossing.
    rng = np.random.default_rng(0)
    x, sign = np.linspace(-1, 1, 200), np.resize([1, -1], 200)
    lines = pd.DataFrame({"x": x, "y": 2 * sign * x + rng.normal(0, 0.2, 200)})
    shifts = [(np.arange(200) // 40 == 2) * shift for shift in (1, -1)]
    tables = [lines.assign(x=x + own, y=lines["y"] + 2 * sign * own) for own in shifts]
    family = distreg.mixture("gaussian", 2)
    apart = [rough("y ~ x", own, family, **QUICK).summary()["mean"]["mu1", "x"] for own in tables]
    assert apart[0] * apart[1] < 0
    fit = rough("y ~ x", tables, family, **QUICK)
    assert fit.summary().loc[("mu1", "x"), "sd"] < 0.1
    assert_frame_equal(fit.states(), sum(own.states() for own in each_table(fit)) / 2)


def test_tables_keep_to_one_mirror_image_of_a_curve(rough):
    rng = np.random.default_rng(0)
    t = np.linspace(0.1, 8, 80)
    rows = pd.DataFrame({"t": t, "y": np.exp(-0.3 * t) + np.exp(-2 * t) + rng.normal(0, 0.02, 80)})
    formula = "y ~ nl(exp(-a * t) + exp(-b * t)), log(a) ~ 1, log(b) ~ 1"
    fit = rough(formula, jittered(rows, "t", sd=0.02), **QUICK)
    rates = fit.summary().loc[["a", "b"]]
    np.testing.assert_allclose(np.exp(rates["mean"]), [0.3, 2], rtol=0.1)
    assert rates["sd"].max() < 0.1


# Convergence


def test_tables_that_disagree_raise_no_alarm(rows, trusted):
    fit = trusted("y ~ x", [rows, rows.assign(y=rows["y"] + 3)], draws=500)
    summary, report = fit.summary(), fit.diagnostics()
    assert summary["r_hat"].max() < 1.01
    assert summary["ess"].min() > 400
    assert summary.loc[("mu", "Intercept"), "fmi"] > 0.95
    assert report.ok
    assert report.tables["ok"].tolist() == [True, True]
    worst = np.minimum(*(own.summary()["ess"] for own in each_table(fit)))
    assert_series_equal(summary["ess"], worst)
    assert "Converged in every table" in repr(fit)
    assert "2 imputed, which differ in 80 rows ('y')" in fit._repr_html_().replace("&#x27;", "'")


def test_a_table_that_fails_is_named(rows):
    # Only in the second table is each group all 0 or all 1, which is too much for Laplace.
    mixed = rows.assign(y=rows["z"] > 0)
    with pytest.warns(InferenceWarning, match="^In table 2 of 3: The Laplace") as caught:
        fit = distreg.fit(
            "y ~ (1 | g)", [mixed, rows.assign(y=rows["g"] > "g4"), mixed], "bernoulli", **QUICK
        )
    assert len(caught) == 1
    assert fit.diagnostics().tables["ok"].tolist() == [True, False, True]
    assert "In table 2 of 3" in repr(fit)
    assert not fit.table(1).draws.problems


def test_one_table_of_many_does_not_fail_a_smooth():
    fine, bad = (
        Verdict("mu", "s(x)", [10], p, [20], c) for p, c in [(0.4, {}), (1e-5, {"x": 0.5})]
    )
    assert median_verdicts([[fine], [bad], [fine]]) == [fine]
    assert median_verdicts([[bad], [bad], [fine]]) == [bad]


@pytest.mark.slow
def test_nuts_agrees_with_mcmc(tables, trusted):
    fits = [trusted("y ~ x + z", tables[:2], method=method) for method in ("nuts", "mcmc")]
    gaps = fits[0].side_by_side(fits[1])
    assert gaps["difference"].abs().max() < 0.1
    np.testing.assert_allclose(gaps["sd_ratio"], 1, atol=0.06)
    assert fits[0].diagnostics().divergences == 0


# Each table's draws go with its rows


def means_by_hand(fit, tables):
    """Return the draws of each row's mean and of sigma, for y ~ x + z."""
    b = np.split(fit.draws.pooled["mu_coef"], len(tables))
    means = np.vstack([own @ with_ones(x, "xz").T for own, x in zip(b, tables, strict=True)])
    return means, np.exp(fit.draws.pooled["sigma_coef"])


def test_predictions_pair_each_table_with_its_draws(tables, pooled):
    means, sigma = means_by_hand(pooled, tables)
    found = pooled.predict()
    np.testing.assert_allclose(found["estimate"], means.mean(axis=0))
    np.testing.assert_allclose(found["upper"], np.quantile(means, 0.975, axis=0))
    assert_frame_equal(pooled.predict(tables), found)
    y = tables[0]["y"].to_numpy()
    logs = stats.norm.logpdf(y, means, sigma)
    np.testing.assert_allclose(pooled.log_density(), np.log(np.exp(logs).mean(axis=0)))
    np.testing.assert_allclose(pooled.idata.log_likelihood["y"].values.reshape(logs.shape), logs)
    assert pooled.idata.posterior["table"].values.tolist() == np.repeat(range(1, 6), 4).tolist()
    np.testing.assert_allclose(pooled.cdf(), stats.norm.cdf(y, means, sigma).mean(0), atol=0.01)
    upper = pooled.quantile(q=0.9)[0.9].to_numpy()
    np.testing.assert_allclose(stats.norm.cdf(upper, means, sigma).mean(axis=0), 0.9, atol=0.01)
    sd = np.sqrt(means.var(axis=0) + np.mean(sigma**2))
    np.testing.assert_allclose(pooled.predict(what="observation")["sd"], sd, rtol=0.04)
    # One table of new rows meets all the draws.
    everywhere = pooled.draws.pooled["mu_coef"] @ with_ones(tables[0], "xz").T
    np.testing.assert_allclose(pooled.predict(tables[0])["sd"], everywhere.std(axis=0, ddof=1))


def test_each_simulated_data_set_comes_from_one_table(rows, rough):
    exact = rows.assign(y=rows["x"] + 0.01 * rows["z"])
    fit = rough("y ~ x", [exact, -exact[["x", "y"]]], **QUICK)
    simulated = fit.simulate(draws=6, seed=1)
    assert simulated.columns.tolist() == list(range(6))
    assert sorted(simulated.corrwith(rows["x"]).round(2)) == [-1] * 3 + [1] * 3


def test_effects_average_over_each_tables_own_rows(rows, rough):
    tables = jittered(rows, "z", first=60, sd=1)
    fit = rough("y ~ x * z", tables, **QUICK)
    b, stacked = np.split(fit.draws.pooled["mu_coef"], 3), pd.concat(tables)["z"]
    slopes = np.hstack([x[:, 1] + x[:, 3] * t["z"].mean() for x, t in zip(b, tables, strict=True)])
    expected = [slopes.mean(), slopes.std(ddof=1)]
    np.testing.assert_allclose(fit.slope("x").iloc[0, :2], expected, rtol=1e-5)
    np.testing.assert_allclose(fit.contrast("x", [0, 1]).iloc[0, :2], expected)
    # The ranges of by= are common to the tables, though their rows are not.
    low = [t["z"][t["z"] < stacked.median()].mean() for t in tables]
    expected = np.mean([x[:, 1] + x[:, 3] * z for x, z in zip(b, low, strict=True)])
    assert fit.contrast("x", [0, 1], by="z", bins=2).iloc[0, 0] == pytest.approx(expected, abs=0.01)
    with pytest.warns(DataWarning, match="Extrapolating") as caught:
        rough("y ~ s(z, k=5)", tables, **QUICK).predict([t.assign(z=t["z"] * 9) for t in tables])
    assert len(caught) == 1


def test_checks_use_the_first_table_and_say_so(pooled):
    assert_series_equal(pooled.residuals(seed=1), pooled.table(1).residuals(seed=1))
    assert_frame_equal(pooled.centile_table(), pooled.table(1).centile_table())
    assert pooled.plot_qq().get_title() == "Imputed table 1 of 5"
    assert pooled.plot_qq(new=pooled.model.data).get_title() == ""
    ax = pooled.plot("x")
    assert "Imputed" in ax.get_legend().get_texts()[-1].get_text()
    assert len(ax.collections[-1].get_offsets()) == pooled.model.imputations.imputed()["x"].sum()


def test_an_imputed_response_is_fitted_but_not_scored(rows, rough):
    fit = rough("y ~ x", jittered(rows, "xy"), **QUICK)
    imputed = np.arange(80) < 15
    assert fit.predict().notna().all(axis=None)
    for scores in fit.cdf(), fit.zscore(), fit.log_density(), fit.crps(), fit.loo().elpd_i:
        np.testing.assert_array_equal(scores.isna(), imputed)
    assert fit.idata.observed_data["row"].values.tolist() == list(range(15, 80))
    assert "an imputed response is not scored" in repr(fit.loo())
    with pytest.raises(DataError, match="in every row, so none is scored"):
        rough("y ~ x", jittered(rows, "y", first=80), **QUICK).loo()


def test_cross_validation_is_the_mean_over_tables(rows, rough):
    tables = jittered(rows, "x", count=2)
    fit, simple = (rough(formula, tables, **QUICK) for formula in ("y ~ x", "y ~ 1"))
    assert fit.loo().elpd == pytest.approx(np.mean([x.loo().elpd for x in each_table(fit)]))
    folds = [x.kfold(2, seed=3, progress=False) for x in (fit, *each_table(fit))]
    assert_series_equal(folds[0].elpd_i, (folds[1].elpd_i + folds[2].elpd_i) / 2)
    ranking = distreg.compare({"simple": simple, "x": fit})
    assert ranking.index[0] == "x"
    assert ranking["elpd"].iloc[0] == pytest.approx(fit.loo().elpd)


def test_groups_to_hold_out_must_be_the_same_in_every_table(rows, rough):
    fit = rough("y ~ x + (1 | g)", [rows, rows.assign(g=rows["g"].to_numpy()[::-1])], **QUICK)
    with pytest.raises(OptionError, match="groups to hold out differ"):
        fit.kfold(2, by="g", progress=False)


@pytest.mark.slow
def test_curves_of_survival_and_their_test(rows, rough):
    times = rows.assign(y=np.exp(rows["y"]))
    fit = rough("y ~ x + z", jittered(times, "x"), "weibull", **QUICK)
    for options in {}, {"versus": {"z": 0}}:
        own = [x.survival(None, [1, 2], **options)["estimate"] for x in each_table(fit)]
        assert_series_equal(fit.survival(None, [1, 2], **options)["estimate"], sum(own) / 3)
    d = np.array([x.proportional_hazards().loc["x", "chi2"] for x in each_table(fit)])
    r = 4 / 3 * np.sqrt(d).var(ddof=1)
    p_value = stats.f.sf(max(d.mean() - 2 * r, 0) / (1 + r), 1, 2 * (1 + 1 / r) ** 2)
    assert fit.proportional_hazards().loc["x", "p_value"] == pytest.approx(p_value)


@pytest.mark.slow
def test_a_hidden_markov_model_pools_its_states_and_forecasts(rough):
    rng = np.random.default_rng(0)
    level = 3.0 * (np.arange(150) // 15 % 2)
    rows = pd.DataFrame({"t": np.arange(150), "y": level + rng.normal(0, 0.5, 150)})
    tables = [rows, changed(rows, "y", 0.0, at=149)]
    fit = rough("y ~ 1", tables, distreg.hmm("gaussian", 2, time="t"), **QUICK)
    own = [x.forecast(2)["state 2"] for x in each_table(fit)]
    assert own[0][1] > 0.8 > 0.2 > own[1][1]
    assert_series_equal(fit.forecast(2)["state 2"], sum(own) / 2)
    assert fit.initial_states(table=True).iloc[0, 0] > 0.99
    assert np.isnan(fit.loo().elpd_i.iloc[-1])
    with pytest.raises(OptionError, match=r"fit.table\(1\).viterbi"):
        fit.viterbi()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count | trials(I(count + 2)) ~ x + (1 | g)", "binomial"),
        ("I(y / 2) ~ x", "von_mises"),
        ("cbind(count, I(4 - count)) ~ x", "multinomial"),
        ("C(count) ~ x", "cumulative"),
        ("y | se(e, sigma=True) ~ nl(a * exp(b * x)), a ~ 1, b ~ 1", "gaussian"),
    ],
)
def test_every_kind_of_prediction_is_the_mixture_of_the_tables(rows, rough, formula, family):
    fit = rough(formula, jittered(rows, "x"), family, **QUICK)
    densities = [np.exp(own.log_density()) for own in each_table(fit)]
    assert_series_equal(np.exp(fit.log_density()), sum(densities) / 3)
    assert np.allclose(fit.cdf(), sum(own.cdf() for own in each_table(fit)) / 3)
    # Where nothing was imputed, every table has the first one's row.
    for options in {}, {"what": "observation"}, {"groups": "average"}:
        paired, plain = (fit.predict(new, **options)[15:] for new in (None, fit.model.data))
        assert_frame_equal(paired, plain, atol=0.02)
    assert fit.simulate(draws=4, seed=0).shape[0] == 80
    fit.plot_ppc(draws=20)
    plt.close("all")


# Correlated residuals, and several responses


@pytest.fixture(scope="module")
def series():
    """Twenty series of ten steps, with AR(1) noise of 0.6. Ten of the last steps are imputed."""
    rng = np.random.default_rng(0)
    steps = np.arange(10)
    noise = rng.multivariate_normal(np.zeros(10), 0.6 ** np.abs(steps - steps[:, None]), 20).T
    rows = pd.DataFrame({"t": steps[::-1].repeat(20), "g": np.tile(np.arange(20), 10)})
    rows["x"] = rng.normal(size=200)
    return jittered(rows.assign(y=rows["x"] + noise.ravel()), "xy", first=10, sd=0.5)


def test_a_series_is_forecast_from_each_tables_own_past(series, rough):
    fit = rough("y ~ x + ar(t, gr=g)", series, **QUICK)
    noise = np.array([table["y"] - table["x"] for table in series])
    realised = np.corrcoef(noise[:, 20:].ravel(), noise[:, :-20].ravel())[0, 1]
    assert fit.summary().loc[("residual", "ar[1]"), "mean"] == pytest.approx(realised, abs=0.05)
    future = pd.DataFrame({"t": 10, "g": np.arange(20), "x": 0.0})
    means = []
    for own, table in zip(each_table(fit), series, strict=True):
        b, rho, last = own.draws.pooled["mu_coef"], own.draws.pooled["residual_coef"], table[:20]
        means.append(b[:, :1] + rho * (last["y"].to_numpy() - b @ with_ones(last, "x").T))
    means = np.vstack(means)
    np.testing.assert_allclose(fit.forecast(future)["estimate"], means.mean(axis=0), atol=1e-8)
    np.testing.assert_allclose(fit.predict(future, given=series)["sd"], means.std(axis=0, ddof=1))
    assert fit.simulate(future, draws=4, given=series).shape == (20, 4)
    # The rows with an imputed response are left out, but still condition the others.
    logs = np.concatenate([own.idata.log_likelihood["y"][:, :, 10:] for own in each_table(fit)])
    np.testing.assert_allclose(fit.idata.log_likelihood["y"], logs)
    assert_series_equal(fit.residuals(seed=1), fit.table(1).residuals(seed=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "term", ["arma(t, gr=g)", "cosy(gr=g)", "unstr(I(t % 4), gr=g:I(t > 3):I(t > 7))"]
)
def test_every_structure_of_residuals_is_pooled_and_scored(series, rough, term):
    fit = rough(f"y ~ x + {term}", series, **QUICK)
    own = [x.summary()["mean"] for x in each_table(fit)]
    assert_series_equal(fit.summary()["mean"], sum(own) / 3)
    with warnings.catch_warnings(action="ignore", category=InferenceWarning):
        for score in distreg.Fit.loo, lambda x: x.kfold(2, by="g", progress=False):
            scores = [score(x).elpd_i for x in each_table(fit)]
            assert_series_equal(score(fit).elpd_i[10:], sum(scores)[10:] / 3)
    densities = [
        np.exp(x.log_density(given=t)) for x, t in zip(each_table(fit), series, strict=True)
    ]
    assert_series_equal(np.exp(fit.log_density(given=series))[10:], sum(densities)[10:] / 3)
    assert fit.to_idata(posterior_predictive=True).posterior_predictive["y"].shape == (6, 100, 190)
    assert fit.plot_autocorrelation().get_title() == "Imputed table 1 of 3"


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ ar(t, gr=g)", "gaussian"),
        ("y ~ 1", distreg.hmm("gaussian", 2, sequence="g", time="t")),
    ],
)
def test_the_times_of_a_series_cannot_be_imputed(series, formula, family):
    with pytest.raises(DataError, match=r"'t' places the rows in their series.*at index 3"):
        distreg.Model(formula, [series[0], changed(series[0], "t", 12)], family)


def test_several_responses_take_only_one_table(tables):
    with pytest.raises(DataError, match="Several responses cannot be fitted to several imputed"):
        distreg.Model(["y ~ z", "x ~ z"], tables)
    assert distreg.Model(["y ~ z", "x ~ z"], tables[:1]).nobs == 300


# Keeping the fit


def test_saving_pickling_and_refitting(rows, rough, tmp_path):
    tables = jittered(changed(rows, "z", np.nan).astype({"f": "category"}), "x")
    with pytest.warns(DataWarning, match="Dropped 1 of 80") as caught:
        fit = rough("y ~ x + z + f", tables, **QUICK)
    assert len(caught) == 1
    fit.save(tmp_path / "whole.nc")
    for back in distreg.load(tmp_path / "whole.nc"), pickle.loads(pickle.dumps(fit)):
        assert repr(back) == repr(fit)
        assert_frame_equal(back.predict(), fit.predict())
        assert_frame_equal(back.model.table_data(3), tables[2].dropna()[["y", "x", "z", "f"]])
        assert_frame_equal(back.refit(seed=1, progress=False).summary(), fit.summary())
    fit.save(tmp_path / "bare.nc", include_data=False)
    bare = distreg.load(tmp_path / "bare.nc")
    assert_frame_equal(bare.summary(), fit.summary())
    assert_frame_equal(bare.diagnostics().tables, fit.diagnostics().tables)
    assert_frame_equal(bare.predict(tables).dropna(), fit.predict())
    with pytest.raises(DataError, match="no training rows"):
        bare.predict()
    content = (tmp_path / "bare.nc").read_bytes()
    values = pd.concat(tables)["x"].unique()
    assert not any(x.tobytes() in content or repr(float(x)).encode() in content for x in values)


def test_many_tables_keep_a_bounded_number_of_draws(rows, rough, monkeypatch):
    fit = rough("y ~ x", jittered(rows, "x", count=20), draws=400, chains=2)
    assert fit.draws.shape == (40, 100)
    assert len(fit.model.imputations.stack) == 80 + 19 * 15
    assert "800 draws for each table; 4,000 pooled" in repr(fit)
    assert fit.table(7).refit(seed=1, progress=False).draws.shape == (2, 400)
    # There is room for one table's draws, but not for those that are pooled beside them.
    monkeypatch.setattr(memory, "capacity", lambda: 400_000)
    rough("y ~ x", rows)
    with pytest.raises(distreg.InferenceError, match="Lower draws"):
        rough("y ~ x", jittered(rows, "x", count=20))


# Input


def test_tables_of_any_library(rows):
    tables = jittered(rows, "x")
    mixed = tables[0], pl.from_pandas(tables[1]), tables[2].to_dict("list")
    model = distreg.Model("y ~ x + f", mixed)
    for number, table in enumerate(tables, 1):
        np.testing.assert_array_equal(model.table_data(number)["x"], table["x"])


BAD = {
    "is empty": ("y ~ x", lambda d: []),
    "item 1 is no table.*pandas.DataFrame": ("y ~ x", lambda d: d.to_dict("records")),
    "item 1 is no table: .1, 2": ("y ~ x", lambda d: [[1, 2], [3, 4]]),
    "In table 2: .*not a str": ("y ~ x", lambda d: [d, "b.csv"]),
    "limit is 1,000": ("y ~ x", lambda d: [d] * 1001),
    "Table 2 is a Dask": ("y ~ x", lambda d: [d, dd.from_pandas(d, 2)]),
    "Table 2 has 70 rows and table 1 has 80": ("y ~ x", lambda d: [d, d[:70]]),
    "Table 2 has the index 79 where table 1 has 0": ("y ~ x", lambda d: [d, d[::-1]]),
    "In table 3: The data has no column 'x'": ("y ~ x", lambda d: [d, d, d.drop(columns="x")]),
    "has the column 'z', so '.'": ("y ~ .", lambda d: [d[["y", "x"]], d[["y", "x", "z"]]]),
    "missing at index 3 in table 2, but": ("y ~ x", lambda d: [d, changed(d, "x", np.nan)]),
    "missing at index 3 in table 1, but": ("y ~ x", lambda d: [changed(d, "x", np.nan), d]),
    "numbers in table 1, but text in table 2": ("y ~ x", lambda d: [d, d.astype({"x": str})]),
    "other categories in table 2": (
        "y ~ f",
        lambda d: [x.astype({"f": "category"}) for x in (d, changed(d, "f", "q"))],
    ),
    "level 'q' in only some.*tables 1 and 3": ("y ~ f", lambda d: [d, changed(d, "f", "q"), d]),
    "'f:h' has the level 'a:h0'.*table 2": (
        "y ~ f * h",
        lambda d: [d, d.assign(h=d["h"].mask((d["f"] == "a") & (d["h"] == "h0"), "h1"))],
    ),
    "In table 2: .*x is constant": ("y ~ x", lambda d: [d, d.assign(x=1.0)]),
    "In table 2: log.e. is nan at index 3": ("y ~ log(e)", lambda d: [d, changed(d, "e", -1)]),
    "at index 3 of table 2": ("y ~ s(log(e))", lambda d: [d, changed(d, "e", -1)]),
    "weight at index 3 is zero": ("y | weights(count) ~ x", lambda d: [d, changed(d, "count", 0)]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_lists(rows, message):
    formula, make = BAD[message]
    with pytest.raises(DataError, match=message):
        distreg.Model(formula, make(rows))


def test_a_category_of_the_response_must_be_in_every_table(rows):
    with pytest.raises(DataError, match="level '4' in only some"):
        distreg.Model("count ~ x", [rows, changed(rows, "count", 4)], "cumulative")


def test_questions_that_need_one_table(tables, pooled):
    with pytest.raises(OptionError, match=r"model.table\(1\).to_pymc"):
        pooled.model.to_pymc()
    with pytest.raises(OptionError, match="no table 6"):
        pooled.table(6)
    with pytest.raises(OptionError, match="no table 0"):
        pooled.model.table(0)
    with pytest.raises(OptionError, match="needs one table of rows"):
        pooled.plot_density(None)
    with pytest.raises(DataError, match="has 5 imputed tables, and the list of new rows has 2"):
        pooled.predict(tables[:2])
    with pytest.raises(DataError, match="missing value in only one of tables 1 and 5"):
        pooled.predict([*tables[:4], changed(tables[4], "x", np.nan)])


def test_a_measured_predictor_beside_imputed_ones_pools_each_tables_answer():
    rng = np.random.default_rng(1)
    x, z, error, noise = rng.normal(size=(4, 100))
    rows = pd.DataFrame({"w": x + error / 5, "z": z + x, "t": np.exp(x - z + noise / 2)})
    fit = distreg.fit("t ~ me(w, 0.2) + z", jittered(rows, ["z"], sd=1), "lognormal", **QUICK)
    for ask in (
        lambda fit: fit.contrast("z", [0, 1], what="mu"),
        lambda fit: fit.slope("w", what="mu"),
        lambda fit: fit.survival(None, 1.0, versus={"z": 0}),
    ):
        each = [ask(own)["estimate"] for own in each_table(fit)]
        np.testing.assert_allclose(ask(fit)["estimate"], np.mean(each, axis=0), atol=1e-6)
