"""Distributions over ordered categories (Bürkner and Vuorre 2019).

With K categories there are K - 1 thresholds. Every model is written in the *cuts*

    z_k = disc (threshold_k - cs_k - mu),

and in the distribution function F of its link. The discrimination `disc` and the category-specific
effects `cs` are parameters only if the formula has them, and are otherwise 1 and 0.
"""

# Distribution documents the methods.
# ruff: noqa: D102

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import OptionError, check_choice
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.categories import Categories
from distreg.families.links import LINKS
from distreg.families.numerics.lookup import pick
from distreg.families.numerics.stable import complement, log, log_add, logit
from distreg.families.response import Tensor

# The unit and the prior sd of a log gap: a gap seldom changes by half, or is 20 times its guess.
_LOG_GAP = 0.4, 1.5


class Ordinal(Categories):
    """What the ordinal families share: their options, and the parameters that follow from those.

    Equidistant thresholds are the first and a `gap`. Flexible ones are each a parameter, unless
    they must rise: they are then the first, and the log of the gap to each of the others.
    """

    response_kind = "ordered"
    rising = False

    def __init__(
        self,
        link: str = "logit",
        count: int = 2,
        thresholds: str = "flexible",
        has_disc: bool = False,
        has_cs: bool = False,
    ) -> None:
        super().__init__(count)
        check_choice("link", link, [name for name, x in LINKS.items() if x.range == (0, 1)])
        check_choice("kind of thresholds", thresholds, ("flexible", "equidistant"))
        disc, cs = bool(has_disc), bool(has_cs)
        self.link, self.thresholds, self.disc, self.cs = link, thresholds, disc, cs
        self.equidistant = thresholds == "equidistant" and count > 2
        # Beside cs, the thresholds are those of a row of zeros, where they need not be in order.
        self.by_gaps = self.rising and not (cs or self.equidistant)
        free = [f"threshold{k}" for k in range(1, count)]
        specific = [f"cs[{k}]" for k in range(1, count) if cs]
        self.links, self.aliases = {"mu": "identity", "threshold1": "identity"}, {}
        self.intercept_in = {"mu": "threshold1"}
        if self.equidistant:
            self.links["gap"] = "log" if self.rising else "identity"
            self.intercept_in |= dict.fromkeys(specific, "")
        elif self.by_gaps:
            self.links |= {f"gap{k}": "log" for k in range(2, count)}
        else:
            self.links |= dict.fromkeys(free, "identity")
            self.aliases["threshold"] = tuple(free)
            self.intercept_in = {"mu": "threshold", **dict(zip(specific, free, strict=False))}
        self._marks = len(self.links) - 1
        if cs:
            self.links |= dict.fromkeys(specific, "identity")
            self.aliases["cs"] = tuple(specific)
        if disc:
            self.links["disc"], self.intercept_in["disc"] = "log", ""

    def options(self) -> dict[str, Any]:
        parts = {"has_disc": self.disc, "has_cs": self.cs}
        return {"link": self.link, "thresholds": self.thresholds} | parts

    def configure(self, **options: Any) -> Self:
        settings: dict[str, Any] = {"count": self.count, **self.options(), **options}
        return type(self)(**settings)

    def bind(self, levels: tuple[Any, ...]) -> Distribution:
        return self.configure(count=len(levels))

    def with_parts(self, names: Collection[str]) -> Distribution:
        specific = any(name.partition("[")[0] == "cs" for name in names)
        return self.configure(has_disc="disc" in names, has_cs=specific)

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        given, count = dict(given), 2
        for name, each in ("thresholds", "threshold{}"), ("cs", "cs[{}]"):
            if name in given and each.format(1) not in given:
                values = np.moveaxis(np.atleast_1d(given.pop(name)), -1, 0)
                given |= {each.format(k): x for k, x in enumerate(values, 1)}
        while f"threshold{count}" in given or f"gap{count}" in given:
            count += 1
        d = self.configure(
            count=count if self.count == 2 else self.count,
            has_disc=self.disc or "disc" in given,
            has_cs=self.cs or "cs[1]" in given,
        )
        last = given.get("threshold1", np.nan)
        for k in range(2, count) if d.by_gaps else ():
            if f"gap{k}" not in given:
                given[f"gap{k}"] = np.subtract(given.pop(f"threshold{k}"), last)
                if np.any(given[f"gap{k}"] < 0):
                    raise OptionError("The thresholds must be in increasing order.")
            last = np.add(last, given[f"gap{k}"])
        return d, given

    def _thresholds(self, marks: Sequence[Any]) -> list[Any]:
        """Return the thresholds, from the parameters that mark them (arrays or variables)."""
        if self.equidistant:
            return [marks[0] + k * marks[1] for k in range(self.count - 1)]
        return list(itertools.accumulate(marks) if self.by_gaps else marks)

    def _places(self, values: Sequence[Tensor]) -> list[Tensor]:
        """Return each threshold less its category-specific effect."""
        thresholds = self._thresholds(values[1 : 1 + self._marks])
        if not self.cs:
            return thresholds
        return [x - own for x, own in zip(thresholds, values[1 + self._marks :], strict=False)]

    def _cut(self, place: Tensor, values: Sequence[Tensor]) -> Tensor:
        return values[-1] * (place - values[0]) if self.disc else place - values[0]

    def _cuts(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [self._cut(place, values) for place in self._places(values)]

    def _f(self, z: Tensor) -> Tensor:
        return LINKS[self.link].expression(z)

    def derived(self, mu: Any, *others: Any) -> dict[str, Array]:
        marks = [*itertools.takewhile(lambda x: x is not None, others[: self._marks])]
        if not (self.by_gaps or (self.equidistant and len(marks) == 2)):
            return {}
        thresholds = self._thresholds([np.asarray(x) for x in marks])
        return {f"threshold{k}": x for k, x in enumerate(thresholds[1:], 2)}

    def _matching(self, shares: Array) -> Array:
        """Return the thresholds that give the categories these probabilities, at a mu of 0."""
        raise NotImplementedError

    def defaults(self, sample: Sample) -> list[Default]:
        thresholds = self._matching(self._shares(sample))
        if self.equidistant:
            gap, first = np.polyfit(np.arange(len(thresholds)), thresholds, 1).tolist()
            marks = [
                Default(first),
                Default(math.log(gap), *_LOG_GAP) if self.rising else Default(gap),
            ]
        elif self.by_gaps:
            gaps = [Default(math.log(gap), *_LOG_GAP) for gap in np.diff(thresholds)]
            marks = [Default(float(thresholds[0])), *gaps]
        else:
            marks = list(map(Default, thresholds.tolist()))
        return [Default(), *marks, *[Default()] * (len(self.links) - 1 - len(marks))]


class Cumulative(Ordinal):
    """The cumulative model: P(Y <= k) = F(z_k).

    Category-specific effects can make a cut fall below an earlier one. It is then raised to that
    one, which gives the category between them no probability, and none a negative one.
    """

    name = "cumulative"
    rising = True

    def _matching(self, shares: Array) -> Array:
        return LINKS[self.link].apply(np.cumsum(shares)[:-1])

    def _up_to(self, y: Tensor, values: Sequence[Tensor]) -> Tensor:
        """Return P(Y <= y), with y held to the categories that have a threshold above them."""
        k = pt.clip(y, 0.0, self.count - 2.0)
        if self.equidistant and not self.cs:
            return self._f(self._cut(values[1] + k * values[2], values))
        places = self._places(values)
        places = list(itertools.accumulate(places, pt.maximum)) if self.cs else places
        return self._f(self._cut(pick(k, places), values))

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        above, below = self._up_to(y, values), self._up_to(y - 1, values)
        first, inner = pt.eq(y, 0), (y > 0) & (y < self.count - 1)
        # The difference is taken in the nearer tail, where it is precise.
        left = first | inner & (log(below) < log(complement(below)))
        whole = pt.switch(left, log(above), log(complement(below)))
        part = pt.switch(left, log(below), log(complement(above)))
        return whole + pt.log1mexp(pt.switch(inner, part - whole, -np.inf))

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return log(self._up_to(y, values))

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        return log(complement(self._up_to(y, values)))

    def window(self) -> Distribution | None:
        return self.configure(count=3) if self.by_gaps else None


class StoppingRatio(Ordinal):
    """A sequence of steps, at each of which a row may stop: P(Y = k | Y >= k) = F(z_k)."""

    name = "sratio"

    def _step(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probabilities of stopping at a cut, and of passing it."""
        p = self._f(z)
        return log(p), log(complement(p))

    def _matching(self, shares: Array) -> Array:
        return LINKS[self.link].apply(_hazards(shares))

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        stops, passes = zip(*map(self._step, self._cuts(values)), strict=True)
        *reached, last = itertools.accumulate(passes, initial=0.0)
        return pick(y, [*(x + stop for x, stop in zip(reached, stops, strict=True)), last])

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        return pick(y, [*itertools.accumulate(self._step(z)[1] for z in self._cuts(values))])


class ContinuationRatio(StoppingRatio):
    """P(Y > k | Y >= k) = F(-z_k). Under a symmetric link it is the stopping ratio model."""

    name = "cratio"

    def _step(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return super()._step(-z)[::-1]

    def _matching(self, shares: Array) -> Array:
        return -LINKS[self.link].apply(1 - _hazards(shares))


class AdjacentCategory(Ordinal):
    """P(Y = k + 1 | Y is k or k + 1) = F(-z_k). Under the logit link, their odds are exp(-z_k)."""

    name = "acat"

    def _matching(self, shares: Array) -> Array:
        return -LINKS[self.link].apply(shares[1:] / (shares[1:] + shares[:-1]))

    def _log_odds(self, values: Sequence[Tensor]) -> list[Tensor]:
        """Return those of each category against the first."""
        steps = (logit(self._f(-z)) for z in self._cuts(values))
        return list(itertools.accumulate(steps, initial=pt.constant(0.0, dtype="float64")))

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        odds = self._log_odds(values)
        return pick(y, odds) - [*itertools.accumulate(odds, log_add)][-1]

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        *below, total = itertools.accumulate(self._log_odds(values), log_add)
        return pick(y, below) - total

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        *above, total = itertools.accumulate(self._log_odds(values)[::-1], log_add)
        return pick(y, above[::-1]) - total


def _hazards(shares: Array) -> Array:
    """Return P(Y = k | Y >= k) for each category but the last."""
    return (shares / np.cumsum(shares[::-1])[::-1])[:-1]
