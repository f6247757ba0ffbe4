"""Survival curves and their checks, against closed forms, SciPy and brute force."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import distreg
from distreg import DataWarning, OptionError
from distreg.families import POSITIVE, UNIVARIATE, Distribution, Response
from distreg.results.plots.checks import Replication
from distreg.results.survival.kaplan_meier import observed_curve

FORMULA, NEW = "t | cens(c) ~ x + g", pd.DataFrame({"x": [0.0, 1.0], "g": ["a", "b"]})
OF_TIMES = [
    name
    for name in UNIVARIATE
    if not (family := distreg.family(name)).discrete
    and not family.distribution.needs_decision
    and (family.distribution.support.lower, family.distribution.support.upper) == (0, np.inf)
]


@pytest.fixture(scope="module")
def rows():
    """Weibull times of shape 2, of which half are censored and none passes 1.2."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=500), rng.choice(["a", "b"], 500)
    t = rng.weibull(2, 500) * np.exp(-0.3 * x + 0.3 * (g == "b"))
    end = rng.uniform(0.2, 2, 500).clip(max=1.2)
    return pd.DataFrame({"x": x, "g": g, "t": np.minimum(t, end), "c": t > end})


@pytest.fixture(scope="module")
def weibull(rough, rows):
    return rough(FORMULA, rows, "weibull")


@pytest.fixture(scope="module")
def cox(rough, rows):
    return rough(FORMULA, rows, "cox")


def assert_describes(table, draws):
    assert_allclose(table.estimate.item(), draws.mean(), rtol=1e-6)
    assert_allclose(table[["lower", "upper"]].iloc[0], np.quantile(draws, [0.025, 0.975]), 1e-5)


def test_every_summary_has_its_closed_form_under_each_draw(weibull):
    b, shape = weibull.draws.pooled["mu_coef"], np.exp(weibull.draws.pooled["shape_coef"][:, 0])
    scale, other, row = np.exp(b.sum(axis=1)), np.exp(b[:, :2].sum(axis=1)), NEW[1:]
    own, theirs = (stats.weibull_min(shape, scale=x) for x in (scale, other))

    def area(t):
        return own.mean() * special.gammainc(1 / shape, (t / scale) ** shape)

    assert_describes(weibull.survival(row, 0.8), own.sf(0.8))
    assert_describes(weibull.survival(row, 0.8, start=0.5), own.sf(0.8) / own.sf(0.5))
    assert_describes(weibull.survival(row, 0.8, versus={"g": "a"}), own.sf(0.8) - theirs.sf(0.8))
    assert_describes(weibull.hazard(row, 0.8), own.pdf(0.8) / own.sf(0.8))
    assert_describes(weibull.hazard(row, 0.8, versus={"g": "a"}), (other / scale) ** shape)
    assert_describes(weibull.median_survival(row), own.median())
    assert_describes(weibull.median_survival(row, 0.25, start=1), own.isf(0.75 * own.sf(1)))
    assert_describes(weibull.restricted_mean(row, 1), area(1))
    assert_describes(weibull.restricted_mean(row, 1e6), own.mean())
    assert_describes(weibull.restricted_mean(row, 2, start=1), (area(2) - area(1)) / own.sf(1))


@pytest.mark.parametrize("name", OF_TIMES)
def test_the_summaries_agree_in_every_family_of_times(rough, name):
    y = np.random.default_rng(0).gamma(5, 0.2, 80)
    # One draw, since these identities hold for each and not for posterior means.
    fit = rough("y | trunc(lb=entry) ~ 1", {"y": y, "entry": 0 * y}, name, draws=1, chains=1)
    row, times = pd.DataFrame(index=[0]), np.linspace(0.5, 1, 41)
    curve = fit.survival(row, times, start=0.5).estimate
    area = fit.restricted_mean(row, 1, start=0.5).estimate.item()
    assert area == pytest.approx(np.trapezoid(curve, times), rel=1e-3)
    cumulative = np.trapezoid(fit.hazard(row, times).estimate, times)
    assert cumulative == pytest.approx(-np.log(curve.iloc[-1]), rel=2e-3)
    median = fit.median_survival(row).estimate
    assert fit.survival(row, median).estimate.item() == pytest.approx(0.5)


class Fading(Distribution):
    """A hazard of mu exp(-t), under which a share exp(-mu) never have the event."""

    name, links, support = "own_fading", {"mu": "log"}, POSITIVE

    def logpdf(self, y, mu):
        return pt.log(mu) - y + self.logsf(y, mu)

    def logsf(self, y, mu):
        return mu * pt.expm1(-y)

    def quantile(self, q, mu):
        return -np.log1p(np.maximum(np.log1p(-q) / mu, -1))


