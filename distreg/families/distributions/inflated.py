"""Wrappers that put probability of its own on an end of a distribution's support."""

# Distribution documents the methods.
# ruff: noqa: D102

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import complement, log, log_add, log_one_minus
from distreg.families.response import Tensor


class _Wrapper(Distribution):
    """A `base` distribution with further parameters, which are probabilities."""

    def __init__(self, name: str, base: Distribution, *extra: str) -> None:
        self.name, self.base = name, base
        self.links = {**base.links, **dict.fromkeys(extra, "logit")}
        self.support, self.needs_trials = base.support, base.needs_trials
        self.log_locations, self.precision_powers = base.log_locations, dict(base.precision_powers)
        self.effort = base.effort

    def _split(self, values: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the base's arguments, and the further parameters."""
        start, end = len(self.base.links), len(self.links)
        return values[:start] + values[end:], values[start:end]

    def guess(self, *values: Array) -> Array:
        return self.base.guess(*self._split(values)[0])


class ZeroInflated(_Wrapper):
    """Values that are a structural zero with probability zi, and otherwise follow the base."""

    def __init__(self, base: Distribution) -> None:
        super().__init__(f"zero_inflated_{base.name}", base, "zi")
        self.atoms = base.atoms

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        inner, (zi,) = self._split(values)
        sampled = log(complement(zi)) + self.base.logpdf(y, *inner)
        return pt.switch(y > 0, sampled, log_add(log(zi), sampled))

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        inner, (zi,) = self._split(values)
        return log_add(log(zi), log(complement(zi)) + self.base.logcdf(y, *inner))

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        inner, (zi,) = self._split(values)
        return log(complement(zi)) + self.base.logsf(y, *inner)

    def mean(self, *values: Array) -> Array:
        inner, (zi,) = self._split(values)
        return (1 - zi) * self.base.mean(*inner)

    def mean_between(self, low: Array, high: Array, *values: Array) -> Array:
        inner, (zi,) = self._split(values)
        sampled = np.log1p(-zi) + numeric.log_between(self.base, low, high, *inner)
        share = np.exp(sampled - numeric.log_between(self, low, high, *values))
        return share * self.base.mean_between(low, high, *inner)

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        inner, (zi,) = self._split(values)
        return np.where(rng.random(zi.shape) < zi, 0.0, self.base.random(rng, *inner))

    def defaults(self, sample: Sample) -> list[Default]:
        # Start by calling half of the zeros structural.
        structural = (sample.y == 0) / 2
        inner = self.base.defaults(replace(sample, weights=sample.weights * (1 - structural)))
        return [*inner, Default(float(special.logit(sample.share(structural))), 0.4, 1.5)]


class Hurdle(_Wrapper):
    """A response that is at one of the `ends` with a given probability, and else never there.

    With both ends, 0 and 1, a second parameter is the probability that an end is the 1.
    """

    def __init__(
        self, name: str, base: Distribution, *extra: str, ends: tuple[float, ...] = (0.0,)
    ) -> None:
        super().__init__(name, base, *extra)
        self.ends = ends
        self.support = replace(base.support, closed=(0 in ends, 1 in ends))
        self.atoms = () if base.support.discrete else ends

    def _masses(self, values: tuple[Tensor, ...]) -> tuple[dict[float, Tensor], Tensor]:
        """Return each end's log probability, and the log of the rest."""
        at_end, *which = self._split(values)[1]
        shares = [log(complement(which[0])), log(which[0])] if which else [0.0]
        masses = {end: log(at_end) + share for end, share in zip(self.ends, shares, strict=True)}
        return masses, log(complement(at_end))

    def _parts(self, y: Tensor, values: tuple[Tensor, ...]) -> tuple[Any, ...]:
        """Return the base's arguments, followed by `_masses`."""
        # Rows at an end do not use the base, and get a value that keeps its gradient finite.
        inside = (
            pt.maximum(y, 1.0)
            if self.support.discrete
            else pt.switch((y > 0) & (y < self.support.upper), y, 0.5)
        )
        return (inside, *self._split(values)[0]), *self._masses(values)

    def _log_positive(self, inner: tuple[Tensor, ...]) -> Tensor:
        """Return the log probability that the base is not zero."""
        if not self.support.discrete:
            return 0.0
        return log_one_minus(self.base.logpdf(pt.constant(np.float64(0)), *inner))

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        arguments, masses, rest = self._parts(y, values)
        result = rest + self.base.logpdf(*arguments) - self._log_positive(arguments[1:])
        for end, mass in masses.items():
            result = pt.switch(pt.eq(y, end), mass, result)
        return result

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        arguments, masses, rest = self._parts(y, values)
        below = self.base.logcdf(*arguments)
        if self.support.discrete:
            # Take the zero off whichever tail is the smaller, to keep the precision.
            positive = self._log_positive(arguments[1:])
            from_below = below + log_one_minus(log_one_minus(positive) - below) - positive
            from_above = log_one_minus(self.base.logsf(*arguments) - positive)
            below = pt.switch(below < -1, from_below, from_above)
        if 0 not in masses:
            return rest + below
        return pt.switch(y > 0, log_add(masses[0], rest + below), masses[0])

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        arguments, masses, rest = self._parts(y, values)
        above = self.base.logsf(*arguments) - self._log_positive(arguments[1:])
        above = rest + pt.switch(y > 0, above, 0.0)
        if 1 not in masses:
            return above
        return pt.switch(y < np.nextafter(1, 0), log_add(masses[1], above), masses[1])

    def _shares(self, values: tuple[Array, ...]) -> tuple[Any, ...]:
        """Return the base's arguments, and the probabilities of a 0, of neither end, and of a 1."""
        inner, (at_end, *which) = self._split(values)
        one = which[0] if which else self.ends[0]
        return inner, at_end * (1 - one), 1 - at_end, at_end * one

    def quantile(self, q: Array, *values: Array) -> Array:
        if self.support.discrete:
            return super().quantile(q, *values)
        inner, zero, rest, one = self._shares(values)
        y = self.base.quantile(np.clip((q - zero) / rest, 0, 1), *inner)
        # Rounding must not carry quantile(cdf(0)) off zero.
        return np.where(q <= zero * (1 + 1e-13), 0.0, np.where(q > 1 - one, 1.0, y))

    def mean(self, *values: Array) -> Array:
        inner, _, rest, one = self._shares(values)
        zero = numeric.logpdf(self.base, 0.0, *inner) if self.support.discrete else -np.inf
        return one - rest * self.base.mean(*inner) / np.expm1(zero)

    def mean_between(self, low: Array, high: Array, *values: Array) -> Array:
        inner, _, rest, one = self._shares(values)
        start, total = np.maximum(low, 0.0), numeric.log_between(self, low, high, *values)
        inside = numeric.log_between(self.base, start, high, *inner)
        share = rest * np.exp(inside - numeric.log_tail(self.base, 1, 0.0, *inner) - total)
        mean = np.where(share == 0, 0.0, share * self.base.mean_between(start, high, *inner))
        return mean + np.where(high >= 1, np.exp(np.log(one) - total), 0.0)

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        def positive(*inner: Array) -> Array:
            q = numeric.uniform(rng, inner[0].shape)
            return numeric.quantile_between(self.base, q, 0.0, np.inf, *inner)

        inner, zero, _, one = self._shares(values)
        u, y = rng.random(zero.shape), self.base.random(rng, *inner)
        y = patch(y, (y == 0) & (u >= zero), positive, *inner)
        return np.where(u < zero, 0.0, np.where(u >= 1 - one, 1.0, y))

    def defaults(self, sample: Sample) -> list[Default]:
        at_end = np.isin(sample.y, self.ends)
        shares = [sample.share(at_end), sample.share(sample.y == 1, at_end)][: len(self.ends)]
        inner = self.base.defaults(sample.take(~at_end))
        return [*inner, *(Default(float(special.logit(share))) for share in shares)]
