"""Elementwise PyTensor expressions, run on NumPy arrays without compiling."""

from distreg.kernels.kernel import Kernel, simplify

__all__ = ["Kernel", "simplify"]
