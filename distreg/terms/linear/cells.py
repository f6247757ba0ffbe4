"""Factorials with empty cells: drop the columns that the data cannot estimate, as R's lm does."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import cross
from distreg.covariates.learner import Learner
from distreg.data.columns import ColumnInfo
from distreg.data.points import Points, Weighted
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula.specs import columns_of
from distreg.terms.linear.term import LinearTerm

# A column is aliased if earlier ones leave less than this share of its length unexplained.
_ALIASED = 1e-11
# A smaller share of a dropped column, from any one other, is rounding.
_NO_SHARE = 1e-7


def _has_empty_cell(linear: LinearTerm, part: str, learner: Learner) -> bool:
    factors = linear.factors_of(part)
    if len(factors) < 2:
        return False
    occupied = learner.labels(*(factor.source for factor in factors))
    return len(occupied) < math.prod(len(factor.levels) for factor in factors)


def _with_constant(linear: LinearTerm, constant: bool, table: Table) -> Weighted:
    values = linear.block(table).values
    return Weighted.of(np.column_stack([np.full(table.n, float(constant)), values]))


def _dependent(root: Array) -> Mask:
    """Mark the columns, of length 1 or 0, that earlier ones span. This is Gram-Schmidt."""
    basis, dependent = np.zeros(root.shape), np.zeros(root.shape[1], bool)
    count = 0
    for place, column in enumerate(root.T):
        for _ in range(2):  # the second pass takes out the rounding of the first
            column = column - (basis[:count] @ column) @ basis[:count]
        dependent[place] = (length := np.linalg.norm(column)) < _ALIASED
        if not dependent[place]:
            basis[count], count = column / length, count + 1
    return dependent


def drop_aliased(
    linear: LinearTerm, learner: Learner, implied_intercept: bool, anchored: Collection[str]
) -> LinearTerm:
    """Drop the columns that an empty cell makes redundant, but none that is `anchored`."""
    droppable = np.zeros(1 + linear.size, bool)
    for part, places in linear.parts.items():
        if _has_empty_cell(linear, part, learner):
            droppable[np.add(places, 1)] = True
    free = np.array([True, *(label not in anchored for label in linear.labels)])
    if not (droppable & free).any():
        return linear
    points = Points(learner.tables.map(partial(_with_constant, linear, implied_intercept)))
    root = points.root(np.positive, 1 + linear.size)
    lengths = np.linalg.norm(root, axis=0)
    lengths[lengths == 0] = 1.0
    root /= lengths
    dependent = _dependent(root * free) & free
    if not (dropped := dependent & droppable).any():
        return linear
    shares = np.zeros((len(dropped), dropped.sum()))
    basis = free & ~dependent
    shares[basis] = np.linalg.lstsq(root[:, basis], root[:, dropped], rcond=_ALIASED**2)[0]
    shares[np.abs(shares) < _NO_SHARE] = 0.0
    aliases = (shares / lengths[:, None] * lengths[dropped])[~dropped]
    return replace(linear, aliased=tuple(np.flatnonzero(dropped[1:]).tolist()), aliases=aliases)


def in_empty_cell(linears: Collection[LinearTerm], table: Table) -> Mask:
    """Mark the rows of a table that cannot be predicted."""
    marks = [rows for linear in linears for rows in linear.empty_cells(table).values()]
    return np.any([np.zeros(table.n, bool), *marks], axis=0)


def refuse_empty_cells(linears: Collection[LinearTerm], table: Table) -> None:
    """Raise a `DataError` that names the cell of the first row that cannot be predicted."""
    for linear in linears:
        for part, rows in linear.empty_cells(table).items():
            if rows.any():
                first = table.take(np.arange(table.n) == rows.argmax())
                cell = " and ".join(
                    f"{factor.label} = {factor.levels[factor.evaluate(first)[0]]}"
                    for factor in linear.factors_of(part)
                )
                raise DataError(
                    f"The fit had no row with {cell}, so under {part} it says nothing about that "
                    f"cell, which is asked for {table.where(rows)}. Leave such rows out (contrast "
                    "and slope take new=), or fit again with a prior for the interaction, "
                    f"priors={{{part!r}: Prior('Normal', mu=0, sigma=...)}}."
                )


def with_typical_cell(
    columns: Mapping[str, ColumnInfo], linears: Collection[LinearTerm], learner: Learner
) -> dict[str, ColumnInfo]:
    """Move the factors' typical levels to the nearest cell that has rows, for plots and grids."""
    crossed = [x for linear in linears for part in linear.parts for x in linear.factors_of(part)]
    names = [name for name in columns_of(crossed) if columns[name].levels is not None]
    if not names:
        return dict(columns)
    table = learner.witnesses(*names)
    firsts = np.unique(cross(names, table).codes, return_index=True)[1]
    found = [table.labels(name) for name in names]
    cells = [[labels[codes[row]] for codes, labels in found] for row in firsts]
    typical = [columns[name].typical for name in names]
    nearest = max(cells, key=lambda cell: sum(a == b for a, b in zip(cell, typical, strict=True)))
    moved = zip(names, nearest, strict=True)
    return {**columns, **{name: replace(columns[name], typical=level) for name, level in moved}}
