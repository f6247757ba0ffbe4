"""A chunk of rows: its columns, its linear predictors and its derivatives."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from distreg.design import Block, Rows
from distreg.families import Family
from distreg.model.draws import Array
from distreg.model.parts import Part
from distreg.model.predictions import Positions, take
from distreg.model.predictor import linear_predictor
from distreg.priors.linear import LinearPrior

# The kernels' temporary arrays should stay in the processor's cache.
BATCH_ELEMENTS = 16384


def incidence(block: Block, levels: int) -> sparse.csr_array:
    """Return the columns of a group term, level by level, as a sparse matrix."""
    n, q = block.values.shape
    columns = np.asarray(block.codes)[:, None] * q + np.arange(q)
    entries = block.values.ravel(), columns.ravel(), q * np.arange(n + 1)
    return sparse.csr_array(entries, shape=(n, levels * q))


class Columns:
    """The internal columns of one parameter on one chunk of rows.

    Attributes
    ----------
    dense : array
        All dense columns side by side; one row only for a constant parameter.
    place : slice
        Where their coefficients are.
    groups : list of (Block, slice)
        Each group term, and where its coefficients are.
    touched, transposed
        The group coefficients that these rows involve, and the sparse transpose of their columns.
    """

    def __init__(self, parameter: str, parts: Sequence[Part], data: Rows, rows: Any) -> None:
        parts = [part for part in parts if part.parameter == parameter]
        blocks: Sequence[Any] = data.blocks[parameter]
        linear = parts[0].prior
        assert isinstance(linear, LinearPrior)
        fixed, offset = linear.offset(blocks[0].values[rows]), data.offsets[parameter]
        self.offset = fixed if offset is None else fixed + offset[rows]
        dense, self.groups, matrices, touched = [], [], [], []
        for part, whole in zip(parts, blocks, strict=True):
            block = take(whole, rows)
            block = Block(part.prior.columns(block.values), block.codes)
            if part.levels:
                self.groups.append((block, part.coefficients))
                matrix = incidence(block, part.levels)
                used, local = np.unique(matrix.indices, return_inverse=True)
                matrices.append(sparse.csr_array((matrix.data, local, matrix.indptr)))
                touched.append(part.coefficients.start + used)
            else:
                dense.append(block.values)
        self.dense = np.asfortranarray(np.hstack(dense))
        start = parts[0].coefficients.start
        self.place = slice(start, start + self.dense.shape[1])
        if self.groups:
            self.transposed = sparse.hstack(matrices).T.tocsr()
            self.touched = np.concatenate(touched)
        elif np.isscalar(self.offset) and (self.dense == self.dense[0]).all():
            self.dense = self.dense[:1]
        self._blocks = [Block(self.dense), *(block for block, _ in self.groups)]

    @functools.cached_property
    def gram(self) -> Array:
        """The dense columns' inner products, which serve wherever all rows weigh the same."""
        return self.dense.T @ self.dense

    def predictor(self, c: Any) -> Any:
        """Return the linear predictor at coefficients `c` (array or variable)."""
        coefficients = [c[..., self.place]]
        for block, place in self.groups:
            shape = *c.shape[:-1], -1, block.values.shape[1]
            coefficients.append(c[..., place].reshape(shape))
        return linear_predictor(self._blocks, coefficients, self.offset)

    def effects(self) -> list[tuple[Array, Any]]:
        """List each column of each group term: its values, and each row's coefficient."""
        return [
            (column, place.start + np.asarray(block.codes) * block.values.shape[1] + j)
            for block, place in self.groups
            for j, column in enumerate(block.values.T)
        ]

    def add_gradient(self, score: Array, gradient: Array) -> None:
        """Add to `gradient` what a derivative in the linear predictor implies."""
        if len(self.dense) == 1:
            score = score.sum(axis=1, keepdims=True)
        gradient[:, self.place] += score @ self.dense
        if self.groups:
            gradient[:, self.touched] += (self.transposed @ score.T).T


class Chunk:
    """Some rows: their response, its kernel, and the columns of each parameter."""

    def __init__(self, family: Family, parts: Sequence[Part], rows: Rows, some: Positions) -> None:
        assert rows.response is not None
        self.response = rows.response.take(some)
        self.size = len(self.response.y)
        self._kernel = family.kernel(self.response)
        self.columns = [Columns(name, parts, rows, some) for name in family.parameters]

    def batches(self, count: int) -> Iterator[slice]:
        """Split `count` sets of coefficients into batches of a good size."""
        step = max(BATCH_ELEMENTS // self.size, 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def predictors(self, c: Array) -> list[Array]:
        """Return every parameter's linear predictor."""
        return [columns.predictor(c) for columns in self.columns]

    def scores(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return the weighted log likelihood, and its derivatives in the predictors `wrt`."""
        density, scores = self._kernel.gradient(eta, wrt)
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
            _, above = self.scores([*eta[:k], eta[k] + step, *eta[k + 1 :]], wanted)
            below = (
                [own[k]] if rough else self.scores([*eta[:k], eta[k] - step, *eta[k + 1 :]], wrt)[1]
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
