"""What both forms of a Gaussian process share: its variables, its hyperparameters and its plot."""

# Term and TermPrior document the methods.
# ruff: noqa: D102

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Expression, Factor, checked
from distreg.data.frames import as_frame
from distreg.data.points import Points, Weighted
from distreg.data.table import Table
from distreg.formula.specs import columns_of
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import Choice, Estimate, TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import Term
from distreg.terms.contributions import Randomness
from distreg.terms.gp.kernels import KERNELS, Kernel
from distreg.terms.panels import Curve, EffectPanel, Panel, beyond, is_logarithmic
from distreg.terms.rows import Rows
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws

# The default of a length scale is lognormal, with 95% of it between a fiftieth of the data's span
# and twice that span. Shorter ones are hard to tell from noise, and longer ones from a constant.
_MEDIAN_LENGTH, _LOG_SD = 0.2, 1.15
# The search for the mode tries a length scale at these steps of its log. A process of a long one
# takes short waves for noise, which makes a false mode.
_SCANNED = np.arange(-3.0, 3.1, 0.75)
# What the fit leaves undetermined at new places is a sum of so many random waves in each draw.
_RANDOM_WAVES = 8
_PLOTTED_ROWS = 256  # at a time


@dataclass(frozen=True, eq=False)
class Process:
    """What is known of a process before its form is chosen.

    Attributes
    ----------
    title : str
        The term's name, without any level.
    arguments : tuple of Expression
    multiplier : Expression or None
        Its ``by``.
    level : str or None
        That of a factor ``by``. The process is zero in other rows.
    cov : str
    iso : bool
        Whether it has one length scale, and not one for each variable.
    unit : array (d,)
        What a length scale of 1 is, in each variable.
    spans : array (length scales,)
        The width of the data, in those units, with far rows left out.
    limits : array (d, 2)
        The range of the data.
    count : int
        The number of distinct places.
    """

    title: str
    arguments: tuple[Expression, ...]
    multiplier: Expression | None
    level: str | None
    cov: str
    iso: bool
    unit: Array
    spans: Array
    limits: Array
    count: int

    @property
    def name(self) -> str:
        """The term's name."""
        return self.title if self.level is None else f"{self.title}[{self.level}]"

    @property
    def kernel(self) -> Kernel:
        """Its kernel."""
        return KERNELS[self.cov]

    def lengths(self, scales: Any) -> Any:
        """Return each variable's length scale in its own units, from the sd and length scales."""
        return scales[..., 1:] * self.unit


def read_rows(
    arguments: Sequence[Expression], by: Expression | None, level: str | None, table: Table
) -> tuple[Array, Array]:
    """Return the places of a table's rows, (n, d), and what multiplies the process at each."""
    x = np.column_stack([checked(argument, table) for argument in arguments])
    if isinstance(by, Factor) and level is not None:
        return x, 1.0 * (by.evaluate(table) == by.levels.index(level))
    return x, np.ones(table.n) if by is None else checked(by, table)


class ProcessBlock(Block):
    """A process at some rows: their places `x`, and their multipliers `by`."""

    x: Array
    by: Array

    def inputs(self) -> list[Array]:
        return [self.x, self.by]

    def probed_columns(self, many_rows: bool) -> Array:
        return np.where(self.by[:, None] != 0, self.x, np.nan)


def _own(slot: tuple[str, int], rows: Rows) -> ProcessBlock:
    block = rows.block(*slot)
    assert isinstance(block, ProcessBlock)
    return block


def _places(slot: tuple[str, int], rows: Rows) -> Weighted:
    return rows.weighted(_own(slot, rows).x).take(_own(slot, rows).by != 0)


def _multipliers(slot: tuple[str, int], rows: Rows) -> Weighted:
    return rows.weighted(_own(slot, rows).by)


def places_of(slot: Slot) -> Points:
    """Return the places of the training rows at which a process counts."""
    return Points(slot.rows.map(partial(_places, (slot.parameter, slot.place))))


