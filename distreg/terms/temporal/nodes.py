"""The times at which a latent process has coefficients, and where any other time falls."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Array, Codes, Indices, Mask
from distreg.terms.blocks import Block

# Times that differ by less than this share of the typical gap are one time, but for rounding.
ROUNDING = 1e-7
# Gaps within this of a whole number of steps lie on a grid, as months typed as 0.083 years do not.
_ON_GRID = 1e-5
# Where rows come in bursts the median gap is far from typical. The step is at least this share of
# the mean gap.
_LEAST_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Nodes:
    """Rising times, one series after another.

    Attributes
    ----------
    times : array
    series : array of int
        The series of each time.
    step : float
        The typical gap within a series.
    reach : float
        A row belongs to the last node before it, if that is nearer than this.
    """

    times: Array
    series: Indices
    step: float
    reach: float

    @classmethod
    def of(cls, series: Indices, times: Array, closest: float) -> "Nodes | None":
        """Take distinct, sorted rows, and keep them at least `closest` steps apart.

        The result is None if no series has two times.
        """
        gaps = np.where(np.diff(series) == 0, np.diff(times), np.inf)
        noise = 8 * np.spacing(np.abs(times).max())
        if not len(real := gaps[(gaps > noise) & np.isfinite(gaps)]):
            return None
        step = float(max(np.quantile(real, 0.5, method="lower"), _LEAST_SHARE * real.mean()))
        reach, keep, last = max(closest * step, noise), np.ones(len(times), bool), 0
        for at in (1 + np.flatnonzero(gaps < reach)).tolist():
            last = at - 1 if keep[at - 1] else last
            keep[at] = times[at] - times[last] >= reach
        return cls(times[keep], series[keep], step, reach)

    @cached_property
    def starts(self) -> Indices:
        """Where each series begins, and then the number of nodes."""
        return np.searchsorted(self.series, np.arange(self.series[-1] + 2))

    @cached_property
    def later(self) -> Indices:
        """The nodes that follow another of their series."""
        return 1 + np.flatnonzero(np.diff(self.series) == 0)

    @cached_property
    def gaps(self) -> Array:
        """The time from the node before, for each of `later`."""
        return self.times[self.later] - self.times[self.later - 1]

    @cached_property
    def regular(self) -> bool:
        """Whether every gap is a whole number of steps."""
        steps = self.gaps / self.step
        return bool((np.abs(steps - steps.round()) < _ON_GRID).all() and steps.min() > 0.5)

    def locate(self, series: Codes, times: Array) -> tuple[Codes, Mask]:
        """Return each row's last node of its series, or -1, and whether it belongs to that."""
        # Complex numbers sort by their real part first.
        wanted = series + 1j * (times + ROUNDING * self.step / 2)
        before = np.searchsorted(self.series + 1j * self.times, wanted, side="right") - 1
        before[self.series[before] != series] = -1
        return before, (before >= 0) & (times - self.times[before] < self.reach)


class TimeBlock(Block):
    """The columns of a process. They are zero at rows that do not belong to a node.

    Attributes
    ----------
    series, times : array
        Of each row. The codes of new series follow the known ones, and `unseen` has their labels.
    before, known : array
        As `Nodes.locate` gives them.
    """

    def __init__(
        self, nodes: Nodes, columns: int, series: Codes, times: Array, unseen: tuple[str, ...]
    ) -> None:
        self.series, self.times = series, times
        self.before, self.known = nodes.locate(series, times)
        # A second coefficient is the slope at the node, which carries the level on to the row.
        values = (times - nodes.times[self.before])[:, None] ** np.arange(columns)
        super().__init__(values * self.known[:, None], self.before.clip(min=0), unseen)

    def take(self, rows: Any) -> "TimeBlock":  # noqa: D102
        names = "values", "codes", "series", "times", "before", "known"
        return self.changed(**{name: getattr(self, name)[rows] for name in names})

    def in_groups_of(self, other: Block) -> Block:
        """Return itself: its codes are times, and no groups."""
        return self

    def inputs(self) -> list[Array]:  # noqa: D102
        return [self.times]

    def probed_columns(self, many_rows: bool) -> Array:  # noqa: D102
        return self.times[:, None]
