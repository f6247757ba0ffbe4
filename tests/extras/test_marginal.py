"""Marginal densities, gradients and recovered states against brute-force enumeration."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

from distreg.errors import OptionError
from distreg.extras import DiscreteMarkovChain, JointCategorical, marginalize, recover_marginals

Y = np.array([-1.1, 0.3, 1.7, 0.9])
X = np.random.default_rng(0).normal(size=(4, 3))
P = np.array([[0.8, 0.2], [0.35, 0.65]])
P2 = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.0, 1.0], [0.25, 0.75]]])
PAIR = np.array([[0.1, 0.4], [0.5, 0.0]])
CASES = {}


def case(max_states=2, **states):
    """Register a model, the least enumeration that it needs, and its hidden variables' states."""
    return lambda build: CASES.setdefault(build.__name__, (build, states, max_states))


@case(z=2)
def mixture(mu):
    z = pm.Categorical("z", pm.Dirichlet("w", [1, 2]), dims="row")
    pm.Normal(
        "y", pm.Deterministic("mean", mu[z]), observed=pm.Data("data", Y, dims="row"), dims="row"
    )


@case(z=2)
def switch_with_a_potential_and_two_responses(mu):
    z = pm.Bernoulli("z", 0.3, shape=4)
    pm.Potential("tilt", (0.4 * z * mu[0]).sum())
    pm.Normal("y", pt.switch(z, mu[0], mu[1]), observed=Y)
    pm.Poisson("count", pt.exp(mu[0] * z), observed=[0, 1, 3, 2])


@case(8, z=2)
def selection(mu):
    z = pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=3)
    pm.Normal("y", pt.dot(X, pm.Normal("beta", shape=3) * z) + mu[0], observed=Y)


@case(z=2)
def free_children(mu):
    z = pm.Bernoulli("z", 0.4, shape=2)
    a = pm.TruncatedNormal("a", mu[z], 1, lower=-3, upper=4, initval=[0.5, 1])
    between = pm.Normal("between", a)
    pm.Normal("y", between + z, observed=Y[:2])


@case(z=2)
def transformed_child_of_a_scalar(mu):
    scale = pm.HalfNormal("scale", 1 + pm.Bernoulli("z", 0.4), shape=4)
    pm.Normal("y", mu[0], scale, observed=Y)


@case(z=2)
def impossible_states(mu):
    z = pm.Bernoulli("z", 0.6, shape=3)
    pm.Binomial("y", 3, z[:, None] * pm.math.sigmoid(mu), observed=[[0, 0], [1, 0], [2, 3]])
    pm.Normal("other", 0, pt.exp(mu[0]) * (z + np.array([1, 1, -0.5])), observed=Y[:3])


@case(z=2)
def groups(mu):
    z = pm.Categorical("z", [0.3, 0.7], shape=3)
    pm.Normal("y", mu[z[pm.Data("group", np.array([2, 0, 0, 2]))]], observed=Y)


@case(z=2)
def multivariate(mu):
    z = pm.Categorical("z", [0.3, 0.7], shape=2)
    cov = pt.as_tensor(np.array([np.eye(2), [[2, 1], [1, 2]]]))
    pm.MvNormal("y", pt.stack([mu, -mu])[z], cov[z], observed=Y.reshape(2, 2))


@case(16, z=2)
def neighbours(mu):
    z = pm.Bernoulli("z", 0.3, shape=4)
    pm.Normal("y", mu[z] + z[::-1], observed=Y)


@case(4, z=2)
def crossed(mu):
    z = pm.Bernoulli("z", 0.3, shape=2)
    pm.Normal("y", mu[z][:, None] + z, observed=Y.reshape(2, 2))


@case(12, z=2, w=2, s=3)
def several(mu):
    z = pm.Bernoulli("z", 0.3, shape=2)
    pm.Normal("early", mu[z], observed=Y[2:])
    w = pm.Categorical("w", pt.as_tensor(P)[z])
    s = pm.DiscreteUniform("s", 0, 2)
    pm.Normal("y", mu[w] + z * s, observed=Y[:2])


@case(z=2)
def chain(mu):
    moves = pm.Dirichlet("P", np.ones((2, 2)))
    z = DiscreteMarkovChain("z", P=moves, init_dist=pm.Categorical.dist([0.2, 0.8]), dims="row")
    pm.Normal("y", mu[z], observed=Y, dims="row")


@case(z=2)
def chain_of_two_lags(mu):
    first = JointCategorical.dist(PAIR, n_lags=2)
    z = DiscreteMarkovChain("z", P=P2, init_dist=first, n_lags=2, steps=3)
    pm.Normal("start", mu[z[0]], observed=0.2)
    pm.Normal("y", mu[z[1:]], observed=Y)


