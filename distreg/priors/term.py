"""The contract of a term's prior: Gaussian, given its hyperparameters.

    b | h ~ Normal(mean(h), precision(h)^-1),    each entry of h ~ its own prior.

The *internal* coefficients b are those that the engines move. They may be centred, whitened or
transformed; `TermPrior.report` turns them into the coefficients that users see.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array, Indices
from distreg.priors.explicit import ExplicitTerm
from distreg.priors.hyper import Hyper, log_prior_of_each, raw_of_each, write_each
from distreg.priors.prior import Description, Prior
from distreg.priors.transforms import raw_of_whitened, whitened_normal

type Choice = Prior | float

SLOPE_SCALE = 2.5
"""Prior sd of the coefficient of a standardised column, in the parameter's units."""

CONSTRAINT_SD = 1e-4
"""How far a constrained mean may be from zero, in the scale of the effects that it averages.

Any less, and rounding would show in the log determinant.
"""


class Constraints(NamedTuple):
    """Means of a sparse term's coefficients that are held at zero, since its prior ignores them.

    Attributes
    ----------
    means : array (constraints, size)
        The weights of each mean.
    shifts : array (constraints, size)
        The change of the coefficients that adds 1 to one mean, and alters neither the other means
        nor the rest of the prior.
    anchors : array of int
        One coefficient for each, such that holding them all would leave no shift possible.
    """

    means: Array
    shifts: Array
    anchors: Indices


class Hint(NamedTuple):
    """A rough fit of one term, by which its PyMC form is made easy to sample.

    It has the internal coefficients, the hyperparameters, and the diagonal of the likelihood's
    information about those coefficients.
    """

    coefficients: Array
    hypers: Array
    information: Array


class Estimate(NamedTuple):
    """What a pilot fit under the default prior found for one term.

    Attributes
    ----------
    coefficients, covariance : array
        Of the internal coefficients. A group term has no covariance.
    hypers, log_sd : array
        The hyperparameters, and the posterior sd of the log of each scale; infinite if it is fixed.
    """

    coefficients: Array
    covariance: Array
    hypers: Array
    log_sd: Array


def namespace(array: Any) -> Any:
    """Return the module whose functions work on `array`, so that one formula serves both."""
    return np if isinstance(array, np.ndarray) else pt


class Transform(Protocol):
    """A non-linear map from a term's internal coefficients to those that multiply its columns."""

    def apply(self, b: Any) -> Any:
        """Return the coefficients of the columns (array or variable)."""

    def jacobian(self, b: Array) -> Array:
        """Return the derivative J of `apply`, one matrix for each row of `b`."""

    def curvature(self, b: Array, gradient: Array, information: Array, average: bool) -> Array:
        """Return what J'HJ leaves out of minus the Hessian in the internal coefficients.

        `gradient` and `information` (H) are in the columns' coefficients. If `average`, J is the
        mean over the rows of `b`, and so is the result.
        """


@runtime_checkable
class Invertible(Transform, Protocol):
    """A `Transform` that is one to one."""

    def invert(self, coefficients: Array) -> Array:
        """Undo `apply`. Coefficients that it cannot give may have any result."""


