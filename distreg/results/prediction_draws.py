"""The posterior draws of any prediction, as a table."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Codes
from distreg.data.imputed import in_table
from distreg.design.design import Groups
from distreg.errors import OptionError, unrepeated
from distreg.memory import BYTES, capacity, gigabytes
from distreg.results.base import Fitted
from distreg.results.dependence.given import given_query
from distreg.results.imputed.tables import count_of, for_each_table, frames_of, has_pairs, table
from distreg.results.intervals import Seed, check_count, generator, key_of
from distreg.results.margins import margins
from distreg.results.partitions import by_partition
from distreg.results.predicting import check_given, simulated, simulation_query
from distreg.results.quantities import Quantity, quantity
from distreg.results.summaries import ordered_index

# A table is held twice while it is put together, and nearly any use of it makes a copy too.
_COPIES = 2


def _chosen(fit: Fitted, draws: int | None) -> Codes:
    """Return the positions of so many of the posterior's draws, evenly spaced."""
    total = math.prod(fit.draws.shape)
    if draws is None:
        return np.arange(total)
    check_count("draws", draws)
    if draws > total:
        raise OptionError(
            f"The fit has {total:,} draws, so it cannot give {draws:,}. Fit it with more, or use "
            "simulate() for any number of new responses."
        )
    return np.arange(draws) * total // draws


def _require_room(rows: int, draws: int, categories: int) -> None:
    """Refuse a table that cannot fit in memory, and say what would."""
    per_draw, room = BYTES * rows * categories, capacity() / _COPIES
    if per_draw * draws > room:
        fewer = int(float(f"{room / 2 / per_draw:.1g}"))
        raise OptionError(
            f"{draws:,} draws at {rows:,} rows would take {gigabytes(per_draw * draws)}, and "
            f"there is room for {gigabytes(room)}. Ask for fewer rows at a time"
            f"{f', or for draws={fewer}' if fewer else ''}. predict() summarises any number."
        )


def _under(
    fit: Fitted,
    chosen: Codes,
    asked: Quantity,
    observations: bool,
    groups: Groups,
    seed: Seed,
    new: Any,
    given: Any,
) -> pd.DataFrame:
    """Return the table for some draws that all go with the same rows. It numbers them from 0."""
    if observations:
        rng = generator(seed)
        query = simulation_query(fit, new, given, groups, rng)
        return simulated(fit, query.under(chosen, key_of(rng)), rng, asked.back)
    needs = asked.needs | {"thin": False}
    query = given_query(fit, new, given, groups=groups, seed=key_of(seed), **needs)
    if len(chosen) < math.prod(fit.draws.shape):
        query = query.under(chosen, query.seed)
    columns: pd.Index = pd.RangeIndex(len(chosen), name="draw")
    if asked.categories is not None:
        keys = list(itertools.product(columns, asked.categories))
        columns = ordered_index(keys, "draw", fit.model.structure.response.name)
    return query.table(lambda c: asked.draws(c).reshape(len(columns), -1), columns)


def _numbered(result: pd.DataFrame, positions: Codes) -> pd.DataFrame:
    """Label each column with the position of its draw in the posterior."""
    if result.columns.nlevels > 1:
        result.columns = result.columns.set_levels(positions, level=0)
    else:
        result.columns = pd.Index(positions, name="draw")
    return result


@by_partition
def predict_draws(
    fit: Fitted,
    new: Any = None,
    what: str | float | None = None,
    *,
    scale: str = "response",
    groups: Groups = True,
    draws: int | None = None,
    seed: Seed = None,
    given: Any = None,
) -> pd.DataFrame:
    """Return the posterior draws of what `predict` summarises.

    A column is the same draw of the parameters in every call. So the tables of two calls can be
    subtracted or divided, and any function of a column has its exact posterior across the columns.

    Parameters
    ----------
    new, what, scale, groups, given
        As for `predict`.
    draws : int, optional
        How many draws to give, evenly spaced. By default all.
    seed : int or Generator, optional
        As for `predict`. It also decides the noise of "observation", which without one differs
        at every call.

    Returns
    -------
    DataFrame
        A row for each of `new`, and a column for each draw, labelled by its position with the
        chains end to end. Where `predict` has a column for each category, each draw has too.

    Raises
    ------
    OptionError
        If the table would take more than half of the machine's memory.
    """
    asked, observations = (
        quantity(fit.model.wiring, what, scale, "observation"),
        what == "observation",
    )
    check_given(asked, given)
    chosen, rows = _chosen(fit, draws), {"new": new, "given": given}
    categories = margins(fit) if observations else asked.categories
    _require_room(len(next(frames_of(fit, new))), len(chosen), len(categories or ()) or 1)
    if not has_pairs(fit, rows):
        return _numbered(_under(fit, chosen, asked, observations, groups, seed, **rows), chosen)
    # Each imputed table's rows go with its own draws, and with other noise and unseen groups.
    size, pieces = math.prod(fit.draws.shape) // count_of(fit), []
    rng = generator(0 if seed is None and not observations else seed)
    with unrepeated():
        for number, own in enumerate(for_each_table(fit, rows), 1):
            if len(some := chosen[chosen // size == number - 1]):
                with in_table(number):
                    one = table(fit, number)
                    piece = _under(one, some % size, asked, observations, groups, rng, **own)
                pieces.append(_numbered(piece, some))
    return pd.concat(pieces, axis=1)
