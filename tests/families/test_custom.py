"""Families that a user defines by their density alone."""

# ruff: noqa: RUF012

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from distreg.errors import OptionError
from distreg.families import (
    COUNT,
    POSITIVE,
    UNIT,
    Distribution,
    Response,
    as_family,
    family,
    from_state,
    register,
    registry,
)


class Laplace(Distribution):
    name = "double_exponential"
    links = {"mu": "identity", "sigma": "log"}

    def logpdf(self, y, mu, sigma):
        return -pt.abs(y - mu) / sigma - pt.log(2 * sigma)


class Rayleigh(Distribution):
    name = "rayleigh"
    links = {"mu": "log"}
    support = POSITIVE

    def logpdf(self, y, mu):
        return pt.log(y / mu**2) - (y / mu) ** 2 / 2


class Geometric(Distribution):
    name = "geometric"
    links = {"mu": "log"}
    support = COUNT

    def logpdf(self, y, mu):
        return y * pt.log(mu) - (y + 1) * pt.log1p(mu)


class FromPyMC(Distribution):
    name = "pymc_beta"
    links = {"a": "log", "b": "log"}
    support = UNIT

    def logpdf(self, y, a, b):
        import pymc as pm

        return pm.logp(pm.Beta.dist(a, b), y)


CASES = [
    (Laplace, {"mu": 3e6, "sigma": 2e5}, stats.laplace(3e6, 2e5)),
    (Laplace, {"mu": 0.0, "sigma": 1e-5}, stats.laplace(0, 1e-5)),
    (Rayleigh, {"mu": 40}, stats.rayleigh(0, 40)),
    (Geometric, {"mu": 9}, stats.geom(0.1, -1)),
    (FromPyMC, {"a": 0.8, "b": 3}, stats.beta(0.8, 3)),
]


@pytest.mark.parametrize(("distribution", "values", "theirs"), CASES)
def test_the_rest_follows_from_the_density(distribution, values, theirs):
    ours, q = as_family(distribution), np.array([1e-9, 0.05, 0.45, 0.8, 1 - 1e-7])
    y = theirs.ppf(q)
    assert_allclose(ours.cdf(y, **values), theirs.cdf(y), rtol=1e-7)
    assert_allclose(ours.logsf(y, **values), theirs.logsf(y), rtol=1e-7)
    assert_allclose(ours.quantile(q, **values), y, rtol=1e-6)
    assert_allclose(ours.mean(**values), theirs.mean(), atol=1e-6 * theirs.std())
    assert abs(ours.random(1, 300, **values).mean() - theirs.mean()) < 0.25 * theirs.std()


@pytest.mark.parametrize(("distribution", "values", "theirs"), CASES)
def test_censoring_needs_no_cdf(distribution, values, theirs):
    ours, y = as_family(distribution), theirs.ppf([0.2, 0.9, 0.2, 0.9])
    response = Response(y, censoring=np.array([1.0, 1, -1, -1]))
    kernel, defaults = ours.kernel(response), ours.defaults(response)
    eta = np.array([[[ours.link(name).apply(x)]] for name, x in values.items()])
    value, gradient = kernel.gradient(eta, tuple(range(len(eta))))
    assert_allclose(value[0], [*theirs.logsf(y[:2] - ours.discrete), *theirs.logcdf(y[2:])])
    for step, slope in zip(
        np.diag([1e-5 * x.unit for x in defaults.values()]), gradient, strict=True
    ):
        up, down = (kernel.log_density(eta + sign * step[:, None, None]) for sign in (1, -1))
        assert_allclose(slope, (up - down) / (2 * step.sum()), rtol=1e-5)


def test_loading_needs_the_family_again(monkeypatch):
    monkeypatch.setattr(registry, "_OWN", {})
    chosen = family(Laplace, sigma="softplus")
    with pytest.raises(OptionError, match=r"holds no code.*register"):
        from_state(chosen.state())
    with pytest.raises(OptionError, match="the one at hand is 'rayleigh'"):
        from_state(chosen.state(), Rayleigh)
    assert from_state(chosen.state(), Laplace) == chosen
    register(Laplace)
    assert from_state(chosen.state()) == family("double_exponential", sigma="softplus") == chosen


def test_faulty_definitions():
    class Summed(Laplace):
        def logpdf(self, y, mu, sigma):
            return pt.stack([y, mu, sigma]).sum()

    with pytest.raises(OptionError, match="elementwise"):
        family(Summed).logpdf(0, mu=0, sigma=1)
    with pytest.raises(OptionError, match="built-in"):
        register(type("Mine", (Laplace,), {"name": "gaussian"}))
    with pytest.raises(OptionError, match="needs a name"):
        register(type("Mine", (Distribution,), {}))
