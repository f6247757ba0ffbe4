"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from distreg.design import (
    Design,
    GroupTerm,
    LinearTerm,
    Rows,
    ShrinkageTerm,
    SmoothTerm,
    Term,
    block_points,
)
from distreg.families import Default, Family, Response
from distreg.model.draws import Array, scales_of
from distreg.model.noise import Noise, pseudo_sd, scale_parameter
from distreg.pieces import Pieces
from distreg.points import Points, chunks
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


def _offsets(parameter: str, rows: Rows) -> Any:
    return rows.offsets[parameter]


def _first_squared(parameter: str, place: int, rows: Rows) -> Array:
    block = rows.block(parameter, place)
    return np.concatenate([block.take(some).values[:, 0] ** 2 for some in chunks(rows.n, 8)])


class _Maker:
    """Makes the prior of each term, from the rows and the user's choices."""

    def __init__(
        self,
        design: Design,
        family: Family,
        rows: Pieces[Rows],
        response: Response,
        defaults: Mapping[str, Default],
        choices: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.design, self.family, self.rows, self.response = design, family, rows, response
        self.defaults, self.choices = defaults, choices
        self.offsets = {
            name: self.mean(partial(_offsets, name)) if predictor.offsets else 0.0
            for name, predictor in design.predictors.items()
        }

    def mean(self, values: Callable[[Rows], Array]) -> float:
        return float(Points(self.rows.map(lambda own: own.weighted(values(own)))).average()[0])

    def level(self, parameter: str) -> str:
        """Say where a parameter's intercept is, in the terms of `LinearPrior`."""
        if host := self.family.intercept_in.get(parameter):
            return "pinned" if "Intercept" in self.choices[host] else "elsewhere"
        return (
            "own"
            if self.design.predictors[parameter].terms[0].labels[:1] == ("Intercept",)
            else "none"
        )

    def prior(self, parameter: str, place: int, term: Term) -> TermPrior:
        chosen, default, level = (
            self.choices[parameter],
            self.defaults[parameter],
            self.level(parameter),
        )
        if isinstance(term, LinearTerm):
            by_column = {j: chosen[label] for j, label in enumerate(term.labels) if label in chosen}
            net = replace(default, centre=default.centre - self.offsets[parameter])
            link = self.family.link(parameter)
            points = block_points(self.rows, parameter, place)
            return LinearPrior(term.labels, points, net, link, by_column, level)
        if isinstance(term, SmoothTerm):
            unit = default.unit
            if term.by is not None and term.level is None:
                # The smooth is a slope, so its size depends on the units of what it multiplies.
                unit /= self.mean(partial(_first_squared, parameter, place)) ** 0.5
            if term.smooth.shape:
                return ShapePrior(term.name, term.smooth.penalties, unit, chosen)
            return SmoothPrior(term.name, scales_of(term), term.smooth.penalties, unit, chosen)
        points = block_points(self.rows, parameter, place)
        mean = points.average()
        sd = np.sqrt(points.average(lambda values: (values - mean) ** 2))
        if isinstance(term, GroupTerm):
            shape = term.group, term.labels, len(term.levels), term.correlated
            return GroupPrior(*shape, (mean, sd), default.unit, chosen)
        assert isinstance(term, ShrinkageTerm)
        # Centring shifts the intercept, which must not happen behind the back of the user's prior.
        centred = level == "elsewhere" or (level == "own" and "Intercept" not in chosen)
        sigma = pseudo_sd(self.family, self.response, self.defaults, parameter)
        common = term.name, (mean * centred, sd), default.unit, sigma, points.total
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
    rows: Pieces[Rows],
    response: Response,
    defaults: Mapping[str, Default],
    choices: Mapping[str, Mapping[str, Any]],
) -> list[Part]:
    """Return a part for every term, in the design's order. `response` may be condensed."""
    maker = _Maker(design, family, rows, response, defaults, choices)
    parts = [
        Part(parameter, term, maker.prior(parameter, place, term))
        for parameter, predictor in design.predictors.items()
        for place, term in enumerate(predictor.terms)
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
