"""Integrate each row's likelihood over the standard normals z that move its linear predictors.

    I = integral of p(y | eta + L z) phi(z) dz

Where log p is quadratic in z, two Gauss-Hermite nodes at the integrand's mean plus and minus its sd
are exact. Otherwise the rule is the trapezoid, whose error falls exponentially with the number of
nodes if the integrand is smooth. Unlike Gauss-Hermite it needs no mode and no normal shape, so it
serves heavy tails, mixtures and censored rows too, and its own nodes tell whether they sufficed.
Where they did not, it tries again on the range that holds the mass, or with twice the nodes. Each
row and draw has its own rule, so that no result depends on the others.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.families import Family, Latent

# The first rule has its nodes 0.55 sd apart, out to 5.5 sd. That serves a row whose response says
# up to twice as much about z as was known before.
_NODES, _REACH = 21, 5.5
# In a mixture, a component's narrow peak could hide between those nodes, under another's wide one.
# These many, by the number of axes, find a peak as narrow as 1/40 sd along one, and 1/20 along two.
_NODES_OF_MIXTURE = {1: 81, 2: 41}
# The error of a rule is the size of the integrand's Fourier transform at a period of one step,
# which the nodes cannot see. They can at these periods, in steps, where it must be within these
# limits. The error of log I is then typically below 1e-4, and 0.003 at worst.
_ROUGHNESS = {2.5: 0.02, 2.15: 0.003}
# At a corner, as in quantile regression, the error falls only as the square of the step. So the
# limits are this much wider, and the error is typically 0.003.
_SLACK_AT_CORNER = 5.0
# The range is too short if an end node has more than this share of the integral.
_END_SHARE = 1e-4
# A new range has the nodes within this of the largest log integrand, which is 5.5 sd of a normal.
_DEPTH = 15.0
# It also has any local peak within this, since a narrow one may rise that much between two nodes.
_PEAK_DEPTH = 200.0
# A range that shrinks to less than this share of its width keeps its number of nodes.
_USEFUL_SHRINKAGE = 0.7
# Limits for integrands with a jump, and for the wild points that a search visits: the rules that
# are tried, and the nodes along each axis by the number of axes.
_MOST_RULES, _MOST_NODES = 10, {1: 321, 2: 81}
# Nodes times draws times rows that are evaluated at once.
_ELEMENTS = 2**16


class Integral(NamedTuple):
    """The log of I, and expectations under the integrand. Each ends in the axes (draws, rows).

    Attributes
    ----------
    log : array
    mean, covariance : arrays
        Of z, with one and two more axes in front.
    scores, scores_by_z : arrays
        The mean of each score of log p, and of its product with each of z.
    sample : array
        One draw of z, if a generator was given, and else its mean.
    """

    log: Array
    mean: Array
    covariance: Array
    scores: Array
    scores_by_z: Array
    sample: Array


@dataclass(frozen=True, eq=False)
class Integrand:
    """The likelihood of some rows as a function of z.

    Attributes
    ----------
    kernel_of : callable
        From the places of some rows to their `RowKernel`.
    rows : array of int
        Those places.
    eta : list of arrays
        The linear predictors at z = 0, each (draws, rows) or (draws, 1).
    loadings : dict of arrays
        For each predictor that z moves, by its place, the row of L: (dimensions, draws, rows).
    wrt : tuple of int
        The predictors whose scores are wanted.
    family : Family
    rng : Generator or None
    """

    kernel_of: Callable[[Indices], Any]
    rows: Indices
    eta: Sequence[Array]
    loadings: dict[int, Array]
    wrt: tuple[int, ...]
    family: Family
    rng: np.random.Generator | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of dimensions, of draws and of rows."""
        return next(iter(self.loadings.values())).shape

    def at(self, z: Array, wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return log p and some scores, (nodes, draws, rows), at z of (dimensions, nodes, ...)."""
        shape, eta = (z.shape[1], *self.shape[1:]), []
        for k, x in enumerate(self.eta):
            if k in self.loadings:
                moved = functools.reduce(np.add, map(np.multiply, self.loadings[k], z), x)
                eta.append(moved.reshape(-1, shape[2]))
            else:  # A single draw broadcasts, so that its functions are evaluated only once.
                eta.append(x if len(x) == 1 else np.tile(x, (shape[0], 1)))
        logs, scores = self.kernel_of(self.rows).gradient(eta, wrt)
        flat = shape[0] * shape[1], shape[2]
        return logs.reshape(shape), [np.broadcast_to(x, flat).reshape(shape) for x in scores]

    def columns(self, some: slice) -> Self:
        """Return a run of the rows."""
        eta = [x if x.shape[1] == 1 else x[:, some] for x in self.eta]
        loadings = {k: x[..., some] for k, x in self.loadings.items()}
        return replace(self, rows=self.rows[some], eta=eta, loadings=loadings)

    def picked(self, marks: Mask) -> Self:
        """Return the marked pairs of a draw and a row, as the rows of a single draw."""
        draws, rows = np.nonzero(marks)
        eta = [x[draws, rows if x.shape[1] > 1 else 0][None] for x in self.eta]
        loadings = {k: x[:, None, draws, rows] for k, x in self.loadings.items()}
        return replace(self, rows=self.rows[rows], eta=eta, loadings=loadings)


def integrate_quadratic(f: Integrand) -> Integral:
    """Integrate exactly, where one z moves one predictor, in which log p is quadratic."""
    ((k, (loading,)),), sides = f.loadings.items(), np.array([-1.0, 1.0])[:, None, None]
    _, ((below, above),) = f.at(sides[None], (k,))
    variance = 1 / (1 + np.abs(loading * (above - below)) / 2)
    mean, sd = variance * loading * (above + below) / 2, np.sqrt(variance)
    z = mean + sides * sd
    logs, found = f.at(z[None], f.wrt)
    scores = np.reshape(found, (len(found), *z.shape))
    log = (logs[0] + logs[1] + 1 - mean**2 - variance) / 2 + np.log(sd)
    sample = mean if f.rng is None else f.rng.normal(mean, sd)
    by_z = (scores[:, :1] * z[0] + scores[:, 1:] * z[1]) / 2
    means = (scores[:, 0] + scores[:, 1]) / 2
    return Integral(log, mean[None], variance[None, None], means, by_z, sample[None])


def integrate(f: Integrand) -> Integral:
    """Integrate by the adaptive trapezoid rule."""
    ones = np.ones((f.shape[0], 1, 1))
    count = _NODES_OF_MIXTURE[f.shape[0]] if isinstance(f.family, Latent) else _NODES
    return _on_range(f, 0 * ones, _REACH * ones, count, _MOST_RULES)


class _Rule(NamedTuple):
    """A grid on the cube from -1 to 1, and functions of its nodes, each (..., nodes).

    The `waves` are a cosine and a sine for each period and direction, over their limit.
    """

    nodes: Array
    products: Array
    waves: Array
    ends: Array


@functools.cache
def _rule(count: int, dimensions: int) -> _Rule:
    places = np.indices((count,) * dimensions).reshape(dimensions, -1)
    nodes = places * 2 / (count - 1) - 1
    # A ridge that is narrow across a diagonal may look wide along both axes.
    diagonals = [a + sign * b for a, b in itertools.combinations(places, 2) for sign in (-1, 1)]
    periods, limits = np.array([*_ROUGHNESS.items()]).T[:, :, None, None]
    angles = 2 * np.pi / periods * np.array([*places, *diagonals])
    waves = (np.stack([np.cos(angles), np.sin(angles)]) / limits).reshape(2, -1, places.shape[1])
    ends = 1.0 * np.stack([places == 0, places == count - 1])
    return _Rule(nodes, nodes[:, None] * nodes, waves, ends)


def _averages(functions: Array, weights: Array) -> Array:
    """Sum functions of the nodes, times weights of shape (nodes, draws, rows)."""
    sums = functions.reshape(-1, len(weights)) @ weights.reshape(len(weights), -1)
    return sums.reshape(*functions.shape[:-1], *weights.shape[1:])


def _on_range(f: Integrand, centre: Array, half: Array, count: int, rules_left: int) -> Integral:
    """Integrate over centre ± half, by `count` nodes along each axis, and refine where needed."""
    dimensions, draws, rows = f.shape
    if rows > (most := max(_ELEMENTS // (count**dimensions * draws), 1)):
        pieces = []
        for some in (slice(start, start + most) for start in range(0, rows, most)):
            at, wide = (x if x.shape[-1] == 1 else x[..., some] for x in (centre, half))
            pieces.append(_on_range(f.columns(some), at, wide, count, rules_left))
        return Integral(*(np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True)))
    rule = _rule(count, dimensions)
    z = centre[:, None] + half[:, None] * rule.nodes[:, :, None, None]
    logs, scores = f.at(z, f.wrt)
    logs = np.fmax(logs - np.square(z).sum(axis=0) / 2, -np.inf)
    top = logs.max(axis=0)
    logs -= top
    weights = np.exp(logs)
    total = weights.sum(axis=0)
    weights /= total
    volume = np.prod(half * 2 / (count - 1) / np.sqrt(2 * np.pi), axis=0)
    log = np.where(np.isfinite(top), top + np.log(total * volume), -np.inf)
    result = Integral(log, *_moments(rule, weights, scores, centre, half, f.rng))

    slack = _SLACK_AT_CORNER if f.family.distribution.kinked else 1.0
    rough = (np.square(_averages(rule.waves, weights)).sum(axis=0) > slack**2).any(axis=0)
    cut_off = _averages(rule.ends, weights) > _END_SHARE
    failed = rough | cut_off.any(axis=(0, 1))
    if rules_left > 1 and failed.any():
        low, high = _new_range(logs[:, failed], cut_off[..., failed], count)
        old_centre, old_half = (np.broadcast_to(x, f.shape)[:, failed] for x in (centre, half))
        box = old_centre + old_half * (high + low) / 2, old_half * (high - low) / 2
        moved = cut_off[..., failed].any(axis=(0, 1))
        moved |= (high - low < 2 * _USEFUL_SHRINKAGE).any(axis=0)
        for chosen, nodes in (moved, count), (~moved, 2 * count - 1):
            if chosen.any() and nodes <= _MOST_NODES[dimensions]:
                marks = failed.copy()
                marks[failed] = chosen
                own_centre, own_half = (x[:, None, chosen] for x in box)
                better = _on_range(f.picked(marks), own_centre, own_half, nodes, rules_left - 1)
                for whole, part in zip(result, better, strict=True):
                    whole[..., marks] = part[..., 0, :]
    return result


def _moments(
    rule: _Rule,
    weights: Array,
    scores: Sequence[Array],
    centre: Array,
    half: Array,
    rng: np.random.Generator | None,
) -> tuple[Array, ...]:
    """Return the fields of an `Integral` after its first."""
    middle = _averages(rule.nodes, weights)
    mean = centre + half * middle
    spread = _averages(rule.products, weights) - middle[:, None] * middle
    means, by_z = np.empty((len(scores), *mean.shape[1:])), np.empty((len(scores), *mean.shape))
    for k, score in enumerate(scores):
        weighted = weights * score
        means[k] = weighted.sum(axis=0)
        if not np.isfinite(means[k]).all():  # An impossible node has no score.
            weighted = np.where(weights > 0, weighted, 0.0)
            means[k] = weighted.sum(axis=0)
        by_z[k] = centre * means[k] + half * _averages(rule.nodes, weighted)
    sample = mean.copy()
    if rng is not None:
        chosen = (weights.cumsum(axis=0)[:-1] < rng.random(mean.shape[1:])).sum(axis=0)
        step = rule.nodes[-1, 1] - rule.nodes[-1, 0]
        sample = centre + half * (rule.nodes[:, chosen] + step * (rng.random(mean.shape) - 0.5))
    return mean, half[:, None] * half * spread, means, by_z, sample


def _new_range(logs: Array, cut_off: Mask, count: int) -> tuple[Array, Array]:
    """Return the ends of a range that holds each integrand's mass, where the old are -1 and 1."""
    dimensions, step = cut_off.shape[1], 2 / (count - 1)
    grid, low, high = logs.reshape(*[count] * dimensions, -1), [], []
    for axis in range(dimensions):
        profile = grid.max(axis=tuple(other for other in range(dimensions) if other != axis))
        kept, inner = profile > -_DEPTH, profile[1:-1]
        kept[1:-1] |= inner > np.maximum(np.maximum(profile[:-2], profile[2:]), -_PEAK_DEPTH)
        low.append(-1 + step * (kept.argmax(axis=0) - 1))
        high.append(1 - step * (kept[::-1].argmax(axis=0) - 1))
    # Where mass lay beyond an end, the range grows by its old width.
    return np.where(cut_off[0], -3.0, low), np.where(cut_off[1], 3.0, high)
