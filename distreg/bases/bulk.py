"""How much of a smooth's prior variation is left for the bulk of the rows, beside far ones."""

import numpy as np

from distreg.bases.functions import warped
from distreg.bases.smooth import Smooth
from distreg.data.points import Points

# Tukey's fence for a value that is far out, in interquartile ranges beyond a quartile.
_FENCE = 3.0
# Fewer distinct values than this make no bulk with a curve of its own.
_FEWEST_VALUES = 8


def bulk_wiggle(smooth: Smooth, points: Points) -> float:
    """Return the prior root mean square of the curve about its line, without the far rows.

    On all rows that is 1 when the scales are 1. But an integrated random walk wanders as the
    distance to the power 3/2, so nearly all of it can lie in the gap before one far row.
    """
    if smooth.warps is None:
        return 1.0
    rows = points.tally().thinned()
    even = warped(smooth.standardise(rows.x), *smooth.warps.T)
    low, high = np.transpose([np.quantile(np.unique(x), [0.25, 0.75]) for x in even.T])
    near = (np.abs(even - (low + high) / 2) <= (_FENCE + 0.5) * (high - low)).all(axis=1)
    if near.all() or near.sum() < _FEWEST_VALUES:
        return 1.0
    bulk, penalised = rows.take(near), smooth.penalties.any(axis=0)
    roots = np.sqrt(bulk.weights / bulk.weights.sum())[:, None]
    columns = roots * smooth.evaluate(bulk.x)
    line = np.hstack([roots, columns[:, ~penalised]])
    bends = columns[:, penalised] - line @ np.linalg.lstsq(line, columns[:, penalised])[0]
    return float(np.sqrt(np.sum(bends**2 / smooth.penalties.sum(axis=0)[penalised])))
