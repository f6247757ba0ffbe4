"""Mixtures and hidden Markov models."""
