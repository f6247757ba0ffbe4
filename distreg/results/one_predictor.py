"""Summarise, at many rows, a quantity that rises or falls with just one linear predictor.

Most means are of that kind, and so is a parameter. Over the range of one row's draws, such a
quantity is all but exactly a polynomial in the predictor. So it is evaluated at a few nodes, and
not under each draw. Its mean and variance over all the draws then follow from the moments of the
predictor, and the ends of its interval from the predictor's order statistics.

Nothing is assumed of the family. Each row's values at the nodes must show that all this holds, or
else the row is summarised draw by draw.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from distreg.arrays import Array, Indices
from distreg.draws.predictions import Predictions
from distreg.kernels.threads import one_thread
from distreg.progress import bar_if_slow
from distreg.results.conditional import Conditional, Query, summarising
from distreg.results.estimates import SOUND_SHARE
from distreg.results.intervals import STATISTICS
from distreg.results.quantities import Quantity
from distreg.results.sifting import repays_compiling
from distreg.results.tallies import DEGREE, MIDDLE, Tally, tally

# What a polynomial may miss, in posterior sds. The rounding of the scores is about as large.
_TOLERANCE = 1e-6
# A quantity ignores a predictor that changes it by less than this share, as rounding might.
_ROUNDING = 1e-12
# So many rows are done at once: enough to repay a call of the family, which is slow to set up.
_BATCH = 4096
# So many evenly spaced rows try the shortcut first. It is taken if it serves this share of them,
# since a row that it fails is worked twice.
_TRIAL_ROWS, _LEAST_SERVED = 64, 0.6

# Chebyshev's points from -1 to 1, through which a polynomial is nearly the best of its degree.
_NODES = chebyshev.chebpts2(DEGREE + 1)
# From values at the nodes to their polynomial: its coefficients, and its slopes at the nodes.
_TO_POWERS = np.linalg.inv(polynomial.polyvander(_NODES, DEGREE))
_TO_SLOPES = polynomial.polyval(_NODES, polynomial.polyder(_TO_POWERS)).T
# To its last two Chebyshev coefficients, one odd and one even. Those that it lacks are smaller.
_TO_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE))[-2:]

# For each predictor, its mean at some rows and the places to which it is moved, (places, rows).
type _Moves = dict[str, tuple[Array, Array]]


@one_thread
def describe_rows(query: Query, asked: Quantity, interval: Array) -> Array:
    """Return `Quantity.describe` of a query's complete rows, of shape (rows, 4)."""
    if query.repeats:
        distinct, places = query.repeats
        return describe_rows(distinct, asked, interval)[places]
    if (shortcut := _shortcut(query, asked, interval)) is None:
        return query.collect(lambda c: asked.describe(c, interval), len(STATISTICS))
    n, step = query.rows.n, max(query.elements // query.draws, 1)
    result = np.empty((n, len(STATISTICS)))
    with bar_if_slow("Predicting", n) as progress, summarising(n * query.draws):
        for start in range(0, n, _BATCH):
            rows = np.arange(start, min(start + _BATCH, n))
            result[rows] = shortcut.describe(rows).T
            left = rows[np.isnan(result[rows, 0])]
            for first in range(0, len(left), step):
                some = left[first : first + step]
                result[some] = asked.describe(query.at(shortcut.predictions, some), interval).T
            progress.update(len(rows))
    return result


def _shortcut(query: Query, asked: Quantity, interval: Array) -> "_Shortcut | None":
    """Find the predictor that the quantity follows, if there is one and the rows are many."""
    if not (repays_compiling(query.rows.n * query.draws) and query.plain) or asked.angle:
        return None
    predictions = query.predictions()
    rows = np.unique(np.linspace(0, query.rows.n - 1, _TRIAL_ROWS).astype(np.intp))
    if predictions.spread(rows[:1]):  # Groups are to be integrated out.
        return None
    moves = {name: predictions.mean_and_extremes(name, rows) for name in query.rows.blocks}
    values = _when_moved(query, asked, rows, moves) if moves else {}
    followed = [
        name for name, (a, b) in values.items() if not np.allclose(a, b, rtol=_ROUNDING, atol=0)
    ]
    if len(followed) != 1:
        return None
    shortcut = _Shortcut(query, predictions, asked, interval, followed[0])
    return shortcut if np.isfinite(shortcut.describe(rows)[0]).mean() >= _LEAST_SERVED else None


@np.errstate(all="ignore")
def _when_moved(query: Query, asked: Quantity, rows: Indices, moves: _Moves) -> dict[str, Array]:
    """Return the quantity as each predictor in turn is moved, with the others at their means."""
    ends = np.cumsum([len(places) for _, places in moves.values()])
    eta = {name: np.tile(mean, (ends[-1], 1)) for name, (mean, _) in moves.items()}
    for end, (name, (_, places)) in zip(ends, moves.items(), strict=True):
        eta[name][end - len(places) : end] = places
    values = asked.draws(Conditional(query.model.family, eta, query.response.take(rows)))
    return dict(zip(moves, np.split(values, ends[:-1]), strict=True))


@dataclass(frozen=True)
class _Shortcut:
    """Summarises a quantity through the linear predictor that `name` names."""

    query: Query
    predictions: Predictions
    asked: Quantity
    interval: Array
    name: str

    @np.errstate(all="ignore")
    def describe(self, rows: Indices) -> Array:
        """Stack the `STATISTICS` of some rows. They are NaN where the shortcut does not hold."""
        result = np.full((len(STATISTICS), len(rows)), np.nan)
        # Effects that come from the prior may have too heavy a tail for a mean.
        marks = [np.zeros(len(rows), bool), *self.predictions.from_prior(rows).values()]
        if (informed := ~np.any(marks, axis=0)).any():
            result[:, informed] = self._describe(rows[informed])
        return result

    def _describe(self, rows: Indices) -> Array:
        count = self.query.draws
        positions = self.interval * (count - 1)
        ranks = np.minimum(positions.astype(np.intp), count - 2)
        nodes, tallies = self._tally(rows, ranks)
        values, elsewhere = self._evaluate(rows, nodes)
        # Differences from the middle node keep their digits, however small the sd is.
        origin = values[DEGREE // 2]
        values = values - origin

        # These weights give any polynomial the mean that it has over the draws.
        weights = _TO_POWERS.T @ tallies.moments
        mean = (weights * values).sum(axis=0)
        squares = (values - mean) ** 2
        sd = np.sqrt((weights * squares).sum(axis=0) * count / (count - 1))
        powers, slopes = _TO_POWERS @ values, _TO_SLOPES @ values

        def at(scores: Array) -> Array:
            return polynomial.polyval(scores / tallies.reach, powers, tensor=False)

        below, above = at(tallies.ordered)
        # The interval is central, so a quantity that falls only has its ends the other way round.
        limits = below + (positions - ranks)[:, None] * (above - below)
        lower, upper = np.minimum(limits.min(axis=0), mean), np.maximum(limits.max(axis=0), mean)

        alone = np.all([np.abs(x - origin) < _TOLERANCE * sd for x in elsewhere], axis=0)
        monotone = (slopes > 0).all(axis=0) | (slopes < 0).all(axis=0)
        missed = np.abs([_TO_LAST_TERMS @ (values / sd), _TO_LAST_TERMS @ (squares / sd**2)])
        exact = (missed < _TOLERANCE).all(axis=(0, 1))
        # With enough draws on either side of it, `estimate` keeps the mean.
        left, right = at(np.array([[-MIDDLE], [MIDDLE]]))
        sound = ((left < mean) != (right < mean)) & (tallies.flank > 0.5 - SOUND_SHARE)
        table = np.array([origin + mean, sd, origin + lower, origin + upper])
        return np.where(alone & monotone & exact & sound, table, np.nan)

    def _tally(self, rows: Indices, ranks: Indices) -> tuple[Array, Tally]:
        """Return nodes that span each row's draws of the predictor, and the tallies of those."""
        pieces = [
            (x.mean, x.sd, *tally(x.scores, ranks))
            for x in self.predictions.standardised(self.name, rows)
        ]
        mean, sd, *fields = (np.concatenate(x, axis=-1) for x in zip(*pieces, strict=True))
        tallies = Tally(*fields)
        return mean + _NODES[:, None] * (sd * tallies.reach), tallies

    def _evaluate(self, rows: Indices, nodes: Array) -> tuple[Array, list[Array]]:
        """Return the quantity at the nodes, and with each other predictor at its two extremes."""
        moves = {
            name: (nodes[DEGREE // 2], nodes)
            if name == self.name
            else self.predictions.mean_and_extremes(name, rows)
            for name in self.query.rows.blocks
        }
        values = _when_moved(self.query, self.asked, rows, moves)
        return values.pop(self.name), [x for pair in values.values() for x in pair]
