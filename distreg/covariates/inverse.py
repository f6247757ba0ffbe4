"""Undo the transformation of a response, such as ``log(y + 1)``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Column, Expression, Operation
from distreg.data.table import Table
from distreg.errors import OptionError
from distreg.formula.functions import INVERSES, LOGARITHMS


@dataclass(frozen=True)
class Inverse:
    """The way from a transformed response back to its column. By default it changes nothing.

    Attributes
    ----------
    steps : tuple of callable
        Applied in order.
    rising : bool
        Whether it keeps the order of values, or else reverses it.
    exponential : bool
        Whether it undoes a logarithm.
    """

    steps: tuple[Callable[[Any], Any], ...] = ()
    rising: bool = True
    exponential: bool = False

    @np.errstate(all="ignore")
    def __call__(self, z: Any) -> Array:
        """Return the values of the column."""
        for step in self.steps:
            z = step(z)
        return z

    def level(self, q: Any) -> Any:
        """Return the probability of the transformed response's quantile that maps to the q-th."""
        return q if self.rising else 1 - q

    def then(self, step: Callable[[Any], Any], rising: bool = True, log: bool = False) -> "Inverse":
        """Add a step."""
        return Inverse((*self.steps, step), self.rising == rising, self.exponential or log)


def _number(expression: Expression) -> float:
    return float(expression.evaluate(Table({}, pd.RangeIndex(1)))[0])


def _past_operator(done: Inverse, operator: str, c: float, y_first: bool) -> Inverse | None:
    """Undo ``y operator c``, or ``c operator y``."""
    if operator == "+":
        return done.then(lambda z: z - c)
    if operator == "-":
        return done.then(lambda z: z + c) if y_first else done.then(lambda z: c - z, False)
    if operator == "*" and c != 0:
        return done.then(lambda z: z / c, c > 0)
    if operator == "/" and y_first:
        return done.then(lambda z: z * c, c > 0)
    if operator == "^" and y_first and 0 < c < 1:
        return done.then(lambda z: np.maximum(z, 0.0) ** (1 / c))
    return None


def _peeled(outer: Expression, done: Inverse) -> Inverse | None:
    """Undo an expression from the outside in; None if that cannot be done."""
    if isinstance(outer, Column):
        return done if outer.kind == "number" else None
    if not isinstance(outer, Operation):
        return None
    *earlier, last = outer.operations
    if last in INVERSES:
        return _peeled(outer.args[0], done.then(INVERSES[last], log=last in LOGARITHMS))
    if last == "negative":
        return _peeled(outer.args[0], done.then(np.negative, False))
    if len(outer.args) != len(earlier) + 2:
        return None
    left = Operation("", tuple(earlier), outer.args[:-1]) if earlier else outer.args[0]
    right = outer.args[-1]
    inner, constant = (left, right) if left.columns else (right, left)
    if constant.columns:
        return None
    further = _past_operator(done, last, _number(constant), inner is left)
    return further and _peeled(inner, further)


def inverse_of(response: Expression) -> Inverse:
    """Return the inverse of a response as typed, or raise an `OptionError`."""
    if not isinstance(response, Operation):
        return Inverse()
    if (found := _peeled(response, Inverse())) is None:
        raise OptionError(
            f"scale='original' cannot undo {response.label}. It undoes {', '.join(INVERSES)} and "
            "roots of one column, which may be shifted and scaled. Transform the draws of "
            "simulate() yourself, or use a family for the column as it is."
        )
    return found
