"""The response's rows, and the values that a distribution can take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Array

# A PyTensor scalar, or a number that stands in for one.
type Tensor = Any

OBSERVED, RIGHT, LEFT, INTERVAL = 0, 1, -1, 2


@dataclass(frozen=True, eq=False)
class Response:
    """The response and what qualifies it, one entry per row.

    Attributes
    ----------
    y : ndarray
        The values; codes from 0 for a family of categories.
    weights, trials : ndarray or None
        Case weights, and the number of trials of a binomial kind.
    censoring : ndarray or None
        0 observed, 1 at least `y`, -1 at most `y`, 2 from `y` to `upper`.
    upper : ndarray or None
        The upper end of a censoring interval.
    lower_bound, upper_bound : ndarray or None
        Inclusive bounds of truncation.
    sequence, time : ndarray or None
        In a hidden Markov model, each row's series as a code, and what orders it there.
    decision : ndarray or None
        The boundary that a reaction time ended at: 1 the upper, -1 the lower, 0 unknown.
    """

    y: Array
    weights: Array | None = None
    trials: Array | None = None
    censoring: Array | None = None
    upper: Array | None = None
    lower_bound: Array | None = None
    upper_bound: Array | None = None
    sequence: NDArray[np.intp] | None = None
    time: Array | None = None
    decision: Array | None = None

    def take(self, rows: slice | NDArray[Any]) -> "Response":
        """Return some of the rows."""
        return Response(**{name: x[rows] for name, x in vars(self).items() if x is not None})

    def bounds(self) -> tuple[Array, Array]:
        """Return each row's bounds of truncation, infinite where there is none."""
        infinite = np.full(len(self.y), np.inf)
        return (
            -infinite if self.lower_bound is None else self.lower_bound,
            infinite if self.upper_bound is None else self.upper_bound,
        )

    def observed(self) -> NDArray[np.bool_]:
        """Return which rows are not censored."""
        return np.full(len(self.y), True) if self.censoring is None else self.censoring == OBSERVED

    def extent(self) -> tuple[Array, Array]:
        """Return the least and the greatest value that each row may have had."""
        if self.censoring is None:
            return self.y, self.y
        lower, upper = self.bounds()
        end = (
            self.y
            if self.upper is None
            else np.where(self.censoring == INTERVAL, self.upper, self.y)
        )
        return (
            np.maximum(np.where(self.censoring == LEFT, -np.inf, self.y), lower),
            np.minimum(np.where(self.censoring == RIGHT, np.inf, end), upper),
        )


@dataclass(frozen=True)
class Support:
    """The values that a response can take.

    Attributes
    ----------
    lower, upper : float
        The ends.
    closed : tuple of bool
        Whether each end is a possible value.
    discrete : bool
        Whether only whole numbers are.
    """

    lower: float = -math.inf
    upper: float = math.inf
    closed: tuple[bool, bool] = (False, False)
    discrete: bool = False

    def contains(self, y: Any) -> Any:
        """Return which values are possible."""
        above = y >= self.lower if self.closed[0] else y > self.lower
        below = y <= self.upper if self.closed[1] else y < self.upper
        return above & below & (y == np.floor(y)) if self.discrete else above & below

    def __str__(self) -> str:
        ends = [
            f"{words[closed]} {end:.6g}"
            for end, closed, words in zip(
                (self.lower, self.upper),
                self.closed,
                (("above", "of at least"), ("below", "of at most")),
                strict=True,
            )
            if math.isfinite(end)
        ]
        kind = "whole numbers" if self.discrete else "numbers"
        return f"{kind} {' and '.join(ends)}" if ends else f"finite {kind}"


REAL = Support()
POSITIVE = Support(0.0)
NON_NEGATIVE = Support(0.0, closed=(True, False))
UNIT = Support(0.0, 1.0)
COUNT = Support(0.0, closed=(True, False), discrete=True)
