"""Posterior draws: their record, their convergence, and the linear predictors that they give."""
