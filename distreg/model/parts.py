"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distreg.design import GroupTerm, LinearTerm, ShrinkageTerm, SmoothTerm, Term
from distreg.draws.draws import scales_of
from distreg.model.defaults import Choices, Defaults, intercept_place, mean_offset
from distreg.model.noise import Noise, scale_parameter
from distreg.model.observed import Observed
from distreg.priors.term import TermPrior
from distreg.terms.group.prior import GroupPrior
from distreg.terms.linear.prior import LinearPrior
from distreg.terms.shrinkage.priors import SHRINKAGE, ShrinkageDefault
from distreg.terms.smooth.prior import SmoothPrior
from distreg.terms.smooth.shapes import ShapePrior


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
    noise : Noise
        For a shrinkage term, the sigma of its prior.
    """

    parameter: str
    term: Term
    prior: TermPrior
    coefficients: slice = slice(0)
    hypers: slice = slice(0)
    noise: Noise = field(default_factory=Noise)

    @property
    def levels(self) -> int:
        """The number of groups; 0 for a dense term."""
        return len(self.term.levels) if isinstance(self.term, GroupTerm) else 0


def _prior(
    observed: Observed, choices: Choices, parameter: str, term: Term, default: Any
) -> TermPrior:
    """Combine a term's default prior with the user's choices."""
    chosen, level = choices[parameter], intercept_place(observed, choices, parameter)
    if isinstance(term, LinearTerm):
        by_column = {j: chosen[label] for j, label in enumerate(term.labels) if label in chosen}
        return LinearPrior(term.labels, default, observed.family.link(parameter), by_column, level)
    if isinstance(term, SmoothTerm):
        if term.smooth.shape:
            return ShapePrior(term.name, term.smooth.penalties, default.unit, chosen)
        return SmoothPrior(term.name, scales_of(term), term.smooth.penalties, default, chosen)
    if isinstance(term, GroupTerm):
        shape = term.group, term.labels, len(term.levels), term.correlated
        return GroupPrior(*shape, default, chosen)
    assert isinstance(term, ShrinkageTerm)
    # Centring shifts the intercept, which must not happen behind the back of the user's prior.
    centred = level == "elsewhere" or (level == "own" and "Intercept" not in chosen)
    return SHRINKAGE[term.kind](term.name, default, centred, **term.options)


def _noise(
    observed: Observed, part: Part, default: ShrinkageDefault, parts: Sequence[Part]
) -> Noise:
    """Take sigma as its geometric mean over the rows, with any group effects at zero."""
    scale = scale_parameter(observed.family, part.parameter)
    if scale is None:
        return Noise(np.log(default.sigma))
    linear = next(other for other in parts if other.parameter == scale)
    assert isinstance(linear.prior, LinearPrior)
    weights, constant = linear.prior.average
    return Noise(constant + mean_offset(observed, scale), linear.coefficients, weights)


def make_parts(observed: Observed, choices: Choices, defaults: Defaults) -> list[Part]:
    """Return a part for every term, in the design's order."""
    parts = [
        Part(name, term, _prior(observed, choices, name, term, defaults[name, term.name]))
        for name, predictor in observed.design.predictors.items()
        for term in predictor.terms
    ]
    # Eliminating the factor with the most levels first keeps the Cholesky factor sparse.
    size = count = 0
    for part in sorted(parts, key=lambda part: -part.levels):
        part.coefficients = slice(size, size := size + part.prior.size)
        part.hypers = slice(count, count := count + sum(h.count for h in part.prior.hypers))
    for part in parts:
        if isinstance(default := defaults[part.parameter, part.term.name], ShrinkageDefault):
            part.noise = _noise(observed, part, default, parts)
    return parts
