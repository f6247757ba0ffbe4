"""Density, cdf, quantile, mean and simulation agree, in every family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from distreg.errors import InferenceWarning
from distreg.families import family

SIDES = [("lower_bound",), ("upper_bound",), ("lower_bound", "upper_bound")]


def integral(case, start, end, function=np.ones_like, **bounds):
    """Add up a function under the density, from start (excluded) to end."""

    def weighted(y):
        return function(y) * np.exp(case.logpdf(y, **bounds))

    if case.family.discrete:
        return weighted(np.arange(max(start + 1, 0), min(end, 500) + 1)).sum()
    atoms = np.array([x for x in case.family.atoms if start < x <= end])
    least, most = case.quantile([0, 1], **bounds)
    # Some densities have a kink at mu.
    edges = np.clip([-np.inf, case.values.get("mu", 1), np.inf], max(start, least), min(end, most))
    inside = lambda y: np.where(np.isin(y, case.family.atoms), 0, weighted(y))  # noqa: E731
    parts = integrate.tanhsinh(inside, edges[:-1], edges[1:], rtol=1e-10, minlevel=4)
    return parts.integral.sum() + weighted(atoms).sum()


def check_agreement(case, **bounds):
    q = np.array([0.001, 0.1, 0.45, 0.72, 0.999])
    y = case.quantile(q, **bounds)
    cdf = case.cdf(y, **bounds)
    assert_allclose(cdf[1:4:2], [integral(case, -np.inf, x, **bounds) for x in y[1:4:2]], rtol=1e-7)
    assert_allclose(integral(case, -np.inf, np.inf, **bounds), 1, rtol=1e-7)
    assert_allclose(np.exp(case.logsf(y, **bounds)), 1 - cdf, atol=1e-10)

    jump = case.family.discrete | np.isin(y, case.family.atoms)
    before = cdf - np.where(jump, np.exp(case.logpdf(y, **bounds)), 0)
    assert ((before - 1e-9 < q) & (q < cdf + 1e-9)).all()
    assert_allclose(case.quantile(np.minimum(cdf, 1), **bounds)[:-1], y[:-1], rtol=1e-6)

    draws = case.random(1, 1500, **bounds)
    assert np.isfinite(case.logpdf(draws[:200], **bounds)).all()
    shares = (draws[:, None] <= y).mean(axis=0)
    assert (np.abs(shares - cdf) <= 4 * np.sqrt(cdf * (1 - cdf) / 1500) + 1e-3).all()

    if case.family.name == "von_mises" and not bounds:
        mean = np.arctan2(*(integral(case, -4, 4, function) for function in (np.sin, np.cos)))
    else:
        mean = integral(case, -np.inf, np.inf, np.positive, **bounds)
    assert_allclose(case.mean(**bounds), mean, rtol=3e-4 if case.family.name in KINKED else 1e-6)


# Their truncated means are integrated across a kink.
KINKED = {"asymmetric_laplace", "bcpe", "power_exponential"}


def test_whole(case):
    check_agreement(case)


@pytest.mark.parametrize("sides", SIDES, ids="+".join)
def test_truncated(numeric_case, sides):
    bounds = {side: numeric_case.bounds()[side] for side in sides}
    check_agreement(numeric_case, **bounds)
    assert np.isfinite(numeric_case.logpdf(list(bounds.values()), **bounds)).all()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gev", {"xi": -0.3}),
        ("bccg", {"nu": 2, "sigma": 0.5}),
        ("bccg", {"nu": 0, "sigma": 1}),
        ("bct", {"nu": -3, "sigma": 0.05, "tau": 20}),
        *(("generalized_gamma", {"nu": nu}) for nu in (0, 0.002, -0.004, -0.8)),
        ("gompertz", {"shape": 0}),
        ("gompertz", {"shape": -0.001}),
        ("generalized_poisson", {"mu": 1.5, "phi": 0.4}),
        ("com_poisson", {"mu": 70, "phi": 3}),
        ("wiener", {"mu": 0, "bias": 0.1}),
        ("wiener", {"mu": -12}),
        ("tweedie", {"phi": 0.05}),
        ("hurdle_poisson", {"mu": 0.001}),
        ("von_mises", {"mu": -2.9}),
    ],
)
def test_unusual(name, changes, make_case):
    check_agreement(make_case(name, **changes))


def test_quantiles_of_a_density_with_several_modes(make_case):
    case, q = make_case("tweedie", mu=0.6, phi=26, power=1.08), [0.98, 0.999, 0.999999]
    assert_allclose(case.logsf(case.quantile(q)), np.log1p(np.negative(q)))


def far_points(case):
    """Yield points in each tail, down to probabilities that a float cannot hold."""
    least, middle, most = case.quantile([0, 0.5, 1])
    for side, end in ((-1, least), (1, most)):
        if np.isinf(end):
            yield from ((side, middle + side * step) for step in (20, 150, 3000))
        elif case.family.discrete:
            yield from [(side, end - 1)] * (side > 0)
        elif end not in case.family.atoms:
            yield from ((side, end - side * step) for step in (0.05, 1e-5))
            yield from [(side, 1e-130)] * int(end == 0)


def test_far_tails(numeric_case):
    case = numeric_case
    for side, y in far_points(case):
        tail = case.logsf(y) if side > 0 else case.logcdf(y)
        if tail < -1e7:
            assert case.logpdf(y) < -1e6
        elif case.family.discrete:
            assert_allclose(tail, special.logsumexp(case.logpdf(y + np.arange(1, 300))), rtol=1e-9)
        else:
            end = case.quantile(side > 0)
            scale = min(np.exp(tail - case.logpdf(y)), 1e6)
            ratio = integrate.tanhsinh(
                lambda u, y=y, step=side * scale, tail=tail: np.exp(
                    case.logpdf(y + step * u) - tail
                ),
                0,
                abs(end - y) / scale,
                rtol=1e-8,
                minlevel=4,
            )
            assert_allclose(ratio.integral * scale, 1, rtol=1e-5, err_msg=f"at {y}")


def test_truncated_far_out(numeric_case):
    case = numeric_case
    top, edge = case.quantile([1, 1 - 1e-12])
    # Under a hazard that grows exponentially, what is left soon lies within the bound's rounding.
    far = edge + (30 if case.logsf(edge + 30) > -1e9 else 10)
    bounds = {"lower_bound": far if np.isinf(top) else case.quantile(0.7) * 0.1 + top * 0.9}
    y = case.quantile([0.01, 0.5, 0.99], **bounds)
    assert bounds["lower_bound"] <= y[0] <= case.mean(**bounds) + 0.02
    assert case.mean(**bounds) <= y[2] + 0.02
    if not case.family.discrete and 1 not in case.family.atoms:
        assert_allclose(case.cdf(y, **bounds), [0.01, 0.5, 0.99], atol=1e-5)


def test_outside_the_support_and_missing_values(case):
    least, most = case.quantile([0, 1])
    y = [-np.inf, least - 1, most + 1, np.inf]
    assert (case.logpdf(y) == -np.inf).all()
    assert case.cdf(y).tolist() == [0, 0, 1, 1]
    missing = {case.family.parameters[-1]: np.nan}
    middle = case.quantile(0.5)
    results = [case.logpdf(np.nan), case.cdf(np.nan), case.quantile(np.nan), case.mean(**missing)]
    results += [
        case.cdf(middle, **missing),
        case.quantile(0.5, **missing),
        case.random(1, **missing),
    ]
    assert np.isnan(results).all()


def test_broadcasting(case):
    name = case.family.parameters[0]
    column = case.values[name] * np.array([[0.9], [1.0]])
    y = case.quantile([0.2, 0.5, 0.9])
    for method, x in ((case.logpdf, y), (case.cdf, y), (case.quantile, [0.2, 0.5, 0.9])):
        assert_allclose(method(x, **{name: column})[1], [method(one) for one in x])
        assert method(np.zeros(0), **{name: column}).shape == (2, 0)
    assert case.mean(**{name: column}).shape == case.random(1, **{name: column}).shape == (2, 1)
    assert case.mean(**{name: np.zeros(0)}).shape == case.random(1, 0).shape == (0,)


@pytest.mark.parametrize(
    ("name", "changes", "theirs"),
    [
        ("gev", {"xi": 1.2}, stats.genextreme(-1.2, 1, 2)),
        ("generalized_pareto", {"xi": 1.0}, stats.genpareto(1, 0, 2)),
        ("loglogistic", {"shape": 0.9}, stats.fisk(0.9, 0, 2)),
    ],
)
def test_an_infinite_mean_is_trimmed_with_a_warning(name, changes, theirs, make_case):
    with pytest.warns(InferenceWarning, match="too heavy a tail"):
        mean = make_case(name, **changes).mean()
    expected = integrate.tanhsinh(theirs.ppf, 1e-4, 1 - 1e-4).integral / (1 - 2e-4)
    assert_allclose(mean, expected, rtol=1e-4)


def test_heavy_tails_with_a_natural_centre_have_a_quiet_mean():
    assert family("student").mean(mu=3, sigma=1, nu=0.5) == 3
    with pytest.warns(InferenceWarning):
        assert family("student").mean(mu=3, sigma=1, nu=0.5, lower_bound=0) < np.inf
    means = family("bct").mean(mu=17, sigma=0.12, nu=[[-1], [-0.3], [0]], tau=[3, 10])
    assert ((means > 17) & (means < 18)).all()
