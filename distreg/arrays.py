"""The names of the array types that the package passes around."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Mask = NDArray[np.bool_]
# Each row's place among some levels.
type Codes = NDArray[np.intp]
# Places in a vector or a matrix, in the type that the compiled loops take.
type Indices = NDArray[np.int64]
# Some of the rows.
type Positions = slice | NDArray[np.intp]


def as_slice(places: Indices) -> Indices | slice:
    """Return places as a slice if they are one run, since that indexes many times faster."""
    first = int(places[0]) if len(places) else 0
    in_a_run = np.array_equal(places, first + np.arange(len(places)))
    return slice(first, first + len(places)) if in_a_run else places
