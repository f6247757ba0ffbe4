"""The information matrix of rows that a copula joins.

Write X for the columns, A = dz / d eta, and C for a row's curvature when it stands alone. Then

    H = X'DX + (AX)' R⁻¹ (AX),        D = C - AA' - (z - R⁻¹z) d²z / d eta².

D belongs to single rows, and is assembled as for independent ones. For a gaussian mean it is zero.
R⁻¹ may be dense, so the second term comes from whitening the columns AX, in linear time. The
derivatives in the copula's own u come from differences.

The cautious form keeps the second term, which cannot be negative, and the part of the diagonal of
C - AA' that is positive.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices, Positions
from distreg.copula import Arrangement, Whitening
from distreg.errors import InferenceError
from distreg.formula import limits
from distreg.kernels.compiling import compiled
from distreg.linalg.symmetric import Symmetric
from distreg.model.chunks import Chunk
from distreg.model.information import Assembly
from distreg.model.likelihood import Curvatures, Likelihood
from distreg.model.parts import Part
from distreg.model.system import System

# An average is over as many opposite pairs of points as this many products allow, within a range.
_PRODUCTS, _FEWEST_PAIRS, _MOST_PAIRS = 2e8, 1, 12
# So many numbers of whitened columns are held at a time, unless one point has more.
_BATCH_ELEMENTS = 2**21
# The copula's derivatives are differenced in u over this step.
_STEP = 1e-3


class State(NamedTuple):
    """One margin at some coefficients. The derivatives are in its own predictors `wrt`."""

    wrt: tuple[int, ...]
    eta: list[Array]
    log_likelihood: Array
    scores: list[Array]
    z: Array
    slopes: list[Array]


class Margin(NamedTuple):
    """One response's rows, in one chunk.

    Attributes
    ----------
    likelihood : Likelihood
        That of independent rows.
    normal : Chunk
        The same rows, with a kernel that gives z.
    points : positions
        Where they are among the copula's.
    """

    likelihood: Likelihood
    normal: Chunk
    points: Positions

    @classmethod
    def of(cls, likelihood: Likelihood, points: Positions) -> "Margin":
        """Add the kernel of z."""
        return cls(likelihood, likelihood.chunks[0].of_normal_scores(), points)

    @property
    def chunk(self) -> Chunk:
        """Its rows."""
        return self.likelihood.chunks[0]

    def at(self, c: Array, wrt: tuple[int, ...]) -> State:
        """Evaluate, with the derivatives in those of the model's predictors that it has."""
        own, eta = self.likelihood.own(wrt), self.chunk.predictors(c)
        return State(
            own, eta, *self.chunk.evaluate(eta, own), *self.normal.kernel.gradient(eta, own)
        )


class Copula(NamedTuple):
    """The correlation at the training rows, and where its u is among the model's unknowns."""

    points: Arrangement
    whitening: Whitening
    part: Part
    place: int

    def u(self, c: Array) -> Array:
        """Return u, with any entries that are fixed."""
        return self.part.prior.report(c[:, self.part.coefficients], None)[0]

    def stacked(self, margins: Sequence[Margin], values: Sequence[Array]) -> Array:
        """Put each margin's values at its points."""
        if len(values) == 1:
            return values[0]
        whole = np.empty((len(values[0]), len(self.points)))
        for margin, own in zip(margins, values, strict=True):
            whole[:, margin.points] = own
        return whole


