"""Linear predictors at new rows, from posterior draws."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from distreg.arrays import Array, Mask, Positions
from distreg.design import Block, Design, GroupTerm, Rows, Term
from distreg.draws.draws import coefficients_of, scales_of, variable_name
from distreg.terms.blocks import linear_predictor
from distreg.terms.group.prior import cor_labels, sd_labels
from distreg.terms.smooth.beyond import Continuation, distances
from distreg.terms.smooth.term import SmoothBlock

CHUNK_ELEMENTS = 2**19


class Predictions:
    """The linear predictors of some rows under every draw, a chunk of rows at a time.

    Parameters
    ----------
    design : Design
    values : mapping of arrays
        The posterior's variables, each of shape (draws, ...).
    rows : Rows
        From `design.transform`. Its parameters are the ones predicted.
    seed : int
        With the label of an unseen group, decides that group's effects, and with the name of a
        smooth its paths beyond the data. Both are the same whichever other rows come with a row.
    centred : bool
        Whether those paths average exactly zero over the draws. That suits the whole posterior,
        but would take the variance out of a few draws.
    """

    def __init__(
        self,
        design: Design,
        values: Mapping[str, Array],
        rows: Rows,
        seed: int,
        *,
        centred: bool = True,
    ) -> None:
        self._design, self._values, self._rows, self._seed = design, values, rows, seed
        self.draws = len(next(iter(values.values())))
        # The terms without groups are taken side by side, for one matrix product in place of many.
        self._dense: dict[str, tuple[list[Block], Array]] = {}
        self._groups: dict[str, list[tuple[GroupTerm, Block]]] = {}
        self._averaged: dict[str, list[tuple[Array, Block]]] = {}
        self._beyond: dict[str, list[tuple[Continuation, SmoothBlock, Mask]]] = {}
        for parameter, blocks in rows.blocks.items():
            terms = zip(design.predictors[parameter].terms, blocks, strict=True)
            used = [(term, block) for term, block in terms if block is not None and term.labels]
            groups = [(t, b) for t, b in used if isinstance(t, GroupTerm)]
            self._groups[parameter] = [(t, b) for t, b in groups if b.codes is not None]
            if averaged := [(self._root(parameter, t), b) for t, b in groups if b.codes is None]:
                self._averaged[parameter] = averaged
            continued = [self._continue(parameter, t, b, centred=centred) for t, b in used]
            self._beyond[parameter] = [found for found in continued if found]
            if dense := [(t, b) for t, b in used if not isinstance(t, GroupTerm)]:
                coefficients = [values[coefficients_of(parameter, t).name] for t, _ in dense]
                self._dense[parameter] = [b for _, b in dense], np.hstack(coefficients)

    def chunks(self, elements: int = CHUNK_ELEMENTS) -> Iterator[tuple[slice, dict[str, Array]]]:
        """Yield slices of the rows, each with `at` of it, of about `elements` numbers."""
        widest = max((c.shape[1] for _, c in self._dense.values()), default=1)
        step, n = max(elements // max(self.draws, widest), 1), self._rows.n
        # With many draws a chunk has too few rows to repay the calls that evaluate a smooth.
        span = step * max(elements // (widest * step), 1)
        for first in range(0, n, span):
            columns = self._columns(slice(first, first + span))
            for start in range(first, min(first + span, n), step):
                rows = slice(start, min(start + step, n))
                own = slice(start - first, rows.stop - first)
                yield rows, self._at(rows, {name: x[own] for name, x in columns.items()})

    def at(self, rows: Positions) -> dict[str, Array]:
        """Return each parameter on the link scale: (draws, rows), or (draws, 1) if constant."""
        return self._at(rows, self._columns(rows))

    def spread(self, rows: Positions) -> dict[str, Array]:
        """Return the sd between groups of each averaged parameter, shaped as in `at`."""
        result = {}
        for parameter, terms in self._averaged.items():
            variance: Any = 0.0
            for root, block in terms:
                z = block.values[rows]
                z = z[:1] if (z == z[:1]).all() else z  # as for intercepts
                variance = variance + np.sum((z @ root) ** 2, axis=-1)
            result[parameter] = np.sqrt(variance)
        return result

    def from_prior(self, rows: Positions) -> dict[str, Mask]:
        """Mark, by parameter, the rows with an unseen or averaged group, or beyond a smooth."""
        marks = {}
        for parameter in self._rows.blocks:
            found = [outside[rows] for _, _, outside in self._beyond[parameter]]
            found += [
                np.asarray(b.codes)[rows] >= len(t.levels) for t, b in self._groups[parameter]
            ]
            found += [
                np.full(len(b.values[rows]), True) for _, b in self._averaged.get(parameter, ())
            ]
            if np.any(found):
                marks[parameter] = np.any(found, axis=0)
        return marks

    def _key(self, parameter: str, term: Term) -> list[int]:
        return [self._seed, zlib.crc32(f"{parameter} {term.name}".encode())]

    def _continue(
        self, parameter: str, term: Term, block: Block, *, centred: bool
    ) -> tuple[Continuation, SmoothBlock, Mask] | None:
        """Prepare a smooth's paths, and mark the rows that need them, if any do."""
        if not (isinstance(block, SmoothBlock) and block.smooth.widens):
            return None
        outside = distances(block.smooth, block.x)
        if block.by is not None:
            outside[block.by == 0] = 0.0
        if not outside.any():
            return None
        coefficients = self._values[coefficients_of(parameter, term).name]
        scales = [self._values[variable_name(parameter, label)] for label in scales_of(term)]
        paths = Continuation(
            block.smooth,
            coefficients,
            np.stack(scales, axis=-1),
            outside.max(axis=0),
            self._key(parameter, term),
            centred=centred,
        )
        return paths, block, outside.any(axis=(1, 2))

    def _columns(self, rows: Positions) -> dict[str, Array]:
        return {
            parameter: np.hstack([block.take(rows).values for block in blocks])
            for parameter, (blocks, _) in self._dense.items()
        }

    def _at(self, rows: Positions, columns: Mapping[str, Array]) -> dict[str, Array]:
        return {name: self._predictor(name, rows, columns) for name in self._rows.blocks}

    def _predictor(self, parameter: str, rows: Positions, columns: Mapping[str, Array]) -> Array:
        offset = self._rows.offsets[parameter]
        if self._design.predictors[parameter].constant and offset is None:
            return self._dense[parameter][1]
        pieces = [self._effects(parameter, t, b.take(rows)) for t, b in self._groups[parameter]]
        if parameter in columns:
            pieces.insert(0, (Block(columns[parameter]), self._dense[parameter][1]))
        start = (np.broadcast_to(0.0, self._rows.n) if offset is None else offset)[rows]
        total = linear_predictor([block for block, _ in pieces], [c for _, c in pieces], start)
        for paths, smooth, outside in self._beyond[parameter]:
            if len(some := np.flatnonzero(outside[rows])):
                part = smooth.part(rows).part(some)
                total[:, some] += paths.at(part.x) * (1.0 if part.by is None else part.by)
        return np.broadcast_to(total, (self.draws, len(start)))

    def _effects(self, parameter: str, term: GroupTerm, block: Block) -> tuple[Block, Array]:
        """Return a group term's block, coded by the levels that it has, and their effects."""
        present, codes = np.unique(np.asarray(block.codes), return_inverse=True)
        seen = present < len(term.levels)
        effects = np.empty((self.draws, len(present), len(term.labels)))
        if seen.any():
            effects[:, seen] = self._values[coefficients_of(parameter, term).name][:, present[seen]]
        if not seen.all():
            labels = [block.unseen[code - len(term.levels)] for code in present[~seen]]
            effects[:, ~seen] = self._new_effects(parameter, term, labels)
        return Block(block.values, codes), effects

    def _new_effects(self, parameter: str, term: GroupTerm, labels: list[str]) -> Array:
        """Draw unseen groups from the population, once for each posterior draw."""
        keys = [[*self._key(parameter, term), *label.encode()] for label in labels]
        shape = self.draws, len(term.labels)
        z = [np.random.default_rng(key).standard_normal(shape) for key in keys]
        return np.stack(z, axis=1) @ self._root(parameter, term).mT

    def _root(self, parameter: str, term: GroupTerm) -> Array:
        """Return the Cholesky factor of the covariance of a group's effects: (draws, q, q)."""
        q = len(term.labels)
        names = [variable_name(parameter, label) for label in sd_labels(term.labels, term.group)]
        sd = np.stack([self._values[name] for name in names], axis=-1)
        # The ridge lets a correlation that rounds to 1 be factored.
        correlation = np.tile(np.eye(q) * (1 + 1e-10), (self.draws, 1, 1))
        for (i, j), label in cor_labels(term.labels, term.group).items():
            if term.correlated:
                correlation[:, j, i] = self._values[variable_name(parameter, label)]
        return sd[:, :, None] * np.linalg.cholesky(correlation)
