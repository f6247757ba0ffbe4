"""Structured linear algebra: sparse patterns, Cholesky factors, and the bands of splines."""
