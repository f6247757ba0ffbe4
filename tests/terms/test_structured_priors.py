"""Each sparse prior against SciPy's dense normal, with a covariance written out by hand."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats
from scipy.sparse.csgraph import connected_components

import distreg
from distreg.linalg.pattern import lay_out
from distreg.linalg.precision import SparsePrecision, lower_triangle
from distreg.priors.term import CONSTRAINT_SD


def assert_density(world, right, settings, covariance, atol=1e-6):
    """Compare at draws under each setting of the scales. Only a constant may be left over."""
    rng, gaps, formula = np.random.default_rng(0), [], f"y ~ {right}"
    for priors in settings:
        model = distreg.Model(formula, world.rows, priors=priors, structures=world.used(formula))
        joint = model.posterior.priors
        parts = [part for part in joint.parts if part.levels]
        values = [
            x for own in priors.values() for x in (own.values() if isinstance(own, dict) else [own])
        ]
        dense = covariance(parts[0].term, *values)
        draws = rng.standard_normal((3, len(dense))) @ np.linalg.cholesky(dense).T
        b = np.zeros((3, joint.size))
        b[:, : len(dense)] = draws
        ours = joint.log_density(joint.given(joint.start), b)[0]
        others = (
            joint.log_density(joint.given(joint.start), 0 * b)[0]
            - joint.given(joint.start).constant
        )
        normal = stats.multivariate_normal(
            cov=stats.Covariance.from_cholesky(np.linalg.cholesky(dense))
        )
        linear = sum(p.prior.precision(np.zeros((1, 0)))[2] for p in joint.parts if not p.levels)
        gaps.append(ours - others - linear / 2 - normal.logpdf(draws))
    assert np.ptp(gaps) < atol


def adjacency(world, labels):
    matrix = pd.DataFrame(0.0, labels, labels)
    for a, b in world.structures["W"].dropna().to_numpy():
        matrix.loc[a, b] = matrix.loc[b, a] = 1
    return matrix.to_numpy()


def by_part(world, term, function):
    """Join each connected part's covariance, scaled to a geometric mean variance of 1."""
    w = adjacency(world, list(term.levels))
    result, (count, parts) = np.eye(len(w)), connected_components(w)
    for part in range(count):
        if (own := parts == part).sum() > 1:
            block, constant = function(w[own][:, own])
            result[np.ix_(own, own)] = block / stats.gmean(np.diag(block)) + constant
    return result


def intrinsic(world, term):
    return by_part(world, term, lambda w: (np.linalg.pinv(np.diag(w.sum(1)) - w), CONSTRAINT_SD**2))


def test_icar(world):
    settings = [{"sd(car(region))": sd} for sd in (0.3, 2.0)]
    assert_density(
        world,
        "car(region, W, type='icar')",
        settings,
        lambda term, sd: sd**2 * intrinsic(world, term),
        1e-5,
    )


CAR = [
    {"sd(car(region))": sd, "rho(car(region))": rho}
    for sd, rho in [(0.3, 0.1), (2, 0.7), (1, 0.9999)]
]


def test_bym2(world):
    def covariance(term, sd, rho):
        spatial = np.kron(intrinsic(world, term), np.diag([rho, 0]))
        return sd**2 * (spatial + np.kron(np.eye(len(term.levels)), np.diag([0, 1 - rho])))

    assert_density(world, "car(region, W)", CAR, covariance, 1e-5)


def test_proper_car(world):
    def covariance(term, sd, rho):
        return sd**2 * by_part(
            world, term, lambda w: (np.linalg.inv(np.diag(w.sum(1)) - rho * w), 0)
        )

    assert_density(world, "car(region, W, type='proper')", CAR, covariance)


@pytest.mark.parametrize(("time", "rhos"), [("t", (-0.7, 0.2, 0.95)), ("u", (0.01, 0.6))])
def test_ar1(world, time, rhos):
    def covariance(term, sd, rho):
        times, series = term.nodes.times, term.nodes.series
        return sd**2 * rho ** np.abs(times - times[:, None]) * (series == series[:, None])

    settings = [{f"sd(ar1({time}))": 1 + rho, f"rho(ar1({time}))": rho} for rho in rhos]
    assert_density(world, f"ar1({time}, gr=arm)", settings, covariance)


