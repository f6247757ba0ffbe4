import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distreg.errors import FormulaError
from distreg.formula import Formula
from distreg.terms import parse

COLUMNS = ["y", "a", "b", "c", "d"]


def expanded(right):
    linear = parse(f"y ~ {right}", COLUMNS).parts[0].linear
    terms = [":".join(node.text for node in product) for product in linear.products]
    return " ".join(["1"] * linear.intercept + terms)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a + b + a", "1 a b"),
        ("a:b + b:a + c", "1 c a:b"),
        ("a * b * c", "1 a b c a:b a:c b:c a:b:c"),
        ("a * b:c", "1 a b:c a:b:c"),
        ("a / b / c", "1 a a:b a:b:c"),
        ("(a + b) / c", "1 a b a:b:c"),
        ("a + b %in% a", "1 a a:b"),
        ("(a + b + c)^2 - b:a", "1 a b c a:c b:c"),
        ("(a + b)**9", "1 a b a:b"),
        ("(a + b) * (a + c)", "1 a b c a:c b:a b:c"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("0 + a", "a"),
        ("(a - 1) + b", "a b"),
        (".", "1 a b c d"),
        (". - b", "1 a c d"),
        (". - (b + c)", "1 a d"),
        ("log(a) + . + s(b), sigma ~ c", "1 log(a) a c d"),
        (".^2 - a:b - d", "1 a b c a:c b:c"),
        ("a +\n\tlog(  `b`  )", "1 a log( b )"),
    ],
)
def test_terms_expand_as_in_r(right, terms):
    assert expanded(right) == terms


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("8 / 4 / 2 - 1 - 1", -1),
        ("2 * 7 %% 4", 6),
        ("2 * 7 % 4", 2),
        ("1 < 2 & !3 < 4 | 0", 0),
        ("2 * pi", 2 * math.pi),
        ("log(1e3, base=10) + .5", 3.5),
    ],
)
def test_arithmetic_has_the_usual_precedence(text, value):
    assert parse(f"y ~ offset({text})").parts[0].offsets[0].value == pytest.approx(value)


def test_the_whole_grammar():
    formula = parse(
        "log(y) | trials(n) + cens(c, u) + trunc(ub=9) ~ te(a, b, k=c(4, 6), bs=['cc', 'cr'], "
        "period=12, by=g) + (0 + a || g/h), sigma ~ r2d2(a * b, r2=0.3, importance=[1, 2, 3])"
    )
    response, (first, second) = formula.response, formula.parts
    assert (response.y.text, response.upper.text, response.upper_bound.value) == ("log(y)", "u", 9)
    smooth, outer, inner = first.terms
    assert dict(smooth.options) == {"k": (4, 6), "bs": ("cc", "cr"), "period": (12, None)}
    assert (outer.correlated, outer.effects.intercept, len(inner.group)) == (False, False, 2)
    assert second.parameter.value == "sigma"
    assert second.text == "r2d2(a * b, r2=0.3, importance=[1, 2, 3])"
    assert dict(second.terms[0].options) == {"r2": 0.3, "importance": (1, 2, 3)}
    assert set(formula.mentions) == set("yncuabgh")


