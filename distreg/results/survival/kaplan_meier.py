"""Estimates of a survival curve that assume no model."""

from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.families import Response

# Turnbull's iteration stops when a thousand more steps would move the curve too little to see.
_MOST_STEPS, _SETTLED = 2000, 1e-6


class Steps(NamedTuple):
    """A curve that is 1 at first, and falls to each of `levels` at each of `times`."""

    times: Array
    levels: Array

    def at(self, t: Any) -> Array:
        """Return the estimate of P(T > t)."""
        return np.append(1.0, self.levels)[self.times.searchsorted(t, side="right")]


def _product_limit(events: Array, at_risk: Array) -> Array:
    return np.cumprod(1 - events / np.maximum(at_risk, np.maximum(events, np.finfo(float).tiny)))


def kaplan_meier(y: Array, ended: Mask, entry: Array, weights: Array) -> Steps:
    """Return the product-limit estimate (Kaplan and Meier 1958), allowing for late entry."""
    times, places = np.unique(y[ended], return_inverse=True)
    # A bound of truncation is inclusive, so an event at entry was at risk.
    entry = np.where(ended & (entry >= y), np.nextafter(y, -np.inf), np.minimum(entry, y))
    entering, leaving = (
        np.bincount(times.searchsorted(x, side="right"), weights, len(times) + 1)
        for x in (entry, y)
    )
    events = np.bincount(places, weights[ended], len(times))
    return Steps(times, _product_limit(events, (entering - leaving).cumsum()[:-1]))


def _turnbull(least: Array, most: Array, entry: Array, weights: Array) -> Steps:
    """Return the self-consistent estimate for events known to a range (Turnbull 1976).

    Each step spreads every event over its range by the present curve, and then takes the product
    limit of the result. Masses stand at the upper ends of the ranges.
    """
    ended = np.isfinite(most)
    times = np.unique(most[ended])
    before = np.where(least < most, least, np.nextafter(least, -np.inf))
    entry, size = np.minimum(entry, before), len(times) + 1
    first, last = (times.searchsorted(x[ended], side="right") for x in (before, most))
    entering = np.bincount(times.searchsorted(entry, side="right"), weights, size)
    lost = np.bincount(times.searchsorted(least[~ended], side="right"), weights[~ended], size)
    present, curve = (entering - lost).cumsum()[:-1], np.linspace(1, 0, size + 1)[:-1]
    for _ in range(_MOST_STEPS):
        density = weights[ended] / np.maximum(curve[first] - curve[last], 1e-12)
        covering = (np.bincount(first, density, size) - np.bincount(last, density, size)).cumsum()
        events = -np.diff(curve) * covering[:-1]
        at_risk = present - (events.cumsum() - events)
        old, curve = curve, np.append(1.0, _product_limit(events, at_risk))
        if np.abs(curve - old).max() < _SETTLED:
            break
    return Steps(times, curve[1:])


def is_right_censored(response: Response) -> bool:
    """Say whether every row is an exact time, or only known to exceed one."""
    least, most = response.extent()
    return bool(((least == most) | (most == np.inf)).all())


def observed_curve(response: Response) -> Steps:
    """Return the Kaplan-Meier curve of some rows or, if some are ranges, Turnbull's."""
    (least, most), entry = response.extent(), response.bounds()[0]
    weights = np.ones(len(least)) if response.weights is None else response.weights
    if is_right_censored(response):
        return kaplan_meier(least, np.isfinite(most), entry, weights)
    return _turnbull(least, most, entry, weights)
