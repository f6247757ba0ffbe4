"""Reaction times, which start with a delay: the non-decision time, ndt."""

# Distribution documents the methods.
# ruff: noqa: D102, RUF012

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.positive import Lognormal
from distreg.families.numerics import numeric, passage
from distreg.families.numerics.stable import complement, log, log_add, log_one_minus, over
from distreg.families.response import POSITIVE, Tensor

# The delay starts at this share of the fastest time, well clear of the wall at that time itself.
_FIRST_DELAY = 0.5


def _delay(sample: Sample) -> tuple[Default, Sample]:
    """Return the default of the delay, and the times that are left after it.

    Its half-normal prior is nearly level from zero to the fastest time, as brms's uniform is.
    """
    timed = sample.take(sample.y > 0)
    fastest = timed.quantile(0.0) or 1.0
    start = _FIRST_DELAY * fastest
    default = Default(math.log(start), 0.3, 1.0, ("HalfNormal", {"sigma": 2 * fastest}))
    return default, replace(timed, y=timed.y - start)


def _elapsed(y: Tensor, ndt: Tensor) -> Tensor:
    """Return the time since the delay. Rows within it get one that keeps the gradient finite."""
    return pt.switch(y <= ndt, ndt, y - ndt)


class ShiftedLognormal(Distribution):
    """Times such that log(y - ndt) is normal with mean mu and sd sigma."""

    name = "shifted_lognormal"
    links = {"mu": "identity", "sigma": "log", "ndt": "log"}
    precision_powers = {"sigma": -0.5}
    support = POSITIVE
    log_locations = ("mu",)

    def logpdf(self, y: Tensor, mu: Tensor, sigma: Tensor, ndt: Tensor) -> Tensor:
        return pt.switch(y <= ndt, -np.inf, Lognormal().logpdf(_elapsed(y, ndt), mu, sigma))

    def logcdf(self, y: Tensor, mu: Tensor, sigma: Tensor, ndt: Tensor) -> Tensor:
        return pt.switch(y <= ndt, -np.inf, Lognormal().logcdf(_elapsed(y, ndt), mu, sigma))

    def logsf(self, y: Tensor, mu: Tensor, sigma: Tensor, ndt: Tensor) -> Tensor:
        return pt.switch(y <= ndt, 0.0, Lognormal().logsf(_elapsed(y, ndt), mu, sigma))

    def quantile(self, q: Array, mu: Array, sigma: Array, ndt: Array) -> Array:
        return ndt + Lognormal().quantile(q, mu, sigma)

    def mean(self, mu: Array, sigma: Array, ndt: Array) -> Array:
        return ndt + Lognormal().mean(mu, sigma)

    def mean_between(self, low: Array, high: Array, mu: Array, sigma: Array, ndt: Array) -> Array:
        return ndt + Lognormal().mean_between(low - ndt, high - ndt, mu, sigma)

    def defaults(self, sample: Sample) -> list[Default]:
        delay, rest = _delay(sample)
        return [*Lognormal().defaults(rest), delay]


