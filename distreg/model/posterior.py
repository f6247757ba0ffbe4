"""The log posterior of a model, as the engines see it.

The unknowns are coefficients ``b`` and the coordinates ``t`` of the hyperparameters. Every array
has a leading axis, so that all chains are evaluated at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.design import Design, Rows
from distreg.families import Family
from distreg.model.draws import Array, coefficients_of, variable_name
from distreg.model.likelihood import Columns, Likelihood
from distreg.model.parts import Part, make_parts
from distreg.model.system import Symmetric, System
from distreg.priors.hyper import Hypers
from distreg.priors.linear import LinearPrior, explicit_kernel
from distreg.priors.smooths import ShapePrior


class Gaussian(NamedTuple):
    """The prior at given hyperparameters.

    Attributes
    ----------
    mean, diagonal : array (chains, coefficients)
        The mean of the coefficients, and the diagonal of their precision.
    off : dict of arrays (chains, 1)
        The precision's off-diagonal entries, by part and position in its prior's pairs.
    constant : array (chains,)
        The log prior of the hyperparameters plus half the precision's log determinant.
    """

    mean: Array
    diagonal: Array
    off: dict[tuple[Part, int], Array]
    constant: Array


class Expansion(NamedTuple):
    """First and second derivatives of the log likelihood, the explicit priors included.

    Attributes
    ----------
    gradient : array
    information : callable
        From a share between 0 and 1 to a `Symmetric`. At 0 it is minus the Hessian; at 1 it is a
        stand-in that is never negative, and that ignores the coupling between parameters.
    """

    gradient: Array
    information: Callable[[float], Symmetric]


def _telling_rows(rows: Rows, count: int = 200) -> Any:
    """Pick rows spread through the data, and those at the ends of each term's first columns."""
    picked = [np.linspace(0, rows.n - 1, count).astype(int)]
    for block in (block for blocks in rows.blocks.values() for block in blocks if block):
        picked += [block.values[:, :8].argmin(axis=0), block.values[:, :8].argmax(axis=0)]
    return np.unique(np.concatenate(picked))


