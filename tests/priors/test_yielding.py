"""Default priors yield to informative data, held against maximum likelihood and flat priors."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_expit

import distreg
from distreg import Prior
from distreg.priors.yielding import normal_stretch

ROWS = 300
SKEWED = {
    "doses": lambda rng: np.resize([0, 1, 3, 10, 30, 100, 300, 1000], ROWS) / 10,
    "lognormal": lambda rng: rng.lognormal(0, 2, ROWS),
    "one far row": lambda rng: np.append(rng.normal(size=ROWS - 1), 1000),
    "mostly zero": lambda rng: (rng.random(ROWS) < 0.2) * rng.lognormal(0, 2, ROWS),
    "steep": lambda rng: 8 * rng.normal(size=ROWS),
}


def flat_logistic_slope(x, y):
    """The mean and sd of the slope under a flat prior, by quadrature."""

    def log_likelihood(a, b):
        return log_expit((2 * y - 1) * (np.multiply.outer(b, x) + np.expand_dims(a, -1))).sum(-1)

    best = optimize.minimize(lambda p: -log_likelihood(*p), [-1, 0.5]).x
    a, b = np.meshgrid(best[0] + np.linspace(-3, 3, 81), best[1] + np.linspace(-1.5, 2, 200))
    logs = log_likelihood(a, b)
    weights = np.exp(logs - logs.max())
    mean = np.average(b, weights=weights)
    return mean, np.average((b - mean) ** 2, weights=weights) ** 0.5


def logistic_rows(shape, slope=1.0):
    rng = np.random.default_rng(0)
    x = SKEWED[shape](rng)
    return pd.DataFrame({"x": x, "y": 1 * (rng.random(ROWS) < expit(slope * x - 1))})


def widened(model):
    return set(model.priors.index[model.priors["acts_on"].str.contains("widened")])


@pytest.mark.parametrize(
    ("shape", "slope"), [*((shape, 1.0) for shape in SKEWED), ("one far row", 0.1)]
)
def test_a_logistic_slope_is_that_of_a_flat_prior(trusted, shape, slope):
    rows = logistic_rows(shape, slope)
    mean, sd = flat_logistic_slope(rows.x.to_numpy(), rows.y.to_numpy())
    found = trusted("y ~ x", rows, "bernoulli").summary().loc["mu", "x"]
    # Half an sd is what the defaults promise. The doses come nearest, at 0.41.
    assert found["mean"] == pytest.approx(mean, abs=0.5 * sd)
    assert found["sd"] == pytest.approx(sd, rel=0.2)


def test_ordinary_data_keep_the_plain_defaults(make_rows):
    assert not widened(distreg.Model("y ~ s(x) + z + f + (1 + z | g), sigma ~ w", make_rows()))


def test_a_parameter_with_a_firm_default_yields_too(rough):
    rng = np.random.default_rng(1)
    x = rng.normal(size=600)
    rows = {"x": x, "y": rng.poisson(8, 600) * (rng.random(600) > expit(5 * x))}
    flat = {"zi": dict.fromkeys(["Intercept", "x"], Prior("Flat"))}
    ours, theirs = (
        rough("y ~ 1, zi ~ x", rows, "zero_inflated_poisson", priors=p).summary().loc["zi", "x"]
        for p in ({}, flat)
    )
    assert ours["mean"] == pytest.approx(theirs["mean"], abs=0.3 * theirs["sd"])


def test_the_line_of_a_smooth_yields(rough):
    rows = logistic_rows("steep")
    new = {"x": [-2.0, 4.0]}
    curve, line = (
        rough(formula, rows, "bernoulli").predict(new, "mu", scale="link")
        for formula in ("y ~ s(x)", "y ~ x")
    )
    assert ((curve["estimate"] - line["estimate"]).abs() < curve["sd"]).all()


def test_a_large_group_sd_is_that_of_a_flat_prior(rough):
    rng = np.random.default_rng(2)
    g = np.arange(240) % 12
    effects = 6 * stats.zscore(rng.normal(size=12), ddof=1)
    rows = {"g": g, "y": rng.gamma(20, np.exp(effects[g]) / 20)}
    found = rough("y ~ (1 | g)", rows, "gamma").summary().loc["mu", "sd(Intercept | g)"]
    # The effects are all but known, so under a flat prior 11 * 36 / sd² is chi-squared on 10.
    flat = np.sqrt(11 * 36 / stats.chi2(10).ppf((np.arange(2000) + 0.5) / 2000))
    assert found["mean"] == pytest.approx(flat.mean(), abs=0.3 * flat.std())


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_narrow_component_is_not_held_open(rough, family):
    rng = np.random.default_rng(0)
    narrow = rng.normal(1000, 1, 150)
    fit = rough("y ~ 1", {"y": np.r_[narrow, rng.gamma(9, 4e4, 50)]}, distreg.mixture(family, 2))
    first = fit.parameters().iloc[0]
    sd = first["sigma1"] if family == "gaussian" else first["mu1"] / first["shape1"] ** 0.5
    assert sd == pytest.approx(narrow.std(), rel=0.05)


def test_separation_stays_near_what_the_data_demand(trusted):
    x = np.linspace(-2, 2, 40)
    slope = trusted("y ~ x", {"x": x, "y": x > 0}, "bernoulli").summary().loc["mu", "x"]
    # The interval starts about where the likelihood-ratio interval does, which is open above.
    least = optimize.brentq(lambda b: log_expit(b * np.abs(x)).sum() + 1.92, 1, 100)
    assert least / 2 < slope["lower"] < 2 * least and slope["upper"] < 10 * least


def test_widened_priors_do_not_depend_on_units_or_on_the_form_of_the_data():
    rows = logistic_rows("doses")
    counts = rows.groupby("x", as_index=False).agg(k=("y", "sum"), n=("y", "size"))
    models = [
        distreg.Model("y ~ x", rows, "bernoulli"),
        distreg.Model("y ~ x", rows.assign(x=1e6 * rows.x - 3e7).iloc[::-1], "bernoulli"),
        distreg.Model("y | weights(count) ~ x", rows.value_counts().reset_index(), "bernoulli"),
        distreg.Model("k | trials(n) ~ x", counts, "binomial"),
    ]
    assert ("mu", "x") in widened(models[0])
    stretches = [model.defaults["mu", "linear"].stretch[0] for model in models]
    assert stretches == pytest.approx([stretches[0]] * 4, rel=0.02)


def test_a_prior_on_one_slope_leaves_the_others_theirs(make_rows):
    rows = make_rows().assign(z=lambda d: d.x + d.z / 4)
    drawn = [
        distreg.Model("y ~ x + z", rows, priors=priors).prior_predictive(2000, seed=1).prior
        for priors in ({}, {"x": Prior("Normal", mu=0, sigma=0.01)})
    ]
    before, after = (prior["mu_coef"].to_numpy()[0, :, 2].std() for prior in drawn)
    assert after == pytest.approx(before, rel=0.08)


def test_widening_removes_the_pull_on_a_normal_likelihood():
    estimate, se, sd = 30.0, 2.0, 1.0
    for _ in range(12):
        variance = 1 / (1 + (sd / se) ** 2)
        sd *= normal_stretch(np.float64(estimate / sd * (1 - variance)), np.float64(variance))
    assert estimate * se / (se**2 + sd**2) < 0.2 and sd < 2 * estimate


def test_flat_priors_give_the_classical_intervals(trusted, draws_of, assert_follows):
    rng = np.random.default_rng(3)
    x = rng.normal(size=12)
    y = 100 * x + rng.normal(size=12)
    flat = {"Intercept": Prior("Flat"), "x": Prior("Flat"), "sigma": {"Intercept": Prior("Flat")}}
    fit, line = trusted("y ~ x", {"x": x, "y": y}, priors=flat), stats.linregress(x, y)
    assert_follows(draws_of(fit, "mu", "x"), stats.t(10, line.slope, line.stderr).cdf)
    assert set(fit.model.priors["prior"]) == {"Flat()"}


@pytest.mark.parametrize("name", ["Flat", "HalfFlat"])
def test_a_flat_prior_on_a_scale(trusted, draws_of, assert_follows, name):
    y = np.random.default_rng(4).normal(size=10)
    fit = trusted("y ~ 1", {"y": y}, priors={"Intercept": 0, "sigma": Prior(name)})
    chi_squared = (y @ y) * np.exp(-2 * draws_of(fit, "sigma", "Intercept"))
    assert_follows(chi_squared, stats.chi2(9).cdf)
    assert np.isfinite(fit.model.to_pymc().compile_logp()(fit.model.to_pymc().initial_point()))


@pytest.mark.parametrize("sigma", [0.01, 0.3, 2.5])
def test_the_ceiling_on_a_box_cox_sigma_yields(rough, sigma):
    log_y = np.random.default_rng(0).normal(0, sigma, 200)
    fit = rough("y ~ 1", {"y": np.exp(log_y)}, "bccg", priors={"nu": 0})
    row = fit.summary().loc["sigma", "Intercept"]
    assert row["mean"] == pytest.approx(np.log(log_y.std(ddof=1)), abs=0.4 * row["sd"])


def test_a_box_cox_sigma_keeps_off_its_ridge(trusted):
    """Far above 1 / nu, sigma trades off against mu. A normal on log sigma reached 50."""
    y = distreg.family("bccg").random(0, 30, mu=5, sigma=0.3, nu=1.5)
    assert trusted("y ~ 1", {"y": y}, "bccg").predict(None, "sigma")["upper"].iloc[0] < 2


def test_a_far_row_leaves_the_others_their_bends(rough):
    """The prior's bends lay nearly all in the gap, so the others got a line."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 100))
    truth = 0.7 * np.sin(2 * x)
    alone = rough("y ~ s(x)", {"x": x, "y": truth + noise}).predict()
    beside = rough("y ~ s(x)", {"x": [*x, 1e4], "y": [*(truth + noise), 0.0]}).predict()[:100]
    assert ((beside["estimate"] - alone["estimate"]) / alone["sd"]).pow(2).mean() < 0.25
