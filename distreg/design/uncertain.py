"""Fit the variables of ``me()`` and ``mi()``, and give each a model for its true values.

That model is normal, with the parameters ``mu(x)`` and ``sigma(x)``. Each is an ordinary linear
predictor, and may have a part in the formula. By default the mean is a regression on the other
predictors: to leave out one that x is correlated with would bias the coefficients of both. Several
uncertain variables form a chain of such regressions, each on those before it, as in Ibrahim,
Lipsitz and Chen (1999).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Expression, Factor, Measured, Uncertain, checked, cross
from distreg.covariates.learner import Learner
from distreg.data.pieces import Pieces
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.design.assignment import PartSpec
from distreg.design.design import Design
from distreg.errors import ColumnError, DataError
from distreg.families import Family
from distreg.formula import Formula, LinearSpec, Node, PredictorSpec, Product, limits
from distreg.formula.specs import columns_of, leaves
from distreg.formula.uncertain import (
    OWN,
    is_own,
    is_uncertain,
    name_of,
    own_parameters,
    uncertain_in,
)
from distreg.terms import Rows, TermSpec
from distreg.terms.levels import group_source
from distreg.terms.registry import group_intercepts

_IMPUTED = "Impute it with another tool, and pass the completed tables as data=[d1, d2, ...]."
# A mean and an sd need this many distinct values. Two would be a factor that is coded as numbers.
_FEWEST_VALUES = 3
# Values whose spread within groups is below this share of their whole spread belong to the groups.
_ROUNDING = 1e-6


def with_own_models(spec: Formula[TermSpec], family: Family, learner: Learner) -> Formula[TermSpec]:
    """Fit the uncertain variables. Return the formula with both parts of each one's own model."""
    if not (calls := uncertain_in(*spec.parts)):
        return spec
    _refuse_combinations(spec, family, calls)
    typed = {part.parameter.value: part for part in spec.parts if is_own(part) and part.parameter}
    outer = [part for part in spec.parts if not is_own(part)]
    parts, ordered = list(outer), _in_order(calls, typed)
    for place, call in enumerate(ordered):
        learner.uncertain[call] = variable = _fit_variable(call, learner)
        mean, sd = variable.parameters
        parts.append(typed.get(mean) or _regression(call, outer, ordered[:place], learner))
        parts.append(typed.get(sd) or _part(sd, call, (), ()))
    return replace(spec, parts=tuple(parts))


def advice_on_missing(spec: Formula[TermSpec], missing: Iterable[str], learner: Learner) -> str:
    """Say how to keep the rows that were dropped for want of these columns, if any predicts."""
    errors = columns_of(x for call in uncertain_in(*spec.parts) for x in call.args[1:])
    groups = {name for part in spec.parts for term in part.terms for name in term.group_columns}
    inputs = columns_of(part.expression for part in spec.parts)
    predictors = {*columns_of(spec.parts)} - {*errors, *groups, *inputs}
    if not (names := [name for name in missing if name in predictors]):
        return ""
    numbers = [x for x in names if learner.kind(Node("column", x)) == "number"]
    if not numbers:
        return " mi() keeps rows that lack a number. For a factor, pass imputed tables as a list."
    x = numbers[0] if numbers[0].isidentifier() else f"`{numbers[0]}`"
    measured = (call for call in uncertain_in(*spec.parts) if numbers[0] in call.args[0].columns)
    term = next((f"mi{call.text.removeprefix(call.value)}" for call in measured), f"mi({x})")
    return f" To keep the rows that lack a predictor, write it as {term}."


def check_dimensions(design: Design, rows: Pieces[Rows]) -> None:
    """Refuse rows whose integral over their true values would take too long."""
    slopes = design.of_response.slopes
    moved, direct = (list(dict.fromkeys(each)) for each in zip(*slopes, strict=True))

    def most_unknown(own: Rows) -> int:
        return int(np.sum([x.measured(own.inputs).uncertain for x in direct], axis=0).max())

    if len(moved) > limits.INTEGRAL and (most := rows.reduce(most_unknown, max)) > limits.INTEGRAL:
        raise DataError(
            f"Some rows lack the true values of {most} of {join_names([x.name for x in direct])}, "
            f"which act on {len(moved)} parameters: {join_names(moved)}. One of these numbers must "
            f"be at most {limits.INTEGRAL}. For missing values, pass imputed tables instead: "
            "data=[d1, d2, ...]."
        )


def _refuse_combinations(spec: Formula[TermSpec], family: Family, calls: Sequence[Node]) -> None:
    if family.coupled:
        raise calls[0].error(
            f"{calls[0].value}() needs rows that are independent, and the steps of a hidden Markov "
            "model are not."
        )
    if len(calls) > limits.UNCERTAIN:
        raise calls[limits.UNCERTAIN].error(
            f"A model may have at most {limits.UNCERTAIN} predictors in me() and mi(). For more "
            "with missing values, pass imputed tables as data=[d1, d2, ...]."
        )


