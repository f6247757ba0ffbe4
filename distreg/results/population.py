"""The distribution of the response in the population of groups: their effects integrated out.

Under one posterior draw, all the group terms of a parameter add one normal variable to a row's
linear predictor, of variance ``sum(z' Sigma z)``. So there is one dimension to integrate for each
parameter that has groups, however many terms and slopes it has. Where terms are linked across
parameters, those normal variables are correlated, and are written as sums of independent ones.

The rule is the trapezoid, whose error falls exponentially for a smooth function times a normal
density. Unlike Gauss-Hermite its step can follow the sharpness of the function. Each row and draw
has its own step, so that no row's result depends on the others.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.data.points import GOLDEN
from distreg.errors import InferenceWarning, warn
from distreg.families import Hidden
from distreg.families.base import TRIM, trimming_silently
from distreg.families.expectations import DIVERGENT_SHARE
from distreg.results.conditional import Conditional

# In sds of the groups: the step for a slow function, whose error is then exp(-2 pi^2 / 1.1^2) =
# 1e-7, and the least step, which bounds the cost.
WIDEST_STEP, FINEST_STEP = 1.1, 0.02
# An nl() has no scale of its own to go by. This makes its step half of the groups' sd, which serves
# a logistic curve whose scale is a fifth of that sd.
EXPRESSION_STEEPNESS = 2.0
# How far the nodes reach, in those sds: for a bounded mean, and for what has tails that matter.
SHORT_REACH, LONG_REACH = 5.0, 7.0
# A grid in more parameters than this is too large, and Sobol points take its place.
GRID_DIMENSIONS, SOBOL_POINTS = 2, 256
# The new groups that each draw gets where a sample serves, as for an sd or the CRPS.
SAMPLED_GROUPS = 16
# In sds of the groups. A second difference over a shorter step would drown in rounding.
_CURVATURE_STEP = 0.01

type Function = Callable[[Conditional], Array]


@dataclass(frozen=True, eq=False)
class _Node:
    """One point of a rule, for the `draws` that reach it. `left` is its distance from their end."""

    draws: Any
    z: dict[str, Array]
    weight: Array
    left: Any


def _sobol_normals(count: int, dimensions: int) -> Array:
    """Return evenly spread standard normal points, with a mean of 0 and a variance of 1."""
    from scipy.stats.qmc import Sobol

    z = ndtri(Sobol(dimensions, rng=0).random_base2(int(count - 1).bit_length())[:count])
    return (z - z.mean(axis=0)) / z.std(axis=0)


@np.errstate(all="ignore")
def covariance_factors(covariance: Mapping[tuple[str, str], Array]) -> dict[str, Any]:
    """Return the `spread` and `follows` of a `Population`: the covariance's Cholesky factor."""
    spread: dict[str, Array] = {}
    follows: dict[tuple[str, str], Array] = {}
    for name in (first for first, second in covariance if first == second):
        left = covariance[name, name]
        for earlier, sd in spread.items():
            if (earlier, name) in covariance or any(later == name for later, _ in follows):
                known = sum(
                    follows.get((name, x), 0) * follows.get((earlier, x), 0) for x in spread
                )
                loading = (covariance.get((earlier, name), 0) - known) / sd
                follows[name, earlier] = np.where(sd > 0, loading, 0.0)
                left = left - follows[name, earlier] ** 2
        spread[name] = np.sqrt(np.maximum(left, 0))
    return {"spread": spread, "follows": follows}


def _shaped_like(x: Any, like: Array) -> Array:
    """Give (draws, rows) the middle axis of (draws, categories, rows), if `like` has one."""
    return x[:, None] if like.ndim == 3 and np.ndim(x) == 2 else x


