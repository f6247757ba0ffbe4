"""Linear columns under a joint shrinkage prior."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Factor
from distreg.covariates.learner import Learner, naming
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.errors import DataError
from distreg.formula import LinearSpec, Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import Term, TermSpec, main_effects_inside
from distreg.terms.linear.coding import fit_linear
from distreg.terms.linear.term import LinearTerm
from distreg.terms.panels import CoefficientsPanel, Panel
from distreg.terms.shrinkage.noise import pseudo_sd
from distreg.terms.shrinkage.priors import SHRINKAGE, ShrinkageDefault
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws, Variable


@dataclass(frozen=True, eq=False)
class ShrinkageTerm(Term):
    """Linear columns in the data's units, which may be collinear or outnumber the rows.

    Attributes
    ----------
    name : str
        Its kind, numbered if the predictor has several of that kind.
    kind : {"horseshoe", "r2d2", "spike_slab"}
    options : dict
        The options as typed.
    linear : LinearTerm
        The columns, with no intercept.
    """

    name: str
    kind: str
    options: dict[str, Any]
    linear: LinearTerm

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.linear.columns

    @property
    def labels(self) -> tuple[str, ...]:
        """One name for each column."""
        return self.linear.labels

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        return self.linear.block(table)

    @property
    def limited_columns(self) -> int:
        """None of them: it has a limit of its own."""
        return 0

    def crossings(self) -> list[list[Factor]]:
        return self.linear.crossings()

    def check_identified(
        self, slot: Slot, terms: Sequence[Term], anchored: Collection[str]
    ) -> None:
        """Refuse constant columns, which cannot be standardised."""
        flat = np.equal(*slot.points().extent)
        if constant := [label for label, same in zip(self.labels, flat, strict=True) if same]:
            raise DataError(
                f"{self.kind}() has columns that are constant in the rows used: "
                f"{join_names(constant)}. Remove them, as in {self.kind}(. - {constant[0]})."
            )

    def default_prior(self, slot: PriorSlot) -> ShrinkageDefault:
        points = slot.points()
        mean = points.average()
        sd = np.sqrt(points.average(lambda values: (values - mean) ** 2))
        return ShrinkageDefault(mean, sd, slot.unit, pseudo_sd(slot), points.total)

    def prior(self, default: ShrinkageDefault, slot: PriorSlot) -> TermPrior:
        return SHRINKAGE[self.kind](self.name, default, slot.may_shift_intercept, **self.options)

    def coefficients(self, parameter: str) -> Variable:
        return Variable.coefficients(
            parameter, self.name, self.name, self.labels, column=self.labels
        )

    def reported(self, parameter: str) -> list[Variable]:
        kind, coefficients = SHRINKAGE[self.kind], self.coefficients(parameter)

        def named(what: str) -> Variable:
            return Variable.scalar(parameter, self.name, f"{what}({self.name})", "derived")

        by_column = [replace(named(x), coords=coefficients.coords, rows=()) for x in kind.vectors]
        return [coefficients, *map(named, kind.scalars), *by_column]

    def slopes(self, draws: TermDraws) -> dict[str, Array]:
        return dict(zip(self.labels, draws.coefficients.T, strict=True))

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        return [CoefficientsPanel(self.name, ())]

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}


def of_kind(terms: Sequence[Term], kind: str) -> list[ShrinkageTerm]:
    """Return those of some terms that the function `kind` wrote."""
    return [term for term in terms if isinstance(term, ShrinkageTerm) and term.kind == kind]


@dataclass(frozen=True)
class ShrinkageSpec(TermSpec):
    """``horseshoe()``, ``r2d2()`` or ``spike_slab()``."""

    calls = tuple(SHRINKAGE)

    source: Node = field(compare=False)
    kind: str
    linear: LinearSpec
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        for arg in call.args[1:]:
            if arg.kind in ("name", "column"):
                raise arg.error(f"Join the columns with +, as in {call.value}(a + b).")
        bound = bind(call, ("terms", *SHRINKAGE[call.value].options), required=1, positional=1)
        terms = bound.pop("terms")
        found = expander.plain(terms, f"inside {call.value}()")
        if found.intercept is not None or not found.products:
            raise terms.error(f"{call.value}() takes columns only; the intercept stays outside it.")
        options = tuple((name, expander.resolver.constant(node)) for name, node in bound.items())
        return [cls(call, call.value, found.linear(), options)]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return main_effects_inside(call, main_effects)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.linear.columns

    @property
    def includes(self) -> Sequence[Product]:
        return self.linear.products

    def main_effects(self, learner: Learner) -> Sequence[Node]:
        return [x for product in self.linear.products for x in product]

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> list[ShrinkageTerm]:
        with naming(self.source, f"{self.kind}()"):
            linear = fit_linear(
                self.linear,
                learner,
                most=limits.SHRINKAGE_COLUMNS,
                implied_intercept=True,
                beside=part.linear.products,
            )
        alike = [x for x in part.terms if isinstance(x, ShrinkageSpec) and x.kind == self.kind]
        name = f"{self.kind}_{alike.index(self) + 1}" if len(alike) > 1 else self.kind
        options = {key: list(x) if isinstance(x, tuple) else x for key, x in self.options}
        return [ShrinkageTerm(name, self.kind, options, linear)]
