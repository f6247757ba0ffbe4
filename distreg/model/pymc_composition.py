"""A response with a column for each category, as a variable of a PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families import Compositional, Response
from distreg.kernels import substitute
from distreg.model.pymc_response import LARGEST_COUNT, StandIn, as_recorded


def add_composition(
    name: str,
    family: Compositional,
    response: Response,
    predictors: Sequence[Any],
    dim: str,
    stand_in: StandIn | None = None,
) -> None:
    """Add the observed variable to the PyMC model in context."""
    import pymc as pm

    d, observed = family.distribution, as_recorded(family, response.y)
    y, eta = ([pt.dscalar() for _ in each] for each in (range(d.count), family.parameters))
    links = map(family.link, family.parameters)
    term = d.logpdf(*y, *(link.expression(x) for link, x in zip(links, eta, strict=True)))

    def log_density(value: Any, _: Any, *given: Any) -> Any:
        columns = [value[..., k].astype("float64") for k in range(d.count)]
        if stand_in:
            density = stand_in.log_density(columns, given)
        else:
            density = substitute(term, dict(zip([*y, *eta], [*columns, *given], strict=True)))
        possible = (value >= 0 if family.discrete else value > 0).all(axis=-1) & d.adds_up(value)
        density = pt.switch(possible, density, -np.inf)
        return density if response.weights is None else density * response.weights

    def simulate(_: Array, *given: Array, rng: np.random.Generator, size: Any) -> Array:
        own = stand_in.parameters(given, rng) if stand_in else given
        return np.fmin(family.simulate(own, response, rng), LARGEST_COUNT).astype(observed.dtype)

    pm.modelcontext(None).add_coord(columns := dim.removesuffix("row") + "category", family.levels)
    pm.CustomDist(
        name,
        np.zeros(d.count),  # PyMC can learn the number of columns only from a parameter
        *predictors,
        logp=log_density,
        random=simulate,
        signature=f"(k){',()' * len(predictors)}->(k)",
        observed=observed,
        dtype=observed.dtype.name,
        dims=(dim, columns),
    )
