"""Cox models against the partial likelihood, a known truth, and one another."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri_exp

import distreg
from distreg import DataError, FormulaError, OptionError

FORMULA = "t | cens(c) ~ x"
# Each is the inverse of a cumulative baseline hazard.
BASELINES = {
    "falling over ten magnitudes": lambda h: h**4,
    "rising": lambda h: 80 * h**0.25,
    "humped": lambda h: np.exp(-ndtri_exp(-h)),
    "whole days from zero": lambda h: np.floor(400 * h),
}


def study(n=600, slope=0.8, inverse=np.sqrt, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.integers(0, 2, n)
    h = rng.exponential(size=n) * np.exp(-slope * x)
    t, end = inverse(h), inverse(rng.uniform(0.1, 4, n))
    return pd.DataFrame({"x": x, "g": g, "t": np.minimum(t, end), "c": t > end, "h": h})


def partial_likelihood(rows, entry=-1.0, strata=0):
    """Return Cox's estimate of the slope of x, and its standard error."""
    t, x, strata = rows.t.to_numpy(), rows.x.to_numpy(), np.broadcast_to(strata, len(rows))
    ended, slope = ~rows.c.to_numpy(), 0.0
    at = t[ended, None]
    at_risk = (t >= at) & (np.asarray(entry) < at) & (strata == strata[ended, None])
    for _ in range(8):
        total, first, second = (at_risk @ (np.exp(slope * x) * x**k) for k in range(3))
        information = (second / total - (first / total) ** 2).sum()
        slope += (x[ended] - first / total).sum() / information
    return slope, information**-0.5


def assert_matches(fit, estimate, se):
    row = fit.summary().loc["mu", "x"]
    assert abs(row["mean"] - estimate) < 0.4 * se
    assert row["sd"] == pytest.approx(se, rel=0.12)


@pytest.mark.parametrize("baseline", BASELINES)
def test_the_slope_is_that_of_the_partial_likelihood_whatever_the_baseline(rough, baseline):
    rows = study(inverse=BASELINES[baseline])
    assert_matches(rough(FORMULA, rows, "cox"), *partial_likelihood(rows))


def test_a_non_linear_hazard_ratio(rough):
    rows = study()
    fit = rough("t | cens(c) ~ nl(a + b * x), a ~ 1, b ~ 1", rows, "cox")
    (estimate, se), slope = partial_likelihood(rows), fit.summary().loc["b", "Intercept"]
    assert abs(slope["mean"] - estimate) < 0.4 * se
    with pytest.raises(OptionError, match="nl"):
        fit.proportional_hazards()


def test_late_entry(rough):
    rows = study(1200, inverse=lambda h: 40 + 30 * np.sqrt(h))
    rows = rows.assign(entry=np.random.default_rng(1).uniform(42, 70, 1200)).query("t > entry")
    fit = rough("t | cens(c) + trunc(lb=entry) ~ x", rows, "cox")
    assert_matches(fit, *partial_likelihood(rows, rows.entry))
    curve = fit.survival({"x": [0]}, [60, 80], start=50)
    truth = np.exp((10 / 30) ** 2 - (np.array([20, 40]) / 30) ** 2)
    assert (abs(curve.estimate - truth) < 3 * curve.sd).all()
    with pytest.warns(distreg.DataWarning, match="Nobody was at risk before about 42"):
        fit.survival({"x": [0]}, 60)


@pytest.fixture(scope="module")
def crossing():
    """The hazard is 1 in one stratum, and 3 t² in the other, which also has larger x."""
    rows = study(900, slope=0.0)
    x = rows.x + rows.g
    t = (rows.h * np.exp(-0.8 * x)) ** np.where(rows.g, 1 / 3, 1)
    return rows.assign(x=x, t=t.clip(upper=2), c=t > 2)


