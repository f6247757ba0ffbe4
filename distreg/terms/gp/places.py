"""A Gaussian process as its values at the rows' distinct places, and at others by kriging."""

# Term and Block document the methods.
# ruff: noqa: D102

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from distreg.arrays import Array, Indices, Mask, Positions
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import SparseTerm
from distreg.terms.contributions import Contribution, KnownLevels, Randomness
from distreg.terms.gp.conditionals import JITTER, ExactPrior, NeighboursPrior
from distreg.terms.gp.neighbours import Shells, neighbour_count
from distreg.terms.gp.process import FreshProcess, Process, ProcessBlock, ProcessTerm
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import TermDraws

# Places nearer than this, in the `metric`, are one.
SAME_PLACE = 1e-9
# Kriging weights change slowly with the length scales. So the draws are sorted into about this many
# sets of similar ones, and each set has one solve.
_SETS_OF_DRAWS = 32
# A row is far from the data once its neighbours leave this share of the variance.
_FAR_SHARE = 0.5


class PlacesBlock(ProcessBlock):
    """A process at some rows, whose column is zero where a row's place is `new`.

    Neighbours are those of the places `near`, which are `x` unless a slope is being taken.
    """

    def __init__(self, x: Array, by: Array, codes: Any, new: Mask, near: Array) -> None:
        super().__init__(np.where(new, 0.0, by)[:, None], codes)
        self.x, self.by, self.new, self.near = x, by, new, near

    def take(self, rows: Any) -> "PlacesBlock":
        codes = np.asarray(self.codes)[rows]
        return PlacesBlock(self.x[rows], self.by[rows], codes, self.new[rows], self.near[rows])

    def in_groups_of(self, other: Block) -> Block:
        """Keep each row's neighbours, so that its value is smooth in its place."""
        assert isinstance(other, PlacesBlock)
        return PlacesBlock(self.x, self.by, self.codes, self.by != 0, other.x)


@dataclass(frozen=True, eq=False)
class PlacesForm(ProcessTerm, SparseTerm):
    """A process whose coefficients are its values.

    Attributes
    ----------
    places : array (n, d)
        In maximin order.
    metric : array (d,)
        What each variable is divided by, to judge which places are near.
    neighbours : array of int (n, most), or None
        Each place's nearest earlier ones, and -1 where there are too few. None stands for all.
    """

    process: Process
    start: Array
    places: Array
    metric: Array
    neighbours: Indices | None

    @cached_property
    def levels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(", ".join(map(repr, place)) for place in self.places.tolist())

    @property
    def labels(self) -> tuple[str, ...]:
        return ("value",)

    @property
    def facts(self) -> str:
        return f"{self.process.cov}, at {len(self.places):,} places"

    def measured(self, x: Array) -> Array:
        """Return places in the `metric`."""
        return (x - self.places[0]) / self.metric

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.measured(self.places))

    @cached_property
    def shells(self) -> Shells:
        """Finds the neighbours of new places."""
        return Shells(
            self.measured(self.places),
            neighbour_count(self.process.kernel.smooth, len(self.metric)),
        )

    def block_at(self, x: Array, by: Array) -> ProcessBlock:
        distances, codes = self._tree.query(self.measured(x))
        return PlacesBlock(x, by, codes, (distances > 2 * SAME_PLACE) & (by != 0), x)

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        if self.neighbours is None:
            return ExactPrior(self.places, self, default, slot.chosen)
        return NeighboursPrior(self.places, self.neighbours, self, default, slot.chosen)

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        assert isinstance(block, PlacesBlock)
        if block.new.any():
            return _Kriging(self, block, draws, randomness)
        return KnownLevels(block, draws.coefficients)

    @property
    def values_of_rows(self) -> str:
        return "places"

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}


def _similar_draws(lengths: Array) -> list[Indices]:
    """Cut the draws at quantiles of each length scale in turn."""
    sets, cuts = [np.arange(len(lengths))], round(_SETS_OF_DRAWS ** (1 / lengths.shape[1]))
    for own in lengths.T:
        ordered = (some[np.argsort(own[some], kind="stable")] for some in sets)
        count = cuts if np.ptp(own) else 1
        sets = [part for some in ordered for part in np.array_split(some, min(count, len(some)))]
    return sets


class _Kriging(KnownLevels):
    """The process at rows of which some have new places."""

    def __init__(
        self, term: PlacesForm, block: PlacesBlock, draws: TermDraws, randomness: Randomness
    ) -> None:
        super().__init__(block, draws.coefficients)
        self._term, self._rows, self._scales = term, block, draws.scales
        self._fresh = FreshProcess(term.process, draws.scales, randomness)
        self._sets = _similar_draws(draws.scales[:, 1:])

    def _weights(self, block: PlacesBlock, near: Indices, draws: Any) -> tuple[Array, Array]:
        """Return the weights of each row's neighbours, and the share of the variance left."""
        process = self._term.process
        lengths = np.exp(np.log(process.lengths(self._scales[draws])).mean(axis=0))
        offsets = (self._term.places[near] - block.x[:, None]) / lengths
        squared = sum((x[:, None] - x[:, :, None]) ** 2 for x in np.moveaxis(offsets, 2, 0))
        among = process.kernel.correlation(np.sqrt(squared)) + JITTER * np.eye(near.shape[1])
        with_row = process.kernel.correlation(np.linalg.norm(offsets, axis=2))
        weights = np.linalg.solve(among, with_row[:, :, None])[:, :, 0]
        return weights, np.maximum(1 - np.vecdot(weights, with_row), 0)

    def _new(self, rows: Positions) -> tuple[Any, PlacesBlock, Indices]:
        block = self._rows.take(rows)
        new = block.take(some := np.flatnonzero(block.new))
        return some, new, self._term.shells.nearest(self._term.measured(new.near))

    def add_rest(self, total: Array, rows: Positions) -> Array:
        total, (some, new, near) = super().add_rest(total, rows), self._new(rows)
        values = self._scales[:, :1] * self._fresh.at(new.x)
        for draws in self._sets:
            weights, left = self._weights(new, near, draws)
            known = self._coefficients[draws[:, None, None], near, 0]
            values[draws] = values[draws] * np.sqrt(left) + np.vecdot(known, weights)
        total[:, some] += new.by * values
        return total

    def from_prior(self, rows: Positions) -> Mask:
        marks, (some, new, near) = self._rows.new[rows].copy(), self._new(rows)
        marks[some] = self._weights(new, near, slice(None))[1] > _FAR_SHARE
        return marks
