"""Suit the columns of a term, such as a Gaussian process, to the scales that a pilot fit finds."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from distreg.errors import DataError, DataWarning, DistregError, warn
from distreg.inference.approximation.nested import approximate, locate
from distreg.inference.memory import check_matrices
from distreg.inference.pilot import settle
from distreg.model.defaults import Choices, Defaults, prior_slot
from distreg.model.observed import Observed
from distreg.model.posterior import Posterior
from distreg.terms import Block, Rows, Term
from distreg.terms.contract import Pilot
from distreg.terms.slots import Slot

# One round chooses the columns and a second confirms them. A basis that starts far too coarse may
# have to grow twice more.
_MOST_ROUNDS = 5


@np.errstate(all="ignore")
def adapt(observed: Observed, choices: Choices, defaults: Defaults) -> tuple[Observed, Posterior]:
    """Return the model whose terms suit their scales, and its posterior as `settle` gives it."""
    for _ in range(_MOST_ROUNDS):
        posterior = settle(observed, choices, defaults)
        try:
            pilots = _pilots(observed, choices, posterior)
        except DistregError:
            return observed, posterior  # It can still be inspected. Fitting it gives the error.
        new = {term: term.adapted(*found) for term, found in pilots.items()}
        if all(term is old for old, term in new.items()):
            shortfalls = (term.shortfall(*found) for term, found in pilots.items())
            if message := " ".join(filter(None, shortfalls)):
                warn(message, DataWarning)
            return observed, posterior
        observed = _with_terms(observed, new)
    # Pilots can differ enough to go to and fro between two forms. Each suits the pilot before it.
    return observed, settle(observed, choices, defaults)


def _pilots(
    observed: Observed, choices: Choices, posterior: Posterior
) -> dict[Term, tuple[Pilot, Slot]]:
    """Describe each term that adapts. One that stands in several parameters must suit them all."""
    if not (parts := [part for part in posterior.parts if part.term.adapts]):
        return {}
    check_matrices(posterior.parts)
    try:
        surrogate, _, t, *_ = approximate(posterior, np.random.default_rng(0), rough=True)
    except DataError:
        # A term that passes through every row leaves no noise. The mode shows it that it must not.
        surrogate, t, _ = locate(posterior)
    hypers, information = posterior.priors.hypers.evaluate(t)[0], surrogate.information_diagonal
    pilots: dict[Term, tuple[Pilot, Slot]] = {}
    for term in dict.fromkeys(part.term for part in parts):
        own = [part for part in parts if part.term is term]
        scales = np.vstack([hypers[:, part.reads] for part in own])
        most = reduce(np.maximum, (information[part.coefficients] for part in own))
        place = observed.design.predictors[own[0].parameter].terms.index(term)
        pilots[term] = Pilot(scales, most), prior_slot(observed, choices, own[0].parameter, place)
    return pilots


def _with_terms(observed: Observed, new: Mapping[Term, Term]) -> Observed:
    """Replace some terms. Parameters that share a formula go on sharing it."""
    design = observed.design
    changed = {
        old: replace(old, terms=tuple(new.get(term, term) for term in old.terms))
        for old in design.predictors.values()
    }
    places = {
        (name, at): new[term]
        for name, predictor in design.predictors.items()
        for at, term in enumerate(predictor.terms)
        if new.get(term, term) is not term
    }
    design = replace(
        design, predictors={name: changed[old] for name, old in design.predictors.items()}
    )
    return Observed(
        design, observed.family, observed.rows.map(partial(_with_blocks, places)).kept()
    )


def _with_blocks(terms: Mapping[tuple[str, int], Term], rows: Rows) -> Rows:
    blocks: dict[str, list[Block | None]] = {name: list(own) for name, own in rows.blocks.items()}
    for (name, at), term in terms.items():
        blocks[name][at] = term.block_like(rows.block(name, at))
    return replace(rows, blocks={name: tuple(own) for name, own in blocks.items()})
