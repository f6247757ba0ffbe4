"""A kind of term that the package has never heard of works in every engine and method."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg import FormulaError, OptionError, Prior, terms
from distreg.terms import registry

KIND = runpy.run_path(str(Path(__file__).with_name("seasons.py")))
FORMULA = "y ~ season(day, 7, waves=3)"
PRIORS = {"Intercept": Prior("Normal", mu=0, sigma=5), "sigma": 0.5}
NEW = pd.DataFrame({"day": [0.5, 2.0, 4.0, 100.0]})


@pytest.fixture(autouse=True)
def registered():
    terms.register(KIND["SeasonSpec"], {"season term": KIND["SeasonTerm"]})
    yield
    del registry.KINDS["season"], registry.RECORDS["season term"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    day, g = rng.uniform(0, 14, 60), rng.integers(6, size=60)
    y = 1 + np.sin(2 * np.pi * day / 7) + 0.4 * np.cos(4 * np.pi * day / 7) + rng.normal(0, 0.5, 60)
    return pd.DataFrame({"day": day, "g": g, "y": y, "count": rng.poisson(np.exp(y))})


def exact_posterior(data):
    """Return the mean of the sd, and the mean and sd of the curve at NEW, by a grid over the sd."""

    def columns(day):
        angles = 2 * np.pi * np.outer(day, [1, 2, 3]) / 7
        return np.column_stack([np.ones(len(day)), np.sin(angles), np.cos(angles)])

    x, new, y = columns(data["day"]), columns(NEW["day"]), data["y"].to_numpy()
    grid, logs, means, variances = np.linspace(0.05, 6, 300), [], [], []
    for sd in grid:
        prior = np.array([5, *np.tile(sd / np.arange(1, 4), 2)]) ** 2
        marginal = (x * prior) @ x.T + 0.25 * np.eye(len(y))
        logs.append(stats.multivariate_normal.logpdf(y, cov=marginal) - sd**2 / 2)
        covariance = np.linalg.inv(x.T @ x / 0.25 + np.diag(1 / prior))
        means.append(new @ covariance @ x.T @ y / 0.25)
        variances.append(np.diag(new @ covariance @ new.T))
    weights = np.exp(logs - np.max(logs)) / np.exp(logs - np.max(logs)).sum()
    mean = weights @ means
    return weights @ grid, mean, np.sqrt(weights @ (variances + np.square(means)) - mean**2)


@pytest.mark.parametrize("method", ["laplace", "mcmc", "nuts"])
def test_every_engine_finds_its_exact_posterior(trusted, data, method):
    priors = PRIORS | {"sd(season(day))": Prior("HalfNormal", sigma=1)}
    fit = trusted(FORMULA, data, priors=priors, method=method)
    scale, mean, sd = exact_posterior(data)
    assert fit.summary().loc["mu", "sd(season(day))"]["mean"] == pytest.approx(scale, rel=0.04)
    predicted = fit.predict(NEW)
    assert_allclose((predicted["estimate"] - mean) / sd, 0, atol=0.1)
    assert_allclose(predicted["sd"], sd, rtol=0.06)


def test_it_is_plotted_with_no_code_of_its_own(rough, data):
    fit = rough(FORMULA, data)
    (ax,) = fit.plot_terms()
    assert (ax.get_title(loc="left") or ax.get_title()) == "mu: season(day)"
    day, effect = max(ax.lines, key=lambda line: len(line.get_xdata())).get_data()
    assert np.corrcoef(effect, fit.predict({"day": day})["estimate"])[0, 1] > 0.999
    assert fit.plot("day").get_xlabel() == "day"


def test_it_stands_beside_other_terms_in_any_parameter_and_family(rough, data):
    formula = "count ~ season(day, 7) + (1 | g), alpha ~ season(day, 7, waves=1)"
    fit = rough(formula, data, "negative_binomial")
    assert {("mu", "sd(season(day))"), ("alpha", "sd(season(day))")} < set(fit.summary().index)
    assert 1 < fit.edf()["mu", "season(day)"] < 12
    assert fit.contrast("day", [5.25, 1.75])["lower"].item() > 0  # from the trough to the peak


def test_it_is_saved_with_the_data_and_refused_without(rough, data, tmp_path):
    fit, path = rough(FORMULA, data), tmp_path / "fit.nc"
    with pytest.raises(OptionError, match=r"season\(day\) can only be saved with its data"):
        fit.save(path, include_data=False)
    fit.save(path)
    pd.testing.assert_frame_equal(distreg.load(path).predict(NEW), fit.predict(NEW))


def test_the_formula_knows_it(data):
    (part,) = terms.parse("y ~ . + season(day, 7)", ["y", "day", "g"]).parts
    assert part.linear.columns == ("g",)
    with pytest.raises(FormulaError, match="Did you mean 'season'"):
        distreg.Model("y ~ seasn(day, 7)", data)
    with pytest.raises(FormulaError, match="cannot be part of an interaction"):
        distreg.Model("y ~ g:season(day, 7)", data)
    with pytest.raises(OptionError, match="'season' is taken"):
        terms.register(KIND["SeasonSpec"], {})


def test_one_precision_for_all_columns_counts_for_each():
    ridge = KIND["SeasonPrior"](3, None)
    ridge.diagonal = lambda hypers: hypers**-2
    assert ridge.precision(np.array([[2.0]]))[2] == pytest.approx([6 * np.log(1 / 4)])
