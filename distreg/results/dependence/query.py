"""A query whose rows are correlated with observed ones, or with one another.

The rows that are asked about and those that are known are arranged together, as points of some
series. A few whole series at a time, the known rows' normal scores give the mean and sd of the
others' under each draw.

A group that the fit never saw has effects from the population of groups. Its known rows also tell
which of those are likely, so its draws are resampled by the likelihood of these rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices, Mask, Positions
from distreg.copula import Arrangement, Correlation
from distreg.draws.predictions import Predictions
from distreg.errors import DataError, InferenceWarning, OptionError, warn
from distreg.results.conditional import Conditional, Query
from distreg.results.dependence.shifted import Shifted, log_ratio, normal_scores

# Short series are taken together, up to the size of this many chunks.
_BATCH_CHUNKS = 8
# Draws times points, which no series may pass.
MOST_ELEMENTS = 400_000_000
# With fewer effective draws of a new group's effects, a centile is off by more than 0.2 of their
# sd.
_FEWEST_EFFECTIVE = 25
# These stand for the score and for minus the log density of a value that a draw rules out.
_EXTREME, _IMPOSSIBLE = 40.0, 1e6


class Located(NamedTuple):
    """A query's complete rows, with the series and the time of each."""

    query: Query
    series: Indices
    time: Array


