"""Unpenalised columns: numbers, factors, their interactions and regression splines."""
