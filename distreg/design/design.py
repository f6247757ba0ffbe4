"""A fitted design, and the rows that it makes of any data."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from distreg import errors
from distreg.covariates.expressions import Expression, Uncertain, checked
from distreg.data.columns import ColumnInfo
from distreg.data.frames import as_frame, column_names
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.design.known_errors import STANDARD_ERRORS
from distreg.design.nonlinear import LINEAR, Nonlinear
from distreg.design.response import ResponseTerm
from distreg.design.slopes import Slope, slopes_in, uncertain_inputs
from distreg.formula.specs import columns_of
from distreg.kernels.threads import one_thread
from distreg.terms import Block, GroupedTerm, Rows, Term
from distreg.terms.linear.cells import in_empty_cell, refuse_empty_cells
from distreg.terms.linear.term import LinearTerm
from distreg.terms.residual.term import ResidualTerm

# How group terms enter some rows: see `Design.transform`.
type Groups = bool | str | Collection[str]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The right of one part of a formula.

    Attributes
    ----------
    text : str
        As typed; "1" for a parameter with no part.
    terms : tuple of Term
        The linear term, which may have no columns, then the others in the formula's order.
    offsets : tuple
        The expressions that are added with no coefficient.
    """

    text: str
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...] = ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of([*self.terms, *self.offsets])

    @property
    def linear(self) -> LinearTerm:
        """Its first term."""
        return cast(LinearTerm, self.terms[0])

    @property
    def constant(self) -> bool:
        """Whether it is an intercept and nothing else."""
        return not self.columns and not self.offsets and self.terms[0].labels == ("Intercept",)


def as_used(term: Term, groups: Groups) -> Term | None:
    """Return what makes a term's block, or None if it is left out."""
    if not term.grouped:
        return term
    if groups == "average":
        return term.ungrouped
    kept = term.name in groups if isinstance(groups, Collection) else groups
    return term if kept else None


