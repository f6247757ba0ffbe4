"""The log posterior of several responses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices
from distreg.design import RESIDUAL
from distreg.linalg.symmetric import Symmetric
from distreg.model.coupled import CoupledLikelihood, Placed
from distreg.model.likelihood import Likelihood
from distreg.model.parts import Ingredients, Part, make_joint_parts
from distreg.model.posterior import Observation, Posterior
from distreg.model.samples import ProbeRows
from distreg.model.system import System
from distreg.model.uncertain.likelihood import IntegratedLikelihood


class IndependentResponses:
    """Like a `Likelihood`: the product of those of several responses."""

    def __init__(self, each: Sequence[Any]) -> None:
        self._each, self.passes = each, 0

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """Return the log likelihood of each row of `c`, and its gradient for predictors `wrt`."""
        self.passes += 1
        values, gradients = zip(
            *(own.evaluate(c, wrt, gradient_only) for own in self._each), strict=True
        )
        return np.sum(values, axis=0), np.sum(gradients, axis=0)

    def crossings(self, parameters: tuple[int, ...]) -> Indices:
        """Return the pairs of group effects that meet in any response's likelihood."""
        return np.hstack([own.crossings(parameters) for own in self._each])

    def expand(
        self, system: System, c: Array, average: bool, rough: bool
    ) -> tuple[Array, Callable[[float], Symmetric]]:
        """Return the gradient at each row of `c`, and the information as an `Expansion` has it."""
        involved = [own for own in self._each if own.involves(system.parameters)]
        gradients, each = zip(*(x.expand(system, c, average, rough) for x in involved), strict=True)

        def information(caution: float) -> Symmetric:
            blocks = zip(*(own(caution) for own in each), strict=True)
            return Symmetric(*(np.sum(block, axis=0) for block in blocks))

        return np.sum(gradients, axis=0), information


class JointPosterior(Posterior):
    """A `Posterior` of several `responses`, which has no single family or wiring.

    Parameters
    ----------
    responses : sequence of Ingredients
    rows : sequence of arrays
        Where each one's rows are in the whole table.
    rescor : Part or None
        The correlation between the responses of a row.
    """

    found, latent, distributed = None, False, False

    def __init__(
        self, responses: Sequence[Ingredients], rows: Sequence[Indices], rescor: Part | None
    ) -> None:
        every = [own.observed for own in responses]
        names = [observed.design.response.name for observed in every]
        self.nobs, self.response_name = sum(x.nobs for x in every), " or ".join(names)
        self._lay_out(every, make_joint_parts(responses, [rescor] if rescor else []))
        self._probes, makers = [], []
        for observed in every:
            prefix, predictors = observed.design.prefix, observed.wiring.predictors
            local = {prefix + name: name for name in predictors}
            parts = [
                replace(x, parameter=local[x.parameter]) for x in self.parts if x.parameter in local
            ]
            self._probes.append(ProbeRows(observed, parts))
            own = observed.expressions, parts, observed.units, observed.nobs, observed.rows.only
            kind = IntegratedLikelihood if observed.wiring.uncertain else Likelihood
            makers.append(partial(kind, *own, first=self.names.index(prefix + predictors[0])))
        if rescor:
            each = enumerate(zip(makers, rows, strict=True))
            placed = [Placed(make, at, np.full(len(at), float(k))) for k, (make, at) in each]
            self.likelihood = CoupledLikelihood(placed, rescor, self.names.index(RESIDUAL))
            self._observations = [Observation("_".join(names), self.nobs, self.likelihood, None)]
            return
        self._observations = []
        for name, observed, make in zip(names, every, makers, strict=True):
            if observed.design.residual:
                place = self.names.index(observed.design.prefix + RESIDUAL)
                part = next(part for part in self.parts if part.parameter == self.names[place])
                alone: Any = CoupledLikelihood(
                    [Placed.in_series(make, observed.rows.only)], part, place
                )
            else:
                alone = make()
            self._observations.append(Observation(name, observed.nobs, alone, observed.wiring))
        self.likelihood = IndependentResponses([own.likelihood for own in self._observations])

    @property
    def observations(self) -> list[Observation]:  # noqa: D102
        return self._observations

    def start_from(self, modes: Mapping[tuple[str, str], Array]) -> None:
        """Start from the coefficients of each term, by its parameter and name, if they fit."""
        start = self.start.copy()
        for part in self.parts:
            own = modes.get((part.parameter, part.term.name))
            if own is not None and not part.term.partners:
                start[:, part.coefficients] = own
        self.start = start