def test_some_may_never_have_the_event(rough):
    t = distreg.family(Fading).random(0, 300, mu=0.4)
    rows = pd.DataFrame({"t": t.clip(max=5), "c": t > 5, "g": np.arange(300) % 10})
    fit, row = rough("t | cens(c) ~ (1 | g)", rows, Fading, draws=25), pd.DataFrame(index=[0])
    for groups in (False, "average"):
        assert fit.median_survival(row, groups=groups).estimate.item() == np.inf
        early = fit.median_survival(row, 0.2, groups=groups)
        assert early.lower.item() < -np.log1p(np.log(0.8) / 0.4) < early.upper.item() < np.inf
    area = fit.restricted_mean(row, 1000, groups=False).estimate.item()
    assert area / 1000 == pytest.approx(np.mean(t > 5), abs=0.03)
    assert np.isfinite(fit.plot_ppc("ecdf", draws=20, seed=1).get_xlim()).all()


def test_results_are_labelled_by_row_and_time(cox, weibull):
    new = pd.DataFrame({"x": [0, np.nan, 1], "g": "b"}, index=[7, 7, 2])
    for method in (cox.survival, cox.hazard, cox.restricted_mean):
        table = method(new, [1, 0.5], versus={"x": 2})
        assert table.index.names == ["row", "time"]
        assert table.index.tolist() == [(i, t) for i in (7, 7, 2) for t in (1, 0.5)]
        assert table.isna().all(axis=1).tolist() == [False, False, True, True, False, False]
        assert_allclose(table[-1:], method(new[2:], 0.5, versus={"x": 2}))
        assert method(new[:0], [1, 0.5]).shape == (0, 4)
    assert cox.survival(NEW, 0).estimate.tolist() == [1, 1]
    assert weibull.hazard(NEW, [0, 1]).estimate.isna().tolist() == [True, False] * 2
    assert_allclose(cox.survival(NEW, pd.Timedelta(hours=12)), cox.survival(NEW, 0.5))


def test_only_a_spline_warns_beyond_the_follow_up(cox, weibull):
    low_risk = {"x": [-3], "g": ["b"]}
    for ask in lambda f: f.survival(NEW, 3), lambda f: f.median_survival(low_risk):
        ask(weibull)
        with pytest.warns(DataWarning, match="Follow-up ends at about 1.2"):
            ask(cox)
    with pytest.warns(DataWarning, match="outlast the follow-up"):
        cox.predict(low_risk)


def test_bad_questions_are_refused(rough, rows, cox):
    for times in (-1, [], [np.nan], "a year", [[1.0]]):
        with pytest.raises(OptionError, match="finite times"):
            cox.survival(NEW, times)
    with pytest.raises(OptionError, match="before start"):
        cox.restricted_mean(NEW, 0.5, start=1)
    with pytest.raises(OptionError, match="one value"):
        cox.hazard(NEW, 1, versus={"g": ["a", "b"]})
    with pytest.raises(OptionError, match="Unknown predictor"):
        cox.hazard(NEW, 1, versus={"arm": "a"})
    with pytest.raises(OptionError, match="positive times"):
        rough("log(t) ~ x", rows).survival(NEW, 1)
    with pytest.raises(OptionError, match="does not assume proportional"):
        rough(FORMULA, rows, "lognormal").proportional_hazards()
    with pytest.raises(OptionError, match="no left or interval"):
        cox.proportional_hazards(rows.assign(c=-1))


def test_kaplan_meier_is_scipys_with_ties_and_weights(rows):
    t, counts = np.ceil(20 * rows.t.to_numpy()), np.arange(500) % 3
    ours = observed_curve(Response(t, 1.0 * counts, censoring=1.0 * rows.c.to_numpy()))
    data = stats.CensoredData.right_censored(t.repeat(counts), rows.c.repeat(counts))
    assert_allclose(ours.at(np.arange(26)), stats.ecdf(data).sf.evaluate(np.arange(26)))


def test_kaplan_meier_counts_a_row_only_after_its_entry():
    response = Response(np.array([2.0, 3, 4, 5]), lower_bound=np.array([0.0, 0, 2, 3.5]))
    assert_allclose(observed_curve(response).levels, [1 / 2, 1 / 4, 1 / 8, 0])


def test_turnbull_of_current_status_is_the_isotonic_regression():
    from scipy.optimize import isotonic_regression

    rng = np.random.default_rng(0)
    visit = np.sort(rng.uniform(0, 2, 80))
    ended = rng.exponential(size=80) < visit
    curve = observed_curve(Response(visit, censoring=np.where(ended, -1.0, 1.0)))
    assert_allclose(1 - curve.at(visit), isotonic_regression(ended).x, atol=5e-3)


