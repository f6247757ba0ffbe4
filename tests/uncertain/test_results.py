"""What a fit says where true values are unknown, against closed forms and sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg


@pytest.fixture(scope="module")
def rows(study):
    return study()


@pytest.fixture(scope="module")
def measured(rough, rows):
    return rough("y ~ me(w, sx) + z", rows, draws=250)


@pytest.fixture(scope="module")
def missing(rough, rows):
    return rough("count ~ mi(m) * f + z", rows, "poisson", draws=250)


@pytest.fixture(scope="module")
def closed_form(measured, rows, coefficients):
    """Return the draws of the mean and variance of x given w, and then of y given w."""
    c = coefficients(measured.model, measured.draws.pooled)
    c = {k: {j: x[:, None] for j, x in own.items()} for k, own in c.items()}
    z, w, noise = rows.z.to_numpy(), rows.w.to_numpy(), rows.sx.to_numpy() ** 2
    before = c["mu(w)"]["Intercept"] + c["mu(w)"]["z"] * z
    reliability = 1 / (1 + noise / np.exp(2 * c["sigma(w)"]["Intercept"]))
    x, spread, slope = before + reliability * (w - before), reliability * noise, c["mu"]["me(w)"]
    mean = c["mu"]["Intercept"] + slope * x + c["mu"]["z"] * z
    return x, spread, slope, mean, slope**2 * spread + np.exp(2 * c["sigma"]["Intercept"])


def test_a_measured_row_is_predicted_from_its_likely_true_values(measured, rows, closed_form):
    *_, mean, variance = closed_form
    y = stats.norm(mean, np.sqrt(variance))
    np.testing.assert_allclose(measured.predict(rows).estimate, mean.mean(axis=0))
    np.testing.assert_allclose(measured.cdf(), y.cdf(rows.y).mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(
        measured.log_density(), np.log(y.pdf(rows.y).mean(axis=0)), atol=1e-5
    )
    sd = np.sqrt(variance.mean(axis=0) + mean.var(axis=0))
    np.testing.assert_allclose(measured.predict(rows[:5], "observation").sd, sd[:5], rtol=0.01)
    simulated = measured.simulate(draws=1000, seed=0)
    assert (simulated.std(axis=1) / sd).mean() == pytest.approx(1, abs=0.01)
    plain = -np.log((1 / y.pdf(rows.y)).mean(axis=0))
    np.testing.assert_allclose(measured.loo().pointwise.elpd, plain, atol=0.03)


def test_true_values_of_a_linear_model(measured, rows, closed_form):
    x, spread, slope, mean, variance = closed_form
    gain = slope * spread / variance
    after, left = x + gain * (rows.y.to_numpy() - mean), spread * (1 - gain * slope)
    for new, centre, own in (None, after, left), (rows.drop(columns="y"), x, spread):
        table = measured.true_values(new=new, prob=0.8)
        np.testing.assert_allclose(table.estimate, centre.mean(axis=0))
        np.testing.assert_allclose(table.sd, np.sqrt(own.mean(axis=0) + centre.var(axis=0)))
        below = stats.norm.cdf(table.lower, centre, np.sqrt(own)).mean(axis=0)
        np.testing.assert_allclose(below, 0.1, atol=0.03)


def test_missing_values_given_a_count(missing, rows, coefficients):
    c, x = coefficients(missing.model, missing.draws.pooled), np.linspace(-4, 8, 601)[:, None]
    table, predicted = missing.true_values("mi(m)"), missing.predict()
    with pytest.raises(distreg.OptionError, match="new="):
        missing.true_values(rows)
    seen = rows.m.notna()
    np.testing.assert_array_equal(table[seen], np.outer(rows.m[seen], [1, 0, 1, 1]))
    for row in rows[~seen][:4].itertuples():
        columns = {"Intercept": 1, "z": row.z, "f[b]": row.f == "b", "mi(m)": x}
        columns["mi(m):f[b]"] = x * (row.f == "b")
        eta = {k: sum(columns[j] * draws for j, draws in own.items()) for k, own in c.items()}
        before = special.softmax(stats.norm.logpdf(x, eta["mu(m)"], np.exp(eta["sigma(m)"])), 0)
        mean = (before * np.exp(eta["mu"])).sum(axis=0).mean()
        assert predicted.estimate[row.Index] == pytest.approx(mean, rel=1e-4)
        after = before * stats.poisson.pmf(row.count, np.exp(eta["mu"]))
        after = (after / after.sum(axis=0)).mean(axis=1)
        estimate, sd, lower, upper = table.loc[row.Index]
        assert estimate == pytest.approx(after @ x[:, 0], abs=1e-3)
        assert sd**2 == pytest.approx(after @ (x[:, 0] - estimate) ** 2, rel=1e-2)
        assert after @ ((lower < x) & (x < upper))[:, 0] == pytest.approx(0.95, abs=0.02)


def test_grids_and_rows_without_an_error_hold_true_values(measured):
    c = measured.summary().loc["mu", "mean"]
    grid = measured.grid(w=[0.0, 4.0], z=1.0)
    expected = c["Intercept"] + c["me(w)"] * grid.w + c["z"]
    plain = pd.DataFrame({"w": [0.0, 4.0], "z": 1.0})
    for new in grid, plain, plain.assign(sx=0.0):
        np.testing.assert_allclose(measured.predict(new).estimate, expected)
    assert measured.predict(plain.assign(sx=[np.nan, 0.5])).estimate.isna().tolist() == [
        True,
        False,
    ]


def test_effects_are_of_true_values_with_the_others_held(rough, rows):
    """z predicts x, so to infer x afresh from a changed z would add x's effect to that of z."""
    fit = rough("y ~ me(w, 0.5) + mi(v) + z + (1 | g)", rows, draws=50)
    c = fit.summary().loc["mu"]
    for column, term in ("w", "me(w)"), ("v", "mi(v)"), ("z", "z"):
        empty = rows.assign(**{column: np.nan})
        for found in (
            fit.slope(column),
            fit.contrast(column, [0, 1]),
            fit.contrast(column, [0, 1], new=empty, groups=True),
        ):
            np.testing.assert_allclose(found.iloc[0, :2], c.loc[term][:2], rtol=1e-5)
    line = fit.plot("w").lines[0].get_xydata()
    assert np.polyfit(*line.T, 1)[0] == pytest.approx(c["mean"]["me(w)"])


