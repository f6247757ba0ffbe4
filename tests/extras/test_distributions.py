import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from scipy import stats

from distreg.errors import OptionError
from distreg.extras import DiscreteMarkovChain, JointCategorical

JOINT = np.array([[0.1, 0.0, 0.2], [0.05, 0.4, 0.25]])
PAIR = np.array([[0.1, 0.4], [0.5, 0.0]])
P = np.array([[0.8, 0.2], [0.35, 0.65]])
P2 = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.0, 1.0], [0.25, 0.75]]])
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero encountered in log")


def assert_follows(dist, expected):
    """Check the density at every value, and the frequencies of draws, against a table."""
    values = np.array(list(np.ndindex(expected.shape)))
    np.testing.assert_allclose(np.exp(pm.logp(dist, values).eval()), expected.ravel())
    draws = pm.draw(change_dist_size(dist, 5000), random_seed=1)
    counts = (draws[:, None] == values).all(-1).sum(0)
    possible = expected.ravel() > 0
    assert stats.chisquare(counts[possible], 5000 * expected.ravel()[possible]).pvalue > 1e-3


def test_joint_categorical():
    assert_follows(JointCategorical.dist(JOINT, n_lags=2), JOINT)
    assert_follows(JointCategorical.dist(logit_p=np.log(JOINT) + 3, n_lags=2), JOINT)
    assert_follows(JointCategorical.dist(P[0], n_lags=1), P[0])


def test_chain_of_one_lag():
    first = np.array([0.3, 0.7])
    expected = np.einsum("a,ab,bc->abc", first, P, P)
    assert_follows(
        DiscreteMarkovChain.dist(P, steps=2, init_dist=pm.Categorical.dist(first)), expected
    )
    chain = DiscreteMarkovChain.dist(
        logit_P=np.log(P) + 1, init_dist=pm.Bernoulli.dist(0.7), shape=3
    )
    assert_follows(chain, expected)
    assert_follows(DiscreteMarkovChain.dist(P, steps=0), np.full(2, 0.5))


@pytest.mark.parametrize("joint", [True, False])
def test_chain_of_two_lags(joint):
    init = JointCategorical.dist(PAIR, n_lags=2) if joint else pm.Categorical.dist(P[0])
    expected = np.einsum("ab,abc,bcd->abcd", PAIR if joint else np.outer(P[0], P[0]), P2, P2)
    assert_follows(DiscreteMarkovChain.dist(P2, steps=2, init_dist=init, n_lags=2), expected)


def test_outside_the_support():
    values = [[-1, 0], [2, 0], [0, 3], [0, 1]]
    assert np.isneginf(pm.logp(JointCategorical.dist(JOINT, n_lags=2), values).eval()).all()
    assert np.isneginf(pm.logp(DiscreteMarkovChain.dist(P, steps=1), values[:3]).eval()).all()


def test_batches_dims_and_support_points():
    stay_or_flip = np.array([np.eye(2), 1 - np.eye(2)])
    with pm.Model(coords={"unit": range(2), "lag": range(2), "time": range(4)}) as model:
        pair = JointCategorical("pair", [[[0, 1], [0, 0]], PAIR], n_lags=2, dims=("unit", "lag"))
        init = pm.Categorical.dist([0, 1])
        chain = DiscreteMarkovChain("chain", stay_or_flip, init_dist=init, dims=("unit", "time"))
        DiscreteMarkovChain("seen", P, observed=[0, 0, 1])
    point = model.initial_point()
    assert point["pair"].tolist() == [[0, 1], [1, 0]]
    assert point["chain"].tolist() == pm.draw(chain).tolist() == [[1, 1, 1, 1], [1, 0, 1, 0]]
    assert model.compile_logp()(point) == pytest.approx(np.log(0.5 * 0.5 * 0.8 * 0.2))
    assert pm.draw(change_dist_size(pair, 5, expand=True)).shape == (5, 2, 2)
    assert pm.draw(JointCategorical.dist(PAIR, n_lags=2, shape=(3, 2))).shape == (3, 2)
    assert "DiscreteMarkovChain" in model.str_repr()


def test_symbolic_probabilities_are_checked():
    p = pt.matrix()
    with pytest.raises(ParameterValueError):
        pm.logp(JointCategorical.dist(p, n_lags=2), [0, 0]).eval({p: P})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: JointCategorical.dist(n_lags=2), "either p or logit_p"),
        (lambda: JointCategorical.dist(PAIR, PAIR, n_lags=2), "either p or logit_p"),
        (lambda: JointCategorical.dist(PAIR, n_lags=3), "needs 3 axes"),
        (lambda: JointCategorical.dist(PAIR, n_lags=0), "at least 1"),
        (lambda: JointCategorical.dist(P, n_lags=2), "sum to 1"),
        (lambda: JointCategorical.dist(PAIR, n_lags=2, shape=5), "last axis"),
        (lambda: DiscreteMarkovChain.dist(P), "steps=, shape= or dims="),
        (lambda: DiscreteMarkovChain.dist(P.T, steps=3), "sum to 1"),
        (lambda: DiscreteMarkovChain.dist(P[:1], steps=3), "same length"),
        (lambda: DiscreteMarkovChain.dist(P, steps=2.5), "whole number"),
        (lambda: DiscreteMarkovChain.dist(P, steps=3, shape=3), "n_lags \\+ steps"),
        (lambda: DiscreteMarkovChain.dist(P2, n_lags=2, shape=1), "shorter"),
        (lambda: DiscreteMarkovChain.dist(P, steps=3, init_dist=[0.5, 0.5]), "init_dist must"),
        (lambda: DiscreteMarkovChain.dist(P, None, 3, pm.Categorical.dist([1.0])), "of states"),
        (lambda: DiscreteMarkovChain.dist(P, None, 3, JointCategorical.dist(PAIR, n_lags=2)), "=2"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(OptionError, match=message):
        make()
