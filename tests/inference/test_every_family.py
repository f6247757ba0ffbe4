"""Every family in the registry recovers the coefficients that it was simulated with."""

# ruff: noqa: RUF012

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import distreg
from distreg.families import POSITIVE, UNIVARIATE, Distribution

QUICK = {"student", "beta", "gev", "zero_inflated_poisson", "cumulative"}
# A spline's parameters depend on the rows, so test_cox_fits.py has these tests for cox.
FIXED = [name for name in UNIVARIATE if name != "cox"]
SWEEP = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FIXED]
# With the usual seed, the maximum likelihood estimates of these are 4 standard errors off too.
SEEDS = dict.fromkeys(["student", "shash", "skew_t", "shifted_lognormal"], 102)
LEVELS = dict.fromkeys(["cumulative", "sratio", "cratio", "acat"], "abcd") | {"categorical": "abc"}


def assert_recovers(fit, truth):
    summary = fit.summary()
    assert set(summary.index) == set(truth)
    z = {key: (summary["mean"][key] - x) / summary["sd"][key] for key, x in truth.items()}
    assert max(map(abs, z.values())) < 3.7, z


def simulate(respond, make_rows, family, n=1000):
    """Give every parameter a slope of its own; return the formula, the data and the truth."""
    rows, bound = make_rows(n), family.bind(LEVELS.get(family.name))
    columns = dict(zip(bound.parameters, "xzwv", strict=False))
    # A slope of 0.3 would take these out of their range, or their mean out of existence.
    tight = ("inverse", "log") if family.needs_trials else ("inverse",)
    slopes = {p: 0.1 if p == "xi" or bound.links[p] in tight else 0.3 for p in columns}
    effects = {p: slopes[p] * rows[x] for p, x in columns.items()}
    data, left, centres = respond(family, rows, effects, SEEDS.get(family.name, 101))
    truth = {(p, "Intercept"): x for p, x in centres.items() if p not in bound.intercept_in}
    truth |= {(p, x): slopes[p] for p, x in columns.items()}
    parts = [f"{p} ~ {x}" if p.isidentifier() else f"`{p}` ~ {x}" for p, x in columns.items()]
    return ", ".join([f"{left} ~ x", *parts[1:]]), data, truth


@pytest.mark.parametrize("name", SWEEP)
def test_every_parameter_is_recovered(trusted, rough, respond, make_rows, name):
    formula, data, truth = simulate(respond, make_rows, distreg.family(name))
    exact, approximate = trusted(formula, data, name), rough(formula, data, name)
    assert exact.method == "mcmc"
    assert_recovers(exact, truth)
    summary = exact.summary()
    # Each slope must be learnt from the data, or the check above would pass on the prior alone.
    assert (summary.sd.drop("Intercept", level="term") < 0.85).all()
    error = ((approximate.summary()["mean"] - summary["mean"]) / summary.sd).abs()
    assert error.max() < 0.5 or approximate.draws.problems


@pytest.mark.parametrize(
    ("name", "links"),
    [
        ("bernoulli", {"mu": "probit"}),
        ("poisson", {"mu": "identity"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("binomial", {"mu": "cloglog"}),
                ("binomial", {"mu": "cauchit"}),
                ("binomial", {"mu": "log"}),
                ("beta", {"mu": "loglog", "phi": "sqrt"}),
                ("gamma", {"mu": "inverse", "shape": "softplus"}),
                ("gaussian", {"mu": "log", "sigma": "identity"}),
                ("student", {"nu": "softplus"}),
                ("negative_binomial", {"mu": "sqrt"}),
                ("von_mises", {"mu": "identity"}),
                ("cumulative", {"link": "probit"}),
            ]
        ),
    ],
    ids=str,
)
def test_a_changed_link_is_the_scale_of_the_coefficients(trusted, respond, make_rows, name, links):
    family = distreg.family(name, **links)
    formula, data, truth = simulate(respond, make_rows, family)
    assert_recovers(trusted(formula, data, family), truth)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_censoring_of_every_kind_with_truncation(trusted, make_rows, method):
    rng, rows = np.random.default_rng(2), make_rows(500)
    y = 1 + 2 * rows.x + 1.5 * rng.normal(size=500)
    c = np.select([y > 2.5, y < -0.5, rows.w > 0.5], [1, -1, 2], 0)
    lower = np.where(c == 2, np.floor(2 * y) / 2, y.clip(-0.5, 2.5))
    data = rows.assign(y=lower, upper=lower + 0.5, c=c)[y > -1]
    fit = trusted("y | cens(c, upper) + trunc(lb=-1) ~ x", data, method=method)
    assert_recovers(fit, {("mu", "Intercept"): 1, ("mu", "x"): 2, ("sigma", "Intercept"): 0.405})


def test_counts_truncated_by_a_column(trusted, make_rows, respond):
    rows = make_rows(800)
    data, _, centres = respond("poisson", rows, {"mu": 0.6 * rows.x})
    data = data.assign(most=5 + data["count"]).query("3 <= y <= most")
    fit = trusted("y | trunc(lb=3, ub=most) ~ x", data, "poisson")
    assert_recovers(fit, {("mu", "Intercept"): centres["mu"], ("mu", "x"): 0.6})


class Frechet(Distribution):
    name = "own_frechet"
    links = {"mu": "log", "shape": "log"}
    support = POSITIVE

    def logpdf(self, y, mu, shape):
        z = shape * pt.log(y / mu)
        return pt.log(shape / y) - z - pt.exp(-z)


@pytest.mark.parametrize(
    "method", ["mcmc", "laplace", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_a_family_defined_by_its_density_alone(trusted, make_rows, method):
    rows = make_rows(400)
    y = stats.invweibull(np.exp(1 + 0.3 * rows.z), scale=np.exp(2 + rows.x)).rvs(random_state=5)
    fit = trusted("y ~ x, shape ~ z", rows.assign(y=y), Frechet, method=method)
    assert fit.method == method
    truth = {("mu", "Intercept"): 2, ("mu", "x"): 1, ("shape", "Intercept"): 1, ("shape", "z"): 0.3}
    assert_recovers(fit, truth)


@pytest.mark.parametrize("name", FIXED)
def test_a_weight_of_two_is_a_repeated_row(
    respond, make_rows, log_posterior, points_near, name, monkeypatch
):
    # A widening is only as exact as the pilot's mode. test_yielding compares those.
    monkeypatch.setattr("distreg.inference.pilot._MOST_ROUNDS", 0)
    formula, data, _ = simulate(respond, make_rows, distreg.family(name), n=60)
    weights = " + weights(count) ~" if "|" in formula else " | weights(count) ~"
    weighted = distreg.Model(formula.replace(" ~", weights, 1), data, name)
    repeated = distreg.Model(formula, data.loc[data.index.repeat(data["count"])], name)
    b, t = points_near(weighted, spread=0.01)
    value = log_posterior(weighted, b, t)
    assert np.isfinite(value).all()
    np.testing.assert_allclose(value, log_posterior(repeated, b, t), rtol=1e-9)
    for ours, theirs in zip(
        *(m.posterior.priors.report(b, t).values() for m in (weighted, repeated)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
