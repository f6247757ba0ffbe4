"""The model of the study that has a missing predictor."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

import distreg
from distreg import Prior

from .dependent import Dependent
from .measures import Array, Values
from .scenarios import Poisson

# The mean and sd of each coefficient's normal prior. Defaults would be scaled by the values of x.
_PRIORS = {
    "mu": {"Intercept": (1.0, 0.5), "mi(x)": (0.0, 0.5), "z": (0.0, 0.3)},
    "mu(x)": {"Intercept": (0.0, 0.5), "z": (0.0, 0.5)},
    "sigma(x)": {"Intercept": (-0.3, 0.3)},
}
# Standard normal scores, close enough for counts in the thousands.
_SCORES = np.linspace(-7, 7, 1401)[:, None, None]


class MissingPredictor(Dependent):
    """Counts in 60 rows. x is missing in 60% of those above the median, and 20% of the others."""

    formula, rows = "y ~ mi(x) + z", 60

    def simulate(self, rng: Generator) -> tuple[distreg.Model, Values]:
        """Return the model on new data, and the truth behind them as a single draw."""
        b, a, log_sd = (rng.normal(*np.transpose([*own.values()])) for own in _PRIORS.values())
        z = rng.normal(size=self.rows)
        x = rng.normal(a[0] + a[1] * z, np.exp(log_sd))
        y = rng.poisson(np.exp(b[0] + b[1] * x + b[2] * z))
        lost = rng.random(self.rows) < np.where(y > np.median(y), 0.6, 0.2)
        data = pd.DataFrame({"y": y, "x": np.where(lost, np.nan, x), "z": z})
        priors = {
            name: {term: Prior("Normal", mu=mean, sigma=sd) for term, (mean, sd) in own.items()}
            for name, own in _PRIORS.items()
        }
        truth = {
            f"{name}_coef": own[None] for name, own in zip(_PRIORS, (b, a, log_sd), strict=True)
        }
        return distreg.Model(self.formula, data, Poisson, priors=priors), truth

    def log_likelihood(self, data: pd.DataFrame, values: Values) -> Array:  # noqa: D102
        b, a, log_sd = (values[f"{name}_coef"].T[:, :, None] for name in _PRIORS)

        def of_y(rows: pd.DataFrame, x: Array) -> Array:
            return stats.poisson.logpmf(rows.y, np.exp(b[0] + b[1] * x + b[2] * rows.z.to_numpy()))

        seen, lost, sd = data.dropna(), data[data.x.isna()], np.exp(log_sd[0])
        of_x = stats.norm.logpdf(seen.x, a[0] + a[1] * seen.z.to_numpy(), sd)
        possible = of_y(lost, a[0] + a[1] * lost.z.to_numpy() + sd * _SCORES)
        averaged = special.logsumexp(possible + special.log_softmax(-(_SCORES**2) / 2), axis=0)
        return (of_x + of_y(seen, seen.x.to_numpy())).sum(axis=1) + averaged.sum(axis=1)
