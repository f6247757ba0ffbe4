"""What a term shows of itself in `Fit.plot_terms`, as data. Nothing here draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Expression

_LOGARITHMS = ("log", "log1p", "log2", "log10")
# A plot's grid may pass a level's own range by this share of it, so that a curve reaches its ends.
_SHOWN_BEYOND = 0.01


def is_logarithmic(argument: Expression) -> bool:
    """Say whether a term's argument is the logarithm of something."""
    return getattr(argument, "operations", ("",))[0] in _LOGARITHMS


def beyond(x: Array, limits: Array) -> Mask:
    """Mark the rows of `x` that a curve does not reach. `limits` is (variables, 2)."""
    low, high = limits.T
    slack = _SHOWN_BEYOND * np.where(np.isinf(low), 0.0, high - low)
    return ~((x >= low - slack) & (x <= high + slack)).all(axis=1)


@dataclass(frozen=True)
class Curve:
    """An effect as a function of the data.

    Attributes
    ----------
    term : str
        The name of the term whose coefficients it takes.
    columns : callable, optional
        From a frame with that term's data columns, to what those coefficients multiply.
    coefficients : list of int, optional
        Their places among the term's. By default all.
    hidden : callable, optional
        From such a frame to the rows at which nothing is to be shown.
    label : str
        For the legend.
    level : (str, str), optional
        A column and a level of it, if the curve rests on those rows alone.
    draws : callable, optional
        From such a frame and the term's draws to those of the effect, (draws, rows), if that is
        more than columns times coefficients. A third argument may have rows very near those, with
        which they are to be differenced.
    derivatives : int
        How many it has, up to two.
    constrained : bool
        Whether it has a given shape, so that zero is at the edge of what it can be.
    """

    term: str
    columns: Callable[[pd.DataFrame], Array] | None = None
    coefficients: list[int] | None = None
    hidden: Callable[[pd.DataFrame], Mask] | None = None
    label: str = ""
    level: tuple[str, str] | None = None
    draws: Callable[..., Array] | None = None
    derivatives: int = 2
    constrained: bool = False


@dataclass(frozen=True)
class Panel:
    """One picture, with the other `names` by which a user can ask for it."""

    title: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class EffectPanel(Panel):
    """Curves along one data column, or a surface over two.

    Attributes
    ----------
    along : tuple of str
        The data columns. Any past the second are held at typical values.
    curves : tuple of Curve
    centred : bool
        Whether to show a factor against its reference level, and a number against its average.
    logarithmic : bool
        Whether the first column enters by its logarithm, so that its axis should too.
    legend : str, optional
        What tells the curves apart.
    per_unit_of : str, optional
        What multiplies the curve.
    stepped : tuple of float, optional
        The only values at which to show the first column, as if they were levels.
    """

    along: tuple[str, ...]
    curves: tuple[Curve, ...]
    centred: bool = False
    logarithmic: bool = False
    legend: str | None = None
    per_unit_of: str | None = None
    stepped: tuple[float, ...] | None = None


@dataclass(frozen=True)
class LevelsPanel(Panel):
    """An interval for each level of a term, in order: a caterpillar plot of one `effect`."""

    effect: int


@dataclass(frozen=True)
class Path:
    """One group's effect at the values `x` of a variable.

    `effect` turns draws of the term's coefficients into draws of it, (draws, values).
    """

    label: str
    x: Array
    effect: Callable[[Array], Array]


@dataclass(frozen=True)
class PathsPanel(Panel):
    """A path for each group, along one variable. `legend` names the groups."""

    along: Expression
    paths: Callable[[], Sequence[Path]]
    legend: str | None = None


@dataclass(frozen=True)
class CoefficientsPanel(Panel):
    """An interval for each of a term's largest coefficients."""
