"""The log posterior against PyMC's, against its own finite differences, and against SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import distreg
from distreg import Prior
from distreg.model import chunks, likelihood
from distreg.model.pymc_model import write

USER = {
    "Intercept": Prior("StudentT", nu=4, mu=1, sigma=2),
    "f": Prior("Logistic", mu=[0, 1], s=0.7),
    "w": 0.1,
    "sd(s(x))": Prior("Normal", mu=0.2, sigma=0.3),
    "sd(Intercept | h)": Prior("Uniform", lower=0.1, upper=2),
    "sd(v | h)": 0.3,
    "cor(Intercept, v | h)": Prior("Normal", mu=0.5, sigma=0.4),
    "sigma": Prior("Gamma", alpha=3, beta=2),
    "nu": 5,
}
MODELS = {
    "linear": ("y | weights(count) ~ x * f + offset(e), sigma ~ z", "student", None),
    "no intercept": ("y ~ 0 + f + x, sigma ~ 0 + z", "gaussian", None),
    "smooths": ("y ~ s(x, by=f, k=4) + s(w, by=z, k=4), phi ~ te(x, z, k=3)", "beta", None),
    "shapes": (
        "y ~ s(x, k=5, shape='increasing') + s(z, k=5, shape='concave') + (1 | h)",
        "gamma",
        None,
    ),
    "groups": ("y ~ (1 + x + z | f) + (w || h), sigma ~ (1 | h)", "gaussian", None),
    "horseshoe": ("y ~ horseshoe(x + z + e) + (1 | h), sigma ~ w", "gaussian", None),
    "r2d2": ("y ~ r2d2(x + z + e, positive_probs=[0.9, 0.5, 0.2])", "gaussian", None),
    "shrunk counts": ("y ~ r2d2(x + z), alpha ~ horseshoe(w + e)", "negative_binomial", None),
    "ordinal": ("y ~ e + s(x, k=4), gap2 ~ z", "cumulative", None),
    "nominal": ("y ~ x + (1 | h)", "categorical", None),
    "censored": (
        "y | cens(c) + trunc(lb=0.01) + weights(e, type='frequency') ~ x, shape ~ z",
        "weibull",
        None,
    ),
    "user priors": ("y ~ f + w + s(x, k=4) + (1 + v | h)", "student", USER),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, make_rows, respond):
    formula, family, priors = MODELS[request.param]
    rows = make_rows(90)
    data, _, _ = respond(family, rows.assign(c=rows["count"] - 2), {"mu": 0.5 * rows.signal})
    return distreg.Model(formula, data, family, priors=priors)


def differences(function, x, step=1e-5):
    """Differentiate a function of rows at the vector `x`, with one row for each entry of `x`."""
    steps = step * np.eye(len(x))
    return (function(x + steps) - function(x - steps)) / (2 * step)


def pymc_points(model, count=3):
    """Yield PyMC's log density, and its map from its own unknowns to the engines', near a start."""
    written = write(model.posterior, model.variables, model.hint)
    pymc, rng = written.model, np.random.default_rng(0)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        outputs = pymc.replace_rvs_by_values([written.coefficients, written.hypers])
        unknowns, density = (
            pytensor.function(pymc.value_vars, x, on_unused_input="ignore")
            for x in (outputs, pymc.logp())
        )
    shapes = [value.type.shape for value in pymc.value_vars]
    edges = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def split(u):
        return [x.reshape(shape) for x, shape in zip(np.split(u, edges[:-1]), shapes, strict=True)]

    for u in rng.normal(0, 0.3, (count, edges[-1])):
        yield u, density(*split(u)), lambda u: unknowns(*split(u))


def test_pymc_has_the_same_density(model, log_posterior):
    size, gaps = model.posterior.size, []
    for u, density, unknowns in pymc_points(model):

        def ours(rows, unknowns=unknowns):
            pairs = map(unknowns, rows)
            return np.array(
                [np.r_[b, model.posterior.priors.hypers.coordinates(v)] for b, v in pairs]
            )

        _, log_jacobian = np.linalg.slogdet(differences(ours, u))
        b, t = np.split(ours([u]), [size], axis=1)
        gaps.append(log_posterior(model, b, t)[0] + log_jacobian - density)
    assert np.ptp(gaps) < 1e-5


def test_pymc_sums_out_the_indicators_of_a_spike_and_slab(make_rows, log_posterior):
    model = distreg.Model("y ~ w + spike_slab(x + z + e, expected=1)", make_rows(40))
    inside = np.array(list(itertools.product([False, True], repeat=3)))
    t = model.posterior.priors.hypers.coordinates(np.where(inside, 0.2, 0.7))
    # Trade the density of these coordinates for the probability of their indicators.
    weight = np.log(np.where(inside, 1 / 3, 2 / 3)) - stats.logistic.logpdf(t)
    gaps = []
    for u, density, unknowns in pymc_points(model):
        jacobian = differences(lambda rows, f=unknowns: np.array([f(row)[0] for row in rows]), u)
        joint = log_posterior(model, np.tile(unknowns(u)[0], (8, 1)), t) + weight.sum(axis=1)
        gaps.append(logsumexp(joint) + np.linalg.slogdet(jacobian)[1] - density)
    # PyMC's form interpolates the mixture's quantile function in a table.
    assert np.ptp(gaps) < 2e-3


def test_the_gradient_matches_finite_differences(model, log_posterior, points_near):
    posterior, (b, t) = model.posterior, points_near(model, 1)
    gradient = posterior.log_non_gaussian(b, posterior.parameters)[1]
    gradient += posterior.priors.log_density(posterior.priors.given(t), b)[1]
    expected = differences(lambda x: log_posterior(model, x, t.repeat(len(x), axis=0)), b[0])
    assert_allclose(gradient[0], expected, rtol=1e-5, atol=1e-5)


def test_the_information_matches_finite_differences(model, points_near):
    posterior, (b, _) = model.posterior, points_near(model, 1)
    everything = posterior.parameters
    hessian = differences(lambda x: posterior.log_non_gaussian(x, everything)[1], b[0])
    shaped = [p.coefficients for p in posterior.parts if p.prior.transform]
    for parameters in {everything, *((k,) for k in everything)}:
        system = posterior.system(parameters)
        gradient, information = posterior.expand(system, b, average=False)
        assert_allclose(gradient, posterior.log_non_gaussian(b, everything)[1][:, system.index])
        found = np.concatenate(
            [system.multiply(information(0.0), e[None]) for e in np.eye(system.size)]
        )
        expected = -hessian.copy()
        compared = np.ones(hessian.shape, bool)
        for place in shaped:  # whose own block leaves out the curvature of the softplus
            compared[place, place] = False
        expected, compared = (x[np.ix_(system.index, system.index)] for x in (expected, compared))
        size = np.sqrt(np.abs(np.diag(expected)) + 1)
        # The steps are wide on purpose, about a standard error.
        assert (np.abs(found - expected) / size / size[:, None])[compared].max() < 0.02
        safe = np.concatenate(
            [system.multiply(information(1.0), e[None]) for e in np.eye(system.size)]
        )
        assert np.linalg.eigvalsh(safe).min() > -1e-8


def test_chunks_and_batches_change_nothing(model, points_near, monkeypatch):
    monkeypatch.setattr(likelihood, "CHUNK_ROWS", 20)
    monkeypatch.setattr(chunks, "BATCH_ELEMENTS", 40)
    whole, (b, _) = model.posterior, points_near(model, 5)
    pieces = model.with_data(model.data).posterior
    assert (len(whole.likelihood.chunks), len(pieces.likelihood.chunks)) == (1, 5)
    results = []
    for posterior in (whole, pieces):
        system = posterior.system(posterior.parameters)
        information = posterior.expand(system, b, average=True).information(0.0)
        results.append([*posterior.log_non_gaussian(b, posterior.parameters), *information])
    for tolerance, one, other in zip([1e-9, 1e-9, 0.02, 0.02, 0.02], *results, strict=True):
        assert_allclose(one, other, atol=tolerance * np.abs(one).max(initial=0))


def test_the_likelihood_is_that_of_the_reported_coefficients(make_rows, points_near):
    data = make_rows(60).assign(x=lambda d: 2000 + 10 * d.x, c=lambda d: d.w > 0.5)
    formula = (
        "y | cens(c) + weights(e, type='frequency') ~ x * f + s(z, k=5, shape='increasing')"
        " + (1 + x | h) + horseshoe(e + month) + offset(v), sigma ~ month + s(w, k=4)"
    )
    model = distreg.Model(formula, data, priors={"f[c]": 0.3})
    b, t = points_near(model, 1)
    values = model.posterior.priors.report(b, model.posterior.priors.hypers.evaluate(t)[0])

    def predictor(parameter):
        names = [v.name for v in model.variables if v.parameter == parameter and v.coords]
        coefficients = np.concatenate([values[name].ravel() for name in names])
        return pd.DataFrame.to_numpy(model.design(parameter), float) @ coefficients

    normal = stats.norm(predictor("mu") + data.v, np.exp(predictor("sigma")))
    expected = data.e @ np.where(data.c, normal.logsf(data.y), normal.logpdf(data.y))
    assert_allclose(model.posterior.log_non_gaussian(b)[0], expected, rtol=1e-9)
