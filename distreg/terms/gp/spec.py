"""Read ``gp(x, z, cov=, by=, scale=, iso=)``, and learn the places of its rows."""

# TermSpec documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Expression, Factor
from distreg.covariates.learner import Learner
from distreg.data.points import Tally
from distreg.data.table import Table
from distreg.errors import DataError, did_you_mean
from distreg.formula import Node, PredictorSpec
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, split_arguments
from distreg.formula.specs import columns_of, names_in
from distreg.terms.contract import Term, TermSpec, refuse_groups_as_numbers
from distreg.terms.gp.forms import first_form
from distreg.terms.gp.kernels import KERNELS
from distreg.terms.gp.process import Process, read_rows

MOST_VARIABLES, FEWEST_PLACES = 3, 3
# Each level has its own sd and length scale, and the search for their mode grows as their square.
MOST_LEVELS = 20
# A variable's span is its range, or this many interquartile ranges if that is less.
_SPAN_IN_QUARTILES = 4


@dataclass(frozen=True)
class GaussianProcessSpec(TermSpec):
    """``gp()``."""

    calls = ("gp",)
    advice_if_nested = "For a process in each level, write gp(x, by=g)."

    source: Node = field(compare=False)
    variables: tuple[Node, ...]
    by: Node | None
    cov: str
    scale: bool
    iso: bool

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        resolver = expander.resolver
        unnamed, keywords = split_arguments(call)
        variables = tuple(map(resolver.variable, unnamed))
        if not 1 <= len(variables) <= MOST_VARIABLES or len(set(variables)) < len(variables):
            raise call.error(
                f"gp() takes 1 to {MOST_VARIABLES} different variables, as in gp(x, z)."
            )
        bound = bind(keywords, ["cov", "by", "scale", "iso"], required=0, positional=0)
        cov = resolver.constant(bound["cov"]) if "cov" in bound else "exp_quad"
        if cov not in KERNELS:
            raise bound["cov"].error(
                f"cov must be one of {', '.join(map(repr, KERNELS))}.{did_you_mean(cov, KERNELS)}"
            )
        scale, iso = (
            name not in bound or resolver.flag(bound[name], name) for name in ("scale", "iso")
        )
        by = resolver.variable(bound["by"]) if "by" in bound else None
        # With one variable, either option leaves the model as it is.
        several = len(variables) > 1
        return [cls(call, variables, by, cov, scale and several, iso or not several)]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return {name for arg in split_arguments(call)[0] for name in names_in(arg)}

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([*self.variables, self.by])

    def check_beside(self, others: Sequence[TermSpec], learner: Learner) -> None:
        refuse_groups_as_numbers(self.by, others, learner)

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        own = self.variables, self.by
        alike = [x for x in part.terms if isinstance(x, type(self)) and (x.variables, x.by) == own]
        title = (
            self.source.text
            if len(alike) > 1
            else f"gp({', '.join(x.text for x in self.variables)})"
        )
        arguments = tuple(map(learner.number, self.variables))
        by = None if self.by is None else learner.single(self.by)
        title = title if by is None else f"{title}:{by.label}"
        levels: Sequence[str | None] = by.levels if isinstance(by, Factor) else [None]
        if len(levels) > MOST_LEVELS:
            raise DataError(
                f"{title} has {len(levels):,} levels, each with a process of its own; the limit is "
                f"{MOST_LEVELS}. For many groups, write s(x, g, bs='fs') or ar1(x, gr=g)."
            )
        return [self._fit_one(title, arguments, by, level, learner) for level in levels]

    def _fit_one(
        self,
        title: str,
        arguments: tuple[Expression, ...],
        by: Expression | None,
        level: str | None,
        learner: Learner,
    ) -> Term:
        read = partial(read_rows, arguments, by, level)
        places = learner.points(partial(_places, read), partial(_counts, read)).tally()
        name = title if level is None else f"{title}[{level}]"
        if places.count < FEWEST_PLACES:
            raise DataError(
                f"{name}: the rows have {places.count} distinct places, and a process needs "
                f"{FEWEST_PLACES}. Use a linear term."
            )
        for argument, (low, high) in zip(arguments, places.extent.T, strict=True):
            if low == high:
                raise DataError(f"{name}: {argument.label} is constant, at {low:g}. Leave it out.")
        unit, spans = self._units_and_spans(places)
        limits = places.extent.T.copy()
        process = Process(
            title, arguments, by, level, self.cov, self.iso, unit, spans, limits, places.count
        )
        term = first_form(process, places, learner.most_rows)
        learner.reserve(name, len(term.labels))
        return term

    def _units_and_spans(self, places: Tally) -> tuple[Array, Array]:
        mean = places.average()
        scaled = self.scale and self.iso
        unit = np.sqrt(places.average(lambda x: (x - mean) ** 2)) if scaled else np.ones(len(mean))
        quartiles = [np.ptp(np.quantile(np.unique(x), [0.25, 0.75])) for x in places.thinned().x.T]
        spans = np.minimum(np.ptp(places.extent, axis=0), _SPAN_IN_QUARTILES * np.array(quartiles))
        if self.scale and not self.iso:
            return unit, spans
        # The variables are then in one unit, and share a span.
        return unit, np.full(1 if self.iso else len(unit), np.sqrt(np.mean((spans / unit) ** 2)))


def _places(read: Callable[[Table], tuple[Array, Array]], table: Table) -> Array:
    return read(table)[0]


def _counts(read: Callable[[Table], tuple[Array, Array]], table: Table) -> Any:
    return read(table)[1] != 0
