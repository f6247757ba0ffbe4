"""The engines' kernel and the PyMC expression, with censoring and truncation."""

import pickle
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode

from distreg.families import Response, family

PYTHON = Mode(linker="py", optimizer=None)


def check_gradient(case, response, eta, rtol=2e-6):
    kernel = case.family.kernel(response)
    value, gradient = kernel.gradient(eta, tuple(range(len(eta))))
    assert np.isfinite(value).all()
    for k, slope in enumerate(gradient):
        up, down = ([x + step * (i == k) for i, x in enumerate(eta)] for step in (1e-5, -1e-5))
        expected = (kernel.log_density(up) - kernel.log_density(down)) / 2e-5
        assert slope.shape == value.shape
        assert_allclose(slope, expected, rtol=rtol, atol=rtol * max(1, np.abs(value).max() / 100))


def test_rows_are_probabilities_of_inclusive_ranges(case):
    response = case.mixed()

    def probability(least, most):
        jump = case.family.discrete | np.isin(least, case.family.atoms)
        return case.cdf(most) - case.cdf(least) + np.where(jump, np.exp(case.logpdf(least)), 0)

    y, (lower, upper) = response.y, response.bounds()
    code = np.zeros(len(y)) if response.censoring is None else response.censoring
    least = np.where(code == -1, lower, y)
    most = np.select(
        [code == 1, code == 2], [upper, y if response.upper is None else response.upper], y
    )
    event = np.where(code == 0, np.exp(case.logpdf(y)), probability(least, most))
    case.family.validate(response, "y")
    ours = case.family.kernel(response).log_density(case.eta())
    assert_allclose(ours[0], np.log(event / probability(lower, upper)), atol=1e-9)


def test_gradient(case):
    response = case.mixed()
    check_gradient(case, response, case.eta((2, len(response.y)), 0.05))


def test_constant_parameters_and_many_rows_change_nothing(case):
    response = case.response(case.random(3, 600))
    wrt = tuple(range(len(case.family.parameters)))
    constant = case.eta((4, 1), 0.01)
    kernel = case.family.kernel(response)
    value, gradient = kernel.gradient(constant, wrt)
    full = [np.tile(x, 600) for x in constant]
    few = case.family.kernel(response.take(slice(5))).gradient([x[:, :5] for x in full], wrt)
    assert_allclose([few[0], *few[1]], np.array([value, *gradient])[..., :5], atol=2e-6)
    last = pickle.loads(pickle.dumps(kernel)).gradient(full, wrt[-1:])
    assert_allclose(last[0], value, atol=1e-10)
    assert_allclose(last[1], gradient[-1:], atol=2e-6)


def test_wild_predictors_raise_nothing(case):
    response = case.mixed()
    eta = case.eta((3, len(response.y)), np.array([[5], [40], [1000]]))
    eta[0][0, :3] = np.nan, np.inf, -np.inf
    value, _ = case.family.kernel(response).gradient(eta, tuple(range(len(eta))))
    assert not (value == np.inf).any()


def test_distant_bounds_leave_the_gradient_finite(numeric_case):
    case = numeric_case
    y = case.quantile([0.4, 0.6])
    wrt = tuple(range(len(case.family.parameters)))
    lower = np.full(
        2,
        1e-200
        if case.quantile(0) == 0 and 0 not in case.family.atoms and not case.family.discrete
        else -1e12,
    )
    bounded = case.response(y, lower_bound=lower, upper_bound=np.full(2, 1e12))
    ours, plain = (
        case.family.kernel(r).gradient(case.eta(), wrt) for r in (bounded, case.response(y))
    )
    assert_allclose([ours[0], *ours[1]], [plain[0], *plain[1]], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {"nu": nu}) for name in ("bccg", "bct", "bcpe") for nu in (0, 1e-7, -2.5)),
        *((name, {"xi": xi}) for name in ("gev", "generalized_pareto") for xi in (0, 1e-7, -0.2)),
        *(("generalized_gamma", {"nu": nu}) for nu in (0, 1e-7, -0.02, 0.25, -2.5)),
        *(("gompertz", {"shape": shape}) for shape in (0, 1e-7, -0.02)),
        *(("com_poisson", {"mu": mu, "phi": phi}) for mu in (2.5, 300) for phi in (0.2, 1, 200)),
        *(
            ("generalized_poisson", {"mu": mu, "phi": phi})
            for mu in (4, 300)
            for phi in (0.3, 1, 90)
        ),
        ("negative_binomial_1", {"phi": 1e-9}),
        ("wiener", {"mu": 0}),
        ("wiener", {"mu": -15, "bias": 0.9}),
        ("skew_t", {"tau": 1e9}),
        ("johnson_su", {"tau": 1e5}),
        ("student", {"nu": 1e9}),
        ("negative_binomial", {"alpha": 1e9}),
        ("negative_binomial", {"alpha": 2e3}),
        ("beta_binomial", {"phi": 1e9}),
        ("exgaussian", {"beta": 1e-3}),
        ("skew_normal", {"alpha": 0}),
        ("hurdle_poisson", {"mu": 0.5, "hu": 1e-12}),
    ],
)
def test_gradient_at_awkward_values(name, changes, make_case):
    case = make_case(name, **changes)
    check_gradient(case, case.mixed(), case.eta(), rtol=1e-5)


