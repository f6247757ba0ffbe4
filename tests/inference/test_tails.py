"""The move along a long tail is exact, and is made only where there is such a tail."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg
from distreg import Prior
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.inference.mcmc import sampler, tails
from distreg.inference.mcmc.chains import Chains

# Zeros are only a little in excess, so the likelihood levels off as their inflation vanishes.
COUNTS = pd.DataFrame({"y": np.repeat([0, 1, 2, 3, 4], [64, 44, 28, 10, 4])})
PRIORS = {name: {"Intercept": Prior("Normal", mu=0, sigma=3)} for name in ("mu", "zi")}


def by_quadrature(count, rng):
    """Return independent draws of log mu and logit zi, from a fine grid and SciPy's densities."""
    mu, zi = np.meshgrid(np.linspace(-0.6, 1, 400), np.linspace(-16, 1, 1700))
    share = special.expit(zi)
    log_density = stats.norm.logpdf(mu, 0, 3) + stats.norm.logpdf(zi, 0, 3)
    for y, rows in COUNTS.y.value_counts().items():
        mass = share * (y == 0) + (1 - share) * stats.poisson.pmf(y, np.exp(mu))
        log_density += rows * np.log(mass)
    cells = rng.choice(mu.size, count, p=special.softmax(log_density).ravel())
    return np.column_stack([mu.flat[cells], zi.flat[cells]])


def assert_alike(found, exact, distance):
    for own, other in zip(found.T, exact.T, strict=True):
        assert stats.ks_2samp(own, other).statistic < distance


@pytest.fixture
def found(monkeypatch):
    """List the tails of each search."""
    each, find = [], sampler.find_tails
    monkeypatch.setattr(sampler, "find_tails", lambda *x: each.append(find(*x)) or each[-1])
    return each


@pytest.mark.parametrize("poor", [False, True])
def test_it_keeps_the_posterior_even_with_a_poor_profile(poor):
    rng, count = np.random.default_rng(0), 20_000
    posterior = distreg.Model("y ~ 1", COUNTS, "zero_inflated_poisson", priors=PRIORS).posterior
    start, none = by_quadrature(count, rng), np.zeros((count, 0))
    names = "mu_coef", "zi_coef"
    b = posterior.priors.internal({name: start[:, [j]] for j, name in enumerate(names)})
    surrogate = fit_surrogate(posterior, b[:200], none[:1])
    tail, *_ = tails.find_tails(surrogate, b[:200], none[:200], rng)
    if poor:
        v = tail._direction
        wiggles = np.outer(np.sin(tails._GRID), [-v[1], v[0]])
        tail = tails.Tail(v, tail._profile + wiggles, -np.abs(tails._GRID - 1) / 2)
    chains = Chains.at(posterior, b.copy(), none)
    conditional = surrogate.conditional(chains.prior)
    z = surrogate.whiten(chains.prior, conditional, chains.b)
    for _ in range(10):
        z, _ = tail.move(posterior, chains, conditional, z, rng)
    assert (chains.b != b).any(axis=1).mean() > 0.9
    values = posterior.priors.report(chains.b, none)
    assert_alike(np.hstack([values[name] for name in names]), by_quadrature(count, rng), 0.02)


def test_a_default_fit_reaches_far_into_the_tail(trusted, found):
    fit = trusted("y ~ 1", COUNTS, "zero_inflated_poisson", priors=PRIORS)
    assert found[-1]
    draws = np.column_stack([fit.draws.values[name].ravel() for name in ("mu_coef", "zi_coef")])
    exact = by_quadrature(50_000, np.random.default_rng(0))
    assert_alike(draws, exact, 0.04)
    assert (draws[:, 1] < np.quantile(exact[:, 1], 0.02)).mean() == pytest.approx(0.02, abs=0.01)


def test_a_posterior_without_a_long_tail_gets_no_such_move(trusted, make_rows, found):
    trusted("y ~ x + z, sigma ~ w", make_rows(300))
    assert not any(found)
