"""Centring and diagonalising, with results that do not depend on the linear algebra library.

An inner product of functions is held as a *root*: a matrix whose columns have the same inner
products as the functions.
"""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_triangular

from distreg.arrays import Array
from distreg.bases.functions import Deviations, Functions, Piecewise
from distreg.data.points import Points, Weighted, chunks, join_roots
from distreg.errors import DataError


def data_root(functions: Functions | Deviations, points: Points) -> Array:
    """Return the root of the weighted mean, over the points, of products of the functions."""
    if not isinstance(functions, Piecewise) or points.count < 50 * len(functions.breaks):
        return points.root(functions.evaluate, functions.size)
    root = points.pieces.reduce(partial(_root_by_pieces, functions), join_roots)
    return root / np.sqrt(points.total)


def _root_by_pieces(functions: Piecewise, own: Weighted) -> Array:
    """Reduce the rows of each polynomial piece to a few, at a cost that the size does not raise."""
    table = functions.table
    powers = np.arange(table.shape[1])
    roots = np.zeros((len(table), len(powers), len(powers)))
    for rows in chunks(len(own.x), 1):
        pieces, u = functions.locate(own.x[rows])
        order = np.argsort(pieces, kind="stable")
        columns = np.empty((len(powers), len(u)))
        columns[0], u = np.sqrt(own.weights[rows])[order], u[order]
        for j in powers[1:]:
            columns[j] = columns[j - 1] * u
        ends = np.bincount(pieces).cumsum()
        for piece, (start, end) in enumerate(pairwise([0, *ends])):
            if end > start:
                roots[piece] = join_roots(roots[piece], columns[:, start:end].T)
    return join_roots(*(roots @ table))


def orthogonalise(root: Array, free: int) -> Array:
    """Return the combinations that make the first `free` functions orthonormal, in order.

    Each later function loses its projection on those, which changes no penalty.
    """
    q, r = np.linalg.qr(root[:, :free])
    if (np.abs(np.diag(r)) <= 1e-9 * np.linalg.norm(r, axis=0)).any():
        raise DataError(
            "its variables are collinear or take too few combinations of values. "
            "Leave one out, or give each a smooth of its own."
        )
    matrix = np.eye(root.shape[1])
    matrix[:free] = solve_triangular(
        r, np.hstack([np.diag(np.sign(np.diag(r))), -q.T @ root[:, free:]])
    )
    return matrix


def diagonalise(root: Array, penalty: Array, probes: Array) -> tuple[Array, Array]:
    """Return combinations that are orthogonal and have the identity as penalty, and their norms.

    Parameters
    ----------
    root : ndarray
        The root of the inner product.
    penalty : ndarray
        Positive definite, for the last functions. Those before them come out orthonormal.
    probes : ndarray
        The functions' values at arbitrary points, which settle signs.
    """
    free = root.shape[1] - len(penalty)
    scales = np.sqrt(np.abs(np.diag(penalty)))
    values, vectors = np.linalg.eigh(penalty / np.outer(scales, scales))
    whitener = vectors / np.sqrt(np.maximum(values, 1e-15)) / scales[:, None]
    matrix = orthogonalise(root, free)
    rough = matrix[:, free:] @ whitener
    _, norms, rotation = np.linalg.svd(root @ rough, full_matrices=False)
    matrix[:, free:] = orient(rough @ rotation.T, norms, probes)
    return matrix, np.maximum(norms, 1e-14 * norms[0])


def orient(vectors: Array, values: Array, probes: Array) -> Array:
    """Fix the sign of each eigenvector, and the rotation of those that share an eigenvalue.

    Regular grids and cycles have such ties. The eigenvalues come by decreasing magnitude.
    """
    apart = np.abs(np.diff(values)) > 1e-6 * np.abs(values[1:]) + 1e-15 * np.abs(values[0])
    blocks = []
    for block in np.split(vectors, np.flatnonzero(apart) + 1, axis=1):
        q, r = np.linalg.qr((probes[: block.shape[1]] @ block).T)
        blocks.append(block @ (q * np.copysign(1, np.diag(r))))
    return np.hstack(blocks)


def arbitrary(rows: int, columns: int) -> Array:
    """Return numbers in (0, 1) with no symmetry, the same at every call."""
    return np.random.default_rng(0).random((rows, columns))


def complement(columns: Array) -> Array:
    """Return an orthonormal basis of the vectors orthogonal to `columns`."""
    return np.linalg.qr(columns, "complete").Q[:, columns.shape[1] :]
