"""A distribution on NumPy arrays: tails, quantiles and means, numerically where need be.

A range runs from `low`, which it excludes, to `high`, which it includes.
"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.families.numerics import quadrature
from distreg.families.numerics.quadrature import chunked, log_integral, log_sum, patch
from distreg.families.numerics.stable import LOG_2
from distreg.families.response import Support, Tensor
from distreg.kernels import Kernel, Special, without_checks
from distreg.kernels.functions import log1mexp, sigmoid, softplus

if TYPE_CHECKING:
    from distreg.families.distribution import Distribution


def make_kernel(name: str, fixed: Any, varying: Any, output: Tensor, wrt: Any = ()) -> Kernel:
    """Make the kernel of an expression of the named family and of its derivatives."""
    slopes = pytensor.grad(output, list(wrt), disconnected_inputs="ignore") if wrt else []
    try:
        return Kernel(fixed, varying, [output, *slopes])
    except NotImplementedError as error:
        message = f"The {name} family must be written in elementwise PyTensor functions: {error}."
        raise OptionError(message) from None


@functools.cache
def _function(d: "Distribution", method: str, score: bool = False) -> Any:
    inputs = [pt.dscalar() for _ in range(d.width + len(d.links) + d.needs_trials)]
    wrt = inputs[1 : 1 + len(d.links)] if score else ()
    return make_kernel(d.name, [], inputs, without_checks(getattr(d, method)(*inputs)), wrt).bind()


def evaluate(d: "Distribution", method: str, *arguments: Any) -> Array:
    """Return one of a distribution's expressions, at values that are in its support."""
    return _function(d, method)(*arguments)[0]


def largest(d: "Distribution", values: Any) -> Any:
    """Return the upper end of the support."""
    return values[-1] if d.needs_trials else d.support.upper


def logpdf(d: "Distribution", y: Any, *values: Any) -> Array:
    """Return the log density at any y."""
    inside = d.support.contains(y) & (y <= largest(d, values))
    outside = np.where(np.isnan(y), np.nan, -np.inf)
    return np.where(inside, _function(d, "logpdf")(y, *values)[0], outside)


def log_tail(d: "Distribution", side: int, y: Any, *values: Any) -> Array:
    """Return log P(Y <= y) for side -1, or log P(Y > y) for side 1, at any y."""
    lower = d.support.lower
    y = np.floor(y) if d.support.discrete else np.asarray(y)
    under = y < lower if d.support.discrete or lower in d.atoms else y <= lower
    over = y >= largest(d, values)
    inside = ~(under | over | np.isnan(y))
    result = np.where(under | over, np.where(under == (side > 0), 0.0, -np.inf), np.nan)
    if inside.any():
        tail = _function(d, "logsf" if side > 0 else "logcdf")
        y = y if inside.all() else np.where(inside, y, np.nan)
        result = np.where(inside, np.minimum(tail(y, *values)[0], 0.0), result)
    return np.broadcast_to(result, np.broadcast_shapes(*map(np.shape, (y, *values))))


def to_range(d: "Distribution", least: Any, most: Any, top: Any) -> tuple[Array, Array]:
    """Turn inclusive bounds into a range, whose ends are infinite where they cut nothing off."""
    if d.support.discrete:
        least, most = np.ceil(least), np.floor(most)
    below = least - 1 if d.support.discrete else np.where(least == top, np.nextafter(top, 0), least)
    return np.where(least <= d.support.lower, -np.inf, below), np.where(most >= top, np.inf, most)


def log_between(d: "Distribution", low: Any, high: Any, *values: Any) -> Array:
    """Return the log probability of a range, from the tail in which it is precise."""

    def difference(side: int, near: Any, far: Any, *values: Any) -> Any:
        whole, part = log_tail(d, side, near, *values), log_tail(d, side, far, *values)
        return whole + log1mexp(np.where(part == -np.inf, part, np.minimum(part - whole, 0.0)))

    if np.all(high == np.inf):
        return log_tail(d, 1, low + np.zeros_like(high), *values)
    result = difference(-1, high, low, *values)
    right = log_tail(d, -1, low, *values) > -LOG_2
    result = patch(result, right, functools.partial(difference, 1), low, high, *values)
    return np.where(high <= low, -np.inf, result)


def _from_line(support: Support, t: Any) -> tuple[Any, Any]:
    """Map the real line onto a support. Also return the log of the map's slope."""
    lower, upper = support.lower, support.upper
    if np.isinf(lower):
        return (t, 0.0) if np.isinf(upper) else (upper - np.exp(-t), -t)
    if np.isinf(upper):
        return lower + np.exp(t), t
    return lower + (upper - lower) * sigmoid(t), np.log(upper - lower) - softplus(t) - softplus(-t)


