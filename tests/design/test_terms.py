import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg.errors import DataError, DataWarning, FormulaError, OptionError


def names(design):
    return [term.name for term in design.predictors["mu"].terms[1:]]


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("s(x,k=5) + te(log(x),z)", ["s(x)", "te(log(x), z)"]),
        ("s(x, by=z) + s(x, by=h)", ["s(x):z", "s(x):h[u]", "s(x):h[v]"]),
        ("s(x, k=4) + s(x, bs='cc', period=2)", ["s(x, k=4)", "s(x, bs='cc', period=2)"]),
        ("(x|g) + (0+z||g)", ["(1 + x | g)", "(0 + z || g)"]),
        ("(1 | g/h/flag)", ["(1 | g)", "(1 | g:h)", "(1 | g:h:flag)"]),
        ("(1 | factor(site))", ["(1 | site)"]),
    ],
)
def test_names(build, right, expected):
    assert names(build(f"y ~ {right}")[0]) == expected


def test_a_factor_by_is_centred_in_each_level_and_brings_its_main_effect(build, data, linear):
    design, rows = build("y ~ s(x, by=g)")
    assert design.predictors["mu"].terms[0].labels == ("Intercept", "g[b]", "g[c]")
    for term, block in zip(design.predictors["mu"].terms[1:], rows.blocks["mu"][1:], strict=True):
        own = data.g == term.level
        assert (term.by, term.variables) == ("g", ("x",))
        assert not block.values[~own].any() and block.values[own].all()
        assert_allclose(block.values.sum(axis=0), 0, atol=1e-9)
    assert len(linear("y ~ C(g, ref='b') + s(x, by=g)").columns) == 3
    assert list(linear("y ~ s(x, by=g) + (1 | g)")) == ["Intercept"]


def test_a_numeric_by_multiplies_an_uncentred_basis(build, data):
    design, rows = build("y ~ s(log(x), by=z)")
    term, values = design.predictors["mu"].terms[1], rows.blocks["mu"][1].values
    assert_allclose(term.covariates(data[["x"]])[:, 0], np.log(data.x))
    assert_allclose(values, term.smooth.evaluate(term.covariates(data)) * data[["z"]].to_numpy())
    assert_allclose(np.abs(values[:, 0]), data.z.abs())


def test_beyond_the_data_a_smooth_is_a_line_with_one_warning(build):
    frame = pd.DataFrame({"x": np.linspace(0, 1, 30), "y": np.arange(30.0)})
    design, _ = build("y ~ s(x), sigma ~ s(x, k=4)", frame)
    with pytest.warns(DataWarning, match=r"3 rows have x outside 0 to 1, in s\(x\)") as caught:
        rows = design.transform({"x": [1, 3, 5, 7]})
    assert len(caught) == 1
    assert_allclose(np.diff(rows.blocks["mu"][1].values, 2, axis=0), 0, atol=1e-8)
    assert design.transform({"x": [5]}, warn=False).n == 1


def test_a_cyclic_smooth_repeats_and_never_extrapolates(build, data):
    design, rows = build("y ~ s(x, bs='cc', period=10)")
    later = design.transform(data.assign(x=data.x + 30))
    assert_allclose(later.blocks["mu"][1].values, rows.blocks["mu"][1].values, atol=1e-9)


def test_the_default_k_is_lowered_and_an_explicit_one_is_not(build, data):
    frame = data.assign(dose=data.site % 4)
    assert build("y ~ s(dose)", frame)[0].predictors["mu"].terms[1].smooth.k == (4,)
    with pytest.raises(DataError, match=r"s\(dose\).*k"):
        build("y ~ s(dose, k=10)", frame)


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("s(x, bs='cc')", FormulaError, r"s\(x\).*period"),
        ("s(x, period=3)", FormulaError, r"s\(x\).*period"),
        ("s(x, order=1)", FormulaError, r"s\(x\).*order"),
        ("s(x, bs='tpp')", FormulaError, "Did you mean 'tp'"),
        ("s(x, shape='increase')", FormulaError, "Did you mean 'increasing'"),
        ("s(g)", DataError, r"s\(g\): .* is a factor"),
        ("s(x, by=rare)", DataError, r"s\(x\):rare\[r\]: too few rows .* Merge"),
        ("(1 | one)", DataError, r"\(1 \| one\): .* only one group.* Remove"),
        ("(1 | g) + (x | g)", FormulaError, r"effect 'Intercept \| g'"),
        ("(1 | poly(x, 2))", FormulaError, "after the bar"),
        ("(1 | C(g, ref='b'))", FormulaError, "no reference level"),
        ("name", DataError, "'name' has a level for each of the 90 rows"),
    ],
)
def test_bad_terms_are_named(build, data, right, error, message):
    frame = data.assign(one="a", rare=["r"] * 3 + ["c"] * 87, name=[f"n{i}" for i in data.index])
    with pytest.raises(error, match=message):
        build(f"y ~ {right}", frame)


