"""Distributions over labelled categories. Methods work on the categories' positions, from 0."""

# Distribution documents the methods.
# ruff: noqa: D102

import functools
import math
import re
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import DataError, OptionError
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import log_add
from distreg.families.response import Support, Tensor


def _is(condition: Tensor) -> Tensor:
    return condition.astype("float64")


class Categories(Distribution):
    """A distribution over `count` categories."""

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


class Categorical(Categories):
    """Unordered categories: each but the first has its log odds against the first."""

    name = "categorical"
    response_kind = "nominal"

    def __init__(self, others: tuple[str, ...] | None = None) -> None:
        super().__init__(2 if others is None else len(others) + 1)
        self.links = dict.fromkeys([f"mu[{x}]" for x in others] if others else ["mu"], "identity")
        self.aliases = {"mu": tuple(self.links)} if others else {}

    def bind(self, levels: tuple[Any, ...]) -> Distribution:
        return type(self)(tuple(map(str, levels[1:])))

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        named = tuple(name[3:-1] for name in given if re.fullmatch(r"mu\[.*\]", name, re.DOTALL))
        if named or "mu" not in given:
            return (self if self.aliases or not named else type(self)(named)), given
        columns = np.moveaxis(np.atleast_1d(given["mu"]), -1, 0)
        d = self if self.aliases else self.bind(tuple(range(len(columns) + 1)))
        if len(columns) != len(names := d.aliases["mu"]):
            raise OptionError(f"The last axis of mu must hold {', '.join(names)}.")
        rest = {name: x for name, x in given.items() if name != "mu"}
        return d, rest | dict(zip(names, columns, strict=True))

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
