"""What me() and mi() take, what they refuse, and the models that their variables get."""

import numpy as np
import pytest

import distreg
from distreg import Prior


@pytest.fixture(scope="module")
def rows(study):
    rows = study(60)
    holes = {"kind": rows.f.where(rows.m.notna()), "flag": 1.0 * (rows.m > 2).where(rows.m.notna())}
    return rows.assign(**holes, none=np.nan, of_g=rows.g.where(rows.g > 0) ** 2, t=rows.index)


@pytest.mark.parametrize(
    ("formula", "message", "at"),
    [
        ("y ~ mi(kind)", r"is a factor.*data=\[d1, d2", "kind"),
        ("y ~ mi(C(g))", r"is a factor.*data=\[d1, d2", "C(g)"),
        ("y ~ mi(flag)", r"only two values.*data=\[d1, d2", "flag"),
        ("y ~ me(f, 1)", "Misclassified", "f"),
        ("y ~ mi(none)", "missing in every row", "none"),
        ("y ~ me(w)", r"Write me\(w, sx\)", "me(w)"),
        ("y ~ me(w, z)", "must be positive", "z"),
        ("y ~ mi(w, m)", "m is nan", "m"),
        ("y ~ me(w, 5)", "explain all the spread", "5"),
        ("y ~ me(w, sx, gr=g)", "no option 'gr'", "gr=g"),
        ("y ~ s(mi(m))", "only be a linear term", "mi(m)"),
        ("me(y, 1) ~ z", "is for a predictor", "me(y, 1)"),
        ("y ~ log(mi(m))", r"as in mi\(log\(m\)\)", "mi(m)"),
        ("y ~ (mi(m) | g)", "only be a linear term", "mi(m)"),
        ("y ~ mo(g):mi(m)", "only be a linear term", "mi(m)"),
        ("y ~ offset(me(w, 1))", "only be a linear term", "me(w, 1)"),
        ("y ~ nl(a * mi(m)), a ~ 1", "part of a quantity", "mi(m)"),
        ("y ~ mi(m), mu(m) ~ nl(a * z), a ~ 1", "cannot be nl", "nl(a * z)"),
        ("y ~ mi(m) * mi(v)", "cannot interact", "mi(v)"),
        ("y ~ mi(m), sigma ~ m", "takes it as known", "mi(m)"),
        ("y ~ mi(y)", "takes it as known", "mi(y)"),
        ("y ~ me(w, 0.1), sigma ~ me(w, 0.2)", "both say", "me(w, 0.2)"),
        ("y ~ z, mu(z) ~ 1", r"no term is mi\(z\)", "mu(z)"),
        ("y ~ mi(m), mu(m) ~ 1, mu(m) ~ z", "already models", "mu(m)"),
        ("y ~ mi(m), mu(m) ~ y", "its own predictor", "y"),
        ("y ~ mi(m), mu(m) ~ mi(v), mu(v) ~ mi(m)", "m -> v -> m", "mi(m)"),
        ("y ~ mi(m), sigma(m) ~ mi(v)", "known exactly", "mi(v)"),
        ("y ~ mi(m) + ar(t)", r"ar\(\) correlates them", "mi(m)"),
        ("y | mi() ~ z", "without a response is dropped", "mi()"),
    ],
)
def test_refusals_point_at_their_cause(rows, formula, message, at):
    with pytest.raises(distreg.DistregError, match=message) as caught:
        distreg.Model(formula, rows)
    line, carets = str(caught.value).splitlines()[-2:]
    assert line[carets.index("^") : len(carets)] == at


def test_limits(rows):
    with pytest.raises(distreg.FormulaError, match="hidden Markov"):
        distreg.Model("y ~ mi(m)", rows, distreg.hmm("gaussian", 2))
    wide = rows.assign(**{f"x{j}": np.roll(rows.w, j) for j in range(9)})
    calls = [f"me(x{j}, 0.1)" for j in range(9)]
    with pytest.raises(distreg.FormulaError, match="at most 8 predictors"):
        distreg.Model(f"y ~ {' + '.join(calls)}", wide)
    with pytest.raises(distreg.DataError, match="act on 3 parameters"):
        distreg.Model("y ~ {}, sigma ~ {}, nu ~ {}".format(*calls), wide, "student")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ me(w, sx)", {"w": "1"}),
        ("y ~ mi(m) * f + z, sigma ~ scale(z) + sx", {"m": "f + z + sx"}),
        ("y ~ mi(m):z + s(t, by=f) + offset(log(sx))", {"m": "z + log(sx) + t"}),
        ("y ~ mi(m) + (z | p | g)", {"m": "z + (1 | g)"}),
        ("y ~ mi(of_g) + (1 | g)", {"of_g": "1"}),
        ("count ~ mi(m) + (1 | t)", {"m": "1"}),
        ("y ~ mi(m) + mi(v) + z", {"m": "z", "v": "z + mi(m)"}),
        ("y ~ mi(m) + mi(v), mu(v) ~ s(z)", {"v": "s(z)", "m": "mi(v)"}),
        ("y ~ mi(m), mu(m) ~ mi(v)", {"v": "1", "m": "mi(v)"}),
    ],
)
def test_the_default_model_has_the_other_predictors(rows, formula, expected):
    model = distreg.Model(formula, rows, "poisson" if "count" in formula else "gaussian")
    design = model._unsettled[0].design
    assert [(x.name, design.predictors[f"mu({x.name})"].text) for x in design.uncertain] == [
        *expected.items()
    ]
    assert model.nobs == len(rows)


def test_a_dot_leaves_out_the_variable_and_its_errors(rows):
    model = distreg.Model("y ~ me(w, sx) + .", rows[["y", "w", "sx", "z"]])
    assert list(model.design()) == ["Intercept", "me(w)", "z"]


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ m", r"write it as mi\(m\)\.$"),
        ("y ~ me(m, sx)", r"write it as mi\(m, sx\)\.$"),
        ("y ~ kind", r"mi\(\) keeps rows that lack a number"),
        ("m ~ z", r"in 'm'\)\.$"),
        ("y ~ (1 | of_g)", r"in 'of_g'\)\.$"),
    ],
)
def test_the_warning_about_dropped_rows(rows, formula, advice):
    with pytest.warns(distreg.DataWarning, match=advice):
        distreg.Model(formula, rows)


def test_priors_go_by_the_names_of_the_summary(rows, rough):
    priors = {"mi(m)": 0.0, "mu(m)": {"z": Prior("Normal", mu=3, sigma=1e-3)}, "sigma(m)": 2.0}
    means = rough("y ~ mi(m) + z", rows, priors=priors, draws=50).summary()["mean"]
    found = [means[key] for key in [("mu", "mi(m)"), ("mu(m)", "z"), ("sigma(m)", "Intercept")]]
    np.testing.assert_allclose(found, [0, 3, np.log(2)], atol=0.01)