@case(z=2)
def batch_of_chains(mu):
    logits = pm.Normal("logits", shape=(2, 2, 2, 2))
    first = JointCategorical.dist(logit_p=mu[:, None] * np.array([1, -2]), n_lags=2)
    z = DiscreteMarkovChain("z", logit_P=logits, init_dist=first, n_lags=2, shape=(2, 3))
    pm.Normal("y", mu[z].T, observed=X[:3, :2])


@case(8, z=2, w=2, s=2)
def chain_with_outliers_and_a_regime(mu):
    s = pm.Bernoulli("s", 0.4)
    z = DiscreteMarkovChain("z", P=pt.as_tensor(P2)[s], steps=2)
    w = pm.Bernoulli("w", 0.1 + 0.2 * z)
    pm.Normal("y", mu[z], 1 + 3 * w, observed=Y[:3])


def make(build):
    with pm.Model(coords={"row": list("abcd")}) as model:
        build(pm.Normal("mu", [-1, 1]))
    return model


def enumerate_states(model, states, point):
    """Return every assignment of the hidden variables, and the model's log density at each."""
    logp = model.compile_logp()
    shapes = {name: model.initial_point()[name].shape for name in states}
    options = [
        [np.reshape(v, shapes[name]) for v in np.ndindex((k,) * int(np.prod(shapes[name])))]
        for name, k in states.items()
    ]
    rows = [dict(zip(states, values, strict=True)) for values in itertools.product(*options)]
    return rows, lambda at=point: np.array([logp(at | row) for row in rows])


def as_posterior(model, point, draws):
    values = model.replace_rvs_by_values(model.free_RVs)
    natural = model.compile_fn(values, inputs=model.value_vars)(point)
    variables = {
        rv.name: (
            ["chain", "draw", *(f"{rv.name}_dim_{i}" for i in range(rv.ndim))],
            np.broadcast_to(value, (1, draws, *value.shape)),
        )
        for rv, value in zip(model.free_RVs, natural, strict=True)
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


SLOW = {
    "batch_of_chains",
    "chain_of_two_lags",
    "chain_with_outliers_and_a_regime",
    "free_children",
    "groups",
    "impossible_states",
    "multivariate",
    "neighbours",
    "several",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
@np.errstate(all="ignore")
def test_equals_enumeration(name):
    build, states, max_states = CASES[name]
    model, rng = make(build), np.random.default_rng(1)
    marginal = marginalize(model, list(states), max_states=max_states)
    assert not marginal.discrete_value_vars
    start = marginal.initial_point(0)
    point = {k: v + rng.normal(0, 0.5, v.shape) for k, v in start.items()}
    rows, logps = enumerate_states(model, states, point)

    logp = marginal.logp()
    value, *gradient = marginal.compile_fn([logp, *pt.grad(logp, marginal.value_vars)])(point)
    assert value == pytest.approx(logsumexp(logps()), abs=1e-7)
    step = {k: rng.normal(0, 1e-5, v.shape) for k, v in point.items()}
    ahead, behind = ({k: point[k] + sign * step[k] for k in point} for sign in (1, -1))
    slope = sum(
        (g * step[v.name]).sum() for g, v in zip(gradient, marginal.value_vars, strict=True)
    )
    assert 2 * slope == pytest.approx(logsumexp(logps(ahead)) - logsumexp(logps(behind)), rel=1e-4)

    draws, weights = 150, softmax(logps())
    found = recover_marginals(marginal, as_posterior(marginal, point, draws), seed=1).posterior
    for z, k in states.items():
        is_state = np.array([row[z][..., None] == np.arange(k) for row in rows])
        expected = np.tensordot(weights, is_state, 1)
        np.testing.assert_allclose(found[f"{z}_probability"][0, 0], expected, atol=1e-7)
    drawn = np.hstack([found[z].to_numpy().reshape(draws, -1) for z in states])
    listed = np.array([np.hstack([row[z].ravel() for z in states]) for row in rows])
    counts = (drawn[:, None] == listed).all(-1).sum(0)
    assert counts.sum() == draws
    assert stats.binom.sf(counts - 1, draws, weights).min() > 1e-5
    assert stats.binom.cdf(counts, draws, weights).min() > 1e-5


@pytest.mark.slow
def test_the_given_model_is_unchanged_and_labels_are_kept():
    model = make(CASES["mixture"][0])
    before = model.str_repr(), model.point_logps()
    marginal = marginalize(model, [model["z"]])
    assert list(marginal.named_vars) == ["mu", "w", "data", "y"]
    assert marginal.named_vars_to_dims["y"] == ("row",)
    pm.set_data({"data": [0.0, 3.0]}, coords={"row": ["p", "q"]}, model=marginal)
    assert (model.str_repr(), model.point_logps()) == before
    assert model.coords["row"] == tuple("abcd")

    point = marginal.initial_point()
    [pointwise] = marginal.compile_logp(marginal["y"], sum=False)(point)
    expected = stats.norm.pdf([[0], [3]], [-1, 1]) @ [1 / 3, 2 / 3]
    np.testing.assert_allclose(np.exp(pointwise), expected)
    idata = as_posterior(marginal, point, 20)
    found = recover_marginals(marginal, idata, seed=1).posterior
    assert "z" not in idata.posterior
    assert found["z_probability"].dims == ("chain", "draw", "row", "z_state")
    assert found["row"].to_numpy().tolist() == ["p", "q"]
    np.testing.assert_array_equal(found["mean"], 2 * found["z"] - 1)
    assert found.equals(recover_marginals(marginal, idata, seed=1).posterior)


def test_dependent_variables_share_one_draw_of_the_state():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=200)
        pm.Normal("a", 100 * z)
        pm.Normal("b", 100 * z)
    marginal = marginalize(model, "z")
    a, b = pm.draw([marginal["a"], marginal["b"]], random_seed=1)
    assert abs(a - b).max() < 10 < a.std()


@pytest.mark.slow
def test_two_calls_equal_one():
    model = make(CASES["several"][0])
    once, twice = marginalize(model, ["z", "w"]), marginalize(marginalize(model, "w"), "z")
    assert twice.point_logps(round_vals=8) == once.point_logps(round_vals=8)


def test_new_data_cannot_change_what_was_enumerated():
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Normal("y", x @ pm.Bernoulli("z", 0.5, shape=x.shape[1]), observed=Y)
    marginal = marginalize(model, "z")
    pm.set_data({"x": X[:, :2]}, model=marginal)
    with pytest.raises((AssertionError, ValueError), match="call marginalize again"):
        marginal.compile_logp()({})


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda z: pm.Normal("y", z.sum(), observed=1), "'y' combines.*1,048,576 comb.*4,096"),
        (lambda z: pm.Normal("y", z[1:] + z[:-1]), "'y' combines"),
        (lambda z: pm.Potential("few", -(z.sum() ** 2)), "'few' combines"),
        (lambda z: pm.Uniform("u", 0, 1 + z), "bounds of the free variable 'u'"),
        (lambda z: pm.Normal("y", pt.ones(20)[z > 0].sum()), "size of an array in 'y'"),
    ],
)
def test_refusals_name_the_cause(use, message):
    with pm.Model() as model:
        use(pm.Bernoulli("z", 0.5, shape=20))
    with pytest.raises(OptionError, match=f"Cannot marginalize 'z': .*{message}"):
        marginalize(model, "z")


