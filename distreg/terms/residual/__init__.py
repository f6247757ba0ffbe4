"""``ar()``, ``ma()``, ``arma()``, ``cosy()`` and ``unstr()``: correlated residuals."""
