"""Laplace warns where it is wrong and not where it is right, and "auto" goes by that."""

import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.inference import choose
from distreg.inference.approximation import nested
from distreg.inference.laplace import check, drift
from distreg.inference.mcmc.sampler import Sampler


def error(approximate, exact):
    """Return the largest error in any parameter's predictor, in posterior sd."""
    errors = []
    for name in exact.model.family.parameters:
        ours, theirs = (fit.predict(what=name, scale="link") for fit in (approximate, exact))
        errors.append(((ours.estimate - theirs.estimate) / theirs.sd).abs().max())
    return max(errors)


def binary_groups(groups, size, sd):
    rng, g = np.random.default_rng(4), np.arange(groups * size) // size
    x = rng.normal(size=len(g))
    y = x + sd * rng.normal(size=groups)[g] + rng.logistic(size=len(g)) > 1
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + f, sigma ~ z", "gaussian"),
        ("y ~ s(x) + (1 | g)", "poisson"),
        ("y ~ s(x), phi ~ z", "beta"),
    ],
)
def test_an_easy_model_is_right_and_silent(trusted, make_rows, respond, formula, family):
    rows = make_rows(400)
    data, _, _ = respond(family, rows, {"mu": 0.5 * rows.signal})
    approximate = trusted(formula, data, family, method="laplace")
    assert error(approximate, trusted(formula, data, family)) < 0.2
    assert approximate.draws.error < 0.33


def test_two_binary_rows_a_group_get_a_warning_that_says_so(trusted):
    with pytest.warns(distreg.InferenceWarning, match="few rows in each.*method='mcmc'") as caught:
        fit = trusted("y ~ x + (1 | g)", binary_groups(150, 2, 4), "bernoulli", method="laplace")
    assert (len(caught), fit.method) == (1, "laplace")
    assert fit.draws.problems


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "size", "sd"),
    [(3, 30, 2), (4, 3, 2), (5, 10, 0), (40, 2, 1), (40, 3, 3), (60, 20, 1)],
)
def test_it_warns_when_half_an_sd_off_and_not_when_close(rough, groups, size, sd):
    model = "y ~ x + (1 | g)", binary_groups(groups, size, sd), "bernoulli"
    approximate, exact = rough(*model), rough(*model, method="mcmc")
    scales = [np.log(fit.draws.values["mu_sd(Intercept | g)"]) for fit in (approximate, exact)]
    worst = max(
        error(approximate, exact), abs(scales[0].mean() - scales[1].mean()) / scales[1].std()
    )
    assert worst > 0.2 if approximate.draws.problems else worst < 0.5


@pytest.fixture(scope="module")
def crossed():
    rng, n = np.random.default_rng(0), 24_000
    g, h = rng.integers(1200, size=n), rng.integers(150, size=n)
    y = rng.normal(0, 0.4, 1200)[g] + rng.normal(size=150)[h] + rng.normal(size=n)
    return distreg.Model("y ~ (1 | g) + (1 | h)", pd.DataFrame({"g": g, "h": h, "y": y}))


def test_narrow_scales_move_the_coefficients_as_new_factorisations_would(crossed):
    found = nested.approximate(crossed.posterior, np.random.default_rng(0))
    assert found.narrow
    assert len(np.unique(found.coordinates[:, 0])) == 4000
    t = found.t_mode + 2 * found.coordinates.std(axis=0) * [1, -1]
    moved, still = (
        found._replace(coordinates=at).draw(1, np.random.default_rng(1))[0]
        for at in (t, found.t_mode)
    )
    there, here = (found.surrogate.given(at).centre for at in (t, found.t_mode))
    assert np.linalg.norm(moved - still - (there - here)) < 0.06 * np.linalg.norm(there - here)


@pytest.mark.parametrize(("shift", "chains"), [(0.0, False), (0.6, True)])
@pytest.mark.slow
def test_large_data_need_chains_only_if_weights_find_an_error(crossed, monkeypatch, shift, chains):
    rng, ran = np.random.default_rng(0), []
    found = nested.approximate(crossed.posterior, rng)
    # A gradient of 1 / sd in log sigma moves it by one posterior sd.
    found.surrogate.gradient[0, -1] += shift * np.sqrt(2 * crossed.nobs)
    monkeypatch.setattr(drift, "Sampler", lambda *args: ran.append(1) or Sampler(*args))
    with np.errstate(all="ignore"):
        checked = check.check(found, rng)
    assert (bool(ran), bool(checked.fault)) == (chains, chains)
    assert checked.error == pytest.approx(shift, abs=0.2)


def test_thousands_of_binary_groups_are_close_and_silent(trusted):
    model = "y ~ x + (1 | g)", binary_groups(1100, 20, 1), "bernoulli"
    assert trusted(*model, method="laplace", draws=100).draws.error < 0.3


@pytest.mark.parametrize("term", ["horseshoe", "r2d2", "spike_slab"])
def test_a_shrinkage_term_is_refused_by_name(trusted, make_rows, term):
    with pytest.raises(distreg.InferenceError, match=rf"{term}\(\) in sigma.*method='mcmc'"):
        trusted(f"y ~ x, sigma ~ {term}(z + w)", make_rows(), method="laplace")


