"""Proposals for a few hyperparameters at a time."""

import numpy as np

from distreg.model.draws import Array

_DEGREES = 6.0
_NINTH_DECILE = 1.44  # of Student's t with those degrees of freedom
_TARGET = 0.35


class Proposal:
    """A step that is reversible for a skewed Student fit to the posterior of some coordinates.

    At full length it is almost an independent draw from that fit. If the fit is poor, tuning
    shortens it to a random walk. (A preconditioned Crank-Nicolson step, with heavy tails.)
    """

    def __init__(self, coordinates: Array, sample: Array) -> None:
        self.coordinates = coordinates
        self._length = 1.0
        self.refit(sample)

    def refit(self, sample: Array) -> None:
        """Fit the reference distribution to draws of all coordinates."""
        t = sample[:, self.coordinates]
        low, self._centre, high = np.quantile(t, [0.1, 0.5, 0.9], axis=0)
        self._scale = np.maximum((high - low) / (2 * _NINTH_DECILE), 1e-6)
        bend = 2 * self._scale * (np.hypot(1, _NINTH_DECILE) - 1)
        self._skew = np.clip((high + low - 2 * self._centre) / bend, -0.7, 0.7)
        v = np.clip(self._straightened(t), -3, 3)
        # A few imagined independent draws keep a small sample from overfitting.
        products = v.T @ v + 8 * np.eye(t.shape[1])
        size = np.sqrt(np.diag(products))
        self._root = np.linalg.cholesky(products / size / size[:, None]).T
        self._inverse = np.linalg.inv(self._root)

    def _straightened(self, t: Array) -> Array:
        skew = self._skew
        w, rest = (t - self._centre) / self._scale + skew, 1 - skew * skew
        return (w - skew * np.sqrt(w * w + rest)) / rest

    def propose(self, t: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new coordinates for each row of `t`, and the log Hastings correction."""
        v = self._straightened(t[:, self.coordinates])
        u = v @ self._inverse
        shape, spread = (_DEGREES + u.shape[1]) / 2, _DEGREES + np.vecdot(u, u)
        noise = self._length * np.sqrt(spread / (2 * rng.standard_gamma(shape, len(u))))
        u = (1 - self._length**2) ** 0.5 * u + noise[:, None] * rng.standard_normal(u.shape)
        new = u @ self._root
        arc = np.hypot(1, new)
        proposed = t.copy()
        proposed[:, self.coordinates] = self._centre + self._scale * (new + self._skew * (arc - 1))
        stretch = (1 + self._skew * new / arc) / (1 + self._skew * v / np.hypot(1, v))
        tails = shape * np.log((_DEGREES + np.vecdot(u, u)) / spread)
        return proposed, tails + np.log(stretch).sum(axis=1)

    def tune(self, acceptance: float, rate: float) -> None:
        """Lengthen or shorten the step."""
        self._length = min(self._length * np.exp(rate * (acceptance - _TARGET)), 1.0)


def proposals(coordinates: Array, sample: Array) -> list[Proposal]:
    """Split coordinates into runs short enough for long steps to be accepted."""
    runs = np.array_split(coordinates, -(-len(coordinates) // 3)) if len(coordinates) else []
    return [Proposal(run, sample) for run in runs]


def metropolis(log_ratio: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return which chains accept, and with what probability. A ratio that overflowed rejects."""
    probability = np.where(np.isfinite(log_ratio), np.exp(np.minimum(log_ratio, 0)), 0.0)
    return rng.random(len(probability)) < probability, probability
