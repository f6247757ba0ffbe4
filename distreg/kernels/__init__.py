"""Elementwise PyTensor expressions, run on NumPy arrays without compiling."""

from distreg.kernels.kernel import Kernel, simplify
from distreg.kernels.special import Special, is_native, substitute, without_checks

__all__ = ["Kernel", "Special", "is_native", "simplify", "substitute", "without_checks"]
