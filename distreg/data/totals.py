"""Refuse a row of totals, such as a spreadsheet or a published table has at its foot or head.

A row is taken for totals if its agreement with the sums of the other rows is too close for chance.
For one column whose other values have the sum S, the root sum of squares R and the greatest size
M, the chance that a real value falls in a window of width w around S is put at

    w / max(|S|, R) * min(1, M / |S|)^2.

The first factor is the window's share of the range that S could have had. The second is the
chance, under a heavy (Pareto) tail, of a value so far beyond all the others. The chances of
several columns multiply.
"""

import math
import re
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.arrow import is_arrow, words_in_row
from distreg.data.columns import kind_of
from distreg.data.frames import as_frame, is_partitioned
from distreg.data.pieces import Pieces
from distreg.data.table import Table
from distreg.data.text import fold, join_names
from distreg.errors import DataError

# The chance below which a row is refused: if it has the sum in every column of numbers, and if it
# has something else in some, as a real row would, or a row of totals with an average or a rate.
_CHANCE_IN_ALL, _CHANCE_IN_SOME = 1e-4, 1e-6
_CHANCE_IF_LABELLED = 0.1  # the word alone is not enough: Total is also a firm
_NEAR = 0.05  # rounding moves no total by more than this share of itself
_DECIMALS = 6  # numbers with more are taken to be unrounded
_FLOAT_ERROR = 1e-12  # of a sum, as a share of it
_SINGLE_ERROR = 1e-6  # the same, for float32
_TOTAL = re.compile(
    r"\W*(?:(?:grand|overall|column) )?(?:totals?|totale|totaal|totalt|sums?|summe|summa|suma|soma"
    r"|somme|gesamt\w*|insgesamt|razem|итого|всего|合計|合计|总计|總計|합계|all|overall)\b.{0,20}"
)


class _Row(NamedTuple):
    """The first or the last of the rows in use."""

    end: str
    position: int  # in its table, before any row was left out
    label: Any  # in the index
    numbers: dict[str, float]
    words: list[str]


class _Column(NamedTuple):
    """The values of a column other than the suspect one."""

    squares: float
    largest: float  # in size
    nonzero: int
    repeats: int  # of the suspect value
    step: int  # every value is a multiple of step / 10^_DECIMALS; 0 if they are all zero
    rounded: bool  # False if there is no such step
    error: float  # of a sum in the column's type

    def join(self, other: "_Column") -> "_Column":
        return _Column(
            self.squares + other.squares,
            max(self.largest, other.largest),
            self.nonzero + other.nonzero,
            self.repeats + other.repeats,
            math.gcd(self.step, other.step),
            self.rounded and other.rounded,
            max(self.error, other.error),
        )


def check_totals(data: Any, tables: Pieces[Table], complete: Pieces[Table]) -> None:
    """Refuse data whose last or first complete row holds the totals of the others.

    `tables` have the columns of `data` that are used, and `complete` those of their rows that
    have no missing value, with no table empty.
    """
    ends = complete.gather(_ends)
    rows = ends[-1][1], ends[0][0]
    names = list(dict.fromkeys(name for row in rows for name in row.numbers))
    sums = dict(zip(names, tables.reduce(partial(_sums, names)).tolist(), strict=True))
    for row in rows:
        near = {
            name: value
            for name, value in row.numbers.items()
            if value and abs(sums[name] - 2 * value) <= _NEAR * abs(value)
        }
        found = tables.reduce(partial(_describe, near), _join) if near else {}
        chances = {x: _chance(near[x], sums[x] - near[x], column) for x, column in found.items()}
        summed = [name for name, chance in chances.items() if chance is not None]
        evidence = math.prod(chance for chance in chances.values() if chance is not None)
        in_all = all(name in summed or not sums[name] for name in row.numbers)
        label = _total_label(row, data)
        limit = _CHANCE_IN_ALL if in_all else _CHANCE_IN_SOME
        if evidence < (_CHANCE_IF_LABELLED if label else limit):
            _refuse(row, label, "the sum", summed)
        if label and (summed := _summed_anywhere(row, data, tables)):
            _refuse(row, label, "about the total", summed)


def _numbers(series: pd.Series) -> Array:
    return series.to_numpy(np.float64, na_value=np.nan)


def _ends(table: Table) -> list[_Row]:
    kinds = {name: kind_of(series) for name, series in table.series.items()}
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    worded = [name for name, kind in kinds.items() if kind in ("text", "category")]
    positions, rows = np.flatnonzero(table.keep), []
    for end, at in (("first", 0), ("last", -1)):
        cells = {name: table.series[name].array[at] for name in numeric}
        numbers = {name: float(x) for name, x in cells.items() if pd.notna(x) and math.isfinite(x)}
        words = [str(table.series[name].array[at]) for name in worded]
        rows.append(_Row(end, int(positions[at]), table.index[[at]].tolist()[0], numbers, words))
    return rows


def _finite(series: pd.Series) -> Array:
    values = _numbers(series) if kind_of(series) == "number" else np.zeros(0)
    return values[np.isfinite(values)]


