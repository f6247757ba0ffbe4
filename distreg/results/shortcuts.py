"""Choose how to predict at many rows. Whatever rows a shortcut leaves are done draw by draw."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy.special import ndtri

from distreg.arrays import Array, Indices, Mask
from distreg.draws.predictions import Predictions
from distreg.families import Family
from distreg.kernels.threads import one_thread
from distreg.progress import bar_if_slow
from distreg.results import one_predictor, predictive
from distreg.results.between_rows import interpolated
from distreg.results.conditional import Conditional, Query, summarising
from distreg.results.estimates import estimate, scaled_mad
from distreg.results.intervals import STATISTICS
from distreg.results.quantities import Quantity
from distreg.results.sifting import repays_compiling

# What an interpolation may miss at its anchors: of a draw, in posterior sds, and of a quantile, in
# normal scores. Each is a fifth of the manual's bound, which holds between the anchors too.
_DRAW_TOLERANCE, _SCORE_TOLERANCE = 2e-4, 2e-5


@one_thread
def describe_rows(query: Query, asked: Quantity, interval: Array) -> Array:
    """Return `Quantity.describe` of a query's complete rows, of shape (rows, 4)."""
    if query.repeats:
        distinct, places = query.repeats
        return describe_rows(distinct, asked, interval)[places]
    singly, width = partial(asked.describe, interval=interval), len(STATISTICS)
    many = repays_compiling(query.rows.n * query.draws)
    if (many or query.curves) and not asked.angle and (predictions := _plain_predictions(query)):
        names = one_predictor.followed(query, predictions, asked)
        if len(names) == 1 and many:
            shortcut = one_predictor.Shortcut(query, predictions, asked, interval, *names)
            if shortcut.serves_most():
                return _gather(query, predictions, shortcut.summaries(), singly, width)
        # A function of one predictor is seldom slower to evaluate than to interpolate.
        jumps = asked.kind == "quantile" and _has_jumps(query.model.family)
        if len(names) > 1 and query.curves and not jumps:
            draws = interpolated(query, predictions, asked.draws, _close_draws)
            done = ((rows, estimate(x, interval, bounded=asked.bounded)) for rows, x in draws)
            return _gather(query, predictions, done, singly, width)
    return query.collect(singly, width)


@one_thread
def quantiles_of_rows(query: Query, levels: Array) -> Array:
    """Return `predictive.quantiles` of a query's complete rows, of shape (rows, levels)."""
    if query.repeats:
        distinct, places = query.repeats
        return quantiles_of_rows(distinct, levels)[places]
    singly, smooth = partial(predictive.quantiles, q=levels), not _has_jumps(query.model.family)
    if not (query.curves and smooth and (predictions := _plain_predictions(query))):
        return query.collect(singly, len(levels))

    def close(c: Conditional, _: Array, fitted: Array) -> Mask:
        scores = np.array([predictive.normal_score(c, y) for y in fitted])
        return (np.abs(scores - ndtri(levels)[:, None]) < _SCORE_TOLERANCE).all(axis=0)

    found = interpolated(query, predictions, singly, close)
    done = ((rows, predictive.uncrossed(x, levels)) for rows, x in found)
    return _gather(query, predictions, done, singly, len(levels))


def _has_jumps(family: Family) -> bool:
    """Say whether some values have a probability of their own. A quantile must hit them exactly."""
    return family.discrete or bool(family.atoms)


def _plain_predictions(query: Query) -> Predictions | None:
    """Return the predictors, if they alone make a row's distribution: no groups are averaged."""
    predictions = query.predictions() if query.plain else None
    return None if predictions is None or predictions.spread(slice(1)) else predictions


def _close_draws(_: Conditional, draws: Array, fitted: Array) -> Mask:
    # Against the bulk of the draws, since a few may rule their sd.
    spread = scaled_mad(draws, np.median(draws, axis=0))
    return np.abs(fitted - draws).max(axis=0) < _DRAW_TOLERANCE * spread


def _gather(
    query: Query,
    predictions: Predictions,
    done: Iterable[tuple[Indices, Array]],
    singly: Callable[[Conditional], Array],
    width: int,
) -> Array:
    """Put together the rows that a shortcut has `done`, and work out the others `singly`."""
    n, step = query.rows.n, max(query.elements // query.draws, 1)
    result, left = np.empty((n, width)), np.ones(n, bool)
    with bar_if_slow("Predicting", n) as progress, summarising(n * query.draws):
        for rows, values in done:
            result[rows], left[rows] = values.T, False
            progress.update(len(rows))
        others = np.flatnonzero(left)
        for start in range(0, len(others), step):
            rows = others[start : start + step]
            result[rows] = singly(query.at(predictions, rows)).T
            progress.update(len(rows))
    return result
