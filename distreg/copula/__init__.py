"""Correlations between the rows' normal scores: a Gaussian copula.

A row with the cdf F has the normal score z = Φ⁻¹(F(y)), which is standard normal. The copula takes
the scores of a series to be jointly normal, with a correlation matrix R. Each row keeps its own
distribution, and the log likelihood of independent rows gains

    log c(z) = -log det R / 2 - z'(R⁻¹ - I)z / 2.

R is never formed for a long series. Given the rows before it, a score is normal with some mean m
and sd s. In terms of the *innovations* e = (z - m) / s, which are independent,

    log c(z) = sum of (z² - e²) / 2 - log s.

R depends on a few unbounded numbers u, each of which is Fisher's z of a partial correlation. Any
values of them give a valid R.
"""

from distreg.copula.contract import Arrangement, Correlation, Whitening
from distreg.copula.serial import Arma, Decay, Exchangeable
from distreg.copula.unstructured import Unstructured

__all__ = [
    "Arma",
    "Arrangement",
    "Correlation",
    "Decay",
    "Exchangeable",
    "Unstructured",
    "Whitening",
]
