"""Shares of the variance: that which the model explains, and that between groups."""
