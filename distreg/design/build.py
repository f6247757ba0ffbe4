"""From a formula, data and a family to a fitted design and its training rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.covariates.learner import Learner
from distreg.covariates.structures import Structures
from distreg.data.frames import (
    as_frame,
    as_table,
    check_layout,
    column_names,
    explain_absence,
    is_partitioned,
)
from distreg.data.imputed import in_table
from distreg.data.pieces import Pieces
from distreg.data.table import Table
from distreg.data.totals import check_totals
from distreg.design.assignment import Assigned, assign_parts, parse_for
from distreg.design.baseline import fit_baseline, with_baseline
from distreg.design.decision import with_decision
from distreg.design.design import Design, Predictor
from distreg.design.identification import Anchored, check_design
from distreg.design.imputed import Stacking
from distreg.design.nonlinear import LINEAR, Nonlinear, fit_tree
from distreg.design.predictors import fit_predictor
from distreg.design.residual import fit_residual
from distreg.design.response import ResponseTerm, fit_response
from distreg.design.uncertain import advice_on_missing, check_dimensions, with_own_models
from distreg.errors import ColumnError, DataError, DataWarning, warn
from distreg.families import Family, Hidden
from distreg.families.response import INTERVAL, LEFT, RIGHT
from distreg.formula import Formula, pointing_into
from distreg.formula.specs import columns_of
from distreg.formula.uncertain import is_own, may_be_missing
from distreg.terms import Rows, TermSpec
from distreg.terms.linear.cells import drop_aliased, with_typical_cell


def build_design(
    formula: str,
    data: Any,
    family: Family,
    anchors: Callable[[Design, Family], Anchored] | None = None,
    structures: Mapping[str, Any] | None = None,
    imputed: Stacking | None = None,
) -> tuple[Design, Family, Pieces[Rows]]:
    """Fit a formula's terms to the data.

    Parameters
    ----------
    formula : str
    data : DataFrame, dict of columns, Polars or Arrow table, or Dask DataFrame
    family : Family
    anchors : callable, optional
        Names the columns that the data need not determine, since the user's priors do.
    structures : mapping, optional
        The graphs and matrices that the formula names.
    imputed : Stacking, optional
        Imputed tables, of which `data` is the first. The design is learnt from all of them.

    Returns
    -------
    design : Design
    family : Family
        Bound to the response's categories, if it has any.
    rows : Pieces of Rows
        The training rows: those with no missing value, and a weight above zero.
    """
    data = as_table(data)
    spec = parse_for(family, formula, column_names(data))
    with pointing_into(formula):
        spec = with_baseline(spec, family)
        learner, dropped = _complete_rows(spec, data, family)
        learner = imputed.all_tables(learner, has_dot=spec.has_dot) if imputed else learner
        learner.structures = Structures(structures)
        response = fit_response(spec.response, family, learner)
        response = with_decision(response, spec.response, family, learner)
        if response.levels is not None:
            family = family.bind(response.levels)
        family = family.with_parts([x.parameter.value for x in spec.parts if x.parameter])
        family = fit_baseline(family, response, learner)
        spec = with_own_models(spec, family, learner)
        assigned = _modelled(spec, family, response)
        residual = fit_residual(spec, family, learner, weighted=response.weights is not None)
        nonlinear = _fit_nonlinear(assigned, family, response, learner)
        predictors = _fit_predictors(spec, assigned, nonlinear, family, learner)
    learner.structures.require_all_used()
    columns = {name: learner.describe(name) for name in learner.example.series}
    design = Design(formula, response, predictors, columns, nonlinear=nonlinear, residual=residual)
    anchored = anchors(design, family) if anchors else dict.fromkeys(predictors, frozenset[str]())
    design = _without_aliases(design, family, learner, anchored)
    stack, learner = learner, imputed.first_table(learner, design) if imputed else learner
    rows = learner.tables.map(partial(_training_rows, design, family)).kept()
    rows = rows.map(partial(replace, stack=stack)) if imputed else rows
    censored = rows.reduce(_count_censored)  # a fault of the response comes before the terms'
    if response.censoring:
        design = replace(design, response=replace(response, censored=tuple(censored.tolist())))
    check_design(design, family, rows, learner.n, anchored)
    if design.uncertain:
        check_dimensions(design, rows)
    for number, table in imputed.others() if imputed else ():
        with in_table(number):
            own = Pieces[Rows]([_training_rows(design, family, table)])
            check_design(design, family, own, table.n, anchored)
    if dropped:
        warn(dropped, DataWarning)
    if design.dropped:
        warn(
            "Some combinations of levels have no rows, so what they alone could estimate is "
            f"dropped: {design.dropped}. The other coefficients describe the cells that have rows, "
            "and the empty ones cannot be predicted.",
            DataWarning,
        )
    return design, family, rows


def _without_aliases(
    design: Design, family: Family, learner: Learner, anchored: Anchored
) -> Design:
    """Drop what empty cells make redundant. Parameters that share a formula go on sharing it."""
    new: dict[Predictor, Predictor] = {}
    for name, old in design.predictors.items():
        if old not in new:
            sharing = [anchored[other] for other, own in design.predictors.items() if own is old]
            implied = name in family.intercept_in
            linear = drop_aliased(old.linear, learner, implied, frozenset.intersection(*sharing))
            new[old] = replace(old, terms=(linear, *old.terms[1:]))
    if not (reduced := [own.linear for own in new.values() if own.linear.aliased]):
        return design
    predictors = {name: new[old] for name, old in design.predictors.items()}
    columns = with_typical_cell(design.columns, reduced, learner)
    return replace(design, predictors=predictors, columns=columns)


def _count_censored(rows: Rows) -> Any:
    assert rows.response is not None
    return np.array([np.sum(rows.response.censoring == kind) for kind in (LEFT, RIGHT, INTERVAL)])


def _training_rows(design: Design, family: Family, table: Table) -> Rows:
    rows = design.rows(table, None, response="steps", groups=True)
    assert rows.response is not None
    family.validate(rows.response, design.response.name)
    return rows


def _tables(spec: Formula[TermSpec], data: Any, used: Sequence[str]) -> Pieces[Table]:
    """Return the columns that are used, of a DataFrame or of each partition of a Dask one."""
    remote, names = is_partitioned(data), column_names(data)
    present = set(names)
    for name, span in spec.mentions.items():
        if name not in present:
            head = data.partitions[0].compute() if remote else as_frame(data)
            raise ColumnError(explain_absence(head, name), span=span)
    data = data if remote else as_frame(data, set(used))
    check_layout(data._meta if remote else data, [x for x in used if x not in spec.mentions])
    if remote:
        data = data[[label for label, x in zip(data.columns, names, strict=True) if x in used]]
    frames = Pieces[pd.DataFrame](data.to_delayed() if remote else [data], remote)
    return frames.map(lambda frame: Table.of(frame, used)).kept()


def _complete_rows(spec: Formula[TermSpec], data: Any, family: Family) -> tuple[Learner, str]:
    """Return the rows that have every column used, and a report of the others."""
    if family.coupled and is_partitioned(data):
        raise DataError("A Markov chain cannot cross partitions: pass data.compute().")
    series = [*filter(None, [family.sequence, family.time])] if isinstance(family, Hidden) else []
    used = dict.fromkeys([*columns_of([spec.response, *spec.parts]), *series])
    if spec.has_dot:
        # A refit reads the dot from these columns, and options such as importance= need its order.
        used = dict.fromkeys([*(name for name in column_names(data) if name in used), *used])
    tables = _tables(spec, data, list(used))
    if not (total := tables.reduce(lambda table: table.n)):
        raise DataError("The data has no rows.")
    # Only the rows that are intervals need an upper end.
    optional = ("upper", "y", "censoring") if family.coupled else ("upper",)
    # A trial that ran out of time has no decision.
    undecided = ("decision",) if family.coupled or spec.response.censoring else ()
    others = [x for field, x in vars(spec.response).items() if field not in optional + undecided]
    needed = dict.fromkeys([*columns_of([*others, *spec.parts]), *series])
    for name in may_be_missing(spec):
        del needed[name]
    learner = Learner(tables.map(lambda table: table.take(table.complete(needed)[0])))
    if (
        family.coupled
        and learner.n
        and not learner.example.complete(spec.response.y.columns)[0].any()
    ):
        raise DataError(f"The response {spec.response.y.text!r} is missing in every row.")
    if learner.n:
        check_totals(data, tables, learner.tables)
    if learner.n == total:
        return learner, ""
    missing = tables.reduce(lambda table: Counter(table.complete(needed)[1]))
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in missing.most_common(8))
    if len(missing) > 8:
        counts += ", ..."
    if not learner.n:
        raise DataError(f"Every one of the {total:,} rows has a missing value ({counts}).")
    report = f"Dropped {total - learner.n:,} of {total:,} rows for missing values ({counts})."
    if family.coupled:
        report += " The steps around each now count as consecutive."
    else:
        report += advice_on_missing(spec, missing, learner)
    return learner, report


def _modelled(
    spec: Formula[TermSpec], family: Family, response: ResponseTerm
) -> dict[str, Assigned]:
    """Return the part of each parameter and quantity, but for a scale that known errors fix."""
    assigned, y, known = assign_parts(spec, family), spec.response.y, response.errors
    for part in spec.parts:
        if len(y.columns) == 1 and y.columns[0] in part.columns:
            raise part.source.error(f"The response {y.columns[0]!r} cannot be its own predictor.")
    if known and not known.residual:
        uses = [x.part for x in assigned.values() if known.scale in x.renamed.values()]
        for part in [assigned.pop(known.scale).part, *uses]:
            if any(part is typed for typed in spec.parts):
                raise part.source.error(
                    f"se({known.values.label}) is the whole of {known.scale}, which leaves nothing "
                    f"to model. For a residual beside it, write se({known.values.label}, "
                    "sigma=True)."
                )
    return assigned


def _fit_nonlinear(
    assigned: Mapping[str, Assigned], family: Family, response: ResponseTerm, learner: Learner
) -> Nonlinear:
    trees, links, aliases = {}, {}, dict[str, tuple[str, ...]]()
    for name, (part, number, renamed) in assigned.items():
        if name not in family.parameters and not is_own(part):
            links[name], typed = part.link, name.removesuffix(number)
            aliases |= {typed: (*aliases.get(typed, ()), name)} if number else {}
        if part.expression is None:
            continue
        if any(name in hosts for hosts in family.hosts.values()):
            raise part.source.error(
                f"{name} is another parameter's intercept, so it cannot be nl()."
            )
        if response.weighting and response.weighting.columns_of(name):
            raise part.source.error(
                f"Precision weights multiply {name}, so it cannot be nl(). Drop weights(), and put "
                "their column in the expression."
            )
        trees[name] = fit_tree(part.expression, learner, renamed)
    return Nonlinear(trees, links, aliases) if trees else LINEAR


def _fit_predictors(
    spec: Formula[TermSpec],
    assigned: Mapping[str, Assigned],
    nonlinear: Nonlinear,
    family: Family,
    learner: Learner,
) -> dict[str, Predictor]:
    terms = [term for part in spec.parts for term in part.terms]
    for term in terms:
        term.check_beside(terms, learner)
    order: list[str] = []
    for parameter in filter(assigned.__contains__, family.parameters):
        # Its quantities stand in its place, as their parts do in the formula.
        quantities = [x for x in nonlinear.reached([parameter]) if x in nonlinear.links]
        order += [*sorted(quantities, key=lambda x: assigned[x].part.source.span), parameter]
    order += [name for name, own in assigned.items() if is_own(own.part)]
    predictors: dict[str, Predictor] = {}
    fitted: dict[tuple[int, bool], Predictor] = {}
    for name in (name for name in dict.fromkeys(order) if name not in nonlinear.trees):
        part = assigned[name].part
        implied = name in family.intercept_in
        if not part.linear.intercept and family.intercept_in.get(name):
            raise part.source.error(
                f"In the {family.name} family, {family.intercept_in[name]} is the intercept of "
                f"{name}, and cannot be removed."
            )
        if (id(part), implied) not in fitted:
            fitted[id(part), implied] = fit_predictor(part, learner, implied_intercept=implied)
        predictors[name] = fitted[id(part), implied]
    every = {name: predictor.terms for name, predictor in predictors.items()}
    for name, own in every.items():
        if (placed := tuple(term.among(name, every) for term in own)) != own:
            predictors[name] = replace(predictors[name], terms=placed)
    return predictors
