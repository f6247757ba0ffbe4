"""B-spline bases, and priors for their coefficients."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.bases import difference_matrix, even_bsplines
from distreg.bases.algebra import arbitrary, diagonalise
from distreg.bases.checks import MAX_COLUMNS, whole_number
from distreg.bases.functions import Piecewise
from distreg.errors import DataError, DataWarning, OptionError, warn
from distreg.extras.arguments import Dims, dimension, matrix, positive, response, vector
from distreg.extras.ridge import evidence
from distreg.priors.term import SLOPE_SCALE
from distreg.priors.transforms import whitened_normal
from distreg.terms.smooth.prior import SmoothPrior, learn_smooth

_MAX_DEGREE = 10


class BSplineBasis:
    """B-splines on evenly spaced knots.

    Parameters
    ----------
    n_knots : int, default 10
        The number of knots, the two at the ends included.
    degree : int, default 3
    limits : (float, float), optional
        The first and last knots. By default the range of the first `x` that is built.

    Attributes
    ----------
    n_basis : int
        The number of functions, ``n_knots + degree - 1``.

    Examples
    --------
    >>> basis = BSplineBasis(n_knots=3, degree=1)
    >>> basis.build([0, 1, 4])
    array([[1. , 0. , 0. ],
           [0.5, 0.5, 0. ],
           [0. , 0. , 1. ]])
    >>> basis.knots
    array([0., 2., 4.])
    """

    def __init__(self, n_knots: int = 10, degree: int = 3, *, limits: Any = None) -> None:
        self.degree = whole_number("degree", degree, 0, _MAX_DEGREE)
        self.n_knots = whole_number("n_knots", n_knots, 2, MAX_COLUMNS + 1 - self.degree)
        self.n_basis = self.n_knots + self.degree - 1
        self._functions: Piecewise | None = None
        if limits is not None:
            if len(ends := vector("limits", limits)) != 2 or ends[0] >= ends[1]:
                raise OptionError(f"limits must be a lower and an upper end, not {limits!r}.")
            self._functions = even_bsplines(ends[0], ends[1], self.n_basis, self.degree)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_knots={self.n_knots}, degree={self.degree})"

    @property
    def knots(self) -> Array | None:
        """The knots; None until they are placed."""
        return None if self._functions is None else self._functions.breaks.copy()

    def build(self, x: Any) -> Array:
        """Return the (n, n_basis) matrix at `x`, whose rows sum to one.

        The first call places the knots, and later calls keep them. Beyond the knots each function
        goes on as a straight line, with a `DataWarning`.
        """
        x = vector("x", x)
        if self._functions is None:
            if len(np.unique(x)) < 2:
                raise DataError("x needs two distinct values to place the knots. Or give limits=.")
            self._functions = even_bsplines(x.min(), x.max(), self.n_basis, self.degree)
        lower, upper = self._functions.breaks[[0, -1]]
        if beyond := int(((x < lower) | (x > upper)).sum()):
            warn(
                f"x lies beyond the knots, which run from {lower:g} to {upper:g}, in {beyond} of "
                "its rows. The basis is continued as a straight line there.",
                DataWarning,
            )
        return self._functions.evaluate(x[:, None])


class ZeroSumNormalBasis(BSplineBasis):
    """A `BSplineBasis` whose coefficients sum to zero, so that it can stand beside an intercept."""

    def prior(self, name: str, sigma: Any = 1.0, *, dims: Dims = None) -> Any:
        """Add the coefficients, a ``pm.ZeroSumNormal``, to the model in context.

        Parameters
        ----------
        name : str
        sigma : float or variable, default 1
            Their scale, in the units of the curve.
        dims : str, optional
            Their dimension, which is added to the model if it is new.

        Returns
        -------
        TensorVariable of shape (n_basis,)
        """
        dims = dimension(dims, range(self.n_basis))
        return pm.ZeroSumNormal(name, positive("sigma", sigma), shape=self.n_basis, dims=dims)


def penalized_spline(
    name: str,
    basis_matrix: Any,
    order: int = 2,
    *,
    sigma: Any = None,
    y: Any = None,
    scale: float | None = None,
    zero_sum: bool = False,
    dims: Dims = None,
) -> Any:
    """Add spline coefficients that follow a random walk to the model in context.

    Parameters
    ----------
    name : str
        Unless `sigma` is given, the model also gets ``{name}_sigma``.
    basis_matrix : array or pm.Data of shape (n, n_basis)
    order : {1, 2}, default 2
        The coefficients' differences of this order are independent normals. Order 1 smooths
        towards a constant, and order 2 towards a line.
    sigma : float or variable, optional
        The smoothing scale: the sd of those differences. By default it has the prior that
        ``s(x, bs='ps')`` has in a formula.
    y : array, optional
        The response of a linear model. It sets the default of `scale`, centres the prior of the
        curve's level, and lets the coefficients take a form in which NUTS seldom diverges.
    scale : float, optional
        The size of a substantial effect: by default the sd of `y`, or 1 without `y`. It scales the
        default prior of `sigma`, and the Student t priors of the curve's level and slope.
    zero_sum : bool, default False
        Whether the coefficients sum to zero, for a model that has an intercept of its own.
    dims : str, optional
        The coefficients' dimension, which is added to the model if it is new.

    Returns
    -------
    TensorVariable of shape (n_basis,)
        The curve is ``basis_matrix @ coefficients``.
    """
    values, order = matrix("basis_matrix", basis_matrix), whole_number("order", order, 1, 2)
    rows, size = values.shape
    if not order < size <= MAX_COLUMNS or not rows or not np.ptp(values, axis=0).any():
        raise DataError(
            f"basis_matrix needs {order + 1} to {MAX_COLUMNS} columns and rows that differ, as "
            f"BSplineBasis().build(x) gives. Its shape is {values.shape}."
        )
    if not isinstance(zero_sum, bool | np.bool_):
        raise OptionError(f"zero_sum must be True or False, not {zero_sum!r}.")
    if isinstance(scale, pt.Variable):
        raise OptionError("scale must be a number. For a variable smoothing scale, use sigma=.")
    y, unit = response(y, rows)
    scale = unit if scale is None else float(positive("scale", scale).data)
    dims = dimension(dims, range(size))

    # Directions that are orthogonal on the data have nearly independent posteriors.
    free = np.vander(np.linspace(-1, 1, size), order, increasing=True)[:, int(zero_sum) :]
    walk = np.hstack([free, np.linalg.pinv(difference_matrix(size, order))])
    root = np.pad(values @ walk / np.sqrt(rows), ((0, size), (0, 0)))
    turn, norms = diagonalise(root, np.eye(size - order), arbitrary(size, walk.shape[1]))

    # The prior's scale is the size of the wiggles, as in a formula, and `step` times it is sigma.
    step, start = 1 / np.linalg.norm(norms), np.array([scale / 2])
    prior = SmoothPrior(
        name, ["sd"], np.full((1, len(norms)), step**-2), learn_smooth(scale, 1), {}
    )
    if sigma is None:
        sd = prior.write_hypers(f"{name}_raw", start, None)
        pm.Deterministic(f"{name}_sigma", step * sd[0])
    else:
        sd = positive("sigma", sigma)[None] / step
    lines, wiggles = np.split(walk @ turn, [free.shape[1]], axis=1)
    guess = evidence(values @ wiggles, y)
    coefficients = wiggles @ whitened_normal(f"{name}_raw", 0.0, prior.diagonal(sd), *guess)
    if free.size:
        # Long tails let the data overrule a scale that was left at 1.
        trend = pm.StudentT(f"{name}_raw_trend", nu=3, sigma=SLOPE_SCALE, shape=free.shape[1])
        coefficients += scale * lines @ trend
    if y is not None and not zero_sum:
        coefficients += y.mean()
    return pm.Deterministic(name, coefficients, dims=dims)
