"""Moves along the long tails of a posterior, which may be bent.

Where the likelihood levels off, as for a zero inflation near 0, a linear predictor has a long tail,
and the other coefficients stop following it. Hamiltonian steps seldom enter such a tail, and are
slow to leave it. In whitened coefficients z, let the predictor be s = v'z, for a unit vector v. Its
*profile* g(s) is the z of highest density at that s, as in a profile likelihood. Write

    z = g(s) + r,        v'r = 0.

The move holds r, and proposes s' afresh from a density q that follows the height of the profile.
That map is a shear, whose Jacobian is 1. So the Metropolis-Hastings ratio is

    p(z' | t, y) / p(z | t, y)  *  q(s) / q(s'),        z' = z + g(s') - g(s).

It takes one pass over the rows, and is exact however poor g and q are.
"""

from collections.abc import Iterator

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Conditional, Surrogate
from distreg.inference.mcmc.chains import Chains
from distreg.inference.proposal import metropolis
from distreg.model.posterior import Posterior

# The values of s at which a profile is found. They reach 15 sd, and are closest near the centre.
_GRID = 1.2 * np.sinh(np.linspace(-3.2, 3.2, 17))
# q is constant within each of these cells.
_EDGES = np.linspace(_GRID[0], _GRID[-1], 301)
# The ascent to a profile takes so many steps. A Gaussian would need one, of length 1. A step that
# fails is tried again at a share of its length.
_ASCENTS, _FIRST_LENGTH, _SHORTER = 10, 0.8, 0.3
# q is this power of the profile's height, and so a little wider. Below the floor it is level.
_TEMPERING, _LOG_FLOOR = 0.8, -20.0
# So many predictors are screened: those that differ most. One is suspected if, at so many sd, the
# cubic part of the log density parts its two sides by this much, as at a skewness of about 0.4.
_SCREENED, _SIDE, _LOPSIDED = 24, 3.0, 3.0
# At most so many are profiled, no two of which have a greater correlation than this.
_MOST_TAILS, _MOST_CORRELATION = 3, 0.8
# A tail is long if this share of the profile lies beyond `_SIDE`: four times a Gaussian's.
_LONG_TAIL = 0.01
# A move is kept if, tried from so many draws, it is accepted this often.
_TRIAL_DRAWS, _LEAST_ACCEPTANCE = 32, 0.4
# With more dense coefficients, a few directions are too small a part of the posterior to matter.
_MOST_DENSE = 200
# The predictors' slopes are differenced over this many sd.
_DIFFERENCE = 1e-3
# Two predictors with this correlation are screened as one.
_SAME_DIRECTION = 0.999


