"""Results of a model with ``me()`` or ``mi()``."""
