"""The coefficients of some of a model's parameters, to be solved for together."""

from collections.abc import Sequence

import numpy as np

from distreg.arrays import Indices, as_slice
from distreg.errors import InferenceError
from distreg.linalg.pattern import MAX_FACTOR_ENTRIES, Pattern, lay_out
from distreg.linalg.symmetric import Layout
from distreg.model.joint_prior import Links
from distreg.model.parts import Part


class System(Layout):
    """The layout of the information matrix of some parameters' coefficients.

    `crossings` are the pairs of group effects that share a row, as places in the model's vector.

    Attributes
    ----------
    parameters : tuple of int
        Positions among the linear predictors.
    parts : sequence of Part
    index, span : array of int
        Where the coefficients are in the model's vector; and the same as a slice, if it is one.
    entries, positions : array of int
        Which of the prior's off-diagonal entries lie within it, and where each is stored.
    constraints, anchors : array of int
        Which of the prior's constraints lie within it, and the place of each one's anchor.
    constraint_rows : array
        The weights of each one's mean, and then a unit vector for each anchor.
    """

    def __init__(
        self, parameters: tuple[int, ...], parts: Sequence[Part], crossings: Indices, links: Links
    ) -> None:
        self.parameters, self.parts = parameters, parts
        places = sorted((part.coefficients.start, part.coefficients.stop) for part in parts)
        self.index = np.concatenate([np.arange(*place) for place in places])
        self.span = as_slice(self.index)
        effects = sum(part.prior.size for part in parts if part.levels)
        self.entries = np.flatnonzero(np.isin(links.pairs, self.index).all(axis=0))
        pairs = self.local(links.pairs[:, self.entries])
        linked = np.hstack([self.local(crossings), pairs])
        super().__init__(len(self.index), effects, self._pattern(linked, effects))
        self.positions = self.position(*pairs)
        self.constraints = np.flatnonzero(np.isin(links.anchors, self.index))
        self.anchors = self.local(links.anchors[self.constraints])
        units = np.equal.outer(self.anchors, np.arange(self.size))
        self.constraint_rows = np.vstack([links.means[self.constraints][:, self.index], units])

    def local(self, index: Indices | int) -> Indices:
        """Turn places in the model's vector into places in this system."""
        return np.searchsorted(self.index, index)

    def dense_place(self, place: slice) -> slice:
        """Turn a run of the model's vector into a run of the dense block."""
        start = int(self.local(place.start)) - self.sparse_size
        return slice(start, start + place.stop - place.start)

    def _pattern(self, entries: Indices, size: int) -> Pattern:
        if not size:
            return Pattern()
        # Independent groups cause no fill among themselves, so those with most levels go first.
        most = max(part.levels for part in self.parts)
        leading = sum(part.prior.size for part in self.parts if part.levels == most)
        if not all(part.term.sparse.independent for part in self.parts if part.term.sparse):
            leading = 0
        if (pattern := lay_out(entries, size, leading, MAX_FACTOR_ENTRIES)) is None:
            names = ", ".join(part.term.name for part in self.parts if part.levels)
            raise InferenceError(
                f"The terms {names} are crossed so densely that solving for them needs more "
                f"than {MAX_FACTOR_ENTRIES:,} numbers. Drop one, or merge some of its levels."
            )
        return pattern
