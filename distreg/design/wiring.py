"""How a family's parameters follow from a design's linear predictors.

In most models each parameter has one linear predictor, and there is nothing to do. With ``nl()`` a
parameter is an elementwise expression of several predictors and of inputs from the data. With
``se()`` the scale is. The engines see only the predictors, and the family only its parameters.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Expression
from distreg.design.design import Design
from distreg.design.known_errors import STANDARD_ERRORS
from distreg.design.nonlinear import evaluate
from distreg.families import Family, Latent, Link
from distreg.families.links import LINKS
from distreg.formula.functions import ELEMENTWISE, OPERATORS

type Inputs = Mapping[Expression, Any]


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make True and False count as 1 and 0, also in sums and signs."""
    return lambda *args: np.asarray(function(*args), np.float64)


NUMPY = {name: _on_floats(function) for name, function in OPERATORS.items()}
NUMPY |= {name: _on_floats(function.apply) for name, function in ELEMENTWISE.items()}


class Wiring:
    """The names of a model, and the way from its predictors to its family's parameters.

    Attributes
    ----------
    family : Family
    nonlinear : Nonlinear
    errors : KnownErrors or None
    y : Expression
        The response, as typed.
    predictors : tuple of str
        The parameters and quantities that have a linear predictor, in the design's order.
    links : dict
        The name of the link of every parameter and quantity.
    aliases : dict
        The family's, and the names that stand for numbered copies of a quantity.
    uncertain : tuple of Uncertain
        The variables of ``me()`` and ``mi()``. The predictors include those of their own models.
    slopes : tuple of Slope
        Of the predictors, in those variables.
    plain : bool
        Whether the predictors are the parameters.
    """

    def __init__(self, design: Design, family: Family) -> None:
        self.family, self.nonlinear, self.errors = family, design.nonlinear, design.response.errors
        self.y, self.predictors = design.response.y, tuple(design.predictors)
        self.links = family.links | self.nonlinear.links
        self.aliases = family.aliases | self.nonlinear.aliases
        self.uncertain, self.slopes = design.uncertain, design.slopes
        for x in self.uncertain:
            self.links |= zip(x.parameters, ("identity", "log"), strict=True)
        self.plain = not (self.nonlinear.trees or self.errors or self.uncertain)

    @property
    def of_response(self) -> tuple[str, ...]:
        """The predictors that the family depends on: all but those of uncertain predictors."""
        own = [name for x in self.uncertain for name in x.parameters]
        return tuple(name for name in self.predictors if name not in own)

    def link(self, name: str) -> Link:
        """Return the link of a parameter or a quantity."""
        return LINKS[self.links[name]]

    @property
    def quantities(self) -> tuple[str, ...]:
        """The names in ``nl()`` that are not the family's."""
        return tuple(self.nonlinear.links)

    @property
    def hosts(self) -> dict[str, tuple[str, ...]]:
        """Those of the family, among the linear predictors."""
        return {name: own for name, own in self.family.hosts.items() if name in self.predictors}

    @property
    def exponential(self) -> tuple[str, ...]:
        """The predictors that act on the response through an exponential."""
        logged = [name for name, link in self.nonlinear.links.items() if link == "log"]
        return self.sources(*self.family.exponential, *logged)

    @property
    def has_components(self) -> bool:
        """Whether the family is a mixture or a hidden Markov model."""
        return isinstance(self.family, Latent)

    def sources(self, *names: str) -> tuple[str, ...]:
        """Return the predictors that some parameters or quantities depend on."""
        reached = self.nonlinear.reached(names)
        return tuple(name for name in self.predictors if name in reached)

    @property
    def leading(self) -> tuple[str, ...]:
        """The predictors of the first parameter: itself, or its quantities."""
        sources = self.sources(self.family.parameters[0])
        return tuple(name for name in sources if name in self.nonlinear.links) or sources

    def enters_expression(self, name: str) -> bool:
        """Say whether an ``nl()`` depends on a predictor."""
        return name in self.sources(*self.nonlinear.trees)

    @np.errstate(all="ignore")
    def linked(self, eta: Mapping[str, Array], inputs: Inputs) -> dict[str, Array]:
        """Return some predictors, and each expression that they and the inputs suffice for.

        All are on their link scales. A scale is still without the known errors.
        """
        values = dict(eta)
        for name, tree in self.nonlinear.trees.items():
            if {*self.sources(name)} <= {*eta} and {*self.nonlinear.inputs([name])} <= {*inputs}:
                values[name] = evaluate(
                    tree, NUMPY, lambda x: self.link(x).inverse(values[x]), inputs
                )
        return values

    @np.errstate(all="ignore")
    def parameters(self, linked: Mapping[str, Array], inputs: Inputs) -> dict[str, Array]:
        """Return those of the family's parameters that `linked` has, each within its range.

        Rows that have no known errors count as measured exactly.
        """
        values = dict(linked)
        if (errors := self.errors) and (errors.scale in values or not errors.residual):
            link = self.link(errors.scale)
            draws = len(next(iter(values.values()), [0]))
            residual = (
                link.inverse(values[errors.scale]) if errors.residual else np.zeros((draws, 1))
            )
            values[errors.scale] = link.apply(np.hypot(residual, inputs.get(STANDARD_ERRORS, 0.0)))
        family = self.family
        return {
            name: family.confine(name, values[name]) for name in family.parameters if name in values
        }
