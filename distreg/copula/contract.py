"""What a structure of correlations provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array, Indices, Mask
from distreg.families import Link

# The few small matrices that define R are differenced in u over this step. Their derivatives then
# have some ten digits.
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Distinct points in order of series and time.

    Attributes
    ----------
    series : array of int
        Numbered from 0, with none left out.
    time : array
    """

    series: Indices
    time: Array

    @classmethod
    def of(cls, series: Any, time: Array) -> "tuple[Arrangement, Indices]":
        """Arrange some rows, and also return each row's point. Rows that tie share one."""
        order, points = np.lexsort((time, series)), np.empty(len(time), np.int64)
        series, time = series[order], time[order]
        begins = np.diff(series, prepend=-1) != 0
        new = begins | (np.diff(time, prepend=0.0) != 0)
        points[order] = np.cumsum(new) - 1
        return cls(np.cumsum(begins[new]) - 1, time[new]), points

    def __len__(self) -> int:
        return len(self.series)

    @cached_property
    def starts(self) -> Indices:
        """Where each series begins, and then the number of points."""
        return np.append(np.flatnonzero(np.diff(self.series, prepend=-1)), len(self))

    @cached_property
    def gaps(self) -> Array:
        """The time since the point before, which is infinite at the start of a series."""
        gaps = np.diff(self.time, prepend=0.0)
        gaps[self.starts[:-1]] = np.inf
        return gaps

    def take(self, points: slice) -> "Arrangement":
        """Return some whole series."""
        return Arrangement(self.series[points] - self.series[points][0], self.time[points])


class Score(NamedTuple):
    """The normal log density of some scores z, in pieces, and its derivatives.

    Attributes
    ----------
    innovations, sd : array (chains, points)
        e and s.
    solved : array (chains, points)
        R⁻¹z, which is minus the derivative in z.
    slope : array (chains, size) or None
        The derivative in u.
    """

    innovations: Array
    sd: Array
    solved: Array
    slope: Array | None


class Whitening(ABC):
    """A correlation at some points. Each method takes a row of u for each chain or draw."""

    @abstractmethod
    def whiten(self, u: Array, x: Array) -> tuple[Array, Array]:
        """Return the innovations of each column of `x`, (chains, points, columns), and their sd.

        The map is linear, and its square is R⁻¹. So X'R⁻¹X is the whitened X times itself.
        """

    @abstractmethod
    def colour(self, u: Array, innovations: Array) -> Array:
        """Return the scores that have these innovations, (chains, points)."""

    @abstractmethod
    def score(self, u: Array, z: Array, in_u: bool) -> Score:
        """Differentiate the density of the scores `z`; in u only if asked."""

    @abstractmethod
    def conditional(self, u: Array, z: Array, seen: Mask) -> tuple[Array, Array]:
        """Return the mean and sd of each point's score, given the other points that are `seen`."""


class Correlation(ABC):
    """A kind of R. A subclass is a frozen dataclass, whose fields are what a saved fit holds."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The rows of the summary. The first `size` of them determine R."""

    @property
    def size(self) -> int:
        """The length of u."""
        return len(self.labels)

    @property
    def links(self) -> Sequence[Link]:
        """The map from each of those rows to its own entry of u, if there is one for all."""
        return ()

    @abstractmethod
    def reported(self, u: Any) -> Any:
        """Return the rows of the summary, along the last axis (arrays or variables)."""

    @abstractmethod
    def at(self, points: Arrangement) -> Whitening:
        """Prepare for some points."""

    @property
    def facts(self) -> str:
        """What the printed fit should say of it, if anything."""
        return ""


def namespace(array: Any) -> Any:
    """Return the module whose functions work on `array`."""
    return np if isinstance(array, np.ndarray) else pt


@cache
def correlation_link(floor: float = -1.0, power: float = 1.0) -> Link:
    """Make the link of a correlation above `floor`, or of a power of it that keeps its sign.

    With a floor of -1 it is Fisher's z.
    """
    middle, half = (1 + floor) / 2, (1 - floor) / 2

    def raised(x: Any, exponent: float, xp: Any) -> Any:
        return x if exponent == 1 else xp.sign(x) * xp.abs(x) ** exponent

    return Link(
        "Fisher's z",
        (floor, 1.0),
        lambda x, xp: xp.arctanh((raised(x, 1 / power, xp) - middle) / half),
        lambda u: raised(middle + half * np.tanh(u), power, np),
        lambda u: raised(middle + half * pt.tanh(u), power, pt),
    )


def through(link: Link, u: Any) -> Any:
    """Invert a link, for an array or a variable."""
    return link.inverse(u) if isinstance(u, np.ndarray) else link.expression(u)


def chain_rule(
    matrices: Callable[[Array], Sequence[Array]], u: Array, slopes: Sequence[Array]
) -> Array:
    """Turn derivatives in the entries of some `matrices` of u into the derivative in u."""
    count, size = u.shape
    steps = _STEP * np.stack([np.eye(size), -np.eye(size)])
    around = matrices((u[:, None] + steps[:, None]).reshape(-1, size))
    total = np.zeros(u.shape)
    for values, slope in zip(around, slopes, strict=True):
        above, below = values.reshape(2, count, size, -1)
        total += np.matvec(above - below, slope.reshape(count, -1))
    return total / (2 * _STEP)
