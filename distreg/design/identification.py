"""Refuse effects that the training rows cannot tell apart."""

from collections.abc import Mapping

from distreg.data.pieces import Pieces
from distreg.design.design import Design
from distreg.families import Family
from distreg.terms import Rows
from distreg.terms.slots import Slot

# By parameter, the labels of the columns that the user has fixed or given a proper prior.
type Anchored = Mapping[str, frozenset[str]]


def check_design(
    design: Design, family: Family, rows: Pieces[Rows], n: int, anchored: Anchored
) -> None:
    """Check every term on the `n` training rows."""
    _check_replication(design, family, rows, n)
    for name, predictor in design.predictors.items():
        for place, term in enumerate(predictor.terms):
            term.check_identified(
                Slot(family, name, place, rows, n), predictor.terms, anchored[name]
            )


def _heaviest(rows: Rows) -> float:
    assert rows.response is not None
    return 1.0 if rows.response.weights is None else rows.response.weights.max()


def _check_replication(design: Design, family: Family, rows: Pieces[Rows], n: int) -> None:
    """Catch a level for each row in the location, where it takes the place of the residuals."""
    first = design.sources(family.aliases.get(family.first, (family.first,)))
    own = design.own_parameters
    others = [p for name, p in design.predictors.items() if name not in (*first, *own)]
    repeated = design.response.repeats_rows and rows.reduce(_heaviest, max) > 1
    if family.discrete or repeated or not any(t.labels for p in others for t in p.terms):
        return
    for term in dict.fromkeys(term for name in first for term in design.predictors[name].terms):
        term.check_leaves_noise(n)
