"""Plots of a fit. Matplotlib is imported only when one is drawn."""

from distreg.results.plots.methods import Plots

__all__ = ["Plots"]
