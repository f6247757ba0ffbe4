"""nl() in every kind of model, against closed forms, equivalent models and NUTS."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from pandas.testing import assert_frame_equal
from scipy import special, stats

import distreg
from distreg import Prior
from distreg.design.wiring import NUMPY
from distreg.inference import nuts
from distreg.kernels import Kernel
from distreg.model.nonlinear.written import _FUNCTIONS

CURVE = "y ~ nl(top * x / (half + x))"
MIXED = f"{CURVE}, top ~ 1 + (1 | g), log(half) ~ z + (1 | g)"


@pytest.fixture(scope="module")
def rows():
    rng, g = np.random.default_rng(0), np.arange(12).repeat(8)
    x, z = np.tile([0, 0.2, 0.5, 1, 2, 4, 8, 16], 12), rng.normal(size=96)
    top, half = rng.normal(10, 1.5, 12)[g], np.exp(rng.normal(0.5, 0.4, 12)[g] + 0.3 * z)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": rng.normal(top * x / (half + x), 0.4)})


@pytest.fixture(scope="module")
def mixed(trusted, rows):
    return trusted(MIXED, rows)


def test_each_function_and_its_slope_are_those_of_numpy():
    counts = {"clip": 3, "ifelse": 3, "pmin": 2, "pmax": 2}
    at = [np.array([0.13, 0.52, 0.91]), np.array([0.3, 0.2, 0.4]), np.array([0.8, 0.7, 0.6])]
    assert _FUNCTIONS.keys() == NUMPY.keys()
    for name, function in NUMPY.items():
        count = counts.get(name, 1 if name.isidentifier() else 2)
        args = [pt.dscalar() for _ in range(count)]
        value = _FUNCTIONS[name](*args)
        slope = pt.grad(value, args[0], disconnected_inputs="ignore")
        found = Kernel([], args, [value, slope]).bind()(*at[:count])
        above, below = (function(at[0] + step, *at[1:count]) for step in (1e-6, -1e-6))
        np.testing.assert_allclose(found[0], function(*at[:count]), rtol=1e-12, err_msg=name)
        np.testing.assert_allclose(found[1], (above - below) / 2e-6, atol=1e-6, err_msg=name)


def test_the_posterior_equals_a_sum_over_a_grid(trusted, rows, draws_of, assert_follows):
    few = rows[rows.g == 0]
    priors = {"top": Prior("Normal", mu=10, sigma=3), "half": Prior("Gamma", alpha=2, beta=1)}
    fit = trusted(f"{CURVE}, top ~ 1, log(half) ~ 1", few, priors=priors | {"sigma": 1.5})
    top, half = np.meshgrid(np.linspace(0, 25, 400), np.linspace(0.01, 20, 2000))
    means = top[..., None] * few.x.to_numpy() / (half[..., None] + few.x.to_numpy())
    density = np.exp(stats.norm.logpdf(few.y.to_numpy(), means, 1.5).sum(axis=-1))
    margin = (density * stats.norm.pdf(top, 10, 3) * stats.gamma.pdf(half, 2)).sum(axis=1)
    cdf = (np.cumsum(margin) - margin / 2) / margin.sum()
    assert_follows(
        draws_of(fit, "half", "Intercept"), lambda x: np.interp(np.exp(x), half[:, 0], cdf)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", distreg.families.UNIVARIATE)
def test_a_line_written_as_nl_is_that_line_in_every_family(rough, make_rows, respond, name):
    table = make_rows(150)
    data, left, _ = respond(name, table, {distreg.family(name).parameters[0]: 0.4 * table.x})
    line = rough(f"{left} ~ x", data, name, draws=250)
    first = line.model.family.parameters[0]
    implied = first in line.model.family.intercept_in
    right = "nl(b * x), b ~ 1" if implied else "nl(a + b * x), a ~ 1, b ~ 1"
    fits = rough(f"{left} ~ {right}", data, name, draws=250), line
    ours, theirs = (fit.predict({"x": [-0.8, 0.7]}, first, scale="link") for fit in fits)
    assert (np.abs(ours.estimate - theirs.estimate) < 0.5 * theirs.sd).all()
    # Laplace widens its intervals where it warns, which the two fits need not both do.
    if not any(fit.draws.problems for fit in fits):
        np.testing.assert_allclose(ours.sd, theirs.sd, rtol=0.3)


def test_predictions_are_the_expression_of_the_draws(mixed, draws_of):
    top, half, slope, sigma = (
        draws_of(mixed, *row).reshape(-1, 1)
        for row in [
            ("top", "Intercept"),
            ("half", "Intercept"),
            ("half", "z"),
            ("sigma", "Intercept"),
        ]
    )
    new = pd.DataFrame({"x": [0, 1, 30.0], "z": [1, -1, 0.5], "y": [0.2, 4, 9]})
    halves = np.exp(half + slope * new.z.to_numpy())
    mu = top * new.x.to_numpy() / (halves + new.x.to_numpy())
    np.testing.assert_allclose(mixed.predict(new, groups=False).estimate, mu.mean(axis=0))
    only_z = mixed.predict(new[["z"]], "half", groups=False)
    np.testing.assert_allclose(only_z.estimate, halves.mean(axis=0))
    density = stats.norm.pdf(new.y.to_numpy(), mu, np.exp(sigma)).mean(axis=0)
    np.testing.assert_allclose(mixed.log_density(new, groups=False), np.log(density), atol=0.1)
    assert list(mixed.parameters(new, groups=False)) == ["mu", "sigma", "top", "half"]

    ratio = mixed.contrast("z", [0, 1], what="half", ratio=True, groups=False)
    assert ratio.estimate.item() == pytest.approx(np.exp(slope).mean())
    in_z = mixed.slope("z", what="half", scale="link")
    assert in_z.estimate.item() == pytest.approx(slope.mean(), abs=0.003)
    in_x = mixed.slope("x", new=new, groups=False).estimate.item()
    assert in_x == pytest.approx(np.mean(top * halves / (halves + new.x.to_numpy()) ** 2), rel=1e-3)


def test_the_population_of_groups_is_an_integral_of_the_expression(mixed, draws_of):
    top, half, sd = (
        draws_of(mixed, *row).reshape(-1, 1)
        for row in [("top", "Intercept"), ("half", "Intercept"), ("half", "sd(Intercept | g)")]
    )
    z, weights = special.roots_hermitenorm(40)
    each = (top * 0.3 / (np.exp(half + sd * z) + 0.3)) @ weights / weights.sum()
    found = mixed.predict({"x": [0.3], "z": [0]}, groups="average")
    np.testing.assert_allclose(
        found[["lower", "upper"]].iloc[0], np.quantile(each, [0.025, 0.975]), rtol=1e-3
    )


def test_a_row_is_predicted_alike_among_any_others(mixed, rows):
    whole = mixed.predict(rows)
    for some in rows.iloc[[5]], rows.iloc[::-7], rows.iloc[:0]:
        assert_frame_equal(mixed.predict(some), whole.loc[some.index])
    assert mixed.predict({"x": [np.nan], "z": [0], "g": [0]}).isna().all(axis=None)


def test_plots_take_a_quantitys_name(mixed):
    assert mixed.plot("z", what="half").get_ylabel() == "half"
    assert [ax.get_title() for ax in mixed.plot_terms(parameter="top")] == ["top: Intercept | g"]
    assert len(mixed.plot_terms(parameter="mu")) == 3
    assert "half (log link)" in repr(mixed)


def test_weights_missing_values_and_dask_give_the_plain_fit(rough, rows):
    import dask.dataframe as dd

    text, counts = f"{CURVE}, top ~ 1, log(half) ~ z", np.resize([1, 3, 2], len(rows))
    repeated = rows.loc[rows.index.repeat(counts)].reset_index(drop=True)
    plain = rough(text, repeated).summary()
    with pytest.warns(distreg.DataWarning, match="1 in 'x'"):
        gappy = rough(text, pd.concat([repeated, rows.head(1).assign(x=np.nan)]))
    weighted = rough(text.replace("y ~", "y | weights(w) ~"), rows.assign(w=counts))
    for fit in gappy, weighted, rough(text, dd.from_pandas(repeated, npartitions=3)):
        assert (np.abs(fit.summary()["mean"] - plain["mean"]) < 0.1 * plain.sd).all()
        np.testing.assert_allclose(fit.summary().sd, plain.sd, rtol=0.08)


def test_a_curve_of_censored_and_truncated_rows(trusted):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    data = pd.DataFrame({"x": x, "y": rng.normal(10 * x / (2 + x), 1)}).query("y > 3")
    data = data.assign(c=data.y > 8, y=data.y.clip(upper=8))
    text = "y | cens(c) + trunc(lb=3) ~ nl(top * x / (half + x)), top + half ~ 1"
    found = trusted(text, data, method="laplace").summary()
    assert (np.abs(found["mean"] - [10, 2, 0]) < 3 * found.sd).all()


def test_a_smooth_in_a_quantity_and_a_spread_that_follows_the_mean(trusted):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0.2, 10, 400), rng.random(400)
    mu = (10 + 3 * np.sin(6 * z)) * x / (2 + x)
    data = pd.DataFrame({"x": x, "z": z, "y": rng.normal(mu, 0.05 * mu**1.2)})
    text = f"{CURVE}, top ~ s(z), log(half) ~ 1, sigma ~ nl(a + power * log(mu)), a ~ 1, power ~ 1"
    fit, grid = trusted(text, data, method="laplace"), np.linspace(0.05, 0.95, 10)
    top, power = fit.predict({"z": grid}, "top"), fit.summary().loc[("power", "Intercept")]
    assert (np.abs(top.estimate - 10 - 3 * np.sin(6 * grid)) < 3.5 * top.sd).all()
    assert abs(power["mean"] - 1.2) < 3 * power.sd < 0.4


@pytest.mark.parametrize("kind", [distreg.mixture, distreg.hmm])
def test_each_component_has_its_own_quantities(trusted, kind):
    rng = np.random.default_rng(0)
    x, state = rng.uniform(0.5, 10, 200), np.cumsum(rng.random(200) < 0.2) % 2
    y = rng.normal(np.where(state, 10 * x / (1 + x), 5 * x / (3 + x)), 0.3)
    family = kind("gaussian", 2, shared=["sigma"])
    data = pd.DataFrame({"x": x, "y": y})
    fit = trusted(f"{CURVE}, top ~ 1, log(half) ~ 1", data, family, method="laplace")
    for name, truth in {"top1": 5, "half1": 3, "top2": 10, "half2": 1}.items():
        found = fit.predict(data.head(1), name).iloc[0]
        assert abs(found.estimate - truth) < 3.5 * found.sd
    assert (fit.viterbi() == state + 1).all()


@pytest.mark.slow
def test_mcmc_agrees_with_nuts_in_a_mixed_model(mixed, rows, rough, assert_agree):
    assert_agree(mixed, rough(MIXED, rows, method="nuts"))


@pytest.mark.slow
def test_nuts_needs_no_laplace_fit_and_no_moderate_units(
    trusted, rough, rows, assert_agree, monkeypatch
):
    text, tiny = f"{CURVE}, top ~ 1, half ~ 1", rows.assign(x=1e-6 * rows.x, y=1e-6 * rows.y)
    priors = {"half": Prior("Normal", mu=2e-6, sigma=1e-6)}
    ours = trusted(text, tiny, priors=priors)

    def fail(*arguments):
        raise distreg.InferenceError("No approximation.")

    monkeypatch.setattr(nuts, "approximate", fail)
    assert_agree(ours, rough(text, tiny, priors=priors, method="nuts"))


@pytest.mark.parametrize(
    ("formula", "marked", "message"),
    [
        (f"{CURVE}, top ~ 1", "half", "neither a column .* nor the left side of a part"),
        (f"{CURVE}, top ~ 1, hlaf ~ 1", "half", "Did you mean 'hlaf'"),
        ("y ~ nl(a * x), a ~ 1, b ~ 1", "b", "no nl\\(\\) uses it"),
        ("y ~ nl(z * x), z ~ 1", "z", "both a column of the data and something to estimate"),
        ("y ~ nl(a * x), a ~ nl(b + 1), b ~ nl(2 * a)", "a", "a -> b -> a"),
        ("y ~ nl(a * sigma), a ~ 1, sigma ~ nl(mu)", "mu", "mu -> sigma -> mu"),
        ("y ~ x, a ~ nl(b), b ~ nl(a)", "a", "No parameter of the family depends on 'a'"),
        ("y ~ nl(a * x) + z, a ~ 1", "nl(a * x)", "whole right side"),
        ("y ~ nl(a * x), a ~ 1, sigma ~ a", "a", "write this part as nl"),
        ("y ~ nl(2 * x)", "nl(2 * x)", "nothing to estimate"),
        ("y ~ nl(a * s(x)), a ~ 1", "s(x)", "Give it to a named quantity"),
        ("y ~ nl(x - mean(a)), a ~ 1", "a", "only columns"),
        ("y ~ nl(a * y), a ~ 1", "nl(a * y)", "its own predictor"),
        ("y ~ nl(a * x), sqrt(a) ~ 1", "sqrt(a)", "Only log\\(\\) and logit\\(\\)"),
        ("y ~ x, log(sigma) ~ z", "sigma", "has a link already, log"),
        ("y ~ nl(a * x), a ~ 1, log(a) ~ 1", "a", "already models a"),
        ("y ~ nl(mean * x), mean ~ 1", "mean", "another meaning"),
        ("y ~ nl(a * (x > c)), a ~ 1, c ~ 1", "c", "only places a jump"),
        (f"y ~ nl({' + '.join('a' * 201)}), a ~ 1", "nl(a + a", "limit is 200"),
    ],
)
def test_errors_point_at_the_place(rows, formula, marked, message):
    with pytest.raises(distreg.FormulaError, match=message) as caught:
        distreg.Model(formula, rows)
    assert caught.value.formula[slice(*caught.value.span)].startswith(marked)


def test_priors_go_by_the_quantities_names(rows):
    for priors, message in [({"mu": 1}, "give priors to top, half"), ({"tpo": 1}, "'top'")]:
        with pytest.raises(distreg.OptionError, match=message):
            distreg.Model(MIXED, rows, priors=priors)


def test_a_column_in_backticks_may_share_a_parameters_name(rough, rows):
    fit = rough("y ~ nl(a * `sigma`), a ~ 1", rows.rename(columns={"x": "sigma"}))
    assert set(fit.model.data) == {"y", "sigma"}
