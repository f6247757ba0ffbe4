"""The numbering of the components of a mixture, or of the states of a hidden Markov model."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.design.nonlinear import renamed
from distreg.families import Latent
from distreg.model.parts import Part
from distreg.model.posterior import Posterior

# Components of counts are compared at one number of trials, large enough to show their spreads.
_NOMINAL_TRIALS = 100.0
# A mixture's likelihood may curve upwards, which counts as next to no information.
_LEAST_INFORMATION = 1e-100


class Labels:
    """What the engines need to know about a model's components.

    Attributes
    ----------
    count : int
    classes : list of list of int
        The sets of components that differ in nothing but their number.
    pairs : list of (int, int)
        Every two of one class.
    locations : array of bool
        Marks the dense coefficients of each component's first parameter.
    """

    def __init__(self, posterior: Posterior) -> None:
        assert isinstance(posterior.family, Latent)
        self._posterior, self._family = posterior, posterior.family
        self._wiring = wiring = posterior.wiring
        # Of each component: its parameters by name, and the places of the predictors behind them.
        self._parameters = self._family.distribution.own
        self._own = [
            [
                posterior.names.index(x)
                for x in wiring.nonlinear.reached(own)
                if x in posterior.names
            ]
            for own in self._parameters
        ]
        self.count = len(self._own)
        self.noun = "state" if self._family.coupled else "component"
        self.classes: list[list[int]] = []
        for j in range(self.count):
            alike = next((alike for alike in self.classes if self._can_swap(alike[0], j)), None)
            if alike is None:
                self.classes.append(alike := [])
            alike.append(j)
        self.pairs = [pair for alike in self.classes for pair in itertools.combinations(alike, 2)]
        self.locations = np.zeros(posterior.size, bool)
        for own in self._parameters:
            first = map(posterior.names.index, wiring.sources(own[0]))
            self.locations[self._dense(list(first))] = True

    def _parts(self, k: int) -> list[Part]:
        return [p for p in self._posterior.parts if p.parameter == self._posterior.names[k]]

    def _dense(self, parameters: Sequence[int]) -> Any:
        places = [p.coefficients for k in parameters for p in self._parts(k) if not p.levels]
        return np.concatenate([np.arange(place.start, place.stop) for place in places])

    def _swap(self, i: int, j: int) -> list[int]:
        return [{i: j, j: i}.get(at, at) for at in range(self.count)]

    def _form(self, i: int) -> list[Any]:
        """Return a component's expressions, with each name as its place among the component's."""
        nonlinear = self._wiring.nonlinear
        names = nonlinear.reached(self._parameters[i])
        others = [
            nonlinear.reached(own) for own in self._parameters if own is not self._parameters[i]
        ]
        places = {x: x if any(x in own for own in others) else at for at, x in enumerate(names)}
        trees = [
            renamed(nonlinear.trees[x], places) if x in nonlinear.trees else None for x in names
        ]
        return [*places.values(), *trees, *map(self._wiring.links.get, names)]

    def _renumbering(self, order: Sequence[int]) -> Array:
        """Return the matrix that gives the linear predictors when `order[i]` is called i."""
        parameters, names = self._family.parameters, self._posterior.names
        among = [at for at, name in enumerate(names) if name in parameters]
        own = [parameters.index(names[at]) for at in among]
        matrix = np.eye(len(names))
        matrix[np.ix_(among, among)] = self._family.distribution.renumbering(order)[
            np.ix_(own, own)
        ]
        for new, old in enumerate(order):
            matrix[self._own[new]] = np.eye(len(names))[self._own[old]]
        return matrix

    def _can_swap(self, i: int, j: int) -> bool:
        """Say whether two components have the same family, terms and priors.

        A swap may turn log odds into their negative, so the user's priors on those must be even.
        """
        family = self._family
        if family.components[i] != family.components[j] or self._form(i) != self._form(j):
            return False
        if not {*family.aliases[family.distribution.alias]} <= {*self._posterior.names}:
            return False  # The odds are expressions, which need not have a mirror image.
        matrix = self._renumbering(self._swap(i, j))

        def written(k: int) -> Any:
            parts = self._parts(k)
            return [(p.term.name, p.term.labels, p.prior.describe()) for p in parts]

        for new, old in zip(*matrix.nonzero(), strict=True):
            mirrored = matrix[new, old] < 0 and not all(p.prior.even for p in self._parts(old))
            if mirrored or written(new) != written(old):
                return False
        return True

    def renumber(self, b: Array, order: Any) -> Array:
        """Return the coefficients at which component `order[i]` has become component i."""
        matrix, result = self._renumbering(order), np.zeros(b.shape)
        for new, old in zip(*matrix.nonzero(), strict=True):
            for into, source in zip(self._parts(new), self._parts(old), strict=True):
                result[:, into.coefficients] += matrix[new, old] * b[:, source.coefficients]
        return result

    def _of_all_groups(self, parameters: Sequence[int]) -> Any:
        """Return the places of the coefficients that are not a group's own."""
        parts = [p for k in parameters for p in self._parts(k) if not p.term.grouped]
        return np.concatenate([np.arange(p.coefficients.start, p.coefficients.stop) for p in parts])

    def constraints(self, b: Array, information: Array) -> Array:
        """Return, for each of `pairs`, the direction in which draws `b` tell them apart.

        A point is on the positive side of all of them if no swap brings it nearer to the draws.
        A coefficient that only its prior holds tight is free at other scales. So none counts as
        surer than the likelihood's `information` about it would make it.
        """
        variance = np.maximum(b.var(axis=0), 1 / np.maximum(information, _LEAST_INFORMATION))
        constraints, mean = [], b.mean(axis=0)
        for i, j in self.pairs:
            first, second = (self._of_all_groups(self._own[at]) for at in (i, j))
            direction = np.zeros(b.shape[1])
            direction[first] = (mean[first] - mean[second]) / (variance[first] + variance[second])
            direction[second] = -direction[first]
            constraints.append(direction)
        return np.reshape(constraints, (-1, b.shape[1]))

    def aligned(self, b: Array, constraints: Array) -> Array:
        """Swap the components of one point until it meets the constraints."""
        for _ in range(self.count):
            for pair, direction in zip(self.pairs, constraints, strict=True):
                b = self.renumber(b, self._swap(*pair)) if b[0] @ direction < 0 else b
        return b

    def partitions(self, centre: Array) -> list[Array]:
        """Return starts whose intercepts suit bands of the response: by level, and by distance."""
        posterior, response = self._posterior, self._posterior.response
        response = response.take(np.flatnonzero(~np.isnan(response.y)))
        level = response.y / (1 if response.trials is None else np.maximum(response.trials, 1))
        keys, starts = [level, np.abs(level - np.median(level))], []
        if len(self.classes) > 1:
            keys += [-key for key in keys]  # Different families may suit the bands in either order.
        for key in keys:
            b, bands = centre.copy(), np.array_split(np.argsort(key, kind="stable"), self.count)
            for own, component, band in zip(
                self._parameters, self._family.components, bands, strict=True
            ):
                whole, part = component.defaults(response), component.defaults(response.take(band))
                for numbered, name in zip(own, component.parameters, strict=True):
                    if numbered not in posterior.names or numbered in self._family.shared:
                        continue
                    if (at := posterior.intercept(posterior.names.index(numbered))) is not None:
                        b[:, at] += part[name].centre - whole[name].centre
            starts.append(b)
        return starts

    def moments(self, b: Array) -> tuple[Array, Array]:
        """Return each component's mean and interquartile range, on average over some rows."""
        eta, results = self._posterior.probe_parameters(b), []
        for component, own in zip(self._family.components, self._parameters, strict=True):
            links = zip(component.parameters, own, strict=True)
            values = [component.link(name).inverse(eta[k]) for name, k in links]
            if component.needs_trials:
                values.append(np.array(_NOMINAL_TRIALS))
            mean = component.distribution.guess(*values).mean(axis=1)
            typical = [x.mean(axis=-1) if x.ndim else x for x in values]
            low, high = (
                component.distribution.quantile(np.array(q), *typical) for q in (0.25, 0.75)
            )
            results.append((mean, high - low))
        means, spreads = np.transpose(results, (1, 2, 0))
        return means, spreads
