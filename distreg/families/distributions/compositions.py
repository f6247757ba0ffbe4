"""Distributions of a whole that is split among categories, with a column of the response for each.

The expected shares are softmax(0, mu[b], mu[c], ...), as in the categorical family. `logpdf` takes
one argument for each column, and `random` puts the columns along a last axis.
"""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array, Mask
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.categories import Categorical
from distreg.families.distributions.counts import Binomial
from distreg.families.distributions.positive import Beta
from distreg.families.links import LINKS
from distreg.families.numerics.stable import if_computable, log_add
from distreg.families.response import Tensor

# Shares that were rounded to whole percentages may miss a sum of 1 by half of one each.
_ROUNDED_SHARE = 0.005


class Composition(Categorical):
    """A split among categories. One of them against all the others follows `single`."""

    single: Distribution

    def __init__(self, others: tuple[str, ...] | None = None) -> None:
        super().__init__(others)
        self.support, self.width = self.single.support, self.count
        self.links = {**self.links, **{k: x for k, x in self.single.links.items() if k != "mu"}}

    def shares(self, *values: Array) -> Array:
        """Return the expected share of each category, along a last axis."""
        odds = np.broadcast_arrays(0.0, *values)[: self.count]
        return special.softmax(np.stack(odds, axis=-1), axis=-1)

    def _log_shares(self, values: tuple[Tensor, ...]) -> list[Tensor]:
        odds = values[: self.count - 1]
        total = self._log_total(odds)
        return [-total, *(x - total for x in odds)]

    def adds_up(self, y: Any) -> Mask | np.bool_:
        """Mark the rows whose columns, along the last axis, have a total that is possible."""
        return np.True_

    def _log_odds(self, amounts: Array) -> list[Default]:
        return [Default(math.log(x / amounts[0])) for x in amounts[1:]]


class Multinomial(Composition):
    """Counts of independent trials, each of which falls in one category. Their total is given."""

    name = "multinomial"
    single = Binomial()

    def logpdf(self, *arguments: Tensor) -> Tensor:
        y, logs = arguments[: self.count], self._log_shares(arguments[self.count :])
        orders = pt.gammaln(sum(y) + 1) - sum(pt.gammaln(count + 1) for count in y)
        return orders + sum(count * x for count, x in zip(y, logs, strict=True))

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        *odds, trials = values
        return rng.multinomial(trials.astype(np.int64), self.shares(*odds)).astype(float)

    def defaults(self, sample: Sample) -> list[Default]:
        return self._log_odds(sample.weights @ sample.y + 0.5)


class Dirichlet(Composition):
    """Shares that sum to 1, whose concentrations are phi times their means."""

    name = "dirichlet"
    single = Beta()
    precision_powers = {"phi": 1.0}

    def logpdf(self, *arguments: Tensor) -> Tensor:
        y, values, phi = arguments[: self.count], arguments[self.count :], arguments[-1]
        concentrations = [phi * pt.exp(x) for x in self._log_shares(values)]
        each = zip(concentrations, y, strict=True)
        terms = ((a - 1) * pt.log(x / sum(y)) - pt.gammaln(a) for a, x in each)
        return if_computable(phi, pt.gammaln(phi) + sum(terms))

    def adds_up(self, y: Any) -> Mask:
        return abs(y.sum(axis=-1) - 1) < _ROUNDED_SHARE * self.count

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        tiny = np.finfo(float).tiny
        a = np.maximum(values[-1][..., None] * self.shares(*values), np.sqrt(tiny))
        # Gamma(a) is Gamma(a + 1) times U^(1 / a), whose log does not underflow for a small a.
        logs = np.log(rng.gamma(a + 1)) - rng.exponential(size=a.shape) / a
        return np.clip(special.softmax(logs, axis=-1), tiny, np.nextafter(1, 0))

    def defaults(self, sample: Sample) -> list[Default]:
        phis = [self.single.defaults(replace(sample, y=column))[1] for column in sample.y.T]
        phi = replace(phis[0], centre=float(np.mean([x.centre for x in phis])))
        return [*self._log_odds(sample.weights @ sample.y), phi]


class Margin(Distribution):
    """One category of a composition, by its `place`, under the parameters of the `whole`."""

    def __init__(self, whole: Composition, place: int) -> None:
        self.whole, self.place, self.name, self.links = whole, place, whole.name, whole.links
        self.support, self.needs_trials = whole.support, whole.single.needs_trials
        self.aliases = whole.aliases

    def _expressions(self, values: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Return the parameters of the category against the others."""
        odds = [pt.constant(0.0, dtype="float64"), *values[: self.whole.count - 1]]
        own = odds.pop(self.place)
        logit = own - functools.reduce(log_add, odds)
        return LINKS["logit"].expression(logit), *values[self.whole.count - 1 :]

    def _numbers(self, values: tuple[Array, ...]) -> tuple[Array, ...]:
        odds, others = values[: self.whole.count - 1], values[self.whole.count - 1 :]
        return self.whole.shares(*odds)[..., self.place], *others

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self.whole.single.logpdf(y, *self._expressions(values))

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self.whole.single.logcdf(y, *self._expressions(values))

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self.whole.single.logsf(y, *self._expressions(values))

    def quantile(self, q: Array, *values: Array) -> Array:
        return self.whole.single.quantile(q, *self._numbers(values))

    def mean(self, *values: Array) -> Array:
        return self.whole.single.mean(*self._numbers(values))

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        return self.whole.single.random(rng, *self._numbers(values))
