"""A chunk of rows: its columns, its linear predictors and its derivatives."""

import copy
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distreg.arrays import Array, Positions
from distreg.data.kinds import number_kinds
from distreg.families import Response
from distreg.linalg.bands import Band
from distreg.linalg.sparse import add_gathered, add_scattered
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.parts import Part
from distreg.model.uncertain.kernel import kernel_for
from distreg.terms import Block, Rows
from distreg.terms.blocks import linear_predictor

# Repeated rows are merged if that leaves at most this share of them, and spares at least so many.
# A smaller gain would not repay a second set of columns.
_MOST_DISTINCT, _FEWEST_SPARED = 0.7, 100
# The kernels' temporary arrays should stay in the processor's cache.
BATCH_ELEMENTS = 16384


def incidence(block: Block, levels: int) -> sparse.csr_array:
    """Return the columns of a sparse term, level by level, as a sparse matrix."""
    (n, q), members = block.values.shape, block.members()
    columns = np.hstack([codes[:, None] * q + np.arange(q) for codes, _ in members])
    values = np.hstack([values for _, values in members])
    entries = values.ravel(), columns.ravel(), columns.shape[1] * np.arange(n + 1)
    matrix = sparse.csr_array(entries, shape=(n, levels * q))
    matrix.sum_duplicates()  # where a row has a group twice
    return matrix


class Dense(Block):
    """Columns side by side; one row only if they are `constant`."""

    def __init__(self, values: Sequence[Array]) -> None:
        joined = np.hstack(values)
        self.constant = bool((joined == joined[0]).all())
        super().__init__(joined[:1].copy() if self.constant else np.asfortranarray(joined))

    @functools.cached_property
    def gram(self) -> Array:
        """Their inner products, which serve wherever all rows weigh the same."""
        return self.values.T @ self.values

    def pull(self, scores: Array) -> Array:
        """Return each row of `scores` times the columns."""
        return (scores.sum(axis=1, keepdims=True) if self.constant else scores) @ self.values


class Columns:
    """The internal columns of one parameter on one chunk of rows.

    `cells` is as for `Block.as_band`. Without it, no block is held as a band.

    Attributes
    ----------
    runs : list of (Dense or Band, slice)
        The columns of the terms that have no groups, and where their coefficients are.
    groups : list of (Block, slice)
        Likewise for each sparse term.
    touched, transposed
        The group coefficients that these rows involve, and the sparse transpose of their columns.
    """

    def __init__(
        self,
        parameter: str,
        parts: Sequence[Part],
        data: Rows,
        rows: Any,
        cells: int | None = None,
    ) -> None:
        parts = [part for part in parts if part.parameter == parameter]
        blocks = [data.block(parameter, place) for place in range(len(parts))]
        fixed: Any = 0.0
        self.groups: list[tuple[Block, slice]] = []
        others: list[tuple[Any, slice]] = []
        for part, whole in zip(parts, blocks, strict=True):
            if cells is not None and (band := whole.as_band(rows, cells)):
                others.append((band, part.coefficients))
                continue
            block = whole.take(rows)
            fixed = fixed + part.prior.offset(block.values)
            values = part.prior.columns(block.values)
            if part.levels:
                self.groups.append((block.changed(values=values), part.coefficients))
            else:
                others.append((values, part.coefficients))
        # A term with no columns need not lie beside the others, if those share a prior.
        others = [(x, place) for x, place in others if place.stop > place.start] or others
        offset = data.offsets[parameter]
        self.offset = fixed if offset is None else fixed + offset[rows]
        self.runs: list[tuple[Any, slice]] = []
        for bands, run in itertools.groupby(others, lambda other: isinstance(other[0], Band)):
            each, places = zip(*run, strict=True)
            joined = slice(places[0].start, places[-1].stop)
            self.runs += zip(each, places, strict=True) if bands else [(Dense(each), joined)]
        if self.groups:
            self._transpose([part.levels for part in parts if part.levels])

    def _transpose(self, levels: Sequence[int]) -> None:
        matrices, touched = [], []
        for (block, place), count in zip(self.groups, levels, strict=True):
            matrix = incidence(block, count)
            used, local = np.unique(matrix.indices, return_inverse=True)
            matrices.append(sparse.csr_array((matrix.data, local, matrix.indptr)))
            touched.append(place.start + used)
        self.transposed, self.touched = sparse.hstack(matrices).T.tocsr(), np.concatenate(touched)
        values, places = zip(*self.effects(), strict=True)
        self._entries = np.array(places, np.uint32), np.array(values, float)

    @functools.cached_property
    def _start(self) -> Any:
        """The offset as `linear_predictor` takes it: None if it is zero, and may be left out."""
        absent = np.ndim(self.offset) == 0 and self.offset == 0
        return None if absent and isinstance(self.runs[0][0], Dense) else self.offset

    def predictor(self, c: Any) -> Any:
        """Return the linear predictor at each row of coefficients `c`, or at a PyTensor vector."""
        coefficients = [c[..., place] for _, place in self.runs]
        if self.groups and isinstance(c, np.ndarray):
            eta = linear_predictor([block for block, _ in self.runs], coefficients, self._start)
            if eta.shape != (shape := (len(c), self.transposed.shape[1])):
                eta = np.full(shape, eta)
            add_gathered(*self._entries, np.ascontiguousarray(c), eta)
            return eta
        for block, place in self.groups:
            by_level = *c.shape[:-1], -1, block.values.shape[1]
            coefficients.append(c[..., place].reshape(by_level))
        blocks = [block for block, _ in self.runs + self.groups]
        return linear_predictor(blocks, coefficients, self._start)

    def effects(self) -> list[tuple[Array, Any]]:
        """List each column of each group term: its values, and each row's coefficient."""
        return [
            (column, place.start + codes * values.shape[1] + j)
            for block, place in self.groups
            for codes, values in block.members()
            for j, column in enumerate(values.T)
        ]

    def by_row(self) -> Iterator[Array]:
        """Yield vectors that have an entry for each row, and together decide its predictor."""
        if np.ndim(self.offset):
            yield self.offset
        for entries in self._entries if self.groups else ():
            yield from entries
        for run, _ in self.runs:
            if isinstance(run, Band):  # It is too wide to compare, so every row counts as distinct.
                yield np.arange(run.shape[0], dtype=float)
            elif not run.constant:
                yield from run.values.T

    def add_gradient(self, score: Array, gradient: Array) -> None:
        """Add to `gradient` what a derivative in the linear predictor implies."""
        for run, place in self.runs:
            gradient[:, place] += run.pull(score)
        if self.groups:
            add_scattered(*self._entries, np.ascontiguousarray(score), gradient)


