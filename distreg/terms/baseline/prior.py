"""The penalty of a baseline hazard, which all the parameters ``baseline[j]`` share.

The term has a coefficient for each of its columns in each of the waves j, with

    b[1] ~ Normal(0, trend²),        b[j] ~ Normal(0, (sd * s[j])²)  for j > 1.

The first wave is a straight line, and the s[j] fall so that the rest is the second-order random
walk of a P-spline. So sd is the typical distance of the log hazard from its trend. The common
shape has one sd, and so has each term of the formula that departs from it.
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices
from distreg.families.distributions.cox import waves
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import SLOPE_SCALE, Estimate, TermPrior


class WavesPrior(TermPrior):
    """The prior of the term in the first of `count` waves, which covers it in all.

    `owners` says which of the `sds` each column has.
    """

    def __init__(
        self, sds: Sequence[Hyper], owners: Indices, count: int, default: ScalesDefault
    ) -> None:
        self.size, self.covers = len(owners), len(owners) * count
        self.hypers, self._default, self._trends = sds, default, SLOPE_SCALE * default.units
        self._owners = owners
        self._trend_labels = [f"trend{sd.label.removeprefix('sd')}" for sd in sds]
        _, falling = waves(count + 1)
        self._penalties = np.kron([0.0, *falling**-2], np.eye(len(sds))[:, owners])
        self._unpenalised = np.pad(self._trends[owners] ** -2, (0, self.covers - self.size))

    def diagonal(self, hypers: Any) -> Any:
        return hypers**-2 @ self._penalties + self._unpenalised

    def precision(self, hypers: Array) -> tuple[Array, float, Array]:
        diagonal = self.diagonal(hypers)
        return diagonal, 0.0, np.log(diagonal).sum(axis=-1)

    def widened(self, estimate: Estimate) -> tuple[float, ScalesDefault]:
        return self._default.widened(self.hypers, estimate)

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        trends = self.log_priors(b, hypers) @ np.eye(len(self.hypers))[self._owners]
        scales = super().top_level(b, hypers, log_sigma)
        return dict(zip(self._trend_labels, trends.T, strict=True)) | scales

    def describe(self) -> list[Description]:
        trends = [
            Description(
                label,
                repr(Prior("Normal", mu=0, sigma=float(trend))),
                "log hazard along the knots, standardised",
                False,
            )
            for label, trend in zip(self._trend_labels, self._trends, strict=True)
        ]
        return [*trends, *self._default.noted(super().describe())]


class CoveredPrior(TermPrior):
    """The prior of the term in a later wave, which that of the first has covered."""

    covers = 0

    def __init__(self, size: int) -> None:
        self.size = size