class Posterior:
    """The likelihood and the prior of a model.

    Attributes
    ----------
    parts : list of Part
    size : int
        The number of coefficients.
    hypers : Hypers
    parameters : tuple of int
        The parameters that have any coefficient to estimate.
    obstacles : list of str
        What only NUTS can handle.
    """

    def __init__(
        self, design: Design, family: Family, rows: Rows, chosen: Mapping[str, Mapping[str, Any]]
    ) -> None:
        assert rows.response is not None
        self.family, self.response, self.response_name = family, rows.response, design.response.name
        defaults = family.defaults(rows.response)
        self._units = {name: default.unit for name, default in defaults.items()}
        self.parts = make_parts(design, family, rows, defaults, chosen)
        self.likelihood = Likelihood(family, self.parts, rows, self._units)
        self.size = sum(part.prior.size for part in self.parts)
        self.nobs = rows.n
        ordered = sorted(self.parts, key=lambda part: part.hypers.start)
        self.hypers = Hypers([hyper for part in ordered for hyper in part.prior.hypers])
        free = {part.parameter for part in self.parts if part.prior.size}
        self.parameters = tuple(k for k, name in enumerate(family.parameters) if name in free)
        self._shaped = [
            (part, part.prior) for part in self.parts if isinstance(part.prior, ShapePrior)
        ]
        explicit = [
            (part, *each)
            for part in self.parts
            if isinstance(part.prior, LinearPrior)
            for each in part.prior.explicit
        ]
        self.obstacles = [
            f"the bounded prior {prior.prior!r} in {part.parameter}"
            for part, _, prior, *_ in explicit
            if prior.bounded
        ]
        self._explicit = [
            (part, explicit_kernel(prior), weights, constant)
            for part, _, prior, weights, constant in explicit
            if not prior.bounded
        ]
        some = _telling_rows(rows)
        self._watched = {name: Columns(name, self.parts, rows, some) for name in sorted(free)}
        self._systems: dict[tuple[int, ...], System] = {}
        self._steady = Gaussian(np.zeros((1, self.size)), np.zeros((1, self.size)), {}, np.zeros(1))
        self._steady = self._fill([p for p in self.parts if not p.prior.hypers], np.zeros((1, 0)))
        self._varying = [part for part in self.parts if part.prior.hypers]

    def system(self, parameters: tuple[int, ...]) -> System:
        """Return the layout of the coefficients of some parameters."""
        if parameters not in self._systems:
            names = [self.family.parameters[k] for k in parameters]
            parts = [part for part in self.parts if part.parameter in names]
            self._systems[parameters] = System(parameters, parts, self.likelihood.chunks)
        return self._systems[parameters]

    def prior(self, t: Array) -> Gaussian:
        """Return the prior of the coefficients at coordinates `t`."""
        values, log_density = self.hypers.evaluate(t)
        gaussian = self._fill(self._varying, values)
        gaussian.constant[:] += log_density
        return gaussian

    def _fill(self, parts: Sequence[Part], values: Array) -> Gaussian:
        mean, diagonal = (array.repeat(len(values), axis=0) for array in self._steady[:2])
        off, log_determinant = {}, np.zeros(len(values))
        for part in parts:
            hypers = values[:, part.hypers]
            mean[:, part.coefficients] = part.prior.mean(hypers)
            diagonal[:, part.coefficients], entries, own = part.prior.precision(hypers)
            off.update(((part, i), entry) for i, entry in enumerate(entries))
            log_determinant += own
        return Gaussian(mean, diagonal, off, log_determinant / 2)

    def times_precision(self, prior: Gaussian, x: Array) -> Array:
        """Return the prior precision times each row of `x`."""
        product = prior.diagonal * x
        for (part, i), entry in prior.off.items():
            row, column = part.prior.pairs[i]
            into, own = product[:, part.coefficients], x[:, part.coefficients]
            into[:, row] += entry * own[:, column]
            into[:, column] += entry * own[:, row]
        return product

    def log_prior(self, prior: Gaussian, b: Array) -> tuple[Array, Array]:
        """Return the log prior of `b` and of the hyperparameters, and its gradient in `b`."""
        gap = prior.mean - b
        gradient = self.times_precision(prior, gap)
        return prior.constant - np.vecdot(gap, gradient) / 2, gradient

    def expanded(self, b: Array) -> Array:
        """Return the coefficients of the internal columns, which differ for shaped smooths."""
        c = b.copy() if self._shaped else b
        for part, prior in self._shaped:
            c[:, part.coefficients] = prior.expand(b[:, part.coefficients])
        return c

    def _complete(self, b: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        """Apply the chain rule for shaped smooths, and add the explicit priors."""
        for part, prior in self._shaped:
            place = part.coefficients
            gradient[:, place] = np.vecmat(gradient[:, place], prior.jacobian(b[:, place]))
        for part, kernel, weights, constant in self._explicit:
            log_density, slope = kernel(b[:, part.coefficients] @ weights + constant)
            value += log_density
            gradient[:, part.coefficients] += np.reshape(slope, (-1, 1)) * weights
        return value, gradient

    def log_likelihood(self, b: Array, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        """Return all of the log posterior that is not `log_prior`, and its gradient.

        The gradient is right only for the coefficients of the parameters `wrt`.
        """
        return self._complete(b, *self.likelihood.evaluate(self.expanded(b), wrt))

    def expand(self, system: System, b: Array, average: bool) -> Expansion:
        """Differentiate `log_likelihood` twice at each row of `b`, or on average over them."""

        def pooled(array: Array) -> Array:
            return array.mean(axis=0, keepdims=True) if average else array

        gradient = np.zeros(b.shape)
        rows = self.likelihood.curvatures(self.expanded(b), system.parameters, average, gradient)
        _, gradient = self._complete(b, np.zeros(len(b)), gradient)

        def information(share: float) -> Symmetric:
            def blend(curvature: Array, diagonal: bool) -> Array:
                return (1 - share) * curvature + share * diagonal * np.abs(curvature)

            blended = [{(j, k): blend(w, j == k) for (j, k), w in c.items()} for c in rows]
            matrix = system.assemble(blended if share else rows)
            for part, prior in self._shaped:
                if part in system.parts:
                    place = system.dense_place(part.coefficients)
                    jacobian = pooled(prior.jacobian(b[:, part.coefficients]))
                    matrix.cross[:, :, place] = matrix.cross[:, :, place] @ jacobian
                    matrix.dense[:, :, place] = matrix.dense[:, :, place] @ jacobian
                    matrix.dense[:, place] = jacobian.mT @ matrix.dense[:, place]
            for part, kernel, weights, constant in self._explicit:
                if part in system.parts:
                    size = self._units[part.parameter] * np.linalg.norm(weights)
                    x = b[:, part.coefficients] @ weights + constant
                    step = 0.1 * size / np.sqrt(self.nobs)
                    curvature = pooled(
                        (kernel(x - step)[1] - kernel(x + step)[1] + 0 * x) / (2 * step)
                    )
                    # These coefficients have no Gaussian prior to keep the matrix invertible.
                    curvature = blend(curvature, True) + 1e-6 / size**2
                    place = system.dense_place(part.coefficients)
                    matrix.dense[:, place, place] += curvature[:, None, None] * np.outer(
                        weights, weights
                    )
            return matrix

        return Expansion(pooled(gradient)[:, system.index], information)

    def report(self, b: Any, hypers: Any) -> dict[str, Any]:
        """Return the variables that users see, from arrays or from PyTensor variables."""
        values, linear = {}, {}
        for part in self.parts:
            own = b[..., part.coefficients]
            coefficients, scales = part.prior.report(own, hypers[..., part.hypers])
            if part.term.labels:
                values[coefficients_of(part.parameter, part.term).name] = coefficients
            values |= {variable_name(part.parameter, label): v for label, v in scales.items()}
            if isinstance(part.prior, LinearPrior):
                linear[part.parameter] = part.term, part.prior, own
        for guest, host in self.family.intercept_in.items():
            (_, prior, own), term = linear[guest], linear[host][0]
            name, first = coefficients_of(host, term).name, np.eye(len(term.labels))[0]
            values[name] = values[name] + (own @ prior.carried)[..., None] * first
        return values

    def watched(self, b: Array, t: Array) -> dict[str, Array]:
        """Return a cross-section of what users see, by which to compare two sets of draws."""
        c = self.expanded(b)
        watched = {f"the predictor of {name}": x.predictor(c) for name, x in self._watched.items()}
        for part in self.parts:
            if isinstance(part.prior, LinearPrior) and part.prior.size > 1:
                coefficients, _ = part.prior.report(b[:, part.coefficients], None)
                watched[f"a coefficient of {part.parameter}"] = coefficients
            if len(own := self.coordinates(part)):
                watched[f"the scale of {part.term.name} in {part.parameter}"] = t[:, own]
        return watched

    def coordinates(self, part: Part) -> Any:
        """Return where a part's free hyperparameters are in `t`."""
        return np.arange(*np.searchsorted(self.hypers.free, [part.hypers.start, part.hypers.stop]))

    def edf(self, b: Array, t: Array) -> dict[str, dict[str, float]]:
        """Return each term's effective degrees of freedom, from draws.

        Integrating by parts, each coefficient has covariance -1 with the gradient of the log
        posterior. The likelihood's share of that is its degrees of freedom; for a Gaussian model
        with known scales it is the usual trace of the hat matrix.
        """
        step = max(b.size // 2_000_000, 1)
        b, t = b[::step], t[::step]
        shares = 1 + ((b - b.mean(axis=0)) * self.log_prior(self.prior(t), b)[1]).mean(axis=0)
        edf: dict[str, dict[str, float]] = {name: {} for name in self.family.parameters}
        for part in self.parts:
            own = float(shares[part.coefficients].sum().clip(0, part.prior.size))
            edf[part.parameter][part.term.name] = own
        return edf
