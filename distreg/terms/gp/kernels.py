"""Stationary kernels: the Matérn family, and its limit, the exponentiated quadratic.

Distances r and angular frequencies w are in length scales. With a smoothness nu, a kernel's
spectrum is Student's t with 2 nu degrees of freedom, and in the limit it is normal (Rasmussen and
Williams 2006, section 4.2).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import brentq

from distreg.arrays import Array
from distreg.priors.term import namespace


class Kernel(NamedTuple):
    """A kernel of smoothness `nu`: 1/2, 3/2, 5/2 or infinity."""

    nu: float

    @property
    def smooth(self) -> bool:
        """Whether it is the limit, whose functions have derivatives of every order."""
        return math.isinf(self.nu)

    def correlation(self, r: Any) -> Any:
        """Return the correlation at distances `r` (array or variable)."""
        xp = namespace(r)
        if self.smooth:
            return xp.exp(-(r**2) / 2)
        s = math.sqrt(2 * self.nu) * r
        polynomial = 1.0 if self.nu < 1 else 1 + s if self.nu < 2 else 1 + s + s**2 / 3
        return polynomial * xp.exp(-s)

    def distance(self, correlation: float) -> float:
        """Invert `correlation`."""
        return brentq(lambda r: self.correlation(np.array(r)) - correlation, 0, 100)

    def log_spectrum(self, squared: Any, d: int) -> Any:
        """Return the log spectral density at squared frequencies (array or variable)."""
        if math.isinf(nu := self.nu):
            return d / 2 * math.log(2 * math.pi) - squared / 2
        constant = math.lgamma(nu + d / 2) - math.lgamma(nu) + d / 2 * math.log(2 * math.pi / nu)
        return constant - (nu + d / 2) * namespace(squared).log1p(squared / (2 * nu))

    def share_above(self, frequency: Any, d: int) -> Array:
        """Return the share of the variance that is in waves of higher frequencies."""
        if self.smooth:
            return special.chdtrc(d, frequency**2)
        return special.fdtrc(d, 2 * self.nu, frequency**2 / d)

    def frequencies(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw from the spectrum. The last axis is the variables."""
        z = rng.standard_normal(shape)
        if self.smooth:
            return z
        return z / np.sqrt(rng.gamma(self.nu, 1 / self.nu, (*shape[:-1], 1)))


KERNELS = {
    "exp_quad": Kernel(math.inf),
    "matern52": Kernel(2.5),
    "matern32": Kernel(1.5),
    "exponential": Kernel(0.5),
}
