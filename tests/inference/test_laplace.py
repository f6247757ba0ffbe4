"""Laplace warns where it is wrong and not where it is right, and "auto" goes by that."""

import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.inference import choose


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
    assert approximate.draws.notes["error"] < 0.33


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
