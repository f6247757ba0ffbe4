"""What users see of a fit, and how far Laplace's view of it is from the exact one."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import distreg
from distreg.arrays import Array

type Values = dict[str, Array]

KEPT = 99
"""The number of draws that a truth is ranked among."""
# In posterior sd: an error above SERIOUS must warn, and one below NEGLIGIBLE should not.
NEGLIGIBLE, SERIOUS = 0.2, 0.5
_LOGGED = "sd(", "lengthscale("
_BATCHES, _MARGIN, _MOST_ROWS = 20, 2.0, 3000


def quiet_fit(model: distreg.Model, method: str, seed: Any, **size: int) -> distreg.Fit:
    """Fit without showing warnings, which stay in ``fit.draws.problems``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", distreg.InferenceWarning)
        return model.fit(method=method, seed=np.random.default_rng(seed), progress=False, **size)


def draws_of(fit: distreg.Fit) -> Values:
    """Return each variable, with its chains end to end."""
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in fit.draws.values.items()}


@functools.lru_cache(maxsize=8)
def _design(model: distreg.Model, parameter: str) -> Array:
    return model.design(parameter)[:: -(-model.nobs // _MOST_ROWS)].to_numpy(float)


def predictors(model: distreg.Model, values: Values) -> Values:
    """Return each parameter's linear predictor, offsets aside, at up to 3,000 of the rows."""
    eta = {}
    for parameter, predictor in model.structure.predictors.items():
        if parameter in values:  # A truth that has no coefficients gives it as it is.
            eta[parameter] = values[parameter]
            continue
        own = [values[t.coefficients(parameter).name] for t in predictor.terms if t.labels]
        coefficients = np.hstack([x.reshape(len(x), -1) for x in own])
        eta[parameter] = coefficients @ _design(model, parameter).T
    return eta


def summary_rows(model: distreg.Model, values: Values) -> Values:
    """Return the draws of each row of the summary, with sds and lengths on the log scale."""
    rows = {}
    for variable in (variable for variable in model.variables if variable.rows):
        x = values[variable.name]
        for row, draws in zip(variable.rows, x.reshape(len(x), -1).T, strict=False):
            rows[f"{variable.parameter} {row}"] = (
                np.log(draws) if row.startswith(_LOGGED) else draws
            )
    return rows


def moments(fit: distreg.Fit) -> pd.DataFrame:
    """Return the mean, its Monte Carlo error and the sd of each summary row and predictor."""
    values = draws_of(fit)
    blocks = {name: x[:, None] for name, x in summary_rows(fit.model, values).items()}
    several = isinstance(fit, distreg.JointFit)  # whose predictors are the summary's rows
    for name, eta in ({} if several else predictors(fit.model, values)).items():
        if not fit.model.structure.predictors[name].constant:
            blocks[f"{name} predictor"] = eta
    tables = []
    for name, x in blocks.items():
        batches = x.reshape(_BATCHES, -1, x.shape[1]).mean(axis=1)
        noise = batches.std(axis=0, ddof=1) / np.sqrt(_BATCHES)
        columns = {"mean": x.mean(axis=0), "noise": noise, "sd": x.std(axis=0)}
        tables.append(pd.DataFrame(columns, index=[name] * x.shape[1]))
    return pd.concat(tables)


class Error(NamedTuple):
    """Laplace's largest error in a posterior mean, in exact posterior sd, and what it said.

    Attributes
    ----------
    low, high : float
        The largest error after each has been moved by two of mcmc's Monte Carlo errors.
    where : str
        The quantity that has the largest error.
    narrow : float
        The largest ratio of an exact sd to Laplace's.
    estimate : float
        The error that Laplace's own check found.
    problems : tuple of str
        Its warnings.
    """

    size: float
    low: float
    high: float
    where: str
    narrow: float
    estimate: float
    problems: tuple[str, ...]

    @classmethod
    def of(cls, laplace: distreg.Fit, exact: pd.DataFrame) -> "Error":
        """Compare a fit with the `moments` of an exact one."""
        claimed = moments(laplace)
        size = (claimed["mean"] - exact["mean"]).abs() / exact["sd"]
        margin = _MARGIN * exact["noise"] / exact["sd"]
        return cls(
            size.max(),
            (size - margin).max(),
            (size + margin).max(),
            str(size.idxmax()),
            (exact["sd"] / claimed["sd"]).max(),
            laplace.draws.error,
            laplace.draws.problems,
        )

    @property
    def objected(self) -> bool:
        """Whether the check warned, as against a warning about a mixture's components."""
        return any("Laplace" in problem for problem in self.problems)

    def missed(self, size: float) -> bool:
        """Say whether an error of this size would have passed wrongly."""
        return size > SERIOUS and not self.problems

    def false_alarm(self, size: float) -> bool:
        """Say whether an error of this size would have warned needlessly."""
        return size < NEGLIGIBLE and self.objected

    @property
    def suspect(self) -> bool:
        """Whether the check may be wrong, for all that the Monte Carlo error lets one tell."""
        return self.missed(self.high) or self.false_alarm(self.low)
