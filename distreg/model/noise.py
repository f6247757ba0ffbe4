"""The noise of one observation, by which shrinkage priors are scaled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.families import Default, Family, Response


class Noise(NamedTuple):
    """``log sigma``, as ``b[place] @ weights + constant``."""

    constant: float = 0.0
    place: slice = slice(0)
    weights: Array = np.zeros(0)

    def log_sigma(self, b: Any) -> Any:
        """Evaluate at the model's coefficients (array or variable)."""
        return b[..., self.place] @ self.weights + self.constant


def scale_parameter(family: Family, parameter: str) -> str | None:
    """Return the ``sigma`` that goes with a location ``mu``, if this parameter is one."""
    scale = parameter.replace("mu", "sigma", 1)
    located = parameter.startswith("mu") and family.links[parameter] == "identity"
    return scale if located and family.links.get(scale) == "log" else None


def pseudo_sd(
    family: Family, response: Response, defaults: Mapping[str, Default], parameter: str
) -> float:
    """Return one over the root of a row's information, in a model without predictors.

    That is Piironen and Vehtari's pseudo standard deviation: ``(p (1 - p))^-1/2`` for a logit, and
    ``mu^-1/2`` for a Poisson mean.
    """
    if scale := scale_parameter(family, parameter):
        return float(np.exp(defaults[scale].centre))
    k, step = family.parameters.index(parameter), 0.05 * defaults[parameter].unit
    eta = [np.full((2, 1), defaults[name].centre) for name in family.parameters]
    eta[k] += [[-step], [step]]
    _, ((below, above),) = family.kernel(response).gradient(eta, (k,))
    curvature = np.nan_to_num((below - above) / (2 * step), posinf=0.0, neginf=0.0)
    information = abs(np.average(curvature, weights=response.weights))
    return float(information**-0.5) if information else defaults[parameter].unit
