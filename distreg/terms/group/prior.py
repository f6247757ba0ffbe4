"""The prior of normal group effects, which are independent between the groups."""

# TermPrior documents the methods.
# ruff: noqa: D102

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.priors.prior import Description
from distreg.priors.term import Estimate, Hint, TermPrior
from distreg.priors.transforms import raw_of_standard, standard_normal
from distreg.terms.group.covariance import Covariance, GroupDefault


class GroupPrior(TermPrior):
    """Each of so many `levels` has effects of one `covariance`; they run level by level."""

    def __init__(self, covariance: Covariance, levels: int) -> None:
        self.covariance, self.hypers, q = covariance, covariance.hypers, covariance.size
        self.shape, self.size = (levels, q), levels * q
        first, second = np.reshape(list(covariance.cors), (-1, 2)).astype(np.int64).T
        self.pairs = (np.array([first, second])[:, None] + q * np.arange(levels)[:, None]).reshape(
            2, -1
        )
        # Where one level's diagonal and pairs are in the inverse covariance; then all levels'.
        self._own_diagonal, self._own_pairs = (q + 1) * np.arange(q), q * first + second
        self._of_diagonal = np.tile(self._own_diagonal, levels)
        self._of_pairs = np.tile(self._own_pairs, levels)

    def columns(self, values: Array) -> Array:
        return values @ self.covariance.uncentring

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        inverse, log_determinant = self.covariance.inverse(hypers)
        levels = self.shape[0]
        return (
            inverse.take(self._of_diagonal, axis=1),
            inverse.take(self._of_pairs, axis=1),
            # The posterior takes half of this.
            levels * log_determinant + 2 * self.covariance.log_centring(hypers),
        )

    def scales(self, hypers: Any) -> dict[str, Any]:
        """Return the hyperparameters as the summary shows them (arrays or variables)."""
        return self.covariance.scales(hypers)

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        return uncentred(b, self.covariance.uncentring), self.scales(hypers)

    def internal(self, coefficients: Array) -> Array:
        return centred(coefficients, self.covariance.uncentring)

    def widened(self, estimate: Estimate) -> tuple[float, GroupDefault]:
        factors, default = self.covariance.stretches(estimate), self.covariance.default
        return np.log(factors).sum(), replace(default, stretch=factors * default.stretch)

    def describe(self) -> list[Description]:
        return self.covariance.describe()

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        return self.covariance.top_level(hypers)

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        return self.covariance.write_hypers(name, start)

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:
        return self.covariance.raw_hypers(name, hypers)

    def widths(self, hypers: Any) -> Any:
        """Return what multiplies each level's effects, (..., levels, 1) (array or variable)."""
        return np.ones((1, 1))

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:
        root, typical = self.covariance.root(hypers), self.covariance.root(hint.hypers)
        start = np.linalg.solve(typical, hint.coefficients.reshape(self.shape).T).T
        widths, usual = self.widths(hypers), self.widths(hint.hypers)
        information = hint.information.reshape(self.shape)
        sd = widths * pt.diagonal(root)
        z = standard_normal(name, sd, usual * np.diag(typical), information, start / usual)
        return (widths * z @ root.T).ravel()

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
        root, widths = self.covariance.root(hypers), self.widths(hypers)
        typical = self.widths(hint.hypers) * np.diag(self.covariance.root(hint.hypers))
        z = np.linalg.solve(root, b.reshape(-1, *self.shape).mT).mT / widths
        sd = widths * np.diagonal(root, axis1=1, axis2=2)[:, None]
        return {name: raw_of_standard(z, sd, typical, hint.information.reshape(self.shape))}


def uncentred(b: Any, uncentring: Array) -> Any:
    """Return internal coefficients as the summary's effects, (..., levels, q)."""
    effects = b.reshape((*b.shape[:-1], -1, len(uncentring)))
    # Many groups' draws are large, and so are copied only if they change.
    return effects if (uncentring == np.eye(len(uncentring))).all() else effects @ uncentring.T


def centred(effects: Array, uncentring: Array) -> Array:
    """Invert `uncentred`, for draws."""
    return (effects @ np.linalg.inv(uncentring).T).reshape(len(effects), -1)
