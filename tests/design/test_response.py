import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg.design import build_design
from distreg.errors import DataError, DataWarning, FormulaError
from distreg.families import family


def test_all_the_response_terms_together(build):
    frame = pd.DataFrame(
        {
            "y": [1, 2, 3, 4, 5],
            "n": [9, 9, 9, 9, np.nan],
            "w": [1, 2, 0.5, 1, 1],
            "c": ["none", "Left", "right ", "interval", "none"],
            "top": [np.nan, np.nan, np.nan, 6, np.nan],
            "u": [8, np.inf, 8, 8, 8],
        }
    )
    formula = "y | trials(n) + weights(w, 'frequency') + cens(c, top) + trunc(lb=1, ub=u) ~ 1"
    with pytest.warns(DataWarning, match=r"Dropped 1 of 5 rows .*\(1 in 'n'\)"):
        design, rows = build(formula, frame, "binomial")
    given = {name: values for name, values in vars(rows.response).items() if values is not None}
    assert {name: list(values) for name, values in given.items()} == {
        "y": [1, 2, 3, 4],
        "weights": [1, 2, 0.5, 1],
        "trials": [9] * 4,
        "censoring": [0, -1, 1, 2],
        "upper": [1, 2, 3, 6],
        "lower_bound": [1] * 4,
        "upper_bound": [8, np.inf, 8, 8],
    }
    aux = design.transform(frame[["n", "u"]], response="aux").response
    assert np.isnan(aux.y).all() and aux.weights is None and aux.censoring is None
    assert_array_equal(aux.trials, [9] * 4)
    unweighted = design.transform(frame.drop(columns="w"), response="all").response
    assert unweighted.weights is None
    assert_array_equal(unweighted.upper, [1, 2, 3, 6])


def test_upper_is_needed_only_for_intervals(build, data):
    frame = data.assign(c=2 * data.flag, top=(data.y + 1).where(data.flag))
    design, _ = build("y | cens(c, top) ~ 1", frame)
    assert design.transform({"y": 1.0, "c": 0}, response="all").response.upper is None
    with pytest.raises(DataError, match="'top', the upper end of an interval, is missing"):
        design.transform({"y": 1.0, "c": 2}, response="all")


@pytest.mark.parametrize("cens", ["flag", "1 - (!flag)", "I(word == 'lost')", "1 * flag"])
def test_censoring_as_a_bool_or_an_expression(build, data, cens):
    frame = data.assign(word=np.where(data.flag, "lost", "died"))
    assert_array_equal(build(f"y | cens({cens}) ~ 1", frame)[1].response.censoring, data.flag)


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("y | cens(g)", "has the value 'a', 'b', 'c'"),
        ("y | cens(flag + 1)", "gives no upper end"),
        ("y | weights(z)", r"weights\(z\) is negative"),
        ("y | weights(0 * x)", "zero in every row"),
        ("y | trunc(lb=0)", "outside the bounds"),
        ("y | trials(v)", "takes no trials"),
        ("g", "3 labels .* family='categorical'"),
    ],
)
def test_bad_responses(build, left, message):
    with pytest.raises(DataError, match=message):
        build(f"{left} ~ 1")


def test_a_binomial_needs_trials(build):
    with pytest.raises(FormulaError, match=r"v \| trials\(n\)"):
        build("v ~ 1", family="binomial")


def test_the_family_checks_the_support(build):
    with pytest.raises(DataError, match=r"2 rows.*zero_one_inflated_beta"):
        build("y ~ 1", pd.DataFrame({"y": [0, 0.2, 0.5, 1]}), "beta")


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        ([True, False, True], (False, True)),
        (pd.array([True, False, True], "boolean"), (False, True)),
        ([1, 0, 1], (0, 1)),
        (["yes", "no", "yes"], ("no", "yes")),
        (pd.Categorical(["dead", "well", "dead"], ["well", "dead"]), ("well", "dead")),
    ],
)
def test_a_binary_response(y, levels):
    design, bound, rows = build_design("y ~ 1", {"y": y}, family("bernoulli"))
    assert design.response.levels == bound.levels == levels
    assert_array_equal(rows.only.response.y, [1, 0, 1])
    assert design.transform({"y": levels[1]}, response="all").response.y == 1


