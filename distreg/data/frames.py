"""Accept the user's table, find its columns, and say why one is not there."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from distreg.data.arrow import Unread, from_arrow, is_arrow, names_of, opened, without_views
from distreg.data.text import fold, is_plain_number, listing
from distreg.errors import DataError, did_you_mean


def is_partitioned(data: Any) -> bool:
    """Whether the data is a Dask DataFrame."""
    return hasattr(type(data), "map_partitions") and hasattr(type(data), "columns")


def as_table(data: Any) -> Any:
    """Return a Dask, Polars or Arrow table with no column read yet, and the rest as a DataFrame."""
    if is_partitioned(data):
        return data
    return opened(data) if is_arrow(data) else as_frame(data)


def as_frame(data: Any, used: Collection[str] | None = None) -> pd.DataFrame:
    """Return a DataFrame, a dict of columns, or a Polars or Arrow table as a DataFrame.

    If `used` is given, a Polars or Arrow table's other columns are there in name only.
    """
    if isinstance(data, pd.DataFrame):
        return without_views(data)
    if is_partitioned(data):
        raise DataError(
            "This needs all its rows in one process, and so no Dask DataFrame: pass data.compute()."
        )
    if isinstance(data, Mapping):
        one_row = all(map(pd.api.types.is_scalar, data.values()))
        try:
            columns = [data] if one_row else {k: _exact(x) for k, x in data.items()}
            return without_views(pd.DataFrame(columns))
        except ValueError as error:
            raise DataError(f"The dict does not make a table: {error}.") from None
    if is_arrow(data):
        return from_arrow(data, used)
    advice = " Read a file first, with pandas.read_csv." if isinstance(data, str) else ""
    raise DataError(
        "The data must be a pandas DataFrame, a dict of columns, or a Polars or Arrow table, not "
        f"a {type(data).__name__}.{advice}"
    )


def _exact(values: Any) -> Any:
    """Keep a list of integers and None from becoming floats, which would merge long ids."""
    if isinstance(values, list | tuple) and pd.api.types.infer_dtype(values) == "integer":
        return pd.array(values) if any(value is None for value in values) else values
    return values


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join rows from a Dask DataFrame's partitions, with categories in an order of their own."""
    from dask.dataframe.dispatch import concat

    shared = {
        name: _shared_categories(name, [frame[name].dtype for frame in frames])
        for name in frames[0]
        if all(isinstance(frame[name].dtype, pd.CategoricalDtype) for frame in frames)
    }
    return concat([frame.astype(shared) for frame in frames], ignore_index=True)


