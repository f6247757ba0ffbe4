import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from distreg.errors import DataError, DataWarning, FormulaError

R = json.loads(Path(__file__).with_name("model_matrices.json").read_text())


@pytest.mark.parametrize("right", R["matrices"])
def test_columns_equal_those_of_r(linear, right):
    frame = pd.DataFrame(R["data"]).assign(y=np.arange(24.0))
    assert_allclose(linear(f"y ~ {right}", frame).T, R["matrices"][right], atol=1e-8)


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("x * g", ["Intercept", "x", "g[b]", "g[c]", "x:g[b]", "x:g[c]"]),
        ("0 + h + flag", ["h[u]", "h[v]", "flag[True]"]),
        ("poly(x, 2):h - 1", [f"poly(x, 2)[{j}]:h[{h}]" for h in "uv" for j in (1, 2)]),
        ("C(g, ref='b')", ["Intercept", "C(g, ref='b')[a]", "C(g, ref='b')[c]"]),
        ("np.log(x) + log(x) + I(z**2)", ["Intercept", "np.log(x)", "I(z**2)"]),
    ],
)
def test_labels(linear, right, labels):
    assert list(linear(f"y ~ {right}")) == labels


def test_an_interaction_without_margins_spans_every_cell_once(linear, data):
    matrix = linear("y ~ g:h:flag").to_numpy()
    cells = pd.get_dummies(data.groupby(["g", "h", "flag"]).ngroup()).to_numpy(float)
    assert matrix.shape[1] == 12 == np.linalg.matrix_rank(np.hstack([matrix, cells]))


def test_parts_name_their_columns(build):
    design, _ = build("y ~ g * log(x) + bs(z, 4), sigma ~ 1")
    term = design.predictors["mu"].terms[0]
    assert term.parts == {"g": (1, 2), "log(x)": (3,), "bs(z, 4)": (4, 5, 6, 7), "g:log(x)": (8, 9)}
    assert term.part_columns["g:log(x)"] == ("g", "x")
    assert design.predictors["sigma"].constant and not design.predictors["mu"].constant


def test_integers_are_cast_before_arithmetic(linear):
    frame = pd.DataFrame({"y": [1.0, 2, 3], "v": np.array([100, 1, 2], np.int8)})
    assert linear("y ~ I(v**2)", frame)["I(v**2)"][0] == 10_000


def test_offsets_add_up_and_follow_new_data(build, data):
    design, rows = build("y ~ offset(log(x)) + offset(z), sigma ~ 0 + offset(2)")
    assert_allclose(rows.offsets["mu"], np.log(data.x) + data.z)
    assert_allclose(rows.offsets["sigma"], 2)
    doubled = design.transform(data.assign(x=2 * data.x))
    assert_allclose(doubled.offsets["mu"] - rows.offsets["mu"], np.log(2))


def test_a_transform_that_makes_nan_names_the_value(build, data, linear):
    with pytest.raises(
        DataError, match=r"log\(z\) is nan in \d+ rows, first at index \d+, where z"
    ):
        build("y ~ log(z)")
    with pytest.raises(DataError, match=r"log\(z\) is nan"):
        build("y ~ I(log(z) > 0)")
    kept = linear("y ~ ifelse(z > 0, log(z), 0)").iloc[:, 1]
    assert_allclose(kept, np.log(data.z.where(data.z > 0, 1)))


def test_pi_is_a_column_if_there_is_one(linear, data):
    assert_allclose(linear("y ~ I(pi * x)").iloc[:, 1], np.pi * data.x)
    assert_allclose(linear("y ~ I(pi * x)", data.assign(pi=data.z)).iloc[:, 1], data.z * data.x)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + z + I(x - 2 * z)", r"I\(x - 2 \* z\) is collinear with x and z"),
        ("x + I(3 * x + 1)", "collinear with Intercept and x"),
        ("I(x + 1e9) + I(0.3 * (x + 1e9))", "collinear"),
        ("I(0 * x + 7)", "is constant"),
        ("g + I(g == 'b')", r"collinear with g\[b\]"),
        ("x + bs(x, 4)", r"bs\(x, 4\)\[4\] is collinear with Intercept, x"),
        ("I((x > 5) * (x < 3))", "zero in every row"),
        ("x + s(x)", r"s\(x\) is collinear with x"),
        ("I(x + 1e9) + s(x, bs='cr')", r"s\(x\) is collinear"),
        ("x + s(x, by=g)", r"collinear with x: .* Remove x from"),
        ("z + s(x, by=z)", r"s\(x\):z is collinear with z"),
        ("x * z + ti(x, z)", r"ti\(x, z\) is collinear"),
        ("(x + I(2 * x) | g)", r"In \(1 \+ x \+ I\(2 \* x\) \| g\), .* collinear"),
    ],
)
def test_collinear_columns_are_named(build, right, message):
    with pytest.raises(DataError, match=message):
        build(f"y ~ {right}")


