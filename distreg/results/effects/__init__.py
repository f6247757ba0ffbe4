"""Predictions averaged over rows: marginal means, their contrasts, and slopes."""
