"""Known standard errors of the response, as in a meta-analysis: ``y | se(s) ~ ...``.

A row's scale is then sqrt(s² + sigma²). Unless the formula asks for a residual sigma, that is s.
"""

from dataclasses import dataclass

from distreg.arrays import Array
from distreg.covariates.expressions import Constant, Expression, checked
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.errors import ColumnError, DataError
from distreg.families import Family
from distreg.formula import ResponseSpec

# Their key among the inputs of some rows. An nl() may read their column too, under its own key.
STANDARD_ERRORS = Constant("se()", 0.0)


@dataclass(frozen=True, eq=False)
class KnownErrors:
    """The standard errors, the family's scale that they enter, and whether that has a residual."""

    values: Expression
    scale: str
    residual: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.values.columns

    def read(self, table: Table) -> Array:
        """Return the standard errors of a table's rows."""
        values = checked(self.values, table)
        if (bad := values <= 0).any():
            raise DataError(
                f"se({self.values.label}) is {values[bad][0]:g} {table.where(bad)}. A standard "
                "error must be above zero. Mend the value, or set it to NaN to leave the row out."
            )
        return values


def fit_errors(spec: ResponseSpec, family: Family, learner: Learner) -> KnownErrors | None:
    """Fit ``se()``, if the response has it."""
    if spec.errors is None:
        return None
    if (scale := family.distribution.error_scale) is None:
        raise spec.errors.error(
            f"The {family.name} family takes no known standard errors. Use family='gaussian' or "
            "'student'."
        )
    if spec.weight_type and spec.weight_type.value == "precision":
        raise spec.weight_type.error("se() gives each row its precision already. Drop one of them.")
    errors = KnownErrors(
        learner.number(spec.errors), scale, bool(spec.residual and spec.residual.value)
    )
    try:
        learner.tables.gather(errors.read)
    except DataError as error:
        raise ColumnError(str(error), span=spec.errors.span) from None
    return errors
