"""A fit as the tree that ArviZ reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.priors.prior import legal
from distreg.results.summaries import Summaries

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTWISE = 25_000_000  # rows times draws: 200 MB

_SAMPLE = ("chain", "draw")


def to_tree(
    fit: Summaries, *, log_likelihood: bool, rng: np.random.Generator | None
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
    if stats := {name: (_SAMPLE, x) for name, x in fit.draws.stats.items()}:
        groups["sample_stats"] = xr.Dataset(stats, coords)
    if fit.model.has_data or log_likelihood or rng is not None:
        query = fit._query(None, response="all", warn=False)
        name = legal(fit.model.structure.response.name)
        name += "_" * (name in (*_SAMPLE, "row"))
        plain = query.index.is_unique and query.index.dtype.kind in "iu"
        rows = {"row": (np.asarray(query.index) if plain else np.arange(fit.nobs))[query.rows.keep]}
        groups["observed_data"] = xr.Dataset({name: ("row", query.response.y.copy())}, rows)

        def pointwise(function: Any) -> "xr.Dataset":
            values = np.moveaxis(
                query.collect(lambda c: function(c).reshape(*fit._shape, -1), *fit._shape), 0, -1
            )
            return xr.Dataset({name: ((*_SAMPLE, "row"), values)}, coords | rows)

        if log_likelihood:
            groups["log_likelihood"] = pointwise(lambda c: c.weighted_log_likelihood())
        if rng is not None:
            groups["posterior_predictive"] = pointwise(lambda c: c.random(rng))
    return xr.DataTree.from_dict(groups)
