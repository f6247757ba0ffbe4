"""The distribution of the response at some rows, under each posterior draw.

Every prediction, score and check reads the model through `Conditional`, and nearly all get
theirs from `Query.chunks`.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.arrays import Array, Codes, Mask, Positions
from distreg.design.wiring import Inputs, Wiring
from distreg.draws.predictions import Predictions
from distreg.families import Compositional, Family, Hidden, Latent, Response
from distreg.families.expectations import expectation
from distreg.kernels.threads import one_thread
from distreg.model.specification import Specification
from distreg.progress import bar_if_slow
from distreg.results.repeats import Curves
from distreg.results.sifting import expecting
from distreg.results.steps import as_mixture, long_run, one_step_ahead
from distreg.results.uncertain.rows import Unknown
from distreg.terms import Rows

# Draws times rows. Larger chunks leave the processor's cache, and are slower.
CHUNK_ELEMENTS = 2**17
# NumPy copies what it broadcasts into a buffer of so many numbers, unless a row's draws fill that.
# By default they do not, and to subtract each row's centre then takes twice as long.
_BUFFER = 512


@contextlib.contextmanager
def summarising(draws: int) -> Iterator[None]:
    """Prepare to summarise so many draws, over all rows, a chunk at a time."""
    # On leaving, errstate restores the size of the buffer too.
    with expecting(draws), np.errstate():
        np.setbufsize(_BUFFER)
        yield


@dataclass(frozen=True, eq=False)
class Conditional:
    """A family at given parameters. Results have shape (draws, rows), trials and bounds applied.

    Attributes
    ----------
    family : Family
    eta : dict of arrays
        Each linear predictor: (draws, rows), or (draws, 1) if it is constant.
    response : Response
        The rows' trials, bounds and so on. Its `y` is NaN unless the query asked for it.
    from_prior : dict of arrays of bool
        By parameter, the rows that the data say little about: `Predictions.from_prior`.
    origin : ndarray or None
        For angles, the direction that counts as zero in each row.
    wiring : Wiring or None
        The way from the predictors to the parameters, if they are not the same.
    inputs : mapping of arrays
        What that takes from the rows.
    """

    family: Family
    eta: dict[str, Array]
    response: Response
    from_prior: Mapping[str, Mask] = field(default_factory=dict)
    origin: Array | None = None
    wiring: Wiring | None = None
    inputs: Inputs = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of draws and of rows."""
        # A scale that is only known errors has no predictor, and is the same in any two draws.
        return max(map(len, self.eta.values()), default=2), len(self.response.y)

    @cached_property
    def parameters(self) -> dict[str, Array]:
        """Each parameter on its natural scale."""
        values = {name: self.family.link(name).inverse(x) for name, x in self.confined.items()}
        if self.origin is not None:
            values |= {name: values[name] - self.origin for name in self.family.angles}
        return values

    @cached_property
    def linked(self) -> dict[str, Array]:
        """The linear predictors, and the value of each ``nl()``."""
        return self.wiring.linked(self.eta, self.inputs) if self.wiring else self.eta

    @cached_property
    def confined(self) -> dict[str, Array]:
        """Each parameter on its link scale, held where it is in range."""
        if self.wiring:
            return self.wiring.parameters(self.linked, self.inputs)
        return {name: self.family.confine(name, x) for name, x in self.eta.items()}

    def expect(self, function: "Callable[[Conditional], Array]") -> Array:
        """Average a function over the groups that are integrated out, of which here are none."""
        return function(self)

    def leading(self) -> Array:
        """Return what most sets one draw's distribution apart from another's."""
        return self.linked[self.family.parameters[0]]

    def sampled(self) -> "Conditional":
        """Return equally likely draws, in which no group is left to integrate out."""
        return self

    def take(self, rows: Any) -> Self:
        """Return some of the rows, given by their positions."""
        if np.array_equal(rows, np.arange(self.shape[1])):
            return self
        eta = {name: x if x.shape[1] == 1 else x.take(rows, axis=1) for name, x in self.eta.items()}
        return replace(
            self,
            eta=eta,
            response=self.response.take(rows),
            from_prior={name: x[rows] for name, x in self.from_prior.items()},
            origin=None if self.origin is None else self.origin[rows],
            inputs={key: x[rows] for key, x in self.inputs.items()},
        )

    def central(self) -> Self:
        """Return the one draw that has each linear predictor at its posterior mean."""
        return replace(self, eta={name: x.mean(axis=0)[None] for name, x in self.eta.items()})

    def in_the_long_run(self) -> "Conditional":
        """Return the mixture that rows of a hidden Markov model follow, given no earlier steps."""
        assert isinstance(self.family, Hidden)
        mixed = as_mixture(self.family, self.confined, long_run(self.family, self.confined))
        return Conditional(self.family.step, mixed, self.response, self.from_prior, self.origin)

    def _call(self, method: Callable[..., Array], *arguments: Any) -> Array:
        given = {
            key: getattr(self.response, key) for key in ("trials", "lower_bound", "upper_bound")
        }
        return np.broadcast_to(method(*arguments, **self.parameters, **given), self.shape)

    def mean(self) -> Array:
        """Return E[y]."""
        known = self.response.trials, self.response.lower_bound, self.response.upper_bound
        if type(self.family) is Family and all(x is None for x in (*known, self.wiring)):
            # These parameters are in range, and to check and copy them can take longer than this.
            with np.errstate(all="ignore"):
                mean = self.family.distribution.mean(*self.parameters.values())
                if np.isfinite(mean).all():
                    return np.broadcast_to(mean, self.shape)
        return self._call(self.family.mean)

    def mean_of(self, function: Callable[[Array], Array]) -> Array:
        """Return E[function(y)] of a continuous y, in one group: pass it to `expect`."""
        return self._call(partial(expectation, self.family), function)

    def resultant(self) -> Array:
        """Return E[exp(iy)] of an angle, whose argument is the mean direction."""
        d: Any = self.family.distribution
        values = list(self.parameters.values())
        if isinstance(self.family, Latent):
            parts = zip(d.parts, d.split(values), d.shares(values)[0], strict=True)
            total = sum(share * part.resultant(*own) for part, own, share in parts)
        else:
            total = d.resultant(*values)
        return np.broadcast_to(total, self.shape)

    def logpdf(self, y: Any) -> Array:
        """Return the log density, or the log probability of a count, a category or an atom."""
        return self._call(self.family.logpdf, y)

    def logcdf(self, y: Any) -> Array:
        """Return log P(Y <= y)."""
        return self._call(self.family.logcdf, y)

    def logsf(self, y: Any) -> Array:
        """Return log P(Y > y)."""
        return self._call(self.family.logsf, y)

    def quantile(self, q: Any) -> Array:
        """Return the smallest y with P(Y <= y) >= q."""
        return self._call(self.family.quantile, q)

    def random(self, rng: np.random.Generator) -> Array:
        """Draw one response for each draw and row. Any categories have an axis between those."""
        if isinstance(self.family, Compositional):
            drawn = self.family.simulate([*self.confined.values()], self.response, rng)
            return drawn.transpose(0, 2, 1)
        return self._call(self.family.random, rng, self.shape)

    def probabilities(self) -> Array:
        """Return the probability of each category, of shape (draws, categories, rows)."""
        each = self.family.probabilities(**self.parameters)
        return np.broadcast_to(each, (*self.shape, each.shape[-1])).transpose(0, 2, 1)

    def log_likelihood(self) -> Array:
        """Return the unweighted log likelihood of the rows' own response, censoring included."""
        return self.family.kernel(self.response).log_density(list(self.confined.values()))

    def memberships(self) -> Array:
        """Return each component's probability given the response: (draws, rows, components)."""
        assert isinstance(self.family, Latent)
        return self.family.memberships(list(self.confined.values()), self.response)

    def weighted_log_likelihood(self) -> Array:
        """Return each row's share of the whole log likelihood."""
        logs, weights = self.log_likelihood(), self.response.weights
        return logs if weights is None else np.where(weights > 0, logs, 0.0) * weights


