"""What a user can ask for by name: the mean, a parameter, or a quantile."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from distreg.errors import OptionError, check_choice
from distreg.families import Family
from distreg.model.draws import Array
from distreg.results.conditional import Conditional
from distreg.results.intervals import probabilities


@dataclass(frozen=True)
class Quantity:
    """A function of each row's distribution.

    Attributes
    ----------
    label : str
    draws : callable
        From a `Conditional` to (draws, rows), or to (draws, categories, rows).
    needs : dict
        Keywords for `Fitted._query`.
    categories : tuple or None
    """

    label: str
    draws: Callable[[Conditional], Array]
    needs: dict[str, Any] = field(default_factory=dict)
    categories: tuple[Any, ...] | None = None


def categories_of(family: Family) -> tuple[Any, ...] | None:
    """Return the categories of a family that predicts a probability for each."""
    return family.levels if family.response_kind in ("ordered", "nominal") else None


def derived_names(family: Family) -> list[str]:
    """Name the further quantities that a family computes from its parameters."""
    return list(family.derived(**dict.fromkeys(family.parameters, np.full((1, 1), np.nan))))


def _sources(family: Family, derived: str) -> list[str]:
    """Name the parameters without which a derived quantity is unknown."""
    known = dict.fromkeys(family.parameters, np.full(1, 0.5))
    without = {name: family.derived(**known | {name: np.full(1, np.nan)}) for name in known}
    return [name for name, values in without.items() if np.isnan(values[derived]).all()]


def linked(family: Family, parameter: str) -> str:
    """Name a parameter's linear predictor, such as "log(sigma)"."""
    link = family.links[parameter]
    return parameter if link == "identity" else f"{link}({parameter})"


def require_order(family: Family, subject: str) -> None:
    """Refuse what has no meaning for categories without an order."""
    if family.response_kind == "nominal":
        raise OptionError(
            f"The categories of the {family.name} family have no order, so they have no "
            f"{subject}. Use predict() for their probabilities, or log_density() for a score."
        )


def quantity(family: Family, what: Any, scale: str = "response", *others: str) -> Quantity:
    """Look up `what`. `others` are further names that the caller takes, for the error to list."""
    check_choice("scale", scale, ("response", "link"))
    if not isinstance(what, Real):
        check_choice("what", what, ["mean", *others, *family.parameters, *derived_names(family)])
    # A parameter may stand for odds, and lend its name to the probability that follows from them.
    if what in family.parameters and (scale == "link" or what not in derived_names(family)):
        return Quantity(
            linked(family, what) if scale == "link" else what,
            lambda c: np.broadcast_to((c.eta if scale == "link" else c.parameters)[what], c.shape),
            {"parameters": [what], "response": "none"},
        )
    if scale == "link":
        raise OptionError(
            f"scale='link' is for a parameter, and {what!r} has no link. "
            f"Write what={family.parameters[0]!r}."
        )
    if isinstance(what, Real):
        require_order(family, "quantiles")
        (q,) = probabilities("A quantile's probability", what)
        return Quantity(f"{q:g} quantile", lambda c: c.quantile(q), {"thin": True})
    if what not in ("mean", *others):
        return Quantity(
            what,
            lambda c: np.broadcast_to(family.derived(**c.parameters)[what], c.shape),
            {"parameters": _sources(family, what), "response": "none"},
        )
    if categories := categories_of(family):
        return Quantity("probability", Conditional.probabilities, categories=categories)
    return Quantity("mean", Conditional.mean)


def as_response(family: Family, table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table of category codes into the data's own labels. True and False stay 1 and 0."""
    if family.levels is None:
        return table
    codes = np.nan_to_num(table.to_numpy(), nan=-1).astype(int)
    if all(isinstance(level, Real) for level in family.levels):
        return pd.DataFrame(np.array([*family.levels, np.nan])[codes], table.index, table.columns)
    dtype = pd.CategoricalDtype(family.levels, ordered=family.response_kind == "ordered")
    columns = {j: pd.Categorical.from_codes(x, dtype=dtype) for j, x in enumerate(codes.T)}
    return pd.DataFrame(columns, table.index).set_axis(table.columns, axis=1)
