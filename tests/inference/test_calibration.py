"""A small run of the study in benchmarks/calibration, and tests of its instruments."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.calibration import large, report, uniformity
from benchmarks.calibration.closed_form import exact_ranks
from benchmarks.calibration.dependent import DEPENDENT
from benchmarks.calibration.measures import KEPT, Error, predictors, quiet_fit
from benchmarks.calibration.scenarios import SCENARIOS
from benchmarks.calibration.study import replicate, simulated
from distreg.design.wiring import Wiring
from distreg.families import Response
from distreg.inference.approximation import dispersion

SEED = 1


def smallest_p(replicates, method):
    return report.p_values(report.ranks_of(replicates, method)).min()


@pytest.mark.slow
def test_the_sampler_is_calibrated_and_a_broken_one_is_caught():
    sound = [replicate("slopes", index, SEED) for index in range(6)]
    broken = [replicate("slopes", index, SEED, "accept_all") for index in range(10)]
    assert smallest_p(sound, "mcmc") > report.LEVEL
    assert smallest_p(sound, "laplace") > report.LEVEL
    assert smallest_p(broken, "mcmc") < report.LEVEL
    assert not {"missed", "false alarm"} & {report.verdict(r.error) for r in sound}


@pytest.mark.slow
def test_slopes_have_the_ranks_of_the_closed_form():
    exact = pd.DataFrame([exact_ranks(index, SEED) for index in range(40)])
    ranks = pd.DataFrame([replicate("slopes", index, SEED).ranks["mcmc"] for index in range(40)])
    gaps = (ranks[exact.columns] + 0.5) / (KEPT + 1) - exact
    assert (gaps.mean().abs() < 3 * gaps.sem()).all()
    assert (gaps.std() < 0.06).all()


@pytest.mark.slow
@pytest.mark.study
def test_over_many_seeds_the_exact_ranks_of_slopes_are_even():
    exact = pd.DataFrame([exact_ranks(i, seed) for seed in range(3, 13) for i in range(400)])
    assert (stats.kstest(exact, "uniform").pvalue > 0.05).all()


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("name", [*SCENARIOS, *DEPENDENT])
def test_every_model_is_calibrated(name):
    replicates = [replicate(name, index, SEED) for index in range(200)]
    assert smallest_p(replicates, "mcmc") > report.LEVEL
    assert "missed" not in [report.verdict(r.error) for r in replicates if r.error]


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("name", large.CASES)
def test_the_check_is_right_on_large_data(name):
    (error,), _ = large.compare(name, 1)
    assert report.verdict(error) == "ok"


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_simulator_and_the_fit_have_one_model(name):
    model, truth, _ = simulated(name, 0, SEED)
    # A truth that gives a predictor as it is needs no coefficients for its process.
    needed = {v.name for v in model.variables if v.rows or v.parameter not in truth}
    assert truth.keys() - {*model.family.parameters} == needed
    y, eta = model.data.y.to_numpy(), predictors(model, truth)
    inputs = {column: model.data[column.name].to_numpy() for column in model.structure.inputs()}
    linked = Wiring(model.structure, model.family).linked(eta, inputs)
    own = [linked[parameter] for parameter in model.family.parameters]
    theirs = model.family.kernel(Response(y)).log_density(own).sum()
    assert SCENARIOS[name].log_likelihood(y, eta) == pytest.approx(theirs)
    other = model.with_data(model.data.assign(y=y**2))
    pd.testing.assert_frame_equal(model.priors, other.priors)


def test_uniform_ranks_leave_the_band_as_often_as_it_says():
    ranks = np.random.default_rng(1).integers(0, KEPT + 1, (2000, 60))
    low, high = uniformity.band(60, 0.1)
    gaps = np.array([uniformity.difference(each) for each in ranks])
    outside = ((gaps < low - 1e-9) | (gaps > high + 1e-9)).any(axis=1)
    assert outside.mean() == pytest.approx(0.1, abs=0.025)
    assert (outside == [uniformity.p_value(each) < 0.1 for each in ranks]).all()


@pytest.mark.parametrize(("shift", "width"), [(0.5, 1), (0, 0.6), (0, 1.7)])
def test_a_shifted_narrow_or_wide_posterior_fails(shift, width):
    rng = np.random.default_rng(1)
    draws = rng.normal(shift, width, (KEPT, 200))
    assert uniformity.p_value((draws < rng.standard_normal(200)).sum(axis=0)) < 0.001


@pytest.mark.parametrize(
    ("size", "problems", "expected"),
    [
        (0.7, (), "missed"),
        (0.55, (), "missed?"),
        (0.7, ("Components 1 and 2 cannot be told apart.",), "ok"),
        (0.35, (), "ok"),
        (0.15, ("The Laplace approximation is off",), "false alarm?"),
        (0.05, ("The Laplace approximation is off",), "false alarm"),
        (0.05, ("Components 1 and 2 cannot be told apart.",), "ok"),
    ],
)
def test_a_verdict_allows_for_monte_carlo_error(size, problems, expected):
    assert report.verdict(Error(size, size - 0.1, size + 0.1, "", 1, 0, problems)) == expected


@pytest.mark.parametrize("fewest_groups", [0, dispersion._FEWEST_GROUPS])
def test_few_groups_give_laplace_no_wild_draws(monkeypatch, fewest_groups):
    """Corrected for sigma at the mode, the precision was all but singular at large group sds."""
    monkeypatch.setattr(dispersion, "_FEWEST_GROUPS", fewest_groups)
    model, _, key = simulated("slopes", 55, 1)
    ours, exact = (quiet_fit(model, method, key).summary() for method in ("laplace", "mcmc"))
    assert (ours["sd"] / exact["sd"]).between(0.8, 1.25).all()


@pytest.mark.slow
def test_laplace_finds_that_a_faint_process_may_be_none():
    """In this replicate, a quarter of the posterior is a second mode, of long length scales."""
    model, _, _ = simulated("gp", 94, SEED)

    def share_of_long(method, seed):
        lengths = quiet_fit(model, method, [seed]).draws.values["mu_lengthscale(gp(x))"]
        return (lengths > 0.3).mean()

    exact = share_of_long("mcmc", 0)
    assert exact > 0.15
    shares = [share_of_long("laplace", seed) for seed in range(10)]
    assert np.mean(shares) == pytest.approx(exact, abs=0.06)
    assert min(shares) > exact / 3


@pytest.mark.parametrize("name", DEPENDENT)
def test_the_simulator_and_the_fit_have_one_copula(name):
    model = simulated(name, 0, SEED)[0]
    posterior = model.posterior
    b = posterior.start + 0.1 * np.random.default_rng(0).standard_normal((2, posterior.size))
    values = posterior.priors.report(b, np.zeros((2, 0)))
    ours = DEPENDENT[name].log_likelihood(model.data, values)
    assert ours == pytest.approx(posterior.likelihood.evaluate(b, ())[0])
