"""The shortcuts that predictions take for many rows change no result."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distreg
from distreg.results import sifting
from distreg.results.intervals import describe, describe_with_balance, ends
from distreg.results.queries import make_query

SHAPES = {
    "normal": lambda z: z,
    "narrow": lambda z: 1e6 + 1e-3 * z,
    "skewed": lambda z: np.exp(z * np.linspace(-4, 4, z.shape[1])),
    "cauchy": lambda z: z / z[::-1],
    "ties": lambda z: np.round(z * np.linspace(0, 20, z.shape[1])),
    "two modes": lambda z: z + 50 * (z > 1.9),
    "sorted": lambda z: np.sort(z, axis=0),
}


@pytest.mark.parametrize("total", [0, 2**40], ids=["whole", "sifted"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("count", "levels"),
    [(4000, ends(0.95)), (1001, ends(0.8)), (300, ends(0.9999)), (999, ends(0.5)), (2, ends(0.9))],
)
def test_summaries_are_those_of_numpy(total, shape, count, levels):
    draws = SHAPES[shape](np.random.default_rng(0).normal(size=(count, 60)))
    with sifting.expecting(total):
        (mean, sd, *limits), share = describe_with_balance(draws, levels)
    assert_allclose(limits, np.quantile(draws, levels, axis=0), rtol=1e-13, atol=1e-15)
    assert_allclose(mean, draws.mean(axis=0), rtol=1e-13, atol=1e-12)
    assert_allclose(sd, draws.std(axis=0, ddof=1), rtol=1e-11)
    assert_allclose(share, (draws < mean).mean(axis=0), atol=1.5 / count)


def test_sifting_gives_the_same_limits_to_the_last_bit_whatever_the_draws():
    draws = np.random.default_rng(0).lognormal(0, 0.3, (4000, 2, 6))
    draws[0, 0, :4] = np.nan, np.inf, -np.inf, 1e200
    draws[:500, 1, :3] = np.nan, np.inf, 0.0
    draws[:, 1, 3] = 0.1
    whole = describe(draws, ends(0.95))
    with sifting.expecting(2**40):
        sifted = describe(draws, ends(0.95))
    assert_array_equal(sifted[2:], whole[2:])
    assert_allclose(sifted[:2], whole[:2], rtol=1e-12)
    assert_array_equal(sifted[:, 1, 3], [0.1, 0, 0.1, 0.1])


def test_smooth_draws_are_seldom_searched_whole():
    z = np.random.default_rng(0).normal(size=(200, 4000))
    x = np.exp(z * np.linspace(0.01, 1, 200)[:, None])
    assert not sifting._sift(x, x.mean(axis=1), x.std(axis=1), 101)[1].any()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y | trials(n) ~ s(x, k=4) + (1 | g)", "binomial"),
        ("y ~ s(x, k=4, by=n) + g", "poisson"),
        ("y ~ x + offset(log(n))", "poisson"),
        ("y | trunc(ub=n) ~ x, sigma ~ g", "gaussian"),
        ("y | se(n, sigma=True) ~ x", "gaussian"),
    ],
)
def test_repeated_rows_are_evaluated_once_and_predicted_as_if_alone(formula, family):
    rng = np.random.default_rng(0)
    n, x, g = rng.choice([20, 30], 300), rng.integers(0, 5, 300) / 4, rng.choice([*"abcd"], 300)
    data = pd.DataFrame({"y": rng.binomial(n, 0.2 + 0.2 * x), "n": n, "x": x, "g": g})
    fit = distreg.fit(formula, data, family, method="laplace", draws=50, seed=1, progress=False)
    new = data.assign(x=data.x.mask(data.index % 7 == 0)).set_axis(data.index % 9)
    assert make_query(fit, new, merge_repeats=True).repeats[0].rows.n <= 40
    for ask in (fit.predict, fit.parameters, fit.quantile):
        apart = pd.concat([ask(new.iloc[start : start + 30]) for start in range(0, 300, 30)])
        pd.testing.assert_frame_equal(ask(new), apart, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x + (1 + x | g)", "gaussian", {"what": "observation", "seed": 1}),
        ("y ~ x + (1 | g)", "lognormal", {"groups": "average"}),
        ("y ~ x + (1 | mm(g, h))", "gamma", {}),
        ("y ~ gp(x) + cosy(gr=g)", "gaussian", {}),
        ("y ~ nl(a * exp(b * x)), a ~ n, b ~ 1", "gaussian", {}),
        ("h ~ x", "categorical", {}),
        ("y ~ x", distreg.mixture("gaussian", 2), {}),
    ],
)
def test_repeated_rows_in_other_kinds_of_model(rough, formula, family, options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"n": rng.choice([2, 3], 120), "x": rng.integers(0, 5, 120) / 4})
    data = data.assign(g=rng.choice([*"abcde"], 120), h=rng.choice([*"abc"], 120))
    data["y"] = np.exp(data.x) * rng.lognormal(0, 0.2, 120)
    fit, new = rough(formula, data, family, draws=25), data.replace({"g": {"d": "u", "e": "v"}})
    with warnings.catch_warnings(action="ignore", category=distreg.DataWarning):  # of new groups
        apart = pd.concat([fit.predict(new.iloc[at : at + 60], **options) for at in (0, 60)])
        pd.testing.assert_frame_equal(fit.predict(new, **options), apart, rtol=1e-9)
