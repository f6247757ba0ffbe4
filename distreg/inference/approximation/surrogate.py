"""A quadratic stand-in for f, the log likelihood, under which the coefficients integrate out.

About a reference point r, with a gradient g and an information H, the *surrogate* is

    s(b) = g'(b - r) - (b - r)' H (b - r) / 2.

With s in place of f, the coefficients given the scales t are Gaussian:

    Q(t) = H + P(t),        centre(t) = r + Q(t)^-1 [g + P(t) (m(t) - r)],

where Q is their precision. Integrating them out leaves the log marginal posterior of the scales, up
to a constant:

    s(centre(t)) + log p(centre(t), t) - log det Q(t) / 2.

Neither needs the data, so each value of t costs one Cholesky factorisation and no pass over the
data. For a gaussian response with a known sigma, both are exact.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.linalg.cholesky import Cholesky, factorise
from distreg.linalg.sparse import add_entries
from distreg.linalg.symmetric import Symmetric
from distreg.model.joint_prior import ConditionalPrior
from distreg.model.posterior import Expansion, Posterior
from distreg.model.system import System
from distreg.priors.term import CONSTRAINT_SD

# From about a hundred dense coefficients on, a factorisation costs more than Python's overhead.
_EXPENSIVE_ENTRIES = 10_000
# A batch of factorisations holds about a megabyte, which stays in the processor's cache.
_BATCH_ENTRIES = 2**17
# H must keep Q positive definite under a prior of this share of P: at scales 300 times as large.
_FAINT_PRIOR = 1e-5
# The cautions to try, as in `Expansion`, until it does. The last always does.
_CAUTIONS = (0.0, 0.1, 0.25, 0.5, 1.0)
# A negative eigenvalue is replaced by at most its absolute value plus this. A typical one is 1.
_MOST_ADDED = 0.1


class Conditional(NamedTuple):
    """The Gaussian of a system's coefficients given the scales: its centre, and the root of Q."""

    centre: Array
    factor: Cholesky

    def at(self, z: Array) -> Array:
        """Return the coefficients whose whitened values are `z`."""
        return self.centre + self.factor.unwhiten(z)

    def at_many(self, z: Array) -> Array:
        """Apply `at` to (draws, chains, coefficients)."""
        return self.centre + self.factor.unwhiten_many(z.transpose(1, 2, 0)).transpose(2, 0, 1)


