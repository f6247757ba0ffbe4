"""The likelihood of a cumulative model, at a cost for each row that is free of the categories.

A row's probability involves only the thresholds on either side of its category. So it is that of a
model of three categories, the row's *window*, whose parameters are

    the lower threshold    t_j = t_0 + exp(g_1) + ... + exp(g_j),    and the next log gap g_(j+1).

The rows are differentiated in those two, and their derivatives are added up by window. The chain
rule then leads to the *marks*, t_0 and all the log gaps, with no further pass over the rows.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Array, Indices
from distreg.families import Family
from distreg.linalg.symmetric import Symmetric
from distreg.model.chunks import Chunk
from distreg.model.information import Assembly, Pair, blend
from distreg.model.likelihood import Likelihood
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.parts import Part
from distreg.model.squares import SquaresLikelihood
from distreg.model.system import System
from distreg.model.uncertain.likelihood import IntegratedLikelihood
from distreg.terms import Rows

# With fewer categories, it is quicker to give every row every threshold.
_FEWEST_CATEGORIES = 6
# The places of a window's own two parameters among all of its parameters, after mu.
_OWN = 1, 2


class _WindowColumns:
    """Stands for the `Columns` of a parameter that has a coefficient for each window.

    `indicators` has a row for each window, and a column for each row of data.
    """

    def __init__(self, windows: Indices, indicators: sparse.csr_array, start: int) -> None:
        self._places, self._indicators = start + windows, indicators
        self._place = slice(start, start + indicators.shape[0])

    def predictor(self, c: Array) -> Array:
        return c.take(self._places, axis=1)

    def add_gradient(self, score: Array, gradient: Array) -> None:
        gradient[:, self._place] += (self._indicators @ score.T).T


class _WindowChunk(Chunk):
    """A chunk's rows under the `family` of three categories. The model has `size` coefficients."""

    def __init__(self, chunk: Chunk, family: Family, count: int, size: int) -> None:
        y, self.size = chunk.response.y, chunk.size
        windows = np.clip(y - 1, 0, count - 1).astype(np.intp)
        self.response = replace(chunk.response, y=y - windows)
        self.kernel = family.kernel(self.response)
        entries = np.ones(self.size), (windows, np.arange(self.size))
        self.indicators = sparse.csr_array(entries, shape=(count, self.size))
        own: Any = (_WindowColumns(windows, self.indicators, at) for at in (size, size + count))
        self.columns = [chunk.columns[0], *own, *chunk.columns[count + 2 :]]
        self.merged = chunk.merged and _WindowChunk(chunk.merged, family, count, size)


