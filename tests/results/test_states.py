import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg

QUICK = {"method": "laplace", "seed": 1, "progress": False}


def chain(n, seed, stay=(0.9, 0.8)):
    rng, states = np.random.default_rng(seed), np.zeros(n, int)
    stay = np.broadcast_to(stay, (n, 2))
    for t in range(1, n):
        states[t] = states[t - 1] if rng.random() < stay[t, states[t - 1]] else 1 - states[t - 1]
    return states, rng.normal(3.0 * states, 1.0)


@pytest.fixture(scope="module")
def series():
    states, y = chain(600, 0)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600) % 200, "D")
    frame = pd.DataFrame(
        {"y": y, "day": day, "unit": np.repeat(list("abc"), 200), "true": states + 1}
    )
    frame.loc[[5, 6, 300], "y"] = np.nan
    return frame


@pytest.fixture(scope="module")
def hmm(series):
    family = distreg.hmm("gaussian", 2, sequence="unit", time="day")
    return distreg.fit("y ~ 1", series.sample(frac=1, random_state=0), family, **QUICK)


@pytest.fixture(scope="module")
def lines():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 500))
    second = rng.random(500) < special.expit(0.5 + w)
    y = np.where(second, 3 + 2 * x, 2 * x) + rng.normal(0, 0.5, 500)
    return pd.DataFrame({"x": x, "w": w, "y": y, "true": second + 1})


@pytest.fixture(scope="module")
def mixture(lines):
    return distreg.fit("y ~ x, weight ~ w", lines, distreg.mixture("gaussian", 2), **QUICK)


def test_a_mixture_finds_parallel_lines_and_their_weights(mixture, lines):
    summary = mixture.summary()
    truth = [0, 2, np.log(0.5), 3, 2, np.log(0.5), 0.5, 1]
    assert (abs(summary["mean"] - truth) < 3 * summary["sd"]).all()
    assert (mixture.viterbi() == lines["true"]).mean() > 0.98
    np.testing.assert_allclose(mixture.states().sum(axis=1), 1)
    first, second = (mixture.predict(lines[["w"]], f"weight{j}")["estimate"] for j in (1, 2))
    np.testing.assert_allclose(first + second, 1)
    expected = 2 * lines["x"] + 3 * special.expit(0.5 + lines["w"])
    assert abs(mixture.predict()["estimate"] - expected).mean() < 0.15


def test_mixture_rows_do_not_depend_on_one_another(mixture, lines):
    new = lines.iloc[[7, 7, 2]].assign(x=[lines.x[7], np.nan, lines.x[2]])
    states = mixture.states(new)
    assert states.iloc[1].isna().all()
    np.testing.assert_allclose(states.iloc[[0, 2]], mixture.states().iloc[[7, 2]])
    assert mixture.viterbi(new).isna().tolist() == [False, True, False]


def test_three_weights_are_probabilities():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([6, 0, 12], 600, p=[0.5, 0.2, 0.3]))
    fit = distreg.fit("y ~ 1", {"y": y}, distreg.mixture("gaussian", 3), **QUICK)
    row = fit.parameters().iloc[0]
    np.testing.assert_allclose(row[["mu1", "mu2", "mu3"]], [0, 6, 12], atol=0.3)
    np.testing.assert_allclose(row[["weight1", "weight2", "weight3"]], [0.2, 0.5, 0.3], atol=0.05)
    assert fit.predict(what="weight3")["estimate"].iloc[0] == pytest.approx(row["weight3"])


@pytest.mark.parametrize("seed", [1, 2])
def test_equal_means_are_numbered_by_spread_in_every_chain(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, rng.choice([1, 5], 500))
    fit = distreg.fit("y ~ 1", {"y": y}, distreg.mixture("gaussian", 2), seed=seed, progress=False)
    posterior = fit.idata.posterior
    np.testing.assert_allclose(posterior["sigma1"].mean("draw"), 1, rtol=0.25)
    np.testing.assert_allclose(posterior["sigma2"].mean("draw"), 5, rtol=0.25)


