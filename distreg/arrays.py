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