def test_a_group_for_each_row(build, data):
    frame = data.assign(row=data.index)
    with pytest.warns(DataWarning, match=r"\(1 \| row\): each of the 90 groups has one row"):
        build("y ~ (1 | row)", frame)
    # Overdispersed counts, a scale for each row and a meta-analysis are all identified.
    for formula, family in [
        ("v ~ (1 | row)", "poisson"),
        ("y ~ 1, sigma ~ (1 | row)", "gaussian"),
        ("y ~ (1 | row), sigma ~ 0 + offset(log(x))", "gaussian"),
    ]:
        assert build(formula, frame, family)[1].n == 90


def test_group_codes_and_effects(build, data):
    design, rows = build("y ~ (x + h | site) + (0 + h || g:flag)")
    (first, second), blocks = design.predictors["mu"].terms[1:], rows.blocks["mu"][1:]
    assert first.levels == tuple(map(str, range(1, 12)))
    assert (first.labels, first.correlated) == (("Intercept", "x", "h[v]"), True)
    assert_array_equal(blocks[0].codes, data.site - 1)
    assert_array_equal(blocks[0].values, np.column_stack([np.ones(90), data.x, data.h == "v"]))
    assert (second.group, second.labels, second.correlated) == ("g:flag", ("h[u]", "h[v]"), False)
    assert list(np.take(second.levels, blocks[1].codes)) == list(data.g + ":" + data.flag.map(str))


def test_new_groups_follow_the_known_ones(build):
    design, _ = build("y ~ x + (1 | site)")
    block = design.transform({"x": 2, "site": ["zz", "3", "99", "zz"]}).blocks["mu"][1]
    assert (block.unseen, list(block.codes)) == (("99", "zz"), [12, 2, 11, 12])
    assert design.transform({"x": 2}, groups=False).blocks["mu"][1] is None


@pytest.mark.parametrize(("column", "label"), [("g", "B"), ("g", "b "), ("site", "03")])
def test_a_misspelt_group_is_not_taken_for_a_new_one(build, column, label):
    design, _ = build(f"y ~ (1 | {column})")
    with pytest.raises(DataError, match="only in spelling"):
        design.transform({column: label})


def test_huge_ids_stay_apart(build, data):
    design, _ = build("y ~ (1 | id)", data.assign(id=data.site + 2**60))
    assert len(design.predictors["mu"].terms[1].levels) == 11


def test_transform_needs_only_the_columns_in_use(build):
    design, _ = build("y ~ x, sigma ~ z")
    new = pd.DataFrame({"x": [1, np.nan, 3]}, index=[7, 7, 2])
    rows = design.transform(new, parameters=["mu"])
    assert (list(rows.keep), rows.n, rows.response) == ([True, False, True], 2, None)
    assert_array_equal(rows.blocks["mu"][0].values, [[1, 1], [1, 3]])
    with pytest.raises(DataError, match="no column 'z'"):
        design.transform(new)
    with pytest.raises(OptionError, match="Did you mean 'sigma'"):
        design.transform(new, parameters=["sigam"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x, sigam ~ z", "no parameter 'sigam'. Did you mean 'sigma'"),
        ("y ~ x, mu ~ z", "first part already models mu"),
        ("y ~ 1, sigma ~ x, sigma ~ z", "already models sigma"),
        ("log(x) ~ z, sigma ~ x", "its own predictor"),
        ("y ~ x + zz", "no column 'zz'. Did you mean 'z'"),
        ("y ~ . - dya", "no column 'dya'. Did you mean 'day'"),
    ],
)
def test_parts_and_columns_that_do_not_exist(build, formula, message):
    with pytest.raises(FormulaError, match=message):
        build(formula)
