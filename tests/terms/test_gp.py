"""Gaussian processes, against the exact process by dense algebra."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special
from scipy.spatial.distance import cdist

import distreg
from distreg.inference.approximation.nested import approximate
from distreg.terms.gp import forms
from distreg.terms.gp.kernels import KERNELS

slow = pytest.mark.slow
NOISE = 0.3


def kernel(cov, r):
    """By the Matérn's general formula, which the package does not use."""
    if cov == "exp_quad":
        return np.exp(-(r**2) / 2)
    nu = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5}[cov]
    s = np.sqrt(2 * nu) * np.maximum(r, 1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s)


def simulate(cov, lengths, n, seed=0):
    rng, names = np.random.default_rng(seed), list("abc")[: len(lengths)]
    x = rng.random((n, len(lengths)))
    matrix = kernel(cov, cdist(x / lengths, x / lengths)) + NOISE**2 * np.eye(n)
    rows = pd.DataFrame(x, columns=names).assign(y=np.linalg.cholesky(matrix) @ rng.normal(size=n))
    between, beyond = rng.random((40, len(names))), rng.random((8, len(names)))
    beyond[:, 0] = 1 + lengths[0] * np.array([0.1, 0.5, 1, 1.5, 2, 3, 5, 100])
    return rows, pd.DataFrame(np.vstack([x[:40], between, beyond]), columns=names)


def exact(cov, lengths, rows, new, sd=1.0, noise=NOISE):
    """Return the log marginal likelihood, and the posterior mean and variance at new rows."""
    x, at = (frame[new.columns].to_numpy() / lengths for frame in (rows, new))
    root = np.linalg.cholesky(sd**2 * kernel(cov, cdist(x, x)) + noise**2 * np.eye(len(x)))
    white = np.linalg.solve(root, np.column_stack([rows.y, sd**2 * kernel(cov, cdist(x, at))]))
    y, cross = white[:, 0], white[:, 1:]
    return -np.log(np.diag(root)).sum() - y @ y / 2, y @ cross, sd**2 - (cross**2).sum(axis=0)


def assert_close(found, mean, variance, slack=1.0):
    gaps, ratios = (found.estimate - mean) / np.sqrt(variance), found.sd / np.sqrt(variance)
    assert np.sqrt(np.mean(gaps**2)) < 0.1 * slack and gaps.abs().max() < 0.35 * slack
    assert abs(ratios.median() - 1) < 0.04 * slack and (ratios - 1).abs().max() < 0.15 * slack


CASES = [
    ("exp_quad", [0.2], 200),
    ("exp_quad", [0.004], 400),
    ("matern52", [0.1], 200),
    ("matern32", [0.05], 200),
    ("exponential", [0.1], 200),
    pytest.param("exp_quad", [0.3, 0.3], 300, marks=slow),
    pytest.param("exp_quad", [0.06, 0.06], 400, marks=slow),
    pytest.param("matern32", [0.2, 0.2], 300, marks=slow),
    pytest.param("exponential", [0.3, 0.3], 300, marks=slow),
    pytest.param("matern52", [0.08, 1.5], 300, marks=slow),
    pytest.param("exp_quad", [0.4, 0.4, 0.4], 300, marks=slow),
    pytest.param("matern32", [0.2, 0.5, 1.0], 300, marks=slow),
    pytest.param("exp_quad", [0.04, 0.04], 1000, marks=slow),
    pytest.param("exp_quad", [0.25, 0.25, 0.25], 800, marks=slow),
    pytest.param("exp_quad", [0.06, 0.06], 2500, marks=slow),
    pytest.param("exponential", [0.3, 0.3, 0.3], 800, marks=slow),
    pytest.param("exp_quad", [0.002], 2500, marks=slow),
    pytest.param("matern32", [0.1, 0.1], 2000, marks=slow),
]


@pytest.mark.parametrize(("cov", "lengths", "n"), CASES, ids=str)
def test_given_its_scales_it_is_the_exact_process(trusted, cov, lengths, n):
    rows, new = simulate(cov, np.array(lengths), n)
    iso, name = len(set(lengths)) == 1, f"gp({', '.join(new)})"
    labels = [""] if iso else [f"[{x}]" for x in new]
    priors = {f"lengthscale({name}){x}": at for x, at in zip(labels, lengths, strict=False)}
    priors |= {f"sd({name})": 1.0, "sigma": NOISE}
    formula = f"y ~ 0 + {name[:-1]}, cov='{cov}', scale=False, iso={iso})"
    found = trusted(formula, rows, priors=priors, method="laplace").predict(new)
    assert_close(found, *exact(cov, np.array(lengths), rows, new)[1:])


