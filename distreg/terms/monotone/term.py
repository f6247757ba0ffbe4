"""``mo(x)``: an ordered predictor whose effect only rises, or only falls."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Column, Expression, Factor, checked, note_range
from distreg.covariates.learner import Learner, naming
from distreg.data.table import Table
from distreg.data.text import listing
from distreg.errors import DataError, OptionError
from distreg.formula import LinearSpec, Node, PredictorSpec, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind
from distreg.formula.specs import columns_of
from distreg.priors import Prior
from distreg.terms import rank
from distreg.terms.blocks import Block
from distreg.terms.contract import Term, TermSpec
from distreg.terms.linear.coding import fit_linear
from distreg.terms.linear.default import learn_linear
from distreg.terms.linear.prior import LinearPrior
from distreg.terms.linear.term import LinearTerm
from distreg.terms.monotone.prior import MonotoneDefault, MonotonePrior
from distreg.terms.panels import Curve, EffectPanel, Panel
from distreg.terms.rows import Rows
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws, Variable

# Each step is a coefficient. With more, the uniform prior of the shares leaves hardly any curve but
# the straight line, and a smooth serves better.
MOST_STEPS = 100
_OR_SMOOTH = "For a monotone curve of any numbers, write s({}, shape='increasing') or 'decreasing'."


def _summed(steps: int, values: Array) -> Array:
    """Add up each effect's columns. That gives the column of its mean step."""
    return values.reshape(len(values), -1, steps).sum(axis=2)


def _with_summed(parameter: str, place: int, steps: int, rows: Rows) -> Rows:
    summed = Block(_summed(steps, rows.block(parameter, place).values))
    return replace(rows, blocks={parameter: (rows.block(parameter, 0), summed)})


def _concentrations(name: str, labels: Sequence[str], slot: PriorSlot) -> Array | None:
    """Return those of the user's Dirichlet prior on an effect's shares, if there is one."""
    if not (given := [slot.chosen[label] for label in labels if label in slot.chosen]):
        return None
    a = [
        x.parameters.get("a") if isinstance(x, Prior) and x.name == "Dirichlet" else 0
        for x in given
    ]
    if not all(isinstance(x, float) and x > 0 for x in a):
        raise OptionError(
            f"The prior of {name} must be Prior('Dirichlet', a=...), with one number above 0, or "
            f"one for each of its {len(labels)} steps."
        )
    return np.array(a)


@dataclass(frozen=True, eq=False)
class MonotoneTerm(Term):
    """The monotone effects of one variable: its own, and one for each column that it multiplies.

    An effect has a column for each step, which is 1 in the rows that have taken that step.

    Attributes
    ----------
    x : Expression
        A factor, or whole numbers.
    lowest : float
        The value of `x` before the first step, which for a factor is its code of 0.
    reached : tuple of str
        The level that each step leads to.
    multipliers : LinearTerm
        What it interacts with. The intercept stands for its main effect.
    """

    name: str
    x: Expression
    lowest: float
    reached: tuple[str, ...]
    multipliers: LinearTerm

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.x, self.multipliers])

    def _crossed(self, label: str) -> str:
        return self.name if label == "Intercept" else f"{self.name}:{label}"

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(map(self._crossed, self.multipliers.labels))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{effect}[{level}]" for effect in self.effect_names for level in self.reached)

    @property
    def _shares(self) -> dict[str, list[str]]:
        """The name of each effect's shares, and their labels. A single step has no shares."""
        levels = self.reached if len(self.reached) > 1 else ()
        names = (f"share({effect})" for effect in self.effect_names)
        return {name: [f"{name}[{level}]" for level in levels] for name in names}

    def block(self, table: Table) -> Block:
        """Return its columns. Numbers between levels, or beyond the ends, follow straight lines."""
        x, places = checked(self.x, table), np.arange(len(self.reached))
        note_range(table, self.name, self.x, x, self.lowest + np.array([0, len(places)]))
        least, most = np.where(places > 0, 0, -np.inf), np.where(places < places[-1], 1, np.inf)
        taken = np.clip(x[:, None] - self.lowest - places, least, most)
        crossed = self.multipliers.block(table).values[:, :, None] * taken[:, None]
        return Block(crossed.reshape(table.n, self.multipliers.size * len(places)))

    def crossings(self) -> list[list[Factor]]:
        own = [[self.x]] if isinstance(self.x, Factor) else []
        return own + self.multipliers.crossings()

    def check_identified(
        self, slot: Slot, terms: Sequence[Term], anchored: Collection[str]
    ) -> None:
        """Refuse a mean step that the linear terms already have, as in x + mo(x)."""
        linear = terms[0]
        assert isinstance(linear, LinearTerm)
        free, names = linear.free_columns(slot, anchored)
        own = [k for k, effect in enumerate(self.effect_names) if effect not in anchored]
        rows = slot.rows.map(partial(_with_summed, slot.parameter, slot.place, len(self.reached)))
        found = rank.find_collinear(rows, slot.parameter, {0: free, 1: own}, slot.implied_intercept)
        names += [self.effect_names[k] for k in own]
        rank.refuse_collinear(found, names, f"the formula of {slot.parameter}", "")

    def _chosen(self, slot: PriorSlot) -> dict[int, Any]:
        return {k: slot.chosen[x] for k, x in enumerate(self.effect_names) if x in slot.chosen}

    def default_prior(self, slot: PriorSlot) -> MonotoneDefault:
        """Give the mean steps the default that they would have as slopes, with even steps."""
        fixed = {k: x for k, x in self._chosen(slot).items() if isinstance(x, float)}
        for k in (k for k, value in fixed.items() if value == 0):
            raise OptionError(
                f"Fixed at 0, {self.effect_names[k]} has no steps. Remove it from the formula."
            )
        points, guess = slot.points(), slot.guesses[slot.parameter]
        summed = points.mapped(partial(_summed, len(self.reached)))
        slopes = learn_linear(summed, guess, fixed, "pinned", robust=slot.robust)
        return MonotoneDefault(slopes, points.average())

    def prior(self, default: MonotoneDefault, slot: PriorSlot) -> MonotonePrior:
        chosen = self._chosen(slot)
        slopes = LinearPrior(self.effect_names, default.slopes, slot.link, chosen, "pinned")
        shares = {name: _concentrations(name, own, slot) for name, own in self._shares.items()}
        return MonotonePrior(slopes, default, shares, slot.may_shift_intercept)

    @property
    def prior_names(self) -> dict[str, list[str]]:
        effects, parts = self.effect_names, self.multipliers.parts
        whole = {self._crossed(part): [effects[k] for k in own] for part, own in parts.items()}
        shares = {name: labels for name, labels in self._shares.items() if labels}
        return whole | {effect: [effect] for effect in effects} | shares

    def coefficients(self, parameter: str) -> Variable:
        label = f"steps({self.name})"
        return Variable.coefficients(parameter, self.name, label, (), column=self.labels)

    def reported(self, parameter: str) -> list[Variable]:
        def derived(label: str, rows: Sequence[str], **axes: tuple[str, ...]) -> Variable:
            made = Variable.coefficients(parameter, self.name, label, tuple(rows), **axes)
            return replace(made, role="derived")

        means = derived(self.name, self.effect_names, effect=self.effect_names)
        shares = (
            derived(name, own, step=self.reached) for name, own in self._shares.items() if own
        )
        return [self.coefficients(parameter), means, *shares]

    def slopes(self, draws: TermDraws) -> dict[str, Array]:
        """Return its mean steps."""
        return dict(zip(self.effect_names, draws.derived[0].T, strict=True))

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        """Show the sum of its effects, against the lowest level."""
        curve = Curve(self.name, lambda frame: self.transform(frame).values, derivatives=0)
        names = *self.effect_names, *self.x.columns
        levels = self.lowest + np.arange(len(self.reached) + 1)
        whole = tuple(levels.tolist()) if isinstance(self.x, Column) else None
        return [EffectPanel(self.name, names, self.columns, (curve,), stepped=whole)]

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}  # Its levels are kept, as a factor's are.


