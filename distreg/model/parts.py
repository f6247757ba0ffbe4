"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distreg.design import (
    Block,
    Design,
    GroupTerm,
    LinearTerm,
    Rows,
    ShrinkageTerm,
    SmoothTerm,
    Term,
)
from distreg.families import Default, Family
from distreg.model.draws import Array, scales_of
from distreg.model.noise import Noise, pseudo_sd, scale_parameter
from distreg.priors.groups import GroupPrior
from distreg.priors.linear import LinearPrior
from distreg.priors.shrinkage import SHRINKAGE, ShrinkagePrior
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


class _Maker:
    """Makes the prior of each term, from the rows and the user's choices."""

    def __init__(
        self,
        design: Design,
        family: Family,
        rows: Rows,
        defaults: Mapping[str, Default],
        choices: Mapping[str, Mapping[str, Any]],
    ) -> None:
        assert rows.response is not None
        self.design, self.family, self.response = design, family, rows.response
        self.defaults, self.choices = defaults, choices
        weights = np.ones(rows.n) if rows.response.weights is None else rows.response.weights
        self.total, self.share = weights.sum(), weights / weights.sum()
        self.offsets = {
            k: 0.0 if x is None else float(self.share @ x) for k, x in rows.offsets.items()
        }

    def level(self, parameter: str) -> str:
        """Say where a parameter's intercept is, in the terms of `LinearPrior`."""
        if host := self.family.intercept_in.get(parameter):
            return "pinned" if "Intercept" in self.choices[host] else "elsewhere"
        return (
            "own"
            if self.design.predictors[parameter].terms[0].labels[:1] == ("Intercept",)
            else "none"
        )

    def moments(self, block: Block) -> tuple[Array, Array]:
        mean = self.share @ block.values
        return mean, np.sqrt(self.share @ (block.values - mean) ** 2)

    def prior(self, parameter: str, term: Term, block: Block) -> TermPrior:
        chosen, default, level = (
            self.choices[parameter],
            self.defaults[parameter],
            self.level(parameter),
        )
        if isinstance(term, LinearTerm):
            by_column = {j: chosen[label] for j, label in enumerate(term.labels) if label in chosen}
            net = replace(default, centre=default.centre - self.offsets[parameter])
            link = self.family.link(parameter)
            return LinearPrior(term.labels, block.values, self.share, net, link, by_column, level)
        if isinstance(term, SmoothTerm):
            unit = default.unit
            if term.by is not None and term.level is None:
                # The smooth is a slope, so its size depends on the units of what it multiplies.
                unit /= float(self.share @ block.values[:, 0] ** 2) ** 0.5
            if term.smooth.shape:
                return ShapePrior(term.name, term.smooth.penalties, unit, chosen)
            return SmoothPrior(term.name, scales_of(term), term.smooth.penalties, unit, chosen)
        mean, sd = self.moments(block)
        if isinstance(term, GroupTerm):
            shape = term.group, term.labels, len(term.levels), term.correlated
            return GroupPrior(*shape, (mean, sd), default.unit, chosen)
        assert isinstance(term, ShrinkageTerm)
        # Centring shifts the intercept, which must not happen behind the back of the user's prior.
        centred = level == "elsewhere" or (level == "own" and "Intercept" not in chosen)
        sigma = pseudo_sd(self.family, self.response, self.defaults, parameter)
        common = term.name, (mean * centred, sd), default.unit, sigma, self.total
        return SHRINKAGE[term.kind](*common, **term.options)

    def noise(self, part: Part, parts: Sequence[Part]) -> Noise:
        """Take sigma as its geometric mean over the rows, with any group effects at zero."""
        scale = scale_parameter(self.family, part.parameter)
        if scale is None:
            sigma = pseudo_sd(self.family, self.response, self.defaults, part.parameter)
            return Noise(np.log(sigma))
        linear = next(other for other in parts if other.parameter == scale)
        assert isinstance(linear.prior, LinearPrior)
        weights, constant = linear.prior.average
        return Noise(constant + self.offsets[scale], linear.coefficients, weights)


def make_parts(
    design: Design,
    family: Family,
    rows: Rows,
    defaults: Mapping[str, Default],
    choices: Mapping[str, Mapping[str, Any]],
) -> list[Part]:
    """Return a part for every term, in the design's order."""
    maker = _Maker(design, family, rows, defaults, choices)
    parts = [
        Part(parameter, term, maker.prior(parameter, term, block))
        for parameter, predictor in design.predictors.items()
        for term, block in zip(predictor.terms, rows.blocks[parameter], strict=True)
        if block is not None
    ]
    # Eliminating the factor with the most levels first keeps the Cholesky factor sparse.
    size = count = 0
    for part in sorted(parts, key=lambda part: -part.levels):
        part.coefficients = slice(size, size := size + part.prior.size)
        part.hypers = slice(count, count := count + sum(h.count for h in part.prior.hypers))
    for part in parts:
        if isinstance(part.prior, ShrinkagePrior):
            part.noise = maker.noise(part, parts)
    return parts
