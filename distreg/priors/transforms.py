"""Transforms for PyMC variables."""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class Asinh(Transform):
    """Sample on a scale that is linear near zero and logarithmic far from it.

    A narrow spike and a wide slab then both suit one step size.
    """

    name = "asinh"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Map a value to the sampler's scale."""
        return pt.arcsinh(value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Map back."""
        return pt.sinh(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log of the slope of `backward`."""
        return pt.log(pt.cosh(value))
