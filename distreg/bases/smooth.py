"""The fitted smooth, and the centring, diagonalising and scaling that every basis shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Array
from distreg.bases.algebra import arbitrary, data_root, diagonalise, orthogonalise
from distreg.bases.functions import Deviations, Functions, Piecewise, Tensor
from distreg.bases.raw import RawBasis
from distreg.bases.warps import Warp
from distreg.data.points import Points, chunks


@dataclass(frozen=True, eq=False)
class Smooth:
    """A basis with diagonal penalties, made by `make_smooth`.

    Attributes
    ----------
    functions : Piecewise, ThinPlate, Tensor, Spherical or Deviations
        The columns, as functions of ``(x - origin) / unit``.
    origin, unit : ndarray of shape (d,)
    penalties : ndarray of shape (m, size)
        The prior precision of column `j` is the sum over `i` of ``penalties[i, j] / sd[i]**2``.
        Unpenalised columns come first and are orthonormal on the data. The others are orthogonal
        to them there, and with every `sd` at 1 their prior variance averages 1 over the data.
    k : tuple of int
        The `k` in force: one per margin of a tensor product, else one.
    limits : ndarray of shape (d, 2)
        The range of the data and of any given knots, beyond which the columns are linear; infinite
        for a cycle.
    shape : str or None
        Holds when the coefficients of all columns with a penalty are non-negative. With those at
        1 the smooth is a line, or a parabola, with a root mean square of 1 on the data.
    warps : ndarray of shape (d, 2) or None
        If a variable is skewed, the centre and width of each one's `Warp`, standardised.
    root : ndarray of shape (size, size) or None
        The length of ``root @ coefficients`` is the curve's root mean square over the data. A file
        of format version 1 has none.
    widens : bool
        Whether intervals widen beyond the data. A file of format version 1 keeps its own numbers.
    """

    functions: Functions | Deviations
    origin: Array
    unit: Array
    penalties: Array
    k: tuple[int, ...]
    limits: Array
    shape: str | None
    warps: Array | None = None
    root: Array | None = None
    widens: bool = True

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.functions.size

    @property
    def curves(self) -> int:
        """How many times its columns repeat a basis of size `k`: once, or for each contrast."""
        return self.functions.contrasts.shape[1] if isinstance(self.functions, Deviations) else 1

    def standardise(self, x: Array) -> Array:
        """Return the arguments of `functions` at `x`, of shape (n, d)."""
        return (x - self.origin) / self.unit

    def stiffness(self, u: Array, axis: int = 0) -> Array:
        """Return the penalty's weight at standardised values of a variable; 1 unless skewed."""
        return np.ones_like(u) if self.warps is None else Warp(*self.warps[axis]).stiffness(u)

    def evaluate(self, x: Array) -> Array:
        """Return the columns, of shape (n, size), at `x`, of shape (n, d)."""
        values = np.empty((len(x), self.size))
        for rows in chunks(len(x), self.size):
            values[rows] = self.functions.evaluate(self.standardise(x[rows]))
        return values


def single(raw: RawBasis, points: Points) -> tuple[Functions, Array]:
    """Return functions that are orthogonal on the data, the constant first, and their penalty."""
    size, rank = raw.functions.size, len(raw.penalty)
    root = data_root(raw.functions, points)
    matrix, norms = diagonalise(root, raw.penalty, _probes(raw))
    matrix[:, -rank:] /= np.linalg.norm(norms)
    return raw.functions.combine(matrix), np.repeat([[0.0, 1.0]], [size - rank, rank], axis=1)


def tensor(
    raws: Sequence[RawBasis], points: Points, *, main_effects: bool, centre: bool
) -> tuple[Functions, Array]:
    """Return a tensor product, the constant first, and one penalty per margin."""
    margins, diagonals = zip(
        *(_margin(raw, points, axis, main_effects) for axis, raw in enumerate(raws)),
        strict=True,
    )
    penalties = np.array([grid.ravel() for grid in np.meshgrid(*diagonals, indexing="ij")])
    penalties = np.pad(penalties, ((0, 0), (1, 0)))
    order = np.argsort(penalties.any(axis=0), kind="stable")
    if main_effects:
        order = np.delete(order, 1)  # The product of the margins' constants repeats the constant.
    functions = Tensor(margins, np.eye(penalties.shape[1])[:, order])
    penalties = penalties[:, order]
    free = int(np.sum(~penalties.any(axis=0)))
    root = data_root(functions, points)
    # An uncentred interaction has no constant to give its means to.
    first = 0 if main_effects or centre else 1
    matrix = np.eye(functions.size)
    matrix[first:, first:] = orthogonalise(root[:, first:], free - first)
    variances = np.sum((root @ matrix[:, free:]) ** 2, axis=0) / penalties[:, free:].sum(axis=0)
    return functions.combine(matrix), penalties * variances.sum()


def _margin(raw: RawBasis, points: Points, axis: int, constant: bool) -> tuple[Piecewise, Array]:
    """Return functions that are orthonormal at the nodes, and their diagonal penalty."""
    matrix = np.eye(raw.functions.size)
    if not constant:
        own = points.mapped(lambda x: x[:, axis])
        matrix = orthogonalise(data_root(raw.functions, own), 1)[:, 1:]
    root = raw.functions.evaluate(raw.nodes) @ matrix / np.sqrt(len(raw.nodes))
    turn, norms = diagonalise(root, raw.penalty, _probes(raw) @ matrix)
    turn[:, -len(norms) :] /= norms
    functions = raw.functions.combine(matrix @ turn)
    assert isinstance(functions, Piecewise)
    # Each margin alone has a prior variance of 1, so that the margins' scales are comparable.
    return functions, np.pad(np.sum(norms**2) / norms**2, (functions.size - len(norms), 0))


def _probes(raw: RawBasis) -> Array:
    return raw.functions.evaluate(arbitrary(raw.functions.size, raw.nodes.shape[1]))
