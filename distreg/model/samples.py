"""A few rows that stand for all: to search for modes on, and to compare two sets of draws."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from distreg.arrays import Array, Indices
from distreg.data.points import GOLDEN
from distreg.design.wiring import Inputs
from distreg.model.chunks import Columns
from distreg.model.likelihood import Likelihood
from distreg.model.observed import Observed
from distreg.model.parts import Part
from distreg.model.windows import make_likelihood
from distreg.terms import Rows

# So many rows show any error of a smooth predictor, and cost little beside a pass over the data.
_SPREAD_ROWS = 200
# From here on, a search of all of a smooth's columns for their extremes would slow the fit.
_MANY_ROWS = 100_000
# Enough to show a cluster of a few percent of the rows, and to fit each half of them.
_SUBSAMPLE_ROWS, _ROWS_PER_COEFFICIENT = 1000, 10


def _extremes(large: bool, rows: Rows) -> tuple[Array, Array]:
    """Return the least value of each term's first columns and of their negatives, and its row."""
    found = [(0.0, 0)]
    for block in (block for blocks in rows.blocks.values() for block in blocks if block):
        for column in block.probed_columns(large).T:
            low = np.fmin.reduce(column, initial=np.inf)
            high = np.fmax.reduce(column, initial=-np.inf)
            found += [(low, (column == low).argmax()), (-high, (column == high).argmax())]
    return tuple(np.transpose(found))


def gather[T](
    observed: Observed, picked: Indices, function: Callable[[Rows, Indices], T]
) -> list[T]:
    """Apply a function to each piece and its share of the rows at some rising positions."""
    starts = np.cumsum(observed.sizes) - observed.sizes
    owners = starts.searchsorted(picked, side="right") - 1
    counts = np.bincount(owners, minlength=len(starts))
    shares = np.split(picked - starts[owners], counts[counts > 0].cumsum()[:-1])
    return observed.rows.where(counts.tolist()).gather(function, shares)


def spread_rows(n: int, count: int) -> Indices:
    """Pick a row from each of `count` runs, at a place that cannot fall in step with a pattern."""
    ends = np.linspace(0, n, min(count, n) + 1).astype(int)
    return ends[:-1] + (np.diff(ends) * (np.arange(len(ends) - 1) * GOLDEN % 1)).astype(int)


def subsample(observed: Observed, parts: Sequence[Part], units: Sequence[float]) -> Likelihood:
    """Return the likelihood of all rows if they are few, or else of an even spread of them."""
    dense = sum(part.prior.size for part in parts if not part.levels)
    count = min(max(_SUBSAMPLE_ROWS, _ROWS_PER_COEFFICIENT * dense), observed.nobs)
    make = partial(make_likelihood, observed.expressions, parts, units, count)
    first, *others = gather(observed, spread_rows(observed.nobs, count), make)
    first.chunks += [chunk for other in others for chunk in other.chunks]
    return first


class ProbeRows:
    """Rows spread through the data, and those at the ends of each term."""

    def __init__(self, observed: Observed, parts: Sequence[Part]) -> None:
        n, starts = observed.nobs, np.cumsum(observed.sizes) - observed.sizes
        extremes = observed.rows.gather(partial(_extremes, n >= _MANY_ROWS))
        values, places = np.transpose(extremes, (1, 0, 2))
        ends = np.take_along_axis(places + starts[:, None], values.argmin(axis=0)[None], axis=0)
        picked = np.union1d(np.linspace(0, n - 1, _SPREAD_ROWS).astype(int), ends.astype(int))
        names = observed.wiring.predictors

        def columns(rows: Rows, some: Indices) -> tuple[int, list[Columns], Inputs]:
            return len(some), [Columns(x, parts, rows, some) for x in names], rows.inputs_at(some)

        self._sizes, self._columns, inputs = zip(*gather(observed, picked, columns), strict=True)
        self.inputs = {key: np.concatenate([own[key] for own in inputs]) for key in inputs[0]}

    def predictors(self, c: Array) -> list[Array]:
        """Return each parameter's linear predictor at these rows."""
        found = [[own.predictor(c) for own in columns] for columns in self._columns]
        if len(found) == 1:
            return found[0]
        shapes = [(len(c), size) for size in self._sizes]
        return [np.hstack([*map(np.broadcast_to, own, shapes)]) for own in zip(*found, strict=True)]
