"""Sparse solves and degrees of freedom against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distreg
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.linalg.cholesky import factorise
from distreg.model import system


@pytest.fixture(scope="module")
def data(make_rows):
    rng = np.random.default_rng(1)
    crossed = {"a": rng.integers(0, 90, 900), "b": rng.integers(0, 70, 900)}
    # Each pupil meets teachers who are neighbours, though their labels do not show it.
    pupil = np.arange(900) // 3
    teacher = rng.permutation(205)[pupil * 2 // 3 + rng.integers(5, size=900)]
    return make_rows(900).assign(**crossed, pupil=pupil, teacher=teacher)


@pytest.mark.parametrize(
    "right",
    [
        "x + s(z)",
        "x + (1 | g)",
        "0 + (1 | g), sigma ~ 0",
        "x + (1 | g/h)",
        "x + (1 | a) + (1 | b)",
        "(1 | a) + (1 + x | b) + (1 | f)",
        "s(x) + (1 | g), sigma ~ z + (1 | g) + (1 | h)",
        "(1 + x + z | g) + (w || h)",
        "x + (1 | pupil) + (1 + z | teacher) + (1 | f)",
    ],
)
def test_the_factor_is_the_dense_one(data, points_near, right):
    model = distreg.Model(f"y ~ {right}", data)
    posterior, (b, t) = model.posterior, points_near(model)
    surrogate = fit_surrogate(posterior, b, t[:1])
    layout, prior, rng = surrogate.system, posterior.priors.given(t), np.random.default_rng(0)
    units = np.eye(posterior.size)
    information = np.concatenate([layout.multiply(surrogate.information, e[None]) for e in units])
    precision = np.stack([prior.times_precision(np.tile(e, (3, 1))) for e in units], 1)
    order = np.arange(posterior.size)
    order[: layout.sparse_size] = order[layout.pattern.order]
    root = np.linalg.cholesky((information + precision)[:, order][:, :, order])

    conditional, x = surrogate.conditional(prior), rng.normal(size=b.shape)
    factor = conditional.factor
    assert_allclose(factor.log_determinant, np.linalg.slogdet(root)[1])
    assert_allclose(np.matvec(root, factor.forward_solve(x)), x[:, order], atol=1e-8)
    assert_allclose(np.matvec(root.mT, factor.unwhiten(x)[:, order]), x, atol=1e-8)
    many = factor.unwhiten_many(np.stack([x, 2 * x], axis=2))
    assert_allclose(many[:, :, 1], 2 * factor.unwhiten(x), atol=1e-8)
    assert_allclose(surrogate.whiten(prior, conditional, conditional.at(x)), x, atol=1e-8)
    # The surrogate posterior is flat at its centre.
    pull = posterior.priors.log_density(prior, conditional.centre)[1]
    assert_allclose(surrogate.slope(conditional.centre) + pull, 0, atol=1e-7)


def test_nested_groups_fill_nothing_in_and_crossed_ones_fill_a_tail(data):
    nested = distreg.Model("y ~ (1 | g/h)", data).posterior.system((0,))
    assert len(nested.pattern.rows) == 10 + 2 * 60
    crossed = distreg.Model("y ~ (1 | a) + (1 | b)", data).posterior.system((0,))
    assert crossed.sparse_size - crossed.pattern.head >= 64


@pytest.mark.parametrize("hub", ["", " + (1 | f)"])
def test_levels_that_meet_only_their_neighbours_fill_little_in(make_rows, hub):
    rng, pupil = np.random.default_rng(0), np.arange(30_000) // 6
    teacher = rng.permutation(1010)[pupil // 5 + rng.integers(10, size=30_000)]
    data = make_rows(30_000).assign(pupil=pupil, teacher=teacher)
    model = distreg.Model(f"y ~ (1 | pupil) + (1 | teacher){hub}", data)
    assert len(model.posterior.system((0,)).pattern.rows) < 2.5 * len(data)


@pytest.mark.parametrize("right", ["x", "(1 | g)", "(1 | a) + (1 | b)"])
def test_an_indefinite_matrix_spoils_its_own_chain_only(data, points_near, right):
    model = distreg.Model(f"y ~ {right}", data)
    layout, (b, _) = model.posterior.system((0,)), points_near(model, 2)
    matrix = model.posterior.expand(layout, b, average=False).information(1.0)
    matrix.groups[:, layout.pattern.starts[:-1]] += 1
    (matrix.groups if layout.sparse_size else matrix.dense[:, -1])[0, -1] = -1
    with np.errstate(all="ignore"):
        assert np.isnan(factorise(layout, matrix).log_determinant).tolist() == [True, False]


def test_too_dense_a_crossing_is_refused_by_name(trusted, data, monkeypatch):
    monkeypatch.setattr(system, "MAX_FACTOR_ENTRIES", 1000)
    with pytest.raises(distreg.InferenceError, match=r"\(1 \| a\), \(1 \| b\) are crossed"):
        trusted("y ~ (1 | a) + (1 | b)", data)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_edf_is_the_trace_of_the_hat_matrix(rough, make_rows, method):
    scales = {"sd(s(x))": 0.7, "sd(Intercept | g)": 0.2, "sd(z | g)": 0.1}
    priors = scales | {"cor(Intercept, z | g)": 0.5, "sigma": 0.6}
    data = make_rows(100)
    fit = rough("y ~ f + s(x) + (1 + z | g)", data, priors=priors, method=method, draws=20)
    x = fit.model.design().to_numpy(float)
    slope = 1 / (2.5 * data.y.std(ddof=0)) ** 2
    penalty = fit.model.structure.predictors["mu"].terms[1].smooth.penalties[0]
    precision = np.zeros((32, 32))
    precision[:3, :3] = slope * x[:, :3].T @ x[:, :3] / 100
    precision[3:12, 3:12] = np.diag(np.where(penalty, penalty / 0.7**2, slope))
    precision[12:, 12:] = np.kron(np.eye(10), np.linalg.inv([[0.04, 0.01], [0.01, 0.01]]))
    shares = np.diag(np.linalg.solve(x.T @ x / 0.36 + precision, x.T @ x / 0.36))
    assert_allclose(fit.edf()["mu"], np.add.reduceat(shares, [0, 3, 12]), atol=0.01)