@pytest.mark.parametrize(
    ("formula", "marked", "message"),
    [
        ("y ~ x z + w", "z", "operator such as"),
        ("y ~ 2x", "x", "backticks"),
        ("y ~ x +", "", "ends too soon"),
        ("y ~ x,", "", "parameter ~ terms"),
        ("y + x", "", "response ~ terms"),
        ("~ x", "~", "response ~ terms"),
        ("y ~ x + sigma ~ z", "~", "separated by commas"),
        ("y ~ x; sigma ~ z", ";", "no meaning"),
        ("y ~ x, sigma * nu ~ z", "sigma * nu", "one parameter"),
        ("y ~ s(x, sigma ~ z", "(", "never closed"),
        ("y ~ x)", ")", "Unexpected"),
        ("y ~ `x", "`", "never closed"),
        ("y ~ x − 1", "−", "no meaning"),
        ("y ~ s(x, bs=‘cr’)", "‘", "no meaning"),
        ("y ~ 'x'", "'x'", "no quotes"),
        ("y ~ x^2", "x^2", r"I\(x\^2\)"),
        ("y ~ x**2", "x**2", r"I\(x\^2\)"),
        ("y ~ x * x", "x * x", r"I\(x\^2\)"),
        ("y ~ 2 * x", "2", r"I\(2 \* x\)"),
        ("y ~ 1 / x", "1", r"I\(1 / x\)"),
        ("y ~ x > 1", "x > 1", r"I\(x > 1\)"),
        ("y ~ a - b", "b", "no term b"),
        ("y ~ a - s(a)", "s(a)", "cannot be subtracted"),
        ("y ~ I(3)", "I(3)", "uses no column"),
        ("y ~ I(0 < x < 1)", "0 < x < 1", "own brackets"),
        ("y ~ lgo(x)", "lgo(x)", "Did you mean 'log'"),
        ("y ~ eval('1')", "eval('1')", "runs no code"),
        ("y ~ x.mean()", "x.mean()", "runs no code"),
        ("y ~ sqrt(x, z)", "z", "no place"),
        ("y ~ log(poly(x, 2))", "poly(x, 2)", "several columns"),
        ("y ~ log(s(x))", "s(x)", "term of its own"),
        ("y ~ poly(x)", "poly(x)", "needs a degree"),
        ("y ~ bs(x, 4.5)", "4.5", "whole number"),
        ("y ~ s(x, 5)", "5", "k=5"),
        ("y ~ s(x, k=n)", "n", "f-string"),
        ("y ~ s(x, k=4, k=5)", "k=5", "twice"),
        ("y ~ s(x, perod=4)", "perod=4", "Did you mean 'period'"),
        ("y ~ s(x, scale=True)", "True", "several variables"),
        ("y ~ te(x, z, k=[3, 4, 5])", "[3, 4, 5]", "list of 2"),
        ("y ~ s(x):g", "s(x)", "by=g"),
        ("y ~ s(x) + s(x)", "s(x)", "repeats"),
        ("y ~ x + 1 | g", "x + 1 | g", "own brackets"),
        ("y ~ (1 | p | q | g)", "1 | p | q | g", "one bar"),
        ("y ~ (g | 1)", "1", "after the bar"),
        ("y ~ (0 | g)", "0", "Nothing is left"),
        ("y ~ (s(x) | g)", "s(x)", "group effect"),
        ("y ~ horseshoe(a, b)", "b", r"with \+"),
        ("y ~ horseshoe(a + b, r2=0.5)", "r2=0.5", "no option 'r2'"),
        ("y ~ horseshoe(a - 1)", "a - 1", "columns only"),
        ("y ~ .", ".", "has none"),
        ("y ~ x + weights(w)", "weights(w)", "belongs to the response"),
        ("y ~ cbind(s, f)", "cbind(s, f)", "trials"),
        ("y | weight(w) ~ x", "weight(w)", "Did you mean 'weights'"),
        ("y | cens(c) + cens(d) ~ x", "cens(d)", "twice"),
        ("y | trunc() ~ x", "trunc()", "needs a bound"),
        ("y ~ s(x, k=1001)", "1001", "limit is 1,000"),
        ("y ~ te(a, b, k=40)", "40", "limit is 1,000"),
        ("y ~ poly(x, 1e9)", "1e9", "limit is 20"),
        ("y ~ a:b:c:d:e:f:g:h:i", "a:b:c:d:e:f:g:h:i", "limit is 8"),
    ],
)
def test_errors_point_at_the_place(formula, marked, message):
    with pytest.raises(FormulaError, match=message) as caught:
        parse(formula)
    assert caught.value.formula == formula
    assert formula[slice(*caught.value.span)] == marked


def names(count, joiner):
    return joiner.join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    "right",
    [
        f"({names(40, '+')})^20",
        names(40, "*"),
        f"({names(300, '+')}):({names(299, '+')})",
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "I(" + "x^" * 5000 + "x)",
        "x + " * 60_000 + "x",
    ],
    ids=len,
)
def test_formulas_past_the_limits_are_refused_in_a_short_message(right):
    with pytest.raises(FormulaError, match="limit") as caught:
        parse(f"y ~ {right}")
    assert len(str(caught.value)) < 500


def test_long_and_deep_formulas_within_the_limits():
    assert len(parse(f"y ~ {names(3000, ' + ')}").parts[0].linear.products) == 3000
    assert len(parse(f"y ~ I({names(3000, ' + ')})").parts[0].columns) == 3000
    assert parse("y ~ " + "log(" * 30 + "x" + ")" * 30).parts[0].columns == ("x",)


def test_an_error_in_a_long_formula_shows_its_surroundings():
    with pytest.raises(FormulaError) as caught:
        parse(f"y ~ {names(100, ' +\n')} oops + {names(100, ' + ')}")
    _, line, carets = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == "oops"


def test_a_formula_is_one_string():
    with pytest.raises(FormulaError, match="one string"):
        parse(["y ~ x", "sigma ~ x"])


FUNCTIONS = [
    "s",
    "te",
    "I",
    "log",
    "poly",
    "bs",
    "C",
    "scale",
    "offset",
    "horseshoe",
    "r2d2",
    "c",
    "ifelse",
    "cens",
    "trunc",
    "mean",
]
ATOMS = st.sampled_from([*"abcd.012", "1e999", "'b'", "`a`", "True", "None", "pi", "[]", "[1, 2]"])
OPERATORS = st.sampled_from(
    ["+", "+", "-", "*", "/", ":", "^", "|", "||", "&", "==", "<", "%in%", "%%"]
)
KEYWORDS = st.sampled_from(
    ["", "", *(f"{k}=" for k in ["k", "bs", "by", "period", "ref", "knots", "lb", "raw"])]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, OPERATORS, inner),
        st.builds("{}({})".format, st.sampled_from(["", "-", "!", *FUNCTIONS]), inner),
        st.builds("{}({}, {}{})".format, st.sampled_from(FUNCTIONS), inner, KEYWORDS, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.one_of(
        st.text(),
        st.text("yab~,+-*:^|()[]=.`' 1s").map("y ~ {}".format),
        EXPRESSIONS.map("y ~ {}".format),
        EXPRESSIONS.map("y | {} ~ 1".format),
    )
)
def test_any_text_gives_specs_or_a_formula_error(text):
    try:
        assert isinstance(parse(text, COLUMNS), Formula)
    except FormulaError as error:
        assert 0 <= error.span[0] <= error.span[1] <= len(error.formula)
