"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.design import Block, Design, GroupTerm, LinearTerm, Rows, SmoothTerm, Term
from distreg.families import Default, Family
from distreg.model.draws import Array, scales_of
from distreg.priors.groups import GroupPrior
from distreg.priors.linear import LinearPrior
from distreg.priors.smooths import ShapePrior, SmoothPrior
from distreg.priors.term import TermPrior


@dataclass(eq=False)
class Part:
    """One term of one parameter.

    Attributes
    ----------
    parameter : str
    term : Term
    prior : TermPrior
    coefficients, hypers : slice
        Its places in the model's vectors of coefficients and of hyperparameters.
    """

    parameter: str
    term: Term
    prior: TermPrior
    coefficients: slice
    hypers: slice

    @property
    def levels(self) -> int:
        """The number of groups; 0 for a dense term."""
        return len(self.term.levels) if isinstance(self.term, GroupTerm) else 0


def _level(parameter: str, term: LinearTerm, family: Family, chosen: Mapping[str, Any]) -> str:
    if host := family.intercept_in.get(parameter):
        return "pinned" if "Intercept" in chosen[host] else "elsewhere"
    return "own" if term.intercept else "none"


def _prior(
    parameter: str,
    term: Term,
    block: Block,
    share: Array,
    default: Default,
    family: Family,
    choices: Mapping[str, Mapping[str, Any]],
) -> TermPrior:
    chosen = choices[parameter]
    if isinstance(term, LinearTerm):
        by_column = {j: chosen[label] for j, label in enumerate(term.labels) if label in chosen}
        level, link = _level(parameter, term, family, choices), family.link(parameter)
        return LinearPrior(term.labels, block.values, share, default, link, by_column, level)
    if isinstance(term, SmoothTerm):
        unit = default.unit
        if term.by is not None and term.level is None:
            # The smooth is a slope, so its size depends on the units of what it multiplies.
            unit /= np.sqrt(share @ block.values[:, 0] ** 2)
        if term.smooth.shape:
            return ShapePrior(term.name, term.smooth.penalties, unit, chosen)
        return SmoothPrior(term.name, scales_of(term), term.smooth.penalties, unit, chosen)
    if isinstance(term, GroupTerm):
        mean = share @ block.values
        moments = mean, np.sqrt(share @ (block.values - mean) ** 2)
        shape = term.group, term.labels, len(term.levels), term.correlated
        return GroupPrior(*shape, moments, default.unit, chosen)
    raise NotImplementedError(term.name)


def make_parts(
    design: Design,
    family: Family,
    rows: Rows,
    defaults: Mapping[str, Default],
    choices: Mapping[str, Mapping[str, Any]],
) -> list[Part]:
    """Return a part for every term, in the design's order."""
    assert rows.response is not None
    weights = np.ones(rows.n) if rows.response.weights is None else rows.response.weights
    share, parts = weights / weights.sum(), []
    for parameter, predictor in design.predictors.items():
        default, offset = defaults[parameter], rows.offsets[parameter]
        if offset is not None:
            default = replace(default, centre=default.centre - share @ offset)
        for term, block in zip(predictor.terms, rows.blocks[parameter], strict=True):
            assert block is not None
            prior = _prior(parameter, term, block, share, default, family, choices)
            parts.append(Part(parameter, term, prior, slice(0), slice(0)))
    # Eliminating the factor with the most levels first keeps the Cholesky factor sparse.
    size = count = 0
    for part in sorted(parts, key=lambda part: -part.levels):
        part.coefficients = slice(size, size := size + part.prior.size)
        part.hypers = slice(count, count := count + len(part.prior.hypers))
    return parts
