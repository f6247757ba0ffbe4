"""Axes, marks and text that all plots share. Series differ in more than colour."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.design import Design
from distreg.errors import OptionError
from distreg.results import grids

type Axes = Any

# Okabe and Ito's colours, without the yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
MARKERS = "osD^vP"
BLUE, GREY = COLOURS[0], "#666666"
MAX_PANELS = 36
MAX_POINTS = 5000
MAX_TICKS = 45
MAX_LEGEND = 12
FEW_PANELS = 6  # More panels that share their axes are drawn small.
OWN_FIGURE = "distreg"  # marks a figure that may be resized


def colour(i: int) -> str:
    """Return the colour of a series."""
    return COLOURS[i % len(COLOURS)]


def line_style(i: int) -> dict[str, Any]:
    """Return the keywords of a series' line."""
    return {"color": colour(i), "linestyle": _DASHES[i % len(_DASHES)], "linewidth": 1.8}


def panels(count: int, ax: Any, *, share: bool = False, advice: str = "") -> Any:
    """Return a flat array of `count` axes: the user's, or those of a new figure."""
    if ax is not None:
        axes = np.ravel(np.asarray(ax, dtype=object))
        if len(axes) < count:
            raise OptionError(f"This plot has {count} panels, but ax= has {len(axes)}. {advice}")
        return axes[:count]
    if count > MAX_PANELS:
        raise OptionError(
            f"This plot would have {count:,} panels; the most is {MAX_PANELS}. {advice}"
        )
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, 3)
    small = share and count > FEW_PANELS
    if small:
        columns = math.ceil(math.sqrt(count))
    rows, (width, height) = math.ceil(count / columns), (2.3, 1.9) if small else (4.2, 3.3)
    size = (6.4, 4.2) if count == 1 else (width * columns, height * rows)
    figure, axes = plt.figure(figsize=size, layout="constrained"), np.empty(count, object)
    figure.set_gid(OWN_FIGURE)
    for i in range(count):
        first = axes[0] if share and i else None
        axes[i] = figure.add_subplot(rows, columns, i + 1, sharex=first, sharey=first)
        axes[i].spines[["top", "right"]].set_visible(False)
    return axes


def trim_labels(axes: Any) -> None:
    """In a figure of many small panels, keep only the outer labels of the axes."""
    if len(axes) <= FEW_PANELS or axes[0].figure.get_gid() != OWN_FIGURE:
        return
    columns = axes[0].get_gridspec().ncols
    for i, ax in enumerate(axes):
        if i % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
        if i + columns < len(axes):
            ax.set_xlabel("")
            ax.tick_params(labelbottom=False)


def label(ax: Axes, x: str | None = None, y: str | None = None, title: str | None = None) -> None:
    """Write labels. They hold users' names, so a dollar sign starts no mathematics."""
    if x is not None:
        ax.set_xlabel(x, parse_math=False)
    if y is not None:
        ax.set_ylabel(y, parse_math=False)
    if title is not None:
        width = max(int(ax.bbox.width / ax.figure.dpi * 13), 30)
        ax.set_title(textwrap.fill(title, width), parse_math=False, fontsize="medium")


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Add a legend of (artist, text) beside the axes, unless there are too many to read."""
    if not 0 < len(entries) <= MAX_LEGEND:
        return
    figure, style = ax.figure.figure, dict[str, Any](fontsize="small")
    if figure.get_layout_engine() is None:
        # Nothing would make room outside. Naming the default place stops matplotlib from warning
        # when a busy machine is slow to find it.
        style |= {"loc": "best", "framealpha": 0.85}
    else:
        style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    box = ax.legend(*zip(*entries, strict=True), title=title, **style)
    for text in (*box.get_texts(), box.get_title()):
        text.set_parse_math(False)
    if figure.get_gid() == OWN_FIGURE:
        figure.set_figwidth(figure.get_figwidth() + box.get_window_extent().width / figure.dpi)


def ticks(axis: Any, labels: Sequence[Any]) -> None:
    """Label the positions 0, 1, ... of an axis, or some of them if there are many."""
    step = math.ceil(len(labels) / MAX_TICKS)
    shown = [str(text) for text in labels[::step]]
    crowded = axis.axis_name == "x" and len(shown) * max(map(len, shown)) > 45
    style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    size = "x-small" if len(shown) > 15 else "medium"
    axis.set_ticks(range(0, len(labels), step), shown, parse_math=False, fontsize=size, **style)


def position(info: ColumnInfo, numbers: Array) -> Any:
    """Return where a column's numbers go on an axis."""
    return info.from_numbers(numbers) if info.kind == "date" else numbers


