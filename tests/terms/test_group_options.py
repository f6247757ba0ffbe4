"""Known covariances, several memberships, tags and the other options of group terms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats

import distreg


def test_a_level_without_rows_is_predicted_from_its_relatives(trusted, world):
    rows, matrix = world.rows, world.structures["A"]
    priors = {"sd(Intercept | gr(species))": 0.8, "sigma": 0.5, "Intercept": 0}
    z = pd.get_dummies(pd.Categorical(rows.species, matrix.index)).to_numpy(float)
    covariance = np.linalg.inv(np.linalg.inv(0.64 * matrix) + z.T @ z / 0.25)
    mean, sd = covariance @ z.T @ rows.y / 0.25, np.sqrt(np.diag(covariance))
    forms = [
        ("cov", matrix),
        ("prec", world.structures["K"]),
        ("cov", (sparse.csr_array(matrix), matrix.index)),
    ]
    for option, given in forms:
        formula = f"y ~ (1 | gr(species, {option}=A))"
        fit = trusted(formula, rows, priors=priors, structures={"A": given}, method="laplace")
        effects = fit.group_effects("species").loc["mu", "Intercept"].loc[matrix.index]
        for found in fit.predict({"species": matrix.index}), effects:
            assert_allclose((found.estimate - mean) / sd, 0, atol=0.07)
            assert_allclose(found.sd, sd, rtol=0.06)


def test_a_pedigree_is_sparse_though_its_covariance_is_not():
    rng, n = np.random.default_rng(0), 300
    descent = np.eye(n)
    for child in range(20, n):
        descent[child, rng.choice(child, 2, replace=False)] = -0.5
    root = np.linalg.inv(descent) * np.sqrt(np.where(np.arange(n) < 20, 1, 0.5))
    rows = pd.DataFrame({"id": np.arange(100, n), "y": rng.normal(size=200)})
    model = distreg.Model(
        "y ~ (1 | gr(id, cov=A))", rows, structures={"A": pd.DataFrame(root @ root.T)}
    )
    (part,) = (part for part in model.posterior.parts if part.levels)
    assert part.levels == n and part.prior.pairs.shape[1] <= 3 * n


def test_memberships_are_weighted_columns(trusted, world):
    rows = world.rows
    share = (rows.share / (1 + rows.share)).to_numpy()[:, None]
    levels = sorted({*rows.g, *rows.h})
    first, second = (
        np.equal.outer(rows[k].to_numpy(object), np.array(levels, object)) for k in "gh"
    )
    z = share * first + (1 - share) * second
    assert (rows.g == rows.h).any()
    priors = {"sd(Intercept | mm(g, h))": 2.0, "sigma": 0.5, "Intercept": 0}
    fit = trusted("y ~ (1 | mm(g, h, weights=[share, 1]))", rows, priors=priors, method="laplace")
    assert_allclose(fit.model.design()[[f"Intercept | mm(g, h)[{x}]" for x in levels]], z)
    covariance = np.linalg.inv(np.eye(len(levels)) / 4 + z.T @ z / 0.25)
    found, sd = fit.predict(), np.sqrt(np.vecdot(z @ covariance, z))
    assert_allclose((found.estimate - z @ covariance @ z.T @ rows.y / 0.25) / sd, 0, atol=0.07)
    assert_allclose(found.sd, sd, rtol=0.06)
    new = pd.DataFrame({"g": ["a", "a"], "h": ["b", "a"], "share": 3.0})
    assert_allclose(fit.predict(new).sd, 2 * np.array([np.hypot(0.75, 0.25), 1]), rtol=0.06)
    observation = fit.predict(new[:1], "observation", groups="average")
    assert observation.sd.item() == pytest.approx(np.hypot(2 * np.hypot(0.75, 0.25), 0.5), rel=0.03)


def test_each_level_of_by_has_its_own_sd(rough):
    rng, g = np.random.default_rng(0), np.arange(600) % 120
    sd = np.where(np.arange(120) < 60, 0.5, 3.0)
    rows = pd.DataFrame(
        {"g": g, "arm": np.where(g < 60, "a", "b"), "y": rng.normal(rng.normal(0, sd)[g], 0.5)}
    )
    fit = rough("y ~ (1 | gr(g, by=arm))", rows)
    found = fit.summary()["mean"]["mu"][[f"sd(Intercept | gr(g))[{arm}]" for arm in "ab"]]
    assert_allclose(found, [0.5, 3], rtol=0.25)
    assert_allclose(fit.predict({"g": ["new", "newer"], "arm": ["a", "b"]}).sd, found, rtol=0.1)
    averaged = fit.predict({"arm": ["a", "b"]}, "observation", groups="average")
    assert_allclose(averaged.sd, np.hypot(found, 0.5), rtol=0.1)
    assert len(fit.group_effects("g")) == 120 and "gr(g) (120)" in repr(fit)
    both = distreg.Model(fit.model.formula, rows, priors={"sd(Intercept | gr(g))": 1.0})
    assert (both.priors.prior == "fixed at 1").sum() == 2


@pytest.mark.parametrize("method", ["laplace", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_heavy_tails_keep_a_few_far_groups_from_setting_the_sd(rough, method):
    rng, g = np.random.default_rng(0), np.arange(800) % 80
    effects = np.append(rng.normal(size=77), [25, -20, 30])
    rows = pd.DataFrame({"g": g, "x": rng.normal(size=800), "y": rng.normal(effects[g], 0.5)})
    fit = rough("y ~ x + (1 | gr(g, dist='student'))", rows, method=method)
    means = fit.summary()["mean"]["mu"]
    assert means["sd(Intercept | gr(g))"] < 1 and means["df(Intercept | gr(g))"] < 3
    drawn = fit.simulate({"g": ["new"], "x": [0]}, 4000, seed=1).to_numpy()
    assert np.mean(np.abs(drawn) > 6) > 0.005
    assert abs(fit.slope("x").estimate.item()) < 0.1
    with pytest.raises(distreg.OptionError, match="not normal"):
        fit.predict(groups="average")


@pytest.fixture(scope="module")
def linked(rough):
    rng, g = np.random.default_rng(0), np.arange(1200) % 60
    u = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.25]], 60)[g]
    rows = pd.DataFrame({"g": g, "y": rng.normal(u[:, 0], np.exp(u[:, 1]))})
    cor = "cor(mu:Intercept, sigma:Intercept | g)"
    free = rough("y ~ (1 | p | g), sigma ~ (1 | p | g)", rows, draws=100)
    assert free.summary()["mean"]["mu", cor] == pytest.approx(np.corrcoef(u.T)[0, 1], abs=0.15)
    sd = "sd(Intercept | g)"
    priors = {"mu": {"Intercept": 0, sd: 1.0, cor: 0.8}, "sigma": {"Intercept": 0, sd: 0.5}}
    return rough(free.model.formula, rows, priors=priors, draws=1000)


@pytest.fixture(scope="module")
def population():
    rng = np.random.default_rng(1)
    u = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.25]], 1_000_000)
    return u[:, 0], np.exp(u[:, 1])


def test_a_new_group_has_correlated_effects(linked, population):
    drawn = linked.simulate({"g": [f"new {i}" for i in range(10)]}, 4000, seed=1).to_numpy().ravel()
    assert (drawn > 3).mean() == pytest.approx(stats.norm.sf(3, *population).mean(), rel=0.15)
    assert (drawn < -3).mean() == pytest.approx(stats.norm.cdf(-3, *population).mean(), rel=0.3)


def test_the_population_of_linked_groups_matches_brute_force(linked, population):
    thin = distreg.Fit(
        linked.model,
        linked.draws.__class__(
            "laplace", {k: x[:1, :5] for k, x in linked.draws.values.items()}, {}
        ),
    )
    y = pd.DataFrame({"y": [-3.0, 0.0, 3.0]})
    expected = stats.norm.pdf(y.to_numpy(), *population).mean(axis=1)
    assert_allclose(np.exp(thin.log_density(y, groups="average")), expected, rtol=0.02)
    assert thin.predict(y, groups="average").estimate.abs().max() < 1e-3
    upper = thin.quantile(y[:1], [0.95], groups="average").to_numpy().item()
    assert stats.norm.cdf(upper, *population).mean() == pytest.approx(0.95, abs=0.002)


def test_a_tag_within_one_parameter_is_one_correlated_term(world, log_posterior, points_near):
    rows = world.rows.assign(x=world.rows.x - world.rows.x.mean())
    one = distreg.Model("y ~ (1 + x | g)", rows)
    two = distreg.Model("y ~ (1 | p | g) + (0 + x | p | g)", rows)
    b, t = points_near(one)
    by_term = np.hstack([b[:, 0:24:2], b[:, 1:24:2], b[:, 24:]])
    assert_allclose(log_posterior(two, by_term, t), log_posterior(one, b, t))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("s(g, bs='re')", "(1 | g)"),
        ("s(x, g, bs='re')", "(0 + x | g)"),
        ("s(g, x, bs='re')", "(0 + x | g)"),
        ("s(count, bs='re')", "(1 | count)"),
        ("s(arm, region, bs='re')", "(1 | arm:region)"),
    ],
)
def test_mgcvs_random_effects_are_group_terms(rough, world, theirs, ours):
    first, second = (rough(f"y ~ {right}", world.rows, draws=10) for right in (theirs, ours))
    assert_frame_equal(first.summary(), second.summary())


def test_random_curves_allow_single_rows_and_new_groups(rough):
    rng = np.random.default_rng(0)
    g = np.append(np.arange(800) % 40, np.arange(40, 50))
    x, (level, wave) = rng.random(810), rng.normal(0, [[1], [0.5]], (2, 50))
    truth = level[g] + wave[g] * np.sin(2 * np.pi * x)
    fit = rough(
        "y ~ s(x, g, bs='fs', k=6)", pd.DataFrame({"x": x, "g": g, "y": rng.normal(truth, 0.2)})
    )
    found = fit.predict()
    assert ((found.lower < truth) & (truth < found.upper)).mean() > 0.9
    new = pd.DataFrame({"x": np.linspace(0.05, 0.95, 19), "g": "new"})
    assert np.sqrt(np.mean(fit.predict(new).sd ** 2)) == pytest.approx(truth.std(), rel=0.2)
    assert np.ptp(fit.predict(new[["x"]], groups=False).estimate) == 0


def test_a_dot_leaves_out_what_names_groups(world):
    rows = world.rows[["y", "x", "g", "h", "arm", "region", "t"]]
    formula = "y ~ . + (1 | gr(g, by=arm)) + s(x, h, bs='fs') + car(region, W) + ar1(t)"
    linear = distreg.Model(formula, rows, structures=world.used(formula)).structure.terms[0]
    assert linear.labels == ("Intercept", "x", "arm[b]")
