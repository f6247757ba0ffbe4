"""The effects of groups at new rows: of groups that the fit saw, of new ones, and of all."""

# Contribution documents the methods.
# ruff: noqa: D102

import numpy as np

from distreg.arrays import Array, Mask, Positions
from distreg.terms.blocks import Block, linear_predictor
from distreg.terms.contributions import Contribution
from distreg.terms.variables import TermDraws

# Added to the diagonal, so that a correlation that rounds to 1 can be factored.
_RIDGE = 1e-10


def covariance_root(scales: Array, q: int) -> Array:
    """Return the Cholesky factor of the covariance of a group's `q` effects: (draws, q, q).

    Each row of `scales` has their sds, and then any correlations: (1, 2), (1, 3), ..., (2, 3), ...
    """
    sd, correlations = scales[:, :q], scales[:, q:]
    matrix = np.tile(np.eye(q) * (1 + _RIDGE), (len(scales), 1, 1))
    if correlations.size:
        first, second = np.triu_indices(q, 1)
        matrix[:, second, first] = correlations
    return sd[:, :, None] * np.linalg.cholesky(matrix)


class GroupEffects(Contribution):
    """Each row's own group. One past the fit's `levels` is new, and drawn from the population."""

    def __init__(self, block: Block, levels: int, draws: TermDraws, key: list[int]) -> None:
        super().__init__(None)
        self._block, self._levels, self._draws, self._key = block, levels, draws, key

    def add_rest(self, total: Array, rows: Positions) -> Array:
        block, scales = self._block.take(rows), self._draws.scales
        present, codes = np.unique(np.asarray(block.codes), return_inverse=True)
        seen = present < self._levels
        effects = np.empty((len(scales), len(present), block.values.shape[1]))
        if seen.any():
            effects[:, seen] = self._draws.coefficients[:, present[seen]]
        if not seen.all():
            labels = [block.unseen[code - self._levels] for code in present[~seen]]
            effects[:, ~seen] = self._new_effects(labels, scales)
        return linear_predictor([Block(block.values, codes)], [effects], total)

    def _new_effects(self, labels: list[str], scales: Array) -> Array:
        """Draw unseen groups, once for each posterior draw. A group's label seeds its draws."""
        q = self._block.values.shape[1]
        generators = (np.random.default_rng([*self._key, *label.encode()]) for label in labels)
        z = np.stack([rng.standard_normal((len(scales), q)) for rng in generators], axis=1)
        return z @ covariance_root(scales, q).mT

    def from_prior(self, rows: Positions) -> Mask:
        return np.asarray(self._block.codes)[rows] >= self._levels


class AveragedEffects(Contribution):
    """The population of groups. It adds nothing on average, and a variance to integrate over."""

    def __init__(self, block: Block, draws: TermDraws) -> None:
        super().__init__(None)
        self._columns = block.values
        self._root = covariance_root(draws.scales, block.values.shape[1])

    def variance(self, rows: Positions) -> Array:
        z = self._columns[rows]
        z = z[:1] if (z == z[:1]).all() else z  # as for intercepts
        return np.sum((z @ self._root) ** 2, axis=-1)

    def from_prior(self, rows: Positions) -> Mask:
        return np.full(len(self._columns[rows]), True)
