"""The distribution of rows whose inputs differ between imputed tables.

Each table's rows are evaluated under that table's draws, and the results are joined along the axis
of draws. So an interval covers the uncertainty of the imputed values as well as of the parameters.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from distreg.arrays import Array, Positions
from distreg.data.imputed import in_table
from distreg.draws.draws import THINNED_DRAWS
from distreg.draws.predictions import Predictions
from distreg.errors import DataError, OptionError, unrepeated
from distreg.results.base import Fitted
from distreg.results.conditional import CHUNK_ELEMENTS, Conditional, Query
from distreg.results.imputed.tables import (
    count_of,
    for_each_table,
    has_pairs,
    imputed_responses,
    table,
)
from distreg.terms import Rows

# Draws times rows, of all the tables together. Each table costs its own calls, so with many of them
# a chunk must be larger than usual to repay those.
STACKED_ELEMENTS = 8 * CHUNK_ELEMENTS


def _joined(each: Sequence[Mapping[str, Array]], parts: Sequence[Conditional]) -> dict[str, Array]:
    """Join some named arrays of each part, whose draws or rows may be held as one."""
    joined = {}
    for name in each[0]:
        arrays = [np.atleast_2d(own[name]) for own in each]
        rows = max(x.shape[1] for x in arrays)
        full = (np.broadcast_to(x, (c.shape[0], rows)) for x, c in zip(arrays, parts, strict=True))
        joined[name] = np.concatenate(list(full))
    return joined


@dataclass(frozen=True, eq=False)
class Stacked(Conditional):
    """The same rows in each table, as one `Conditional`. Its `response` is the first table's.

    Attributes
    ----------
    tables : tuple of Conditional
        With equal numbers of draws.
    """

    tables: tuple[Conditional, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Conditional]) -> Self:
        """Join the distributions of some tables."""
        first, unseen = parts[0], dict[str, Any]()
        for name, marks in (item for c in parts for item in c.from_prior.items()):
            unseen[name] = unseen.get(name, False) | marks
        eta = _joined([c.eta for c in parts], parts)
        return cls(first.family, eta, first.response, unseen, first.origin, tables=tuple(parts))

    @cached_property
    def _parts(self) -> Sequence[Conditional]:
        if self.origin is None:
            return self.tables
        return [replace(c, origin=self.origin) for c in self.tables]

    def _each(self, method: str, *arguments: Any) -> Array:
        """Call a method of each part. An argument that has a value for each draw is split."""
        count = len(self.tables)
        split = [
            np.split(x, count) if np.ndim(x) == 2 and len(x) == self.shape[0] else [x] * count
            for x in arguments
        ]
        calls = zip(self._parts, *split, strict=True)
        return np.concatenate([getattr(c, method)(*own) for c, *own in calls])

    @property
    def shape(self) -> tuple[int, int]:  # noqa: D102
        draws, rows = self.tables[0].shape
        return draws * len(self.tables), rows

    @cached_property
    def parameters(self) -> dict[str, Array]:  # noqa: D102
        return _joined([c.parameters for c in self._parts], self.tables)

    @cached_property
    def linked(self) -> dict[str, Array]:  # noqa: D102
        return _joined([c.linked for c in self._parts], self.tables)

    @cached_property
    def confined(self) -> dict[str, Array]:  # noqa: D102
        return _joined([c.confined for c in self._parts], self.tables)

    def leading(self) -> Array:  # noqa: D102
        each = (np.broadcast_to(c.leading(), c.shape) for c in self._parts)
        return np.concatenate(list(each))

    def expect(self, function: Callable[[Conditional], Array]) -> Array:  # noqa: D102
        return self._each("expect", function)

    def sampled(self) -> Conditional:  # noqa: D102
        return self.of([c.sampled() for c in self._parts])

    def take(self, rows: Any) -> Self:  # noqa: D102
        return self.of([c.take(rows) for c in self._parts])

    def central(self) -> Any:
        """Return the first table's central draw, which serves as well as any to start a search."""
        return self._parts[0].central()

    def mean(self) -> Array:  # noqa: D102
        return self._each("mean")

    def resultant(self) -> Array:  # noqa: D102
        return self._each("resultant")

    def logpdf(self, y: Any) -> Array:  # noqa: D102
        return self._each("logpdf", y)

    def logcdf(self, y: Any) -> Array:  # noqa: D102
        return self._each("logcdf", y)

    def logsf(self, y: Any) -> Array:  # noqa: D102
        return self._each("logsf", y)

    def quantile(self, q: Any) -> Array:  # noqa: D102
        return self._each("quantile", q)

    def random(self, rng: np.random.Generator) -> Array:  # noqa: D102
        return self._each("random", rng)

    def probabilities(self) -> Array:  # noqa: D102
        return self._each("probabilities")

    def log_likelihood(self) -> Array:  # noqa: D102
        return self._each("log_likelihood")

    def weighted_log_likelihood(self) -> Array:  # noqa: D102
        return self._each("weighted_log_likelihood")


