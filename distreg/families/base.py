"""A distribution with its links: what models, engines and users work with."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError, InferenceWarning, OptionError, check_choice, warn
from distreg.families import likelihood, validation
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.links import LINKS, Link, domain, safe_predictors
from distreg.families.normal_scores import NormalScores
from distreg.families.numerics import numeric
from distreg.families.numerics.quadrature import patch
from distreg.families.response import INTERVAL, Response, Tensor

# Where the mean does not exist, this much of each tail is left out of it.
TRIM = 1e-4
# Unlike a filter of warnings, this is each thread's own.
_trimming_is_news = ContextVar("trimming_is_news", default=True)


@contextlib.contextmanager
def trimming_silently() -> Iterator[None]:
    """Take means without the warning of a heavy tail, at values that only a quadrature visits."""
    token = _trimming_is_news.set(False)
    try:
        yield
    finally:
        _trimming_is_news.reset(token)


def warn_of_trimming(subject: str) -> None:
    """Say that a mean does not exist, and what stands in for it."""
    if _trimming_is_news.get():
        warn(
            f"For some parameter values {subject} has too heavy a tail to have a mean. There the "
            "mean leaves out the outer 0.01% of each tail. Prefer quantiles.",
            InferenceWarning,
        )


def _within(x: Array, lower: float, upper: float) -> bool:
    """Say whether all values are in a range, which NaN is not. It is quicker than marking each."""
    above = x.min(initial=upper) >= lower
    return bool(above and (upper == np.inf or x.max(initial=lower) <= upper))


class _Call:
    """The keywords of one direct call, checked and in order."""

    def __init__(self, family: "Family", keywords: dict[str, Any]) -> None:
        given = {name: x for name, x in keywords.items() if x is not None}
        least, most = given.pop("lower_bound", -np.inf), given.pop("upper_bound", np.inf)
        self.d, given = family.distribution.resolve(given)
        names = [*self.d.links, *["trials"] * self.d.needs_trials]
        for name in given:
            check_choice(f"parameter of the {family.name} family", name, names)
        if missing := [name for name in names if name not in given]:
            raise OptionError(f"The {family.name} family needs {', '.join(missing)}.")
        self.values = [np.asarray(given[name], float) for name in names]
        self.invalid: Any = np.False_
        spans = [*map(domain, self.d.links.values()), *[(0, np.inf)] * self.d.needs_trials]
        for i, (lower, upper) in enumerate(spans):
            if not _within(self.values[i], lower, upper):
                bad = ~((self.values[i] >= lower) & (self.values[i] <= upper))
                self.values[i] = np.where(bad, np.nan, self.values[i])
                self.invalid = self.invalid | bad
        top = numeric.largest(self.d, self.values)
        self.least, self.most = np.asarray(least, float), np.asarray(most, float)
        self.low, self.high = numeric.to_range(self.d, self.least, self.most, top)
        self.truncated = not (np.all(self.low == -np.inf) and np.all(self.high == np.inf))
        self.shape = np.broadcast_shapes(*map(np.shape, (self.low, self.high, *self.values)))

    def between(self, low: Any, high: Any) -> Array:
        return numeric.log_between(self.d, low, high, *self.values)

    def conditional(self, log_probability: Array) -> Array:
        return log_probability - self.between(self.low, self.high)

    def tail(self, side: int, y: Any) -> Array:
        y = np.asarray(y, float)
        if not self.truncated:
            return self.result(numeric.log_tail(self.d, side, y, *self.values))
        y = np.clip(np.floor(y) if self.d.support.discrete else y, self.low, self.high)
        part = self.between(y, self.high) if side > 0 else self.between(self.low, y)
        return self.result(np.minimum(self.conditional(part), 0.0))

    def quantile(self, q: Array) -> Array:
        if self.d.support.discrete:
            # Rounding must not carry quantile(cdf(y)) on to y + 1.
            q = np.where(q < 1, q * (1 - 4e-16) - 1e-9 * np.minimum(q, 1 - q), q)
        if self.truncated:
            return numeric.quantile_between(self.d, q, self.low, self.high, *self.values)
        return self.d.quantile(q, *self.values)

    def result(self, x: Any) -> Array:
        """Give a result its full shape, with NaN where a parameter is out of range."""
        shape = np.broadcast_shapes(np.shape(x), self.shape)
        if np.shape(x) == shape and np.result_type(x).kind == "f" and not self.invalid.any():
            return np.array(x)[()]
        return np.where(np.broadcast_to(self.invalid, shape), np.nan, x)[()]


def _plain(label: Any) -> Any:
    return label if isinstance(label, str | int | float) else str(label)


def _quiet[F: Callable[..., Any]](method: F) -> F:
    return np.errstate(all="ignore")(method)


@dataclass(frozen=True, repr=False)
class Family:
    """A response distribution, with a link for each of its parameters.

    Make one with `distreg.family`. `logpdf`, `logcdf`, `logsf`, `cdf`, `quantile`, `mean` and
    `random` take the parameters by keyword, on their natural scale, as arrays that broadcast.
    They also take ``trials=`` for the binomial kinds, and ``lower_bound=`` and ``upper_bound=``
    (inclusive) for the truncated distribution. A parameter out of its range gives NaN.

    Attributes
    ----------
    distribution : Distribution
        The mathematics.
    changed_links : tuple of (str, str)
        The parameters whose link is not the usual one, with that link.
    levels : tuple or None
        The labels of the response's categories, after `bind`. Methods work on their positions.
    """

    distribution: Distribution
    changed_links: tuple[tuple[str, str], ...] = ()
    levels: tuple[Any, ...] | None = None

    @property
    def name(self) -> str:
        """The family's name."""
        return self.distribution.name

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return tuple(self.distribution.links)

    @property
    def links(self) -> dict[str, str]:
        """The name of each parameter's link."""
        return {**self.distribution.links, **dict(self.changed_links)}

    @property
    def discrete(self) -> bool:
        """Whether the response is a count or a category."""
        return self.distribution.support.discrete

    @property
    def continuous(self) -> bool:
        """Whether the response is one number on a line, and no value has a probability."""
        d = self.distribution
        return not (self.discrete or d.atoms or d.width > 1 or d.needs_decision or self.angles)

    @property
    def atoms(self) -> tuple[float, ...]:
        """The values of a continuous family that have a probability, which `logpdf` gives."""
        return self.distribution.atoms

    @property
    def response_kind(self) -> str:
        """How the response is read: "number", "binary", "ordered" or "nominal"."""
        return self.distribution.response_kind

    @property
    def needs_trials(self) -> bool:
        """Whether the response counts successes in a number of trials."""
        return self.distribution.needs_trials

    @property
    def aliases(self) -> dict[str, tuple[str, ...]]:
        """Names that stand in a formula for several parameters, each with its own coefficients."""
        return dict(self.distribution.aliases)

    @property
    def synonyms(self) -> dict[str, str]:
        """Other names by which a prediction may ask for a parameter."""
        return {}

    @property
    def first(self) -> str:
        """The parameter or alias that the first part of a formula models."""
        first = self.parameters[0]
        return next((alias for alias, names in self.aliases.items() if first in names), first)

    @property
    def intercept_in(self) -> dict[str, str]:
        """Parameters without an intercept, and what plays its part: "" if it is fixed at 0."""
        return dict(self.distribution.intercept_in)

    @property
    def hosts(self) -> dict[str, tuple[str, ...]]:
        """`intercept_in`, with each alias spelt out as its parameters."""
        named = {**self.aliases, "": ()}
        return {name: named.get(host, (host,)) for name, host in self.intercept_in.items()}

    @property
    def coupled(self) -> bool:
        """Whether a row's likelihood depends on other rows."""
        return False

    @property
    def least_squares(self) -> bool:
        """Whether, given the other predictors, the first one's likelihood is a sum of squares."""
        declared = vars(type(self.distribution)).get("least_squares", False)
        return declared and self.links[self.parameters[0]] == "identity"

    @property
    def angles(self) -> tuple[str, ...]:
        """The parameters that are directions. If there are any, the response is an angle."""
        return tuple(name for name, link in self.distribution.links.items() if link == "tan_half")

    @property
    def log_locations(self) -> tuple[str, ...]:
        """The parameters that locate log y."""
        return self.distribution.log_locations

    @property
    def exponential(self) -> tuple[str, ...]:
        """The parameters whose linear predictors act on the response through an exponential."""
        logged = [name for name, link in self.links.items() if link == "log"]
        return tuple(dict.fromkeys([*logged, *self.log_locations]))

    def scale_of(self, parameter: str) -> str | None:
        """Return the scale that goes with a location, if their links are log and identity."""
        scale = self.distribution.scales.get(parameter, "")
        usual = self.links.get(parameter) == "identity" and self.links.get(scale) == "log"
        return scale if usual else None

    def link(self, parameter: str) -> Link:
        """Return a parameter's link."""
        check_choice(f"parameter of the {self.name} family", parameter, self.parameters)
        return LINKS[self.links[parameter]]

    def confine(self, parameter: str, eta: Array) -> Array:
        """Hold a linear predictor at the edge of its parameter's range, where it would leave it.

        A log link lets a probability pass 1 at a new row, and an identity link a rate fall below 0.
        """
        limits = safe_predictors(self.link(parameter), self.distribution.links[parameter])
        if limits is None or _within(np.asarray(eta, float), *limits):
            return eta
        return np.clip(eta, *limits)

    def bind(self, levels: Sequence[Any] | None) -> "Family":
        """Return the family for these categories, in order. Of two, the second is the success."""
        if levels is None:
            return self
        labels = tuple(x.item() if isinstance(x, np.generic) else x for x in levels)
        if self.levels is not None and labels != self.levels:
            raise DataError(f"The family has the levels {self.levels}, but the response {labels}.")
        return replace(self, distribution=self.distribution.bind(labels), levels=labels)

    def with_parts(self, names: Collection[str]) -> "Family":
        """Return the family with those of its optional parameters that a formula's parts name."""
        d = self.distribution.with_parts(names)
        return self if d == self.distribution else replace(self, distribution=d)

    def validate(self, response: Response, name: str) -> None:
        """Raise a `DataError` unless the family can take the response, which is called `name`."""
        validation.validate(self.distribution, response, name)

    @_quiet
    def defaults(self, response: Response) -> dict[str, Default]:
        """Return each parameter's starting value and default prior, on its link scale."""
        y, ones = response.y, np.ones(len(response.y))
        if response.censoring is not None and response.upper is not None:
            middle = (response.censoring == INTERVAL) & np.isfinite(response.upper)
            y = np.where(middle, (y + response.upper) / 2, y)
        weights = ones if response.weights is None else response.weights
        sample = Sample(y, weights, ones if response.trials is None else response.trials)
        sample = sample.take((weights > 0) & np.isfinite(y))
        self.distribution.review(sample, self.links)
        usual = self.distribution.defaults(sample)
        return {
            name: default.relink(LINKS[link], self.link(name))
            for (name, link), default in zip(self.distribution.links.items(), usual, strict=True)
        }

    def kernel(self, response: Response) -> likelihood.RowKernel:
        """Return the rows' log likelihood and its gradient, as NumPy functions."""
        d, links = self.distribution, tuple(self.links.values())
        return d.shortcut(links, response) or likelihood.RowKernel(d, links, response)

    def normal_scores(self, response: Response) -> Any:
        """Return a `kernel` that gives each row's Φ⁻¹(F(y)) in the place of its log likelihood."""
        d, whole = self.distribution, response.lower_bound is None and response.upper_bound is None
        # A subclass may have another density, so it does not inherit a closed form.
        if whole and "normal_score" in vars(type(d)):
            return likelihood.RowKernel(d, tuple(self.links.values()), response, "normal_score")
        return NormalScores(self.kernel, response)

    def log_likelihood(self, eta: Sequence[Tensor], response: Response) -> Tensor:
        """Return the rows' log likelihood, unweighted, from PyTensor linear predictors."""
        links = tuple(self.links.values())
        return likelihood.log_likelihood(self.distribution, links, eta, response)

    def simulate(self, eta: Sequence[Array], response: Response, rng: np.random.Generator) -> Array:
        """Draw a new response for every row, from one vector for each linear predictor."""
        named = zip(self.parameters, eta, strict=True)
        known = {key: getattr(response, key) for key in ("trials", "lower_bound", "upper_bound")}
        parameters = {name: self.link(name).inverse(self.confine(name, x)) for name, x in named}
        return self.random(rng, len(response.y), **parameters, **known)

    @_quiet
    def logpdf(self, y: Any, **parameters: Any) -> Array:
        """Return the log density at `y`; the log probability at a count, a category or an atom."""
        call, y = _Call(self, parameters), np.asarray(y, float)
        result = numeric.logpdf(call.d, y, *call.values)
        if call.truncated:
            result = np.where((y < call.least) | (y > call.most), -np.inf, call.conditional(result))
        return call.result(result)

    @_quiet
    def logcdf(self, y: Any, **parameters: Any) -> Array:
        """Return log P(Y <= y)."""
        return _Call(self, parameters).tail(-1, y)

    @_quiet
    def logsf(self, y: Any, **parameters: Any) -> Array:
        """Return log P(Y > y)."""
        return _Call(self, parameters).tail(1, y)

    @_quiet
    def cdf(self, y: Any, **parameters: Any) -> Array:
        """Return P(Y <= y)."""
        return np.exp(self.logcdf(y, **parameters))

    @_quiet
    def quantile(self, q: Any, **parameters: Any) -> Array:
        """Return the smallest y with P(Y <= y) >= q."""
        call, q = _Call(self, parameters), np.asarray(q, float)
        if (bad := (q < 0) | (q > 1)).any():
            raise OptionError(f"A quantile's probability must be from 0 to 1, not {q[bad][0]:g}.")
        return call.result(call.quantile(q))

    @_quiet
    def mean(self, **parameters: Any) -> Array:
        """Return E[Y].

        Where a tail is too heavy to have a mean, the result leaves out the outer 0.01% of each
        tail, with an `InferenceWarning`.
        """
        call = _Call(self, parameters)
        d, arguments = call.d, (call.low, call.high, *call.values)
        cut = np.isfinite(call.low) | np.isfinite(call.high)
        whole = call.result(np.nan if cut.all() else d.mean(*call.values))
        if not (cut.any() or np.isinf(whole).any()):
            return whole
        mean = call.result(patch(whole, cut, d.mean_between, *arguments))
        infinite = np.isinf(mean) & functools.reduce(np.logical_and, map(np.isfinite, call.values))
        if infinite.any():
            warn_of_trimming(f"the {self.name} family")

        def trimmed(low: Array, high: Array, *values: Array) -> Array:
            ends = numeric.quantile_between(d, np.array([[TRIM], [1 - TRIM]]), low, high, *values)
            return numeric.mean_between(d, ends[0], ends[1], *values)

        return patch(mean, infinite, trimmed, *arguments)[()]

    @_quiet
    def random(self, rng: Any = None, size: Any = None, **parameters: Any) -> Array:
        """Draw values.

        Parameters
        ----------
        rng : numpy.random.Generator or int, optional
            The source of randomness, or a seed.
        size : int or tuple of int, optional
            The shape of the result; by default that of the parameters.
        **parameters
            As for `logpdf`.
        """
        call, rng = _Call(self, parameters), np.random.default_rng(rng)
        shape = call.shape if size is None else np.broadcast_shapes(size)
        if call.truncated:
            return call.result(call.quantile(numeric.uniform(rng, shape)))
        values = [np.broadcast_to(x, shape) for x in call.values]
        usable = functools.reduce(np.logical_and, map(np.isfinite, values))
        draw = functools.partial(call.d.random, rng)
        return patch(np.full(shape, np.nan), usable, draw, *values)[()]

    @_quiet
    def probabilities(self, **parameters: Any) -> Array:
        """Return the probability of each category, along a new last axis."""
        if self.response_kind == "number":
            raise OptionError(f"The {self.name} family has no categories.")
        call = _Call(self, parameters)
        codes = np.arange(call.d.support.upper + 1)
        each = self.logpdf(codes.reshape(-1, *[1] * len(call.shape)), **parameters)
        return np.exp(np.moveaxis(each, 0, -1))

    def derived(self, **parameters: Any) -> dict[str, Array]:
        """Return further quantities that summaries show, such as ordinal thresholds."""
        return self.distribution.derived(*[parameters.get(name) for name in self.parameters])

    def state(self) -> dict[str, Any]:
        """Return JSON values, and no code, from which `from_state` makes the family again."""
        return {
            "name": self.name,
            "links": self.links,
            "options": self.distribution.options(),
            "levels": None if self.levels is None else [_plain(x) for x in self.levels],
        }

    def __repr__(self) -> str:
        options = self.distribution.options()
        settings = self.links | {name: x for name, x in options.items() if name[0] != "_"}
        settings |= {} if self.levels is None else {"levels": self.levels}
        return f"family({self.name!r}, {', '.join(f'{k}={v!r}' for k, v in settings.items())})"
