"""What of a fit is saved, and how it is put together again."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distreg.data.imputed import Imputations
from distreg.design import Design
from distreg.draws.draws import Draws, variables_of
from distreg.errors import OptionError
from distreg.families import from_state, to_state
from distreg.model.specification import Specification
from distreg.results.base import Fitted
from distreg.results.intervals import check_flag
from distreg.results.storage import netcdf
from distreg.results.storage.sharing import coarse_design, without_groups
from distreg.results.storage.tables import pack_frame, unpack_frame
from distreg.terms.variables import Variable

type PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Check a user's path."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"path must be a string or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()


def _refuse_values_of_rows(model: Specification) -> None:
    for term in model.structure.terms:
        if term.values_of_rows:
            raise OptionError(
                f"{term.name} cannot predict without the {term.values_of_rows} of the rows. To "
                "save those, and the labels of any groups, but no other value of a row, pass "
                "include_groups=True."
            )


def shared_form(
    fit: Fitted, include_data: bool, include_groups: bool | None
) -> tuple[Design, tuple[Variable, ...], Draws]:
    """Return the design, variables and draws that `save` writes under these options."""
    check_flag("include_data", include_data)
    model = fit.model
    if include_groups is not None:
        check_flag("include_groups", include_groups)
    if include_groups is False and include_data and model.has_data:
        raise OptionError("The rows name their groups. Pass include_data=False as well.")
    for term in model.structure.group_terms() if include_groups else ():
        term.require_effects()
    if not (include_data or include_groups):
        _refuse_values_of_rows(model)
    design = model.structure if include_data else coarse_design(fit)
    variables, draws = model.variables, fit.draws
    if not (include_data if include_groups is None else include_groups):
        design, variables, draws = without_groups(design, variables, draws)
    return design, variables, draws


def _packed(tables: Imputations | None) -> list[Any] | None:
    if tables is None:
        return None
    return [tables.count, pack_frame(tables.stack), tables.numbers, tables.places]


def _unpacked(packed: list[Any] | None) -> Imputations | None:
    if packed is None:
        return None
    count, stack, numbers, places = packed
    return Imputations(count, unpack_frame(stack), numbers, places)


def save(
    fit: Fitted, path: PathLike, include_data: bool = True, *, include_groups: bool | None = None
) -> None:
    """Write the fit to one netCDF file, which `distreg.load` reads and xarray opens.

    The file holds numbers and text, and no code. It replaces an earlier file only once it is
    complete.

    Parameters
    ----------
    path : str or Path
        The usual ending is ``.nc``.
    include_data : bool, default True
        Whether to keep the training rows, if the fit has them. Without them it still predicts,
        summarises and plots. Its knots, ranges and typical values then move to a coarse grid,
        which changes a prediction by less than a hundredth of its posterior sd.
    include_groups : bool, optional
        Whether to keep the labels and effects of groups, and the times or places at which a
        process has its values. By default they go with the data.

    Raises
    ------
    OSError
        If the file cannot be written, as when the disk is full. Nothing is left behind.
    """
    model, path = fit.model, as_path(path)
    design, variables, draws = shared_form(fit, include_data, include_groups)
    content = {
        "design": design,
        "family": to_state(model.family),
        "user_priors": model.user_priors,
        # They hold means and medians of the rows, and serve only to fit those rows again.
        "defaults": model.defaults if include_data else None,
        "variables": variables,
        "priors": pack_frame(model.priors),
        "nobs": model.nobs,
        "data": pack_frame(model.data) if include_data and model.has_data else None,
        "imputations": _packed(model.imputations) if include_data else None,
        "draws": draws,
    }
    formula = " ".join(model.formula.split())
    facts = {"formula": formula, "family": model.family.name, "method": fit.method}
    netcdf.write(path, content, draws, variables, facts)


def restored_state(content: dict[str, Any], family: Any) -> dict[str, Any]:
    """Return the state of a model. `family` is the user's own, if it is not registered."""
    return {
        "structure": content["design"],
        "family": from_state(content["family"], family),
        "user_priors": content["user_priors"],
        "defaults": content["defaults"],
        "priors": unpack_frame(content["priors"]),
        "variables": content["variables"] or variables_of(content["design"]),
        "nobs": content["nobs"],
        "_data": None if content["data"] is None else unpack_frame(content["data"]),
        "imputations": _unpacked(content.get("imputations")),
    }


def load[F: Fitted](path: PathLike, rebuild: Callable[[dict[str, Any]], F]) -> F:
    """Read a saved fit, which `rebuild` makes from the file's content."""
    with netcdf.reading(as_path(path)) as content:
        fit = rebuild(content)
        for variable in fit.model.variables:
            shape = (*fit.draws.shape, *map(len, variable.coords.values()))
            if fit.draws.values[variable.name].shape != shape:
                raise ValueError(f"its draws of {variable.name} do not match its model")
    return fit
