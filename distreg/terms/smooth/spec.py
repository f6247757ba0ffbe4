"""Read ``s()``, ``te()`` and ``ti()``, and learn their bases."""

# TermSpec documents the methods.
# ruff: noqa: D102

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, takewhile
from typing import Any

from distreg.bases import Smooth, make_deviations, make_smooth, make_sphere
from distreg.covariates.expressions import Column, Crossing, Expression, Factor
from distreg.covariates.learner import Learner, naming
from distreg.data.points import Points
from distreg.errors import DataError, OptionError
from distreg.formula import Node, PredictorSpec, Product, limits
from distreg.formula.algebra import Expander
from distreg.formula.expressions import Resolver, bind, is_number, split_arguments
from distreg.formula.specs import columns_of, names_in
from distreg.terms.contract import TermSpec, refuse_groups_as_numbers
from distreg.terms.levels import bare
from distreg.terms.smooth.block import is_banded
from distreg.terms.smooth.options import (
    DEVIATIONS,
    OPTIONS,
    SPHERE,
    check_basis_names,
    is_cycle,
    knots_along,
    read_options,
)
from distreg.terms.smooth.term import SelectedTerm, SmoothTerm, covariates_of, has_level

_FEWEST_ROWS = 5  # of a level that gets its own smooth


@dataclass(frozen=True)
class SmoothSpec(TermSpec):
    """``s()``, ``te()`` or ``ti()``. The options are as `read_options` gives them."""

    calls = ("s", "te", "ti")
    advice_if_nested = "For a curve per level, write s(x, by=g)."

    source: Node = field(compare=False)
    kind: str
    variables: tuple[Node, ...]
    by: Node | None
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Any]:
        return [_read_smooth(call, expander.resolver)]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        variables, keywords = split_arguments(call)
        if call.value == "ti" and len(variables) > 1:
            variables = []  # a pure interaction, like x:z
        by = [arg for arg in keywords.args if arg.value == "by"]
        return {name for arg in (*variables, *by) for name in names_in(arg)}

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of([*self.variables, self.by])

    @property
    def by_variables(self) -> Product:
        """The variables of `by`: none, one, or several that are crossed."""
        if self.by is None:
            return ()
        return self.by.args if self.by.kind == "chain" and ":" in self.by.value else (self.by,)

    @property
    def short_name(self) -> str:
        """Its name without its options and its ``by``."""
        return f"{self.kind}({', '.join(variable.text for variable in self.variables)})"

    @property
    def deviates(self) -> bool:
        """Whether it is the departures of a factor's levels from a common curve."""
        return dict(self.options).get("bs") == DEVIATIONS

    @property
    def may_grow(self) -> bool:
        """Whether the user has left the size of its basis open."""
        return not dict(self.options).keys() & {"k", "knots"}

    def basis(self, points: Points, x: Expression, centre: bool, **changes: Any) -> Smooth:
        """Build its basis, with `changes` to its options. `x` is its first argument."""
        options = dict(self.options) | changes
        options.pop("select", None)
        check_basis_names(options)
        if "knots" in options:
            options["knots"] = knots_along(x, options["knots"])
        if options.get("bs") == SPHERE:
            return make_sphere(points, k=options.get("k"), centre=centre)
        if self.deviates:
            options["bs"] = ("cc",) if is_cycle(options) else None
            return make_deviations(points, centre=centre, **options)
        return make_smooth(points, kind=self.kind, centre=centre, **options)

    def requires(self, learner: Learner, present: Callable[[Product], bool]) -> Sequence[Product]:
        """Ask for the effects of a factor `by`: its smooths are centred, so they hold none."""
        by = self.by_variables
        if present(by) or not all(isinstance(learner.variable(node), Factor) for node in by):
            return []
        return [product for size in range(len(by)) for product in combinations(by, size + 1)]

    def check_beside(self, others: Sequence[TermSpec], learner: Learner) -> None:
        refuse_groups_as_numbers(self.by, others, learner)

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> list[SmoothTerm]:
        """Name it as briefly as keeps it apart, and use its basis again in other parts."""
        alike = [x for x in specs_among(part) if (x.short_name, x.by) == (self.short_name, self.by)]
        name = self.source.text if len(alike) > 1 else self.short_name
        centre = _constants_are_elsewhere(self, learner, part) if self.deviates else None
        return learner.once(
            (self, name, centre), partial(_fit_smooths, self, name, learner, centre)
        )


def specs_among(part: PredictorSpec[TermSpec]) -> list[SmoothSpec]:
    """Return the smooths of one part of a formula."""
    return [term for term in part.terms if isinstance(term, SmoothSpec)]


def _read_by(node: Node, resolver: Resolver) -> Node:
    """Read one variable, or the crossing ``a:b``."""
    if node.kind == "chain" and set(node.value) == {":"}:
        return replace(node, args=tuple(map(resolver.variable, node.args)))
    return resolver.variable(node)


def _read_smooth(call: Node, resolver: Resolver) -> SmoothSpec:
    unnamed, keywords = split_arguments(call)
    for arg in unnamed[1:]:
        if is_number(arg.value):
            raise arg.error(f"The size of a smooth needs its name: k={arg.text}.")
    variables = tuple(map(resolver.variable, unnamed))
    if not 1 <= len(variables) <= limits.SMOOTH_VARIABLES:
        raise call.error(f"A smooth takes 1 to {limits.SMOOTH_VARIABLES} variables, as in s(x).")
    if len(set(variables)) < len(variables):
        raise call.error("A smooth's variables must differ from one another.")
    bound = bind(keywords, OPTIONS, required=0, positional=0)
    by = _read_by(bound["by"], resolver) if "by" in bound else None
    options = read_options(call, bound, len(variables), resolver)
    return SmoothSpec(call, call.value, variables, by, tuple(options.items()))


