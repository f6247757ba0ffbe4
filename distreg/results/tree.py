"""A fit as the tree that ArviZ reads."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import stem
from distreg.errors import OptionError
from distreg.model.pymc_model import raw_values
from distreg.model.pymc_response import as_recorded
from distreg.model.specification import Specification
from distreg.model.unknowns import HYPERS, log_priors, sampler_stats, unknowns_of
from distreg.priors.prior import legal
from distreg.results.summaries import Summaries

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTWISE = 25_000_000  # rows times draws: 200 MB

_SAMPLE = ("chain", "draw")


def row_labels(model: Specification) -> Any:
    """Label the training rows: by their index if it is of distinct integers, else from 0."""
    if model.has_data and (index := model.data.index).is_unique and index.dtype.kind in "iu":
        return np.asarray(index)
    return np.arange(model.nobs)


def _unknowns(fit: Summaries) -> tuple[Array, Array] | None:
    """Return the engines' unknowns, if the model can be built again."""
    # It cannot without its rows, nor if this version lacks one of its saved priors.
    with contextlib.suppress(OptionError):
        if fit.model.has_data:
            return unknowns_of(fit.model.posterior, fit.draws)
    return None


def _by_chain(fit: Summaries, values: dict[str, Array]) -> dict[str, Any]:
    """Give draws their chains again, and their other dimensions PyMC's default names."""
    dims = {
        name: [f"{stem(name)}_dim_{j}" for j in range(x.ndim - 1)] for name, x in values.items()
    }
    return {
        name: ((*_SAMPLE, *dims[name]), x.reshape(*fit._shape, *x.shape[1:]))
        for name, x in values.items()
    }


def to_tree(
    fit: Summaries, *, log_likelihood: bool, raw: bool, rng: np.random.Generator | None
) -> "xr.DataTree":
    """Build the tree, with a posterior predictive group if there is a generator to draw it."""
    import xarray as xr

    coords: dict[str, Any] = dict(zip(_SAMPLE, map(np.arange, fit._shape), strict=True))
    variables = fit.model.variables
    posterior = {v.name: ((*_SAMPLE, *v.coords), fit.draws.values[v.name]) for v in variables}
    natural = {legal(name): (_SAMPLE, x.reshape(fit._shape)) for name, x in fit._constants.items()}
    labels = {dim: list(values) for v in variables for dim, values in v.coords.items()}
    attrs = {"inference_library": "distreg", "method": fit.method, "formula": fit.model.formula}
    everything = xr.Dataset(posterior | natural, coords | labels, attrs)
    # ArviZ's diagnostics and densities divide by the spread of the draws.
    fixed = [name for name, x in everything.items() if (x.values == x.values[0, 0]).all()]
    groups = {
        "posterior": everything.drop_vars(fixed) if len(fixed) < len(everything) else everything
    }
    if fixed:
        groups["constant_data"] = everything[fixed].isel(chain=0, draw=0, drop=True)
    if stats := {name: (_SAMPLE, x) for name, x in sampler_stats(fit.draws).items()}:
        groups["sample_stats"] = xr.Dataset(stats, coords)
    if unknowns := _unknowns(fit):
        if raw:  # without which PyMC would draw them from their priors
            free = raw_values(fit.model.posterior, *unknowns, fit.model.hint)
            groups["posterior"] = groups["posterior"].assign(_by_chain(fit, free))
        if HYPERS in fit.draws.stats or not unknowns[1].size:
            priors = log_priors(fit.model.posterior, *unknowns)
            groups["log_prior"] = xr.Dataset(_by_chain(fit, priors), coords)
    if fit.model.has_data or log_likelihood or rng is not None:
        query = fit._query(None, response="all", warn=False)
        name = legal(fit.model.structure.response.name)
        name += "_" * (name in (*_SAMPLE, "row"))
        rows, family = {"row": row_labels(fit.model)[query.rows.keep]}, fit.model.family
        observed = as_recorded(family, query.response.y.copy())
        groups["observed_data"] = xr.Dataset({name: ("row", observed)}, rows)

        def pointwise(function: Any) -> "xr.Dataset":
            values = np.moveaxis(
                query.collect(lambda c: function(c).reshape(*fit._shape, -1), *fit._shape), 0, -1
            )
            return xr.Dataset({name: ((*_SAMPLE, "row"), values)}, coords | rows)

        if log_likelihood:
            groups["log_likelihood"] = pointwise(lambda c: c.weighted_log_likelihood())
        if rng is not None:
            drawn = pointwise(lambda c: c.random(rng))
            typed = {name: as_recorded(family, drawn[name].to_numpy())}
            groups["posterior_predictive"] = drawn.copy(data=typed)
    return xr.DataTree.from_dict(groups)