class Surrogate(NamedTuple):
    """The quadratic s(b): its reference r, gradient g and information H.

    The first axis of its arrays has one entry for all chains, or one for each. A `system` may hold
    the coefficients of only some parameters. The gradient and information then cover only those,
    and the others stay at the reference.
    """

    posterior: Posterior
    system: System
    reference: Array
    gradient: Array
    information: Symmetric

    def factor(self, prior: ConditionalPrior) -> Cholesky:
        """Factor Q for each chain."""
        return _factor(self.system, self.information, prior)

    def curvatures(self, place: slice) -> tuple[Array, Array]:
        """Return H among some dense coefficients, and no weights; or else its X' and W."""
        dense = self.system.dense_place(place)
        return np.ascontiguousarray(self.information.dense[:, dense, dense]), np.empty((1, 0))

    def conditional(self, prior: ConditionalPrior) -> Conditional:
        """Combine with the prior of each chain."""
        system, factor = self.system, self.factor(prior)
        prior_slope = prior.times_precision(prior.mean - self.reference)
        step = factor.solve(self.gradient + prior_slope[:, system.span])
        return Conditional(self.reference[:, system.span] + step, factor)

    def given(self, t: Array) -> Conditional:
        """Return the `conditional` at each row of coordinates."""
        return self.conditional(self.posterior.priors.given(t))

    def given_others(self, system: System, b: Array) -> "Surrogate":
        """Return the surrogate of some parameters, for each row's values of the others.

        It is expanded about this one's reference. Were it to depend on the present values of its
        own coefficients, a move that used it would not be reversible.
        """
        if system is self.system:
            return self
        b = b.copy()
        b[:, system.span] = self.reference[:, system.span]
        gradient, information = self.posterior.expand(system, b, average=False, rough=True)
        return Surrogate(self.posterior, system, b, gradient, information(1.0))

    def whiten(self, prior: ConditionalPrior, conditional: Conditional, b: Array) -> Array:
        """Invert `conditional.at`, for the system's part of all coefficients `b`."""
        index, gap = self.system.span, np.zeros(b.shape)
        gap[:, index] = b[:, index] - conditional.centre
        # With Q = LL', the whitened gap is L' gap = L^-1 Q gap.
        by_prior = prior.times_precision(gap)[:, index]
        return conditional.factor.forward_solve(by_prior + self._times(gap[:, index]))

    def distance(self, t: Array, b: Array) -> float:
        """Return the Mahalanobis distance of one row `b` from the Gaussian at one row `t`."""
        prior = self.posterior.priors.given(t)
        return float(np.linalg.norm(self.whiten(prior, self.conditional(prior), b)))

    def _times(self, x: Array) -> Array:
        return self.system.multiply(self.information, x)

    def slope(self, b: Array) -> Array:
        """Return the gradient of s at all coefficients `b`, in those of the system."""
        return self.gradient - self._times((b - self.reference)[:, self.system.span])

    def value(self, b: Array) -> Array:
        """Return s(b). This and the next four methods are for a system of all parameters."""
        step = b - self.reference
        return np.vecdot(step, self.gradient - self._times(step) / 2)

    def log_weight(self, b: Array) -> Array:
        """Return f(b) - s(b), which is the log importance weight of a draw from the Gaussian."""
        return self.posterior.log_non_gaussian(b)[0] - self.value(b)

    def marginal(self, t: Array) -> Array:
        """Return the log posterior of coordinates `t`, with the coefficients integrated out."""
        result, priors = np.empty(len(t)), self.posterior.priors
        for batch in self.batches(len(t)):
            prior = priors.given(t[batch])
            result[batch] = self.marginal_at(prior, self.conditional(prior))
        return np.where(np.isfinite(result), result, -np.inf)

    def marginal_at(self, prior: ConditionalPrior, conditional: Conditional) -> Array:
        """Return the `marginal` where the `conditional` is known. It may be NaN."""
        log_prior, _ = self.posterior.priors.log_density(prior, conditional.centre)
        return self.value(conditional.centre) + log_prior - conditional.factor.log_determinant

    def towards(self, other: "Surrogate", share: float) -> "Surrogate":
        """Return the quadratic ``(1 - share) * self + share * other``."""
        own = self.slope(other.reference)
        pairs = zip((own, *self.information), (other.gradient, *other.information), strict=True)
        gradient, *information = ((1 - share) * old + share * new for old, new in pairs)
        return other._replace(gradient=gradient, information=Symmetric(*information))

    @property
    def information_diagonal(self) -> Array:
        """That of the first chain's H."""
        groups, _, dense = self.information
        return np.concatenate([groups[0, self.system.diagonal], np.diag(dense[0])])

    @property
    def entries(self) -> int:
        """The size of one factorisation."""
        return sum(block[0].size for block in self.information)

    @property
    def expensive(self) -> bool:
        """Whether factorisations take long enough to be worth saving."""
        return self.entries > _EXPENSIVE_ENTRIES

    def batches(self, count: int) -> list[slice]:
        """Split `count` factorisations into batches of bounded memory."""
        step = max(_BATCH_ENTRIES // self.entries, 1)
        return [slice(start, start + step) for start in range(0, count, step)]


def _plus_prior(system: System, information: Symmetric, prior: ConditionalPrior) -> Symmetric:
    """Return Q = H + P without the constraints, one for each chain."""
    count, split = len(prior.diagonal), system.sparse_size
    matrix = Symmetric(*(block.repeat(count // len(block), axis=0) for block in information))
    diagonal = prior.diagonal[:, system.span]
    matrix.dense.reshape(count, -1)[:, :: system.size - split + 1] += diagonal[:, split:]
    if split:
        add_entries(
            system.diagonal, np.arange(split), np.ascontiguousarray(diagonal), matrix.groups
        )
        add_entries(system.positions, system.entries, prior.off, matrix.groups)
    return matrix


def _factor(system: System, information: Symmetric, prior: ConditionalPrior) -> Cholesky:
    """Factor Q.

    Without its constraints Q may be singular. So the sparse part is factored with one coefficient
    anchored for each, and the anchors are taken out again as the constraints are put in.
    """
    count = len(prior.diagonal)
    if count > len(information.dense) and not (prior.hypers.size or system.sparse_size):
        # Without hyperparameters all chains have one Q, and one copy is more likely to be cached.
        first = prior._replace(diagonal=prior.diagonal[:1])
        return factorise(system, _plus_prior(system, information, first)).shared(count)
    matrix = _plus_prior(system, information, prior)
    if not len(system.constraints):
        return factorise(system, matrix)
    firmness = prior.firmness[:, system.constraints]
    matrix.groups[:, system.diagonal[system.anchors]] += firmness
    weights = np.hstack([firmness / CONSTRAINT_SD**2, -firmness])
    return factorise(system, matrix).constrained(system.constraint_rows, weights)


def fit_surrogate(posterior: Posterior, b: Array, t: Array, cautious: bool = False) -> Surrogate:
    """Expand f in all coefficients, on average over the rows of `b`.

    At one point this is the Taylor expansion. Over draws from the posterior it also takes in the
    skewness that moves the mean away from the mode. `t` is a typical row of coordinates. A
    `cautious` expansion has a caution of 1, and is for use far from the mode.
    """
    system = posterior.system(posterior.parameters)
    expansion = posterior.expand(system, b, average=True, rough=cautious)
    if cautious:
        information = expansion.information(1.0)
    else:
        prior = posterior.priors.loosened(posterior.priors.given(t))
        information = _never_negative(system, expansion, prior)
    return Surrogate(posterior, system, b.mean(axis=0)[None], expansion.gradient, information)


def _never_negative(system: System, expansion: Expansion, prior: ConditionalPrior) -> Symmetric:
    """Return H, changed as little as will keep Q positive definite at much larger scales.

    A likelihood that is not log-concave can curve upwards. The prior may hide that at the present
    scales, but their marginal would then rise without bound towards larger ones.
    """
    faint = prior.scaled(_FAINT_PRIOR)
    for caution in _CAUTIONS:
        information = expansion.information(caution)
        if not system.sparse_size and np.isfinite(information.dense).all():
            return _with_eigenvalues_lifted(information, expansion.gradient[0], prior.diagonal[0])
        # With group effects there is no cheap eigendecomposition, but a factorisation can be tried.
        if np.isfinite(_factor(system, information, faint).log_determinant).all():
            break
    return _plus_prior(system, information, faint)


def _with_eigenvalues_lifted(information: Symmetric, gradient: Array, prior: Array) -> Symmetric:
    """Make the negative eigenvalues of a dense H, scaled to Q's diagonal, positive."""
    size = np.sqrt(np.abs(np.diag(information.dense[0])) + prior)
    scaled = information.dense[0] / size / size[:, None]
    # Most often there is none, which a Cholesky factorisation shows in a tenth of the time.
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(scaled)
        return information
    values, vectors = np.linalg.eigh(scaled)
    # A slope with no curvature would promise endless gain under a wider and wider prior. With its
    # own square as the curvature, it promises half a nat.
    slopes = (gradient / size) @ vectors
    lift = np.where(values < 0, np.minimum(slopes**2, _MOST_ADDED - values) - values, 0.0)
    root = size[:, None] * vectors * np.sqrt(lift)
    return information._replace(dense=information.dense + root @ root.T)
