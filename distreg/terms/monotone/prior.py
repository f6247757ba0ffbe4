"""The prior of monotone effects (Bürkner and Charpentier 2020).

An effect with the mean step m rises by m D share_j at the j-th of its D steps. The mean steps have
the prior of ordinary slopes, and each effect's shares are Dirichlet: by default, uniform.

The internal coefficients are one for each effect's mean step, and then each effect's D - 1 breaks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Estimate, Hint, TermPrior, namespace
from distreg.priors.transforms import raw_of_standard, standard_normal
from distreg.terms.linear.default import LinearDefault
from distreg.terms.linear.prior import LinearPrior
from distreg.terms.monotone.simplex import Simplex

# A start's share of zero would have an infinite break.
_LEAST_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class MonotoneDefault:
    """The default prior of the mean steps, and the `mean` of each step's column."""

    slopes: LinearDefault
    mean: Array


class Steps:
    """The `Transform` from mean steps and breaks to the size of every step.

    The mean steps are ``b[:effects] @ basis + fixed``.
    """

    def __init__(self, basis: Array, fixed: Array, simplexes: Sequence[Simplex]) -> None:
        self._basis, self._fixed, self.simplexes = basis, fixed, simplexes
        self._steps = steps = simplexes[0].count
        self._effects = count = len(fixed)
        self._breaks = [
            slice(count + k * (steps - 1), count + (k + 1) * (steps - 1)) for k in range(count)
        ]

    def shares(self, b: Any) -> list[Any]:
        """Return each effect's shares of its total (arrays or variables)."""
        return [x.shares(b[..., own]) for x, own in zip(self.simplexes, self._breaks, strict=True)]

    def _totals(self, b: Any) -> Any:
        return self._steps * (b[..., : self._effects] @ self._basis + self._fixed)

    def apply(self, b: Any) -> Any:
        """Return the steps of one effect after another (array or variable)."""
        totals = self._totals(b)
        each = [totals[..., k, None] * shares for k, shares in enumerate(self.shares(b))]
        return namespace(b).concatenate(each, axis=-1)

    def jacobian(self, b: Array) -> Array:
        """Return the derivative of `apply`, one matrix for each row of `b`."""
        matrix, totals = np.zeros((len(b), self._effects, self._steps, b.shape[1])), self._totals(b)
        for k, (own, shares) in enumerate(zip(self._breaks, self.shares(b), strict=True)):
            slopes = shares[:, :, None] * self.simplexes[k].log_slopes(b[:, own])[0]
            matrix[:, k, :, : self._effects] = self._steps * shares[:, :, None] * self._basis[:, k]
            matrix[:, k, :, own] = totals[:, k, None, None] * slopes
        return matrix.reshape(len(b), -1, b.shape[1])

    def _bend(self, b: Array, gradient: Array) -> Array:
        """Return minus the second derivatives of ``gradient @ apply(b)`` in the breaks."""
        hessian, totals = np.zeros((*b.shape, b.shape[1])), self._totals(b)
        pulls = gradient.reshape(len(b), self._effects, self._steps)
        for k, (own, shares) in enumerate(zip(self._breaks, self.shares(b), strict=True)):
            first, second = self.simplexes[k].log_slopes(b[:, own])
            weights = totals[:, k, None] * pulls[:, k] * shares
            hessian[:, own, own] = first.mT @ (weights[:, :, None] * first)
            hessian[:, own, own] += np.vecmat(weights, second)[:, None] * np.eye(self._steps - 1)
        return -hessian

    def curvature(self, b: Array, gradient: Array, information: Array, average: bool) -> Array:
        """Return what J'HJ leaves out of minus the Hessian in the breaks, where that is positive.

        One part is the bend of the map. Where the data ask for a step of the wrong sign, it is all
        that holds that step's share near zero. The other is the variation of J about its mean. The
        bend between a mean step and a break is left out: it makes a saddle at an effect of zero.
        """
        rest, breaks = self._bend(b, gradient), slice(self._effects, None)
        if average:
            jacobian = self.jacobian(b)
            departures = jacobian - jacobian.mean(axis=0)
            rest = (rest + departures.mT @ information @ departures).mean(axis=0, keepdims=True)
        sizes, axes = np.linalg.eigh(np.where(np.isfinite(rest), rest, 0.0)[:, breaks, breaks])
        positive = np.zeros(rest.shape)
        positive[:, breaks, breaks] = axes * np.maximum(sizes, 0)[:, None] @ axes.mT
        return positive


