"""Joint shrinkage priors: the regularised horseshoe, R2D2M2CP, and spike and slab.

Each acts on standardised columns, with a few global hyperparameters and then a local one for
each column. ``sigma`` is the noise of one observation on the link scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.priors.hyper import Hyper, raw_of_each, write_each
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Hint, TermPrior, namespace
from distreg.priors.transforms import normal_mixture, raw_of_mixture

SPIKE = 0.05
"""The spike's sd, in standard errors of one coefficient in a model without predictors."""
# The scale of a logistic distribution with tails twice as long as those of a log half-Cauchy.
_WIDE_LOGISTIC = 2.0
# How many columns are expected to matter, unless that is more than half of them.
_EXPECTED = 5
# A Gamma variable of a smaller shape than this is below 1e-300 once in a million draws.
_LEAST_CONCENTRATION = 0.02
# The default slab is at least this many times as wide as the spike, so that they differ.
_LEAST_SLAB = 10


@dataclass(frozen=True, eq=False)
class ShrinkageDefault:
    """What a shrinkage prior takes from the rows.

    Attributes
    ----------
    mean, sd : array
        Of each column.
    unit : float
        The size of a substantial effect.
    sigma : float
        A first guess at the noise.
    rows : float
        The number of observations.
    """

    mean: Array
    sd: Array
    unit: float
    sigma: float
    rows: float


class ShrinkagePrior(TermPrior):
    """What the shrinkage priors share.

    Parameters
    ----------
    name : str
        The term's.
    default : ShrinkageDefault
    centred : bool
        Whether to take its mean off each column.

    Attributes
    ----------
    options : tuple of str
        Those that a formula may give.
    scalars, vectors : tuple of str
        What is reported beside the coefficients, each as ``label(name)``.
    """

    options: ClassVar[tuple[str, ...]]
    scalars: ClassVar[tuple[str, ...]] = ()
    vectors: ClassVar[tuple[str, ...]] = ()
    local_scales = (0.0, _WIDE_LOGISTIC)

    def __init__(self, name: str, default: ShrinkageDefault, centred: bool) -> None:
        self.name, self._scale = name, default.sd
        self._centre = default.mean if centred else np.zeros(len(default.mean))
        self._unit, self._sigma, self._rows = default.unit, default.sigma, default.rows
        self.sigma_guess = default.sigma
        self.size, self.carried = len(self._scale), self._centre / self._scale

    def _checked(
        self,
        option: str,
        value: Any,
        low: float,
        high: float,
        each: bool = False,
        ends: bool = False,
    ) -> Any:
        """Return an option as a number, or with `each` as one for each column."""
        value = value.tolist() if isinstance(value, np.ndarray) else value
        many = each and isinstance(value, Sequence) and not isinstance(value, str)
        items = list(value) if many else [value]
        valid = all(
            isinstance(x, Real)
            and not isinstance(x, bool)
            and (low <= float(x) <= high if ends else low < float(x) < high)
            for x in items
        )
        if not valid or (many and len(items) != self.size):
            span = f"from {low:g} to {high:g}" if ends else f"above {low:g}"
            span += f" and below {high:g}" if not ends and high < np.inf else ""
            raise OptionError(
                f"{option}= of {self.name}(), which has {self.size} columns, must be a number "
                f"{span}{', or a list of one for each column' if each else ''}, not {value!r}."
            )
        return np.broadcast_to(np.array(value, float), self.size) if each else float(value)

    def _expected(self, expected: float | None) -> float:
        default = min(_EXPECTED, self.size / 2)
        return self._checked("expected", default if expected is None else expected, 0, self.size)

    def columns(self, values: Array) -> Array:
        """Standardise the columns."""
        return (values - self._centre) / self._scale

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        """Return the coefficients in the columns' own units."""
        return b / self._scale, {}

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:
        """Return the `scalars` and then the `vectors` (arrays or variables)."""
        raise NotImplementedError

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        """Draw the first, tied hyperparameter through the quantity that has its prior."""
        tied, *others = self.hypers
        assert isinstance(tied.prior, Prior)
        values = pt.concatenate([pt.ones(1), write_each(others, name, start[1:])])
        v = tied.prior.variable(f"{name}_{tied.label}", tied.bounds, np.float64(0.5))
        odds = v if np.isinf(tied.bounds[1]) else v / (1 - v)
        return values[0].set(odds * pt.exp(-self.tie(values, log_sigma)[0]))

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:  # noqa: D102
        tied, *others = self.hypers
        odds = hypers[:, 0] * np.exp(self.tie(hypers, log_sigma)[0])
        v = odds if np.isinf(tied.bounds[1]) else odds / (1 + odds)
        return {f"{name}_{tied.label}": v, **raw_of_each(others, name, hypers[:, 1:])}

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        return coefficients * self._scale

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        """Return those of the `scalars`. The local scales, one for each column, are below them."""
        tied = self.hypers[0].log_density(np.log(hypers[:, 0]) + self.tie(hypers, log_sigma)[0])
        logs = {self.hypers[0].label: tied} | super().top_level(b, hypers, log_sigma)
        return {f"{label}({self.name})": logs[label] for label in self.scalars}

    def _row(self, label: str, prior: str, acts_on: str = "standardised columns") -> Description:
        return Description(f"{label}({self.name})" if label else self.name, prior, acts_on, False)


