"""Proposals for a few hyperparameters at a time."""

from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from distreg.arrays import Array

_TARGET = 0.35
_NEAR = np.linspace(-5, 5, 41)
_FAR = np.array(
    [-45, -30, -22, -16, -12, -10, -8, -6, -4, -3, -2, -1, -0.5, 0.5, 1, 2, 3, 5, 10, 25]
)


class _Margin:
    """A piecewise linear map that makes one coordinate's posterior roughly standard normal.

    The posterior is a kernel estimate plus a small, very wide part. A scale often has a long
    plateau towards zero, in which a chain would stick if proposals hardly ever went there.
    """

    def __init__(self, t: Array) -> None:
        low, centre, high = np.quantile(t, [0.16, 0.5, 0.84])
        sd = max((high - low) / 2, 1e-6)
        knots = np.unique(centre + np.concatenate([sd * _NEAR, _FAR]))
        near = expit((knots[:, None] - t[:: -(-len(t) // 400)]) / (0.17 * sd)).mean(axis=1)
        # The wider the posterior, the likelier a plateau.
        share = np.clip(sd / 6, 0.04, 0.3)
        cdf = (1 - share) * near + share * expit((knots - centre + 1.5) / 2.2)
        self._v, distinct = np.unique(ndtri(cdf), return_index=True)
        self._t = knots[distinct]
        self._log_slopes = np.log([np.nan, *np.diff(self._t) / np.diff(self._v), np.nan])

    def forward(self, t: Array) -> Array:
        return np.interp(t, self._t, self._v, np.nan, np.nan)

    def back(self, v: Array) -> Array:
        return np.interp(v, self._v, self._t)

    def log_slope(self, v: Array) -> Array:
        return self._log_slopes[self._v.searchsorted(v)]


class Proposal:
    """A step that is reversible for a fit to the posterior of some coordinates.

    At full length it is almost an independent draw from that fit. If the fit is poor, tuning
    shortens it to a random walk. (A preconditioned Crank-Nicolson step.)
    """

    def __init__(self, coordinates: Array, sample: Array) -> None:
        self.coordinates = coordinates
        self._length = 1.0
        self.refit(sample)

    def refit(self, sample: Array) -> None:
        """Fit the margins and the correlations to draws of all coordinates."""
        self._margins = [(j, _Margin(sample[:, j])) for j in self.coordinates]
        v = np.nan_to_num([margin.forward(sample[:, j]) for j, margin in self._margins]).clip(-3, 3)
        # A few imagined independent draws keep a small sample from overfitting.
        products = v @ v.T + 8 * np.eye(len(v))
        size = np.sqrt(np.diag(products))
        self._root = np.linalg.cholesky(products / size / size[:, None])
        self._inverse = np.linalg.inv(self._root)

    def propose(self, t: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new coordinates for each row of `t`, and the log Hastings correction."""
        old = np.array([margin.forward(t[:, j]) for j, margin in self._margins])
        start = self._inverse @ old
        u = (1 - self._length**2) ** 0.5 * start + self._length * rng.standard_normal(start.shape)
        proposed, correction = t.copy(), np.vecdot((u + start).T, (u - start).T) / 2
        for (j, margin), before, after in zip(self._margins, old, self._root @ u, strict=True):
            proposed[:, j] = margin.back(after)
            correction += margin.log_slope(after) - margin.log_slope(before)
        return proposed, correction

    def tune(self, chance: Array, rate: float) -> None:
        """Lengthen or shorten the step."""
        if rate:
            self._length = min(self._length * np.exp(rate * (chance.mean() - _TARGET)), 1.0)


class Walk:
    """A walk in one unknown that keeps its direction until a step is rejected (Gustafson 1998)."""

    def __init__(self, place: int, step: float) -> None:
        self._place, self._step, self._direction = place, step, np.ones(1)

    def propose(self, x: Array, rng: np.random.Generator) -> Array:
        """Return a copy of each row of `x`, one step on."""
        x = x.copy()
        if len(self._direction) != len(x):
            self._direction = np.ones(len(x))
        x[:, self._place] += self._step * self._direction * rng.uniform(0.3, 1.7, len(x))
        return x

    def record(self, accept: Array, chance: Array, rate: float, target: float = 0.6) -> None:
        """Turn the chains that rejected, and tune the step."""
        self._direction = np.where(accept, self._direction, -self._direction)
        self._step *= np.exp(2 * rate * (chance.mean() - target))


def proposals(coordinates: Array, sample: Array) -> list[Proposal]:
    """Split coordinates into runs short enough for long steps to be accepted."""
    runs = np.array_split(coordinates, -(-len(coordinates) // 3)) if len(coordinates) else []
    return [Proposal(run, sample) for run in runs]


def metropolis(log_ratio: Array, rng: np.random.Generator) -> tuple[Any, Array]:
    """Return which chains accept, and with what probability. A ratio that overflowed rejects."""
    probability = np.where(np.isfinite(log_ratio), np.exp(np.minimum(log_ratio, 0)), 0.0)
    return rng.random(len(probability)) < probability, probability
