import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats
from scipy.interpolate import BSpline

import distreg
from distreg.extras import BSplineBasis, ZeroSumNormalBasis, penalized_spline

rng = np.random.default_rng(1)
x = np.append([2.0, 11.0], rng.uniform(2, 11, 98))
y = 1000 + 50 * rng.normal(np.sin(x), 0.3)
B = BSplineBasis().build(x)


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_the_basis_is_scipys(degree):
    basis = BSplineBasis(n_knots=10, degree=degree)
    values, knots = basis.build(pd.Series(x)), np.arange(2.0 - degree, 12 + degree)
    assert values.shape == (100, basis.n_basis) == (100, 9 + degree)
    assert values == pytest.approx(BSpline.design_matrix(x, knots, degree).toarray())
    assert values.sum(axis=1) == pytest.approx(1)
    assert basis.knots == pytest.approx(np.arange(2, 12))


def test_knots_are_kept_for_new_x():
    basis = BSplineBasis()
    basis.build(x)
    assert basis.build(x[5:8]) == pytest.approx(B[5:8])
    assert BSplineBasis(limits=(2, 11)).build(x[5]) == pytest.approx(B[5:6])
    assert basis.build([]).shape == (0, 12)
    with pytest.warns(distreg.DataWarning, match="from 2 to 11, in 2 of"):
        beyond = basis.build([11, 12, 13])
    assert beyond.sum(axis=1) == pytest.approx(1)
    assert np.diff(beyond, 2, axis=0) == pytest.approx(0)


def test_zero_sum_basis():
    basis = ZeroSumNormalBasis()
    assert basis.build(x) == pytest.approx(B)
    with pm.Model():
        draws = pm.draw(basis.prior("w", 3, dims="basis"), 500, random_seed=1)
    assert draws.sum(axis=1) == pytest.approx(0, abs=1e-9)
    assert draws.var() == pytest.approx(9 * 11 / 12, rel=0.06)


@pytest.mark.parametrize("zero_sum", [False, True])
@pytest.mark.parametrize("order", [1, 2])
def test_differences_are_independent_normals(order, zero_sum):
    with pm.Model():
        w = penalized_spline("w", B, order, sigma=0.4, y=y, zero_sum=zero_sum)
    draws = pm.draw(w, 1000, random_seed=1)
    steps = np.diff(draws, order) / 0.4
    assert steps.T @ steps / 1000 == pytest.approx(np.eye(12 - order), abs=0.16)
    assert np.allclose(draws.sum(axis=1), 0) == zero_sum


def test_the_default_smoothing_scale():
    with pm.Model() as model:
        w = penalized_spline("w", B, scale=5)
    draws, sigma = pm.draw([w, model["w_sigma"]], 1000, random_seed=1)
    assert (np.diff(draws, 2) / sigma[:, None]).std() == pytest.approx(1, abs=0.03)
    curves, lines = B @ draws.T, np.vander(x, 2)
    wiggles = (curves - lines @ np.linalg.lstsq(lines, curves)[0]) / sigma
    size = sigma * np.sqrt(np.mean(wiggles**2))
    assert stats.kstest(size, stats.weibull_min(0.5, scale=5).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BSplineBasis(n_knots=1), "n_knots must be at least 2"),
        (lambda: BSplineBasis(degree=2.5), "degree must be a whole number"),
        (lambda: BSplineBasis(limits=(1, 0)), "limits must be"),
        (lambda: BSplineBasis().build([1, 1]), "two distinct values"),
        (lambda: BSplineBasis().build([1, None, 2]), "missing or infinite in 1 of"),
        (lambda: BSplineBasis().build(pd.date_range("2020", periods=3)), "must hold numbers"),
        (lambda: BSplineBasis().build(B), "one column"),
        (lambda: penalized_spline("w", B, order=3), "order must be"),
        (lambda: penalized_spline("w", x), "needs 3 to 1000 columns"),
        (lambda: penalized_spline("w", B, scale=-1), "scale must be"),
        (lambda: penalized_spline("w", B, dims=("row", "basis")), "dims must be one name"),
    ],
)
def test_bad_arguments(make, message):
    with pm.Model(), pytest.raises(distreg.DistregError, match=message):
        make()


@pytest.mark.slow
@pytest.mark.parametrize("given", [y, None], ids=["y", "defaults"])
def test_a_curve_is_found_in_any_units(given):
    with pytensor.config.change_flags(mode="NUMBA"), pm.Model():
        w = penalized_spline("w", B, y=given)
        pm.Normal("y", B @ w, pm.HalfNormal("noise", 50), observed=y)
        idata = pm.sample(chains=2, cores=1, target_accept=0.9, random_seed=1, quiet=True)
    curve = B @ idata.posterior["w"].mean(["chain", "draw"]).to_numpy()
    assert np.sqrt(np.mean((curve - 1000 - 50 * np.sin(x)) ** 2)) < 7
    assert given is None or not idata.sample_stats["diverging"].any()
