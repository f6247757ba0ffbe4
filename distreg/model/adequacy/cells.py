"""What a fit leaves over, added up in small cells of each smooth's variables.

A row's residual is its score: the derivative of its log likelihood in the smooth's predictor. That
has a mean of zero in every family and parameter. Sums over cells do not depend on the order of the
rows or on their partitions, and count a weight as so many repeats.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.bases import Smooth
from distreg.bases.deviations import one_curve
from distreg.bases.functions import Deviations
from distreg.bases.knots import distinct, representatives
from distreg.bases.warps import Warp
from distreg.data.points import Points
from distreg.design import RESIDUAL, Design
from distreg.design.resizing import smooths_of
from distreg.draws.predictions import Predictions
from distreg.model.adequacy.one_step import OneStepKernel
from distreg.model.nonlinear.kernel import Expressions, row_kernel
from distreg.model.observed import Observed
from distreg.model.uncertain.kernel import kernel_for
from distreg.terms import Rows
from distreg.terms.smooth.block import Place, arguments_of, smooth_block
from distreg.terms.variables import Variable

# Cells along each variable, by the number of variables: several for each function to be tested.
CELLS = {1: 1024, 2: 56, 3: 14, 4: 8}
# Cells of all levels of a factor together: several for each of the most columns that are tested.
LEVEL_CELLS = 4096
# Cells along one variable, for serial correlation. Their sums travel between Dask workers.
LINE_CELLS = 4096
# Rows are taken to be no repeats if their distinct values are this share of their number.
UNTIED = 0.98
# The step that differentiates a score, in its parameter's units. It is wide, to span a kink.
STEP = 0.05
# Phases that differ by less than this are the same but for rounding.
PHASE_RESOLUTION = 1e-9


class Cells(NamedTuple):
    """Weighted sums over the rows of each cell that has any, in lexical order.

    Attributes
    ----------
    rows : array
        The number of rows.
    size, score, square, information : array
        The sums of 1, the score, its square and minus its derivative. With a numeric ``by`` the
        score is multiplied by it, and the others by its square.
    centres : array of shape (cells, variables)
        The mean of the standardised variables.
    """

    rows: Array
    size: Array
    score: Array
    square: Array
    information: Array
    centres: Array

    @classmethod
    def of(cls, sums: Array) -> "Cells":
        """Take the result of `_Grid.sums`."""
        rows, size, score, square, information, *moments = sums[:, sums[1] > 0]
        return cls(rows, size, score, square, information, np.transpose(moments / size))


class Residuals(NamedTuple):
    """The residuals of one smooth.

    Attributes
    ----------
    grid : Cells
        Of all its variables at once, with a cycle folded.
    lines : list of Cells
        Along each variable, with a cell for each value, up to `LINE_CELLS`.
    values : list of arrays
        The distinct standardised values of each variable, or the phases of a cycle.
    merged : list of bool
        Whether each line's cells hold several rows, which are not repeats of one another.
    """

    grid: Cells
    lines: list[Cells]
    values: list[Array]
    merged: list[bool]


def curve_of(smooth: Smooth) -> Smooth:
    """Return the smooth whose size `k` is: itself, or one curve of a factor's deviations."""
    return one_curve(smooth) if isinstance(smooth.functions, Deviations) else smooth


def warp_of(smooth: Smooth, axis: int) -> Warp:
    """Return the scale on which the knots of a variable are spread."""
    return Warp() if smooth.warps is None else Warp(*smooth.warps[axis])


def is_cyclic(smooth: Smooth) -> Any:
    """Mark the variables that are cycles."""
    return np.isinf(smooth.limits[:, 0])


def _phases(u: Array) -> Array:
    return (u + PHASE_RESOLUTION) % 1


class _Grid:
    """Assigns each row to the nearest of some values, along each variable."""

    def __init__(self, values: Sequence[Array]) -> None:
        self.values = values
        self.edges = [(own[1:] + own[:-1]) / 2 for own in values]
        self.shape = [len(own) for own in values]

    def sums(self, u: Array, terms: Sequence[Array]) -> Array:
        """Add up the `terms` of `Cells`, and the moments of `u`, in every cell."""
        places = [edges.searchsorted(x) for edges, x in zip(self.edges, u.T, strict=True)]
        cells, count = np.ravel_multi_index(places, self.shape), math.prod(self.shape)
        return np.array([np.bincount(cells, x, count) for x in (*terms, *(terms[1] * u.T))])


class _Layout:
    """The cells of one smooth."""

    def __init__(self, smooth: Smooth, points: Points) -> None:
        self.smooth, self.lines, self.values = smooth, [], []
        self.merged: list[bool] = []
        most, coarse = CELLS[len(smooth.origin)], []
        for axis, cyclic in enumerate(is_cyclic(smooth)):
            tally = points.mapped(itemgetter((slice(None), axis))).tally()
            self.merged.append(tally.count > max(LINE_CELLS, UNTIED * points.count))
            x = tally.thinned().x[:, 0]
            values = distinct((x - smooth.origin[axis]) / smooth.unit[axis])
            self.lines.append(_Grid([representatives(values[:, None], LINE_CELLS)[:, 0]]))
            if cyclic:
                values = distinct(_phases(values), PHASE_RESOLUTION)
            self.values.append(values)
            coarse.append(np.unique(warp_of(smooth, axis).knots(values, min(most, len(values)))))
        self.grid = _Grid(coarse)

    def sums(self, x: Array, terms: Sequence[Array]) -> list[Array]:
        """Return the sums of the grid, then those of each line."""
        u = self.smooth.standardise(x)
        lines = [line.sums(u[:, [axis]], terms) for axis, line in enumerate(self.lines)]
        cyclic = is_cyclic(self.smooth)
        u[:, cyclic] = _phases(u[:, cyclic])
        return [self.grid.sums(u, terms), *lines]


