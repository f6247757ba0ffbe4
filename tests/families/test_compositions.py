"""The multinomial and dirichlet families, whose response is cbind(a, b, c)."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import distreg
from distreg import DataError, FormulaError, OptionError

ODDS = np.array([0.4, -0.7])
SHARES = special.softmax([0, *ODDS])
LEFT = {"multinomial": "cbind(a, b, c)", "dirichlet": "cbind(a=p, b=q, c=r)"}


@pytest.fixture(scope="module")
def rows(make_rows):
    rows, rng = make_rows(200), np.random.default_rng(1)
    shares = special.softmax(
        np.column_stack([0 * rows.x, 0.4 + rows.x, -0.7 - 0.5 * rows.x]), axis=1
    )
    rows[["a", "b", "c"]] = rng.multinomial(rng.integers(1, 25, 200), shares)
    rows[["p", "q", "r"]] = [rng.dirichlet(12 * x) for x in shares]
    return rows


@pytest.fixture(scope="module", params=LEFT)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fit(trusted, rows, name):
    return trusted(f"{LEFT[name]} ~ x", rows, name, method="laplace", draws=100)


def test_densities_margins_and_draws_are_scipys():
    counts, shares = distreg.family("multinomial"), distreg.family("dirichlet")
    y = np.array([[3, 0, 7], [1, 1, 1], [0, 0, 0]])
    expected = [*stats.multinomial(y[:2].sum(axis=1), SHARES).logpmf(y[:2]), 0]
    assert_allclose(counts.logpdf(y, mu=ODDS), expected, atol=1e-12)
    peer, y = stats.dirichlet(6 * SHARES), [0.2, 0.7, 0.1]
    assert_allclose(shares.logpdf(y, mu=ODDS, phi=6), peer.logpdf(y))
    assert (shares.logpdf([[0.2, 0.2, 0.2], [0, 0.5, 0.5]], mu=ODDS, phi=6) == -np.inf).all()
    for family, given, margins in [
        (counts, {"trials": 9}, stats.binom(9, SHARES)),
        (shares, {"phi": 0.8}, stats.beta(0.8 * SHARES, 0.8 * (1 - SHARES))),
    ]:
        draws, at = family.random(1, 4000, mu=ODDS, **given), margins.median()
        assert_allclose(family.mean(mu=ODDS, **given), margins.mean())
        assert_allclose((draws <= at).mean(axis=0), margins.cdf(at), atol=0.03)
        given = given | {"mu[b]": ODDS[0], "mu[c]": ODDS[1]}
        found = [family.bind("abc").margin(k).cdf(at[k], **given) for k in range(3)]
        assert_allclose(found, margins.cdf(at))
        with pytest.raises(OptionError, match="no cdf"):
            family.cdf(1, **given)


def test_the_coefficients_are_recovered(fit):
    truth = [0.4, 1, -0.7, -0.5, np.log(12)][: len(summary := fit.summary())]
    assert (np.abs(summary["mean"] - truth) < 3.5 * summary.sd).all() and summary.sd.max() < 0.15


def test_counts_are_weighted_labels(trusted, rows):
    long = rows.melt(["x", "f"], ["a", "b", "c"], "label", "times")
    whole = trusted("cbind(a, b, c) ~ x + f", rows, "multinomial", method="laplace")
    single = trusted("label | weights(times) ~ x + f", long, "categorical", method="laplace")
    # Their default priors differ a little, as one weighs the rows by their totals.
    assert_allclose(whole.summary().iloc[:, :2], single.summary().iloc[:, :2], atol=0.01)
    assert_allclose(whole.slope("x").estimate, single.slope("x").estimate, atol=0.001)


def test_predictions_have_a_column_for_each_category(fit, rows):
    new = pd.DataFrame({"x": [0.0, np.nan, 1]}, [7, 7, 2])
    found = fit.predict(new)
    assert list(found.estimate.columns) == ["a", "b", "c"] and list(found.index) == [7, 7, 2]
    assert found.isna().mean(axis=1).tolist() == [0, 1, 0]
    assert_allclose(found.estimate.iloc[0], SHARES, atol=0.03)
    for some in new[2:], new[:0]:
        assert_frame_equal(fit.predict(some), found.loc[some.index])
    for method in (fit.simulate, fit.quantile) if fit.model.family.discrete else ():
        with pytest.raises(DataError, match="each row's total"):
            method(new)
    assert len(fit.contrast("x")) == 3 and len(fit.predict(fit.grid("x"))) == 50


def test_each_category_agrees_with_simulation(fit, rows):
    row = rows[:1].assign(a=10, b=10, c=20)
    drawn = fit.simulate(row.iloc[[0] * 20], 400, seed=1).stack("draw")
    assert_allclose(drawn.sum(axis=1), 40 if fit.model.family.discrete else 1)
    new = fit.predict(row, "observation").iloc[0]
    assert_allclose(new["estimate"], drawn.mean(), rtol=0.03)
    assert_allclose(new["sd"], drawn.std(), rtol=0.05)
    upper = fit.quantile(row, [0.5, 0.9])[0.9].iloc[0]
    assert ((drawn < upper).mean() < 0.915).all() and ((drawn <= upper).mean() > 0.885).all()
    for _, residuals in fit.residuals(1).items():
        assert stats.kstest(residuals, "norm").pvalue > 1e-3
    for method in fit.cdf, fit.zscore, fit.crps:
        assert list(method(rows[:3]).columns) == ["a", "b", "c"]
    assert_allclose(fit.centile_table(q=[0.5])[0.5], 0.5, atol=0.1)


def test_plots_have_a_panel_for_each_category(fit, rows):
    for axes in [
        fit.plot_ppc(draws=20),
        fit.plot_qq(),
        fit.plot_residuals("x"),
        fit.plot_density(rows[:2]),
        fit.plot_centiles("x", [0.5]),
    ]:
        assert [ax.get_title()[0] for ax in axes] == ["a", "b", "c"]
    assert len(fit.plot_worm("x", bins=2)) == 6 and len(fit.plot("x").lines) >= 3


def test_files_trees_and_pymc(fit, rows, tmp_path):
    for options in {}, {"include_data": False}:
        fit.save(tmp_path / "fit.nc", **options)
        back = distreg.load(tmp_path / "fit.nc")
        assert_frame_equal(back.log_density(rows[:5]).to_frame(), fit.log_density()[:5].to_frame())
        assert_frame_equal(back.cdf(rows[:5]), fit.cdf(rows[:5]))
    tree, label = fit.to_idata(posterior_predictive=True, seed=1), fit.model.structure.response.name
    assert tree.posterior_predictive[label].dims == ("chain", "draw", "row", "category")
    first = tree.isel(chain=[0], draw=[0, 1], missing_dims="ignore")
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    again = pm.compute_log_likelihood(
        first, model=fit.model.to_pymc(), extend_inferencedata=False, **options
    )
    assert_allclose(again[label], first.log_likelihood[label], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")
def test_groups_smooths_and_comparison(rough, fit, rows, name):
    left = {"multinomial": "cbind(c, b, a)", "dirichlet": "cbind(c=r, b=q, a=p)"}[name]
    other = rough(f"{left} ~ s(x, k=4) + (1 | h)", rows, name, draws=100)
    assert abs(other.loo().elpd - fit.loo().elpd) < 8
    assert len(distreg.compare({"line": fit, "more": other})) == 2
    assert abs(fit.kfold(3, progress=False).elpd - fit.loo().elpd) < 8
    some = rows[:3]
    assert_allclose(other.predict(some, groups="average").estimate.sum(axis=1), 1)
    averaged = other.log_density(some, groups="average")
    unseen = other.log_density(some.iloc[[0, 1, 2] * 20].assign(h=[f"new{i}" for i in range(60)]))
    assert_allclose(averaged, np.log(np.exp(unseen).groupby(level=0).mean()), atol=0.02)
    with pytest.raises(DataError, match="numbers of columns"):
        distreg.compare({"all": fit, "one": rough("a ~ x", rows, "poisson", draws=100)})


def test_weights_and_partitions_give_the_same_model(rows, name, log_posterior, points_near):
    dask = pytest.importorskip("dask.dataframe")
    weighted = distreg.Model(f"{LEFT[name]} | weights(count) ~ x", rows, name)
    repeated = rows.loc[rows.index.repeat(rows["count"])]
    b, t = points_near(weighted)
    for data in repeated, dask.from_pandas(repeated, 2):
        other = distreg.Model(f"{LEFT[name]} ~ x", data, name)
        assert_allclose(log_posterior(other, b, t), log_posterior(weighted, b, t), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("cbind(a, b) ~ x", "binomial", FormulaError, r"trials\(n\)"),
        ("f ~ x", "multinomial", FormulaError, "'categorical'"),
        ("cbind(a) ~ x", "multinomial", FormulaError, "2 to 100"),
        ("cbind(a, b, a) ~ x", "multinomial", FormulaError, "twice"),
        ("cbind(a, b) | trials(c) ~ x", "multinomial", FormulaError, "sum of its columns"),
        ("cbind(a, b) | cens(c) ~ x", "multinomial", FormulaError, "no meaning"),
        ("cbind(a, f) ~ x", "multinomial", DataError, "factor"),
        ("cbind(a, p) ~ x", "multinomial", DataError, "'p' is outside the support"),
        ("cbind(a, b) ~ x", "dirichlet", DataError, "'a' is outside the support"),
        ("cbind(p, q) ~ x", "dirichlet", DataError, "must sum to 1"),
    ],
)
def test_what_is_refused(rows, formula, family, error, message):
    with pytest.raises(error, match=message):
        distreg.Model(formula, rows, family)


def test_the_prior_predictive_keeps_the_totals(rows, name):
    model = distreg.Model(f"{LEFT[name]} ~ x", rows[:30], name)
    (drawn,) = model.prior_predictive(5, seed=1).prior_predictive.data_vars.values()
    totals = rows[:30][["a", "b", "c"]].sum(axis=1) if name == "multinomial" else np.ones(30)
    assert_allclose(drawn.sum("category")[0], np.tile(totals, (5, 1)))


@pytest.mark.slow
def test_mcmc_agrees_with_nuts(trusted, rows, assert_agree):
    model = "cbind(p, q, r) ~ x", rows[:30], "dirichlet"
    assert_agree(*(trusted(*model, method=method) for method in ("mcmc", "nuts")))
