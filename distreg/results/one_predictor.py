"""Summarise, at many rows, a quantity that rises or falls with just one linear predictor.

Most means are of that kind, and so is a parameter. Over the range of one row's draws, such a
quantity is all but exactly a polynomial in the predictor. So it is evaluated at a few nodes, and
not under each draw. Its mean and variance over all the draws then follow from the moments of the
predictor, and the ends of its interval from the predictor's order statistics.

Nothing is assumed of the family. Each row's values at the nodes must show that all this holds, or
else the row is summarised draw by draw.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from distreg.arrays import Array, Indices, Mask
from distreg.draws.predictions import Predictions
from distreg.results.conditional import Conditional, Query
from distreg.results.estimates import SOUND_SHARE
from distreg.results.intervals import STATISTICS
from distreg.results.quantities import Quantity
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


def followed(query: Query, predictions: Predictions, asked: Quantity) -> list[str]:
    """Name the predictors with which a quantity is seen to change, at a sample of the rows."""
    rows = _trial_rows(query)
    moves = {name: predictions.mean_and_extremes(name, rows) for name in query.rows.blocks}
    values = _when_moved(query, asked, rows, moves) if moves else {}
    return [
        name for name, (a, b) in values.items() if not np.allclose(a, b, rtol=_ROUNDING, atol=0)
    ]


def _trial_rows(query: Query) -> Indices:
    return np.unique(np.linspace(0, query.rows.n - 1, _TRIAL_ROWS).astype(np.intp))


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
class Shortcut:
    """Summarises a quantity through the linear predictor that `name` names."""

    query: Query
    predictions: Predictions
    asked: Quantity
    interval: Array
    name: str

    def serves_most(self) -> bool:
        """Say whether it holds at enough of a sample of the rows to be worth while."""
        rows = _trial_rows(self.query)
        return len(self._served(rows)[0]) >= _LEAST_SERVED * len(rows)

    def summaries(self) -> Iterator[tuple[Indices, Array]]:
        """Yield the rows at which it holds, some at a time, with their `STATISTICS`."""
        for start in range(0, self.query.rows.n, _BATCH):
            yield self._served(np.arange(start, min(start + _BATCH, self.query.rows.n)))

    def _served(self, rows: Indices) -> tuple[Indices, Array]:
        # Effects that come from the prior may have too heavy a tail for a mean.
        if not len(rows := self.predictions.informed(rows)):
            return rows, np.empty((len(STATISTICS), 0))
        table, holds = self._describe(rows)
        return rows[holds], table[:, holds]

    @np.errstate(all="ignore")
    def _describe(self, rows: Indices) -> tuple[Array, Mask]:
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
        return table, alone & monotone & exact & sound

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
