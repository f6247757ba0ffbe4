"""Correct the surrogate for how a dispersion changes the precision of many group effects.

With the effects u integrated out, the log posterior of a dispersion's coefficients d and of the
scales' coordinates t has the term ``-log det(H(d) + P(t)) / 2``, where H is the information about
u and P their prior precision. A quadratic surrogate has one H for all d. Its slope in d is right,
since it is averaged over u, but its curvature lacks that term's second derivatives in (d, d) and
(d, t). With two gaussian rows a group, that makes sigma up to 1.4 times too certain, and doubles
the trade-off between sigma and the groups' sd, so that their marginal may have no mode at all.

The lacking derivatives are found by differencing the log determinant. That in (d, d) is added to
the information. A surrogate cannot hold t, so that in (d, t) is carried by a coupling between d and
the other coefficients, whose centre moves with t.
"""

import itertools

import numpy as np

from distreg.arrays import Array, Indices
from distreg.inference.approximation.scales import axes_of
from distreg.inference.approximation.surrogate import Surrogate
from distreg.linalg.cholesky import Cholesky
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
# With two rows a group, the sd of each d should grow by the root of 2. Growth past this is a fault.
_MOST_WIDENING = 2
# `holds_at` tries one batch of factorisations, but no fewer than this.
_FEWEST_TRIED = 8


def _directions(posterior: Posterior) -> list[tuple[int, float]]:
    """Return the place and unit of each coefficient d; none if no correction is needed."""
    first = posterior.locations
    grouped = [p for p in posterior.parts if p.levels and p.parameter in first]
    if posterior.latent or not any(part.levels >= _FEWEST_GROUPS for part in grouped):
        return []
    if sum(part.prior.size for part in grouped) * _MOST_ROWS_PER_EFFECT < posterior.nobs:
        return []
    every, intercepts = [], []
    for k in (k for k in posterior.parameters if posterior.names[k] not in first):
        linear = linear_part(posterior.parts, posterior.names[k])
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
    """Return the second derivatives of half the log determinant, in (d, d) and in (t, d)."""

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


def _coupling(
    centred: Surrogate, factor: Cholesky, t: Array, places: Indices, among: Array, across: Array
) -> Array | None:
    """Return the columns C that, added to H at `places`, supply the lacking second derivatives.

    Write u for the coefficients other than d. Let G be the derivative in t of the prior's gradient
    in u. With d held, the centre of u moves with t by M = G Q_uu^-1. With t held, the centre of all
    coefficients moves with d by R. Once u is integrated out, C_u has added

        M C_u                                        to minus the second derivative in (t, d),
        R C_u + (R C_u)' - C_u' Q_uu^-1 C_u          to that in (d, d).

    The first must equal `across`, which is solved for a C_u of the form G'W. The rows of C at d
    then make up the difference between the second and `among`. The result is None on overflow.
    """
    priors = centred.posterior.priors
    shifted = priors.given(t + _STEP * axes_of(centred, t))
    g = (priors.log_density(shifted, centred.reference)[1] + centred.gradient) / _STEP
    g[:, places] = 0
    unit_steps = np.zeros((len(places), priors.size))
    unit_steps[np.arange(len(places)), places] = 1
    solved = factor.solve_each([*g, *unit_steps])
    if not all(np.isfinite(x).all() for x in (solved, among, across)):
        return None
    with_d_free, covariance_with_d = np.split(solved, [len(g)])
    r = np.linalg.inv(covariance_with_d[:, places]) @ covariance_with_d
    m = with_d_free - with_d_free[:, places] @ r
    w = np.linalg.lstsq(m @ g.T, across)[0]
    c = g.T @ w
    rc = r @ c
    # Halved, since these rows are added to H once as rows and once as columns.
    c[places] = (among - rc - rc.T + w.T @ m @ c) / 2
    return c


def with_dispersion_curvature(surrogate: Surrogate, t: Array) -> Surrogate:
    """Return a surrogate with the same centre at `t`, whose marginal has the right curvature there.

    It is the surrogate itself where that needs no correction, or the correction breaks down.
    """
    posterior = surrogate.posterior
    if not (directions := _directions(posterior)) or not len(posterior.priors.scale_places):
        return surrogate
    places, units = map(np.array, zip(*directions, strict=True))
    centre, factor = surrogate.given(t)
    centred = centred_at(surrogate, t, centre)
    among, across = _lacking(centred, t, [_information_slope(centred, *x) for x in directions])
    among, across = among / np.outer(units, units), across / units

    coupling = _coupling(centred, factor, t, places, among, across)
    if coupling is None:
        return surrogate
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
