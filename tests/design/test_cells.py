"""Empty cells, collinear columns, and smooths by crossed factors."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import distreg
from distreg import DataError, DataWarning, Prior

pytestmark = pytest.mark.filterwarnings("ignore:Some combinations of levels")


@pytest.fixture(scope="module")
def full():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": np.repeat(["p", "q"], 120), "b": np.resize(list("rst"), 240)})
    rows["x"] = rng.normal(size=240)
    cell = rows.groupby(["a", "b"]).ngroup()
    return rows.assign(y=rng.normal(size=6)[cell] + rows.x * cell / 3 + rng.normal(0, 0.3, 240))


def without(full, a, b):
    return full[(full.a != a) | (full.b != b)]


@pytest.mark.parametrize("cell", ["pr", "pt", "qr", "qt"])
@pytest.mark.parametrize("right", ["a * b", "0 + a:b", "a / b", "x * a * b"])
def test_the_other_cells_are_fitted_and_the_empty_one_refused(rough, full, right, cell):
    rows = without(full, *cell)
    with pytest.warns(DataWarning, match="dropped"):
        fit = rough(f"y ~ {right}", rows)
    cells = pd.get_dummies(rows.a + rows.b).to_numpy(float)
    columns = np.hstack([cells, cells * rows[["x"]].to_numpy()]) if "x" in right else cells
    found = fit.predict()
    gaps = (found["estimate"] - columns @ np.linalg.lstsq(columns, rows.y)[0]) / found["sd"]
    assert gaps.abs().max() < 0.15 and fit.model.design().shape == columns.shape
    with pytest.raises(DataError, match=f"no row with a = {cell[0]} and b = {cell[1]}"):
        fit.predict(full)


def test_it_drops_the_column_that_r_drops(rough, full):
    """R's lm gives NA for aq:bt, whichever cell of t or of the first level is empty."""
    for cell in "pr", "pt", "qr", "qt":
        assert "dropped a[q]:b[t] in mu" in repr(rough("y ~ a * b", without(full, *cell), draws=5))


def test_questions_about_other_cells_are_answered(rough, full, tmp_path):
    # The commonest levels, p and r, make the empty cell.
    rows = pd.concat([without(full, "p", "r"), full.query("a == 'p' and b != 'r'"), full[120::3]])
    rough("y ~ x + a * b", rows).save(tmp_path / "fit.nc")
    fit = distreg.load(tmp_path / "fit.nc")
    assert np.isfinite(fit.contrast("a", new=rows[rows.b != "r"])["estimate"]).all()
    assert np.isfinite(fit.predict(fit.grid("x"))["estimate"]).all()
    assert np.isfinite(fit.kfold(3, seed=1, progress=False).elpd)
    with pytest.raises(DataError, match="new="):
        fit.contrast("a")
    fit.plot("b", by="a", ax=(curves := Figure().subplots()))
    fit.plot_terms("a", ax=[terms := Figure().subplots()])
    for ax in curves, terms:
        estimates = [line.get_ydata() for line in ax.lines if line.get_marker() != "None"]
        assert np.isfinite(np.concatenate(estimates)).sum() == 5


def test_an_ordinal_model_has_an_implied_intercept(rough, full):
    rows = without(full, "p", "r").assign(y=lambda d: pd.qcut(d.y, 3, labels=False))
    fit = rough("y ~ a * b", rows, "cumulative")
    assert len(fit.summary().loc["mu"]) == 4 and len(fit.predict()) == len(rows)


def test_a_prior_keeps_the_column(trusted, full):
    priors = {"a:b": Prior("Normal", mu=0, sigma=2)}
    fit = trusted("y ~ a * b", without(full, "q", "t"), priors=priors)
    assert_allclose(fit.summary().loc[("mu", "a[q]:b[t]"), ["mean", "sd"]], [0, 2], atol=0.15)
    assert len(fit.predict(full)) == len(full)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_collinear_columns_with_proper_priors_give_ridge_regression(trusted, full, method):
    rows = full.assign(twice=2 * full.x, one=1.0)
    priors = dict.fromkeys(["Intercept", "x", "twice", "one"], Prior("Normal", mu=0, sigma=1))
    fit = trusted("y ~ x + twice + one", rows, priors=priors | {"sigma": 1.0}, method=method)
    columns = rows[["one", "x", "twice", "one"]].to_numpy()
    covariance = np.linalg.inv(columns.T @ columns + np.eye(4))
    found = fit.summary().loc["mu"]
    assert_allclose(found["mean"], covariance @ columns.T @ rows.y, atol=0.06)
    assert_allclose(found["sd"], np.diag(covariance) ** 0.5, rtol=0.06)


def test_which_priors_suffice(rough, full):
    rows = full.assign(twice=2 * full.x)
    normal = Prior("Normal", mu=0, sigma=1)
    for right, priors in [("x + twice", {"twice": normal}), ("twice + s(x)", {"twice": 0.1})]:
        assert np.isfinite(rough(f"y ~ {right}", rows, priors=priors).summary()["mean"]).all()
    assert rough("y ~ x + twice + b", rows[:4], priors=dict.fromkeys(["x", "twice", "b"], normal))
    for priors in {}, {"twice": Prior("Flat")}, {"b": normal}:
        with pytest.raises(DataError, match=r"twice is collinear with x.*proper priors"):
            distreg.Model("y ~ x + twice + b", rows, priors=priors)


def test_a_smooth_by_crossed_factors_is_one_by_their_cells(rough, full, tmp_path):
    rows = without(full, "q", "t").assign(cell=lambda d: d.a + d.b)
    rough("y ~ s(x, by=a:b, k=4)", rows).save(tmp_path / "fit.nc")
    crossed, plain = distreg.load(tmp_path / "fit.nc"), rough("y ~ s(x, by=cell, k=4)", rows)
    assert ("mu", "s(x):a:b[q:s]") in crossed.edf().index
    ours, theirs = crossed.predict(), plain.predict()
    assert ((ours["estimate"] - theirs["estimate"]) / theirs["sd"]).abs().max() < 0.2
    with pytest.raises(distreg.FormulaError, match=r"C\(n\)"):
        distreg.Model("y ~ s(x, by=a:n)", full.assign(n=np.arange(240) % 2))


@pytest.mark.parametrize("right", ["s(x, by=g) + (1 | g)", "(1 | a:g), sigma ~ s(x, by=g)"])
def test_a_group_is_no_numeric_by(full, right):
    rows = full.assign(g=np.arange(240) % 4)
    with pytest.raises(distreg.FormulaError, match=r"by=C\(g\)"):
        distreg.Model(f"y ~ {right}", rows)
    distreg.Model(f"y ~ {right.replace('by=g', 'by=C(g)')}", rows)
