"""Correct the surrogate for how a dispersion changes the precision of many group effects.

With the effects u integrated out, the log posterior of a dispersion's coefficients s and of the
scales' coordinates t has the term ``-log det(H(s) + P(t)) / 2``, where H is the information about
u and P their prior precision. A quadratic surrogate has one H for all s. Its slope in s is right,
since it is averaged over u, but its curvature lacks that term's second derivatives in (s, s) and
(s, t). With two gaussian rows a group, that makes sigma up to 1.4 times too certain, and doubles
the trade-off between sigma and the groups' sd, so that their marginal may have no mode at all.

The lacking derivatives are found by differencing the log determinant. That in (s, s) is added to
the information. A surrogate cannot hold t, so that in (s, t) is carried by a coupling between s and
the other coefficients, whose centre moves with t.
"""

import itertools

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.scales import axes_of
from distreg.inference.approximation.surrogate import Surrogate
from distreg.linalg.symmetric import Symmetric
from distreg.model.parts import linear_part
from distreg.model.posterior import Posterior

# What is lacking is in proportion to the group effects per row, and is slight beyond this.
_MOST_ROWS_PER_EFFECT = 8
# The correction is local in t, and with fewer groups their sd ranges too widely for it to help.
_FEWEST_GROUPS = 20
# Factorisations grow as the square of this. Beyond it, only the intercepts are corrected.
_MOST_COEFFICIENTS = 5
# Steps for differences. The information is itself a difference, so its step, in a parameter's
# units, is long. The log determinant is exact but for rounding.
_INFORMATION_STEP, _STEP = 0.05, 1e-3
# With two rows a group, the sd of each s should grow by the root of 2. Growth past this is a fault.
_MOST_WIDENING = 2
# `holds_at` tries one batch of factorisations, but no fewer than this.
_FEWEST_TRIED = 8


def _directions(posterior: Posterior) -> list[tuple[int, float]]:
    """Return the place and unit of each coefficient s; none if no correction is needed."""
    first = posterior.family.parameters[0]
    grouped = [p for p in posterior.parts if p.levels and p.parameter == first]
    if posterior.latent or not any(part.levels >= _FEWEST_GROUPS for part in grouped):
        return []
    if sum(part.prior.size for part in grouped) * _MOST_ROWS_PER_EFFECT < posterior.nobs:
        return []
    every, intercepts = [], []
    for k in (k for k in posterior.parameters if k):
        linear = linear_part(posterior.parts, posterior.family.parameters[k])
        places = range(linear.coefficients.start, linear.coefficients.stop)
        every += [(at, posterior.units[k]) for at in places]
        if (at := posterior.intercept(k)) is not None:
            intercepts.append((at, posterior.units[k]))
    return every if len(every) <= _MOST_COEFFICIENTS else intercepts


def _information_slope(surrogate: Surrogate, at: int, unit: float) -> Symmetric:
    """Return the derivative of the information in one coefficient, per unit."""
    b = surrogate.reference.repeat(2, axis=0)
    b[:, at] += np.array([1, -1]) * _INFORMATION_STEP * unit
    both = surrogate.posterior.expand(surrogate.system, b, average=False, rough=True)
    return Symmetric(*((x[:1] - x[1:]) / (2 * _INFORMATION_STEP) for x in both.information(1.0)))


def _lacking(surrogate: Surrogate, t: Array, slopes: list[Symmetric]) -> tuple[Array, Array]:
    """Return the second derivatives of half the log determinant, in (s, s) and in (t, s)."""

    def half_log_determinant(at: Array, *along: Symmetric) -> Array:
        blocks = zip(surrogate.information, *along, strict=True)
        information = Symmetric(*(own + _STEP * sum(steps) for own, *steps in blocks))
        moved = surrogate._replace(information=information)
        return moved.given(at).factor.log_determinant

    around = np.vstack([t, t + _STEP * axes_of(surrogate, t)])
    base = half_log_determinant(around)
    rises = np.array([half_log_determinant(around, slope) - base for slope in slopes]).T
    among = np.empty((len(slopes), len(slopes)))
    for j, k in itertools.combinations_with_replacement(range(len(slopes)), 2):
        both = half_log_determinant(t, slopes[j], slopes[k])[0] - base[0]
        among[j, k] = among[k, j] = both - rises[0, j] - rises[0, k]
    return among / _STEP**2, (rises[1:] - rises[0]) / _STEP**2


