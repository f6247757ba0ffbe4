"""The plot of a mixture's components, or of the states of a hidden Markov model."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.families import Hidden
from distreg.results.conditional import Query
from distreg.results.plots import canvas

_HATCHES = ("", "//", "..", "\\\\", "xx", "--")


def _against_time(query: Query, family: Hidden, axes: Any) -> tuple[Any, Any]:
    """Return the order of the rows and their places. Several sequences stand end to end."""
    from distreg.families.latent.markov import steps_of

    (order, age), design = steps_of(query.response), query.model.structure
    starts = np.flatnonzero(age == 0)[1:]
    if family.time and not starts.size:
        info = design.columns[family.time]
        canvas.column_axis(axes[1].xaxis, info)
        return order, canvas.position(info, np.asarray(query.response.time)[order])
    for ax in axes:
        for start in starts[: canvas.MAX_TICKS]:
            ax.axvline(start + 0.5, color="black", linewidth=0.8)
    canvas.label(axes[1], x=f"step, by {family.sequence}" if starts.size else "step")
    return order, np.arange(1, len(order) + 1)


def draw_states(query: Query, shares: pd.DataFrame, ax: Any) -> Any:
    """Draw the responses in the first panel, and the probabilities `shares` in the second."""
    if ax is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=(7.5, 4.6), layout="constrained")
        figure.set_gid(canvas.OWN_FIGURE)
        ax = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    top, bottom = axes = canvas.panels(2, ax)
    family, name, y = query.model.family, query.model.structure.response.name, query.response.y
    noun, probabilities = shares.columns.name, shares.to_numpy()
    names = [f"{noun} {label}" for label in shares.columns]
    if isinstance(family, Hidden):
        order, x = _against_time(query, family, axes)
        top.plot(x, y[order], color=canvas.GREY, linewidth=0.6)
        likeliest, marks = probabilities[order].argmax(axis=1), []
        for j in range(len(names)):
            own, marker = likeliest == j, canvas.MARKERS[j % len(canvas.MARKERS)]
            marks += top.plot(x[own], y[order][own], marker, color=canvas.colour(j), markersize=3.5)
        canvas.label(top, y=name)
        heights = probabilities[order]
    else:
        edges = canvas.aligned(np.histogram_bin_edges(y, 30), y)
        weights = probabilities * query.weights[:, None]
        counts = np.array([np.histogram(y, edges, weights=w)[0] for w in weights.T])
        x, filled = (edges[1:] + edges[:-1]) / 2, counts.sum(axis=0) > 0
        marks = _stack(top, np.repeat(edges, 2)[1:-1], np.repeat(counts, 2, axis=1))
        x = np.concatenate([edges[:1], x[filled], edges[-1:]])
        heights = np.pad(
            (counts[:, filled] / counts[:, filled].sum(axis=0)).T, [(1, 1), (0, 0)], "edge"
        )
        canvas.label(top, y="rows")
        canvas.label(bottom, x=name)
    areas = _stack(bottom, x, heights.T)
    bottom.set_ylim(0, 1)
    canvas.label(bottom, y="probability")
    handles = list(zip(areas, marks, strict=True)) if isinstance(family, Hidden) else marks
    canvas.legend(top, list(zip(handles, names, strict=True)))
    return axes


def _stack(ax: Any, x: Any, heights: Any) -> Any:
    count = range(len(heights))
    hatches = [_HATCHES[j % len(_HATCHES)] for j in count]
    colours = [canvas.colour(j) for j in count]
    return ax.stackplot(x, heights, colors=colours, hatch=hatches, alpha=0.55, linewidth=0)
