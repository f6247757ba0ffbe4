"""The draws of predictions, and the way back from a transformed response."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import distreg
from distreg import InferenceWarning, OptionError
from distreg.families.expectations import expectation
from distreg.results import prediction_draws


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows().assign(
        size=lambda rows: np.exp(rows.y), t=lambda x: x.groupby("g").cumcount()
    )


@pytest.fixture(scope="module")
def logged(rough, rows):
    return rough("log(size) ~ x + f + (1 | g), sigma ~ z", rows, draws=50)


def test_draws_are_the_coefficients_times_the_columns(rough, rows, draws_of):
    fit = rough("count ~ x", rows, "poisson", draws=600)
    new = pd.DataFrame({"x": [1, np.nan, 3]}, [7, 7, 2])
    a, b = (draws_of(fit, "mu", name).ravel() for name in ("Intercept", "x"))
    draws, mean = fit.predict_draws(new), np.exp(a + b * new.to_numpy())
    assert draws.index.equals(new.index)
    np.testing.assert_allclose(draws, mean)
    np.testing.assert_allclose(fit.predict_draws(new, 0.9), stats.poisson.ppf(0.9, mean))
    some = fit.predict_draws(new, draws=7)
    pd.testing.assert_frame_equal(some, draws[some.columns], check_column_type=False)
    assert fit.predict_draws(new[:0]).shape == (0, 2400)


def test_an_observation_goes_with_its_own_draw(logged):
    y, mu, sigma = (logged.predict_draws(what=x, seed=1) for x in ("observation", "mu", "sigma"))
    assert stats.kstest(((y - mu) / sigma).to_numpy().ravel(), "norm").pvalue > 0.001


def test_each_draw_has_its_categories(rough, rows):
    fit = rough("f ~ x", rows, "categorical", draws=25)
    draws = fit.predict_draws(rows[:4])
    np.testing.assert_allclose(draws.T.groupby("f").mean().T, fit.predict(rows[:4])["estimate"])


def test_imputed_tables_keep_their_own_draws(rough, rows):
    tables = [rows.assign(x=rows.x.mask(rows.index == 0, value)) for value in (-1, 1)]
    fit = rough("y ~ x", tables, draws=25)
    each = [fit.table(number).predict_draws() for number in (1, 2)]
    np.testing.assert_allclose(draws := fit.predict_draws(), np.hstack(each))
    some = fit.predict_draws(draws=5)
    np.testing.assert_allclose(some, draws[some.columns])


def test_a_table_too_large_for_the_memory_is_refused(logged, monkeypatch):
    monkeypatch.setattr(prediction_draws, "capacity", lambda: 100_000)
    with pytest.raises(OptionError, match="draws=20"):
        logged.predict_draws()
    assert logged.predict_draws(draws=20).shape == (150, 20)
    with pytest.raises(OptionError, match="has 200 draws"):
        logged.predict_draws(draws=201)


def test_the_mean_of_y_is_that_of_a_lognormal(logged, rows, draws_of):
    mu, sigma = (logged.predict_draws(what=x, groups=False) for x in ("mu", "sigma"))
    sd, options = draws_of(logged, "mu", "sd(Intercept | g)").ravel(), {"scale": "original"}
    for groups, variance in (False, sigma**2), ("average", sigma**2 + sd**2):
        draws = logged.predict_draws(groups=groups, **options)
        np.testing.assert_allclose(draws, np.exp(mu + variance / 2), rtol=1e-6)
    np.testing.assert_allclose(
        logged.predict_draws(what="median", groups=False, **options), np.exp(mu)
    )
    np.testing.assert_allclose(logged.quantile(**options), np.exp(logged.quantile()))
    np.testing.assert_allclose(logged.simulate(seed=1, **options), np.exp(logged.simulate(seed=1)))
    slopes = logged.predict_draws(**options).mean() * draws_of(logged, "mu", "x").ravel()
    estimate = logged.slope("x", groups=True, **options)["estimate"].item()
    assert estimate == pytest.approx(slopes.mean(), rel=1e-4)


def test_a_logged_gaussian_agrees_with_the_lognormal_family(rough, rows):
    fit, twin = rough("log(size) ~ x + f", rows), rough("size ~ x + f", rows, "lognormal")
    for ask in (
        lambda fit, **scale: fit.predict(rows[:5], "observation", **scale),
        lambda fit, **scale: fit.means("f", **scale),
        lambda fit, **scale: fit.contrast("f", what=0.9, ratio=True, **scale).iloc[:, :4],
        lambda fit, **scale: fit.r2(**scale),
    ):
        np.testing.assert_allclose(ask(fit, scale="original"), ask(twin), rtol=0.08)


@pytest.mark.parametrize(
    "left",
    [
        "log10(size + 1)",
        "log1p(size / 2)",
        "I(3 - 2 * sqrt(size))",
        "I(-log(size))",
        "I(size^0.25 * 4 - 1)",
        "scale(size)",
        "logit(size / 100)",
        "asinh(size)",
    ],
)
def test_each_transformation_is_undone(rough, rows, left):
    fit = rough(f"{left} ~ x", rows, draws=25)
    new = rows[:3].assign(size=fit.quantile(rows[:3], 0.8, scale="original")[0.8])
    falling = "-" in left[:5]
    np.testing.assert_allclose(fit.cdf(new), 0.2 if falling else 0.8, atol=1e-5)
    simulated = fit.simulate(new, 20_000, seed=0, scale="original")
    table = fit.predict(new, "observation", scale="original")
    assert (abs(table["estimate"] - simulated.mean(axis=1)) < 5 * simulated.sem(axis=1)).all()
    np.testing.assert_allclose(table["upper"], simulated.quantile(0.975, axis=1), rtol=0.08)


def test_a_forecast_on_the_original_scale(rough, rows):
    fit = rough("log(size) ~ x + ar(t, gr=g)", rows, draws=25)
    options = {"new": rows[:5], "given": rows}
    mean = fit.predict_draws(**options)
    sd = fit.predict_draws(what=stats.norm.cdf(1), **options) - mean
    np.testing.assert_allclose(
        fit.predict_draws(scale="original", **options), np.exp(mean + sd**2 / 2)
    )


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (distreg.family("skew_normal"), {"mu": 1, "sigma": 1.5, "alpha": 4}),
        (distreg.family("gaussian"), {"mu": 1, "sigma": 2, "lower_bound": 0, "upper_bound": 3}),
        (distreg.family("hurdle_gamma"), {"mu": 1, "shape": 4, "hu": 0.3}),
        (
            distreg.mixture("gaussian", 2),
            {"mu1": -3, "sigma1": 0.2, "mu2": 3, "sigma2": 0.5, "weight2": 0.3, "upper_bound": 3},
        ),
    ],
)
def test_expectations_are_integrals_of_the_density(family, values):
    low, high = (family.quantile(q, **values) for q in (1e-15, 1 - 1e-15))
    y = np.linspace(low + 1e-12, high, 20_001)
    expected = integrate.simpson(np.exp(y + family.logpdf(y, **values)), x=y) + values.get("hu", 0)
    assert expectation(family, np.exp, **values) == pytest.approx(expected, rel=1e-4)


def test_a_mean_that_does_not_exist_is_trimmed_with_a_warning():
    with pytest.warns(InferenceWarning, match="too heavy a tail"):
        mean = expectation(distreg.family("student"), np.exp, mu=0, sigma=0.3, nu=4)
    ends = stats.t.ppf([1e-4, 1 - 1e-4], 4)
    trimmed = stats.t.expect(
        lambda t: np.exp(0.3 * t), (4,), lb=ends[0], ub=ends[1], conditional=True
    )
    assert mean == pytest.approx(trimmed, rel=0.01)


def test_what_cannot_be_undone_is_refused(rough, rows, logged):
    with pytest.raises(OptionError, match=r"cannot undo log\(size / e\)"):
        rough("log(size / e) ~ x", rows, draws=25).predict(scale="original")
    with pytest.raises(OptionError, match="is a parameter"):
        logged.predict(what="sigma", scale="original")
