"""Whether each smooth's `k` was large enough.

A score test asks if a basis of about twice the size would explain what the fit left over. Its
variance is found in two ways, and the more cautious counts: from the model, which withstands skew
and rare events, and from the rows' own scores, so that a wrong family is not blamed on `k`.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from distreg.bases import Smooth, make_smooth
from distreg.design import SmoothTerm
from distreg.design.table import Table
from distreg.design.variables import Factor, checked
from distreg.errors import DistregError
from distreg.model.draws import Array
from distreg.points import Points
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional
from distreg.results.summaries import ordered_index

ALARM = 0.002
MAX_ROWS = 20_000
MAX_COLUMNS = 400
SIMULATIONS = 50


def check_bases(fit: Fitted) -> pd.DataFrame:
    """Tabulate `k`, the edf and, given independent rows to test on, each smooth's test."""
    rows = {}
    for parameter, predictor in fit.model.structure.predictors.items():
        smooths = [term for term in predictor.terms if isinstance(term, SmoothTerm)]
        tested = smooths and fit.model.has_data and not fit.model.family.coupled
        p_values = _test(fit, parameter, smooths) if tested else [np.nan] * len(smooths)
        for term, p in zip(smooths, p_values, strict=True):
            k, edf = term.smooth.k, fit.draws.edf.get(parameter, {}).get(term.name, np.nan)
            rows[parameter, term.name] = (k if len(k) > 1 else k[0], term.smooth.size, edf, p)
    index = ordered_index(list(rows), "parameter", "term")
    table = pd.DataFrame(list(rows.values()), index, ["k", "max_edf", "edf", "p_value"])
    return table.assign(enough=~(table["p_value"] < ALARM))


def _test(fit: Fitted, parameter: str, smooths: list[SmoothTerm]) -> list[float]:
    data = fit.model.data
    if len(data) > MAX_ROWS:
        data = data.iloc[np.sort(np.random.default_rng(0).choice(len(data), MAX_ROWS, False))]
    query = fit._query(data, response="all", thin=True, warn=False, validate=False)
    terms = fit.model.structure.predictors[parameter].terms
    found = query.collect(partial(_scores, parameter, np.random.default_rng(0)), 2)
    score, information = np.nan_to_num(found.T, posinf=0.0, neginf=0.0)
    root = np.sqrt(query.weights * information)
    # Shrinkage columns may outnumber the rows, and groups may be many; leaving both out can only
    # make the test more cautious.
    blocks = zip(terms, query.rows.blocks[parameter], strict=True)
    known = [b.values for term, b in blocks if b is not None and term in (terms[0], *smooths)]
    fitted = np.hstack([np.ones((len(data), 1)), *known])
    fitted = fitted @ _whitening(root[:, None] * fitted)

    def p_value(term: SmoothTerm) -> float:
        richer = _richer(term, data)
        richer = richer @ _whitening(root[:, None] * richer)
        if (count := richer.shape[1] - term.smooth.size - 1) < 1:
            return np.nan
        extra = richer - fitted @ (fitted.T @ (root[:, None] ** 2 * richer))
        _, sizes, directions = np.linalg.svd(root[:, None] * extra, full_matrices=False)
        extra = extra @ directions[: min(count, int((sizes > 1e-3).sum()))].T
        if not extra.shape[1]:
            return np.nan
        total = (query.weights * score) @ extra
        roots = np.sqrt(query.weights) * score, root
        statistic = min(np.sum((total @ _whitening(r[:, None] * extra)) ** 2) for r in roots)
        return float(chdtrc(extra.shape[1], statistic))

    return [p_value(term) for term in smooths]


def _scores(parameter: str, rng: np.random.Generator, c: Conditional) -> Array:
    """Stack each row's score at the posterior mean, and its variance in simulations from there."""
    centre = c.central()
    again = centre.take(np.tile(np.arange(c.shape[1]), SIMULATIONS))
    simulated = replace(again.response, y=again.random(rng)[0], censoring=None, upper=None)
    scores = replace(again, response=simulated).score(parameter).reshape(SIMULATIONS, -1)
    return np.stack([centre.score(parameter)[0], np.mean(scores**2, axis=0)])


def _whitening(x: Array) -> Array:
    """Return the matrix that turns the columns into an orthonormal basis of their span."""
    norms = np.linalg.norm(x, axis=0).clip(min=1e-300)
    _, sizes, directions = np.linalg.svd(x / norms, full_matrices=False)
    used = sizes > 1e-8
    return directions[used].T / sizes[used] / norms[:, None]


def _richer(term: SmoothTerm, data: pd.DataFrame) -> Array:
    """Return the columns of a larger basis of the same variables, the constant included."""
    x, by = term.covariates(data), np.ones(len(data))
    if term.multiplier is not None:
        by = checked(term.multiplier, Table.of(data, term.multiplier.columns))
        if isinstance(term.multiplier, Factor):
            by = 1.0 * (by == term.multiplier.levels.index(term.level))
    try:
        return _larger_smooth(term.smooth, x[by != 0]).evaluate(x) * by[:, None]
    except DistregError:  # too few distinct values, or too many columns
        return np.empty((len(data), 0))


def _larger_smooth(smooth: Smooth, x: Array) -> Smooth:
    cyclic = np.isinf(smooth.limits[:, 0])
    size = min(2 * smooth.size + 8, max(MAX_COLUMNS, smooth.size + 50))
    shape = np.array(smooth.k if len(smooth.k) > 1 else [1] * len(cyclic))
    wanted = np.ceil(shape * (size / math.prod(shape)) ** (1 / len(cyclic)))
    distinct = [
        len(np.unique(np.round(column / period % 1, 9) % 1 if cycle else column)) + cycle
        for column, period, cycle in zip(x.T, smooth.unit, cyclic, strict=True)
    ]
    return make_smooth(
        Points.of(x),
        kind="te" if len(cyclic) > 1 else "s",
        bs=tuple("cc" if cycle else "cr" for cycle in cyclic),
        k=tuple(int(k) for k in np.minimum(wanted, distinct)),
        period=tuple(p if cycle else None for p, cycle in zip(smooth.unit, cyclic, strict=True)),
        centre=False,
    )