def test_rounded_values_do_not_capture_a_component():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([0, 8], 300), 1.5).round()
    fit = distreg.fit("y ~ 1", {"y": y}, distreg.mixture("gaussian", 2), **QUICK)
    np.testing.assert_allclose(fit.parameters().iloc[0][["sigma1", "sigma2"]], 1.5, rtol=0.2)


def test_a_needless_component_warns():
    y = np.random.default_rng(0).normal(size=200)
    with pytest.warns(distreg.InferenceWarning, match="fewer components"):
        distreg.fit(
            "y ~ 1", {"y": y}, distreg.mixture("gaussian", 2), draws=300, seed=1, progress=False
        )


def test_two_modes_of_equal_weight_warn():
    half = np.concatenate([np.linspace(0.05, 1, 20), np.linspace(9, 11, 40)])
    with pytest.warns(distreg.InferenceWarning, match="another mode"):
        distreg.fit("y ~ 1", {"y": np.append(half, -half)}, distreg.mixture("gaussian", 2), **QUICK)


def test_a_chain_is_recovered_in_the_users_order(hmm, series):
    assert hmm.nobs == 600
    np.testing.assert_allclose(hmm.transition(), [[0.9, 0.1], [0.2, 0.8]], atol=0.06)
    assert hmm.states().index.equals(hmm.model.data.index)
    assert (hmm.viterbi().sort_index() == series["true"]).mean() > 0.95
    np.testing.assert_allclose(hmm.states().sort_index(), hmm.states(series))
    assert hmm.states().notna().all(axis=None)


def test_scores_are_one_step_ahead(hmm, series):
    p = {name: x.values.ravel() for name, x in hmm.idata.posterior.items()}
    second, expected = np.full(len(p["mu1"]), 0.5), []
    for y in series["y"][:80]:
        a, b = (stats.norm.pdf(y, p[f"mu{j}"], p[f"sigma{j}"]) for j in (1, 2))
        density = (1 - second) * a + second * b
        expected.append(np.log(density.mean()))
        second = second if np.isnan(y) else second * b / density
        second = second * p["transition2_2"] + (1 - second) * p["transition1_2"]
    np.testing.assert_allclose(hmm.log_density().sort_index()[:80], expected)
    residuals = hmm.residuals(seed=1).sort_index()
    assert abs(residuals.autocorr()) < 0.1 < series["y"].autocorr()
    assert stats.kstest(residuals.dropna(), "norm").pvalue > 0.01


def test_forecast_follows_the_transition_matrix(hmm, series):
    forecast, matrix = hmm.forecast(30), hmm.transition().to_numpy()
    last = hmm.states(series).iloc[199].to_numpy()
    shares = forecast.loc["a", ["state 1", "state 2"]]
    np.testing.assert_allclose(shares.loc[1], last @ matrix, atol=0.005)
    long_run = hmm.predict(pd.DataFrame(index=[0]))["estimate"].iloc[0]
    assert forecast.loc[("a", 30), "estimate"] == pytest.approx(long_run, abs=0.02)


def test_simulated_series_are_as_persistent_as_the_data(hmm, series):
    simulated = hmm.simulate(series, 20, seed=1)
    assert simulated.apply(pd.Series.autocorr).mean() == pytest.approx(
        series["y"].autocorr(), abs=0.08
    )


def test_initial_states_are_a_joint_categorical(series):
    import pymc as pm

    with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
        fit = distreg.fit("y ~ 1", series, distreg.hmm("gaussian", 2, 2, "unit"), **QUICK)
    table = fit.initial_states(table=True)
    assert list(table.index) == list("abc")
    assert fit.transition().shape == (4, 2)
    np.testing.assert_allclose(table[1].sum(axis=1), fit.states()[1].iloc[[0, 200, 400]])
    logp = pm.logp(fit.initial_states(), np.array([0, 1])).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(np.exp(logp), table[1, 2])


