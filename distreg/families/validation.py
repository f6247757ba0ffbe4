"""Checks of a response against a family."""

from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.response import INTERVAL, LEFT, OBSERVED, RIGHT, Response, Support


def _refuse(bad: Any, values: Array, subject: str, fault: str, mend: str = "") -> None:
    if count := int(np.count_nonzero(bad)):
        rows = f"{count:,} row{'s' if count > 1 else ''} of {len(values):,}"
        example = f"{'such as' if count > 1 else 'namely'} {values[bad][0]:.15g}"
        raise DataError(f"{subject} {fault} in {rows}, {example}. {mend}".strip())


def _for_proportions(y: Array) -> str:
    if np.isin(y, (0, 1)).all():
        return "Use 'bernoulli' for a response of only 0 and 1."
    zeros, ones = np.count_nonzero(y == 0), np.count_nonzero(y == 1)
    if not zeros + ones:
        return "Use 'beta' for proportions, or 'binomial' for counts: successes | trials(n)."
    one_end = "" if zeros and ones else f", or '{'zero' if zeros else 'one'}_inflated_beta'"
    return f"Use 'zero_one_inflated_beta', which takes exact 0 and 1{one_end}."


def _alternative(support: Support, y: Array) -> str:
    """Name the families that would take these values."""
    if support.lower == -np.pi:
        return "Give angles in radians, from -pi to pi: (angle + pi) % (2 * pi) - pi."
    if y.min() < 0:
        return "Use 'gaussian' or 'student', which take any number."
    if y.max() <= 1 and (support.upper == 1 or support.discrete):
        return _for_proportions(y)
    counts = "'poisson' or 'negative_binomial' for counts, or " * (y == np.floor(y)).all().item()
    if y.min() == 0:
        amounts = "'hurdle_gamma', 'hurdle_lognormal' or 'tweedie' for amounts with zeros"
    else:
        amounts = "'gamma' or 'lognormal' for positive amounts"
    percent = support.upper == 1 and not support.discrete and y.max() <= 100
    return f"{'Divide percentages by 100. Otherwise use' if percent else 'Use'} {counts}{amounts}."


def _check_trials(d: Distribution, response: Response, name: str) -> None:
    trials = response.trials
    if d.needs_trials and trials is None:
        raise DataError(
            f"The {d.name} family needs the number of trials: write '{name} | trials(n) ~ ...'. "
            "Use 'bernoulli' for one trial a row."
        )
    if trials is not None:
        if not d.needs_trials:
            raise DataError(
                f"The {d.name} family takes no trials(). Use 'binomial' or 'beta_binomial'."
            )
        bad = ~(np.isfinite(trials) & (trials >= 0) & (trials == np.floor(trials)))
        _refuse(bad, trials, "trials()", "is not a whole number of at least 0")
        _refuse(response.y > trials, response.y, repr(name), "exceeds its number of trials")


def _check_ranges(d: Distribution, response: Response, name: str) -> None:
    y, censoring, (lower, upper) = response.y, response.censoring, response.bounds()
    truncated = response.lower_bound is not None or response.upper_bound is not None
    if d.response_kind in ("binary", "nominal") and (truncated or censoring is not None):
        raise DataError(f"cens() and trunc() have no meaning in the {d.name} family.")
    if d.response_kind == "ordered" and (truncated or response.upper is not None):
        raise DataError(
            f"The {d.name} family takes left and right censoring, but no bounds: "
            "its categories have an order and no scale."
        )
    _refuse(~(lower < upper + d.support.discrete), lower, "trunc()", "has lb at or above ub")
    known = ~np.isnan(y)
    beyond = (y < lower) | (y > upper)
    _refuse(response.observed() & beyond, y, repr(name), "lies outside the bounds of trunc()")
    if censoring is None:
        return
    codes = "Use 0 (observed), 1 (right), -1 (left) or 2 (interval)."
    bad = ~np.isin(censoring, (OBSERVED, RIGHT, LEFT, INTERVAL))
    _refuse(bad, censoring, "cens()", "has an unknown code", codes)
    interval = censoring == INTERVAL
    if response.upper is None:
        _refuse(
            interval, censoring, "cens()", "marks an interval with no end", "Write cens(c, upper)."
        )
    else:
        _refuse(
            interval & ~(response.upper >= y),
            response.upper,
            "The upper end of cens()",
            f"is missing or below {name!r}",
        )
    least, most = response.extent()
    least = np.maximum(least, d.support.lower)
    most = np.minimum(most, numeric.largest(d, [response.trials]))
    point = (
        d.support.discrete
        | np.isin(least, d.atoms)
        | interval & (response.upper == y) & d.support.contains(y)
    )
    empty = (least > most) | (least == most) & ~point
    fault = (
        f"is censored to a range that the {d.name} family{' and trunc()' * truncated} cannot reach"
    )
    _refuse(known & ~response.observed() & empty, y, repr(name), fault)


def validate(d: Distribution, response: Response, name: str) -> None:
    """Raise a `DataError` unless the distribution can have given this response."""
    y = response.y
    _check_trials(d, response, name)
    # A limit of censoring may sit at an open end of the support: a time known to exceed zero.
    at_end = ~response.observed() & ((y == d.support.lower) | (y == d.support.upper))
    outside = ~(d.support.contains(y) | at_end | np.isnan(y))
    if outside.any():
        fault = f"is outside the support of the {d.name} family ({d.support})"
        _refuse(outside, y, repr(name), fault, _alternative(d.support, y[~np.isnan(y)]))
    if response.weights is not None:
        bad = ~(np.isfinite(response.weights) & (response.weights >= 0))
        _refuse(bad, response.weights, "weights()", "is negative or not finite")
    _check_ranges(d, response, name)
