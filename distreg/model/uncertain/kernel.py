"""Each row's log likelihood, with the true values of its uncertain predictors integrated out.

With w the measurements and u the true values, as in `distreg.design.beliefs`,

    p(y, w) = p(w) * integral of p(y | eta + B u) p(u | w) du,

where B holds the slopes. An effect for each row would give the same posterior, but with a funnel
between those effects and their scales. Integrated out, the rows stay independent and the unknowns
few, so that the engines and leave-one-out work as in any other model.

p(u | w) is normal, and y sees u only through B u. So the integral needs no more dimensions than the
row has unknown values, nor more than there are parameters with a slope: most often one. Write
u = mean + G z + the rest, with that many standard normals z, and a rest that B takes to zero.

The scores are by Fisher's identity: the mean, given y and w, of the scores that true values would
have. Those need only the first two moments of z.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.covariates.expressions import Measured
from distreg.design.beliefs import (
    Belief,
    Combination,
    Regression,
    combined,
    given_measurements,
    regressions,
    slopes_of,
)
from distreg.design.slopes import Slope
from distreg.design.wiring import Inputs, Wiring
from distreg.families import Response, Scored
from distreg.families.concavity import is_quadratic
from distreg.model.nonlinear.kernel import Expressions, row_kernel
from distreg.model.uncertain.quadrature import Integral, Integrand, integrate, integrate_quadratic

# A direction whose variance has fallen below this share of what it was has only rounding left.
_ROUNDING = 1e-12


def unknown_values(wiring: Wiring, inputs: Inputs) -> Array:
    """Mark the true values that each row's response depends on and lacks: (variables, rows)."""
    direct = {x.variable for x in wiring.slopes if x.parameter in wiring.of_response}
    return np.array([x.measured(inputs).uncertain & (x in direct) for x in wiring.uncertain])


def moved_parameters(wiring: Wiring) -> list[str]:
    """Name the response's linear predictors that have a slope in some uncertain predictor."""
    sloped = dict.fromkeys(slope.parameter for slope in wiring.slopes)
    return [name for name in sloped if name in wiring.of_response]


def _directions(belief: Belief, combinations: Sequence[Combination]) -> tuple[list[Any], Belief]:
    """Return the columns of G that make some combinations functions of z; and u at z = 0.

    This is Gram-Schmidt, with covariance for the inner product.
    """
    columns, rest = list[Any](), belief
    for weights in combinations:
        shared = rest.covariances_with(weights)
        variance = whole = combined(weights, shared)
        if columns:
            whole = combined(weights, belief.covariances_with(weights))
        scale = np.where(variance > _ROUNDING * whole, variance, np.inf) ** -0.5
        columns.append([each * scale for each in shared])
        rest = _with_products(rest, columns[-1], columns[-1], -1.0)
    return columns, rest


def _with_products(belief: Belief, left: list[Any], right: list[Any], factor: Any) -> Belief:
    """Add a multiple of an outer product to the covariance."""
    rows = zip(belief.covariance, left, strict=True)
    added = [[x + factor * a * b for x, b in zip(row, right, strict=True)] for row, a in rows]
    return belief._replace(covariance=added)


def _own_scores(wiring: Wiring, models: Sequence[Regression], u: Belief) -> dict[str, Array]:
    """Return the mean scores of the variables' own regressions, under a distribution of u."""
    scores = {}
    for j, (x, model) in enumerate(zip(wiring.uncertain, models, strict=True)):
        weights = {j: 1.0} | {k: -slope for k, slope in model.slopes.items()}
        residual, shared = u.mean_of(weights) - model.level, u.covariances_with(weights)
        (mean, log_sd), scale = x.parameters, model.variance * x.unit
        scores[mean] = residual / scale
        scores[log_sd] = (residual**2 + combined(weights, shared)) / model.variance - 1
        for k in model.slopes:
            product = residual * u.mean[k] + shared[k]
            scores[Slope(mean, wiring.uncertain[k]).name] = product / scale
    return scores


class Evaluated(NamedTuple):
    """The likelihood of some rows, at some draws.

    Attributes
    ----------
    log_response, log_measurements : array
        log p(y | w) and log p(w).
    scores : dict of arrays
        Of their sum, by the name of a linear predictor or a slope.
    before, after : Belief
        The mean and covariance of u given w, and given y as well.
    sample : Belief
        Draws of its z given y, and the normal distribution that u then has.
    models : list of Regression
    """

    log_response: Array
    log_measurements: Array
    scores: dict[str, Array]
    before: Belief
    after: Belief
    sample: Belief
    models: list[Regression]