def _lower_end(decision: Any, mu: Tensor, bs: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return the drift and start, with boundaries 0 and 1, for which a decision is the lower."""
    decision = pt.as_tensor(decision)
    return -decision * mu * bs, pt.switch(decision > 0, complement(bias), bias)


def _scaled_time(y: Tensor, bs: Tensor, ndt: Tensor) -> Tensor:
    return over(over(_elapsed(y, ndt), bs), bs)


class Wiener(Distribution):
    """The time that evidence takes to reach 0 or bs, from bias * bs, with drift mu, after ndt.

    The usual methods describe the time, whatever the decision. A decision is 1 for the upper
    boundary and -1 for the lower.
    """

    name = "wiener"
    links = {"mu": "identity", "bs": "log", "ndt": "log", "bias": "logit"}
    support = POSITIVE
    needs_decision = True
    effort = 4.0

    def decided_logpdf(self, y: Tensor, decision: Any, *values: Tensor) -> Tensor:
        mu, bs, ndt, bias = values
        density = passage.log_density(_scaled_time(y, bs, ndt), *_lower_end(decision, mu, bs, bias))
        return pt.switch(y <= ndt, -np.inf, density - 2 * log(bs))

    def _decided_tail(self, side: int, y: Tensor, decision: Any, *values: Tensor) -> Tensor:
        """Return the log probability of a decision by the time y (side -1), or after it (1)."""
        mu, bs, ndt, bias = values
        # No decision comes as soon as this, or as late.
        u = pt.switch(
            y <= ndt, 1e-100, pt.minimum(_scaled_time(pt.minimum(y, 1e200), bs, ndt), 1e100)
        )
        tail = passage.log_after if side > 0 else passage.log_before
        return tail(u, *_lower_end(decision, mu, bs, bias))

    def decided_between(self, low: Tensor, high: Tensor, decision: Any, *values: Tensor) -> Tensor:
        sooner, by_end = (self._decided_tail(-1, y, decision, *values) for y in (low, high))
        after_start, later = (self._decided_tail(1, y, decision, *values) for y in (low, high))
        left = by_end < after_start
        whole, part = pt.switch(left, by_end, after_start), pt.switch(left, sooner, later)
        return pt.switch(high <= values[2], -np.inf, whole + log_one_minus(part - whole))

    def logpdf(self, y: Tensor, mu: Tensor, bs: Tensor, ndt: Tensor, bias: Tensor) -> Tensor:
        u = _scaled_time(y, bs, ndt)
        each = [passage.log_density(u, *_lower_end(x, mu, bs, bias)) for x in (-1.0, 1.0)]
        return pt.switch(y <= ndt, -np.inf, log_add(*each) - 2 * log(bs))

    def _tail(self, side: int, y: Tensor, *values: Tensor) -> Tensor:
        either = log_add(*(self._decided_tail(side, y, x, *values) for x in (-1.0, 1.0)))
        return pt.switch(y <= values[2], 0.0 if side > 0 else -np.inf, either)

    def logcdf(self, *arguments: Tensor) -> Tensor:
        return self._tail(-1, *arguments)

    def logsf(self, *arguments: Tensor) -> Tensor:
        return self._tail(1, *arguments)

    def quantile(self, q: Array, mu: Array, bs: Array, ndt: Array, bias: Array) -> Array:
        return ndt + bs**2 * super().quantile(q, mu * bs, 1.0, 0.0, bias)

    def mean(self, mu: Array, bs: Array, ndt: Array, bias: Array) -> Array:
        return ndt + bs**2 * passage.mean_time(mu * bs, bias)

    def derived(self, mu: Any, bs: Any, ndt: Any, bias: Any) -> dict[str, Array]:
        if mu is None or bs is None or bias is None:
            return {}
        return {"p_upper": np.exp(passage.log_share(-np.multiply(mu, bs), np.subtract(1, bias)))}

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        """Take ``signed=True`` for the distribution of the time and the decision together."""
        given = dict(given)
        return (SignedWiener() if given.pop("signed", False) else self), given

    def defaults(self, sample: Sample) -> list[Default]:
        # Without drift or bias the mean time is bs^2 / 4. The log odds of a decision are mu bs.
        delay, rest = _delay(sample)
        bs = 2 * math.sqrt(rest.mean or 1.0)
        drift = Default(0.0, 1.5 / bs, 4 / bs)
        return [drift, Default(math.log(bs), 0.5, 1.5), delay, Default(0.0, 0.4, 1.0)]


class SignedWiener(Distribution):
    """A `Wiener` time, with a minus sign where the decision is the lower."""

    name = Wiener.name
    links = Wiener.links

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return Wiener().decided_logpdf(pt.abs(y), pt.switch(y > 0, 1.0, -1.0), *values)

    def _tail(self, side: int, y: Tensor, *values: Tensor) -> Tensor:
        """Take all of this side's decision beyond y, and any of the other's that is before y."""
        own = Wiener()._decided_tail(1, side * y, float(side), *values)
        return log_add(own, Wiener()._decided_tail(-1, -side * y, float(-side), *values))

    def logcdf(self, *arguments: Tensor) -> Tensor:
        return self._tail(-1, *arguments)

    def logsf(self, *arguments: Tensor) -> Tensor:
        return self._tail(1, *arguments)

    def guess(self, *values: Array) -> Array:
        return Wiener().mean(*values)

    def mean(self, *values: Array) -> Array:
        return self.mean_between(-np.inf, np.inf, *values)

    def mean_between(self, low: Any, high: Any, *values: Array) -> Array:
        """Average the means of the two decisions, since the density has a mode in each."""
        whole, mean, ndt = numeric.log_between(self, low, high, *values), np.zeros(()), values[2]
        for ends in ((low, np.minimum(high, -ndt)), (np.maximum(low, ndt), high)):
            share = np.exp(numeric.log_between(self, *ends, *values) - whole)
            part = numeric.mean_between(self, *ends, *values)
            mean = mean + np.where(share == 0, 0.0, share * part)
        return mean

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        y = Wiener().random(rng, *values)
        upper = np.exp(numeric.logpdf(self, y, *values) - numeric.logpdf(Wiener(), y, *values))
        return np.where(rng.random(y.shape) < upper, y, -y)
