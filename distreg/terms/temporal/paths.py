"""Draw a latent process at new times, given its draws at the nodes.

A row's value must not depend on which other rows come with it, yet all rows must lie on one path.
So each posterior draw has one fixed path, built by Lévy's construction: an interval is cut in two,
the state at the cut is drawn given those at the ends, and so on. Beyond a series' ends, the path
first goes on to times that double in distance. The place of each cut seeds its noise.
"""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from distreg.arrays import Array, Mask, Positions
from distreg.terms.contributions import KnownLevels, Randomness
from distreg.terms.temporal.nodes import ROUNDING, Nodes, TimeBlock
from distreg.terms.temporal.prior import transition

# Intervals are cut down to this share of a step. Within one, the path is its conditional mean,
# which leaves out at most a quarter of this share of a step's variance.
_FINEST = 1 / 16


class Dynamics(Protocol):
    """How a state, (draws, q), moves. `z` are standard normals of the same shape."""

    def start(self, z: Array) -> Array:
        """Return the first state of a new series."""

    def onward(self, state: Array, gap: float, z: Array) -> Array:
        """Return the state after a gap, or before a negative one."""

    def between(self, left: Array, right: Array, before: float, after: float, z: Array) -> Array:
        """Return the state between two others, at these gaps from them."""

    def signs(self, times: Array) -> Array | float:
        """Return what multiplies the states that the other methods move: (draws, times)."""


class Autoregression:
    """The dynamics of ``ar1``, whose correlation over one step is `rho`.

    Where that is negative, the process is one of the opposite correlation with alternate steps
    turned over.
    """

    def __init__(self, sd: Array, rho: Array, nodes: Nodes) -> None:
        self._sd, self._rho, self._nodes = sd[:, None], rho[:, None], nodes

    def _kept(self, gap: float) -> Array:
        return np.abs(self._rho) ** (abs(gap) / self._nodes.step)

    def start(self, z: Array) -> Array:  # noqa: D102
        return self._sd * z

    def onward(self, state: Array, gap: float, z: Array) -> Array:  # noqa: D102
        kept = self._kept(gap)
        return kept * state + self._sd * np.sqrt(1 - kept**2) * z

    def between(self, left: Array, right: Array, before: float, after: float, z: Array) -> Array:  # noqa: D102
        a, b = self._kept(before), self._kept(after)
        fresh = 1 - (a * b) ** 2
        mean = (a * (1 - b**2) * left + b * (1 - a**2) * right) / fresh
        return mean + self._sd * np.sqrt((1 - a**2) * (1 - b**2) / fresh) * z

    def signs(self, times: Array) -> Array | float:  # noqa: D102
        odd = np.round((times - self._nodes.times[0]) / self._nodes.step) % 2
        return 1 - 2 * odd * (self._rho < 0)


class Walk:
    """The dynamics of ``rw``. `scales` has its sd, and then those of a series' first state."""

    def __init__(self, order: int, scales: Array) -> None:
        self._order, self._sd, self._first = order, scales[:, :1], scales[:, 1:]

    def start(self, z: Array) -> Array:  # noqa: D102
        return self._first * z

    def onward(self, state: Array, gap: float, z: Array) -> Array:  # noqa: D102
        moves, noise = transition(self._order, gap)
        return state @ moves.T + self._sd * z @ np.linalg.cholesky(noise).T

    def between(self, left: Array, right: Array, before: float, after: float, z: Array) -> Array:  # noqa: D102
        # Each end gives a Gaussian for the state, and their precisions add.
        (forth, back), noises = transition(self._order, np.array([before, -after]))
        first, second = np.linalg.inv(noises)
        covariance = np.linalg.inv(first + second)
        mean = (left @ forth.T @ first + right @ back.T @ second) @ covariance
        return mean + self._sd * z @ np.linalg.cholesky(covariance).T

    def signs(self, times: Array) -> float:  # noqa: D102
        return 1.0


class _End(NamedTuple):
    time: float
    state: Array


