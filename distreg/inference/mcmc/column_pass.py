"""A pass over the columns of a shrinkage term, which redraws each one's scale and coefficient.

Under a quadratic, and given the others, one coefficient has the log likelihood r b - d b² / 2.
A local scale gives it a normal prior of mean m and precision p, and the coefficient integrates out:

    log weight = [(r - d m)² / (d + p) + m (2 r - d m)] / 2 - log(1 + d / p) / 2.

Each column draws a few candidate local scales, picks among them and its own by these weights, and
draws its coefficient anew. That takes it between negligible and large in one step. The global
scales can change on the way: each column then passes from the old values to the new at its turn, so
that they too are judged with the rest integrated out. Columns come in random order, which makes the
path reversible, and so a proposal for one Metropolis step.

A column's prior variance is a power of the product of the first global scale and its local one. The
data fix that product where it is large, and the prior fixes the local scale where it is small. So a
step of the global scale that held all local scales would be pinned by the large columns, and one
that held all products by the small. This one holds each where it is fixed: a partially non-centred
parametrisation (Papaspiliopoulos, Roberts and Sköld 2007). It holds x, in

    log local scale = x + shift * ramp(x),      shift = typical - present log global scale,

where the ramp rises linearly from 0 to 1 as a column turns from negligible to large.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from distreg.arrays import Array, Indices
from distreg.kernels.compiling import compiled
from distreg.model.joint_prior import JointPrior
from distreg.model.parts import Part

# The ramp ends where a coefficient's prior sd is this many standard errors, so that the data hold
# it; and it begins at a sd that is so many times smaller, which the data hardly notice.
_LARGE_SD, _RAMP_RATIO = 4.0, 12.0
# A negative shift squeezes the ramp, by at most this share, so that the map stays one to one.
_MOST_SQUEEZE = 0.8
# For the log of a global scale. Tuning soon replaces it.
FIRST_GLOBAL_STEP = 0.3


class Quadratic(NamedTuple):
    """A log likelihood of a term's coefficients. A first axis of length 1 serves all chains.

    Its information is H, or X'WX in the space of the rows. Its slope is `slope` less `fall`, or in
    the space of the rows less X' `fall`.

    Attributes
    ----------
    matrices : array
        H, or X'.
    weights : array
        The diagonal of W. With H it is empty.
    curvatures : array
        The diagonal of the information.
    slope, fall : array
        A pass adds to `fall` as the coefficients change.
    """

    matrices: Array
    weights: Array
    curvatures: Array
    slope: Array
    fall: Array


class Visit(NamedTuple):
    """What a pass proposes, for each chain.

    Attributes
    ----------
    b, t, hypers : array
        The term's coefficients, all coordinates, and the term's hyperparameters.
    log_ratio : array
        The log Metropolis ratio if the quadratic is exact, leaving out `log_global_prior`.
    rise : array
        The change of the quadratic.
    """

    b: Array
    t: Array
    hypers: Array
    log_ratio: Array
    rise: Array


@compiled
def _place_on_ramp(x: Any, present: Any, start: float, width: float, shift: Any) -> Any:
    """Return the local coordinates that `x` gives at each end, and the log of their slope in x.

    First, each column's first x is set to the one that gives its `present` coordinate.
    """
    local, log_slope = np.empty((len(shift), *x.shape)), np.empty((len(shift), *x.shape))
    for c in range(len(x)):
        for j in range(x.shape[2]):
            height = min(max((present[c, j] - start) / (width + shift[0, c]), 0.0), 1.0)
            x[c, 0, j] = present[c, j] - shift[0, c] * height
        for end in range(len(shift)):
            own, log_stretch = shift[end, c], np.log1p(shift[end, c] / width)
            for k in range(x.shape[1]):
                for j in range(x.shape[2]):
                    height = min(max((x[c, k, j] - start) / width, 0.0), 1.0)
                    local[end, c, k, j] = x[c, k, j] + own * height
                    log_slope[end, c, k, j] = log_stretch * ((height > 0) & (height < 1))
    return local, log_slope


# It may add in any order, without which the sum is not vectorised.
@register_jitable(fastmath={"reassoc", "contract"})
def _dot(matrices: Any, own: int, j: int, fall: Any, c: int) -> float:
    total = 0.0
    for i in range(fall.shape[1]):
        total += matrices[own, j, i] * fall[c, i]
    return total


@compiled
def _visit(quadratic: Any, options: Any, order: Any, noise: Any, b: Any, chosen: Any) -> Any:
    """Redraw the columns in `order`. Return each chain's log ratio, and its quadratic's rise.

    `options` has the candidates' log weights, prior means and prior precisions. Each is (old and
    any new global scales, chain, candidate, column). `noise` has uniform and then normal draws.
    `b` and `chosen` are updated in place.
    """
    matrices, weights, curvatures, slope, fall = quadratic
    (log_weights, means, precisions), (uniform, normal) = options, noise
    ends, chains, count, _ = means.shape
    log_ratio, rise = np.zeros(chains), np.zeros(chains)
    exponents, cumulated = np.empty((ends, count)), np.empty((ends, count))
    by_rows = weights.shape[1] > 0
    # The chains take turns at each column, which is then read from memory only once.
    for step, j in enumerate(order):
        for c in range(chains):
            own, w = min(c, len(matrices) - 1), min(c, len(weights) - 1)
            d = curvatures[min(c, len(curvatures) - 1), j]
            here = slope[c, j] - (_dot(matrices, own, j, fall, c) if by_rows else fall[c, j])
            r = here + d * b[c, j]
            # Weigh the candidates, relative to the best so that nothing overflows.
            best = -np.inf
            for end in range(ends):
                for k in range(count):
                    m, p = means[end, c, k, j], precisions[end, c, k, j]
                    x = ((r - d * m) ** 2 / (d + p) + m * (2 * r - d * m)) / 2
                    x += log_weights[end, c, k, j]
                    exponents[end, k] = x if np.isfinite(x + p) else -np.inf
                    best = max(best, exponents[end, k])
            for end in range(ends):
                total = 0.0
                for k in range(count):
                    if exponents[end, k] > -np.inf:
                        p = precisions[end, c, k, j]
                        total += np.exp(exponents[end, k] - best) * np.sqrt(p / (d + p))
                    cumulated[end, k] = total
            if ends > 1:
                log_ratio[c] += np.log(total / cumulated[0, count - 1])
            # Pick one at the new global scales, and draw the coefficient under its prior.
            pick = 0
            for k in range(count - 1):
                pick += cumulated[ends - 1, k] < uniform[c, step] * total
            m, precision = means[ends - 1, c, pick, j], d + precisions[ends - 1, c, pick, j]
            change = m + (r - d * m) / precision + normal[c, step] / np.sqrt(precision) - b[c, j]
            chosen[c, j] = pick
            b[c, j] += change
            rise[c] += change * (here - d * change / 2)
            if by_rows:
                for i in range(fall.shape[1]):
                    fall[c, i] += matrices[own, j, i] * weights[w, i] * change
            else:
                for i in range(fall.shape[1]):
                    fall[c, i] += matrices[own, j, i] * change
    return log_ratio, rise


class ColumnPass:
    """The pass for one term whose prior has local scales.

    Each column has so many `candidates`, its own scale included.

    Attributes
    ----------
    globals, locals : array of int, and slice
        Where the coordinates of its global and its local scales are in t.
    """

    TUNED = "_log_global", "_log_curvature"

    def __init__(
        self, priors: JointPrior, part: Part, candidates: int, rng: np.random.Generator
    ) -> None:
        assert part.prior.local_scales is not None
        self._prior, self._count, self._rng = part.prior, candidates, rng
        self._centre, self._scale = part.prior.local_scales
        self.globals, local = np.split(priors.coordinates(part), [-part.prior.size])
        self.locals = slice(local[0], local[-1] + 1)
        *self._kernels, self._local_kernel = (hyper.kernel() for hyper in part.prior.hypers)
        self._units = np.array([hyper.unit for hyper in part.prior.hypers[:-1]])
        # The logs of the first global scale and of a column's curvature, as warm-up found them.
        self._log_global = self._log_curvature = math.nan

    def tune(self, t: Array, quadratic: Quadratic, tuning_rate: float) -> None:
        """Place the ramp, by running means over the chains. Until then there is none."""
        if tuning_rate and self._prior.variance_power:
            now = np.array([t[:, self.globals[0]].mean(), np.log(quadratic.curvatures.mean())])
            if np.isfinite(now).all():
                before = np.array([self._log_global, self._log_curvature])
                before = now if math.isnan(self._log_global) else before
                self._log_global, self._log_curvature = before + tuning_rate * (now - before)

    def _ramp(self, ends: Array) -> tuple[float, float, Array]:
        """Return where the ramp starts, its width, and the shift at each end and chain."""
        if math.isnan(self._log_global):
            return 0.0, 1.0, np.zeros(ends.shape[:2])
        log_global, power = self._log_global, self._prior.variance_power
        width = 2 * math.log(_RAMP_RATIO) / power
        top = (2 * math.log(_LARGE_SD) - self._log_curvature) / power - log_global
        shift = log_global - ends[:, :, self.globals[0]]
        return top - width, width, np.maximum(shift, -_MOST_SQUEEZE * width)

    def _candidates(self, ends: Array) -> tuple[Array, Array]:
        """Return local coordinates, and minus the log of the density that proposed them.

        Each column's first candidate is its present scale. The others have a logistic x.
        """
        present = ends[0, :, self.locals].copy()
        uniform = self._rng.random((len(present), self._count, present.shape[1]))
        x = self._centre + self._scale * np.log(uniform / (1 - uniform))
        local, log_weights = _place_on_ramp(x, present, *self._ramp(ends))
        size = np.abs(x - self._centre) / self._scale
        log_weights += size + 2 * np.log(1 + np.exp(-size))
        return local, log_weights

    def __call__(
        self, b: Array, t: Array, new: Array, quadratic: Quadratic, order: Indices
    ) -> Visit:
        """Go from the term's coefficients `b` at `t` to the global scales of `new`, which may be t.

        The columns that are not in `order` keep their coefficients and their x. With no step, it
        may go over all of them several times. Its reverse must have been as likely as it.
        """
        prior, rng, count = self._prior, self._rng, len(self.globals)
        ends = t[None] if new is t else np.array([t, new])
        local, log_weights = self._candidates(ends)
        values, log_density = self._local_kernel(local)
        hypers = np.empty((*local.shape[:-1], count + prior.size))
        hypers[..., :count] = self._units * np.exp(ends[:, :, None, self.globals])
        hypers[..., count:] = values
        means, precisions = np.empty(local.shape), prior.diagonal(hypers)
        means[:] = prior.mean(hypers)
        log_weights += log_density
        options = log_weights, means, precisions

        noise = rng.random((len(b), len(order))), rng.standard_normal((len(b), len(order)))
        moved, chosen = b.copy(), np.zeros(b.shape, np.int64)
        log_ratio, rise = _visit(tuple(quadratic), options, order, noise, moved, chosen)
        # The places of the chosen candidates in one end's flattened array.
        first = np.arange(len(b))[:, None] * self._count
        picked = (first + chosen) * prior.size + np.arange(prior.size)
        new, own = new.copy(), hypers[-1, :, 0].copy()
        new[:, self.locals], own[:, count:] = local[-1].take(picked), values[-1].take(picked)
        if len(order) < prior.size:
            # A column that keeps its coefficient brings the change of its priors, as in any step.
            gap, precision = b - means[:, :, 0], precisions[:, :, 0]
            kept = log_weights[:, :, 0] + (np.log(precision) - precision * gap**2) / 2
            log_ratio += np.delete(kept[-1] - kept[0], order, axis=1).sum(axis=1)
        return Visit(moved, new, own, log_ratio, rise)

    def log_global_prior(self, t: Array, hypers: Array, log_sigma: Array) -> Array:
        """Return the log prior of the global coordinates, which a pass leaves out."""
        total = np.zeros(len(t))
        for hyper, kernel, place in zip(
            self._prior.hypers, self._kernels, self.globals, strict=False
        ):
            shift = self._prior.tie(hypers, log_sigma)[0] if hyper.tied else 0.0
            total += kernel(t[:, place] + shift)[1]
        return total
