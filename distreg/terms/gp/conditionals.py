"""The prior of a Gaussian process at some places: exact if they are few, and else sparse.

The joint density is a product of conditionals, each of one place given those before it. Vecchia
(1988) keeps only the nearest few of those. With the places in *maximin* order, each as far as it
can be from all before it, that is nearly exact at any length scale (Guinness 2018).

If u is the last row of the inverse Cholesky factor of a place's neighbours and itself, that place
adds uu' to the precision.
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import lapack, solve_triangular

from distreg.arrays import Array, Indices
from distreg.priors.field import FieldPrior, joined
from distreg.priors.term import Hint, namespace
from distreg.terms.gp.neighbours import add_conditionals
from distreg.terms.gp.process import ProcessPrior

# This share of the variance is added to each place's own, so that close places can be factored.
JITTER = 1e-8
# Given its neighbours, a value's sd changes by orders of magnitude with the length scale: a funnel
# that NUTS cannot enter. Writing the values as L z removes it. But z then costs a factorisation
# for each draw in `Fit.idata`, so that is done for at most so many places.
_MOST_UNCENTRED = 300


class ExactPrior(ProcessPrior, FieldPrior):
    """The inverse of the whole covariance of some `places`. `shared` is for `ProcessPrior`."""

    def __init__(self, places: Array, *shared: Any) -> None:
        super().__init__(*shared)
        self.size, self.shape = len(places), (len(places), 1)
        self.pairs = self._linked()
        self._squares = np.square(np.subtract(*places[self.pairs])).T

    def _linked(self) -> Indices:
        return np.array(np.triu_indices(self.size, 1), np.int64)[::-1].copy()

    def spreads(self, hypers: Any) -> Any:
        return hypers[..., :1]

    def _correlations(self, hypers: Any) -> Any:
        """Return those of the `pairs` (array or variable)."""
        squared = self._process.lengths(hypers) ** -2 @ self._squares
        return self._process.kernel.correlation(namespace(hypers).sqrt(squared))

    def _invert(self, correlations: Array, diagonal: Array, entries: Array, logs: Array) -> None:
        """Fill in each chain's inverse of the correlation matrix, and its log determinant."""
        above, matrix = ~np.tri(self.size, dtype=bool), np.zeros((self.size, self.size))
        for chain, own in enumerate(correlations):
            matrix[above] = own
            np.fill_diagonal(matrix, 1 + JITTER)
            # The transposed view is in Fortran's order, so LAPACK works in place.
            _, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            logs[chain] = np.nan if failed else -2 * np.log(matrix.diagonal()).sum()
            lapack.dpotri(matrix.T, lower=True, overwrite_c=True)
            diagonal[chain], entries[chain] = matrix.diagonal(), matrix[above]

    def precision(self, hypers: Array) -> tuple[Array, Array, Array]:
        count, variances = len(hypers), hypers[:, :1] ** 2
        diagonal, entries = np.zeros((count, self.size)), np.zeros((count, self.pairs.shape[1]))
        self._invert(self._correlations(hypers), diagonal, entries, logs := np.zeros(count))
        return diagonal / variances, entries / variances, logs - self.size * np.log(variances[:, 0])

    def _roots(self, places: Indices, hypers: Any) -> Any:
        """Return the Cholesky factors of the covariances of some sets (array or variable).

        `places` says where each set's pairs are among the `pairs`, below its diagonal.
        """
        below = joined(self._correlations(hypers), np.zeros(1))[places]
        correlations = below + below.mT + (1 + JITTER) * np.eye(places.shape[-1])
        return hypers[0] * namespace(hypers).linalg.cholesky(correlations)

    def _whitened(self, values: Any, places: Indices, hypers: Any) -> tuple[Any, Any]:
        """Return the z-scores and sds of the conditionals of sets of values, as variables."""
        roots = self._roots(places, hypers)
        z = pt.linalg.solve_triangular(roots, values, lower=True, b_ndim=1)
        return z, pt.diagonal(roots, axis1=-2, axis2=-1)

    def _all_places(self) -> Indices:
        places = np.full((self.size, self.size), -1)
        places[*self.pairs] = np.arange(self.pairs.shape[1])
        return places

    def log_density(self, b: Any, hypers: Any) -> Any:
        z, sd = self._whitened(b, self._all_places(), hypers)
        return -(z**2 / 2 + pt.log(sd)).sum()

    @property
    def _uncentred(self) -> bool:
        """Whether the PyMC form is the covariance's factor times standard normals."""
        return self.size <= _MOST_UNCENTRED

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:
        if not self._uncentred:
            return super().to_pymc(name, hypers, hint)
        import pymc as pm

        z = pm.Normal(name, shape=self.size)
        z.tag.start = self.raw(name, hint.coefficients[None], hint.hypers[None], hint)[name][0]
        return self._roots(self._all_places(), hypers) @ z

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
        if not self._uncentred:
            return super().raw(name, b, hypers, hint)
        places = self._all_places()
        z = [
            solve_triangular(self._roots(places, own), values, lower=True)
            for values, own in zip(b, hypers, strict=True)
        ]
        return {name: np.array(z)}


class NeighboursPrior(ExactPrior):
    """The product of each place's conditional given its `neighbours`."""

    def __init__(self, places: Array, neighbours: Indices, *shared: Any) -> None:
        self._sets = np.column_stack([neighbours, np.arange(len(places))])
        super().__init__(places, *shared)

    @property
    def _uncentred(self) -> bool:
        return False

    def _linked(self) -> Indices:
        """Also give each pair within a set its place among these, or -1 if one is missing."""
        first, second = (self._sets[:, at] for at in np.tril_indices(self._sets.shape[1], -1))
        low, high = np.minimum(first, second), np.maximum(first, second)
        keys, places = np.unique((self.size * low + high)[low >= 0], return_inverse=True)
        self._entries = np.full(low.shape, -1, np.int32)
        self._entries[low >= 0] = places
        return np.array(np.divmod(keys, self.size))[::-1].copy()

    def _invert(self, correlations: Array, diagonal: Array, entries: Array, logs: Array) -> None:
        add_conditionals(
            self._sets, self._entries, correlations, 1 + JITTER, diagonal, entries, logs
        )

    def log_density(self, b: Any, hypers: Any) -> Any:
        width = self._sets.shape[1]
        places = np.full((self.size, width, width), -1)
        places[:, *np.tril_indices(width, -1)] = self._entries
        z, sd = self._whitened(b[self._sets] * (self._sets >= 0), places, hypers)
        return -(z**2 / 2 + pt.log(sd))[:, -1].sum()
