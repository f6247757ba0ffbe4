"""Checks of a fit against observed rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.errors import DataError
from distreg.results import predictive
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional, Query
from distreg.results.dependence.given import own_query
from distreg.results.intervals import Seed, generator, probabilities
from distreg.results.margins import by_category
from distreg.results.plug_in import centile_query
from distreg.results.quantities import require_order
from distreg.results.queries import frame_of, make_query
from distreg.results.strata import strata

CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
MAX_REPEATED = 20_000
BATCH_ELEMENTS = 2**21


def _tails(query: Query) -> Array:
    """Return `predictive.tails_of_range` of the values that each row may have had."""
    tails = query.collect(lambda c: predictive.tails_of_range(c, *c.response.extent()), 2, 2)
    return np.moveaxis(tails, 0, -1)


def _require_rows(weights: Array) -> None:
    if not weights.any():
        raise DataError("There is no complete row to check the fit against.")


def cases(fit: Fitted, new: Any) -> pd.DataFrame:
    """Return the complete rows, each as many times as its weight says.

    Fractions are rounded systematically. Large weights are first scaled down, which widens the
    bands of a check.
    """
    frame = frame_of(fit, new)
    query = make_query(fit, frame, response="all", warn=False)
    _require_rows(query.weights)
    total = query.weights.sum()
    wanted = np.clip(total, np.count_nonzero(query.weights), max(query.rows.n, MAX_REPEATED))
    counts = np.diff(np.floor(query.weights.cumsum() * (wanted / total) + 0.5), prepend=0)
    return frame.iloc[np.repeat(np.flatnonzero(query.rows.keep), counts.astype(int))]


def completed(query: Query, rng: np.random.Generator) -> Array:
    """Return the response, with each censored value drawn from the model within its range."""

    def impute(c: Conditional) -> Array:
        least, most = c.response.extent()
        start, end = np.exp(predictive.tails_of_range(c, least, most)[:, 0])
        level = (start + rng.random(len(end)) * (end - start)).clip(1e-12, 1 - 1e-12)
        return np.clip(c.quantile(level)[0], least, most)

    if query.response.observed().all():
        return query.response.y
    return query.under(query.pick(1, rng)).collect(impute)


def replicates(query: Query, draws: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield simulated data sets one by one, holding only a few in memory."""
    chosen, step = query.pick(draws, rng), max(BATCH_ELEMENTS // query.rows.n, 1)
    for start in range(0, draws, step):
        some = chosen[start : start + step]
        batch = query.under(some, seed=int(rng.integers(2**63)))
        yield from batch.collect(lambda c: c.random(rng), len(some)).T


@by_category
def residuals(fit: Fitted, seed: Seed = None, *, new: Any = None) -> pd.Series:
    """Return randomised quantile residuals, which are standard normal if the model is right.

    In a series they are one-step residuals: each is that of its row given the rows before it, so
    they are independent too.

    Parameters
    ----------
    seed : int or Generator, optional
        A count, a category, an atom or a censored row covers a range of probability, and gets
        a random point in it (Dunn and Smyth 1996). Other rows get their `zscore`.
    new : DataFrame, optional
        By default the training rows.
    """
    rng, query = generator(seed), own_query(fit, new, earlier=True, thin=True)
    share = rng.uniform(2**-53, 1, len(query.index))[query.rows.keep]
    scores = predictive.score_within(_tails(query), share)
    return pd.Series(query.spread(scores), query.index, name="residual")


@by_category
def centile_table(
    fit: Fitted,
    new: Any = None,
    q: Any = CENTILES,
    *,
    by: str | None = None,
    bins: int = 4,
    plug_in: bool = False,
) -> pd.DataFrame:
    """Tabulate the share of rows under each of their own centiles, which should be near it.

    A row that covers a range of probability, such as a count, counts in proportion.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    q : sequence of float
        The centiles, as probabilities.
    by : str, optional
        Give a row to each level of this column, or to each of `bins` ranges of a number.
    bins : int
    plug_in : bool
        As for `quantile`.

    Returns
    -------
    DataFrame
        The weighted number of ``rows``, and one column for each of `q`.
    """
    require_order(fit.model.family, "centiles")
    levels, frame = probabilities("q", q), frame_of(fit, new)
    query = centile_query(fit, frame, None, plug_in, response="all")
    codes, labels = strata(fit, frame, by, bins, np.nan_to_num(query.spread(query.weights)))
    codes = codes[query.rows.keep]
    weights, codes = query.weights * (codes >= 0), codes.clip(min=0)
    _require_rows(weights)
    start, end = np.exp(_tails(query)[:, 0])
    totals = np.bincount(codes, weights, len(labels))
    table: dict[Any, Array] = {"rows": totals}
    for level in levels.tolist():
        under = np.clip((level - start) / np.maximum(end - start, 1e-300), 0, 1)
        sums = np.bincount(codes, weights * under, len(labels))
        table[level] = sums / np.where(totals > 0, totals, np.nan)
    return pd.DataFrame(table, labels)