class _AtPoints(NamedTuple):
    """Some of a query's complete rows, in the order of their `points`."""

    query: Query
    rows: Indices
    points: Indices

    def within(
        self, span: slice, predictions: Predictions, elements: int
    ) -> Iterator[tuple[Indices, Indices, Conditional]]:
        """Yield those at a span of points, in chunks: rows, points within the span, and margins."""
        first, last = self.points.searchsorted([span.start, span.stop])
        step = max(elements // predictions.draws, 1)
        for start in range(first, last, step):
            own = slice(start, min(start + step, last))
            rows = self.rows[own]
            yield rows, self.points[own] - span.start, self.query.at(predictions, rows)

    def in_new_groups(self) -> Mask:
        """Mark the query's complete rows that are in a group that the fit never saw."""
        rows, marks = self.query.rows, np.zeros(self.query.rows.n, bool)
        for name, blocks in rows.blocks.items():
            terms = self.query.model.structure.predictors[name].terms
            for term, block in zip(terms, blocks, strict=True):
                for codes, _ in block.members() if term.grouped and block else ():
                    marks |= codes >= len(term.grouped.levels)  # type: ignore[union-attr]
        return marks


class _Known(NamedTuple):
    """What is observed at some points.

    Attributes
    ----------
    z : array (draws, points)
    seen, new : array of bool
        The points that are observed, and those of them that are in new groups.
    logs : array (draws, new points)
        The marginal log density of each of the latter.
    """

    z: Array
    seen: Mask
    new: Mask
    logs: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelatedQuery(Query):
    """A `Query` that conditions on some known rows. Make one with `of`.

    With `paths`, its rows are simulated together, and each `Conditional` is sure of its values.

    Attributes
    ----------
    correlation : Correlation
    u : array (draws, size)
    points : Arrangement
    earlier : bool
        Whether a row is conditioned on the known points before its own, or on all but its own.
    resamples : bool
        False leaves the draws of new groups as they are, for a caller that combines them by draw.
    """

    correlation: Correlation
    u: Array
    points: Arrangement
    asked: _AtPoints
    known: tuple[_AtPoints, ...]
    earlier: bool
    resamples: bool = True

    @classmethod
    def of(
        cls,
        asked: Located,
        known: Sequence[Located],
        correlation: Correlation,
        u: Array,
        *,
        earlier: bool = False,
    ) -> "CorrelatedQuery":
        """Arrange the rows. If `earlier`, all that are asked about must be among the known."""
        every = [asked, *known]
        wanted = [np.flatnonzero(np.isin(own.series, asked.series)) for own in every]
        chosen = list(zip(every, wanted, strict=True))
        series = np.concatenate([own.series[rows] for own, rows in chosen])
        times = np.concatenate([own.time[rows] for own, rows in chosen])
        points, places = Arrangement.of(series, times)
        if (longest := np.diff(points.starts).max(initial=0)) * len(u) > MOST_ELEMENTS:
            raise DataError(
                f"A series of {longest:,} rows under {len(u):,} draws is past the limit of "
                f"{MOST_ELEMENTS:,} for their product. Use its last rows, or fewer draws."
            )
        each = np.split(places, np.cumsum([len(rows) for rows in wanted])[:-1])
        first, *others = (
            _AtPoints(own.query, rows[np.argsort(at, kind="stable")], np.sort(at))
            for own, rows, at in zip(every, wanted, each, strict=True)
        )
        plain = {x.name: getattr(asked.query, x.name) for x in fields(Query)}
        own: dict[str, Any] = {
            "correlation": correlation,
            "u": u,
            "points": points,
            "earlier": earlier,
        }
        return cls(**plain, **own, asked=first, known=tuple(others))

    def under(self, draws: Any, seed: int = 0) -> "CorrelatedQuery":  # noqa: D102
        first, *others = (
            own._replace(query=own.query.under(draws, seed)) for own in (self.asked, *self.known)
        )
        plain: Any = super().under(draws, seed)
        return replace(plain, u=self.u[draws], asked=first, known=tuple(others))

    def _spans(self) -> Iterator[slice]:
        starts, at = self.points.starts, 0
        while at < len(self.points):
            last = (
                starts.searchsorted(at + _BATCH_CHUNKS * self.elements // len(self.u), side="right")
                - 1
            )
            end = max(starts[last], starts[starts.searchsorted(at) + 1])
            yield slice(at, at := int(end))

    def silent_chunks(self) -> Iterator[tuple[Positions, Conditional]]:  # noqa: D102
        sources = [(own, own.query.predictions(), own.in_new_groups()) for own in self.known]
        predictions, poor = self.predictions(), 0
        for span in self._spans():
            points = self.points.take(span)
            known = self._read(span, sources)
            centre, sd = self._moments(points, known)
            weighed = self.resamples and known.new.any()
            weights = self._log_weights(points, known, centre, sd) if weighed else None
            for rows, at, margin in self.asked.within(span, predictions, self.elements):
                c = Shifted.of(margin, centre[:, at], sd[:, at])
                if weights is not None:
                    draws, effective = _resample(weights[:, at])
                    c, poor = c.resampled(draws), poor + int((effective < _FEWEST_EFFECTIVE).sum())
                yield rows, c
        if poor:
            warn(
                f"For {poor:,} rows, the other rows of their new group leave fewer than "
                f"{_FEWEST_EFFECTIVE} likely draws of its effects, so the result is rough. Fit "
                "again with those rows among the data.",
                InferenceWarning,
            )

    def _read(self, span: slice, sources: Sequence[tuple[_AtPoints, Predictions, Mask]]) -> _Known:
        size = span.stop - span.start
        z, (seen, new) = np.zeros((len(self.u), size)), np.zeros((2, size), bool)
        logs, places = [z[:, :0]], [np.zeros(0, np.int64)]
        for own, predictions, in_new_groups in sources:
            for rows, at, c in own.within(span, predictions, self.elements):
                z[:, at], seen[at], new[at] = normal_scores(c), True, in_new_groups[rows]
                if new[at].any():
                    logs.append(c.log_likelihood()[:, new[at]])
                    places.append(at[new[at]])
        # A draw under which a value is impossible has an infinite score, which would spoil all.
        z = np.nan_to_num(z, copy=False, posinf=_EXTREME, neginf=-_EXTREME)
        return _Known(z, seen, new, np.hstack(logs)[:, np.argsort(np.concatenate(places))])

    def _moments(self, points: Arrangement, known: _Known) -> tuple[Array, Array]:
        """Return the mean and sd of each point's score."""
        whitening, z = self.correlation.at(points), known.z
        if self.paths is not None:
            return self._simulated(points, known), np.zeros(z.shape)
        if not self.earlier:
            return whitening.conditional(self.u, z, known.seen)
        e, sd = whitening.whiten(self.u, z[:, :, None])
        return z - sd * e[:, :, 0], sd

    def _simulated(self, points: Arrangement, known: _Known) -> Array:
        """Simulate all points, and correct them by the known ones (Durbin and Koopman 2002)."""
        assert self.paths is not None
        if known.new.any():
            raise OptionError(
                "simulate() cannot condition on rows of a group that the fit never saw. Fit again "
                "with those rows among the data, or use predict() or quantile()."
            )
        whitening = self.correlation.at(points)
        z = whitening.colour(self.u, self.paths.standard_normal(known.z.shape))
        if not known.seen.any():
            return z
        # A known point is drawn afresh too, given the others: its own error is that of its mean.
        return z + whitening.conditional(self.u, known.z - z, known.seen)[0]

    def _log_weights(self, points: Arrangement, known: _Known, centre: Array, sd: Array) -> Array:
        """Return the log likelihood of the new groups' rows that each point is conditioned on."""
        z, seen, new, logs = known
        own = Arrangement.of(points.series[seen], points.time[seen])[0]
        e, step_sd = self.correlation.at(own).whiten(self.u, z[:, seen, None])
        steps = np.zeros(z.shape)
        steps[:, seen] = (z[:, seen] ** 2 - e[:, :, 0] ** 2) / 2 - np.log(step_sd)
        steps[:, ~new] = 0.0
        logs = np.nan_to_num(logs, nan=-_IMPOSSIBLE).clip(min=-_IMPOSSIBLE)
        steps[:, new] += logs
        totals = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))
        first = totals[:, points.starts[points.series]]
        if self.earlier:
            return totals[:, :-1] - first
        weights = totals[:, points.starts[points.series + 1]] - first
        weights[:, new] -= logs + log_ratio(z[:, new], centre[:, new], sd[:, new])
        return weights


def _resample(log_weights: Array) -> tuple[Indices, Array]:
    """Choose draws for each column, evenly by weight. Also return their effective number."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    weights /= weights.sum(axis=0)
    levels = (np.arange(len(weights)) + 0.5) / len(weights)
    draws = np.column_stack([column.searchsorted(levels) for column in weights.cumsum(axis=0).T])
    # Weights that are all equal are no loss, however few the draws.
    effective = 1 / (weights**2).sum(axis=0)
    return draws, np.where(effective > len(weights) / 2, np.inf, effective)