class Horseshoe(ShrinkagePrior):
    """The regularised horseshoe (Piironen and Vehtari 2017).

    Coefficient j has the precision ``(tau * lambda_j)^-2 + slab^-2``. The local scales lambda are
    half-Cauchy, and so is ``tau / (sigma * expected / (columns - expected) / sqrt(rows))``.
    """

    options = ("expected", "slab_scale", "slab_df")
    scalars = ("tau", "slab")
    variance_power = 2.0

    def __init__(
        self,
        *common: Any,
        expected: float | None = None,
        slab_scale: float | None = None,
        slab_df: float = 4,
    ) -> None:
        super().__init__(*common)
        expected = self._expected(expected)
        self._global = expected / (self.size - expected) / np.sqrt(self._rows)
        scale = 2 * self._unit if slab_scale is None else slab_scale
        variance = self._checked("slab_scale", scale, 0, np.inf) ** 2
        half = self._checked("slab_df", slab_df, 0, np.inf) / 2
        cauchy = Prior("HalfCauchy", beta=1)
        self.hypers = [
            Hyper("tau", cauchy, start=self._global * self._sigma, tied=True),
            Hyper("slab", Prior("InverseGamma", alpha=half, beta=half), variance, unit=variance),
            Hyper("lambda", cauchy, start=1.0, count=self.size),
        ]

    def diagonal(self, hypers: Any) -> Any:  # noqa: D102
        return 1 / (hypers[..., :1] * hypers[..., 2:]) ** 2 + 1 / hypers[..., 1:2]

    def tie(self, hypers: Any, log_sigma: Any) -> tuple[Any, float]:  # noqa: D102
        return -np.log(self._global) - log_sigma, -1.0

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:  # noqa: D102
        return [hypers[..., 0], hypers[..., 1] ** 0.5]

    def describe(self) -> list[Description]:  # noqa: D102
        tau, slab, local = (hyper.describe() for hyper in self.hypers)
        return [
            self._row("", f"Normal(0, ((tau * lambda)^-2 + slab^-2)^-1/2), lambda ~ {local}"),
            self._row("tau", f"{self._global:.4g} * sigma * {tau}"),
            self._row("slab", slab, "its square; standardised columns"),
        ]


class R2D2(ShrinkagePrior):
    """R2D2M2CP: a Beta prior on R², shared out by a Dirichlet, with a probability for each sign.

    The mean square of coefficient j is ``sigma² R² / (1 - R²) * share_j``. The shares are
    normalised Gamma variables, and the first hyperparameter is what multiplies each of those.
    """

    options = ("r2", "r2_std", "concentration", "importance", "positive_probs")
    scalars, vectors = ("R2",), ("share",)
    variance_power = 1.0

    def __init__(
        self,
        *common: Any,
        r2: float = 0.5,
        r2_std: float | None = None,
        concentration: float = 0.5,
        importance: Any = 1.0,
        positive_probs: Any = 0.5,
    ) -> None:
        super().__init__(*common)
        r2, total = self._checked("r2", r2, 0, 1), 2.0
        if r2_std is not None:
            most = np.sqrt(r2 * (1 - r2))
            total = (most / self._checked("r2_std", r2_std, 0, most)) ** 2 - 1
        importance = self._checked("importance", importance, 0, np.inf, each=True)
        alpha = self._checked("concentration", concentration, 0, np.inf) * importance
        alpha = alpha / importance.mean()
        if alpha.min() < _LEAST_CONCENTRATION:
            raise OptionError(
                f"In {self.name}(), concentration times relative importance is {alpha.min():.2g} "
                f"for a column. Below {_LEAST_CONCENTRATION} its share underflows: raise it, or "
                "drop the column."
            )
        positive = self._checked("positive_probs", positive_probs, 0, 1, each=True, ends=True)
        self._sign = np.select([positive == 1, positive == 0], [1.0, -1.0], 0.0)
        self._lean = ndtri(np.where(self._sign, 0.5, positive))
        if self._sign.any():
            self.obstacle = f"the certain signs in {self.name}()"
        self.local_scales = np.log(alpha), np.maximum(1 / alpha, alpha**-0.5)
        beta = Prior("Beta", alpha=r2 * total, beta=(1 - r2) * total)
        self.hypers = [
            Hyper("R2", beta, start=r2 * self._sigma**2 / self.size, tied=True),
            Hyper("gamma", Prior("Gamma", alpha=alpha, beta=1), start=1.0, count=self.size),
        ]

    def diagonal(self, hypers: Any) -> Any:  # noqa: D102
        return (1 + self._lean**2) / (hypers[..., :1] * hypers[..., 1:])

    def mean(self, hypers: Any) -> Any:  # noqa: D102
        return self._lean * self.diagonal(hypers) ** -0.5 if self._lean.any() else 0.0

    def tie(self, hypers: Any, log_sigma: Any) -> tuple[Any, float]:  # noqa: D102
        return namespace(hypers).log(hypers[..., 1:].sum(axis=-1)) - 2 * log_sigma, -2.0

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:  # noqa: D102
        odds = hypers[..., 0] * namespace(hypers).exp(self.tie(hypers, log_sigma)[0])
        return [odds / (1 + odds), hypers[..., 1:] / hypers[..., 1:].sum(axis=-1, keepdims=True)]

    def describe(self) -> list[Description]:  # noqa: D102
        beta, gamma = (hyper.prior for hyper in self.hypers)
        assert isinstance(gamma, Prior)
        alpha = np.array2string(np.array(gamma.parameters["alpha"]), precision=3, threshold=8)
        return [
            self._row("", "Normal, with mean square sigma^2 * R2 / (1 - R2) * share"),
            self._row("R2", repr(beta), "natural scale"),
            self._row("share", f"Dirichlet({alpha})", "natural scale"),
        ]

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        import pymc as pm

        b, certain = super().to_pymc(name, hypers, hint), np.flatnonzero(self._sign)
        if not certain.size:
            return b
        sizes = pm.HalfNormal(f"{name}_signed", 1.0, shape=certain.size)
        return b[certain].set((self._sign * self.diagonal(hypers) ** -0.5)[certain] * sizes)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        values, certain = super().raw(name, b, hypers, hint), np.flatnonzero(self._sign)
        if certain.size:
            values[f"{name}_signed"] = np.abs(b * self.diagonal(hypers) ** 0.5)[:, certain]
        return values


