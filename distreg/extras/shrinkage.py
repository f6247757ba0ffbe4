"""The shrinkage priors of formulas, for the coefficients of a matrix."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from distreg.data.text import join_names
from distreg.errors import DataError, OptionError
from distreg.extras.arguments import Dims, dimension, matrix, positive, response
from distreg.extras.ridge import evidence
from distreg.priors.term import Hint
from distreg.terms.shrinkage.priors import R2D2, Horseshoe, ShrinkageDefault, ShrinkagePrior


class _Regression(NamedTuple):
    """What X and y say. `unit` is the sd of y, or 1; `common` is a prior's leading arguments."""

    labels: list[Any]
    dims: tuple[str, ...] | None
    unit: float
    common: tuple[Any, ...]
    evidence: tuple[Any, Any]


def _read(X: Any, y: Any, dims: Dims) -> _Regression:
    values, named = matrix("X", X), isinstance(X, pd.DataFrame)
    if not values.size:
        raise DataError(f"X is empty: its shape is {values.shape}.")
    labels = list(X.columns if named else range(values.shape[1]))
    if constant := [str(labels[j]) for j in np.flatnonzero(np.ptp(values, axis=0) == 0)]:
        raise DataError(
            f"X has constant columns: {join_names(constant)}. Remove them, and give the intercept "
            "a prior of its own."
        )
    (y, unit), sd = response(y, len(values)), values.std(axis=0)
    common = ShrinkageDefault(values.mean(axis=0), sd, unit, unit, len(values)), False
    dims = dimension(dims, labels, named)
    return _Regression(labels, dims, unit, common, evidence(values / sd, y))


def _in_order(option: str, value: Any, labels: list[Any]) -> Any:
    """Match values that carry labels to the columns."""
    if not isinstance(value, Mapping | pd.Series):
        return value
    if set(value.keys()) != set(labels):
        raise OptionError(
            f"{option}= must have the labels of the columns of X, {join_names([*map(str, labels)])}"
            ", or be a list in their order."
        )
    return [value[label] for label in labels]


def _start(prior: ShrinkagePrior) -> Any:
    return np.repeat([h.start for h in prior.hypers], [h.count for h in prior.hypers])


def _coefficients(name: str, prior: ShrinkagePrior, hypers: Any, data: _Regression) -> Any:
    (information, pull), start = data.evidence, _start(prior)
    precision = prior.diagonal(start)
    centre = (pull + precision * prior.mean(start)) / (information + precision)
    standardised = prior.to_pymc(f"{name}_raw", hypers, Hint(centre, start, information))
    return pm.Deterministic(name, prior.report(standardised, hypers)[0], dims=data.dims)


def horseshoe(
    name: str,
    X: Any,
    expected: float | None = None,
    *,
    sigma: Any = None,
    y: Any = None,
    slab_scale: float | None = None,
    slab_df: float = 4,
    dims: Dims = None,
) -> Any:
    """Add coefficients with a regularised horseshoe prior to the model in context.

    The prior is that of ``horseshoe()`` in a formula. It acts on the standardised columns.

    Parameters
    ----------
    name : str
        The model also gets ``{name}_tau`` and ``{name}_slab``, the global and the slab's scale.
    X : array, DataFrame or pm.Data of shape (n, p)
        Without a column of ones.
    expected : float, optional
        A guess at the number of real effects. By default 5, or half the columns if that is fewer.
    sigma : float or variable, optional
        The noise sd: the global scale's prior is ``expected / (p - expected) * sigma / sqrt(n)``
        times a half-Cauchy. By default the sd of `y`, or 1 without `y`.
    y : array, optional
        The response of a linear model, which sets the defaults of `sigma` and `slab_scale`, and
        lets the coefficients take a form in which NUTS seldom diverges.
    slab_scale : float, optional
        The size of a large effect of a standardised column. By default twice the sd of `y`, or
        twice `sigma` without `y`.
    slab_df : float, default 4
        The degrees of freedom of the Student t that large effects follow.
    dims : str, optional
        The coefficients' dimension. If the model lacks it, it is labelled by the columns of `X`.

    Returns
    -------
    TensorVariable of shape (p,)
        Coefficients for `X` in its own units.
    """
    data = _read(X, y, dims)
    options: dict[str, Any] = {"expected": expected, "slab_scale": slab_scale, "slab_df": slab_df}
    prior = Horseshoe("horseshoe", *data.common, **options)
    sigma = positive("sigma", data.unit if sigma is None else sigma)
    hypers = prior.write_hypers(f"{name}_raw", _start(prior), pt.log(sigma))
    if y is None and slab_scale is None:
        # Sigma is then all that tells the units of the response.
        hypers = hypers[1].set(hypers[1] * sigma**2)
    for label, value in zip(prior.scalars, prior.derived(None, hypers, None), strict=True):
        pm.Deterministic(f"{name}_{label}", value)
    return _coefficients(name, prior, hypers, data)


