"""Ask a fit of ``cbind(a, b, c)`` about one category at a time.

Several columns together have no cdf, quantiles or residuals. Each by itself has: a category's count
is binomial, and its share is beta. So such questions go to a stand-in fit for each category, which
has the same draws, and that column for its response.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from distreg.data.frames import as_table, column_names
from distreg.errors import DataError
from distreg.families import Compositional
from distreg.results.base import Fitted, once_per_fit
from distreg.results.plots import canvas
from distreg.results.summaries import ordered_index


@once_per_fit
def margins(fit: Fitted) -> dict[str, Fitted]:
    """Return the stand-in for each category; none if the response is one column."""
    model, family, found = fit.model, fit.model.family, {}
    if isinstance(family, Compositional):
        for place, level in enumerate(family.levels or ()):
            response = model.structure.response.margin(place, counts=family.discrete)
            own = {
                "family": family.margin(place),
                "structure": replace(model.structure, response=response),
            }
            found[level] = Fitted(model.restore(model.state() | own), fit.draws)
    return found


def require_totals(fit: Fitted, new: Any) -> None:
    """Refuse new rows that lack the columns whose sum is a multinomial's number of trials."""
    total = fit.model.structure.response.total
    if total is None or new is None or not fit.model.family.discrete:
        return
    if absent := [name for name in total.columns if name not in column_names(as_table(new))]:
        raise DataError(
            f"Counts need each row's total, the sum of {fit.model.structure.response.name}, and "
            f"the data has no column {absent[0]!r}. Add the columns, with any split of the total. "
            "The probabilities from predict() need none."
        )


def by_category[F: Callable[..., Any]](method: F) -> F:
    """Let a method give a table with the categories as the last level of its columns."""

    @functools.wraps(method)
    def each(fit: Fitted, *args: Any, **options: Any) -> Any:
        if not (own := margins(fit)):
            return method(fit, *args, **options)
        require_totals(
            fit, inspect.signature(method).bind(fit, *args, **options).arguments.get("new")
        )
        tables = {level: method(margin, *args, **options) for level, margin in own.items()}
        table = pd.concat(tables, axis=1, names=[fit.model.structure.response.name])
        if table.columns.nlevels == 1:
            return table
        order = np.arange(table.shape[1]).reshape(len(own), -1).T.ravel()
        table = table.iloc[:, order]
        table.columns = ordered_index([x[::-1] for x in table.columns], *table.columns.names[::-1])
        return table

    return cast(F, each)


def panel_by_category[F: Callable[..., Any]](plot: F) -> F:
    """Let a plot draw a panel for each category or, with ``by=``, a figure for each."""

    @functools.wraps(plot)
    def each(fit: Fitted, *args: Any, ax: Any = None, **options: Any) -> Any:
        if not (own := margins(fit)):
            return plot(fit, *args, ax=ax, **options)
        if inspect.signature(plot).bind(fit, *args, **options).arguments.get("by") is None:
            places = list(canvas.panels(len(own), ax))
        else:
            places = [None] * len(own) if ax is None else np.array_split(np.ravel(ax), len(own))
        axes = []
        for (level, margin), place in zip(own.items(), places, strict=True):
            for one in np.ravel(plot(margin, *args, ax=place, **options)):
                canvas.label(one, title=", ".join(filter(None, [level, one.get_title()])))
                axes.append(one)
        if len({one.figure for one in axes}) == 1:  # The legends are all alike.
            for legend in filter(None, (one.get_legend() for one in axes[:-1])):
                legend.remove()
        return np.array(axes)

    return cast(F, each)
