"""Names, links, state, default priors and the checks of a response."""

import json
import pickle
from dataclasses import astuple, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from distreg.errors import DataError, DataWarning, OptionError
from distreg.families import Response, as_family, family, from_state
from distreg.families.links import LINKS


def numbers(defaults):
    return np.array([astuple(default)[:3] for default in defaults.values()])


def test_state_and_pickle_round_trip(case):
    chosen = case.family
    assert from_state(json.loads(json.dumps(chosen.state()))) == chosen
    assert pickle.loads(pickle.dumps(chosen)) == chosen
    assert as_family(chosen) is chosen


@pytest.mark.parametrize(
    "chosen",
    [
        family("asymmetric_laplace", quantile=0.9),
        family("cumulative", mu="probit", levels=np.array([-3, 0, 4])),
        family("bernoulli", link="cloglog").bind([False, True]),
        family("gaussian", sigma="softplus"),
    ],
    ids=repr,
)
def test_settings_are_saved(chosen):
    assert from_state(json.loads(json.dumps(chosen.state()))) == chosen != family(chosen.name)
    assert eval(repr(chosen)) == chosen


def test_categories_get_their_parameters_from_the_levels():
    ordered, nominal = (family(name).bind("abc") for name in ("cumulative", "categorical"))
    assert ordered.links == {"mu": "identity", "threshold1": "identity", "gap2": "log"}
    assert ordered.intercept_in == {"mu": "threshold1"}
    assert ordered.derived(threshold1=-1.0, gap2=3.0) == {"threshold2": 2.0}
    assert (nominal.first, nominal.aliases) == ("mu", {"mu": ("mu[b]", "mu[c]")})
    for name, levels in (("bernoulli", "abc"), ("cumulative", "a"), ("categorical", "a")):
        with pytest.raises(DataError, match="two categories"):
            family(name).bind(levels)


@pytest.mark.parametrize("link", LINKS.values(), ids=repr)
def test_links_invert(link):
    eta = np.array([0.2, 0.9, 2.5])
    assert_allclose(link.apply(link.inverse(eta)), eta)
    assert pickle.loads(pickle.dumps(link)) is link


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: family("negbinomial"), "Did you mean 'negative_binomial'"),
        (lambda: family("BCT"), "Did you mean 'bct'"),
        (lambda: family("NO"), "Did you mean 'gaussian'"),
        (lambda: family("gausian"), "Did you mean 'gaussian'"),
        (lambda: as_family(3), "A family is a name"),
        (lambda: family("gaussian", sgima="log"), "Did you mean 'sigma'"),
        (lambda: family("gaussian", levels="ab"), "Unknown parameter or option"),
        (lambda: family("gaussian", mu="logit"), "Unknown link for mu"),
        (lambda: family("beta", mu="probti"), "Did you mean 'probit'"),
        (lambda: family("student", nu=4), "priors={'nu': 4}"),
        (lambda: family("asymmetric_laplace", quantile=90), "between 0 and 1"),
        (lambda: family("beta").logpdf(0.5, mu=0.5), "needs phi"),
        (lambda: family("binomial").mean(mu=0.5), "needs trials"),
        (lambda: family("poisson").mean(mu=1, trials=3), "Unknown parameter"),
        (lambda: family("poisson").quantile(95, mu=1), "from 0 to 1"),
        (lambda: family("poisson").probabilities(mu=1), "no categories"),
        (lambda: family("cumulative").mean(mu=0, thresholds=[1, 0]), "increasing order"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(OptionError) as error:
        call()
    assert message in str(error.value)


def test_a_parameter_out_of_range_gives_nan():
    assert np.isnan(family("gamma").logpdf(1, mu=[-1, 1], shape=2)).tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "y", "fields", "message"),
    [
        ("beta", [0, 0.5, 1], {}, "2 rows of 3, such as 0. Use 'zero_one_inflated_beta'"),
        ("beta", [0.5, 1], {}, "1 row of 2, namely 1.*'one_inflated_beta'"),
        ("beta", [12.5, 80], {}, "percentages"),
        ("gamma", [0, 2.5], {}, "'hurdle_gamma'"),
        ("lognormal", [-1, 2], {}, "'gaussian'"),
        ("poisson", [1.5, 2], {}, "whole numbers.*1.5.*'gamma'"),
        ("bernoulli", [0, 3], {}, "'poisson'"),
        ("von_mises", [10, 270], {}, "radians"),
        ("binomial", [1, 2], {}, r"y \| trials\(n\)"),
        ("binomial", [0.2, 0.5], {"trials": [5, 5]}, "'beta'"),
        ("binomial", [1, 7], {"trials": [5, 5]}, "exceeds.*7"),
        ("binomial", [1, 1], {"trials": [5, 2.5]}, "whole number.*2.5"),
        ("poisson", [1, 2], {"trials": [5, 5]}, "takes no trials"),
        ("poisson", [1, 2], {"weights": [1, -1]}, "negative"),
        ("poisson", [0, 2], {"lower_bound": [1, 1]}, "outside the bounds"),
        ("gaussian", [1, 1], {"lower_bound": [1, 0], "upper_bound": [1, 2]}, "lb at or above"),
        ("gaussian", [1, 2], {"censoring": [0, 3]}, "unknown code"),
        ("gaussian", [1, 2], {"censoring": [0, 2]}, r"cens\(c, upper\)"),
        ("gaussian", [1, 2], {"censoring": [0, 2], "upper": [0, 1]}, "below 'y' in 1 row"),
        ("gaussian", [1, 2], {"censoring": [0, 1], "upper_bound": [2, 2]}, "cannot reach"),
        ("weibull", [0, 2], {"censoring": [-1, 0]}, "cannot reach"),
        ("bernoulli", [0, 1], {"censoring": [0, 1]}, "no meaning"),
        ("cumulative", [0, 1], {"lower_bound": [0, 0]}, "no bounds"),
    ],
)
def test_bad_responses(name, y, fields, message):
    response = Response(np.array(y, float), **{k: np.array(x, float) for k, x in fields.items()})
    with pytest.raises(DataError, match=message):
        family(name).validate(response, "y")


