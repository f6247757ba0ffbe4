"""Read a structure of the residuals, and learn its steps, visits or groups."""

# TermSpec documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distreg.arrays import Array
from distreg.copula import Arma, Arrangement, Correlation, Decay, Exchangeable, Unstructured
from distreg.copula.serial import OFF_GRID
from distreg.covariates.expressions import Column, Expression, Factor
from distreg.covariates.learner import Learner
from distreg.errors import DataError
from distreg.formula import Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, is_bar, whole
from distreg.formula.specs import columns_of, names_in
from distreg.terms.contract import Term, TermSpec
from distreg.terms.levels import bare, group_source
from distreg.terms.residual.term import ResidualTerm, Timeline

_ARGUMENTS = {
    "ar": ("time", "gr", "p"),
    "ma": ("time", "gr", "q"),
    "arma": ("time", "gr", "p", "q"),
    "cosy": ("time", "gr"),
    "unstr": ("time", "gr"),
}
_USAGE = {"cosy": "cosy(gr=g)", "unstr": "unstr(visit, gr=g)"}
# Gaps within this share of a step from a whole number of them are on a grid but for rounding.
_ROUNDING = 1e-5
# Dates this many days apart or more are taken for months, quarters or years, whose lengths vary.
_SHORTEST_MONTH = 28
# Where rows come in bursts the median gap is far from typical. It is at least this share of the
# mean gap.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class ResidualSpec(TermSpec):
    """One of the `calls`, which is the `function`. It adds no column to its part."""

    calls = tuple(_ARGUMENTS)
    advice_if_nested = "It describes the residuals, and stands alone: 'y ~ x + ar(time, gr=g)'."
    beside_expression = True

    source: Node = field(compare=False)
    function: str
    time: Node | None
    group: Product
    p: int
    q: int

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        function, resolver = call.value, expander.resolver
        bound = bind(call, _ARGUMENTS[function], required=0, positional=4)
        needed = {"cosy": ["gr"], "unstr": ["time", "gr"]}.get(function, ["time"])
        if any(name not in bound for name in needed) or any(map(is_bar, bound.values())):
            usage = _USAGE.get(function, f"{function}(time) or {function}(time, gr=g)")
            raise call.error(f"Write {usage}, with a column for each of those.")
        group: Product = ()
        if "gr" in bound:
            found = expander.plain(bound["gr"], "a group")
            if found.intercept is not None or len(found.products) != 1:
                raise bound["gr"].error("gr takes one group, as in gr=g or gr=a:b.")
            (group,) = found.products.values()

        def order(name: str) -> int:
            if name not in bound:
                return int(name in _ARGUMENTS[function])
            value = resolver.constant(bound[name])
            if function == "arma" and type(value) is int and value == 0:
                return 0
            return whole(bound[name], value, name, limits.LAGS)

        if function == "arma" and not order("p") + order("q"):
            raise call.error("With p=0 and q=0 the residuals are independent. Remove arma().")
        time = resolver.variable(bound["time"]) if "time" in bound else None
        return [cls(call, function, time, group, order("p"), order("q"))]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return names_in(call)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([self.time, *self.group])

    @property
    def group_columns(self) -> tuple[str, ...]:
        return columns_of(self.group)

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        own = {*map(bare, self.group)}
        for other in part.terms if self.function in _USAGE else ():
            if other.group_columns and any({*map(bare, x)} == own for x in other.includes):
                raise other.source.error(
                    f"{self.source.text} already has the correlation that the intercepts in "
                    f"{other.source.text} would give, and no data can tell the two apart. Keep one "
                    "of them, or write only slopes, as in (0 + x | g)."
                )
        return []

    def fit_residuals(self, learner: Learner) -> ResidualTerm:
        """Learn the structure from the training rows, which are all in one table."""
        time: Expression | None = None
        if self.time is not None:
            time = (learner.number if self.p + self.q else learner.single)(self.time)
            time = learner.factor(self.time) if self.function == "unstr" else time
        group = ":".join(bare(node).text for node in self.group)
        sources = tuple(group_source(node, learner) for node in self.group)
        timeline = Timeline(self.source.text, time, group, sources)
        points = timeline.arrange(learner.example.once_each())
        if len(points.starts) > len(points):
            where = f"within any {group}" if group else "at all"
            raise DataError(f"{self.source.text}: there are no two rows {where} to be correlated.")
        return ResidualTerm(self.source.text, self._correlation(time, points), timeline)

    def _correlation(self, time: Expression | None, points: Arrangement) -> Correlation:
        if self.function == "cosy":
            return Exchangeable(int(np.diff(points.starts).max()))
        if isinstance(time, Factor) and self.function == "unstr":
            if len(time.levels) > limits.VISITS:
                raise DataError(
                    f"{self.source.text}: {time.label!r} has {len(time.levels):,} visits; the "
                    f"limit is {limits.VISITS}, since each pair has a correlation. "
                    f"For more, or for uneven times, use ar({time.label}, gr=...)."
                )
            return Unstructured(time.levels)
        gaps = points.gaps[np.isfinite(points.gaps)]
        dated = isinstance(time, Column) and time.kind == "date"
        if (self.p, self.q) == (1, 0):
            return _decay(gaps, dated)
        step = _grid_step(gaps, OFF_GRID) or _common_divisor(gaps)
        if step is None:
            raise DataError(
                f"{self.source.text} needs times that are whole steps apart, but the gaps run from "
                f"{gaps.min():.6g} to {gaps.max():.6g} with no common step. Number the steps in a "
                "column, or use ar() with p=1, which takes any times."
            )
        return Arma(self.p, self.q, step)


def _grid_step(gaps: Array, tolerance: float) -> float | None:
    """Return the shortest gap, on average, if every gap is that near to a multiple of it."""
    counts = np.round(gaps / gaps[gaps < 1.5 * gaps.min()].mean())
    step = float(gaps.sum() / counts.sum())
    return step if (np.abs(gaps / step - counts) <= tolerance).all() else None


def _common_divisor(gaps: Array) -> float | None:
    return None if (gaps % 1).any() else float(np.gcd.reduce(gaps.astype(np.int64)))


def _decay(gaps: Array, dated: bool) -> Decay:
    """Let the correlation be negative only where most neighbours are one step of a grid apart."""
    median = float(np.quantile(gaps, 0.5, method="lower"))
    step = _grid_step(gaps, OFF_GRID if dated and gaps.min() >= _SHORTEST_MONTH else _ROUNDING)
    if step is not None and round(median / step) == 1:
        return Decay(step, signed=True)
    return Decay(max(median, _LEAST_SHARE * float(gaps.mean())), signed=False)