@pytest.mark.slow
def test_transitions_take_a_formula():
    w = np.random.default_rng(1).normal(size=2000)
    stay = np.column_stack([special.expit(2 - w), np.full(2000, 0.8)])
    data = pd.DataFrame({"y": chain(2000, 2, stay)[1], "w": w})
    family = distreg.hmm("gaussian", 2)
    fit = distreg.fit("y ~ 1, transition ~ w", data, family, **QUICK)
    slopes = fit.summary().xs("w", level="term")
    assert (abs(slopes["mean"] - [1, 0]) < 3 * slopes["sd"]).all()
    exact = fit.refit("mcmc", draws=300, seed=1, progress=False).summary()
    np.testing.assert_allclose(fit.summary()["sd"], exact["sd"], rtol=0.12)
    assert fit.forecast(pd.DataFrame({"w": [0.0, 1]}, index=["a", "b"])).index.tolist() == [
        "a",
        "b",
    ]
    with pytest.raises(distreg.OptionError, match="depend on 'w'"):
        fit.forecast(2)


def test_cross_validation_holds_out_sequences(hmm):
    assert len(hmm.loo().pointwise) == len(hmm.kfold(progress=False).pointwise) == 597
    assert hmm.kfold(progress=False).elpd == pytest.approx(hmm.loo().elpd, rel=0.01)
    with pytest.raises(distreg.OptionError, match="whole sequences"):
        hmm.kfold(by="day")


@pytest.mark.parametrize("name", ["hmm", "mixture"])
def test_views_and_plots(name, request):
    fit = request.getfixturevalue(name)
    assert fit.model.family.name in repr(fit)
    assert fit.diagnostics().ok
    assert fit.plot_states()[1].get_ylabel() == "probability"
    assert fit.quantile(fit.model.data[:5], [0.1, 0.9]).diff(axis=1)[0.9].gt(0).all()
    assert fit.centile_table().notna().all(axis=None)
    fit.plot_qq(seed=1)
    fit.plot_ppc(seed=1)


def test_prior_predictive_series_follow_their_chain(series):
    priors = {"mu1": 0, "mu2": 100, "transition1_2": 0.1, "transition2_1": 0.3}
    model = distreg.Model("y ~ 1", series, distreg.hmm("gaussian", 2), priors=priors)
    second = model.prior_predictive(20, seed=1).prior_predictive["y"].values[0] > 50
    assert second[:, 1:][second[:, :-1]].mean() == pytest.approx(0.7, abs=0.04)
    assert second.mean() == pytest.approx(0.25, abs=0.04)


def test_bad_series(series):
    with pytest.raises(distreg.DataError, match=r"'day' repeats.*sequence="):
        distreg.Model("y ~ 1", series, distreg.hmm("gaussian", 2, time="day"))
    with pytest.raises(distreg.DataError, match="Did you mean 'unit'"):
        distreg.Model("y ~ 1", series, distreg.hmm("gaussian", 2, sequence="units"))
    with pytest.raises(distreg.DataError, match="no weights"):
        distreg.Model("y | weights(true) ~ 1", series, distreg.hmm("gaussian", 2))
    with pytest.raises(distreg.OptionError, match=r"distreg\.hmm"):
        distreg.fit("true ~ 1", series, **QUICK).states()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hmm", "mixture"])
def test_mcmc_agrees_with_nuts(name, request):
    fit = request.getfixturevalue(name)
    ours, theirs = (fit.refit(method, seed=1, progress=False) for method in ("mcmc", "nuts"))
    table = ours.side_by_side(theirs)
    assert table["difference"].abs().max() < 0.15
    np.testing.assert_allclose(table["sd_ratio"], 1, atol=0.1)
