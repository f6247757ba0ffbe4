"""From a formula, data and a family to a fitted design and its training rows."""

from typing import Any, cast

import pandas as pd

from distreg.design.columns import Mask
from distreg.design.design import Design, Predictor, Rows
from distreg.design.frames import (
    UnknownColumnError,
    as_frame,
    check_layout,
    column_names,
    explain_absence,
)
from distreg.design.groups import GroupTerm
from distreg.design.learner import Learner
from distreg.design.linear import LinearTerm
from distreg.design.predictors import Fitted, check_predictor, fit_predictor
from distreg.design.response import fit_response, read_weights
from distreg.design.table import Table
from distreg.design.term import Block
from distreg.design.variables import Factor
from distreg.errors import DataError, DataWarning, did_you_mean, warn
from distreg.families import Family, Hidden
from distreg.formula import Formula, LinearSpec, Node, PredictorSpec, parse, pointing_into
from distreg.formula.specs import columns_of

_CONSTANT = PredictorSpec(None, Node("literal", 1), "1", LinearSpec(True, ()))


def build_design(formula: str, data: Any, family: Family) -> tuple[Design, Family, Rows]:
    """Fit a formula's terms to the data.

    Parameters
    ----------
    formula : str
    data : DataFrame, dict of columns, or Polars or Arrow table
    family : Family

    Returns
    -------
    design : Design
    family : Family
        Bound to the response's categories, if it has any.
    rows : Rows
        The training rows: those with no missing value, and a weight above zero.
    """
    frame = as_frame(data)
    spec = parse(formula, column_names(frame))
    with pointing_into(formula):
        table, keep, dropped = _complete_rows(spec, frame, family)
        learner = Learner(table)
        weights = learner.number(spec.response.weights) if spec.response.weights else None
        if weights:
            keep[keep.copy()] = learner.weigh(read_weights(weights, table))
            if not keep.any():
                raise DataError(f"weights({weights.label}) is zero in every row.")
        response = fit_response(spec.response, weights, family, learner)
        if response.levels is not None:
            family = family.bind(response.levels)
        predictors = _fit_predictors(spec, family, learner)
    columns = {name: learner.describe(name) for name in table.series}
    design = Design(formula, response, predictors, columns)
    rows = design.rows(learner.table, keep, predictors, response="steps", groups=True)
    assert rows.response is not None
    family.validate(rows.response, response.name)
    _check_replication(design, family, rows)
    for name, predictor in predictors.items():
        blocks = cast(tuple[Block, ...], rows.blocks[name])
        check_predictor(predictor, blocks, name, implied_intercept=name in family.intercept_in)
    if dropped:
        warn(dropped, DataWarning)
    return design, family, rows


def _complete_rows(spec: Formula, frame: pd.DataFrame, family: Family) -> tuple[Table, Mask, str]:
    """Return the rows that have every column used, their mask, and a report of the others."""
    present = set(column_names(frame))
    for name, span in spec.mentions.items():
        if name not in present:
            raise UnknownColumnError(explain_absence(frame, name), span=span)
    series = [*filter(None, [family.sequence, family.time])] if isinstance(family, Hidden) else []
    used = (*columns_of([spec.response, *spec.parts]), *series)
    check_layout(frame, [name for name in used if name not in spec.mentions])
    if not len(frame):
        raise DataError("The data has no rows.")
    table = Table.of(frame, used)
    # Only the rows that are intervals need an upper end.
    optional = ("upper", "y", "censoring") if family.coupled else ("upper",)
    others = [node for field, node in vars(spec.response).items() if field not in optional]
    keep, missing = table.complete(dict.fromkeys([*columns_of([*others, *spec.parts]), *series]))
    if (
        family.coupled
        and keep.any()
        and not table.take(keep).complete(spec.response.y.columns)[0].any()
    ):
        raise DataError(f"The response {spec.response.y.text!r} is missing in every row.")
    worst = sorted(missing, key=missing.__getitem__, reverse=True)
    counts = ", ".join(f"{missing[name]:,} in {name!r}" for name in worst[:8])
    counts += ", ..." * (len(worst) > 8)
    if not keep.any():
        raise DataError(f"Every one of the {table.n:,} rows has a missing value ({counts}).")
    report = f"Dropped {table.n - keep.sum():,} of {table.n:,} rows for missing values ({counts})."
    report += " The steps around each now count as consecutive." * family.coupled
    return table.take(keep), keep, report if missing else ""


