"""From a user's tables to a query that conditions on observed rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes
from distreg.data.frames import as_frame, column_names, explain_absence, is_partitioned
from distreg.data.table import Table
from distreg.design import RESIDUAL
from distreg.errors import DataError, OptionError
from distreg.results.base import Fitted, draws_of
from distreg.results.conditional import Query
from distreg.results.dependence.query import CorrelatedQuery, Located
from distreg.results.dependence.responses import given_responses
from distreg.results.imputed.stacked import stacking
from distreg.results.queries import frame_of, make_query
from distreg.terms.levels import Levels
from distreg.terms.residual.term import Timeline


def timeline_of(fit: Fitted) -> Timeline | None:
    """Return what orders the rows, if their residuals are correlated."""
    residual = fit.model.structure.residual
    return residual.timeline if residual else None


def _placed(
    fit: Fitted, timeline: Timeline, new: Any, options: dict[str, Any]
) -> tuple[Query, Table]:
    """Return the query of the rows that also have a series and a time, and the table of those."""
    frame = frame_of(fit, new)
    for name in (name for name in timeline.columns if name not in column_names(frame)):
        raise DataError(f"{explain_absence(frame, name)} {timeline.name} needs it here.")
    table = Table.of(frame, timeline.columns)
    if not (complete := table.complete(timeline.columns)[0]).all():
        attrs, frame = frame.attrs, frame.mask(np.broadcast_to(~complete[:, None], frame.shape))
        new, frame.attrs = frame, attrs
    query = make_query(fit, new, **options)
    return query, table.take(query.rows.keep)


def _correlated(
    fit: Fitted, asked: Located, known: list[Located], thin: bool, earlier: bool = False
) -> Query:
    term = fit.model.structure.residual
    assert term is not None
    u = draws_of(fit, RESIDUAL, term, thin=thin).coefficients
    return CorrelatedQuery.of(asked, known, term.correlation, u, earlier=earlier)


@stacking
def own_query(fit: Fitted, new: Any, *, earlier: bool, **options: Any) -> Query:
    """Condition each observed row on the earlier rows of its series, or on all the others.

    Where rows are independent, this is `make_query`, which takes the `options`.
    """
    options |= {"response": "all"}
    if (timeline := timeline_of(fit)) is None:
        return make_query(fit, new, **options)
    query, table = _placed(fit, timeline, new, options)
    timeline.arrange(table)
    rows = Located(query, timeline.series(table).codes, timeline.times(table))
    return _correlated(fit, rows, [rows], options.get("thin", False), earlier)


def _without_times(asked: Query, known: Query, series: Codes, known_series: Codes) -> Array:
    """Give the asked rows places after the known ones, unless they are those very rows."""

    def keys(query: Query, series: Codes) -> list[Any]:
        return list(zip(query.index[query.rows.keep], series, query.response.y, strict=True))

    places = {key: place for place, key in enumerate(keys(known, known_series))}
    own = enumerate(keys(asked, series), known.rows.n)
    return np.array([places.get(key, later) for later, key in own], float)


@stacking
def given_query(fit: Fitted, new: Any, given: Any, **options: Any) -> Query:
    """Return `make_query` of `new`, conditioned on the rows of `given` if there are any."""
    if given is None:
        return make_query(fit, new, **options)
    if is_partitioned(given):
        raise OptionError("given= takes rows that are in memory: pass given.compute().")
    if options.get("groups") == "average":
        raise OptionError(
            "The rows of given= belong to groups, so groups='average' cannot go with it. Leave "
            "groups=True: a group that the fit never saw is then judged by those rows."
        )
    shared: dict[str, Any] = {
        name: options[name] for name in ("groups", "thin", "seed") if name in options
    }
    if (timeline := timeline_of(fit)) is None:
        if fit.model.family.coupled:
            raise OptionError(
                "A hidden Markov model takes no given=. Each row of new is conditioned on those "
                "before it, and forecast(after=...) goes on from a series."
            )
        return given_responses(fit, new, as_frame(given), options)
    asked, table = _placed(fit, timeline, new, options)
    known, past = _placed(
        fit, timeline, as_frame(given), shared | {"response": "all", "warn": False}
    )
    timeline.arrange(past)
    old = timeline.series(past)
    series = Levels(timeline.name, old.labels).find(timeline.series(table))[0]
    times = timeline.times(table)
    if timeline.time is None:
        times = _without_times(_with_response(fit, asked, new), known, series, old.codes)
    located = Located(asked, series, times), [Located(known, old.codes, timeline.times(past))]
    return _correlated(fit, *located, options.get("thin", False))


def _with_response(fit: Fitted, query: Query, new: Any) -> Query:
    """Return a query with its rows' responses, as far as the table has them."""
    frame, response = frame_of(fit, new), fit.model.structure.response
    if not {*response.y.columns} <= {*column_names(frame)}:
        return query
    table = Table.of(frame, response.y.columns).take(query.rows.keep)
    y, seen = np.full(table.n, np.nan), table.complete(response.y.columns)[0]
    y[seen] = response.y.evaluate(Table(table.series, pd.RangeIndex(table.n)).take(seen))
    return replace(query, rows=replace(query.rows, response=replace(query.response, y=y)))


@stacking
def paths_query(
    fit: Fitted, new: Any, given: Any, rng: np.random.Generator, **options: Any
) -> Query:
    """Return a query to simulate from, in which the rows of a series are drawn together.

    Rows that lack the columns of the series, as those of a grid may, are independent.
    """
    if given is not None:
        return replace(given_query(fit, new, given, **options), paths=rng)
    if (timeline := timeline_of(fit)) is None or options.get("groups") == "average":
        return make_query(fit, new, **options)
    if not {*timeline.columns} <= {*column_names(frame_of(fit, new))}:
        return make_query(fit, new, **options)
    query, table = _placed(fit, timeline, new, options)
    asked = Located(query, timeline.series(table).codes, timeline.times(table))
    return replace(_correlated(fit, asked, [], options.get("thin", False)), paths=rng)