def test_a_row_needs_the_predictors_of_x_only_if_it_lacks_x(rough, rows):
    fit = rough("y ~ mi(m), mu(m) ~ z", rows, draws=50)
    new = pd.DataFrame({"m": [1, np.nan, np.nan, 2], "z": [np.nan, 0.5, np.nan, 1]}, [7, 7, 2, 0])
    whole = fit.predict(new)
    assert whole.estimate.isna().tolist() == [False, False, True, False]
    pd.testing.assert_frame_equal(whole, pd.concat(fit.predict(new[j : j + 1]) for j in range(4)))
    pd.testing.assert_frame_equal(whole[:1], fit.predict(new[["m"]][:1]))
    assert fit.predict(new[:0]).empty
    with pytest.raises(distreg.DataError, match=r"lack the true value of mi\(m\).*'z'"):
        fit.predict(new[["m"]])
    own = fit.summary().loc["mu(m)", "mean"]
    assert fit.predict({"z": [2]}, "mu(m)").estimate[0] == pytest.approx(own @ [1, 2])


def test_the_population_of_groups_also_varies_in_x(rough, rows, coefficients):
    shifted = rows.assign(m=rows.m + rows.g / 2, y=rows.y + rows.g)
    fit = rough("y ~ mi(m) + (1 | g)", shifted, draws=50)
    c = coefficients(fit.model, fit.draws.pooled)
    of_x = np.exp(2 * c["sigma(m)"]["Intercept"]) + c["mu(m)"]["sd(Intercept | g)"] ** 2
    variance = np.exp(2 * c["sigma"]["Intercept"]) + c["mu"]["sd(Intercept | g)"] ** 2
    mean = c["mu"]["Intercept"] + c["mu"]["mi(m)"] * c["mu(m)"]["Intercept"]
    expected = stats.norm.cdf(1, mean, np.sqrt(variance + c["mu"]["mi(m)"] ** 2 * of_x)).mean()
    found = fit.cdf({"m": [np.nan], "y": [1.0]}, groups="average")
    assert found[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_units_and_origin_do_not_matter(rough, rows):
    formula = "count ~ me(w, sx) * f + mi(v) + z"
    moved = rows.assign(w=1e6 - 1e3 * rows.w, sx=1e3 * rows.sx, v=1e-4 * rows.v + 0.02)
    first, second = (rough(formula, x, "poisson") for x in (rows, moved))
    table = first.summary().loc["mu"]
    slopes = second.summary().loc["mu", "mean"][["me(w)", "mi(v)"]] * [-1e3, 1e-4]
    assert ((slopes - table["mean"][slopes.index]).abs() < 0.1 * table.sd[slopes.index]).all()
    ours, theirs = first.predict(), second.predict()
    assert ((ours.estimate - theirs.estimate).abs() < 0.1 * ours.sd).all()
    np.testing.assert_allclose(ours.sd, theirs.sd, rtol=0.1)


@pytest.mark.slow
def test_components_are_weighed_over_the_missing_value(rough, rows, coefficients):
    rows = rows.assign(y=np.where(rows.index % 2, rows.y, 3 - rows.y))
    fit = rough("y ~ mi(m), mu(m) ~ 1", rows, distreg.mixture("gaussian", 2), draws=25)
    c = coefficients(fit.model, fit.draws.pooled)
    x, sd = c["mu(m)"]["Intercept"], np.exp(c["sigma(m)"]["Intercept"])
    logs = [
        stats.norm.logpdf(
            1.0,
            c[f"mu{k}"]["Intercept"] + c[f"mu{k}"]["mi(m)"] * x,
            np.hypot(np.exp(c[f"sigma{k}"]["Intercept"]), c[f"mu{k}"]["mi(m)"] * sd),
        )
        for k in (1, 2)
    ]
    expected = special.expit(logs[1] - logs[0] + c["weight2"]["Intercept"]).mean()
    assert fit.states({"m": [np.nan], "y": [1.0]})[2][0] == pytest.approx(expected, abs=1e-4)


def test_plots_and_the_printout_take_missing_values(missing, rows):
    drawn = missing.plot("m").collections
    assert any(np.ma.count(each.get_offsets()[:, 0]) == rows.m.notna().sum() for each in drawn)
    for ax in (
        np.ravel(missing.plot("z", by="m")),
        missing.plot("m", by="f"),
        missing.plot(),
        [missing.plot_residuals("m")],
    ):
        assert all(
            np.isfinite(line.get_xydata()).all() for one in np.ravel(ax) for line in one.lines
        )
    assert f"{rows.m.isna().sum()} missing; mu(m) ~ f + z, sigma(m) ~ 1" in repr(missing)
    assert list(missing.parameters()) == ["mu"]


@pytest.mark.slow
def test_kfold_scores_the_response_as_loo_does(measured):
    folds = measured.kfold(k=4, method="laplace", seed=1, progress=False)
    assert folds.elpd == pytest.approx(measured.loo().elpd, abs=3)


def test_imputed_tables_pool_what_each_says(rough, rows):
    other = rows.assign(f=np.roll(rows.f, 1))
    fit = rough("y ~ me(w, sx) + mi(v) + f", [rows[:50], other[:50]], draws=25)
    for ask in (lambda x: x.predict(), lambda x: x.slope("v"), lambda x: x.contrast("f")):
        each = [ask(fit.table(number)).estimate for number in (1, 2)]
        np.testing.assert_allclose(ask(fit).estimate, np.mean(each, axis=0))
    assert fit.table(2).true_values("w").sd.between(0.1, 0.7).all()
    assert "missing" in repr(fit)


@pytest.mark.slow
def test_a_dask_frame_gives_the_same_posterior(rough, rows, missing):
    dd = pytest.importorskip("dask.dataframe")
    parts = dd.from_pandas(rows, npartitions=3)
    fit = rough("count ~ mi(m) * f + z", parts, "poisson", draws=250)
    gaps = (fit.summary()["mean"] - missing.summary()["mean"]) / missing.summary().sd
    assert gaps.abs().max() < 0.15
