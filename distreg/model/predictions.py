"""Linear predictors at new rows, from posterior draws."""

import zlib
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from distreg.design import Block, Design, GroupTerm, Rows, Term
from distreg.model.draws import Array, coefficients_of, variable_name
from distreg.model.predictor import linear_predictor
from distreg.priors.groups import cor_labels, sd_labels

type Positions = slice | NDArray[np.intp]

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
        With the label of an unseen group, decides that group's effects. They are then the same
        whichever other rows come with it.
    """

    def __init__(self, design: Design, values: Mapping[str, Array], rows: Rows, seed: int) -> None:
        self._design, self._values, self._rows, self._seed = design, values, rows, seed
        self.draws = len(next(iter(values.values())))

    def chunks(self, elements: int = CHUNK_ELEMENTS) -> Iterator[tuple[slice, dict[str, Array]]]:
        """Yield slices of the rows, each with `at` of it, of about `elements` numbers."""
        step = max(elements // self.draws, 1)
        for start in range(0, self._rows.n, step):
            rows = slice(start, min(start + step, self._rows.n))
            yield rows, self.at(rows)

    def at(self, rows: Positions) -> dict[str, Array]:
        """Return each parameter on the link scale: (draws, rows), or (draws, 1) if constant."""
        return {parameter: self._predictor(parameter, rows) for parameter in self._rows.blocks}

    def _predictor(self, parameter: str, rows: Positions) -> Array:
        predictor, offset = self._design.predictors[parameter], self._rows.offsets[parameter]
        if predictor.constant and offset is None and predictor.terms[0].labels:
            return self._values[coefficients_of(parameter, predictor.terms[0]).name]
        pieces = [
            self._term(parameter, term, block.take(rows))
            for term, block in zip(predictor.terms, self._rows.blocks[parameter], strict=True)
            if block is not None and term.labels
        ]
        start = (np.broadcast_to(0.0, self._rows.n) if offset is None else offset)[rows]
        total = linear_predictor([block for block, _ in pieces], [c for _, c in pieces], start)
        return np.broadcast_to(total, (self.draws, len(start)))

    def _term(self, parameter: str, term: Term, block: Block) -> tuple[Block, Array]:
        coefficients = self._values[coefficients_of(parameter, term).name]
        if not isinstance(term, GroupTerm):
            return block, coefficients
        present, codes = np.unique(np.asarray(block.codes), return_inverse=True)
        seen = present < len(term.levels)
        effects = np.empty((self.draws, len(present), len(term.labels)))
        effects[:, seen] = coefficients[:, present[seen]]
        if not seen.all():
            labels = [block.unseen[code - len(term.levels)] for code in present[~seen]]
            effects[:, ~seen] = self._new_effects(parameter, term, labels)
        return Block(block.values, codes), effects

    def _new_effects(self, parameter: str, term: GroupTerm, labels: list[str]) -> Array:
        """Draw unseen groups from the population, once for each posterior draw."""
        q = len(term.labels)
        names = [variable_name(parameter, label) for label in sd_labels(term.labels, term.group)]
        sd = np.stack([self._values[name] for name in names], axis=-1)
        # The ridge lets a correlation that rounds to 1 be factored.
        correlation = np.tile(np.eye(q) * (1 + 1e-10), (self.draws, 1, 1))
        for (i, j), label in cor_labels(term.labels, term.group).items():
            if term.correlated:
                correlation[:, j, i] = self._values[variable_name(parameter, label)]
        keys = [
            [self._seed, zlib.crc32(f"{parameter} {term.name}".encode()), *label.encode()]
            for label in labels
        ]
        z = [np.random.default_rng(key).standard_normal((self.draws, q)) for key in keys]
        return np.stack(z, axis=1) @ np.linalg.cholesky(correlation).mT * sd[:, None]
