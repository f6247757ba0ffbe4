"""The plot of a table from `Fit.smooth`."""

from typing import Any

import numpy as np

from distreg.data.columns import ColumnInfo
from distreg.errors import OptionError
from distreg.results.base import Fitted
from distreg.results.plots import canvas
from distreg.results.plots.canvas import Axes
from distreg.results.quantities import linked
from distreg.results.strata import short
from distreg.results.terms.smooth import find_curve, smooth


def plot_smooth(
    fit: Fitted,
    term: str,
    derivative: int = 0,
    simultaneous: bool = False,
    *,
    ax: Any = None,
    **options: Any,
) -> Axes:
    """Plot what `smooth` tabulates, which takes the same arguments: a line and a band for each.

    Returns
    -------
    Axes
    """
    table = smooth(fit, term, derivative, simultaneous, **options)
    effects, panel = find_curve(fit, term, options.get("parameter"))
    frame = table.index.to_frame(index=False)
    if (x := next((name for name in frame if frame[name].dtype.kind in "fMm"), None)) is None:
        raise OptionError(f"{panel.title} has levels, and no curve to draw. Use plot_terms().")
    others = [name for name in frame if name != x]
    series = list(frame.groupby(others, sort=False)) if others else [((), frame)]
    if len(series) > canvas.MAX_LEGEND:
        raise OptionError(
            f"That is {len(series):,} curves, and the most is {canvas.MAX_LEGEND}. Use "
            "plot_terms(), or hold a surface's other column at a few values with at=."
        )
    info = effects.design.columns.get(x) or ColumnInfo(x, "number", None, (0.0, 0.0), 0.0)
    (one,), entries = canvas.panels(1, ax), []
    for i, (key, rows) in enumerate(series):
        numbers = info.to_numbers(rows[x])
        order = np.argsort(numbers)
        stats = table.to_numpy()[rows.index[order]].T
        line = canvas.band(one, info, numbers[order], stats, i, len(series))
        entries.append((line, ", ".join(map(short, key))))
    canvas.legend(one, entries if others else [], ", ".join(others))
    canvas.reference(one)
    canvas.column_axis(one.xaxis, info)
    scale, gap = linked(fit.model.wiring, effects.parameter), options.get("difference") is not None
    what = f"{'difference in' if gap else 'effect on'} {scale}"
    what = ["", "slope of the ", "second derivative of the "][derivative] + what
    band = f"{100 * options.get('prob', 0.95):g}% {'simultaneous' if simultaneous else 'pointwise'}"
    title = f"{effects.parameter}: {panel.title}, with a {band} band"
    canvas.label(one, y=what[0].upper() + what[1:], title=title)
    return one