def _to_line(support: Support, y: Any) -> Any:
    ends = [(support.lower, 1), (support.upper, -1)]
    logs = [sign * np.log(sign * (y - end)) for end, sign in ends if np.isfinite(end)]
    return sum(logs) if logs else y


def tail_by_density(d: "Distribution", side: int, score: bool, y: Array, *values: Array) -> Array:
    """Sum or integrate the density into a log tail, stacked with its gradient if `score`."""
    density = _function(d, "logpdf", score)

    def terms(t: Any, *values: Any) -> list[Any]:
        y, slope = _from_line(d.support, t)
        logs, *scores = density(y, *values)
        return [np.where(d.support.contains(y), logs + slope, -np.inf), *scores]

    # The tail that points away from the mode is the easy one; the other is its complement.
    if d.support.discrete:
        small = log_sum(density, y, -1.0, d.support.lower, *values)
        direction = np.where(small[0] > -1e-3, 1, -1)
        up = direction > 0
        top = np.broadcast_to(largest(d, values), y.shape)
        small[:, up] = log_sum(density, y[up] + 1, 1.0, top[up], *[x[up] for x in values])
    else:
        t = _to_line(d.support, y)
        here = terms(t, *values)[0]
        step = 1e-6 * np.minimum(np.exp(np.minimum(-here, 600)), np.abs(t) + 1e-3) + 1e-13 * np.abs(
            t
        )
        direction = np.where(terms(t + step, *values)[0] < here, 1, -1)
        small = log_integral(terms, t, direction, *values)
    rest = log1mexp(np.minimum(small[0], 0.0))
    return np.where(direction == side, small, [rest, *(-np.exp(small[0] - rest) * small[1:])])


@functools.cache
def integrated_tail(d: "Distribution", side: int) -> Special:
    """Make the PyTensor operation for a log tail that has no closed form."""

    def run(score: bool, *arguments: Any) -> Array:
        return chunked(functools.partial(tail_by_density, d, side, score), *arguments)

    gradient = Special(functools.partial(run, True), outputs=1 + len(d.links))
    return Special(
        lambda *arguments: run(False, *arguments)[0],
        lambda _, *arguments: [None, *gradient(*arguments)[1:], *[None] * d.needs_trials],
    )


def _excess(d: "Distribution", y: Array, log_p: Array, log_q: Array, *values: Array) -> Array:
    """Compare P(Y <= y) with p = 1 - q, in the smaller tail. The result rises with y."""
    y, log_p, log_q, *rest = np.broadcast_arrays(y, log_p, log_q, *values)
    result = np.empty(y.shape)
    for side, rows, target in ((-1, log_p <= log_q, log_p), (1, ~(log_p <= log_q), log_q)):
        tail = log_tail(d, side, y[rows], *[x[rows] for x in rest])
        result[rows] = side * (target[rows] - tail)
    return result


def _search_counts(d: "Distribution", start: Array, *arguments: Array) -> Array:
    """Find the smallest count that is large enough, by doubling steps and then bisection."""
    low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
    at, active, step = np.floor(start), np.arange(len(start)), 1.0
    while len(active):
        excess = _excess(d, at, *[x[active] for x in arguments])
        high[active] = np.where(excess < 0, high[active], np.where(np.isnan(excess), np.nan, at))
        low[active] = below = np.where(excess < 0, at, low[active])
        above = high[active]
        at = np.where(np.isinf(above), below + step, np.floor((below + above) / 2))
        at = np.where(np.isinf(below), above - step, at)
        going = (at > below) & (at < above) | np.isinf(above) & np.isfinite(at)
        at, active, step = at[going], active[going], step * 2
    return high


def _search_line(d: "Distribution", start: Array, *arguments: Array) -> Array:
    from scipy.optimize import elementwise

    def excess(u: Array, centre: Array, width: Array, *arguments: Array) -> Array:
        y = _from_line(d.support, centre + width * np.sinh(u))[0]
        return np.arcsinh(np.clip(_excess(d, y, *arguments), -1e300, 1e300))

    centre = np.nan_to_num(_to_line(d.support, start), posinf=0.0, neginf=0.0)
    y, slope = _from_line(d.support, centre)
    width = np.exp(-slope - logpdf(d, y, *arguments[2:]))
    # The density says little of the scale where the start falls between two modes.
    widest = 3.0 if np.isfinite([d.support.lower, d.support.upper]).any() else 1e100
    width = np.where((width > 0) & (width < widest), width, 1.0)
    args = (centre, width, *arguments)
    bracket = elementwise.bracket_root(excess, -0.5, 0.5, args=args, maxiter=12).bracket
    tolerances = {"xatol": 1e-30, "fatol": 1e-12}
    root = elementwise.find_root(excess, bracket, args=args, tolerances=tolerances).x
    y = _from_line(d.support, centre + width * np.sinh(root))[0]
    # Where some times are endless, the search stops at the step that overflow makes in the cdf.
    return np.where(y > 1e300, np.inf, y)


