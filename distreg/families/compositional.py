"""The families whose response has a column for each category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError, OptionError, check_choice
from distreg.families.base import Family
from distreg.families.defaults import Default, Sample
from distreg.families.distributions.compositions import Composition, Margin
from distreg.families.numerics import numeric
from distreg.families.response import Response


@dataclass(frozen=True, repr=False)
class Compositional(Family):
    """A family for ``cbind(a, b, c)``. Its values have the categories along their last axis.

    It has no cdf or quantiles, but each category's `margin` has. A multinomial's `mean` and
    `random` need ``trials=``.
    """

    distribution: Composition

    def margin(self, place: int) -> Family:
        """Return the family of one category, given by its position: a binomial or a beta."""
        return Family(Margin(self.distribution, place))

    def validate(self, response: Response, name: str) -> None:  # noqa: D102
        d, y = self.distribution, response.y
        for level, column in zip(self.levels or (), y.T, strict=True):
            if len(bad := column[~d.support.contains(column)]):
                advice = (
                    "Use 'dirichlet' for shares."
                    if self.discrete
                    else "Use 'multinomial' for counts, and divide percentages by 100. Exact zeros "
                    "have no density: merge categories, or replace them with a limit of detection."
                )
                raise DataError(
                    f"{level!r} is outside the support of the {self.name} family ({d.support}) in "
                    f"{len(bad):,} of {len(y):,} rows, such as {bad[0]:.15g}. {advice}"
                )
        if not np.all(whole := d.adds_up(y)):
            totals = y.sum(axis=1)[np.logical_not(whole)]
            raise DataError(
                f"The columns of {name} must sum to 1, and do not in {len(totals):,} of "
                f"{len(y):,} rows, such as {totals[0]:.6g}. Divide them by their total, or add a "
                "column for the rest."
            )

    def defaults(self, response: Response) -> dict[str, Default]:  # noqa: D102
        ones = np.ones(len(response.y))
        sample = Sample(response.y, ones if response.weights is None else response.weights, ones)
        return dict(zip(self.parameters, self.distribution.defaults(sample), strict=True))

    def simulate(self, eta: Sequence[Array], response: Response, rng: np.random.Generator) -> Array:
        """Draw a new response for every row. Counts have the totals of `response`."""
        named = zip(self.parameters, eta, strict=True)
        values = {name: self.link(name).inverse(self.confine(name, x)) for name, x in named}
        values |= {"trials": response.y.sum(axis=1)} if self.discrete else {}
        shape = np.broadcast_shapes(len(response.y), *map(np.shape, eta))
        return self.random(rng, shape, **values)

    def _resolved(self, given: dict[str, Any], *more: str) -> tuple[Any, list[Array]]:
        """Return the distribution that a direct call means, and its parameters in order."""
        d, given = self.distribution.resolve({k: x for k, x in given.items() if x is not None})
        names = [*d.links, *more]
        for name in given:
            check_choice(f"parameter of the {self.name} family", name, names)
        if missing := [name for name in names if name not in given]:
            raise OptionError(f"The {self.name} family needs {', '.join(missing)}.")
        values = {name: np.asarray(given[name], float) for name in names}
        return d, [
            np.where(x > 0, x, np.nan) if d.links.get(k) == "log" else x for k, x in values.items()
        ]

    @np.errstate(all="ignore")
    def logpdf(self, y: Any, **parameters: Any) -> Array:
        """Return the log density of shares, or the log probability of counts given their total."""
        (d, values), y = self._resolved(parameters), np.asarray(y, float)
        if y.shape[-1:] != (d.count,):
            raise OptionError(f"The last axis of y must hold the {d.count} categories.")
        logs = numeric.evaluate(d, "logpdf", *np.moveaxis(y, -1, 0), *values)
        possible = d.support.contains(y).all(axis=-1) & d.adds_up(y)
        return np.where(possible, logs, np.where(np.isnan(y).any(axis=-1), np.nan, -np.inf))[()]

    def probabilities(self, **parameters: Any) -> Array:
        """Return the expected share of each category, along a new last axis."""
        d, values = self._resolved(parameters)
        return d.shares(*values)

    def mean(self, **parameters: Any) -> Array:
        """Return the expected counts or shares."""
        d, values = self._resolved(parameters, *["trials"] * self.discrete)
        return d.shares(*values) * (values[-1][..., None] if self.discrete else 1)

    def random(self, rng: Any = None, size: Any = None, **parameters: Any) -> Array:
        """Draw values, whose shape is `size` and then the categories."""
        d, values = self._resolved(parameters, *["trials"] * self.discrete)
        shape = np.broadcast_shapes(*map(np.shape, values)) if size is None else size
        values = [np.broadcast_to(x, shape) for x in values]
        usable = np.all(np.isfinite(values), axis=0)
        drawn = np.full((*usable.shape, d.count), np.nan)
        drawn[usable] = d.random(np.random.default_rng(rng), *(x[usable] for x in values))
        return drawn

    def _refuse(self, *arguments: Any, **parameters: Any) -> Array:
        raise OptionError(
            f"The {self.name} family has several columns, and so no cdf or quantiles. Those of "
            "one category are in its margin(), given the category's position."
        )

    logcdf = logsf = quantile = _refuse