def wiener(times, order):
    """The covariance of the levels, and any slopes, of a walk that starts from zero."""
    s, t = np.meshgrid(times - times[0], times - times[0], indexing="ij")
    m = np.minimum(s, t)
    if order == 1:
        return m
    blocks = [[m**2 * (3 * np.maximum(s, t) - m) / 6, m * (s - m / 2)], [m * (t - m / 2), m]]
    return np.transpose(blocks, (2, 0, 3, 1)).reshape(2 * len(times), -1)


def lines(times, order):
    return (
        np.column_stack([np.ones_like(times), times - times[0], 0 * times, 0 * times + 1])
        .reshape(-1, 2, 2)[:, :order, :order]
        .reshape(-1, order)
    )


@pytest.mark.parametrize("order", [1, 2])
def test_walks_by_group(world, order):
    def covariance(term, sd, *first):
        each = np.split(term.nodes.times, term.nodes.starts[1:-1])
        starts = (lines(t, order) * np.square(first) @ lines(t, order).T for t in each)
        return linalg.block_diag(
            *(sd**2 * wiener(t, order) + x for t, x in zip(each, starts, strict=True))
        )

    labels = ["sd(rw(u))", "sd(first level | rw(u))", "sd(first slope | rw(u))"][: 1 + order]
    settings = [dict(zip(labels, x, strict=False)) for x in [(0.5, 1, 2), (2, 0.3, 0.1)]]
    assert_density(world, f"rw(u, gr=arm, order={order})", settings, covariance)


@pytest.mark.parametrize("order", [1, 2])
def test_a_single_walk_is_centred(world, order):
    def covariance(term, sd):
        times = term.nodes.times
        line, means = lines(times, order), np.tile(np.eye(order), len(times)) / len(times)
        shifts = line @ np.linalg.inv(means @ line)
        centring = np.eye(len(line)) - shifts @ means
        slack = CONSTRAINT_SD * (np.ptp(times) / 6) ** (order - 0.5 - np.arange(order))
        return sd**2 * (centring @ wiener(times, order) @ centring.T + shifts * slack**2 @ shifts.T)

    settings = [{"sd(rw(t))": sd} for sd in (0.2, 3)]
    assert_density(world, f"rw(t, order={order})", settings, covariance, 1e-3)


@pytest.mark.parametrize("known", ["cov=A", "prec=K"])
def test_a_known_covariance(world, known):
    def covariance(term, first, second, cor):
        matrix = world.structures["A"].loc[list(term.levels), list(term.levels)]
        return np.kron(matrix, np.outer([first, second], [first, second]) * [[1, cor], [cor, 1]])

    labels = [f"{x} | gr(species))" for x in ("sd(Intercept", "sd(x", "cor(Intercept, x")]
    settings = [dict(zip(labels, x, strict=True)) for x in [(1, 0.5, 0.6), (0.2, 3, -0.4)]]
    assert_density(world, f"(1 + x | gr(species, {known}))", settings, covariance)


def test_linked_effects(world):
    def covariance(term, first, cor, second):
        matrix = world.structures["A"].loc[list(term.levels), list(term.levels)]
        return np.kron(np.outer([first, second], [first, second]) * [[1, cor], [cor, 1]], matrix)

    sd, cor = "sd(Intercept | gr(species))", "cor(mu:Intercept, sigma:Intercept | gr(species))"
    settings = [
        {"mu": {sd: a, cor: r}, "sigma": {sd: b}} for a, r, b in [(1, 0.6, 0.5), (3, -0.8, 0.2)]
    ]
    term = "(1 | p | gr(species, cov=A))"
    assert_density(world, f"{term}, sigma ~ {term}", settings, covariance)


def test_random_curves(world):
    def covariance(term, bends, level, line):
        return np.diag(np.tile([level, line, bends, bends, bends], len(term.levels)) ** 2)

    labels = "sd(s(x, g))", "sd(level | s(x, g))", "sd(line | s(x, g))"
    settings = [dict(zip(labels, x, strict=True)) for x in [(1.0, 2.0, 3.0), (0.5, 0.1, 0.2)]]
    assert_density(world, "s(x, g, bs='fs', k=5)", settings, covariance)


