"""The likelihood of a model with ``me()`` or ``mi()``, whose true values are integrated out.

Read `distreg.design.slopes` and `distreg.design.beliefs` first, then `kernel` and `quadrature`.
"""