@dataclass(frozen=True)
class MonotoneSpec(TermSpec):
    """``mo(x)``, with the terms that it multiplies in one part of a formula."""

    calls = ("mo",)
    interacts = True

    source: Node = field(compare=False)
    x: Node
    multipliers: LinearSpec = LinearSpec(True, ())  # noqa: RUF009 (it is frozen)

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        return [
            cls(call, expander.resolver.variable(bind(call, ["x"], required=1, positional=1)["x"]))
        ]

    def times(self, multipliers: LinearSpec) -> Self:
        return replace(self, multipliers=multipliers)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.x, self.multipliers])

    def main_effects(self, learner: Learner) -> Sequence[Node]:
        return [self.x, *(x for product in self.multipliers.products for x in product)]

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> list[MonotoneTerm]:
        name = f"mo({self.x.text})"
        with naming(self.source, name):
            x = learner.single(self.x)
            lowest, reached = self._levels(x, learner)
            multipliers = fit_linear(self.multipliers, learner, most=limits.COLUMNS)
        learner.reserve(name, multipliers.size * len(reached))
        return [MonotoneTerm(name, x, lowest, reached, multipliers)]

    def _levels(self, x: Expression, learner: Learner) -> tuple[float, tuple[str, ...]]:
        """Return the number that stands for the lowest level, and the labels of the others."""
        if isinstance(x, Factor):
            if not learner.has_order(self.x, x):
                raise DataError(
                    f"{x.label!r} is text ({listing(x.levels)}) with no declared order. Write "
                    f"mo(C({x.label}, levels=['lowest', ..., 'highest'])), or make it an ordered "
                    "pandas.Categorical."
                )
            lowest, steps = 0.0, len(x.levels) - 1
        else:
            values = learner.values(x)
            if learner.kind(self.x) not in ("number", None) or values.average(_is_fraction).any():
                raise DataError(
                    f"{x.label} must be an ordered factor or whole numbers. "
                    f"{_OR_SMOOTH.format(x.label)}"
                )
            lowest, steps = float(values.extent[0, 0]), int(np.ptp(values.extent))
        if not steps:
            raise DataError(f"{x.label} has only one value in the rows used, so it has no effect.")
        if steps > MOST_STEPS:
            raise DataError(
                f"{x.label} makes {steps:,} steps; the limit is {MOST_STEPS}. For one step between "
                f"each two values that occur, write mo(C({x.label})). {_OR_SMOOTH.format(x.label)}"
            )
        if isinstance(x, Factor):
            return lowest, x.levels[1:]
        return lowest, tuple(str(int(lowest) + 1 + j) for j in range(steps))


def _is_fraction(values: Array) -> Array:
    return 1.0 * (values % 1 != 0)