def test_censoring_may_start_at_an_open_end():
    response = Response(np.zeros(2), censoring=np.array([1.0, 2.0]), upper=np.array([0.0, 3.0]))
    family("weibull").validate(response, "y")
    value = family("weibull").kernel(response).log_density([np.zeros((1, 1))] * 2)
    assert_allclose(np.exp(value), [[1, 1 - np.exp(-3)]])


def test_defaults_treat_a_weight_as_repeated_rows(case):
    y, rng = case.random(2, 40), np.random.default_rng(0)
    weights = rng.integers(0, 4, 40)
    weighted = case.family.defaults(case.response(y, weights=weights.astype(float)))
    repeated = case.family.defaults(case.response(rng.permutation(np.repeat(y, weights))))
    assert_allclose(numbers(weighted), numbers(repeated), atol=1e-10)


@pytest.mark.filterwarnings("ignore:The angles centre")
def test_defaults_are_near_the_truth_and_give_a_finite_start(case):
    y = case.random(2, 500)
    centre, _, spread = numbers(case.family.defaults(case.response(y))).T
    assert (np.abs(centre - np.ravel(case.eta())) < 1.5 * spread).all()
    for rows in (y, y[:1], np.full(5, y.min()), np.full(5, y.max())):
        found = numbers(case.family.defaults(case.response(rows)))
        assert np.isfinite(found).all()
        assert (found[:, 1:] > 0).all()
        kernel = case.family.kernel(case.response(rows))
        assert np.isfinite(kernel.log_density(found[:, 0, None, None])).all()


def test_defaults_follow_the_units(numeric_case):
    case, factor = numeric_case, 1e4
    # A Cox model takes its units from its knots: see test_cox_fits.py.
    if case.family.discrete or np.isfinite(case.quantile(1)) or case.family.name == "cox":
        return
    response = case.response(case.random(2, 50))
    scaled = replace(response, y=factor * response.y)
    noise = np.random.default_rng(0).standard_normal((len(case.family.parameters), 3, 1)) / 20
    # Tweedie's phi has the units of y**(2 - power), so that only holds for the central power.
    noise[2:] *= "tweedie" not in case.family.name
    values = []
    for rows in (response, scaled):
        centre, unit, spread = numbers(case.family.defaults(rows)).T[..., None, None]
        values.append(case.family.kernel(rows).log_density(centre + (unit + spread) * noise))
    assert_allclose(values[1], values[0] - np.log(factor) * (response.y != 0), atol=1e-7)


def test_defaults_under_other_links():
    y = Response(np.array([200.0, 300, 700]))
    identity = family("gamma", mu="identity").defaults(y)["mu"]
    assert_allclose([identity.centre, identity.unit], 400)
    assert_allclose(astuple(family("gaussian", mu="log").defaults(y)["mu"])[:2], [np.log(400), 1])
    assert np.isfinite(numbers(family("gaussian", mu="log").defaults(Response(-y.y)))).all()
    assert family("student").defaults(y)["nu"].natural == ("Gamma", {"alpha": 2, "beta": 0.1})


def test_rare_counts_get_a_sane_start():
    rare = Response(np.repeat([0.0, 1.0], [990, 10]))
    assert_allclose(family("poisson").defaults(rare)["mu"].centre, np.log(0.01))


def test_angles_around_the_seam_need_the_identity_link():
    south = Response(family("von_mises").random(1, 100, mu=np.pi, kappa=5))
    with pytest.warns(DataWarning, match="mu='identity'"):
        family("von_mises").defaults(south)
    default = family("von_mises", mu="identity").defaults(south)["mu"]
    assert_allclose([abs(default.centre), default.unit], [np.pi, 1], atol=0.2)
