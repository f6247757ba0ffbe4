"""The prior of a smooth that has a shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from distreg.arrays import Array, Mask
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.term import SLOPE_SCALE, Choice, TermPrior, namespace
from distreg.terms.smooth.prior import scale_labels


class SoftplusWalk:
    """The `Transform` from a random walk's mean level and steps to positive coefficients.

    The coefficients that are marked `free` come first, and may have either sign.

    Attributes
    ----------
    level : int
        The place of the walk's mean level. Its steps follow.
    """

    def __init__(self, free: Mask, unit: float) -> None:
        self._free, self._unit, self.level = free, unit, int(free.sum())
        walk = np.tri(len(free) - self.level)
        walk[:, 1:] -= walk[:, 1:].mean(axis=0)
        self._walk = np.eye(len(free))
        self._walk[self.level :, self.level :] = walk

    def apply(self, b: Any) -> Any:
        """Return the coefficients of the basis (array or variable)."""
        xp, level = namespace(b), b @ self._walk.T
        return self._unit * xp.where(self._free, level, xp.logaddexp(0.0, level))

    def jacobian(self, b: Array) -> Array:
        """Return the derivative of `apply`, one matrix for each row of `b`."""
        slope = np.where(self._free, 1.0, expit(b @ self._walk.T))
        return self._unit * slope[:, :, None] * self._walk

    def curvature(self, b: Array, gradient: Array, information: Array, average: bool) -> Array:
        """Return what J'HJ leaves out of minus the Hessian in the internal coefficients.

        `gradient` and `information` (H) are in the basis's coefficients, and J is the Jacobian, or
        its `average` over the rows of `b`. One part is the bend of the softplus. Where the data ask
        for a negative coefficient it is all the curvature there is, and without it a lower and
        lower level would promise endless gain. The other part is the variation of J about its mean.
        """
        slope = np.where(self._free, 1.0, expit(b @ self._walk.T))
        bend = -self._unit * gradient * slope * (1 - slope)
        in_levels = np.zeros(information.shape)
        if average:
            bend, departures = bend.mean(axis=0, keepdims=True), slope - slope.mean(axis=0)
            in_levels += self._unit**2 * information * (departures.T @ departures) / len(b)
        in_levels += np.maximum(bend, 0)[:, :, None] * np.eye(len(self._free))
        return self._walk.T @ in_levels @ self._walk

    def invert(self, coefficients: Array) -> Array:
        """Undo `apply`."""
        level = coefficients / self._unit
        positive = np.maximum(level[:, ~self._free], np.finfo(float).tiny)
        level[:, ~self._free] = positive + np.log(-np.expm1(-positive))
        return np.linalg.solve(self._walk, level.T).T


class ShapePrior(TermPrior):
    """Positive coefficients: the softplus of a random walk.

    The internal coefficients are any free ones, then the walk's mean level, then its steps. With
    small steps the curve is the simplest of its shape: a line, or a parabola.
    """

    def __init__(
        self, name: str, penalties: Array, unit: float, chosen: Mapping[str, Choice]
    ) -> None:
        self.name, self.size, self._unit = name, penalties.shape[1], unit
        self.transform: SoftplusWalk = SoftplusWalk(~penalties.any(axis=0), unit)
        self._steps = (np.arange(self.size) > self.transform.level).astype(float)
        (label,) = scale_labels(name, [], 1)
        default = Prior("HalfStudentT", nu=3, sigma=1)
        self.hypers = [Hyper(label, default, start=0.5).chosen(chosen.get(label))]

    def diagonal(self, hypers: Any) -> Any:  # noqa: D102
        return hypers**-2 * self._steps + (1 - self._steps) / SLOPE_SCALE**2

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        return super().report(self.transform.apply(b), hypers)

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        return self.transform.invert(coefficients)

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:  # noqa: D102
        level = self.log_priors(b, hypers) @ (1 - self._steps)
        return {self.name: level} | super().top_level(b, hypers, log_sigma)

    def describe(self) -> list[Description]:  # noqa: D102
        level = f"{self._unit:.4g} * softplus({Prior('Normal', mu=0, sigma=SLOPE_SCALE)!r})"
        steps = super().describe()[0]._replace(acts_on="steps of the walk inside the softplus")
        return [
            Description(self.name, level, "mean slope or curvature, standardised", False),
            steps,
        ]
