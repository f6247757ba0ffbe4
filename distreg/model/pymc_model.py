"""Write a posterior as a PyMC model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.errors import InferenceError
from distreg.model.draws import Array, Variable, stem, variable_name
from distreg.model.likelihood import Likelihood
from distreg.model.posterior import Posterior
from distreg.priors.prior import legal
from distreg.priors.shapes import ShapePrior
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
        b, hypers, drawn = pt.zeros(posterior.size), {}, {}
        # The linear terms come first, since a shrinkage prior may depend on sigma's.
        for part in sorted(posterior.parts, key=lambda part: bool(part.prior.hypers)):
            place, prior = part.coefficients, part.prior
            own = Hint(hint.coefficients[place], hint.hypers[part.hypers], hint.information[place])
            name = stem(variable_name(part.parameter, f"{part.term.name}_raw"))
            hypers[part] = prior.write_hypers(name, own.hypers, part.noise.log_sigma(b))
            drawn[part] = prior.to_pymc(name, hypers[part], own)
            b = b[place].set(drawn[part]) if not prior.hypers else b
        order = sorted(posterior.parts, key=lambda part: part.coefficients.start)
        written = Written(model, *(pt.concatenate([x[p] for p in order]) for x in (drawn, hypers)))
        c = [
            p.prior.expand(drawn[p]) if isinstance(p.prior, ShapePrior) else drawn[p] for p in order
        ]
        reported = posterior.report(written.coefficients, written.hypers)
        for variable in variables:
            pm.Deterministic(variable.name, reported[variable.name], dims=tuple(variable.coords))
        _observe(posterior, pt.concatenate(c), model)
    return written


def _observe(posterior: Posterior, c: Any, model: Any) -> None:
    import pymc as pm

    family, likelihood = posterior.family, posterior.likelihood
    if not isinstance(likelihood, Likelihood):
        raise InferenceError("A PyMC model needs its rows in one process: pass data.compute().")
    chunks, response = likelihood.chunks, likelihood.response
    places = slice(None) if likelihood.order is None else np.argsort(likelihood.order)
    predictors = []
    for k in range(len(family.parameters)):
        pieces = [chunk.columns[k].predictor(c) for chunk in chunks]
        if len(pieces) > 1:
            pieces = [
                pt.broadcast_to(p, (chunk.size,)) for p, chunk in zip(pieces, chunks, strict=True)
            ]
            pieces = [pt.concatenate(pieces)[places]]
        predictors += pieces

    def log_density(y: Any, *eta: Any) -> Any:
        density = family.log_likelihood(eta, response)
        return density if response.weights is None else density * response.weights

    def simulate(*eta: Array, rng: np.random.Generator, size: Any) -> Array:
        return family.simulate(eta, response, rng)

    name = legal(posterior.response_name)
    name += "_observed" * (name in model.named_vars or name in model.coords)
    # The density reads `response`, and skips a step without one; PyMC would try to impute it.
    observed = np.nan_to_num(response.y)
    pm.CustomDist(
        name, *predictors, logp=log_density, random=simulate, observed=observed, dims="row"
    )
