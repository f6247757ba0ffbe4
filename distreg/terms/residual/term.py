"""A fitted structure of the residuals, which stands beside the parameters as `RESIDUAL`."""

# Term documents the methods.
# ruff: noqa: D102

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.copula import Arrangement, Correlation
from distreg.covariates.expressions import Expression, Source, checked, cross
from distreg.data.columns import Labels
from distreg.data.table import Table
from distreg.errors import DataError, OptionError
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contract import Term
from distreg.terms.levels import source_columns
from distreg.terms.residual.prior import ResidualPrior
from distreg.terms.slots import PriorSlot
from distreg.terms.variables import Variable

RESIDUAL = "residual"


@dataclass(frozen=True, eq=False)
class Timeline:
    """Which series each row belongs to, and its place there.

    Attributes
    ----------
    name : str
        That of the term, for messages.
    time : Expression or None
        Without one, the rows of a series come in the order of the table.
    group : str
        What names the series, or "" if there is one.
    sources : tuple
        Its columns or expressions.
    """

    name: str
    time: Expression | None
    group: str
    sources: tuple[Source, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        timed = self.time.columns if self.time else ()
        return tuple(dict.fromkeys([*timed, *source_columns(self.sources)]))

    def series(self, table: Table) -> Labels:
        """Return each row's series."""
        if self.sources:
            return cross(self.sources, table)
        return Labels(np.zeros(table.n, np.intp), ("",))

    def times(self, table: Table) -> Array:
        """Return each row's time, or the number of its visit."""
        return checked(self.time, table) if self.time else np.arange(float(table.n))

    def arrange(self, table: Table) -> Arrangement:
        """Put observed rows in order. No two may have the same series and time."""
        series = self.series(table)
        points, places = Arrangement.of(series.codes, self.times(table))
        if len(points) == table.n:
            return points
        assert self.time is not None
        repeated = np.ones(table.n, bool)
        repeated[np.unique(places, return_index=True)[1]] = False
        first = repeated.argmax()
        value = ", ".join(str(table.series[name].iloc[first]) for name in self.time.columns)
        where, mend = "", "If there are several series, name them with gr=. Otherwise keep"
        if self.group:
            where = f" and {self.group} is {series.labels[series.codes[first]]}"
            mend = "If a group has several series, cross it with what names them: gr=a:b. Or keep"
        raise DataError(
            f"{self.name}: the time repeats within a series {table.where(repeated)}, where "
            f"{self.time.label} is {value}{where}. {mend} one row for each time."
        )


@dataclass(frozen=True, eq=False)
class ResidualTerm(Term):
    """A correlation between rows or, if it has no `timeline`, between the responses of one row.

    Its coefficients are the correlation's u. They multiply no column.
    """

    name: str
    correlation: Correlation
    timeline: Timeline | None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.timeline.columns if self.timeline else ()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.correlation.labels[: self.correlation.size]

    def block(self, table: Table) -> Block:
        """Return each row's time as the one column, with its series as the code."""
        assert self.timeline is not None
        return Block(self.timeline.times(table)[:, None], self.timeline.series(table).codes)

    @property
    def default(self) -> Array:
        """How many times the default prior of each entry of u has been widened, at first."""
        return np.ones(self.correlation.size)

    def prior(self, default: Array, slot: PriorSlot) -> TermPrior:
        return self.prior_given(default, slot.chosen)

    def prior_given(self, default: Array, chosen: Mapping[str, Any]) -> TermPrior:
        """Combine the default with the user's choices, by their labels in the summary."""
        if chosen and not self.correlation.links:
            raise OptionError(
                f"{self.name} takes no prior on {next(iter(chosen))!r}: which values are possible "
                "for it depends on the others. Leave the default."
            )
        return ResidualPrior(self.correlation, default, chosen)

    @property
    def prior_names(self) -> dict[str, list[str]]:
        return {label: [label] for label in self.labels}

    @property
    def facts(self) -> str:
        return self.correlation.facts

    def coefficients(self, parameter: str) -> Variable:
        return Variable.coefficients(parameter, self.name, "fisher_z", (), column=self.labels)

    def reported(self, parameter: str) -> list[Variable]:
        rows = self.correlation.labels
        shown = Variable.coefficients(parameter, self.name, "coef", rows, column=rows)
        return [self.coefficients(parameter), replace(shown, role="derived")]

    def derived(self, coefficients: Any) -> list[Any]:
        return [self.correlation.reported(coefficients)]
