"""Which rows each fold holds out."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes
from distreg.covariates.expressions import Factor
from distreg.data.columns import is_missing, kind_of, read_labels
from distreg.data.table import Table
from distreg.errors import DataError, OptionError, did_you_mean
from distreg.model.specification import Specification


def _for_each_row(data: pd.DataFrame, by: Any, option: str) -> pd.Series:
    """Return what an option of this name gives each training row."""
    if isinstance(by, str):
        if by not in data and by not in data.index.names:
            raise DataError(
                f"The fit keeps only the columns of its formula, and {by!r} is not among them."
                f"{did_you_mean(by, data.columns)} Pass the column itself: {option}=data[{by!r}]."
            )
        by = data[by] if by in data else data.index.get_level_values(by)
    if isinstance(by, pd.Series) and not by.index.equals(data.index):
        if not (by.index.is_unique and data.index.isin(by.index).all()):
            raise DataError(
                f"{option} is matched to the rows of the fit by its index, which lacks some of "
                "their "
                f"labels or repeats some. Pass an array with a value for each of the {len(data):,} "
                "rows of fit.model.data."
            )
        by = by.reindex(data.index)
    if np.ndim(by) != 1 or len(by) != len(data):
        raise DataError(
            f"{option} must be a column's name, a Series, or an array with a value for each of the "
            f"{len(data):,} rows used. If rows were dropped, pass a Series: it is matched by index."
        )
    values = pd.Series(by, name=option)
    if missing := is_missing(values).sum():
        wanted = "group" if option == "by" else "time"
        raise DataError(
            f"{option} is missing in {missing:,} of the rows used. Give every row a {wanted}."
        )
    return values


def group_codes(data: pd.DataFrame, by: Any) -> Codes:
    """Return the code of each training row's group."""
    return read_labels(_for_each_row(data, by, "by")).codes


def times_of(model: Specification, future: Any) -> Any:
    """Return what orders the training rows in time: the model's own, or else the user's."""
    if future is not True:
        values = _for_each_row(model.data, future, "future")
        if kind_of(values) == "text":
            raise DataError("future needs numbers, dates or ordered categories, and not text.")
        return (
            read_labels(values).codes if kind_of(values) == "category" else values.rank().to_numpy()
        )
    design = model.structure
    series = design.residual.timeline if design.residual else design.response.series
    if series is None or (time := series.time) is None:
        raise OptionError("This model has no time of its own. Name the column: future='time'.")
    return time.evaluate(Table.of(model.data, time.columns))


def periods(times: Array, k: int | None) -> tuple[int, Codes]:
    """Cut the later half of the rows into periods, and return their number and each row's.

    That of the earlier half is -1. Rows of one time stay together.
    """
    later = times > np.quantile(times, 0.5, method="lower")
    distinct, ranks = np.unique(times[later], return_inverse=True)
    if len(distinct) < (k or 1):
        raise OptionError(
            f"{k or 1} periods need as many times in the later half of the rows, which has "
            f"{len(distinct)}."
        )
    count, fold = k or min(len(distinct), 10), np.full(len(times), -1)
    fold[later] = ranks * count // len(distinct)
    return count, fold


def deal(
    weights: Array,
    clusters: Codes | None,
    k: int | None,
    rng: np.random.Generator,
    *,
    divisible: bool,
) -> tuple[int, Codes, Iterator[Array]]:
    """Return the number of folds, each row's fold, and the weight that each fold takes from it.

    Rows or clusters are dealt evenly, at random. If `divisible`, a weight of 3 is three rows: one
    goes to the row's fold, and two to any.
    """
    units, noun = (np.arange(len(weights)), "rows") if clusters is None else (clusters, "groups")
    copies = np.zeros(len(weights), np.int64)
    if divisible:
        copies = np.maximum(np.floor(weights) - 1, 0).astype(np.int64)
    available = int(units.max() + 1 + copies.sum())
    if available < (k or 2):
        raise OptionError(f"{k or 2} folds need as many {noun}, and the fit has {available}.")
    count = k or min(available, 10)
    fold = rng.permutation(units.max() + 1)[units] % count

    def shares() -> Iterator[Array]:
        left = copies
        for number in range(count):
            taken = rng.binomial(left, 1 / (count - number))
            left = left - taken
            yield np.where(fold == number, weights - copies, 0.0) + taken

    return count, fold, shares()


def records(value: Any) -> Iterator[Any]:
    """Yield every dataclass within a value."""
    if is_dataclass(value):
        yield value
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from records(item)


def cells(model: Specification) -> dict[str, Codes]:
    """Return each row's level of each factor and crossing of factors, the response included.

    A fit that saw no row of such a level cannot predict it. New groups are no obstacle.
    """
    crossings: dict[str, list[Factor]] = {}
    for record in records(model.structure):
        if isinstance(record, Factor):
            crossings[record.label] = [record]
    for predictor in model.structure.predictors.values():
        for factors in (factors for term in predictor.terms for factors in term.crossings()):
            crossings[":".join(factor.label for factor in factors)] = list(factors)
    table = Table.of(model.data, model.structure.columns)
    return {
        name: np.unique([f.evaluate(table) for f in factors], axis=1, return_inverse=True)[1]
        for name, factors in crossings.items()
    }