def centred_at(surrogate: Surrogate, t: Array, centre: Array) -> Surrogate:
    """Return the surrogate of the same information whose coefficients have this centre at `t`."""
    priors = surrogate.posterior.priors
    _, prior_slope = priors.log_density(priors.given(t), centre)
    return surrogate._replace(reference=centre, gradient=-prior_slope)


def _plus(surrogate: Surrogate, places: Array, columns: Array) -> Surrogate:
    """Add `columns` to the information at `places`, and their transpose to those rows."""
    split, (groups, cross, dense) = surrogate.system.sparse_size, surrogate.information
    cross, dense = cross.copy(), dense.copy()
    cross[0][:, places - split] += columns[:split]
    dense[0][:, places - split] += columns[split:]
    dense[0][places - split] += columns[split:].T
    return surrogate._replace(information=Symmetric(groups, cross, dense))


def with_dispersion_curvature(surrogate: Surrogate, t: Array) -> Surrogate:
    """Return a surrogate with the same centre at `t`, whose marginal has the right curvature there.

    It is the surrogate itself where that needs no correction, or the correction breaks down.
    """
    posterior = surrogate.posterior
    if not (directions := _directions(posterior)) or not len(posterior.priors.scales):
        return surrogate
    places, units = map(np.array, zip(*directions, strict=True))
    centre, factor = surrogate.given(t)
    centred = centred_at(surrogate, t, centre)
    among, across = _lacking(centred, t, [_information_slope(centred, *d) for d in directions])
    among, across = among / np.outer(units, units), across / units

    # A scale pulls on the coefficients through the prior's slope, and they move by `moves` with s
    # held. So the coupling of s to them can carry the lacking term in (t, s).
    shifted = posterior.priors.given(t + _STEP * axes_of(surrogate, t))
    _, slopes = posterior.priors.log_density(shifted, centre)
    pulls = (slopes + centred.gradient) / _STEP
    pulls[:, places] = 0
    unit_steps = np.zeros((len(places), posterior.size))
    unit_steps[np.arange(len(places)), places] = 1
    solved = factor.solve_each([*pulls, *unit_steps])
    free, covariance = np.split(solved, [len(pulls)])
    if not all(np.isfinite(x).all() for x in (solved, among, across)):
        return surrogate
    precision = np.linalg.inv(covariance[:, places])
    regression = precision @ covariance
    moves = free - free[:, places] @ regression
    weights = np.linalg.lstsq(moves @ pulls.T, across)[0]
    coupling = pulls.T @ weights

    # Undo what the new coupling does to the marginal precision of s, and add the term in (s, s).
    shared = regression @ coupling
    coupling[places] = (among - shared - shared.T + weights.T @ moves @ coupling) / 2
    corrected = _plus(centred, places, coupling)
    return corrected if holds_at(corrected, centred, t) else surrogate


def holds_at(corrected: Surrogate, plain: Surrogate, t: Array) -> bool:
    """Say whether a correction is sound at the rows of `t`, or at least at the furthest of them.

    Its coupling is made for one value of the scales. At much larger ones, which few groups allow,
    it can outweigh the prior's precision and leave Q all but singular.
    """
    if len(t) > 1:
        distance = np.nan_to_num(np.abs(t - t.mean(axis=0)) / t.std(axis=0)).max(axis=1)
        t = t[np.argsort(-distance)[: max(plain.batches(1)[0].stop, _FEWEST_TRIED)]]
    change = corrected.given(t).factor.log_determinant - plain.given(t).factor.log_determinant
    return bool((change > -len(_directions(plain.posterior)) * np.log(_MOST_WIDENING)).all())
