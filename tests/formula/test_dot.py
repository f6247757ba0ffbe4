import pytest

from distreg.design.upgrade import upgrade_dots
from distreg.errors import FormulaError
from distreg.terms import parse

COLUMNS = ["y", "a", "b", "c"]


def terms(linear):
    return " ".join(":".join(node.text for node in product) for product in linear.products)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        # As R's terms() expands them
        ("y ~ . + I(a^2)", "a b c I(a^2)"),
        ("y ~ . + log(a)", "a b c log(a)"),
        ("y ~ . + I(1 / a)", "a b c I(1 / a)"),
        ("y ~ . + I(a - b)", "a b c I(a - b)"),
        ("y ~ . + a:b", "a b c a:b"),
        ("y ~ . + a / b", "a b c a:b"),
        ("y ~ . + a:scale(b)", "a b c a:scale(b)"),
        ("y ~ b + .", "b a c"),
        ("y ~ a + .^2", "a b c a:b a:c b:c"),
        ("y ~ a * .", "a b c a:b a:c"),
        ("y ~ .^2 - a * b", "c a:c b:c"),
        ("y ~ . - a + I(a^2)", "b c I(a^2)"),
        ("y ~ ., sigma ~ a + s(b)", "a b c"),
        ("y ~ . + ti(a, b)", "a b c"),
        ("y ~ . + horseshoe(a:b)", "a b c"),
        # Columns with another role
        ("log(y / a) ~ .", "b c"),
        ("y | trials(a) + weights(b) ~ .", "c"),
        ("y | cens(a) + trunc(lb=b) ~ .", "c"),
        ("y ~ . + offset(log(a))", "b c"),
        ("y ~ . + (a | b)", "a c"),
        ("y ~ . + (1 | a / b)", "c"),
        ("y ~ ., sigma ~ offset(a) + (1 | b)", "c"),
        # Columns whose main effect the part has in another form
        ("y ~ . + s(a, by=b)", "c"),
        ("y ~ . + te(a, log(b))", "c"),
        ("y ~ . + ti(a)", "b c"),
        ("y ~ . + poly(a, 2) + ns(b, 3)", "c poly(a, 2) ns(b, 3)"),
        ("y ~ . + C(a) * scale(b)", "c C(a) scale(b) C(a):scale(b)"),
        ("y ~ . + I((a - median(a)) / 10)", "b c I((a - median(a)) / 10)"),
        ("y ~ . + r2d2(a + center(b))", "c"),
    ],
)
def test_what_the_dot_holds(formula, expected):
    assert terms(parse(formula, COLUMNS).parts[0].linear) == expected


def test_each_part_has_its_own_dot():
    first, second = parse("y ~ . - a + s(b), sigma ~ .", COLUMNS).parts
    assert (terms(first.linear), terms(second.linear)) == ("c", "a b c")
    with pytest.raises(FormulaError, match="no term b"):
        parse("y ~ ., sigma ~ a - b", COLUMNS)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ a + horseshoe(.)", "b c"),
        ("y ~ a * b + horseshoe(.)", "c"),
        ("y ~ a:b + horseshoe(.), sigma ~ c", "a b c"),
        ("y ~ s(a) + horseshoe(. - b)", "c"),
        ("y ~ horseshoe(. + a:b + I(c^2))", "a b c I(c^2) a:b"),
        ("y ~ horseshoe(a + .^2)", "a b c a:b a:c b:c"),
    ],
)
def test_the_dot_in_a_shrinkage_term(formula, expected):
    assert terms(parse(formula, COLUMNS).parts[0].terms[-1].linear) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ . + I(a^2)", ["b c I(a^2)"]),
        ("y ~ . + a:b", ["c a:b"]),
        ("y ~ a + .^2", ["a b c b:c"]),
        ("y ~ . - id, sigma ~ . + log(`a`)", ["b c", "b c log(a)"]),
        ("y ~ ., sigma ~ sin(pi * a)", ["b c", "sin(pi * a)"]),
    ],
)
def test_an_old_formula_keeps_its_terms(formula, expected):
    parts = parse(upgrade_dots(formula, COLUMNS), COLUMNS).parts
    assert [terms(part.linear) for part in parts] == expected


@pytest.mark.parametrize(
    "formula", ["y ~ a + I(b^2)", "y ~ .", "y ~ . - id", "y ~ a + horseshoe(.)", "y ~ .^2 - a:b"]
)
def test_an_old_formula_that_means_the_same_is_kept(formula):
    assert upgrade_dots(formula, COLUMNS) == formula