@pytest.mark.parametrize(
    "name", ["gaussian", "gamma", "poisson", "negative_binomial", "skew_normal"]
)
def test_gradient_far_in_a_tail(name, make_case):
    case = make_case(name)
    response = case.response(
        np.full(2, 3000.0), censoring=np.array([1, 2]), upper=np.full(2, 3001.0)
    )
    check_gradient(case, response, case.eta(), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "link"),
    [
        *(
            ("binomial", link)
            for link in ("probit", "cloglog", "loglog", "cauchit", "log", "identity")
        ),
        *(("gamma", link) for link in ("identity", "inverse", "sqrt", "softplus")),
        ("gaussian", "log"),
        ("von_mises", "identity"),
    ],
)
def test_changed_links(name, link, make_case):
    case, usual = make_case(name, {"mu": link}), make_case(name)
    response = case.mixed()
    ours, theirs = (x.family.kernel(response).log_density(x.eta()) for x in (case, usual))
    assert_allclose(ours, theirs, atol=1e-10)
    check_gradient(case, response, case.eta())


def test_a_predictor_outside_the_parameters_range_is_impossible():
    kernel = family("poisson", mu="identity").kernel(Response(np.array([0.0, 0.0])))
    assert kernel.log_density([np.array([[-1.0, 2.0]])]).tolist() == [[-np.inf, -2]]


def test_saturated_probabilities_keep_their_log():
    y, eta = Response(np.array([0.0, 1.0])), [np.array([[800.0, -800.0]])]
    assert_allclose(family("bernoulli").kernel(y).gradient(eta, (0,))[0], -800)
    assert_allclose(family("bernoulli").kernel(y).gradient(eta, (0,))[1], [[[-1, 1]]])
    assert_allclose(family("bernoulli", mu="probit").kernel(y).log_density(eta), -320007.6035)
    ordinal = family("cumulative").bind("abc").kernel(Response(np.array([1.0, 1.0])))
    value = ordinal.log_density([eta[0], np.zeros((1, 1)), np.zeros((1, 1))])
    assert_allclose(value, np.log1p(-np.exp(-1)) + np.array([[-799, -800]]))


def check_expression(case, mode, *responses):
    eta = case.eta((1, len(responses[0].y)), 0.05)
    # The last parameter is a constant, as it is in most models.
    eta[-1] = eta[-1][:, :1]
    inputs = [*(pt.dvector() for _ in eta[1:]), pt.dscalar()]
    rows = sum(case.family.log_likelihood(inputs, response) for response in responses)
    function = pytensor.function(inputs, [rows, *pytensor.grad(rows.sum(), inputs)], mode=mode)
    with np.errstate(all="ignore"):
        value, *slopes = function(*(x[0] for x in eta[:-1]), eta[-1].item())
    results = [case.family.kernel(x).gradient(eta, tuple(range(len(eta)))) for x in responses]
    expected, *gradient = np.sum([[x, *others] for x, others in results], axis=0)[:, 0]
    assert_allclose(value, expected, atol=1e-10)
    for ours, theirs in zip(slopes, [*gradient[:-1], gradient[-1].sum()], strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_the_pymc_expression_is_the_kernel(case):
    check_expression(case, PYTHON, case.response(case.random(1, 12)))


@pytest.mark.parametrize("name", ["weibull", "lognormal", "hurdle_poisson"])
def test_the_pymc_expression_is_the_kernel_when_censored_and_truncated(name, make_case):
    case = make_case(name)
    check_expression(case, PYTHON, case.mixed())
    check_expression(case, PYTHON, case.mixed().take([0, 2, 4, 16]))


@pytest.mark.slow
def test_the_pymc_expression_compiles_under_numba(case):
    y = case.random(1, 12)
    censored = case.response(y, censoring=np.ones(12))
    takes_it = case.family.response_kind in ("number", "ordered")
    check_expression(case, "NUMBA", case.response(y), *[censored] * takes_it)


def test_use_imports_nothing_heavy():
    code = """
import sys, numpy as np
from distreg.families import Response, family
family("student").kernel(Response(np.ones(2))).gradient([np.ones((1, 1))] * 3, (0,))
print(sorted({"pymc", "numba", "scipy.stats"} & set(sys.modules)))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
