"""Interpolate a costly prediction between rows that differ in one number, as in a growth chart.

The rows are put in the order of that number and cut into runs. In each run a few rows, its anchors,
are evaluated, and a polynomial through them gives the others. A run is halved until two checks are
passed. At every row, a few draws of the linear predictors must follow their own polynomials, which
finds the knots of a smooth and any step. At the anchors, so must the prediction itself.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from distreg.arrays import Array, Indices, Mask
from distreg.draws.predictions import Predictions
from distreg.results.conditional import Conditional, Query

# There are two more anchors than coefficients, so that what the polynomial misses shows.
_ANCHORS, _DEGREE = 8, 5
# A shorter run would save little. A longer one saves hardly more, and takes more memory.
_SHORTEST, _LONGEST = 2 * _ANCHORS, 4096
# So many draws of the predictors are checked, to within this share of their sd.
_CHECKED_DRAWS, _TOLERANCE = 16, 1e-4
# Anchors are too unevenly spread if their errors could grow by more than this factor between them.
_MOST_GROWTH = 3.0
# The attempt ends once it has cost this share of the rows more than it has saved.
_MOST_WASTED = 0.15


class _Run(NamedTuple):
    """Rows in order, the places of their anchors, and weights of shape (rows, anchors)."""

    rows: Indices
    anchors: Indices
    weights: Array


def interpolated(
    query: Query,
    predictions: Predictions,
    evaluate: Callable[[Conditional], Array],
    close: Callable[[Conditional, Array, Array], Mask],
) -> Iterator[tuple[Indices, Array]]:
    """Yield those of the rows that can be interpolated, a chunk at a time, with their values.

    Parameters
    ----------
    query : Query
        It must have `curves`.
    predictions : Predictions
        Those of the query.
    evaluate : callable
        Gives values of shape (any, rows), which change smoothly with the predictors.
    close : callable
        Given the anchors, their values and their polynomials' values, marks those that agree.
    """
    assert query.curves is not None
    x, step = query.curves.x, max(query.elements // query.draws, 1)
    few = query.under(np.linspace(0, query.draws - 1, _CHECKED_DRAWS).astype(np.intp)).predictions()
    credit, at_once = _MOST_WASTED * query.rows.n, max(step // _ANCHORS, 1)
    for curve in query.curves.in_order(_SHORTEST, _LONGEST):
        # Effects that come from the prior are random paths, and may be too heavy for a mean.
        waiting = list(_runs(predictions.informed(curve), x, few))
        while waiting:
            if credit < 0:
                return
            runs, waiting = waiting[:at_once], waiting[at_once:]
            c = query.at(predictions, np.concatenate([run.rows[run.anchors] for run in runs]))
            values = np.split(evaluate(c), len(runs), axis=1)
            with np.errstate(all="ignore"):
                fitted = [
                    v @ run.weights[run.anchors].T for v, run in zip(values, runs, strict=True)
                ]
                passed = close(c, np.hstack(values), np.hstack(fitted)).reshape(len(runs), -1)
            credit -= c.shape[1]
            for run, own, good in zip(runs, values, passed.all(axis=1), strict=True):
                if not good:
                    waiting += [y for half in _halves(run.rows, x) for y in _runs(half, x, few)]
                    continue
                credit += len(run.rows)
                length = max(query.elements // len(own), 1)
                for start in range(0, len(run.rows), length):
                    some = slice(start, start + length)
                    yield run.rows[some], (run.weights[some] @ own.T).T


def _halves(rows: Indices, x: Array) -> list[Indices]:
    """Cut rows in order at the middle of their range, unless they are all in one place."""
    cut = np.searchsorted(x[rows], (x[rows[0]] + x[rows[-1]]) / 2)
    return np.split(rows, [cut]) if 0 < cut < len(rows) else []


def _runs(rows: Indices, x: Array, few: Predictions) -> Iterator[_Run]:
    """Cut rows in order into runs along which the `few` draws are polynomials. Drop the rest."""
    waiting = [rows]
    while waiting:
        if len(some := waiting.pop()) < _SHORTEST:
            continue
        run = _anchored(some, x[some])
        if run and all(_follows(eta, run) for eta in few.at(some).values()):
            yield run
        else:
            waiting += _halves(some, x)


def _anchored(rows: Indices, x: Array) -> _Run | None:
    """Take the rows nearest to Chebyshev's points as anchors, if those are well enough spread."""
    if not 0 < x[-1] - x[0] < np.inf:
        return None
    places = 2 * (x - x[0]) / (x[-1] - x[0]) - 1
    anchors = np.abs(places - chebyshev.chebpts2(_ANCHORS)[:, None]).argmin(axis=1)
    if not np.diff(places[anchors]).all():
        return None
    basis = chebyshev.chebvander(places, _DEGREE)
    weights = basis @ np.linalg.pinv(basis[anchors])
    return (
        _Run(rows, anchors, weights) if np.abs(weights).sum(axis=1).max() < _MOST_GROWTH else None
    )


def _follows(eta: Array, run: _Run) -> bool:
    """Say whether draws of a predictor are, at every row, what their anchors make them."""
    if eta.shape[1] == 1:
        return True
    missed = np.abs(eta[:, run.anchors] @ run.weights.T - eta).max(axis=0)
    return bool((missed <= _TOLERANCE * eta.std(axis=0)).all())
