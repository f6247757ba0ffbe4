"""What a row's measurements and other predictors say of its true values, before its response.

Write u_j for the true value of variable j less the recorded one, in the variable's unit. The
variables' own models are a chain of regressions, and each measurement has a normal error:

    u_j = c_j + sum over k < j of a_jk u_k + Normal(0, v_j),        0 = u_j + Normal(0, e_j^2).

The second equation is left out where a value is missing, and e_j is 0 where it is exact. So u is
normal given the measurements. A Kalman filter along the chain gives its mean and covariance, and
the density of the measurements.

Only arithmetic is used, so the entries may be arrays of any shapes that broadcast, or PyTensor
variables. Vectors and matrices are lists of those.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.covariates.expressions import Measured, Uncertain
from distreg.design.slopes import Slope

# Most variables are missing from most predictors, so a combination lists only its weights.
type Combination = Mapping[int, Any]


class Regression(NamedTuple):
    """One variable's own model: c, a and v above."""

    level: Any
    slopes: Combination
    variance: Any


class Belief(NamedTuple):
    """A normal distribution of u."""

    mean: list[Any]
    covariance: list[list[Any]]

    def mean_of(self, weights: Combination) -> Any:
        """Return the mean of a combination of u."""
        return combined(weights, self.mean)

    def covariances_with(self, weights: Combination) -> list[Any]:
        """Return the covariance of a combination with each of u."""
        return [combined(weights, row) for row in self.covariance]


def combined(weights: Combination, values: Sequence[Any]) -> Any:
    """Return a weighted sum."""
    terms = [weight * values[j] for j, weight in weights.items()]
    return sum(terms[1:], terms[0]) if terms else 0.0


def slopes_of(
    parameter: str, variables: Sequence[Uncertain], eta: Mapping[str, Any]
) -> Combination:
    """Return the combination of u that a parameter's linear predictor lacks."""
    names = (Slope(parameter, x).name for x in variables)
    return {j: eta[name] for j, name in enumerate(names) if name in eta}


def regressions(
    variables: Sequence[Uncertain],
    eta: Mapping[str, Any],
    measured: Sequence[Measured],
    exp: Callable[[Any], Any] = np.exp,
) -> list[Regression]:
    """Return each variable's own model, from the linear predictors and slopes `eta`."""
    found = []
    for x, own in zip(variables, measured, strict=True):
        mean, log_sd = x.parameters
        slopes = {j: slope / x.unit for j, slope in slopes_of(mean, variables, eta).items()}
        variance = exp(2 * (eta[log_sd] - np.log(x.unit)))
        found.append(Regression((eta[mean] - own.value) / x.unit, slopes, variance))
    return found


def given_measurements(
    variables: Sequence[Uncertain], models: Sequence[Regression], measured: Sequence[Measured]
) -> tuple[Belief, list[tuple[Any, Any]]]:
    """Return the belief about u.

    Also return the forecast of each measurement from those before it: its mean and variance, on the
    scale of u, where the measurement itself is 0.
    """
    belief, forecasts = Belief([], []), []
    for x, model, own in zip(variables, models, measured, strict=True):
        mean = model.level + belief.mean_of(model.slopes)
        shared = belief.covariances_with(model.slopes)
        shared.append(model.variance + combined(model.slopes, shared))
        noise = (own.error / x.unit) ** 2
        total = shared[-1] + noise
        forecasts.append((mean, total))
        gains = [own.present * each / total for each in shared[:-1]]
        # As a product, an exact value's variance is exactly 0, and a small one keeps its digits.
        kept = own.present * noise / total + (1 - own.present)
        last = [kept * each for each in shared]
        means = [old - gain * mean for old, gain in zip(belief.mean, gains, strict=True)]
        rows = [
            [*(old - gain * each for old, each in zip(row, shared, strict=False)), end]
            for row, gain, end in zip(belief.covariance, gains, last, strict=False)
        ]
        belief = Belief([*means, kept * mean], [*rows, last])
    return belief, forecasts
