"""A cheap copy of a model with ``nl()``, which can be climbed from hundreds of starts at once.

It has a sample of the rows, and only the linear term of each predictor: no smooth and no group. Its
coefficients x are those of orthonormal columns, of which each predictor's first is its *level*, the
nearest thing to a constant. The climb is Levenberg-Marquardt on the Gauss-Newton matrix H:

    step = (H + damping × diag(H))^-1 gradient.

Scaling the damping by the diagonal makes the path the same in any units (Moré 1978).
"""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.families import Response
from distreg.model.defaults import Choices
from distreg.model.nonlinear.kernel import ComposedKernel
from distreg.model.observed import Observed
from distreg.model.samples import gather, spread_rows
from distreg.priors.explicit import Explicit
from distreg.priors.prior import Prior
from distreg.priors.term import SLOPE_SCALE
from distreg.terms import Rows

# Enough rows to tell two modes apart. The full model has the last word.
_MOST_ROWS = 2000
# A predictor with more columns, such as a factor of many levels, has only its level.
_MOST_COLUMNS = 16
# A direction with less than this share of the columns' size is not in them.
_NO_SPREAD = 1e-7
# The first step is short, since a start may be far out. A failure raises the damping by more than a
# success lowers it. Beyond the last number, no step goes uphill.
_FIRST_DAMPING, _RAISED, _LOWERED, _MOST_DAMPING = 0.1, 8.0, 4.0, 1e8
_LEAST_DAMPING = 1e-13  # against a singular H
# On a log or logit scale. Where the likelihood levels off, a step would otherwise have no bound.
_LONGEST_LOG_STEP = 5.0
# In a parameter's units. So far out, a truncated density is a difference of huge numbers, and its
# rounding errors would pass for the best fit of all.
_ABSURD = 1e5
# Enough draws of a user's prior to start from, and to know its width.
_PRIOR_DRAWS = 200
_NORMAL_IQR = 1.349


class Linear(NamedTuple):
    """One predictor: ``offset + columns @ x[place]``.

    Its coefficients in the data's units are ``fixed + basis @ x[place]``.
    """

    place: slice
    columns: Array
    offset: Array
    basis: Array
    fixed: Array
    has_level: bool


class ExtraPrior(NamedTuple):
    """A prior, most often the user's, on ``x @ weights``, with any `draws` of that."""

    weights: Array
    density: Any
    draws: Array | None
    precision: float


class Summit(NamedTuple):
    """Some points, with the log posterior, its gradient and H at each."""

    x: Array
    height: Array
    gradient: Array
    information: Array

    def take(self, which: Any) -> "Summit":
        """Return some of the points."""
        return Summit(*(own[which] for own in self))


def _arrays(rows: Rows, some: Indices) -> dict[Any, Array]:
    assert rows.response is not None
    found: dict[Any, Array] = {("input", key): x for key, x in rows.inputs_at(some).items()}
    response = vars(rows.response.take(some))
    if rows.response.censoring is not None and rows.response.upper is None:
        response["upper"] = response["y"]  # Another partition may have intervals.
    found |= {("response", key): x for key, x in response.items() if x is not None}
    for name, offset in rows.offsets.items():
        found["columns", name] = rows.block(name, 0).values[some]
        found["offset", name] = np.zeros(len(some)) if offset is None else offset[some]
    return found


def _basis(columns: Array, shares: Array) -> tuple[Array, bool]:
    """Return the map to orthonormal columns, and whether the first is a level."""
    sizes = np.sqrt(shares @ columns**2)
    scaling = np.diag(1 / np.where(sizes > 0, sizes, np.inf))
    weighted, ones = np.sqrt(shares)[:, None] * columns @ scaling, np.sqrt(shares)
    level = np.linalg.lstsq(weighted, ones)[0]
    has_level = bool(np.linalg.norm(weighted @ level) > _NO_SPREAD)
    rest = np.eye(len(level))
    if has_level:
        fitted = weighted @ level
        rest -= np.outer(level, fitted @ weighted) / (fitted @ fitted)
    basis = np.zeros((len(level), 0))
    if 0 < len(level) <= _MOST_COLUMNS:
        _, values, vectors = np.linalg.svd(weighted @ rest, full_matrices=False)
        basis = rest @ vectors[values > _NO_SPREAD].T / values[values > _NO_SPREAD]
    return scaling @ (np.column_stack([level, basis]) if has_level else basis), has_level


def _user_prior(choice: Prior | Explicit, weights: Array, rng: np.random.Generator) -> ExtraPrior:
    explicit = choice if isinstance(choice, Explicit) else Explicit(choice)
    if explicit.prior.flat:
        return ExtraPrior(weights, explicit.kernel(), None, 0.0)
    draws = explicit.draws(_PRIOR_DRAWS, rng)
    if not len(draws):
        return ExtraPrior(weights, explicit.kernel(), None, 0.0)
    width = np.ptp(np.quantile(draws, [0.25, 0.75])) / _NORMAL_IQR
    return ExtraPrior(
        weights, explicit.kernel(), draws, float(np.nan_to_num(width**-2.0, posinf=0.0))
    )


