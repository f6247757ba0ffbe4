"""What of a fit is saved, and how it is put together again."""

import os
from pathlib import Path
from typing import Any

from distreg.errors import OptionError
from distreg.families import from_state, to_state
from distreg.model.draws import variables_of
from distreg.model.specification import Specification
from distreg.results.base import Fitted
from distreg.results.intervals import check_flag
from distreg.results.storage import netcdf
from distreg.results.storage.tables import pack_frame, unpack_frame

type PathLike = str | os.PathLike[str]


def _path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"path must be a string or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()


class Saving(Fitted):
    """Writing a fit to a file."""

    def save(self, path: PathLike, include_data: bool = True) -> None:
        """Write the fit to one netCDF file, which `distreg.load` reads and xarray opens.

        The file holds numbers and text, and no code. It replaces an earlier file only once it is
        complete.

        Parameters
        ----------
        path : str or Path
            The usual ending is ``.nc``.
        include_data : bool, default True
            Whether to keep the training rows, if the fit has them. Without them it still predicts,
            summarises and plots. The labels of groups and factors stay, as do each column's range
            and median and the knots of smooths, which can be values of the covariates.
        """
        check_flag("include_data", include_data)
        model = self.model
        content = {
            "design": model.structure,
            "family": to_state(model.family),
            "user_priors": model.user_priors,
            "defaults": model.defaults,
            "variables": model.variables,
            "priors": pack_frame(model.priors),
            "nobs": model.nobs,
            "data": pack_frame(model.data) if include_data and model.has_data else None,
            "draws": self.draws,
        }
        formula = " ".join(model.formula.split())
        facts = {"formula": formula, "family": model.family.name, "method": self.method}
        netcdf.write(_path(path), content, self.draws, model.variables, facts)


def load[F: Fitted](
    path: PathLike, fit_class: type[F], model_class: type[Specification], family: Any = None
) -> F:
    """Read a saved fit as these classes. `family` is the user's own, if it is not registered."""
    with netcdf.reading(_path(path)) as content:
        state = {
            "structure": content["design"],
            "family": from_state(content["family"], family),
            "user_priors": content["user_priors"],
            "defaults": content["defaults"],
            "priors": unpack_frame(content["priors"]),
            "variables": content["variables"] or variables_of(content["design"]),
            "nobs": content["nobs"],
            "_data": None if content["data"] is None else unpack_frame(content["data"]),
        }
        model = model_class.restore(state)
        fit = fit_class(model, content["draws"])
        for variable in model.variables:
            shape = (*fit._shape, *map(len, variable.coords.values()))
            if fit.draws.values[variable.name].shape != shape:
                raise ValueError(f"its draws of {variable.name} do not match its model")
    return fit
