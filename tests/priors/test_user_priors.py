"""A user's prior acts on the quantity that the summary shows, in the data's units."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import distreg
from distreg import InferenceError, OptionError, Prior

FORMULA = (
    "y | weights(faint, type='frequency') ~ x * f + s(z, k=5) + te(w, v, k=3) + (1 + x | h), "
    "sigma ~ e"
)
PRIORS = {
    "Intercept": Prior("Normal", mu=3, sigma=2),
    "x": Prior("StudentT", nu=7, mu=0.1, sigma=0.05),
    "f": Prior("Normal", mu=[-1, 1], sigma=[0.5, 2]),
    "x:f[c]": Prior("Logistic", mu=0, s=0.02),
    "sd(s(z))": Prior("Normal", mu=0.2, sigma=0.5),
    "sd(te(w, v))[v]": Prior("LogNormal", mu=-1, sigma=0.5),
    "sd(Intercept|h)": Prior("Uniform", lower=1, upper=2),
    "sd(x | h)": Prior("Exponential", lam=10),
    "cor(Intercept, x | h)": Prior("Normal", mu=0.6, sigma=0.5),
    "sigma": {"Intercept": Prior("Normal", mu=2, sigma=0.2), "e": Prior("Normal", mu=0, sigma=0.1)},
    "nu": Prior("Gamma", alpha=8, beta=2),
}
EXPECTED = {
    ("mu", "Intercept"): stats.norm(3, 2).cdf,
    ("mu", "x"): stats.t(7, 0.1, 0.05).cdf,
    ("mu", "f[b]"): stats.norm(-1, 0.5).cdf,
    ("mu", "f[c]"): stats.norm(1, 2).cdf,
    ("mu", "x:f[c]"): stats.logistic(0, 0.02).cdf,
    ("mu", "sd(s(z))"): stats.truncnorm(-0.4, np.inf, 0.2, 0.5).cdf,
    ("mu", "sd(te(w, v))[v]"): stats.lognorm(0.5, 0, np.exp(-1)).cdf,
    ("mu", "sd(Intercept | h)"): stats.uniform(1, 1).cdf,
    ("mu", "sd(x | h)"): stats.expon(0, 0.1).cdf,
    ("mu", "cor(Intercept, x | h)"): stats.truncnorm(-3.2, 0.8, 0.6, 0.5).cdf,
    ("sigma", "Intercept"): stats.norm(2, 0.2).cdf,
    ("sigma", "e"): stats.norm(0, 0.1).cdf,
    ("nu", "Intercept"): lambda eta: stats.gamma(8, 0, 0.5).cdf(np.exp(eta)),
}


@pytest.fixture(scope="module")
def data(make_rows):
    return make_rows(150).assign(x=lambda d: 30 + 10 * d.x, faint=1e-7)


@pytest.fixture(scope="module")
def uninformed(trusted, data):
    """A fit to rows so light that its posterior is the prior."""
    return trusted(FORMULA, data, "student", priors=PRIORS)


@pytest.mark.parametrize("row", EXPECTED, ids=" ".join)
def test_without_data_the_summary_shows_the_prior(uninformed, draws_of, assert_follows, row):
    assert uninformed.method == "mcmc"
    assert_follows(draws_of(uninformed, *row), EXPECTED[row])


def test_pymc_draws_the_same_priors(uninformed, assert_follows):
    drawn = uninformed.model.prior_predictive(500, seed=1).prior
    for variable in uninformed.model.variables:
        for j, label in enumerate(variable.rows):
            if cdf := EXPECTED.get((variable.parameter, label)):
                assert_follows(drawn[variable.name].to_numpy().reshape(1, 500, -1)[:, :, j], cdf)


def test_the_table_tells_the_users_priors_from_defaults(uninformed):
    table = uninformed.model.priors
    assert set(table.index[table.source == "user"]) == set(EXPECTED)
    # A smooth's size follows from its coefficients, and has no prior of its own.
    without = set(uninformed.summary().index) - set(table.index)
    assert without == {("mu", "rms(s(z))"), ("mu", "rms(te(w, v))")}
    assert table.prior["mu", "f[c]"] == "Normal(mu=1, sigma=2)"
    assert table.prior["mu", "sd(s(z))"] == "Normal(mu=0.2, sigma=0.5), truncated"
    assert table.acts_on["nu", "Intercept"] == "natural scale"
    assert table.acts_on["sigma", "Intercept"] == "link scale"


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_number_fixes_the_quantity(rough, data, method):
    fixed = {"Intercept": 1, "x": -0.02, "f[c]": 0, "sd(s(z))": 0.5, "sd(x | h)": np.float32(0.25)}
    fixed["cor(Intercept, x | h)"] = -0.3
    formula, priors = "y ~ x + f + s(z) + (1 + x | h)", fixed | {"nu": np.int64(4)}
    summary = rough(formula, data, "student", priors=priors, method=method, draws=50).summary()
    expected = {("mu", k): float(x) for k, x in fixed.items()} | {("nu", "Intercept"): np.log(4)}
    assert summary["mean"][list(expected)].to_dict() == pytest.approx(expected)
    assert set(summary.index[summary.sd < 1e-12]) == set(expected)
    assert summary.r_hat[list(expected)].isna().all()


def test_fixed_scales_do_not_trouble_the_verdict(trusted, data):
    priors = {"sd(x | h)": 0.01, "cor(Intercept, x | h)": -0.3}
    # The first thinning of so small a model. A run that was found short would have doubled it.
    assert trusted("y ~ (1 + x | h)", data, priors=priors).draws.notes["thinning"] == 2


def test_a_fixed_coefficient_is_an_offset(log_posterior, points_near, data):
    fixed = distreg.Model("y ~ z + x", data, priors={"x": 0.03})
    offset = distreg.Model("y ~ z + offset(0.03 * x)", data)
    b, t = points_near(fixed)
    np.testing.assert_allclose(log_posterior(fixed, b, t), log_posterior(offset, b, t))


def test_a_column_overrides_its_term_and_a_parameter_its_alias(make_rows):
    wide, narrow = Prior("Normal", mu=0, sigma=3), Prior("Normal", mu=0, sigma=0.1)
    priors = {"mu[c]": {"x": narrow}, "h[h2]": narrow, "h": wide, "x": wide}
    table = distreg.Model("f ~ x + h", make_rows(60), "categorical", priors=priors).priors.prior
    assert table["mu[b]", "x"] == table["mu[c]", "h[h1]"] == repr(wide)
    assert table["mu[c]", "x"] == table["mu[b]", "h[h2]"] == repr(narrow)


def test_a_prior_on_a_threshold_or_beside_shrinkage_is_not_shifted(rough, data):
    tight = Prior("Normal", mu=-2, sigma=0.01)
    ordinal = rough("count ~ x", data, "cumulative", priors={"threshold1": tight})
    assert ordinal.summary()["mean"]["threshold1", "Intercept"] == pytest.approx(-2, abs=0.01)
    options = {"priors": {"Intercept": tight}, "method": "mcmc", "draws": 50}
    shrunk = rough("y ~ horseshoe(x + e + z)", data, **options)
    assert shrunk.summary()["mean"]["mu", "Intercept"] == pytest.approx(-2, abs=0.01)


def test_a_constant_takes_its_prior_on_the_natural_scale_whatever_its_link(
    trusted, data, draws_of, assert_follows
):
    priors = {"zi": Prior("Beta", alpha=2, beta=6), "mu": Prior("Normal", mu=3, sigma=2)}
    fit = trusted(
        "count | weights(faint, type='frequency') ~ 1", data, "zero_inflated_poisson", priors=priors
    )
    assert_follows(expit(draws_of(fit, "zi", "Intercept")), stats.beta(2, 6).cdf)
    assert_follows(
        np.exp(draws_of(fit, "mu", "Intercept")), stats.truncnorm(-1.5, np.inf, 3, 2).cdf
    )


@pytest.mark.parametrize(
    ("priors", "name"),
    [
        ({"x": Prior("HalfNormal", sigma=1)}, r"HalfNormal\(sigma=1\) in mu"),
        ({"sigma": Prior("Uniform", lower=0, upper=5)}, r"Uniform\(lower=0, upper=5\) in sigma"),
    ],
)
def test_a_bounded_prior_goes_to_nuts_and_laplace_refuses_it(
    trusted, data, monkeypatch, priors, name
):
    with pytest.raises(InferenceError, match=name):
        trusted("y ~ x", data, priors=priors, method="laplace")

    def reached(*_, **__):
        raise LookupError("NUTS")

    monkeypatch.setattr("nutpie.compile_pymc_model", reached)
    for method in ("auto", "mcmc"):
        with pytest.raises(LookupError, match="NUTS"):
            trusted("y ~ x", data, priors=priors, method=method)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"xx": 1}, r"(?s)'xx'.*Did you mean 'x'"),
        ({"nothing": 1}, r"(?s)Intercept.*f\[b\].*sd\(s\(z\)\).*sd\(Intercept \| h\).*sigma.*nu"),
        ({"sigm": 1}, "Did you mean 'sigma'"),
        ({"s(z)": 1}, r"sd\(s\(z\)\)"),
        ({"(1 | h)": 1}, r"sd\(Intercept \| h\)"),
        ({"e": 1}, "'e'"),
        ({"sigma": {"x": 1}}, "in sigma.*'x'"),
        ({"sigma": 1}, "sigma has a formula"),
        ({"mu": 1}, "mu has a formula"),
        ({"nu": -1}, "nu cannot be fixed at -1"),
        ({"nu": Prior("Uniform", lower=-2, upper=0)}, "no mass"),
        ({"x": "Normal(0, 1)"}, "must be a distreg.Prior"),
        ({"x": stats.norm()}, "must be a distreg.Prior"),
        ({"x": None}, "must be a distreg.Prior"),
        ({"x": True}, "must be a distreg.Prior"),
        ({"x": np.inf}, "must be a distreg.Prior"),
        ({"x": {"sigma": 1}}, "must be a distreg.Prior"),
        ({"x": 1, "mu": {"x": 2}}, "twice"),
        ({"sd(Intercept|h)": 1, "sd(Intercept | h)": 2}, "twice"),
        ({"f": Prior("Normal", mu=[0, 1, 2])}, "3 values of mu, but 'f' has 2"),
        ({0: 1}, "0"),
        ([("x", 1)], "must be a dict"),
    ],
)
def test_nothing_in_priors_is_ignored(data, priors, message):
    with pytest.raises(OptionError, match=message):
        distreg.Model("y ~ x + f + s(z) + (1 | h), sigma ~ e", data, "student", priors=priors)


def test_a_column_with_the_name_of_a_parameter_is_not_guessed_at(data):
    data = data.assign(sigma=data.z)
    with pytest.raises(OptionError, match="both a parameter and a column"):
        distreg.Model("y ~ sigma", data, priors={"sigma": 1})
    table = distreg.Model("y ~ sigma", data, priors={"mu": {"sigma": 1}}).priors
    assert list(table.index[table.source == "user"]) == [("mu", "sigma")]


def test_a_model_keeps_its_own_copy_of_the_priors(data):
    priors = {"sigma": {"e": 1}}
    model = distreg.Model("y ~ x, sigma ~ e", data, priors=priors)
    priors["sigma"]["e"] = 2
    assert model.with_data(data).priors.prior["sigma", "e"] == "fixed at 1"
