"""Posteriors under the shrinkage priors."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg

KINDS = ["horseshoe", "r2d2", "spike_slab"]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 120
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    frame["d"] += frame.a
    x, g, signal = rng.uniform(0, 6, n), np.arange(n) % 10, 0.5 * frame.a - 0.2 * frame.b
    return frame.assign(
        x=x,
        g=g,
        y=rng.normal(signal),
        event=rng.random(n) < special.expit(2 * signal),
        spread=rng.normal(0, np.exp(0.6 * signal)),
        rich=rng.normal(signal + np.sin(x) + rng.normal(size=10)[g]),
    )


def test_inclusion_equals_enumeration(trusted):
    rng, n, chance = np.random.default_rng(3), 40, 3 / 8
    x = rng.normal(size=(n, 8))
    x[:, 1] += 2 * x[:, 0]
    y = rng.normal(x[:, :5] @ [0.8, 0, 0.5, -0.35, 0.2])
    frame = pd.DataFrame(x * np.geomspace(0.01, 100, 8), columns=list("abcdefgh")).assign(y=y)
    inclusion = trusted("y ~ spike_slab(., expected=3)", frame).inclusion()

    z, models = stats.zscore(x), np.array(list(itertools.product([0, 1], repeat=8)))
    log_sigma, evidence = np.log(y.std()) + np.linspace(-2, 1, 200), []
    for model in models:
        sd = np.where(model, y.std(), 0.05 * y.std() / np.sqrt(n))
        values, vectors = np.linalg.eigh((z * sd**2) @ z.T + (2.5 * y.std()) ** 2)
        spread = np.sqrt(values + np.exp(2 * log_sigma)[:, None])
        density = stats.norm.logpdf((y - y.mean()) @ vectors, 0, spread).sum(axis=1)
        density += stats.norm.logpdf(log_sigma, np.log(y.std()), 2.5)
        evidence.append(special.logsumexp(density) + stats.bernoulli.logpmf(model, chance).sum())
    exact = special.softmax(evidence) @ models
    assert ((exact > 0.15) & (exact < 0.85)).sum() >= 2
    assert list(inclusion.index) == list("abcdefgh")
    assert inclusion.to_numpy() == pytest.approx(exact, abs=0.03)


def test_results_by_column(data, rough):
    formula = "y ~ spike_slab(a + b) + r2d2(c + d), sigma ~ spike_slab(c)"
    result = rough(formula, data, method="mcmc", draws=50, chains=1)
    both = result.inclusion()
    assert list(both.index) == [("mu", "a"), ("mu", "b"), ("sigma", "c")]
    pd.testing.assert_series_equal(result.inclusion("sigma"), both["sigma"])
    shares = result.r2_shares(prob=0.5)
    assert list(shares.index) == ["c", "d"]
    assert shares.estimate.sum() == pytest.approx(1)
    assert shares.upper["c"] == pytest.approx(1 - shares.lower["d"])
    with pytest.raises(distreg.OptionError, match=r"r2d2\(\) term.*sigma has none"):
        result.r2_shares("sigma")
    with pytest.raises(distreg.OptionError, match="Did you mean 'sigma'"):
        result.inclusion("sigm")
    with pytest.raises(distreg.OptionError, match=r"spike_slab\(\) term.*the model has none"):
        rough("y ~ a", data).inclusion()


@pytest.mark.parametrize("kind", KINDS)
def test_the_units_of_a_column_change_nothing(data, log_posterior, kind):
    formula, scaled = f"y ~ {kind}(a + b + c)", data.assign(a=1000 * data.a + 5000)
    first, second = (distreg.Model(formula, frame) for frame in (data, scaled))
    rng = np.random.default_rng(1)
    b = rng.normal(size=(5, first.posterior.size))
    t = rng.normal(size=(5, len(first.posterior.priors.hypers.free)))

    def evaluate(model, frame):
        shown = model.posterior.priors.report(b, model.posterior.priors.given(t).hypers)
        mean = shown["mu_coef"] + shown[f"mu_{kind}"] @ frame[["a", "b", "c"]].to_numpy().T
        return np.column_stack([log_posterior(model, b, t), mean])

    assert evaluate(second, scaled) == pytest.approx(evaluate(first, data))


@slow
def test_a_column_times_1000_gives_the_same_predictions(data, trusted):
    first, second = (
        trusted("y ~ horseshoe(a + b + c)", frame, draws=600).predict()
        for frame in (data, data.assign(a=1000 * data.a))
    )
    assert ((first.estimate - second.estimate).abs() < 0.2 * first.sd).all()


SETTINGS = {
    "gaussian": ("y ~ {}", "gaussian"),
    "bernoulli": ("event ~ {}", "bernoulli"),
    "in_sigma": ("spread ~ 1, sigma ~ {}", "gaussian"),
    "smooth_and_groups": ("rich ~ s(x, k=6) + (1 | g) + {}, sigma ~ x", "gaussian"),
}


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        pytest.param(*case, marks=[] if case == ("r2d2", "gaussian") else slow)
        for case in itertools.product(KINDS, SETTINGS)
    ],
)
def test_mcmc_and_nuts_agree(data, trusted, assert_agree, kind, setting):
    formula, family = SETTINGS[setting]
    options = ", positive_probs=[0.8, 0.5, 0.3, 0.5]" * (kind == "r2d2")
    formula = formula.format(f"{kind}(a + b + c + d{options})")
    blocked = trusted(formula, data, family, method="mcmc")
    # NUTS crosses between spike and slab so seldom that a default run can fall short.
    longer = {"draws": 6000} if kind == "spike_slab" else {}
    nuts = trusted(formula, data, family, method="nuts", **longer)
    assert (blocked.method, nuts.method) == ("mcmc", "nuts")
    assert_agree(blocked, nuts)


@slow
def test_certain_signs_hold_against_the_data(data, trusted):
    result = trusted("y ~ r2d2(a + b + c, positive_probs=[1, 1, 0])", data)
    b = result.draws.values["mu_r2d2"]
    assert result.method == "nuts"
    assert (b[..., :2] > 0).all() and (b[..., 2] < 0).all()
    assert np.isfinite(result.summary().to_numpy()).all()


@slow
@pytest.mark.filterwarnings("ignore::distreg.DataWarning")
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("kind", ["horseshoe", "spike_slab"])
def test_five_effects_among_200_columns(trusted, kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2100, 200))
    y = x[:, :5] @ [2, -1.5, 1.2, -1, 1] + rng.normal(size=len(x))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    result = trusted(f"y ~ {kind}(.)", frame[:100], seed=seed)

    slopes = result.summary().loc["mu"].loc[frame.columns[:-1]]
    assert list(slopes.index[slopes.lower * slopes.upper > 0]) == list(frame.columns[:5])
    if kind == "spike_slab":
        assert result.inclusion()[:5].min() > 0.99
    known = np.column_stack([np.ones(len(x)), x[:, :5]])
    oracle = known[100:] @ np.linalg.lstsq(known[:100], y[:100])[0]
    errors = result.predict(frame[100:]).estimate - y[100:], oracle - y[100:]
    assert np.linalg.norm(errors[0]) < 1.25 * np.linalg.norm(errors[1])
