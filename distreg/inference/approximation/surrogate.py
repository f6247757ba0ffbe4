"""A quadratic stand-in for the log likelihood, under which the coefficients integrate out."""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.linalg.cholesky import Factor, factorise
from distreg.model.posterior import Expansion, Gaussian, Posterior
from distreg.model.system import Symmetric, System


class Conditional(NamedTuple):
    """The Gaussian posterior of a system's coefficients, given the hyperparameters."""

    centre: Array
    factor: Factor

    def at(self, z: Array) -> Array:
        """Return the coefficients whose whitened values are `z`."""
        return self.centre + self.factor.colour(z)

    def at_many(self, z: Array) -> Array:
        """Apply `at` to (draws, chains, coefficients)."""
        return self.centre + self.factor.colour_many(z.transpose(1, 2, 0)).transpose(2, 0, 1)


class Surrogate(NamedTuple):
    """``gradient @ d - d @ information @ d / 2``, where ``d`` is the step from the reference.

    Its arrays have one row for all chains, or a row for each. The reference covers all of the
    model's coefficients; the gradient and information only those of the system.
    """

    posterior: Posterior
    system: System
    reference: Array
    gradient: Array
    information: Symmetric

    def conditional(self, prior: Gaussian) -> Conditional:
        """Combine with the prior of each chain."""
        system = self.system
        factor = factorise(system, _with_prior(system, self.information, prior))
        pull = self.posterior.times_precision(prior, prior.mean - self.reference)
        step = factor.colour(factor.solve(self.gradient + pull[:, system.index]))
        return Conditional(self.reference[:, system.index] + step, factor)

    def whiten(self, prior: Gaussian, conditional: Conditional, b: Array) -> Array:
        """Invert `conditional.at`, for the system's part of all coefficients `b`."""
        index, gap = self.system.index, np.zeros(b.shape)
        gap[:, index] = b[:, index] - conditional.centre
        product = self.posterior.times_precision(prior, gap)[:, index]
        return conditional.factor.solve(product + self._times(gap[:, index]))

    def _times(self, x: Array) -> Array:
        return self.system.multiply(self.information, x)

    def slope(self, b: Array) -> Array:
        """Return the gradient at all coefficients `b`, for the system's."""
        return self.gradient - self._times((b - self.reference)[:, self.system.index])

    def value(self, b: Array) -> Array:
        """Evaluate at `b`. This and the next two methods are for a system of all parameters."""
        step = b - self.reference
        return np.vecdot(step, self.gradient - self._times(step) / 2)

    def marginal(self, t: Array) -> Array:
        """Return the log posterior of coordinates `t`, with the coefficients integrated out."""
        result = np.empty(len(t))
        for batch in self.batches(len(t)):
            prior = self.posterior.prior(t[batch])
            centre, factor = self.conditional(prior)
            log_prior, _ = self.posterior.log_prior(prior, centre)
            result[batch] = self.value(centre) + log_prior - factor.log_determinant
        return np.where(np.isfinite(result), result, -np.inf)

    def towards(self, other: "Surrogate", share: float) -> "Surrogate":
        """Return the weighted average of this function and another."""
        own = self.slope(other.reference)
        pairs = zip((own, *self.information), (other.gradient, *other.information), strict=True)
        gradient, *information = ((1 - share) * old + share * new for old, new in pairs)
        return other._replace(gradient=gradient, information=Symmetric(*information))

    @property
    def entries(self) -> int:
        """The size of one factorisation."""
        return sum(block[0].size for block in self.information)

    @property
    def dear(self) -> bool:
        """Whether factorisations take long enough to be worth saving."""
        return self.entries > 10_000

    def batches(self, count: int) -> list[slice]:
        """Split `count` factorisations into batches of bounded memory."""
        step = max(2**17 // self.entries, 1)
        return [slice(start, start + step) for start in range(0, count, step)]


def _with_prior(system: System, information: Symmetric, prior: Gaussian) -> Symmetric:
    count, split = len(prior.diagonal), system.sparse_size
    matrix = Symmetric(*(block.repeat(count // len(block), axis=0) for block in information))
    diagonal = prior.diagonal[:, system.index]
    matrix.dense.reshape(count, -1)[:, :: system.size - split + 1] += diagonal[:, split:]
    if split:
        matrix.groups[:, system.diagonal] += diagonal[:, :split]
        for key, positions in system.pairs.items():
            matrix.groups[:, positions] += prior.off[key]
    return matrix


def fit_surrogate(posterior: Posterior, b: Array, t: Array, cautious: bool = False) -> Surrogate:
    """Expand the likelihood in all coefficients, on average over the rows of `b`.

    At one point this is the Taylor expansion. Over draws from the posterior it also takes in the
    skewness that moves the mean away from the mode. `t` is a typical row of coordinates. A
    cautious expansion is for use far from the mode.
    """
    system = posterior.system(posterior.parameters)
    expansion = posterior.expand(system, b, average=True, rough=cautious)
    if cautious:
        information = expansion.information(1.0)
    else:
        information = _never_negative(system, expansion, posterior.prior(t))
    return Surrogate(posterior, system, b.mean(axis=0)[None], expansion.gradient, information)


def _never_negative(system: System, expansion: Expansion, prior: Gaussian) -> Symmetric:
    """Mend the information as little as will keep the posterior proper under a far wider prior."""
    faint = prior._replace(
        diagonal=1e-5 * prior.diagonal, off={key: 1e-5 * x for key, x in prior.off.items()}
    )
    for share in (0.0, 0.1, 0.25, 0.5, 1.0):
        information = expansion.information(share)
        if not system.sparse_size and np.isfinite(information.dense).all():
            size = np.sqrt(np.abs(np.diag(information.dense[0])) + prior.diagonal[0])
            values, vectors = np.linalg.eigh(information.dense[0] / size / size[:, None])
            # A slope with no curvature would promise endless gain under a wider and wider prior.
            slopes = (expansion.gradient[0] / size) @ vectors
            lift = np.where(values < 0, np.minimum(slopes**2, 0.1 - values) - values, 0.0)
            root = size[:, None] * vectors * np.sqrt(lift)
            return information._replace(dense=information.dense + root @ root.T)
        factor = factorise(system, _with_prior(system, information, faint))
        if np.isfinite(factor.log_determinant).all():
            break
    return _with_prior(system, information, faint)