@pytest.mark.parametrize("late", [False, True])
def test_the_plotted_curve_of_a_true_model_follows_the_steps(rough, late):
    rng = np.random.default_rng(1)
    x, entry = rng.normal(size=3000), late * rng.uniform(0.1, 0.8, 3000)
    t = np.sqrt(entry**2 + rng.exponential(size=3000) * np.exp(-x))
    rows = pd.DataFrame({"x": x, "t": t.clip(max=entry + 0.8), "c": t > entry + 0.8, "e": entry})
    fit = rough("t | cens(c) + trunc(lb=e) ~ x", rows, "weibull", draws=10)
    ax = fit.plot_survival("$side", new=rows.assign(**{"$side": x > 0}))
    lines = [line for line in ax.lines if line.get_linestyle() != "None" and len(line.get_xdata())]
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["False", "True"]
    assert len(lines) == 4
    for model, steps in zip(lines[::2], lines[1::2], strict=True):
        assert_allclose(model.get_ydata(), np.interp(model.get_xdata(), *steps.get_data()), 0, 0.05)


def score_test(rows, slopes):
    """Return Grambsch and Therneau's statistic for x and g together, one event at a time."""
    x, t = np.column_stack([rows.x, rows.g == "b"]), rows.t.to_numpy()
    score, information, survival = np.zeros(4), np.zeros((4, 4)), 1.0
    for i in sorted(np.flatnonzero(~rows.c), key=t.__getitem__):
        risk, clock = x[t >= t[i]], np.array([1, 1 - survival])
        weights, survival = np.exp(risk @ slopes), survival * (1 - 1 / len(risk))
        score += np.kron(clock, x[i] - np.average(risk, axis=0, weights=weights))
        information += np.kron(np.outer(clock, clock), np.cov(risk.T, aweights=weights, ddof=0))
    nuisance = score[:2] @ np.linalg.solve(information[:2, :2], score[:2])
    return score @ np.linalg.solve(information, score) - nuisance


def test_the_test_of_proportional_hazards_finds_the_term_that_drifts(rough, rows, cox):
    assert (cox.proportional_hazards().p_value > 0.05).all()
    rows = rows.assign(t=np.where(rows.g == "b", rows.t**1.6, rows.t))
    fit = rough(FORMULA, rows, "cox")
    table = fit.proportional_hazards()
    assert table.p_value["g"] < 1e-3 < table.p_value["x"]
    assert table.df.tolist() == [1, 1, 2]
    expected = score_test(rows, fit.summary()["mean"]["mu"][["x", "g[b]"]].to_numpy())
    assert table.chi2.iloc[-1] == pytest.approx(expected, rel=0.02)
    mended = rough("t | cens(c) ~ s(x) + g, baseline ~ g", rows, "cox").proportional_hazards()
    assert mended.index.tolist() == ["s(x)", "(all terms)"]
    assert (mended.p_value > 0.01).all()


def outside(observed, simulated):
    low, high = np.quantile(simulated, [0.005, 0.995], axis=0)
    return np.mean((observed < low) | (observed > high))


def test_predictive_checks_stop_with_the_follow_up_and_show_a_poor_fit(rough, rows, weibull):
    poor = rough(FORMULA, rows, "exponential")
    for kind in ("histogram", "ecdf"):
        assert poor.plot_ppc(kind, draws=20, seed=1).get_xlim()[1] < 1.3
    good, bad = (Replication(x, None, 200, np.random.default_rng(0)) for x in (weibull, poor))
    assert outside(*good.cdf(good.edges())) == 0 and outside(*bad.cdf(bad.edges())) > 0.3
    assert outside(*good.counts(good.edges())) < 0.1 < outside(*bad.counts(bad.edges()))
    # The simulations are censored as often as the data, and no later.
    observed, simulated = good.counts(np.array([0, 9]))
    assert simulated.mean() == pytest.approx(observed.item(), rel=0.03)
    assert good.apply(np.max)[1].max() == 1.2


def test_a_count_at_its_limit_is_censored(rough):
    y = np.random.default_rng(0).poisson(3, 600)
    fit = rough("y | cens(c) ~ 1", {"y": y.clip(max=4), "c": y >= 4}, "poisson")
    data = Replication(fit, None, 100, np.random.default_rng(0))
    observed, simulated = data.cdf(np.arange(4.0))
    assert_allclose(observed, [np.mean(y <= k) for k in range(4)])
    assert_allclose(simulated.mean(axis=0), stats.poisson.cdf(np.arange(4), 3), atol=0.04)
    assert not data.counts(np.array([3.5, 99]))[1].any()


def test_a_statistic_of_events_that_never_come_says_that_it_is_not_finite():
    data = pd.DataFrame({"t": np.random.default_rng(1).exponential(size=100)})
    fit = distreg.fit("t ~ 1", data, "gompertz", priors={"shape": -1.0}, method="laplace", seed=1)
    assert fit.plot_ppc(np.mean).get_xlabel() == "mean of t (not finite in 100% of simulations)"
    assert fit.plot_ppc(np.min).get_xlabel() == "min of t"
