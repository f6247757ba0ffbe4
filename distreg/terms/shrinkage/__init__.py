"""Columns under a joint shrinkage prior: ``horseshoe()``, ``r2d2()`` and ``spike_slab()``."""
