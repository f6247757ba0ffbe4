"""The forest plot of a meta-analysis."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from distreg.arrays import Array
from distreg.data.columns import label_of
from distreg.design.known_errors import STANDARD_ERRORS
from distreg.errors import OptionError
from distreg.results import grids, predictive
from distreg.results.base import Fitted
from distreg.results.intervals import ends
from distreg.results.plots import canvas
from distreg.results.plots.tables import MAX_LABELLED, MAX_ROWS, forest_axes, label_rows, written
from distreg.results.quantities import quantity
from distreg.results.queries import frame_of, make_query
from distreg.results.strata import column_of

# In rows: how far a study's two intervals lie from its line, and half the diamond's height.
_SHIFT, _DIAMOND = 0.17, 0.35
# The area of the square of the most precise study, and the least area, in points squared.
_LARGEST_SQUARE, _SMALLEST_SQUARE = 60.0, 6.0


def _labels(fit: Fitted, frame: pd.DataFrame, label: str | None) -> list[str]:
    """Name the rows by a column: by default that of the finest groups, or else by the index."""
    design = fit.model.structure
    terms = sorted(design.group_terms(), key=lambda term: -term.count)
    groups = [x for term in terms for x in term.columns if x not in term.ungrouped.columns]
    label = label or next(iter(groups), None)
    return [label_of(x) for x in (frame.index if label is None else column_of(frame, label))]


def _pooled(fit: Fitted, interval: Array) -> tuple[Array, Array]:
    """Describe the mean effect, and the true effect in a new study, at typical moderators."""
    mean = quantity(fit.model.wiring, "mean")
    typical = grids.scenario(fit, {}, new_groups=False)
    new = grids.scenario(fit, {}, new_groups=True)
    inputs = {key: x for key, x in new.rows.inputs.items() if key != STANDARD_ERRORS}
    exact = replace(new, rows=replace(new.rows, inputs=inputs))
    return (
        typical.collect(lambda c: mean.describe(c, interval), 4)[0],
        exact.collect(lambda c: predictive.quantiles(c, interval), 2)[0],
    )


def plot_forest(
    fit: Fitted, label: str | None = None, *, new: Any = None, prob: float = 0.95, ax: Any = None
) -> Axes:
    """Plot the studies of a meta-analysis, a model of ``y | se(s)``.

    Each row has the study's own estimate with its normal interval, and the model's, which borrows
    from the other studies. Beneath them are the mean effect and, if studies may differ, the
    prediction interval of the true effect in a new one. Both are at typical values of any
    moderators.

    Parameters
    ----------
    label : str, optional
        The column that names the rows. By default that of the groups, or else the index.
    new : DataFrame, optional
        The rows, in the order to show them. By default the training rows.
    prob : float
        The probability of the intervals.
    ax : Axes, optional
    """
    if isinstance(label, pd.DataFrame):
        raise OptionError("To plot a table of estimates, use distreg.plot_forest(table).")
    design, interval, frame = fit.model.structure, ends(prob), frame_of(fit, new)
    if (errors := design.response.errors) is None:
        raise OptionError(
            "A forest plot is for studies with known standard errors, as in "
            "'y | se(s) ~ 1 + (1 | study)'. For the effects of groups, use plot_terms(). For a "
            "table of estimates, use distreg.plot_forest(table)."
        )
    query = make_query(fit, frame, response="all")
    if not 0 < (count := query.rows.n) <= MAX_ROWS:
        raise OptionError(
            f"A forest plot shows from 1 to {MAX_ROWS:,} complete rows, and there are "
            f"{count:,}. Choose some with new=."
        )
    names = _labels(fit, frame[query.rows.keep], label)
    mean = quantity(fit.model.wiring, "mean")
    fitted = query.collect(lambda c: mean.describe(c, interval), 4)
    y, s, (pooled, future) = (
        query.response.y,
        query.rows.inputs[STANDARD_ERRORS],
        _pooled(fit, interval),
    )
    own, at = y + s * ndtri(interval)[:, None], -np.arange(count, dtype=float)

    one = forest_axes(count + 3, ax)
    one.hlines(at + _SHIFT, *own, color="black", linewidth=1)
    areas = np.maximum(_LARGEST_SQUARE * (s.min() / s) ** 2, _SMALLEST_SQUARE)
    squares = one.scatter(y, at + _SHIFT, areas, "black", marker="s", linewidths=0)
    one.hlines(at - _SHIFT, *fitted[:, 2:].T, color=canvas.BLUE, linewidth=1.5)
    (dots,) = one.plot(fitted[:, 0], at - _SHIFT, "o", color=canvas.BLUE, markersize=3.5)
    # Many rows are thin, and the summaries then take the room of several.
    room = max(count / MAX_LABELLED, 1.0)
    first, second = at[-1] - room * np.array([1.5, 2.5])
    one.fill(pooled[[2, 0, 3, 0]], first + room * _DIAMOND * np.array([0, 1, 0, -1]), canvas.BLUE)

    size = pooled[3] - pooled[2] or 1.0
    rows = [(at[i], names[i], written(y[i], *own[:, i], size=size)) for i in range(count)]
    rows = [
        *rows[: count * (count <= MAX_LABELLED)],
        (first, "Mean effect", written(*pooled[[0, 2, 3]], size=size)),
    ]
    if design.has_groups or errors.residual:
        one.hlines(second, *future, color=canvas.colour(1), linewidth=3)
        rows.append((second, "New study", written(*future, size=size)))
    places, left, right = zip(*rows, strict=True)
    one.set_ylim(places[-1] - room, room)
    label_rows(one, places, left, right)
    canvas.reference(one, vertical=True)
    moderators = [x for x in grids.inputs(design, groups=False) if x not in errors.columns]
    held = grids.typical_text(design, moderators)
    canvas.label(one, x=design.response.name + (f" (the summaries are {held})" if held else ""))
    one.legend(
        [squares, dots],
        ["Reported", "Fitted"],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
    )
    return one
