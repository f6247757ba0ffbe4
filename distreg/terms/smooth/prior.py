"""The prior of a penalised smooth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.priors import yielding
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.spread import BULK_SHARE
from distreg.priors.term import SLOPE_SCALE, Choice, Estimate, TermPrior

# The Weibull of the scales of a smooth that can vanish. Its spike at zero is sharper than the
# usual one, and takes a needless smooth from about 1.2 degrees of freedom to 0.8. A shape of 1/4
# would leave 0.6, but doubles the time of sampling.
VANISHING_SHAPE = 1 / 3


def scale_labels(name: str, margins: Sequence[str], count: int) -> list[str]:
    """Name the `count` scales of a smooth: one in all, or one for each margin."""
    return [f"sd({name})"] if count == 1 else [f"sd({name})[{margin}]" for margin in margins]


@dataclass(frozen=True, eq=False)
class SmoothDefault:
    """The default prior of a smooth.

    Attributes
    ----------
    unit : float
        The size of a substantial effect.
    line_sd : float
        Of the normal on each unpenalised column.
    scale : Prior
        That of each scale, in units.
    line_stretch : float
    scale_stretch : array
        How many times those priors have been widened.
    """

    unit: float
    line_sd: float
    scale: Prior
    line_stretch: float
    scale_stretch: Array


def learn_smooth(unit: float, scales: int, bulk_wiggle: float = 1.0) -> SmoothDefault:
    """Return the default prior of a smooth that has so many scales.

    The default for a scale is a Weibull of shape 1/2. Its spike at zero lets a straight line come
    out straight, and its long tail lets the data ask for a very rough curve. `bulk_wiggle` is as
    `distreg.bases.bulk.bulk_wiggle` gives it: the bulk must be allowed bends of ordinary size.
    """
    weibull, stretch = Prior("Weibull", alpha=0.5, beta=1), max(BULK_SHARE / bulk_wiggle, 1.0)
    return SmoothDefault(unit, SLOPE_SCALE * unit, weibull, 1.0, np.full(scales, stretch))


class SmoothPrior(TermPrior):
    """Independent normals whose precisions are a weighted sum of diagonal penalties."""

    def __init__(
        self,
        name: str,
        labels: Sequence[str],
        penalties: Array,
        default: SmoothDefault,
        chosen: Mapping[str, Choice],
    ) -> None:
        self.name, self.size, self._penalties = name, penalties.shape[1], penalties
        self._default, self._line = default, ~penalties.any(axis=0)
        self._line_sd = default.line_sd * default.line_stretch
        self._unpenalised = self._line / self._line_sd**2
        self.hypers = [
            Hyper(label, default.scale, start=unit / 2, unit=unit).chosen(chosen.get(label))
            for label, unit in zip(labels, default.unit * default.scale_stretch, strict=True)
        ]

    def diagonal(self, hypers: Any) -> Any:  # noqa: D102
        return hypers**-2 @ self._penalties + self._unpenalised

    def widened(self, estimate: Estimate) -> tuple[float, SmoothDefault]:  # noqa: D102
        covariance = estimate.covariance[np.ix_(self._line, self._line)] / self._line_sd**2
        matrix = yielding.joint_stretch(
            estimate.coefficients[self._line] / self._line_sd, covariance
        )
        line = np.linalg.eigvalsh(matrix).max(initial=1.0)
        scales = yielding.scale_stretches(self.hypers, estimate)
        default = replace(
            self._default,
            line_stretch=line * self._default.line_stretch,
            scale_stretch=scales * self._default.scale_stretch,
        )
        return np.log(line * scales.prod()), default

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:  # noqa: D102
        line = self.log_priors(b, hypers)[:, self._line].sum(axis=1)
        scales = super().top_level(b, hypers, log_sigma)
        return {self.name: line} | scales if self._line.any() else scales

    def describe(self) -> list[Description]:  # noqa: D102
        rows = list(map(yielding.noted, super().describe(), self._default.scale_stretch > 1))
        if not self._line.any():
            return rows
        normal = repr(Prior("Normal", mu=0, sigma=self._line_sd))
        line = Description(self.name, normal, "unpenalised part, standardised; link scale", False)
        return [yielding.noted(line, self._default.line_stretch > 1), *rows]
