"""Put a user's rows to a fit: the one way from a table to a `Query`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.data.frames import as_frame, column_names, explain_absence
from distreg.design.design import Design, Groups
from distreg.errors import DataError, OptionError
from distreg.families import Response
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.imputed.stacked import one_table_only, stacking
from distreg.results.imputed.tables import is_paired
from distreg.results.intervals import check_groups
from distreg.results.uncertain.rows import Change, find_unknown, without_slopes

# The entry of `DataFrame.attrs` that marks a grid, whose missing group columns are no mistake.
GRID = "distreg_grid"


def frame_of(fit: Fitted, new: Any) -> pd.DataFrame:
    """Return a user's table as a DataFrame; for None, the training rows."""
    if is_paired(fit, new):
        raise one_table_only()
    return fit.model.data if new is None else as_frame(new)


def _require_groups(design: Design, frame: pd.DataFrame, parameters: Sequence[str] | None) -> None:
    for term in design.group_terms(parameters):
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
    for_plot: bool = False,
    change: Change | None = None,
) -> Query:
    """Prepare a user's rows. `response`, `parameters` and `warn` go to `Design.transform`.

    Rows `for_plot` may be in empty cells, which are left out, and in groups that are no more
    than placeholders. A `change` says how the rows were made from others.
    """
    check_groups(groups)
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
    if groups and groups != "average" and frame.attrs.get(GRID):
        groups = "named"
        for term in design.group_terms(parameters):
            if set(term.columns) <= set(frame):
                term.require_effects()
    elif groups and groups != "average" and not for_plot:
        _require_groups(design, frame, parameters)
    transform = partial(
        design.transform,
        parameters=parameters,
        response=response,
        groups=groups,
        skip_empty_cells=for_plot,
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
    return Query(fit.model, values, frame.index, rows, seed, series, unknown=unknown)
