"""Dirichlet shares, as a function of standard normal numbers.

A stick is broken into D pieces. The i-th break takes the fraction v_i of what is left, and keeps
r_i = 1 - v_i, so that

    share_i = v_i r_1 ... r_(i-1).

The shares are Dirichlet(a) if each v_i is Beta(a_i, a_(i+1) + ... + a_D), and v_i is taken to be
the quantile of that at Phi(u_i). So where the data say nothing of the shares, as when an effect is
near zero, the posterior of the *breaks* u is exactly the Gaussian that the engines take it for.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.priors.term import namespace

# The prior has no mass beyond this many sd, where a beta's quantiles also lose their accuracy.
_FARTHEST = 12.0
# Keeps the log of a fraction finite under a very small concentration.
_LEAST_FRACTION = 1e-100


class Simplex:
    """Shares that are Dirichlet with these `concentrations`, if the breaks are standard normal."""

    def __init__(self, concentrations: Array) -> None:
        self.count = count = len(concentrations)
        self._concentrations = concentrations
        self._own, self._later = concentrations[:-1], _later(concentrations)
        self._takes, self._keeps = np.eye(count, count - 1), np.tri(count, count - 1, -1)

    def _fractions(self, u: Any) -> tuple[Any, Any]:
        """Return v and r, each from its own tail so that it is exact when it is small."""
        xp, functions = namespace(u), special if isinstance(u, np.ndarray) else pt
        scaled = xp.clip(u, -_FARTHEST, _FARTHEST) / np.sqrt(2)
        taken = functions.betaincinv(self._own, self._later, functions.erfc(-scaled) / 2)
        kept = functions.betaincinv(self._later, self._own, functions.erfc(scaled) / 2)
        return xp.maximum(taken, _LEAST_FRACTION), xp.maximum(kept, _LEAST_FRACTION)

    def shares(self, u: Any) -> Any:
        """Return the shares, from one break fewer along the last axis (array or variable)."""
        xp, (taken, kept) = namespace(u), self._fractions(u)
        return xp.exp(xp.log(taken) @ self._takes.T + xp.log(kept) @ self._keeps.T)

    def log_density(self, shares: Array) -> Array:
        """Return the Dirichlet's log density, up to a constant. The engines need only `shares`."""
        return special.xlogy(self._concentrations - 1, shares).sum(axis=-1)

    def log_slopes(self, u: Array) -> tuple[Array, Array]:
        """Return each log share's first and second derivatives in each u: (..., shares, breaks).

        A log share is a sum of functions of one u each, so it has no mixed derivatives. With f the
        beta density, v' = phi(u) / f(v), and v'' = -v' (u + v' (log f)').
        """
        (v, r), a, b = self._fractions(u), self._own, self._later
        log_f = (a - 1) * np.log(v) + (b - 1) * np.log(r) - special.betaln(a, b)
        slope = np.exp(-(u**2) / 2 - log_f) / np.sqrt(2 * np.pi)
        of_v, of_r = slope / v, -slope / r
        growth = -u - (a - 1) * of_v - (b - 1) * of_r
        first, second = (
            self._takes * taken[..., None, :] + self._keeps * kept[..., None, :]
            for taken, kept in ((of_v, of_r), (of_v * (growth - of_v), of_r * (growth - of_r)))
        )
        return first, second

    def breaks(self, sizes: Array) -> Array:
        """Invert `shares`, given any positive multiple of them."""
        sizes = np.maximum(sizes, np.finfo(float).tiny)
        own, later = sizes[..., :-1], _later(sizes)
        below = special.betainc(self._own, self._later, own / (own + later))
        above = special.betainc(self._later, self._own, later / (own + later))
        u = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        return np.clip(u, -_FARTHEST, _FARTHEST)


def _later(x: Array) -> Array:
    """Return the sum of all that follow each entry but the last."""
    return np.cumsum(x[..., ::-1], axis=-1)[..., -2::-1]