class TermPrior:
    """The prior of one term's internal coefficients.

    A subclass sets `size` and `hypers`, and defines `diagonal`. The rest is optional. For
    ``priors=`` to reach a hyperparameter, pass the user's choice to its `Hyper.chosen`.

    A dense term's precision is diagonal: rotate its columns until it is, as smooths do. Only a
    sparse term may have `pairs`, `constraints` or `mixing`, and only a dense one `explicit`,
    `transform` or `local_scales`.
    Three pairs of methods are inverses, and are overridden together: `report` and `internal`,
    `to_pymc` and `raw`, `write_hypers` and `raw_hypers`.

    Methods that take `hypers` take the values of this term's hyperparameters on the last axis.
    Those that say so take PyTensor variables as well as arrays.

    Attributes
    ----------
    size : int
        The number of internal coefficients. A sparse term's run level by level.
    hypers : sequence of Hyper
    pairs : array of int, (2, entries)
        The places of the off-diagonal entries of the precision, each pair once. A prior that has
        any defines `precision` and `to_pymc` itself.
    constraints : Constraints or None
        With these it also defines `constraint_scales`.
    covers : int or None
        Set if terms of several parameters share one prior. Their coefficients then lie end to end.
        The first term's prior has the hyperparameters, and covers all these coefficients in
        `precision`, `to_pymc` and `raw`. The others cover none, and `report` from the first's
        hyperparameters.
    mixing : int
        How many of the last hyperparameters make the prior a mixture of normals, and are drawn by
        `redraw` and by nothing else.
    scans : mapping
        For the place of a hyperparameter whose marginal may have a false mode, the steps of its
        coordinate that the search should try. Those of a dense term's scales go without saying.
    explicit : sequence of ExplicitTerm
        Priors of other shapes than the normal, each of which replaces one coefficient's.
    transform : Transform or None
    local_scales : (centre, scale) or None
        Set if the last hyperparameter is a scale for each column, as under a shrinkage prior. The
        sampler proposes their coordinates from this logistic distribution, which must be wider
        than the posterior of any. Its other hyperparameters must be unbounded scales.
    variance_power : float
        With `local_scales`: a column's variance is about this power of its local scale times the
        first hyperparameter. It is 0 if that does not hold. It only guides the sampler.
    sigma_guess : float or None
        Set if the prior depends on the noise sigma. It stands in where the family has no sigma.
    free_intercept : bool
        Whether the first coefficient is the parameter's intercept.
    average : (array, float)
        The weights and constant that give the term's mean over the rows. Only the linear term's
        prior has it.
    carried : array or None
        The means that `columns` has taken off. The intercept that users see is the internal one
        less the columns' coefficients times these.
    obstacle : str
        What in this prior only NUTS can take, if anything.
    even : bool
        False if the user's prior tells a coefficient from its negative.
    """

    size: int
    hypers: Sequence[Hyper] = ()
    pairs: Indices = np.zeros((2, 0), np.int64)
    constraints: Constraints | None = None
    covers: int | None = None
    mixing = 0
    scans: Mapping[int, Array] = MappingProxyType({})
    explicit: Sequence[ExplicitTerm] = ()
    transform: Transform | None = None
    local_scales: tuple[Any, Any] | None = None
    variance_power = 0.0
    sigma_guess: float | None = None
    free_intercept = False
    average: tuple[Array, float]
    carried: Array | None = None
    obstacle = ""
    even = True

    @property
    def tied(self) -> Hyper | None:
        """The first hyperparameter, if its prior depends on other unknowns: see `tie`."""
        return self.hypers[0] if self.hypers and self.hypers[0].tied else None

    def tie(self, hypers: Any, log_sigma: Any) -> tuple[Any, float]:
        """Return what to add to the log of the `tied` hyperparameter to get its prior's coordinate.

        Also return the derivative of that in `log_sigma`.
        """
        raise NotImplementedError

    def offset(self, values: Array) -> Array | float:
        """Return what fixed coefficients add to the predictor, given the design's columns."""
        return 0.0

    def columns(self, values: Array) -> Array:
        """Turn the design's columns into those that the internal coefficients multiply."""
        return values

    def mean(self, hypers: Any) -> Any:
        """Return the prior mean (array or variable)."""
        return 0.0

    def diagonal(self, hypers: Any) -> Any:
        """Return the precision's diagonal (array or variable). It broadcasts to (..., size)."""
        raise NotImplementedError

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        """Return the precision's diagonal, its entries at `pairs`, and its log determinant.

        The first two leave the `constraints` out. The last counts them in, up to a constant.
        """
        diagonal = self.diagonal(hypers)
        return diagonal, 0.0, (np.log(diagonal) + np.zeros(self.size)).sum(axis=-1)

    def loose_precision(self, hypers: Array) -> Array | None:
        """Return a precision of each coefficient that stands for the prior at any length scale.

        Only a prior needs one in which a step of a hyperparameter can change the precision by many
        orders of magnitude. The engines use it to judge what curvature is negligible.
        """
        return None

    def constraint_scales(self, hypers: Any) -> Any:
        """Return the typical size of the effects that each constraint averages."""
        raise NotImplementedError

    def redraw(self, t: Array, b: Array, rng: np.random.Generator) -> Array:
        """Return the term's coordinates `t`, with the `mixing` ones drawn given all else."""
        raise NotImplementedError

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        """Return the design's coefficients and the scales that users see (arrays or variables).

        The scales go by the term's `scale_labels`, which by default are the hyperparameters' own.
        """
        ends = np.cumsum([hyper.count for hyper in self.hypers], dtype=int).tolist()
        singles = ((h, end - 1) for h, end in zip(self.hypers, ends, strict=True) if h.count == 1)
        return b, {hyper.label: hypers[..., at] for hyper, at in singles}

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:
        """Return the term's last "derived" variables, in their order (arrays or variables)."""
        return []

    def describe(self) -> list[Description]:
        """List the priors in force."""
        return [Description(h.label, h.describe(), "link scale", h.by_user) for h in self.hypers]

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        """Return the log density of each prior at the top of the term's hierarchy, at some draws.

        They go by their names in `describe`, and may lack a constant. Each is the density of the
        quantity that its prior is stated for, with no Jacobian. By default they are those of the
        hyperparameters; add those of any coefficients whose prior depends on none.
        """
        return log_prior_of_each(self.hypers, hypers)

    def log_priors(self, b: Array, hypers: Array) -> Array:
        """Return each dense coefficient's log prior, less a constant that depends on its scale."""
        precisions = np.asarray(self.precision(hypers)[0])[..., : self.size]
        logs = -precisions * (b - self.mean(hypers)) ** 2 / 2
        for each in self.explicit:
            logs[:, each.place] = each.prior.log_density(each.value(b))
        return logs

    def widened(self, estimate: Estimate) -> tuple[float, Any]:
        """Return a default that conflicts less with the data, after the log of its gain in width.

        With no conflict the gain is zero. `distreg.priors.yielding` has the rules.
        """
        return 0.0, None

    def other_starts(self, b: Array, pull: Array) -> list[Array]:
        """Suggest where the term may have another mode than its coefficients `b`.

        `pull` is the gradient of the log likelihood there, in what multiplies the columns.
        """
        return []

    def converted(self, other: Any, b: Array) -> Array:
        """Express the internal coefficients of the same term under another default as our own."""
        return b

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        """Add the hyperparameters to the PyMC model in context, and return them as a vector."""
        return write_each(self.hypers, name, start)

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:
        """Add the internal coefficients to the PyMC model in context, and return them."""
        return whitened_normal(name, *self._whitening(hypers, hint))

    def _whitening(self, hypers: Any, hint: Hint) -> tuple[Any, Any, Array, Array]:
        typical = self.mean(hint.hypers), self.diagonal(hint.hypers)
        information = np.maximum(hint.information, 0)
        pull = information * hint.coefficients + typical[1] * (hint.coefficients - typical[0])
        return self.mean(hypers), self.diagonal(hypers), information, pull

    def internal(self, coefficients: Array) -> Array:
        """Invert `report`, for draws of the design's coefficients."""
        return coefficients

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:
        """Invert `write_hypers`: return draws of the PyMC variables that it adds."""
        return raw_of_each(self.hypers, name, hypers)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
        """Invert `to_pymc`: return draws of the PyMC variables that it adds."""
        return {name: raw_of_whitened(b, *self._whitening(hypers, hint))}
