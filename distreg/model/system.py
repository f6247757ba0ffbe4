"""The coefficients of some of a model's parameters, to be solved for together."""

from collections.abc import Sequence

import numpy as np

from distreg.arrays import Indices
from distreg.errors import InferenceError
from distreg.linalg.pattern import Pattern, lay_out
from distreg.linalg.symmetric import Layout
from distreg.model.parts import Part

# 160 MB for each copy of the factor, of which a fit holds several for each chain.
MAX_FACTOR_ENTRIES = 20_000_000


class System(Layout):
    """The layout of the information matrix of some parameters' coefficients.

    `crossings` are the pairs of group effects that share a row, as places in the model's vector.

    Attributes
    ----------
    parameters : tuple of int
        Positions in the family's parameters.
    parts : sequence of Part
    index : array of int
        Where the coefficients are in the model's vector.
    pairs : dict of arrays
        Where each off-diagonal run of the prior precision is stored.
    """

    def __init__(
        self, parameters: tuple[int, ...], parts: Sequence[Part], crossings: Indices
    ) -> None:
        self.parameters, self.parts = parameters, parts
        places = sorted((part.coefficients.start, part.coefficients.stop) for part in parts)
        self.index = np.concatenate([np.arange(*place) for place in places])
        effects, pairs = sum(part.prior.size for part in parts if part.levels), self._prior_pairs()
        entries = np.hstack([self.local(crossings), *map(np.array, pairs.values())])
        pattern = self._pattern(entries, effects) if effects else Pattern()
        super().__init__(len(self.index), effects, pattern)
        self.pairs = {key: self.position(*pair) for key, pair in pairs.items()}

    def local(self, index: Indices | int) -> Indices:
        """Turn places in the model's vector into places in this system."""
        return np.searchsorted(self.index, index)

    def dense_place(self, place: slice) -> slice:
        """Turn a run of the model's vector into a run of the dense block."""
        start = int(self.local(place.start)) - self.sparse_size
        return slice(start, start + place.stop - place.start)

    def _pattern(self, entries: Indices, size: int) -> Pattern:
        most = max(part.levels for part in self.parts)
        leading = sum(part.prior.size for part in self.parts if part.levels == most)
        if (pattern := lay_out(entries, size, leading, MAX_FACTOR_ENTRIES)) is None:
            names = ", ".join(part.term.name for part in self.parts if part.levels)
            raise InferenceError(
                f"The group terms {names} are crossed so densely that solving for them needs more "
                f"than {MAX_FACTOR_ENTRIES:,} numbers. Drop one, or merge some of its levels."
            )
        return pattern

    def _prior_pairs(self) -> dict[tuple[Part, int], tuple[Indices, Indices]]:
        """List the rows and columns of each off-diagonal run of the prior precision."""
        return {
            (part, i): (places[row], places[column])
            for part in self.parts
            for places in [self.local(part.coefficients.start) + np.arange(part.prior.size)]
            for i, (row, column) in enumerate(part.prior.pairs)
        }
