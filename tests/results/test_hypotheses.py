"""Hypotheses, joint tests and tables of coefficients."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg import DataWarning, FormulaError, OptionError
from distreg.results.terms.contours import contour_test


@pytest.fixture(scope="module")
def fit(rough, make_rows):
    rows = make_rows()
    rows["town"] = rows.f.map({"a": "Bath", "b": "New York", "c": "a > b, (c]"})
    rows["x z"] = rows.v
    formula = "y ~ x * town + z + log(e) + I(z^2) + `x z` + (1 + x | g), sigma ~ x + w"
    return rough(formula, rows, draws=100)


def test_every_row_of_the_summary_is_found_as_it_is_printed(fit):
    summary = fit.summary()
    for names in (
        [f"{parameter}:{term}" for parameter, term in summary.index],
        [term if own == "mu" or term == "w" else f"sigma:{term}" for own, term in summary.index],
    ):
        table = fit.hypothesis(names)
        np.testing.assert_allclose(table[["estimate", "lower"]], summary[["mean", "lower"]])


def test_a_comparison_gives_left_minus_right_and_its_probability(fit, draws_of):
    x, z = (draws_of(fit, "mu", name).ravel() for name in "xz")
    sd, w = draws_of(fit, "mu", "sd(x | g)").ravel(), draws_of(fit, "sigma", "w").ravel()
    cases = {
        "x > 2 * z": (x - 2 * z, x > 2 * z),
        "(x<2*z)": (x - 2 * z, x < 2 * z),
        "-z^2 + 1e-1 <= exp(sigma:w) - sd(x|g)": (0.1 - z**2 - np.exp(w) + sd, None),
        "abs(z - 0.5) < .1": (np.abs(z - 0.5) - 0.1, np.abs(z - 0.5) < 0.1),
    }
    for text, (difference, holds) in cases.items():
        row = fit.hypothesis(text, prob=0.8).loc[text]
        assert row["estimate"] == pytest.approx(difference.mean())
        assert row["upper"] == pytest.approx(np.quantile(difference, 0.9))
        assert row["probability"] == np.mean(difference <= 0 if holds is None else holds)
    table = fit.hypothesis({"between": "0.4 < z < 0.6", "both": "z > .5 & !(w > 0)", "=": "x = z"})
    expected = [np.mean((z > 0.4) & (z < 0.6)), np.mean((z > 0.5) & (w <= 0)), np.nan]
    np.testing.assert_allclose(table["probability"], expected)
    np.testing.assert_allclose(table["estimate"], [np.nan, np.nan, np.mean(x - z)])


def test_constants_and_several_responses(rough, make_rows, draws_of):
    fit = rough(["y ~ x", "signal ~ x + z"], make_rows(), draws=100)
    sigma = np.exp(draws_of(fit["y"], "sigma", "Intercept"))
    assert fit["y"].hypothesis("sigma")["estimate"].item() == pytest.approx(sigma.mean())
    table, means = (
        fit.hypothesis(["y:x - signal:mu:x", "z", "cor(y, signal)"]),
        fit.summary()["mean"],
    )
    expected = [means["y", "mu", "x"] - means["signal", "mu", "x"], means["signal", "mu", "z"]]
    np.testing.assert_allclose(table["estimate"], [*expected, *fit.correlation()["estimate"]])
    with pytest.raises(FormulaError, match="y:mu:x and signal:mu:x"):
        fit.hypothesis("x > 0")
    assert fit.coefficients().index.names == ["response", "parameter", "term"]
    assert fit.r2().loc["y"].equals(fit["y"].r2())


@pytest.mark.parametrize(
    ("text", "message", "marked"),
    [
        ("x > town[New Yrok]", r"Did you mean 'town\[New York\]'", "town[New Yrok]"),
        ("sigma_x > 0", "Did you mean 'sigma:x'", "sigma_x"),
        ("x > 0 and z > 0", "Write &", "and"),
        ("x 2", "operator", "2"),
        ("x & z > 0", "A comparison belongs here", "x"),
        ("sqrt(w) > 0", "undefined or infinite", "sqrt(w)"),
        ("x = z = 0", "joint_test", "x = z = 0"),
        ("x > 0 & z == 0", "joint_test", "z == 0"),
        ("1 > 0", "names no row", "1 > 0"),
        ("x > open('f').read()", "has no row", "open('f').read()"),
    ],
)
def test_bad_hypotheses_are_pointed_at(fit, text, message, marked):
    with pytest.raises(FormulaError, match=message) as caught:
        fit.hypothesis(text)
    assert text[slice(*caught.value.span)] == marked


# Joint tests


def f_test(y, columns, dropped):
    """Return the p-value for leaving some blocks of columns out of a least-squares fit."""
    full, less = (np.hstack([x for k, x in columns.items() if k != out]) for out in ("", dropped))
    (left, more), df = (np.linalg.lstsq(x, y)[1][0] for x in (full, less)), len(y) - full.shape[1]
    k = full.shape[1] - less.shape[1]
    return stats.f.sf((more - left) / k / (left / df), k, df)


@pytest.mark.parametrize("formula", ["a * b * x", "0 + x * C(b, ref='v') * C(a, ref='r')"])
def test_joint_tests_are_type_three_f_tests_whatever_the_reference(rough, formula):
    rng, n = np.random.default_rng(2), 120
    rows = pd.DataFrame({"a": rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2])})
    rows["b"], rows["x"] = rng.choice(list("uv"), n, p=[0.6, 0.4]), rng.normal(5, 1, n)
    rows["y"] = rng.normal(0.6 * (rows.a == "q") * (rows.b == "v") + 0.1 * rows.x, 1)
    columns = {"1": np.ones((n, 1))}
    for name in "abx":
        own = pd.get_dummies(rows[name], dtype=float).to_numpy()
        own = (rows[["x"]] - rows.x.mean()).to_numpy() if name == "x" else own[:, 1:] - own[:, :1]
        for old, x in list(columns.items()):
            columns[old.strip("1") + name] = (x[:, :, None] * own[:, None]).reshape(n, -1)
    table = rough(f"y ~ {formula}", rows, draws=2500).joint_test().loc["mu"]
    assert len(table) == 7
    for term, row in table.iterrows():
        key = "".join(sorted(part.removeprefix("C(")[0] for part in term.split(":")))
        assert row["df"] == columns[key].shape[1]
        # The default prior pulls a little towards zero.
        assert stats.norm.isf(row["p_value"] / 2) == pytest.approx(
            stats.norm.isf(f_test(rows.y, columns, key) / 2), abs=0.2
        )


@pytest.mark.parametrize(
    ("k", "nu", "p"), [(1, 8, 0.2), (3, 10, 0.04), (3, 10, 1e-3), (150, 200, 0.1)]
)
def test_the_contour_probability_of_a_multivariate_t_is_that_of_an_f(k, nu, p):
    rng = np.random.default_rng(0)
    centre = np.full(k, np.sqrt(stats.f.isf(p, k, nu)))
    draws = stats.multivariate_t(centre, df=nu).rvs(20_000, rng).reshape(-1, k)
    test = contour_test(draws @ rng.normal(size=(k, k)))
    assert test.df == k
    assert np.log(test.p_value) == pytest.approx(np.log(p), abs=0.6 if p < 0.01 else 0.25)


def test_which_terms_have_a_test(rough, make_rows):
    rows = make_rows(200)
    fit = rough("y ~ s(x) + s(w) + s(z, shape='increasing') + (1 | g), sigma ~ f", rows, draws=250)
    with pytest.warns(DataWarning, match="its shape is given"):
        p = fit.joint_test()["p_value"]
    assert p["mu", "s(x)"] < 1e-6 < 0.05 < p["mu", "s(w)"]
    assert np.isnan(p["mu", "s(z)"])
    assert list(fit.joint_test(parameter="sigma").index) == [("sigma", "f")]
    with pytest.raises(OptionError, match="compare"):
        fit.joint_test("(1 | g)")
    with pytest.raises(OptionError, match=r"Did you mean 's\(x\)'"):
        fit.joint_test("s(xx)")


def test_a_curve_is_judged_at_the_rows_or_not_at_all(rough, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.gamma(3, 1, 300)})
    rows["y"] = rng.normal(0.6 * np.sin(rows.x), 1)
    rough("y ~ s(x)", rows, draws=250).save(tmp_path / "fit.nc", include_data=False)
    fit = distreg.load(tmp_path / "fit.nc")
    with pytest.warns(DataWarning, match="new="):
        assert fit.joint_test().isna().all(axis=None)
    assert fit.joint_test("s(x, k=10)", new=rows)["p_value"].item() < 0.01


def test_an_ordinal_model_has_odds_ratios_and_no_hazard_ratios(rough, make_rows):
    rows = make_rows()
    assert list(rough("count ~ x", rows, "cumulative", draws=25).coefficients(True).index) == [
        ("mu", "x")
    ]
    with pytest.raises(OptionError, match="not logarithms"):
        rough("count ~ x", rows, distreg.family("sratio", link="cloglog"), draws=25).coefficients(
            True
        )


def test_the_categories_of_a_response_are_tested_together(rough, make_rows):
    rows = make_rows()
    tests = [rough(f"C(f, ref='{x}') ~ h", rows, "categorical").joint_test() for x in "ac"]
    assert [list(x["df"].items()) for x in tests] == [[(("mu", "h"), 10)]] * 2
    assert tests[0]["p_value"].item() == pytest.approx(tests[1]["p_value"].item(), abs=0.1)


# Coefficients


def test_odds_ratios_are_those_of_the_table_of_counts(rough):
    rows = pd.DataFrame({"exposed": [0, 1], "cases": [200, 450], "n": 1000})
    fit = rough("cases | trials(n) ~ exposed", rows, "binomial")
    row, se = (
        fit.coefficients(True).loc["mu", "exposed"],
        np.sqrt(sum(1 / np.array([200, 800, 450, 550]))),
    )
    expected = 450 / 550 / (200 / 800) * np.array([1, se, np.exp(-1.96 * se), np.exp(1.96 * se)])
    np.testing.assert_allclose(row, expected, rtol=0.04)


def test_only_logarithms_are_exponentiated(rough, fit, make_rows):
    table = fit.coefficients()
    assert not any(term.startswith(("sd(", "cor(")) for _, term in table.index)
    np.testing.assert_allclose(table, fit.summary().loc[table.index].iloc[:, :4])
    with pytest.raises(OptionError, match="parameter='sigma'"):
        fit.coefficients(exponentiate=True)
    ratios = fit.coefficients(exponentiate=True, parameter="sigma")
    np.testing.assert_allclose(np.log(ratios["upper"]), table.loc["sigma", "upper"])
    rows = make_rows().assign(won=lambda rows: rows.y > 0)
    logged = rough("log(e) ~ x + mo(count), alpha ~ z", rows, "skew_normal", draws=25)
    kept = [("mu", "Intercept"), ("mu", "x"), ("mu", "mo(count)"), ("sigma", "Intercept")]
    assert list(logged.coefficients(True).index) == kept
    with pytest.raises(OptionError, match="not logarithms"):
        rough("won ~ x", rows, distreg.family("bernoulli", mu="probit"), draws=25).coefficients(
            True
        )


def axes():
    return matplotlib.figure.Figure().add_subplot()


def test_a_forest_plot_shows_each_row_and_knows_ratios(fit):
    table = fit.coefficients(True, parameter="sigma").iloc[1:]
    ax = distreg.plot_forest(table, ax=axes())
    assert ax.get_xscale() == "log"
    assert [x.get_text() for x in ax.get_yticklabels()] == ["x", "w"]
    assert ax.get_title() == "parameter: sigma"
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["estimate"])
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, table[["lower", "upper"]])
    assert list(ax.lines[1].get_xdata()) == [1, 1]
    plain = distreg.plot_forest(fit.summary(), ax=axes())
    assert (plain.get_xscale(), len(plain.lines)) == ("linear", 1)


def test_a_forest_plot_matches_tables_by_label_and_keeps_text_as_text():
    first = pd.DataFrame({"estimate": [1, 2], "lower": 0, "upper": 3}, ["$a_$", "b"])
    ax = distreg.plot_forest({"one": first, "$^$": first.iloc[::-1].rename({"b": "c"})}, ax=axes())
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), [1, np.nan, 2])
    ax.figure.draw_without_rendering()
    with pytest.raises(OptionError, match="positive"):
        distreg.plot_forest(first, log=True, ax=axes())
    with pytest.raises(OptionError, match="lower and upper"):
        distreg.plot_forest(first[["estimate"]], ax=axes())