@dataclass(frozen=True, eq=False)
class Population(Conditional):
    """A `Conditional` whose linear predictors vary normally between groups.

    Attributes
    ----------
    spread : mapping of arrays
        The sd of each parameter that has groups, given those before it: (draws, rows), or
        (draws, 1). Each has a standard normal z of its own.
    follows : mapping of arrays
        By a parameter and an earlier one, what a unit of the earlier one's z adds to it.
    complete : bool
        Whether the response's distribution is asked for, and not just some of its parameters. The
        rows of a hidden Markov model are then at their long-run states.
    """

    spread: Mapping[str, Array] = field(default_factory=dict)
    follows: Mapping[tuple[str, str], Array] = field(default_factory=dict)
    complete: bool = True

    def _mapped(self, function: Callable[[Array], Array]) -> dict[str, Any]:
        both: dict[str, Any] = {"spread": self.spread, "follows": self.follows}
        return {name: {key: function(x) for key, x in own.items()} for name, own in both.items()}

    def take(self, rows: Any) -> Self:  # noqa: D102
        taken = self._mapped(lambda x: x if x.shape[1] == 1 else x.take(rows, axis=1))
        return replace(super().take(rows), **taken)

    def central(self) -> Self:  # noqa: D102
        return replace(super().central(), **self._mapped(lambda x: np.median(x, axis=0)[None]))

    def _moved_by(self, name: str) -> dict[str, Array]:
        """Return what a unit of one parameter's z adds to it, and to those that follow it."""
        later = {other: x for (other, earlier), x in self.follows.items() if earlier == name}
        return {name: self.spread[name]} | later

    def _effects(self, z: Mapping[str, Any], draws: Any = slice(None)) -> dict[str, Array]:
        """Return the effects on each parameter of a group that has these z."""
        effects: dict[str, Any] = {}
        for name, own in z.items():
            for moved, loading in self._moved_by(name).items():
                effects[moved] = effects.get(moved, 0.0) + loading[draws] * own
        return effects

    def _group(self, shifts: Mapping[str, Any], draws: Any = slice(None)) -> Conditional:
        """Return the distribution in a group that has these effects, under some of the draws."""
        eta = {name: x[draws] for name, x in self.eta.items()}
        eta |= {name: eta[name] + shift for name, shift in shifts.items()}
        group = Conditional(
            self.family, eta, self.response, {}, self.origin, self.wiring, self.inputs
        )
        return (
            group.in_the_long_run() if isinstance(self.family, Hidden) and self.complete else group
        )

    def _at(self, node: _Node, shifts: Mapping[str, Array] | None = None) -> Conditional:
        effects = self._effects(node.z, node.draws)
        for name, x in (shifts or {}).items():
            effects[name] = effects.get(name, 0.0) + x[node.draws]
        return self._group(effects, node.draws)

    def sampled(self) -> Conditional:  # noqa: D102
        draws = np.repeat(np.arange(self.shape[0]), SAMPLED_GROUPS)
        z = _sobol_normals(len(draws), len(self.spread))
        each = {name: z[:, [j]] for j, name in enumerate(self.spread)}
        return self._group(self._effects(each, draws), draws)

    def random(self, rng: np.random.Generator) -> Array:
        """Draw each response from a new group of its own."""
        z = {name: rng.standard_normal(self.shape) for name in self.spread}
        return self._group(self._effects(z)).random(rng)

    # The rule

    def _nodes(self, steps: Mapping[str, Array], reach: Mapping[str, Any]) -> Iterator[_Node]:
        """Yield the nodes for the parameters in `steps`. Their weights are not normalised."""
        count = self.shape[0]
        if len(steps) > GRID_DIMENSIONS:
            for point in _sobol_normals(SOBOL_POINTS, len(steps)):
                z = {name: np.full((count, 1), x) for name, x in zip(steps, point, strict=True)}
                yield _Node(slice(None), z, np.ones((count, 1)), np.inf)
            return
        # Each draw's grid is shifted, so that what errors remain cancel over the draws.
        phase = (np.arange(count)[:, None] * GOLDEN + 0.5) % 1 - 0.5
        # Draws of a large sd need many nodes, and the others sit those out.
        last = {name: (reach[name] / step).max(axis=1) + 0.5 for name, step in steps.items()}
        ranges = [range(-int(x.max()), int(x.max()) + 1) for x in last.values()]
        for places in itertools.product(*ranges):
            reached = sum((k / x) ** 2 for k, x in zip(places, last.values(), strict=True)) <= 1
            if not np.any(reached):
                continue
            draws = slice(None) if np.all(reached) else np.flatnonzero(reached)
            z, radius, weight = {}, 0.0, np.ones((count, 1))[draws]
            for k, (name, step) in zip(places, steps.items(), strict=True):
                z[name] = (k + phase[draws]) * step[draws]
                own = reach[name][draws] if np.ndim(reach[name]) else reach[name]
                radius = radius + (z[name] / own) ** 2
                weight = weight * np.exp(-0.5 * z[name] ** 2)
            left = SHORT_REACH * (1 - np.sqrt(radius))
            yield _Node(draws, z, np.where(left > 0, weight, 0.0), left)

    def _step(self, name: str, *, sharp: bool) -> Array:
        """Return a parameter's step. A density or cdf is `sharp`: it turns within its own width."""
        steepness: Any = 1.0
        for moved, ratio in self._moved_by(name).items():
            links = self.wiring.links if self.wiring else self.family.links
            has_units = links[moved] in ("identity", "inverse", "sqrt", "softplus")
            if self.wiring and self.wiring.enters_expression(moved) and not sharp:
                ratio = np.full(ratio.shape, EXPRESSION_STEEPNESS)
            elif self.complete and (sharp or has_units):
                information = self._root_information(moved, np.median(np.abs(ratio), axis=0)[None])
                ratio = ratio * (information if has_units else np.maximum(information, 1.0))
            steepness = np.hypot(steepness, ratio)
        return np.maximum(WIDEST_STEP / steepness, FINEST_STEP)

    @np.errstate(all="ignore")
    def _root_information(self, name: str, sd: Array) -> Array:
        """Estimate the root of one response's information about a predictor that varies by `sd`."""
        central, levels = self.central(), (np.arange(10)[:, None] + 0.5) / 10
        again, delta = np.zeros(len(levels), int), 1e-4 * sd
        if self.response.y.ndim > 1:
            # Several columns have no quantiles, so the row's own curvature stands in.
            step = _CURVATURE_STEP * sd
            up, at, down = (central._group({name: k * step}).log_likelihood() for k in (1, 0, -1))
            return np.maximum(np.sqrt(np.nan_to_num(np.abs(up - 2 * at + down) / step**2))[0], 1.0)
        y = central._group({}, again).quantile(levels)
        up, down = (central._group({name: x}, again).logpdf(y) for x in (delta, -delta))
        score = np.nan_to_num((up - down) / (2 * delta), posinf=0.0, neginf=0.0)
        root = np.sqrt(np.mean(score**2, axis=0))
        # A category that is nearly certain carries no information here, but does in other groups.
        return root if self.family.levels is None else np.maximum(root, 1.0)

    # Means

    @np.errstate(all="ignore")
    def _closed_form(self, function: Function, name: str) -> Array | None:
        """Return the shift of a linear predictor that gives `function` its mean, if one does.

        That is none where the function is linear in it, and half the variance where it is linear
        in its exponential. Both are told from the function's values, so any family has them.
        """
        if len(self._moved_by(name)) > 1:
            return None
        central, sd = self.central(), self.spread[name]
        reach = SHORT_REACH * sd.max(axis=0, keepdims=True)
        # The exponential is tried over a range where it keeps its precision.
        forms: list[Any] = [(np.positive, reach, 0 * sd), (np.expm1, 10.0, sd**2 / 2)]
        if self.wiring:  # An expression may also divide by the exponential.
            forms.append((lambda x: np.expm1(-x), -10.0, -(sd**2) / 2))
        for scale, span, shift in forms:
            at = np.array([[0.0], [-1.0], [0.4], [1.0]]) * span
            values = function(central._group({name: at}, np.zeros(len(at), int)))
            t = _shaped_like(np.nan_to_num(scale(at) / scale(at[-1])), values)
            line = values[0] + t * (values[-1] - values[0])
            slack = 1e-10 * (np.abs(values[0]) + np.abs(t * (values[-1] - values[0])))
            if (np.abs(values - line) <= slack).all():
                return shift
        return None

    def expect(self, function: Function) -> Array:  # noqa: D102
        with trimming_silently():
            known = {name: self._closed_form(function, name) for name in self.spread}
        shifts = {name: x for name, x in known.items() if x is not None}
        steps = {name: self._step(name, sharp=False) for name in known if name not in shifts}
        if not steps:
            return function(self._group(shifts))
        function(self.central()._group({}))  # for any warning that a typical group deserves
        with trimming_silently():
            return self._integrate(function, steps, shifts)

    @np.errstate(all="ignore")
    def _integrate(
        self, function: Function, steps: Mapping[str, Array], shifts: Mapping[str, Array]
    ) -> Array:
        """Average over the parameters in `steps`. A divergent integral is trimmed."""
        reach = {name: self._reach(name) for name in steps}
        unbounded = any(np.ndim(x) for x in reach.values())
        sums: dict[str, Array] = {}
        weights: dict[str, Array] = {}
        # The integral of the function's size: a mean near zero is no sign of divergence.
        size = np.zeros(0)
        for node in self._nodes(steps, reach):
            value, parts = function(self._at(node, shifts)), {"all": node.weight}
            if unbounded:
                inner = reduce(np.maximum, map(np.abs, node.z.values())) < -ndtri(TRIM)
                parts |= {"inner": node.weight * inner, "edge": node.weight * (node.left < 1)}
            for part, weight in parts.items():
                if part not in sums:
                    sums[part] = np.zeros((self.shape[0], *value.shape[1:]), value.dtype)
                    weights[part] = np.zeros((self.shape[0], weight.shape[1]))
                weights[part][node.draws] += weight
                own = _shaped_like(weight, value)
                term = own * value
                term = np.where(own > 0, term, 0.0) if unbounded else term
                sums[part][node.draws] += term
                if unbounded and part == "all":
                    size = size if size.size else np.zeros(sums[part].shape)
                    size[node.draws] += np.abs(term)
        means = {part: x / _shaped_like(weights[part], x) for part, x in sums.items()}
        if not unbounded:
            return means["all"]
        settled = np.abs(sums["edge"]) <= DIVERGENT_SHARE * size
        settled &= np.isfinite(sums["all"])
        if settled.mean(axis=0).min() < 0.5:
            warn(
                f"Groups differ so much in {' and '.join(steps)} that their population has no "
                "mean. The result leaves out the outer 0.01% of groups on each side. Prefer a "
                "quantile, or groups=True.",
                InferenceWarning,
            )
        return np.where(settled, means["all"], means["inner"])

    def _reach(self, name: str) -> Any:
        """Return the reach for a mean. An exponential moves the integrand's peak out by one sd."""
        moved = self._moved_by(name).items()
        exponential = (self.wiring or self.family).exponential
        sds = [np.abs(x) for other, x in moved if other in exponential]
        if sds and self.family.levels is None:
            return LONG_REACH + np.minimum(sum(sds), LONG_REACH)
        return SHORT_REACH

    def mean(self) -> Array:  # noqa: D102
        return self.expect(Conditional.mean)

    # Densities, tails and quantiles

    @cached_property
    def _sharp_steps(self) -> dict[str, Array]:
        return {name: self._step(name, sharp=True) for name in self.spread}

    def _sharp_nodes(self) -> Iterator[_Node]:
        return self._nodes(self._sharp_steps, dict.fromkeys(self.spread, LONG_REACH))

    @np.errstate(all="ignore")
    def _log_expect(self, method: Callable[..., Array], *arguments: Any) -> Array:
        """Return the log of the mean over groups of a probability that `method` gives as a log."""
        total, weights = np.full(self.shape, -np.inf), np.zeros(self.shape)
        for node in self._sharp_nodes():
            own = [np.broadcast_to(x, self.shape)[node.draws] for x in arguments]
            logs = np.log(node.weight) + method(self._at(node), *own)
            total[node.draws] = np.logaddexp(total[node.draws], np.fmax(logs, -np.inf))
            weights[node.draws] += node.weight
        return total - np.log(weights)

    def logpdf(self, y: Any) -> Array:  # noqa: D102
        return self._log_expect(Conditional.logpdf, y)

    def logcdf(self, y: Any) -> Array:  # noqa: D102
        return np.minimum(self._log_expect(Conditional.logcdf, y), 0.0)

    def logsf(self, y: Any) -> Array:  # noqa: D102
        return np.minimum(self._log_expect(Conditional.logsf, y), 0.0)

    def log_likelihood(self) -> Array:  # noqa: D102
        return self._log_expect(Conditional.log_likelihood)

    @np.errstate(all="ignore")
    def quantile(self, q: Any) -> Array:
        """Return the quantile of all groups pooled, which lies among those of single groups."""
        from scipy.optimize.elementwise import find_root

        q = np.broadcast_to(q, self.shape)
        signs = itertools.product((-1, 1), repeat=min(len(self.spread), GRID_DIMENSIONS))
        corners = []
        for sign in signs:
            z = {name: 3 * s for name, s in zip(self.spread, itertools.cycle(sign))}
            corners.append(self._group(self._effects(z)).quantile(q))
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        # The search is in asinh(y / unit), where a bracket that spans magnitudes closes quickly.
        unit = np.abs(self._group({}).quantile(q)) + 1e-3 * (high - low) + np.finfo(float).tiny
        unit = np.maximum(unit, 1.0) if self.family.discrete else unit
        tried = np.zeros(self.shape)

        def excess(x: Array, places: Array) -> Array:
            at = places.astype(int)
            tried.flat[at] = x
            cdf = np.exp(self.logcdf(unit * np.sinh(tried)))
            return np.clip(ndtri(cdf) - ndtri(q), -50, 50).flat[at]

        places = np.arange(q.size)
        ends = [np.arcsinh(x / unit).ravel() for x in (low, high)]
        width = ends[1] - ends[0] + 1e-6
        for end, outwards in zip(ends, (-1, 1), strict=True):
            for doubling in range(30):
                if not (short := outwards * excess(end, places) < 0).any():
                    break
                end[short] += outwards * 2.0**doubling * width[short]
        tolerances = {"xatol": 1e-7 if self.family.discrete else 1e-13, "fatol": 1e-12}
        found = find_root(excess, ends, args=(places,), tolerances=tolerances)
        y = unit * np.sinh(found.x.reshape(self.shape))
        for atom in self.family.atoms:
            y = np.where(np.abs(y - atom) < 1e-12 * unit, atom, y)
        return np.round(y) if self.family.discrete else y
