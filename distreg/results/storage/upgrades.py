"""The steps from each format version to the next.

A step rewrites a file's description, which is JSON, before anything is decoded. It therefore knows
no class of the package, and never changes once the version that it leads to is released.
"""

from collections.abc import Callable
from typing import Any

from distreg.design.upgrade import upgrade_dots
from distreg.families.registry import RESERVED

type Description = dict[str, Any]

# Version 1 named each record after its class.
_TAGS_OF_VERSION_1 = {
    "RegressionSpline": "regression spline",
    "Smooth": "smooth",
    "Piecewise": "piecewise functions",
    "Tensor": "tensor functions",
    "ThinPlate": "thin-plate functions",
    "ColumnInfo": "column facts",
    "Design": "design",
    "GroupTerm": "group term",
    "LinearTerm": "linear term",
    "Predictor": "predictor",
    "ResponseTerm": "response",
    "ShrinkageTerm": "shrinkage term",
    "SmoothTerm": "smooth term",
    "Piece": "product of variables",
    "SeriesTerm": "series",
    "Column": "column",
    "Constant": "constant",
    "Factor": "factor",
    "Operation": "operation",
    "Polynomial": "polynomial",
    "Spline": "spline",
    "Draws": "draws",
}
# The fields that version 2 adds, with what their absence meant.
_ADDED_IN_VERSION_2: dict[str, dict[str, Any]] = {
    "smooth": {"warps": None, "root": None, "widens": False},
    "thin-plate functions": {"warps": None},
    "linear term": {"aliased": {"tuple": []}, "aliases": None},
    "group term": {"withheld": 0},
    "response": {"weighting": None, "censored": None},
    "design": {"coarse": False},
    "draws": {"scale_ess": None},
}
# All weights were frequencies, whole or not.
_FREQUENCIES = {"type": "frequency"} | dict.fromkeys(
    ["total", "effective_rows", "precisions", "powers"]
)


def _mark_own_families(state: dict[str, Any]) -> None:
    """Version 1 had the built-in families whose names are reserved. Any other is the user's."""
    entries = dict(state["dict"])
    for component in entries.get("components", ()):
        _mark_own_families(component)
    if "components" not in entries:
        state["dict"].append(["own", entries["name"] not in RESERVED])


def _renumbered(value: Any) -> Any:
    """Add one to every reference to a record."""
    if isinstance(value, list):
        return list(map(_renumbered, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"record"}:
        return {"record": value["record"] + 1}
    return {key: _renumbered(item) for key, item in value.items()}


def _kind_and_title(name: str, level: str | None) -> dict[str, str]:
    """Version 1 had these only within a smooth's name, such as ``te(x, z):g[b]``."""
    title = name if level is None else name.removesuffix(f"[{level}]")
    return {"kind": name.partition("(")[0], "title": title}


def _from_version_1(description: Description) -> Description:
    # The new record must come before any that refers to it, so all others move up one place.
    description = _renumbered(description)
    records = [["weighting", _FREQUENCIES]]
    for name, values in description["records"]:
        tag = _TAGS_OF_VERSION_1.get(name, name)
        if tag == "design":
            columns = [column for column, _ in values["columns"]["dict"]]
            values = values | {"formula": upgrade_dots(values["formula"], columns)}
        if tag == "smooth term":
            values = values | _kind_and_title(values["name"], values["level"])
        if tag == "draws":
            notes = dict(values["notes"]["dict"])
            error = notes.pop("error", None)
            values = values | {"error": error, "notes": {"dict": [*map(list, notes.items())]}}
        if tag == "response" and values["weights"] is not None:
            values = values | {"weighting": {"record": 0}}
        records.append([tag, _ADDED_IN_VERSION_2.get(tag, {}) | values])
    content = dict(description["content"]["dict"])
    _mark_own_families(content["family"])
    # It has the table of its priors but not their numbers, and the names of its draws alone.
    content |= {"defaults": None, "variables": None}
    return {"content": {"dict": [list(entry) for entry in content.items()]}, "records": records}


def _from_version_2(description: Description) -> Description:
    """Version 2 had no ``nl()``, ``se()``, correlated residuals or several responses."""
    description = _renumbered(description)
    nothing: dict[str, Any] = {
        "trees": {"dict": []},
        "links": {"dict": []},
        "aliases": {"dict": []},
        "found": None,
    }
    added: dict[str, Any] = {
        "design": {"nonlinear": {"record": 0}, "residual": None, "prefix": ""},
        "response": {"errors": None},
        "draws": {"tables": {"tuple": []}},
    }
    records = [[tag, added.get(tag, {}) | values] for tag, values in description["records"]]
    return description | {"records": [["non-linear parts", nothing], *records]}


STEPS: dict[int, Callable[[Description], Description]] = {1: _from_version_1, 2: _from_version_2}


def upgrade(description: Description, version: int) -> Description:
    """Take a description from its file's format version to the present one."""
    for each in range(version, max(STEPS) + 1):
        description = STEPS[each](description)
    return description
