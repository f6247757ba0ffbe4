"""Models of the study whose rows are not independent: a series, and two responses."""

from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

import distreg

from .measures import Array, Values, summary_rows
from .scenarios import LOCATION, PRECISION, PROPORTION, SCALE, Beta, Gaussian, draw_linear

LOG_LIKELIHOOD = "log likelihood"
# As for `Scenario.limits`: a proportion that rounds to an end is drawn again.
_INSIDE = 1e-12


class Dependent:
    """A scenario with a `simulate` and a `log_likelihood` of its own."""

    methods = ("mcmc", "laplace")
    relabel = dict

    def log_likelihood(self, data: pd.DataFrame, values: Values) -> Array:
        """Return that of all rows, for each draw."""
        raise NotImplementedError

    def quantities(self, model: Any, values: Values) -> Values:
        """Return the log likelihood and the summary's rows."""
        return {LOG_LIKELIHOOD: self.log_likelihood(model.data, values)} | summary_rows(
            model, values
        )


def _line(values: Values, name: str, data: pd.DataFrame) -> Array:
    return values[name] @ np.vstack([np.ones(len(data)), data.x])


class Autoregression(Dependent):
    """Four series of 20 steps with AR(2) residuals, of which a quarter are missed."""

    formula, series, steps = "y ~ x + ar(t, gr=g, p=2)", 4, 20

    def _matrix(self, data: pd.DataFrame, ar: Array) -> Array:
        """Return R, by the Yule-Walker equations."""
        rho = [1.0, ar[0] / (1 - ar[1])]
        for _ in range(self.steps):
            rho.append(ar[0] * rho[-1] + ar[1] * rho[-2])
        t, g = data.t.to_numpy(), data.g.to_numpy()
        return np.array(rho)[np.abs(t - t[:, None])] * (g == g[:, None])

    def simulate(self, rng: Generator) -> tuple[distreg.Model, Values]:
        """Return the model on new data, and the truth behind them as a single draw."""
        g, t = np.divmod(np.arange(self.series * self.steps), self.steps)
        data = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=len(t))})
        data = data.sample(frac=0.75, random_state=rng)
        first, second = np.tanh(rng.standard_normal(2))
        truth = {
            "mu_coef": draw_linear(rng, LOCATION, data.x)[None],
            "sigma_coef": draw_linear(rng, SCALE)[None],
            "residual_coef": np.array([[first * (1 - second), second]]),
        }
        noise = np.linalg.cholesky(self._matrix(data, truth["residual_coef"][0]))
        y = _line(truth, "mu_coef", data) + np.exp(truth["sigma_coef"]) * (
            noise @ rng.standard_normal(len(data))
        )
        model = distreg.Model(self.formula, data.assign(y=y[0]), Gaussian)
        return unwidened(model), truth

    def log_likelihood(self, data: pd.DataFrame, values: Values) -> Array:  # noqa: D102
        each = zip(
            _line(values, "mu_coef", data),
            values["sigma_coef"],
            values["residual_coef"],
            strict=True,
        )
        return np.array(
            [
                stats.multivariate_normal(mean, np.exp(2 * log_sd) * self._matrix(data, ar)).logpdf(
                    data.y
                )
                for mean, log_sd, ar in each
            ]
        )


class TwoResponses(Dependent):
    """A gaussian and a beta response in 60 rows. The second is missing in a quarter of them."""

    formulas, rows = ("a ~ x", "b ~ 1"), 60

    def _margins(self, data: pd.DataFrame, values: Values) -> list[Any]:
        mu, phi = special.expit(values["b:mu_coef"]), np.exp(values["b:phi_coef"])
        first = stats.norm(_line(values, "a:mu_coef", data), np.exp(values["a:sigma_coef"]))
        return [first, stats.beta(mu * phi, (1 - mu) * phi)]

    def simulate(self, rng: Generator) -> tuple[distreg.Model, Values]:
        """Return the model on new data, and the truth behind them as a single draw."""
        data = pd.DataFrame({"x": rng.normal(size=self.rows)})
        while True:
            rho = np.tanh(rng.standard_normal())
            truth = {
                "a:mu_coef": draw_linear(rng, LOCATION, data.x)[None],
                "a:sigma_coef": draw_linear(rng, SCALE)[None],
                "b:mu_coef": draw_linear(rng, PROPORTION)[None],
                "b:phi_coef": draw_linear(rng, PRECISION)[None],
                "residual_coef": np.array([[rho]]),
            }
            z = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], self.rows).T
            a, b = (
                x.ppf(special.ndtr(own))[0]
                for x, own in zip(self._margins(data, truth), z, strict=True)
            )
            if b.min() > _INSIDE and b.max() < 1 - _INSIDE:
                data = data.assign(a=a, b=np.where(np.arange(self.rows) % 4, b, np.nan))
                return unwidened(distreg.Model(self.formulas, data, [Gaussian, Beta])), truth

    def log_likelihood(self, data: pd.DataFrame, values: Values) -> Array:  # noqa: D102
        (first, second), rho = self._margins(data, values), values["residual_coef"]
        z, w = special.ndtri(first.cdf(data.a)), special.ndtri(second.cdf(data.b))
        given = stats.norm.logpdf(w, rho * z, np.sqrt(1 - rho**2)) - stats.norm.logpdf(w)
        both = (second.logpdf(data.b) + given)[:, data.b.notna()]
        return first.logpdf(data.a).sum(axis=1) + both.sum(axis=1)


def unwidened(model: Any) -> Any:
    """Settle a model's priors while that of its correlation may not yield to the data."""
    with mock.patch("distreg.terms.residual.prior._DETERMINED", 0.0):
        model.priors  # noqa: B018
    return model


DEPENDENT = {"autoregression": Autoregression(), "two_responses": TwoResponses()}
