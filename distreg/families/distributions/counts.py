"""Distributions of counts."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import DataError
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.positive import Beta
from distreg.families.numerics import numeric
from distreg.families.numerics.incomplete import log_beta_lower, log_gamma_lower, log_gamma_upper
from distreg.families.numerics.stable import (
    complement,
    log,
    log_rising,
    log_trials,
    logit,
    over,
    xlog,
)
from distreg.families.response import COUNT, Support, Tensor


def draw_poisson(rng: np.random.Generator, rate: Array) -> Array:
    """Draw counts, also at the rates that a vague prior gives and NumPy refuses."""
    huge = ~(rate < 1e18)
    return np.where(huge, np.round(rate), rng.poisson(np.where(huge, 0.0, rate)))


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return pt.gammaln(n + 1) - pt.gammaln(k + 1) - pt.gammaln(n - k + 1)


class Bernoulli(Distribution):
    """One trial, with probability mu of success."""

    name = "bernoulli"
    links = {"mu": "logit"}
    support = Support(0.0, 1.0, (True, True), discrete=True)
    response_kind = "binary"

    def logpdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log_trials(y, 1.0, mu)

    def logcdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log(complement(mu))

    def logsf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log(mu)

    def quantile(self, q: Array, mu: Array) -> Array:
        return np.heaviside(q - (1 - mu), 0.0)

    def mean(self, mu: Array) -> Array:
        return mu

    def bind(self, levels: tuple[Any, ...]) -> Distribution:
        if len(levels) != 2:
            raise DataError(
                f"The bernoulli family needs two categories, not {len(levels)}. Use 'categorical' "
                "or 'cumulative' for more, or 'binomial' for counts out of a total."
            )
        return self


class Binomial(Distribution):
    """Successes in independent trials with probability mu."""

    name = "binomial"
    links = {"mu": "logit"}
    support = COUNT
    needs_trials = True

    def logpdf(self, y: Tensor, mu: Tensor, trials: Tensor) -> Tensor:
        return _log_choose(trials, y) + log_trials(y, trials, mu)

    def logcdf(self, y: Tensor, mu: Tensor, trials: Tensor) -> Tensor:
        return log_beta_lower(trials - y, y + 1, -logit(mu))

    def logsf(self, y: Tensor, mu: Tensor, trials: Tensor) -> Tensor:
        return log_beta_lower(y + 1, trials - y, logit(mu))

    def mean(self, mu: Array, trials: Array) -> Array:
        return mu * trials

    def mean_between(self, low: Array, high: Array, mu: Array, trials: Array) -> Array:
        return numeric.mean_by_size_bias(self, low, high, (mu, trials), (mu, trials - 1), 1)

    def random(self, rng: np.random.Generator, mu: Array, trials: Array) -> Array:
        return rng.binomial(trials.astype(int), mu).astype(float)


class BetaBinomial(Distribution):
    """A binomial whose probability is beta, with shapes mu phi and (1 - mu) phi."""

    name = "beta_binomial"
    links = {"mu": "logit", "phi": "log"}
    support = COUNT
    needs_trials = True

    def logpdf(self, y: Tensor, mu: Tensor, phi: Tensor, trials: Tensor) -> Tensor:
        excess = log_rising(mu * phi, y) + log_rising(complement(mu) * phi, trials - y)
        return Binomial().logpdf(y, mu, trials) + excess - log_rising(phi, trials)

    def mean(self, mu: Array, phi: Array, trials: Array) -> Array:
        return mu * trials

    def random(self, rng: np.random.Generator, mu: Array, phi: Array, trials: Array) -> Array:
        return Binomial().random(rng, Beta().random(rng, mu, phi), trials)

    def defaults(self, sample: Sample) -> list[Default]:
        return [*Binomial().defaults(sample), Default(math.log(10))]


class Poisson(Distribution):
    """Counts with mean and variance mu."""

    name = "poisson"
    links = {"mu": "log"}
    support = COUNT

    def logpdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return xlog(y, mu) - mu - pt.gammaln(y + 1)

    def logcdf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log_gamma_upper(y + 1, log(mu))

    def logsf(self, y: Tensor, mu: Tensor) -> Tensor:
        return log_gamma_lower(y + 1, log(mu))

    def mean(self, mu: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array) -> Array:
        return numeric.mean_by_size_bias(self, low, high, (mu,), (mu,), 1)

    def random(self, rng: np.random.Generator, mu: Array) -> Array:
        return draw_poisson(rng, mu)


class NegativeBinomial(Distribution):
    """Counts with mean mu and variance mu + mu**2 / alpha."""

    name = "negative_binomial"
    links = {"mu": "log", "alpha": "log"}
    support = COUNT

    def logpdf(self, y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        spread = (y + alpha) * pt.log1p(over(mu, alpha))
        return xlog(y, mu) - spread + log_rising(alpha, y) - pt.gammaln(y + 1)

    def logcdf(self, y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        return log_beta_lower(alpha, y + 1, log(alpha) - log(mu))

    def logsf(self, y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        return log_beta_lower(y + 1, alpha, log(mu) - log(alpha))

    def mean(self, mu: Array, alpha: Array) -> Array:
        return mu

    def mean_between(self, low: Array, high: Array, mu: Array, alpha: Array) -> Array:
        biased = (mu + mu / alpha, alpha + 1)
        return numeric.mean_by_size_bias(self, low, high, (mu, alpha), biased, 1)

    def random(self, rng: np.random.Generator, mu: Array, alpha: Array) -> Array:
        return draw_poisson(rng, rng.gamma(alpha, mu / alpha))

    def defaults(self, sample: Sample) -> list[Default]:
        return [sample.log_mean(), Default(math.log(3))]