def invert(d: "Distribution", log_p: Any, log_q: Any, *values: Any) -> Array:
    """Search for the quantile with log probabilities `log_p` below it and `log_q` above it."""
    search = functools.partial(_search_counts if d.support.discrete else _search_line, d)
    start = np.clip(np.nan_to_num(d.guess(*values)), d.support.lower, largest(d, values))
    lower = d.support.lower
    at_atom = lower in d.atoms and log_p <= log_tail(d, -1, lower, *values) + 1e-15
    ends = np.where((log_p == -np.inf) | at_atom, lower, np.nan)
    ends = np.where(log_q == -np.inf, largest(d, values), ends)
    result = ends + np.zeros(np.broadcast(*values, 0).shape)
    run = functools.partial(chunked, search, size=2**15)
    return patch(
        result, np.isfinite(log_p + log_q) & np.isnan(result), run, start, log_p, log_q, *values
    )


def quantile_between(d: "Distribution", q: Any, low: Any, high: Any, *values: Any) -> Array:
    """Return a quantile of the distribution truncated to a range."""
    mass = log_between(d, low, high, *values)
    log_p = np.logaddexp(log_tail(d, -1, low, *values), np.log(q) + mass)
    log_q = np.logaddexp(log_tail(d, 1, high, *values), np.log1p(-q) + mass)
    # A plain probability cannot say how far out in a tail it is.
    far = ((log_p < -600) | (log_q < -12)) & np.isfinite(log_p + log_q)
    p = np.where(far, np.nan, np.where(log_q == -np.inf, 1.0, np.minimum(np.exp(log_p), 1.0)))
    result = patch(d.quantile(p, *values), far, functools.partial(invert, d), log_p, log_q, *values)
    return np.where(mass > -np.inf, np.clip(result, low + d.support.discrete, high), np.nan)


def uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw numbers strictly between 0 and 1."""
    return np.maximum(rng.random(shape), 2.0**-54)


def _mean_by_density(d: "Distribution", low: Array, high: Array, *values: Array) -> Array:
    """Average y under the density, working outwards from the median."""
    if d.support.discrete:
        middle = quantile_between(d, 0.5, low, high, *values)
        terms = lambda y, *values: [logpdf(d, y, *values), y]  # noqa: E731
        down = log_sum(terms, middle, -1.0, low + 1, *values)
        return quadrature.merge(down, log_sum(terms, middle + 1, 1.0, high, *values))[1]
    q = np.array([1e-17, 0.25, 0.5, 0.75, 1])[:, None]
    least, first, middle, third, most = quantile_between(d, q, low, high, *values)
    parts = []
    for sign, near, end in ((-1, first, least), (1, third, most)):
        free = 2 * np.abs(near - middle) * quadrature.NODES[::2]
        shrink = 1 / (1 + free / np.abs(end - middle))
        y = np.where(shrink > 0.5, middle + sign * free * shrink, end + (middle - end) * shrink)
        logs = logpdf(d, y, *values) + np.log(np.abs(near - middle) * shrink**2)
        logs = np.where(logs < np.inf, logs + quadrature.LOG_WEIGHTS[::2], -np.inf)
        parts.append(quadrature.total(logs, y - middle))
    return middle + quadrature.merge(*parts)[1]


def mean_between(d: "Distribution", low: Any, high: Any, *values: Any) -> Array:
    """Return the mean of the distribution truncated to a range that holds no atom."""
    return chunked(functools.partial(_mean_by_density, d), low, high, *values)


def mean_by_size_bias(
    d: "Distribution", low: Any, high: Any, values: Any, biased: Any, shift: int = 0
) -> Array:
    """Return the mean over a range, where y f(y) / E[Y] is f(y - shift) at other parameters."""
    share = log_between(d, low - shift, high - shift, *biased) - log_between(d, low, high, *values)
    return d.mean(*values) * np.exp(share)
