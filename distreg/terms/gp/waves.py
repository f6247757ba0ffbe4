"""A Gaussian process as a sum of sine waves: the Hilbert-space form (Solin and Särkkä 2020).

In a box around the data, the waves that vanish on its walls have independent coefficients. The
variance of each is the kernel's spectral density at its frequency, over the volume of the box. The
walls must be a few length scales from the data, and the waves must be short enough for the kernel.

Towards the walls the sum dies out. A fresh process then makes up its variance, so that predictions
far from the data return to the prior.
"""

# Term, TermPrior and Block document the methods.
# ruff: noqa: D102

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices, Mask, Positions
from distreg.bases.coarse import steps_about
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import Choice, TermPrior, namespace
from distreg.terms.blocks import Block
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.gp.process import FreshProcess, Process, ProcessBlock, ProcessPrior, ProcessTerm
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import TermDraws

# The log of the least share of the variance that a wave has, so that its precision stays finite.
_LEAST_LOG_SHARE = -50.0
# A row is far from the data once the fresh process has this share of the variance.
_FAR_SHARE = 0.01
_FEW_CELLS = 2**19  # so few are evaluated once, and kept


@dataclass(frozen=True, eq=False)
class Waves:
    """Products of sines, with a mean square of 1 in the `box`, (d, 2), and zero outside it.

    `counts`, (waves, d), has the number of half cycles of each along each variable.
    """

    box: Array
    counts: Indices

    @property
    def widths(self) -> Array:
        """Those of the box."""
        return self.box[:, 1] - self.box[:, 0]

    @property
    def frequencies(self) -> Array:
        """The angular ones, (waves, d)."""
        return np.pi * self.counts / self.widths

    def evaluate(self, x: Array) -> Array:
        """Return a column for each wave."""
        angles = np.pi * ((x - self.box[:, 0]) / self.widths).clip(0, 1)
        values = np.ones((len(x), len(self.counts)))
        for angle, counts in zip(angles.T, self.counts.T, strict=True):
            values *= np.sqrt(2) * np.sin(np.outer(angle, np.arange(1 + counts.max())))[:, counts]
        return values


class WavesBlock(ProcessBlock):
    """The columns of some waves, evaluated when they are wanted."""

    def __init__(self, waves: Waves, x: Array, by: Array) -> None:
        self.waves, self.x, self.by = waves, x, by

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        """The columns."""
        return self.waves.evaluate(self.x) * self.by[:, None]

    def take(self, rows: Any) -> Block:
        if len(self.x) * len(self.waves.counts) < _FEW_CELLS:
            return super().take(rows)
        return WavesBlock(self.waves, self.x[rows], self.by[rows])


@dataclass(frozen=True, eq=False)
class WavesForm(ProcessTerm):
    """A process whose coefficients are the heights of some `waves`."""

    process: Process
    start: Array
    waves: Waves

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{self.name}[{j + 1}]" for j in range(len(self.waves.counts)))

    @property
    def facts(self) -> str:
        return f"{self.process.cov}, {len(self.labels):,} basis functions"

    def block_at(self, x: Array, by: Array) -> ProcessBlock:
        return WavesBlock(self.waves, x, by)

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        return WavesPrior(self, default, slot.chosen)

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        assert isinstance(block, WavesBlock)
        return _Waves(self.process, block, draws, randomness)

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        """Round the range outwards, but within the box, whose walls show no value of a row."""
        process, (low, high) = self.process, self.process.limits.T
        steps = np.array([min(steps_about(a, (a + b) / 2, b)) for a, b in process.limits])
        limits = (
            np.column_stack([np.ceil(low / steps - 1), np.floor(high / steps + 1)]) * steps[:, None]
        )
        return {id(process): replace(process, limits=limits, spans=np.ones_like(process.spans))}


class WavesPrior(ProcessPrior):
    """Independent normals, whose variances follow the kernel's spectrum."""

    def __init__(
        self, term: WavesForm, default: ScalesDefault, chosen: Mapping[str, Choice]
    ) -> None:
        super().__init__(term, default, chosen)
        self.size, self._waves = len(term.waves.counts), term.waves
        self._squares = term.waves.frequencies.T**2

    def diagonal(self, hypers: Any) -> Any:
        xp, lengths = namespace(hypers), self._process.lengths(hypers)
        spectrum = self._process.kernel.log_spectrum(lengths**2 @ self._squares, len(self._squares))
        log_share = spectrum + xp.log(lengths / self._waves.widths).sum(axis=-1, keepdims=True)
        return xp.exp(-xp.maximum(log_share, _LEAST_LOG_SHARE)) / hypers[..., :1] ** 2


class _Waves(Contribution):
    """The waves, and beyond the range of the data the variance that they lack."""

    def __init__(
        self, process: Process, block: WavesBlock, draws: TermDraws, randomness: Randomness
    ) -> None:
        super().__init__((block, draws.coefficients))
        self._process, self._block, self._scales = process, block, draws.scales
        self._fresh = FreshProcess(process, draws.scales, randomness)

    def _held(self, x: Array, scales: Array) -> Array:
        """Return the share of the variance that the waves hold at some places: (draws, rows).

        Each wall takes off the correlation of a place with its mirror image in that wall.
        """
        box, lengths = self._block.waves.box, self._process.lengths(scales)
        to_wall = np.minimum(x - box[:, 0], box[:, 1] - x).clip(min=0)
        return (1 - self._process.kernel.correlation(2 * to_wall / lengths[:, None])).prod(axis=2)

    def _lacking(self, x: Array, scales: Array) -> Array:
        """Return the share that is lost beyond what is lost at the edge of the data."""
        return 1 - self._held(x, scales) / self._held(x.clip(*self._process.limits.T), scales)

    def _outside(self, rows: Positions) -> Any:
        x = self._block.x[rows]
        outside = (x != x.clip(*self._process.limits.T)).any(axis=1)
        return np.flatnonzero(outside & (self._block.by[rows] != 0))

    def add_rest(self, total: Array, rows: Positions) -> Array:
        if len(some := self._outside(rows)):
            x, by = self._block.x[rows][some], self._block.by[rows][some]
            sd = self._scales[:, :1] * np.sqrt(self._lacking(x, self._scales).clip(min=0))
            total[:, some] += by * sd * self._fresh.at(x)
        return total

    def from_prior(self, rows: Positions) -> Mask:
        lacking = self._lacking(self._block.x[rows], np.median(self._scales, axis=0)[None])[0]
        return (lacking > _FAR_SHARE) & (self._block.by[rows] != 0)
