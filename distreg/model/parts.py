"""Give each term of a design its prior, and its place among the model's unknowns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.design import RESIDUAL
from distreg.model.defaults import Choices, Defaults, prior_slot
from distreg.model.observed import Observed
from distreg.priors.term import TermPrior
from distreg.terms import Term
from distreg.terms.contract import Member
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
    reads : slice
        The hyperparameters that it depends on: its own, or those of a prior that it shares.
    noise : Noise
        The sigma that its prior depends on, if it does.
    """

    parameter: str
    term: Term
    prior: TermPrior
    coefficients: slice = slice(0)
    hypers: slice = slice(0)
    reads: slice = slice(0)
    noise: Noise = field(default_factory=Noise)

    @property
    def levels(self) -> int:
        """The number of groups, regions or times; 0 for a dense term."""
        return len(self.term.sparse.levels) if self.term.sparse else 0

    @property
    def span(self) -> slice:
        """The coefficients that its prior covers."""
        start, covers = self.coefficients.start, self.prior.covers
        return self.coefficients if covers is None else slice(start, start + covers)

    @cached_property
    def variables(self) -> list[Variable]:
        """What users see of it."""
        return self.term.reported(self.parameter)

    def report(self, b: Any, hypers: Any) -> dict[str, Any]:
        """Return its `variables`, from all the model's unknowns (arrays or PyTensor variables)."""
        own, own_hypers = b[..., self.coefficients], hypers[..., self.reads]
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


def _noise(observed: Observed, name: str, guess: float, parts: Sequence[Part]) -> Noise:
    """Take sigma as its geometric mean over the rows, with any group effects at zero."""
    scale = observed.family.scale_of(name)
    if scale not in observed.design.predictors or observed.wiring.errors:
        return Noise(np.log(guess))
    assert scale is not None
    linear = linear_part(parts, observed.design.prefix + scale)
    weights, constant = linear.prior.average
    return Noise(constant + observed.mean_offsets[scale], linear.coefficients, weights)


class Ingredients(NamedTuple):
    """What the parts of one response are made from."""

    observed: Observed
    choices: Choices
    defaults: Defaults


def _linked(responses: Sequence[Ingredients]) -> list[list[Part]]:
    """Make the parts, in sets that each share one prior. Most sets have one part."""
    sets: dict[Hashable, list[tuple[str, Member]]] = {}
    for observed, choices, defaults in responses:
        for name, predictor in observed.design.predictors.items():
            parameter = observed.design.prefix + name
            for place, term in enumerate(predictor.terms):
                slot = prior_slot(observed, choices, name, place)
                member = Member(term, defaults[name, term.name], slot)
                sets.setdefault(term.link or (parameter, place), []).append((parameter, member))
    made = []
    for names, members in (zip(*own, strict=True) for own in sets.values()):
        priors = members[0].term.priors_of(members)
        made.append(list(map(Part, names, (member.term for member in members), priors)))
    return made


def make_parts(observed: Observed, choices: Choices, defaults: Defaults) -> list[Part]:
    """Return a part for every term, in the design's order, and last for any copula."""
    return make_joint_parts([Ingredients(observed, choices, defaults)], [])


def make_joint_parts(responses: Sequence[Ingredients], shared: Sequence[Part]) -> list[Part]:
    """Do as `make_parts` for each response in turn. The copulas come last, and then `shared`."""
    last = []
    for observed, choices, defaults in responses:
        if term := observed.design.residual:
            prior = term.prior_given(defaults[RESIDUAL, term.name], choices[RESIDUAL])
            last.append(Part(observed.design.prefix + RESIDUAL, term, prior))
    sets = [*_linked(responses), *([part] for part in [*last, *shared])]
    # Eliminating the factor with the most levels first keeps the Cholesky factor sparse.
    size = count = 0
    for together in sorted(sets, key=lambda together: -together[0].levels):
        for part in together:
            part.coefficients = slice(size, size + part.prior.size)
            part.hypers = slice(count, count + sum(hyper.count for hyper in part.prior.hypers))
            part.reads = together[0].hypers
            size, count = part.coefficients.stop, part.hypers.stop
    found = {(part.parameter, part.term): part for together in sets for part in together}
    owned = [
        (observed, name, found[observed.design.prefix + name, term])
        for observed, *_ in responses
        for name, predictor in observed.design.predictors.items()
        for term in predictor.terms
    ]
    parts = [part for *_, part in owned]
    for observed, name, part in owned:
        if part.prior.pairs.size and not part.levels:
            raise NotImplementedError(f"{part.term.name} is dense, so its prior must be diagonal.")
        if part.prior.sigma_guess is not None:
            part.noise = _noise(observed, name, part.prior.sigma_guess, parts)
    return [*parts, *last, *shared]
