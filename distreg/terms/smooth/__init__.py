"""Penalised smooths: ``s()``, ``te()`` and ``ti()``."""
