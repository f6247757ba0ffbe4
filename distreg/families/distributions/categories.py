"""Distributions over labelled categories. Methods work on the categories' positions, from 0."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import functools
import itertools
import math
import re
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import DataError, OptionError, check_choice
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.links import LINKS
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import complement, log, log_add
from distreg.families.response import Support, Tensor


def _is(condition: Tensor) -> Tensor:
    return condition.astype("float64")


class _Categories(Distribution):
    def __init__(self, count: int) -> None:
        if count < 2:
            raise DataError(f"The {self.name} family needs at least two categories, not {count}.")
        self.count = count
        self.support = Support(0.0, count - 1.0, (True, True), discrete=True)

    def _shares(self, sample: Sample) -> Array:
        counts = np.bincount(sample.y.astype(int), sample.weights, self.count) + 0.5
        return counts / counts.sum()

    def mean(self, *values: Array) -> Any:
        return sum(
            np.exp(numeric.log_tail(self, 1, k, *values)) for k in np.arange(self.count - 1.0)
        )

    def quantile(self, q: Array, *values: Array) -> Any:
        cdfs = (numeric.log_tail(self, -1, k, *values) for k in np.arange(self.count - 1.0))
        return sum(np.heaviside(q - np.exp(logcdf), 0.0) for logcdf in cdfs)


class Cumulative(_Categories):
    """Ordered categories: P(Y <= k) = F(threshold_k - mu).

    The thresholds are held in order by modelling the first, and the gap to each of the others.
    """

    name = "cumulative"
    response_kind = "ordered"
    intercept_in = {"mu": "threshold1"}

    def __init__(self, link: str = "logit", count: int = 2) -> None:
        super().__init__(count)
        check_choice("link", link, [name for name, x in LINKS.items() if x.range == (0, 1)])
        self.link = link
        self.links = {"mu": "identity", "threshold1": "identity"}
        self.links |= {f"gap{k}": "log" for k in range(2, count)}

    def options(self) -> dict[str, Any]:
        return {"link": self.link}

    def bind(self, levels: tuple[Any, ...]) -> Distribution:
        return Cumulative(self.link, len(levels))

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        given = dict(given)
        if "thresholds" in given and "threshold1" not in given:
            first, *others = np.moveaxis(np.atleast_1d(given.pop("thresholds")), -1, 0)
            given |= {f"threshold{k}": x for k, x in enumerate([first, *others], 1)}
        last, count = given.get("threshold1", np.nan), 2
        while f"threshold{count}" in given or f"gap{count}" in given:
            if f"gap{count}" not in given:
                given[f"gap{count}"] = np.subtract(given.pop(f"threshold{count}"), last)
                if np.any(given[f"gap{count}"] < 0):
                    raise OptionError("The thresholds must be in increasing order.")
            last, count = np.add(last, given[f"gap{count}"]), count + 1
        return (Cumulative(self.link, count) if self.count == 2 else self), given

    def _upper(self, y: Tensor, mu: Tensor, first: Tensor, *gaps: Tensor) -> Tensor:
        """Return the threshold above category y (below it for the last), less mu."""
        return sum((_is(y >= k) * gap for k, gap in enumerate(gaps, 1)), first) - mu

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        upper = self._upper(y, *values)
        lower = upper - sum(_is(pt.eq(y, k)) * gap for k, gap in enumerate(values[2:], 1))
        above, below = LINKS[self.link].expression(upper), LINKS[self.link].expression(lower)
        first, inner = pt.eq(y, 0), (y > 0) & (y < self.count - 1)
        left = first | inner & (lower < 0)
        whole = pt.switch(left, log(above), log(complement(below)))
        part = pt.switch(left, log(below), log(complement(above)))
        return whole + pt.log1mexp(pt.switch(inner, part - whole, -np.inf))

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return log(LINKS[self.link].expression(self._upper(y, *values)))

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        return log(complement(LINKS[self.link].expression(self._upper(y, *values))))

    def derived(self, mu: Any, *steps: Any) -> dict[str, Array]:
        known = itertools.takewhile(lambda x: x is not None, steps)
        thresholds = list(itertools.accumulate(known, np.add))
        return {f"threshold{k}": x for k, x in enumerate(thresholds[1:], 2)}

    def defaults(self, sample: Sample) -> list[Default]:
        thresholds = LINKS[self.link].apply(np.cumsum(self._shares(sample))[:-1])
        gaps = [Default(math.log(gap), 0.4, 1.5) for gap in np.diff(thresholds)]
        return [Default(), Default(float(thresholds[0])), *gaps]


class Categorical(_Categories):
    """Unordered categories: each but the first has its log odds against the first."""

    name = "categorical"
    response_kind = "nominal"

    def __init__(self, others: tuple[str, ...] | None = None) -> None:
        super().__init__(2 if others is None else len(others) + 1)
        self.links = dict.fromkeys([f"mu[{x}]" for x in others] if others else ["mu"], "identity")
        self.aliases = {"mu": tuple(self.links)} if others else {}

    def bind(self, levels: tuple[Any, ...]) -> Distribution:
        return Categorical(tuple(map(str, levels[1:])))

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        named = tuple(name[3:-1] for name in given if re.fullmatch(r"mu\[.*\]", name, re.DOTALL))
        if named or "mu" not in given:
            return (self if self.aliases or not named else Categorical(named)), given
        columns = np.moveaxis(np.atleast_1d(given["mu"]), -1, 0)
        d = self if self.aliases else self.bind(tuple(range(len(columns) + 1)))
        if len(columns) != len(d.links):
            raise OptionError(f"The last axis of mu must hold {', '.join(d.links)}.")
        rest = {name: x for name, x in given.items() if name != "mu"}
        return d, rest | dict(zip(d.links, columns, strict=True))

    def _log_total(self, odds: tuple[Tensor, ...]) -> Tensor:
        return pt.softplus(functools.reduce(log_add, odds))

    def logpdf(self, y: Tensor, *odds: Tensor) -> Tensor:
        return sum(_is(pt.eq(y, k)) * x for k, x in enumerate(odds, 1)) - self._log_total(odds)

    def logcdf(self, y: Tensor, *odds: Tensor) -> Tensor:
        kept = tuple(pt.switch(y >= k, x, -np.inf) for k, x in enumerate(odds, 1))
        return self._log_total(kept) - self._log_total(odds)

    def defaults(self, sample: Sample) -> list[Default]:
        first, *others = self._shares(sample)
        return [Default(math.log(share / first)) for share in others]
