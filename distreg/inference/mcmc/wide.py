"""The surrogate of a parameter that has more columns than there are rows.

Its information X'WX is never formed. It is kept as the columns X and each row's curvature W, so
that no step of a sweep costs more than n²p.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.surrogate import Surrogate
from distreg.linalg.wide import WideFactor, factorise_wide
from distreg.model.joint_prior import ConditionalPrior
from distreg.model.likelihood import Likelihood
from distreg.model.posterior import Posterior
from distreg.model.system import System

# With this many columns to a row, the two kinds of factor cost about the same.
_COLUMNS_PER_ROW = 1.5


class WideSurrogate(Surrogate):
    """A `Surrogate` for a sweep, whose `information` is the pair of X and each chain's W."""

    __slots__ = ()

    def factor(self, prior: ConditionalPrior) -> WideFactor:  # type: ignore[override]
        """Factor Q."""
        columns, weights = self.information[:2]
        return factorise_wide(columns, weights, prior.diagonal[:, self.system.index])

    def _times(self, x: Array) -> Array:
        columns, weights = self.information[:2]
        return (x @ columns.T * weights) @ columns

    def curvatures(self, place: slice) -> tuple[Array, Array]:  # noqa: D102
        columns, weights = self.information[:2]
        return columns.T[None, self.system.dense_place(place)], weights


@dataclass(frozen=True)
class RowSpace:
    """Makes the wide surrogates of one system, from its `columns`."""

    posterior: Posterior
    system: System
    columns: Array

    @classmethod
    def of(cls, posterior: Posterior, system: System) -> "RowSpace | None":
        """Return one if it is quicker, and each coefficient has a normal prior by itself."""
        if system.size < _COLUMNS_PER_ROW * posterior.nobs or len(system.parameters) > 1:
            return None
        if any(x.levels or x.prior.transform or x.prior.explicit for x in system.parts):
            return None
        if not isinstance(posterior.likelihood, Likelihood):  # Its rows are coupled.
            return None
        columns = posterior.likelihood.dense_columns(*system.parameters)
        return None if columns is None else cls(posterior, system, np.asfortranarray(columns))

    def surrogate(self, joint: Surrogate, b: Array) -> WideSurrogate:
        """Do as `Surrogate.given_others`."""
        b, index = b.copy(), self.system.index
        b[:, index] = joint.reference[:, index]
        scores, weights = self.posterior.likelihood.by_row(b, *self.system.parameters)
        information: Any = self.columns, np.abs(weights)
        return WideSurrogate(self.posterior, self.system, b, scores @ self.columns, information)