@pytest.mark.parametrize("method", [pytest.param("mcmc", marks=pytest.mark.slow), "laplace"])
def test_strata_have_baselines_of_their_own(rough, crossing, method):
    fit = rough(FORMULA, crossing, distreg.family("cox", strata="g"), method=method)
    assert_matches(fit, *partial_likelihood(crossing, strata=crossing.g))
    times = np.array([0.3, 0.6, 1.0])
    hazards = fit.hazard({"x": [0, 0], "g": [0, 1]}, times)
    assert (abs(hazards.estimate - [1, 1, 1, *3 * times**2]) < 3 * hazards.sd).all()
    assert (hazards.sd < 0.25 * hazards.estimate).all()


def test_an_effect_that_varies_with_time_beside_a_smooth(rough, crossing):
    fit = rough("t | cens(c) ~ s(x), baseline ~ g + x", crossing, "cox")
    times, row = np.array([0.3, 0.6, 1.0]), {"x": [1], "g": [1]}
    for other, truth in ({"g": 0}, 3 * times**2), ({"x": 0}, np.exp(0.8)):
        ratio = fit.hazard(row, times, versus=other)
        assert (abs(ratio.estimate - truth) < 3 * ratio.sd).all()
        assert (ratio.sd < 0.3 * ratio.estimate).all()


