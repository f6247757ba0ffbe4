"""The Laplace approximation of any continuous PyMC model."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from scipy.optimize import minimize

from distreg.arrays import Array
from distreg.errors import InferenceError, InferenceWarning, OptionError, check_choice, warn
from distreg.extras.trees import labelled

# The warning's limits on the error of a mean and of a 95% interval's end, in posterior sd.
MEAN_LIMIT, INTERVAL_LIMIT = 0.5, 0.75
CHECK_POINTS = 1000
# Below this, an eigenvalue of the Hessian scaled to a unit diagonal is rounding error.
FLAT = 1e-12


def fit_laplace(
    model: pm.Model | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    initvals: dict | None = None,
    seed: Any = None,
) -> xr.DataTree:
    """Approximate a posterior by the Gaussian at its mode, on the unconstrained scale.

    Parameters
    ----------
    model : pymc.Model, optional
        A model whose free variables are all continuous; by default the one in context.
    draws, chains : int
        The shape of the result. All draws are independent.
    initvals : dict, optional
        Where the search for the mode starts, by variable, as in `pymc.sample`.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same draws.

    Returns
    -------
    xarray.DataTree
        Groups ``posterior`` (free variables and deterministics), ``observed_data`` and
        ``constant_data`` as from `pymc.sample`, and ``fit``, with the Gaussian's ``mean_vector``
        and ``covariance_matrix`` on the unconstrained scale.

    Raises
    ------
    InferenceError
        If there is a discrete variable, no mode is found, or the Hessian is not positive definite.

    Warns
    -----
    InferenceWarning
        If the posterior is far from that Gaussian.
    """
    model = pm.modelcontext(model)
    for name, count in {"draws": draws, "chains": chains}.items():
        if not isinstance(count, Integral) or count < 1:
            raise OptionError(f"{name} must be a positive whole number, not {count!r}.")
    if not model.free_RVs:
        raise InferenceError("The model has no free variables to fit.")
    if discrete := [repr(value.name) for value in model.discrete_value_vars]:
        raise InferenceError(
            f"fit_laplace needs continuous variables. Sum out {', '.join(discrete)} with "
            "marginalize, or use pm.sample()."
        )
    for key in initvals or {}:
        choices = [v.name for v in model.free_RVs + model.value_vars]
        check_choice("variable in initvals", getattr(key, "name", key), dict.fromkeys(choices))

    density = _Density(model, initvals)
    # The search and the check both try points where the density overflows or is undefined.
    with np.errstate(all="ignore"):
        mode, root = _find_mode(density)
        _check(density, mode, root)
    noise = np.random.default_rng(seed).standard_normal((chains * draws, mode.size))
    columns = zip(*(density.outputs(x) for x in mode + noise @ root.T), strict=True)
    posterior = {
        name: np.reshape(column, (chains, draws, *np.shape(column[0])))
        for name, column in zip(density.names, columns, strict=True)
    }
    fit = {"mean_vector": ("rows", mode), "covariance_matrix": (("rows", "columns"), root @ root.T)}
    groups = {
        "posterior": labelled(posterior, model),
        "fit": xr.Dataset(fit, coords={"rows": density.labels, "columns": density.labels}),
        "observed_data": labelled(find_observations(model), model, sample_dims=()),
        "constant_data": labelled(find_constants(model), model, sample_dims=()),
    }
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


class _Density:
    """A model's negative log posterior, as a function of one unconstrained vector.

    `labels` names each entry of the vector, and `owners` the variable that it belongs to.
    """

    def __init__(self, model: pm.Model, initvals: dict | None) -> None:
        point = make_initial_point_fn(model=model, overrides=initvals, return_transformed=True)(0)
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self.start = np.concatenate([point[v.name].ravel() for v in values]).astype(float)
        self.labels, self.owners = [], []
        for rv, value in zip(model.free_RVs, values, strict=True):
            for index in np.ndindex(point[value.name].shape):
                self.labels.append(value.name + (str(list(index)) if index else ""))
                self.owners.append(rv.name)

        shown = model.free_RVs + model.deterministics
        self.names = [variable.name for variable in shown]
        graphs = [-model.logp(), *model.replace_rvs_by_values(shown)]
        (loss, *outputs), x = join_nonshared_inputs(point, graphs, values)
        loss, direction = rewrite_pregrad(loss), x.type()
        try:
            gradient = pytensor.grad(loss, x, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise InferenceError(f"fit_laplace needs the model's gradient: {error}") from error
        build = partial(model.compile_fn, point_fn=False, on_unused_input="ignore")
        self.evaluate = build([loss, gradient], inputs=[x])
        self.outputs = build(outputs, inputs=[x])
        try:
            product = pytensor.grad(pt.dot(gradient, direction), x, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            self._product = None
        else:
            self._product = build(product, inputs=[x, direction])

    def __call__(self, x: Array) -> tuple[float, Array]:
        """Return the value and the gradient; the value is infinite where either is not finite."""
        value, gradient = self.evaluate(x)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (float(value), gradient) if finite else (np.inf, np.zeros_like(x))

    def hessian(self, x: Array) -> Array:
        """Return the Hessian: symbolic, or by differences where PyTensor has no rule for it."""
        if self._product is not None:
            matrix = np.array([self._product(x, unit) for unit in np.eye(x.size)])
            if np.isfinite(matrix).all():
                return (matrix + matrix.T) / 2
        # The first pass finds each variable's scale, and the second sets the steps by it.
        steps = 1e-6 * np.maximum(abs(x), 1)
        for _ in range(2):
            changes = [self.evaluate(x + h)[1] - self.evaluate(x - h)[1] for h in np.diag(steps)]
            matrix = np.array(changes) / (2 * steps[:, None])
            steps = 1e-4 * _scales(matrix)
        return (matrix + matrix.T) / 2

    def blame(self, scores: Array) -> str:
        """Name the variables that own the largest scores."""
        scores = np.nan_to_num(abs(scores), nan=np.inf)
        worst = [i for i in np.argsort(-scores) if scores[i] >= scores.max() / 2]
        return ", ".join(list(dict.fromkeys(repr(self.owners[i]) for i in worst))[:5])


def _scales(hessian: Array) -> Array:
    diagonal = abs(np.diag(hessian))
    return np.where(diagonal > 0, diagonal, 1) ** -0.5


def _find_mode(density: _Density) -> tuple[Array, Array]:
    """Return the mode, and a square root of the inverse of the Hessian there."""
    if density(density.start)[0] == np.inf:
        raise InferenceError(
            "The log density or its gradient is not finite at the starting point. "
            "model.debug() shows where; initvals= sets another start."
        )
    x = minimize(density, density.start, jac=True, method="L-BFGS-B", options={"maxiter": 500}).x
    # Newton's method finishes, in units that do not depend on those of the variables.
    for _ in range(100):
        (value, gradient), hessian = density(x), density.hessian(x)
        if not np.isfinite(hessian).all():
            break
        scales = _scales(hessian)
        curvatures, axes = np.linalg.eigh(hessian * scales * scales[:, None])
        root = scales[:, None] * axes / np.sqrt(np.maximum(abs(curvatures), FLAT))
        step = -root @ (root.T @ gradient)
        gain = -gradient @ step
        # A smaller gain than this would be lost in the rounding of the value.
        if gain < 1e-12 * max(abs(value), 1):
            if curvatures[0] > FLAT:
                return x + step, root
            raise InferenceError(
                "The Hessian is not positive definite where the search for the mode ended: the "
                f"posterior is flat or has a saddle along {density.blame(axes[:, 0])}. Give "
                "variables that the data do not identify a proper prior, start a symmetric model "
                "off centre with initvals=, or use pm.sample()."
            )
        better = (s for s in 0.5 ** np.arange(50) if density(x + s * step)[0] < value)
        if (length := next(better, None)) is None:
            break
        x = x + length * step
    raise InferenceError(
        "Found no mode with a positive definite Hessian: the density has a kink or an edge, or "
        "rises without end, as when a hierarchical model's sd can shrink to zero. Use pm.sample()."
    )


def _check(density: _Density, mode: Array, root: Array) -> None:
    """Warn if a variable's mean or interval is far from the Gaussian's.

    The gradient of a Gaussian's log density is linear. By Stein's identity, the moments of the
    departure from that line estimate the error in each variable's mean, variance and skewness,
    with no noise where the posterior is Gaussian and with no weights to degenerate.
    """
    # A fixed seed: whether a model draws the warning should not depend on the user's.
    half = np.random.default_rng(0).standard_normal((CHECK_POINTS // 2, mode.size))
    noise = np.concatenate([half, -half])
    values, gradients = zip(*(density(mode + root @ u) for u in noise), strict=True)
    inside = np.isfinite(values)
    if inside.mean() < 0.99:
        problem = f"{1 - inside.mean():.0%} of its draws are impossible under the model"
    else:
        directions = (root / np.linalg.norm(root, axis=1, keepdims=True)).T
        position = noise[inside] @ directions
        departure = (noise - np.array(gradients) @ root)[inside] @ directions
        precision = np.maximum(1 - (departure * position).mean(0), 1e-6)
        shift = abs(departure.mean(0)) / np.sqrt(precision)
        skew = abs((departure * (position**2 - 1)).mean(0)) / precision**1.5
        # The Cornish-Fisher expansion of the 97.5% quantile.
        end = shift + 1.96 * abs(np.log(precision)) / 2 + (1.96**2 - 1) * skew / 6
        excess = np.maximum(shift / MEAN_LIMIT, end / INTERVAL_LIMIT)
        if excess.max() <= 1:
            return
        problem = (
            f"the mean or the interval of {density.blame(np.where(excess <= 1, 0, excess))} is off "
            "by about half a posterior sd or more, as is usual with few groups or few rows"
        )
    warn(f"The Laplace approximation is poor: {problem}. Use pm.sample().", InferenceWarning)
