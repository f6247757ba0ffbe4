"""The sampler's short cuts are exact, even under a poor surrogate, and are taken where they pay."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg import Prior
from distreg.inference.approximation.nested import approximate
from distreg.inference.mcmc import engine
from distreg.inference.mcmc.sampler import Sampler
from distreg.inference.mcmc.termwise import terms_to_step_alone
from distreg.linalg.symmetric import Symmetric

CHAINS, SWEEPS, SIGMA, INTERCEPT_SD = 40, 400, 0.8, 2.0
PRIORS = {
    "Intercept": Prior("Normal", mu=0, sigma=INTERCEPT_SD),
    "sd(Intercept | g)": Prior("HalfNormal", sigma=1),
    "sd(Intercept | h)": Prior("HalfNormal", sigma=1),
    "sigma": {"Intercept": np.log(SIGMA)},
}


@pytest.fixture(scope="module")
def crossed(make_rows):
    """An unbalanced crossed model, and the exact cdf of each log sd, from dense normals."""
    rows, logs = make_rows(40), np.linspace(-9, 1.6, 107)
    same = [np.equal.outer(*[rows[g].to_numpy()] * 2) for g in "gh"]
    noise, sds = SIGMA**2 * np.eye(len(rows)) + INTERCEPT_SD**2, np.exp(logs)
    covariances = noise + sum(
        np.multiply.outer(sd**2, x)
        for sd, x in zip(np.meshgrid(sds, sds, indexing="ij"), same, strict=True)
    )
    y, prior = rows.y.to_numpy(), stats.halfnorm.logpdf(sds) + logs
    fit = np.linalg.solve(covariances, y) @ y + np.linalg.slogdet(covariances)[1]
    mass = np.exp(prior[:, None] + prior - (fit - fit.min()) / 2)
    margins = [mass.sum(axis=axis) / mass.sum() for axis in (1, 0)]
    cdfs = [lambda t, p=p: np.interp(t, logs, p.cumsum() - p / 2) for p in margins]
    return distreg.Model("y ~ (1 | g) + (1 | h)", rows, priors=PRIORS).posterior, cdfs


@pytest.mark.parametrize("short_cut", ["transitions", "terms"])
@np.errstate(all="ignore")
def test_the_scales_follow_their_exact_marginal(crossed, assert_follows, short_cut):
    (posterior, cdfs), rng = crossed, np.random.default_rng(0)
    found = approximate(posterior, rng)
    # Under this the sds are much less certain, so a wrong ratio would show.
    weak = Symmetric(*(0.6 * x for x in found.surrogate.information))
    sampler = Sampler(
        found._replace(surrogate=found.surrogate._replace(information=weak)), CHAINS, rng
    )
    grouped = [part for part in posterior.parts if part.levels]
    if short_cut == "terms":
        sampler.step_scales_by_term(grouped)
        assert sampler.small_steps == 2 and not sampler._joint.proposals
    else:
        sampler.try_transitions()
        sampler._joint.cycle = SWEEPS  # and so nothing else
    t = np.array([(sampler.sweep(), sampler.chains.t.copy())[1] for _ in range(SWEEPS)])[50:]
    for part, cdf in zip(sorted(grouped, key=lambda part: part.term.name), cdfs, strict=True):
        assert_follows(t[:, :, posterior.priors.coordinates(part)[0]].T, cdf)


def sampler_of(monkeypatch, trusted, *model, **options):
    """Return a fit, and its sampler's chains, cycle and small steps as warm-up left them."""
    seen, warm_up = [], engine.warm_up

    def watched(*arguments):
        sampler = warm_up(*arguments)
        seen.extend([len(sampler.chains.b), sampler._joint.cycle, sampler.small_steps])
        return sampler

    monkeypatch.setattr(engine, "warm_up", watched)
    return trusted(*model, method="mcmc", **options), *seen


def test_many_rows_are_mostly_sampled_by_transitions(monkeypatch, trusted, assert_follows):
    y = np.zeros(2000)
    y[:9] = 1
    priors = {"Intercept": Prior("Flat")}
    rows = pd.DataFrame({"y": y, "e": np.linspace(0.5, 1.5, len(y))})
    model = "y ~ offset(log(e))", rows, "poisson"
    fit, chains, cycle, _ = sampler_of(monkeypatch, trusted, *model, priors=priors)
    assert chains > 4 and cycle > 2
    rate = np.exp(fit.draws.values["mu_coef"][:, :, 0])
    assert_follows(rate, stats.gamma(y.sum(), scale=1 / rows.e.sum()).cdf)


def test_a_shrinkage_prior_gets_the_full_warm_up(monkeypatch, rough, make_rows):
    model = "y ~ horseshoe(x + z + w)", make_rows(60)
    assert sampler_of(monkeypatch, rough, *model, draws=100)[1:] == (4, 1, 0)


def test_only_densely_crossed_terms_with_many_scales_are_stepped_alone():
    rng, (g, h) = np.random.default_rng(0), np.indices((40, 30)).reshape(2, -1)
    rows = pd.DataFrame(rng.normal(size=(len(g), 3)), columns=list("yab")).assign(
        g=g, h=h, k=g // 4
    )
    counts = [
        len(terms_to_step_alone(distreg.Model(f"y ~ a + b + {terms}", rows).posterior, 4))
        for terms in ("(a * b | g) + (a * b | h)", "(1 | g) + (1 | h)", "(a * b | g) + (a * b | k)")
    ]
    assert counts == [2, 0, 0]