def _assign(spec: Formula, family: Family) -> dict[str, PredictorSpec]:
    """Give each parameter the part that names it most narrowly."""
    targets = {name: (name,) for name in family.parameters} | dict(family.aliases)
    parts = {family.first: spec.parts[0]}
    for part in spec.parts[1:]:
        assert part.parameter is not None
        name = part.parameter.value
        if name not in targets:
            raise part.parameter.error(
                f"The {family.name} family has no parameter {name!r}.{did_you_mean(name, targets)} "
                f"Its parameters are {', '.join(targets)}."
            )
        if name in parts:
            owner = "The first part" if name == family.first else "An earlier part"
            raise part.parameter.error(f"{owner} already models {name}. Put its terms in one part.")
        parts[name] = part
    widest_first = sorted(parts, key=lambda name: (name in family.aliases, len(targets[name])))[
        ::-1
    ]
    owners = {parameter: name for name in widest_first for parameter in targets[name]}
    for name, part in parts.items():
        if name not in owners.values() and part.text != "1":
            raise part.source.error(
                f"These terms model nothing: other parts replace them in every {name}."
            )
    return {p: parts[owners[p]] if p in owners else _CONSTANT for p in family.parameters}


def _fit_predictors(spec: Formula, family: Family, learner: Learner) -> dict[str, Predictor]:
    y = spec.response.y
    predictors: dict[str, Predictor] = {}
    fitted: dict[tuple[int, bool], Predictor] = {}
    smooths: Fitted = {}
    for name, part in _assign(spec, family).items():
        if len(y.columns) == 1 and y.columns[0] in part.columns:
            raise part.source.error(f"The response {y.columns[0]!r} cannot be its own predictor.")
        implied = name in family.intercept_in
        if implied and not part.linear.intercept:
            raise part.source.error(
                f"In the {family.name} family, {family.intercept_in[name]} is the intercept of "
                f"{name}, and cannot be removed."
            )
        if (id(part), implied) not in fitted:
            fitted[id(part), implied] = fit_predictor(
                part, learner, smooths, implied_intercept=implied
            )
        predictors[name] = fitted[id(part), implied]
    return predictors


def _check_replication(design: Design, family: Family, rows: Rows) -> None:
    """Catch a level for each row in the location, where it takes the place of the residuals."""
    assert rows.response is not None
    first = family.aliases.get(family.first, (family.first,))
    others = [p for name, p in design.predictors.items() if name not in first]
    repeated = rows.response.weights is not None and rows.response.weights.max() > 1
    if family.discrete or repeated or not any(t.labels for p in others for t in p.terms):
        return
    for term in dict.fromkeys(term for name in first for term in design.predictors[name].terms):
        if isinstance(term, GroupTerm) and len(term.levels) == rows.n:
            warn(
                f"{term.name}: each of the {rows.n:,} groups has one row, so the data cannot tell "
                "the groups' variation from the residual variation. Remove the term, or group by "
                "a column whose values repeat.",
                DataWarning,
            )
        for variable in term.variables if isinstance(term, LinearTerm) else ():
            if isinstance(variable, Factor) and len(variable.levels) == rows.n:
                raise DataError(
                    f"{variable.label!r} has a level for each of the {rows.n:,} rows, such as "
                    f"{variable.levels[0]!r}, so it fits every row exactly. If it is an "
                    "identifier, remove it from the formula."
                )
