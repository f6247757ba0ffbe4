"""The expressions of a formula, fitted to the training rows: numbers, factors and splines."""
