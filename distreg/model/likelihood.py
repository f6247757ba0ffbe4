"""The log likelihood of the coefficients, summed over chunks of rows.

A family gives each row's log density l(eta) and its scores dl/d eta, where eta holds the linear
predictors. The gradient in a parameter's coefficients is X' times its scores. Second derivatives
come from differencing the scores, so no family has to write them.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices
from distreg.families import Latent
from distreg.linalg.symmetric import Symmetric
from distreg.model.chunks import Chunk, RowFacts
from distreg.model.information import Assembly
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.parts import Part
from distreg.model.system import System
from distreg.terms import Rows

type Curvatures = dict[tuple[int, int], Array]

# A chunk's predictors and scores then stay in the processor's cache.
CHUNK_ROWS = 8192
# A group with no row near the corner of a density has a slope and no curvature, which promises
# endless gain from a larger sd. So this share of the curvature is the expected one, score².
_EXPECTED_SHARE = 0.25
# Scores are differenced over a step in this range, in the parameter's units. A shorter one drowns
# in rounding, and over a longer one the curvature changes.
_SHORTEST_STEP, _LONGEST_STEP = 1e-9, 0.05
# Where rows are coupled, the whole gradient is differenced: over this share of each coefficient's
# conditional sd, and at about this many points, since each takes two passes for each coefficient.
_COUPLED_STEP, _COUPLED_POINTS = 0.1, 8


class Likelihood:
    """The log likelihood as a function of the coefficients of the internal columns.

    `rows` may be one partition of the model's `nobs`. If `some` of them are given, by position, it
    has only those. `first` is the place of its first predictor among the model's, which may also
    have those of other responses.

    Attributes
    ----------
    response : Response
    inputs : dict
        As in `Rows`.
    order : array of int, or None
        The rows, as the chunks hold them, if that is not as they came.
    passes : int
        How often it has been evaluated: a measure of work that does not depend on the clock.
    """

    def __init__(
        self,
        expressions: Expressions,
        parts: Sequence[Part],
        units: Sequence[float],
        nobs: int,
        rows: Rows,
        some: Indices | None = None,
        first: int = 0,
    ) -> None:
        assert rows.response is not None
        self._own = range(first, first + len(expressions.wiring.predictors))
        self.response, self._nobs, self.passes = rows.response, nobs, 0
        wiring, family = expressions.wiring, expressions.wiring.family
        self._family, self._units, self.inputs = family, units, rows.inputs
        self._nonlinear, self._plain = bool(wiring.nonlinear.trees), wiring.plain
        self._assemblies: dict[tuple[int, ...], Assembly] = {}
        # By parameter with a corner in its density, the number of its group effects, if it has any.
        effects = {
            wiring.predictors.index(name): sum(
                p.prior.size for p in parts if p.levels and p.parameter == name
            )
            for name in wiring.sources(*family.distribution.kinked)
        }
        self._kinked = {k: count for k, count in effects.items() if count}
        self.order: Indices | None = None
        if some is not None:
            self.chunks = [Chunk(expressions, parts, rows, some)]
            self.response = self.chunks[0].response
            return
        count = 1 if family.coupled else -(-rows.n // CHUNK_ROWS)
        pieces: list[Any] = [
            slice(*at) for at in itertools.pairwise(np.linspace(0, rows.n, count + 1, dtype=int))
        ]
        widest = max(parts, key=lambda part: part.levels)
        if count > 1 and widest.levels:
            # Rows of one group together touch few coefficients, and in order.
            own = [part for part in parts if part.parameter == widest.parameter]
            codes, _ = rows.block(widest.parameter, own.index(widest)).members()[0]
            self.order = np.argsort(codes, kind="stable")
            pieces = [self.order[piece] for piece in pieces]
        blocks = (block for own in rows.blocks.values() for block in own if block)
        cells = nobs * sum(block.unevaluated_width for block in blocks)
        self.chunks = [Chunk(expressions, parts, rows, piece, cells) for piece in pieces]
        if not (family.coupled or wiring.uncertain):
            for chunk in self.chunks:
                chunk.merge_repeats(expressions, parts, rows)

    def own(self, parameters: tuple[int, ...]) -> tuple[int, ...]:
        """Turn places among the model's predictors into those among its own, if it has them."""
        return tuple(k - self._own.start for k in parameters if k in self._own)

    def involves(self, parameters: tuple[int, ...]) -> bool:
        """Say whether it depends on any of some of the model's predictors."""
        return bool(self.own(parameters))

    def restricted(self, kept: Array) -> "Likelihood":
        """Return the likelihood of the rows that are marked, in the order of the chunks."""
        result, ends = copy.copy(self), np.cumsum([chunk.size for chunk in self.chunks])
        result.chunks = list(map(Chunk.reweighted, self.chunks, np.split(1.0 * kept, ends)))
        return result

    def row_facts(self, c: Array, k: int) -> RowFacts:
        """Describe each row at one set of coefficients, for parameter `k`."""
        facts = [chunk.facts(c, k) for chunk in self.chunks]
        return RowFacts(*map(np.concatenate, zip(*facts, strict=True)))

    def dense_columns(self, k: int) -> Array | None:
        """Return a predictor's columns, if `by_row` serves it and they are one dense matrix."""
        chunk, *others = self.chunks
        return None if others or not self._plain else chunk.dense_columns(k)

    def by_row(self, c: Array, k: int) -> tuple[Array, Array]:
        """Return each row's score in a predictor, and its rough curvature: (len(c), rows)."""
        (chunk,) = self.chunks
        eta = chunk.predictors(c)
        scores = chunk.scores(eta, (k,))
        return scores[0], self.row_curvatures(chunk, eta, scores, (k,), True)[k, k]

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """Return the log likelihood of each row of `c`, and its gradient for parameters `wrt`.

        If the gradient only is wanted, the log likelihood that comes with it means nothing.
        """
        self.passes += 1
        total, gradient, wrt = np.zeros(len(c)), np.zeros(c.shape), self.own(wrt)
        for chunk in (whole.merged or whole for whole in self.chunks):
            for batch in chunk.batches(len(c)):
                eta = chunk.predictors(c[batch])
                if gradient_only:
                    scores = chunk.scores(eta, wrt)
                else:
                    value, scores = chunk.evaluate(eta, wrt)
                    total[batch] += value
                for k, score in zip(wrt, scores, strict=True):
                    chunk.columns[k].add_gradient(score, gradient[batch])
        return total, gradient

    def crossings(self, parameters: tuple[int, ...]) -> Indices:
        """Return the distinct pairs of group effects that share a row, as two rows of places."""
        # Each pair of places is packed into one integer, for a fast `unique`.
        own = self.own(parameters)
        products = (each for chunk in self.chunks for each in chunk.group_products(own))
        keys = [
            np.zeros(0, np.int64),
            *((at << 32) + to for *_, at, to in products if at is not to),
        ]
        return np.array(np.divmod(np.unique(np.concatenate(keys)), 2**32))

    def occupancy(self, c: Array) -> Array:
        """Return the expected number of rows in each component, on average over the rows of `c`."""
        assert isinstance(self._family, Latent)
        total = np.zeros(len(self._family.components))
        for chunk in self.chunks:
            shares = self._family.memberships(chunk.parameters(c), chunk.response).mean(axis=0)
            weights = chunk.response.weights
            total += shares.sum(axis=0) if weights is None else weights @ shares
        return total

    def expand(
        self, system: System, c: Array, average: bool, rough: bool
    ) -> tuple[Array, Callable[[float], Symmetric]]:
        """Return the gradient at each row of `c`, and the information as an `Expansion` has it."""
        wrt, gradient = self.own(system.parameters), np.zeros(c.shape)
        rows = self._curvatures(c, wrt, average, rough, gradient)
        c = c.copy() if self._nonlinear else c  # It is read again later, and chains move in place.
        if system.parameters not in self._assemblies:
            self._assemblies[system.parameters] = Assembly(system, self.chunks, wrt)
        assemble = self._assemblies[system.parameters]

        @functools.cache
        def safe() -> list[Curvatures]:
            return self._curvatures(c, wrt, average, True, np.zeros(c.shape))

        def blended(caution: float) -> list[Curvatures]:
            """Move towards Gauss-Newton. To drop the coupling would ruin an expression's fit."""
            if not caution:
                return rows
            return [
                {
                    pair: (1 - caution) * x + caution * other.get(pair, 0.0)
                    for pair, x in own.items()
                }
                for own, other in zip(rows, safe(), strict=True)
            ]

        def information(caution: float) -> Symmetric:
            if self._nonlinear:
                matrix = assemble(rows if rough else blended(caution), 0.0)
            else:
                matrix = assemble(rows, caution)
            slopes = system.size > len(wrt) and not system.sparse_size
            if self._family.coupled and slopes and average and not caution:
                precisions = np.abs(np.diag(matrix.dense[0])) + min(self._units) ** -2
                points = c[:: max(len(c) // _COUPLED_POINTS, 1)]
                matrix.dense[0] = self._differenced(
                    points, wrt, _COUPLED_STEP / np.sqrt(precisions)
                )
            return matrix

        return gradient, information

    def _curvatures(
        self, c: Array, wrt: tuple[int, ...], average: bool, rough: bool, gradient: Array
    ) -> list[Curvatures]:
        """Return each chunk's row curvatures at the rows of `c`, or their average over those.

        The gradient comes free, and is added to `gradient`.
        """
        result = []
        for chunk in self.chunks:
            total: Curvatures = {}
            for batch in chunk.batches(len(c)) if average else [slice(None)]:
                eta = chunk.predictors(c[batch])
                scores = chunk.scores(eta, wrt)
                for k, score in zip(wrt, scores, strict=True):
                    chunk.columns[k].add_gradient(score, gradient[batch])
                for pair, each in self.row_curvatures(chunk, eta, scores, wrt, rough).items():
                    share = each.sum(axis=0, keepdims=True) / len(c) if average else each
                    total[pair] = total.get(pair, 0.0) + share
            result.append(total)
        return result

    def row_curvatures(
        self, chunk: Chunk, eta: list[Array], scores: list[Array], wrt: tuple[int, ...], rough: bool
    ) -> Curvatures:
        """Return minus the second derivatives of each row, in its own predictors `wrt`."""
        if rough and self._nonlinear:
            curvatures = chunk.gauss_newton(eta, wrt)
        else:
            curvatures = chunk.curvature(eta, scores, wrt, self.steps(chunk, wrt, scores), rough)
        for k in self._kinked.keys() & wrt:
            expected = _per_copy(chunk, scores[wrt.index(k)]) ** 2
            curvatures[k, k] += _EXPECTED_SHARE * (expected - curvatures[k, k])
        return curvatures

    def steps(self, chunk: Chunk, wrt: tuple[int, ...], scores: list[Array]) -> list[Array]:
        """Return the step over which to difference in each predictor."""
        return [self._step(chunk, k, score) for k, score in zip(wrt, scores, strict=True)]

    def _differenced(self, c: Array, wrt: tuple[int, ...], steps: Array) -> Array:
        """Return minus the Hessian in all coefficients, on average over the rows of `c`.

        Where rows are coupled, row curvatures give that exactly for intercepts only.
        """
        total = np.zeros((len(steps), len(steps)))
        for point in c:
            below, above = (
                self.evaluate(point + side * np.diag(steps), wrt)[1] for side in (-1, 1)
            )
            total += (below - above) / (2 * steps[:, None])
        return (total + total.T) / (2 * len(c))

    def _step(self, chunk: Chunk, k: int, score: Array) -> Array:
        """Return about one standard error of an intercept.

        That is small enough to be exact for a smooth density, yet wide enough to find the
        curvature of one with a kink, as in quantile regression. There each group must find its
        own curvature, so the step is the standard error of a group's effect.
        """
        unweighted = _per_copy(chunk, score)
        information = np.vecdot(unweighted, unweighted)[:, None] * (self._nobs / chunk.size)
        if k in self._kinked:
            return (information / min(self._kinked[k], self._nobs)) ** -0.5
        return np.clip(
            information**-0.5, _SHORTEST_STEP * self._units[k], _LONGEST_STEP * self._units[k]
        )


def _per_copy(chunk: Chunk, score: Array) -> Array:
    """Scale weighted scores so that their squares are weighted once."""
    weights = chunk.response.weights
    return score if weights is None else score / np.sqrt(np.where(weights, weights, 1))
