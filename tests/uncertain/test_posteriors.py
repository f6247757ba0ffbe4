"""Whole posteriors: against NUTS on a model with an unknown for each row, and against the truth."""

import numpy as np
import pandas as pd
import pytest

from distreg import Prior
from distreg.draws.convergence import convergence


def test_nothing_unknown_gives_the_ordinary_model(study, rough):
    rows = study()
    plain, *others = (
        rough(f"count ~ {x} * f + z", rows, "poisson").summary().loc["mu"]
        for x in ("x", "mi(x)", "me(x, 1e-6)")
    )
    for other in others:
        gaps = (other["mean"].to_numpy() - plain["mean"]) / plain.sd
        assert gaps.abs().max() < 0.1
        np.testing.assert_allclose(other.sd, plain.sd, rtol=0.06)


@pytest.mark.slow
def test_skewed_data_give_the_truth_where_plain_fits_do_not(trusted):
    """The dose is lognormal and follows z. The response is gamma, and large ones lose the dose."""
    rng, n = np.random.default_rng(0), 3000
    z = rng.exponential(size=n)
    x = rng.normal(0.7 * z, 0.8)
    y = rng.gamma(3, np.exp(0.9 * x - 0.5 * z) / 3)
    lost = rng.random(n) < np.where(y > np.median(y), 0.7, 0.05)
    doses = {"noisy": np.exp(rng.normal(x, 0.5)), "dose": np.where(lost, np.nan, np.exp(x))}
    rows = pd.DataFrame({"y": y, "z": z, **doses})

    def errors(term, data):
        table = trusted(f"y ~ {term} + z", data, "gamma", method="laplace").summary().loc["mu"]
        return np.abs((table["mean"] - [0, 0.9, -0.5]) / table.sd)

    assert errors("me(log(noisy), 0.5)", rows).max() < 3 < errors("log(noisy)", rows).max() / 2
    assert errors("mi(log(dose))", rows).max() < 3 < errors("log(dose)", rows.dropna()).max() / 2


@pytest.mark.slow
def test_mcmc_and_true_values_agree_with_nuts_on_an_unknown_for_each_row(study, trusted):
    import nutpie
    import pymc as pm

    rows, normal = study(80), Prior("Normal", mu=0, sigma=2)
    terms = {
        "mu": ["Intercept", "me(w)", "mi(v)", "z", "me(w):z"],
        "mu(w)": ["Intercept", "z"],
        "mu(v)": ["Intercept", "z", "me(w)"],
        "sigma(w)": ["Intercept"],
        "sigma(v)": ["Intercept"],
    }
    priors = {name: dict.fromkeys(own, normal) for name, own in terms.items()}
    fit = trusted("count ~ me(w, sx) * z + mi(v)", rows, "poisson", priors=priors)
    z, lost = rows.z.to_numpy(), rows.v.isna().to_numpy()
    with pm.Model() as model:
        b, a, c, s, t = (
            pm.Normal(f"b{j}", 0, 2, shape=len(x)) for j, x in enumerate(terms.values())
        )
        x = pm.Normal("x", a[0] + a[1] * z, pm.math.exp(s), shape=len(rows))
        pm.Normal("w", x, rows.sx.to_numpy(), observed=rows.w.to_numpy())
        mean, sd = c[0] + c[1] * z + c[2] * x, pm.math.exp(t)
        pm.Normal("seen", mean[~lost], sd, observed=rows.v[~lost].to_numpy())
        v = pm.math.constant(rows.v.fillna(0).to_numpy())[lost].set(pm.Normal("v", mean[lost], sd))
        eta = b[0] + b[1] * x + b[2] * v + b[3] * z + b[4] * x * z
        pm.Poisson("count", pm.math.exp(eta), observed=rows["count"].to_numpy())
    options = {"seed": 1, "draws": 2000, "chains": 4, "progress_bar": False, "target_accept": 0.9}
    theirs = nutpie.sample(nutpie.compile_pymc_model(model), **options).posterior

    def check(mean, sd, ess, draws):
        error = np.sqrt(1 / ess + 1 / convergence(draws).ess_bulk)
        pooled = np.concatenate(draws)
        assert (np.abs(mean - pooled.mean(axis=0)) < 4 * error * sd).all()
        assert (np.abs(sd / pooled.std(axis=0) - 1) < 4 * error).all()

    for j, (name, own) in enumerate(terms.items()):
        table = fit.summary().loc[name].loc[own]
        check(table["mean"], table.sd, table.ess, theirs[f"b{j}"].to_numpy())
    for table, name in (fit.true_values("w"), "x"), (fit.true_values("v")[lost], "v"):
        check(table.estimate, table.sd, 1000, theirs[name].to_numpy())


@pytest.mark.slow
def test_the_nuts_engine_agrees(study, rough, assert_agree):
    fits = (rough("y ~ mi(m)", study(60), method=x, chains=1) for x in ("mcmc", "nuts"))
    assert_agree(*fits)
