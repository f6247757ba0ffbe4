"""Proportional hazards over a spline baseline.

    hazard(t) = mu * rate * u'(t) * sum_k w_k B_k(u(t)),        log w = Z theta.

Here ``rate * u'(t)`` is a Weibull hazard that is fitted roughly to all rows, and then held. The
cubic B-splines B_k bend it, and mu is a row's hazard against that of a typical row. A spline in t
itself could not follow times that span many magnitudes.

The columns of Z are *waves* over k: a straight line, and then the eigenvectors of a P-spline's
penalty on second differences (Eilers and Marx 1996), smoothest first. Each averages zero, which
leaves the level to mu.

Each theta_j is a parameter of the family, ``baseline[j]``, with a linear predictor like any other.
The density is therefore elementwise, and the engines need to know nothing of it. Where theta
depends on a column, the hazard has another shape at each of its values: that gives strata, and
effects that vary with time (Jackson 2023). `distreg.terms.baseline` has the penalty.
"""

# Distribution documents the methods.
# ruff: noqa: D102

import functools
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.likelihood import Scored
from distreg.families.numerics import numeric
from distreg.families.numerics.clock import Clock
from distreg.families.numerics.hazards import MORE_THAN_KNOTS, HazardSpline, spans, weighted_sums
from distreg.families.numerics.stable import log
from distreg.families.response import NON_NEGATIVE, OBSERVED, RIGHT, Response, Tensor
from distreg.kernels import Special

BASELINE = "baseline"
# The time of a fit grows as the square of the number of B-splines.
FEWEST_SPLINES, MOST_SPLINES = 3, 30


@functools.cache
def waves(size: int) -> tuple[Array, Array]:
    """Return Z for so many B-splines, and the prior sd of each wave but the first.

    Each wave has an sd of 1 over k, and so has their sum at these sds.
    """
    differences = np.diff(np.eye(size), 2, axis=0)
    penalties, bends = (x[..., 2:] for x in np.linalg.eigh(differences.T @ differences))
    # The eigenvalues are distinct, so fixing the signs makes Z the same on every machine.
    z = np.column_stack([np.arange(1.0, size + 1), bends * np.sign(bends[0]) * np.sqrt(size)])
    z[:, 0] = z[:, 0] / z[:, 0].std()
    # Each weight counts by the intervals that it spans, and so by its share of the events.
    centres = np.average(z, axis=0, weights=spans(size))
    return z - centres, np.sqrt(1 / penalties / (1 / penalties).sum())


def _stacked(arrays: Sequence[Any]) -> Array:
    if len({np.shape(x) for x in arrays}) > 1:
        arrays = np.broadcast_arrays(*arrays)
    return np.array(arrays)


def _weights(z: Array, theta: Sequence[Any]) -> Array:
    """Return w, once for all rows if they share it."""
    stack = _stacked(theta)
    if stack.ndim > 1 and stack.shape[-1] > 1 and (stack == stack[..., :1]).all():
        stack = stack[..., :1]
    return np.exp(z @ stack.reshape(len(stack), -1)).reshape(len(z), *stack.shape[1:])


def _sums(z: Array, mixes: Array, *arguments: Any) -> Array:
    size = mixes.shape[1]
    basis, theta = arguments[:size], arguments[size:]
    sums = weighted_sums(mixes, _weights(z, theta), _stacked(basis))
    shape = np.broadcast_shapes(*{np.shape(x) for x in arguments})
    return sums if sums.shape[1:] == shape else np.broadcast_to(sums, (len(sums), *shape))


@functools.cache
def _weighted_sum(rows: tuple[tuple[float, ...], ...]) -> Special:
    """Make the operation sum_k w_k x_k, of each x_k and then each theta_j, for these rows of Z."""
    z, size = np.array(rows), len(rows)
    slopes = Special(functools.partial(_sums, z, z.T), outputs=size - 1)
    ones = np.ones((1, size))
    return Special(
        lambda *arguments: _sums(z, ones, *arguments)[0],
        lambda _, *arguments: [*[None] * size, *slopes(*arguments)],
    )


_spline = functools.cache(HazardSpline)


class _FollowUp(Scored):
    """A `RowKernel` for the usual rows: an event or right censoring, after any late entry.

    With d = 1 for an event, a row's log likelihood is

        d log(mu w'B) - mu w'A,

    where A is I(exit) - I(entry), and both have the rate in them. That takes all rows and all
    theta at once, and so is several times faster than the sum of `Cox.logpdf` and `Cox.logsf`.
    """

    def __init__(self, d: "Cox", response: Response) -> None:
        spline, entry = d.spline, np.maximum(response.bounds()[0], 0.0)
        self._z, leaving = d.z, np.maximum(response.y, entry)
        self._events, self._basis = 1.0 * response.observed(), d.rate * spline.basis(leaving)
        self._exposure = d.rate * spline.integrals(leaving)
        if entry.any():
            self._exposure -= d.rate * spline.integrals(entry)

    def log_density(self, eta: Sequence[Array]) -> Array:
        return self.gradient(eta, ())[0]

    @np.errstate(all="ignore")
    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        mu, w = np.exp(eta[0]), _weights(self._z, eta[1:])
        ones = np.ones((1, len(w)))
        baseline = weighted_sums(ones, w, self._basis)[0]
        expected = mu * weighted_sums(ones, w, self._exposure)[0]
        value = self._events * (eta[0] + np.log(baseline)) - expected
        scores = {0: self._events - expected}
        if theta := [k for k in wrt if k]:
            mixes = self._z.T[np.subtract(theta, 1)]
            rises = weighted_sums(mixes, w, self._basis) * (self._events / baseline)
            scores.update(
                zip(theta, rises - weighted_sums(mixes, w, self._exposure) * mu, strict=True)
            )
        return value, [scores[k] for k in wrt]


