import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import distreg
from distreg.families import Response


def problem(k, lags, n=6, seed=0):
    """One series in shuffled order, with a missing step and every predictor varying by row."""
    rng = np.random.default_rng(seed)
    family = distreg.hmm("gaussian", k, lags=lags)
    y = rng.normal(size=n)
    y[n // 2 :][: n > 2] = np.nan
    eta = [rng.normal(size=(1, n)) / 2 for _ in family.parameters]
    return family, Response(y, time=rng.permutation(n).astype(float)), eta


def enumerated(family, response, eta):
    """Return every path, in order of time, and its log probability with the data."""
    k, lags = len(family.components), family.distribution.lags
    named, rows = dict(zip(family.parameters, eta, strict=True)), np.argsort(response.time)
    paths = np.array(list(itertools.product(range(1, k + 1), repeat=len(rows))))
    logs = np.zeros(len(paths))
    for at, path in enumerate(paths):
        for t, (row, state) in enumerate(zip(rows, path, strict=True)):
            if t < lags:
                logs[at] -= np.log(k)
            else:
                stem = "transition" + "_".join(map(str, path[t - lags : t]))
                odds = [
                    0.0 if j == path[t - 1] else named[f"{stem}_{j}"][0, row]
                    for j in range(1, k + 1)
                ]
                logs[at] += special.log_softmax(odds)[state - 1]
            if not np.isnan(response.y[row]):
                mu, sigma = named[f"mu{state}"][0, row], np.exp(named[f"sigma{state}"][0, row])
                logs[at] += stats.norm.logpdf(response.y[row], mu, sigma)
    return paths, logs


@pytest.mark.parametrize(
    ("k", "lags", "n"), [(2, 1, 6), (3, 1, 4), (2, 2, 6), (3, 2, 4), (2, 3, 6)]
)
def test_everything_equals_enumeration(k, lags, n):
    family, response, eta = problem(k, lags, n)
    paths, logs = enumerated(family, response, eta)
    shares, steps, rows = special.softmax(logs), family.kernel(response), np.argsort(response.time)
    assert steps.log_density(eta).sum() == pytest.approx(special.logsumexp(logs))
    smoothed = np.stack([shares @ (paths == j + 1) for j in range(k)], axis=1)
    np.testing.assert_allclose(family.memberships(eta, response)[0, rows], smoothed)
    np.testing.assert_array_equal(steps.likeliest(eta)[rows] + 1, paths[logs.argmax()])
    first = shares.reshape(k**lags, -1).sum(axis=1)
    np.testing.assert_allclose(steps.first_states(eta)[0, 0], first)


def test_first_states_of_a_sequence_shorter_than_the_lags():
    family, response, eta = problem(2, 3, n=2)
    shares = special.softmax(enumerated(family, response, eta)[1])
    np.testing.assert_allclose(
        family.kernel(response).first_states(eta)[0, 0], np.repeat(shares, 2) / 2
    )


@pytest.mark.parametrize("lags", [1, 2])
def test_sequences_are_independent(lags):
    (family, first, eta), (_, second, more) = problem(2, lags), problem(2, lags, n=5, seed=1)
    y, time = np.append(first.y, second.y), np.append(first.time, second.time)
    both = family.kernel(Response(y, time=time, sequence=np.repeat([1, 0], [6, 5])))
    joined = [np.hstack(pair) for pair in zip(eta, more, strict=True)]
    apart = family.kernel(first), family.kernel(second)
    for method in ("log_density", "likeliest"):
        expected = np.hstack([getattr(apart[0], method)(eta), getattr(apart[1], method)(more)])
        np.testing.assert_allclose(getattr(both, method)(joined), expected)


@pytest.mark.parametrize(("k", "lags"), [(2, 1), (3, 2)])
def test_gradient_matches_differences_and_the_pymc_form(k, lags):
    family, response, eta = problem(k, lags)
    steps = family.kernel(response)
    density, scores = steps.gradient(eta, tuple(range(len(eta))))
    for i, row in itertools.product(range(len(eta)), range(6)):
        step = 1e-5 * (np.arange(6) == row)
        ends = [
            steps.log_density([*eta[:i], eta[i] + s, *eta[i + 1 :]]).sum() for s in (step, -step)
        ]
        assert scores[i][0, row] == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=1e-7)
    inputs = [pt.dvector() for _ in eta]
    logs = family.log_likelihood(inputs, response)
    outputs = pytensor.function(inputs, [logs, *pt.grad(logs.sum(), inputs)], mode="FAST_COMPILE")
    np.testing.assert_allclose(outputs(*np.vstack(eta)), np.vstack([density, *scores]), atol=1e-10)


def test_finite_at_100_000_steps():
    y = np.random.default_rng(0).normal(0, 30, 100_000)
    eta = [np.full((1, 1), x) for x in (-1.0, 0.0, 1.0, 0.0, -2.0, -2.0)]
    density, scores = distreg.hmm("gaussian", 2).kernel(Response(y)).gradient(eta, tuple(range(6)))
    assert np.isfinite([density, *scores]).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((1,), "from 2 to 12"),
        ((2, 4), "from 1 to 3"),
        ((6, 3), "limit is 100"),
        ((2, 1, 3), "column"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(distreg.OptionError, match=words):
        distreg.hmm("gaussian", *arguments)
