import numpy as np
import pymc as pm
import pytest
from scipy import stats

from distreg.extras import DiscreteMarkovChain, marginalize


def test_a_long_chain_has_the_right_density_and_gradient():
    y = np.random.default_rng(0).normal(size=100_000)
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=2)
        # With equal rows the states are independent, so the answer is a mixture's.
        first = pm.Categorical.dist([0.3, 0.7])
        z = DiscreteMarkovChain("z", [[0.3, 0.7]] * 2, init_dist=first, shape=y.size)
        pm.Normal("y", mu[z], observed=y)
    marginal, point = marginalize(model, z), {"mu": np.array([-1.0, 2.0])}
    parts = [0.3, 0.7] * stats.norm.pdf(y[:, None], point["mu"])
    gradient = (parts / parts.sum(1, keepdims=True) * (y[:, None] - point["mu"])).sum(0)
    assert marginal.compile_logp()(point) == pytest.approx(np.log(parts.sum(1)).sum())
    assert marginal.compile_dlogp()(point) == pytest.approx(gradient)


def test_a_far_likelier_state_that_is_impossible_does_not_underflow():
    with pm.Model() as model:
        z = DiscreteMarkovChain("z", np.eye(2), init_dist=pm.Categorical.dist([1, 0]), steps=1)
        pm.Normal("y", 100 * z, observed=[100, 100])
    assert marginalize(model, z).compile_logp()({}) == pytest.approx(2 * stats.norm.logpdf(100))