def test_events_known_only_to_an_interval(rough):
    rows = study(800)
    t, gap = np.sqrt(rows.h), np.random.default_rng(1).uniform(0.2, 0.6, 800)
    before = np.minimum(t // gap, 4) * gap
    code = np.select([t >= 4 * gap, before == 0], ["right", "left"], "interval")
    rows = rows.assign(t=np.where(code == "left", gap, before), upper=before + gap, c=code)
    fit = rough("t | cens(c, upper) ~ x", rows, "cox")
    slope, times = fit.summary().loc["mu", "x"], np.array([0.5, 1.0, 1.5])
    assert abs(slope["mean"] - 0.8) < 3 * slope["sd"] < 0.2
    curve = fit.survival({"x": [0]}, times)
    assert (abs(curve.estimate - np.exp(-(times**2))) < 3 * curve.sd).all()


def test_a_frailty_and_the_curve_of_its_population(rough):
    rows, frailty = study(1000), np.random.default_rng(2).normal(0, 0.8, 50)
    rows["g"] = np.arange(1000) % 50
    t = np.sqrt(rows.h * np.exp(-frailty[rows.g]))
    fit = rough(f"{FORMULA} + (1 | g)", rows.assign(t=t.clip(upper=2), c=t > 2), "cox")
    found = fit.summary().loc["mu"].loc[["x", "sd(Intercept | g)"]]
    assert (abs(found["mean"] - [0.8, frailty.std()]) < 3 * found["sd"]).all()
    # Those who reach the start are the less frail.
    curve = fit.survival({"x": [0]}, 1.5, start=1, groups="average")
    truth = np.exp(-2.25 * np.exp(frailty)).mean() / np.exp(-np.exp(frailty)).mean()
    assert abs(curve.estimate.item() - truth) < 2 * curve.sd.item() < 0.12


@pytest.mark.slow
def test_nuts_agrees(rough):
    family, rows = distreg.family("cox", strata="g", k=4), study(120)
    ours = rough(FORMULA, rows, family, method="mcmc")
    theirs = rough(FORMULA, rows, family, method="nuts", chains=1, draws=1500)
    ours, theirs = (fit.survival({"x": [0], "g": [1]}, [0.3, 1]) for fit in (ours, theirs))
    assert (abs(ours.estimate - theirs.estimate) < 0.15 * theirs.sd).all()
    assert_allclose(ours.sd, theirs.sd, rtol=0.1)


def test_weights_units_origins_and_the_order_of_levels_change_nothing(rough):
    rows = study(200).assign(w=np.arange(200) % 3 + 1, g=lambda d: np.array(["a", "b"])[d.g])
    family, new = distreg.family("cox", strata="g"), pd.DataFrame({"x": [1.0], "g": ["b"]})
    first = rough("t | cens(c) + weights(w) ~ x, baseline ~ x", rows, family)
    other = rows.loc[rows.index.repeat(rows.w)]
    other = other.assign(t=1e6 * other.t, x=other.x + 2000, g=pd.Categorical(other.g, ["b", "a"]))
    second = rough("t | cens(c) ~ x, baseline ~ x", other, family)
    expected = first.survival(new, [0.3, 1])
    found = second.survival(new.assign(x=2001.0), [3e5, 1e6])
    assert (abs(found.estimate.to_numpy() - expected.estimate) < 0.15 * expected.sd).all()


def test_a_saved_fit_keeps_its_baseline_and_no_time_of_a_row(rough, tmp_path):
    rows, new = study(200), {"x": [1.0], "g": [1]}
    fit = rough(FORMULA, rows, distreg.family("cox", strata="g"))
    assert not np.isin(fit.model.family.distribution.knots, rows.t).any()
    for include_data in (False, True):
        fit.save(tmp_path / "cox.nc", include_data)
        again = distreg.load(tmp_path / "cox.nc")
        pd.testing.assert_frame_equal(again.hazard(new, [0.5, 1]), fit.hazard(new, [0.5, 1]))
    assert again.model.posterior.size == fit.model.posterior.size
    # Other rows get knots of their own.
    longer = again.model.with_data(rows.assign(t=10 * rows.t)).family.distribution
    assert_allclose(longer.knots, np.multiply(10, fit.model.family.distribution.knots))


def test_the_smoothness_of_the_baseline_takes_a_prior(rough):
    fit = rough(FORMULA, study(100), "cox", priors={"baseline": {"sd(baseline)": 0.01}})
    assert fit.summary().loc[("baseline[1]", "sd(baseline)"), "mean"] == 0.01
    assert fit.edf()["baseline[2]"].sum() < 0.05


@pytest.mark.parametrize(
    ("formula", "options", "changes", "error", "message"),
    [
        (FORMULA, {}, {"c": 1}, DataError, "no event"),
        (FORMULA, {}, {"t": -1.0}, DataError, "outside the support"),
        (FORMULA, {}, {"t": 0.0, "c": 0}, DataError, "at risk for any time"),
        (FORMULA, {"k": 12}, {"t": np.arange(60) % 3 + 1}, DataError, "too many ties"),
        (FORMULA, {"k": 2}, {}, OptionError, "k must be"),
        (FORMULA, {"strata": ["g", "x"]}, {}, OptionError, "one column"),
        (FORMULA, {"strata": "site"}, {}, DataError, "no column 'site'"),
        (FORMULA, {"strata": "g"}, {"g": range(60)}, DataError, "frailty"),
        (f"{FORMULA} + g", {"strata": "g"}, {"g": np.arange(60) % 3}, DataError, "no slope"),
        (f"{FORMULA}, baseline ~ s(x)", {}, {}, FormulaError, "only numbers, factors"),
        (f"{FORMULA}, `baseline[2]` ~ x", {}, {}, FormulaError, "one formula"),
        (f"{FORMULA}, baseline ~ nl(a * x), a ~ 1", {}, {}, FormulaError, "only numbers"),
        ("t ~ nl(a * x), a ~ 1", {"strata": "g"}, {}, FormulaError, "level of its own"),
        (f"{FORMULA}, baseline ~ g", {}, {"g": 1}, DataError, "constant"),
    ],
)
def test_what_cannot_work_is_refused(formula, options, changes, error, message):
    with pytest.raises(error, match=message):
        distreg.Model(formula, study(60).assign(**changes), distreg.family("cox", **options))


def test_cox_is_no_component():
    with pytest.raises(OptionError, match="cannot be a component"):
        distreg.Model(FORMULA, study(60), distreg.mixture("cox", 2))