def test_bad_arguments():
    model = make(CASES["selection"][0])
    for names, message in [("zz", "Did you mean 'z'"), ("y", "not a free"), ("mu", "only Bern")]:
        with pytest.raises(OptionError, match=message):
            marginalize(model, names)
    with pytest.raises(OptionError, match="8 combinations"):
        marginalize(model, "z", max_states=7)
    with pytest.raises(OptionError, match="marginalize returned"):
        recover_marginals(model, xr.DataTree())


@pytest.mark.parametrize(
    ("mode", "sampler"),
    [("FAST_COMPILE", "pymc"), pytest.param("NUMBA", "nutpie", marks=pytest.mark.slow)],
)
def test_nuts_finds_the_exact_posterior(mode, sampler):
    rng = np.random.default_rng(1)
    y = rng.normal(np.repeat([0, 2, 0, 2], 10))
    with pm.Model() as model:
        z = DiscreteMarkovChain("z", P, shape=y.size)
        pm.Normal("y", pm.Normal("shift", 2, 1) * z, observed=y)
    marginal = marginalize(model, z)
    with pytensor.config.change_flags(mode=mode):
        idata = pm.sample(
            400,
            tune=100,
            chains=1,
            nuts_sampler=sampler,
            cores=1,
            model=marginal,
            random_seed=1,
            quiet=True,
        )

    grid = np.linspace(0, 4, 201)
    mass = stats.norm.pdf(grid, 2)[:, None] * [1, 1]
    for t, value in enumerate(y):
        mass = (mass @ P if t else mass) * stats.norm.pdf(value, grid[:, None] * [0, 1])
    mean = np.average(grid, weights=mass.sum(1))
    sd = np.average((grid - mean) ** 2, weights=mass.sum(1)) ** 0.5
    assert float(idata.posterior["shift"].mean()) == pytest.approx(mean, abs=0.25 * sd)
    assert float(idata.posterior["shift"].std()) == pytest.approx(sd, rel=0.2)
