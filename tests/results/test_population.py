"""groups="average" against brute force, on made-up posteriors so that no engine is involved."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import distreg
from distreg.draws.draws import Draws

NEW = pd.DataFrame({"x": [-1.0, 0.5, 2.0]})


def made_up(formula, family, y, jitter=0.0, **settings):
    """A fit whose draws all have the values set, by the start of a variable's name; else 0.3."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "g": np.arange(60) % 6, "h": np.arange(60) % 5})
    model = distreg.Model(formula, data.assign(y=np.resize(y, 60)), family)
    values = {}
    for v in model.variables:
        shape = (2, 20, *map(len, v.coords.values()))
        value = next((x for name, x in settings.items() if v.name.startswith(name)), 0.3)
        values[v.name] = value * np.exp(rng.normal(0, jitter, shape))
    return distreg.Fit(model, Draws("mcmc", values, {}))


def over_groups(function, sd):
    def integrand(z):
        return function(sd * z) * stats.norm.pdf(z)

    return integrate.quad_vec(integrand, -12, 12, epsabs=1e-10, points=range(-4, 5))[0]


def averaged(fit, what=None):
    return fit.predict(NEW, what, groups="average")["estimate"].to_numpy()


@pytest.mark.parametrize("sd", [0.2, 1.5, 8.0])
def test_a_probability_with_slopes_and_two_group_terms(sd):
    fit = made_up("y ~ x + (x | g) + (1 | h)", "bernoulli", [0, 1], mu_sd=sd, mu_cor=-0.6)
    x = NEW["x"].to_numpy()
    total = sd * np.sqrt(2 + x**2 - 1.2 * x)
    expected = over_groups(lambda u: special.expit(0.3 + 0.3 * x + u), total)
    np.testing.assert_allclose(averaged(fit), expected, atol=2e-6)
    ends = [fit.predict(NEW + h, groups="average")["estimate"].mean() for h in (-0.01, 0.01)]
    slope = fit.slope("x", new=NEW)["estimate"].item()
    assert slope == pytest.approx((ends[1] - ends[0]) / 0.02, rel=0.01)


@pytest.mark.parametrize("sd", [0.5, 3.0])
def test_counts_with_groups_in_two_parameters(sd):
    formula, eta = "y ~ x + (1 | g), hu ~ (1 | h)", 0.3 + 0.3 * NEW["x"].to_numpy()
    fit = made_up(formula, "hurdle_poisson", [0, 1, 4], mu_sd=sd, hu_sd=2.0)
    positive = over_groups(lambda u: np.exp(eta + u) / -np.expm1(-np.exp(eta + u)), sd)
    expected = positive * over_groups(lambda u: special.expit(-0.3 - u), 2.0)
    np.testing.assert_allclose(averaged(fit), expected, rtol=1e-4)
    np.testing.assert_allclose(averaged(fit, "mu"), np.exp(eta + sd**2 / 2))


def test_categories_with_groups_in_three_parameters():
    fit = made_up("y ~ x + (1 | g)", "categorical", list("abcd"))
    eta = 0.3 + 0.3 * 2 + 0.3 * np.random.default_rng(0).normal(size=(200_000, 3))
    expected = special.softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1).mean(axis=0)
    np.testing.assert_allclose(averaged(fit)[2], expected, atol=1e-3)


@pytest.mark.parametrize("sd", [0.5, 6.0])
def test_the_whole_distribution_of_a_gaussian(sd):
    fit = made_up("y ~ x + (1 | g)", "gaussian", [0.1, 1, 4], mu_sd=sd)
    truth = stats.norm(0.3 + 0.3 * NEW["x"].to_numpy(), np.hypot(sd, np.exp(0.3)))
    rows, options = NEW.assign(y=truth.ppf([0.001, 0.4, 0.9])), {"groups": "average"}
    np.testing.assert_allclose(averaged(fit), truth.mean())
    np.testing.assert_allclose(averaged(fit, 0.9), truth.ppf(0.9), rtol=1e-5)
    np.testing.assert_allclose(fit.cdf(rows, **options), [0.001, 0.4, 0.9], rtol=1e-5)
    np.testing.assert_allclose(fit.log_density(rows, **options), truth.logpdf(rows["y"]), 1e-5)
    np.testing.assert_allclose(fit.quantile(NEW, 0.03, **options)[0.03], truth.ppf(0.03), 1e-5)
    np.testing.assert_allclose(fit.predict(NEW, "observation", **options)["sd"], truth.std(), 0.05)
    z = stats.norm.ppf([0.001, 0.4, 0.9])
    crps = truth.std() * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    np.testing.assert_allclose(fit.crps(rows, **options), crps, rtol=0.03)
    simulated = fit.simulate(NEW, 2000, seed=1, **options)
    np.testing.assert_allclose(simulated.std(axis=1), truth.std(), rtol=0.06)
    assert fit.slope("x", what=0.9, new=NEW)["estimate"].item() == pytest.approx(0.3, rel=1e-3)