class ProcessPaths(KnownLevels):
    """A process at rows of which some are between its nodes, beyond them, or in new series."""

    def __init__(
        self,
        block: TimeBlock,
        nodes: Nodes,
        coefficients: Array,
        dynamics: Dynamics,
        randomness: Randomness,
    ) -> None:
        super().__init__(block, coefficients)
        self._rows, self._nodes, self._dynamics = block, nodes, dynamics
        self._randomness, self._shape = randomness, coefficients[:, 0].shape

    def add_rest(self, total: Array, rows: Positions) -> Array:  # noqa: D102
        total, block = super().add_rest(total, rows), self._rows.take(rows)
        new = np.flatnonzero(~block.known)
        places, sets = np.unique(
            [block.series[new], block.before[new]], axis=1, return_inverse=True
        )
        for at, (series, before) in enumerate(places.T.tolist()):
            some = new[sets == at]
            times, again = np.unique(block.times[some], return_inverse=True)
            levels = self._after(series, before, times) * self._dynamics.signs(times)
            total[:, some] += levels[:, again]
        return total

    def from_prior(self, rows: Positions) -> Mask:  # noqa: D102
        block = self._rows.take(rows)
        return ~block.known & ((block.before < 0) | np.isin(block.before + 1, self._nodes.starts))

    def _node(self, at: int) -> _End:
        time = self._nodes.times[[at]]
        return _End(float(time[0]), self._coefficients[:, at] * self._dynamics.signs(time))

    def _noise(self, key: Sequence[int]) -> Array:
        return self._randomness.normals(self._shape, len(key), *key)

    def _after(self, series: int, before: int, times: Array) -> Array:
        """Return the levels, (draws, times), at rising times that all follow the node `before`."""
        starts, count = self._nodes.starts, len(self._nodes.starts) - 1
        if series >= count:
            key = [0, zlib.crc32(self._rows.unseen[series - count].encode())]
            origin = float(np.quantile(self._nodes.times[starts[:-1]], 0.5, method="lower"))
            first, early = _End(origin, self._dynamics.start(self._noise(key))), times < origin
            back, forth = (
                self._beyond(first, -1, times[early], key),
                self._beyond(first, 1, times[~early], key),
            )
            return np.hstack([back, forth])
        if before < 0:
            return self._beyond(self._node(starts[series]), -1, times, [1, series])
        if before + 1 == starts[series + 1]:
            return self._beyond(self._node(before), 1, times, [1, series])
        return self._within(self._node(before), self._node(before + 1), times, [2, before])

    def _beyond(self, end: _End, direction: int, times: Array, key: list[int]) -> Array:
        levels, near = np.empty((self._shape[0], len(times))), end
        left, doublings = np.ones(len(times), bool), 0
        while left.any():
            own, distance = [*key, 1 + direction, doublings], self._nodes.step * 2.0**doublings
            time = end.time + direction * distance
            far = _End(time, self._dynamics.onward(near.state, time - near.time, self._noise(own)))
            some = left & (np.abs(times - end.time) <= distance)
            first, last = (near, far) if direction > 0 else (far, near)
            levels[:, some] = self._within(first, last, times[some], [*own, 2])
            near, left, doublings = far, left & ~some, doublings + 1
        return levels

    def _within(self, left: _End, right: _End, times: Array, key: list[int]) -> Array:
        levels, step = np.empty((self._shape[0], len(times))), self._nodes.step
        inside = np.ones(len(times), bool)
        for end in (left, right):
            at_end = np.abs(times - end.time) < ROUNDING * step / 2
            levels[:, at_end], inside[at_end] = end.state[:, :1], False
        if not inside.any():
            return levels

        def state_at(time: float, z: Array) -> Array:
            gaps = time - left.time, right.time - time
            return self._dynamics.between(left.state, right.state, *gaps, z)

        steps = (right.time - left.time) / step
        if steps < 1.5 * _FINEST:
            no_noise = np.zeros(self._shape)
            levels[:, inside] = np.transpose([state_at(t, no_noise)[:, 0] for t in times[inside]])
            return levels
        # A power of two steps, so that times on the grid are soon among the cuts.
        time = left.time + step * 2.0 ** math.floor(math.log2(0.7 * steps))
        cut = _End(time, state_at(time, self._noise(key)))
        for side, ends in enumerate([(left, cut), (cut, right)]):
            some = inside & ((times > time) == side)
            levels[:, some] = self._within(*ends, times[some], [*key, side])
        return levels
