"""Fits with correlated residuals: their input, invariances, checks and engines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import distreg
from distreg import DataError, FormulaError, OptionError, Prior


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("y ~ ar(t)", "gaussian", DataError, "time repeats .* name them with gr="),
        ("y ~ ar(t, gr=h)", "gaussian", DataError, "where t is . and h is h."),
        ("y ~ unstr(t, gr=h)", "gaussian", DataError, "time repeats"),
        ("y ~ ar(t, gr=g) + ma(t, gr=g)", "gaussian", FormulaError, "has ar.t, gr=g. already"),
        ("y ~ x, sigma ~ ar(t, gr=g)", "gaussian", FormulaError, "belongs in the first part"),
        ("t ~ ar(uneven, gr=g)", "poisson", FormulaError, r"ar1\(uneven, gr=g\)"),
        ("t ~ cosy(gr=g)", "hurdle_gamma", FormulaError, r"\(1 \| g\)"),
        ("y | cens(t > 3) ~ ar(t, gr=g)", "gaussian", FormulaError, "a censored row"),
        ("y | weights(t + 1) ~ ar(t, gr=g)", "gaussian", FormulaError, "more than once"),
        ("y ~ ar(t, gr=g)", distreg.hmm("gaussian", 2), FormulaError, "hidden Markov"),
        ("y ~ unstr(uneven, gr=g)", "gaussian", DataError, "48 visits; the limit is 20"),
        ("y ~ ma(uneven, gr=g)", "gaussian", DataError, "no common step"),
        ("y ~ ar(t, gr=g, p=13)", "gaussian", FormulaError, "the limit is 12"),
        ("y ~ ar(t, gr=g, q=1)", "gaussian", FormulaError, "no option 'q'"),
        ("y ~ arma(t, gr=g, p=0, q=0)", "gaussian", FormulaError, "independent"),
        ("y ~ cosy(g)", "gaussian", FormulaError, r"Write cosy\(gr=g\)"),
        ("y ~ ar(t | g)", "gaussian", FormulaError, r"ar\(time, gr=g\)"),
        ("y ~ ar(h, gr=g)", "gaussian", DataError, "numbers are needed"),
        ("y ~ x:ar(t, gr=g)", "gaussian", FormulaError, "stands alone"),
        ("y ~ ar(t, gr=g:t)", "gaussian", DataError, "no two rows"),
        ("y ~ (1 + x | g) + cosy(gr=g)", "gaussian", FormulaError, "tell the two apart"),
    ],
)
def test_bad_input(formula, family, error, message, make_series):
    with pytest.raises(error, match=message):
        distreg.Model(formula, make_series(), family)


def test_too_many_effects_in_one_series_are_refused():
    rows = {"y": np.random.default_rng(0).normal(size=600), "t": np.arange(600)}
    with pytest.raises(distreg.InferenceError, match="the limit is 500"):
        distreg.fit("y ~ rw(t) + ma(t)", rows, progress=False)


@pytest.mark.parametrize("structure", ["ar(t, gr=g)", "ar(uneven, gr=g)", "ma(t, gr=g)"])
def test_order_labels_and_units_change_nothing(structure, make_series, quick):
    rows = make_series()
    other = rows.sort_values("x").assign(
        g=lambda d: "z" + d.g.str[::-1], t=lambda d: 2000 + d.t / 12, uneven=lambda d: 30 * d.uneven
    )
    other["y"] *= 1000
    first, second = (quick(f"y ~ x + {structure}", own) for own in (rows, other))
    assert_allclose(second.residuals()[rows.index], first.residuals(), atol=1e-4)


def test_a_missing_response_is_a_gap(make_series, quick):
    rows = make_series()
    holed = rows.assign(y=rows.y.mask(rows.t == 2))
    with pytest.warns(distreg.DataWarning, match="Dropped"):
        found = quick("y ~ x + ar(t, gr=g, p=2)", holed)
    assert_allclose(found.summary(), quick("y ~ x + ar(t, gr=g, p=2)", holed.dropna()).summary())


@pytest.mark.parametrize("structure", ["ar(t, gr=g)", "cosy(gr=g)"])
def test_a_negative_correlation_is_found(structure, make_series, quick):
    fit = quick(f"y ~ x + {structure}", make_series(groups=400, visits=2, rho=-0.6))
    assert_allclose(fit.summary().loc["residual", "mean"], -0.6, atol=0.08)


def test_a_fixed_correlation_gives_generalised_least_squares(make_series, quick, dense):
    rows = make_series(groups=40)
    priors = {
        "residual": {"ar[1]": 0.8},
        "sigma": 0.5,
        "x": Prior("Flat"),
        "Intercept": Prior("Flat"),
    }
    fit = quick("y ~ x + ar(uneven, gr=g)", rows, priors=priors, draws=4000)
    x, matrix = np.column_stack([np.ones(len(rows)), rows.x]), dense({"ar[1]": 0.8}, rows, "uneven")
    cov = np.linalg.inv(x.T @ np.linalg.solve(0.25 * matrix, x))
    expected, sd = cov @ x.T @ np.linalg.solve(0.25 * matrix, rows.y), np.sqrt(np.diag(cov))
    summary = fit.summary()
    assert_allclose((summary.loc["mu", "mean"] - expected) / sd, 0, atol=0.05)
    assert_allclose(summary.loc["mu", "sd"], sd, rtol=0.04)
    assert_allclose(summary.loc[("residual", "ar[1]"), "mean"], 0.8)
    assert fit.model.priors.loc[("residual", "ar[1]"), "prior"] == "fixed at 0.8"


def test_priors_on_a_correlation(make_series, quick):
    rows, tight = make_series(), Prior("Normal", mu=-0.2, sigma=0.01)
    fit = quick("y ~ x + arma(t, gr=g)", rows, priors={"residual": {"ma[1]": tight}})
    assert_allclose(
        fit.summary().loc[("residual", "ma[1]"), ["mean", "sd"]], [-0.2, 0.01], atol=4e-3
    )
    for priors, message in [
        ({"ar[1]": 0.5}, "Write priors={'residual'"),
        ({"residual": 0.5}, "takes priors by name"),
        ({"residual": {"ar[3]": 0.5}}, r"ar\[1\]"),
        ({"residual": {"ar[1]": 0.5}}, "depends on the others"),
    ]:
        with pytest.raises(OptionError, match=message):
            distreg.Model("y ~ ar(t, gr=g, p=2)", rows, priors=priors)
    with pytest.raises(OptionError, match="cannot be fixed at 1"):
        distreg.Model("y ~ ar(t, gr=g)", rows, priors={"residual": {"ar[1]": 1}})


def test_a_strong_correlation_is_not_held_down_by_its_prior(make_series, quick):
    fit = quick("y ~ x + unstr(t, gr=g)", make_series(groups=40, visits=3, rho=0.999))
    assert_allclose(1 - fit.summary().loc[("residual", "cor(0, 1)"), "mean"], 0.001, rtol=0.6)


def test_a_smooth_does_not_chase_the_noise(quick):
    t = np.arange(600)
    noise = signal.lfilter([np.sqrt(0.51)], [1, -0.7], np.random.default_rng(2).normal(size=600))
    rows = pd.DataFrame({"t": t, "y": np.sin(t / 100) + noise})
    with pytest.warns(distreg.DataWarning, match=r"Add ar\(t\)"):
        quick("y ~ s(t)", rows)
    fit = quick("y ~ s(t) + ar(t)", rows)
    assert fit.diagnostics().smooths["k"].item() == 10 and fit.edf()["mu", "s(t)"] < 6
    bars = fit.plot_autocorrelation(lags=3)
    assert np.abs([bar.get_height() for bar in bars.containers[0]]).max() < 0.1
    z = fit.zscore().to_numpy()
    assert_allclose(bars.lines[-1].get_ydata()[0], np.corrcoef(z[1:], z[:-1])[0, 1], atol=1e-3)
    # A wave that the basis lacks is still told from the noise.
    wavy = quick("y ~ s(t) + ar(t)", rows.assign(y=3 * np.sin(t / 12) + noise))
    assert wavy.edf()["mu", "s(t)"] > 18
    assert_allclose(wavy.summary().loc[("residual", "ar[1]"), "mean"], 0.7, atol=0.1)


def test_the_plot_of_any_fit_takes_columns(make_series, quick):
    rows = make_series(groups=100)
    fit = quick("y ~ x", rows)
    ax = fit.plot_autocorrelation("t", by="g", new=rows)
    assert 0.4 < ax.containers[0][0].get_height() < 0.7
    with pytest.raises(OptionError, match="Name the column"):
        fit.plot_autocorrelation()


def test_kfold_scores_whole_series_and_the_future(make_series, quick, dense):
    rows = make_series(groups=8, visits=8)
    # With all but the slope fixed, and x zero in most rows, a refit changes no score there.
    rows["x"] = np.where(rows.t == 0, rows.x, 0.0)
    rows["y"] = 1 + rows.x + 0.5 * rows.e
    priors = {"Intercept": 1.0, "sigma": 0.5, "residual": {"ar[1]": 0.6}}
    fit = quick("y ~ x + ar(t, gr=g)", rows, priors=priors)

    def expected(index, known):
        own = pd.concat([rows.loc[[index]], known[known.g == rows.g[index]]])
        matrix = dense({"ar[1]": 0.6}, own)
        weights = np.linalg.solve(matrix[1:, 1:], matrix[0, 1:])
        sd = 0.5 * np.sqrt(1 - weights @ matrix[0, 1:])
        return stats.norm.logpdf(rows.y[index], 1 + weights @ (own.y.to_numpy()[1:] - 1), sd)

    late = rows.index[rows.t > 4]
    one_step = [expected(i, rows[rows.t < rows.t[i]]) for i in late]
    options = {"progress": False, "draws": 20}
    assert_allclose(fit.kfold(2, by="g", **options).pointwise.elpd[late], one_step, atol=1e-6)
    future = fit.kfold(2, future=True, **options)
    assert_allclose(future.pointwise.elpd[late], one_step, atol=1e-6)
    assert future.pointwise.elpd[rows.t < 3].isna().all() and "its past" in repr(future)
    table = fit.kfold(4, **options).pointwise
    last = rows.index[rows.t == 7]
    scattered = [expected(i, rows[table.fold != table.fold[i]]) for i in last]
    assert_allclose(table.elpd[last], scattered, atol=1e-6)
    plain = quick("y ~ x", rows).kfold(2, future=rows.t, **options)
    assert distreg.compare({"plain": plain, "ar": future}).index[0] == "ar"
    with pytest.raises(OptionError, match="not both"):
        fit.kfold(by="g", future=True)


def test_a_saved_fit_forecasts_the_same_and_can_hide_its_series(make_series, quick, tmp_path):
    rows = make_series().assign(g=lambda d: "secret " + d.g)
    fit = quick("y ~ x + arma(t, gr=g)", rows)
    expected = fit.predict(rows[:3], "observation", given=rows)
    fit.save(tmp_path / "whole.nc")
    fit.save(tmp_path / "bare.nc", include_data=False)
    assert b"secret" not in (tmp_path / "bare.nc").read_bytes()
    copies = [distreg.load(tmp_path / name) for name in ("whole.nc", "bare.nc")]
    for copy in *copies, pickle.loads(pickle.dumps(fit)):
        assert "secret" not in str(copy.model.structure.columns) or copy.model.has_data
        assert_allclose(copy.predict(rows[:3], "observation", given=rows), expected)
    assert_allclose(copies[0].refit(seed=1, progress=False).summary(), fit.summary())


@pytest.mark.slow
def test_loo_equals_refits_without_each_row(make_series):
    fit = distreg.fit("y ~ x + arma(t, gr=g)", make_series(groups=25), seed=1, progress=False)
    rows, found = fit.model.data, fit.loo().pointwise["elpd"]
    for index in rows.index[:6]:
        refit = fit.model.with_data(rows.drop(index)).fit(seed=1, progress=False)
        exact = refit.log_density(rows.loc[[index]], given=rows).item()
        assert_allclose(found[index], exact, atol=0.06)


@pytest.mark.slow
def test_the_pymc_model_has_the_density_and_simulates_series(make_series, dense):
    import pymc as pm

    rows = make_series(groups=3)
    priors = {"Intercept": 1.0, "sigma": 0.5, "residual": {"ar[1]": 0.8}}
    model = distreg.Model(
        "y ~ x + ar(t, gr=g)", rows, priors=priors | {"x": Prior("Normal", mu=0, sigma=1e-6)}
    )
    cov, written = 0.25 * dense({"ar[1]": 0.8}, rows), model.to_pymc()
    drawn = model.prior_predictive(3000, seed=1).prior_predictive["y"].values[0]
    assert_allclose(np.cov(drawn.T), cov, atol=0.03)
    for own, y in (written, rows.y), (pm.observe(written, {"y": drawn[0]}), drawn[0]):
        value = own.compile_logp(own.observed_RVs, mode="FAST_COMPILE")(own.initial_point())
        assert_allclose(value, stats.multivariate_normal(np.ones(len(y)), cov).logpdf(y), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ (1 | h) + x + ar(uneven, gr=g), sigma ~ w", "gaussian"),
        ("exp(y) ~ x + arma(t, gr=g)", "weibull"),
        ("y ~ x + unstr(t, gr=g)", "gaussian"),
    ],
)
def test_mcmc_agrees_with_nuts(formula, family, make_series, assert_agree, by_nuts):
    rows = make_series(groups=30, visits=4)
    rows["h"] = np.arange(len(rows)) % 12
    model = distreg.Model(formula, rows.assign(y=rows.y + np.sin(rows.h) / 2), family)
    assert_agree(model.fit(seed=1, progress=False), by_nuts(model))