class Cox(Distribution):
    """Times whose hazard is mu times a smooth baseline, which is estimated.

    Attributes
    ----------
    strata : str or None
        The column whose levels each have a baseline of their own.
    k : int or None
        The number of B-splines; by default it grows with the number of events.
    knots : tuple of float
        Learnt from the rows, as `rate`, `clock` and `z` are. Until then they are spread from 0
        to 1, and the hazard at theta = 0 is mu.
    """

    name = "cox"
    support = NON_NEGATIVE

    def __init__(
        self,
        strata: str | None = None,
        k: int | None = None,
        _learnt: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(strata, str | None):
            raise OptionError(
                f"strata= takes the name of one column, not {strata!r}. For several, make a "
                "column of their combinations."
            )
        if k is not None and not (isinstance(k, Integral) and FEWEST_SPLINES <= k <= MOST_SPLINES):
            raise OptionError(
                f"k must be a whole number from {FEWEST_SPLINES} to {MOST_SPLINES}, not {k!r}."
            )
        self.strata, self.k, self.learnt = strata, k and int(k), _learnt and dict(_learnt)
        even = np.linspace(0, 1, (k or FEWEST_SPLINES + 1) - MORE_THAN_KNOTS)
        found = _learnt or {"knots": even, "power": 1.0, "shift": 1.0, "rate": 2.0}
        self.knots, self.rate = tuple(map(float, found["knots"])), float(found["rate"])
        self.clock = Clock(float(found["power"]), float(found["shift"]), self.knots[-1])
        self.follow_up = self.knots[0], self.knots[-1]
        names = tuple(f"{BASELINE}[{j}]" for j in range(1, len(self.knots) + MORE_THAN_KNOTS))
        self.links = {"mu": "log", **dict.fromkeys(names, "identity")}
        self.aliases = {BASELINE: names}

    def options(self) -> dict[str, Any]:
        return {"strata": self.strata, "k": self.k, "_learnt": self.learnt}

    @property
    def spline(self) -> HazardSpline:
        """The basis of the baseline."""
        return _spline(self.knots, self.clock)

    @property
    def z(self) -> Array:
        """The waves. A fit keeps its own, since its draws of theta mean nothing without them."""
        kept = (self.learnt or {}).get("waves")
        return waves(len(self.links))[0] if kept is None else np.array(kept)

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        return self, dict.fromkeys(self.aliases[BASELINE], 0.0) | given

    def _baseline(self, functions: Any, y: Tensor, theta: Sequence[Tensor]) -> Tensor:
        """Weigh some basis functions. Those depend on y alone, so a fit evaluates them once."""
        weigh = _weighted_sum(tuple(map(tuple, self.z.tolist())))
        return self.rate * weigh(*Special(functions, outputs=len(theta) + 1)(y), *theta)

    def logpdf(self, y: Tensor, mu: Tensor, *theta: Tensor) -> Tensor:
        baseline = self._baseline(self.spline.basis, y, theta)
        return log(mu) + pt.log(baseline) + self.logsf(y, mu, *theta)

    def logsf(self, y: Tensor, mu: Tensor, *theta: Tensor) -> Tensor:
        return -mu * self._baseline(self.spline.integrals, y, theta)

    def shortcut(self, links: tuple[str, ...], response: Response) -> Any:
        usual = response.censoring is None or np.isin(response.censoring, (OBSERVED, RIGHT)).all()
        if usual and response.upper_bound is None and links == tuple(self.links.values()):
            return _FollowUp(self, response)
        return None

    def quantile(self, q: Array, mu: Array, *theta: Array) -> Array:
        target = -np.log1p(-q) / (mu * self.rate) + np.zeros(np.broadcast(*theta).shape)
        return self.spline.invert(target, _weights(self.z, theta))

    def guess(self, *values: Array) -> Array:
        return self.quantile(np.array(0.5), *values)

    def mean(self, *values: Array) -> Array:
        return self.mean_between(np.zeros(()), np.array(np.inf), *values)

    def mean_between(self, low: Array, high: Array, mu: Array, *theta: Array) -> Array:
        if np.isfinite(high).any():
            return numeric.mean_between(self, low, high, mu, *theta)
        ratio = mu * self.rate + np.zeros(np.broadcast(low, high, *theta).shape)
        return self.spline.mean_beyond(np.maximum(low, 0.0), ratio, _weights(self.z, theta))

    def defaults(self, sample: Sample) -> list[Default]:
        return [Default()] * len(self.links)
