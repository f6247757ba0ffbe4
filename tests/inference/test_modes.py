"""The best mode is found, though the climb from the prior's centre ends at a minor one."""

import numpy as np
import pytest

import distreg
from benchmarks.audit.cases import simulate
from distreg import Prior
from distreg.families import has_one_mode
from distreg.inference.approximation import modes


def misrecorded(rows, columns=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(columns, rows))
    y = 2 * x.sum(axis=0) + 0.3 * rng.normal(size=rows)
    x[:, rng.random(rows) < 0.15] += 6
    return {f"x{j}": column for j, column in enumerate(x)} | {"y": y, "g": np.arange(rows) % 8}


@pytest.mark.parametrize(
    ("formula", "rows", "columns"),
    [("y ~ x0", 200, 1), ("y ~ x0 + x1 + x2", 300, 3), ("y ~ x0 + (1 | g)", 5000, 1)],
)
def test_student_follows_the_rows_that_are_right(rough, formula, rows, columns):
    fit = rough(formula, misrecorded(rows, columns), "student")
    assert fit.summary()["mean"]["mu", "x0"] == pytest.approx(2, abs=0.15)


def test_the_same_in_another_family(rough):
    rows = misrecorded(300)
    fit = rough("y ~ x0", rows | {"y": np.exp(rows["y"] / 10)}, "bct")
    assert fit.summary()["mean"]["mu", "x0"] == pytest.approx(0.2, abs=0.015)


def assert_near_the_truth(fit, case):
    truths = case.slopes | case.others
    found = fit.summary().loc[list(truths)]
    assert (np.abs(found["mean"] - list(truths.values())) < 4 * found["sd"]).all(), found


@pytest.mark.parametrize(("family", "index"), [("gev", 15), ("exgaussian", 38)])
def test_the_mean_follows_a_far_row_that_a_tail_could_take_up(trusted, family, index):
    case = simulate(family, "one far row", index, 1)
    assert_near_the_truth(trusted(case.formula, case.data, family), case)


@pytest.mark.parametrize(("family", "index"), [("gamma", 5), ("gamma", 47), ("beta", 2)])
def test_rounding_makes_no_mode_where_a_far_row_has_a_huge_precision(rough, family, index):
    case = simulate(family, "one far row", index, 1)
    assert_near_the_truth(rough(case.formula, case.data, family), case)


@pytest.mark.parametrize(("centre", "nu"), [(10, 1), (1, 2)])
def test_two_modes_of_equal_weight_are_both_drawn_or_reported(trusted, draws_of, centre, nu):
    y = np.random.default_rng(0).normal(centre, 0.1, 20)
    model = "y ~ 1", {"y": np.r_[y, -y]}, "student"
    priors = {"nu": nu, "sigma": 0.1}
    drawn = draws_of(trusted(*model, priors=priors), "mu", "Intercept")
    assert (drawn > 0).mean() == pytest.approx(0.5, abs=0.07)
    with pytest.warns(distreg.InferenceWarning, match="another mode of similar weight"):
        trusted(*model, priors=priors, method="laplace")


def test_only_a_log_concave_likelihood_is_spared_the_search():
    assert has_one_mode(distreg.family("bernoulli", mu="probit"), {"mu"})
    assert not has_one_mode(distreg.family("bernoulli", mu="cauchit"), {"mu"})
    assert not has_one_mode(distreg.family("gaussian"), {"mu", "sigma"})
    assert not has_one_mode(distreg.family("student"), set())


@pytest.mark.parametrize(
    "prior", [Prior("Beta", alpha=5, beta=5), {"Intercept": Prior("StudentT", nu=3, sigma=1)}]
)
def test_an_even_prior_on_a_weight_makes_no_second_mode(trusted, prior):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-3, 1, 180), rng.normal(3, 1, 120)]
    fit = trusted("y ~ 1", {"y": y}, distreg.mixture("gaussian", 2), priors={"weight2": prior})
    assert fit.parameters()["weight2"].iloc[0] == pytest.approx(0.4, abs=0.02)


def test_a_second_climb_to_the_best_mode_is_no_rival(monkeypatch):
    posterior = distreg.Model("y ~ x0", misrecorded(200), "student").posterior
    best = modes.best_mode(posterior).surrogate.reference
    monkeypatch.setattr(modes, "other_starts", lambda *_: [best + 0.01, best - 0.01])
    assert modes.best_mode(posterior).rivals == []
