"""The log posterior of a model, as the engines see it.

The unknowns are coefficients ``b`` and the coordinates ``t`` of the hyperparameters. Every array
has a leading axis, so that all chains are evaluated at once.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import coefficients_of, size_of, summaries_of, variable_name
from distreg.families import Latent
from distreg.model.chunks import RowFacts
from distreg.model.defaults import Choices, Defaults
from distreg.model.information import blend
from distreg.model.likelihood import Likelihood
from distreg.model.observed import Observed
from distreg.model.partitions import Partitioned
from distreg.model.parts import Part, make_parts
from distreg.model.samples import TellingRows, subsample
from distreg.model.system import Symmetric, System
from distreg.priors.hyper import Hypers
from distreg.terms.linear.prior import LinearPrior
from distreg.terms.shrinkage.priors import ShrinkagePrior
from distreg.terms.smooth.shapes import ShapePrior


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
    hypers : array (chains, hyperparameters)
        Their values.
    """

    mean: Array
    diagonal: Array
    off: dict[tuple[Part, int], Array]
    constant: Array
    hypers: Array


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


class Posterior:
    """The likelihood and the prior of a model.

    Attributes
    ----------
    response : Response
        Condensed, if there are many rows.
    units : list of float
        The size of a substantial effect on each parameter.
    defaults : mapping
        The default prior of each term, as numbers.
    parts : list of Part
    located
        Where the engines keep the result of their search for the mode.
    size : int
        The number of coefficients.
    hypers : Hypers
    parameters : tuple of int
        The parameters that have any coefficient to estimate.
    shrunk, shaped : list of (Part, prior)
        The shrinkage terms, and the smooths that have a shape.
    scales : array of int
        The coordinates, apart from those of shrinkage terms.
    latent : bool
        Whether the model has numbered components, and so several modes.
    distributed : bool
        Whether the rows are in the partitions of a Dask DataFrame.
    walls : array
        The likelihood is zero unless `b` has a positive product with each of these rows.
    obstacles : list of str
        What only NUTS can handle.
    """

    def __init__(self, observed: Observed, choices: Choices, defaults: Defaults) -> None:
        family, rows = observed.family, observed.rows
        self.family, self.nobs, self.response = family, observed.nobs, observed.response
        self.response_name = observed.design.response.name
        self.units = [rough.unit for rough in observed.rough.values()]
        self.defaults, self.parts = defaults, make_parts(observed, choices, defaults)
        self.located: Any = None
        pieces = rows.map(partial(Likelihood, family, self.parts, self.units, self.nobs))
        self.distributed = rows.remote
        self.likelihood = Partitioned(pieces) if rows.remote else pieces.only
        self._telling = TellingRows(observed, self.parts)
        self.latent = isinstance(family, Latent)
        searched = not (self.latent or observed.has_one_mode)
        self._subsample = subsample(observed, self.parts, self.units) if searched else None
        self.size = sum(part.prior.size for part in self.parts)
        ordered = sorted(self.parts, key=lambda part: part.hypers.start)
        self.hypers = Hypers([hyper for part in ordered for hyper in part.prior.hypers])
        free = {part.parameter for part in self.parts if part.prior.size}
        self.parameters = tuple(k for k, name in enumerate(family.parameters) if name in free)
        self.shaped = [
            (part, part.prior) for part in self.parts if isinstance(part.prior, ShapePrior)
        ]
        self.obstacles = [
            f"{p.prior.obstacle} in {p.parameter}" for p in self.parts if p.prior.obstacle
        ]
        self._explicit = [
            (part, explicit.kernel(), weights, constant)
            for part in self.parts
            if isinstance(part.prior, LinearPrior)
            for _, explicit, weights, constant in part.prior.explicit
            if not explicit.bounded
        ]
        self.shrunk = [(p, p.prior) for p in self.parts if isinstance(p.prior, ShrinkagePrior)]
        self._tied = [
            (p, s, s.hypers[0].kernel(slope=True)) for p, s in self.shrunk if s.hypers[0].tied
        ]
        local = [at for part, _ in self.shrunk for at in self.coordinates(part)]
        self.scales = np.setdiff1d(np.arange(len(self.hypers.free)), local)
        self.walls = np.zeros((0, self.size))
        self._systems: dict[tuple[int, ...], System] = {}
        self._steady: Sequence[Any] = list(np.zeros((2, 1, self.size)))
        self._steady = self._fill([p for p in self.parts if not p.prior.hypers], np.zeros((1, 0)))
        self._varying = [part for part in self.parts if part.prior.hypers]

    def confined(self, walls: Array) -> "Posterior":
        """Return the same posterior within `walls`."""
        posterior = copy.copy(self)
        posterior.walls = walls
        return posterior

    def subsample(self) -> "Posterior | None":
        """Return the posterior given some of the rows, if it must be searched for other modes."""
        if self._subsample is None:
            return None
        self.system(self.parameters)  # the layout is that of all rows, and is shared
        posterior = copy.copy(self)
        posterior.likelihood = self._subsample
        return posterior

    def restricted(self, kept: Array) -> "Posterior":
        """Return the posterior given the rows of a `subsample` that are marked."""
        assert self._subsample is not None
        posterior = copy.copy(self)
        posterior.likelihood = self._subsample.restricted(kept)
        return posterior

    def row_facts(self, b: Array) -> RowFacts:
        """Describe the rows of a `subsample`, for the first parameter that has unknowns."""
        assert self._subsample is not None
        return self._subsample.row_facts(self.expanded(b), self.parameters[0])

    def system(self, parameters: tuple[int, ...]) -> System:
        """Return the layout of the coefficients of some parameters."""
        if parameters not in self._systems:
            names = [self.family.parameters[k] for k in parameters]
            parts = [part for part in self.parts if part.parameter in names]
            self._systems[parameters] = System(
                parameters, parts, self.likelihood.crossings(parameters)
            )
        return self._systems[parameters]

    def prior(self, t: Array) -> Gaussian:
        """Return the prior of the coefficients at coordinates `t`."""
        values, log_density = self.hypers.evaluate(t)
        gaussian = self._fill(self._varying, values)
        gaussian.constant[:] += log_density.sum(axis=1)
        return gaussian

    def _fill(self, parts: Sequence[Part], values: Array) -> Gaussian:
        mean, diagonal = (array.repeat(len(values), axis=0) for array in self._steady[:2])
        off, log_determinant = dict[tuple[Part, int], Array](), np.zeros(len(values))
        for part in parts:
            hypers = values[:, part.hypers]
            mean[:, part.coefficients] = part.prior.mean(hypers)
            diagonal[:, part.coefficients], entries, own = part.prior.precision(hypers)
            off.update(((part, i), entry) for i, entry in enumerate(entries))
            log_determinant += own
        return Gaussian(mean, diagonal, off, log_determinant / 2, values)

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
        value = prior.constant - np.vecdot(gap, gradient) / 2
        if self._tied:
            tied, slope = self.ties(prior, b)
            return value + tied, gradient + slope
        return value, gradient

    def ties(self, prior: Gaussian, b: Array) -> tuple[Array, Array]:
        """Return the log prior of the scales that depend on sigma, and its gradient in `b`."""
        value = np.zeros(len(prior.hypers))
        gradient = np.zeros((max(len(value), len(b)), self.size))
        for part, shrinkage, kernel in self._tied:
            hypers = prior.hypers[:, part.hypers]
            shift, power = shrinkage.tie(hypers, part.noise.log_sigma(b))
            slope, density = kernel(np.log(hypers[:, 0]) + shift)
            value = value + density
            gradient[:, part.noise.place] += power * slope[:, None] * part.noise.weights
        return value, gradient

    def expanded(self, b: Array) -> Array:
        """Return the coefficients of the internal columns, which differ for shaped smooths."""
        c = b.copy() if self.shaped else b
        for part, prior in self.shaped:
            c[:, part.coefficients] = prior.expand(b[:, part.coefficients])
        return c

    def _complete(self, b: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        """Apply the chain rule for shaped smooths, and add the explicit priors."""
        for part, prior in self.shaped:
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
        value, gradient = self._complete(b, *self.likelihood.evaluate(self.expanded(b), wrt))
        if len(self.walls):
            value[(b @ self.walls.T < 0).any(axis=1)] = -np.inf
        return value, gradient

    def expand(self, system: System, b: Array, average: bool, rough: bool = False) -> Expansion:
        """Differentiate `log_likelihood` twice at each row of `b`, or on average over them.

        A rough expansion takes half the work, and is good for the stand-in only.
        """

        def pooled(array: Array) -> Array:
            return array.mean(axis=0, keepdims=True) if average else array

        in_columns, of_rows = self.likelihood.expand(system, self.expanded(b), average, rough)
        _, gradient = self._complete(b, np.zeros(len(b)), in_columns.copy())

        def information(share: float) -> Symmetric:
            matrix = of_rows(share)
            for part, prior in self.shaped:
                if part in system.parts:
                    place = system.dense_place(part.coefficients)
                    own, slope = b[:, part.coefficients], in_columns[:, part.coefficients]
                    jacobian = pooled(prior.jacobian(own))
                    extra = prior.curvature(own, slope, matrix.dense[:, place, place], average)
                    matrix.cross[:, :, place] = matrix.cross[:, :, place] @ jacobian
                    matrix.dense[:, :, place] = matrix.dense[:, :, place] @ jacobian
                    matrix.dense[:, place] = jacobian.mT @ matrix.dense[:, place]
                    matrix.dense[:, place, place] += extra
            for part, kernel, weights, constant in self._explicit:
                if part in system.parts:
                    unit = self.units[self.family.parameters.index(part.parameter)]
                    size = unit * np.linalg.norm(weights)
                    x = b[:, part.coefficients] @ weights + constant
                    step = 0.1 * size / np.sqrt(self.nobs)
                    curvature = pooled(
                        (kernel(x - step)[1] - kernel(x + step)[1]) / (2 * step) + 0 * x
                    )
                    # These coefficients have no Gaussian prior to keep the matrix invertible.
                    curvature = blend(curvature[:, None, None], share) + 1e-6 / size**2
                    place = system.dense_place(part.coefficients)
                    matrix.dense[:, place, place] += curvature * np.outer(weights, weights)
            return matrix

        return Expansion(pooled(gradient)[:, system.index], information)

    def report(self, b: Any, hypers: Any) -> dict[str, Any]:
        """Return the variables that users see, from arrays or from PyTensor variables."""
        values = {}
        for part in self.parts:
            own, own_hypers = b[..., part.coefficients], hypers[..., part.hypers]
            coefficients, scales = part.prior.report(own, own_hypers)
            if part.term.labels:
                values[coefficients_of(part.parameter, part.term).name] = coefficients
            values |= {variable_name(part.parameter, label): v for label, v in scales.items()}
            if size := size_of(part.parameter, part.term):
                root: Any = part.term.smooth.root  # type: ignore[attr-defined]
                values[size.name] = ((coefficients @ root.T) ** 2).sum(axis=-1) ** 0.5
            if isinstance(part.prior, ShrinkagePrior):
                summaries = part.prior.summaries(own, own_hypers, part.noise.log_sigma(b))
                names = [variable.name for variable in summaries_of(part.parameter, part.term)]
                values |= zip(names, summaries, strict=True)
        for part in self.parts:
            for name, shift in self._carried(part, b):
                values[name] = values[name] + shift
        return values

    def _carried(self, part: Part, b: Any) -> list[tuple[str, Any]]:
        """Return what centring a term's columns adds to the coefficients that hold an intercept."""
        if part.prior.carried is None or not part.prior.carried.any():
            return []
        host = self.family.intercept_in.get(part.parameter, part.parameter)
        term = next(other.term for other in self.parts if other.parameter == host)
        first = np.eye(1, len(term.labels))[0] * (-1 if host == part.parameter else 1)
        shift = (b[..., part.coefficients] @ part.prior.carried)[..., None] * first
        return [(coefficients_of(host, term).name, shift)]

    def internal(self, values: Mapping[str, Array]) -> Array:
        """Invert `report`: return draws of `b`, from those of the variables that users see."""
        values = dict(values)
        b = np.zeros((len(next(iter(values.values()))), self.size))
        # The terms that shift an intercept come before those that hold one.
        for part in sorted(self.parts, key=lambda part: part.prior.carried is None):
            if part.prior.size:
                own = values[coefficients_of(part.parameter, part.term).name]
                b[:, part.coefficients] = part.prior.internal(own)
            for name, shift in self._carried(part, b):
                values[name] = values[name] - shift
        return b

    def telling_predictors(self, b: Array) -> list[Array]:
        """Return each parameter's linear predictor at a spread of the rows."""
        return self._telling.predictors(self.expanded(b))

    def watched(self, b: Array, t: Array) -> dict[str, Array]:
        """Return a cross-section of what users see, by which to compare two sets of draws."""
        names = (f"the predictor of {name}" for name in self.family.parameters)
        watched = dict(zip(names, self.telling_predictors(b), strict=True))
        for part in self.parts:
            if isinstance(part.prior, LinearPrior) and part.prior.size > 1:
                coefficients, _ = part.prior.report(b[:, part.coefficients], None)
                watched[f"a coefficient of {part.parameter}"] = coefficients
            if len(own := self.coordinates(part)):
                watched[f"the scale of {part.term.name} in {part.parameter}"] = t[:, own]
        return watched

    def intercept(self, k: int) -> int | None:
        """Return where the intercept of a parameter is in `b`, if it has one to estimate."""
        part = next(part for part in self.parts if part.parameter == self.family.parameters[k])
        assert isinstance(part.prior, LinearPrior)
        return part.coefficients.start if part.prior.free_intercept else None

    def coordinates(self, part: Part) -> Any:
        """Return where a part's free hyperparameters are in `t`."""
        return np.arange(*np.searchsorted(self.hypers.free, [part.hypers.start, part.hypers.stop]))