def one_table_only() -> OptionError:
    """Say that a question has no pooled answer, and how to ask it."""
    return OptionError(
        "This needs one table of rows, and the fit has several imputed ones. Pass the rows as "
        "new=, or ask the fit to one of the tables, such as fit.table(1)."
    )


@dataclass(frozen=True, eq=False)
class StackedQuery(Query):
    """A query for each table, as one. Its `rows` have the first table's response, and no columns.

    Attributes
    ----------
    tables : tuple of Query
        They may have more rows than this one, which leaves out those with an imputed response.
    """

    tables: tuple[Query, ...] = ()

    @property
    def draws(self) -> int:  # noqa: D102
        return sum(query.draws for query in self.tables)

    def silent_chunks(self) -> Iterator[tuple[Positions, Conditional]]:  # noqa: D102
        wanted = self.rows.keep[self.tables[0].rows.keep]
        every, places = np.arange(len(wanted)), np.cumsum(wanted) - 1
        for chunks in zip(*(query.silent_chunks() for query in self.tables), strict=True):
            rows = every[chunks[0][0]]
            if not all(np.array_equal(every[own], rows) for own, _ in chunks):
                raise DataError("The rows' series and times must be the same in every table.")
            if len(kept := np.flatnonzero(wanted[rows])):
                yield places[rows[kept]], Stacked.of([c.take(kept) for _, c in chunks])

    def under(self, draws: Any, seed: int = 0) -> Query:  # noqa: D102
        raise one_table_only()

    def predictions(self) -> Predictions:  # noqa: D102
        raise one_table_only()


def _thinned(fit: Fitted, step: int) -> Fitted:
    values = {name: x[None, ::step] for name, x in fit.draws.pooled.items()}
    return Fitted(fit.model, replace(fit.draws, values=values))


def _stacked(make: Callable[..., Query], fit: Fitted, arguments: dict[str, Any]) -> Query:
    elements = min(STACKED_ELEMENTS // count_of(fit), CHUNK_ELEMENTS)
    step = max(math.prod(fit.draws.shape) // THINNED_DRAWS, 1) if arguments.get("thin") else 1
    parts: list[Query] = []
    for number, own in enumerate(for_each_table(fit, arguments), 1):
        # Each table has other random numbers for unseen groups.
        own |= {"seed": own.get("seed", 0) + number, "thin": False}
        if "change" in own:
            own["change"] = own["change"][number - 1]
        with in_table(number):
            query = make(_thinned(table(fit, number), step), **own)
        if parts and (odd := query.rows.keep != parts[0].rows.keep).any():
            raise DataError(
                f"The row at index {query.index[odd].tolist()[0]!r} has a missing value in only "
                f"one of tables 1 and {number}. Impute it in every table, or in none."
            )
        parts.append(replace(query, elements=elements))
    first, keep = parts[0], parts[0].rows.keep
    # An imputed response counts as missing: there is nothing to score or to place.
    if arguments.get("response") != "steps" and not np.isnan(first.response.y).all():
        keep = keep & ~imputed_responses(fit, arguments["new"])
    response = first.response.take(np.flatnonzero(keep[first.rows.keep]))
    rows = Rows(keep, int(keep.sum()), response, {}, {})
    return StackedQuery(fit.model, {}, first.index, rows, tables=tuple(parts))


def stacking[F: Callable[..., Query]](make: F) -> F:
    """Let a maker of queries make one for each imputed table, if `new` or `given` differs by table.

    It must take the keywords `thin` and `seed` of `make_query`. A `change` is then a list.
    """
    positional = list(inspect.signature(make).parameters)[1:]

    @functools.wraps(make)
    def each(fit: Fitted, *args: Any, **options: Any) -> Query:
        arguments = dict(zip(positional, args, strict=False)) | options
        if has_pairs(fit, arguments):
            with unrepeated():
                return _stacked(make, fit, arguments)
        return make(fit, *args, **options)

    return cast(F, each)
