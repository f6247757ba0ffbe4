"""mo(x): monotone effects of ordered predictors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg import DataError, FormulaError, OptionError, Prior
from distreg.terms.monotone.prior import Steps
from distreg.terms.monotone.simplex import Simplex

LEVELS = ["none", "little", "some", "much", "all"]
CURVE = np.array([0, 0.1, 0.7, 0.8, 1])


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    codes = rng.choice(5, n, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    rows = pd.DataFrame({"x": codes + 3, "curve": CURVE[codes], "g": rng.choice(["a", "b"], n)})
    rows["f"] = pd.Categorical.from_codes(codes, LEVELS, ordered=True)
    rows["z"], rows["noise"] = rng.normal(size=(2, n))
    return rows.assign(y=5 - 4 * rows.curve + rows.noise)


def assert_near(summary, truth):
    found = summary.loc[list(truth)]
    assert (np.abs(found["mean"] - list(truth.values())) < 3.5 * found.sd).all(), found


@pytest.mark.parametrize("a", [[1.0, 1, 1, 1], [0.3, 5, 1]])
def test_standard_normal_breaks_give_dirichlet_shares(a):
    simplex, u = Simplex(np.array(a)), np.random.default_rng(0).normal(size=(4000, len(a) - 1))
    shares = simplex.shares(u)
    assert_allclose(shares.sum(axis=1), 1)
    for own, column in zip(a, shares.T, strict=True):
        assert stats.kstest(column, stats.beta(own, sum(a) - own).cdf).pvalue > 1e-3
    assert_allclose(simplex.breaks(7 * simplex.shares(2 * u)), 2 * u, atol=1e-5)


def test_the_derivatives_of_the_steps_are_their_differences():
    rng = np.random.default_rng(0)
    simplexes = [Simplex(np.ones(4)), Simplex(np.array([2, 0.5, 1, 3]))]
    steps = Steps(rng.normal(size=(2, 2)), np.array([0, 0.3]), simplexes)
    b, gradient, h = rng.normal(size=(1, 8)), rng.normal(size=(1, 8)), 1e-5 * np.eye(8)
    jacobian = (steps.apply(b + h) - steps.apply(b - h)).T / 2e-5
    assert_allclose(steps.jacobian(b)[0], jacobian, atol=1e-5)
    bend = gradient[0] @ (steps.jacobian(b - h) - steps.jacobian(b + h)) / 2e-5
    sizes, axes = np.linalg.eigh(bend[2:, 2:])
    found = steps.curvature(b, gradient, np.eye(8)[None], average=False)[0, 2:, 2:]
    assert_allclose(found, axes * np.maximum(sizes, 0) @ axes.T, atol=1e-6)


def test_it_finds_a_falling_effect_and_every_draw_is_monotone(trusted, rows):
    fit = trusted("y ~ mo(f)", rows)
    shares = {f"share(mo(f))[{x}]": s for x, s in zip(LEVELS[1:], np.diff(CURVE), strict=True)}
    assert_near(fit.summary().loc["mu"], {"Intercept": 5, "mo(f)": -1} | shares)
    assert (fit.draws.values["mu_steps(mo(f))"] < 0).all()
    ends = fit.predict(pd.DataFrame({"f": ["none", "all"]})).estimate.to_numpy()
    mean = fit.summary()["mean"]["mu"]
    assert_allclose([ends[0], np.diff(ends)[0] / 4], mean[["Intercept", "mo(f)"]], rtol=0.01)
    (ax,) = fit.plot_terms()
    assert [label.get_text() for label in ax.get_xticklabels()] == LEVELS


@pytest.mark.parametrize("size", [0, 0.4])
def test_near_zero_it_mixes_and_has_the_posterior_of_brute_force(trusted, rows, draws_of, size):
    rows = rows.assign(y=size * rows.curve + rows.noise)[:200]
    priors = {"Intercept": 0, "sigma": 1, "mo(x)": Prior("Normal", mu=0, sigma=0.2)}
    fit = trusted(
        "y ~ mo(x)", rows, priors=priors | {"share(mo(x))": Prior("Dirichlet", a=[1, 2, 1, 3])}
    )
    assert fit.summary().ess.min() > 400
    rng = np.random.default_rng(0)
    mean, shares = rng.normal(0, 0.2, 200_000), rng.dirichlet([1, 2, 1, 3], 200_000)
    levels = rows.groupby("x").y.agg(["mean", "size"]).to_numpy()[1:]
    weights = np.exp(
        -((4 * mean[:, None] * shares.cumsum(1) - levels[:, 0]) ** 2) @ levels[:, 1] / 2
    )
    for label, prior in ("mo(x)", mean), ("share(mo(x))[5]", shares[:, 1]):
        expected = np.quantile(prior, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
        below = draws_of(fit, "mu", label).ravel()[:, None] < expected
        assert_allclose(below.mean(axis=0), [0.1, 0.5, 0.9], atol=0.05)


def test_interactions_and_other_parameters(rough, rows):
    y = rows.curve * (np.where(rows.g == "a", 4, -2) + 2 * rows.z) + rows.noise * np.exp(
        -rows.curve
    )
    summary = rough("y ~ z + g + mo(x):g + z:mo(x), sigma ~ mo(f)", rows.assign(y=y)).summary()
    assert_near(summary.loc["mu"], {"z": 0, "mo(x):g[a]": 1, "mo(x):z": 0.5, "mo(x):g[b]": -0.5})
    assert_near(summary.loc["sigma"], {"Intercept": 0, "mo(f)": -0.25})


@pytest.mark.parametrize(
    ("right", "effects"),
    [
        ("mo(x) * g", ["mo(x)", "mo(x):g[b]"]),
        ("g / mo(x)", ["mo(x):g[a]", "mo(x):g[b]"]),
        ("(mo(x) + z + g)^2 - mo(x):g", ["mo(x)", "mo(x):z"]),
        ("z * mo(x) - mo(x)", ["mo(x):z"]),
    ],
)
def test_interactions_are_coded_as_those_of_a_number(rows, right, effects):
    model = distreg.Model(f"y ~ {right}", rows)
    assert list(model.structure.predictors["mu"].terms[1].effect_names) == effects


def test_whole_numbers_keep_their_gaps_and_are_joined_by_lines(rough, rows):
    fit = rough("y ~ mo(x)", rows[rows.x != 5])
    assert "share(mo(x))[5]" in fit.summary().loc["mu"].index
    with pytest.warns(distreg.DataWarning, match="outside 3 to 7"):
        at = fit.predict(pd.DataFrame({"x": [6, 6.5, 7, 8]})).estimate
    assert_allclose(np.diff(at), np.array([1, 1, 2]) * (at[1] - at[0]))
    assert [x.get_text() for x in fit.plot_terms()[0].get_xticklabels()] == list("34567")
    other = rough("y ~ mo(C(x)), sigma ~ x", rows[rows.x != 5])
    assert len(other.summary().loc["mu"]) == 5 and other.plot("x").collections


def test_two_levels_are_an_ordinary_coefficient(rough, rows):
    found, expected = (rough(f"y ~ {x}", rows).summary() for x in ("mo(x > 4)", "I(x > 4)"))
    assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], atol=0.01)


def test_the_default_yields_where_few_rows_take_a_step(rough):
    rng = np.random.default_rng(0)
    x = np.repeat([0, 1, 2, 30], [300, 300, 300, 100])
    rows = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(np.minimum(x, 2) * 4.0 - 2))})
    assert_near(rough("y ~ mo(x)", rows, "poisson").summary().loc["mu"], {"Intercept": -2})


def test_a_mean_step_can_be_fixed_or_bounded(rough, rows):
    fit = rough(
        "y ~ mo(x) * g", rows, priors={"mo(x)": -1, "mo(x):g": Prior("Laplace", mu=0, b=1e-3)}
    )
    summary = fit.summary().loc["mu"]
    assert summary["mean"]["mo(x)"] == -1 and summary.sd["mo(x):g[b]"] < 0.005
    assert_near(summary, {"share(mo(x))[5]": 0.6})
    signed = distreg.Model("y ~ mo(x)", rows, priors={"mo(x)": Prior("HalfNormal", sigma=1)})
    assert signed.posterior.obstacles


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("mo(z)", DataError, "whole numbers"),
        ("mo(g)", DataError, "no declared order"),
        ("mo(100 * x)", DataError, "400 steps"),
        ("mo(0 * x)", DataError, "only one value"),
        ("x + mo(x)", DataError, r"mo\(x\) is collinear with"),
        ("f + mo(f)", DataError, r"mo\(f\) is collinear with"),
        ("mo(x) * mo(f)", FormulaError, "only with numbers and factors"),
        ("mo(x):s(z)", FormulaError, "part of an interaction"),
        ("(mo(x) | g)", FormulaError, "cannot be a group effect"),
        ("s(z, by=mo(x))", FormulaError, "term of its own"),
        ("horseshoe(mo(x) * z)", FormulaError, "cannot be"),
        ("mo(x, id='a')", FormulaError, "each has its own"),
    ],
)
def test_what_it_refuses(rows, right, error, message):
    with pytest.raises(error, match=message):
        distreg.Model(f"y ~ {right}", rows)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mo(x)": 0}, "Remove it"),
        ({"mo(x)": Prior("Dirichlet", a=1)}, "shares"),
        ({"share(mo(x))": 0.25}, "Dirichlet"),
        ({"share(mo(x))": Prior("Dirichlet", a=0)}, "above 0"),
        ({"share(mo(x))": Prior("Dirichlet", a=[1, 2])}, "has 4"),
    ],
)
def test_priors_that_it_refuses(rows, priors, message):
    with pytest.raises(OptionError, match=message):
        distreg.Model("y ~ mo(x)", rows, priors=priors)


def test_rows_that_fall_and_then_rise_get_the_direction_that_fits_best(rough):
    # The trend of a straight line is downwards, but the one step up explains more.
    means, counts = np.array([1.2, 0.6, 0, 0, 4]), [150, 150, 150, 150, 20]
    x = np.repeat(np.arange(5), counts)
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(means[x], 0.5)})
    assert np.polyfit(data.x, data.y, 1)[0] < 0
    assert rough("y ~ mo(x)", data).summary().loc[("mu", "mo(x)"), "mean"] > 0.7
