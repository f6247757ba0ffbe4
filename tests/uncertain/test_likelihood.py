"""The likelihood with true values integrated out, against sums over a fine grid of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg
from distreg.families import NAMES
from distreg.model.posterior import Posterior

slow = pytest.mark.slow
GRID = np.linspace(-7, 11, 7201)[:, None]


def at(model, coefficients, chosen):
    """Return the engines' coefficients, and every named one, with some set to chosen values."""
    priors = model.posterior.priors
    values = priors.report(priors.centre, priors.given(priors.start).hypers)
    for variable in model.variables:
        for place, row in enumerate(variable.rows):
            if row in chosen.get(variable.parameter, ()):
                values[variable.name][0, place] = chosen[variable.parameter][row]
    return priors.internal(values), coefficients(model, values)


def log_likelihood(model, b):
    return model.posterior.likelihood.evaluate(b, ())[0][0]


def log_prior_of_x(c, name, x, rows):
    mean = c[f"mu({name})"]["Intercept"] + c[f"mu({name})"]["z"] * rows.z.to_numpy()
    return stats.norm.logpdf(x, mean, np.exp(c[f"sigma({name})"]["Intercept"]))


def line(own, label, x, rows):
    return own["Intercept"] + own.get(label, 0) * x + own.get("z", 0) * rows.z.to_numpy()


def scale(c, name="sigma"):
    return np.exp(c[name]["Intercept"])


def _mixture(y, c, eta):
    share = special.expit(c["weight2"]["Intercept"])
    first, second = (stats.norm.logpdf(y, eta(f"mu{k}"), scale(c, f"sigma{k}")) for k in (1, 2))
    return np.logaddexp(np.log1p(-share) + first, np.log(share) + second)


SLOPES = {"Intercept": -1.4, "X": 0.8, "z": -0.3}
# The response, the family, the coefficients, and log p(y) given a function for each predictor.
CASES = {
    "gaussian": (
        "y ~ X + z",
        "gaussian",
        {"mu": SLOPES},
        lambda y, c, eta: stats.norm.logpdf(y, eta("mu"), scale(c)),
    ),
    "steep logit": (
        "yes ~ X + z",
        "bernoulli",
        {"mu": {"Intercept": -12, "X": 6}},
        lambda y, c, eta: special.log_expit((2 * y - 1) * eta("mu")),
    ),
    "counts that fix x closely": (
        "many ~ X + z",
        "poisson",
        {"mu": SLOPES | {"Intercept": 5}},
        lambda y, c, eta: stats.poisson.logpmf(y, np.exp(eta("mu"))),
    ),
    "a narrow peak with heavy tails": (
        "y ~ X + z",
        "student",
        {"mu": SLOPES, "sigma": {"Intercept": -3}, "nu": {"Intercept": 1}},
        lambda y, c, eta: stats.t.logpdf(y, scale(c, "nu"), eta("mu"), scale(c)),
    ),
    "in mu and sigma": (
        "y ~ X + z, sigma ~ X",
        "gaussian",
        {"mu": SLOPES, "sigma": {"Intercept": -2, "X": 0.5}},
        lambda y, c, eta: stats.norm.logpdf(y, eta("mu"), np.exp(eta("sigma"))),
    ),
    "in a quantity of nl()": (
        "y ~ nl(a - 1), log(a) ~ X + z",
        "gaussian",
        {"a": SLOPES},
        lambda y, c, eta: stats.norm.logpdf(y, np.exp(eta("a")) - 1, scale(c)),
    ),
    "censored": (
        "y | cens(1 + 0 * z) ~ X + z",
        "gaussian",
        {"mu": SLOPES, "sigma": {"Intercept": -2}},
        lambda y, c, eta: stats.norm.logsf(y, eta("mu"), scale(c)),
    ),
    "two peaks": (
        "y ~ X + z",
        distreg.mixture("gaussian", 2),
        {"mu1": SLOPES, "mu2": {"Intercept": 2, "X": -1}}
        | {"sigma1": {"Intercept": -3}, "sigma2": {"Intercept": 0}},
        _mixture,
    ),
}