@np.errstate(over="ignore", invalid="ignore")
def _sums(names: Collection[str], table: Table) -> Array:
    return np.array([_finite(table.series[name]).sum() for name in names])


@np.errstate(over="ignore", invalid="ignore")
def _describe(suspects: dict[str, float], table: Table) -> dict[str, _Column]:
    columns = {}
    for name, suspect in suspects.items():
        values = _finite(table.series[name])
        is_single = str(table.series[name].dtype).lower() in ("float32", "float[pyarrow]")
        others = values[values != suspect]
        step = _step(others)
        columns[name] = _Column(
            float(others @ others),
            float(np.abs(others).max(initial=0)),
            int(np.count_nonzero(others)),
            len(values) - len(others),
            step or 0,
            step is not None,
            _SINGLE_ERROR if is_single else _FLOAT_ERROR,
        )
    return columns


def _join(left: dict[str, _Column], right: dict[str, _Column]) -> dict[str, _Column]:
    return {name: column.join(right[name]) for name, column in left.items()}


def _step(values: Array) -> int | None:
    """Return the greatest common divisor of rounded numbers, in units of 10^-_DECIMALS."""
    for decimals in range(_DECIMALS + 1):
        scaled = values * 10**decimals
        whole = np.round(scaled)
        if (np.abs(whole) < 2**53).all() and np.allclose(scaled, whole, _FLOAT_ERROR, 0):
            return int(np.gcd.reduce(whole.astype(np.int64))) * 10 ** (_DECIMALS - decimals)
    return None


def _chance(value: float, total: float, column: _Column) -> float | None:
    """Return the chance that a real value is as near the others' total, or None if it is not."""
    if column.nonzero < 2:
        return None
    size = max(abs(total), math.sqrt(column.squares))
    step = column.step / 10**_DECIMALS if column.rounded else 0.0
    exact = column.error * size
    # A total of unrounded numbers differs from the sum of the rounded ones, with an sd of
    # step * sqrt(nonzero / 12), of which this allows 3.5. The total may be rounded as well.
    units = (10.0**-digits for digits in range(_DECIMALS + 1) if round(value, digits) == value)
    slack = exact + step * math.sqrt(column.nonzero) + next(units, 0.0) / 2
    gap = abs(value - total)
    if not gap <= slack:
        return None
    # A value that recurs is a level of a design, and each of 1, 2, 4, 8, ... is about the sum of
    # those before it.
    if column.repeats > 1 or abs(abs(value) - 2 * column.largest) <= max(gap, exact):
        return 1.0
    window = step + 2 * exact if gap <= exact else 2 * slack
    return min(window / size, 1) * min(column.largest / abs(value), 1) ** 2


def _total_label(row: _Row, data: Any) -> str | None:
    """Return the row's cell that says "Total". Of a Dask DataFrame, only the columns used count."""
    cells = [*(row.label if isinstance(row.label, tuple) else [row.label]), *row.words]
    if is_arrow(data):
        cells += words_in_row(data, row.position)
    elif not is_partitioned(data):
        cells += data.iloc[[row.position]].to_numpy(object)[0].tolist()
    return next((x for x in cells if isinstance(x, str) and _TOTAL.fullmatch(fold(x))), None)


def _summed_anywhere(row: _Row, data: Any, tables: Pieces[Table]) -> list[str]:
    """Return the columns, used or not, in which a row that says "Total" is about the others' sum.

    The columns in use may all be rates. And a total is a little above the sum of the other rows
    if small counts are suppressed, and half of it if they include subtotals.
    """
    if not is_partitioned(data):
        frame = as_frame(data)
        numeric = {str(name): x for name, x in frame.items() if x.dtype.kind in "iuf"}
        tables = Pieces([Table(numeric, frame.index)])
        cells = {name: x.array[row.position] for name, x in numeric.items()}
        row = row._replace(numbers={name: float(x) for name, x in cells.items() if pd.notna(x)})
    sums = tables.reduce(partial(_sums, list(row.numbers))).tolist()
    found = []
    for (name, value), whole in zip(row.numbers.items(), sums, strict=True):
        others = whole - value
        about = value > 0 and abs(others - value) <= _NEAR * value
        halved = value > 0 and math.isclose(others, 2 * value, rel_tol=_SINGLE_ERROR)
        if about or halved:
            column = tables.reduce(partial(_describe, {name: value}), _join)[name]
            # A total is well above each of its parts, but may be near a subtotal.
            if column.repeats == 1 and value > column.largest * (1 if halved else 2):
                found.append(name)
    return found


def _refuse(row: _Row, label: str | None, what: str, names: list[str]) -> None:
    says = f"is labelled {label!r} and " if label else ""
    mend = (
        "data.iloc[:-1], or read_csv(..., skipfooter=1)" if row.end == "last" else "data.iloc[1:]"
    )
    raise DataError(
        f"The {row.end} row, at index {row.label!r}, looks like a row of totals: it {says}holds "
        f"{what} of the other rows in "
        f"{join_names([repr(name) for name in names])}. Leave it out, as with {mend}. If it is a "
        "real observation, move it to the middle of the table."
    )