@slow
@pytest.mark.parametrize(
    ("cov", "length"), [("exp_quad", 0.1), ("exp_quad", 0.01), ("matern32", 0.1)]
)
def test_its_length_scale_has_the_exact_posterior(trusted, draws_of, assert_follows, cov, length):
    rows, new = simulate(cov, np.array([length]), 150)
    prior = distreg.Prior("LogNormal", mu=-2, sigma=1.5)
    priors = {"sd(gp(a))": 1.0, "sigma": NOISE, "lengthscale(gp(a))": prior}
    fit = trusted(f"y ~ 0 + gp(a, cov='{cov}')", rows, priors=priors)
    logs = np.log(length) + np.linspace(-1.5, 1.5, 120)
    heights, means, variances = map(
        np.array, zip(*(exact(cov, np.exp(x), rows, new) for x in logs), strict=True)
    )
    weights = special.softmax(heights - (logs + 2) ** 2 / 4.5)
    drawn = np.log(draws_of(fit, "mu", "lengthscale(gp(a))"))
    assert_follows(drawn, lambda x: np.interp(x, logs, weights.cumsum() - weights / 2), slack=0.02)
    mean = weights @ means
    assert_close(fit.predict(new), mean, weights @ (variances + means**2) - mean**2)


@pytest.mark.parametrize("cov", KERNELS)
def test_each_spectrum_is_the_transform_of_its_kernel(cov):
    own, rng = KERNELS[cov], np.random.default_rng(0)
    r = np.array([0.3, 1.0, 2.5])
    np.testing.assert_allclose(own.correlation(r), kernel(cov, r))
    for d, shell in [(1, 2), (2, 2 * np.pi), (3, 4 * np.pi)]:

        def density(w, d=d, shell=shell):
            return (
                shell
                * w ** (d - 1)
                * np.exp(own.log_spectrum(np.array(w**2), d))
                / (2 * np.pi) ** d
            )

        for start in (0.0, 2.0):
            assert integrate.quad(density, start, np.inf)[0] == pytest.approx(
                own.share_above(start, d)
            )
        waves = np.cos(np.outer(r, own.frequencies((40_000, d), rng)[:, 0]))
        np.testing.assert_allclose(waves.mean(axis=1), kernel(cov, r), atol=0.02)


@pytest.mark.parametrize("cov", ["exp_quad", "exponential"])
def test_far_from_the_data_it_is_the_prior_and_rows_lie_on_one_path(rough, cov):
    rows, _ = simulate(cov, np.array([0.1]), 80)
    priors = {"sd(gp(a))": 2.0, "lengthscale(gp(a))": 0.1, "sigma": 1e-1}
    fit = rough(f"y ~ 0 + gp(a, cov='{cov}')", rows, priors=priors)
    drawn = fit.simulate(pd.DataFrame({"a": [50, 50.1, 60, -7]}), 4000, seed=1).to_numpy()
    assert np.abs(drawn.mean(axis=1)).max() < 0.15
    np.testing.assert_allclose(drawn.std(axis=1), 2, rtol=0.06)
    np.testing.assert_allclose(np.corrcoef(drawn)[0, 1:], [kernel(cov, 1.0), 0, 0], atol=0.07)


@slow
def test_a_short_wave_on_a_trend_is_found_with_no_advice(trusted):
    rng = np.random.default_rng(0)
    x = rng.random(500)
    truth = np.sin(80 * np.pi * x) + 3 * x
    fit = trusted("y ~ gp(x)", pd.DataFrame({"x": x, "y": rng.normal(truth, NOISE)}))
    assert np.sqrt(np.mean((fit.predict().estimate - truth) ** 2)) < 0.2


