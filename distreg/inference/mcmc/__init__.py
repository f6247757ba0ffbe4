"""The exact sampler."""