@pytest.mark.parametrize(
    "right",
    [
        "far * g",
        "far + s(z) + (far | g)",
        "year + I(year^2) + I(year^3)",
        "I(x * 1e-150) + I(z * 1e150)",
        "s(x) + te(x, z)",
        "s(x) + s(x, by=g)",
        "log(x) + s(x)",
    ],
)
def test_ill_conditioned_is_not_collinear(build, data, right):
    _, rows = build(f"y ~ {right}", data.assign(far=1e9 + data.x / 10, year=2000 + data.site))
    assert rows.n == len(data)


def test_rank_is_judged_on_every_row(linear):
    rng, n = np.random.default_rng(1), 20_000
    frame = pd.DataFrame({"y": rng.normal(size=n), "x": rng.normal(size=n)})
    frame["z"] = frame.x / 3 + 1
    with pytest.raises(DataError, match="collinear"):
        linear("y ~ x + z", frame)
    frame.loc[n - 3, "z"] = 0
    assert linear("y ~ x + z", frame).shape == (n, 3)


def test_more_columns_than_rows_points_to_shrinkage(build):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 30))).add_prefix("x")
    with pytest.raises(DataError, match=r"30 columns, and there are only 10 rows.*horseshoe\("):
        build("x0 ~ .", wide)
    design, rows = build("x0 ~ x1 + horseshoe(., expected=3)", wide)
    term = design.predictors["mu"].terms[1]
    assert (term.name, term.options) == ("horseshoe", {"expected": 3})
    assert_allclose(rows.blocks["mu"][1].values, wide.iloc[:, 2:])


def test_shrinkage_terms(build, data):
    design, _ = build("y ~ g + h + r2d2(g:h + x, importance=[1, 2, 3]) + r2d2(z + I(2 * z))")
    first, second = design.predictors["mu"].terms[1:]
    assert first.labels == ("x", "g[b]:h[v]", "g[c]:h[v]")
    assert (first.name, second.name) == ("r2d2_1", "r2d2_2")
    assert first.options == {"importance": [1, 2, 3]}
    with pytest.raises(DataError, match="constant in the rows used: one"):
        build("y ~ spike_slab(x + one)", data.assign(one=1))
    with pytest.raises(FormulaError, match="Two terms have the effect 'x'"):
        build("y ~ x + horseshoe(x + z)")


def test_learnt_functions_are_frozen(build, data):
    design, rows = build("y ~ poly(x, 2) + I(z - mean(z)), sigma ~ scale(x)")
    three = design.transform(data.iloc[[5, 1, 9]])
    for name in ("mu", "sigma"):
        assert_allclose(three.blocks[name][0].values, rows.blocks[name][0].values[[5, 1, 9]])


def test_a_regression_spline_warns_beyond_its_range(build):
    design, _ = build("y ~ bs(day, 4)")
    with pytest.warns(DataWarning, match=r"day outside 2020-03-\d\d to 2022-01-\d\d, in bs"):
        design.transform({"day": pd.Timestamp("2030-01-01")})


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("C(g, ref='B')", "no level 'B'.* Did you mean 'b'"),
        ("I(g == 'd')", "no level 'd'"),
        ("C(g, levels=['a', 'b'])", "leaves out 'c'"),
        ("log(g)", "'g' is a factor"),
        ("poly(flag, 2)", "distinct values of flag, which is 2"),
        ("I(x > 0)", "only one level"),
        ("scale(0 * x)", "constant"),
    ],
)
def test_variables_that_the_data_cannot_give(build, right, message):
    with pytest.raises(DataError, match=message):
        build(f"y ~ {right}")
