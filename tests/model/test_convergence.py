"""R-hat and effective sample sizes against ArviZ."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from distreg.draws.convergence import convergence


@pytest.mark.parametrize("shape", [(4, 1000), (2, 301), (1, 500), (3, 50)], ids=str)
def test_the_figures_are_those_of_arviz(shape):
    noise = np.random.default_rng(0).normal(size=shape)
    chain = np.arange(shape[0])[:, None]
    series = [lfilter([1], [1, -rho], noise) for rho in (0, 0.5, 0.9, -0.3)]
    series += [noise + 0.3 * chain, noise * (1 + chain), np.exp(3 * series[1]), series[1].round(1)]
    bulk, tail, r_hat = convergence(np.stack(series, axis=2))
    assert_allclose(bulk, [az.ess(x, method="bulk") for x in series], rtol=0.02)
    # Splitting an odd chain drops its middle draw, which ArviZ still counts in its quantiles.
    kept = [np.delete(x, [shape[1] // 2] * (shape[1] % 2), axis=1) for x in series]
    assert_allclose(tail, [az.ess(x, method="tail", prob=(0.05, 0.95)) for x in kept], rtol=0.05)
    if shape[0] > 1:  # ArviZ refuses a single chain
        assert_allclose(r_hat, [az.rhat(x) for x in series], rtol=1e-3)


def test_a_single_chain_that_drifts_has_a_high_r_hat():
    drifting = np.random.default_rng(0).normal(size=400) + np.linspace(0, 3, 400)
    assert convergence(drifting[None, :, None]).r_hat > 1.1


def test_chains_stuck_apart_are_not_taken_for_a_fixed_quantity():
    bulk, _, r_hat = convergence(np.arange(4.0)[:, None, None] * np.ones((4, 100, 1)))
    assert r_hat > 2
    assert bulk < 10


def test_fixed_quantities_and_very_short_chains_get_nan():
    draws = np.random.default_rng(0).normal(size=(4, 100, 130))
    draws[:, :, 70] = 3
    assert np.flatnonzero(np.isnan(convergence(draws)).any(axis=0)).tolist() == [70]
    assert np.isnan(convergence(draws[:, :3])).all()
