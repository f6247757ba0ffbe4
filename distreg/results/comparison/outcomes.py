"""Whether several models scored the same events, and what puts their scores on one scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.data.table import Table
from distreg.design import ResponseTerm
from distreg.errors import DataError
from distreg.families import Family, Response
from distreg.families.response import INTERVAL
from distreg.formula.specs import columns_of
from distreg.results.comparison.scores import CrossValidation


def is_density(family: Family, response: Response) -> Mask:
    """Mark the rows whose likelihood is a density. That of the others is a probability."""
    exact = response.observed()
    if response.upper is not None:
        exact = exact | (response.censoring == INTERVAL) & (response.upper == response.y)
    at_atom = np.isin(response.y, family.atoms) if family.atoms else np.False_
    return exact & ~at_atom & (not family.discrete)


class Events(NamedTuple):
    """What was observed in each row: a value, its code of censoring, and an interval's far end."""

    value: Any
    censoring: Array
    end: Array


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one model scored, with its rows in the order that all the models share."""

    term: ResponseTerm
    family: Family
    response: Response
    data: pd.DataFrame
    pointwise: pd.DataFrame
    clusters: Any

    def as_written(self) -> Events:
        """Return the events on the scale of the response as the formula writes it."""
        y, codes, upper = self.response.y, self.response.censoring, self.response.upper
        codes = np.zeros(len(y)) if codes is None else codes
        if y.ndim > 1:  # The order of the columns changes only which is the reference.
            return Events(y[:, np.argsort(self.family.levels or ())], codes, codes)
        return Events(y, codes, np.where(codes == INTERVAL, y if upper is None else upper, 0.0))

    def upper_ends(self) -> list[Array]:
        """Return the upper ends of intervals as written, and the columns that they come from."""
        ends = [self.data[name].to_numpy() for name in columns_of([self.term.upper])]
        return [self.as_written().end, *(x for x in ends if x.dtype.kind in "iuf")]

    def in_column(self, guesses: list[Array]) -> Events:
        """Return the events on the scale of the response's column; NaN where that is unknown.

        The upper ends on that scale are found among `guesses`, as no function knows its inverse.
        """
        (y, codes, end), values = self.as_written(), self.data[self.term.column].to_numpy()
        if not codes.any():
            return Events(values, codes, end)
        steps, interval = np.diff(y[np.argsort(values)]), codes == INTERVAL
        # A decreasing function turns right-censoring into left-censoring.
        direction = 1.0 if (steps >= 0).all() else -1.0 if (steps <= 0).all() else np.nan
        if interval.any():
            end[interval] = self._inverse(end[interval], [x[interval] for x in guesses])
        return Events(values, np.where(interval | (codes == 0), codes, codes * direction), end)

    def _inverse(self, ends: Array, guesses: list[Array]) -> Any:
        finite, columns = np.isfinite(ends), self.term.y.columns
        for guess in guesses:
            table = Table.of(pd.DataFrame({columns[0]: np.nan_to_num(guess)}), columns)
            if _close(self.term.y.evaluate(table), ends)[finite].all():
                return np.where(finite, guess, ends)
        return np.nan


def _close(a: Any, b: Any) -> Mask:
    if a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return np.isclose(a, b, rtol=1e-12, atol=0)
    return np.asarray(a.astype(object) == b.astype(object))


def _order(names: tuple[Any, Any], first: pd.Index, other: pd.Index) -> Any:
    """Return the positions in `other` of the rows of `first`."""
    if first.equals(other):
        return slice(None)
    if len(first) == len(other) and first.is_unique and other.is_unique:
        places = other.get_indexer(first)
        if (places >= 0).all():
            return places
    sizes = f"{len(first):,} and {len(other):,} rows"
    raise DataError(
        f"{names[0]!r} and {names[1]!r} were fitted to different rows "
        f"({sizes if len(first) != len(other) else 'their indexes differ'}), so their scores "
        "cannot be compared. If missing values are the cause, drop the rows that any model lacks, "
        "with data.dropna(subset=...), and fit all the models to the rest."
    )


def align(results: Mapping[Any, CrossValidation]) -> dict[Any, Outcome]:
    """Put the rows of all results in one order. Refuse different rows, weights or folds."""
    outcomes, (lead, first) = {}, next(iter(results.items()))
    for name, result in results.items():
        rows = _order((lead, name), first.pointwise.index, result.pointwise.index)
        model, table = result.model, result.pointwise.iloc[rows]
        if not _close(first.pointwise["weight"].to_numpy(), table["weight"].to_numpy()).all():
            raise DataError(
                f"{lead!r} and {name!r} give the rows different weights, so they score different "
                "data. Use the same weights() in both."
            )
        clusters: Any = None if result.units is None else result.units[rows]
        if not (
            first.k == result.k
            and np.array_equal(first.pointwise.get("fold"), table.get("fold"))
            and np.array_equal(first.clusters, clusters)
        ):
            raise DataError(
                f"{lead!r} and {name!r} did not hold out the same rows together. Compare fits, or "
                "else results of kfold with the same k, by and seed on rows in the same order."
            )
        own = rows if len(result.each) == 1 else slice(None)  # each response has rows of its own
        term, response = model.structure.response, result.response.take(own)
        outcomes[name] = Outcome(
            term, model.family, response, model.data.iloc[own], table, clusters
        )
    return outcomes


def _first_to_differ(values: Mapping[Any, Any]) -> tuple[Any, Any, int] | None:
    """Return the first name, one whose values are not the same, and how many are not."""
    (lead, first), *others = values.items()
    counts = ((name, int((~_close(first, x)).sum())) for name, x in others)
    return next(((lead, name, count) for name, count in counts if count), None)


def jacobians(outcomes: Mapping[Any, Outcome]) -> dict[Any, Array]:
    """Return what to add to each model's scores to make them comparable, or refuse."""
    events = {name: outcome.as_written() for name, outcome in outcomes.items()}
    if len({found.value.shape for found in events.values()}) > 1:
        written = ", ".join(dict.fromkeys(outcome.term.name for outcome in outcomes.values()))
        raise DataError(f"The responses have different numbers of columns: {written}.")
    shifts = {name: np.zeros(len(found.value)) for name, found in events.items()}
    if differing := _first_to_differ({name: found.value for name, found in events.items()}):
        shifts = {name: _log_jacobian(name, outcome) for name, outcome in outcomes.items()}
        guesses = [ends for outcome in outcomes.values() for ends in outcome.upper_ends()]
        events = {name: outcome.in_column(guesses) for name, outcome in outcomes.items()}
        differing = _first_to_differ({name: found.value for name, found in events.items()})
    if differing:
        a, b, count = differing
        raise DataError(
            f"{a!r} and {b!r} have different responses: the columns {outcomes[a].term.column!r} "
            f"and {outcomes[b].term.column!r} differ in {count:,} rows. If one is a function of "
            "the other, write that in the formula, as in log(y) ~ x, so that it is allowed for."
        )
    if differing := _first_to_differ({name: np.stack(x[1:]) for name, x in events.items()}):
        raise DataError(
            f"{differing[0]!r} and {differing[1]!r} do not censor the rows to the same ranges. "
            "Use the same cens(), and transform an upper end like the response, as in "
            "log(t) | cens(c, log(upper)). A decreasing function swaps left and right."
        )
    decisions = {name: x.response.decision for name, x in outcomes.items()}
    if differing := _first_to_differ(
        {name: np.zeros(1) if x is None else np.abs(x) for name, x in decisions.items()}
    ):
        raise DataError(
            f"Only one of {differing[0]!r} and {differing[1]!r} also scores the rows' decisions, "
            "so they cannot be compared. Their crps(), which scores the times alone, can."
        )
    densities = {name: is_density(x.family, x.response) for name, x in outcomes.items()}
    if differing := _first_to_differ(densities):
        a, b, count = differing
        raise DataError(
            f"In {count:,} rows, one of {a!r} ({outcomes[a].family.name}) and {b!r} "
            f"({outcomes[b].family.name}) gives a probability and the other a density, which "
            "depends on the units of y. They cannot be compared; their crps() on held-out rows can."
        )
    return shifts


def _log_jacobian(name: Any, outcome: Outcome) -> Array:
    """Return the log slope of the response in its column, in the rows that have a density."""
    term, slopes = outcome.term, outcome.term.log_jacobian(outcome.data)
    if slopes is None:
        raise DataError(
            f"The responses differ, and that of {name!r}, {term.name}, is not a one-to-one "
            "function of one column, so the scores cannot be put on one scale."
        )
    slopes = np.where(is_density(outcome.family, outcome.response), slopes, 0.0)
    if count := np.count_nonzero(~np.isfinite(slopes)):
        raise DataError(
            f"The slope of {term.name} is zero or infinite in {count:,} rows, so {name!r} has no "
            f"density for {term.column!r} there, and cannot be compared on that scale."
        )
    return slopes
