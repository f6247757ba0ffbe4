"""Write a posterior as a PyMC model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.model.draws import Array, Variable, variable_name
from distreg.model.posterior import Posterior
from distreg.priors.smooths import ShapePrior
from distreg.priors.term import Hint


class Written(NamedTuple):
    """A PyMC model, with the engines' coefficients and hyperparameters as variables of it."""

    model: Any
    coefficients: Any
    hypers: Any


def write(posterior: Posterior, variables: Sequence[Variable], hint: Hint) -> Written:
    """Build the PyMC model. The hint changes its parameterisation, never its distribution."""
    import pymc as pm

    coords = {dim: labels for variable in variables for dim, labels in variable.coords.items()}
    with pm.Model(coords={**coords, "row": np.arange(posterior.nobs)}) as model:
        hypers, coefficients, expanded = [pt.zeros(0)], [], []
        for part in sorted(posterior.parts, key=lambda part: part.coefficients.start):
            place, prior = part.coefficients, part.prior
            own = Hint(hint.coefficients[place], hint.hypers[part.hypers], hint.information[place])
            values = [
                hyper.to_pymc(variable_name(part.parameter, f"{hyper.label}_raw"), start)
                for hyper, start in zip(prior.hypers, own.hypers, strict=True)
            ]
            if values:
                hypers.append(pt.stack(values))
            name = variable_name(part.parameter, f"{part.term.name}_raw")
            drawn = prior.to_pymc(name, hypers[-1] if values else hypers[0], own)
            coefficients.append(drawn)
            expanded.append(prior.expand(drawn) if isinstance(prior, ShapePrior) else drawn)
        written = Written(model, pt.concatenate(coefficients), pt.concatenate(hypers))
        reported = posterior.report(written.coefficients, written.hypers)
        for variable in variables:
            pm.Deterministic(variable.name, reported[variable.name], dims=tuple(variable.coords))
        _observe(posterior, pt.concatenate(expanded), model)
    return written


def _observe(posterior: Posterior, c: Any, model: Any) -> None:
    import pymc as pm

    family, response, chunks = posterior.family, posterior.response, posterior.likelihood.chunks
    predictors = []
    for k in range(len(family.parameters)):
        pieces = [chunk.columns[k].predictor(c) for chunk in chunks]
        if len(pieces) > 1:
            pieces = [
                pt.broadcast_to(p, (chunk.size,)) for p, chunk in zip(pieces, chunks, strict=True)
            ]
        predictors.append(pt.concatenate(pieces))

    def log_density(y: Any, *eta: Any) -> Any:
        density = family.log_likelihood(eta, response)
        return density if response.weights is None else density * response.weights

    def simulate(*eta: Array, rng: np.random.Generator, size: Any) -> Array:
        links = zip(family.parameters, eta, strict=True)
        parameters = {name: family.link(name).inverse(each) for name, each in links}
        known = {key: getattr(response, key) for key in ("trials", "lower_bound", "upper_bound")}
        known = {key: value for key, value in known.items() if value is not None}
        return family.random(rng=rng, size=size, **parameters, **known)

    name = posterior.response_name.replace("/", "\N{DIVISION SLASH}")
    name += "_observed" * (name in model.named_vars or name in model.coords)
    pm.CustomDist(
        name, *predictors, logp=log_density, random=simulate, observed=response.y, dims="row"
    )
