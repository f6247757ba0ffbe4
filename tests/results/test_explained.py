"""R² and the intraclass correlation, against their definitions and known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import distreg
from distreg import OptionError
from distreg.families import UNIVARIATE
from distreg.families.link_scale import residual_variance

LOGISTIC, GUMBEL = np.pi**2 / 3, np.pi**2 / 6


def assert_describes(row, draws, rtol=1e-8):
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]
    np.testing.assert_allclose(row, expected, rtol=rtol)


def test_r2_of_a_line_has_its_closed_form(rough, make_rows, draws_of):
    rows = make_rows(400).assign(y=lambda rows: rows.y + 1e7)
    fit = rough("y ~ x", rows)
    b, ((xx, xy), (_, yy)) = draws_of(fit, "mu", "x").ravel(), np.cov(rows.x, rows.y)
    table = fit.r2()
    assert_describes(table.loc["conditional"], b**2 * xx / (2 * b**2 * xx - 2 * b * xy + yy), 1e-6)
    assert table.loc["marginal"].equals(table.loc["conditional"])
    assert table["estimate"].iloc[0] == pytest.approx(xy**2 / xx / yy, abs=0.01)


def test_r2_with_groups_and_at_new_rows(rough, make_rows):
    rows = make_rows(200).assign(
        y=lambda rows: np.random.default_rng(0).poisson(np.exp(rows.signal))
    )
    fit, new = rough("y ~ x + (1 | g)", rows[:150], "poisson", draws=50), rows[150:].copy()
    new.loc[150, "g"] = None
    table, new = fit.r2(new), new.dropna()
    for name, groups in ("conditional", True), ("marginal", "average"):
        fitted = fit.predict_draws(new, groups=groups)
        left = fitted.sub(new.y, axis=0).var()
        assert_describes(table.loc[name], (fitted.var() / (fitted.var() + left)).to_numpy())


def test_censored_rows_do_not_bias_r2(rough):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = x + rng.normal(size=1500)
    rows = pd.DataFrame({"x": x, "y": np.minimum(y, 0), "c": y > 0})
    estimate = rough("y | cens(c) ~ x", rows, draws=50).r2()["estimate"].iloc[0]
    assert estimate == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
def test_two_categories_have_one_r2_and_icc_in_every_form(rough, make_rows):
    rows = make_rows(400).assign(won=lambda rows: 1 * (rows.y > 0), lost=lambda rows: 1 - rows.won)
    forms = [("won", "bernoulli"), ("won", "cumulative"), ("cbind(lost, won)", "multinomial")]
    fits = [rough(f"{left} ~ x + (1 | g)", rows, family, draws=250) for left, family in forms]
    first, *others = (pd.concat([fit.r2(), fit.icc()])["estimate"] for fit in fits)
    for other in others:
        np.testing.assert_allclose(other, first, atol=0.025)


def test_icc_averages_slopes_and_residual_variances_over_the_rows(rough, make_rows, draws_of):
    rows = make_rows(60)
    fit = rough("y ~ x + (1 + e | g) + (1 | h), sigma ~ z", rows, draws=50)
    names = "sd(Intercept | g)", "sd(e | g)", "cor(Intercept, e | g)", "sd(Intercept | h)"
    a, b, rho, h = (draws_of(fit, "mu", name).ravel() for name in names)
    g = a**2 + 2 * rho * a * b * rows.e.mean() + b**2 * (rows.e**2).mean()
    whole = g + h**2 + (fit.predict_draws(what="sigma") ** 2).mean().to_numpy()
    table = fit.icc(total=True)
    assert list(table.index) == ["(1 + e | g)", "(1 | h)", "total"]
    for (_, row), share in zip(table.iterrows(), (g, h**2, g + h**2), strict=True):
        assert_describes(row, share / whole, 1e-6)
    # With many rows, some stand in for the others.
    np.testing.assert_allclose(
        fit.icc(pd.concat([rows.assign(z=rows.z + 1e-9 * j) for j in range(3)])), table[:2], 0.02
    )


def test_icc_of_counts_is_nakagawas(rough, make_rows, draws_of):
    rows = make_rows().assign(y=lambda rows: np.random.default_rng(0).poisson(np.exp(1 + rows.y)))
    fit = rough("y ~ 1 + (1 | g)", rows, "negative_binomial", draws=50)
    between = draws_of(fit, "mu", "sd(Intercept | g)").ravel() ** 2
    mean = np.exp(draws_of(fit, "mu", "Intercept").ravel() + between / 2)
    within = np.log1p(1 / mean + np.exp(-draws_of(fit, "alpha", "Intercept").ravel()))
    assert_describes(fit.icc().iloc[0], between / (between + within), 2e-3)


@pytest.mark.parametrize(
    ("family", "values", "expected"),
    [
        ("gaussian", {"mu": 1e6, "sigma": 2}, 4),
        ("student", {"mu": 0, "sigma": 2, "nu": 6}, 6),
        ("lognormal", {"mu": 3, "sigma": 2}, 4),
        ("hurdle_lognormal", {"mu": 3, "sigma": 2, "hu": 0.3}, 4),
        ("gamma", {"mu": 5, "shape": 2}, special.polygamma(1, 2)),
        ("weibull", {"mu": 5, "shape": 2}, GUMBEL / 4),
        ("gompertz", {"mu": 5, "shape": 2}, GUMBEL),
        ("beta", {"mu": 0.25, "phi": 8}, special.polygamma(1, [2, 6]).sum()),
        ("beta_binomial", {"mu": 0.25, "phi": 8}, LOGISTIC + special.polygamma(1, [2, 6]).sum()),
        ("poisson", {"mu": 0.1}, np.log(11)),
        ("poisson", {"mu": 1e6}, 1e-6),
        ("negative_binomial", {"mu": 1000, "alpha": 0.3}, np.log1p(1e-3 + 1 / 0.3)),
        ("tweedie", {"mu": 4, "phi": 2, "power": 1.5}, np.log(2)),
        (distreg.family("bernoulli", mu="probit"), {"mu": 0.2}, 1),
        (distreg.family("binomial", mu="log"), {"mu": 0.2}, np.log(5)),
        (distreg.family("poisson", mu="sqrt"), {"mu": 9}, 0.25),
    ],
)
def test_residual_variances_on_the_link_scale(family, values, expected):
    family = distreg.family(family) if isinstance(family, str) else family
    values = {name: np.full((1, 1), float(x)) for name, x in values.items()}
    np.testing.assert_allclose(residual_variance(family, "mu", values), expected, rtol=0.01)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x", "no group term"), ("y ~ x, sigma ~ (1 | g)", "two rows of r2")],
)
def test_an_icc_needs_groups_in_a_location(rough, make_rows, formula, message):
    with pytest.raises(OptionError, match=message):
        rough(formula, make_rows(), draws=25).icc()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too heavy a tail")
@pytest.mark.parametrize("name", UNIVARIATE)
def test_every_family_answers(rough, respond, make_rows, name):
    rows, family = make_rows(), distreg.family(name)
    first = "mu[b]" if family.response_kind == "nominal" else family.parameters[0]
    rows, left, _ = respond(name, rows, {first: 0.4 * rows.signal})
    fit = rough(f"{left} ~ x + f + (1 | g)", rows, name, draws=25)
    shares = [fit.r2()]
    if not (family.angles or family.distribution.needs_decision):
        shares.append(fit.icc())
    assert all(((x > 0) & (x < 1)).all(axis=None) for x in shares)
    for table in *shares, fit.means("f"), fit.coefficients(), fit.smooth("x", parameter=first):
        assert ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()
    assert fit.joint_test()["p_value"].between(0, 1).all()
    assert fit.predict_draws(what="observation", draws=3).shape == (len(rows), 3)
