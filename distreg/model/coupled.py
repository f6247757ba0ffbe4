"""The likelihood of rows whose normal scores are correlated: see `distreg.copula`.

It is the likelihood of independent rows, those of one response or of several, plus log c(z). With
A = dz / d eta, each row's score in a predictor gains A (z - R⁻¹z).
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.copula import Arrangement
from distreg.linalg.symmetric import Symmetric
from distreg.model.coupled_information import Copula, CoupledInformation, Margin, SeriesLayout
from distreg.model.likelihood import Likelihood
from distreg.model.parts import Part
from distreg.model.system import System
from distreg.terms import Rows
from distreg.terms.residual.term import ResidualTerm


class Placed(NamedTuple):
    """One response's rows, with the series and time of each.

    `likelihood` makes their `Likelihood`, in one chunk and in the order that it is given.
    """

    likelihood: Callable[[Indices], Likelihood]
    series: Any
    time: Any

    @classmethod
    def in_series(cls, likelihood: Callable[[Indices], Likelihood], rows: Rows) -> "Placed":
        """Take the series and times that a design has read."""
        assert rows.response is not None
        return cls(likelihood, rows.response.sequence, rows.response.time)


class CoupledLikelihood:
    """Like a `Likelihood`, for some `responses` that a copula joins.

    `part` holds the copula's u, and `place` is its place among the model's predictors.

    Attributes
    ----------
    margins : list of Margin
    copula : Copula
    orders : list of arrays
        The rows of each response, as its margin holds them.
    """

    def __init__(self, responses: Sequence[Placed], part: Part, place: int) -> None:
        assert isinstance(part.term, ResidualTerm)
        _, series, times = zip(*responses, strict=True)
        points, places = Arrangement.of(np.concatenate(series), np.concatenate(times))
        each = np.split(places, np.cumsum([len(own) for own in times])[:-1])
        self.orders = [np.argsort(own) for own in each]
        self.margins = [
            Margin.of(own.likelihood(order), at[order] if len(each) > 1 else slice(None))
            for own, at, order in zip(responses, each, self.orders, strict=True)
        ]
        self.copula = Copula(points, part.term.correlation.at(points), part, place)
        self.passes = 0
        self._layouts: dict[tuple[int, ...], SeriesLayout] = {}
        self._informations: dict[tuple[int, ...], CoupledInformation] = {}

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """Return the log likelihood of each row of `c`, and its gradient for predictors `wrt`."""
        self.passes += 1
        total, gradient = np.zeros(len(c)), np.zeros(c.shape)
        for batch in self.margins[0].chunk.batches(len(c)):
            total[batch] = self._evaluate(c[batch], wrt, gradient[batch])
        return total, gradient

    def _evaluate(self, c: Array, wrt: tuple[int, ...], gradient: Array) -> Array:
        copula, u = self.copula, self.copula.u(c)
        states = [margin.at(c, wrt) for margin in self.margins]
        z = copula.stacked(self.margins, [state.z for state in states])
        if not wrt:
            whitened, sd = copula.whitening.whiten(u, z[:, :, None])
            e = whitened[:, :, 0]
        else:
            e, sd, solved, slope = copula.whitening.score(u, z, copula.place in wrt)
            in_z = z - solved
            for margin, state in zip(self.margins, states, strict=True):
                for k, score, own in zip(state.wrt, state.scores, state.slopes, strict=True):
                    whole = score + own * in_z[:, margin.points]
                    margin.chunk.columns[k].add_gradient(whole, gradient)
            if slope is not None:
                gradient[:, copula.part.coefficients] = copula.part.prior.internal(slope)
        independent = sum(state.log_likelihood for state in states)
        return independent + (np.vecdot(z, z) - np.vecdot(e, e)) / 2 - np.log(sd).sum(axis=1)

    def involves(self, parameters: tuple[int, ...]) -> bool:
        """Say whether it depends on any of some of the model's predictors."""
        own = (margin.likelihood.involves(parameters) for margin in self.margins)
        return self.copula.place in parameters or any(own)

    def _layout(self, parameters: tuple[int, ...]) -> SeriesLayout:
        if parameters not in self._layouts:
            self._layouts[parameters] = SeriesLayout(self.margins, self.copula, parameters)
        return self._layouts[parameters]

    def crossings(self, parameters: tuple[int, ...]) -> Indices:
        """Return the distinct pairs of group effects that share a series, as two rows of places."""
        return self._layout(parameters).pairs()

    def occupancy(self, c: Array) -> Array:
        """Return that of a mixture, whose components the copula leaves alone."""
        return self.margins[0].likelihood.occupancy(c)

    def expand(
        self, system: System, c: Array, average: bool, rough: bool
    ) -> tuple[Array, Callable[[float], Symmetric]]:
        """Return the gradient at each row of `c`, and the information as an `Expansion` has it."""
        if (wrt := system.parameters) not in self._informations:
            own = CoupledInformation(system, self.margins, self.copula, self._layout(wrt))
            self._informations[wrt] = own
        # It is read later, and chains move in place.
        at = functools.cache(functools.partial(self._informations[wrt], c.copy(), average))

        def information(caution: float) -> Symmetric:
            shares = {False: 1 - caution, True: caution}
            terms = [[share * x for x in at(safe)] for safe, share in shares.items() if share]
            return Symmetric(*(np.sum(each, axis=0) for each in zip(*terms, strict=True)))

        return self.evaluate(c, wrt)[1], information