class _Alike:
    """Rows whose integrals have the same number of dimensions."""

    def __init__(
        self, expressions: Expressions, response: Response, inputs: Inputs, dimensions: int
    ) -> None:
        self._wiring, self._expressions = expressions.wiring, expressions.of_response
        self._response, self._inputs, self._dimensions = response, inputs, dimensions
        self._measured = [x.measured(inputs) for x in self._wiring.uncertain]
        self._names, self._moved = (
            self._expressions.wiring.predictors,
            moved_parameters(self._wiring),
        )
        self._rows = np.arange(len(response.y))
        self._kernel = row_kernel(self._expressions, response, inputs)
        # For each dimension, the weights that pick out one of each row's unknown values.
        unknown = unknown_values(self._wiring, inputs)
        picks = [unknown & (unknown.cumsum(axis=0) == t + 1) for t in range(dimensions)]
        self._unknown = [dict(enumerate(1.0 * pick)) for pick in picks]
        whole = response.observed().all() and not np.isfinite(response.bounds()).any()
        self._quadratic = (
            whole
            and is_quadratic(self._wiring.family, self._moved)
            and not self._wiring.nonlinear.trees
        )

    def _kernel_of(self, rows: Indices) -> Any:
        if rows is self._rows:
            return self._kernel
        inputs = {key: self._inputs[key][rows] for key in self._expressions.inputs}
        return row_kernel(self._expressions, self._response.take(rows), inputs)

    def evaluate(
        self, eta: Mapping[str, Array], wanted: Sequence[str], rng: np.random.Generator | None
    ) -> Evaluated:
        """Integrate, with the scores of the `wanted` among the family's predictors."""
        variables = self._wiring.uncertain
        models = regressions(variables, eta, self._measured)
        before, forecasts = given_measurements(variables, models, self._measured)
        log_measurements: Any = sum(
            own.present * (np.log(2 * np.pi * x.unit**2 * variance) + mean**2 / variance) / -2
            for x, own, (mean, variance) in zip(variables, self._measured, forecasts, strict=True)
        )
        wrt = tuple(map(self._names.index, wanted))
        slopes = {name: slopes_of(name, variables, eta) for name in self._moved}
        if not self._dimensions:
            log, found = self._kernel.gradient([eta[name] for name in self._names], wrt)
            scores = dict(zip(wanted, found, strict=True))
            for name in slopes.keys() & scores.keys():
                scores |= {Slope(name, variables[j]).name: 0 * log for j in slopes[name]}
            return Evaluated(log, log_measurements, scores, before, before, before, models)

        by_slopes = self._dimensions == len(slopes)
        columns, rest = _directions(before, [*slopes.values()] if by_slopes else self._unknown)
        centred = dict(eta) | {name: eta[name] + before.mean_of(x) for name, x in slopes.items()}
        loadings = {
            self._names.index(name): np.array([combined(x, column) for column in columns])
            for name, x in slopes.items()
        }
        predictors = [centred[name] for name in self._names]
        f = Integrand(
            self._kernel_of, self._rows, predictors, loadings, wrt, self._wiring.family, rng
        )
        integral = integrate_quadratic(f) if self._quadratic else integrate(f)

        scores = dict(zip(wanted, integral.scores, strict=True))
        for name, by_z in zip(wanted, integral.scores_by_z, strict=True):
            for j in slopes.get(name, ()):
                through_z = sum(column[j] * x for column, x in zip(columns, by_z, strict=True))
                scores[Slope(name, variables[j]).name] = scores[name] * before.mean[j] + through_z
        after = _given_response(rest, columns, integral)
        sample = after if rng is None else _at(rest, columns, integral.sample)
        return Evaluated(integral.log, log_measurements, scores, before, after, sample, models)


def _at(rest: Belief, columns: list[Any], z: Array) -> Belief:
    """Return the distribution of u at a value of z."""
    moves = [combined(dict(enumerate(z)), own) for own in zip(*columns, strict=True)]
    return rest._replace(mean=list(map(np.add, rest.mean, moves)))


def _given_response(rest: Belief, columns: list[Any], integral: Integral) -> Belief:
    belief = _at(rest, columns, integral.mean)
    for s, t in np.ndindex(len(columns), len(columns)):
        belief = _with_products(belief, columns[s], columns[t], integral.covariance[s, t])
    return belief


