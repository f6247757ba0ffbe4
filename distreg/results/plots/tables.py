"""The forest plot of any table of estimates."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.columns import label_of
from distreg.errors import OptionError
from distreg.results.intervals import NULL, check_flag
from distreg.results.plots import canvas
from distreg.results.plots.canvas import Axes

# More rows than the first go without their labels. More than the second cannot be told apart.
MAX_LABELLED, MAX_ROWS = 80, 1000
_ROW_INCHES, _MARGIN_INCHES, _WIDTH_INCHES = 0.27, 1.3, 7.5
# Intervals whose widths differ by less than this factor are written to the same digits.
_ALIKE = 100
_ENDS = ["lower", "upper"]


def written(*numbers: float, size: float) -> str:
    """Write an estimate and its interval, to the digits that an interval of this size deserves."""
    digits = int(np.clip(2 - np.floor(np.log10(size)), 0, 12))
    *estimate, lower, upper = (f"{x:z,.{digits}f}" if abs(x) < 1e9 else f"{x:.2g}" for x in numbers)
    return " ".join([*estimate, f"[{lower}, {upper}]"])


def forest_axes(rows: float, ax: Any) -> Axes:
    """Return the user's axes, or new ones that are tall enough for so many rows."""
    (one,) = canvas.panels(1, ax)
    if one.figure.get_gid() == canvas.OWN_FIGURE and ax is None:
        height = _MARGIN_INCHES + _ROW_INCHES * min(rows, MAX_LABELLED + 3)
        one.figure.set_size_inches(_WIDTH_INCHES, height)
    return one


def label_rows(
    ax: Axes, places: Sequence[float], left: Sequence[str], right: Sequence[str]
) -> None:
    """Write each row's name on its left, and its numbers on its right."""
    ax.set_yticks(places, left, parse_math=False)
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(places, right, fontsize="small")
    for side in ax, beside:
        side.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    beside.spines["right"].set_visible(False)


def _numbers(table: Any) -> pd.DataFrame:
    """Return a table's estimates and their limits."""
    columns = getattr(table, "columns", pd.Index([]))
    centre = "estimate" if "estimate" in columns else "mean"
    if not isinstance(table, pd.DataFrame) or not {centre, *_ENDS} <= {*columns}:
        raise OptionError(
            "A forest plot needs a DataFrame with the columns estimate (or mean), lower and upper, "
            "such as fit.coefficients() or fit.contrast(...). For the studies of a meta-analysis, "
            "use fit.plot_forest()."
        )
    return table[[centre, *_ENDS]].astype(float).set_axis(["estimate", *_ENDS], axis=1)


def _labels(index: pd.Index) -> tuple[list[str], str]:
    """Return each row's label, and a title from the levels that say the same in every row."""
    levels = [index.get_level_values(j) for j in range(index.nlevels)]
    texts = [[f"{x:.4g}" if isinstance(x, float) else label_of(x) for x in own] for own in levels]
    shown = [j for j, own in enumerate(levels) if own.nunique() > 1] or [len(levels) - 1]
    shared = [
        f"{own.name}: {texts[j][0]}" if own.name else texts[j][0]
        for j, own in enumerate(levels)
        if j not in shown
    ]
    return [", ".join(row) for row in zip(*(texts[j] for j in shown), strict=True)], ", ".join(
        shared
    )


def _numbers_written(rows: Array, log: bool) -> list[str]:
    """Write each row to two or three digits of its interval's width, and like rows alike."""
    sizes = np.minimum(rows[:, 2] - rows[:, 1], 10 * rows[:, 1] if log else np.inf)
    sizes = np.where((sizes > 0) & np.isfinite(sizes), sizes, 1.0)
    if sizes.max() < _ALIKE * sizes.min():
        sizes[:] = sizes.min()
    each = zip(rows, sizes, strict=True)
    return ["" if np.isnan(row[0]) else written(*row, size=3 * size) for row, size in each]


def _ratio_axis(ax: Axes) -> None:
    """Make the axis logarithmic, with ticks that are plain numbers."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 4:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif high / low < 1000:
        steps = (1, 1.5, 2, 3, 5, 7) if high / low < 20 else (1, 2, 5)
        ax.xaxis.set_major_locator(LogLocator(subs=steps))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def plot_forest(
    table: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    reference: float | None = None,
    log: bool | None = None,
    label: str | None = None,
    ax: Any = None,
) -> Axes:
    """Plot a table of estimates: a point and an interval for each row, in the table's order.

    Parameters
    ----------
    table : DataFrame or dict of DataFrame
        With the columns ``estimate`` (or ``mean``), ``lower`` and ``upper``, as from
        `Fit.coefficients`, `Fit.means`, `Fit.contrast` or `Fit.summary`. The tables of a dict,
        such as those of several models, are matched by their index.
    reference : float, optional
        Where to draw a line. By default at 0 for coefficients and differences, and 1 for ratios.
    log : bool, optional
        Whether the axis is logarithmic. By default it is for ratios.
    label : str, optional
        That of the axis.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    given = dict(table) if isinstance(table, Mapping) and table else {"": table}
    tables = {name: _numbers(own) for name, own in given.items()}
    nulls = {own.attrs.get(NULL) for own in tables.values()}
    null = nulls.pop() if len(nulls) == 1 else None
    check_flag("log", log := null == 1 if log is None else log)
    if not isinstance(reference := null if reference is None else reference, Real | None):
        raise OptionError(f"reference must be a number, not {reference!r}.")
    index, *others = (own.index for own in tables.values())
    if others:
        if any(x.nlevels != index.nlevels or not x.is_unique for x in (index, *others)):
            raise OptionError("Several tables need indexes of one kind, with no repeated label.")
        index = index.append(others).unique()
        tables = {name: own.reindex(index) for name, own in tables.items()}
    if not 0 < len(index) <= MAX_ROWS:
        raise OptionError(f"A forest plot shows from 1 to {MAX_ROWS:,} rows, not {len(index):,}.")
    if log and any((own <= 0).any(axis=None) for own in tables.values()):
        raise OptionError("A logarithmic axis needs positive numbers. Pass log=False.")

    one, at, entries = (
        forest_axes(len(index) * (1 + len(others) / 2), ax),
        -np.arange(len(index)),
        [],
    )
    for i, (name, own) in enumerate(tables.items()):
        y, colour = at - canvas.dodge(i, len(tables)), canvas.colour(i)
        one.hlines(y, own["lower"], own["upper"], color=colour, linewidth=1.5)
        marker = canvas.MARKERS[i % len(canvas.MARKERS)]
        entries.append(
            (one.plot(own["estimate"], y, marker, color=colour, markersize=4.5)[0], name)
        )
    if reference is not None:
        one.axvline(reference, color=canvas.GREY, linewidth=0.7, zorder=0.5)
    if log:
        _ratio_axis(one)
    one.set_ylim(at[-1] - 0.7, 0.7)
    texts = [""] * len(index) if others else _numbers_written(own.to_numpy(), bool(log))
    shown = slice(None) if len(index) <= MAX_LABELLED else slice(0)
    names, title = _labels(index)
    label_rows(one, at[shown].tolist(), names[shown], texts[shown])
    canvas.legend(one, [(artist, str(name)) for artist, name in entries] if others else [])
    canvas.label(one, x=label or ("Ratio" if null == 1 else "Estimate"), title=title)
    return one
