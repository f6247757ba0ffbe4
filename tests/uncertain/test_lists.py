"""An uncertain predictor that has a formula of its own in a list of responses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg

FORMULAS = ["count ~ mi(m) + z", "m | mi() ~ z + (1 | g), sigma ~ f"]
FAMILIES = ["poisson", "gaussian"]


@pytest.fixture(scope="module")
def rows(study):
    return study(80)


@pytest.fixture(scope="module")
def joint(rough, rows):
    return rough(FORMULAS, rows, FAMILIES, priors={"m": {"z": 0.6}}, draws=250)


def test_a_list_is_the_model_of_one_formula_with_more_parts(joint, rows, points_near):
    formula = "count ~ mi(m) + z, mu(m) ~ z + (1 | g), sigma(m) ~ f"
    alone = distreg.Model(formula, rows, "poisson", priors={"mu(m)": {"z": 0.6}})
    b = points_near(alone, spread=0.3)[0]
    np.testing.assert_allclose(*(x.posterior.log_non_gaussian(b)[0] for x in (alone, joint.model)))
    table = joint.summary()
    assert list(table.index.droplevel("term").unique()) == [
        ("count", "mu"),
        ("m", "mu"),
        ("m", "sigma"),
    ]
    assert table.loc[("m", "mu", "z"), "mean"] == pytest.approx(0.6)
    pd.testing.assert_frame_equal(table.loc["m"], joint["m"].summary(), check_index_type=False)
    assert joint.model.formula == FORMULAS
    assert "m: mu (identity link)" in repr(joint)
    assert "count: mu(m)" not in repr(joint)


def test_the_predictor_is_a_response_of_its_own(joint, rows):
    own, host = joint["m"], joint["count"]
    assert own.nobs == rows.m.notna().sum()
    pd.testing.assert_frame_equal(own.predict(rows), host.predict(rows, "mu(m)"))
    pd.testing.assert_frame_equal(own.true_values(), host.true_values())
    pd.testing.assert_frame_equal(joint.true_values("m"), host.true_values())
    assert len(own.plot()) == 2 + 1
    assert len(own.group_effects()) == 8


def test_the_density_of_whole_rows_is_the_likelihood(rough, rows):
    formulas = ["y ~ mi(m) + me(w, sx)", "w ~ mi(m)", "m ~ z", "count ~ mi(v)"]
    fit = rough(formulas, rows, ["gaussian"] * 3 + ["poisson"], draws=10, chains=1)
    posterior = fit.model.posterior
    expected = posterior.likelihood.evaluate(posterior.priors.internal(fit.draws.pooled), ())[0]
    # v has no formula, so its values are conditioned on, and not scored.
    v = fit["count"].draws.pooled
    expected -= stats.norm.logpdf(rows.v.dropna(), v["mu(v)_coef"], np.exp(v["sigma(v)_coef"])).sum(
        1
    )
    np.testing.assert_allclose(
        fit.idata.log_likelihood["responses"][0].sum("row"), expected, atol=1e-3
    )


def test_saving_and_refitting(joint, rows, tmp_path):
    joint.save(tmp_path / "whole.nc")
    joint.save(tmp_path / "bare.nc", include_data=False)
    for other in distreg.load(tmp_path / "whole.nc"), pickle.loads(pickle.dumps(joint)):
        pd.testing.assert_frame_equal(other.summary(), joint.summary())
        pd.testing.assert_frame_equal(other.predict(), joint.predict())
        assert other.model.with_data(rows[:60]).formula == FORMULAS
    bare = distreg.load(tmp_path / "bare.nc")
    pd.testing.assert_frame_equal(*(x.predict(rows, groups=False) for x in (bare, joint)))


@pytest.mark.parametrize("x", ["`a b`", "sqrt(`a b`)"])
def test_any_spelling_of_the_predictor(rows, x):
    model = distreg.Model([f"{x} | mi() ~ f", f"y ~ mi({x})"], rows.assign(**{"a b": rows.m**2}))
    assert list(model.priors.loc[model.responses[0], "mu"].index) == ["Intercept", "f[b]"]


def test_residuals_are_not_correlated(rows):
    model = distreg.Model(["y ~ mi(m)", "signal ~ z"], rows)
    assert model.rescor is None
    assert "mi(m)" in model.why_independent
    with pytest.raises(distreg.OptionError, match=r"rescor=True cannot be used with 'y'.*mi\(m\)"):
        distreg.Model(["y ~ mi(m)", "m ~ z"], rows, rescor=True)


def test_rows_without_the_host_are_counted(rows):
    with pytest.warns(distreg.DataWarning) as caught:
        distreg.Model(["y ~ me(w, sx)", "w ~ z"], rows.assign(y=rows.y[5:]))
    assert "5 rows that have w do not count for y" in str(caught[0].message)


@pytest.mark.parametrize(
    ("formulas", "family", "message"),
    [
        (["count ~ mi(m)", "m ~ z"], "poisson", "must be 'gaussian'"),
        (["y ~ mi(m)", "signal ~ mi(m)", "m ~ z"], "gaussian", "can serve one response"),
        (["y ~ mi(exp(m))", "m ~ z"], "gaussian", r"Write exp\(m\) in both"),
        (["m ~ mi(v)", "v ~ mi(m)"], "gaussian", "depend on themselves"),
        (["y ~ mi(w)", "w | mi(sx) ~ z"], "gaussian", r"mi\(w, sx\)"),
        (["y ~ mi(m)", "m | trunc(lb=0) ~ z"], "gaussian", "nothing but mi"),
        (["y ~ mi(m)", "m ~ z, nu ~ 1"], "gaussian", "only mu and sigma"),
        (["y ~ mi(m) + (1 | p | g)", "m ~ (1 | p | g)"], "gaussian", "cannot be linked"),
    ],
)
def test_refusals(rows, formulas, family, message):
    with pytest.raises(distreg.DistregError, match=message):
        distreg.Model(formulas, rows, family)