class IntegratedKernel(Scored):
    """Like a family's `RowKernel`. It takes an array for each linear predictor, then each slope."""

    def __init__(self, expressions: Expressions, response: Response, inputs: Inputs) -> None:
        self._wiring = wiring = expressions.wiring
        self._inputs, self._size = inputs, len(response.y)
        self.names = [*wiring.predictors, *(slope.name for slope in wiring.slopes)]
        self._parameters = [*wiring.predictors, *(slope.parameter for slope in wiring.slopes)]
        unknown = unknown_values(wiring, inputs).sum(axis=0)
        dimensions = np.minimum(unknown, len(moved_parameters(wiring)))
        self._sets: list[tuple[Any, _Alike]] = []
        for count in np.unique(dimensions).tolist():
            rows = (
                slice(None) if (dimensions == count).all() else np.flatnonzero(dimensions == count)
            )
            own = {key: values[rows] for key, values in inputs.items()}
            self._sets.append((rows, _Alike(expressions, response.take(rows), own, count)))

    def _each(
        self, eta: Sequence[Array], wrt: Sequence[int], rng: np.random.Generator | None = None
    ) -> list[Evaluated]:
        family = self._wiring.of_response
        wanted = [x for x in dict.fromkeys(self._parameters[k] for k in wrt) if x in family]
        results = []
        for rows, alike in self._sets:
            own = (x if x.shape[1] == 1 else x[:, rows] for x in eta)
            results.append(alike.evaluate(dict(zip(self.names, own, strict=True)), wanted, rng))
        return results

    def _joined(self, pieces: Sequence[Array]) -> Array:
        """Put the results of the sets of rows in the rows' order."""
        if len(pieces) == 1:
            return pieces[0]
        whole = np.empty((len(pieces[0]), self._size))
        for (rows, _), piece in zip(self._sets, pieces, strict=True):
            whole[:, rows] = piece
        return whole

    @np.errstate(all="ignore")
    def gradient(
        self, eta: Sequence[Array], wrt: tuple[int, ...], given_measurements: bool = False
    ) -> tuple[Array, list[Array]]:
        """Return each row's log p(y, w) or log p(y | w), and its derivatives in ``eta[k]``."""
        logs, scores = [], []
        for found in self._each(eta, wrt):
            own = _own_scores(self._wiring, found.models, found.after) if wrt else {}
            if given_measurements:
                of_w = _own_scores(self._wiring, found.models, found.before)
                own = {name: x - of_w[name] for name, x in own.items()}
            logs.append(found.log_response + (0 if given_measurements else found.log_measurements))
            scores.append(found.scores | own)
        return self._joined(logs), [self._joined([x[self.names[k]] for x in scores]) for k in wrt]

    def scoring(
        self, eta: Sequence[Array], wrt: tuple[int, ...]
    ) -> tuple[Array, list[Array], dict[tuple[int, int], Array]]:
        """Return the `gradient`, and the products of the scores, in a model with ``nl()``.

        They stand in for the Gauss-Newton curvature: they have its expectation, and are never
        negative (Berndt, Hall, Hall and Hausman 1974).
        """
        density, scores = self.gradient(eta, wrt)
        pairs = itertools.combinations_with_replacement(zip(wrt, scores, strict=True), 2)
        return density, scores, {(j, k): x * y for (j, x), (k, y) in pairs}

    @np.errstate(all="ignore")
    def true_values(self, eta: Sequence[Array], j: int, rng: np.random.Generator) -> Array:
        """Stack the mean of u_j given the response, its variance, and one draw of it."""
        pieces = []
        for found in self._each(eta, (), rng):
            mean, sd = found.sample.mean[j], np.sqrt(np.maximum(found.sample.covariance[j][j], 0))
            drawn = mean + sd * rng.standard_normal(mean.shape)
            pieces.append((found.after.mean[j], found.after.covariance[j][j], drawn))
        return np.array([self._joined(each) for each in zip(*pieces, strict=True)])

    @functools.cached_property
    def _measured(self) -> list[Measured]:
        return [x.measured(self._inputs) for x in self._wiring.uncertain]

    def parameters(
        self, eta: Sequence[Array], rng: np.random.Generator | None = None
    ) -> tuple[list[Array], None]:
        """Return the family's parameters at the mean of u given w, or with `rng` at a draw."""
        wiring, named = self._wiring, dict(zip(self.names, eta, strict=True))
        models = regressions(wiring.uncertain, named, self._measured)
        u, _ = given_measurements(wiring.uncertain, models, self._measured)
        if rng is not None:
            columns, u = _directions(u, [{j: 1.0} for j in range(len(u.mean))])
            u = _at(u, columns, rng.standard_normal((len(columns), len(eta[0]), self._size)))
        for name in moved_parameters(wiring):
            named[name] = named[name] + u.mean_of(slopes_of(name, wiring.uncertain, named))
        return list(
            wiring.parameters(wiring.linked(named, self._inputs), self._inputs).values()
        ), None


def kernel_for(expressions: Expressions, response: Response, inputs: Inputs, **options: Any) -> Any:
    """Return the kernel of some rows of any model. `options` are those of `row_kernel`."""
    make = IntegratedKernel if expressions.wiring.uncertain else row_kernel
    return make(expressions, response, inputs, **options)
