"""The term of a Cox model's baseline: its common shape, and a departure for each column.

No function in a formula makes it. `distreg.design.baseline` puts it in place of the linear
terms of ``baseline ~ ...``, and adds the strata.
"""

# Term and TermSpec document the methods.
# ruff: noqa: D102

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Factor
from distreg.covariates.learner import Learner
from distreg.data.points import Points
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.families.distributions.cox import BASELINE
from distreg.formula import LinearSpec, Node, PredictorSpec, Product
from distreg.formula.specs import columns_of
from distreg.priors.scales import ScalesDefault
from distreg.priors.spread import whitening
from distreg.priors.term import TermPrior
from distreg.terms.baseline.prior import CoveredPrior, WavesPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import Member, Term, TermSpec
from distreg.terms.linear.coding import fit_linear
from distreg.terms.linear.term import LinearTerm
from distreg.terms.panels import Panel
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import Variable

# Each column has a dense coefficient in every wave, so these make several hundred.
MOST_COLUMNS = 40
# The size of a substantial departure from proportional hazards, in log hazard for one sd of a
# column. For two equal groups, it is a ratio that typically strays by a factor e from its average.
_DEPARTURE = 0.5
# A column with less than this share of its spread left by the others is one of their combinations.
_COLLINEAR = 1e-7


@dataclass(frozen=True, eq=False)
class BaselineTerm(Term):
    """The baseline's common shape, and the departures that some columns make from it.

    Attributes
    ----------
    linear : LinearTerm
        Its intercept is the common shape.
    mean, basis : array
        They centre and whiten the other columns, a term of the formula at a time, so that the
        prior depends on no origin, unit or reference level.
    """

    linear: LinearTerm
    mean: Array
    basis: Array
    name = BASELINE

    @property
    def columns(self) -> tuple[str, ...]:
        return self.linear.columns

    @property
    def labels(self) -> tuple[str, ...]:
        return self.linear.labels

    def block(self, table: Table) -> Block:
        return Block((self.linear.block(table).values - self.mean) @ self.basis)

    def crossings(self) -> Sequence[Sequence[Factor]]:
        return self.linear.crossings()

    @property
    def scale_labels(self) -> tuple[str, ...]:
        return f"sd({BASELINE})", *(f"sd({BASELINE}:{part})" for part in self.linear.parts)

    def reported(self, parameter: str) -> list[Variable]:
        variables = super().reported(parameter)
        return variables if parameter == f"{BASELINE}[1]" else variables[:1]

    @property
    def link(self) -> Hashable:
        return self

    def default_prior(self, slot: PriorSlot) -> ScalesDefault:
        return ScalesDefault.of([1.0, *[_DEPARTURE] * len(self.linear.parts)])

    def prior(self, default: ScalesDefault, slot: PriorSlot) -> TermPrior:
        owners = np.zeros(len(self.labels), np.intp)
        for owner, places in enumerate(self.linear.parts.values(), 1):
            owners[list(places)] = owner
        sds = default.sds(self.scale_labels, slot.chosen)
        return WavesPrior(sds, owners, len(slot.family.aliases[BASELINE]), default)

    def priors_of(self, members: Sequence[Member]) -> list[TermPrior]:
        (_, default, slot), *others = members
        chosen = {label: x for member in members for label, x in member.slot.chosen.items()}
        first = self.prior(default, replace(slot, chosen=chosen))
        return [first, *(CoveredPrior(first.size) for _ in others)]

    def panels(self, terms: Sequence[Term], overview: bool) -> Sequence[Panel]:
        """Make none: one wave means nothing by itself. `Fit.hazard` shows their sum."""
        return []

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        return {}


@dataclass(frozen=True)
class _Varying(TermSpec):
    """The linear terms whose effects vary with time, and the strata."""

    source: Node = field(compare=False)
    products: tuple[Product, ...]
    strata: Node | None

    @classmethod
    def read(cls, call: Node, expander: Any) -> Any:
        raise NotImplementedError("No formula calls it.")

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.strata, LinearSpec(True, self.products)])

    def _with_strata(self, learner: Learner) -> tuple[Product, ...]:
        if (node := self.strata) is None:
            return self.products
        if not isinstance(learner.variable(node), Factor):
            node = Node("call", "C", (node,), text=node.text)
        return ((node,), *(x for x in self.products if x not in ((self.strata,), (node,))))


class AveragesSpec(_Varying):
    """What the same terms need in mu: their effects on average over time."""

    def requires(self, learner: Learner, present: Callable[[Product], bool]) -> Sequence[Product]:
        return self._with_strata(learner)

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        node = self.strata
        as_number = node and (node,) in part.linear.products and learner.kind(node) == "number"
        if node and as_number and len(learner.labels(node.value)) > 2:
            raise DataError(
                f"{node.text!r} names the strata, so it can have no slope of its own. Remove it "
                "from the formula."
            )
        return []


class BaselineSpec(_Varying):
    """The term of the baseline itself."""

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        products = self._with_strata(learner)
        linear = fit_linear(LinearSpec(True, products), learner, most=2**62)
        if linear.size - 1 > MOST_COLUMNS:
            raise DataError(
                f"The baseline would have {linear.size:,} shapes, for {', '.join(linear.parts)}; "
                f"the limit is {MOST_COLUMNS + 1}. For many groups use a frailty, (1 | g)."
            )
        mean, basis = np.zeros(linear.size), np.eye(linear.size)
        for name, places in linear.parts.items():
            points = learner.points(partial(_columns, linear, places))
            mean[list(places)], basis[np.ix_(places, places)] = _standardisation(name, points)
        return [BaselineTerm(linear, mean, basis)]


def _columns(linear: LinearTerm, places: Sequence[int], table: Table) -> Array:
    return linear.block(table).values[:, places]


def _standardisation(name: str, points: Points) -> tuple[Array, Array]:
    """Return the mean of some columns, and the matrix that gives them a total variance of 1."""
    mean = points.average()
    root = points.root(lambda values: values - mean, len(mean))
    collinear = np.abs(np.diag(root)) < _COLLINEAR * np.linalg.norm(root, axis=0)
    if collinear.any() or not np.ptp(points.extent, axis=0).all():
        raise DataError(
            f"{name} cannot shape the baseline: it is constant, or some of its combinations of "
            "levels have no rows."
        )
    return mean, whitening(points, mean) / np.sqrt(len(mean))
