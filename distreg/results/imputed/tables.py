"""The fit to each imputed table, and the rows that go with its draws."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Mask
from distreg.data.frames import as_frame, column_names, select
from distreg.data.imputed import as_tables, differs, is_list, require_same_rows
from distreg.draws.pooling import of_table
from distreg.errors import DataError, OptionError
from distreg.formula.specs import columns_of
from distreg.results.base import Fitted
from distreg.results.intervals import check_count


def count_of(fit: Fitted) -> int:
    """Return the number of tables that a fit pools: 1 for an ordinary one."""
    return max(len(fit.draws.tables), 1)


def table[F: Fitted](fit: F, number: int) -> F:
    """Return the fit to one of several imputed tables, with its rows and its share of the draws.

    Its intervals take the imputed values as known, and so are too narrow. It is for checks.

    Parameters
    ----------
    number : int
        From 1, in the order of the list.
    """
    check_count("The number of a table", number)
    if number > (count := count_of(fit)):
        raise OptionError(f"There is no table {number}: the fit has {count}, numbered from 1.")
    if count == 1:
        return fit
    model = fit.model.table(number) if fit.model.has_data else fit.model
    return type(fit)(model, of_table(fit.draws, number))


def is_paired(fit: Fitted, new: Any) -> bool:
    """Say whether each table's draws have rows of their own: its own, or one of a list."""
    return count_of(fit) > 1 and (new is None or is_list(new))


def frames_of(fit: Fitted, new: Any) -> Iterator[pd.DataFrame]:
    """Yield the rows that go with each table's draws. If they are not paired, yield them once."""
    if not is_paired(fit, new):
        yield fit.model.data if new is None else as_frame(new)
    elif new is None:
        yield from (fit.model.table_data(number) for number in range(1, count_of(fit) + 1))
    else:
        if len(tables := as_tables(new)) != count_of(fit):
            raise DataError(
                f"The fit has {count_of(fit)} imputed tables, and the list of new rows has "
                f"{len(tables)}. Give one table for each, or a single table for all."
            )
        first = as_frame(tables[0])
        for number, frame in enumerate(map(as_frame, tables), 1):
            require_same_rows(first.index, frame.index, number)
            yield frame


def _paired_names(fit: Fitted, arguments: Mapping[str, Any]) -> list[str]:
    # Without `given` there is nothing to condition on, whereas no `new` means the training rows.
    names = ["new"] if arguments.get("given") is None else ["new", "given"]
    return [name for name in names if is_paired(fit, arguments[name])]


def has_pairs(fit: Fitted, arguments: Mapping[str, Any]) -> bool:
    """Say whether the ``new`` or the ``given`` of a call differs by table."""
    return bool(_paired_names(fit, arguments))


def for_each_table(fit: Fitted, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the arguments of a call that `has_pairs`, with the rows of one table at a time."""
    names = _paired_names(fit, arguments)
    for frames in zip(*(frames_of(fit, arguments[name]) for name in names), strict=True):
        yield {**arguments, **dict(zip(names, frames, strict=True))}


def pairs(fit: Fitted, new: Any) -> Iterator[tuple[Fitted, pd.DataFrame]]:
    """Yield each table's fit with its rows; or the whole fit, if all draws have the same rows."""
    for number, frame in enumerate(frames_of(fit, new), 1):
        yield table(fit, number) if is_paired(fit, new) else fit, frame


def as_new(frames: Sequence[Any]) -> Any:
    """Return what `frames_of` gave, or something for each, in the form that ``new=`` takes."""
    return frames[0] if len(frames) == 1 else frames


def imputed_responses(fit: Fitted, new: Any = None) -> Mask:
    """Mark the rows whose response differs between the tables, and so was never observed."""
    response, frames = fit.model.structure.response, frames_of(fit, new)
    first = next(frames)
    known = {*response.required(observed=False), *columns_of([response.errors])}
    outcome = {*response.required(observed=True), *response.optional} - known
    ours = select(first, outcome.intersection(column_names(first)))
    marks = np.zeros(len(first), bool)
    for frame in frames:
        for name, theirs in select(frame, ours).items():
            marks |= differs(ours[name], theirs)
    return marks