class MonotonePrior(TermPrior):
    """The prior of `slopes` on the mean steps, and standard normals on the breaks.

    A mean step that the user has fixed leaves a spare coefficient, which is standard normal too and
    changes nothing. `shares` has any concentrations that the user gave, by the name of each
    effect's shares. If `centred`, the intercept takes up the columns' means.
    """

    def __init__(
        self,
        slopes: LinearPrior,
        default: MonotoneDefault,
        shares: Mapping[str, Array | None],
        centred: bool,
    ) -> None:
        self._slopes, self._default, self._shares = slopes, default, shares
        fixed = slopes.report(np.zeros(slopes.size), None)[0]
        self._steps = steps = len(default.mean) // len(fixed)
        basis = slopes.columns(np.eye(len(fixed))).T
        simplexes = [Simplex(np.ones(steps) if a is None else a) for a in shares.values()]
        self.transform: Steps = Steps(
            np.pad(basis, [(0, len(fixed) - slopes.size), (0, 0)]), fixed, simplexes
        )
        self.size, self.carried = len(default.mean), default.mean if centred else None
        self._own, self._rest = slice(slopes.size), slice(slopes.size, None)
        self._padding = 0, self.size - slopes.size
        self.explicit = [
            each._replace(weights=np.pad(each.weights, self._padding)) for each in slopes.explicit
        ]
        self.obstacle, self.even = slopes.obstacle, slopes.even

    def columns(self, values: Array) -> Array:  # noqa: D102
        return values if self.carried is None else values - self.carried

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:  # noqa: D102
        return np.pad(self._slopes.precision(hypers)[0], self._padding, constant_values=1), 0.0, 0.0

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        return self.transform.apply(b), {}

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:  # noqa: D102
        means = self._slopes.report(b[..., self._own], hypers)[0]
        return [means, *(self.transform.shares(b) if self._steps > 1 else ())]

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        steps = coefficients.reshape(len(coefficients), -1, self._steps)
        spare = np.zeros((len(steps), steps.shape[1] - self._slopes.size))
        breaks = [x.breaks(np.abs(steps[:, k])) for k, x in enumerate(self.transform.simplexes)]
        return np.hstack([self._slopes.internal(steps.mean(axis=2)), spare, *breaks])

    def describe(self) -> list[Description]:  # noqa: D102
        rows = self._slopes.describe()
        for name, a in self._shares.items() if self._steps > 1 else ():
            prior = Prior("Dirichlet", a=1 if a is None else a)
            rows.append(Description(name, repr(prior), "shares of the effect", a is not None))
        return rows

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:  # noqa: D102
        logs = self._slopes.top_level(b[:, self._own], hypers, log_sigma)
        effects = zip(self._shares, self.transform.simplexes, self.transform.shares(b), strict=True)
        shares = {name: simplex.log_density(own) for name, simplex, own in effects}
        return logs | shares if self._steps > 1 else logs

    def widened(self, estimate: Estimate) -> tuple[float, Any]:  # noqa: D102
        own = self._own
        b, covariance = estimate.coefficients[own], estimate.covariance[own, own]
        gain, slopes = self._slopes.widened(
            estimate._replace(coefficients=b, covariance=covariance)
        )
        return gain, replace(self._default, slopes=slopes)

    def other_starts(self, b: Array, pull: Array) -> list[Array]:
        """Turn each effect round, and give it to the steps that the data pull the other way.

        Rows that fall and then rise have a mode for each direction.
        """
        steps, starts = self.transform.apply(b).reshape(-1, self._steps), []
        for k, (own, wanted) in enumerate(zip(steps, pull.reshape(steps.shape), strict=True)):
            if (against := np.maximum(-np.sign(own.sum()) * wanted, 0)).any():
                turned, shares = steps.copy(), against / against.sum() + _LEAST_SHARE
                turned[k] = -own.sum() * shares
                starts.append(self.internal(turned.reshape(1, -1)))
        return starts

    def converted(self, other: "MonotonePrior", b: Array) -> Array:  # noqa: D102
        return np.hstack([self._slopes.converted(other._slopes, b[:, self._own]), b[:, self._rest]])

    def _of_slopes(self, hint: Hint) -> Hint:
        return Hint(hint.coefficients[self._own], hint.hypers, hint.information[self._own])

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        drawn = [self._slopes.to_pymc(name, hypers, self._of_slopes(hint))]
        information, start = hint.information[self._rest], hint.coefficients[self._rest]
        if start.size:
            sd = np.ones(start.size)
            drawn.append(standard_normal(f"{name}_breaks", sd, sd, information, start))
        return pt.concatenate(drawn)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        values = self._slopes.raw(name, b[:, self._own], hypers, self._of_slopes(hint))
        if (information := hint.information[self._rest]).size:
            sd = np.ones(information.size)
            values[f"{name}_breaks"] = raw_of_standard(b[:, self._rest], sd, sd, information)
        return values
