import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from distreg.extras import DiscreteMarkovChain, marginalize
from distreg.extras.forward import Forward


@pytest.mark.slow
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


@pytest.mark.slow
def test_numba_gives_the_gradient_of_weighted_steps():
    rng = np.random.default_rng(0)
    inputs = [pt.matrix(), pt.tensor3(), pt.tensor3()]
    point = [rng.normal(size=shape) for shape in [(2, 9), (2, 9, 3), (2, 5, 3)]]
    step, weights = [rng.normal(0, 1e-6, x.shape) for x in point], rng.normal(size=(2, 5))
    density = Forward(2)(*inputs)[0]
    gradient = pt.grad(None, inputs, known_grads={density: pt.as_tensor(weights)})
    compute = pytensor.function(inputs, [density, *gradient], mode="NUMBA")
    before, *gradient = compute(*point)
    change = (weights * (compute(*map(np.add, point, step))[0] - before)).sum()
    assert change == pytest.approx(sum(map(np.vdot, gradient, step)), rel=1e-4)
