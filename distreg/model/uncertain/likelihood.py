"""The likelihood of the coefficients, where some of them also act through slopes.

Each slope in an uncertain predictor joins the linear predictors as one more, with its own columns
but with the coefficients of its parameter's linear term. The gradient and the information then add
up over both, as they do over parameters. The engines see only the parameters.
"""

from collections.abc import Sequence

import numpy as np

from distreg.arrays import Array, Indices
from distreg.model.chunks import Columns, Dense
from distreg.model.likelihood import Likelihood
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.parts import Part, linear_part
from distreg.terms import Rows


class _SlopeColumns(Columns):
    """The internal columns of a slope: what it adds to those of the linear term."""

    def __init__(self, part: Part, added: Array) -> None:
        prior, zero = part.prior, np.zeros((1, added.shape[1]))
        self.runs = [(Dense([prior.columns(added) - prior.columns(zero)]), part.coefficients)]
        self.offset = prior.offset(added) - prior.offset(zero)
        self.groups = []


class IntegratedLikelihood(Likelihood):
    """The `Likelihood` of a model with ``me()`` or ``mi()``."""

    def __init__(
        self,
        expressions: Expressions,
        parts: Sequence[Part],
        units: Sequence[float],
        nobs: int,
        rows: Rows,
        some: Indices | None = None,
        first: int = 0,
    ) -> None:
        names, slopes = expressions.wiring.predictors, expressions.wiring.slopes
        # By the place of each slope, that of its parameter.
        self._owners = {len(names) + i: names.index(x.parameter) for i, x in enumerate(slopes)}
        units = [*units, *(units[k] for k in self._owners.values())]
        super().__init__(expressions, parts, units, nobs, rows, some, first)
        self.expressions = expressions
        for chunk in self.chunks:
            for slope in slopes:
                added = rows.inputs[slope.key][chunk.rows]
                chunk.columns.append(_SlopeColumns(linear_part(parts, slope.parameter), added))

    def own(self, parameters: tuple[int, ...]) -> tuple[int, ...]:
        """Return the places of some of the model's predictors, and then of their slopes."""
        own = super().own(parameters)
        return (*own, *(at for at, k in self._owners.items() if k in own))
