"""The three meanings of ``weights()``.

A *frequency* says how many times a row counts, and multiplies its log likelihood. A *sampling*
weight does that too, once the weights are scaled to sum to Kish's effective number of rows,
(sum w)² / sum w². A *precision* divides the row's dispersion, as ``weights=`` does in R's lm and
glm, and the row counts once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Constant, Expression, Operation, checked
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.families import Family
from distreg.formula import Node, ResponseSpec

# A computed count, such as 0.1 * 30, may miss a whole number by this much.
_ROUNDING = 1e-9
# A new row of weight zero has no precision at all, but must still have a mean.
_LEAST_PRECISION = 1e-100


@dataclass(frozen=True, eq=False)
class Weighting:
    """How the rows are weighted.

    Attributes
    ----------
    type : {"frequency", "precision", "sampling"}
    total : float or None
        The sum of the training rows' weights, as the data have them. Format version 1 lacks it.
    effective_rows : float or None
        What sampling weights are scaled to sum to.
    precisions : Expression or None
        The weights, if they are precisions.
    powers : mapping
        The power of its precision by which each of a row's dispersion parameters is multiplied.
    """

    type: str
    total: float | None
    effective_rows: float | None = None
    precisions: Expression | None = None
    powers: Mapping[str, float] | None = None

    def columns_of(self, parameter: str) -> tuple[str, ...]:
        """Return the columns that a parameter depends on through the weights."""
        scaled = parameter in (self.powers or ())
        return self.precisions.columns if self.precisions and scaled else ()

    def offset(self, parameter: str, table: Table) -> Array | None:
        """Return what precisions add to a parameter's log. A table without them has weights 1."""
        if not (self.precisions and self.powers and parameter in self.powers):
            return None
        if not table.series.keys() >= set(self.precisions.columns):
            return None
        weights = np.maximum(read_weights(self.precisions, table), _LEAST_PRECISION)
        return self.powers[parameter] * np.log(weights)


def read_weights(weights: Expression, table: Table) -> Array:
    """Return the weights of a table's rows."""
    values = checked(weights, table)
    if (negative := values < 0).any():
        raise DataError(
            f"weights({weights.label}) is negative ({values[negative][0]:g}) "
            f"{table.where(negative)}. No kind of weight can be."
        )
    return values


def _require_whole(weights: Expression, table: Table) -> None:
    values = read_weights(weights, table)
    if (fractional := ~np.isclose(values, values.round(), rtol=_ROUNDING, atol=0)).any():
        raise DataError(
            f"weights({weights.label}) is {values[fractional][0]:g} {table.where(fractional)}, "
            f"which is no count of rows. Say what the weights are: weights({weights.label}, "
            "type='precision') if a row's variance is inversely proportional to its weight, as "
            "in lm, glm, mgcv and lme4; type='sampling' for survey or inverse-probability "
            "weights; or type='frequency' to multiply each row's log likelihood, as brms does."
        )


def _sums(weights: Expression, table: Table) -> Array:
    values = read_weights(weights, table)
    counted = values if table.shares is None else values * table.shares
    return np.array([counted.sum(), counted @ values])


def _dispersion_powers(family: Family, typed: Node) -> dict[str, float]:
    if family.coupled:
        raise typed.error("A hidden Markov model takes no weights().")
    powers = dict(family.distribution.precision_powers)
    if not powers:
        raise typed.error(
            f"The {family.name} family has no dispersion for precision weights to divide. For "
            "counts use an offset or trials(); to count a row several times, type='frequency'."
        )
    for name in powers:
        if family.links[name] != "log":
            raise typed.error(f"Precision weights multiply {name}, so it needs its log link.")
    return powers


def fit_weights(
    spec: ResponseSpec, family: Family, learner: Learner
) -> tuple[Expression | None, Weighting | None]:
    """Return what multiplies each row's log likelihood, and how the rows are weighted.

    The learner forgets the rows of weight zero, and counts the others accordingly.
    """
    if spec.weights is None:
        return None, None
    weights = learner.number(spec.weights)
    if spec.weight_type is None:
        learner.tables.gather(partial(_require_whole, weights))
    total, squares = learner.tables.reduce(partial(_sums, weights)).tolist()
    if not total:
        raise DataError(f"weights({weights.label}) is zero in every row.")
    learner.keep(lambda table: read_weights(weights, table) > 0)
    if spec.weight_type and spec.weight_type.value == "precision":
        powers = _dispersion_powers(family, spec.weight_type)
        return None, Weighting("precision", total, None, weights, powers)
    weighting = Weighting("frequency", total)
    if spec.weight_type and spec.weight_type.value == "sampling":
        weighting = Weighting("sampling", total, total**2 / squares)
        weights = Operation(weights.label, ("*",), (weights, Constant("", total / squares)))
    learner.weights = weights
    return weights, weighting
