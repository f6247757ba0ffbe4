"""Metropolis-Hastings proposals for a few hyperparameters at a time.

A `tuning_rate` says how strongly a step's length reacts to the last acceptance probabilities, by
Robbins and Monro's rule: the log length moves by the rate times their excess over a target. It is
zero while draws are kept.
"""

import numpy as np
from scipy.special import expit, ndtri

from distreg.arrays import Array, Indices, Mask

# Near the best acceptance rate of a random walk in two or three dimensions (Gelman et al. 1996).
_PROPOSAL_TARGET = 0.35
# Beyond this many coordinates at once, an imperfect fit to the posterior is seldom accepted.
MOST_TOGETHER = 3
# A guided walk turns at every rejection, so it travels furthest if most steps are accepted.
WALK_TARGET = 0.6
# What starts from a mere guess is tuned at this multiple of the rate.
FAST_TUNING = 2
# A walk's steps vary by these factors, so that it is not confined to a lattice.
_WALK_JITTER = 0.3, 1.7

# The knots of a margin's map: in sd near its centre, and in units of the log scale far from it.
_NEAR = np.linspace(-5, 5, 41)
_FAR = np.array(
    [-45, -30, -22, -16, -12, -10, -8, -6, -4, -3, -2, -1, -0.5, 0.5, 1, 2, 3, 5, 10, 25]
)
_ONE_SD_QUANTILES = 0.16, 0.5, 0.84
_LEAST_SD = 1e-6  # for chains that have not moved
# The kernel estimate takes up to so many draws. Its logistic kernel has this scale, in sd, which
# is Silverman's bandwidth for that number. A chain's draws are worth fewer, and need a wider one.
_KERNEL_DRAWS, _SMOOTHING, ROUGH_SMOOTHING = 400, 0.17, 0.25
# The wide part is a logistic that reaches furthest towards zero, where a scale has its plateau.
_WIDE_SHIFT, _WIDE_SCALE = 1.5, 2.2
# The wider the posterior, the likelier a plateau. The wide part's share is the sd over the first
# of these, within the other two.
_WIDE_SD, _LEAST_WIDE_SHARE, _MOST_WIDE_SHARE = 6, 0.04, 0.3
# Normal scores are clipped here, so that one stray draw cannot set a correlation.
_LARGEST_SCORE = 3
# So many imagined independent draws keep a small sample from overfitting the correlations.
_IMAGINED_DRAWS = 8


def metropolis(log_ratio: Array, rng: np.random.Generator) -> tuple[Mask, Array]:
    """Return which chains accept, and with what probability. A ratio that overflowed rejects."""
    probability = np.where(np.isfinite(log_ratio), np.exp(np.minimum(log_ratio, 0)), 0.0)
    return rng.random(len(probability)) < probability, probability


