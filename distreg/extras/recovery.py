"""Draws the discrete variables that were summed out, given each draw of the others."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from scipy.special import logsumexp, softmax

from distreg.errors import InferenceError, OptionError
from distreg.extras.enumeration import Group, make_groups
from distreg.extras.factors import read_model, substitute
from distreg.extras.forward import backward, draw_paths, forward
from distreg.extras.marginal import dependent_deterministics
from distreg.extras.trees import labelled


def recover_marginals(model: pm.Model, idata: xr.DataTree, *, seed: Any = None) -> xr.DataTree:
    """Add the variables that `marginalize` summed out to a posterior.

    For each posterior draw, all the states are drawn from their exact joint distribution given that
    draw and the data. The result is a posterior of the original model.

    Parameters
    ----------
    model : pymc.Model
        The model that `marginalize` returned.
    idata : xarray.DataTree
        Its posterior. Left unchanged.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same states.

    Returns
    -------
    xarray.DataTree
        A copy of `idata` whose posterior also holds, for each summed variable ``z``: its draws;
        ``z_probability``, the probability of each state (dimension ``z_state``) of each element
        given the draw and the data; and the deterministics that depend on it.
    """
    if not hasattr(model, "_marginalized"):
        raise OptionError("recover_marginals needs the model that marginalize returned.")
    if "posterior" not in getattr(idata, "children", ()):
        raise OptionError("idata must be an ArviZ tree with a posterior group.")
    full, names, max_states = model._marginalized
    slots, factors = read_model(full, names)
    groups = make_groups(factors, max_states)
    tables = [group.table(group.factors) for group in groups]
    arrays = [
        [
            pt.as_tensor(group.shape, dtype="int64"),
            table,
            *(group.chain_inputs(table) if group.chain else []),
        ]
        for group, table in zip(groups, tables, strict=True)
    ]
    deterministics = dependent_deterministics(full, names)

    data = {slots[rv]: full.rvs_to_values[rv] for rv in full.observed_RVs}
    outputs = substitute([x for group in arrays for x in group], dict(data))
    derived = substitute(substitute(deterministics, dict(slots)), data)
    used = set(ancestors(outputs + derived))
    given = [rv for rv in full.free_RVs if slots[rv] in used and rv.name not in names]
    inputs = [slots[rv] for rv in given]
    posterior = idata["posterior"].to_dataset()
    draws = [_draws_of(rv, posterior) for rv in given]
    tabulate = pm.compile(inputs, outputs, on_unused_input="ignore")
    inputs += [slots[full[name]] for name in names]
    derive = pm.compile(inputs, derived, on_unused_input="ignore") if derived else None

    rng, results = np.random.default_rng(seed), {}
    size = (posterior.sizes["chain"], posterior.sizes["draw"])
    for index in np.ndindex(size):
        point = [x[index] for x in draws]
        computed = iter(tabulate(*point))
        found: dict[str, np.ndarray] = {}
        for group, members in zip(groups, arrays, strict=True):
            found |= _recover(group, rng, *(next(computed) for _ in members))
        values = derive(*point, *(found[name] for name in names)) if derive else []
        found.update(zip((d.name for d in deterministics), values, strict=True))
        for name, value in found.items():
            if name not in results:
                results[name] = np.empty(size + np.shape(value), value.dtype)
            results[name][index] = value

    dims, coords = (
        dict(full.named_vars_to_dims),
        {name: posterior[name].to_numpy() for name in ("chain", "draw")},
    )
    for hidden in (h for group in groups for h in group.priors):
        name = hidden.rv.name
        if f"{name}_probability" in full.named_vars:
            raise OptionError(f"The name '{name}_probability' is needed for a result: rename it.")
        own = dims.get(name) or [f"{name}_dim_{axis}" for axis in range(hidden.rv.ndim)]
        dims[f"{name}_probability"] = [*own, f"{name}_state"]
        coords[f"{name}_state"] = np.array(hidden.states)
    tree = idata.copy()
    tree["posterior"] = posterior.assign(labelled(results, model, dims, coords))
    return tree


def _draws_of(rv: Any, posterior: xr.Dataset) -> np.ndarray:
    if rv.name not in posterior:
        raise OptionError(f"The posterior has no draws of {rv.name!r}, which the states depend on.")
    return posterior[rv.name].transpose("chain", "draw", ...).to_numpy().astype(rv.dtype)


def _recover(
    group: Group, rng: np.random.Generator, shape: np.ndarray, table: np.ndarray, *chain: np.ndarray
) -> dict[str, np.ndarray]:
    """Draw a group's variables, and find their probabilities, from one table of log densities."""
    n_joint, n_local, n_sites = table.shape
    # Axes: joint values, the chain's state (one if there is no chain), other local values, sites.
    table = table.reshape(n_joint, len(group.chain.states) if group.chain else 1, -1, n_sites)
    emitted = logsumexp(table, axis=2, keepdims=True)
    within = np.exp(table - np.where(emitted > -np.inf, emitted, 0))
    density, smoothed = emitted, np.ones((n_joint, 1, 1))
    if group.chain:
        lags = group.chain.rv.owner.op.n_lags
        first, moves, steps = (np.array(x, dtype=float, order="C") for x in chain)
        density, filtered = forward(first, moves, steps, lags)
        smoothed = backward(moves, steps, density, filtered, np.ones_like(density), lags)[2]
        smoothed = smoothed.reshape(n_joint, n_sites, -1).transpose(0, 2, 1).clip(0, 1)
    evidence = density.reshape(n_joint, -1).sum(1)
    if not np.isfinite(evidence.max()):
        names = ", ".join(repr(h.rv.name) for h in group.priors)
        raise InferenceError(f"No state of {names} is possible at a draw. Is it from this model?")
    weights = softmax(evidence)
    local = np.tensordot(weights, smoothed[:, :, None] * within, 1).reshape(n_local, n_sites)

    row, path = rng.choice(n_joint, p=weights), np.zeros(n_sites, dtype=int)
    if group.chain:
        moves, filtered = (np.split(x, n_joint)[row] for x in (moves, filtered))
        path = draw_paths(moves, filtered, rng.gumbel(size=filtered.shape), lags).ravel()
    scores = table[row, path, :, np.arange(n_sites)]
    picks = path * table.shape[2] + (scores + rng.gumbel(size=scores.shape)).argmax(1)

    found = {}
    for hidden in group.priors:
        values = group.values[hidden]
        if hidden in group.joint:
            draw, mass = values[row], weights[:, None]
        else:
            draw, mass = values[picks].reshape(shape), local
        probability = np.zeros((draw.size, len(hidden.states)))
        np.add.at(probability, (np.arange(draw.size), values.reshape(len(values), -1)), mass)
        found[hidden.rv.name] = np.asarray(draw + hidden.states.start, dtype=hidden.rv.dtype)
        found[f"{hidden.rv.name}_probability"] = probability.reshape(*draw.shape, -1)
    return found
