"""The default prior of one parameter's intercept and slopes, as numbers learnt from the rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Array
from distreg.data.points import Points
from distreg.families import Default
from distreg.priors.prior import Prior
from distreg.priors.spread import bulk, whitening
from distreg.priors.term import SLOPE_SCALE


@dataclass(frozen=True, eq=False)
class InterceptDefault:
    """The default prior of the linear predictor at a central row.

    Attributes
    ----------
    centre, sd : float
        Of a normal on the link scale. The centre is net of any offset.
    natural : Prior or None
        A prior on the natural scale, which replaces that normal.
    resolution : float or None
        As for `distreg.families.Default`.
    offset : float
        The mean of the offsets, which the natural scale includes.
    widened : bool
        Whether it has yielded to the data.
    """

    centre: float
    sd: float
    natural: Prior | None
    resolution: float | None
    offset: float = 0.0
    widened: bool = False


@dataclass(frozen=True, eq=False)
class LinearDefault:
    """The default prior of a linear term: its slopes are ``basis @ Normal(location, sd)``.

    Whitening the columns, rather than scaling each, makes it a unit-information g-prior. It is then
    the same prior whatever the origin of x in ``x * z`` or ``x + I(x^2)``, and whichever level of a
    factor is the reference.

    Attributes
    ----------
    intercept : InterceptDefault
    mean, central_row : array
        The mean of each column, and the row at which the intercept has its prior. They differ if a
        few far rows rule the mean.
    basis : array of shape (slopes, slopes)
        For the columns that are neither the intercept nor fixed.
    location : array
        Zero, unless the slopes must supply the level, for want of an intercept.
    sd : float
    stretch : array
        How many times each slope's prior has been widened.
    """

    intercept: InterceptDefault
    mean: Array
    central_row: Array
    basis: Array
    location: Array
    sd: float
    stretch: Array

    def stretched(self, matrix: Array) -> "LinearDefault":
        """Multiply the slopes' departures from their centre by a matrix, in whitened terms."""
        basis = self.basis @ matrix
        gain = np.linalg.norm(basis, axis=1) / np.linalg.norm(self.basis, axis=1)
        location = np.linalg.solve(matrix, self.location)
        return replace(self, basis=basis, location=location, stretch=self.stretch * gain)


def learn_linear(
    points: Points,
    default: Default,
    fixed: Mapping[int, float],
    level: str,
    apart: Collection[int] = (),
    robust: bool = True,
    offset: float = 0.0,
) -> LinearDefault:
    """Scale the default prior of a linear term to its columns.

    Parameters
    ----------
    points : Points
        The columns.
    default : Default
        Its centre is net of any offset.
    fixed : mapping
        The coefficients that the user has fixed, by column. They count as an offset.
    level : str
        Where the intercept is, as for `LinearPrior`.
    apart : collection of int
        Columns to scale singly, and not to whiten with the others.
    robust : bool
        Whether the prior must also suit the rows that are left when far ones are trimmed.
    offset : float
        The mean of the offsets.
    """
    mean = points.average()
    slopes = np.array([j for j in range(level == "own", len(mean)) if j not in fixed], int)
    origin = np.zeros(len(mean)) if level == "none" else mean
    together = ~np.isin(slopes, list(apart))
    joint, basis = np.flatnonzero(together), np.eye(len(slopes))

    def columns_at(places: NDArray[np.intp]) -> Points:
        return points.mapped(itemgetter((slice(None), _run(slopes[places]))))

    if joint.size:
        basis[np.ix_(joint, joint)] = whitening(columns_at(joint), origin[slopes[joint]])
    for single in np.flatnonzero(~together)[:, None]:
        # A constant column has no spread to go by. It is there only by the user's own prior.
        if np.ptp((column := columns_at(single)).extent):
            basis[single, single] = whitening(column, origin[slopes[single]])

    location, sd, own = np.zeros(len(slopes)), SLOPE_SCALE * default.unit, np.ix_(joint, joint)
    if level == "none":
        # The columns have to supply the level themselves, as far as they span a constant.
        wanted = default.centre - sum(mean[j] * value for j, value in fixed.items())
        whitener = basis[own]
        root = columns_at(joint).root(lambda values: values @ whitener, len(joint))
        products = mean[slopes[joint]] @ whitener
        fitted = np.linalg.solve(root.T @ root, products)
        location[joint] = np.where(np.abs(fitted) > 1e-12, wanted * fitted, 0.0)
        sd = SLOPE_SCALE * np.sqrt(default.unit**2 + wanted**2 * max(1 - products @ fitted, 0.0))

    natural = Prior(default.natural[0], **default.natural[1]) if default.natural else None
    intercept = InterceptDefault(
        default.centre, default.spread, natural, default.resolution, offset
    )
    learnt = LinearDefault(intercept, mean, mean, basis, location, sd, np.ones(len(slopes)))
    if robust and joint.size and (found := bulk(columns_at(joint), basis[own], level != "none")):
        central_row, matrix = mean.copy(), np.eye(len(slopes))
        central_row[slopes[joint]], matrix[own] = found
        return replace(learnt.stretched(matrix), central_row=central_row)
    return learnt


def _run(columns: NDArray[np.intp]) -> NDArray[np.intp] | slice:
    """Return consecutive columns as a slice, which takes them without a copy."""
    if len(columns) and columns[-1] - columns[0] == len(columns) - 1:
        return slice(columns[0], columns[-1] + 1)
    return columns