def _in_order(calls: Sequence[Node], typed: dict[str, PartSpec]) -> list[Node]:
    """Put each variable after those in its own model. Those with a default come late."""
    parts = {call: typed.get(own_parameters(name_of(call.args[0]))[0]) for call in calls}
    done: list[Node] = []

    def visit(call: Node, path: list[Node]) -> None:
        if call in path:
            circle = " -> ".join(name_of(x.args[0]) for x in [*path[path.index(call) :], call])
            raise call.error(f"The model of {name_of(call.args[0])} depends on itself: {circle}.")
        if call not in done:
            for other in uncertain_in(part) if (part := parts[call]) else ():
                visit(other, [*path, call])
            done.append(call)

    for call in sorted(calls, key=lambda call: parts[call] is None):
        visit(call, [])
    return done


def _recorded(x: Node, learner: Learner) -> Learner:
    """Return the training rows that have a value of x."""
    seen = Learner(learner.tables.map(lambda table: table.take(table.complete(x.columns)[0])))
    seen.weights = learner.weights
    return seen


def _fit_variable(call: Node, learner: Learner) -> Uncertain:
    x, *error = call.args
    label, seen = f"{call.value}({x.text})", _recorded(x, learner)
    if not seen.n:
        raise ColumnError(f"{x.text} is missing in every row.", span=x.span)
    advice = _IMPUTED if call.value == "mi" else "Misclassified levels are not supported."
    if isinstance(fitted := seen.single(x), Factor):
        raise ColumnError(
            f"{x.text} is a factor, and {call.value}() is for numbers that vary continuously. "
            f"{advice}",
            span=x.span,
        )
    values = seen.values(fitted)
    if (count := values.tally().count) < _FEWEST_VALUES:
        raise ColumnError(
            f"{x.text} has only {'two values, as a factor might' if count > 1 else 'one value'}, "
            f"and {call.value}() is for numbers that vary continuously. {advice}",
            span=x.span,
        )
    for name in call.columns:  # so that they are described by their numbers, of all rows
        if learner.kind(column := Node("column", name, text=name)) == "number":
            learner.number(column)
    centre = float(values.average()[0])
    unit = float(np.sqrt(values.average(lambda x: (x - centre) ** 2)[0]))
    sd: Expression | None = seen.number(error[0]) if error else None
    variable = Uncertain(label, name_of(x), fitted, sd, call.value == "mi", centre, unit)
    if error:
        _check_errors(variable, seen, error[0])
    return variable


def _check_errors(variable: Uncertain, seen: Learner, typed: Node) -> None:
    try:
        least = seen.tables.reduce(lambda table: Measured(*variable.read(table).T).error.min(), min)
    except DataError as error:
        raise ColumnError(str(error), span=typed.span) from None
    if least >= variable.unit:
        raise ColumnError(
            f"An error sd of {least:.3g} would explain all the spread of {variable.name}, whose sd "
            f"is {variable.unit:.3g}, and leave the true values none. It must be an sd, and not a "
            f"variance, in the units of {variable.name}.",
            span=typed.span,
        )


def _part(
    name: str, call: Node, products: Sequence[Product], groups: Sequence[Product]
) -> PartSpec:
    products = sorted(products, key=len)
    texts = [":".join(x.text for x in product) for product in products]
    texts += [f"(1 | {':'.join(x.text for x in group)})" for group in groups]
    terms = [group_intercepts(call, group) for group in groups]
    linear = LinearSpec(True, tuple(products))
    parameter = Node(OWN, name, text=name, span=call.span)
    return PredictorSpec(parameter, call, " + ".join(texts) or "1", linear, tuple(terms))


def _regression(
    call: Node, outer: Sequence[PartSpec], earlier: Sequence[Node], learner: Learner
) -> PartSpec:
    """Return the default part for the mean of a variable's true values.

    It has the first part's linear terms, a main effect of each other predictor, an intercept for
    each group, and the `earlier` uncertain variables.
    """
    products = [x for x in outer[0].linear.products if not any(map(is_uncertain, x))]
    terms = [term for part in outer for term in part.terms]
    others = [x for part in outer for product in part.linear.products for x in product]
    others += [offset for part in outer for offset in part.offsets]
    others += [x for part in outer for x in _inputs_of(part)]
    others += [x for term in terms for x in term.main_effects(learner)]
    for x in (x for x in others if not is_uncertain(x)):
        # A second function of the same columns might be collinear with the first.
        if not {*x.columns} <= {*columns_of(x for product in products for x in product)}:
            products.append((x,))
    variable = learner.uncertain[call]
    seen, shared = _recorded(call.args[0], learner), dict.fromkeys(x.shared_by for x in terms)
    groups = [x for x in shared if x and _varies_within(x, variable, seen)]
    return _part(variable.parameters[0], call, [*products, *((x,) for x in earlier)], groups)


def _inputs_of(part: PartSpec) -> list[Node]:
    """List the columns inside a part's ``nl()``."""
    return [x for x in leaves(part.expression) if x.kind == "column"] if part.expression else []


def _varies_within(group: Product, variable: Uncertain, seen: Learner) -> bool:
    """Say whether some group has two different values, without which they would all be fitted."""
    sources = [group_source(node, seen) for node in group]
    widest = seen.tables.reduce(partial(_widest_range, sources, variable), max)
    return bool(widest > _ROUNDING * variable.unit)


def _widest_range(sources: list, variable: Uncertain, table: Table) -> Array:
    (codes, labels), values = cross(sources, table), checked(variable.x, table)
    lowest = np.full(len(labels), np.inf)
    np.minimum.at(lowest, codes, values)
    return (values - lowest[codes]).max()
