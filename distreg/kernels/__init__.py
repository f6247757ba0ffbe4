"""Elementwise PyTensor expressions, run on NumPy arrays without compiling."""

from distreg.kernels.kernel import Kernel, simplify
from distreg.kernels.special import Special, substitute

__all__ = ["Kernel", "Special", "simplify", "substitute"]
