"""The nested Laplace approximation, step by step.

It has the form of INLA (Rue, Martino and Chopin 2009): a Gaussian for the coefficients b given the
scales t, inside a marginal posterior of t that need not be Gaussian. Both come from one quadratic
surrogate of the log likelihood, whose equations are in `surrogate`. It is made in four steps.

1. Find the best mode, where the surrogate is the Taylor expansion: `newton`, `modes`, `components`.
2. Unless the rows are very many, move it from the mode to the mean: `variational`.
3. With few rows to a group, correct its curvature in a dispersion such as sigma: `dispersion`.
4. Draw t from the marginal: `scale_draws`. A draw of b is then one from the Gaussian at that t.

A gaussian model in which a process could fit every row takes another way after step 2, which is
exact: `ridge_draws`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError
from distreg.inference.approximation import ridge
from distreg.inference.approximation.components import best_numbered_mode
from distreg.inference.approximation.dispersion import holds_at, with_dispersion_curvature
from distreg.inference.approximation.modes import RIVAL, Located, best_mode, mean_is_mode
from distreg.inference.approximation.newton import approach
from distreg.inference.approximation.ridge_draws import FINE, ROUGH, RidgeDraws, draw_ridge
from distreg.inference.approximation.scale_draws import draw_scales
from distreg.inference.approximation.scales import axes_of
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.approximation.variational import Gaussian, closest_gaussian, cubature
from distreg.model.posterior import Posterior

# With fewer rows than this to a coefficient, the mode takes a sigma to be a fifth too small.
CROWDED_ROWS = 3
# Where coefficients can fit some rows exactly, sigma runs off towards zero. These are distances
# from its start, in its units. At the first (1/400 of the start) the mode is in doubt. At the
# second (1e-11 of it) there is no noise at all.
_SUSPECT_DISTANCE, _NO_NOISE_DISTANCE = 6.0, 25.0
# Distances that differ between rows by less than this are one low level of noise, and no collapse.
_EVEN_DISTANCES = 3.0
# Fisher's z of a correlation within 1e-8 of 1, which no measurement has.
_PERFECT_CORRELATION = 9.5
# For the derivative of the prior's slope in the scales, which is exact but for rounding.
_DIFFERENCE_STEP = 1e-4
# Noise is added to this many draws at a time, so that it needs no second copy of them all.
_DRAWS_AT_ONCE = 100


class Approximation(NamedTuple):
    """All that is needed to draw from the approximation.

    Attributes
    ----------
    surrogate : Surrogate
    t_mode : array
        The mode of the scales' marginal.
    coordinates : array
        Draws of t.
    rivals : list of array
        The coefficients at other modes of similar weight.
    narrow, effective
        As for `ScaleDraws`.
    exact : RidgeDraws or None
        If set, the draws come from these, and not from the surrogate.
    """

    surrogate: Surrogate
    t_mode: Array
    coordinates: Array
    rivals: list[Array]
    narrow: bool = False
    effective: float = np.inf
    exact: RidgeDraws | None = None

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` draws of b and of t. Values of t are used again if there are too few."""
        if self.exact:
            return self.exact.draw(self.surrogate, count, rng)
        t, size = self.coordinates[:count], self.surrogate.posterior.size
        rounds = -(-count // len(t))
        repeated = np.tile(t, (rounds, 1))[:count]
        if self.narrow:
            return self._about_the_mode(repeated, rng), repeated
        b = np.empty((rounds, len(t), size))
        for batch in self.surrogate.batches(len(t)):
            conditional = self.surrogate.given(t[batch])
            b[:, batch] = conditional.at_many(rng.standard_normal(b[:, batch].shape))
        return b.reshape(-1, size)[:count], repeated

    def _about_the_mode(self, t: Array, rng: np.random.Generator) -> Array:
        """Draw b for each row of `t` from one factorisation, with a centre that is linear in t.

        The centre's derivative in t is Q^-1 times that of the prior's gradient.
        """
        priors, axes = self.surrogate.posterior.priors, axes_of(self.surrogate, self.t_mode)
        centre, factor = self.surrogate.given(self.t_mode)
        above, below = (
            priors.log_density(priors.given(self.t_mode + step * axes), centre)[1]
            for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP)
        )
        slopes = factor.solve_each(above - below) / (2 * _DIFFERENCE_STEP)
        steps = np.column_stack([np.ones(len(t)), (t - self.t_mode) @ axes.T])
        b = steps @ np.vstack([centre, slopes])
        for some in np.array_split(b, -(-len(b) // _DRAWS_AT_ONCE)):
            some += factor.unwhiten_many(rng.standard_normal((1, *some.T.shape)))[0].T
        return b


def approximate(
    posterior: Posterior, rng: np.random.Generator, rough: bool = False
) -> Approximation:
    """Fit the nested Laplace approximation. A `rough` one may have fewer draws of the scales."""
    surrogate, t, rivals = _at_the_mean(posterior, rng)
    if not (len(posterior.priors.scale_places) or posterior.priors.with_mixing):
        return Approximation(surrogate, t, t.copy(), rivals)
    on_ridge = has_ridge(posterior) and _has_process(posterior) and not rivals
    if on_ridge and (exact := draw_ridge(surrogate, t, ROUGH if rough else FINE, rng)):
        return Approximation(surrogate, t, exact.t, rivals, False, exact.effective, exact)
    corrected = with_dispersion_curvature(surrogate, t)
    drawn = draw_scales(corrected, t, rng)
    if corrected is surrogate or drawn.narrow or holds_at(corrected, surrogate, drawn.t):
        surrogate = corrected
    else:
        drawn = draw_scales(surrogate, t, rng)
    return Approximation(surrogate, t, drawn.t, rivals, drawn.narrow, drawn.effective)


def is_crowded(posterior: Posterior) -> bool:
    """Say whether coefficients are so many that the mode underrates the noise."""
    several = posterior.parameters != posterior.leading
    return several and not posterior.latent and posterior.size > posterior.nobs / CROWDED_ROWS


def has_ridge(posterior: Posterior) -> bool:
    """Say whether a model is crowded, and has few enough other unknowns for a `ridge`."""
    return is_crowded(posterior) and ridge.is_small(posterior)


def _has_process(posterior: Posterior) -> bool:
    """Say whether some prior is more than independent groups, for which step 3 does well."""
    linked = any(not part.term.sparse.independent for part in posterior.parts if part.term.sparse)
    return (
        linked or any(part.term.adapts for part in posterior.parts)
    ) and not posterior.priors.with_mixing


def locate(posterior: Posterior) -> Located:
    """Return the best mode or, in a crowded model, the closest Gaussian in its place.

    The search is made once for a posterior, and does not depend on the user's seed.
    """
    if posterior.located is None:
        rng = np.random.default_rng(0)
        if posterior.latent:
            posterior.located = best_numbered_mode(posterior, rng)
        elif is_crowded(posterior):
            q = _from_first_parameter(posterior, cubature(posterior, rng))
            posterior.located = Located(q.surrogate, q.t, [])
        else:
            posterior.located = best_mode(posterior)
    return posterior.located


def _at_the_mean(posterior: Posterior, rng: np.random.Generator) -> Located:
    """Take steps 1 and 2."""
    located = locate(posterior)
    surrogate, t, rivals = located
    if is_crowded(posterior):
        return located
    z = cubature(posterior, rng)
    require_noise(surrogate)
    others = [] if posterior.latent else posterior.later
    distances = _distances_from_start(surrogate, others)
    sound = distances.max() < _SUSPECT_DISTANCE
    # Few coefficients cannot fit all rows exactly, so little noise everywhere is real.
    if mean_is_mode(posterior) and (sound or np.ptp(distances) < _EVEN_DISTANCES):
        return located
    from_mode = closest_gaussian(surrogate, t, z)
    if sound:
        return Located(from_mode.surrogate, from_mode.t, rivals)
    # The rivals were weighed against a mode that is in doubt, and so are dropped.
    # Such a mode may lie in the neck of a funnel, where chains agree and never find its mouth. From
    # the mouth they do find the neck, so that start is kept unless it has far less mass.
    without_mode = _from_first_parameter(posterior, z)
    best = from_mode if from_mode.elbo > without_mode.elbo + RIVAL else without_mode
    return Located(best.surrogate, best.t, [])


def _from_first_parameter(posterior: Posterior, z: Array) -> Gaussian:
    """Find the closest Gaussian without the mode, from a fit of the first parameter alone.

    Where coefficients can fit some rows exactly, the mode runs off to no noise at all, though the
    posterior's mass does not.
    """
    surrogate, _ = approach(posterior, posterior.start, first_only=True)
    return closest_gaussian(surrogate, posterior.priors.start, z)


def _distances_from_start(surrogate: Surrogate, parameters: Sequence[int]) -> Array:
    """Return how far any of some parameters is from its start, by row and in its units."""
    posterior = surrogate.posterior
    before, after = map(posterior.probe_predictors, (posterior.priors.centre, surrogate.reference))
    moves = [np.abs(before[k] - after[k])[0] / posterior.units[k] for k in parameters]
    return np.max(np.broadcast_arrays(0.0, *moves), axis=0)


def require_noise(surrogate: Surrogate) -> None:
    """Refuse a mode at which the noise has all but vanished."""
    posterior = surrogate.posterior
    for part in posterior.copulas:
        if np.abs(surrogate.reference[:, part.coefficients]).max(initial=0) > _PERFECT_CORRELATION:
            raise DataError(
                f"The residuals that {part.term.name} links are perfectly correlated: some values "
                f"of {posterior.response_name} follow exactly from others. Look for rows or "
                "responses that are copies, sums or other functions of the rest, and drop them."
            )
    if posterior.latent:
        return
    # Only a positive parameter can be a spread or a precision. A shape or a probability may go far
    # for other reasons.
    if np.median(_distances_from_start(surrogate, posterior.spreads)) > _NO_NOISE_DISTANCE:
        raise DataError(
            f"The formula reproduces {posterior.response_name!r} exactly, so there is no noise "
            "to model. Check that the response varies, and is not computed from a predictor."
        )
