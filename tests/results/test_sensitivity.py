"""Power-scaling, against closed forms, refits and densities from SciPy."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg import Prior
from distreg.model.unknowns import top_level, unknowns_of

SAVED = Path(__file__).parent / "saved"
TIGHT = {"x": Prior("Normal", mu=-1, sigma=0.2)}


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows(150)


@pytest.fixture(scope="module")
def conflicted(rough, rows):
    return rough("y ~ x + f, sigma ~ w", rows, priors=TIGHT | {"f[c]": 0.0})


def distance(p, q):
    """The cumulative Jensen-Shannon distance of two cdfs on an even grid, from either end."""

    def one_way(p, q):
        middle = (p + q) / 2
        divergence = sum(np.sum(x * np.log2(np.maximum(x, 1e-300) / middle)) for x in (p, q))
        return np.sqrt(divergence / np.sum(p + q))

    inside = (p + q > 0) & (p + q < 2)
    return max(one_way(p[inside], q[inside]), one_way(1 - p[inside], 1 - q[inside]))


def log_priors(fit):
    posterior = fit.model.posterior
    unknowns = unknowns_of(posterior, fit.draws)
    return {
        (part.parameter, label): logs
        for part in posterior.parts
        for label, logs in top_level(part, *unknowns).items()
    }


@pytest.mark.parametrize(
    ("prior_sd", "n", "diagnosis"),
    [(0.5, 8, "may conflict"), (0.02, 2, "weak data"), (10, 8, "led by the data")],
)
def test_the_mean_of_a_normal(rough, prior_sd, n, diagnosis):
    y = 2 + np.linspace(-1, 1, n)
    priors = {"Intercept": Prior("Normal", mu=0, sigma=prior_sd), "sigma": 1.0}
    fit = rough("y ~ 1", {"y": y}, priors=priors, draws=2500)
    draws = fit.draws.pooled["mu_coef"]
    grid = np.linspace(draws.min(), draws.max(), 2000)

    def cdf(of_prior, of_likelihood):
        precision = of_prior / prior_sd**2 + of_likelihood * n
        return stats.norm.cdf(grid, of_likelihood * y.sum() / precision, precision**-0.5)

    wanted = [distance(cdf(1, 1), cdf(*x)) / np.log2(1.001) for x in ((1.001, 1), (1, 1.001))]
    found = fit.sensitivity().loc["mu", "Intercept"]
    assert np.allclose([found["prior"], found["likelihood"]], wanted, rtol=0.1, atol=0.002)
    assert found["diagnosis"].endswith(diagnosis)


@pytest.mark.slow
def test_it_foretells_a_refit_under_the_scaled_prior(rough, rows, draws_of):
    def fitted(alpha):
        """A gamma density to a power is a gamma density. On the log scale it would be another."""
        gamma = Prior("Gamma", alpha=1 + alpha, beta=alpha * 8)
        priors = {"sd(Intercept | g)": gamma, "sigma": gamma}
        return rough("y ~ x + (1 | g)", rows[:80], priors=priors, method="mcmc", draws=2000)

    fit, weaker, firmer = map(fitted, (1, 2**-0.5, 2**0.5))
    found = fit.sensitivity(["sd(Intercept | g)", "sigma"])["prior"]
    for row in ("mu", "sd(Intercept | g)"), ("sigma", "Intercept"):
        own = draws_of(fit, *row)
        grid = np.linspace(own.min(), own.max(), 500)
        cdfs = (stats.ecdf(draws_of(x, *row).ravel()).cdf.evaluate(grid) for x in (weaker, firmer))
        assert found[row] == pytest.approx(distance(*cdfs), rel=0.2, abs=0.01)


def test_defaults_pass_and_a_conflict_is_found(rough, rows, conflicted):
    plain = rough("y ~ x + f, sigma ~ w", rows).sensitivity()
    assert set(plain["diagnosis"]) == {"led by the data"}
    found = conflicted.sensitivity()
    assert found.index.equals(conflicted.summary().index)
    assert found.loc[("mu", "x"), "diagnosis"] == "leans on prior: may conflict"
    assert found.loc[("mu", "f[c]"), "diagnosis"] == "fixed"
    assert found.loc[("mu", "f[c]"), ["prior", "likelihood"]].isna().all()


def test_priors_are_picked_by_name(conflicted):
    def slope(priors):
        return conflicted.sensitivity(priors).loc[("mu", "x"), "prior"]

    assert slope("x") == slope(("mu", "x")) == slope(["x", "x"]) > 0.2
    assert slope(["sigma", "f", "Intercept"]) < 0.01
    assert slope(["mu", "sigma"]) == slope(None)
    for priors, message in [
        ("sigm", "Did you mean 'sigma'"),
        ("f[c]", "is fixed"),
        (("x", "w"), "give a list"),
        (TIGHT, "takes names"),
        ([], "takes names"),
    ]:
        with pytest.raises(distreg.OptionError, match=message):
            slope(priors)


def test_densities_are_those_of_the_stated_quantities(rough, rows, draws_of):
    priors = {
        "cor(Intercept, x | g)": Prior("LKJ", eta=3),
        "sd(Intercept | g)": Prior("Exponential", lam=2),
        "share(mo(count))": Prior("Dirichlet", a=[2, 5]),
    }
    fit = rough("y ~ mo(count) + (x + z | g)", rows, "student", priors=priors, draws=10)
    found, values = log_priors(fit), fit.draws.pooled
    names = [f"cor({pair} | g)" for pair in ("Intercept, x", "Intercept, z", "x, z")]
    a, b, c = (draws_of(fit, "mu", name).ravel() for name in names)
    pairs = [
        (
            sum(found["mu", name] for name in names),
            2 * np.log(1 + 2 * a * b * c - a**2 - b**2 - c**2),
        ),
        (found["mu", "sd(Intercept | g)"], -2 * values["mu_sd(Intercept | g)"]),
        (
            found["mu", "share(mo(count))"],
            stats.dirichlet([2, 5]).logpdf(values["mu_share(mo(count))"].T),
        ),
        (
            found["nu", "Intercept"],
            stats.gamma(2, scale=10).logpdf(np.exp(values["nu_coef"][:, 0])),
        ),
    ]
    for ours, theirs in pairs:
        assert np.ptp(ours - theirs) < 1e-7 < np.ptp(ours)


@pytest.mark.slow
def test_those_of_shrinkage_priors(rough, rows):
    formula = "y ~ horseshoe(x + z) + r2d2(month + e, r2=0.3) + spike_slab(w + v, slab_scale=2)"
    fit = rough(formula, rows, method="mcmc", draws=25, chains=2)
    found, values = log_priors(fit), fit.draws.pooled
    scale = np.exp(values["sigma_coef"][:, 0]) / np.sqrt(len(rows))
    b = values["mu_spike_slab"] * rows[["w", "v"]].std(ddof=0).to_numpy()
    spike = 0.05 * rows.y.std(ddof=0) / np.sqrt(len(rows))
    wanted = {
        "spike_slab": np.log(stats.norm.pdf(b, 0, 2) + stats.norm.pdf(b, 0, spike)).sum(axis=1),
        "tau(horseshoe)": stats.halfcauchy.logpdf(values["mu_tau(horseshoe)"] / scale),
        "R2(r2d2)": stats.beta(0.6, 1.4).logpdf(values["mu_R2(r2d2)"]),
    }
    for name, density in wanted.items():
        assert np.ptp(found["mu", name] - density) < 1e-6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The sensitivity to")  # The files hold few draws.
@pytest.mark.parametrize("path", sorted(SAVED.glob("v[23]/*.nc")), ids=lambda path: path.stem)
def test_every_kind_of_term_in_a_loaded_fit(path):
    fit = distreg.load(path)
    if not fit.model.has_data:
        with pytest.raises(distreg.DataError, match="include_data=True"):
            fit.sensitivity()
        return
    found = fit.sensitivity()
    assert found.index.equals(fit.summary().index)
    assert found["prior"].notna().equals(fit.summary()["sd"] > 0)
    # Every prior in the table is scaled, but for fixed ones and a shrinkage term's lower levels.
    table = fit.model.priors["prior"]
    lower = table.str.contains(r"fixed|lambda|sigma\^2") | table.index.get_level_values(
        "term"
    ).isin(["share(r2d2)"])
    assert sorted(label for _, label in log_priors(fit)) == sorted(
        table[~lower].index.get_level_values("term")
    )


@pytest.mark.slow
def test_the_engines_agree(rough, rows):
    found = [
        rough("y ~ x + (1 | g)", rows, priors=TIGHT, method=method, chains=2).sensitivity()["prior"]
        for method in ("mcmc", "laplace", "nuts")
    ]
    slopes = [own["mu", "x"] for own in found]
    assert np.allclose(slopes, np.mean(slopes), rtol=0.2) and min(slopes) > 0.3


def test_a_weight_of_two_is_a_repeated_row(rough, rows):
    twice = rough("y ~ x", pd.concat([rows, rows]), priors=TIGHT).sensitivity()
    weighted = rough("y | weights(n) ~ x", rows.assign(n=2), priors=TIGHT).sensitivity()
    assert np.allclose(weighted.iloc[:, :2], twice.iloc[:, :2], rtol=0.15, atol=0.01)


def test_imputed_tables_keep_their_shares(rough, rows):
    """One table fits far better, and would gain weight if the tables competed."""
    tables = [rows, rows.assign(x=rows.x.where(rows.z > 0, rows.v))]
    fit = rough("y ~ x", tables, priors=TIGHT)
    alone = [fit.table(number).sensitivity()["likelihood"] for number in (1, 2)]
    assert (fit.sensitivity()["likelihood"] < 1.1 * np.max(alone, axis=0)).all()
    assert fit.sensitivity().loc[("mu", "x"), "prior"] > 0.05


def test_several_responses(rough, rows):
    fit = rough(["y ~ x", "w ~ x"], rows, priors={"y": TIGHT})
    found = fit.sensitivity()
    assert found.index.equals(fit.summary().index)
    assert found.loc[("y", "mu", "x"), "prior"] > 0.2
    assert fit.sensitivity("w").loc[("y", "mu", "x"), "prior"] < 0.01
    assert fit["w"].sensitivity().equals(found.loc["w"])
    assert pickle.loads(pickle.dumps(fit)).sensitivity().equals(found)


def test_unreliable_weights_are_reported(rough, rows, conflicted):
    # Draws with Cauchy tails, as from a poor approximation, give the weights a heavy tail.
    values = dict(conflicted.draws.values)
    values["mu_coef"] = values["mu_coef"].copy()
    values["mu_coef"][..., 1] += 0.02 * np.random.default_rng(0).standard_cauchy((4, 1000))
    wild = distreg.Fit(conflicted.model, dataclasses.replace(conflicted.draws, values=values))
    with pytest.warns(distreg.InferenceWarning, match="Pareto k is"):
        found = wild.sensitivity()
    assert found.attrs["pareto_k"]["prior"] > 0.7
    assert found.loc[("mu", "x"), "diagnosis"].endswith("(unreliable)")
    far = {"x": Prior("Normal", mu=-3, sigma=0.1)}
    with pytest.warns(distreg.InferenceWarning, match="unreliable"):
        rough("y ~ x", rows, priors=far, draws=10).sensitivity()
    with pytest.raises(distreg.OptionError, match="at least 25 draws"):
        rough("y ~ x", rows, draws=5).sensitivity()


def test_files_that_lack_what_it_needs(conflicted, tmp_path):
    conflicted.save(tmp_path / "fit.nc", include_data=False)
    with pytest.raises(distreg.DataError, match="include_data=True"):
        distreg.load(tmp_path / "fit.nc").sensitivity()
    with pytest.raises(distreg.OptionError, match="format version 1"):
        distreg.load(SAVED / "v1" / "ordinal.nc").sensitivity()