class SeriesLayout:
    """The group effects that each series involves, of some of the model's `parameters`.

    Series are independent, so they can share columns: each numbers its own effects from 0, which
    are their *slots*. Thousands of groups then take as few columns as one does.

    Attributes
    ----------
    effects : array of int, (kinds, slots)
        The places in the model's vector. A series with fewer repeats one of them.
    kinds : array of int
        Which of those rows each series has. Series that are crossed with the groups share one.
    columns : list
        For each column of a group term: its margin, its place among that margin's derivatives, its
        values, and each row's point and slot.
    """

    def __init__(
        self, margins: Sequence[Margin], copula: Copula, parameters: tuple[int, ...]
    ) -> None:
        series, every = copula.points.series, np.arange(len(copula.points))
        found = [
            (m, j, values, every[margin.points], (series[margin.points] << 32) + places)
            for m, margin in enumerate(margins)
            for j, k in enumerate(margin.likelihood.own(parameters))
            for values, places in margin.chunk.columns[k].effects()
        ]
        keys = np.unique(np.concatenate([np.zeros(0, np.int64), *(own[-1] for own in found)]))
        owners, places = np.divmod(keys, 2**32)
        first = owners.searchsorted(np.arange(series[-1] + 1))
        slots = np.arange(len(keys)) - first[owners]
        if (width := slots.max(initial=-1) + 1) > limits.EFFECTS_IN_SERIES:
            raise InferenceError(
                f"One series of {copula.part.term.name} involves {width:,} effects of groups or of "
                f"a process; the limit is {limits.EFFECTS_IN_SERIES}. The correlation links every "
                "two of them. Use a smooth for a trend in time, or ar1() for the correlation."
            )
        filler = places.take(first, mode="clip") if width else first
        effects = np.repeat(filler[:, None], width, axis=1)
        effects[owners, slots] = places
        self.effects, self.kinds = effects, first
        if width:
            self.effects, self.kinds = np.unique(effects, axis=0, return_inverse=True)
        self.columns: list[Any] = [(*own, slots[keys.searchsorted(key)]) for *own, key in found]

    def pairs(self) -> Indices:
        """Return the distinct pairs of effects that share a series."""
        left, right = np.triu_indices(self.effects.shape[1], 1)
        keys = np.unique((self.effects[:, left] << 32) + self.effects[:, right])
        pairs = np.array(np.divmod(keys, 2**32))
        return pairs[:, pairs[0] != pairs[1]]


