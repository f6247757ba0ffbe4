"""Have each term learn its default prior from the rows, as numbers that a saved fit can hold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from distreg.design import RESIDUAL
from distreg.model.observed import Observed
from distreg.terms.slots import PriorSlot

# What `Term.default_prior` returned, by parameter and the term's name.
type Defaults = Mapping[tuple[str, str], Any]
# The user's priors, by parameter and then by their labels in the summary.
type Choices = Mapping[str, Mapping[str, Any]]


def _intercept(observed: Observed, choices: Choices, parameter: str) -> str:
    if (hosts := observed.wiring.hosts.get(parameter)) is not None:
        free = hosts and not any("Intercept" in choices[host] for host in hosts)
        return "elsewhere" if free else "pinned"
    return "own" if observed.design.predictors[parameter].linear.intercept else "none"


def prior_slot(observed: Observed, choices: Choices, parameter: str, place: int) -> PriorSlot:
    """Return what the prior of a parameter's term may depend on."""
    return PriorSlot(
        family=observed.family,
        parameter=parameter,
        place=place,
        rows=observed.rows,
        n=observed.nobs,
        link=observed.wiring.link(parameter),
        response=observed.response,
        guesses=observed.guesses,
        chosen=choices[parameter],
        intercept=_intercept(observed, choices, parameter),
        mean_offset=observed.mean_offsets[parameter],
    )


def learn_defaults(observed: Observed, choices: Choices, version_1: bool = False) -> Defaults:
    """Return the default prior of every term, before any has yielded to the data.

    `version_1` is as for `PriorSlot`.
    """
    defaults = {}
    for parameter, predictor in observed.design.predictors.items():
        for place, term in enumerate(predictor.terms):
            slot = replace(prior_slot(observed, choices, parameter, place), version_1=version_1)
            defaults[parameter, term.name] = term.default_prior(slot)
    if residual := observed.design.residual:
        defaults[RESIDUAL, residual.name] = residual.default
    return defaults