class ProcessTerm(Term):
    """A Gaussian process in either form. `start` has the length scales that a search begins at."""

    process: Process
    start: Array

    @abstractmethod
    def block_at(self, x: Array, by: Array) -> ProcessBlock:
        """Return its columns at some places."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.process.name

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([*self.process.arguments, self.process.multiplier])

    @property
    def effect_names(self) -> tuple[str, ...]:
        return (self.name,) if self.sparse else self.labels

    def block(self, table: Table) -> Block:
        process = self.process
        return self.block_at(
            *read_rows(process.arguments, process.multiplier, process.level, table)
        )

    @property
    def adapts(self) -> bool:
        return True

    def block_like(self, other: Block) -> Block:
        assert isinstance(other, ProcessBlock)
        return self.block_at(other.x, other.by)

    @property
    def scale_labels(self) -> tuple[str, ...]:
        each = [""] if self.process.iso else [f"[{x.label}]" for x in self.process.arguments]
        return f"sd({self.name})", *(f"lengthscale({self.name}){which}" for which in each)

    @property
    def prior_names(self) -> dict[str, list[str]]:
        """Also let one prior serve all its length scales."""
        return {f"lengthscale({self.name})": list(self.scale_labels[1:])} | super().prior_names

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        unit, process = slot.unit, self.process
        if process.multiplier is not None and process.level is None:
            # The process is a slope, so its size depends on the units of what it multiplies.
            by = Points(slot.rows.map(partial(_multipliers, (slot.parameter, slot.place))))
            unit /= float(by.average(np.square)[0]) ** 0.5
        medians = np.log(_MEDIAN_LENGTH * process.spans)
        return ScalesDefault.of([unit], *(Prior("LogNormal", mu=x, sigma=_LOG_SD) for x in medians))

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        """Make one panel for all levels' curves, which the first returns; or for each's surface."""
        process, along = self.process, columns_of(self.process.arguments)
        alike = [
            x for x in terms if isinstance(x, ProcessTerm) and x.process.title == process.title
        ]
        together = alike if len(along) == 1 else [self]
        if together[0] is not self:
            return []
        by = None if process.multiplier is None else process.multiplier.label
        panel = EffectPanel(
            process.title if len(along) == 1 else self.name,
            (*self.columns, *(term.name for term in together)),
            along,
            tuple(term._curve(by) for term in together),
            # Its level trades off against the intercept, which would swamp the band of its shape.
            centred=by is None or process.level is not None,
            logarithmic=is_logarithmic(process.arguments[0]),
            legend=by,
            per_unit_of=by if process.level is None and len(along) == 1 else None,
        )
        return [panel]

    def _curve(self, by: str | None) -> Curve:
        arguments, level = self.process.arguments, self.process.level

        def places(frame: pd.DataFrame) -> tuple[Array, Array]:
            return read_rows(
                arguments, None, None, Table.of(as_frame(frame), columns_of(arguments))
            )

        def hidden(frame: pd.DataFrame) -> Mask:
            return beyond(places(frame)[0], self.process.limits)

        def draws(frame: pd.DataFrame, own: TermDraws, near: pd.DataFrame | None = None) -> Array:
            block: Block = self.block_at(*places(frame))
            if near is not None and block.codes is not None:
                block = block.in_groups_of(self.block_at(*places(near)))
            n = len(frame)
            drawn = self.contribution(block, own, Randomness([0, 0], True))
            total = np.zeros((len(own.coefficients), n))
            if drawn.product:
                total = block.add_to(total, own.coefficients)
            pieces = [slice(at, at + _PLOTTED_ROWS) for at in range(0, n, _PLOTTED_ROWS)]
            return np.hstack([drawn.add_rest(total[:, rows], rows) for rows in pieces])

        rows = (by, level) if by and level else None
        derivatives = int(min(self.process.kernel.nu, 2))
        return Curve(self.name, None, None, hidden, level or "", rows, draws, derivatives)


class ProcessPrior(TermPrior):
    """The hyperparameters of a process: its sd, and then its length scales."""

    def __init__(
        self, term: ProcessTerm, default: ScalesDefault, chosen: Mapping[str, Choice]
    ) -> None:
        self._process, self._default = term.process, default
        sd, *labels = term.scale_labels
        lengths = [
            Hyper(label, prior, start).chosen(chosen.get(label))
            for label, prior, start in zip(labels, default.priors[1:], term.start, strict=True)
        ]
        self.hypers = [*default.sds([sd], chosen), *lengths]
        self.scans = {0: np.array([-2.0, 0.0, 2.0])} | dict.fromkeys(
            range(1, len(self.hypers)), _SCANNED
        )

    def loose_precision(self, hypers: Array) -> Array:
        return hypers[:, :1] ** -2

    def widened(self, estimate: Estimate) -> tuple[float, ScalesDefault]:
        return self._default.widened(self.hypers, estimate)

    def describe(self) -> list[Description]:
        sd, *lengths = self._default.noted(super().describe())
        units = "the data's units" if (self._process.unit == 1).all() else "sds of the variables"
        return [sd, *(row._replace(acts_on=f"distance, in {units}") for row in lengths)]


class FreshProcess:
    """A process of variance 1 that is independent of the fit, one for each posterior draw.

    It is a sum of waves whose frequencies are drawn from the kernel's spectrum (Rahimi and Recht
    2007). Its value at any place is exactly normal. Over the draws it has the kernel's correlation.
    """

    def __init__(self, process: Process, scales: Array, randomness: Randomness) -> None:
        rng, lengths = np.random.default_rng(randomness.key), process.lengths(scales)
        shape = len(scales), _RANDOM_WAVES
        self._frequencies = (
            process.kernel.frequencies((*shape, len(process.unit)), rng) / lengths[:, None]
        )
        self._heights = rng.rayleigh(1 / math.sqrt(_RANDOM_WAVES), shape)
        self._phases = rng.uniform(0, 2 * np.pi, (*shape, 1))
        self._origin, self._centred = process.limits[:, 0], randomness.centred and len(scales) > 1

    def at(self, x: Array) -> Array:
        """Return (draws, rows)."""
        z = np.vecmat(
            self._heights, np.cos(self._frequencies @ (x - self._origin).T + self._phases)
        )
        return z - z.mean(axis=0) if self._centred else z
