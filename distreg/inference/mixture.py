"""A mixture of Student t distributions, fitted to weighted points, to propose from."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from distreg.arrays import Array

# Degrees of freedom. Tails heavier than the posterior's keep the weights bounded.
_NU = 5.0
# Each component has a copy that is this much wider and takes this share of its draws, so that the
# next round can find what the last one missed (Hesterberg's defensive mixture).
_WIDER, _WIDE_SHARE = 2.5, 0.12
# A share that every component keeps, so that none dies before it has found its place.
_LEAST_SHARE = 0.01
# As a share of all the points' variance. Without it a component would collapse on a point that a
# stuck chain has repeated.
_LEAST_VARIANCE, _TINY = 1e-3, 1e-12


class StudentMixture(NamedTuple):
    """Multivariate t distributions: their shares, centres, and Cholesky roots of their scales."""

    shares: Array
    centres: Array
    roots: Array
    inverse_roots: Array

    @classmethod
    def of(cls, shares: Array, centres: Array, scales: Array) -> "StudentMixture":
        """Make a mixture from scale matrices."""
        if not (np.isfinite(shares).all() and np.isfinite(scales).all()):
            raise np.linalg.LinAlgError("The points overflow.")
        roots = np.linalg.cholesky(scales)
        return cls(shares / shares.sum(), centres, roots, np.linalg.inv(roots))

    @classmethod
    def around(cls, x: Array, count: int, rng: np.random.Generator) -> "StudentMixture":
        """Return a first guess: the covariance of the points `x`, about `count` of them."""
        scale = np.atleast_2d(np.cov(x.T))
        scale += np.diag(_LEAST_VARIANCE * np.diag(scale) + _TINY)
        centres = x[rng.choice(len(x), count)]
        return cls.of(np.ones(count), centres, np.array([scale] * count))

    def defensive(self) -> "StudentMixture":
        """Return the mixture with a wide copy of each component."""
        return StudentMixture(
            np.concatenate([(1 - _WIDE_SHARE) * self.shares, _WIDE_SHARE * self.shares]),
            np.concatenate([self.centres, self.centres]),
            np.concatenate([self.roots, self.roots * _WIDER]),
            np.concatenate([self.inverse_roots, self.inverse_roots / _WIDER]),
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        which = rng.choice(len(self.shares), count, p=self.shares)
        z = rng.standard_normal((count, self.centres.shape[1]))
        z *= np.sqrt(_NU / rng.chisquare(_NU, (count, 1)))
        return self.centres[which] + np.matvec(self.roots[which], z)

    def _by_component(self, x: Array) -> tuple[Array, Array]:
        """Return each component's log share plus log density, and squared distance, at `x`."""
        z = (x - self.centres[:, None]) @ self.inverse_roots.mT
        distances = np.vecdot(z, z)
        heights = np.log(self.shares) - np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return heights[:, None] - (_NU + x.shape[1]) / 2 * np.log1p(distances / _NU), distances

    def log_density(self, x: Array) -> Array:
        """Return the log density, up to a constant that depends only on the dimension."""
        logs, _ = self._by_component(x)
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    def refitted(self, x: Array, weights: Array) -> "StudentMixture":
        """Take one step of the EM algorithm towards points whose weights sum to one."""
        size, effective = x.shape[1], 1 / (weights @ weights)
        logs, distances = self._by_component(x)
        # In units of effective points.
        memberships = softmax(logs, axis=0) * weights * effective
        counts = memberships.sum(axis=1)
        pulls = memberships * (_NU + size) / (_NU + distances)
        centres = (pulls @ x + self.centres) / (pulls.sum(axis=1, keepdims=True) + 1)
        gaps = x - centres[:, None]
        scatter = (gaps.mT * pulls[:, None]) @ gaps
        # Imagined points at the old scale steady a component that has few real ones.
        imagined, variances = size + 2, weights @ (x - weights @ x) ** 2
        floor = np.diag(_LEAST_VARIANCE * variances + _TINY)
        scales = scatter + imagined * (self.roots @ self.roots.mT + floor)
        scales /= (counts + imagined)[:, None, None]
        return self.of(counts + _LEAST_SHARE * effective, centres, scales)


def truncated_weights(log_weights: Array, spare_outliers: bool = False) -> Array:
    """Normalise n importance weights, with the sqrt(n) / 2 largest cut down to the next.

    That also hides a mode which only a few points have reached. With `spare_outliers`, a weight
    may stay as large as sqrt(n) times the mean of those so cut (after Ionides 2008).
    """
    count = np.isfinite(log_weights).sum()
    cap = np.sort(log_weights)[-1 - int(np.sqrt(count) / 2)]
    if spare_outliers:
        cap = max(cap, logsumexp(np.minimum(log_weights, cap)) - np.log(count) / 2)
    return softmax(np.minimum(log_weights, cap))
