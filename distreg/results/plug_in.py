"""The plug-in distribution: the family at the estimates that `Fit.parameters` tabulates.

The posterior predictive cdf is the mean of F(y | theta) over the draws of theta. The plug-in one is
F(y | estimate of theta), which is what the reader of a published table of L, M and S computes. It
leaves out the uncertainty of theta, and so has lighter tails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array, Positions
from distreg.design import Wiring
from distreg.errors import OptionError
from distreg.families import Latent
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional, Query
from distreg.results.dependence.given import given_query
from distreg.results.intervals import check_flag, ends
from distreg.results.quantities import quantity


def _estimate(model: Wiring, name: str, c: Conditional) -> Array:
    """Return a column of `Fit.parameters`, as one draw. The interval does not affect it."""
    return quantity(model, name).describe(c, ends(0.95))[:1]


@np.errstate(all="ignore")
def at_estimates(model: Wiring, c: Conditional) -> Conditional:
    """Return the distribution of the same rows, with each parameter at its estimate."""
    family = model.family
    values = {name: _estimate(model, name, c) for name in family.parameters}
    for names, base in family.distribution.choices.values() if isinstance(family, Latent) else ():
        if len(names) > 2:  # The table has their probabilities, and the family takes their odds.
            against = _estimate(model, names[base], c)
            values |= {name: values[name] / against for name in names if name != names[base]}
    linked = {name: family.link(name).apply(x) for name, x in values.items()}
    # The table's scale lacks any known errors of the rows, which the wiring adds.
    return Conditional(family, model.parameters(linked, c.central().inputs), c.response)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlugInQuery(Query):
    """The rows of a `posterior` query, each at the estimates that its draws give."""

    posterior: Query

    @classmethod
    def of(cls, query: Query) -> "PlugInQuery":
        """Wrap a query. It must have every draw, as `Fit.parameters` has."""
        if query.model.family.coupled:
            raise OptionError(
                "A hidden Markov model has no plug-in form: the distribution of a row depends on "
                "the rows before it, and not only on a table of parameters. Leave plug_in out."
            )
        repeats = query.repeats and (cls.of(query.repeats[0]), query.repeats[1])
        return cls(query.model, {}, query.index, query.rows, repeats=repeats, posterior=query)

    @property
    def draws(self) -> int:  # noqa: D102
        return self.posterior.draws

    def silent_chunks(self) -> Iterator[tuple[Positions, Conditional]]:  # noqa: D102
        for rows, c in self.posterior.silent_chunks():
            yield rows, at_estimates(self.model.wiring, c)


def centile_query(fit: Fitted, new: Any, given: Any, plug_in: bool, **options: Any) -> Query:
    """Prepare rows for a cdf or for quantiles. The `options` are those of `make_query`."""
    check_flag("plug_in", plug_in)
    if not plug_in:
        return given_query(fit, new, given, thin=True, **options)
    if given is not None:
        raise OptionError(
            "plug_in=True uses only the table of parameters(), which given= does not change. "
            "Leave out one of the two."
        )
    query = given_query(fit, new, None, **options)
    if options.get("groups") == "average" and fit.model.structure.has_groups:
        raise OptionError(
            "A population of groups is more spread out than the family at any one set of "
            "parameters, so groups='average' has no plug-in form. Leave plug_in out, or use "
            "groups=False for a typical group."
        )
    return PlugInQuery.of(query)