class Tail:
    """The move along one `direction` v, given the points and the log densities of its profile."""

    def __init__(self, direction: Array, profile: Array, heights: Array) -> None:
        self._direction, self._profile = direction, profile
        middles = (_EDGES[1:] + _EDGES[:-1]) / 2
        log_shares = np.interp(middles, _GRID, np.fmax(heights - heights.max(), _LOG_FLOOR))
        self.is_long = np.average(np.abs(middles) > _SIDE, weights=np.exp(log_shares)) > _LONG_TAIL
        self._log_q = _TEMPERING * log_shares
        self._cdf = np.append(0, np.exp(self._log_q).cumsum())

    def _point(self, s: Array) -> Array:
        """Return g(s), which is linear between the points of the grid."""
        after = np.searchsorted(_GRID[1:-1], s) + 1
        share = ((_GRID[after] - s) / (_GRID[after] - _GRID[after - 1]))[:, None]
        return share * self._profile[after - 1] + (1 - share) * self._profile[after]

    def _log_proposal(self, s: Array) -> Array:
        cells = np.searchsorted(_EDGES[1:-1], s)
        return np.where(np.abs(s) <= _EDGES[-1], self._log_q[cells], -np.inf)

    def move(
        self,
        posterior: Posterior,
        chains: Chains,
        conditional: Conditional,
        z: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Update the chains in place. Return their new z, and their probabilities of acceptance."""
        s = z @ self._direction
        new = np.interp(self._cdf[-1] * rng.random(len(z)), self._cdf, _EDGES)
        moved = z + self._point(new) - self._point(s)
        trial = Chains.at(posterior, conditional.at(moved), chains.t, chains.prior)
        log_correction = self._log_proposal(s) - self._log_proposal(new)
        accept, probability = metropolis(trial.density - chains.density + log_correction, rng)
        chains.take(trial, accept)
        return np.where(accept[:, None], moved, z), probability


class _Slice:
    """The posterior of the whitened coefficients at one row of scales `t`."""

    def __init__(self, surrogate: Surrogate, t: Array) -> None:
        self._posterior, self._prior = surrogate.posterior, surrogate.posterior.priors.given(t)
        self._conditional = surrogate.conditional(self._prior)

    def _coefficients(self, z: Array) -> Array:
        return self._conditional.at_many(z[:, None])[:, 0]

    def heights(self, z: Array) -> Array:
        """Return the log density at each row of `z`."""
        return self._posterior.log_density(self._prior, self._coefficients(z))

    def directions(self) -> Array:
        """Return v for the predictors of some probe rows, leaving out their group effects."""
        centre, root = self._conditional.centre, self._conditional.factor.dense_root()
        (dense, width), size = root.shape, centre.shape[1]
        steps = np.zeros((1 + dense, size))
        sds = np.linalg.norm(root, axis=1)
        steps[1:, size - dense :] = _DIFFERENCE * np.diag(sds)
        eta = np.hstack(self._posterior.probe_predictors(centre + steps))
        slopes = ((eta[1:] - eta[0]).T / sds) @ root
        lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
        units = (slopes / lengths)[np.isfinite(lengths[:, 0]) & (lengths[:, 0] > 0)]
        return np.pad(_most_different(units), ((0, 0), (size - width, 0)))

    def tail(self, direction: Array) -> Tail:
        """Find a profile, by gradient ascent at right angles to its direction."""
        posterior, factor = self._posterior, self._conditional.factor
        z, lengths = _GRID[:, None] * direction, np.full((len(_GRID), 1), _FIRST_LENGTH)
        heights = self.heights(z)
        for _ in range(_ASCENTS):
            in_b = posterior.gradient(self._prior, self._coefficients(z), posterior.parameters)
            slope = np.vstack([factor.forward_solve(x[None]) for x in in_b])
            trial = z + lengths * (slope - np.outer(slope @ direction, direction))
            better = (there := self.heights(trial)) > heights
            z[better], heights[better] = trial[better], there[better]
            lengths[~better] *= _SHORTER
        return Tail(direction, z, heights)


def _most_different(units: Array) -> Array:
    """Pick up to `_SCREENED` unit vectors, each as unlike those before it as can be."""
    chosen, likeness = list[int](), np.zeros(len(units))
    while len(chosen) < _SCREENED and likeness.min(initial=1) < _SAME_DIRECTION:
        chosen.append(int(likeness.argmin()))
        likeness = np.maximum(likeness, np.abs(units @ units[chosen[-1]]))
    return units[chosen]


def _suspects(at: _Slice) -> Iterator[Array]:
    """Yield the directions in which the density is most lopsided."""
    directions = at.directions()
    if not len(directions):
        return
    far, near = (at.heights(s * directions) - at.heights(-s * directions) for s in (_SIDE, 1))
    # The near gap takes out the slope at the centre, which need not be the mode.
    gaps = np.nan_to_num(np.abs(far - _SIDE * near))
    for _ in range(_MOST_TAILS):
        if gaps.max() > _LOPSIDED:
            yield (direction := directions[gaps.argmax()])
            gaps[np.abs(directions @ direction) > _MOST_CORRELATION] = 0


def find_tails(surrogate: Surrogate, b: Array, t: Array, rng: np.random.Generator) -> list[Tail]:
    """Return the moves along long tails that work well from draws `b` and `t` of the chains."""
    posterior, system = surrogate.posterior, surrogate.system
    if posterior.distributed or not 0 < system.size - system.sparse_size <= _MOST_DENSE:
        return []
    at = _Slice(surrogate, np.median(t, axis=0)[None])
    some = slice(None, None, -(-len(b) // _TRIAL_DRAWS))

    def works(tail: Tail) -> bool:
        chains = Chains.at(posterior, b[some].copy(), t[some].copy())
        conditional = surrogate.conditional(chains.prior)
        z = surrogate.whiten(chains.prior, conditional, chains.b)
        return bool(tail.move(posterior, chains, conditional, z, rng)[1].mean() > _LEAST_ACCEPTANCE)

    return [tail for tail in map(at.tail, _suspects(at)) if tail.is_long and works(tail)]
