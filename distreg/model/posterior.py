"""The log posterior of a model, as the engines see it.

With coefficients b and the hyperparameters' coordinates t, as in `joint_prior`,

    log p(b, t | y) = log [Normal(b | m(t), P(t)^-1) p(t | b)]  +  f(b)  +  constant.

The first term is `JointPrior.log_density`. The second, `Posterior.log_non_gaussian`, is the log
likelihood plus any explicit priors. It is the only part that reads the rows, and the only one that
the engines approximate. Every array has a leading axis, so that all chains are evaluated at once.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.families import Latent
from distreg.linalg.symmetric import Symmetric
from distreg.model.chunks import RowFacts
from distreg.model.coupled import CoupledLikelihood, Placed
from distreg.model.defaults import Choices, Defaults
from distreg.model.information import blend
from distreg.model.joint_prior import ConditionalPrior, JointPrior
from distreg.model.observed import Observed
from distreg.model.partitions import Partitioned
from distreg.model.parts import Part, linear_part, make_parts
from distreg.model.samples import ProbeRows, subsample
from distreg.model.system import System
from distreg.model.windows import make_likelihood

# An explicit prior's slope is differenced over this share of a typical standard error.
_EXPLICIT_STEP = 0.1
# Its coefficient has no Gaussian prior to keep the information invertible, so it gets the
# precision of a normal that is a thousand substantial effects wide.
_LEAST_PRECISION = 1e-6
# Each block of the sampler costs several passes over the rows, which a single number seldom repays.
_FEW_CONSTANTS = 4


class Expansion(NamedTuple):
    """The first and second derivatives of f.

    Attributes
    ----------
    gradient : array
    information : callable
        From a *caution* between 0 and 1 to a `Symmetric`. At 0 it is minus the Hessian, though
        smoothed at a kink of the density and kept positive at the bend of a transform. At 1 it is
        a stand-in that cannot be negative: each row's curvature counts by its absolute value, and
        the coupling between parameters is left out. In a model with ``nl()`` it is the Gauss-Newton
        matrix.
    """

    gradient: Array
    information: Callable[[float], Symmetric]


class Observation(NamedTuple):
    """One observed variable of a PyMC model. Several responses in one have no `wiring`."""

    name: str
    size: int
    likelihood: Any
    wiring: Any


class Posterior:
    """The likelihood and the prior of a model.

    Attributes
    ----------
    priors : JointPrior
    likelihood : Likelihood, Partitioned or CoupledLikelihood
    parts, copulas : list of Part
        All of them, and those that hold a copula's u.
    defaults : mapping
        The default prior of each term, as numbers.
    size, nobs : int
        The number of coefficients, and of rows.
    names : tuple of str
        The linear predictors: the family's parameters, or the quantities that stand in for them.
        The u of a copula counts as one more.
    locations : tuple of str
        Those of each response's first parameter.
    later, spreads, shapes : list of int
        The places of the families' other parameters, of those of them that may be any positive
        number, and of those that may be negative.
    plain_location : bool
        Whether the first predictor is the whole of the one response's first parameter.
    parameters, leading : tuple of int
        The places of those that have any coefficient to estimate; and of the first one of these
        or, if the first parameter is an ``nl()``, of all its quantities.
    units : list of float
        The size of a substantial effect on each predictor.
    effort : float
        How many times the usual time a row takes.
    found : Found or None
        In a model with ``nl()``, the result of the search for its best mode.
    searches : list
        For each response that has such a result: its prefix, the result, and its quantities.
    response : Response
        Condensed, if there are many rows.
    latent : bool
        Whether the model has numbered components, and so several modes.
    label_constraints : array
        The posterior is zero unless b has a positive product with each of these rows. They keep
        such a model to one numbering of its components.
    numbering : array or None
        The `label_constraints` of another fit, whose numbering this one is to follow.
    distributed : bool
        Whether the rows are in the partitions of a Dask DataFrame.
    located
        Where the engines keep the result of their search for the mode.
    """

    _subsample: Any = None
    _uncoupled: Any = None

    def __init__(self, observed: Observed, choices: Choices, defaults: Defaults) -> None:
        family, rows, wiring = observed.family, observed.rows, observed.wiring
        self.family, self.nobs, self.response = family, observed.nobs, observed.response
        self.response_name, self.wiring = observed.design.response.name, wiring
        self.defaults, self.found = defaults, wiring.nonlinear.found
        self.latent, self.distributed = isinstance(family, Latent), rows.remote
        self._lay_out([observed], make_parts(observed, choices, defaults))

        make = partial(make_likelihood, observed.expressions, self.parts, self.units, self.nobs)
        self.likelihood: Any
        if self.copulas:
            placed = Placed.in_series(partial(make, rows.only), rows.only)
            self.likelihood = CoupledLikelihood([placed], self.copulas[0], len(self.names) - 1)
        else:
            self.likelihood = Partitioned(rows.map(make)) if rows.remote else make(rows.only)
        self._probes = [ProbeRows(observed, self.parts)]
        if not (self.latent or observed.has_one_mode):
            self._subsample = subsample(observed, self.parts, self.units)
        if observed.trend_rivals_residuals:
            self._uncoupled = make(rows.only)

    def _lay_out(self, responses: Sequence[Observed], parts: list[Part]) -> None:
        """Line up the predictors: those of each response in turn, and then any copulas' u."""
        self.parts, self.units = parts, list[float]()
        names, hosts = list[str](), dict[str, list[str]]()
        leading, self.later = list[str](), list[int]()
        self.spreads, self.shapes = list[int](), list[int]()
        self.searches: list[tuple[str, Any, list[str]]] = []
        for observed in responses:
            wiring, family, prefix = observed.wiring, observed.family, observed.design.prefix
            for k, name in enumerate(wiring.predictors, len(names)):
                if name in family.parameters[1:]:
                    self.later.append(k)
                    lowest, highest = family.link(name).range
                    if lowest < 0:
                        self.shapes.append(k)
                    elif highest == np.inf:
                        self.spreads.append(k)
            names += [prefix + name for name in wiring.predictors]
            leading += [prefix + name for name in wiring.leading]
            hosts |= {prefix + k: [prefix + x for x in own] for k, own in wiring.hosts.items()}
            self.units += observed.units
            if found := wiring.nonlinear.found:
                quantities = [name for name in wiring.predictors if name in wiring.quantities]
                self.searches.append((prefix, found, quantities))
        self.copulas = [part for part in parts if part.parameter not in names]
        self.names = (*names, *(part.parameter for part in self.copulas))
        self.units += [1.0] * len(self.copulas)
        self.priors = JointPrior(parts, hosts)
        self.size, self.locations = self.priors.size, tuple(leading)
        free = {part.parameter for part in parts if part.prior.size}
        self.parameters = tuple(k for k, name in enumerate(self.names) if name in free)
        first = tuple(k for k in self.parameters if self.names[k] in leading)
        self.leading = first or self.parameters[:1]
        self.effort = max(observed.family.distribution.effort for observed in responses)
        self.one_response = len(responses) == 1
        self.plain_location = self.one_response and not wiring.enters_expression(self.names[0])
        self.label_constraints = np.zeros((0, self.size))
        self.numbering: Array | None = None
        self.located: Any = None
        self._systems: dict[tuple[int, ...], System] = {}

    @property
    def observations(self) -> list[Observation]:
        """The independent pieces of the likelihood."""
        return [Observation(self.response_name, self.nobs, self.likelihood, self.wiring)]

    @property
    def obstacles(self) -> list[str]:
        """What in the priors only NUTS can handle."""
        return [f"{p.prior.obstacle} in {p.parameter}" for p in self.parts if p.prior.obstacle]

    @cached_property
    def start(self) -> Array:
        """One row of coefficients to climb from: the prior's centre, or what a search found."""
        priors = self.priors
        if not self.searches:
            return priors.centre
        values = priors.report(priors.centre, priors.given(priors.start).hypers)
        for prefix, found, _ in self.searches:
            for name, coefficients in found.coefficients.items():
                part = linear_part(self.parts, prefix + name)
                values[part.term.coefficients(part.parameter).name] = coefficients[None]
        return priors.internal(values)

    @property
    def blocks(self) -> list[tuple[int, ...]]:
        """The `parameters`, in the sets that a sampler may move by themselves.

        Most are alone. The quantities of an expression trade off too closely to be moved apart, and
        many constants, such as thresholds, go together too.
        """
        varying = {part.parameter for part in self.parts if part.term.columns}
        later = [k for k in self.parameters if k not in self.leading]
        constants = tuple(k for k in later if self.names[k] not in varying)
        if self.latent or len(constants) <= _FEW_CONSTANTS:
            return [self.leading, *((k,) for k in later)]
        return [self.leading, *((k,) for k in later if k not in constants), constants]

    def intercept(self, k: int) -> int | None:
        """Return where the intercept of parameter `k` is in b, if it has one to estimate."""
        part = linear_part(self.parts, self.names[k])
        return part.coefficients.start if part.prior.free_intercept else None

    def system(self, parameters: tuple[int, ...]) -> System:
        """Return the layout of the coefficients of some parameters."""
        if parameters not in self._systems:
            names = [self.names[k] for k in parameters]
            parts = [part for part in self.parts if part.parameter in names]
            crossings = self.likelihood.crossings(parameters)
            self._systems[parameters] = System(parameters, parts, crossings, self.priors.links)
        return self._systems[parameters]

    def log_non_gaussian(
        self, b: Array, wrt: tuple[int, ...] = (), gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """Return f(b), and its gradient, which is right only in the parameters `wrt`.

        `gradient_only` is as for `Likelihood.evaluate`.
        """
        value, gradient = self.likelihood.evaluate(self.priors.transformed(b), wrt, gradient_only)
        self.priors.apply_chain_rule(b, gradient)
        self.priors.add_explicit(b, value, gradient)
        if len(self.label_constraints):
            value[(b @ self.label_constraints.T < 0).any(axis=1)] = -np.inf
        return value, gradient

    def log_density(self, prior: ConditionalPrior, b: Array) -> Array:
        """Return the log posterior up to a constant, and minus infinity where it overflows."""
        value = self.log_non_gaussian(b)[0] + self.priors.log_density(prior, b)[0]
        return np.where(np.isfinite(value), value, -np.inf)

    def gradient(self, prior: ConditionalPrior, b: Array, wrt: tuple[int, ...]) -> Array:
        """Return the gradient of the log posterior in b; right only in the parameters `wrt`."""
        _, gradient = self.log_non_gaussian(b, wrt, gradient_only=True)
        return gradient + self.priors.log_density(prior, b)[1]

    def expand(self, system: System, b: Array, average: bool, rough: bool = False) -> Expansion:
        """Differentiate f twice at each row of `b`, or on average over them.

        A rough expansion takes half the work, and is good only for a caution of 1.
        """
        c = self.priors.transformed(b)  # which multiplies the columns
        gradient_in_c, information_in_c = self.likelihood.expand(system, c, average, rough)
        gradient = gradient_in_c.copy()
        self.priors.apply_chain_rule(b, gradient)
        self.priors.add_explicit(b, np.zeros(len(b)), gradient)

        def information(caution: float) -> Symmetric:
            matrix = information_in_c(caution)
            self._transform_information(system, matrix, b, gradient_in_c, average)
            self._add_explicit_information(system, matrix, b, average, caution)
            return matrix

        return Expansion(_pooled(gradient, average)[:, system.index], information)

    def _transform_information(
        self, system: System, matrix: Symmetric, b: Array, gradient_in_c: Array, average: bool
    ) -> None:
        """Turn the information H about c into that about b, in place: J'HJ, and the map's bend."""
        for part, transform in self.priors.transforms:
            if part in system.parts:
                place = system.dense_place(part.coefficients)
                own, slope = b[:, part.coefficients], gradient_in_c[:, part.coefficients]
                jacobian = _pooled(transform.jacobian(own), average)
                bend = transform.curvature(own, slope, matrix.dense[:, place, place], average)
                matrix.cross[:, :, place] = matrix.cross[:, :, place] @ jacobian
                matrix.dense[:, :, place] = matrix.dense[:, :, place] @ jacobian
                matrix.dense[:, place] = jacobian.mT @ matrix.dense[:, place]
                matrix.dense[:, place, place] += bend

    def _add_explicit_information(
        self, system: System, matrix: Symmetric, b: Array, average: bool, caution: float
    ) -> None:
        for part, each, kernel in self.priors.explicit:
            if part in system.parts:
                unit = self.units[self.names.index(part.parameter)]
                size, x = unit * np.linalg.norm(each.weights), each.value(b[:, part.coefficients])
                step = _EXPLICIT_STEP * size / np.sqrt(self.nobs)
                # A flat prior's slope is one number, not one for each row.
                slopes = np.broadcast_to(kernel(x - step)[1] - kernel(x + step)[1], x.shape)
                curvature = _pooled(slopes / (2 * step), average)[:, None, None]
                curvature = blend(curvature, caution) + _LEAST_PRECISION / size**2
                place = system.dense_place(part.coefficients)
                matrix.dense[:, place, place] += curvature * np.outer(each.weights, each.weights)

    def other_starts(self, b: Array) -> list[Array]:
        """Return the starts that terms with a transform suggest, given a mode `b`."""
        if not self.priors.transforms:
            return []
        _, pull = self.likelihood.evaluate(self.priors.transformed(b), self.parameters)
        starts = []
        for part, _ in self.priors.transforms:
            place = part.coefficients
            for own in part.prior.other_starts(b[:, place], pull[:, place]):
                starts.append(b.copy())
                starts[-1][:, place] = own
        return starts

    def probe_predictors(self, b: Array) -> list[Array]:
        """Return each linear predictor at a spread of the rows, and at the extremes."""
        c = self.priors.transformed(b)
        unbounded = [part.prior.report(b[:, part.coefficients], None)[0] for part in self.copulas]
        return [*(eta for probes in self._probes for eta in probes.predictors(c)), *unbounded]

    def probe_parameters(self, b: Array) -> dict[str, Array]:
        """Return the family's parameters at those rows, on their link scales."""
        eta, inputs = (
            dict(zip(self.names, self.probe_predictors(b), strict=True)),
            self._probes[0].inputs,
        )
        return self.wiring.parameters(self.wiring.linked(eta, inputs), inputs)

    def constrained(self, label_constraints: Array) -> "Posterior":
        """Return the same posterior, within some `label_constraints`."""
        posterior = copy.copy(self)
        posterior.label_constraints = label_constraints
        return posterior

    def subsample(self) -> "Posterior | None":
        """Return the posterior given some of the rows, if it must be searched for other modes."""
        return None if self._subsample is None else self._under(self._subsample)

    def uncoupled(self) -> "Posterior | None":
        """Return the posterior of independent rows, if its mode may lead to another of this one."""
        return None if self._uncoupled is None else self._under(self._uncoupled)

    def _under(self, likelihood: Any) -> "Posterior":
        self.system(self.parameters)  # the layout is that of the whole likelihood, and is shared
        posterior = copy.copy(self)
        posterior.likelihood = likelihood
        return posterior

    def restricted(self, kept: Array) -> "Posterior":
        """Return the posterior given the rows of a `subsample` that are marked."""
        assert self._subsample is not None
        return self._under(self._subsample.restricted(kept))

    def row_facts(self, b: Array) -> RowFacts:
        """Describe the rows of a `subsample`, for the first parameter that has unknowns."""
        assert self._subsample is not None
        return self._subsample.row_facts(self.priors.transformed(b), self.parameters[0])


def _pooled(array: Array, average: bool) -> Array:
    return array.mean(axis=0, keepdims=True) if average else array
