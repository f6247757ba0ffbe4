"""The moves of shrinkage terms leave the posterior as it is: the gaussian sweep, and the others."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg.inference.approximation.surrogate import fit_surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.mcmc.local_scales import LocalScales
from distreg.inference.mcmc.regression import Regression

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DataWarning")


def _rows(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = 3 * x[:, 0] - 2 * x[:, 1] + rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _of(*model, **options):
    return Regression.of(distreg.Model(*model, **options).posterior, np.random.default_rng(0))


def test_the_sweep_is_only_for_wide_least_squares():
    rows = _rows(12, 14).assign(g=np.arange(12) % 4)
    term = f"horseshoe({' + '.join(rows.columns[:14])})"
    assert _of(f"y ~ {term}", rows)
    assert not _of("y ~ horseshoe(x0 + x1)", rows)
    assert not _of(f"y ~ {term}", rows, "student")
    assert not _of(f"y ~ {term}, sigma ~ g", rows)
    assert not _of(f"y ~ {term} + (1 | g)", rows)
    assert not _of(f"y | trunc(lb=-100) ~ {term}", rows)


@pytest.mark.parametrize("term", ["horseshoe(.)", "r2d2(., positive_probs=0.8)", "spike_slab(.)"])
def test_a_pass_over_some_columns_keeps_a_sample_of_the_posterior(term):
    """Chains from the sweep are a sample of the posterior, and must be one after other moves."""
    posterior, rng = distreg.Model(f"y ~ {term}", _rows(8, 8)).posterior, np.random.default_rng(1)
    priors, count = posterior.priors, 1500
    chains = Chains.at(posterior, priors.centre.repeat(count, 0), priors.start.repeat(count, 0))
    sweep, move = Regression.of(posterior, rng), LocalScales(posterior, priors.parts[1], rng)
    with np.errstate(all="ignore"):
        for done in range(40):
            sweep(chains, 0.3 * (done < 15))
        before = np.hstack([chains.b, chains.t])
        joint = fit_surrogate(posterior, chains.b[:20], priors.start)
        surrogate = joint.given_others(posterior.system((0,)), chains.b)
        move(chains, surrogate, 0.5)
        move._share = 0.5
        for _ in range(30):
            move(chains, surrogate, 0.0)
    after = np.hstack([chains.b, chains.t])
    assert (before != after).mean() > 0.8
    assert stats.ks_2samp(before, after).pvalue.min() > 1e-4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")  # NUTS diverges now and then.
@pytest.mark.parametrize("formula", ["y ~ horseshoe(.)", "y ~ x0 + r2d2(., positive_probs=0.7)"])
def test_the_sweep_agrees_with_nuts(assert_agree, formula):
    model = distreg.Model(formula, _rows(12, 12))
    assert Regression.of(model.posterior, np.random.default_rng(0))
    assert_agree(*(model.fit(method=x, seed=1, progress=False) for x in ("mcmc", "nuts")))


@pytest.mark.slow
def test_weights_offsets_and_two_terms_agree_with_the_usual_sweep(assert_agree, monkeypatch):
    # Were the weights to add up to more than the rows, an exact fit would send sigma to zero.
    rows = _rows(12, 12).assign(w=0.4 + np.arange(12) % 2, o=np.linspace(-0.3, 0.5, 12))
    first, second = " + ".join(rows.columns[:6]), " + ".join(rows.columns[6:12])
    mean = f"horseshoe({first}) + r2d2({second}) + offset(o)"
    formula = f"y | weights(w, type='frequency') ~ {mean}, sigma ~ offset(o)"
    priors = {"sigma": {"Intercept": distreg.Prior("StudentT", nu=5, mu=0, sigma=0.4)}}
    quick, usual = (distreg.Model(formula, rows, priors=priors) for _ in range(2))
    assert Regression.of(quick.posterior, np.random.default_rng(0))

    def of(posterior, rng, original=Regression.of):
        return None if posterior is usual.posterior else original(posterior, rng)

    monkeypatch.setattr(Regression, "of", of)
    assert_agree(*(x.fit(seed=1, progress=False) for x in (quick, usual)))
