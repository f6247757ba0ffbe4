"""The linear predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.design import Block
from distreg.linalg.bands import Band


def linear_predictor(
    blocks: Sequence[Block | Band], coefficients: Sequence[Any], offset: Any
) -> Any:
    """Add up the terms of one parameter, for arrays or for PyTensor variables.

    Parameters
    ----------
    blocks : sequence of Block or Band
        The columns of each term.
    coefficients : sequence of arrays
        For each block, (..., columns), or (..., levels, columns) where it has group codes.
    offset : array or float

    Returns
    -------
    array
        Shape (..., rows).
    """
    total = offset
    for block, coefficient in zip(blocks, coefficients, strict=True):
        if isinstance(block, Band) and isinstance(coefficient, np.ndarray):
            total = total + block.times(coefficient)
        elif isinstance(block, Band) or block.codes is None:
            total = total + coefficient @ block.values.T
        else:
            for j, column in enumerate(block.values.T):
                total = total + coefficient[..., j].take(block.codes, axis=-1) * column
    return total