class _R2D2M2CP(R2D2):
    """R2D2, whose errors name the options as `R2D2M2CP` does."""

    def _checked(self, option: str, *args: Any, **kwargs: Any) -> Any:
        own = {"concentration": "variance_concentration", "importance": "variables_importance"}
        return super()._checked(own.get(option, option), *args, **kwargs)


def R2D2M2CP(
    name: str,
    X: Any,
    y: Any = None,
    r2: float = 0.5,
    variance_concentration: float | None = None,
    *,
    r2_std: float | None = None,
    variables_importance: Any = None,
    positive_probs: Any = 0.5,
    sigma: Any = None,
    dims: Dims = None,
) -> tuple[Any, Any]:
    """Add coefficients with a Beta prior on their R² to the model in context.

    The prior is that of ``r2d2()`` in a formula. It acts on the standardised columns.

    Parameters
    ----------
    name : str
        The model also gets ``{name}_r2``, and ``{name}_share``, each column's share of it.
    X : array, DataFrame or pm.Data of shape (n, p)
        Without a column of ones.
    y : array, optional
        The response of a linear model, which lets the coefficients take a form in which NUTS
        seldom diverges. Without `sigma`, R² is a share of its variance, and the noise sd that
        goes with the prior is ``np.std(y) * pm.math.sqrt(1 - r2)``.
    r2 : float, default 0.5
        The prior mean of R².
    variance_concentration : float, optional
        The mean parameter of the Dirichlet prior on the shares, by default 0.5. A small one gives
        most of R² to a few columns.
    r2_std : float, optional
        The prior sd of R². By default the Beta's two parameters sum to 2.
    variables_importance : sequence, Series or dict, optional
        One positive number for each column, in proportion to its expected share.
    positive_probs : float, sequence, Series or dict, default 0.5
        The prior probability that each coefficient is positive; 0 and 1 are allowed.
    sigma : float or variable, optional
        The noise sd, on the scale of the linear predictor. The columns then explain a variance
        of ``sigma**2 * r2 / (1 - r2)``, and `y` is not needed.
    dims : str, optional
        The coefficients' dimension. If the model lacks it, it is labelled by the columns of `X`.

    Returns
    -------
    beta : TensorVariable of shape (p,)
        Coefficients for `X` in its own units.
    r2 : TensorVariable
    """
    if y is None and sigma is None:
        raise OptionError("R2D2M2CP() needs y or sigma=, to give R² a scale.")
    data = _read(X, y, dims)
    options = {
        "r2_std": r2_std,
        "concentration": variance_concentration,
        "importance": _in_order("variables_importance", variables_importance, data.labels),
        "positive_probs": _in_order("positive_probs", positive_probs, data.labels),
    }
    given = {option: value for option, value in options.items() if value is not None}
    prior = _R2D2M2CP("R2D2M2CP", *data.common, r2=r2, **given)
    log_sigma = pt.log(positive("sigma", data.unit if sigma is None else sigma))
    hypers = prior.write_hypers(f"{name}_raw", _start(prior), log_sigma)
    explained, shares = prior.derived(None, hypers, log_sigma)
    if sigma is None:
        # The noise has what the columns leave of the variance of y.
        hypers = hypers[0].set(hypers[0] * (1 - explained))
    pm.Deterministic(f"{name}_share", shares, dims=data.dims)
    return _coefficients(name, prior, hypers, data), pm.Deterministic(f"{name}_r2", explained)
