"""The draws of a linear predictor as standard scores, for which single precision is enough.

A row's draws are its mean plus its sd times its scores. The mean and the sd keep double precision,
so rounding moves a draw by about a millionth of the sd, whatever the units and however far the mean
is from zero. In return the scores take half the time to compute and half the room in the cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Array

type Scores = NDArray[np.float32]


class Standardised(NamedTuple):
    """Some rows' means and sds, (rows,), and their scores, (rows, draws)."""

    mean: Array
    sd: Array
    scores: Scores


def standardise(draws: Array) -> Standardised:
    """Standardise draws of shape (draws, rows)."""
    mean = draws.mean(axis=0)
    deviations = np.subtract(draws.T, mean[:, None], order="C")
    sd = np.sqrt(np.vecdot(deviations, deviations) / len(draws))
    return Standardised(mean, sd, _divided(deviations, sd))


def _divided(rows: Array, sd: Array) -> Scores:
    """Divide each row by its sd. One that does not vary gets scores of zero."""
    factor = 1 / np.where(sd > 0, sd, np.inf)
    return np.multiply(rows, factor[:, None], out=np.empty(rows.shape, np.float32))


class StandardisedProduct:
    """Gives the scores of columns times coefficients, (draws, columns), without forming the draws.

    The coefficients are first written in terms of uncorrelated ones. Otherwise the large and
    opposite terms of collinear columns would cancel, and leave their rounding errors behind.
    """

    def __init__(self, coefficients: Array) -> None:
        self._mean, root = coefficients.mean(axis=0), np.sqrt(len(coefficients))
        uncorrelated, self._loadings = np.linalg.qr((coefficients - self._mean) / root)
        self._uncorrelated = np.ascontiguousarray(root * uncorrelated.T, np.float32)

    def pieces(self, columns: Array, offset: Array | float, step: int) -> Iterator[Standardised]:
        """Yield the rows of `columns`, `step` at a time."""
        mean, loadings = columns @ self._mean + offset, columns @ self._loadings.T
        sd = np.sqrt(np.vecdot(loadings, loadings))
        directions = _divided(loadings, sd)
        for start in range(0, len(columns), step):
            rows = slice(start, start + step)
            yield Standardised(mean[rows], sd[rows], directions[rows] @ self._uncorrelated)
