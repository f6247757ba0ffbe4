"""The mathematics of a family: the class to derive from when adding one."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.families.defaults import Default, Sample
from distreg.families.links import LINKS
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import log_one_minus
from distreg.families.response import REAL, Response, Support, Tensor


class Distribution:
    """A parametric distribution. A subclass needs `name`, `links` and `logpdf`.

    Methods take the parameters on their natural scale, in the order of `links`, followed by the
    number of trials if `needs_trials`. `logpdf`, `logcdf` and `logsf` are elementwise PyTensor
    expressions, asked only about values in the support. The other methods work on NumPy arrays.
    What a subclass leaves out is computed numerically from the density, which should then have
    a single mode. Instances are immutable, and equal when their attributes are.

    Attributes
    ----------
    name : str
        The name of the family.
    links : dict
        Each parameter's usual link, whose range is also the parameter's.
    support : Support
        The values that the response can take.
    needs_trials : bool
        Whether the response counts successes in a number of trials.
    """

    name: str
    links: Mapping[str, str]
    support: Support = REAL
    needs_trials: bool = False
    # Whether each value comes with one of two decisions, 1 or -1, as in ``rt | dec(choice)``.
    needs_decision: bool = False
    # The attributes below are described by `Family`, which passes them on.
    response_kind: str = "number"
    aliases: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    intercept_in: Mapping[str, str] = MappingProxyType({})
    # The number of the response's columns, each of which is an argument of `logpdf`.
    width: int = 1
    # The ends of a continuous support that have a probability of their own.
    atoms: tuple[float, ...] = ()
    # The parameters that locate log y, so that y grows as their exponential.
    log_locations: tuple[str, ...] = ()
    # A row of precision weight w has each of these parameters multiplied by this power of w.
    precision_powers: Mapping[str, float] = MappingProxyType({})
    # The scale of each location, if the distribution has both.
    scales: Mapping[str, str] = MappingProxyType({"mu": "sigma"})
    # The scale that known standard errors enter, if the family takes se().
    error_scale: str | None = None
    # Whether the log density involves y and the first parameter only through a multiple of their
    # squared difference. A subclass may have another density, so it does not inherit this.
    least_squares: bool = False
    # About how many times the usual time its density takes, by which the sampler plans its work.
    effort: float = 1.0
    # The parameters in which the log density has a corner, and so no curvature in most rows.
    kinked: tuple[str, ...] = ()
    # The probability of the quantile that the family exists to estimate, if there is one.
    target_quantile: float | None = None
    # The times over which a hazard was estimated freely. Outside them its shape is an assumption.
    follow_up: tuple[float, float] = (0.0, np.inf)

    def logpdf(self, *arguments: Tensor) -> Tensor:
        """Return the log density, or log probability, at y (the first argument)."""
        raise NotImplementedError(f"{type(self).__name__} must define logpdf")

    def logcdf(self, *arguments: Tensor) -> Tensor:
        """Return log P(Y <= y)."""
        if type(self).logsf is not Distribution.logsf:
            return log_one_minus(self.logsf(*arguments))
        return numeric.integrated_tail(self, -1)(*arguments)

    def logsf(self, *arguments: Tensor) -> Tensor:
        """Return log P(Y > y)."""
        if type(self).logcdf is not Distribution.logcdf:
            return log_one_minus(self.logcdf(*arguments))
        return numeric.integrated_tail(self, 1)(*arguments)

    def normal_score(self, *arguments: Tensor) -> Tensor:
        """Return Φ⁻¹(P(Y <= y)). Define it only if that has a closed form."""
        raise NotImplementedError

    def shortcut(self, links: tuple[str, ...], response: Response) -> Any:
        """Return a faster stand-in for the `RowKernel` of these rows, if there is one."""
        return None

    def decided_logpdf(self, *arguments: Tensor) -> Tensor:
        """Return the joint log density of y and a decision (the first two arguments)."""
        raise NotImplementedError(f"{type(self).__name__} has no decisions")

    def decided_between(self, *arguments: Tensor) -> Tensor:
        """Return log P(low < Y <= high, decision), for the first three arguments."""
        raise NotImplementedError(f"{type(self).__name__} has no decisions")

    def quantile(self, *arguments: Any) -> Array:
        """Return the smallest y with P(Y <= y) >= q (the first argument)."""
        q, *values = arguments
        return numeric.invert(self, np.log(q), np.log1p(-q), *values)

    def mean(self, *values: Any) -> Array:
        """Return E[Y]; infinite or NaN where there is none."""
        return numeric.mean_between(self, -np.inf, np.inf, *values)

    def resultant(self, *values: Any) -> Any:
        """Return E[exp(iY)] for angles; unless overridden, only its direction."""
        return np.exp(1j * self.mean(*values))

    def mean_between(self, *arguments: Any) -> Array:
        """Return E[Y | low < Y <= high], for the first two arguments."""
        low, high, *values = arguments
        mean = numeric.mean_between(self, low, high, *values)
        if type(self).mean is Distribution.mean:
            return mean
        return np.where((high == np.inf) & (self.mean(*values) == np.inf), np.inf, mean)

    def random(self, *arguments: Any) -> Array:
        """Draw with a Generator (the first argument), once for each element of the parameters."""
        rng, *values = arguments
        return self.quantile(numeric.uniform(rng, values[0].shape), *values)

    def guess(self, *values: Any) -> Any:
        """Return a value in the bulk of the distribution, from which to search for quantiles."""
        return values[0] if type(self).mean is Distribution.mean else self.mean(*values)

    def defaults(self, sample: Sample) -> Sequence[Default]:
        """Return each parameter's start and default prior, on its usual link.

        Unless overridden, the first parameter is taken for a location or a mean, and one named
        ``sigma`` beside an identity link for a scale. Others get the same prior in any units.
        """
        first, *others = self.links
        location, scale = sample.location_scale()
        if self.links[first] == "log":
            location, scale = sample.log_mean(), Default()
        elif self.links[first] != "identity":
            share = sample.share(sample.y, sample.trials)
            location, scale = Default(float(LINKS[self.links[first]].apply(share))), Default()
        return [location, *(scale if name == "sigma" else Default() for name in others)]

    def review(self, sample: Sample, links: Mapping[str, str]) -> None:
        """Warn, before fitting, if these links cannot describe the sample."""

    def options(self) -> dict[str, Any]:
        """Return the JSON values from which `configure` makes this distribution again."""
        return {}

    def configure(self, **options: Any) -> "Distribution":
        """Return the distribution with other `options`."""
        return type(self)(**self.options() | options) if options else self  # type: ignore[call-arg]

    def bind(self, levels: tuple[Any, ...]) -> "Distribution":
        """Return the distribution over these categories."""
        return self

    def with_parts(self, names: Collection[str]) -> "Distribution":
        """Return the distribution with those of its optional parameters that are named."""
        return self

    def window(self) -> "Distribution | None":
        """Return the same model of three categories, if a row involves only its own thresholds.

        The second parameter must be the first threshold, and those after it the log gaps.
        """
        return None

    def resolve(self, given: dict[str, Any]) -> tuple["Distribution", dict[str, Any]]:
        """Translate other ways of writing the parameters in a direct call."""
        return self, given

    def derived(self, *values: Any) -> dict[str, Array]:
        """Return further quantities that summaries show."""
        return {}

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), self.name))