class SpikeAndSlab(ShrinkagePrior):
    """A narrow or a wide normal for each column (George and McCulloch 1993).

    A column is in the slab when its local hyperparameter, which is uniform, is below the prior
    probability of inclusion.
    """

    options = ("expected", "slab_scale")
    vectors = ("inclusion",)

    def __init__(
        self, *common: Any, expected: float | None = None, slab_scale: float | None = None
    ) -> None:
        super().__init__(*common)
        self._chance = self._expected(expected) / self.size
        self._spike = SPIKE * self._sigma / np.sqrt(self._rows)
        slab = max(self._unit, _LEAST_SLAB * self._spike) if slab_scale is None else slab_scale
        self._slab = self._checked("slab_scale", slab, self._spike, np.inf)
        self.local_scales = np.log(self._chance / (1 - self._chance)) / 2, _WIDE_LOGISTIC
        uniform = Prior("Uniform", lower=0, upper=1)
        self.hypers = [Hyper("u", uniform, start=(1 + self._chance) / 2, count=self.size)]

    def diagonal(self, hypers: Any) -> Any:  # noqa: D102
        return np.where(hypers < self._chance, self._slab**-2, self._spike**-2)

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:
        """Return the probability of the slab given the coefficient, which averages well."""
        against = np.log((1 - self._chance) / self._chance * self._slab / self._spike)
        against = against - b**2 * (self._spike**-2 - self._slab**-2) / 2
        return [1 / (1 + namespace(b).exp(against))]

    def describe(self) -> list[Description]:  # noqa: D102
        slab, spike = (Prior("Normal", mu=0, sigma=sd) for sd in (self._slab, self._spike))
        return [self._row("", f"{slab!r} with probability {self._chance:.4g}, else {spike!r}")]

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        """Return that of the mixture, which has no unknown above it.

        By Bayes' rule it is proportional to the slab's density over the chance of inclusion.
        """
        (inclusion,) = self.derived(b, hypers, log_sigma)
        in_slab = self.log_priors(b, np.zeros(hypers.shape))
        return {self.name: (in_slab - np.log(inclusion)).sum(axis=1)}

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        """Draw nothing: `to_pymc` sums the indicators out."""
        return pt.constant(start)

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:  # noqa: D102
        return {}

    @property
    def _mixture(self) -> tuple[Array, Array]:
        return np.array([1 - self._chance, self._chance]), np.array([self._spike, self._slab])

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        return normal_mixture(name, *self._mixture, self.size)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        return {name: raw_of_mixture(b, *self._mixture)}


SHRINKAGE: dict[str, type[ShrinkagePrior]] = {
    "horseshoe": Horseshoe,
    "r2d2": R2D2,
    "spike_slab": SpikeAndSlab,
}
