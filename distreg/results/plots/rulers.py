"""Which values of a column a plot shows, and where on its axis they go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.plots import canvas

POINTS, POINTS_IN_A_CYCLE, MOST_POINTS = 150, 24, 2000


@dataclass(frozen=True, eq=False)
class Ruler:
    """A column along an axis.

    Attributes
    ----------
    info : ColumnInfo
    shown : ColumnInfo
        The column as it is drawn: one of a few values as a factor, a cyclic one as one cycle.
    numbers : ndarray
        Where to evaluate a curve.
    period : float or None
        Set if the rows are folded into one cycle.
    """

    info: ColumnInfo
    shown: ColumnInfo
    numbers: Array
    period: float | None = None

    @property
    def values(self) -> Any:
        """The `numbers`, as values of the column."""
        return grids.values_at(self.info, self.numbers)

    @property
    def at(self) -> Array:
        """The places of the `numbers`."""
        return self.place(self.numbers)

    def place(self, numbers: Array) -> Array:
        """Return where some of the column's numbers go, as numbers of `shown`."""
        low = self.info.limits[0]
        if self.period is not None:
            return np.where(
                numbers > low + self.period, low + (numbers - low) % self.period, numbers
            )
        if self.shown.levels != self.info.levels:
            return np.interp(numbers, self.numbers, np.arange(len(self.numbers)))
        return numbers

    def label(self, axis: Any) -> None:
        """Give an axis its ticks and its name."""
        canvas.column_axis(axis, self.shown)
        if self.period is not None:
            unit = "" if self.info.kind == "number" else " days"
            text = f"{self.info.name} (one cycle of {self.period:g}{unit})"
            axis.set_label_text(text, parse_math=False)


def at_values(info: ColumnInfo, numbers: Array) -> Ruler:
    """Lay out a column of numbers as a factor, with a level for each of some rising values."""
    return Ruler(info, replace(info, levels=tuple(grids.show(info, x) for x in numbers)), numbers)


def ruler(
    fit: Fitted, info: ColumnInfo, periods: Sequence[float | None], points: int = POINTS
) -> Ruler:
    """Lay out a column for a plot of some effects, which have these `periods` along it."""
    design, (low, high) = fit.model.structure, info.limits
    if info.levels is None and info.kind == "number" and fit.model.has_data:
        distinct = np.unique(info.to_numbers(fit.model.data.rename(columns=str)[info.name]))
        if len(distinct) == 2:
            return at_values(info, distinct)
    if cycles := [period for period in periods if period is not None and period < high - low]:
        if len(set(periods)) == 1:
            shown = replace(info, limits=(low, low + cycles[0]))
            return Ruler(info, shown, np.linspace(*shown.limits, points), cycles[0])
        if points == POINTS:  # Beside a trend, every cycle is drawn.
            wanted = math.ceil(POINTS_IN_A_CYCLE * (high - low) / min(cycles))
            points = min(max(points, wanted), MOST_POINTS)
    return Ruler(info, info, canvas.fine_span(design, info, points))


def periods_along(fit: Fitted, column: str, parameters: Sequence[str] | None) -> list[float | None]:
    """List the period of each term and offset that reads a column, by default in all parameters."""
    design = fit.model.structure
    found: list[float | None] = [None for x in design.inputs(parameters) if column in x.columns]
    for predictor in (design.predictors[name] for name in design.sources(parameters)):
        found += [term.period(column) for term in predictor.terms if column in term.columns]
        found += [None for offset in predictor.offsets if column in offset.columns]
    return found
