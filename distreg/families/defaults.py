"""What the response says about starting values and default priors."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.families.links import Link


@dataclass(frozen=True)
class Default:
    """Where a parameter starts and how far it may move, on the link scale.

    Attributes
    ----------
    centre : float
        The starting value, and the prior mean of the intercept.
    unit : float
        The size of a substantial effect. It scales the priors of slopes, smooths and groups.
    spread : float
        The prior standard deviation of the intercept.
    natural : tuple or None
        A PyMC distribution's name and arguments: a prior on the natural scale, which replaces
        the normal one on the intercept.
    yields : bool
        Whether the parameter's default priors widen where the data conflict with them.
    resolution : float or None
        Marks a `natural` prior, with the scale ``beta``, that keeps a mixture's component from
        collapsing onto one value. It yields to a component that is wider than this share of the
        whole sample, which is the finest that the response's rounding can show.
    """

    centre: float = 0.0
    unit: float = 1.0
    spread: float = 2.5
    natural: tuple[str, dict[str, float]] | None = None
    yields: bool = True
    resolution: float | None = None

    def relink(self, old: Link, new: Link) -> "Default":
        """Carry the default over to another link, by the slope between the two."""
        if new is old:
            return self
        if old.name == "identity" and new.name != "identity":
            # The new link cannot reach zero, so stay clear of it.
            self = replace(self, centre=max(self.centre, self.unit / 2))
        step = 1e-4 * self.unit
        low, centre, high = new.apply(old.inverse(self.centre + np.array([-step, 0.0, step])))
        slope = float(abs(high - low) / (2 * step))
        if new.name == "log":
            slope = max(slope, 1 / self.unit) if old.name == "identity" else slope
        return replace(
            self, centre=float(centre), unit=self.unit * slope, spread=self.spread * slope
        )


DEGREES_OF_FREEDOM = Default(math.log(10), 0.4, 1.0, ("Gamma", {"alpha": 2, "beta": 0.1}))


@dataclass(frozen=True, eq=False)
class Sample:
    """The response's values with their case weights, and summaries of them.

    Attributes
    ----------
    y, weights, trials : ndarray
        One entry per row or, above 20,000 rows, fewer with greater weights. A censored row stands
        at its limit, or in the middle of its interval.
    """

    y: Array
    weights: Array
    trials: Array

    def take(self, rows: Any) -> "Sample":
        """Return some of the rows."""
        return Sample(self.y[rows], self.weights[rows], self.trials[rows])

    def log(self) -> "Sample":
        """Return the logs of the positive values."""
        positive = self.take(self.y > 0)
        return replace(positive, y=np.log(positive.y))

    def average(self, values: Any) -> float:
        """Return the weighted mean of one value per row; 0 if there are no rows."""
        return float(np.average(values, weights=self.weights)) if len(self.y) else 0.0

    def share(self, successes: Any, trials: Any = 1.0) -> float:
        """Return a proportion, with half a success and half a failure added."""
        return float((np.sum(self.weights * successes) + 0.5) / (np.sum(self.weights * trials) + 1))

    @property
    def mean(self) -> float:
        """The mean."""
        return self.average(self.y)

    @property
    def constant(self) -> bool:
        """Whether all values are equal."""
        return not len(self.y) or bool(self.y.min() == self.y.max())

    @property
    def sd(self) -> float:
        """The standard deviation; the size of the values if all are equal."""
        if self.constant:
            return abs(self.mean) or 1.0
        return math.sqrt(self.average((self.y - self.mean) ** 2))

    @property
    def log_sd(self) -> float:
        """The standard deviation of the logs; 1 if all are equal."""
        logs = self.log()
        return 1.0 if logs.constant else logs.sd

    def quantile(self, q: float) -> float:
        """Return the smallest value with a share `q` of the weight at or below it."""
        if not len(self.y):
            return 0.0
        # The margin settles a tie in the same way however the weights were added up.
        return float(
            np.quantile(self.y, q * (1 - 1e-9), weights=self.weights, method="inverted_cdf")
        )

    def location_scale(self, robust: bool = False) -> list[Default]:
        """Return the defaults of a location (identity link) and of a scale (log link).

        With `robust` they come from the median and the mean distance to it.
        """
        centre, scale = self.mean, self.sd
        if robust and not self.constant:
            centre = self.quantile(0.5)
            scale = 1.25 * self.average(np.abs(self.y - centre))
        return [Default(centre, scale, 2.5 * scale), Default(math.log(scale))]

    def log_mean(self) -> Default:
        """Return the default of a positive mean (log link)."""
        # Where a mean varies over many powers of ten, its log averages far below the log mean.
        wide = max(self.log_sd, 1.0)
        return Default(math.log(self.mean or self.share(0.0)), 1.0, 2.5 * wide)
