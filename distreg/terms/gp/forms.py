"""Choose the form of a Gaussian process, and its size, from the scales that a pilot fit finds.

The waves leave out the kernel's spectrum above their highest frequency. That is harmless if its
variance is small beside the posterior variance of the process. With an information I spread over
the data's volume V, a wave of spectral density S keeps 1 / (1 + S I / V) of its prior variance,
which gives that posterior variance without a fit.
"""

# Term documents the methods.
# ruff: noqa: D102

from dataclasses import dataclass

import numpy as np

from distreg.arrays import Array
from distreg.data.points import Points
from distreg.formula import limits
from distreg.terms.contract import Pilot, Term
from distreg.terms.gp.neighbours import maximin, most_exact, neighbour_count
from distreg.terms.gp.places import SAME_PLACE, PlacesForm
from distreg.terms.gp.process import Process, ProcessTerm, places_of, read_rows
from distreg.terms.gp.waves import Waves, WavesForm
from distreg.terms.rows import stack_of
from distreg.terms.slots import Slot

# The most places that get a coefficient each: in the pilot, which is then right at any length
# scale, and in a fit that no waves can serve.
MOST_PILOT_PLACES, MOST_PLACES = 1500, 20_000
# The waves of a pilot that has more places, by the number of variables.
_PILOT_WAVES = {1: 120, 2: 300, 3: 500}
# The share of the posterior variance that the waves may leave out: 1% of its sd. They are made to
# suit the first, are kept up to the second, and deserve a warning beyond the third.
_AIM, _ENOUGH, _TOO_MUCH = 0.02, 0.05, 0.3
# The share of the pilot's draws, at each end, that need not be suited.
_TAIL = 0.05
# The correlation between the data's edge and a wall, at the median length scale; and between the
# edge and its mirror image in the wall, at a long one.
_AT_WALL, _AT_MIRROR = 0.03, 0.01
# A process is all but a polynomial once its length scale is a few ranges, and needs no wider box.
_WIDEST_MARGIN = 6.0
# A box is kept while its margins are this share of those wanted.
_ENOUGH_MARGIN = 0.7
# The share of those margins that a box has where waves are scarce.
_TIGHT_MARGIN = 0.5
# Waves that can never be enough are kept unless they leave out this many times what others would.
_WORSE = 2
# Waves cost as much as n places in d variables if there are this many times the cube root of n d².
_WAVES_FOR_PLACES = 40
# Neighbours are chosen again if the ratios of the length scales are off by this factor.
_STRETCHED = 1.5
# Rows that repeat exactly have an unbounded likelihood, where a process through every one leaves no
# noise. That shows in its variance over the noise's. It is then held to a wave for so many places.
_NO_NOISE, _PLACES_PER_WAVE = 1e5, 3
# The frequencies, in length scales, at which a spectrum is summed.
_FREQUENCIES = np.append(0, np.geomspace(0.1, 1e5, 280))


def _in_places(
    process: Process, points: Points, start: Array, metric: Array, smooth: bool
) -> "AdaptingPlaces":
    x = points.tally().gathered().x
    metric = metric * np.linalg.norm(np.ptp(x, axis=0) / metric)
    order, neighbours = maximin((x - x[0]) / metric, SAME_PLACE, smooth)
    return AdaptingPlaces(process, start, x[order], metric, neighbours)


