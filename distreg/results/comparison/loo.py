"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017)."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.results.base import Fitted, once_per_fit
from distreg.results.comparison.scores import CrossValidation
from distreg.results.conditional import Conditional
from distreg.results.dependence.given import own_query
from distreg.results.imputed.scores import mean_scores
from distreg.results.imputed.tables import count_of
from distreg.results.predictive import log_average
from distreg.results.summaries import convergence_of

FEWEST_DRAWS = 25  # a fifth of them make the tail, which needs five
_MANY_ROWS = 20_000
COLUMNS = ["lpd", "elpd", "pareto_k"]


def _row(logs: Array, lost: Array, removed: float, r_eff: float) -> tuple[Any, float]:
    """Return a row's score and Pareto k, when `removed` times the log likelihood `lost` goes."""
    from arviz_stats.base import array_stats

    # An approximate posterior has draws under which a row is impossible. No weight can mend that.
    possible = np.isfinite(lost)
    if not possible.all():
        if not possible.any():
            return -np.inf, np.inf
        return log_average((logs - lost)[possible]) - log_average(-lost[possible]), np.inf
    try:
        log_weights, k = array_stats.psislw(removed * lost, r_eff=r_eff)
    except ValueError:  # the tail is one repeated draw
        log_weights, k = -removed * lost, np.inf
    return log_average(log_weights + logs) - log_average(log_weights), np.inf if np.isnan(k) else k


class Scorer(NamedTuple):
    """Scores rows. Those whose log density varies by less than `flat` need no smoothing."""

    r_eff: float
    flat: float

    @classmethod
    def of(cls, fit: Fitted) -> "Scorer":
        """Suit the smoothing to a fit's draws."""
        if (draws := math.prod(fit.draws.shape)) < FEWEST_DRAWS:
            raise OptionError(
                f"loo needs at least {FEWEST_DRAWS} draws, and the fit has {draws}. "
                "Use fit.refit(draws=1000)."
            )
        ess = pd.Series(convergence_of(fit).ess_bulk).mean()
        # Among many rows, fitting a tail to nearly equal weights takes minutes and finds only
        # noise.
        flat = 0.5 if fit.nobs > _MANY_ROWS else 1e-9
        return cls(1.0 if np.isnan(ess) else min(ess / draws, 1.0), flat)

    @np.errstate(all="ignore")
    def __call__(self, logs: Array, lost: Array, removed: Array) -> Array:
        """Stack the `COLUMNS` of log densities, (draws, rows). The others are as for `_row`."""
        plain = log_average(logs - removed * lost) - log_average(-removed * lost)
        scores = np.stack([log_average(logs), plain, np.zeros(len(plain))])
        for j in np.flatnonzero(~(np.ptp(lost, axis=0) < self.flat)):
            scores[1:, j] = _row(logs[:, j].copy(), lost[:, j].copy(), removed[j], self.r_eff)
        return scores


@once_per_fit
def leave_one_out(fit: Fitted) -> CrossValidation:
    """Score each training row under the posterior without it, a chunk of rows at a time."""
    if count_of(fit) > 1:
        pooled = mean_scores(fit, leave_one_out)
        return replace(pooled, problems=judged(fit, pooled.pointwise["pareto_k"])[0])
    query, scorer = own_query(fit, None, earlier=False, warn=False), Scorer.of(fit)
    # A frequency of 2 is two rows, of which one stays in. A sampled row goes with all its weight.
    most_removed = 1.0 if fit.model.structure.response.repeats_rows else np.inf

    @np.errstate(all="ignore")
    def score(c: Conditional) -> Array:
        logs, weights = c.log_likelihood(), c.response.weights
        removed = np.ones(c.shape[1]) if weights is None else np.minimum(weights, most_removed)
        return scorer(logs, logs, removed)

    table = query.table(score, COLUMNS)[query.rows.keep]
    table.insert(0, "weight", query.weights)
    problems, good_k = judged(fit, table["pareto_k"])
    return CrossValidation("loo", table, problems, fit.model, query.response, good_k=good_k)


def largest_good_k(draws: int) -> float:
    """Return the Pareto k above which importance sampling from so many draws is unreliable."""
    return min(1 - 1 / math.log10(draws), 0.7)


def judged(fit: Fitted, k: pd.Series) -> tuple[tuple[str, ...], float]:
    """Return any problem that the rows' Pareto k show, and the limit for this number of draws."""
    good_k = largest_good_k(math.prod(fit.draws.shape) // count_of(fit))
    return (_unreliable(fit, k, good_k),) if k.max() > good_k else (), good_k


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
