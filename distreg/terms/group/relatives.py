"""Group effects with a known covariance A between the groups: ``gr(g, cov=A)``.

With the covariance Sigma between one group's effects, all effects together have the covariance
A ⊗ Sigma, and so the precision K ⊗ Sigma^-1, where K is the inverse of A.

A pedigree has a sparse K, as long as ancestors without rows are kept. A phylogeny has a dense one,
whose cost grows as the cube of its size. There the levels without rows, u, are integrated out of
the fit. They are drawn afterwards, given the effects b of the others, o:

    u | b ~ Normal(-K_uu^-1 K_uo b,  K_uu^-1 ⊗ Sigma).
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from distreg.arrays import Array
from distreg.covariates.structures import Structure
from distreg.errors import DataError
from distreg.linalg.precision import SparsePrecision
from distreg.priors.field import FieldPrior
from distreg.priors.term import namespace
from distreg.terms.blocks import Block
from distreg.terms.group.covariance import Covariance
from distreg.terms.group.effects import GroupEffects
from distreg.terms.group.prior import GroupPrior
from distreg.terms.variables import TermDraws

# The most related levels whose matrix is inverted, and the most with rows under a dense precision.
MOST_INVERTED, MOST_DENSE = 5000, 2000
# A precision is dense if it links each level to more than this many others, on average.
_DENSE_LINKS = 30
# A partial correlation below this is the rounding of a zero.
_NO_LINK = 1e-9
# A level with less than this share of its variance left, given others, repeats them.
_SINGULAR = 1e-10


@dataclass(frozen=True, eq=False)
class Relatives:
    """A known covariance, in the form that the fit and its predictions need.

    Attributes
    ----------
    given : Structure
        As the user gave it.
    precision : Structure
        K, of the levels that are fitted.
    variance : float
        The mean of the diagonal of A: that of a group with no known relatives.
    others : tuple of str
        The levels that are integrated out.
    regression, root : array
        Their mean is `regression` times the fitted effects, and `root` is a root of K_uu^-1.
    """

    given: Structure
    precision: Structure
    variance: float
    others: tuple[str, ...]
    regression: Array
    root: Array


def _not_definite(given: Structure, at: int) -> DataError:
    return DataError(
        f"the matrix {given.name!r} is not positive definite. That shows at {given.labels[at]!r}, "
        "which may repeat other levels, or be correlated with them beyond what is possible."
    )


def _inverse(given: Structure) -> sparse.csr_array:
    """Invert each set of related levels by itself."""
    matrix = given.matrix
    _, families = connected_components(matrix)
    order, sizes = np.argsort(families, kind="stable"), np.bincount(families)
    if sizes.max() > MOST_INVERTED:
        raise DataError(
            f"the matrix {given.name!r} relates {sizes.max():,} levels, and the limit is "
            f"{MOST_INVERTED:,}. Leave out levels without rows, or give a sparse prec=."
        )
    matrix, blocks = matrix[order][:, order], []
    for start, stop in zip(sizes.cumsum() - sizes, sizes.cumsum(), strict=True):
        block = matrix[start:stop, start:stop].toarray()
        root, failed = lapack.dpotrf(block, lower=True)
        left = np.diag(root) ** 2 / np.diag(block) if not failed else np.zeros(1)
        if left.min() < _SINGULAR:
            raise _not_definite(given, order[start + (failed - 1 if failed else left.argmin())])
        lower = lapack.dpotri(root, lower=True)[0]
        sizes_of_entries = np.sqrt(np.outer(np.diag(lower), np.diag(lower)))
        lower[np.abs(lower) < _NO_LINK * sizes_of_entries] = 0
        blocks.append(sparse.coo_array(lower + np.tril(lower, -1).T))
    places = np.argsort(order)
    return sparse.csr_array(sparse.block_diag(blocks))[places][:, places]


def _is_dense(matrix: Structure) -> bool:
    return 2 * len(matrix.entries) > _DENSE_LINKS * len(matrix.labels)


@np.errstate(all="ignore")
def _variances(precision: Structure) -> Array:
    if _is_dense(precision) and len(precision.labels) <= MOST_INVERTED:
        return _inverse(precision).diagonal()
    pattern = SparsePrecision(len(precision.labels), precision.pairs)
    root = pattern.factor(precision.diagonal, precision.entries)
    if len(bad := np.flatnonzero(~(root.pivots > _SINGULAR * precision.diagonal))):
        raise _not_definite(precision, bad[0])
    return root.variances()


def learn_relatives(given: Structure, is_precision: bool, with_rows: Collection[str]) -> Relatives:
    """Prepare a covariance or a precision, of whose levels some have rows."""
    precision = given if is_precision else Structure.of(given.name, given.labels, _inverse(given))
    variance = float(np.mean(_variances(given) if is_precision else given.diagonal))
    labels = np.array(given.labels, object)
    kept = np.array([label in with_rows for label in given.labels])
    reducible = _is_dense(precision) and len(labels) <= MOST_INVERTED
    if reducible and kept.sum() > MOST_DENSE:
        raise DataError(
            f"the precision of {given.name!r} is dense, and {kept.sum():,} of its levels have "
            f"rows; the limit is {MOST_DENSE:,}. A pedigree or a tree has a sparse precision if it "
            "includes all ancestors."
        )
    if kept.all() or not reducible:
        return Relatives(given, precision, variance, (), np.zeros((0, 0)), np.zeros((0, 0)))
    whole = precision.matrix.toarray()
    root = np.linalg.inv(np.linalg.cholesky(whole[~kept][:, ~kept])).T
    whitened = root.T @ whole[~kept][:, kept]
    reduced = whole[kept][:, kept] - whitened.T @ whitened
    precision = Structure.of(given.name, tuple(labels[kept]), reduced)
    return Relatives(given, precision, variance, tuple(labels[~kept]), -root @ whitened, root)


class RelatedPrior(GroupPrior, FieldPrior):
    """The precision K ⊗ Sigma^-1, for a known K."""

    def __init__(self, covariance: Covariance, known: Structure) -> None:
        super().__init__(covariance, len(known.labels))
        q = covariance.size
        # Between two levels, the entries of Sigma^-1 that need not be zero.
        self._shared = np.arange(q * q) if covariance.cors else self._own_diagonal
        between = q * known.pairs[:, :, None] + np.array(np.divmod(self._shared, q))[:, None]
        self.pairs, self._known = np.hstack([between.reshape(2, -1), self.pairs]), known

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        inverse, log_determinant = self.covariance.inverse(hypers)
        xp, known = namespace(hypers), self._known

        def product(weights: Array, places: Any) -> Any:
            return (weights[:, None] * inverse[:, None, places]).reshape((hypers.shape[0], -1))

        entries = product(known.entries, self._shared)
        if self.covariance.cors:
            entries = xp.concatenate([entries, product(known.diagonal, self._own_pairs)], axis=1)
        log_determinant = self.shape[0] * log_determinant
        # The PyMC model has the hyperparameters' centring in their own variables.
        if xp is np:
            log_determinant += 2 * self.covariance.log_centring(hypers)
        return product(known.diagonal, self._own_diagonal), entries, log_determinant

    def spreads(self, hypers: Any) -> Any:
        return hypers[..., : self.shape[1]]

    to_pymc, raw = FieldPrior.to_pymc, FieldPrior.raw


class RelatedEffects(GroupEffects):
    """As `GroupEffects`, with the levels that were integrated out drawn given their relatives."""

    def __init__(
        self, block: Block, draws: TermDraws, root: Array, key: list[int], relatives: Relatives
    ) -> None:
        super().__init__(block, len(relatives.precision.labels), draws, root, key)
        self._relatives = relatives
        self._places = {label: at for at, label in enumerate(relatives.others)}

    @cached_property
    def _noise(self) -> Array:
        count, _, normals = self._root.shape
        return self.generator("").standard_normal((count, len(self._places), normals))

    def new_effects(self, label: str) -> Array:
        relatives = self._relatives
        if (at := self._places.get(label)) is None:
            return np.sqrt(relatives.variance) * super().new_effects(label)
        own = np.matvec(self._root, relatives.root[at] @ self._noise)
        return relatives.regression[at] @ self._draws.coefficients + own
