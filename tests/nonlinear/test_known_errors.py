"""Meta-analysis: se(), against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg import Prior

PRIORS = {"Intercept": Prior("Normal", mu=0, sigma=2)}
TAU = Prior("HalfNormal", sigma=0.5)


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(0)
    s, names = rng.uniform(0.1, 0.5, 12), [f"${i}^" for i in range(12)]
    return pd.DataFrame({"study": names, "s": s, "y": rng.normal(rng.normal(0.5, 0.4, 12), s)})


@pytest.fixture(scope="module")
def random_effects(trusted, studies):
    priors = PRIORS | {"sd(Intercept | study)": TAU}
    return trusted("y | se(s) ~ 1 + (1 | study)", studies, priors=priors)


def exact(studies):
    """Return a grid of tau, its posterior probabilities, and the mean's moments given each."""
    tau = np.linspace(0, 3, 3001)[:, None]
    weights = 1 / (studies.s.to_numpy() ** 2 + tau**2)
    precision = weights.sum(axis=1) + 1 / 4
    mean = weights @ studies.y.to_numpy() / precision
    fit = (
        np.log(weights).sum(axis=1)
        - np.log(precision)
        - weights @ studies.y**2
        + precision * mean**2
    )
    density = np.exp(fit / 2) * stats.halfnorm.pdf(tau[:, 0], scale=0.5)
    return tau[:, 0], density / density.sum(), mean, 1 / precision


def test_a_common_effect_is_the_weighted_mean(trusted, studies, draws_of, assert_follows):
    fit = trusted("y | se(s) ~ 1", studies, priors=PRIORS)
    _, _, mean, variance = exact(studies)
    assert_follows(draws_of(fit, "mu", "Intercept"), stats.norm(mean[0], variance[0] ** 0.5).cdf)
    assert list(fit.summary().index) == [("mu", "Intercept")]
    np.testing.assert_allclose(fit.predict(studies, "sigma").estimate, studies.s)


def test_heterogeneity_as_groups_or_as_a_residual_is_the_closed_form(
    trusted, studies, random_effects, draws_of, assert_follows
):
    tau, weights, *_ = exact(studies)
    residual = trusted("y | se(s, sigma=True) ~ 1", studies, priors=PRIORS | {"sigma": TAU})
    sigma = np.exp(draws_of(residual, "sigma", "Intercept"))
    for draws in draws_of(random_effects, "mu", "sd(Intercept | study)"), sigma:
        assert_follows(draws, lambda x: np.interp(x, tau, np.cumsum(weights)))
    assert residual.predict(studies, "sigma").estimate[0] == pytest.approx(sigma.mean())


@pytest.mark.parametrize("s", [None, 0.6])
def test_the_prediction_interval_of_a_new_study(studies, random_effects, s):
    tau, weights, mean, variance = exact(studies)
    new = {"study": ["new"]} | ({"s": [s]} if s else {})
    found = random_effects.predict(new, "observation", prob=0.8).iloc[0]
    spread = np.sqrt(variance + tau**2 + (s or 0) ** 2)
    below = [stats.norm.cdf(end, mean, spread) @ weights for end in (found.lower, found.upper)]
    np.testing.assert_allclose(below, [0.1, 0.9], atol=0.03)


def test_students_density_has_the_combined_scale(rough, studies):
    priors = {"Intercept": 0.4, "sigma": 0.3}
    fit = rough("y | se(s, sigma=True) ~ 1", studies, "student", priors=priors)
    nu = np.exp(fit.draws.pooled["nu_coef"])
    density = stats.t.pdf(studies.y, nu, 0.4, np.hypot(studies.s, 0.3)).mean(axis=0)
    np.testing.assert_allclose(fit.log_density(), np.log(density), atol=0.003)
    with pytest.raises(distreg.DataError, match="'s'"):
        fit.log_density(studies[["y"]])


def test_studies_that_agree_by_chance_do_not_tighten_the_defaults(trusted):
    few = pd.DataFrame({"y": [0.3, 0.301, 0.3005], "s": [0.2, 0.3, 0.25]})
    row = trusted("y | se(s) ~ 1", few).summary().iloc[0]
    assert row.sd == pytest.approx(np.sum(few.s**-2) ** -0.5, rel=0.08)


def test_the_forest_plot_shows_each_study_and_the_summaries(studies, random_effects):
    ax = random_effects.plot_forest()
    ax.figure.draw_without_rendering()
    assert [x.get_text() for x in ax.get_yticklabels()] == [
        *studies.study,
        "Mean effect",
        "New study",
    ]
    reported, *_, future = (x.get_segments() for x in ax.collections if hasattr(x, "get_segments"))
    np.testing.assert_allclose(np.array(reported)[:, 1, 0], studies.y + 1.959964 * studies.s)
    new = random_effects.predict({"study": ["new"]}).iloc[0]
    np.testing.assert_allclose(future[0][:, 0], [new.lower, new.upper], atol=0.15)


def test_a_forest_plot_needs_known_errors(rough, studies):
    with pytest.raises(distreg.OptionError, match="known standard errors"):
        rough("y ~ 1", studies).plot_forest()


@pytest.mark.parametrize(
    ("formula", "family", "marked", "message"),
    [
        ("y | se(s - 0.3) ~ 1", "gaussian", "s - 0.3", "must be above zero"),
        ("y | se(0) ~ 1", "gaussian", "0", "must be above zero"),
        ("y | se(s) ~ 1, sigma ~ s", "gaussian", "s", "sigma=True"),
        ("y | se(s, sigma=1) ~ 1", "gaussian", "1", "True or False"),
        ("y | se(s) ~ 1", "logistic", "s", "takes no known standard errors"),
        ("y | se(s) + weights(s, type='precision') ~ 1", "gaussian", "'precision'", "already"),
    ],
)
def test_errors_point_at_the_place(studies, formula, family, marked, message):
    with pytest.raises(distreg.FormulaError, match=message) as caught:
        distreg.Model(formula, studies, family)
    assert formula[slice(*caught.value.span)] == marked


@pytest.mark.slow
def test_mcmc_agrees_with_nuts(trusted, rough, studies, assert_agree):
    data = studies.assign(g=np.arange(12) % 4)
    model = "y | se(s, sigma=True) ~ s + (1 | g)", data, "student"
    assert_agree(trusted(*model), rough(*model, method="nuts"))