@dataclass(frozen=True, eq=False)
class Query:
    """The rows of a user's table, with the draws to evaluate them under.

    Attributes
    ----------
    model : Specification
    values : mapping of arrays
        The posterior's variables, each of shape (draws, ...).
    index : Index
        Of the whole table.
    rows : Rows
        Those of its rows that have no missing input.
    seed : int
        Decides the effects of unseen groups, and the paths of smooths beyond the data.
    steps : Rows or None
        In a hidden Markov model, all the steps. Without them each row is at its long-run states.
    paths : Generator or None
        If given, states are simulated rather than inferred from the earlier responses.
    all_draws : bool
        Whether `values` stand for the whole posterior, and not for a few draws from it.
    elements : int
        Draws times rows, in a chunk.
    unknown : Unknown or None
        The rows that lack the true value of a predictor in ``me()`` or ``mi()``.
    repeats : (Query, array of int) or None
        The distinct rows, for `collect` to evaluate, and each complete row's place among them.
    curves : Curves or None
        If the rows differ mainly in one number, along which a prediction may be interpolated.
    """

    model: Specification
    values: Mapping[str, Array]
    index: pd.Index
    rows: Rows
    seed: int = 0
    steps: Rows | None = None
    paths: np.random.Generator | None = None
    all_draws: bool = True
    elements: int = CHUNK_ELEMENTS
    unknown: Unknown | None = None
    repeats: "tuple[Query, Codes] | None" = None
    curves: Curves | None = None

    @cached_property
    def response(self) -> Response:
        """The response of the complete rows, as far as it was asked for."""
        return self.rows.response or Response(np.full(self.rows.n, np.nan))

    @property
    def weights(self) -> Array:
        """The case weights of the complete rows."""
        return np.ones(self.rows.n) if self.response.weights is None else self.response.weights

    @property
    def draws(self) -> int:
        """The number of draws."""
        return len(next(iter(self.values.values())))

    @property
    def plain(self) -> bool:
        """Whether each row's predictors are just those of the family's parameters."""
        # Every subclass has its own way from the predictors to a row's distribution.
        own_way = type(self) is not Query or self.unknown or self.model.family.coupled
        return self.model.wiring.plain and not own_way

    def under(self, draws: Any, seed: int = 0) -> "Query":
        """Return the same rows under some of the draws, given by their positions."""
        values = {name: x[draws] for name, x in self.values.items()}
        return replace(self, values=values, seed=seed, all_draws=False, repeats=None)

    def pick(self, count: int, rng: np.random.Generator) -> Any:
        """Choose the positions of `count` draws, repeating none until all are used."""
        return np.resize(rng.permutation(self.draws), count)

    def predictions(self) -> Predictions:
        """Return the linear predictors of the rows, or of all the steps of a series."""
        design, rows = self.model.structure, self.steps or self.rows
        return Predictions(
            design, self.model.variables, self.values, rows, self.seed, centred=self.all_draws
        )

    def at(self, predictions: Predictions, rows: Positions) -> Conditional:
        """Return the distribution of some complete rows, each by itself and in its own group."""
        wiring, known = self.model.wiring, (self.response.take(rows), predictions.from_prior(rows))
        own: Any = {} if wiring.plain else {"wiring": wiring, "inputs": predictions.inputs(rows)}
        return Conditional(self.model.family, predictions.at(rows), *known, **own)

    def chunks(self) -> Iterator[tuple[Positions, Conditional]]:
        """Yield some of the complete rows at a time, with their distribution, in bounded memory."""
        with bar_if_slow("Predicting", self.rows.n) as progress:
            for some, conditional in self.silent_chunks():
                yield some, conditional
                progress.update(conditional.shape[1])

    def silent_chunks(self) -> Iterator[tuple[Positions, Conditional]]:
        """Yield `chunks`, for a caller that shows its own progress."""
        from distreg.results.population import Population, covariance_factors
        from distreg.results.uncertain.averaging import chunks_over_true_values

        if self.unknown:
            yield from chunks_over_true_values(self)
            return
        family, rows, predictions = self.model.family, self.steps or self.rows, self.predictions()
        complete, wiring = rows.response is not None, self.model.wiring
        chain = family if isinstance(family, Hidden) and complete else None
        if chain is None or self.steps is None:
            width = 1 if chain is None else len(chain.distribution.choices)
            for some, eta in predictions.chunks(self.elements // width):
                known = self.response.take(some), predictions.from_prior(some)
                own: dict[str, Any] = {}
                if not wiring.plain:
                    own = {"wiring": wiring, "inputs": predictions.inputs(some)}
                if covariance := predictions.spread(some):
                    own |= covariance_factors(covariance)
                    yield some, Population(family, eta, *known, **own, complete=complete)
                else:
                    c = Conditional(family, eta, *known, **own)
                    yield some, c if chain is None else c.in_the_long_run()
            return
        assert rows.response is not None
        wanted, places = self.rows.keep[rows.keep], np.cumsum(self.rows.keep)[rows.keep] - 1
        runs = one_step_ahead(wiring, predictions, rows.response, self.elements, self.paths)
        for run, eta, shares in runs:
            known = rows.response.take(run), predictions.from_prior(run)
            step = Conditional(chain.step, as_mixture(chain, eta, shares), *known)
            if (kept := np.flatnonzero(wanted[run])).size:
                yield places[run[kept]], step.take(kept)

    @one_thread
    def collect(self, function: Callable[[Conditional], Array], *shape: int) -> Array:
        """Gather `function`, whose last axis is the rows, into (complete rows, *shape)."""
        if self.repeats:
            distinct, places = self.repeats
            return distinct.collect(function, *shape)[places]
        result = np.empty((self.rows.n, *shape))
        with summarising(self.rows.n * self.draws):
            for rows, conditional in self.chunks():
                result[rows] = np.moveaxis(function(conditional), -1, 0)
        return result

    def spread(self, values: Array) -> Array:
        """Give results for the complete rows the table's length, with NaN in the others."""
        if self.rows.keep.all():
            return values
        result = np.full((len(self.index), *values.shape[1:]), np.nan)
        result[self.rows.keep] = values
        return result

    def series(self, function: Callable[[Conditional], Array], name: str) -> pd.Series:
        """Return one number for each row of the table."""
        return pd.Series(self.spread(self.collect(function)), self.index, name=name)

    def table(self, function: Callable[[Conditional], Array], columns: Any) -> pd.DataFrame:
        """Return several numbers for each row of the table."""
        values = self.spread(self.collect(function, len(columns)))
        return pd.DataFrame(values, self.index, columns, copy=False)