def test_the_distribution_of_counts():
    fit = made_up("y ~ (1 | g)", "poisson", [0, 1, 4], mu_sd=1.0, mu_coef=3.0)
    y = np.arange(200)
    cdf = over_groups(lambda u: stats.poisson.cdf(y, np.exp(3 + u)), 1.0)
    np.testing.assert_allclose(fit.cdf({"y": y[::20]}, groups="average"), cdf[::20], atol=1e-3)
    assert fit.quantile(NEW[:1], 0.8, groups="average").iloc[0, 0] == np.argmax(cdf >= 0.8)
    assert averaged(fit, "median")[0] == np.argmax(cdf >= 0.5)


def test_a_population_without_a_mean_says_so():
    fit = made_up("y ~ x, sigma ~ (1 | g)", "lognormal", [0.1, 1, 4], sigma_sd=0.5)
    with pytest.warns(distreg.InferenceWarning, match="population has no mean"):
        assert np.isfinite(averaged(fit)).all()


def test_no_row_depends_on_the_others():
    fit = made_up("y ~ x + (x | g)", "cumulative", [1, 2, 3], jitter=0.3, mu_cor=0.1, mu_sd=2)
    whole = fit.predict(NEW, groups="average")
    pd.testing.assert_frame_equal(fit.predict(NEW[1:2], groups="average"), whole[1:2], rtol=1e-10)
    assert fit.predict(NEW[:0], groups="average").shape == (0, 12)


def test_a_hidden_markov_model_is_at_its_long_run_states():
    family = distreg.hmm("gaussian", 2, sequence="g")
    fit = made_up("y ~ x, transition1_2 ~ (1 | g)", family, [0, 1, 4], mu2=2.0, transition1_2_sd=2)
    leave, back = lambda u: special.expit(0.3 + u), special.expit(0.3)
    second = over_groups(lambda u: leave(u) / (leave(u) + back), 2.0)
    assert fit.slope("x")["estimate"].item() == pytest.approx(0.3 + 1.7 * second, rel=1e-4)
    assert fit.transition(groups="average").loc[1, 2] == pytest.approx(
        over_groups(leave, 2.0), 1e-5
    )
    with pytest.raises(distreg.OptionError, match="own groups"):
        fit.states(groups="average")


@pytest.mark.parametrize(("family", "y"), [("poisson", [0, 1, 4]), ("lognormal", [0.1, 1, 4])])
def test_an_exponential_of_group_effects_gets_a_median(family, y):
    fit = made_up("y ~ x + (1 | g)", family, y, jitter=0.5, mu_sd=1.0)
    values = {name: x.reshape(40, -1) for name, x in fit.draws.values.items()}
    variance = values["mu_sd(Intercept | g)"][:, 0] ** 2
    if family == "lognormal":
        variance = variance + np.exp(2 * values["sigma_coef"][:, 0])
    at = [np.exp(values["mu_coef"] @ [1, x] + variance / 2) for x in (0, 1)]
    tables = fit.predict({"x": 0}, groups="average"), fit.contrast("x", [0, 1])
    for table, draws in zip(tables, (at[0], at[1] - at[0]), strict=True):
        expected = np.median(draws), stats.median_abs_deviation(draws, scale="normal")
        np.testing.assert_allclose(table.iloc[0, :2], expected)


def test_the_mean_stays_where_groups_do_not_enter_by_an_exponential():
    fit = made_up("y ~ x, sigma ~ (1 | g)", "gaussian", [0.1, 1, 4], jitter=0.5)
    mean = fit.draws.values["mu_coef"].mean(axis=(0, 1))[0]
    assert fit.predict({"x": 0, "g": 99})["estimate"].item() == pytest.approx(mean)


def test_effects_are_about_the_population_unless_they_name_a_group():
    fit = made_up("y ~ x + (x | g)", "gaussian", [0.1, 1, 4], jitter=0.2)
    same = pd.testing.assert_frame_equal
    same(fit.slope("x"), fit.slope("x", groups=False))
    same(fit.slope("x", by="g"), fit.slope("x", by="g", groups=True))
    same(fit.contrast("g"), fit.contrast("g", groups=True))
    assert fit.slope("x", groups=True)["estimate"].item() > 0.5


def test_a_slope_keeps_rows_in_groups_that_its_column_names():
    fit = made_up("y ~ g + (1 | g)", "gaussian", [0.1, 1, 4])
    assert fit.slope("g", groups=True)["estimate"].item() == pytest.approx(0.3)