def test_a_process_at_its_places_is_exact_where_it_is_markov(world):
    def covariance(term, sd, length):
        return sd**2 * np.exp(-np.abs(term.places - term.places.T) / length)

    settings = [{"sd(gp(u))": sd, "lengthscale(gp(u))": x} for sd, x in [(2, 0.05), (3, 0.4)]]
    assert_density(world, "gp(u, cov='exponential')", settings, covariance, 1e-4)


def test_student_effects_are_a_t_once_their_weights_are_integrated_out(world):
    priors = {"sd(Intercept | gr(g))": 0.7, "df(Intercept | gr(g))": 3.0}
    joint = distreg.Model(
        "y ~ (1 | gr(g, dist='student'))", world.rows, priors=priors
    ).posterior.priors
    t = np.zeros((4000, 12))
    t[:, 0], b, found = np.linspace(-25, 6, len(t)), np.zeros((1, joint.size)), []
    for b[0, 0] in (0.0, 1.0, 5.0):
        found.append(special.logsumexp(joint.log_density(joint.given(t), b)[0]))
    assert np.ptp(found - stats.t(3, scale=0.7).logpdf([0, 1, 5])) < 1e-6


def test_the_pymc_model_has_the_same_density(world, right):
    formula = f"y ~ {right}"
    model = distreg.Model(formula, world.rows, structures=world.used(formula))
    joint, rng = model.posterior.priors, np.random.default_rng(0)
    for part in (part for part in joint.parts if hasattr(part.prior, "log_density")):
        prior, gaps = part.prior, []
        b, hypers = (
            pytensor.tensor.tensor(dtype="float64", shape=(n,))
            for n in (prior.size, len(prior.hypers))
        )
        density = pytensor.function([b, hypers], prior.log_density(b, hypers), mode="FAST_COMPILE")
        for _ in range(3):
            values = joint.hypers.evaluate(joint.start + rng.normal(0, 0.5, joint.start.shape))[0]
            own, x = values[:, part.hypers], rng.normal(size=prior.size)
            if prior.constraints:
                x -= prior.constraints.means @ x @ prior.constraints.shifts
            diagonal, entries, log_determinant = prior.precision(own)
            square = diagonal[0] @ x**2 + 2 * entries[0] @ x[prior.pairs].prod(axis=0)
            gaps.append(density(x, own[0]) / ((log_determinant[0] - square) / 2))
        assert_allclose(gaps, 1, rtol=1e-6)


def test_the_factor_with_constraints_is_that_of_the_dense_precision(world, points_near):
    formula = "y ~ x + car(region, W) + rw(t, order=2) + (1 | mm(g, h))"
    model = distreg.Model(formula, world.rows, structures=world.used(formula))
    surrogate, joint = model.posterior.located.surrogate, model.posterior.priors
    prior, identity = joint.given(points_near(model, 1)[1]), np.eye(joint.size)
    information = surrogate.system.multiply(surrogate.information, identity)
    dense = prior.times_precision(identity) + information
    factor = surrogate.conditional(prior).factor
    root = factor.unwhiten_many(identity[None])[0]
    assert_allclose(root @ root.T, np.linalg.inv(dense), atol=1e-6)
    assert_allclose(factor.solve_each(identity), root @ root.T, atol=1e-9)
    assert_allclose(2 * factor.log_determinant, np.linalg.slogdet(dense)[1], atol=1e-5)
    last = factor.dense_root()
    assert_allclose(last @ last.T, (root @ root.T)[-len(last) :, -len(last) :], atol=1e-9)


def grid_precision(side):
    line = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, "csr")


def test_variances_solves_and_the_determinant_of_a_sparse_precision():
    matrix = grid_precision(25)
    pairs, entries = lower_triangle(matrix)
    root = SparsePrecision(625, pairs).factor(matrix.diagonal(), entries)
    inverse = np.linalg.inv(matrix.toarray())
    assert_allclose(root.variances(), np.diag(inverse))
    assert_allclose(root.solve(np.eye(625)), inverse, atol=1e-12)
    assert root.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])


def test_a_lattice_is_ordered_by_minimum_degree():
    pairs, _ = lower_triangle(grid_precision(100))
    assert len(lay_out(pairs, 10_000, 0, 10**7).rows) < 230_000  # a band would take 680,000