def _lowest_waves(box: Array, lengths: Array, cutoff: float, most: int) -> tuple[Waves, bool]:
    """Return the waves up to a frequency in some length scales, and whether `most` are enough."""
    steps = np.pi * lengths / (box[:, 1] - box[:, 0])
    counts, squared, whole = np.zeros((1, 0), np.int64), np.zeros(1), True
    for step in steps:
        each = 1 + np.arange(int(np.clip(cutoff / step + 1, 2, most + 1)))
        # Each wave stands for the frequencies from half a step below its own.
        every = (squared[:, None] + (step * (each - 0.5)) ** 2).ravel()
        kept = np.argsort(every.round(9), kind="stable")[: max(np.sum(every <= cutoff**2), 2)]
        kept, whole = kept[:most], whole and len(kept) <= most
        counts = np.column_stack([counts[kept // len(each)], each[kept % len(each)]])
        squared = every[kept]
    return Waves(box, counts), whole


def _box(process: Process, margins: Array) -> Array:
    """Put walls at least so far from the data, on a grid that shows no value of a row."""
    grid = 2.0 ** np.floor(np.log2(margins / 4))[:, None]
    walls = (process.limits + np.outer(margins, [-1, 1])) / grid
    return np.column_stack([np.floor(walls[:, 0]), np.ceil(walls[:, 1])]) * grid


def first_form(process: Process, points: Points, most_rows: int) -> ProcessTerm:
    """Return the form for the first pilot fit. Its search starts from a short length scale.

    From there the marginal rises towards a longer one that suits the data, whereas from a long one
    it would be flat towards a short one.
    """
    d = len(process.unit)
    if process.count <= MOST_PILOT_PLACES:
        start = process.spans * min(2 * process.count ** (-1 / d), 0.2)
        # A pilot can do with the few neighbours of a rough kernel.
        return _in_places(process, points, start, process.unit * start, smooth=False)
    cap = limits.BASIS if process.count > MOST_PLACES else None
    return _first_waves(process, min(_PILOT_WAVES[d], _most_waves(most_rows)), cap)


def _first_waves(process: Process, count: int, cap: int | None = None) -> "AdaptingWaves":
    ranges = np.ptp(process.limits, axis=1)
    waves, _ = _lowest_waves(_box(process, ranges / 4), ranges, np.inf, count)
    return AdaptingWaves(process, process.spans * 2 * count ** (-1 / len(ranges)), waves, cap)


def _most_waves(most_rows: int) -> int:
    return int(np.clip(limits.CELLS // (2 * most_rows), 2, limits.BASIS))


class _Needs:
    """What a process needs of its waves, under a pilot's scales and its total `information`."""

    def __init__(self, process: Process, scales: Array, information: float) -> None:
        self._process, self._variances = process, scales[:, 0] ** 2
        self._lengths, kernel = process.lengths(scales), process.kernel
        self.short, median, long = np.quantile(self._lengths, [_TAIL, 0.5, 1 - _TAIL], axis=0)
        self.typical, ranges = np.median(scales[:, 1:], axis=0), np.ptp(process.limits, axis=1)
        margins = np.maximum(
            median * kernel.distance(_AT_WALL), long * kernel.distance(_AT_MIRROR) / 2
        )
        self.margins, d = np.minimum(margins, _WIDEST_MARGIN * ranges), len(ranges)

        shares = -np.diff(kernel.share_above(_FREQUENCIES, d), append=0)
        volumes = np.prod(self._lengths / (ranges + self._lengths), axis=1)
        signal = np.outer(
            information * self._variances * volumes, np.exp(kernel.log_spectrum(_FREQUENCIES**2, d))
        )
        # No fit is surer than one of a constant alone.
        self._posterior = self._variances * (shares / (1 + signal)).sum(axis=1) + 1 / information

    def left_out(self, cutoff: float) -> float:
        """Return the share of the posterior variance above a frequency in the `short` lengths."""
        own = cutoff * (self._lengths / self.short).min(axis=1)
        lacking = self._variances * self._process.kernel.share_above(own, len(self.short))
        return float(np.quantile(lacking / self._posterior, 1 - _TAIL))

    def left_out_by(self, waves: Waves) -> float:
        """Return that share for some waves, from the lowest frequency that they lack."""
        have = {*map(tuple, waves.counts.tolist())}
        steps = np.eye(len(self.short), dtype=int)
        next_ones = [
            x
            for x in (waves.counts[:, None] + steps).reshape(-1, len(steps)).tolist()
            if tuple(x) not in have
        ]
        frequencies = np.pi * (np.array(next_ones) - 0.5) * self.short / waves.widths
        return self.left_out(np.linalg.norm(frequencies, axis=1).min())

    def margins_of(self, waves: Waves) -> Array:
        """Return how far the walls of some waves are from the data."""
        return np.abs(waves.box - self._process.limits).min(axis=1)

    def has_room(self, waves: Waves, margins: Array) -> bool:
        """Say whether the walls are nearly as far from the data as these."""
        return bool((self.margins_of(waves) > _ENOUGH_MARGIN * margins).all())

    def waves(self, most: int, margin_share: float = 1.0) -> tuple[Waves, bool]:
        """Return the waves that suit, and whether `most` are enough."""
        enough = (x for x in _FREQUENCIES[_FREQUENCIES > 2] if self.left_out(x) < _AIM)
        box = _box(self._process, margin_share * self.margins)
        return _lowest_waves(box, self.short, next(enough, np.inf), most)


def _suited(process: Process, needs: _Needs, slot: Slot, cap: int | None) -> WavesForm | None:
    """Return the waves that suit, unless a coefficient for each place is the better form."""
    most = _most_waves(max(slot.rows.gather(lambda rows: rows.n)))
    if cap is not None:
        waves, whole = needs.waves(min(most, cap))
        # Walls that are too near distort the edges a little. Missing waves distort all.
        waves = waves if whole else needs.waves(min(most, cap), _TIGHT_MARGIN)[0]
        return AdaptingWaves(process, needs.typical, waves, cap)
    d = len(process.unit)
    equal_cost = _WAVES_FOR_PLACES * np.cbrt(process.count * d**2)
    waves, whole = needs.waves(min(most, int(equal_cost)))
    # In several variables, neighbours serve a smooth kernel worse than waves do in a tight box.
    if process.kernel.smooth and d > 1 and process.count > most_exact(True, d):
        for margin_share in (1.0, _TIGHT_MARGIN):
            waves, whole = (waves, whole) if whole else needs.waves(most, margin_share)
    return AdaptingWaves(process, needs.typical, waves, None) if whole else None


def _at_places(process: Process, needs: _Needs, slot: Slot) -> ProcessTerm:
    lengths = process.unit * needs.typical
    places = places_of(slot)
    if stack := stack_of(slot.rows):
        x, by = read_rows(process.arguments, process.multiplier, process.level, stack.example)
        places = Points.of(x[by != 0])
    return _in_places(process, places, needs.typical, lengths, process.kernel.smooth)


@dataclass(frozen=True, eq=False)
class AdaptingPlaces(PlacesForm):
    """`PlacesForm`, which gives way to waves if those are cheaper."""

    def adapted(self, pilot: Pilot, slot: Slot) -> Term:
        needs = _Needs(self.process, pilot.scales, _positive(pilot.information.sum(), pilot))
        signal = np.median(pilot.scales[:, 0]) ** 2 * np.median(pilot.information)
        if signal > _NO_NOISE and places_of(slot).total > self.process.count:
            cap = int(np.clip(self.process.count // _PLACES_PER_WAVE, 2, limits.BASIS))
            return _first_waves(self.process, cap, cap)
        if waves := _suited(self.process, needs, slot, None):
            return waves
        wanted = neighbour_count(self.process.kernel.smooth, len(self.metric))
        enough = self.neighbours is None or self.neighbours.shape[1] == wanted
        stretch = np.ptp(np.log(self.process.unit * needs.typical / self.metric))
        return (
            self
            if enough and stretch < np.log(_STRETCHED)
            else _at_places(self.process, needs, slot)
        )


@dataclass(frozen=True, eq=False)
class AdaptingWaves(WavesForm):
    """`WavesForm`, which grows, shrinks or gives way to places. With a `cap` it must stay waves."""

    cap: int | None

    def _needs(self, pilot: Pilot) -> _Needs:
        return _Needs(self.process, pilot.scales, _positive(pilot.information.mean(), pilot))

    def adapted(self, pilot: Pilot, slot: Slot) -> Term:
        needs, size = self._needs(pilot), len(self.labels)
        other = _suited(self.process, needs, slot, self.cap)
        if other is None:
            enough = (
                needs.has_room(self.waves, needs.margins)
                and needs.left_out_by(self.waves) < _ENOUGH
            )
            return self if enough else _at_places(self.process, needs, slot)
        # It need be no better than the best that can be had.
        margins = np.minimum(needs.margins, needs.margins_of(other.waves))
        lacking = needs.left_out_by(self.waves) > max(
            _ENOUGH, _WORSE * needs.left_out_by(other.waves)
        )
        wasteful = len(other.labels) < size / 2
        return other if lacking or wasteful or not needs.has_room(self.waves, margins) else self

    def shortfall(self, pilot: Pilot, slot: Slot) -> str:
        if self._needs(pilot).left_out_by(self.waves) < _TOO_MUCH:
            return ""
        cause = (
            f"With at most {MOST_PLACES:,} distinct places it would have no such limit: round its "
            "variables, or take a smoother kernel."
            if self.process.count > MOST_PLACES
            else "More would pass through every row, since rows that repeat exactly, or have "
            "weights, suggest that there is no noise. Check that they are separate observations."
        )
        return (
            f"{self.name} in {slot.parameter} has finer detail than its {len(self.labels):,} basis "
            f"functions can follow, so it may be too smooth. {cause}"
        )


def _positive(information: float, pilot: Pilot) -> float:
    """Keep an information from being zero, as it is where the rows say nothing."""
    return max(information, 1 / np.median(pilot.scales[:, 0]) ** 2 / 100)
