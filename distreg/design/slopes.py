"""How a linear predictor changes with the true value of an uncertain variable.

A linear predictor is made from the recorded values. With u the true value less the recorded one, in
the variable's unit, the true predictor is that plus u times a *slope*. An interaction makes the
slope differ between rows. It is linear in the same coefficients, through columns of its own.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from distreg.arrays import Array
from distreg.covariates.expressions import Constant, Expression, Uncertain
from distreg.data.table import Table
from distreg.terms.linear.term import LinearTerm


class Slope(NamedTuple):
    """The slope of one parameter's linear predictor in one uncertain variable."""

    parameter: str
    variable: Uncertain

    @property
    def name(self) -> str:
        """Its name beside the linear predictors."""
        return f"d {self.parameter} / d {self.variable.label}"

    @property
    def key(self) -> Constant:
        """The key of its columns among the inputs of some rows."""
        return Constant(self.name, 0.0)

    def columns(self, linear: LinearTerm, table: Table) -> Array:
        """Return what one unit of the variable adds to each column of the linear term."""

        def at(value: float) -> Array:
            held = Constant(self.variable.label, value)
            variables = tuple(held if x == self.variable else x for x in linear.variables)
            return replace(linear, variables=variables).block(table).values

        return at(self.variable.unit) - at(0.0)


def slopes_in(linears: Mapping[str, LinearTerm]) -> tuple[Slope, ...]:
    """List the slopes of some parameters, given their linear terms."""
    return tuple(
        Slope(name, x)
        for name, linear in linears.items()
        for x in linear.variables
        if isinstance(x, Uncertain)
    )


def uncertain_inputs(
    slopes: Iterable[Slope], linears: Mapping[str, LinearTerm], table: Table
) -> dict[Expression, Array]:
    """Return the columns of the slopes of `linears`, and the measurements that those model."""
    inputs: dict[Expression, Array] = {}
    for slope in slopes:
        if slope.parameter in linears:
            inputs[slope.key] = slope.columns(linears[slope.parameter], table)
        if slope.variable.parameters[0] in linears:
            inputs[slope.variable.key] = slope.variable.read(table)
    return inputs