def _variable_and_factor(spec: SmoothSpec, learner: Learner) -> tuple[Node, Node]:
    """Tell apart the arguments of ``s(x, g, bs='sz')``. Of two numbers, the last is the factor."""
    first, last = spec.variables
    return (last, first) if isinstance(learner.single(first), Factor) else (first, last)


def _constants_are_elsewhere(
    spec: SmoothSpec, learner: Learner, part: PredictorSpec[TermSpec]
) -> bool:
    """Say whether another term has the main effect of the factor of ``s(x, g, bs='sz')``."""
    products = [*part.linear.products, *(own for term in part.terms for own in term.includes)]
    effects = [product[0] for product in products if len(product) == 1]
    earlier = takewhile(lambda other: other != spec, specs_among(part))
    effects += [_variable_and_factor(other, learner)[1] for other in earlier if other.deviates]
    return bare(_variable_and_factor(spec, learner)[1]) in map(bare, effects)


def _fit_arguments(spec: SmoothSpec, name: str, learner: Learner) -> tuple[Expression, ...]:
    if spec.deviates:
        variable, factor = _variable_and_factor(spec, learner)
        if isinstance(x := learner.single(variable), Factor):
            raise DataError(
                f"{name}: bs='sz' needs a variable of numbers and a factor, and both of these are "
                f"factors. Write {variable.text}:{factor.text} for their interaction."
            )
        return x, learner.factor(factor)
    arguments = tuple(map(learner.single, spec.variables))
    for argument in arguments:
        if isinstance(argument, Factor):
            raise DataError(
                f"{name}: a smooth needs numbers, but {argument.label!r} is a factor, with levels "
                f"such as {argument.levels[0]!r}. Write it as a term of its own, as a group "
                f"(1 | {argument.label}), or as s(x, by={argument.label})."
            )
        on_sphere = dict(spec.options).get("bs") == SPHERE
        if on_sphere and isinstance(argument, Column) and argument.kind != "number":
            raise DataError(f"{name}: bs='sos' needs degrees, but {argument.label!r} holds times.")
    return arguments


def _fit_by(spec: SmoothSpec, learner: Learner) -> Expression | None:
    if len(spec.by_variables) < 2:
        return None if spec.by is None else learner.single(spec.by)
    label, sources = ":".join(node.text for node in spec.by_variables), []
    for node in spec.by_variables:
        if not isinstance(factor := learner.single(node), Factor):
            raise node.error(
                f"by={label} crosses factors, and {node.text} holds numbers. Write C({node.text}) "
                "for a curve at each of its values."
            )
        sources.append(factor.source)
    levels = learner.labels(*sources)
    if len(set(levels)) < len(levels):
        raise DataError(f"by={label}: two cells get the same name. Take the ':' out of the labels.")
    return Factor(label, Crossing(tuple(sources)), levels)


def _fit_smooths(
    spec: SmoothSpec, name: str, learner: Learner, centre: bool | None
) -> list[SmoothTerm]:
    """Fit a smooth, which for a factor ``by`` is one term for each level.

    Unless `centre` says otherwise, only a numeric ``by`` leaves it the constant.
    """
    arguments = _fit_arguments(spec, name, learner)
    by = _fit_by(spec, learner)
    options = dict(spec.options)
    title = name if by is None else f"{name}:{by.label}"
    subsets: dict[str, str | None] = {title: None}
    if isinstance(by, Factor):
        _check_levels(name, by, learner)
        subsets = {f"{title}[{level}]": level for level in by.levels}

    def reserve(size: int) -> None:
        if size * len(subsets) > limits.COLUMNS:
            raise DataError(
                f"{spec.source.text} makes {size * len(subsets):,} columns, {size:,} for each of "
                f"{len(subsets):,} levels; the limit is {limits.COLUMNS:,}. Lower k, or merge "
                "levels."
            )
        # A banded smooth keeps two numbers a row, and a level's mark takes an eighth of one.
        banded = is_banded(len(arguments), size, learner.most_rows, learner.n * size * len(subsets))
        learner.reserve(spec.source.text, 2 + len(subsets) // 8 if banded else size * len(subsets))

    if centre is None:
        centre = by is None or isinstance(by, Factor)
    record = SelectedTerm if "select" in options else SmoothTerm
    size_is_known = "k" in options and not spec.deviates
    if size_is_known:
        reserve(math.prod(options["k"]))
    terms: list[SmoothTerm] = []
    for label, level in subsets.items():
        rows = partial(has_level, by, level) if isinstance(by, Factor) else None
        points = learner.points(partial(covariates_of, arguments), rows)
        with naming(spec.source, label):
            smooth = spec.basis(points, arguments[0], centre)
            if "select" in options and smooth.penalties.any(axis=0).all():
                raise OptionError(
                    "all of this smooth is penalised already, so it can vanish whole without "
                    "select=True, bs='ts' or bs='cs'. Leave that out."
                )
        if not terms and not size_is_known:
            reserve(smooth.size)
        terms.append(record(label, smooth, arguments, by, level, spec.kind, title))
    return terms


def _check_levels(name: str, by: Factor, learner: Learner) -> None:
    sizes = learner.counts(by).max(axis=0)
    if sizes.min() < _FEWEST_ROWS:
        raise DataError(
            f"{name}:{by.label}[{by.levels[sizes.argmin()]}]: too few rows have this level "
            f"({sizes.min():g}); a smooth of its own needs {_FEWEST_ROWS}. Merge it with another "
            f"level, leave its rows out, or share one curve: {name} + (1 | {by.label})."
        )
