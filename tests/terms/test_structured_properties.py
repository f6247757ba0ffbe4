"""Properties that every structured effect must have."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import distreg
from distreg import Prior


@pytest.fixture(scope="module")
def refit(rough, world, right):
    def fit(rows, left="y", structures=None, **options):
        formula = f"{left} ~ {right}"
        structures = world.used(formula) if structures is None else structures
        return rough(formula, rows, structures=structures, **{"draws": 250} | options)

    return fit


@pytest.fixture(scope="module")
def fit(refit, world):
    return refit(world.rows)


@pytest.fixture(scope="module")
def new(world):
    """Rows as in the fit, and rows between, beyond and outside its levels."""
    others = {
        "x": [0.123, -0.5, 0.9, 0.3],
        "v": [0.123, -0.5, 0.8, 0.3],
        "t": [7, 8.25, 33, -2],
        "u": [5.01, 11.5, -1, 40],
        "g": ["g1", "new", "g7", "newer"],
        "arm": ["a", "a", "b", "b"],
        "region": ["r0", "p1", "island", "r5"],
        "species": ["s0", "s1", "s3", "s20"],
    }
    return pd.concat([world.rows[:4], world.rows[4:8].assign(**others)])


def assert_same_posterior(found, expected):
    assert ((found.estimate - expected.estimate) / expected.sd).abs().max() < 0.35
    assert_allclose(found.sd, expected.sd, rtol=0.3)


def test_a_prediction_does_not_depend_on_the_other_rows_or_on_dtypes(fit, new):
    whole, some = fit.predict(new), new.iloc[[7, 2, 5, 5, 6]]
    labels = "g", "h", "arm", "region", "species"
    backwards = {k: pd.CategoricalDtype(sorted({*new[k]}, reverse=True)) for k in labels}
    for rows in (some, some[:1], some[:0], some[2:3], some.astype(backwards), some.astype(object)):
        assert_frame_equal(fit.predict(rows), whole.loc[rows.index], rtol=1e-7)
    assert ((whole.lower < whole.estimate) & (whole.estimate < whole.upper)).all()


def test_origins_and_units_change_no_prediction(refit, fit, world, new):
    def moved(rows):
        return rows.assign(
            x=2000 + 10 * rows.x, v=3 + 40 * rows.v, t=1e-3 * rows.t - 7, u=86_400 * rows.u
        )

    structures = {k: x if k == "W" else 1e4 * x for k, x in world.used(fit.model.formula).items()}
    other = refit(moved(world.rows).assign(y=1e6 + 1e3 * world.rows.y), structures=structures)
    mean = other.predict(moved(new)) / 1e3
    assert_same_posterior(mean.assign(estimate=mean.estimate - 1e3), fit.predict(new))


@pytest.fixture
def assert_same_model(fit, new, log_posterior, points_near):
    def check(other):
        if any(term.adapts for term in other.structure.terms):
            # Rounding can change the pilot's draws, and so add or drop a few negligible waves.
            with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
                again = other.fit(method="laplace", draws=250, seed=1, progress=False)
            assert_same_posterior(again.predict(new), fit.predict(new))
        else:
            b, t = points_near(fit.model)
            assert_allclose(log_posterior(other, b, t), log_posterior(fit.model, b, t), rtol=1e-6)

    return check


def test_the_order_of_rows_and_of_labels_changes_nothing(world, fit, assert_same_model):
    rng, formula = np.random.default_rng(0), fit.model.formula
    structures = {k: x.iloc[rng.permutation(len(x)), ::-1] for k, x in world.used(formula).items()}
    other = distreg.Model(
        formula, world.rows.sample(frac=1, random_state=rng), structures=structures
    )
    assert_same_model(other)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*repeat exactly")
def test_a_weight_of_two_is_a_repeated_row(world, fit, refit, new):
    rows = world.rows
    cases = [(rows.loc[rows.index.repeat(rows["count"])], "y"), (rows, "y | weights(count)")]
    # Repeats give a length scale a second, very short mode. Short runs differ in its share.
    fixed = {v.label: 0.5 for v in fit.model.variables if v.label.startswith("lengthscale(")}
    repeated, weighted = (refit(*case, priors=fixed) for case in cases)
    found, expected = (
        x.model.priors.prior.str.extractall(r"(-?[\d.]+)").astype(float)
        for x in (weighted, repeated)
    )
    # A prior that has widened is only as exact as the search for its pilot's mode.
    widened = weighted.model.priors.acts_on.str.contains("widened").any()
    assert_frame_equal(found, expected, rtol=0.02 if widened else 1e-9)
    assert_same_posterior(weighted.predict(new), repeated.predict(new))


@pytest.mark.slow
def test_missing_values_equal_cleaning_by_hand(refit, fit, world):
    extra = world.rows[:2].assign(y=np.nan, x=9.0, t=99.0, u=99.0, g="new", region="nowhere")
    with pytest.warns(distreg.DataWarning, match="Dropped 2 "):
        other = refit(pd.concat([extra[:1], world.rows, extra[1:]]))
    assert_frame_equal(other.summary(), fit.summary())


@pytest.mark.slow
def test_partitions_give_the_same_model(world, fit, assert_same_model):
    dask = pytest.importorskip("dask.dataframe")
    formula = fit.model.formula
    other = distreg.Model(formula, dask.from_pandas(world.rows, 3), structures=world.used(formula))
    assert_same_model(other)


def test_a_saved_fit_gives_the_same_numbers_and_keeps_its_structures(fit, new, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for back in distreg.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert_frame_equal(back.predict(new), fit.predict(new))
        assert repr(back) == repr(fit)
    assert_frame_equal(back.model.with_data(back.model.data).priors, fit.model.priors)
    fit.save(tmp_path / "shared.nc", include_data=False, include_groups=True)
    shared, whole = distreg.load(tmp_path / "shared.nc").predict(new), fit.predict(new)
    assert ((shared - whole).abs().max(axis=1) < 0.1 * whole.sd).all()


def test_a_prior_on_any_scale_is_used(fit, world):
    formula = fit.model.formula
    scales = [v for v in fit.model.variables if v.role == "scale"]
    priors = {}
    for variable in scales:
        prior = Prior("Uniform", lower=0.5, upper=0.6)
        if variable.label.startswith("df("):
            prior = Prior("Uniform", lower=5, upper=6)
        elif variable.label.startswith("cor("):
            prior = Prior("LKJ", eta=300)
        priors.setdefault(variable.parameter, {})[variable.label] = prior
    model = distreg.Model(formula, world.rows, priors=priors, structures=world.used(formula))
    joint, rng = model.posterior.priors, np.random.default_rng(0)
    hypers, _ = joint.hypers.evaluate(rng.normal(0, 2, (5, joint.start.shape[1])))
    shown = joint.report(np.zeros((5, joint.size)), hypers)
    for variable in scales:
        assert model.priors.source[variable.parameter, variable.label] == "user"
        if not variable.label.startswith("cor("):
            ends = priors[variable.parameter][variable.label].parameters
            assert (
                (ends["lower"] < shown[variable.name]) & (shown[variable.name] < ends["upper"])
            ).all()


@pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")
def test_every_method_answers(fit, world, new):
    columns = fit.model.structure.columns
    number = next((name for name in "xtuv" if name in columns), None)
    tables = [
        fit.edf(),
        fit.quantile(new, [0.1]),
        fit.simulate(new, 2, seed=1),
        fit.log_density(new),
    ]
    tables += [fit.predict(new, groups=groups) for groups in (True, False)]
    tables += [fit.slope(number), fit.contrast(number)] if number else []
    assert all(np.isfinite(table.to_numpy(float)).all() for table in tables)
    assert np.isfinite(fit.loo().elpd)
    assert len(fit.model.design()) == len(world.rows)
    assert fit.summary().index.is_unique and "<table" in fit._repr_html_()
    for ax in [
        *fit.plot_terms(),
        *np.ravel(fit.plot(next(reversed(columns)), ax=Figure().subplots())),
    ]:
        assert ax.lines or ax.collections


def test_the_raw_variables_give_the_draws_again(fit):
    posterior, model = fit.idata.posterior.isel(chain=[0], draw=[0, 1]), fit.model.to_pymc()
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        again = pm.compute_deterministics(posterior.to_dataset(), model=model, progressbar=False)
    for name in again:
        assert_allclose(again[name], posterior[name], rtol=1e-6, atol=1e-8)


@pytest.mark.slow
def test_the_prior_predictive_has_the_prior_covariance(fit, world):
    formula = fit.model.formula
    fixed = {}
    for variable in (v for v in fit.model.variables if v.role == "scale" and "cor(" not in v.label):
        fixed.setdefault(variable.parameter, {})[variable.label] = (
            30.0 if "df(" in variable.label else 0.6
        )
    model = distreg.Model(formula, world.rows, priors=fixed, structures=world.used(formula))
    draws, joint = model.prior_predictive(400, seed=1).prior, model.posterior.priors
    precision = joint.given(joint.start).times_precision(np.eye(joint.size))
    for part in (part for part in joint.parts if part.prior.hypers):
        found = draws[part.variables[0].name].to_numpy().reshape(400, -1).var(axis=0)
        expected = np.diag(np.linalg.inv(precision[part.span, part.span]))[: len(found)]
        assert np.mean(found / expected) == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_mcmc_agrees_with_nuts(trusted, world, right, assert_agree):
    formula = f"y ~ {right}"
    ours = trusted(formula, world.rows, structures=world.used(formula))
    # The reference's own verdict is stricter than the comparison, which allows for its error.
    with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
        reference = ours.model.fit(method="nuts", draws=1000, seed=1, progress=False)
        if reference.summary().ess.min() < 100:
            reference = ours.model.fit(method="nuts", draws=5000, seed=1, progress=False)
    assert reference.summary().ess.min() >= 100
    assert_agree(ours, reference)