def test_a_binary_response_that_is_not_clear(build, data):
    with pytest.raises(DataError, match=r"coded 1 and 2.*I\(k == 2\)"):
        build("k ~ 1", data.assign(k=data.flag + 1), "bernoulli")
    with pytest.raises(DataError, match="3 labels"):
        build("g ~ 1", family="bernoulli")
    with pytest.raises(DataError, match="only one category"):
        build("k ~ 1", data.assign(k="no"), "bernoulli")
    assert build("k ~ 1", data.assign(k=True), "bernoulli")[1].response.y.all()


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        ([3, -3, 0, -1], (-3, -1, 0, 3)),
        ([10.0, 1, 4, 2], (1, 2, 4, 10)),
        (pd.Categorical(list("azbm"), list("zmxba"), ordered=True), ("z", "m", "b", "a")),
        (pd.Categorical(list("azbm"), list("zmba")), ("z", "m", "b", "a")),
    ],
)
def test_an_ordered_response(build, y, levels):
    design, rows = build("y ~ 1", {"y": y}, "cumulative")
    assert design.response.levels == levels
    assert_array_equal(rows.response.y, [3, 0, 2, 1])


def test_text_has_no_order_until_one_is_declared(build, data):
    for frame in (data, data.astype({"g": "category"})):
        with pytest.raises(DataError, match="no declared order"):
            build("g ~ x", frame, "cumulative")
    design, _ = build("C(g, levels=['a', 'b', 'c']) ~ x", family="cumulative")
    assert design.response.levels == ("a", "b", "c")


def test_thresholds_stand_in_for_the_intercept(build, linear, data):
    assert list(linear("site ~ h + x", family="cumulative")) == ["h[v]", "x"]
    with pytest.raises(DataError, match="is constant"):
        build("site ~ one", data.assign(one=1), "cumulative")
    with pytest.raises(FormulaError, match="cannot be removed"):
        build("site ~ 0 + h", family="cumulative")


def test_an_alias_is_overridden_by_a_part_for_one_parameter(build, data):
    design, bound, _ = build_design("g ~ x", data, family("categorical"))
    first, second = bound.parameters
    assert [predictor.text for predictor in design.predictors.values()] == ["x", "x"]
    design, _ = build(f"g ~ x, `{second}` ~ z", family="categorical")
    assert [predictor.text for predictor in design.predictors.values()] == ["x", "z"]
    with pytest.raises(FormulaError, match="model nothing"):
        build(f"g ~ x, `{first}` ~ v, `{second}` ~ z", family="categorical")


@pytest.mark.parametrize(
    "left",
    [
        *(
            f"{name}(p)"
            for name in [
                "log",
                "log1p",
                "log2",
                "log10",
                "exp",
                "expm1",
                "sqrt",
                "cbrt",
                "logit",
                "expit",
            ]
        ),
        *(
            f"{name}(p)"
            for name in [
                "asin",
                "acos",
                "atan",
                "sinh",
                "tanh",
                "asinh",
                "atanh",
                "scale",
                "center",
            ]
        ),
        "p",
        "-1 / p",
        "I(3 * p / 7 * 2 - 1)",
        "log(2 * p + 1, 3)",
        "I(p^0.3)",
        "I(2^p)",
    ],
)
def test_the_jacobian_equals_a_finite_difference(build, data, left):
    frame, step = data.assign(p=data.x / 11), 1e-6
    design, _ = build(f"{left} ~ 1", frame)
    up, down = (
        design.transform({"p": frame.p + shift}, response="all").response.y
        for shift in (step, -step)
    )
    assert design.response.column == "p"
    expected = np.log(np.abs(up - down) / (2 * step))
    assert_allclose(design.response.log_jacobian(frame), expected, atol=1e-6)


@pytest.mark.parametrize("left", ["abs(y)", "I(y^2)", "y / x", "I(x * x)", "round(x)", "I(y > 0)"])
def test_no_jacobian_unless_one_to_one(build, data, left):
    assert build(f"{left} ~ 1")[0].response.log_jacobian(data) is None
