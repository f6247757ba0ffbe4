"""Linear predictors at new rows, from posterior draws."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices, Mask, Positions
from distreg.design import Design
from distreg.design.wiring import Inputs, Wiring
from distreg.draws.standardised import Standardised, StandardisedProduct, standardise
from distreg.terms import Block, Rows
from distreg.terms.blocks import linear_predictor
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.linear.term import LinearTerm
from distreg.terms.variables import TermDraws, Variable

CHUNK_ELEMENTS = 2**19
# Rows times draws in a piece of standard scores, which then stays in the processor's cache.
_SCORES = 2**18
# With fewer draws than this for each column, to make the coefficients uncorrelated costs about as
# much as single precision saves.
_DRAWS_PER_COLUMN = 4


class Predictions:
    """The linear predictors of some rows under every draw, a chunk of rows at a time.

    Parameters
    ----------
    design : Design
    variables : sequence of Variable
    values : mapping of arrays
        The draws of those variables, each of shape (draws, ...).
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
        variables: Sequence[Variable],
        values: Mapping[str, Array],
        rows: Rows,
        seed: int,
        *,
        centred: bool = True,
    ) -> None:
        self._design, self._rows = design, rows
        self.draws = len(next(iter(values.values())))
        self._terms: dict[str, list[Contribution]] = {}
        self._dense: dict[str, tuple[Sequence[Block], Array]] = {}
        for parameter, blocks in rows.blocks.items():
            self._terms[parameter] = []
            for term, block in zip(design.predictors[parameter].terms, blocks, strict=True):
                if block is not None and term.labels:
                    key = [seed, zlib.crc32(f"{design.prefix}{parameter} {term.name}".encode())]
                    draws = TermDraws(variables, values, parameter, term.name)
                    own = term.contribution(block, draws, Randomness(key, centred))
                    self._terms[parameter].append(own)
            if products := [term.product for term in self._terms[parameter] if term.product]:
                dense, coefficients = zip(*products, strict=True)
                self._dense[parameter] = dense, np.asfortranarray(np.hstack(coefficients))
        self._products: dict[str, StandardisedProduct] = {}
        self._slopes = {
            slope: TermDraws(variables, values, slope.parameter, LinearTerm.name).coefficients
            for slope in design.slopes
            if slope.key in rows.inputs
        }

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
        """Return each linear predictor, then each `Slope`: (draws, rows), or (draws, 1)."""
        return self._at(rows, self._columns(rows))

    def standardised(self, parameter: str, rows: Indices) -> Iterator[Standardised]:
        """Yield one linear predictor as standard scores, for a few of the rows at a time."""
        width = self._dense[parameter][1].shape[1] if parameter in self._dense else 0
        step, offset = max(_SCORES // max(self.draws, width), 1), self._rows.offsets[parameter]
        span = step * max(CHUNK_ELEMENTS // (max(width, 1) * step), 1)
        for some in np.split(rows, range(span, len(rows), span)):
            columns = self._columns(some, [parameter])
            rest = any(term.has_rest(some) for term in self._terms[parameter])
            if rest or not 0 < _DRAWS_PER_COLUMN * width <= self.draws:
                for start in range(0, len(some), step):
                    own = slice(start, start + step)
                    eta = self._predictor(
                        parameter, some[own], {k: x[own] for k, x in columns.items()}
                    )
                    yield standardise(np.broadcast_to(eta, (self.draws, len(some[own]))))
                continue
            if parameter not in self._products:
                self._products[parameter] = StandardisedProduct(self._dense[parameter][1])
            shift = 0.0 if offset is None else offset[some]
            yield from self._products[parameter].pieces(columns[parameter], shift, step)

    def mean_and_extremes(self, parameter: str, rows: Indices) -> tuple[Array, Array]:
        """Return a linear predictor's mean at each row, and its least and greatest draws there."""
        if self._constant(parameter):
            x = self._dense[parameter][1]
            table = np.repeat([[x.mean()], [x.min()], [x.max()]], len(rows), axis=1)
        else:
            table = np.hstack(
                [
                    [mean, mean + sd * scores.min(axis=1), mean + sd * scores.max(axis=1)]
                    for mean, sd, scores in self.standardised(parameter, rows)
                ]
            )
        return table[0], table[1:]

    def inputs(self, rows: Positions) -> Inputs:
        """Return what else the rows' parameters depend on."""
        return self._rows.inputs_at(rows)

    def parameters(self, wiring: Wiring, rows: Positions) -> dict[str, Array]:
        """Return the family's parameters on their link scales, each within its range."""
        inputs = self.inputs(rows)
        return wiring.parameters(wiring.linked(self.at(rows), inputs), inputs)

    def spread(self, rows: Positions) -> dict[tuple[str, str], Array]:
        """Return the covariance between groups of the averaged parameters, shaped as in `at`.

        A pair of parameters is there in one order, and only if some of their terms are linked.
        """
        result: dict[tuple[str, str], Any] = defaultdict(float)
        linked = []
        for parameter, terms in self._terms.items():
            for term in terms:
                if (variance := term.variance(rows)) is not None:
                    result[parameter, parameter] = result[parameter, parameter] + variance
                if shared := term.loadings(rows):
                    linked.append((parameter, *shared))
        for (first, key, x), (second, other, y) in itertools.combinations(linked, 2):
            if key == other:
                copies = 2 if first == second else 1
                result[first, second] = result[first, second] + copies * np.vecdot(x, y)
        return dict(result)

    def from_prior(self, rows: Positions) -> dict[str, Mask]:
        """Mark, by parameter, the rows with an unseen or averaged group, or beyond a smooth."""
        marks = {}
        for parameter, terms in self._terms.items():
            found = [x for term in terms if (x := term.from_prior(rows)) is not None]
            if np.any(found):
                marks[parameter] = np.any(found, axis=0)
        return marks

    def informed(self, rows: Indices) -> Indices:
        """Return those of the rows that `from_prior` marks for no parameter."""
        marks = [np.zeros(len(rows), bool), *self.from_prior(rows).values()]
        return rows[~np.any(marks, axis=0)]

    def _constant(self, parameter: str) -> bool:
        return self._design.predictors[parameter].constant and self._rows.offsets[parameter] is None

    def _columns(self, rows: Positions, only: Sequence[str] | None = None) -> dict[str, Array]:
        return {
            parameter: np.hstack([block.take(rows).values for block in blocks])
            for parameter, (blocks, _) in self._dense.items()
            if only is None or parameter in only
        }

    def _at(self, rows: Positions, columns: Mapping[str, Array]) -> dict[str, Array]:
        eta = {name: self._predictor(name, rows, columns) for name in self._rows.blocks}
        for slope, coefficients in self._slopes.items():
            eta[slope.name] = coefficients @ self._rows.inputs[slope.key][rows].T
        return eta

    def _predictor(self, parameter: str, rows: Positions, columns: Mapping[str, Array]) -> Array:
        if self._constant(parameter):
            return self._dense[parameter][1]
        offset = self._rows.offsets[parameter]
        total = start = (np.broadcast_to(0.0, self._rows.n) if offset is None else offset)[rows]
        if parameter in columns:
            _, coefficients = self._dense[parameter]
            # As (rows, draws) and then transposed, so that a row's draws lie together in memory.
            first = None if offset is None else start[:, None]
            total = linear_predictor([Block(coefficients)], [columns[parameter]], first).T
        for term in self._terms[parameter]:
            total = term.add_rest(total, rows)
        return np.broadcast_to(total, (self.draws, len(start)))
