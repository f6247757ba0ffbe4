"""One default fit of the audit, held against its truth and against a flat prior."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

import distreg

from . import structured
from .cases import Case, simulate

# A miss is gross at this many posterior sd outside the interval, or if a band misses half the rows.
GROSS_SD, GROSS_SHARE = 2.0, 0.5
# Under a flat prior, a slope counts as determined if its posterior is this many sd from zero, or so
# symmetric that no side of it can be open.
DETERMINED_Z, SYMMETRIC = 3.0, 1.3
# Under separation it spreads evenly until the arithmetic overflows, and so looks symmetric too. Its
# sd, over a typical distance in x, is then far more than this on the link scale.
SEPARATED_SD = 10.0
_FLAT_RUN = {"draws": 250, "method": "mcmc"}


def _fit(case: Case, family: str, **options: Any) -> tuple[distreg.Fit, list[str]]:
    """Return a fit, and the names of the categories of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        options |= {"structures": case.structures, "seed": 1, "progress": False}
        fit = distreg.fit(case.formula, case.data, family, **options)
    return fit, [warning.category.__name__ for warning in caught]


def _misses(table: pd.DataFrame, truth: Any) -> pd.Series:
    """Return how far each truth lies outside its interval, in posterior sd; zero inside it."""
    return np.maximum(table["lower"] - truth, truth - table["upper"]).clip(lower=0) / table["sd"]


def _distance_from_flat(case: Case, family: str, summary: pd.DataFrame) -> float:
    """Return the largest gap between a slope and that under flat priors; NaN if they are open."""
    priors: dict[str, dict[str, Any]] = {}
    for parameter, term in summary.index:
        if parameter in dict(list(case.slopes)) and not term.startswith(("sd(", "cor(")):
            priors.setdefault(parameter, {})[term] = distreg.Prior("Flat")
    try:
        flat = _fit(case, family, priors=priors, **_FLAT_RUN)[0].summary().loc[list(case.slopes)]
    except distreg.InferenceError:
        return np.nan
    sides = np.log((flat["upper"] - flat["mean"]) / (flat["mean"] - flat["lower"])).abs()
    determined = (flat["mean"].abs() > DETERMINED_Z * flat["sd"]) | (sides < np.log(SYMMETRIC))
    if not (determined & (flat["ess"] > 200) & (flat["sd"] * case.step < SEPARATED_SD)).all():
        return np.nan
    return float(((summary["mean"][flat.index] - flat["mean"]).abs() / flat["sd"]).max())


def audit(family: str, predictor: str, index: int, seed: int, flat: bool = True) -> dict[str, Any]:
    """Fit one data set by default, and return a row of results.

    `predictor` is a shape of x, or a kind of structured effect. `effects` and `others` are the
    shares of true values inside their 95% intervals. The rows of a curve together count as one.
    """
    make = structured.simulate if predictor in structured.STRUCTURES else simulate
    case, start = make(family, predictor, index, seed), time.process_time()
    row = {"family": family, "predictor": predictor, "index": index, "model": case.model}
    row |= {"effect": case.effect, "rows": len(case.data)}
    try:
        fit, categories = _fit(case, family)
    except distreg.DistregError as error:
        return row | {"effects": 0.0, "gross": True, "warned": True, "problem": f"Error: {error}"}
    summary = fit.summary()
    slopes, others = (
        _misses(summary.loc[list(truths)], list(truths.values()))
        for truths in (case.slopes, case.others)
    )
    covered, gross = [*(slopes == 0)], (slopes > GROSS_SD).any() or (others > GROSS_SD).any()
    if case.curve is not None:
        band = fit.predict(None, fit.model.family.parameters[0], scale="link")
        # A Cox model's baseline hazard takes a share of the level, so only the shape has a truth.
        level = np.mean(band["estimate"] - case.curve) if family == "cox" else 0.0
        covered.append((_misses(band, case.curve + level) == 0).mean())
        gross = gross or covered[-1] < GROSS_SHARE
    seconds, compared = time.process_time() - start, flat and case.curve is None
    return row | {
        "effects": np.mean(covered),
        "others": (others == 0).mean(),
        "gross": bool(gross),
        "distance": _distance_from_flat(case, family, summary) if compared else np.nan,
        "warned": "InferenceWarning" in categories,
        "basis": "DataWarning" in categories,
        "widened": fit.model.priors["acts_on"].str.contains("widened").any(),
        "problem": " ".join(fit.draws.problems),
        "seconds": seconds,
    }
