"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.model.defaults import Choices, Defaults, prior_slot
from distreg.model.observed import Observed
from distreg.priors.term import TermPrior
from distreg.terms import Term
from distreg.terms.variables import Variable


class Noise(NamedTuple):
    """The log of the noise sigma of one observation, as ``b[place] @ weights + constant``."""

    constant: float = 0.0
    place: slice = slice(0)
    weights: Array = np.zeros(0)

    def log_sigma(self, b: Any) -> Any:
        """Evaluate at the model's coefficients (array or variable)."""
        return b[..., self.place] @ self.weights + self.constant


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
        The sigma that its prior depends on, if it does.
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
        return len(self.term.grouped.levels) if self.term.grouped else 0

    @cached_property
    def variables(self) -> list[Variable]:
        """What users see of it."""
        return self.term.reported(self.parameter)

    def report(self, b: Any, hypers: Any) -> dict[str, Any]:
        """Return its `variables`, from all the model's unknowns (arrays or PyTensor variables)."""
        own, own_hypers = b[..., self.coefficients], hypers[..., self.hypers]
        coefficients, scales = self.prior.report(own, own_hypers)
        derived = self.term.derived(coefficients)
        derived += self.prior.derived(own, own_hypers, self.noise.log_sigma(b))
        values = {}
        for variable in self.variables:
            if variable.role == "coefficients":
                values[variable.name] = coefficients
            elif variable.role == "scale":
                values[variable.name] = scales[variable.label]
            else:
                values[variable.name] = derived.pop(0)
        return values


def linear_part(parts: Sequence[Part], parameter: str) -> Part:
    """Return a parameter's first part, which holds its intercept and its plain slopes."""
    return next(part for part in parts if part.parameter == parameter)


def _noise(observed: Observed, part: Part, guess: float, parts: Sequence[Part]) -> Noise:
    """Take sigma as its geometric mean over the rows, with any group effects at zero."""
    scale = observed.family.scale_of(part.parameter)
    if scale is None:
        return Noise(np.log(guess))
    linear = linear_part(parts, scale)
    weights, constant = linear.prior.average
    return Noise(constant + observed.mean_offsets[scale], linear.coefficients, weights)


def make_parts(observed: Observed, choices: Choices, defaults: Defaults) -> list[Part]:
    """Return a part for every term, in the design's order."""
    parts = []
    for name, predictor in observed.design.predictors.items():
        for place, term in enumerate(predictor.terms):
            slot = prior_slot(observed, choices, name, place)
            parts.append(Part(name, term, term.prior(defaults[name, term.name], slot)))
    # Eliminating the factor with the most levels first keeps the Cholesky factor sparse.
    size = count = 0
    for part in sorted(parts, key=lambda part: -part.levels):
        part.coefficients = slice(size, size + part.prior.size)
        part.hypers = slice(count, count + sum(hyper.count for hyper in part.prior.hypers))
        size, count = part.coefficients.stop, part.hypers.stop
    for part in parts:
        if part.prior.pairs and not part.levels:
            raise NotImplementedError(f"{part.term.name} is dense, so its prior must be diagonal.")
        if part.prior.sigma_guess is not None:
            part.noise = _noise(observed, part, part.prior.sigma_guess, parts)
    return parts
