import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import distreg
from distreg.extras import R2D2M2CP, horseshoe

rng = np.random.default_rng(1)
X = pd.DataFrame(rng.normal(size=(80, 4)) * [1, 1000, 0.01, 1], columns=list("abcd"))
X -= X.mean()
y = 50 * rng.normal(X.a + 0.0003 * X.b)
SD = X.std(ddof=0).to_numpy()


def draw(model, draws=1000):
    values = pm.draw(model.deterministics, draws, random_seed=1)
    return {x.name: value for x, value in zip(model.deterministics, values, strict=True)}


def follows(draws, distribution):
    return stats.kstest(draws, distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize("sigma", [None, 3.0])
def test_r2d2m2cp(sigma):
    with pm.Model() as model:
        beta, r2 = R2D2M2CP(
            "beta",
            X,
            y,
            r2=0.3,
            r2_std=0.1,
            variance_concentration=2,
            variables_importance={"d": 1, "c": 1, "b": 2, "a": 4},
            positive_probs=pd.Series([0.5, 0.8, 1, 0], list("dcba")),
            sigma=sigma,
            dims="column",
        )
    assert (beta.name, r2.name, model.coords["column"]) == ("beta", "beta_r2", tuple("abcd"))
    draws = draw(model)
    b, r2, shares = draws["beta"] * SD, draws["beta_r2"][:, None], draws["beta_share"]
    assert follows(r2[:, 0], stats.beta(6, 14))
    assert follows(shares[:, 0], stats.beta(4, 4))
    assert (b[:, 0] < 0).all() and (b[:, 1] > 0).all()
    assert (b[:, 2:] > 0).mean(axis=0) == pytest.approx([0.8, 0.5], abs=0.05)
    explained = y.var() * r2 if sigma is None else sigma**2 * r2 / (1 - r2)
    assert (b**2 / (explained * shares)).mean(axis=0) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("given", ["y", "sigma"])
def test_horseshoe(given):
    with pm.Model() as model:
        sigma = pm.Deterministic("sigma", pm.LogNormal("noise", 3, 2))
        horseshoe("beta", pm.Data("X", X), 1, **({"y": y} if given == "y" else {"sigma": sigma}))
    draws = draw(model)
    tau, slab = draws["beta_tau"], draws["beta_slab"]
    unit = y.std() if given == "y" else draws["sigma"]
    assert follows(tau / unit, stats.halfcauchy(scale=1 / 3 / np.sqrt(80)))
    assert follows((slab / unit) ** 2, stats.invgamma(2, scale=2 * 2**2))
    rng = np.random.default_rng(2)
    expected = rng.normal(0, ((tau * rng.standard_cauchy(len(tau))) ** -2 + slab**-2) ** -0.5)
    for b in (draws["beta"] * SD).T:
        assert stats.ks_2samp(np.abs(b) / tau, np.abs(expected) / tau).pvalue > 0.001


def test_one_column_and_fewer_rows_than_columns():
    with pm.Model() as model:
        R2D2M2CP("one", X.a, y)
        horseshoe("wide", X.to_numpy()[:3], y=y[:3])
    draws = draw(model, 5)
    assert (draws["one"].shape, draws["wide"].shape) == ((5, 1), (5, 4))
    assert all(np.isfinite(x).all() for x in draws.values())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: horseshoe("b", X, expected=5), "expected=.*4 columns"),
        (lambda: horseshoe("b", X.assign(one=1)), "constant columns: one"),
        (lambda: horseshoe("b", X.assign(g="u")), "Column 'g' of X must hold numbers"),
        (lambda: horseshoe("b", X.mask(X.max() == X)), "missing or infinite"),
        (lambda: horseshoe("b", X[:0]), "empty"),
        (lambda: horseshoe("b", pm.Normal("X", shape=(3, 2))), "must be data"),
        (lambda: horseshoe("b", X, sigma=0), "sigma must be one positive"),
        (lambda: horseshoe("b", X, sigma=pm.HalfNormal("s", shape=80)), "sigma must be one"),
        (lambda: horseshoe("b", X[["a", "b"]], dims="column"), "length 4.*2 coefficients"),
        (lambda: horseshoe("b", X[list("dcba")], dims="column"), "another order"),
        (lambda: R2D2M2CP("b", X), "needs y or sigma="),
        (lambda: R2D2M2CP("b", X, y[1:]), "80 rows, but y has 79"),
        (lambda: R2D2M2CP("b", X, 0 * y), "y is constant"),
        (lambda: R2D2M2CP("b", X, y, variance_concentration=0), "variance_concentration="),
        (lambda: R2D2M2CP("b", X, y, variables_importance=[1]), "variables_importance="),
        (lambda: R2D2M2CP("b", X, y, positive_probs={"a": 1}), "labels of the columns"),
    ],
)
def test_bad_arguments(make, message):
    with pm.Model(coords={"column": X.columns}), pytest.raises(distreg.DistregError, match=message):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "prior"), [("horseshoe", horseshoe), ("r2d2", R2D2M2CP)])
def test_the_posterior_is_that_of_the_formula(kind, prior):
    with pytensor.config.change_flags(mode="NUMBA"):
        with pm.Model():
            sigma = pm.LogNormal("sigma", np.log(y.std()), 2.5)
            beta = prior("beta", X, y=y, sigma=sigma)
            mean = X.to_numpy() @ (beta[0] if kind == "r2d2" else beta)
            pm.Normal("y", pm.Normal("level", y.mean(), 2.5 * y.std()) + mean, sigma, observed=y)
            idata = pm.sample(chains=4, cores=1, target_accept=0.9, random_seed=1, quiet=True)
        fit = distreg.fit(f"y ~ {kind}(.)", X.assign(y=y), seed=1, progress=False)
    ours, theirs = idata.posterior["beta"].to_numpy(), fit.draws.values[f"mu_{kind}"]
    sd = theirs.std(axis=(0, 1))
    assert not idata.sample_stats["diverging"].any()
    assert (ours - theirs).mean(axis=(0, 1)) / sd == pytest.approx(0, abs=0.12)
    assert ours.std(axis=(0, 1)) == pytest.approx(sd, rel=0.1)
