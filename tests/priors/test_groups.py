"""The prior of group effects against the definitions of the LKJ and the multivariate normal."""

import numpy as np
import pytest
from scipy import stats

import distreg
from distreg import Prior

CORRELATIONS = ["cor(Intercept, x | h)", "cor(Intercept, z | h)", "cor(x, z | h)"]


@pytest.mark.parametrize("eta", [1, 4])
def test_every_correlation_of_an_lkj_has_its_beta_margin(make_rows, assert_follows, eta):
    priors = {CORRELATIONS[1]: Prior("LKJ", eta=eta)}
    model = distreg.Model("y ~ (1 + x + z | h)", make_rows(40), priors=priors)
    assert set(model.priors.loc["mu"].loc[CORRELATIONS, "prior"]) == {f"LKJ(eta={eta})"}
    drawn = model.prior_predictive(1000, seed=1).prior
    for label in CORRELATIONS:
        assert_follows(drawn[f"mu_{label}"].to_numpy(), stats.beta(eta + 0.5, eta + 0.5, -1, 2).cdf)


def test_the_density_is_that_of_the_quantities_in_the_summary(make_rows, points_near):
    sds = ["sd(Intercept | h)", "sd(x | h)", "sd(z | h)"]
    priors = dict.fromkeys(sds, Prior("Exponential", lam=2)) | {"sigma": 1}
    priors[CORRELATIONS[0]] = Prior("LKJ", eta=3)
    data = make_rows(40).assign(x=lambda d: d.x + 5)
    model = distreg.Model("y ~ 0 + (1 + x + z | h)", data, priors=priors)
    posterior, gaps = model.posterior, []

    def shown(b, t):
        values = posterior.priors.report(
            b.repeat(len(t), axis=0), posterior.priors.hypers.evaluate(t)[0]
        )
        scales = np.stack([values[f"mu_{label}"] for label in sds + CORRELATIONS], axis=1)
        return scales, values["mu_(1 + x + z | h)"][0]

    for b, t in zip(*(x[:, None] for x in points_near(model, 4, spread=0.5)), strict=True):
        (scales,), effects = shown(b, t)
        sd, correlation = scales[:3], np.eye(3)
        correlation[[0, 0, 1], [1, 2, 2]] = correlation[[1, 2, 2], [0, 0, 1]] = scales[3:]
        normal = stats.multivariate_normal(cov=correlation * np.outer(sd, sd))
        expected = (
            normal.logpdf(effects).sum() - 2 * sd.sum() + 2 * np.linalg.slogdet(correlation)[1]
        )
        jacobian = shown(b, t + 1e-6 * np.eye(6))[0] - shown(b, t - 1e-6 * np.eye(6))[0]
        found = posterior.priors.log_density(posterior.priors.given(t), b)[0][0]
        gaps.append(found - expected - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-6


def test_default_effects_follow_the_reported_sds_and_correlation(make_rows, assert_follows):
    model = distreg.Model("y ~ (1 + x | h)", make_rows(40).assign(x=lambda d: 3 + 2 * d.x))
    drawn = {k: x.to_numpy() for k, x in model.prior_predictive(500, seed=1).prior.items()}
    first = drawn["mu_(1 + x | h)"][:, :, 0, 0] / drawn["mu_sd(Intercept | h)"]
    second = drawn["mu_(1 + x | h)"][:, :, 0, 1] / drawn["mu_sd(x | h)"]
    rho = drawn["mu_cor(Intercept, x | h)"]
    assert_follows(first, stats.norm.cdf)
    assert_follows((second - rho * first) / np.sqrt(1 - rho**2), stats.norm.cdf)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({CORRELATIONS[0]: 0.0}, "share one prior"),
        ({CORRELATIONS[0]: Prior("Normal", mu=0, sigma=1)}, "share one prior"),
        (dict(zip(CORRELATIONS, [Prior("LKJ", eta=x) for x in (1, 2, 2)], strict=True)), "share"),
        ({CORRELATIONS[0]: Prior("LKJ", eta=0)}, "positive number as eta"),
        ({CORRELATIONS[0]: Prior("LKJ")}, "positive number as eta"),
        ({"sd(x | h)": Prior("LKJ", eta=2)}, "correlations of a group term only"),
        ({"sd(x | h)": 0}, "must be above 0"),
        ({"sd(x | h)": Prior("Uniform", lower=-2, upper=-1)}, "no mass"),
    ],
)
def test_impossible_priors_are_refused(make_rows, priors, message):
    with pytest.raises(distreg.OptionError, match=message):
        distreg.Model("y ~ (1 + x + z | h)", make_rows(40), priors=priors)


SHOWN = ["sd(Intercept | h)", "sd(x | h)", "cor(Intercept, x | h)"]


@pytest.fixture(scope="module")
def off_centre(make_rows):
    return make_rows(40).assign(x=lambda d: 1 + d.x, faint=1e-7)


@pytest.mark.parametrize(
    "priors", [{SHOWN[2]: Prior("LKJ", eta=8)}, {SHOWN[0]: Prior("Exponential", lam=9)}]
)
@pytest.mark.slow
def test_setting_one_prior_changes_no_other(trusted, off_centre, draws_of, assert_follows, priors):
    formula, rng = "y | weights(faint, type='frequency') ~ (1 + x | h)", np.random.default_rng(0)
    fit = trusted(formula, off_centre, priors=priors)
    table, plain = fit.model.priors, distreg.Model(formula, off_centre).priors
    assert table[table.source == "default"].equals(plain[table.source == "default"])

    # The default, by hand: half-t sds and a uniform correlation at the mean of x.
    x, unit = off_centre.x, off_centre.y.std(ddof=0)
    centred, slope = np.abs(rng.standard_t(3, (2, 100_000))) * unit / [[1], [x.std(ddof=0)]]
    shared = rng.uniform(-1, 1, len(slope)) * centred
    at_zero = np.sqrt(centred**2 - 2 * x.mean() * shared * slope + (x.mean() * slope) ** 2)
    by_hand = dict(zip(SHOWN, [at_zero, slope, (shared - x.mean() * slope) / at_zero], strict=True))
    drawn = fit.model.prior_predictive(1000, seed=1).prior
    for label in set(SHOWN) - set(priors):
        cdf = stats.ecdf(by_hand[label]).cdf.evaluate
        assert_follows(draws_of(fit, "mu", label), cdf)
        assert_follows(drawn[f"mu_{label}"].to_numpy(), cdf)