def _cauchy(centre: float, scale: float, x: Array) -> tuple[Array, Array]:
    z = (x - centre) / scale
    return -np.log1p(z**2), -2 * z / (1 + z**2) / scale


class Reduced:
    """The reduced model.

    Attributes
    ----------
    linear : dict of Linear
    response : Response
    inputs : dict of arrays
    kernel : ComposedKernel
    size : int
        The length of x.
    centre : array
        An x with the family's own parameters at their guesses, and the quantities at zero.
    priors : dict of ExtraPrior
        By predictor and label.
    """

    def __init__(self, observed: Observed, choices: Choices, rng: np.random.Generator) -> None:
        self.observed = observed
        pieces = gather(observed, spread_rows(observed.nobs, _MOST_ROWS), _arrays)
        joined: dict[Any, Any] = {
            key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]
        }
        self._set_rows(
            Response(**{key: x for (kind, key), x in joined.items() if kind == "response"}),
            {key: x for (kind, key), x in joined.items() if kind == "input"},
        )
        self.linear, self.size = dict[str, Linear](), 0
        for name, predictor in observed.design.predictors.items():
            chosen = [choices[name].get(label) for label in predictor.linear.labels]
            self._add(name, joined["columns", name], joined["offset", name], chosen)
        self._set_priors(choices, rng)

    def _set_rows(self, response: Response, inputs: Mapping[Any, Array]) -> None:
        self.response, self.inputs = response, inputs
        self.kernel = ComposedKernel(
            self.observed.expressions, self.observed.family.kernel(response), inputs
        )
        self._weights = np.ones(len(response.y)) if response.weights is None else response.weights
        self.shares = self._weights / self._weights.sum()

    def _add(self, name: str, columns: Array, offset: Array, chosen: Sequence[Any]) -> None:
        free = np.array([not isinstance(x, float) for x in chosen], bool)
        fixed = np.array([x if isinstance(x, float) else 0.0 for x in chosen])
        own, has_level = _basis(columns[:, free], self.shares)
        basis = np.eye(len(free))[:, free] @ own
        place = slice(self.size, self.size + basis.shape[1])
        self.linear[name] = Linear(
            place, columns @ basis, offset + columns @ fixed, basis, fixed, has_level
        )
        self.size = place.stop

    def _set_priors(self, choices: Choices, rng: np.random.Generator) -> None:
        """Hold the family's own parameters near their guesses, and add the user's priors."""
        self.centre, self._precision = np.zeros((2, self.size))
        self._longest, self.priors = np.full(self.size, np.inf), dict[tuple[str, str], ExtraPrior]()
        for name, own in self.linear.items():
            if name in self.observed.family.parameters:
                guess = self.observed.guesses[name]
                self._precision[own.place] = (SLOPE_SCALE * guess.unit) ** -2
                # Newton's method in a log scale overshoots wildly from above.
                self._longest[own.place] = guess.unit
                self.set_level(self.centre[None], name, np.array([guess.centre]))
            elif self.observed.wiring.links[name] != "identity":
                self._longest[own.place] = _LONGEST_LOG_STEP
            for j, label in enumerate(self.observed.design.predictors[name].linear.labels):
                if isinstance(choice := choices[name].get(label), Prior | Explicit):
                    weights = np.zeros(self.size)
                    weights[own.place] = own.basis[j]
                    if weights.any():
                        self.priors[name, label] = _user_prior(choice, weights, rng)

    def thinned(self, count: int) -> "Reduced":
        """Return the same model on at most `count` of its rows."""
        thin, rows = copy.copy(self), spread_rows(len(self.shares), count)
        thin._set_rows(self.response.take(rows), {key: x[rows] for key, x in self.inputs.items()})
        thin.linear = {
            name: own._replace(columns=own.columns[rows], offset=own.offset[rows])
            for name, own in self.linear.items()
        }
        return thin

    def pulled(self, places: Sequence[int], centres: Array, scales: Array) -> "Reduced":
        """Return the same model with Cauchy priors on some of x, which pull gently from afar."""
        other, axes = copy.copy(self), np.eye(self.size)
        other.priors = self.priors | {
            ("", str(at)): ExtraPrior(axes[at], partial(_cauchy, centre, scale), None, 0.0)
            for at, centre, scale in zip(places, centres, scales, strict=True)
            if scale > 0
        }
        return other

    def set_level(self, x: Array, name: str, values: Array) -> None:
        """Put a predictor at about one of `values` in each row of `x`, if it has a level."""
        if (own := self.linear[name]).has_level:
            x[:, own.place.start] = values - self.shares @ own.offset

    def mask(self, names: Sequence[str], levels_only: bool = False) -> Mask:
        """Mark the coefficients of some predictors."""
        marks = np.zeros(self.size, bool)
        for own in map(self.linear.__getitem__, names):
            stop = own.place.start + own.has_level if levels_only else own.place.stop
            marks[own.place.start : stop] = True
        return marks

    def predictors(self, x: Array) -> list[Array]:
        """Return each predictor at each row of `x`: (points, rows), or (points, 1) if constant."""
        found = []
        for name, own in self.linear.items():
            constant = self.observed.design.predictors[name].constant and not np.ptp(own.offset)
            rows = slice(1) if constant else slice(None)
            found.append(own.offset[rows] + x[:, own.place] @ own.columns[rows].T)
        return found

    def _log_prior(self, x: Array) -> tuple[Array, Array]:
        gradient = self._precision * (self.centre - x)
        value = np.vecdot(x - self.centre, gradient) / 2
        for prior in self.priors.values():
            density, slope = prior.density(x @ prior.weights)
            value, gradient = value + density, gradient + np.reshape(slope, (-1, 1)) * prior.weights
        return value, gradient

    def height(self, x: Array) -> Array:
        """Return the log posterior, and minus infinity where it is no number."""
        eta = self.predictors(x)
        height = self.kernel.gradient(eta, ())[0] @ self._weights + self._log_prior(x)[0]
        return np.where(np.isfinite(height) & self._is_sane(eta), height, -np.inf)

    def _is_sane(self, eta: list[Array]) -> Mask:
        """Rule out the points at which a parameter of truncated rows is absurdly far out."""
        if self.response.lower_bound is None and self.response.upper_bound is None:
            return np.ones(len(eta[0]), bool)
        guesses = map(self.observed.guesses.__getitem__, self.observed.family.parameters)
        each = zip(self.kernel.parameters(eta)[0], guesses, strict=True)
        return np.all(
            [~(np.abs(g - x.centre) > _ABSURD * x.unit).any(axis=1) for g, x in each], axis=0
        )

    def expand(self, x: Array, free: Mask) -> Summit:
        """Differentiate in the predictors that have `free` coefficients."""
        linear = list(self.linear.values())
        wrt = tuple(k for k, own in enumerate(linear) if free[own.place].any())
        eta = self.predictors(x)
        density, scores, curvatures = self.kernel.scoring(eta, wrt)
        height, gradient = self._log_prior(x)
        information = np.zeros((len(x), self.size, self.size)) + np.diag(self._precision)
        for prior in self.priors.values():
            information += prior.precision * np.outer(prior.weights, prior.weights)
        for k, score in zip(wrt, scores, strict=True):
            gradient[:, linear[k].place] += (score * self._weights) @ linear[k].columns
        for (j, k), curvature in curvatures.items():
            first, second = linear[j], linear[k]
            block = (first.columns.T * (curvature * self._weights)[:, None]) @ second.columns
            information[:, first.place, second.place] += block
            if j != k:
                information[:, second.place, first.place] += block.mT
        height = height + density @ self._weights
        sound = np.isfinite(height + gradient.sum(axis=1) + information.sum(axis=(1, 2)))
        return Summit(
            x, np.where(sound & self._is_sane(eta), height, -np.inf), gradient, information
        )

    def _step(self, at: Summit, free: Mask, scale: Array, damping: Array) -> Array:
        inverse = np.where(free & (scale > 0), 1 / scale, 0.0)
        matrix = at.information * inverse[:, None] * inverse[:, :, None]
        matrix += (_LEAST_DAMPING + damping)[:, None, None] * np.eye(self.size)
        step = inverse * np.linalg.solve(matrix, (inverse * at.gradient)[..., None])[..., 0]
        return np.clip(step, -self._longest, self._longest)

    def climb(self, x: Array, free: Mask, steps: int, tolerance: float) -> Summit:
        """Go uphill from each row of `x`, until a step gains less than `tolerance`.

        `free` marks the coefficients that may move: the same for all points, or for each its own.
        """
        moving, free = free.reshape(-1, self.size).any(axis=0), np.broadcast_to(free, x.shape)
        best = self.expand(x.copy(), moving)
        damping, scale = np.full(len(x), _FIRST_DAMPING), np.zeros(x.shape)
        active = np.flatnonzero(np.isfinite(best.height))
        for _ in range(steps):
            if not len(active):
                break
            here = best.take(active)
            # A scale that fell with its curvature would let a quantity run off along a plateau.
            scale[active] = np.maximum(
                np.sqrt(here.information.diagonal(axis1=1, axis2=2)), scale[active] / 2
            )
            step = self._step(here, free[active], scale[active], damping[active])
            trial = self.expand(here.x + step, moving)
            gain = trial.height - here.height
            for kept, new in zip(best, trial, strict=True):
                kept[active[gain > 0]] = new[gain > 0]
            promise = np.vecdot(step, here.gradient)
            settled = (np.maximum(gain, promise) < tolerance) & (damping[active] < tolerance)
            damping[active] *= np.where(gain > 0, 1 / _LOWERED, _RAISED)
            active = active[~settled & (damping[active] < _MOST_DAMPING)]
        return best
