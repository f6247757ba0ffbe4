"""Default fits of posteriors with walls, ridges and plateaus, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from benchmarks.audit.cases import simulate
from distreg import Prior
from distreg.inference.approximation import nested
from distreg.inference.approximation.nested import locate
from distreg.inference.mcmc import engine as mcmc
from distreg.inference.mcmc import sampler
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.jumps import Jumps
from distreg.inference.verdict import Verdict, judge

WIDE = Prior("Normal", mu=0, sigma=2)


def cdf_on(grid, log_density, axis):
    mass = np.exp(log_density - log_density.max()).sum(axis=1 - axis)
    return lambda x: np.interp(x, grid, (np.cumsum(mass) - mass / 2) / mass.sum())


def test_a_generalized_pareto_with_a_sharp_end(trusted, draws_of, assert_follows):
    y = stats.genpareto.rvs(-0.7, size=60, random_state=1)
    priors = {"Intercept": WIDE, "xi": {"Intercept": Prior("Normal", mu=0, sigma=0.3)}}
    fit = trusted("y ~ 1", {"y": y}, "generalized_pareto", priors=priors)
    log_sigma, xi = np.linspace(-1.2, 0.8, 300), np.linspace(-1.4, 0.4, 301)
    density = stats.genpareto.logpdf(y[:, None, None], xi, scale=np.exp(log_sigma)[:, None])
    density = density.sum(axis=0) - log_sigma[:, None] ** 2 / 8 - (xi / 0.3) ** 2 / 2
    assert_follows(draws_of(fit, "sigma", "Intercept"), cdf_on(log_sigma, density, 0))
    assert_follows(draws_of(fit, "xi", "Intercept"), cdf_on(xi, density, 1))


def test_a_probability_pressed_against_one(trusted, draws_of, assert_follows):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=80)
    y = rng.random(80) < np.exp(-2 * x)
    family = distreg.family("bernoulli", mu="log")
    fit = trusted("y ~ x", {"x": x, "y": y}, family, priors={"Intercept": WIDE, "x": WIDE})
    a, b = np.linspace(-1.2, 0.2, 400), np.linspace(-4, 1, 300)
    p = np.exp(a[:, None] + b * x[:, None, None])
    density = stats.bernoulli.logpmf(y[:, None, None], p).sum(axis=0)
    density = np.nan_to_num(density, nan=-np.inf) - (a[:, None] ** 2 + b**2) / 8
    assert_follows(draws_of(fit, "mu", "Intercept"), cdf_on(a, density, 0))
    assert_follows(draws_of(fit, "mu", "x"), cdf_on(b, density, 1))


def test_a_gev_with_a_sharp_end_and_a_predictor(trusted):
    x = np.random.default_rng(1).normal(size=100)
    y = 5 * x + stats.genextreme.rvs(0.7, 100, 10, size=100, random_state=1)
    summary = trusted("y ~ x", {"x": x, "y": y}, "gev").summary()
    assert summary["ess"].min() > 1000
    assert (np.abs(summary["mean"] - [100, 5, np.log(10), -0.7]) < 3.5 * summary["sd"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [150, 300, 1000])
def test_three_overlapping_gaussians(trusted, rows):
    rng = np.random.default_rng(1)
    y = 3 * rng.integers(3, size=rows) + rng.normal(size=rows)
    summary = trusted("y ~ 1", {"y": y}, distreg.mixture("gaussian", 3)).summary()
    means = summary.loc[["mu1", "mu2", "mu3"]]
    assert (np.abs(means["mean"] - [0, 3, 6]) < 3.5 * means["sd"]).all()


@pytest.fixture(scope="module")
def funnel():
    """Return counts in four groups, and the cdf of their sd by quadrature."""
    y = np.array([[0, 0], [1, 0], [4, 7], [2, 1]])
    data = pd.DataFrame({"y": y.ravel(), "g": np.repeat(list("abcd"), 2)})
    priors = {"Intercept": 0.2, "sd(Intercept | g)": Prior("Exponential", lam=1)}
    sd, z = np.arange(0.01, 10, 0.02), np.linspace(-6, 6, 600)
    rows = stats.poisson.pmf(y[:, :, None, None], np.exp(0.2 + sd[:, None] * z))
    density = np.log(rows.prod(axis=1) @ stats.norm.pdf(z)).sum(axis=0) - sd
    model = distreg.Model("y ~ (1 | g)", data, "poisson", priors=priors)
    return model, cdf_on(sd, density[:, None], 0)


@np.errstate(all="ignore")
def test_jumps_alone_sample_a_scale_exactly(funnel, assert_follows):
    (model, cdf), rng = funnel, np.random.default_rng(0)
    found = nested.approximate(model.posterior, rng)
    jumps = Jumps(found.surrogate, *found.draw(200, rng), rng)
    chains, path = Chains.at(model.posterior, *found.draw(8, rng)), []
    for _ in range(500):
        jumps(chains)
        path.append(model.posterior.priors.hypers.evaluate(chains.t)[0][:, 0])
    assert_follows(np.transpose(path), cdf)


def test_a_run_that_starts_again_in_strands_is_exact(funnel, monkeypatch, draws_of, assert_follows):
    (model, cdf), first = funnel, [Verdict(1.2, "", 30.0, "")]
    monkeypatch.setattr(mcmc, "judge", lambda *draws: first.pop() if first else judge(*draws))
    monkeypatch.setattr(sampler, "MOST_UNKNOWNS", 0)
    fit = model.fit(draws=1001, seed=1, progress=False)
    draws = draws_of(fit, "mu", "sd(Intercept | g)")
    assert fit.draws.notes["thinning"] > 1
    assert draws.shape == fit.draws.stats["lp"].shape == (4, 1001)
    assert_follows(draws, cdf)


def test_two_modes_of_similar_weight_are_both_sampled(draws_of, assert_follows):
    half = np.random.default_rng(0).normal(1, 0.1, 20)
    y = np.concatenate([half, -half])
    priors = {"Intercept": Prior("Normal", mu=0.5, sigma=1), "sigma": 0.1, "nu": 2}
    model = distreg.Model("y ~ 1", {"y": y}, "student", priors=priors)
    # One of these is the other mode, and the other is none.
    surrogate, t, _ = locate(model.posterior)
    model.posterior.located = surrogate, t, [surrogate.reference - 2, surrogate.reference + 2]
    fit = model.fit(seed=1, progress=False)
    grid = np.linspace(-1.5, 1.5, 3000)[:, None]
    density = stats.t.logpdf(y, 2, grid, 0.1).sum(axis=1, keepdims=True) - (grid - 0.5) ** 2 / 2
    assert_follows(draws_of(fit, "mu", "Intercept"), cdf_on(grid[:, 0], density, 0))


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.slow
def test_quantile_regression_with_small_groups(trusted, quantile):
    """A group with no row at the corner has no curvature, and the groups' sd ran off to 1e150."""
    rng, g = np.random.default_rng(0), np.arange(280) % 40
    family, x = distreg.family("asymmetric_laplace", quantile=quantile), rng.normal(size=280)
    y = family.random(rng, mu=x + rng.normal(0, 6, 40)[g], sigma=1)
    found = trusted("y ~ x + (1 | g)", {"x": x, "y": y, "g": g}, family).summary().loc["mu"]
    for row, truth in ("x", 1), ("sd(Intercept | g)", 6):
        assert found["mean"][row] == pytest.approx(truth, abs=3 * found["sd"][row])