def _shared_categories(name: str, dtypes: Sequence[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """Return the categories of a whole column, whose partitions may each have found their own.

    Dask would join them in the order of the partitions, which means nothing. They are sorted
    instead, as pandas sorts those that it finds in a whole column.
    """
    lists = [dtype.categories for dtype in dtypes]
    longest, ordered = max(lists, key=len), all(dtype.ordered for dtype in dtypes)
    if all(own.equals(longest) for own in lists):
        return pd.CategoricalDtype(longest, ordered)
    if ordered and all(own.equals(longest[longest.isin(own)]) for own in lists):
        return pd.CategoricalDtype(longest, ordered)
    if ordered and not all(own.is_monotonic_increasing for own in lists):
        raise DataError(
            f"Column {name!r} has other ordered categories in each partition. Declare them once: "
            "astype(pandas.CategoricalDtype([lowest, ..., highest], ordered=True))."
        )
    found = pd.Categorical(longest.append([own for own in lists if len(own)]))
    return pd.CategoricalDtype(found.categories, ordered)


def column_names(frame: Any) -> list[str]:
    """Return the names of a table's columns as text, which is how a formula refers to them."""
    if is_arrow(frame):
        return names_of(opened(frame))
    if frame.columns.nlevels > 1:
        raise DataError(
            "The data's column names have several levels. Join them first: "
            "data.columns = data.columns.map('_'.join)."
        )
    return [str(name) for name in frame.columns.tolist()]


def select(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    """Return the named columns, each of which must be there exactly once."""
    labels: dict[str, list[Any]] = {}
    for name, label in zip(column_names(frame), frame.columns.tolist(), strict=True):
        labels.setdefault(name, []).append(label)
    selected = {}
    for name in names:
        if name not in labels:
            raise DataError(explain_absence(frame, name))
        if len(labels[name]) > 1:
            raise DataError(f"{len(labels[name])} columns are named {name!r}. Rename all but one.")
        selected[name] = column = frame[labels[name][0]]
        if column.dtype == object and len(column) and isinstance(cell := column.iloc[0], Unread):
            raise DataError(
                f"Column {name!r} cannot be used: {cell.reason}. Cast it to numbers, text, dates "
                "or durations."
            )
    return selected


def explain_absence(frame: pd.DataFrame, name: str) -> str:
    """Say that a column is missing, with the likeliest cause and its mend."""
    return f"The data has no column {name!r}. {_cause(frame, name)}"


def _cause(frame: pd.DataFrame, name: str) -> str:
    names, wanted = column_names(frame), fold(name)
    for other in names:
        if fold(other) == wanted:
            padded = " Strip the names: data.columns = data.columns.str.strip()."
            return f"Did you mean {other!r}?{padded if other != other.strip() else ''}"
    if name == "Intercept":
        return (
            "In place of brms's 0 + Intercept, write 1: a prior on the intercept always acts "
            "where the columns are zero."
        )
    if name in frame.index.names:
        return "It is in the index: use data.reset_index()."
    for header in names:
        if separator := _separator(header, wanted, alone=len(names) == 1):
            comma = (
                " (and decimal=',' if its numbers have decimal commas)" if separator == ";" else ""
            )
            return (
                f"Its header is in one piece, {header[:60]!r}: read the file with "
                f"pandas.read_csv(..., sep={separator!r}){comma}."
            )
    # Under a title that is shorter than the header, read_csv puts the first cells in the index.
    for row in frame.iloc[:20, :200].reset_index(drop=False, allow_duplicates=True).to_numpy():
        cells = [cell for cell in row if isinstance(cell, str)]
        if any(fold(cell) == wanted or _separator(cell, wanted, alone=False) for cell in cells):
            return (
                "The name is in one of its first rows, so the file has a title above its header: "
                "skip that with pandas.read_csv(..., skiprows=), and check sep= too."
            )
    if names and 2 * sum(map(is_plain_number, names)) > len(names):
        return (
            f"Its columns are named {listing(names)}. If the file has no header, name them with "
            "pandas.read_csv(..., names=[...])."
        )
    return f"{did_you_mean(name, names)} Its columns are {listing(names, 12) or 'none'}.".strip()


def _separator(line: str, wanted: str, *, alone: bool) -> str | None:
    """Return the character that splits a line into cells of which one is wanted."""
    for separator in ";\t|," + " " * alone:
        cells = [fold(cell).strip('"') for cell in line.split(separator)]
        if len(cells) > 1 and (wanted in cells or (alone and separator in ";\t")):
            return separator
    return None


def check_layout(frame: pd.DataFrame, unnamed: Sequence[str]) -> None:
    """Refuse what read_csv does silently to a ragged file. `unnamed` came in through a dot."""
    # An index of integers is no sign: any filtered frame has one.
    from_cells = frame.index.names == [None] and frame.index.inferred_type in ("floating", "string")
    if from_cells and len(frame) and frame.iloc[:, -1].isna().all():
        raise DataError(
            f"The last column, {frame.columns[-1]!r}, is empty and the index holds values such as "
            f"{frame.index[0]}. If the file's rows end in a separator, every column has moved one "
            "to the left: use pandas.read_csv(..., index_col=False). If not, drop that column."
        )
    for name in unnamed:
        if re.fullmatch(r"Unnamed: \d+", name):
            raise DataError(
                f"'.' takes in the column {name!r}, which had no header in its file: a saved "
                "index, or an empty column. Drop it, or use pandas.read_csv(..., index_col=0)."
            )
