"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017)."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.results.base import Fitted, once_per_fit
from distreg.results.comparison.scores import CrossValidation
from distreg.results.conditional import Conditional
from distreg.results.dependence.given import own_query
from distreg.results.predictive import log_average
from distreg.results.summaries import convergence_of

FEWEST_DRAWS = 25  # a fifth of them make the tail, which needs five
_MANY_ROWS = 20_000


def _row(logs: Array, removed: float, r_eff: float) -> tuple[Any, float]:
    """Return a row's score and Pareto k, when `removed` of its weight is left out."""
    from arviz_stats.base import array_stats

    # An approximate posterior has draws under which a row is impossible. No weight can mend that.
    possible = np.isfinite(logs)
    if not possible.all():
        return (-log_average(-logs[possible]) if possible.any() else -np.inf), np.inf
    try:
        log_weights, k = array_stats.psislw(removed * logs, r_eff=r_eff)
    except ValueError:  # the tail is one repeated draw
        log_weights, k = -removed * logs, np.inf
    return log_average(log_weights + logs) - log_average(log_weights), np.inf if np.isnan(k) else k


@np.errstate(all="ignore")
def _chunk(c: Conditional, r_eff: float, flat: float, most_removed: float) -> Array:
    """Score some rows. Those whose log density varies by less than `flat` need no smoothing."""
    logs, weights = c.log_likelihood(), c.response.weights
    removed = np.ones(c.shape[1]) if weights is None else np.minimum(weights, most_removed)
    plain = log_average((1 - removed) * logs) - log_average(-removed * logs)
    scores = np.stack([log_average(logs), plain, np.zeros(c.shape[1])])
    for j in np.flatnonzero(~(np.ptp(logs, axis=0) < flat)):
        scores[1:, j] = _row(logs[:, j].copy(), removed[j], r_eff)
    return scores


@once_per_fit
def leave_one_out(fit: Fitted) -> CrossValidation:
    """Score each training row under the posterior without it, a chunk of rows at a time."""
    query, draws = own_query(fit, None, earlier=False, warn=False), math.prod(fit.draws.shape)
    if draws < FEWEST_DRAWS:
        raise OptionError(
            f"loo needs at least {FEWEST_DRAWS} draws, and the fit has {draws}. "
            "Use fit.refit(draws=1000)."
        )
    ess = pd.Series(convergence_of(fit).ess_bulk).mean()
    r_eff = 1.0 if np.isnan(ess) else min(ess / draws, 1.0)
    # Among many rows, fitting a tail to nearly equal weights takes minutes and finds only noise.
    flat = 0.5 if fit.nobs > _MANY_ROWS else 1e-9
    # A frequency of 2 is two rows, of which one stays in. A sampled row goes with all its weight.
    most_removed = 1.0 if fit.model.structure.response.repeats_rows else np.inf
    score = partial(_chunk, r_eff=r_eff, flat=flat, most_removed=most_removed)
    table = query.table(score, ["lpd", "elpd", "pareto_k"])[query.rows.keep]
    table.insert(0, "weight", query.weights)
    good_k = min(1 - 1 / math.log10(draws), 0.7)
    problems = (
        (_unreliable(fit, table["pareto_k"], good_k),) if table["pareto_k"].max() > good_k else ()
    )
    return CrossValidation("loo", table, problems, fit.model, query.response, good_k=good_k)


def _unreliable(fit: Fitted, k: pd.Series, good_k: float) -> str:
    grouping = [name for term in fit.model.structure.group_terms() for name in term.group_columns]
    by = repr(grouping[0]) if grouping else "..."
    worst = k.index[[k.argmax()]].tolist()[0]
    advice = " More draws may be enough." if k.max() <= 0.7 else ""
    if not fit.draws.exact:
        advice = " The approximation's tails may be the cause: refit(method='mcmc') may be enough."
    return (
        f"loo is unreliable for {(k > good_k).sum():,} of {len(k):,} rows, whose Pareto k is above "
        f"{good_k:.2f} (the worst is {k.max():.2f}, at index {worst!r}). Use kfold(), which "
        f"refits, or kfold(by={by}) to hold out whole groups.{advice}"
    )