class CoupledInformation:
    """Forms H for one system."""

    def __init__(
        self, system: System, margins: Sequence[Margin], copula: Copula, layout: SeriesLayout
    ) -> None:
        self._system, self._margins, self._copula, self._layout = system, margins, copula, layout
        owns = [margin.likelihood.own(system.parameters) for margin in margins]
        self._assemblies = {
            m: Assembly(system, [margins[m].chunk], own) for m, own in enumerate(owns) if own
        }
        self._dense, self._slots = system.size - system.sparse_size, layout.effects.shape[1]
        self._effects = effects = system.local(layout.effects)
        self._positions = system.position(effects[:, :, None], effects[:, None])

    def __call__(self, c: Array, average: bool, cautious: bool) -> Symmetric:
        """Return H at each row of `c`, or on average over some of them."""
        size, width = len(self._copula.points), self._dense + self._slots
        pairs = int(np.clip(_PRODUCTS // (size * width**2), _FEWEST_PAIRS, _MOST_PAIRS))
        if average and len(c) > 2 * pairs:
            # The second half of a cubature's points are the opposites of the first.
            half = np.linspace(0, len(c) // 2, pairs, endpoint=False).astype(int)
            c = c[np.concatenate([half, half + len(c) // 2])]
        step = max(_BATCH_ELEMENTS // (size * width), 1)
        batches = [self._at(c[at : at + step], cautious) for at in range(0, len(c), step)]
        blocks = map(np.concatenate, zip(*batches, strict=True))
        return Symmetric(*(x.mean(axis=0, keepdims=True) if average else x for x in blocks))

    def _at(self, c: Array, cautious: bool) -> Symmetric:
        system, copula, u = self._system, self._copula, self._copula.u(c)
        states = [margin.at(c, system.parameters) for margin in self._margins]
        z = copula.stacked(self._margins, [state.z for state in states])
        in_z = None if cautious else z - copula.whitening.score(u, z, False).solved
        matrix = self._whitened(u, states)
        for m, assembly in self._assemblies.items():
            own = assembly([_by_row(self._margins[m], states[m], in_z)], 0.0)
            matrix = Symmetric(*map(np.add, matrix, own))
        if copula.place in system.parameters:
            self._add_copula(matrix, u, z, states, cautious)
        return matrix

    def _whitened(self, u: Array, states: Sequence[State]) -> Symmetric:
        """Return (AX)' R⁻¹ (AX)."""
        system, dense, size = self._system, self._dense, len(self._copula.points)
        x = np.zeros((len(u), size, dense + self._slots))
        for margin, state in zip(self._margins, states, strict=True):
            for k, slope in zip(state.wrt, state.slopes, strict=True):
                for run, place in margin.chunk.columns[k].runs:
                    if place.stop > place.start:
                        own = slope[:, :, None] * run.values
                        x[:, margin.points, system.dense_place(place)] = own
        for m, j, values, points, slots in self._layout.columns:
            x[:, points, dense + slots] += states[m].slopes[j] * values
        x = self._copula.whitening.whiten(u, x)[0]
        columns = x[:, :, :dense]
        groups = np.zeros((len(u), len(system.pattern.rows)))
        cross = np.zeros((len(u), system.sparse_size, dense))
        if self._slots:
            starts = self._copula.points.starts
            _add_effects(
                x, starts, self._layout.kinds, self._effects, self._positions, groups, cross
            )
        return Symmetric(groups, cross, columns.mT @ columns)

    def _add_copula(
        self, matrix: Symmetric, u: Array, z: Array, states: Sequence[State], cautious: bool
    ) -> None:
        """Fill in the rows and columns of u."""
        system, part, whitening = self._system, self._copula.part, self._copula.whitening
        place, split = system.dense_place(part.coefficients), system.sparse_size
        own = np.empty((len(u), part.prior.size, part.prior.size))
        steps = _STEP * part.prior.internal(np.eye(u.shape[1])).T
        for j, step in enumerate(steps):
            above, below = (whitening.score(u + side * step, z, True) for side in (1, -1))
            assert above.slope is not None and below.slope is not None
            own[:, j] = part.prior.internal(below.slope - above.slope) / (2 * _STEP)
            if cautious:
                continue
            change = (above.solved - below.solved) / (2 * _STEP)
            column = np.zeros((len(u), system.index[-1] + 1))
            for margin, state in zip(self._margins, states, strict=True):
                for k, slope in zip(state.wrt, state.slopes, strict=True):
                    margin.chunk.columns[k].add_gradient(slope * change[:, margin.points], column)
            column = column[:, system.index]
            matrix.cross[:, :, place.start + j] = column[:, :split]
            matrix.dense[:, :, place.start + j] = column[:, split:]
            matrix.dense[:, place.start + j] = column[:, split:]
        own = (own + own.mT) / 2
        if cautious:
            values, vectors = np.linalg.eigh(np.nan_to_num(own))
            own = (vectors * np.abs(values)[:, None]) @ vectors.mT
        matrix.dense[:, place, place] = own


@compiled
def _add_effects(
    x: Array,
    starts: Indices,
    kinds: Indices,
    effects: Indices,
    positions: Indices,
    groups: Array,
    cross: Array,
) -> None:
    """Add the products of the slots, which are the last columns of `x`, to a matrix's blocks."""
    slots, dense = effects.shape[1], cross.shape[2]
    total = np.empty(dense + slots)
    for c in range(len(x)):
        for s, kind in enumerate(kinds):
            for a in range(slots):
                total[:] = 0.0
                for i in range(starts[s], starts[s + 1]):
                    value = x[c, i, dense + a]
                    for j in range(dense + a + 1):
                        total[j] += value * x[c, i, j]
                for j in range(dense):
                    cross[c, effects[kind, a], j] += total[j]
                for b in range(a + 1):
                    groups[c, positions[kind, a, b]] += total[dense + b]


def _by_row(margin: Margin, state: State, in_z: Array | None) -> Curvatures:
    """Return D or, without the copula's derivative `in_z`, its cautious form."""
    likelihood, slopes = margin.likelihood, dict(zip(state.wrt, state.slopes, strict=True))
    alone = likelihood.row_curvatures(
        margin.chunk, state.eta, state.scores, state.wrt, in_z is None
    )
    if in_z is None:
        return {(k, k): np.maximum(np.abs(alone[k, k]) - x**2, 0.0) for k, x in slopes.items()}
    steps = likelihood.steps(margin.chunk, state.wrt, state.scores)
    bends = margin.normal.curvature(state.eta, state.slopes, state.wrt, steps, rough=False)
    pull = in_z[:, margin.points]
    return {(j, k): x - slopes[j] * slopes[k] + pull * bends[j, k] for (j, k), x in alone.items()}
