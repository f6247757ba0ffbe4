"""The models of the study, with truths drawn from their priors by hand.

Calibration needs the prior of the fit to be the one that made the truth, so no prior here depends
on y, and no spline may grow. Truths, responses and log likelihoods come from NumPy and SciPy, not
from distreg's densities.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

import distreg
from distreg import Prior
from distreg.families import Default, Sample
from distreg.families.distributions import counts, inflated, positive, real

from .measures import Array, Values, predictors

_fixed = partial(Default, yields=False)
LOCATION, SCALE = _fixed(0.0, 0.5, 1.0), _fixed(np.log(0.5), 0.2, 0.5)
PROPORTION, PRECISION = _fixed(0.0, 0.3, 0.7), _fixed(np.log(20), 0.2, 0.7)
RATE, DISPERSION = _fixed(np.log(4), 0.2, 0.7), _fixed(np.log(3), 0.2, 0.7)
INFLATION = _fixed(-1.0, 0.25, 1.0)
SLOPE = 2.5
COLUMNS, EXPECTED = 15, 3


class Gaussian(real.Gaussian):
    """The gaussian family, with default priors that ignore the sample."""

    name = "fixed_gaussian"

    def defaults(self, sample: Sample) -> list[Default]:  # noqa: D102
        return [LOCATION, SCALE]


class Beta(positive.Beta):
    """The beta family, likewise."""

    name = "fixed_beta"

    def defaults(self, sample: Sample) -> list[Default]:  # noqa: D102
        return [PROPORTION, PRECISION]


class Poisson(counts.Poisson):
    """The poisson family, likewise."""

    name = "fixed_poisson"

    def defaults(self, sample: Sample) -> list[Default]:  # noqa: D102
        return [RATE]


class Inflated(inflated.ZeroInflated):
    """The zero-inflated negative binomial family, likewise."""

    def __init__(self) -> None:
        super().__init__(counts.NegativeBinomial())
        self.name = "fixed_inflated"

    def defaults(self, sample: Sample) -> list[Default]:  # noqa: D102
        return [RATE, DISPERSION, INFLATION]


# Each response is a list of (weight, SciPy distribution), given the linear predictors.
type Mixed = list[tuple[Any, Any]]


def _gaussian(mu: Array, sigma: Array) -> Mixed:
    return [(1.0, stats.norm(mu, np.exp(sigma)))]


def _beta(mu: Array, phi: Array) -> Mixed:
    return [(1.0, stats.beta(special.expit(mu) * np.exp(phi), special.expit(-mu) * np.exp(phi)))]


def _poisson(mu: Array) -> Mixed:
    return [(1.0, stats.poisson(np.exp(mu)))]


def _inflated(mu: Array, alpha: Array, zi: Array) -> Mixed:
    count = stats.nbinom(np.exp(alpha), special.expit(alpha - mu))
    return [(special.expit(-zi), count), (special.expit(zi), stats.poisson(0 * mu))]


def _two_gaussians(mu1: Array, sigma1: Array, mu2: Array, sigma2: Array, weight2: Array) -> Mixed:
    return [
        (special.expit(-weight2), stats.norm(mu1, np.exp(sigma1))),
        (special.expit(weight2), stats.norm(mu2, np.exp(sigma2))),
    ]


def draw_linear(rng: Generator, default: Default, x: pd.Series | None = None) -> Array:
    """Draw an intercept at the mean of x, and a slope for each sd of x."""
    level = rng.normal(default.centre, default.spread)
    if x is None:
        return np.array([level])
    slope = rng.normal(0, SLOPE * default.unit) / x.std(ddof=0)
    return np.array([level - slope * x.mean(), slope])


def _smooth(rng: Generator, model: distreg.Model, parameter: str, default: Default) -> Values:
    term = model.structure.predictors[parameter].terms[1]
    (penalty,), sd = term.smooth.penalties, default.unit * rng.weibull(0.5)
    spread = np.full(len(penalty), SLOPE * default.unit)
    spread[penalty > 0] = sd / np.sqrt(penalty[penalty > 0])
    level, coefficients = draw_linear(rng, default), rng.normal(0, spread)
    curve = model.design(parameter)[list(term.labels)].to_numpy() @ coefficients
    return {
        f"{parameter}_coef": level,
        f"{parameter}_{term.name}": coefficients,
        f"{parameter}_rms({term.name})": np.sqrt(np.mean(curve**2)),
        f"{parameter}_sd({term.name})": np.array(sd),
    }


def _location_scale(rng: Generator, model: distreg.Model) -> Values:
    return _smooth(rng, model, "mu", LOCATION) | _smooth(rng, model, "sigma", SCALE)


def _beta_smooth(rng: Generator, model: distreg.Model) -> Values:
    return _smooth(rng, model, "mu", PROPORTION) | {"phi_coef": draw_linear(rng, PRECISION)}


def _slopes(rng: Generator, model: distreg.Model) -> Values:
    x, groups = model.data.x, model.data.g.nunique()
    sd = LOCATION.unit * np.abs(rng.standard_t(3, 2)) / [1, x.std(ddof=0)]
    correlation = rng.uniform(-1, 1)
    # The prior is on the effects at the mean of x, and the summary shows those at x = 0.
    centred = sd[:, None] * [[1, 0], [correlation, np.sqrt(1 - correlation**2)]]
    root = np.array([[1, -x.mean()], [0, 1]]) @ centred
    shown = np.linalg.norm(root, axis=1)
    return {
        "mu_coef": draw_linear(rng, LOCATION, x),
        "mu_(1 + x | g)": rng.standard_normal((groups, 2)) @ root.T,
        "mu_sd(Intercept | g)": shown[0],
        "mu_sd(x | g)": shown[1],
        "mu_cor(Intercept, x | g)": root[0] @ root[1] / shown.prod(),
        "sigma_coef": draw_linear(rng, SCALE),
    }


def _neighbours() -> pd.DataFrame:
    """Return a map of 6 by 6 regions, and an island."""
    cells = np.array(np.divmod(np.arange(36), 6)).T
    return pd.DataFrame(np.pad(np.abs(cells - cells[:, None]).sum(axis=2) == 1, (0, 1)))


def _map(rng: Generator, model: distreg.Model) -> Values:
    w = _neighbours().to_numpy(float)[:36, :36]
    spatial = np.linalg.pinv(np.diag(w.sum(axis=1)) - w, rtol=1e-10)
    field = rng.multivariate_normal(np.zeros(36), spatial / stats.gmean(np.diag(spatial)))
    sd, rho = RATE.unit * np.abs(rng.standard_t(3)), rng.random()
    both = np.column_stack([np.append(field, rng.normal()), rng.normal(size=37)])
    return {
        "mu_coef": draw_linear(rng, RATE),
        "mu_car(g)": sd * np.sqrt([rho, 1 - rho]) * both,
        "mu_sd(car(g))": np.array(sd),
        "mu_rho(car(g))": np.array(rho),
    }


def _process(rng: Generator, model: distreg.Model) -> Values:
    """Draw the exact process, and so test the choice of its basis too."""
    x, level = model.data.x.to_numpy(), draw_linear(rng, LOCATION)
    span = min(np.ptp(x), 4 * stats.iqr(x))
    sd, length = LOCATION.unit * np.abs(rng.standard_t(3)), 0.2 * span * rng.lognormal(0, 1.15)
    covariance = np.exp(-(((x - x[:, None]) / length) ** 2) / 2)
    return {
        "mu": level + sd * rng.multivariate_normal(0 * x, covariance, method="eigh"),
        "mu_coef": level,
        "mu_sd(gp(x))": np.array(sd),
        "mu_lengthscale(gp(x))": np.array(length),
        "sigma_coef": draw_linear(rng, SCALE),
    }


def _linked(rng: Generator, model: distreg.Model) -> Values:
    sd, cor = [LOCATION.unit, SCALE.unit] * np.abs(rng.standard_t(3, 2)), rng.uniform(-1, 1)
    root = sd[:, None] * [[1, 0], [cor, np.sqrt(1 - cor**2)]]
    effects = rng.standard_normal((model.data.g.nunique(), 2)) @ root.T
    values = {"mu_cor(mu:Intercept, sigma:Intercept | g)": np.array(cor)}
    for j, (name, default) in enumerate({"mu": LOCATION, "sigma": SCALE}.items()):
        values |= {f"{name}_coef": draw_linear(rng, default), f"{name}_(1 | g)": effects[:, [j]]}
        values[f"{name}_sd(Intercept | g)"] = sd[j]
    return values


_DOSES, _SUBJECTS = np.array([0.1, 0.3, 0.7, 1.5, 4, 10]), 8


def _doses(rng: Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame({"x": np.resize(_DOSES, rows), "g": np.arange(rows) // len(_DOSES)})


def _saturating(top: Array, half: Array, sigma: Array) -> Mixed:
    x = np.tile(_DOSES, _SUBJECTS)
    return _gaussian(top * x / (np.exp(half) + x), sigma)


# The mean and sd of each quantity's intercept, and the scale of its groups' half-normal sd.
_QUANTITIES = {"top": (6.0, 1.0, 1.0), "half": (0.0, 0.5, 0.5)}


def _nonlinear(rng: Generator, model: distreg.Model) -> Values:
    values = {"sigma_coef": draw_linear(rng, SCALE)}
    for name, (mean, spread, scale) in _QUANTITIES.items():
        values[f"{name}_coef"] = rng.normal(mean, spread, 1)
        values[f"{name}_sd(Intercept | g)"] = sd = np.abs(rng.normal(0, scale, ()))
        values[f"{name}_(1 | g)"] = rng.normal(0, sd, (_SUBJECTS, 1))
    return values


def _zero_inflated(rng: Generator, model: distreg.Model) -> Values:
    return {
        "mu_coef": draw_linear(rng, RATE, model.data.x),
        "alpha_coef": draw_linear(rng, DISPERSION),
        "zi_coef": draw_linear(rng, INFLATION, model.data.x),
    }


def _horseshoe(rng: Generator, model: distreg.Model) -> Values:
    x, log_sigma = model.data.drop(columns="y").to_numpy(), draw_linear(rng, SCALE)
    guess = EXPECTED / (COLUMNS - EXPECTED) * np.exp(log_sigma[0]) / np.sqrt(len(x))
    tau, local = guess * abs(rng.standard_cauchy()), np.abs(rng.standard_cauchy(COLUMNS))
    slab = 2 * LOCATION.unit * np.sqrt(4 / rng.chisquare(4))
    slopes = rng.normal(0, ((tau * local) ** -2 + slab**-2) ** -0.5) / x.std(axis=0)
    return {
        "mu_coef": draw_linear(rng, LOCATION) - x.mean(axis=0) @ slopes,
        "mu_horseshoe": slopes,
        "mu_tau(horseshoe)": np.array(tau),
        "mu_slab(horseshoe)": np.array(slab),
        "sigma_coef": log_sigma,
    }


def _mixture(rng: Generator, model: distreg.Model) -> Values:
    values = {"weight2_coef": rng.normal(0, 1.5, 1)}
    for j in (1, 2):
        values[f"mu{j}_coef"] = rng.normal(0, [5, 0.5])
        values[f"sigma{j}_coef"] = np.log(3 / rng.gamma(5, size=1))
    return values


def _by_intercept(values: Values) -> Values:
    """Renumber two components by their intercepts, in each draw: then no label matters."""
    swap = values["mu1_coef"][:, :1] > values["mu2_coef"][:, :1]
    other = {name: values[name.translate(str.maketrans("12", "21"))] for name in _COMPONENTS}
    other["weight2_coef"] = -values["weight2_coef"]
    return {name: np.where(swap, other[name], x) for name, x in values.items()}


_COMPONENTS = ("mu1_coef", "sigma1_coef", "mu2_coef", "sigma2_coef")


def _one_covariate(rng: Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame({"x": np.sort(rng.uniform(-1, 2, rows))})


def _five_groups(rng: Generator, rows: int) -> pd.DataFrame:
    return _one_covariate(rng, rows).assign(g=rng.permutation(np.resize(list("abcde"), rows)))


def _in_groups(count: int, rng: Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame({"g": np.arange(rows) % count})


def _correlated_columns(rng: Generator, rows: int) -> pd.DataFrame:
    x = 1 + rng.standard_normal((rows, COLUMNS)) + rng.standard_normal((rows, 1))
    return pd.DataFrame(x).add_prefix("x")


@dataclass(frozen=True)
class Scenario:
    """A model, and the way to simulate from it.

    Attributes
    ----------
    truth : callable
        Draws every variable of a model from its prior.
    response : callable
        From the linear predictors to the distribution of y.
    limits : tuple
        Data with a response outside them are drawn again. Choosing by the data alone leaves each
        posterior, and so the calibration, as it is.
    relabel : callable
        Makes draws comparable with the truth.
    """

    formula: str
    family: Any
    rows: int
    covariates: Callable[[Generator, int], pd.DataFrame]
    truth: Callable[[Generator, distreg.Model], Values]
    response: Callable[..., Mixed]
    priors: Mapping[str, Any] = field(default_factory=dict)
    limits: tuple[float, float] = (-1e3, 1e3)
    relabel: Callable[[Values], Values] = dict
    methods: tuple[str, ...] = ("mcmc", "laplace")
    structures: Mapping[str, Any] | None = None

    def model(self, data: pd.DataFrame) -> distreg.Model:
        """Return the model on some data."""
        return distreg.Model(
            self.formula, data, self.family, priors=self.priors, structures=self.structures
        )

    def simulate(self, rng: Generator) -> tuple[distreg.Model, Values]:
        """Return the model on new data, and the truth behind them as a single draw."""
        data = self.covariates(rng, self.rows)
        # Any valid response will do to learn the bases, which depend on the covariates only.
        stand_in = np.arange(self.rows) % 5
        blank = self.model(data.assign(y=(stand_in + 1) / 6 if self.family is Beta else stand_in))
        while True:
            truth = {name: x[None] for name, x in self.truth(rng, blank).items()}
            y, left = np.zeros(self.rows), rng.random(self.rows)
            for weight, part in self.response(**predictors(blank, truth)):
                y, left = np.where(left >= 0, part.rvs(random_state=rng), y), left - weight
            if self.limits[0] < y.min() and y.max() < self.limits[1]:
                return self.model(data.assign(y=y.ravel())), truth

    def log_likelihood(self, y: Array, eta: Values) -> Array:
        """Return the log likelihood of all rows, for each draw of the linear predictors."""
        logs = [
            np.log(weight) + (part.logpmf(y) if hasattr(part.dist, "pmf") else part.logpdf(y))
            for weight, part in self.response(**eta)
        ]
        return np.logaddexp.reduce(logs).sum(axis=-1)


SCENARIOS = {
    "location_scale": Scenario(
        "y ~ s(x, k=10), sigma ~ s(x, k=6)",
        Gaussian,
        100,
        _one_covariate,
        _location_scale,
        _gaussian,
    ),
    "beta_smooth": Scenario(
        "y ~ s(x, k=10)", Beta, 80, _one_covariate, _beta_smooth, _beta, limits=(1e-12, 1 - 1e-12)
    ),
    "slopes": Scenario("y ~ x + (1 + x | g)", Gaussian, 60, _five_groups, _slopes, _gaussian),
    "zero_inflated": Scenario(
        "y ~ x, zi ~ x", Inflated, 100, _one_covariate, _zero_inflated, _inflated
    ),
    "horseshoe": Scenario(
        f"y ~ horseshoe(., expected={EXPECTED})",
        Gaussian,
        60,
        _correlated_columns,
        _horseshoe,
        _gaussian,
        methods=("mcmc",),
    ),
    "map": Scenario(
        "y ~ car(g, W)",
        Poisson,
        37,
        partial(_in_groups, 37),
        _map,
        _poisson,
        structures={"W": _neighbours()},
    ),
    "gp": Scenario("y ~ gp(x)", Gaussian, 60, _one_covariate, _process, _gaussian),
    "linked": Scenario(
        "y ~ (1 | p | g), sigma ~ (1 | p | g)",
        Gaussian,
        120,
        partial(_in_groups, 12),
        _linked,
        _gaussian,
    ),
    # The default priors of quantities are centred by the data, so all are given.
    "nonlinear": Scenario(
        "y ~ nl(top * x / (half + x)), top ~ (1 | g), log(half) ~ (1 | g)",
        Gaussian,
        len(_DOSES) * _SUBJECTS,
        _doses,
        _nonlinear,
        _saturating,
        priors={
            name: {
                "Intercept": Prior("Normal", mu=mean, sigma=spread),
                "sd(Intercept | g)": Prior("HalfNormal", sigma=scale),
            }
            for name, (mean, spread, scale) in _QUANTITIES.items()
        },
    ),
    # The search for modes takes its starts from the family's defaults, so this family is the
    # ordinary one, and every prior that would depend on y is given.
    "mixture": Scenario(
        "y ~ x",
        distreg.mixture("gaussian", 2),
        80,
        _one_covariate,
        _mixture,
        _two_gaussians,
        priors={
            "Intercept": Prior("Normal", mu=0, sigma=5),
            "x": Prior("Normal", mu=0, sigma=0.5),
            "sigma": Prior("InverseGamma", alpha=5, beta=3),
            "weight2": {"Intercept": Prior("Normal", mu=0, sigma=1.5)},
        },
        relabel=_by_intercept,
    ),
}
