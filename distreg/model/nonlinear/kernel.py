"""The rows' log likelihood as a function of the linear predictors, through a `Wiring`.

Write g for the family's parameters on their link scales, and J for their derivatives in the
predictors. The family's own kernel gives the scores in g, and the chain rule those in the
predictors. So every family serves as it is, with its censoring and truncation.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.design.known_errors import STANDARD_ERRORS
from distreg.design.wiring import Inputs, Wiring
from distreg.families import Response, Scored
from distreg.kernels import Kernel
from distreg.model.nonlinear.written import write_parameters

# By a parameter and a predictor, both given by their places. None stands for 1.
type Jacobian = dict[tuple[int, int], Array | None]

# Of a parameter's unit. The scores in g are differenced over this, on one side.
_STEP = 1e-3


class Expressions:
    """The kernels of a wiring's expressions, which all chunks of rows share.

    `units` are those of the family's parameters. In a model with uncertain predictors,
    `of_response` is the wiring that their true values would have.
    """

    def __init__(
        self, wiring: Wiring, units: Mapping[str, float], of_response: Wiring | None = None
    ) -> None:
        self.units = units
        self.of_response = Expressions(of_response, units) if of_response else self
        self.wiring, family, errors = wiring, wiring.family, wiring.errors
        self.inputs = wiring.nonlinear.inputs(family.parameters)
        self.inputs += [STANDARD_ERRORS] if errors else []
        computed = {*wiring.nonlinear.trees, errors and errors.scale}
        places = {name: k for k, name in enumerate(wiring.predictors)}
        named = list(enumerate(family.parameters))
        # Parameters by place: those that are computed, and the predictor that each other one is.
        self.computed = [j for j, name in named if name in computed]
        self.passed = {j: places[name] for j, name in named if name not in computed}
        self._sources = {j: [places[x] for x in wiring.sources(name)] for j, name in named}
        self._kernels: dict[tuple[int, ...], Kernel] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": {}}

    def entries(self, wrt: tuple[int, ...]) -> list[tuple[int, int]]:
        """List the entries of J that `kernel` gives."""
        return [(j, k) for j in self.computed for k in wrt if k in self._sources[j]]

    def kernel(self, wrt: tuple[int, ...]) -> Kernel:
        """Return the kernel of the computed parameters, followed by their `entries` of J."""
        if wrt not in self._kernels:
            inputs = {x: pt.dscalar() for x in self.inputs}
            eta = [pt.dscalar() for _ in self.wiring.predictors]
            g, slopes = write_parameters(self.wiring, eta, inputs), []
            for j, entries in itertools.groupby(self.entries(wrt), operator.itemgetter(0)):
                own = [eta[k] for _, k in entries]
                slopes += pt.grad(g[j], own, disconnected_inputs="ignore")
            outputs = [*(g[j] for j in self.computed), *slopes]
            self._kernels[wrt] = Kernel(list(inputs.values()), eta, outputs)
        return self._kernels[wrt]


class ComposedKernel(Scored):
    """Like a family's `RowKernel`, but it takes one array for each linear predictor."""

    def __init__(self, expressions: Expressions, kernel: Any, inputs: Inputs) -> None:
        self._expressions, self._family, self._kernel = (
            expressions,
            expressions.wiring.family,
            kernel,
        )
        self._inputs = [inputs[x] for x in expressions.inputs]
        self._bound: dict[tuple[int, ...], Callable[..., list[Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": {}}

    def parameters(
        self, eta: Sequence[Array], wrt: tuple[int, ...] = ()
    ) -> tuple[list[Array], Jacobian]:
        """Return g, and the entries of J in the predictors `wrt` that are not always zero."""
        own = self._expressions
        if wrt not in self._bound:
            self._bound[wrt] = own.kernel(wrt).bind(*self._inputs)
        results, count = self._bound[wrt](*eta), len(own.computed)
        g = {j: eta[k] for j, k in own.passed.items()}
        for j, x in zip(own.computed, results, strict=False):
            g[j] = x if x.ndim == 2 else np.broadcast_to(x, (len(eta[0]), x.size))
        jacobian: Jacobian = {(j, k): None for j, k in own.passed.items() if k in wrt}
        jacobian |= zip(own.entries(wrt), results[count:], strict=True)
        return [g[j] for j in range(len(g))], jacobian

    def _scores(self, g: Sequence[Array], jacobian: Jacobian) -> tuple[Array, dict[int, Array]]:
        moving = tuple(sorted({j for j, _ in jacobian}))
        density, scores = self._kernel.gradient(g, moving)
        return density, dict(zip(moving, scores, strict=True))

    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return each row's log likelihood, and its derivatives in ``eta[k]`` for k in `wrt`."""
        g, jacobian = self.parameters(eta, wrt)
        density, scores = self._scores(g, jacobian)
        return density, _pulled_back(scores, jacobian, wrt)

    def scoring(
        self, eta: Sequence[Array], wrt: tuple[int, ...]
    ) -> tuple[Array, list[Array], dict[tuple[int, int], Array]]:
        """Return the `gradient`, and each row's Gauss-Newton curvature J'WJ by pair of predictors.

        W is diagonal, and has the size of the log density's curvature in each of g. Unlike the
        Hessian, J'WJ is never negative, yet it keeps the trade-offs between an expression's
        quantities.
        """
        g, jacobian = self.parameters(eta, wrt)
        density, scores = self._scores(g, jacobian)
        curvature: dict[tuple[int, int], Array] = {}
        for j, score in scores.items():
            weight = self._weight(g, j, score)
            own = sorted((k, slope) for (i, k), slope in jacobian.items() if i == j)
            for (a, x), (b, y) in itertools.combinations_with_replacement(own, 2):
                curvature[a, b] = curvature.get((a, b), 0.0) + _times(_times(weight, x), y)
        return density, _pulled_back(scores, jacobian, wrt), curvature

    def _weight(self, g: list[Array], j: int, score: Array) -> Array:
        """Return W for one parameter. Failing that, the squared score has its expectation."""
        name = self._family.parameters[j]
        if name in self._family.distribution.kinked:
            return score**2
        step = _STEP * self._expressions.units[name]
        (above,) = self._kernel.gradient([*g[:j], g[j] + step, *g[j + 1 :]], (j,))[1]
        weight = np.abs(score - above) / step
        finite = np.isfinite(weight)
        return weight if finite.all() else np.where(finite, weight, score**2)


def _times(x: Array, slope: Array | None) -> Array:
    return x if slope is None else x * slope


def _pulled_back(
    scores: Mapping[int, Array], jacobian: Jacobian, wrt: Sequence[int]
) -> list[Array]:
    terms: dict[int, list[Array]] = {k: [] for k in wrt}
    for (j, k), slope in jacobian.items():
        terms[k].append(_times(scores[j], slope))
    return [functools.reduce(np.add, terms[k]) for k in wrt]


def row_kernel(
    expressions: Expressions, response: Response, inputs: Inputs, *, normal_scores: bool = False
) -> Any:
    """Return the kernel of some rows, or that of their normal scores, in the linear predictors."""
    family = expressions.wiring.family
    kernel = family.normal_scores(response) if normal_scores else family.kernel(response)
    return kernel if expressions.wiring.plain else ComposedKernel(expressions, kernel, inputs)