@pytest.mark.parametrize("call", ["me(w, sx)", "mi(m)"])
@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[slow] * ("peak" in x or "nl" in x)) for x in CASES]
)
def test_one_variable(study, coefficients, case, call):
    rows, (formula, family, chosen, density) = study(40), CASES[case]
    many = np.random.default_rng(1).poisson(np.exp(6.5 + rows.signal))
    rows = rows.assign(yes=1 * (rows.y > 0), many=many)
    name, label = call[3], f"{call[:4]})"
    model = distreg.Model(formula.replace("X", call), rows, family)
    chosen = {k: {j.replace("X", label): x for j, x in own.items()} for k, own in chosen.items()}
    b, c = at(model, coefficients, chosen | {f"mu({name})": {"z": 0.5}})
    y = rows[formula.split()[0]].to_numpy()

    def joint(x):
        logs = density(y, c, lambda parameter: line(c[parameter], label, x, rows))
        return logs + log_prior_of_x(c, name, x, rows)

    measurement = stats.norm.logpdf(rows.w, GRID, rows.sx) if name == "w" else 0.0
    expected = special.logsumexp(joint(GRID) + measurement, axis=0, b=GRID[1] - GRID[0])
    if name == "m":
        expected = np.where(rows.m.isna(), expected, joint(rows.m.fillna(0).to_numpy()))
    assert log_likelihood(model, b) == pytest.approx(expected.sum(), abs=1e-3)


@slow
@pytest.mark.parametrize("name", [x for x in NAMES if x not in ("multinomial", "dirichlet")])
def test_every_family(make_rows, respond, coefficients, name):
    """The family's own kernel, which other tests hold, is summed over the grid."""
    rows = make_rows(40)
    data, left, _ = respond(name, rows.assign(x=rows.x.mask(rows.index < 4)), {})
    model = distreg.Model(f"{left} ~ mi(x), mu(x) ~ z", data, name)
    (observed, defaults), family = model._unsettled, model.family
    # A pilot fit would take most of the time.
    model.posterior = Posterior(observed, model._choices(observed.design), defaults)
    first = next(iter(observed.design.predictors))
    b, c = at(model, coefficients, {first: {"mi(x)": 0.5 * observed.guesses[first].unit}})
    posterior, x = model.posterior, np.linspace(-5, 5, 201)[:, None]
    x = np.where(data.x.isna(), x, data.x)
    eta = [x[0] for x in posterior.likelihood.chunks[0].predictors(b)[: len(family.parameters)]]
    recorded = data.x.fillna(data.x.mean()).to_numpy()
    eta = [eta[0] + c[first]["mi(x)"] * (x - recorded), *(np.tile(y, (201, 1)) for y in eta[1:])]
    logs = family.kernel(observed.response).log_density(eta) + log_prior_of_x(c, "x", x, data)
    expected = np.where(data.x.isna(), special.logsumexp(logs, axis=0, b=0.05), logs[0]).sum()
    value, gradient = posterior.likelihood.evaluate(b.repeat(2, axis=0), posterior.parameters)
    tolerance = 0.02 if family.distribution.kinked else 2e-3
    np.testing.assert_allclose(value, expected, atol=tolerance)
    assert np.isfinite(gradient).all()


TWO = "y ~ me(w, sx) * f + mi(v):z + z"


