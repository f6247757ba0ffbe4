"""Write a posterior as a PyMC model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import InferenceError
from distreg.families import Compositional
from distreg.model.coupled import CoupledLikelihood
from distreg.model.likelihood import Likelihood
from distreg.model.nonlinear.written import write_parameters
from distreg.model.parts import Part
from distreg.model.posterior import Observation, Posterior
from distreg.model.pymc_composition import add_composition
from distreg.model.pymc_coupled import add_coupled
from distreg.model.pymc_response import add_response
from distreg.model.uncertain.likelihood import IntegratedLikelihood
from distreg.model.uncertain.written import GivenMeasurements
from distreg.priors.prior import legal
from distreg.priors.term import Hint
from distreg.terms.variables import Variable, stem, variable_name


class Written(NamedTuple):
    """A PyMC model, with the engines' coefficients and hyperparameters as variables of it."""

    model: Any
    coefficients: Any
    hypers: Any


def vague_hint(posterior: Posterior) -> Hint:
    """Return the hint that takes the data to say nothing, and so needs no fit."""
    prior = posterior.priors.given(posterior.priors.start)
    return Hint(prior.mean[0], prior.hypers[0], np.zeros(posterior.size))


def _raw_name(part: Part) -> str:
    return stem(variable_name(part.parameter, f"{part.term.name}_raw"))


def _own_hint(part: Part, hint: Hint) -> Hint:
    place = part.span
    return Hint(hint.coefficients[place], hint.hypers[part.hypers], hint.information[place])


def raw_values(posterior: Posterior, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
    """Return draws of the unknowns as those of the free variables of the model of `write`."""
    found: dict[str, Array] = {}
    for part in (part for part in posterior.parts if part.prior.covers != 0):
        name, own = _raw_name(part), hypers[:, part.hypers]
        found |= part.prior.raw_hypers(name, own, part.noise.log_sigma(b))
        found |= part.prior.raw(name, b[:, part.span], own, _own_hint(part, hint))
    return found


def write(
    posterior: Posterior, variables: Sequence[Variable], hint: Hint, rows: Any = None
) -> Written:
    """Build the PyMC model. The hint changes its parameterisation, never its distribution.

    `rows` label the rows, which are otherwise numbered from 0.
    """
    import pymc as pm

    coords: dict[str, Any] = {
        dim: labels for variable in variables for dim, labels in variable.coords.items()
    }
    # Several responses have different rows, and so each has a dimension of its own.
    if posterior.one_response:
        coords["row"] = np.arange(posterior.nobs) if rows is None else rows
    with pm.Model(coords=coords) as model:
        b, hypers, drawn = pt.zeros(posterior.size), {}, {}
        # The linear terms come first, since a shrinkage prior may depend on sigma's.
        parts = [part for part in posterior.parts if part.prior.covers != 0]
        for part in sorted(parts, key=lambda part: bool(part.prior.hypers)):
            place, prior = part.span, part.prior
            name, own = _raw_name(part), _own_hint(part, hint)
            hypers[part] = prior.write_hypers(name, own.hypers, part.noise.log_sigma(b))
            drawn[part] = prior.to_pymc(name, hypers[part], own)
            b = b[place].set(drawn[part]) if not prior.hypers else b
        order = sorted(parts, key=lambda part: part.coefficients.start)
        written = Written(model, *(pt.concatenate([x[p] for p in order]) for x in (drawn, hypers)))
        c = [p.prior.transform.apply(drawn[p]) if p.prior.transform else drawn[p] for p in order]
        reported = posterior.priors.report(written.coefficients, written.hypers)
        for variable in variables:
            pm.Deterministic(variable.name, reported[variable.name], dims=tuple(variable.coords))
        for observation in posterior.observations:
            _observe(observation, pt.concatenate(c), posterior, model)
    return written


def _observe(observation: Observation, c: Any, posterior: Posterior, model: Any) -> None:
    name, likelihood, wiring = legal(observation.name), observation.likelihood, observation.wiring
    if name in model.named_vars or name in model.coords:
        name += "_observed"
    dim = "row" if "row" in model.coords else f"{stem(name)}_row"
    if dim != "row":
        model.add_coord(dim, np.arange(observation.size))
    if isinstance(likelihood, CoupledLikelihood):
        return add_coupled(name, likelihood, c, posterior.parameters, dim)
    if not isinstance(likelihood, Likelihood):
        raise InferenceError("A PyMC model needs its rows in one process: pass data.compute().")
    chunks, response = likelihood.chunks, likelihood.response
    places = slice(None) if likelihood.order is None else np.argsort(likelihood.order)
    predictors = []
    for k in range(len(chunks[0].columns)):
        pieces = [chunk.columns[k].predictor(c) for chunk in chunks]
        if len(pieces) > 1:
            pieces = [
                pt.broadcast_to(p, (chunk.size,)) for p, chunk in zip(pieces, chunks, strict=True)
            ]
            pieces = [pt.concatenate(pieces)[places]]
        predictors += pieces
    stand_in = None
    if isinstance(likelihood, IntegratedLikelihood):
        stand_in = GivenMeasurements(likelihood)
        stand_in.add_measurements(predictors)
    elif not wiring.plain:
        inputs = {key: pt.constant(x) for key, x in likelihood.inputs.items()}
        zeros = np.zeros(len(response.y))
        predictors = write_parameters(wiring, predictors, inputs, lambda x: x + zeros)
    add = add_composition if isinstance(wiring.family, Compositional) else add_response
    add(name, wiring.family, response, predictors, dim, stand_in)
