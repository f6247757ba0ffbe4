import numpy as np
import pytest
from scipy import special, stats

import distreg
from distreg.families import Response, from_state

CASES = {
    "two": (
        ("gaussian", "student"),
        {"mu1": -2, "sigma1": 0.5, "mu2": 3, "sigma2": 1, "nu2": 5},
        [0.3, 0.7],
        [stats.norm(-2, 0.5), stats.t(5, 3, 1)],
    ),
    "counts": (
        ("poisson", 3),
        {"mu1": 0.5, "mu2": 6, "mu3": 30},
        [0.2, 0.5, 0.3],
        [stats.poisson(0.5), stats.poisson(6), stats.poisson(30)],
    ),
    "supports": (
        ("gaussian", "lognormal"),
        {"mu1": 0, "sigma1": 1, "mu2": 2, "sigma2": 0.3},
        [0.6, 0.4],
        [stats.norm(), stats.lognorm(0.3, scale=np.exp(2))],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_density_cdf_quantile_mean_and_draws_agree_with_scipy(name):
    families, parameters, weights, parts = CASES[name]
    family = distreg.mixture(*families)
    parameters = parameters | {f"weight{j}": w for j, w in enumerate(weights, 1)}
    y = np.array([0.0, 1, 4, 9, 60] if family.discrete else [-40.0, -2, 0.3, 4, 9, 60])
    logs = [part.logpmf(y) if family.discrete else part.logpdf(y) for part in parts]
    expected = special.logsumexp(logs, b=np.array(weights)[:, None], axis=0)
    np.testing.assert_allclose(family.logpdf(y, **parameters), expected)

    def cdf(y):
        return np.array(weights) @ [part.cdf(y) for part in parts]

    np.testing.assert_allclose(family.cdf(y, **parameters), cdf(y))
    q = np.array([1e-6, 0.1, 0.45, 0.8, 0.999])
    found = family.quantile(q, **parameters)
    assert (cdf(found) >= q * (1 - 1e-8)).all()
    assert (cdf(found - 1e-4) < q).all()
    assert family.mean(**parameters) == pytest.approx(np.dot(weights, [p.mean() for p in parts]))
    draws = family.random(0, 20_000, **parameters)
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), cdf(y), atol=0.012)
    truncated = family.mean(**parameters, lower_bound=1, upper_bound=8)
    assert truncated == pytest.approx(draws[(draws >= 1) & (draws <= 8)].mean(), rel=0.02)


@pytest.mark.parametrize(
    "family", [distreg.mixture("gaussian", 3), distreg.hmm("gaussian", 3, lags=2)], ids=repr
)
def test_renumbering_permutes_the_memberships_and_keeps_the_likelihood(family):
    rng, order = np.random.default_rng(0), [2, 0, 1]
    eta = rng.normal(size=(len(family.parameters), 1, 9))
    response = Response(rng.normal(size=9), censoring=np.resize([0.0, 1, -1], 9))
    other = list(np.tensordot(family.distribution.renumbering(order), eta, 1))
    kernel = family.kernel(response)
    np.testing.assert_allclose(kernel.log_density(other), kernel.log_density(list(eta)))
    before = family.memberships(list(eta), response)
    np.testing.assert_allclose(family.memberships(other, response), before[..., order])


def test_state_round_trips():
    probit = distreg.family("binomial", mu="probit")
    for family in (distreg.mixture(probit, "beta_binomial"), distreg.hmm(probit, 2, 2, "s", "t")):
        assert from_state(family.state()) == family
        assert family.links["mu1"] == "probit"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("gaussian",), "Write mixture"),
        (("gaussian", 1), "from 2 to 12"),
        (("gaussian", "poisson"), "different kinds"),
        (("cumulative", 2), "cannot be a component"),
        (("gausian", 2), "Did you mean 'gaussian'"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(distreg.OptionError, match=words):
        distreg.mixture(*arguments)
