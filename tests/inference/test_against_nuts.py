"""The blocked sampler and NUTS share no sampling code, so each is a test of the other."""

import numpy as np
import pytest

import distreg
from distreg import Prior

slow = pytest.mark.slow


@pytest.fixture
def compare(trusted, by_nuts, assert_agree):
    def run(*model, **options):
        ours, reference = trusted(*model, **options), by_nuts(*model, **options)
        assert (ours.method, reference.method) == ("mcmc", "nuts")
        assert ours.summary().ess.min() >= 400
        assert_agree(ours, reference)
        np.testing.assert_allclose(ours.edf(), reference.edf(), atol=0.5, rtol=0.1)

    return run


@slow
@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "student",
        "beta",
        "gamma",
        "lognormal",
        "bernoulli",
        "poisson",
        "negative_binomial",
    ],
)
def test_each_common_family(compare, make_rows, respond, name):
    rows, (first, *others) = make_rows(200), distreg.family(name).parameters
    effects = {first: 0.7 * np.sin(2.5 * rows.x)} | dict.fromkeys(others[:1], 0.4 * rows.z)
    data, _, _ = respond(name, rows, effects)
    compare("y ~ s(x, k=6) + f" + "".join(f", {p} ~ z" for p in others[:1]), data, name)


@slow
def test_five_groups_a_group_sd_of_zero_and_a_smooth_in_both_parameters(compare, make_rows):
    rows = make_rows(120)
    five = np.arange(120) % 5
    y = np.sin(2.5 * rows.x) + np.array([-1, 0.2, 0.9, -0.3, 0.5])[five]
    y += np.exp(0.5 * rows.z - 0.7) * np.random.default_rng(1).normal(size=120)
    data = rows.assign(five=five, y=y)
    compare("y ~ s(x, k=6) + (1 | five) + (1 | h), sigma ~ s(z, k=4)", data)


@slow
def test_correlated_slopes_an_offset_and_weights_in_counts(compare, make_rows, respond):
    rows = make_rows(120)
    data, _, _ = respond("poisson", rows, {"mu": 0.5 * rows.signal + np.log(rows.e)})
    compare("y | weights(count) ~ f + z + offset(log(e)) + (1 + x | g)", data, "poisson")


@slow
@pytest.mark.parametrize(
    "right",
    [
        "bs(x, 5) + ns(z, 3) + poly(w, 2) + f * v",
        "s(x, bs='cr') + s(z, bs='ps') + s(month, bs='cc', period=12)",
        "s(x, by=f, k=5) + s(w, by=z, k=5)",
        "s(x, z, k=15)",
        "te(x, z, k=4)",
        "s(x, k=5) + s(z, k=5) + ti(x, z, k=3)",
        "s(x, k=6, shape='increasing') + s(z, k=6, shape='convex')",
        "(1 + x + z | g)",
        "x + (x || g) + (1 | h), sigma ~ (1 | g)",
        "x + (1 | f/h)",
    ],
)
def test_each_kind_of_term(compare, make_rows, right):
    compare(f"y ~ {right}", make_rows(200))


@slow
def test_user_priors_of_every_kind(compare, make_rows):
    priors = {
        "Intercept": Prior("StudentT", nu=4, mu=1, sigma=0.3),
        "z": Prior("Laplace", mu=0, b=0.1),
        "f": Prior("Normal", mu=[0, 1], sigma=0.2),
        "w": 0.1,
        "sd(s(x))": Prior("Normal", mu=0.2, sigma=0.3),
        "sd(Intercept | g)": Prior("Uniform", lower=0.1, upper=0.6),
        "cor(Intercept, v | g)": Prior("Normal", mu=0.5, sigma=0.4),
        "sigma": Prior("Gamma", alpha=20, beta=30),
        "nu": 5,
    }
    compare("y ~ z + f + w + s(x, k=6) + (1 + v | g)", make_rows(100), "student", priors=priors)


@slow
def test_an_ordinal_response(compare, make_rows, respond):
    rows = make_rows(200)
    data, _, _ = respond("cumulative", rows.assign(z=rows.z + 3), {"mu": rows.signal})
    compare("y ~ z + s(x, k=5) + (1 | g)", data, "cumulative")


@slow
def test_censored_and_truncated_times(compare, make_rows, respond):
    rows = make_rows(200)
    data, _, _ = respond("weibull", rows, {"mu": 0.5 * rows.x})
    data = data[data.y > 0.4].assign(c=lambda d: d.y > 3, y=lambda d: d.y.clip(upper=3))
    compare("y | cens(c) + trunc(lb=0.4) ~ x, shape ~ z", data, "weibull")
