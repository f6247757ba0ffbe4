"""The response as a variable of a PyMC model, with a density for any value that it is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented

from distreg.arrays import Array
from distreg.errors import DataError
from distreg.families import Family, Response
from distreg.kernels import Special

# A simulated count stops here, short of overflowing an integer. Only a vague prior reaches it.
LARGEST_COUNT = 2**62


def with_values(family: Family, response: Response, values: Any) -> tuple[Response, Any]:
    """Return the response with other values, and mark those that are impossible.

    The densities do not check their argument, so an impossible row keeps the value that it had. A
    censored row's value is its limit, and a step of a series that had no response still has none.
    """
    if np.shape(values) not in ((), (1,), response.y.shape):
        raise DataError(
            f"The model has {len(response.y):,} rows, so its response cannot have the shape "
            f"{np.shape(values)}. For other rows, build a new distreg.Model."
        )
    y = np.where(np.isnan(response.y), np.nan, values)
    support, (lower, upper) = family.distribution.support, response.bounds()
    top = support.upper if response.trials is None else response.trials
    least, most = replace(response, y=y).extent()
    exact = support.contains(y) & (y >= lower) & (y <= np.minimum(upper, top))
    least, most = np.maximum(least, support.lower), np.minimum(most, top)
    impossible = ~np.where(response.observed(), exact, least <= most) & (y != response.y)
    if family.coupled:
        impossible &= ~np.isnan(y)
    return replace(response, y=np.where(impossible, response.y, y)), impossible


class _AtRunTime(Special):
    """The rows' log likelihood at values that are not known until it is evaluated.

    Which tail a censored row needs depends on its value, so the kernel is chosen only then.
    """

    def __init__(self, family: Family, response: Response) -> None:
        last: dict[bytes, tuple[Any, Any]] = {}

        def evaluate(y: Array, *eta: Array) -> list[Array]:
            if (key := y.tobytes()) not in last:
                given, impossible = with_values(family, response, y)
                last.clear()
                last[key] = family.kernel(given), impossible
            kernel, impossible = last[key]
            value, gradient = kernel.gradient([x[None] for x in eta], tuple(range(len(eta))))
            return [np.where(impossible, -np.inf, value[0]), *(x[0] for x in gradient)]

        super().__init__(evaluate, outputs=1 + len(family.parameters))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        in_eta = [cotangents[0] * slope for slope in outputs[1:]]
        return [grad_not_implemented(self, 0, inputs[0]), *in_eta]


class StandIn(Protocol):
    """A distribution of the response that takes other predictors than its family's parameters."""

    def log_density(self, columns: Sequence[Any], eta: Sequence[Any]) -> Any:
        """Return the rows' unweighted log likelihood, given the columns of the response."""

    def parameters(self, eta: Sequence[Array], rng: np.random.Generator) -> Sequence[Array]:
        """Draw the family's parameters."""


def add_response(
    name: str,
    family: Family,
    response: Response,
    predictors: Sequence[Any],
    dim: str,
    stand_in: StandIn | None = None,
) -> None:
    """Add the observed variable to the PyMC model in context."""
    import pymc as pm
    from pymc.pytensorf import constant_fold

    def log_density(value: Any, *eta: Any) -> Any:
        (folded,) = constant_fold([value], raise_not_constant=False)
        if stand_in:
            density = stand_in.log_density([value], eta)
        elif isinstance(folded, pt.Variable):
            density = _AtRunTime(family, response)(value + np.zeros(len(response.y)), *eta)[0]
        else:
            given, impossible = with_values(family, response, folded)
            density = family.log_likelihood(eta, given)
            if impossible.any():
                density = pt.switch(impossible, -np.inf, density)
        return density if response.weights is None else density * response.weights

    # The density skips a step without a response; PyMC would try to impute it.
    observed = as_recorded(family, np.nan_to_num(response.y))

    def simulate(*eta: Array, rng: np.random.Generator, size: Any) -> Array:
        drawn = family.simulate(stand_in.parameters(eta, rng) if stand_in else eta, response, rng)
        if observed.dtype.kind == "i":
            # A count is NaN where its mean has overflowed.
            return np.fmin(drawn, LARGEST_COUNT).astype(observed.dtype)
        return drawn

    pm.CustomDist(
        name,
        *predictors,
        logp=log_density,
        random=simulate,
        observed=observed,
        dtype=observed.dtype.name,
        dims=dim,
    )


def as_recorded(family: Family, values: Array) -> Any:
    """Return counts and the codes of categories as integers, by which ArviZ knows them."""
    if family.discrete and (np.abs(values) <= LARGEST_COUNT).all() and not (values % 1).any():
        return values.astype(np.int64)
    return values