@slow
def test_each_variable_and_each_level_gets_its_own_length_scale(rough):
    rows, _ = simulate("exp_quad", np.array([0.1, 1.0]), 200)
    rows["b"] *= 1000
    means = rough("y ~ gp(a, b, iso=False)", rows).summary()["mean"]["mu"]
    assert means["lengthscale(gp(a, b))[a]"] == pytest.approx(0.1, rel=0.3)
    assert means["lengthscale(gp(a, b))[b]"] == pytest.approx(1000, rel=0.5)
    both = [
        simulate("exp_quad", np.array([x]), 150)[0].assign(f=f)
        for f, x in [("p", 0.03), ("q", 0.2)]
    ]
    means = rough("y ~ gp(a, by=f)", pd.concat(both)).summary()["mean"]["mu"]
    assert means["lengthscale(gp(a):f[p])"] == pytest.approx(0.03, rel=0.3)
    assert means["lengthscale(gp(a):f[q])"] == pytest.approx(0.2, rel=0.5)


@pytest.mark.parametrize("cov", ["exp_quad", "matern32"])
def test_a_slope_is_that_of_the_curve_even_on_a_grid(rough, cov):
    x = np.linspace(0, 1, 120)
    rows = pd.DataFrame(
        {"x": x, "y": np.sin(40 * x) + 2 * x + np.random.default_rng(0).normal(0, 0.05, 120)}
    )
    fit = rough(f"y ~ gp(x, cov='{cov}')", rows, draws=100)
    assert fit.slope("x").estimate.item() == pytest.approx(
        np.mean(40 * np.cos(40 * x) + 2), abs=0.5
    )


def test_a_numeric_by_is_a_coefficient_that_varies(rough):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(200), "z": rng.normal(0, 1000, 200)})
    rows["y"] = rng.normal(np.sin(5 * rows.x) * rows.z / 1000, 0.1)
    found = rough("y ~ gp(x, by=z)", rows, draws=100).predict({"x": [0.3, 0.9], "z": [1000, 1000]})
    np.testing.assert_allclose(found.estimate, np.sin([1.5, 4.5]), atol=0.12)


def test_more_detail_than_any_basis_can_hold_is_reported(rough, monkeypatch):
    monkeypatch.setattr(forms, "MOST_PILOT_PLACES", 50)
    monkeypatch.setattr(forms, "MOST_PLACES", 50)
    monkeypatch.setattr(forms, "_most_waves", lambda rows: 30)
    rows, _ = simulate("exponential", np.array([0.05]), 300)
    with pytest.warns(distreg.DataWarning, match="finer detail than its 30 basis functions"):
        rough("y ~ gp(a, cov='exponential')", rows, draws=10)


def test_rows_that_repeat_exactly_do_not_drive_the_noise_to_zero(rough):
    rows, _ = simulate("exp_quad", np.array([0.2]), 60)
    with warnings.catch_warnings(action="ignore", category=distreg.DataWarning):
        fit = rough("y ~ gp(a)", pd.concat([rows] * 6), draws=50)
    assert fit.predict(what="sigma").estimate.iloc[0] > NOISE / 2


def test_places_are_not_shared_unasked(rough, tmp_path):
    rows, new = simulate("exponential", np.array([0.1]), 60)
    fit = rough("y ~ gp(a, cov='exponential')", rows, draws=20)
    with pytest.raises(distreg.OptionError, match=r"places of the rows.*include_groups=True"):
        fit.save(tmp_path / "fit.nc", include_data=False)
    rows, new = simulate("exp_quad", np.array([0.3]), 200)
    rough("y ~ gp(a)", rows, draws=20).save(tmp_path / "fit.nc", include_data=False)
    assert np.isfinite(distreg.load(tmp_path / "fit.nc").predict(new).estimate).all()
    content = (tmp_path / "fit.nc").read_bytes()
    assert not any(
        x.tobytes() in content or repr(float(x)).encode() in content for x in rows.a.to_numpy()
    )


@pytest.mark.slow
@pytest.mark.parametrize("term", ["gp(a)", "rw(round(30 * a))"])
def test_the_numbering_of_a_mixture_cuts_nothing_from_its_posterior(term):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.random(240)})
    rows["y"] = rng.choice([-2, 2], 240) * np.sin(6 * rows.a) + rng.normal(0, 0.3, 240)
    model = distreg.Model(f"y ~ {term}", rows, distreg.mixture("gaussian", 2))
    approximation = approximate(model.posterior, rng)
    constraints = approximation.surrogate.posterior.label_constraints
    assert len(constraints) == 1
    assert (approximation.draw(400, rng)[0] @ constraints.T > 0).mean() > 0.98