class _LevelsLayout(_Layout):
    """The cells of a factor's deviations: those of one curve, for each level.

    The grid has the level as its first variable, so that neighbouring cells share a level. The one
    line has the levels end to end.
    """

    def __init__(self, smooth: Smooth, points: Points) -> None:
        super().__init__(one_curve(smooth), points.mapped(itemgetter((slice(None), [0]))))
        levels, (values,) = np.arange(smooth.curves + 1.0), self.values
        count = min(CELLS[1], LEVEL_CELLS // len(levels), len(values))
        self.grid = _Grid([levels, np.unique(warp_of(smooth, 0).knots(values, count))])
        along = representatives(self.lines[0].values[0][:, None], LINE_CELLS // len(levels))[:, 0]
        self._spacing = 2 * np.ptp(along)  # so that no row is nearest to another level's cell
        self.lines = [_Grid([(self._spacing * levels[:, None] + along).ravel()])]

    def sums(self, x: Array, terms: Sequence[Array]) -> list[Array]:
        """Return the sums of the grid, then those of the line."""
        u, level = self.smooth.standardise(x[:, :1]), x[:, 1:]
        line = self.lines[0].sums(u + self._spacing * level, terms)
        folded = _phases(u) if is_cyclic(self.smooth)[0] else u
        return [self.grid.sums(np.hstack([level, folded]), terms), line]


def _layout(smooth: Smooth, points: Points) -> _Layout:
    return (_LevelsLayout if isinstance(smooth.functions, Deviations) else _Layout)(smooth, points)


class _Scorer(NamedTuple):
    """Adds up the residuals of one partition."""

    design: Design
    expressions: Expressions
    variables: Sequence[Variable]
    estimates: Mapping[str, Array]
    units: Sequence[float]
    layouts: Mapping[Place, _Layout]

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows) -> list[Array]:
        predictions = Predictions(self.design, self.variables, self.estimates, rows, seed=0)
        every, family = slice(None), self.expressions.wiring.family
        whole = family.coupled or self.design.residual
        chunks = [(every, predictions.at(every))] if whole else predictions.chunks()
        total: list[Array] = []
        for some, eta in chunks:
            sums = list(self._sums(rows, some, list(eta.values())))
            total = _add(total, sums) if total else sums
        return total

    def _sums(self, rows: Rows, some: slice, eta: list[Array]) -> Iterator[Array]:
        assert rows.response is not None
        response = rows.response.take(some)
        kernel = kernel_for(self.expressions, response, rows.inputs_at(some))
        if term := self.design.residual:
            normal = row_kernel(
                self.expressions, response, rows.inputs_at(some), normal_scores=True
            )
            u = self.estimates[term.coefficients(RESIDUAL).name]
            kernel = OneStepKernel(kernel, normal, term.correlation, u, response, eta)
        weights = np.ones(len(response.y)) if response.weights is None else response.weights
        derivatives = {
            name: self._derivatives(kernel, eta, [*self.design.predictors].index(name))
            for name in {parameter for parameter, _ in self.layouts}
        }
        for place, layout in self.layouts.items():
            block = smooth_block(rows, place).part(some)
            used = slice(None) if block.by is None else np.flatnonzero(block.by)
            by = 1.0 if block.by is None else block.by[used].astype(float)
            score, information = (x[used] for x in derivatives[place[0]])
            w = weights[used]
            size = w * by**2
            terms = w, size, w * by * score, size * score**2, size * information
            yield from layout.sums(block.x[used], terms)

    def _derivatives(self, kernel: Any, eta: list[Array], k: int) -> tuple[Array, Array]:
        """Return each row's score in parameter `k`, and its observed information."""
        step = STEP * self.units[k]
        below, score, above = (
            kernel.gradient([*eta[:k], eta[k] + shift, *eta[k + 1 :]], (k,))[1][0][0]
            for shift in (-step, 0.0, step)
        )
        score = np.where(np.isfinite(score), score, 0.0)
        information = (below - above) / (2 * step)
        # A step can leave the support; the squared score has the same expectation.
        return score, np.where(np.isfinite(information), information, score**2)


def _add(first: list[Array], second: list[Array]) -> list[Array]:
    return list(map(np.add, first, second))


def residuals_of(
    observed: Observed, variables: Sequence[Variable], estimates: Mapping[str, Array]
) -> dict[Place, Residuals]:
    """Return the residuals of every smooth, from one pass over the rows.

    `estimates` holds one draw of each variable.
    """
    design, rows = observed.design, observed.rows
    smooths = smooths_of(design)
    places = {term: place for place, term in smooths.items()}
    by_term = {term: _layout(term.smooth, arguments_of(rows, at)) for term, at in places.items()}
    layouts = {place: by_term[term] for place, term in smooths.items()}
    scorer = _Scorer(design, observed.expressions, variables, estimates, observed.units, layouts)
    cells = map(Cells.of, rows.reduce(partial(_Scorer.__call__, scorer), _add))
    return {
        place: Residuals(
            next(cells), [next(cells) for _ in layout.lines], layout.values, layout.merged
        )
        for place, layout in layouts.items()
    }
