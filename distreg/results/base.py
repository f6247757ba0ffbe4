"""What all parts of `Fit` share: the model, its draws, and the way to put rows to them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.frames import column_names, explain_absence
from distreg.design import as_frame
from distreg.design.design import Groups
from distreg.draws.draws import Draws
from distreg.errors import DataError
from distreg.families import Response
from distreg.model.specification import Specification
from distreg.results.conditional import Query
from distreg.results.intervals import check_groups

# Cdfs and quantiles are dear. This many draws put their Monte Carlo error near 0.03 posterior sd.
THINNED_DRAWS = 1000
# The entry of `DataFrame.attrs` that marks a grid, whose missing group columns are no mistake.
GRID = "distreg_grid"


class Fitted:
    """A model and its draws."""

    def __init__(self, model: Specification, draws: Draws) -> None:
        self.model, self.draws = model, draws

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.draws)

    @property
    def method(self) -> str:
        """The engine that ran: "mcmc", "nuts" or "laplace"."""
        return self.draws.method

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.model.nobs

    @property
    def _shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, draws = next(iter(self.draws.values.values())).shape[:2]
        return chains, draws

    @cached_property
    def _values(self) -> dict[str, Array]:
        """Each variable, with its chains end to end."""
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in self.draws.values.items()}

    @cached_property
    def _thinned(self) -> dict[str, Array]:
        return {name: x[:: max(len(x) // THINNED_DRAWS, 1)] for name, x in self._values.items()}

    def _frame(self, new: Any) -> pd.DataFrame:
        return self.model.data if new is None else as_frame(new)

    def _require_groups(self, frame: pd.DataFrame, parameters: Sequence[str]) -> None:
        for term in self.model.structure.group_terms(parameters):
            term.require_effects()
            for name in sorted({*term.columns} - {*term.effects.columns, *column_names(frame)}):
                raise DataError(
                    f"{explain_absence(frame, name)} To predict without it, pass groups=False "
                    "for a typical group, or groups='average' for the population of groups."
                )

    def _query(
        self,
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
    ) -> Query:
        """Prepare a user's rows. `response`, `parameters` and `warn` go to `Design.transform`.

        Rows `for_plot` may be in empty cells, which are left out, and in groups that are no more
        than placeholders.
        """
        check_groups(groups)
        design, family = self.model.structure, self.model.family
        frame = self.model.data if new is None else as_frame(new, design.columns)
        averaged = groups == "average" and design.has_groups
        if groups and groups != "average" and frame.attrs.get(GRID):
            groups = "named"
            for term in design.group_terms(parameters):
                if set(term.columns) <= set(frame):
                    term.require_effects()
        elif groups and groups != "average" and not for_plot:
            self._require_groups(frame, parameters or family.parameters)
        rows = design.transform(
            frame,
            parameters=parameters,
            response=response,
            groups=groups,
            warn=warn,
            skip_empty_cells=for_plot,
        )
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
        values = self._thinned if thin else self._values
        return Query(self.model, values, frame.index, rows, seed, series)
