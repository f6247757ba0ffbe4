"""Bayesian distributional regression from a formula."""
