"""Labels draws as `pymc.sample` does."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata


def labelled(
    arrays: dict[str, np.ndarray],
    model: pm.Model,
    dims: dict[str, Any] | None = None,
    coords: dict[str, Any] | None = None,
    sample_dims: tuple[str, ...] = ("chain", "draw"),
) -> xr.Dataset:
    """Return arrays under the model's dims and coords, and any further ones."""
    from arviz import dict_to_dataset

    own_coords, own_dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(
        arrays,
        coords=own_coords | (coords or {}),
        dims={name: list(labels) for name, labels in (own_dims | (dims or {})).items()},
        sample_dims=list(sample_dims),
        check_conventions=False,
    )
