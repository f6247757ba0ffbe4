"""A small run of the audit in benchmarks/audit, and tests of its instruments."""

import pandas as pd
import pytest

from benchmarks.audit import report
from benchmarks.audit.cases import PREDICTORS, TYPICAL, simulate
from benchmarks.audit.study import audit

SEED = 1


def small_fits(families, count):
    """Audit the first data sets of each shape that are quick to fit."""
    rows = []
    for family, predictor in zip(families, PREDICTORS, strict=True):
        quick = (i for i in range(99) if len(simulate(family, predictor, i, SEED).data) == 100)
        rows += [audit(family, predictor, next(quick), SEED) for _ in range(count)]
    return pd.DataFrame(rows)


@pytest.mark.slow
def test_default_fits_cover_their_truths():
    families = ["gamma", "bernoulli", "binomial", "poisson", "gaussian", "weibull", "cumulative"]
    fits = small_fits(families, 2)
    assert not fits["gross"].any() and not fits["warned"].any()
    assert not report.undercovers(fits["effects"]) and not report.undercovers(fits["others"])
    assert fits["distance"].max() < 0.5


def test_the_audit_catches_a_prior_that_overrules_the_data(monkeypatch):
    monkeypatch.setattr("distreg.terms.linear.default.SLOPE_SCALE", 0.02)
    monkeypatch.setattr("distreg.inference.pilot._MOST_ROUNDS", 0)
    lines = (i for i in range(99) if simulate("gaussian", "normal", i, SEED).model == "line")
    fits = pd.DataFrame([audit("gaussian", "normal", next(lines), SEED) for _ in range(4)])
    assert fits["gross"].any() and fits["distance"].max() > 2
    assert report.failures(fits, ["family"])


@pytest.mark.parametrize("family", TYPICAL)
def test_every_family_has_data_of_every_shape(family):
    for predictor in PREDICTORS:
        case = simulate(family, predictor, 0, SEED)
        assert case.data["y"].nunique() > 1 or family == "bernoulli"
        assert case.slopes or len(case.curve) == len(case.data)


@pytest.mark.slow
def test_default_fits_of_structured_effects_cover_their_truths():
    kinds = "car", "ar1", "rw", "gp", "known covariance", "several groups a row"
    fits = pd.DataFrame([audit("poisson", kind, 0, SEED) for kind in kinds])
    assert not fits["gross"].any() and not report.undercovers(fits["effects"])
