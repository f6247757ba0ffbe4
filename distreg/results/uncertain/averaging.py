"""The distribution of the response at rows whose true values are unknown.

Given a row's measurements, its true values are normal, and so are the linear predictors that they
enter. That is also what the effects of an unknown group do to a predictor. So the two covariances
are added, and a `Population` integrates over both at once.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices, Positions
from distreg.design import Wiring
from distreg.design.beliefs import Belief, combined, given_measurements, regressions, slopes_of
from distreg.draws.predictions import Predictions
from distreg.errors import OptionError
from distreg.results.conditional import Conditional, Query
from distreg.results.population import Population, covariance_factors

type Covariance = Mapping[tuple[str, str], Array]

# A parameter whose own sd is below this share of its whole sd only follows the others.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class _Averaged(Population):
    """A `Population` of the true values that a row might have."""

    @np.errstate(all="ignore")
    def memberships(self) -> Array:
        """Weigh each true value by the likelihood that it gives the response."""

        def joint(k: int) -> Array:
            return self._log_expect(lambda c: c.log_likelihood() + np.log(c.memberships()[..., k]))

        logs = np.stack([*map(joint, range(len(self.family.components)))], axis=-1)  # type: ignore[attr-defined]
        return np.exp(logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True))


def belief_at(wiring: Wiring, own: Predictions, rows: Positions) -> Belief:
    """Return the distribution of some rows' true values, given all but their response."""
    variables, inputs, between = wiring.uncertain, own.inputs(rows), own.spread(rows)
    measured = [x.measured(inputs) for x in variables]
    models = regressions(variables, own.at(rows), measured)
    for j, x in enumerate(variables):  # With groups="average", x varies between groups too.
        added = between.pop((x.parameters[0],) * 2, 0.0) / x.unit**2
        models[j] = models[j]._replace(variance=models[j].variance + added)
    for name, _ in between:
        raise OptionError(
            f"groups='average' cannot integrate over the group effects of {name}. Use "
            "groups=False for a typical group, or groups=True."
        )
    return given_measurements(variables, models, measured)[0]


def _factors(covariance: Covariance) -> dict[str, Any]:
    """Return `covariance_factors`, less the dimensions in which nothing varies."""
    factors = covariance_factors(covariance)
    whole = {name: np.sqrt(np.abs(covariance[name, name])) for name in factors["spread"]}
    spread = {k: sd for k, sd in factors["spread"].items() if (sd > _ROUNDING * whole[k]).any()}
    follows = {pair: x for pair, x in factors["follows"].items() if pair[1] in spread}
    return {"spread": spread, "follows": follows}


def _over(c: Conditional, covariance: Covariance, complete: bool) -> Conditional:
    factors = _factors(covariance)
    if not factors["spread"]:
        return c
    known = c.family, c.eta, c.response, c.from_prior, c.origin, c.wiring, c.inputs
    return _Averaged(*known, **factors, complete=complete)


def _moved(
    wiring: Wiring, c: Conditional, groups: Covariance, belief: Belief
) -> tuple[Conditional, Covariance]:
    """Return the predictors at the mean of the true values, and their whole covariance."""
    names = [name for name in wiring.predictors if name in c.eta]
    slopes = {name: own for name in names if (own := slopes_of(name, wiring.uncertain, c.eta))}
    covariance = {}
    for a, b in itertools.combinations_with_replacement(names, 2):
        terms = [groups[a, b]] if (a, b) in groups else []
        if a in slopes and b in slopes:
            terms.append(combined(slopes[a], belief.covariances_with(slopes[b])))
        if terms:
            covariance[a, b] = sum(terms[1:], terms[0])
    eta = c.eta | {name: c.eta[name] + belief.mean_of(own) for name, own in slopes.items()}
    return replace(c, eta=eta), covariance


def chunks_over_true_values(query: Query) -> Iterator[tuple[Indices, Conditional]]:
    """Yield `Query.chunks`, with the rows that lack a true value apart from the others."""
    assert query.unknown is not None
    model, (marks, rows) = query.model, query.unknown
    predictions, own = query.predictions(), replace(query, rows=rows).predictions()
    places, complete = np.cumsum(marks) - 1, query.rows.response is not None
    step = max(query.elements // predictions.draws, 1)
    for unknown in True, False:
        chosen = np.flatnonzero(marks == unknown)
        for some in (chosen[start : start + step] for start in range(0, len(chosen), step)):
            known = predictions.at(some), query.response.take(some), predictions.from_prior(some)
            c = Conditional(model.family, *known, None, model.wiring, predictions.inputs(some))
            covariance: Covariance = predictions.spread(some)
            if unknown:
                belief = belief_at(model.wiring, own, places[some])
                c, covariance = _moved(model.wiring, c, covariance, belief)
            yield some, _over(c, covariance, complete)
