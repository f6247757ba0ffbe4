"""A reaction time with the decision that ended it: ``rt | dec(choice)``."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Expression, labels_of
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.data.text import fold, listing
from distreg.design.response import ResponseTerm
from distreg.errors import DataError
from distreg.families import Family, Response
from distreg.formula import ResponseSpec

_BOUNDARIES = {
    **dict.fromkeys(["0", "false", "lower"], -1.0),
    **dict.fromkeys(["1", "true", "upper"], 1.0),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class DecidedResponse(ResponseTerm):
    """A response that has a decision beside each value.

    A trial that ran out of time has none. So under ``cens()`` a row without one is kept, and counts
    for its time alone.

    Attributes
    ----------
    decision : str or Expression
        A column's name, as it may hold codes or words, or an expression.
    """

    decision: str | Expression

    @property
    def _decision_columns(self) -> tuple[str, ...]:
        return (self.decision,) if isinstance(self.decision, str) else self.decision.columns

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every data column left of the first ``~``."""
        return tuple(dict.fromkeys([*super().columns, *self._decision_columns]))

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that a row may lack a value in, and still have a density."""
        return (*super().optional, *self._decision_columns)

    def required(self, *, observed: bool) -> tuple[str, ...]:
        """Return the columns that a row needs for a prediction or, if `observed`, a density."""
        needed = self._decision_columns if observed and not self.censoring else ()
        return (*super().required(observed=observed), *needed)

    def read(self, table: Table, *, observed: bool) -> Response:
        """Return the response of each row, with its decision if it is `observed`."""
        response = super().read(table, observed=observed)
        return replace(response, decision=self._decisions(table)) if observed else response

    def read_steps(self, table: Table) -> Response:
        """Return the response of a series, with NaN in the steps that lack one."""
        response = super().read_steps(table)
        if np.isnan(response.y).all():
            return response
        return replace(response, decision=self._decisions(table))

    def _decisions(self, table: Table) -> Array:
        """Return 1 for the upper boundary, -1 for the lower, and 0 where it is missing."""
        name = getattr(self.decision, "label", self.decision)
        if absent := [column for column in self._decision_columns if column not in table.series]:
            raise DataError(f"dec({name}) needs the column {listing(absent)}, which the data lack.")
        codes, known = np.zeros(table.n), table.complete(self._decision_columns)[0]
        found = labels_of(self.decision, table.take(known))
        if unknown := [label for label in found.labels if fold(label) not in _BOUNDARIES]:
            raise DataError(
                f"dec({name}) has the value {listing(unknown)}. It takes 1, True or 'upper' for "
                "the upper boundary, and 0, False or 'lower' for the lower. For other codes, say "
                "which is the upper, as in dec(key == 'left')."
            )
        codes[known] = np.array([_BOUNDARIES[fold(label)] for label in found.labels])[found.codes]
        return codes


def with_decision(
    response: ResponseTerm, spec: ResponseSpec, family: Family, learner: Learner
) -> ResponseTerm:
    """Add the formula's ``dec()``, which a family either needs or does not take."""
    node, needed = spec.decision, family.distribution.needs_decision
    if node is None and needed:
        raise spec.y.error(
            f"The {family.name} family needs each row's decision: '{spec.y.text} | dec(choice) ~ "
            "...'. For times alone, use 'shifted_lognormal' or 'exgaussian'."
        )
    if node is None:
        return response
    if not needed:
        raise node.error(f"The {family.name} family takes no dec(). Use family='wiener'.")
    decision = node.value if node.kind == "column" else learner.number(node)
    own = {field.name: getattr(response, field.name) for field in fields(response)}
    return DecidedResponse(**own, decision=decision)