@pytest.mark.parametrize("in_sigma", ["", pytest.param(", sigma ~ mi(v)", marks=slow)])
def test_two_variables_with_interactions(study, coefficients, in_sigma):
    rows = study(14)
    model = distreg.Model(TWO + in_sigma, rows)
    chosen = {
        "mu": {"Intercept": -1.5, "me(w)": 0.7, "me(w):f[b]": 0.4, "mi(v):z": -0.6, "z": 0.2},
        "sigma": {"Intercept": -0.9, "mi(v)": 0.3},
        "mu(w)": {"z": 0.5},
        "mu(v)": {"Intercept": 0.1, "me(w)": 0.5, "f[b]": -0.3},
    }
    b, c = at(model, coefficients, chosen)
    expected, x, step = 0.0, GRID[::16], 16 * (GRID[1, 0] - GRID[0, 0])
    for row in rows.itertuples():
        v, in_b = (x.T if np.isnan(row.v) else row.v), row.f == "b"
        columns = {"Intercept": 1, "z": row.z, "f[b]": in_b, "me(w)": x, "mi(v)": v}
        columns |= {"me(w):f[b]": x * in_b, "mi(v):z": v * row.z}
        eta = {k: sum(columns[j] * value[0] for j, value in own.items()) for k, own in c.items()}
        logs = stats.norm.logpdf(row.y, eta["mu"], np.exp(eta["sigma"]))
        logs = logs + stats.norm.logpdf(x, eta["mu(w)"], np.exp(eta["sigma(w)"]))
        logs = logs + stats.norm.logpdf(v, eta["mu(v)"], np.exp(eta["sigma(v)"]))
        logs = logs + stats.norm.logpdf(row.w, x, row.sx)
        expected += special.logsumexp(logs) + (1 + np.isnan(row.v)) * np.log(step)
    assert log_likelihood(model, b) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (TWO, "gaussian"),
        pytest.param(f"{TWO}, sigma ~ mi(v) + me(w, sx), sigma(v) ~ z", "gaussian", marks=slow),
        ("count ~ mi(m, 0.2) + mi(v) + (1 | g)", "poisson"),
    ],
)
def test_gradient_and_information_are_derivatives(study, points_near, formula, family):
    model = distreg.Model(formula, study(24), family)
    posterior, b = model.posterior, points_near(model, count=1, spread=0.3)[0]
    wrt, steps = posterior.parameters, 1e-4 * np.eye(posterior.size)
    (up, up_slope), (down, down_slope) = (
        posterior.log_non_gaussian(b + x, wrt) for x in (steps, -steps)
    )
    expansion = posterior.expand(system := posterior.system(wrt), b, average=False)
    np.testing.assert_allclose(expansion.gradient[0], (up - down) / 2e-4, rtol=2e-3, atol=0.02)
    dense = slice(system.sparse_size, None)
    hessian = ((up_slope - down_slope) / 2e-4)[dense, dense]
    found = expansion.information(0.0).dense[0]
    np.testing.assert_allclose(found, -hessian, atol=0.02 * np.abs(hessian).max())


def test_a_weight_of_two_is_a_repeated_row(study, points_near):
    rows = study(30).assign(k=np.resize([1, 2], 30))
    weighted = distreg.Model("count | weights(k) ~ mi(m) + z", rows, "poisson")
    repeated = distreg.Model("count ~ mi(m) + z", pd.concat([rows, rows[rows.k == 2]]), "poisson")
    b = points_near(weighted, spread=0.3)[0]
    np.testing.assert_allclose(*(x.posterior.log_non_gaussian(b)[0] for x in (weighted, repeated)))


@slow
@pytest.mark.parametrize(
    ("formula", "family"),
    [(TWO, "gaussian"), ("cbind(count, rest) ~ mi(m) + z", "multinomial")],
)
def test_the_pymc_model_has_the_same_likelihood(study, rough, formula, family):
    import pymc as pm

    fit = rough(formula, study(40).assign(rest=3), family, draws=5, chains=1)
    model, posterior = fit.model.to_pymc(), fit.model.posterior
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    logs = pm.compute_log_likelihood(fit.idata, model=model, extend_inferencedata=False, **options)
    total = sum(x.to_numpy()[0].sum(axis=1) for x in logs.data_vars.values())
    b = posterior.priors.internal(fit.draws.pooled)
    np.testing.assert_allclose(total, posterior.likelihood.evaluate(b, ())[0])
    # Predictions integrate by another rule.
    (name,) = fit.idata.log_likelihood.data_vars
    np.testing.assert_allclose(logs[name], fit.idata.log_likelihood[name], atol=1e-3)