@pytest.mark.parametrize(
    ("family", "last"),
    [
        ("beta_binomial", 20),
        (distreg.family("beta_binomial", mu="probit"), 20),
        ("hurdle_poisson", 1),
        ("hurdle_negative_binomial", 1),
    ],
    ids=str,
)
def test_a_far_row_whose_likelihood_has_levelled_off_changes_nothing(rough, family, last):
    """Its arithmetic overflowed, which walled the slope in at 0.7."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = rng.binomial(20, 1 / (1 + np.exp(-1.5 * x))) if last == 20 else rng.poisson(np.exp(1 - x))
    formula = "y | trials(20) ~ x" if last == 20 else "y ~ x"
    alone = rough(formula, {"x": x, "y": y}, family).summary().loc["mu", "x"]
    beside = rough(formula, {"x": [*x, 1e4], "y": [*y, last]}, family).summary().loc["mu", "x"]
    assert beside["mean"] == pytest.approx(alone["mean"], abs=0.3 * alone["sd"])


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_shape_that_runs_far_is_not_taken_for_a_lack_of_noise(seed):
    """One far row leads the search to xi = 4.6. That calls for a warning, not for a false cause."""
    case = simulate("gev", "one far row", 3, 1)
    with pytest.warns(distreg.InferenceWarning):
        distreg.fit(case.formula, case.data, "gev", method="laplace", seed=seed, progress=False)


@pytest.mark.slow
def test_no_chain_is_trapped_where_a_tweedie_power_nears_two(trusted, draws_of):
    case = simulate("zero_inflated_tweedie", "rare level", 0, 1)
    fit = trusted(case.formula, case.data, "zero_inflated_tweedie")
    # The default prior's sd is 1.25.
    assert np.abs(draws_of(fit, "power", "Intercept")).max() < 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "predictor"), [("inverse_gaussian", "mostly zero"), ("bccg", "counts")]
)
def test_a_tail_that_a_first_run_misses_is_sampled(trusted, family, predictor):
    """The effective draws fall as these runs grow, so length alone never mends them."""
    case = simulate(family, predictor, 1, 1)
    assert trusted(case.formula, case.data, family).summary()["ess"].min() >= 400
