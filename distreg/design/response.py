"""The response, with its trials, weights, censoring and truncation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Column, Expression, Factor, Operation, checked, labels_of
from distreg.covariates.learner import BOOLS, Learner
from distreg.data.columns import label_of
from distreg.data.frames import as_frame
from distreg.data.table import Table
from distreg.data.text import fold, is_plain_number, listing
from distreg.design.composition import fit_composition, parts_of
from distreg.design.known_errors import KnownErrors, fit_errors
from distreg.design.series import SeriesTerm, fit_series
from distreg.design.weights import Weighting, fit_weights, read_weights
from distreg.errors import DataError
from distreg.families import Family, Hidden, Response
from distreg.formula import Node, ResponseSpec, limits
from distreg.formula.functions import ELEMENTWISE
from distreg.formula.specs import columns_of

_CENSORING = {
    **dict.fromkeys(["0", "false", "none"], 0.0),
    **dict.fromkeys(["1", "true", "right"], 1.0),
    **dict.fromkeys(["-1", "left"], -1.0),
    **dict.fromkeys(["2", "interval"], 2.0),
}


@dataclass(frozen=True, eq=False)
class ResponseTerm:
    """The fitted left of a formula.

    Attributes
    ----------
    levels : tuple or None
        The categories of a binary, ordered or nominal response: numbers, bools or text.
    series : SeriesTerm or None
        How the rows of a hidden Markov model are ordered.
    weights : Expression or None
        What multiplies each row's log likelihood. Precision weights do not.
    weighting : Weighting or None
    censored : tuple of int or None
        How many training rows are left-, right- and interval-censored. Format version 1 lacks it.
    errors : KnownErrors or None
    """

    y: Expression
    levels: tuple[Any, ...] | None
    trials: Expression | None
    weights: Expression | None
    censoring: str | Expression | None  # a column's name, as it may hold codes or words
    upper: Expression | None
    lower_bound: Expression | None
    upper_bound: Expression | None
    series: SeriesTerm | None
    weighting: Weighting | None
    censored: tuple[int, ...] | None = None
    errors: KnownErrors | None = None

    @property
    def name(self) -> str:
        """The response as typed, such as ``log(y)``."""
        return self.y.label

    @property
    def column(self) -> str | None:
        """The one data column that the response comes from, if there is just one."""
        return self.y.columns[0] if len(self.y.columns) == 1 else None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every data column left of the first ``~``."""
        others = columns_of([self.weights, self.precisions, self.upper])
        return tuple(dict.fromkeys([*self.required(observed=True), *others]))

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that a row may lack a value in, and still have a density."""
        return columns_of([self.upper])

    @property
    def precisions(self) -> Expression | None:
        """The weights, if they are precisions."""
        return self.weighting.precisions if self.weighting else None

    @property
    def repeats_rows(self) -> bool:
        """Whether a weight of 2 stands for two rows, and not for one that matters more."""
        return self.weighting is not None and self.weighting.type == "frequency"

    @property
    def total(self) -> Expression | None:
        """The sum of the columns, if the response has several."""
        if not (parts := parts_of(self.y)):
            return None
        return Operation("total", ("+",) * (len(parts) - 1), parts)

    def margin(self, place: int, *, counts: bool) -> "ResponseTerm":
        """Return one of several columns as a response: `counts` out of their total, or a share."""
        assert self.levels and self.total
        name, part = self.levels[place], parts_of(self.y)[place]
        if counts:
            return replace(self, y=replace(part, label=name), levels=None, trials=self.total)
        return replace(self, y=Operation(name, ("/",), (part, self.total)), levels=None)

    def required(self, *, observed: bool) -> tuple[str, ...]:
        """Return the columns that a row needs for a prediction or, if `observed`, a density."""
        known = columns_of([self.trials, self.lower_bound, self.upper_bound])
        if not observed:
            return known
        known += columns_of([self.errors])
        if isinstance(self.censoring, str):
            return (*self.y.columns, *known, self.censoring)
        return (*self.y.columns, *known, *columns_of([self.censoring]))

    def read_steps(self, table: Table) -> Response:
        """Return the response of a series, with NaN in the steps that lack one."""
        assert self.series
        known = replace(self.read(table, observed=False), **self.series.read(table))
        needed = self.required(observed=True)
        if table.series.keys() >= set(needed) and (seen := table.complete(needed)[0]).any():
            read = self.read(table.take(seen), observed=True)
            for field in ("y", "weights", "censoring", "upper"):
                if (values := getattr(read, field)) is not None:
                    whole = np.full(table.n, 0.0 if field == "censoring" else np.nan)
                    whole[seen] = values
                    known = replace(known, **{field: whole})
        return known

    def read(self, table: Table, *, observed: bool) -> Response:
        """Return the response of each row. Weights are read if the table has their columns."""
        fields: dict[str, Any] = {
            "trials": self.trials and checked(self.trials, table),
            "lower_bound": self.lower_bound and _bound(self.lower_bound, table),
            "upper_bound": self.upper_bound and _bound(self.upper_bound, table),
        }
        if not observed:
            return Response(np.full(table.n, np.nan), **fields)
        columns = [checked(part, table) for part in parts_of(self.y)]
        y = np.column_stack(columns) if columns else checked(self.y, table)
        if self.weights and table.series.keys() >= set(self.weights.columns):
            fields["weights"] = read_weights(self.weights, table)
        if self.censoring:
            fields["censoring"], fields["upper"] = self._censoring(self.censoring, y, table)
        return Response(y, **fields)

    def log_jacobian(self, data: Any) -> Array | None:
        """Return log |d response / d column| for each row of `data`, NaN where it is missing.

        The result is None unless the response is a known one-to-one function of one column.
        """
        if self.column is None:
            return None
        table = Table.of(as_frame(data), [self.column])
        present, _ = table.complete([self.column])
        with np.errstate(all="ignore"):
            slope = _slope(self.y, table.take(present))
            if slope is None:
                return None
            result = np.full(table.n, np.nan)
            result[present] = np.log(np.abs(slope))
        return result

    def _censoring(
        self, source: str | Expression, y: Array, table: Table
    ) -> tuple[Array, Array | None]:
        found, name = labels_of(source, table), getattr(source, "label", source)
        if unknown := [label for label in found.labels if fold(label) not in _CENSORING]:
            raise DataError(
                f"cens({name}) has the value {listing(unknown)}. It takes 0, False or 'none' for "
                "an observed row, 1, True or 'right', -1 or 'left', and 2 or 'interval'."
            )
        codes = np.array([_CENSORING[fold(label)] for label in found.labels])[found.codes]
        if not (interval := codes == 2).any():
            return codes, None
        if self.upper is None:
            raise DataError(
                f"cens({name}) marks an interval (2) {table.where(interval)}, but gives no upper "
                f"end: write cens({name}, upper). If 1 is censored and 2 an event, as in R's "
                f"survival, write cens({name} == 1)."
            )
        absent = any(name not in table.series for name in self.upper.columns)
        lacking = interval if absent else interval & ~table.complete(self.upper.columns)[0]
        if lacking.any():
            raise DataError(
                f"{self.upper.label!r}, the upper end of an interval, is missing "
                f"{table.where(lacking)}. Mark a row with no upper end as right-censored."
            )
        upper = y.copy()
        upper[interval] = _bound(self.upper, table.take(interval))
        return codes, upper


def _bound(bound: Expression, table: Table) -> Array:
    """Return a bound, for which infinity means that there is none."""
    return bound.read(table) if isinstance(bound, Column) else checked(bound, table, infinite=True)


def _slope(y: Expression, table: Table) -> Array | None:
    """Differentiate an expression in which the column occurs once, through one-to-one steps."""
    if not isinstance(y, Operation):
        bare = isinstance(y, Column) or (isinstance(y, Factor) and isinstance(y.source, str))
        return np.ones(table.n) if bare else None
    places = [place for place, arg in enumerate(y.args) if arg.columns]
    if len(places) != 1 or (slope := _slope(y.args[places[0]], table)) is None:
        return None
    if function := ELEMENTWISE.get(y.operations[0]):
        return function.slope and slope * function.slope(checked(y.args[0], table))
    for step in range(max(places[0], 1), len(y.args)):
        left = Operation("", y.operations[: step - 1], y.args[:step]) if step > 1 else y.args[0]
        a, b, on_right = left.evaluate(table), y.args[step].evaluate(table), step == places[0]
        match y.operations[step - 1]:
            case "+" | "-":
                continue
            case "*":
                slope = slope * (a if on_right else b)
            case "/":
                slope = slope * a / b**2 if on_right else slope / b
            case "^" if on_right:
                slope = slope * a**b * np.log(a)
            case "^" if (a >= 0).all() or (b % 2 == 1).all():
                slope = slope * b * a ** (b - 1)
            case _:
                return None
    return slope


def fit_response(spec: ResponseSpec, family: Family, learner: Learner) -> ResponseTerm:
    """Fit the response as the family reads it. The learner takes on its weights."""
    weights, weighting = fit_weights(spec, family, learner)

    def number(node: Node | None) -> Expression | None:
        return learner.number(node) if node else None

    if family.needs_trials and spec.trials is None:
        raise spec.y.error(
            f"The {family.name} family needs the number of trials: '{spec.y.text} | trials(n) ~ "
            "...'. For one trial a row, use family='bernoulli'."
        )
    # In a series, steps without a response are among the rows.
    present = learner.having(spec.y.columns)
    y, levels = fit_composition(spec, family, present) or _fit_y(spec.y, family, present)
    cens = spec.censoring
    return ResponseTerm(
        y,
        levels,
        number(spec.trials),
        weights,
        cens.value if cens and cens.kind == "column" else number(cens),
        number(spec.upper),
        number(spec.lower_bound),
        number(spec.upper_bound),
        fit_series(family, learner) if isinstance(family, Hidden) else None,
        weighting,
        errors=fit_errors(spec, family, learner),
    )


def _fit_y(node: Node, family: Family, learner: Learner) -> tuple[Expression, tuple | None]:
    kind, y = family.response_kind, learner.single(node)
    logical = isinstance(y, Factor) and set(y.levels) <= set(BOOLS)
    if isinstance(y, Factor) and logical and (kind in ("number", "binary")) and not node.options:
        return Factor(y.label, y.source, BOOLS), (False, True) if kind == "binary" else None
    if not isinstance(y, Factor) and kind == "number":
        return y, None
    if not isinstance(y, Factor) and kind == "binary":
        _check_two_codes(y, learner)
        return y, (0, 1)
    y = learner.factor(node)
    dtype = learner.example.series[node.value].dtype if learner.kind(node) == "category" else None
    if kind == "binary" and dtype is not None and len(y.levels) < len(dtype.categories) == 2:
        y = Factor(y.label, y.source, tuple(map(label_of, dtype.categories)))
    count, shown = len(y.levels), listing(y.levels)
    takers = "'bernoulli'" if count == 2 else "'categorical' or, if they are ordered, 'cumulative'"
    if kind == "number" or (kind == "binary" and count > 2):
        raise DataError(
            f"The response {y.label!r} has {count:,} labels ({shown}), which the {family.name} "
            f"family cannot take. Use family={takers}; if they stand for numbers, convert the "
            "column with .astype(float)."
        )
    if count < 2:
        raise DataError(
            f"The response {y.label!r} has only one category, {shown}, in the rows used."
        )
    if count > limits.CATEGORIES:
        raise DataError(
            f"The response {y.label!r} has {count:,} categories; the limit is "
            f"{limits.CATEGORIES}. Merge some, or use a family for numbers."
        )
    numeric = all(map(is_plain_number, y.levels))
    if kind == "ordered" and not learner.has_order(node, y):
        raise DataError(
            f"The response {y.label!r} is text ({shown}) with no declared order. Declare it: "
            "pandas.Categorical(..., categories=[lowest, ..., highest], ordered=True)."
        )
    return y, tuple(map(_value, y.levels)) if numeric or logical else y.levels


def _check_two_codes(y: Expression, learner: Learner) -> None:
    """Refuse codes such as 1 and 2: either may be the success."""
    tally = learner.values(y).tally()
    low, high = tally.extent[:, 0]
    if tally.count == 2 and (low, high) != (0, 1):
        raise DataError(
            f"The response {y.label!r} is coded {low:g} and {high:g}, not 0 and 1. Say which is "
            f"the success: I({y.label} == {high:g}) ~ ..."
        )


def _value(label: str) -> Any:
    """Return the number or bool whose label this is, or else the label."""
    if label in BOOLS:
        return label == "True"
    number = int(label) if label.lstrip("-").isdigit() else float(label)
    return number if label_of(number) == label else label