class _Margin:
    """A piecewise linear map from one coordinate t to a score v that is roughly standard normal.

    The cdf of t is taken as a kernel estimate plus a small, very wide part. A scale often has a
    long plateau towards zero, in which a chain would stick if proposals hardly ever went there.
    `doubt` multiplies that part's share.
    """

    def __init__(self, t: Array, doubt: float, smoothing: float) -> None:
        low, centre, high = np.quantile(t, _ONE_SD_QUANTILES)
        sd = max((high - low) / 2, _LEAST_SD)
        knots = np.unique(centre + np.concatenate([sd * _NEAR, _FAR]))
        some = t[:: -(-len(t) // _KERNEL_DRAWS)]
        estimate = expit((knots[:, None] - some) / (smoothing * sd)).mean(axis=1)
        wide = expit((knots - centre + _WIDE_SHIFT) / _WIDE_SCALE)
        share = doubt * np.clip(sd / _WIDE_SD, _LEAST_WIDE_SHARE, _MOST_WIDE_SHARE)
        self._v, distinct = np.unique(
            ndtri((1 - share) * estimate + share * wide), return_index=True
        )
        self._t = knots[distinct]
        # Beyond the knots the slope is NaN, which rejects a proposal.
        self._log_slopes = np.log([np.nan, *np.diff(self._t) / np.diff(self._v), np.nan])

    def score(self, t: Array) -> Array:
        return np.interp(t, self._t, self._v, np.nan, np.nan)

    def coordinate(self, v: Array) -> Array:
        return np.interp(v, self._v, self._t)

    def log_slope(self, v: Array) -> Array:
        return self._log_slopes[self._v.searchsorted(v)]


class Proposal:
    """A step for some coordinates that is reversible for a Gaussian copula fitted to their draws.

    The coordinates are mapped to normal scores, and those to independent ones u. The step is the
    preconditioned Crank-Nicolson one (Cotter et al. 2013):

        u' = sqrt(1 - length²) u + length * noise.

    At a length of 1 it is an independent draw from the copula. If that fits poorly, tuning shortens
    it to a random walk. `doubt` is below 1 if the draws are known to cover the tails.
    """

    TUNED = ("_length",)

    def __init__(self, coordinates: Indices, sample: Array, doubt: float = 1.0) -> None:
        self.coordinates, self._doubt = coordinates, doubt
        self._length = 1.0
        self.refit(sample)

    def refit(self, sample: Array, smoothing: float = _SMOOTHING) -> None:
        """Fit the margins and the correlations to draws of all coordinates."""
        self._margins = [
            (j, _Margin(sample[:, j], self._doubt, smoothing)) for j in self.coordinates
        ]
        v = np.nan_to_num([margin.score(sample[:, j]) for j, margin in self._margins])
        v = v.clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        products = v @ v.T + _IMAGINED_DRAWS * np.eye(len(v))
        size = np.sqrt(np.diag(products))
        self._root = np.linalg.cholesky(products / size / size[:, None])
        self._inverse = np.linalg.inv(self._root)

    def propose(self, t: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new coordinates for each row of `t`, and the log Hastings correction.

        That is the copula's log density at the old coordinates, less that at the new.
        """
        scores = np.array([margin.score(t[:, j]) for j, margin in self._margins])
        old = self._inverse @ scores
        new = (1 - self._length**2) ** 0.5 * old + self._length * rng.standard_normal(old.shape)
        proposed, correction = t.copy(), np.vecdot((new + old).T, (new - old).T) / 2
        for (j, margin), before, after in zip(self._margins, scores, self._root @ new, strict=True):
            proposed[:, j] = margin.coordinate(after)
            correction += margin.log_slope(after) - margin.log_slope(before)
        return proposed, correction

    def tune(self, probability: Array, tuning_rate: float) -> None:
        """Lengthen or shorten the step, given each chain's probability of accepting it."""
        if tuning_rate:
            growth = np.exp(tuning_rate * (probability.mean() - _PROPOSAL_TARGET))
            self._length = min(self._length * growth, 1.0)


def proposals(coordinates: Indices, sample: Array) -> list[Proposal]:
    """Split coordinates into runs short enough for long steps to be accepted."""
    if not len(coordinates):
        return []
    runs = np.array_split(coordinates, -(-len(coordinates) // MOST_TOGETHER))
    return [Proposal(run, sample) for run in runs]


class GuidedWalk:
    """A walk in one unknown that keeps its direction until a step is rejected (Gustafson 1998)."""

    TUNED = ("_step",)

    def __init__(self, place: int, step: float) -> None:
        self._place, self._step = place, step
        self._direction: Array = np.ones(0)

    def propose(self, x: Array, rng: np.random.Generator) -> Array:
        """Return a copy of each row of `x`, one step on."""
        x = x.copy()
        if len(self._direction) != len(x):
            self._direction = np.sign(rng.standard_normal(len(x)))
        x[:, self._place] += self._step * self._direction * rng.uniform(*_WALK_JITTER, len(x))
        return x

    def record(
        self, accept: Mask, probability: Array, tuning_rate: float, target: float = WALK_TARGET
    ) -> None:
        """Turn the chains that rejected, and tune the step."""
        self._direction = np.where(accept, self._direction, -self._direction)
        self._step *= np.exp(FAST_TUNING * tuning_rate * (probability.mean() - target))
