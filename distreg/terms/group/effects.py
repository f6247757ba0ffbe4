"""The effects of groups at new rows: of groups that the fit saw, of new ones, and of all."""

# Contribution documents the methods.
# ruff: noqa: D102

from collections.abc import Hashable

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
    """Each row's own groups. One past the fit's `levels` is new, and drawn from the population.

    A new group's effects are `root`, of shape (draws, q, normals), times standard normals.
    """

    def __init__(
        self, block: Block, levels: int, draws: TermDraws, root: Array, key: list[int]
    ) -> None:
        super().__init__(None)
        self._block, self._levels, self._draws = block, levels, draws
        self._root, self._key = root, key

    def add_rest(self, total: Array, rows: Positions) -> Array:
        block = self._block.take(rows)
        present, codes = np.unique(np.asarray(block.codes), return_inverse=True)
        seen = present < self._levels
        effects = np.empty((len(self._root), len(present), block.values.shape[1]))
        if seen.any():
            effects[:, seen] = self._draws.coefficients[:, present[seen]]
        if not seen.all():
            labels = [block.unseen[code - self._levels] for code in present[~seen]]
            effects[:, ~seen] = np.stack(list(map(self.new_effects, labels)), axis=1)
        return linear_predictor([block.changed(codes=codes)], [effects], total)

    def generator(self, label: str) -> np.random.Generator:
        """Return the source of a new group's draws, which its label seeds."""
        return np.random.default_rng([*self._key, *label.encode()])

    def new_effects(self, label: str) -> Array:
        """Draw an unseen group, once for each posterior draw: (draws, q)."""
        count, _, normals = self._root.shape
        return np.matvec(self._root, self.generator(label).standard_normal((count, normals)))

    def from_prior(self, rows: Positions) -> Mask:
        members = self._block.take(rows).members()
        return np.any([(codes >= self._levels) & x.any(axis=1) for codes, x in members], axis=0)


class AveragedEffects(Contribution):
    """The population of groups. It adds nothing on average, and a variance to integrate over.

    Terms that have the same `link` multiply the same standard normals by their roots.
    """

    def __init__(self, block: Block, root: Array, link: Hashable = None) -> None:
        super().__init__(None)
        self._columns, self._root, self._link = block.values, root, link

    def _loadings(self, rows: Positions) -> Array:
        z = self._columns[rows]
        z = z[:1] if (z == z[:1]).all() else z  # as for intercepts
        return z @ self._root

    def variance(self, rows: Positions) -> Array:
        return np.sum(self._loadings(rows) ** 2, axis=-1)

    def loadings(self, rows: Positions) -> tuple[Hashable, Array] | None:
        return None if self._link is None else (self._link, self._loadings(rows))

    def from_prior(self, rows: Positions) -> Mask:
        return np.full(len(self._columns[rows]), True)
