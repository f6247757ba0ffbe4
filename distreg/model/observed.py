"""A model's rows, and what its family makes of their response."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distreg.data import points
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted
from distreg.design import RESIDUAL, Design, Wiring
from distreg.design.known_errors import STANDARD_ERRORS
from distreg.design.nonlinear import Found
from distreg.design.resizing import smooths_of
from distreg.families import Default, Family, Response, has_one_mode
from distreg.families.defaults import Sample
from distreg.model.nonlinear.kernel import Expressions
from distreg.terms import Rows

# A wave that so many series share is no chance of their noise.
_ENOUGH_SERIES = 10


def condensed_response(design: Design, family: Family, rows: Pieces[Rows], n: int) -> Response:
    """Return the response or, of many rows, a weighted one that is distributed like it."""
    few = n <= points.MOST_POINTS
    if not rows.remote and (few or family.coupled):
        assert rows.only.response is not None
        return rows.only.response
    optional = "trials", "censoring", "upper", "lower_bound", "upper_bound"
    fields = ["y", *(name for name in optional if getattr(design.response, name))]
    every = Points(rows.map(partial(_as_numbers, fields)))
    found = every.gathered() if few else every.tally().thinned()
    if not few:
        # A common value is listed often, so that the entries can be split into even bands.
        shares = found.weights / every.total
        copies = np.maximum(np.round(shares * points.MOST_POINTS), 1).astype(int)
        found = Weighted(found.x.repeat(copies, axis=0), (found.weights / copies).repeat(copies))
    if family.distribution.width > 1:
        return Response(found.x, found.weights)
    return Response(weights=found.weights, **dict(zip(fields, found.x.T, strict=True)))


def _as_numbers(fields: Sequence[str], rows: Rows) -> Weighted:
    # Rows with no interval among them have no upper ends.
    known = {name: x for name, x in vars(rows.response).items() if x is not None}
    return rows.weighted(np.column_stack([known.get(name, known["y"]) for name in fields]))


def _offsets(parameter: str, rows: Rows) -> Weighted:
    offsets = rows.offsets[parameter]
    assert offsets is not None
    return rows.weighted(offsets)


def _guesses_of_quantities(design: Design) -> dict[str, Default]:
    found = design.nonlinear.found.guesses if design.nonlinear.found else {}
    return {name: Default(*found.get(name, ())) for name in design.nonlinear.links}  # type: ignore[arg-type]


def _guesses_of_own_models(design: Design) -> dict[str, Default]:
    """Give an uncertain predictor the defaults that it would have as a gaussian response."""
    guesses: dict[str, Default] = {}
    for x in design.uncertain:
        like_it = Sample(x.centre + np.array([-x.unit, x.unit]), np.ones(2), np.ones(2))
        guesses |= zip(x.parameters, like_it.location_scale(), strict=True)
    return guesses


class Observed:
    """All of a model but its priors.

    Attributes
    ----------
    design : Design
    family : Family
    wiring : Wiring
    expressions : Expressions
    rows : Pieces of Rows
    sizes : list of int
        The number of rows in each piece.
    nobs : int
    response : Response
        Condensed, if there are many rows.
    guesses : dict of Default
        The family's rough estimate of each parameter, and the size of a substantial effect on it.
        Those of the quantities in ``nl()`` are placeholders until the search has run.
    mean_offsets : dict of float
        The mean over the rows of each parameter's offsets.
    """

    def __init__(self, design: Design, family: Family, rows: Pieces[Rows]) -> None:
        self.design, self.family, self.rows = design, family, rows
        self.sizes = rows.gather(lambda own: own.n)
        self.nobs = sum(self.sizes)
        self.response = condensed_response(design, family, rows, self.nobs)
        self.wiring = Wiring(design, family)
        self.guesses = self._beside_known_errors(family.defaults(self.response))
        units = {name: guess.unit for name, guess in self.guesses.items()}
        inner = Wiring(design.of_response, family) if design.uncertain else None
        self.expressions = Expressions(self.wiring, units, inner)
        self.guesses |= _guesses_of_quantities(design) | _guesses_of_own_models(design)
        self.guesses |= {RESIDUAL: Default()} if design.residual else {}
        self.mean_offsets = {name: self._mean_offset(name) for name in design.predictors}

    def given(self, found: Found) -> "Observed":
        """Return the model with the guesses and starts of a search for the mode of its ``nl()``."""
        other = copy.copy(self)
        other.design = replace(self.design, nonlinear=replace(self.design.nonlinear, found=found))
        other.wiring = Wiring(other.design, self.family)
        other.guesses = self.guesses | _guesses_of_quantities(other.design)
        return other

    def as_recorded(self) -> "Observed":
        """Return the model that takes the recorded values of uncertain predictors to be true."""
        design = self.design
        return Observed(design.of_response, self.family, self.rows) if design.uncertain else self

    def _beside_known_errors(self, guesses: dict[str, Default]) -> dict[str, Default]:
        """Widen the location's guess, which a few studies that agree by chance would make tight."""
        if not self.design.response.errors:
            return guesses
        values = Points(self.rows.map(lambda rows: rows.weighted(rows.inputs[STANDARD_ERRORS])))
        location = guesses[name := self.family.parameters[0]]
        if self.family.links[name] != "identity":
            return guesses
        growth = float(np.hypot(1, values.tally().medians().mean() / location.unit))
        wider = replace(location, unit=growth * location.unit, spread=growth * location.spread)
        return guesses | {name: wider}

    def _mean_offset(self, parameter: str) -> float:
        weighting = self.design.response.weighting
        by_precision = weighting and weighting.columns_of(parameter)
        if not (self.design.predictors[parameter].offsets or by_precision):
            return 0.0
        return float(Points(self.rows.map(partial(_offsets, parameter))).average()[0])

    @property
    def units(self) -> list[float]:
        """The size of a substantial effect on each linear predictor."""
        return [self.guesses[name].unit for name in self.design.predictors]

    @property
    def has_one_mode(self) -> bool:
        """Whether the likelihood is known to have a single mode."""
        varying = {name for name in self.family.parameters if self.design.columns_read([name])}
        truncated = self.design.response.lower_bound or self.design.response.upper_bound
        return not truncated and has_one_mode(self.family, varying)

    @property
    def trend_rivals_residuals(self) -> bool:
        """Whether either a smooth or correlated residuals could explain a slow wave in time."""
        if not (self.design.residual and smooths_of(self.design)):
            return False
        response: Any = self.rows.only.response
        return len(np.unique(response.sequence)) < _ENOUGH_SERIES
