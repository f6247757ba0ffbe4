"""Latent processes in time: ``ar1(time)`` and ``rw(time)``."""
