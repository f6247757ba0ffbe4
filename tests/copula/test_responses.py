"""Several responses in one model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import distreg
from distreg import DataError, FormulaError, OptionError, Prior
from distreg.results.queries import make_query

CORRELATIONS = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])
THREE = ["a ~ x", "b ~ x, sigma ~ w", "c ~ x"]


def make_rows(n=90, seed=0, holes=True):
    rng = np.random.default_rng(seed)
    z = rng.multivariate_normal(np.zeros(3), CORRELATIONS, n)
    x, w = rng.uniform(-1, 1, (2, n))
    g, effects = np.arange(n) % 15, rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 15)
    columns = {"x": x, "w": w, "g": [f"g{i}" for i in g], "t": np.arange(n) // 15}
    columns |= {"a": 1 + x + z[:, 0], "b": 2 * z[:, 1] - x, "c": np.exp(x + z[:, 2] / 2)}
    columns |= {"u": effects[g, 0] + z[:, 1] / 2, "k": rng.poisson(np.exp(1 + effects[g, 1] / 2))}
    rows = pd.DataFrame(columns, index=100 + rng.permutation(n))
    return (
        rows.assign(a=rows.a.mask(g == 3), b=rows.b.mask(np.arange(n) % 7 == 1)) if holes else rows
    )


@pytest.fixture(scope="module")
def fit(quick):
    with pytest.warns(distreg.DataWarning, match="Dropped 1 of"):
        rows = make_rows()
        rows.iloc[0, 1] = np.nan  # w, which only b needs
        return quick(THREE, rows, ["gaussian", "gaussian", "lognormal"], draws=30)


def normal_form(fit, rows, draw):
    """Return the values, means and covariances of (a, b, log c) in each row, under one draw."""
    own = {name: x[draw] for name, x in fit.draws.pooled.items()}
    means = np.array([np.polyval(own[f"{y}:mu_coef"][::-1], rows.x) for y in "abc"]).T
    sds = np.exp([np.polyval(own[f"{y}:sigma_coef"][::-1], rows.w.fillna(0)) for y in "abc"]).T
    matrix = np.eye(3)
    matrix[[0, 0, 1], [1, 2, 2]] = matrix[[1, 2, 2], [0, 0, 1]] = own["residual_coef"]
    y = np.column_stack([rows.a, rows.b.mask(rows.w.isna()), np.log(rows.c)])
    return y, means, matrix * sds[:, :, None] * sds[:, None]


def row_densities(fit, rows, draw):
    each = zip(*normal_form(fit, rows, draw), strict=True)
    logs = [
        stats.multivariate_normal(m[s], cov[np.ix_(s, s)]).logpdf(y[s])
        for y, m, cov in each
        if (s := np.isfinite(y)).any()
    ]
    return logs - np.log(rows.c)


def test_a_row_counts_for_each_response_that_it_has(fit):
    rows, posterior = fit.model.data, fit.model.posterior
    assert (fit.nobs, fit["a"].nobs, fit["b"].nobs, fit["c"].nobs) == (90, 84, 76, 90)
    b = posterior.priors.internal(fit.draws.pooled)[:2]
    expected = np.array([row_densities(fit, rows, draw) for draw in range(2)])
    assert_allclose(posterior.likelihood.evaluate(b, ())[0], expected.sum(axis=1))
    assert_allclose(fit.idata.log_likelihood["responses"][0, :2], expected)
    every = np.array([row_densities(fit, rows[:6], draw) for draw in range(60)])
    assert_allclose(fit.log_density(rows[:6]), special.logsumexp(every, 0) - np.log(60))


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["a ~ x + (1 | p | g)", "b ~ s(x, k=5) + (1 + x | p | g), sigma ~ w"], "student"),
        (
            ["a ~ x + (1 | g) + ma(t, gr=g)", "k ~ x + (1 | g)", "b ~ cosy(gr=g)"],
            ["gaussian", "poisson", "gaussian"],
        ),
    ],
)
def test_the_information_is_minus_the_hessian(formulas, family):
    with (
        pytest.warns(distreg.DataWarning, match="no response")
        if len(formulas) == 2
        else np.errstate()
    ):
        posterior = distreg.Model(formulas, make_rows(), family).posterior
    likelihood, wrt, size = posterior.likelihood, posterior.parameters, posterior.size
    b = posterior.start + 0.1 * np.random.default_rng(0).standard_normal((1, size))
    system, steps = posterior.system(wrt), 1e-5 * np.eye(size)
    gradient, information = likelihood.expand(system, b, average=True, rough=False)
    above, below = (likelihood.evaluate(b + side * steps, wrt) for side in (1, -1))
    assert_allclose(gradient[0], (above[0] - below[0]) / 2e-5, atol=1e-3)
    hessian, matrix = (below[1] - above[1]) / 2e-5, information(0.0)
    found = np.vstack([system.multiply(matrix, x[None]) for x in np.eye(size)])
    scale = np.sqrt(np.abs(np.diag(hessian))) + 1
    assert_allclose(found / np.outer(scale, scale), hessian / np.outer(scale, scale), atol=0.02)


def test_one_response_given_the_others_equals_the_closed_form(fit):
    rows = make_rows(9, seed=5)  # of which some lack b
    mean, sd = np.empty((2, 60, 9))
    for draw, i in np.ndindex(60, 9):
        y, m, cov = (x[0] for x in normal_form(fit, rows[i : i + 1], draw))
        seen = 1 + np.flatnonzero(np.isfinite(y[1:]))
        weights = np.linalg.solve(cov[np.ix_(seen, seen)], cov[0, seen])
        mean[draw, i] = m[0] + weights @ (y - m)[seen]
        sd[draw, i] = np.sqrt(cov[0, 0] - weights @ cov[0, seen])
    found = fit["a"].predict(rows, given=rows)
    assert_allclose(found["estimate"], mean.mean(axis=0))
    assert_allclose(fit["a"].cdf(rows, given=rows), stats.norm.cdf(rows.a, mean, sd).mean(axis=0))
    # They are matched by index, and the predictors may come with either table.
    assert_frame_equal(fit["a"].predict(rows[["x", "w"]], given=rows[["b", "c"]][::-1]), found)
    assert_frame_equal(fit.predict(rows, given=rows)["a"], found, check_names=False)
    with pytest.raises(DataError, match="matched to the rows of new by its index"):
        fit["a"].predict(rows, given=rows[1:])
    with pytest.raises(DataError, match="none of the other responses"):
        fit["a"].predict(rows, given=rows[["a", "x"]])


def test_simulated_responses_are_correlated(fit):
    drawn = fit.simulate(pd.DataFrame({"x": [0.0], "w": 0.0}), 6000, seed=1).iloc[0].unstack(0)
    found = drawn.assign(c=np.log(drawn.c)).corr().to_numpy()[[0, 0, 1], [1, 2, 2]]
    assert_allclose(found, fit.correlation()["estimate"], atol=0.04)


def test_tables_name_the_response(fit):
    summary = fit.summary()
    assert summary.index.names == ["response", "parameter", "term"] and list(fit) == list("abc")
    assert_frame_equal(summary.loc["c"], fit["c"].summary(), check_index_type=False)
    assert (
        summary.loc[("b", "residual", "cor(b, c)"), "mean"]
        == fit.correlation().loc[("b", "c"), "estimate"]
    )
    assert fit.model.priors.index.names == summary.index.names
    assert "lognormal family" in repr(fit) and "cor(a, c)" in fit._repr_html_()
    assert ("b:sigma", "w") in fit.diagnostics().convergence.index
    with pytest.raises(AttributeError, match=r"fit\['a'\].plot_qq"):
        fit.plot_qq()
    with pytest.raises(OptionError, match=r"Unknown response 'A'\. Did you mean 'a'"):
        fit["A"]
    assert fit["b"].plot("x") and fit["b"].plot_qq() and len(fit["b"].residuals()) == 76
    assert "b" in fit["b"].idata.observed_data and len(fit["b"].slope("x")) == 1


def test_a_copula_recovers_the_correlation_of_skewed_responses(quick):
    rows = make_rows(3000, holes=False)
    rows["c"] = stats.gamma(0.7, scale=np.exp(rows.x) / 0.7).ppf(
        special.ndtr(2 * (np.log(rows.c) - rows.x))
    )
    # Whether b is missing depends on a, so b alone would be biased.
    rows["b"] = rows.b.mask(rows.a - rows.x > 1.3)
    fit = quick(["a ~ x", "b ~ x", "c ~ x"], rows, ["gaussian", "gaussian", "gamma"])
    assert_allclose(fit.correlation()["estimate"], [0.6, -0.3, 0.1], atol=0.06)
    assert abs(fit.summary().loc[("b", "mu", "Intercept"), "mean"]) < 0.15 < 0.5 < -rows.b.mean()


def test_units_and_order_change_nothing(quick):
    rows = make_rows(holes=False)
    first = quick(["a ~ x", "b ~ x"], rows, draws=2000)
    second = quick(["b ~ x", "a ~ x"], rows.assign(b=1e6 * rows.b)[::-1], draws=2000)
    assert_allclose(second.correlation().values, first.correlation().values, atol=0.015)


def test_linked_groups_inform_a_response_that_a_group_lacks(quick):
    rows = make_rows(600, holes=False)
    lacking = rows.groupby("g").k.mean().idxmax()
    rows["u"] = rows.u.mask(rows.g == lacking)
    fit = quick(["u ~ (1 | p | g)", "k ~ (1 | p | g)"], rows, ["gaussian", "poisson"], draws=500)
    assert "the poisson family" in repr(fit)
    label = "cor(u:mu:Intercept, k:mu:Intercept | g)"
    correlation = fit.summary().loc[("u", "mu", label), "mean"]
    assert correlation > 0.4
    assert fit["u"].group_effects().loc[("mu", "Intercept", lacking), "estimate"] > 0.5
    new = pd.DataFrame({"g": ["new"]})
    u, k = (make_effects(fit[name], new) for name in "uk")
    assert_allclose(stats.spearmanr(u, k).statistic, correlation, atol=0.12)
    apart = quick(["u ~ (1 | g)", "k ~ (1 | g)"], rows, ["gaussian", "poisson"], draws=500)
    assert abs(stats.spearmanr(*(make_effects(apart[name], new) for name in "uk")).statistic) < 0.1
    with pytest.raises(OptionError, match="no residual correlation, since for k"):
        fit.correlation()


def test_the_density_of_a_row_in_a_new_group_integrates_over_its_effects(quick):
    fixed = {"sigma": 1.0, "sd(Intercept | g)": 1.5, "Intercept": 0.0}
    link = {"cor(a:mu:Intercept, b:mu:Intercept | g)": 0.8}
    rows, priors = make_rows(holes=False), {"residual": {"cor(a, b)": -0.4}}
    priors |= {"a": fixed | link, "b": fixed}
    fit = quick(["a ~ (1 | p | g)", "b ~ (1 | p | g)"], rows, priors=priors, draws=4000)
    new = pd.DataFrame({"g": "new", "a": [1.0, -1], "b": [2.0, 1]})
    expected = stats.multivariate_normal(cov=[[3.25, 1.4], [1.4, 3.25]]).logpdf(new[["a", "b"]])
    assert_allclose(fit.log_density(new), expected, atol=0.06)
    assert_allclose(fit["a"].predict(new, given=new)["estimate"], 1.4 / 3.25 * new.b, atol=0.15)


def make_effects(fit, new):
    return make_query(fit, new).predictions().at(slice(None))["mu"][:, 0]


def test_priors_go_by_response(quick):
    rows, label = make_rows(holes=False), "cor(a:mu:Intercept, b:mu:Intercept | g)"
    priors = {"a": {"x": 0.5, label: 0.3}, "b": {"sigma": 2.0}, "residual": {"cor(a, b)": 0.25}}
    fit = quick(["a ~ x + (1 | p | g)", "b ~ (1 | p | g)"], rows, priors=priors)
    fixed = fit.summary().query("sd < 1e-12")["mean"]
    assert_allclose(fixed, [0.5, 0.3, 0.25, np.log(2)])
    tight = {"residual": {"cor(a, b)": Prior("Normal", mu=0, sigma=0.01)}}
    assert (
        abs(quick(["a ~ x", "b ~ x"], rows, priors=tight).correlation()["estimate"].item()) < 0.02
    )


def test_what_cannot_share_a_copula_is_independent_by_default(quick):
    rows = make_rows(holes=False)
    for formulas, reason in [
        (["a ~ x", "b ~ a + x"], "a is a predictor of b"),
        (["a ~ ar(t, gr=g)", "b ~ x"], "a structure already"),
        (["a | cens(t > 4) ~ x", "b ~ x"], "censored"),
    ]:
        assert reason in distreg.Model(formulas, rows).why_independent
    both, alone = (
        quick(["b ~ x", "a ~ ar(t, gr=g)"], rows, draws=1000),
        quick("a ~ ar(t, gr=g)", rows, draws=1000),
    )
    assert_allclose(both["a"].forecast(), alone.forecast(), atol=0.06)
    assert distreg.Model(["a ~ .", "b ~ ."], rows[["a", "b", "x"]]).rescor is not None


@pytest.mark.parametrize(
    ("formulas", "options", "error", "message"),
    [
        (
            THREE,
            {"family": ["gaussian"] * 2},
            OptionError,
            "3 formulas, but the list of families has 2",
        ),
        ("a ~ x", {"family": ["gaussian"] * 2}, OptionError, "needs a list of formulas"),
        ("a ~ x", {"rescor": True}, OptionError, "for several responses"),
        (["a ~ x"], {}, FormulaError, "pass its formula as a string"),
        (["a ~ x", "sigma ~ x"], {}, DataError, "sigma"),
        (["a ~ x", "a ~ w"], {}, FormulaError, "Two formulas have the response 'a'"),
        (["a ~ x", 3], {}, FormulaError, "not a int"),
        (
            ["a ~ x", "k ~ x"],
            {"family": ["gaussian", "poisson"], "rescor": True},
            OptionError,
            "poisson",
        ),
        (["a ~ ar(t, gr=g)", "b ~ x"], {"rescor": True}, OptionError, "a structure already"),
        (THREE, {"rescor": "yes"}, OptionError, "True or False"),
        (THREE, {"family": distreg.mixture("gaussian", 2)}, OptionError, "by itself"),
        (THREE, {"priors": {"x": 1.0}}, OptionError, "Unknown response in priors 'x'"),
        (THREE, {"structures": {"W": {"a": ["b"], "b": ["a"]}}}, OptionError, "'W'"),
    ],
)
def test_bad_input(formulas, options, error, message):
    with pytest.raises(error, match=message):
        distreg.fit(formulas, make_rows(holes=False), **options)


@pytest.mark.parametrize("method", ["laplace", "mcmc"])
@pytest.mark.parametrize(
    "formula",
    [
        ["a ~ x", "b ~ x", "total ~ x"],
        ["a ~ (1 | g)", "twice ~ (1 | g)"],
        "level ~ cosy(gr=g)",
        "level ~ ar(t, gr=g)",
    ],
)
def test_values_that_follow_exactly_from_others_are_named(formula, method, trusted):
    rows = make_rows(holes=False).eval("total = a + b").eval("twice = 2 * a")
    rows["level"] = rows.groupby("g").a.transform("mean")
    with pytest.raises(DataError, match="perfectly correlated"):
        trusted(formula, rows, method=method)


def test_a_saved_fit_gives_the_same_answers(quick, tmp_path):
    rows = make_rows(holes=False).assign(g=lambda d: "secret " + d.g)
    fit = quick(["a ~ s(x, k=5) + (1 | p | g)", "u ~ (1 | p | g)"], rows, draws=200)
    fit.save(tmp_path / "whole.nc")
    fit.save(tmp_path / "bare.nc", include_data=False)
    whole, bare = (distreg.load(tmp_path / name) for name in ("whole.nc", "bare.nc"))
    new = rows[:3].assign(g=["secret g1", "new", "new"])
    for copy in whole, pickle.loads(pickle.dumps(fit)), pickle.loads(pickle.dumps(fit["a"])).joint:
        assert repr(copy) == repr(fit)
        assert_frame_equal(copy.predict(new, given=new), fit.predict(new, given=new))
    assert_allclose(
        whole.refit(draws=500, seed=1, progress=False).correlation()["estimate"],
        fit.correlation()["estimate"],
        atol=0.02,
    )
    assert b"secret" not in (tmp_path / "bare.nc").read_bytes() and not bare.model.has_data
    assert_frame_equal(bare.summary(), fit.summary())
    assert_allclose(bare.predict(new, groups=False), fit.predict(new, groups=False), atol=0.01)
    with pytest.raises(OptionError, match="Save the whole fit"):
        fit["a"].save(tmp_path / "a.nc")


@pytest.mark.slow
def test_loo_agrees_with_refits_and_ranks_joint_fits(trusted):
    rows = make_rows(120)[["a", "b", "x"]].dropna(subset=["a", "b"], how="all")
    joint, apart = (trusted(["a ~ x", "b ~ x"], rows, rescor=x) for x in (True, False))
    assert distreg.compare({"apart": apart, "joint": joint}).index[0] == "joint"
    options = {"method": "laplace", "draws": 300, "progress": False}
    for fit in joint, joint["b"]:
        found, refitted = fit.loo(), fit.kfold(20, **options)
        assert_allclose(found.pointwise.elpd, refitted.pointwise.elpd, atol=0.35)
        assert_allclose(found.elpd, refitted.elpd, atol=1.5)
    alone = trusted("b ~ x", rows.dropna(subset="b"))
    assert_allclose(apart["b"].loo().pointwise.elpd, alone.loo().pointwise.elpd, atol=0.05)
    assert len(distreg.compare({"alone": alone, "joint": joint["b"]})) == 2
    with pytest.raises(DataError, match="same responses"):
        distreg.compare({"joint": joint, "alone": trusted("x ~ 1", rows)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["a ~ x", "c ~ nl(top * exp(k1 * x)), top ~ 1, k1 ~ 1"], ["gaussian", "lognormal"]),
        (["u ~ x + (1 | p | g) + ar(t, gr=g)", "k ~ (1 | p | g)"], ["gaussian", "poisson"]),
    ],
)
def test_mcmc_agrees_with_nuts(formulas, family, assert_agree, by_nuts):
    rows = make_rows(240).assign(c=lambda d: np.exp(np.exp(d.x) + np.log(d.c) - d.x))
    model = distreg.Model(formulas, rows, family)
    assert_agree(model.fit(seed=1, progress=False), by_nuts(model))
    drawn = model.prior_predictive(5, seed=1).prior_predictive
    assert sum(x.shape[-1] for x in drawn.data_vars.values()) == model.posterior.nobs
