"""A model with its draws: all that the functions behind `Fit` know of it."""

import functools
from collections.abc import Callable
from typing import Any

from distreg.draws.draws import Draws
from distreg.model.specification import Specification
from distreg.terms import Term
from distreg.terms.variables import TermDraws


class Fitted:
    """A model and its draws. If it is one of several responses, `joint` is the fit of them all."""

    joint: Any = None

    def __init__(self, model: Specification, draws: Draws) -> None:
        self.model, self.draws = model, draws
        self._remembered: dict[Callable[..., Any], Any] = {}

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


def once_per_fit[T](function: Callable[[Fitted], T]) -> Callable[[Fitted], T]:
    """Keep a function's result with the fit that it was computed for."""

    @functools.wraps(function)
    def remembered(fit: Fitted) -> T:
        if function not in fit._remembered:
            fit._remembered[function] = function(fit)
        return fit._remembered[function]

    return remembered


def draws_of(fit: Fitted, parameter: str, term: Term, *, thin: bool = False) -> TermDraws:
    """Return the draws of one term, with the chains end to end."""
    values = fit.draws.thinned if thin else fit.draws.pooled
    return TermDraws(fit.model.variables, values, parameter, term.name)
