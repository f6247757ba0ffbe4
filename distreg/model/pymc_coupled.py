"""Rows that a copula joins, as one multivariate variable of a PyMC model."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply

from distreg.arrays import Array
from distreg.families.normal_scores import at_normal_score
from distreg.kernels import Special
from distreg.model.coupled import CoupledLikelihood
from distreg.model.coupled_information import Margin
from distreg.model.pymc_response import with_values


class _LogLikelihood(Special):
    """From all the responses, end to end, and the coefficients c to the log likelihood.

    That is a vector of one entry. Its gradient in c is a second result.
    """

    def __init__(self, likelihood: CoupledLikelihood, wrt: tuple[int, ...]) -> None:
        last: dict[bytes, CoupledLikelihood | None] = {}

        def evaluate(y: Array, c: Array) -> tuple[Array, Array]:
            if (key := y.tobytes()) not in last:
                last.clear()
                last[key] = _given(likelihood, y)
            if (own := last[key]) is None:
                return np.full(1, -np.inf), np.zeros(len(c))
            value, gradient = own.evaluate(np.array(c)[None], wrt)
            return np.where(np.isnan(value), -np.inf, value), gradient[0]

        super().__init__(evaluate, outputs=2)

    def make_node(self, *inputs: Any) -> Apply:
        self.prepare_to_compile()
        tensors = [pt.as_tensor(x).astype("float64") for x in inputs]
        return Apply(self, tensors, [pt.dvector(), pt.dvector()])

    def run(self, *inputs: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            return self.function(*inputs)

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [(1,), arguments[-1][1]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0]), cotangents[0][0] * outputs[1]]


def _given(likelihood: CoupledLikelihood, y: Array) -> CoupledLikelihood | None:
    """Return the likelihood of other values; None if any is impossible."""
    result, ends = copy.copy(likelihood), np.cumsum([len(x) for x in likelihood.orders])
    result.margins = []
    for margin, order, values in zip(
        likelihood.margins, likelihood.orders, np.split(y, ends[:-1]), strict=True
    ):
        response, impossible = with_values(
            margin.chunk.family, margin.chunk.response, values[order]
        )
        if impossible.any():
            return None
        own = copy.copy(margin.likelihood)
        own.chunks = [margin.chunk.with_response(response)]
        result.margins.append(Margin.of(own, margin.points))
    return result


def _in_order_of_rows(likelihood: CoupledLikelihood, values: Sequence[Array]) -> Array:
    pairs = zip(values, likelihood.orders, strict=True)
    return np.concatenate([own[np.argsort(order)] for own, order in pairs])


@np.errstate(all="ignore")
def _simulate(likelihood: CoupledLikelihood, c: Array, rng: np.random.Generator) -> Array:
    copula, drawn = likelihood.copula, []
    z = copula.whitening.colour(copula.u(c), rng.standard_normal((1, len(copula.points))))
    for margin in likelihood.margins:
        family, response = margin.chunk.family, margin.chunk.response
        named = zip(family.parameters, margin.chunk.parameters(c), strict=True)
        values = {name: family.link(name).inverse(family.confine(name, x)) for name, x in named}
        bounds = response.lower_bound, response.upper_bound
        drawn.append(at_normal_score(family, z[:, margin.points], values, *bounds)[0])
    return _in_order_of_rows(likelihood, drawn)


def add_coupled(
    name: str, likelihood: CoupledLikelihood, c: Any, wrt: tuple[int, ...], dim: str
) -> None:
    """Add the observed variable to the PyMC model in context. Its entries lie along `dim`."""
    import pymc as pm

    observed = _in_order_of_rows(likelihood, [x.chunk.response.y for x in likelihood.margins])
    density = _LogLikelihood(likelihood, wrt)

    def log_density(value: Any, c: Any, _: Any) -> Any:
        return density(value, c)[0][0]

    def simulate(c: Array, _: Array, rng: np.random.Generator, size: Any) -> Array:
        return _simulate(likelihood, np.atleast_2d(c), rng)

    pm.CustomDist(
        name,
        c,
        np.zeros(len(observed)),  # which tells PyMC the variable's length
        logp=log_density,
        random=simulate,
        signature="(p),(n)->(n)",
        observed=observed,
        dims=dim,
    )
