"""When a Brownian motion with drift first leaves the interval from 0 to 1, at the lower end.

It starts at w, and has drift b and variance 1 in a unit of the time u. The density of leaving at 0
is exp(-b w - b^2 u / 2) g(u, w), where g has two series (Navarro and Fuss, 2009):

    early:  the sum over all k of (w + 2k) exp(-(w + 2k)^2 / 2u) / sqrt(2 pi u^3),
    late:   the sum over k > 0 of pi k sin(k pi w) exp(-k^2 pi^2 u / 2).

Term by term, the first integrates to inverse Gaussian cdfs (Blurton, Kesselmeier and Gondan, 2012)
and the second to exponentials. The upper end is the same with -b and 1 - w.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import LOG_ROOT_2PI, capped_exp
from distreg.families.response import Tensor
from distreg.kernels import Special
from distreg.kernels.functions import log1mexp

# On its side of this time, each series has 13 digits from these few terms beyond its first.
_SWITCH, _IMAGES, _WAVES = 0.3, (-1, 1, -2, 2), (2, 3, 4)
# A log probability this close to that of all passages is too close to give the rest.
_NEARLY_ALL = -0.01
# Balances rounding against truncation in a central difference.
_STEP = 1e-5


def _log_waves(u: Any, w: Any, xp: Any, weight: Callable[[int], Any]) -> Any:
    """Return the log of the late series, with a weight on each term but the first."""
    double_cosine, decay = 2 * xp.cos(math.pi * w), -(math.pi**2) / 2 * u
    # sin(k pi w) / sin(pi w) follows Chebyshev's recurrence.
    before, ratio, rest = 0.0, 1.0, 0.0
    for k in _WAVES:
        before, ratio = ratio, double_cosine * ratio - before
        rest = rest + k * weight(k) * ratio * xp.exp((k * k - 1) * decay)
    return xp.log(math.pi * xp.sin(math.pi * w)) + decay + xp.log1p(rest)


def log_density(u: Tensor, b: Tensor, w: Tensor) -> Tensor:
    """Return the log density of leaving at the lower end, at a time u > 0."""
    is_early = u < _SWITCH
    short, long = pt.switch(is_early, u, _SWITCH), pt.switch(is_early, _SWITCH, u)
    images = sum(((w + 2 * k) * pt.exp(-2 * k * (w + k) / short) for k in _IMAGES), w)
    early = pt.log(images) - w**2 / (2 * short) - 1.5 * pt.log(short) - LOG_ROOT_2PI
    return pt.switch(is_early, early, _log_waves(long, w, pt, lambda k: 1.0)) - b * (w + b * u / 2)


def log_share(b: Array, w: Array) -> Array:
    """Return the log probability of ever leaving at the lower end."""
    pull = -2 * np.abs(b)
    ratio = special.exprel(pull * (1 - w)) / special.exprel(pull)
    return np.log((1 - w) * ratio) - 2 * np.maximum(b, 0) * w


def mean_time(b: Array, w: Array) -> Array:
    """Return the mean time of leaving at either end, by Wald's identity."""
    weak = w * (1 - w) * (1 + b * (1 - 2 * w) / 3)
    return np.where(np.abs(b) < 1e-5, weak, (np.exp(log_share(-b, 1 - w)) - w) / b)


def _log_images(b: Array, w: Array, log_term: Callable[[Array], Array]) -> Array:
    """Return the log of the early series, given the log of its term at a distance."""
    first = log_term(w)
    rest = sum(np.sign(k) * np.exp(log_term(np.abs(w + 2 * k)) - first) for k in _IMAGES)
    return np.where(first == -np.inf, first, first + np.log1p(rest) - b * w)


def _paths(u: Any, b: Array, distance: Array, side: int) -> tuple[Array, Array]:
    """Return the logs of the direct and the reflected part of an inverse Gaussian's tail."""
    speed, root = np.abs(b), np.sqrt(u)
    direct = special.log_ndtr(side * (distance - speed * u) / root) - speed * distance
    return direct, special.log_ndtr(-(distance + speed * u) / root) + speed * distance


def _early_before(u: Array, b: Array, w: Array) -> Array:
    return _log_images(b, w, lambda distance: np.logaddexp(*_paths(u, b, distance, -1)))


def _late_after(u: Any, b: Array, w: Array) -> Array:
    rate = (b**2 + math.pi**2) / 2
    waves = _log_waves(u, w, np, lambda k: 2 * rate / (b**2 + (k * math.pi) ** 2))
    return waves - np.log(rate) - b * (w + b * u / 2)


def _log_less(whole: Array, part: Array) -> Array:
    return whole + log1mexp(np.fmin(part - whole, 0.0))


def _early_after(u: Array, b: Array, w: Array) -> Array:
    """Add the probability from u to the switch, and that beyond. A strong drift needs this."""

    def until_switch(distance: Array) -> Array:
        return _log_less(*(_log_less(*_paths(time, b, distance, 1)) for time in (u, _SWITCH)))

    return np.logaddexp(_log_images(b, w, until_switch), _late_after(_SWITCH, b, w))


def _tail(side: int, u: Array, b: Array, w: Array) -> Array:
    early, whole = u < _SWITCH, log_share(b, w)
    easy = patch(_late_after(u, b, w), early, _early_before, u, b, w)
    result = np.where(early == (side < 0), easy, _log_less(whole, easy))
    return patch(result, early & (easy - whole > _NEARLY_ALL) & (side > 0), _early_after, u, b, w)


def _operation(side: int) -> Special:
    def by_drift(u: Array, b: Array, w: Array) -> Array:
        step = _STEP * np.maximum(np.abs(b), 1)
        return (_tail(side, u, b + step, w) - _tail(side, u, b - step, w)) / (2 * step)

    def by_start(u: Array, b: Array, w: Array) -> Array:
        step = _STEP * np.minimum(w, 1 - w)
        return (_tail(side, u, b, w + step) - _tail(side, u, b, w - step)) / (2 * step)

    def partials(out: Tensor, u: Tensor, b: Tensor, w: Tensor) -> list[Tensor]:
        hazard = capped_exp(log_density(u, b, w) - out)
        return [-side * hazard, Special(by_drift)(u, b, w), Special(by_start)(u, b, w)]

    return Special(lambda *inputs: _tail(side, *inputs), partials)


# The log probabilities of leaving at the lower end by the time u > 0, and after it: of (u, b, w).
log_before, log_after = _operation(-1), _operation(1)
