"""What the error of an approximation means, and how large one may be.

The error is the largest gap between a posterior mean under the approximation and the exact one, in
posterior sd, over a cross-section of what users see.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.model.parts import linear_part
from distreg.model.posterior import Posterior

# An error below the first should pass, and one above the last must warn. The check warns at
# `LIMIT`, between them, which leaves room on both sides for the noise of the measurement. At these
# errors a 95% interval covers 94.5%, 93.7% and 92.1%.
NEGLIGIBLE, LIMIT, SERIOUS = 0.2, 0.33, 0.5
# For methods that underrate an error by up to a third: importance weights, which miss a tail that
# the approximation lacks, and chains that have made only part of their drift.
CLEARLY_NEGLIGIBLE = 0.14
# Above this many rows an exact fit takes long enough that `auto` tries Laplace first.
LARGE_ROWS = 20_000
# A quantity whose sd is below this share of its value is fixed, and varies only by rounding.
ROUNDING = 1e-13


class Check(NamedTuple):
    """The error that was found, and what is wrong in plain words, if anything.

    It is not `conclusive` if the measurement was too noisy to show that the error is small.
    """

    error: float
    fault: str = ""
    conclusive: bool = True

    @property
    def close(self) -> bool:
        """Whether the approximation can stand in for the exact posterior unasked."""
        return self.conclusive and not self.fault and self.error < NEGLIGIBLE


def _watched(posterior: Posterior, b: Array, t: Array) -> dict[str, Array]:
    """Return draws of the quantities to compare, (draws, entries), by their names in messages."""
    names, priors = posterior.names, posterior.priors
    predictors = zip(names, posterior.probe_predictors(b), strict=True)
    watched = {f"the predictor of {name}": eta for name, eta in predictors}
    computed = posterior.probe_parameters(b) if posterior.found else {}
    watched |= {f"the predictor of {name}": x for name, x in computed.items() if name not in names}
    for part in posterior.parts:
        if part.prior.size > 1 and part is linear_part(posterior.parts, part.parameter):
            coefficients, _ = part.prior.report(b[:, part.coefficients], None)
            watched[f"a coefficient of {part.parameter}"] = coefficients
        if len(own := np.intersect1d(priors.coordinates(part), priors.scale_places)):
            watched[f"the scale of {part.term.name} in {part.parameter}"] = t[:, own]
    # Beside a smooth, no predictor shows an intercept alone.
    for k in posterior.parameters:
        if (at := posterior.intercept(k)) is not None:
            watched[f"the intercept of {names[k]}"] = b[:, [at]]
    return watched


class Standardiser:
    """Gives the watched quantities in standard units of some draws `b`, `t` of the approximation.

    If the approximation is right, exact draws have a mean of 0 and an sd of 1 in these units.

    Attributes
    ----------
    names : array of str
        One for each column of the result.
    """

    def __init__(self, posterior: Posterior, b: Array, t: Array) -> None:
        claimed = _watched(posterior, b, t)
        names = np.repeat(list(claimed), [x.shape[1] for x in claimed.values()])
        draws = np.concatenate(list(claimed.values()), axis=1)
        self._posterior, self._moving = posterior, draws.std(axis=0) > ROUNDING * np.abs(draws[0])
        self.names, draws = names[self._moving], draws[:, self._moving]
        self._mean, self._sd = draws.mean(axis=0), draws.std(axis=0)

    def __call__(self, b: Array, t: Array) -> Array:
        """Return (draws, quantities)."""
        values = np.concatenate(list(_watched(self._posterior, b, t).values()), axis=1)
        return (values[:, self._moving] - self._mean) / self._sd
