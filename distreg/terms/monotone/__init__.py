"""Monotone effects of ordered predictors: ``mo(x)``."""