def column_axis(axis: Any, info: ColumnInfo) -> None:
    """Label an axis with a column, in the user's units."""
    axis.set_label_text(
        f"{info.name} (days)" if info.kind == "duration" else info.name, parse_math=False
    )
    if info.levels is not None:
        ticks(axis, info.levels)
        getattr(axis.axes, f"set_{axis.axis_name}lim")(-0.6, len(info.levels) - 0.4)
    elif info.kind == "date":
        from matplotlib import dates

        zone = info.from_numbers(0).tz
        axis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    elif axis.get_scale() == "log":
        axis.set_major_formatter("{x:,g}")
    else:  # There is no year 1937.5.
        axis.axes.locator_params(axis.axis_name, nbins=6, steps=[1, 2, 5, 10])


def spans_magnitudes(info: ColumnInfo) -> bool:
    """Whether a column is positive, and its largest value many times its smallest."""
    return info.kind == "number" and 0 < 20 * info.limits[0] < info.limits[1]


def fine_span(design: Design, info: ColumnInfo, points: int = 150) -> Array:
    """Cover a column, more densely near zero if it spans magnitudes, as under a logarithm."""
    numbers = grids.span(design, info, points)
    if len(numbers) == points and spans_magnitudes(info) and (numbers % 1).any():
        return np.union1d(numbers, np.geomspace(*info.limits, points // 3))
    # Doses often start at zero, and then span magnitudes.
    from_zero = len(numbers) == points and info.kind == "number" and info.limits[0] == 0
    if from_zero and 0 < 20 * float(info.typical) < info.limits[1] and (numbers % 1).any():
        least = float(info.typical) / 100
        return np.union1d(numbers, np.geomspace(least, info.limits[1], points // 2))
    return numbers


def some(count: int, most: int = MAX_POINTS) -> Any:
    """Return the positions of the rows to draw: all, or a fixed random sample."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def aligned(edges: Array, y: Array) -> Array:
    """Give every bin of a histogram equally many whole numbers, if that is all `y` holds."""
    if (y % 1).any():
        return edges
    width = max(round(edges[1] - edges[0]), 1)
    return np.arange(np.floor(edges[0]) - 0.5, edges[-1] + width, width)


def dodge(i: int, count: int) -> float:
    """Return the offset of one of several series at a level."""
    return (i - (count - 1) / 2) * 0.6 / count


def band(ax: Axes, info: ColumnInfo, x: Array, stats: Array, i: int = 0, count: int = 1) -> Any:
    """Draw estimates with their intervals: a line and a band, or points and bars at levels."""
    estimate, _, lower, upper = stats
    if info.levels is None:
        alpha = 0.25 if count == 1 else 0.16
        ax.fill_between(position(info, x), lower, upper, color=colour(i), alpha=alpha, linewidth=0)
        return ax.plot(position(info, x), estimate, **line_style(i))[0]
    x = x + dodge(i, count)
    ax.vlines(x, lower, upper, color=colour(i), linewidth=2, zorder=3)
    style = {"color": colour(i), "markeredgecolor": "black", "zorder": 4}
    return ax.plot(x, estimate, MARKERS[i % len(MARKERS)], **style)[0]


def turns(angles: Array) -> list[Array]:
    """Return what to add to angles along an axis, once for each pass that they make through view.

    The first row is their centre. With an offset it runs on through pi instead of jumping.
    """
    offset = np.unwrap(angles[0]) - angles[0]
    low, high = (angles + offset).min(), (angles + offset).max()
    first, last = math.ceil((-np.pi - high) / math.tau), math.floor((np.pi - low) / math.tau)
    return [offset + math.tau * k for k in sorted(range(first, last + 1), key=abs)]


def scatter(ax: Axes, info: ColumnInfo, x: Array, y: Array, **style: Any) -> Any:
    """Draw rows as points, fainter as they grow in number, and jittered at a factor's levels."""
    shown, width = some(len(x)), style.pop("jitter", 0.2)
    x, y = x[shown], y[shown]
    if info.levels is not None:
        x = x + np.random.default_rng(0).uniform(-width, width, len(x))
    alpha = float(np.clip(8 / math.sqrt(len(x) + 1), 0.25, 0.5))
    size = 14 if len(x) < 1000 else 6
    defaults = {"color": GREY, "alpha": alpha, "s": size, "linewidths": 0, "zorder": 0.9}
    return ax.scatter(position(info, x), y, **defaults | style)


def rug(ax: Axes, info: ColumnInfo, x: Array) -> None:
    """Mark where the data lie along the x axis."""
    x = x[~np.isnan(x)]
    x = np.unique(x[some(len(x), 1000)])
    style = {"color": GREY, "alpha": 0.5, "markersize": 8, "markeredgewidth": 0.7}
    where = ax.get_xaxis_transform()
    ax.plot(position(info, x), np.full(len(x), 0.02), "|", transform=where, **style)


def reference(ax: Axes, *, vertical: bool = False) -> None:
    """Draw a thin line at zero."""
    (ax.axvline if vertical else ax.axhline)(0, color=GREY, linewidth=0.7, zorder=0.5)