@pytest.mark.parametrize(("rows", "method"), [(20_000, "mcmc"), (20_001, "laplace")])
def test_auto_changes_at_the_documented_size(rough, make_rows, rows, method):
    assert "above 20,000" in distreg.fit.__doc__
    assert rough("y ~ x", make_rows(rows), method="auto", draws=5, chains=1).method == method


def test_auto_stays_exact_where_laplace_fails_or_cannot_go(rough, make_rows, monkeypatch):
    monkeypatch.setattr(choose, "LARGE_ROWS", 100)
    options = {"method": "auto", "draws": 5}
    hard = rough("y ~ x + (1 | g)", binary_groups(150, 2, 4), "bernoulli", **options)
    assert hard.method == rough("y ~ horseshoe(x + z)", make_rows(), **options).method == "mcmc"
    assert "Laplace" not in " ".join(hard.draws.problems)


@pytest.mark.parametrize(("size", "sd"), [(2, 3.0), (2, 0.5), (2, 0.2), (3, 0.3)])
def test_few_gaussian_rows_a_group_match_quadrature(trusted, draws_of, size, sd):
    groups, rng = 400, np.random.default_rng(0)
    y = rng.normal(0, sd, (groups, 1)) + rng.normal(size=(groups, size))
    data = {"y": y.ravel(), "g": np.arange(y.size) // size}
    priors = {"sd(Intercept | g)": distreg.Prior("HalfNormal", sigma=5)}
    fit = trusted("y ~ (1 | g)", data, priors=priors, method="laplace")
    log_sigma, tau = np.meshgrid(np.linspace(-0.3, 0.3, 200), np.arange(0.002, 4, 0.004))
    within, between = np.exp(2 * log_sigma), np.exp(2 * log_sigma) / size + tau**2
    density = -groups * (size - 1) * (np.log(within) + y.var(axis=1, ddof=1).mean() / within) / 2
    density -= (groups - 1) * (np.log(between) + y.mean(axis=1).var(ddof=1) / between) / 2
    weights = np.exp(density - density.max() - tau**2 / 50)
    for grid, row in [(log_sigma, ("sigma", "Intercept")), (tau, ("mu", "sd(Intercept | g)"))]:
        mean = np.average(grid, weights=weights)
        spread = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        assert draws_of(fit, *row).mean() == pytest.approx(mean, abs=0.3 * spread)
        assert draws_of(fit, *row).std() == pytest.approx(spread, rel=0.15)


def test_scales_are_distinct_and_their_ess_is_their_error_between_seeds(make_rows):
    model = distreg.Model("y ~ s(x) + (1 | g) + (1 | h)", make_rows(300))
    fits = [model.fit(method="laplace", seed=seed, progress=False) for seed in range(10)]
    assert len(np.unique(fits[0].draws.values["mu_sd(s(x))"])) == 4000
    rows = pd.concat([fit.summary().loc["mu"].drop("Intercept") for fit in fits]).groupby("term")
    claimed = rows["sd"].mean() / np.sqrt(rows["ess"].mean())
    assert (rows["mean"].std() / claimed).between(0.3, 2).all()


@pytest.mark.parametrize(("shift", "close"), [(0.0, True), (0.28, False)])
def test_auto_asks_more_of_laplace_than_the_warning_does(make_rows, shift, close):
    model, rng = distreg.Model("y ~ x", make_rows(21_000)), np.random.default_rng(0)
    found = nested.approximate(model.posterior, rng)
    found.surrogate.gradient[0, -1] += shift * np.sqrt(2 * model.nobs)
    checked = check.check(found, rng, strict=True)
    assert (checked.close, checked.fault) == (close, "")


@pytest.mark.parametrize("seed", [2, 7])
def test_a_smooth_of_thirty_rows_of_noise_stays_flat(rough, seed):
    """Far from its centre, the surrogate had a summit with a wild curve and no noise."""
    rng = np.random.default_rng([seed, 30])
    fit = rough("y ~ s(x)", {"x": rng.normal(50, 10, 30), "y": rng.normal(size=30)})
    assert fit.predict()["estimate"].abs().max() < 1.5
    assert fit.parameters()["sigma"].iloc[0] == pytest.approx(1, abs=0.35)


def judged(error, noise, travelled=1.0):
    ones = np.ones(len(error))
    found = drift.Drift(np.array(error), np.array(noise), ones, travelled * ones)
    return drift._verdict(found, np.array(["a", "b"]), is_mixture=False)


def test_a_noisy_quantity_does_not_hide_a_sure_error_in_another():
    assert not judged([0.48, 0.1], [0.2, 0.02]).fault
    assert judged([0.48, 0.45], [0.2, 0.02]).fault.endswith("posterior sd in b")


def test_a_small_error_is_close_only_if_it_was_well_measured():
    assert judged([0.15], [0.05]).close
    assert not judged([0.19], [0.15]).close
    assert not judged([0.15], [0.05], travelled=0.45).close
