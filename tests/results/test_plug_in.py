"""Plug-in centiles are those that a reader computes from the table of parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import distreg

Q = np.array([0.001, 0.5, 0.97])
FEW = {"draws": 25}


@pytest.fixture(scope="module")
def girls():
    return distreg.datasets.load("nhanes").query("sex == 'female' and age < 20").iloc[:300]


@pytest.fixture(scope="module")
def lms(rough, girls):
    # Enough draws that the predictive form thins them, which the table does not.
    return rough("bmi ~ age, sigma ~ age", girls, "bccg", draws=500)


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows(60)


def core_of(family, table):
    if family == "bcpe":
        scale = np.sqrt(special.gamma(1 / table.tau) / special.gamma(3 / table.tau))
        return stats.gennorm(table.tau, scale=scale)
    return stats.t(table.tau) if family == "bct" else stats.norm


@pytest.mark.parametrize("family", ["bccg", "bct", pytest.param("bcpe", marks=pytest.mark.slow)])
def test_they_are_the_formulas_of_the_lms_method(rough, girls, lms, family):
    fit = lms if family == "bccg" else rough("bmi ~ age, sigma ~ age", girls, family, **FEW)
    new = pd.DataFrame({"age": [3, 8, 12, 17], "bmi": [10.0, 16, 45, 30]}, index=[7, 7, 2, 0])
    table = fit.parameters(new)
    power, median, spread = (table[name].to_numpy() for name in ("nu", "mu", "sigma"))
    assert (power < 0).all()  # so that it is the upper tail of z that is cut off
    core, z = core_of(family, table), ((new.bmi / median) ** power - 1) / (power * spread)
    kept = core.cdf(1 / (spread * np.abs(power)))
    centiles = core.cdf(z) / kept
    assert np.allclose(fit.cdf(new, plug_in=True), centiles, rtol=1e-8, atol=0)
    assert np.allclose(fit.zscore(new, plug_in=True), stats.norm.ppf(centiles), atol=1e-7)
    curves = median * (1 + power * spread * core.ppf(Q[:, None] * kept)) ** (1 / power)
    assert np.allclose(fit.quantile(new, Q, plug_in=True), curves.T, rtol=1e-8)
    assert fit.zscore(new, plug_in=True).index.equals(new.index)


def test_the_predictive_tails_are_heavier(lms):
    child = {"age": 10, "bmi": 9.5}
    assert lms.zscore(child, plug_in=True).item() + 0.2 < lms.zscore(child).item() < -3


def test_the_chart_and_its_check_use_the_same_centiles(lms, girls):
    lines = lms.plot_centiles("age", Q, plug_in=True).lines[-len(Q) :]
    wanted = lms.quantile({"age": lines[0].get_xdata()}, Q, plug_in=True)
    assert np.allclose([line.get_ydata() for line in lines], wanted.T, rtol=1e-9)
    some = girls.dropna(subset="bmi")
    under = lms.quantile(some, Q, plug_in=True).ge(some.bmi, axis=0).mean()
    assert np.allclose(lms.centile_table(q=Q, plug_in=True)[Q], [under])


def test_a_shared_file_gives_the_same(lms, tmp_path):
    lms.save(tmp_path / "chart.nc", include_data=False)
    new = pd.DataFrame({"age": [5, np.nan], "bmi": 22})
    found = distreg.load(tmp_path / "chart.nc").zscore(new, plug_in=True)
    pd.testing.assert_series_equal(found, lms.zscore(new, plug_in=True))
    assert found.isna().tolist() == [False, True]
    assert lms.zscore(new[:0], plug_in=True).empty


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + (1 | g), sigma ~ (1 | h)",
        "y | se(e / 4, sigma=True) ~ x",
        "y | se(e) ~ x",
        "y | trunc(lb=-3) ~ x",
        "y ~ nl(a * exp(b * x)), a ~ 1, b ~ 1",
    ],
)
def test_normal_models_of_every_form(rough, rows, formula):
    fit, new = rough(formula, rows, **FEW), rows[:6].assign(h=["new", *rows.h[1:6]])
    table = fit.parameters(new)
    sd = np.hypot(table.sigma, new.e / 4) if "sigma=True" in formula else table.sigma
    lower = (-3 - table.mu) / sd if "trunc" in formula else -np.inf
    wanted = stats.truncnorm.cdf(new.y, lower, np.inf, table.mu, sd)
    assert np.allclose(fit.cdf(new, plug_in=True), wanted, rtol=1e-9)


def test_imputed_tables_and_several_responses(rough, rows):
    def scores(table, y):
        return (y - table.mu) / table.sigma

    pooled = rough("y ~ x", [rows, rows.assign(x=rows.x.where(rows.z > 0, 0.0))], **FEW)
    assert np.allclose(pooled.zscore(plug_in=True), scores(pooled.parameters(), rows.y))
    joint = rough(["y ~ x", "w ~ z"], rows, **FEW)
    for name in joint:
        wanted = scores(joint.parameters()[name], rows[name])
        assert np.allclose(joint.zscore(plug_in=True)[name], wanted)


@pytest.mark.slow
def test_a_mixture_has_the_weights_of_the_table(rough, rows):
    rows = rows.assign(y=rows.v + 10 * (np.arange(60) % 4).clip(max=2))
    fit = rough("y ~ 1", rows, distreg.mixture("gaussian", "gaussian", "gaussian"), **FEW)
    table = fit.parameters()
    wanted = sum(
        table[f"weight{j}"] * stats.norm.cdf(rows.y, table[f"mu{j}"], table[f"sigma{j}"])
        for j in "123"
    )
    assert np.allclose(fit.cdf(plug_in=True), wanted, rtol=1e-9)


@pytest.mark.slow
def test_each_category_of_a_composition(rough, rows):
    counts = np.random.default_rng(0).multinomial(20, [0.2, 0.3, 0.5], 60)
    rows = rows.assign(**dict(zip("abc", counts.T, strict=True)))
    fit = rough("cbind(a, b, c) ~ x", rows, "multinomial", **FEW)
    shares = special.softmax(np.c_[np.zeros(60), fit.parameters()], axis=1)
    assert np.allclose(fit.cdf(plug_in=True), stats.binom.cdf(counts, 20, shares))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["hurdle_gamma", "beta_binomial", "cumulative", "von_mises"])
def test_other_kinds_of_response(rough, respond, rows, family):
    data, left, _ = respond(family, rows, {})
    fit = rough(f"{left} ~ x", data, family, **FEW)
    own = fit.model.family
    values = {name: fit.parameters()[name].to_numpy() for name in own.parameters}
    values |= {"trials": data.n.to_numpy()} if own.needs_trials else {}
    y = data.y.cat.codes if own.levels else data.y
    assert np.allclose(fit.cdf(plug_in=True), own.cdf(y, **values), rtol=1e-9)


def test_what_no_table_gives_is_refused(rough, rows):
    fit = rough("y ~ x + (1 | g)", rows, **FEW)
    for options, message in [
        ({"plug_in": True, "groups": "average"}, "groups=False for a typical group"),
        ({"plug_in": True, "given": rows}, "given= does not change"),
        ({"plug_in": "yes"}, "plug_in must be True or False"),
    ]:
        with pytest.raises(distreg.OptionError, match=message):
            fit.zscore(rows, **options)


@pytest.mark.slow
def test_a_hidden_markov_model_is_refused(rough, rows):
    series = rows.assign(y=rows.v + 6 * (np.arange(60) // 10 % 2))
    fit = rough("y ~ 1", series, distreg.hmm("gaussian", 2), **FEW)
    with pytest.raises(distreg.OptionError, match="no plug-in form"):
        fit.cdf(plug_in=True)
