"""What a fit of several responses says of whole rows: their density, and simulations of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.design import RESIDUAL
from distreg.errors import DataError, OptionError
from distreg.kernels.threads import one_thread
from distreg.results.base import draws_of
from distreg.results.conditional import Query
from distreg.results.dependence.given import own_query, timeline_of
from distreg.results.dependence.responses import conditioned, responses_in
from distreg.results.dependence.shifted import Shifted
from distreg.results.intervals import Seed, check_count, generator
from distreg.results.predicting import simulated, simulation_query
from distreg.results.predictive import log_average
from distreg.results.queries import frame_of, make_query

# Draws times rows that are held at a time.
_BLOCK_ELEMENTS = 2**22


def _require_own_groups(groups: Any) -> None:
    if isinstance(groups, str) and groups == "average":
        raise OptionError(
            "groups='average' takes one response at a time, as in fit['a'].log_density(...). For "
            "whole rows from the population, give them groups that the fit never saw."
        )


@one_thread
def _add_logs(query: Query, logs: Array, seen: Mask, weighted: bool) -> None:
    places = np.flatnonzero(query.rows.keep)
    for rows, c in query.silent_chunks():
        logs[:, places[rows]] += c.weighted_log_likelihood() if weighted else c.log_likelihood()
    seen[places] = True


def row_logs(
    fit: Any,
    frame: pd.DataFrame,
    *,
    in_series: bool,
    only: str | None = None,
    weighted: bool = False,
    **options: Any,
) -> Iterator[tuple[slice, Array, Mask]]:
    """Yield some rows, the log density of all their responses under each draw, and which have any.

    With a residual correlation, that is the density of each response given those before it. A
    response `in_series` is given its other rows. `only` names one response to take alone. The
    `options` go to `make_query`.
    """
    if not (names := [only] if only else responses_in(fit, frame)):
        raise DataError(f"The data has none of the responses: {', '.join(fit.model.responses)}.")
    draws, options = math.prod(fit.draws.shape), options | {"response": "all"}
    whole = in_series and any(timeline_of(fit[name]) for name in names)
    step = max(len(frame) if whole else _BLOCK_ELEMENTS // draws, 1)
    for start in range(0, len(frame), step):
        block = frame.iloc[rows := slice(start, start + step)]
        logs, seen = np.zeros((draws, len(block))), np.zeros(len(block), bool)
        for k, name in enumerate(names):
            if fit.model.rescor and k:
                given = conditioned(fit[name], block, block, names[:k], options)
                query: Query = replace(given, resamples=False)
            elif in_series:
                query = own_query(fit[name], block, earlier=False, **options)
            else:
                query = make_query(fit[name], block, **options)
            _add_logs(query, logs, seen, weighted)
        yield rows, logs, seen


def log_density(fit: Any, new: Any = None, *, groups: bool = True) -> pd.Series:
    """Return the log posterior predictive density of all the responses that each row has.

    Arguments are as for `Fit.predict`. For one response, use ``fit["a"].log_density``.
    """
    _require_own_groups(groups)
    frame = frame_of(fit, new)
    values = np.full(len(frame), np.nan)
    for rows, logs, seen in row_logs(fit, frame, in_series=False, groups=groups):
        values[rows] = np.where(seen, log_average(logs), np.nan)
    return pd.Series(values, frame.index, name="log_density")


def simulate(
    fit: Any, new: Any = None, draws: int = 100, seed: Seed = None, *, groups: bool = True
) -> pd.DataFrame:
    """Draw all the responses together. Arguments are as for `Fit.simulate`.

    Returns
    -------
    DataFrame
        Its columns are the responses, and under each of them the data sets.
    """
    check_count("draws", draws)
    _require_own_groups(groups)
    rng, frame, names = generator(seed), frame_of(fit, new), fit.model.responses
    queries = [simulation_query(fit[name], frame, None, groups, rng) for name in names]
    picked, key = queries[0].pick(draws, rng), int(rng.integers(2**63))
    queries = [query.under(picked, key) for query in queries]
    if (term := fit.model.rescor) is None:
        tables = [simulated(fit[x], query, rng) for x, query in zip(names, queries, strict=True)]
    else:
        u = draws_of(fit, RESIDUAL, term).coefficients[picked]
        roots = np.linalg.cholesky(term.correlation.matrix(u))
        z = roots @ rng.standard_normal((draws, len(names), len(frame)))
        tables = [_at_scores(query, z[:, k, query.rows.keep]) for k, query in enumerate(queries)]
    if len({table.columns.nlevels for table in tables}) > 1:
        raise OptionError("A response has several columns. Simulate each: fit['a'].simulate().")
    return pd.concat(dict(zip(names, tables, strict=True)), axis=1, names=["response"])


def _at_scores(query: Query, z: Array) -> pd.DataFrame:
    values = np.empty(z.shape)
    for rows, c in query.chunks():
        values[:, rows] = Shifted.of(c, z[:, rows], np.zeros(c.shape)).quantile(0.5)
    return pd.DataFrame(query.spread(values.T), query.index, pd.RangeIndex(len(z), name="draw"))
