"""The default prior of a term that has a few standard deviations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import Array
from distreg.priors import yielding
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Choice, Estimate


def half_t() -> Prior:
    """Return the default prior of an sd, in its units.

    It is flat near zero, so that it neither invents variation nor removes it, and has a heavy tail.
    """
    return Prior("HalfStudentT", nu=3, sigma=1)


@dataclass(frozen=True, eq=False)
class ScalesDefault:
    """The default priors of a term's hyperparameters, of which the first are sds.

    Attributes
    ----------
    priors : tuple of Prior
        One for each hyperparameter. That of an sd is in its units.
    units, stretch : array
        The size of a substantial value of each sd, and how many times its prior has been widened.
    """

    priors: tuple[Prior, ...]
    units: Array
    stretch: Array

    @classmethod
    def of(cls, units: Sequence[float], *others: Prior) -> "ScalesDefault":
        """Give each sd a half-t prior in its units."""
        return cls((*[half_t()] * len(units), *others), np.array(units), np.ones(len(units)))

    def sds(self, labels: Sequence[str], chosen: Mapping[str, Choice]) -> list[Hyper]:
        """Return the sds, under the user's priors where there are any."""
        return [
            Hyper(label, prior, start=unit / 2, unit=unit).chosen(chosen.get(label))
            for label, prior, unit in zip(
                labels, self.priors, self.units * self.stretch, strict=False
            )
        ]

    def widened(self, hypers: Sequence[Hyper], estimate: Estimate) -> tuple[float, "ScalesDefault"]:
        """Return what `TermPrior.widened` does."""
        factors = yielding.scale_stretches(hypers[: len(self.units)], estimate)
        return np.log(factors).sum(), replace(self, stretch=factors * self.stretch)

    def noted(self, rows: Sequence[Description]) -> list[Description]:
        """Say in the table of priors which sds have yielded to the data."""
        return [*map(yielding.noted, rows, self.stretch > 1), *rows[len(self.stretch) :]]
