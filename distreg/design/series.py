"""The columns that order the rows of a hidden Markov model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.covariates.expressions import Expression, checked
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.families import Hidden
from distreg.formula import Node


@dataclass(frozen=True, eq=False)
class SeriesTerm:
    """Which sequence each row belongs to, and its time. Either may be absent."""

    sequence: str | None
    time: Expression | None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return (*filter(None, [self.sequence]), *(self.time.columns if self.time else ()))

    def read(self, table: Table) -> dict[str, Any]:
        """Return the fields of a `Response` that say where each row stands."""
        codes = table.labels(self.sequence).codes if self.sequence else np.zeros(table.n, int)
        if self.time is None:
            return {"sequence": codes}
        time = checked(self.time, table)
        order, repeated = np.lexsort((time, codes)), np.zeros(table.n, bool)
        repeated[order[1:]] = (np.diff(time[order]) == 0) & (np.diff(codes[order]) == 0)
        if repeated.any():
            value = table.series[self.time.columns[0]].iloc[repeated.argmax()]
            mend = (
                "Keep one row for each step" if self.sequence else "Name the series with sequence="
            )
            raise DataError(
                f"The time {self.time.label!r} repeats within a sequence {table.where(repeated)}, "
                f"where it is {value}. {mend}."
            )
        return {"sequence": codes, "time": time}


def fit_series(family: Hidden, learner: Learner) -> SeriesTerm:
    """Check the columns that a family names, and freeze how its time is read."""
    if family.sequence:
        learner.factor(Node("column", family.sequence, text=family.sequence))
    time = learner.number(Node("column", family.time, text=family.time)) if family.time else None
    return SeriesTerm(family.sequence, time)
