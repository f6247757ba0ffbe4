"""Put a user's rows to a fit: the one way from a table to a `Query`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.data.frames import as_frame, column_names, explain_absence
from distreg.data.text import squeezed
from distreg.design.design import Groups, as_used
from distreg.errors import DataError, OptionError, check_choice
from distreg.families import Response
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.imputed.stacked import one_table_only, stacking
from distreg.results.imputed.tables import is_paired
from distreg.results.repeats import FEWEST_TO_INTERPOLATE, curves_of, kinds_of_row
from distreg.results.uncertain.rows import Change, find_unknown, without_slopes
from distreg.terms import GroupedTerm

# The entry of `DataFrame.attrs` that marks a grid, whose missing group columns are no mistake.
GRID = "distreg_grid"


def frame_of(fit: Fitted, new: Any) -> pd.DataFrame:
    """Return a user's table as a DataFrame; for None, the training rows."""
    if is_paired(fit, new):
        raise one_table_only()
    return fit.model.data if new is None else as_frame(new)


def _group_terms(fit: Fitted) -> list[GroupedTerm]:
    """Return the fit's group terms, and those of any responses that were fitted with it."""
    fits = [fit] if fit.joint is None else [fit.joint[name] for name in fit.joint]
    return [term for each in fits for term in each.model.structure.group_terms()]


def check_groups(groups: Any) -> None:
    """Raise an `OptionError` unless `groups` is True, False, "average" or a list."""
    listed = isinstance(groups, list | tuple | set | frozenset)
    if not (listed or isinstance(groups, bool | np.bool_) or str(groups) == "average"):
        hint = f" To keep one term, write groups=[{groups!r}]." if isinstance(groups, str) else ""
        raise OptionError(
            f"groups must be True, False or 'average', or a list of group terms, not {groups!r}."
            + hint
        )


def read_groups(fit: Fitted, groups: Any) -> Groups:
    """Check a user's ``groups=``. A list, of terms or of their groups, becomes the terms' names."""
    check_groups(groups)
    if isinstance(groups, bool | np.bool_ | str):
        return groups if isinstance(groups, str) else bool(groups)
    terms, kept = _group_terms(fit), set[str]()
    if groups and not terms:
        raise OptionError("groups= lists terms to keep, and the model has no group term.")
    for name in groups:
        found = {x.name for x in terms if squeezed(name) in map(squeezed, (x.name, x.group))}
        if not found:
            check_choice(
                "group term", name, dict.fromkeys(y for x in terms for y in (x.group, x.name))
            )
        kept |= found
    return frozenset(kept)


def _require_groups(terms: Iterable[GroupedTerm], frame: pd.DataFrame) -> None:
    for term in terms:
        term.require_effects()
        for name in sorted({*term.columns} - {*term.ungrouped.columns, *column_names(frame)}):
            raise DataError(
                f"{explain_absence(frame, name)} To predict without it, pass groups=False "
                "for a typical group, or groups='average' for the population of groups."
            )


@stacking
def make_query(
    fit: Fitted,
    new: Any,
    *,
    response: str = "aux",
    parameters: Sequence[str] | None = None,
    groups: Groups = True,
    thin: bool = False,
    seed: int = 0,
    warn: bool = True,
    validate: bool = True,
    skip_empty_cells: bool = False,
    placeholders: bool = False,
    change: Change | None = None,
    merge_repeats: bool = False,
) -> Query:
    """Prepare a user's rows. Most options go to `Design.transform`.

    With `placeholders`, the rows' groups stand for none in particular. A `change` says how the rows
    were made from others. `merge_repeats` is for a caller that only collects a function of each
    row's distribution, with nothing random in it.
    """
    groups = read_groups(fit, groups)
    design, family = fit.model.structure, fit.model.family
    frame = fit.model.data if new is None else as_frame(new, design.columns)
    if not {*(parameters or ())} & {*design.own_parameters}:
        design = design.of_response
    averaged = groups == "average" and design.has_groups
    for term in design.group_terms(parameters) if averaged else ():
        if not term.normal:
            raise OptionError(
                f"The effects of {term.name} are not normal, and groups='average' cannot integrate "
                "over them. Use groups=False for a typical group, or predict for new groups."
            )
    own = [term for term in design.group_terms(parameters) if as_used(term, groups) is term]
    if isinstance(groups, bool) and frame.attrs.get(GRID):
        groups = {x.name for x in design.group_terms() if groups and {*x.columns} <= {*frame}}
        own = [term for term in own if term.name in groups]
    if not placeholders:
        _require_groups(own, frame)
    transform = partial(
        design.transform,
        parameters=parameters,
        response=response,
        groups=groups,
        skip_empty_cells=skip_empty_cells,
    )
    rows, unknown = transform(frame, warn=warn), None
    if design.slopes:
        recorded, set_to = change or (frame, ())
        keep, unknown = find_unknown(fit.model.structure, rows, recorded, groups)
        if (keep != rows.keep).any():
            rows = replace(transform(frame[keep], warn=False), keep=keep)
        rows = without_slopes(design, rows, set_to)
    series = None
    # Without their responses, rows such as those of a grid are no series.
    ordered = {*design.response.y.columns} <= {*column_names(frame)} or response == "steps"
    # A series' past belongs to its own group, and so tells nothing of the population.
    if family.coupled and response != "none" and ordered and not averaged:
        series = design.transform(frame, response="steps", groups=groups, warn=False)
        if (rows.keep & ~series.keep).any():
            frame = frame.mask(np.broadcast_to(~series.keep[:, None], frame.shape))
            rows = design.transform(frame, response=response, groups=groups, warn=False)
    if new is not None and rows.response is not None and rows.n:
        if response != "aux" and validate:
            family.validate(rows.response, design.response.name)
        elif rows.response.trials is not None:
            trials = Response(np.zeros(rows.n), trials=rows.response.trials)
            family.validate(trials, design.response.name)
    values = fit.draws.thinned if thin else fit.draws.pooled
    query = Query(fit.model, values, frame.index, rows, seed, series, unknown=unknown)
    # The steps of a series, and rows with an uncertain predictor, also depend on their responses.
    merged = merge_repeats and not (family.coupled or design.slopes)
    many = merged and rows.n >= FEWEST_TO_INTERPOLATE
    if merged and (kinds := kinds_of_row(design, frame, rows, groups)) is not None:
        firsts = frame.iloc[np.flatnonzero(rows.keep)[np.unique(kinds, return_index=True)[1]]]
        distinct = replace(query, index=firsts.index, rows=transform(firsts, warn=False))
        if many:
            distinct = replace(distinct, curves=curves_of(design, firsts, distinct.rows, groups))
        return replace(query, repeats=(distinct, kinds))
    return replace(query, curves=curves_of(design, frame, rows, groups)) if many else query
