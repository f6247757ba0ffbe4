"""Small real data sets for examples and teaching."""

import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from distreg.errors import check_choice

# A wheel carries the files inside the package; a checkout keeps them beside it.
_PACKAGED = Path(__file__).with_name("_data")
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1] / "datasets"


def list() -> pd.DataFrame:
    """List the data sets.

    Returns
    -------
    DataFrame
        Indexed by name, with columns ``description``, ``rows``, ``source`` and ``terms``.

    Examples
    --------
    >>> from distreg import datasets
    >>> datasets.list().loc["engel", "terms"]
    'Public domain'
    """
    table = pd.DataFrame.from_dict(_catalogue(), orient="index").rename_axis("name")
    table["rows"] = [len(load(name)) for name in table.index]
    return table[["description", "rows", "source", "terms"]]


def load(name: str) -> pd.DataFrame:
    """Load a data set, with dates as dates and labels as categoricals.

    Parameters
    ----------
    name : str
        One of the names that `list` gives.

    Returns
    -------
    DataFrame
        A new copy at each call.

    Examples
    --------
    >>> load("engel").head(2).round(2)
       income  foodexp  share
    0  420.16   255.84   0.61
    1  541.41   310.96   0.57
    """
    catalogue = _catalogue()
    check_choice("data set", name, catalogue)
    entry = catalogue[name]
    data = pd.read_csv(_FOLDER / f"{name}.csv", parse_dates=entry.get("dates"))
    for column in data.select_dtypes(exclude=["number", "datetime"]):
        levels = entry.get("levels", {}).get(column)
        data[column] = pd.Categorical(data[column], levels, column in entry.get("ordered", ()))
    return data


def _catalogue() -> dict[str, Any]:
    return tomllib.loads((_FOLDER / "catalogue.toml").read_text("utf-8"))
