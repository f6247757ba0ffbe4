"""A fit as the tree that ArviZ reads."""

import contextlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.model.pymc_model import raw_values
from distreg.model.pymc_response import as_recorded
from distreg.model.specification import Specification
from distreg.model.unknowns import HYPERS, log_priors, sampler_stats, unknowns_of
from distreg.priors.prior import legal
from distreg.results.base import Fitted
from distreg.results.conditional import Query
from distreg.results.dependence.given import own_query, paths_query
from distreg.results.imputed.tables import count_of
from distreg.results.intervals import Seed, check_flag, generator
from distreg.results.queries import make_query
from distreg.results.summaries import constants_of
from distreg.terms.variables import stem

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTWISE = 25_000_000  # rows times draws: 200 MB

_SAMPLE = ("chain", "draw")


def row_labels(model: Specification) -> Any:
    """Label the training rows: by their index if it is of distinct integers, else from 0."""
    if model.has_data and (index := model.data.index).is_unique and index.dtype.kind in "iu":
        return np.asarray(index)
    return np.arange(model.nobs)


def _unknowns(fit: Fitted) -> tuple[Array, Array] | None:
    """Return the engines' unknowns, if the model can be built again."""
    # It cannot without its rows, nor if this version lacks one of its saved priors.
    with contextlib.suppress(OptionError):
        if fit.model.has_data:
            return unknowns_of(fit.model.posterior, fit.draws)
    return None


def _by_chain(fit: Fitted, values: dict[str, Array]) -> dict[str, Any]:
    """Give draws their chains again, and their other dimensions PyMC's default names."""
    dims = {
        name: [f"{stem(name)}_dim_{j}" for j in range(x.ndim - 1)] for name, x in values.items()
    }
    return {
        name: ((*_SAMPLE, *dims[name]), x.reshape(*fit.draws.shape, *x.shape[1:]))
        for name, x in values.items()
    }


def to_idata(
    fit: Fitted,
    *,
    log_likelihood: bool = True,
    posterior_predictive: bool = False,
    raw: bool = True,
    seed: Seed = None,
) -> "xr.DataTree":
    """Build a new tree for ArviZ.

    Parameters
    ----------
    log_likelihood : bool
        Whether to add each row's log likelihood, times its weight, under each draw.
    posterior_predictive : bool
        Whether to add a simulated response for each row and draw.
    raw : bool
        Whether to add the free variables of ``model.to_pymc()``, which PyMC's functions need.
        Imputed tables have no one such model, and so none.
    seed : int or Generator, optional
        For the simulation.

    Returns
    -------
    xarray.DataTree
        Its posterior also has the constant parameters on their natural scale, by name.
        Variables that a prior fixed are in ``constant_data``. With imputed tables the coordinate
        ``table`` says whose each chain is, and rows with an imputed response are left out.
    """
    check_flag("log_likelihood", log_likelihood)
    check_flag("posterior_predictive", posterior_predictive)
    check_flag("raw", raw)
    rng = generator(seed) if posterior_predictive else None
    return _tree(fit, log_likelihood=log_likelihood, raw=raw, rng=rng)


def idata(fit: Fitted) -> "xr.DataTree":
    """The draws as a tree that ArviZ accepts, built on first use.

    It holds the pointwise log likelihood while rows times draws is at most 25 million;
    `to_idata` adds it beyond that.
    """  # noqa: D401
    small = fit.nobs * math.prod(fit.draws.shape) <= MAX_POINTWISE
    return to_idata(fit, log_likelihood=small and fit.model.has_data)


def _numbered(fit: Fitted) -> dict[str, Any]:
    return dict(zip(_SAMPLE, map(np.arange, fit.draws.shape), strict=True))


def draws_as_groups(
    fit: Fitted, constants: dict[str, Array], formula: str, raw: bool
) -> "dict[str, xr.Dataset]":
    """Return the groups that need no pass over the rows. `constants` are further variables."""
    import xarray as xr

    coords, variables = _numbered(fit), fit.model.variables
    posterior = {v.name: ((*_SAMPLE, *v.coords), fit.draws.values[v.name]) for v in variables}
    natural = {legal(name): (_SAMPLE, x.reshape(fit.draws.shape)) for name, x in constants.items()}
    labels = {dim: list(values) for v in variables for dim, values in v.coords.items()}
    attrs = {"inference_library": "distreg", "method": fit.method, "formula": formula}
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
        if raw and count_of(fit) == 1:  # without which PyMC would draw them from their priors
            free = raw_values(fit.model.posterior, *unknowns, fit.model.hint)
            groups["posterior"] = groups["posterior"].assign(_by_chain(fit, free))
        if HYPERS in fit.draws.stats or not unknowns[1].size:
            priors = log_priors(fit.model.posterior, *unknowns)
            groups["log_prior"] = xr.Dataset(_by_chain(fit, priors), coords)
    return groups


def _tree(
    fit: Fitted, *, log_likelihood: bool, raw: bool, rng: np.random.Generator | None
) -> "xr.DataTree":
    """Build the tree, with a posterior predictive group if there is a generator to draw it."""
    import xarray as xr

    groups = draws_as_groups(fit, constants_of(fit), fit.model.formula, raw)
    coords = _numbered(fit)
    if fit.model.has_data or log_likelihood or rng is not None:
        query = make_query(fit, None, response="all", warn=False)
        name = legal(fit.model.structure.response.name)
        if name in (*_SAMPLE, "row"):
            name += "_"
        rows, family = {"row": row_labels(fit.model)[query.rows.keep]}, fit.model.family
        observed = as_recorded(family, query.response.y.copy())
        columns = {"category": list(family.levels or ())} if observed.ndim > 1 else {}
        groups["observed_data"] = xr.Dataset({name: (("row", *columns), observed)}, rows | columns)

        def pointwise(query: Query, function: Any, **more: list[Any]) -> "xr.Dataset":
            shape = *fit.draws.shape, *map(len, more.values())
            values = query.collect(lambda c: function(c).reshape(*shape, -1), *shape)
            dims = *_SAMPLE, "row", *more
            return xr.Dataset({name: (dims, np.moveaxis(values, 0, 2))}, coords | rows | more)

        if log_likelihood:
            # Given the other rows of its series, as leaving one out needs.
            own = own_query(fit, None, earlier=False, warn=False)
            groups["log_likelihood"] = pointwise(own, lambda c: c.weighted_log_likelihood())
        if rng is not None:
            paths = paths_query(fit, None, None, rng, response="all", warn=False)
            drawn = pointwise(paths, lambda c: c.random(rng), **columns)
            typed = {name: as_recorded(family, drawn[name].to_numpy())}
            groups["posterior_predictive"] = drawn.copy(data=typed)
    if count_of(fit) > 1:
        numbers = np.arange(count_of(fit)).repeat(fit.draws.shape[0] // count_of(fit)) + 1
        for name, group in groups.items():
            groups[name] = (
                group.assign_coords(table=("chain", numbers)) if "chain" in group.dims else group
            )
    return xr.DataTree.from_dict(groups)
