"""`Fit`: summaries, predictions, checks and plots of posterior draws. Knows no engine."""

from distreg.results.fit import Fit

__all__ = ["Fit"]
