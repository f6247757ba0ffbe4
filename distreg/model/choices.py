"""Match the user's ``priors=`` to the quantities of a model."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from distreg.design import RESIDUAL, Design, Predictor, Wiring
from distreg.errors import OptionError, check_choice
from distreg.families import Family
from distreg.priors import Prior
from distreg.priors.explicit import Explicit, is_anchor
from distreg.priors.term import Choice
from distreg.terms import Term


def _names(predictor: Predictor) -> dict[str, list[str]]:
    """Map each name that takes a prior to the labels it covers, whole terms before columns."""
    names: dict[str, list[str]] = {}
    for term in predictor.terms:
        for name, labels in term.prior_names.items():
            names[name] = list(dict.fromkeys([*names.get(name, ()), *labels]))
    return names


def _choice(name: str, value: Any) -> Choice:
    if isinstance(value, Prior):
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value)):
        return float(value)
    raise OptionError(
        f"The prior for {name!r} must be a distreg.Prior, such as Prior('Normal', mu=0, sigma=1), "
        f"or a number that fixes it, not {value!r}."
    )


def _spelled(name: Any, valid: list[str]) -> Any:
    """Return the valid name that differs from `name` in spaces at most, or else `name`."""
    same = [v for v in valid if v.replace(" ", "") == str(name).replace(" ", "")]
    return same[0] if len(same) == 1 else name


def _on_terms(
    parameter: str, predictor: Predictor, given: Mapping[str, Any], others: list[str]
) -> dict[str, Any]:
    names = _names(predictor)
    spelled = {_spelled(name, list(names)): value for name, value in given.items()}
    if len(spelled) < len(given):
        raise OptionError(f"The priors of {parameter} name one quantity twice: {list(given)}.")
    for name in spelled:
        check_choice(f"name of a prior in {parameter}:", name, [*names, *others])
    chosen: dict[str, Any] = {}
    for name, labels in names.items():
        if name in spelled:
            choice = _choice(name, spelled[name])
            each = choice.split(len(labels), name) if isinstance(choice, Prior) else ()
            chosen |= zip(labels, each, strict=True) if each else dict.fromkeys(labels, choice)
    return chosen


def _on_constant(parameter: str, predictor: Predictor, model: Wiring, value: Any) -> Any:
    if not predictor.constant or predictor.terms[0].labels != ("Intercept",):
        raise OptionError(
            f"{parameter} has a formula, so it takes priors by term, on the link scale: "
            f"priors={{{parameter!r}: {{name: prior}}}}, with names from {list(_names(predictor))}."
        )
    if model.links[parameter] == "log_ratio":
        raise OptionError(
            f"{parameter} is one of several probabilities that sum to 1, so its prior goes on its "
            f"log odds: priors={{{parameter!r}: {{'Intercept': prior}}}}."
        )
    choice, link = _choice(parameter, value), model.link(parameter)
    if isinstance(choice, Prior):
        return Explicit(choice.split(1, parameter)[0], link)
    with np.errstate(all="ignore"):
        fixed = float(link.apply(np.float64(choice)))
    if not np.isfinite(fixed):
        raise OptionError(
            f"{parameter} cannot be fixed at {choice:g}, which is outside the range of its "
            f"{model.links[parameter]} link."
        )
    return fixed


def _refuse_without_predictor(
    priors: Mapping[str, Any], targets: Mapping[str, tuple[str, ...]], model: Wiring
) -> None:
    """Refuse priors for what an expression, or known errors, leave nothing to estimate in."""
    for name in priors:
        # Any other name is that of a term of the first parameter.
        own = targets.get(name, targets[model.family.first])
        if {*own} & {*model.predictors}:
            continue
        if name not in targets:
            valid = [x for x, each in targets.items() if {*each} & {*model.predictors}]
            check_choice("name of a prior:", name, valid)
        if sources := model.sources(*own):
            raise OptionError(f"{name} is an nl(), so give priors to {', '.join(sources)} instead.")
        raise OptionError(f"se() is the whole of {name}, which therefore takes no prior.")


def on_residual(term: Term, given: Any) -> dict[str, Any]:
    """Return the user's choices for a correlation of residuals, by their labels in the summary."""
    if not isinstance(given, Mapping):
        raise OptionError(
            f"{RESIDUAL} takes priors by name: priors={{{RESIDUAL!r}: {{name: prior}}}}, with "
            f"names from {list(term.prior_names)}."
        )
    return _on_terms(RESIDUAL, Predictor("", (term,)), given, [])


def resolve_priors(priors: Any, design: Design, family: Family) -> dict[str, dict[str, Any]]:
    """Return the user's choices by parameter, and then by their labels in the summary."""
    if not isinstance(priors, Mapping):
        raise OptionError(f"priors must be a dict from names to priors, not {priors!r}.")
    if design.residual:
        rest = {name: value for name, value in priors.items() if name != RESIDUAL}
        own = on_residual(design.residual, priors.get(RESIDUAL, {}))
        if misplaced := rest.keys() & design.residual.prior_names.keys() - {*design.columns}:
            raise OptionError(f"Write priors={{{RESIDUAL!r}: {{{min(misplaced)!r}: prior}}}}.")
        return resolve_priors(rest, replace(design, residual=None), family) | {RESIDUAL: own}
    model = Wiring(design, family)
    targets = {**model.aliases, **{name: (name,) for name in model.links}}
    first = targets[family.first]
    _refuse_without_predictor(priors, targets, model)
    targets = {
        k: kept
        for k, x in targets.items()
        if (kept := tuple(p for p in x if p in design.predictors))
    }
    given = {name: value for name, value in priors.items() if name in targets}
    if loose := {name: value for name, value in priors.items() if name not in targets}:
        nested = given.get(family.first, {})
        if not isinstance(nested, Mapping) or not loose.keys().isdisjoint(nested):
            raise OptionError(
                f"{family.first} is given priors twice, inside and outside its entry."
            )
        given[family.first] = {**nested, **loose}
    columns = _names(design.predictors[first[0]]) if first[0] in design.predictors else {}
    for name, value in given.items():
        if len(targets[name]) == 1 and name in family.derived(
            **dict.fromkeys(family.parameters, 0.5)
        ).keys() - {*family.parameters}:
            raise OptionError(f"Give the prior for {targets[name][0]!r}, which is 1 - {name}.")
        if not isinstance(value, Mapping) and name in columns:
            raise OptionError(
                f"{name!r} is both a parameter and a column. Write {{{family.first!r}: "
                f"{{{name!r}: prior}}}} for the column, or rename it."
            )

    chosen: dict[str, dict[str, Any]] = {name: {} for name in design.predictors}
    # Aliases come first in `targets`, so that a prior for one parameter overrides its alias.
    for name in filter(given.__contains__, targets):
        for parameter in targets[name]:
            predictor, value = design.predictors[parameter], given[name]
            if isinstance(value, Mapping):
                others = [t for t in targets if t not in value] if name == family.first else []
                chosen[parameter] |= _on_terms(parameter, predictor, value, others)
            else:
                chosen[parameter]["Intercept"] = _on_constant(parameter, predictor, model, value)
    return chosen


def anchored_columns(priors: Any, design: Design, family: Family) -> dict[str, frozenset[str]]:
    """Return, by parameter, the labels that the user has fixed or given a proper prior."""
    return {
        parameter: frozenset(label for label, choice in chosen.items() if is_anchor(choice))
        for parameter, chosen in resolve_priors(priors, design, family).items()
    }