class WindowLikelihood(Likelihood):
    """The same likelihood as its base class, where the thresholds are the same in all rows.

    It works with *extended* coefficients: c, then each window's threshold, then each one's log gap.
    """

    def __init__(
        self, expressions: Expressions, parts: Sequence[Part], units: Sequence[float], *rows: Any
    ) -> None:
        super().__init__(expressions, parts, units, *rows)
        family = expressions.wiring.family
        window = family.distribution.window()
        assert window is not None
        self._window, self._size = Family(window), sum(part.prior.size for part in parts)
        self._count = count = len(family.levels or ()) - 2
        self._window_units = [*units[:3], *units[count + 2 :]]
        self._recast: dict[Chunk, _WindowChunk] = {}
        # The first threshold and the log gaps are ``c[places] @ basis + offsets``.
        marks = self.chunks[0].columns[1 : count + 2]
        runs = [(k, *run) for k, own in enumerate(marks) for run in own.runs if run[0].values.size]
        self._places = np.array([place.start for _, _, place in runs], np.intp)
        self._offsets = np.array([np.ravel(own.offset)[0] for own in marks])
        self._basis = np.zeros((len(runs), count + 1))
        for row, (k, run, _) in zip(self._basis, runs, strict=True):
            row[k] = run.values.item()

    def _by_window(self) -> Any:
        """Return the likelihood of the extended coefficients."""
        for chunk in self.chunks:
            if chunk not in self._recast:
                self._recast[chunk] = _WindowChunk(chunk, self._window, self._count, self._size)
        inner = copy.copy(self)
        inner.chunks, inner._units = [self._recast[x] for x in self.chunks], self._window_units
        return inner

    def _extended(self, c: Array) -> tuple[Array, Array]:
        """Return the extended coefficients, and the slope of any later threshold in each mark."""
        marks = c[:, self._places] @ self._basis + self._offsets
        slopes = np.exp(marks[:, 1:])
        thresholds = np.hstack([marks[:, :1], slopes[:, :-1]]).cumsum(axis=1)
        return np.hstack([c, thresholds, marks[:, 1:]]), np.hstack([np.ones((len(c), 1)), slopes])

    def _window_parameters(self, wrt: tuple[int, ...]) -> tuple[int, ...]:
        last = self._count + 1
        own = _OWN if any(0 < k <= last for k in wrt) else ()
        return tuple(sorted([*own, *(k and k - last + 2 for k in wrt if not 0 < k <= last)]))

    def _chain_rule(self, extended: Array, slopes: Array) -> tuple[Array, Array]:
        """Turn an extended gradient into one in c. Also return the marks' pull by thresholds."""
        gradient, of_thresholds, of_gaps = np.hsplit(
            extended, [self._size, self._size + self._count]
        )
        later = of_thresholds[:, ::-1].cumsum(axis=1)[:, ::-1]
        none = np.zeros((len(slopes), 1))
        pulls = slopes * np.hstack([later, none])
        gradient[:, self._places] = (pulls + np.hstack([none, of_gaps])) @ self._basis.T
        return np.ascontiguousarray(gradient), pulls

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """As for `Likelihood`."""
        self.passes += 1
        (extended, slopes), own = self._extended(c), self._window_parameters(wrt)
        value, gradient = Likelihood.evaluate(self._by_window(), extended, own, gradient_only)
        return value, self._chain_rule(gradient, slopes)[0]

    def expand(  # noqa: D102
        self, system: System, c: Array, average: bool, rough: bool
    ) -> tuple[Array, Callable[[float], Symmetric]]:
        wrt, inner, (extended, slopes) = system.parameters, self._by_window(), self._extended(c)
        gradient, own = np.zeros(extended.shape), self._window_parameters(wrt)
        rows = inner._curvatures(extended, own, average, rough, gradient)
        gradient, pulls = self._chain_rule(gradient, slopes)
        if wrt not in self._assemblies:
            self._assemblies[wrt] = Assembly(system, self.chunks, wrt)
        # The other parameters' blocks are assembled as usual. A row of zeros stands in for none.
        others = {0: 0, 3: self._count + 2}
        nothing = {(wrt[0], wrt[0]): np.zeros((1 if average else len(c), 1))}
        usual = [
            {(others[j], others[k]): w for (j, k), w in each.items() if {j, k} <= {*others}}
            or nothing
            for each in rows
        ]

        def information(caution: float) -> Symmetric:
            matrix = self._assemblies[wrt](usual, caution)
            if _OWN[0] in own:
                sums = self._sums(system, inner.chunks, rows, caution)
                self._add_thresholds(system, matrix, *sums, slopes, blend(-pulls, caution))
            return matrix

        return gradient, information

    def _sums(
        self,
        system: System,
        chunks: Sequence[Any],
        rows: Sequence[Mapping[Pair, Array]],
        caution: float,
    ) -> tuple[dict[Pair, Array], Array]:
        """Add up the rows' curvatures by window.

        Return those among the window's own parameters, each (points, windows), and those between
        them and the system's coefficients, (2, points, windows, coefficients).
        """
        points = len(rows[0][1, 1])
        among = {pair: np.zeros((points, self._count)) for pair in ((1, 1), (1, 2), (2, 2))}
        across = np.zeros((2, points, self._count, system.size))
        for chunk, curvatures in zip(chunks, rows, strict=True):
            for (j, k), curvature in curvatures.items():
                weights = blend(curvature, caution, j == k)
                if (j, k) in among:
                    among[j, k] += (chunk.indicators @ weights.T).T
                elif (j in _OWN) != (k in _OWN):
                    mark, other = (j, k) if j in _OWN else (k, j)
                    for total, w in zip(across[mark - 1], weights, strict=True):
                        _add_columns(system, total, chunk.indicators * w, chunk.columns[other])
        return among, across

    def _add_thresholds(
        self,
        system: System,
        matrix: Symmetric,
        among: Mapping[Pair, Array],
        across: Array,
        slopes: Array,
        bend: Array,
    ) -> None:
        """Add the thresholds' rows and columns to the information: J'HJ, and the gaps' `bend`.

        If the sums are averages over the points, so is what is added.
        """

        def pooled(x: Array) -> Array:
            return x if len(x) == len(matrix.dense) else x.mean(axis=0, keepdims=True)

        # Before the slopes, a window's threshold is the sum of the marks up to its own.
        sums, gaps = np.tri(self._count, self._count + 1), np.eye(self._count, self._count + 1, 1)
        mean, squares = pooled(slopes), pooled(slopes[:, :, None] * slopes[:, None])
        mixed = mean[:, :, None] * (sums.T * among[1, 2][:, None] @ gaps)
        block = squares * (sums.T * among[1, 1][:, None] @ sums) + mixed + mixed.mT
        block += gaps.T * among[2, 2][:, None] @ gaps
        block += pooled(bend)[:, None] * (gaps.T @ gaps)
        side = mean[:, :, None] * (sums.T @ across[0]) + gaps.T @ across[1]

        inside = np.isin(self._places, system.index)
        basis, at = self._basis[inside], system.local(self._places[inside]) - system.sparse_size
        groups, dense = np.split(basis @ side, [system.sparse_size], axis=2)
        matrix.cross[:, :, at] += groups.mT
        matrix.dense[:, at] += dense
        matrix.dense[:, :, at] += dense.mT
        matrix.dense[:, at[:, None], at] += basis @ block @ basis.T


def _add_columns(system: System, total: Array, weights: Any, columns: Any) -> None:
    """Add sparse `weights`, (windows, rows), times a parameter's columns to `total`."""
    for run, place in columns.runs:
        values = np.broadcast_to(run.values, (weights.shape[1], run.values.shape[1]))
        total[:, system.local(np.r_[place])] += weights @ values
    if columns.groups:
        total[:, system.local(columns.touched)] += (weights @ columns.transposed.T).toarray()


def make_likelihood(
    expressions: Expressions,
    parts: Sequence[Part],
    units: Sequence[float],
    nobs: int,
    rows: Rows,
    *some: Any,
) -> Likelihood:
    """Return a `Likelihood` of these arguments: of a quicker kind, if the model allows one."""
    if expressions.wiring.uncertain:
        return IntegratedLikelihood(expressions, parts, units, nobs, rows, *some)
    family = expressions.wiring.family
    count = len(family.levels or ())
    if count >= _FEWEST_CATEGORIES and expressions.wiring.plain and family.distribution.window():
        marks = family.parameters[1:count]
        varying = any(part.term.columns for part in parts if part.parameter in marks)
        if not varying and all(rows.offsets[name] is None for name in marks):
            return WindowLikelihood(expressions, parts, units, nobs, rows, *some)
    if family.least_squares and expressions.wiring.plain and not some:
        return SquaresLikelihood(expressions, parts, units, nobs, rows)
    return Likelihood(expressions, parts, units, nobs, rows, *some)
