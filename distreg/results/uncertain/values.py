"""The posterior of an uncertain predictor's true values."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Uncertain
from distreg.data.frames import column_names
from distreg.design import Design, Wiring
from distreg.draws.predictions import Predictions
from distreg.errors import OptionError, check_choice
from distreg.kernels.threads import one_thread
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.uncertain.kernel import IntegratedKernel
from distreg.results.base import Fitted
from distreg.results.conditional import CHUNK_ELEMENTS
from distreg.results.intervals import STATISTICS, ends
from distreg.results.queries import frame_of
from distreg.results.uncertain.averaging import belief_at
from distreg.results.uncertain.rows import lacking_errors, own_rows
from distreg.terms import Rows


def _variable(design: Design, name: str | None) -> Uncertain:
    if not (known := {x.name: x for x in design.uncertain}):
        raise OptionError("The model has no uncertain predictor, such as me(x, sx) or mi(x).")
    if not isinstance(name, str | None):
        raise OptionError("true_values() takes a predictor's name first. Pass rows as new=.")
    if name is None and len(known) > 1:
        raise OptionError(f"Name one of the uncertain predictors: {', '.join(map(repr, known))}.")
    name = {x.label: x.name for x in design.uncertain}.get(name or "", name or next(iter(known)))
    check_choice("uncertain predictor", name, known)
    return known[name]


def _describe(interval: Array, means: Array, variances: Array, drawn: Array) -> Array:
    """Pool the draws. Their exact moments take most of the Monte Carlo error out of the ends."""
    mean, sd = means.mean(axis=0), np.sqrt(means.var(axis=0) + variances.mean(axis=0))
    scores = (np.quantile(drawn, interval, axis=0) - drawn.mean(axis=0)) / drawn.std(axis=0)
    return np.stack([mean, sd, *(mean + sd * scores)])


def _at_rows(fit: Fitted, x: Uncertain, rows: Rows, interval: Array) -> Array:
    """Describe some rows' values, given their response if they have one."""
    design, wiring = fit.model.structure, fit.model.wiring
    expressions = Expressions(wiring, {}, Wiring(design.of_response, fit.model.family))
    predictions = Predictions(design, fit.model.variables, fit.draws.thinned, rows, seed=0)
    measured, j = x.measured(rows.inputs), design.uncertain.index(x)
    found, rng = np.zeros((len(STATISTICS), rows.n)), np.random.default_rng(0)
    unknown = np.flatnonzero(measured.uncertain)
    step = max(CHUNK_ELEMENTS // predictions.draws, 1)
    for some in (unknown[start : start + step] for start in range(0, len(unknown), step)):
        if rows.response is None:
            belief = belief_at(wiring, predictions, some)
            mean, variance = np.broadcast_arrays(belief.mean[j], belief.covariance[j][j])
            moments: Any = mean, variance, rng.normal(mean, np.sqrt(variance))
        else:
            kernel = IntegratedKernel(expressions, rows.response.take(some), rows.inputs_at(some))
            moments = kernel.true_values([*predictions.at(some).values()], j, rng)
        found[:, some] = x.unit * _describe(interval, *moments)
    return found.T + np.outer(measured.value, [1, 0, 1, 1])


@one_thread
def true_values(
    fit: Fitted, name: str | None = None, new: Any = None, *, prob: float = 0.95
) -> pd.DataFrame:
    """Estimate the true values of a predictor in ``me()``, or the missing ones in ``mi()``.

    Each is given all that its row holds: the measurement, the other predictors and the response.

    Parameters
    ----------
    name : str, optional
        What stands inside the call, such as "x" or "log(x)". Needed if there are several.
    new : DataFrame, optional
        By default the training rows. Its rows need not have a response.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by the rows, with columns ``estimate``, ``sd``, ``lower`` and ``upper``. A value
        that was recorded exactly has an sd of 0. Dates are counted in days from the earliest.
    """
    design, interval, frame = fit.model.structure, ends(prob), frame_of(fit, new)
    x, left = _variable(design, name), ~lacking_errors(design, frame)
    result = np.full((len(frame), len(STATISTICS)), np.nan)
    for term in design.group_terms():
        term.require_effects()
    options: list[dict[str, Any]] = [{"parameters": design.own_parameters}]
    if {*design.response.y.columns} <= {*column_names(frame)}:
        options.insert(0, {"response": "all"})
    for each in options:
        places = np.flatnonzero(left)
        rows = own_rows(design, frame.iloc[places], **each, warn=new is not None)
        if rows.n and rows.response is not None:
            fit.model.family.validate(rows.response, design.response.name)
        if rows.n:
            result[places[rows.keep]] = _at_rows(fit, x, rows, interval)
        left[places[rows.keep]] = False
    return pd.DataFrame(result, frame.index, STATISTICS)
