"""What a Cox model adds to a design: the terms of its baseline hazard, and that spline's knots."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from distreg.arrays import Array
from distreg.covariates.learner import Learner
from distreg.data.points import Points
from distreg.data.table import Table
from distreg.design.response import ResponseTerm
from distreg.errors import DataError, OptionError
from distreg.families import Family
from distreg.families.distributions.cox import BASELINE, Cox, waves
from distreg.families.numerics.clock import Clock
from distreg.families.numerics.hazards import MORE_THAN_KNOTS
from distreg.formula import Formula, LinearSpec, Node, PredictorSpec
from distreg.formula.specs import columns_of
from distreg.terms import TermSpec
from distreg.terms.baseline.term import AveragesSpec, BaselineSpec

# By default there are 2 events^(1/4) B-splines, within this range: 8 for 300 events.
_DEFAULT_SPLINES = 5, 10
# Knots are evenly spaced on a blend of the events' ranks and, with this share, the log of time.
# Ranks alone would leave all of a long tail to one cubic.
_SHARE_OF_LOG_TIME = 0.4
# The spline starts at 0 if the first entry is within this share of the first event.
_EARLY_ENTRY = 0.5
# The powers of time to choose among. Their log has a standard normal prior, for want of events.
_POWERS = 2 ** (np.arange(-14, 19) / 4)
_RANKS = np.linspace(0, 1, 101)


def with_baseline(spec: Formula[TermSpec], family: Family) -> Formula[TermSpec]:
    """Return the formula with the terms of the family's baseline hazard, if it has one."""
    d = family.distribution
    if any(isinstance(part, Cox) for part in getattr(d, "parts", ())):
        raise OptionError("The cox family cannot be a component. Use 'weibull' or 'lognormal'.")
    if not isinstance(d, Cox):
        return spec
    first, *parts = spec.parts
    name = Node("column", BASELINE, text=BASELINE)
    typed = PredictorSpec[TermSpec](name, name, "1", LinearSpec(True, ()))
    for part in parts:
        if part.parameter and part.parameter.value.startswith(f"{BASELINE}["):
            raise part.parameter.error(f"The baseline has one formula: write {BASELINE} ~ ...")
    if own := [part for part in parts if part.parameter and part.parameter.value == BASELINE]:
        parts.remove(typed := own[0])
    if typed.expression or typed.terms or typed.offsets or not typed.linear.intercept:
        raise typed.source.error(
            "The baseline takes only numbers, factors and their interactions, as in "
            f"{BASELINE} ~ treatment + age."
        )
    strata = None if d.strata is None else Node("column", d.strata, text=d.strata)
    if first.expression and strata:
        raise first.source.error(
            "Each stratum needs a level of its own, which nl() does not have. Give one of its "
            f"quantities the term {d.strata}, and replace strata= by {BASELINE} ~ {d.strata}."
        )
    # A term such as s(x) already has the average effect of its columns.
    curved = {*columns_of(term for term in first.terms if not term.group_columns)}
    plain = tuple(x for x in typed.linear.products if not curved.issuperset(columns_of(x)))
    if not first.expression:
        first = replace(first, terms=(*first.terms, AveragesSpec(typed.source, plain, strata)))
    shapes = BaselineSpec(typed.source, typed.linear.products, strata)
    baseline = replace(typed, linear=LinearSpec(False, ()), terms=(shapes,))
    return replace(spec, parts=(first, *parts, baseline))


def _follow_up(response: ResponseTerm, family: Family, table: Table) -> Array:
    """Return each row's entry, exit, last time on record, and whether its event is known."""
    read = response.read(table, observed=True)
    family.validate(read, response.name)
    entry = np.maximum(read.bounds()[0], 0.0)
    least, most = read.extent()
    least, ended = np.maximum(least, entry), np.isfinite(most)
    last = np.where(ended, most, least)
    return np.column_stack([entry, (least + last) / 2, last, ended])


def _rounded(x: float, size: float, way: Callable[[float], int] = round) -> float:
    """Round to the second digit of `size`, so that a saved fit holds no row's own time."""
    step = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{way(x / step) * step:.12g}")


