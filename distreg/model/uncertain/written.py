"""A model with ``me()`` or ``mi()`` in PyMC: the measurements, and the response given them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented

from distreg.arrays import Array
from distreg.design.beliefs import given_measurements, regressions
from distreg.kernels import Special
from distreg.model.pymc_response import with_values
from distreg.model.uncertain.kernel import IntegratedKernel
from distreg.model.uncertain.likelihood import IntegratedLikelihood
from distreg.priors.prior import legal


class _Integral(Special):
    """Each row's log p(y | w), from the `width` columns of y, the predictors and the slopes."""

    def __init__(self, likelihood: IntegratedLikelihood, width: int, count: int) -> None:
        expressions, response = likelihood.expressions, likelihood.response
        self._width, last = width, dict[bytes, tuple[Any, Any]]()

        def evaluate(*inputs: Array) -> list[Array]:
            y = np.column_stack([np.broadcast_to(x, len(response.y)) for x in inputs[:width]])
            if (key := y.tobytes()) not in last:
                given, impossible = replace(response, y=y), False
                if width == 1:
                    given, impossible = with_values(expressions.wiring.family, response, y[:, 0])
                last.clear()
                last[key] = IntegratedKernel(expressions, given, likelihood.inputs), impossible
            (kernel, impossible), eta = last[key], [x[None] for x in inputs[width:]]
            value, gradient = kernel.gradient(eta, tuple(range(count)), given_measurements=True)
            return [np.where(impossible, -np.inf, value[0]), *(x[0] for x in gradient)]

        super().__init__(evaluate, outputs=1 + count)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        in_y = [grad_not_implemented(self, j, inputs[j]) for j in range(self._width)]
        return [*in_y, *(cotangents[0] * slope for slope in outputs[1:])]


class GivenMeasurements:
    """The response's distribution, with the true values integrated out. It is a `StandIn`.

    Its methods take the linear predictors, and then the slopes.
    """

    def __init__(self, likelihood: IntegratedLikelihood) -> None:
        self._likelihood = own = likelihood
        self._kernel = IntegratedKernel(own.expressions, own.response, own.inputs)
        self._zeros = np.zeros(len(own.response.y))

    def log_density(self, columns: Sequence[Any], eta: Sequence[Any]) -> Any:
        """Return each row's log p(y | w)."""
        integral = _Integral(self._likelihood, len(columns), len(eta))
        return integral(*(column + self._zeros for column in columns), *eta)[0]

    def parameters(self, eta: Sequence[Array], rng: np.random.Generator) -> list[Array]:
        """Return the family's parameters at a draw of the true values."""
        drawn, _ = self._kernel.parameters([np.reshape(x, (1, -1)) for x in eta], rng)
        return [x[0] for x in drawn]

    def add_measurements(self, eta: Sequence[Any]) -> None:
        """Add each predictor's recorded values, given those before it, to the model in context."""
        import pymc as pm

        variables, inputs = self._likelihood.expressions.wiring.uncertain, self._likelihood.inputs
        measured, weights = (
            [x.measured(inputs) for x in variables],
            self._likelihood.response.weights,
        )
        named = dict(zip(self._kernel.names, eta, strict=True))
        models = regressions(variables, named, measured, pt.exp)
        _, forecasts = given_measurements(variables, models, measured)
        for x, own, (mean, variance) in zip(variables, measured, forecasts, strict=True):
            rows = np.flatnonzero(own.present)
            moments = own.value + x.unit * mean, x.unit * pt.sqrt(variance + self._zeros)
            pm.CustomDist(
                legal(x.label),
                *(each[rows] for each in moments),
                logp=_weighted_normal(1.0 if weights is None else weights[rows]),
                random=lambda mu, sd, rng, size: rng.normal(mu, sd, size),
                observed=own.value[rows],
            )


def _weighted_normal(weights: Any) -> Any:
    import pymc as pm

    return lambda value, mu, sd: weights * pm.logp(pm.Normal.dist(mu, sd), value)
