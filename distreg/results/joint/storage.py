"""What of a fit of several responses is saved, and how it is put together again."""

from dataclasses import replace
from typing import Any

from distreg.draws.draws import variables_of
from distreg.families import from_state, to_state
from distreg.model.joint.specification import Settled
from distreg.results.storage import netcdf
from distreg.results.storage.saving import PathLike, as_path, shared_form
from distreg.results.storage.tables import pack_frame, unpack_frame

_AS_THEY_ARE = (
    *("responses", "user_priors", "nobs"),
    *("rescor", "rescor_default", "why_independent", "asked_rescor"),
)


def save(
    fit: Any, path: PathLike, include_data: bool = True, *, include_groups: bool | None = None
) -> None:
    """Write the fit to one netCDF file, which `distreg.load` reads. See `Fit.save`."""
    model, path, settled, withheld = fit.model, as_path(path), {}, set()
    for name, own in model.settled.items():
        design, variables, _ = shared_form(fit[name], include_data, include_groups)
        kept = {variable.name for variable in variables}
        pairs = zip(variables_of(own.design), variables_of(own.design, design.prefix), strict=True)
        withheld |= {joint.name for variable, joint in pairs if variable.name not in kept}
        of_rows = (
            (own.defaults, own.nobs, own.rows) if include_data else ({}, own.nobs, own.rows[:0])
        )
        settled[name] = design, to_state(own.family), *of_rows
    variables = tuple(x for x in model.variables if x.name not in withheld)
    draws = replace(fit.draws, values={x.name: fit.draws.values[x.name] for x in variables})
    content = {name: getattr(model, name) for name in _AS_THEY_ARE} | {
        "settled": settled,
        "variables": variables,
        "priors": pack_frame(model.priors),
        "data": pack_frame(model.data) if include_data and model.has_data else None,
        "draws": draws,
    }
    facts = {
        "formula": "; ".join(" ".join(formula.split()) for formula in model.formula),
        "family": "; ".join(own.family.name for own in model.settled.values()),
        "method": fit.method,
    }
    netcdf.write(path, content, draws, variables, facts)


def restored_state(content: dict[str, Any], family: Any) -> dict[str, Any]:
    """Return a joint model's state. `family` is the user's own, or one for each response."""
    own = family if isinstance(family, list | tuple) else [family] * len(content["settled"])
    saved = zip(content["settled"].items(), own, strict=True)
    return {name: content[name] for name in _AS_THEY_ARE} | {
        "settled": {
            name: Settled(design, from_state(state, given), *rest)
            for (name, (design, state, *rest)), given in saved
        },
        "variables": content["variables"],
        "priors": unpack_frame(content["priors"]),
        "_data": None if content["data"] is None else unpack_frame(content["data"]),
    }