def _clock(rows: Points, events: Points) -> Clock:
    """Choose the power of time by a Weibull fit that ignores the predictors."""
    shortest = rows.where(lambda x: x[:, 1] > 0).extent[0, 1]
    shift, end = 10.0 ** math.floor(math.log10(shortest / 2)), rows.extent[1, 2]

    def logs(x: Array) -> Array:
        return np.log((x + shift) / (end + shift))

    def exposures(x: Array) -> Array:
        at_entry = logs(x[:, :1] if x[:, 0].any() else x[:1, :1])
        return np.exp(logs(x[:, 1:2]) * _POWERS) - np.exp(at_entry * _POWERS)

    # The log likelihood of one event, with the rate at its best for each power.
    profile = np.log(_POWERS / rows.average(exposures)) + _POWERS * events.average(logs)
    power = _POWERS[np.argmax(events.total * profile - np.log(_POWERS) ** 2 / 2)]
    return Clock(float(power), shift, end)


def _knots(rows: Points, events: Points, clock: Clock, count: int) -> list[float]:
    """Place at most `count` knots over the follow-up. Tied times may leave fewer."""
    first = rows.extent[0, 0]
    first = 0.0 if first <= _EARLY_ENTRY * events.extent[0, 0] else first
    times = np.append(events.tally().quantiles(_RANKS), clock.end)
    u = clock(times) - clock(first)
    logs = np.log1p(u / (np.median(u) or u[-1]))
    blend = (1 - _SHARE_OF_LOG_TIME) * np.append(_RANKS, 1) + _SHARE_OF_LOG_TIME * logs / logs[-1]
    steps = np.linspace(0, 1, count)[1:-1]
    if blend[0] * (count - 1) > 1:  # A long time with no event needs one knot, at its end.
        steps = np.linspace(blend[0], 1, count - 1)[:-1]
    inner = np.interp(steps, blend, np.log(times + clock.shift))
    # Rounding would set apart a knot that ties have put on an end.
    inner = np.unique(np.exp(inner)) - clock.shift
    inner = inner[(inner > first + 1e-9 * (first + clock.shift)) & (inner < (1 - 1e-9) * clock.end)]
    gaps = np.diff([first, *inner, clock.end])
    return [
        _rounded(first, gaps[0], math.floor),
        *map(_rounded, inner, np.minimum(gaps[1:], gaps[:-1])),
        _rounded(clock.end, gaps[-1], math.ceil),
    ]


def fit_baseline(family: Family, response: ResponseTerm, learner: Learner) -> Family:
    """Return the family with the knots and the rate of these rows, if it has a baseline hazard."""
    if not isinstance(d := family.distribution, Cox):
        return family
    rows = learner.points(partial(_follow_up, response, family))
    entry, leaving, _, ended = rows.average()
    if not ended:
        raise DataError(
            f"Every value of {response.name!r} is right-censored, so there is no event to estimate "
            "a hazard from. In cens(), 1 marks a censored row and 0 an event."
        )
    if leaving <= entry:
        raise DataError(f"No row is at risk for any time: {response.name!r} is always its start.")
    events = rows.where(lambda x: x[:, 3] > 0).mapped(lambda x: x[:, 1])
    k = d.k or int(np.clip(round(2 * events.total**0.25), *_DEFAULT_SPLINES))
    clock = _clock(rows, events)
    knots = _knots(rows, events, clock, k - MORE_THAN_KNOTS)
    if d.k and (most := len(knots) + MORE_THAN_KNOTS) < d.k:
        raise DataError(
            f"The times in {response.name!r} have too many ties for a baseline with k={d.k}. Use "
            f"k={most} or less, or leave it out."
        )
    clock = clock._replace(end=knots[-1])
    rate = ended / np.diff(rows.average(lambda x: clock(x[:, :2]))).item()
    learnt = {"knots": knots, "power": clock.power, "shift": clock.shift}
    learnt["rate"] = _rounded(rate, rate)
    learnt["waves"] = waves(len(knots) + MORE_THAN_KNOTS)[0].tolist()
    return replace(family, distribution=d.configure(_learnt=learnt))
