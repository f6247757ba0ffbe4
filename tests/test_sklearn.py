"""The estimators, as scikit-learn's own checks and its users try them."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import distreg
from distreg.sklearn import Classifier, Regressor

QUICK = {"method": "laplace", "draws": 100, "chains": 2, "seed": 1}
# These tests are about the estimators, and not about how good the approximation is.
pytestmark = pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")

TOO_WIDE = "Its data have more columns than rows, which only a shrinkage term takes."
NO_NOISE = "Its y is an exact function of X, which leaves no noise to model."
EXPECTED_TO_FAIL = {
    "check_sample_weight_equivalence_on_dense_data": TOO_WIDE,
    "check_sample_weight_equivalence_on_sparse_data": TOO_WIDE,
    "check_dtype_object": "A dict in a cell is a TypeError, as it asks, but in other words.",
}
REGRESSOR_FAILS = {
    "check_sample_weights_shape": NO_NOISE,
    "check_sample_weights_not_overwritten": NO_NOISE,
    "check_fit2d_1sample": "One row is a ValueError, as it asks, but in other words.",
}


@pytest.fixture(scope="module")
def rows(make_rows):
    return make_rows(120)


@pytest.fixture(scope="module")
def X(rows):
    return rows[["x", "z", "f"]]


@pytest.fixture(scope="module")
def fitted(X, rows):
    return Regressor("x + z + f", **QUICK).fit(X, rows.y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distreg.DataWarning")  # Some data have redundant columns.
@parametrize_with_checks(
    [kind(**QUICK | {"draws": 10}) for kind in (Regressor, Classifier)],
    expected_failed_checks=lambda x: (
        EXPECTED_TO_FAIL | (REGRESSOR_FAILS if isinstance(x, Regressor) else {})
    ),
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_it_is_the_fit_of_the_whole_formula(rough, rows):
    X, y = rows[["x", "w", "g"]], np.exp(rows.y)
    model = Regressor("x + (1 | g), shape ~ w", "gamma", **QUICK).fit(X, y)
    fit = rough("y ~ x + (1 | g), shape ~ w", X.assign(y=y), "gamma", **QUICK)
    assert np.allclose(model.predict(X), fit.predict()["estimate"])
    assert np.allclose(model.predict_quantiles(X, [0.1, 0.9]), fit.quantile(q=[0.1, 0.9]))
    assert model.predict_quantiles(X, 0.5).shape == (len(X),)
    weights = rows["count"]
    assert model.score(X, y, weights) == r2_score(y, model.predict(X), sample_weight=weights)
    for scoring, each in ("log_density", fit.log_density()), ("neg_crps", -fit.crps()):
        found = model.set_params(scoring=scoring).score(X, y, weights)
        assert found == pytest.approx(np.average(each, weights=weights))
    model.set_params(what="median", groups=False)
    assert np.allclose(model.predict(X), fit.predict(what="median", groups=False)["estimate"])


def test_weights_count_rows(X, rows):
    X, weights = X[["x", "z"]], np.arange(len(X)) % 3 * (1 + 4 * (rows.y > 0))
    model = Regressor(**QUICK).fit(X, rows.y, sample_weight=weights)
    wanted = LinearRegression().fit(X, rows.y, sample_weight=weights).predict(X)
    assert np.allclose(model.predict(X), wanted, atol=0.02)
    repeated = Regressor(**QUICK).fit(X.loc[X.index.repeat(weights)], rows.y.repeat(weights))
    assert np.allclose(model.fit_.summary()["sd"], repeated.fit_.summary()["sd"], rtol=0.2)


def test_rows_match_by_position_and_no_column_is_hidden(fitted, X, rows):
    names = {"x": "y", "z": "sample_weight"}
    renamed = X.rename(columns=names).set_axis([7] * len(X))
    backwards = rows.y.set_axis(rows.index[::-1])
    model = Regressor(**QUICK).fit(renamed, backwards, pd.Series(1.0, backwards.index))
    assert np.allclose(model.predict(renamed), fitted.predict(X), atol=0.05)
    assert list(renamed) == ["y", "sample_weight", "f"]
    # Nor can a formula reach the response under the name that it gets.
    with pytest.raises(distreg.FormulaError, match="no column 'y'"):
        Regressor("x + y", **QUICK).fit(X, rows.y)


def test_other_forms_of_the_data(fitted, X, rows):
    wanted = fitted.predict(X)
    for table, formula in (X.to_numpy(), "x0 + x1 + x2"), (pl.DataFrame(X.to_dict("list")), "~ ."):
        model = Regressor(formula, **QUICK).fit(table, rows.y.tolist())
        assert np.allclose(model.predict(table), wanted)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), wanted)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert np.array_equal(fitted.predict(X.to_numpy()), wanted)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_after_transformers(fitted, X, rows, output):
    steps = (StandardScaler(), ["x", "z"]), (OneHotEncoder(sparse_output=output != "pandas"), ["f"])
    columns = make_column_transformer(*steps, sparse_threshold=1).set_output(transform=output)
    pipeline = make_pipeline(columns, Regressor(**QUICK))
    with pytest.warns(distreg.DataWarning, match="leaves out '(x4|onehotencoder__f_c)'"):
        pipeline.fit(X, rows.y)
    assert np.allclose(pipeline.predict(X), fitted.predict(X), atol=0.05)
    advice = "verbose_feature_names_out" if output == "pandas" else "set_output"
    with pytest.raises(distreg.FormulaError, match=advice):
        pipeline.set_params(regressor__formula="x").fit(X, rows.y)
    name = "standardscaler__x" if output == "pandas" else "x0"
    assert pipeline.set_params(regressor__formula=name).fit(X, rows.y).score(X, rows.y) > 0.3


def test_a_search_finds_the_spread_and_is_quiet(rows, capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    y = rows.x + np.exp(1.5 * rows.w) * np.random.default_rng(3).normal(size=len(rows))
    model = Regressor(scoring="log_density", priors={"x": distreg.Prior("Flat")}, **QUICK)
    grid = {"formula": ["x", "x, sigma ~ w"], "family": ["gaussian", distreg.family("gumbel")]}
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(rows[["x", "w"]], y)
    assert search.best_params_ == {"formula": "x, sigma ~ w", "family": "gaussian"}
    assert clone(search.best_estimator_).get_params() == model.get_params() | search.best_params_
    assert capsys.readouterr() == ("", "")


def test_weights_are_routed(X, rows):
    X, weights, (train, test) = X[["x"]], rows["count"].to_numpy(), next(KFold(2).split(X))
    alone = Regressor(**QUICK).fit(X.iloc[train], rows.y[train], weights[train])
    with sklearn.config_context(enable_metadata_routing=True):
        model = Regressor(**QUICK).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        found = cross_validate(model, X, rows.y, cv=2, params={"sample_weight": weights})
    wanted = alone.score(X.iloc[test], rows.y[test], weights[test])
    assert found["test_score"][0] == pytest.approx(wanted)


def test_what_a_fold_never_saw(fitted, X, rows):
    model, data = Regressor("x + (1 | g)", **QUICK), (rows[["x", "g"]], rows.y)
    assert (cross_val_score(model, *data, groups=rows.g, cv=GroupKFold(2)) > 0).all()
    with pytest.raises(distreg.DataError, match=r"never saw: 'd'.*min_frequency"):
        fitted.predict(X.assign(f="d"))


def test_missing_values(fitted, X, rows):
    gaps = X.assign(z=X.z.mask(X.index < 3))
    for call in lambda: clone(fitted).fit(gaps, rows.y), lambda: fitted.predict(gaps):
        with pytest.raises(distreg.DataError, match=r"\(NaN\) in 'z', in 3 of 120 rows"):
            call()
    for formula in "x", "x + mi(z)":
        model = Regressor(formula, **QUICK).fit(gaps, rows.y)
        assert model.fit_.nobs == len(X) and np.isfinite(model.predict(gaps)).all()
    with pytest.raises(distreg.DataError, match="y is missing"):
        clone(fitted).fit(X, gaps.z)


def test_terms_of_the_response(rows):
    X = rows[["x"]].assign(n=10 * rows["count"])
    y = np.random.default_rng(5).binomial(X.n, 0.3)
    model = Regressor("| trials(n) ~ .", "binomial", **QUICK).fit(X, y, sample_weight=2)
    assert list(model.fit_.summary().loc["mu"].index) == ["Intercept", "x"]
    assert np.allclose(model.predict(X), 0.3 * X.n, rtol=0.15)


def test_several_responses(rows):
    X, y = rows[["x", "z"]], rows[["y", "w"]]
    model = Regressor(**QUICK).fit(X, y)
    assert np.allclose(model.predict(X), LinearRegression().fit(X, y).predict(X), atol=0.05)
    quantiles = model.predict_quantiles(X, [0.1, 0.5, 0.9])
    assert np.allclose(quantiles[:, 1], model.predict(X), atol=0.02)
    model.set_params(formula=["x", "1"], rescor=False, scoring="log_density").fit(X, y.to_numpy())
    assert list(model.fit_) == ["y0", "y1"]
    each = [model.fit_[name].log_density().mean() for name in model.fit_]
    assert model.score(X, y) == pytest.approx(sum(each), abs=0.01)


def test_a_composition(rows):
    shares = np.column_stack([1 + rows.x, 1 - rows.x, np.ones(len(rows))]) / 3
    counts = np.random.default_rng(5).multinomial(50, shares)
    X = rows[["x"]]
    model = Regressor("x", "multinomial", **QUICK).fit(X, counts)
    assert np.abs(model.predict(X) - shares).mean() < 0.04
    assert model.score(X, counts) == pytest.approx(r2_score(counts / 50, model.predict(X)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor("y ~ x, sigma ~ z"), "Write 'x, sigma ~ z'"),
        (Regressor("y | se(z) ~ x"), r"Write '\| se\(z\) ~ x'"),
        (Regressor("sigma ~ z"), "Write '1, sigma ~ z'"),
        (Regressor("se(z) ~ x"), r"Write '\| se\(z\) ~ x'"),
        (Regressor("| weights(z) ~ x"), "takes no sample_weight"),
        (Regressor(None), "must be a string"),
        (Regressor(["x", "z"]), "one for each response"),
        (Regressor(family=["gaussian"] * 2), "one for each column"),
        (Regressor(family="gausian"), "Did you mean 'gaussian'"),
        (Regressor(family="cumulative"), "Use distreg.sklearn.Classifier"),
        (Regressor(scoring="crps"), "Did you mean 'neg_crps'"),
        (Regressor(what="medain", **QUICK), "Did you mean 'median'"),
        (Regressor(groups="g"), "groups must be"),
        (Classifier(family="poisson"), "Use distreg.sklearn.Regressor"),
        (Classifier(family="bernoulli"), "family='categorical'"),
    ],
)
def test_mistakes_are_named(X, rows, model, message):
    with pytest.raises(distreg.DistregError, match=message):
        model.fit(X, rows["count"], np.ones(len(X)))
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_imputed_tables_are_refused(X, rows):
    with pytest.raises(distreg.DataError, match="Pass imputed tables to distreg"):
        Regressor().fit([X, X], rows.y)


@pytest.mark.parametrize("labels", [[False, True], [2, 1], ["yes", "no"], [10, 9, -1], list("cab")])
def test_classes_are_those_of_logistic_regression(rows, labels):
    noisy = rows.x + stats.logistic.rvs(size=len(rows), scale=0.7, random_state=0)
    X, y = rows[["x", "z"]], np.array(labels)[pd.qcut(noisy, len(labels), labels=False)]
    X = 30 * X  # on which scale their penalty is negligible
    model, theirs = Classifier(**QUICK).fit(X, y), LogisticRegression(solver="newton-cg").fit(X, y)
    assert np.array_equal(model.classes_, theirs.classes_)
    assert type(model.predict(X).tolist()[0]) is type(labels[0])
    assert np.allclose(model.predict_proba(X), theirs.predict_proba(X), atol=0.05)
    assert np.allclose(np.exp(model.predict_log_proba(X)).sum(axis=1), 1)
    assert model.score(X, y) == pytest.approx(theirs.score(X, y), abs=0.06)


def test_ordered_classes_keep_their_order_in_the_model_only(rows):
    X, names = rows[["x"]], ["low", "middle", "high"]
    y = pd.qcut(rows.y, 3, labels=names).cat.add_categories("never")
    model = Classifier(**QUICK).fit(X, y)
    assert model.fit_.model.family.name == "cumulative"
    assert list(model.classes_) == sorted(names)
    wanted = -model.fit_.log_density().mean()
    assert log_loss(y.astype(str), model.predict_proba(X)) == pytest.approx(wanted)
    with pytest.raises(distreg.DataError, match="no declared order"):
        Classifier(family="cumulative", **QUICK).fit(X, y.astype(str))
    stated = Classifier(family=distreg.family("cumulative", levels=names), **QUICK)
    assert np.allclose(stated.fit(X, y.astype(str)).predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_other_processes_give_the_same_scores(X, rows):
    scores = [cross_val_score(Regressor(**QUICK), X, rows.y, cv=2, n_jobs=n) for n in (1, 2)]
    assert np.allclose(*scores)


@pytest.mark.slow
def test_scikit_learn_is_needed_only_on_first_use():
    script = """
import sys, distreg
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = None
try:
    import distreg.sklearn
except ImportError as error:
    print(error)
del sys.modules["sklearn"]
print(distreg.sklearn.Regressor("x"))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "pip install 'distreg[sklearn]'" in done.stdout
    assert "Regressor(formula='x')" in done.stdout
