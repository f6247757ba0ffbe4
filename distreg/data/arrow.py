"""Polars and Arrow tables as pandas frames, converted one column at a time."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_VIEWS = {"string_view[pyarrow]": "large_string", "binary_view[pyarrow]": "large_binary"}


@dataclass(frozen=True)
class Unread:
    """Fills a column that was not converted. Only a model that uses the column fails, for this."""

    reason: str


def is_arrow(data: Any) -> bool:
    """Say whether the data is a Polars table, or another that exports its columns to Arrow."""
    if isinstance(data, pd.DataFrame):
        return False
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")


def _is_polars(data: Any) -> bool:
    return hasattr(data, "get_column")


def opened(data: Any) -> Any:
    """Return a table that can be read more than once, and a column at a time."""
    import pyarrow

    # Polars has types that Arrow lacks, so it cannot always be exported whole.
    return data if _is_polars(data) or isinstance(data, pyarrow.Table) else pyarrow.table(data)


def names_of(table: Any) -> list[str]:
    """Return the columns of an `opened` table, less those that store a pandas frame's index."""
    if _is_polars(table):
        return table.columns
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in table.column_names if name not in stored]


def words_in_row(table: Any, position: int) -> list[Any]:
    """Return the cells of one row of an `opened` table that are text or categories."""
    row = table.slice(position, 1)
    if _is_polars(row):
        worded = ("String", "Categorical", "Enum")
        return [x.item() for x in row.get_columns() if str(x.dtype).startswith(worded)]
    return [x[0].as_py() for x in row.columns if "string" in str(x.type)]


def from_arrow(data: Any, used: Collection[str] | None) -> pd.DataFrame:
    """Convert the `used` columns, or all if that is None. The others keep their names only."""
    table = opened(data)
    names, index = names_of(table), pd.RangeIndex(len(table))
    if not _is_polars(table):
        in_index = sorted({*table.column_names} - {*names})
        index = table.select(in_index).to_pandas().index

    def as_series(column: pd.Series | Unread) -> pd.Series:
        if isinstance(column, Unread):
            # One value seen at every row, which takes no memory.
            return pd.Series(np.broadcast_to(np.array(column), len(index)), index, copy=False)
        return column.set_axis(index)

    unused = as_series(Unread("it was not read"))
    columns = [
        as_series(_convert(table, name)) if used is None or name in used else unused
        for name in names
    ]
    return pd.DataFrame(dict(enumerate(columns)), index, copy=False).set_axis(names, axis=1)


def _convert(data: Any, name: str) -> pd.Series | Unread:
    import pyarrow

    try:
        if _is_polars(data) and data.get_column(name).dtype.is_object():
            return Unread("it holds Python objects")
        single = data.get_column(name).to_frame() if _is_polars(data) else data.select([name])
        table = pyarrow.table(single)
        column = table.column(0)
        if pyarrow.types.is_nested(column.type):
            return Unread(f"its type is {column.type}")
        if pyarrow.types.is_integer(column.type) and column.null_count:
            # pandas would make floats of these, which cannot tell ids above 2^53 apart.
            values = column.fill_null(0).to_numpy()
            return pd.Series(pd.arrays.IntegerArray(values, np.asarray(column.is_null())))
        return sort_dictionary(table.to_pandas().iloc[:, 0])
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as error:
        return Unread(str(error).rstrip("."))


def sort_dictionary(series: pd.Series) -> pd.Series:
    """Sort the levels that came from an Arrow dictionary, whose order is that of the rows."""
    if isinstance(series.dtype, pd.CategoricalDtype) and not series.dtype.ordered:
        return series.cat.reorder_categories(series.cat.categories.sort_values())
    return series


def without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Give Arrow's views a plain type. pandas can hold them, but can take no rows of them."""
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and dtype.name in _VIEWS:
            plain = frame.iloc[:, at].array.__arrow_array__().cast(_VIEWS[dtype.name])
            frame = frame.copy(deep=False)
            frame.isetitem(at, pd.arrays.ArrowExtensionArray(plain))
    return frame