@dataclass(frozen=True, eq=False)
class Design:
    """A formula with everything that it learnt from the training rows, and none of those rows.

    Attributes
    ----------
    formula : str
    response : ResponseTerm
    predictors : dict of str to Predictor
        One for every parameter, in the family's order. In the place of a parameter that is an
        ``nl()`` stand its quantities.
    columns : dict of str to ColumnInfo
        Each data column that the formula uses.
    coarse : bool
        Whether its knots, ranges and typical values have been moved off those of the rows.
    nonlinear : Nonlinear
    residual : ResidualTerm or None
        The correlation between the rows, if there is any.
    prefix : str
        In a model of several responses, what sets this one's names apart there, such as ``a:``.
    """

    formula: str
    response: ResponseTerm
    predictors: dict[str, Predictor]
    columns: dict[str, ColumnInfo]
    coarse: bool = False
    nonlinear: Nonlinear = LINEAR
    residual: ResidualTerm | None = None
    prefix: str = ""

    def sources(self, names: Iterable[str] | None = None) -> list[str]:
        """Name the predictors that some parameters or quantities depend on; by default all."""
        reached = self.predictors if names is None else self.nonlinear.reached(names)
        return [name for name in self.predictors if name in reached]

    def inputs(self, names: Iterable[str] | None = None) -> list[Expression]:
        """Return what their ``nl()`` take from the data; by default, what any does."""
        return self.nonlinear.inputs(self.nonlinear.trees if names is None else names)

    def columns_read(self, names: Iterable[str] | None = None) -> tuple[str, ...]:
        """Return the data columns that they depend on; by default, those right of any ``~``."""
        names = None if names is None else list(names)
        return columns_of([*self.inputs(names), *map(self.predictors.get, self.sources(names))])

    @cached_property
    def slopes(self) -> tuple[Slope, ...]:
        """How the linear predictors depend on the variables of ``me()`` and ``mi()``."""
        return slopes_in({name: own.linear for name, own in self.predictors.items()})

    @cached_property
    def uncertain(self) -> tuple[Uncertain, ...]:
        """Those variables, each after any that its own model has."""
        found = {slope.variable.parameters[0]: slope.variable for slope in self.slopes}
        return tuple(found[name] for name in self.predictors if name in found)

    @property
    def own_parameters(self) -> list[str]:
        """The parameters of their own models, such as ``mu(x)`` and ``sigma(x)``."""
        return [name for x in self.uncertain for name in x.parameters]

    @cached_property
    def of_response(self) -> "Design":
        """The design without those models."""
        kept = {name: x for name, x in self.predictors.items() if name not in self.own_parameters}
        return replace(self, predictors=kept) if self.uncertain else self

    @property
    def terms(self) -> list[Term]:
        """The terms of all parameters, once each."""
        return list(dict.fromkeys(term for own in self.predictors.values() for term in own.terms))

    @property
    def has_groups(self) -> bool:
        """Whether any parameter has a group term."""
        return bool(self.group_terms())

    @property
    def dropped(self) -> str:
        """Names the columns that were dropped for empty cells; empty if there are none."""
        each = {name: own.linear.dropped for name, own in self.predictors.items()}
        return "; ".join(
            f"{join_names(labels)} in {name}" for name, labels in each.items() if labels
        )

    def group_terms(self, parameters: Iterable[str] | None = None) -> list[GroupedTerm]:
        """Return the group terms of some parameters, by default of all."""
        predictors = [self.predictors[name] for name in self.sources(parameters)]
        return [term.grouped for own in predictors for term in own.terms if term.grouped]

    @one_thread
    def transform(
        self,
        data: Any,
        *,
        parameters: Sequence[str] | None = None,
        response: str = "none",
        groups: Groups = True,
        warn: bool = True,
        skip_empty_cells: bool = False,
    ) -> Rows:
        """Return the arrays for the rows of `data` that have every input needed.

        Parameters
        ----------
        data : DataFrame, dict of columns, or Polars or Arrow table
        parameters : sequence of str, optional
            All by default. Only the columns that these use are needed.
        response : {"none", "aux", "all", "steps"}
            "aux" reads trials and truncation bounds. "all" also reads the response, its
            censoring and, if their column is there, the weights. "steps" is like "all", but in a
            hidden Markov model keeps the rows whose response is missing or absent, and with
            correlated residuals also reads each row's series and time.
        groups : bool, "average" or collection of str
            If False, group terms get no block, and their columns are not needed. "average" gives
            them their effects' columns and no groups. A collection has the names of the terms
            to keep.
        warn : bool
            Whether to raise a `DataWarning` for rows beyond the range of a smooth or spline.
        skip_empty_cells : bool
            Whether rows in an empty cell of a factorial are left out. Otherwise they are an error.
        """
        errors.check_choice("response", response, ("none", "aux", "all", "steps"))
        asked = response
        response = "all" if response == "steps" and not self.response.series else response
        known, weighting = self.response.errors, self.response.weighting
        for name in parameters or ():
            every = [*self.predictors, *self.nonlinear.trees, *([known.scale] if known else [])]
            errors.check_choice("parameter", name, every)
        frame, names = as_frame(data), self.sources(parameters)
        needed = list(columns_of(self.inputs(parameters)))
        if known:
            at_hand = parameters is None and set(known.columns) <= set(column_names(frame))
            asked_for = not known.residual and known.scale in (parameters or ())
            needed += known.columns if at_hand or asked_for else ()
        for name in names:
            predictor = self.predictors[name]
            terms = [as_used(term, groups) for term in predictor.terms]
            needed += columns_of([*terms, *predictor.offsets])
            precisions = weighting.columns_of(name) if weighting else ()
            needed += precisions if set(precisions) <= set(column_names(frame)) else ()
        optional: set[str] = set()
        if response != "none":
            needed += self.response.required(observed=response == "all")
        if response == "all":
            present, weights = set(column_names(frame)), columns_of([self.response.weights])
            needed += weights if present.issuperset(weights) else ()
            optional = present.intersection(self.response.optional)
        if response == "steps":
            needed += columns_of([self.response.series])
            optional = {*self.response.columns} & {*column_names(frame)}
        needed += columns_of([self.residual]) if asked == "steps" else ()
        measured = (x for x in self.uncertain if x.parameters[0] in names)
        recorded = {name for x in measured for name in (*x.columns, *x.error_columns)}
        table = Table.of(frame, [*needed, *optional, *recorded.intersection(column_names(frame))])
        lacking = columns_of(x.variable for x in self.slopes if x.variable.may_be_missing)
        table = table.take(table.complete(x for x in dict.fromkeys(needed) if x not in lacking)[0])
        linears = dict.fromkeys(self.predictors[name].linear for name in names)
        if skip_empty_cells:
            table = table.take(~in_empty_cell(linears, table))
        refuse_empty_cells(linears, table)
        rows = self.rows(table, parameters, response=asked, groups=groups)
        if warn and table.beyond:
            notes = list(dict.fromkeys(table.beyond))
            errors.warn(
                f"Extrapolating beyond the data of the fit: {'; '.join(notes[:5])}"
                f"{'; and more' if len(notes) > 5 else ''}. A smooth has no data "
                "there, and only continues its trend at the edge.",
                errors.DataWarning,
            )
        return rows

    def rows(
        self, table: Table, parameters: Sequence[str] | None, *, response: str, groups: Groups
    ) -> Rows:
        """Return the arrays for a table of complete rows: the one path for fits and predictions."""
        made: dict[Term, Block | None] = {}
        blocks, offsets, weighting = {}, {}, self.response.weighting
        for name in self.sources(parameters):
            predictor = self.predictors[name]
            for term in predictor.terms:
                if term not in made:
                    used = as_used(term, groups)
                    made[term] = None if used is None else used.block(table)
            blocks[name] = tuple(made[term] for term in predictor.terms)
            values = [checked(offset, table) for offset in predictor.offsets]
            if weighting and (by_precision := weighting.offset(name, table)) is not None:
                values.append(by_precision)
            offsets[name] = np.sum(values, axis=0) if values else None
        read = None
        if response == "steps" and self.response.series:
            read = self.response.read_steps(table)
        elif response != "none":
            read = self.response.read(table, observed=response != "aux")
        if response == "steps" and self.residual and read:
            places = self.residual.block(table)
            read = replace(read, sequence=places.codes, time=places.values[:, 0])
        inputs = {x: self.nonlinear.read(x, table) for x in self.inputs(parameters)}
        if (known := self.response.errors) and table.series.keys() >= set(known.columns):
            inputs[STANDARD_ERRORS] = known.read(table)
        linears = {name: self.predictors[name].linear for name in blocks}
        inputs |= uncertain_inputs(self.slopes, linears, table)
        return Rows(table.keep, table.n, read, blocks, offsets, inputs)