class RowFacts(NamedTuple):
    """Each row's log density, and one parameter's predictor, score and dense columns there."""

    log_density: Array
    predictor: Array
    score: Array
    columns: Array


class Chunk:
    """Some rows: their response, its kernel, and the columns of each linear predictor.

    Attributes
    ----------
    merged : Chunk or None
        If many rows repeat, as counts do under factors: one row of each kind, weighted by all its
        copies. It has the same log likelihood.
    """

    merged: "Chunk | None" = None

    def __init__(
        self,
        expressions: Expressions,
        parts: Sequence[Part],
        rows: Rows,
        some: Positions,
        cells: int | None = None,
    ) -> None:
        assert rows.response is not None
        self.rows, self.response = some, rows.response.take(some)
        self.size = len(self.response.y)
        self._plain, names = expressions.wiring.plain, expressions.wiring.predictors
        self.family = expressions.wiring.family
        self._kernel_of = functools.partial(kernel_for, expressions, inputs=rows.inputs_at(some))
        self.kernel = self._kernel_of(self.response)
        self.columns = [Columns(name, parts, rows, some, cells) for name in names]

    def merge_repeats(self, expressions: Expressions, parts: Sequence[Part], rows: Rows) -> None:
        """Make the `merged` chunk, if it is worth having. The rows must be independent."""
        most = min(_MOST_DISTINCT * self.size, self.size - _FEWEST_SPARED)
        known = vars(replace(self.response, weights=None)) | rows.inputs_at(self.rows)
        vectors = itertools.chain(
            (x for array in known.values() if array is not None for x in np.atleast_2d(array.T)),
            *(columns.by_row() for columns in self.columns),
        )
        if most > 0 and (kinds := number_kinds(vectors, self.size, most)) is not None:
            _, firsts = np.unique(kinds, return_index=True)
            own = np.arange(*self.rows.indices(rows.n)) if type(self.rows) is slice else self.rows
            self.merged = Chunk(expressions, parts, rows, own[firsts])
            weights = np.bincount(kinds, self.response.weights).astype(float)
            self.merged.response = replace(self.merged.response, weights=weights)

    def _copy(self) -> "Chunk":
        """Return a copy that is about to be changed, and so has nothing `merged`."""
        chunk = copy.copy(self)
        chunk.merged = None
        return chunk

    def reweighted(self, factors: Array) -> "Chunk":
        """Return the same rows, with their weights multiplied."""
        chunk, weights = self._copy(), self.response.weights
        chunk.response = replace(
            self.response, weights=factors if weights is None else factors * weights
        )
        return chunk

    def with_response(self, response: Response) -> "Chunk":
        """Return the same rows, with other values."""
        chunk = self._copy()
        chunk.response, chunk.kernel = response, self._kernel_of(response)
        return chunk

    def of_normal_scores(self) -> "Chunk":
        """Return the same rows, with their normal scores in the place of their log densities."""
        chunk = self._copy()
        chunk.kernel = self._kernel_of(self.response, normal_scores=True)
        return chunk

    def facts(self, c: Array, k: int) -> RowFacts:
        """Describe the rows at one set of coefficients, for parameter `k`."""
        eta = self.predictors(c)
        density, (score,) = self.kernel.gradient(eta, (k,))
        columns = self.dense_columns(k)
        return RowFacts(density[0], np.broadcast_to(eta[k], score.shape)[0], score[0], columns)

    def dense_columns(self, k: int) -> Array:
        """Return the columns of a parameter's terms that have no groups, side by side."""
        runs = [run.values for run, _ in self.columns[k].runs]
        return np.hstack([np.broadcast_to(x, (self.size, x.shape[1])) for x in runs])

    def batches(self, count: int) -> Iterator[slice]:
        """Split `count` sets of coefficients into batches of a good size."""
        step = max(BATCH_ELEMENTS // self.size, 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def predictors(self, c: Array) -> list[Array]:
        """Return every linear predictor."""
        return [columns.predictor(c) for columns in self.columns]

    def parameters(self, c: Array) -> list[Array]:
        """Return each of the family's parameters, on its link scale."""
        eta = self.predictors(c)
        return eta if self._plain else self.kernel.parameters(eta)[0]

    def gauss_newton(
        self, eta: Sequence[Array], wrt: tuple[int, ...]
    ) -> dict[tuple[int, int], Array]:
        """Return the weighted curvature of `ComposedKernel.scoring`."""
        curvature, weights = self.kernel.scoring(eta, wrt)[2], self.response.weights
        return curvature if weights is None else {k: x * weights for k, x in curvature.items()}

    def scores(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> list[Array]:
        """Return the derivatives of the weighted log likelihood in the predictors `wrt`."""
        scores, weights = self.kernel.scores(eta, wrt), self.response.weights
        return scores if weights is None else [score * weights for score in scores]

    def evaluate(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return the weighted log likelihood, and its `scores`."""
        density, scores = self.kernel.gradient(eta, wrt)
        weights = self.response.weights
        if weights is None:
            return density.sum(axis=1), scores
        return density @ weights, [score * weights for score in scores]

    def group_products(self, parameters: Sequence[int]) -> Iterator[tuple[Any, Array, Any, Any]]:
        """Yield every two group columns: their parameters, product, and rows' coefficients."""
        effects = [(k, *effect) for k in parameters for effect in self.columns[k].effects()]
        for (j, x, at), (k, y, to) in itertools.combinations_with_replacement(effects, 2):
            yield (j, k), x * y, at, to

    def curvature(
        self,
        eta: list[Array],
        scores: list[Array],
        wrt: tuple[int, ...],
        steps: Sequence[Array],
        rough: bool,
    ) -> dict[tuple[int, int], Array]:
        """Return minus the second derivatives of each row, by differencing the scores.

        Rough ones are one-sided, and leave out the pairs of different parameters.
        """
        slopes, own = {}, dict(zip(wrt, scores, strict=True))
        for k, step in zip(wrt, steps, strict=True):
            wanted = (k,) if rough else wrt
            above = self.scores([*eta[:k], eta[k] + step, *eta[k + 1 :]], wanted)
            below = (
                [own[k]] if rough else self.scores([*eta[:k], eta[k] - step, *eta[k + 1 :]], wrt)
            )
            for j, low, high in zip(wanted, below, above, strict=True):
                slopes[j, k] = (low - high) / (step if rough else 2 * step)
        curvature = {}
        for j, k in (pair for pair in slopes if pair[0] <= pair[1]):
            both = slopes[j, k] if j == k else (slopes[j, k] + slopes[k, j]) / 2
            finite = np.isfinite(both)
            # A step can leave the support; the product of the scores has the same expectation.
            curvature[j, k] = both if finite.all() else np.where(finite, both, own[j] * own[k])
        return curvature
