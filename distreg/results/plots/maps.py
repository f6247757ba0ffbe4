"""Surfaces over two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.intervals import ends
from distreg.results.plots import canvas, curves
from distreg.results.plots.canvas import Axes
from distreg.results.plots.rulers import Ruler, periods_along, ruler
from distreg.results.quantities import quantity

POINTS = 60  # along each side
TOO_FAR = 0.12  # from any row, as a share of the axes, for a surface to be shown


def draw_surface(
    ax: Axes, pair: Sequence[Ruler], stats: Array, rows: Array, text: str, **style: Any
) -> None:
    """Draw estimates on the grid of two rulers, blank far from the `rows`, with a colour bar."""
    from scipy.ndimage import binary_fill_holes
    from scipy.spatial import KDTree

    estimate, sd = stats[0].copy(), stats[1]
    spans, shown = [side.at for side in pair], [side.shown for side in pair]
    rows = np.column_stack([side.place(x) for side, x in zip(pair, rows.T, strict=True)])
    if len(rows):
        extent = np.ptp([info.limits for info in shown], axis=1)
        nodes = np.stack(np.meshgrid(*spans, indexing="ij"), axis=-1).reshape(-1, 2)
        distances, _ = KDTree(rows / extent).query(nodes / extent)
        near = binary_fill_holes(distances.reshape(len(spans[0]), -1) < TOO_FAR)
        estimate[~near.ravel()] = np.nan
    x, y = map(canvas.position, shown, spans)
    height = np.ma.masked_invalid(estimate.reshape(len(x), len(y)).T)
    filled = ax.contourf(x, y, height, **{"levels": 12, "cmap": "viridis"} | style)
    ax.contour(filled, colors="white", linewidths=0.5, alpha=0.6)
    marks = rows[canvas.some(len(rows), 1000)].T
    ax.plot(*map(canvas.position, shown, marks), ".", color="black", markersize=2, alpha=0.4)
    sd = sd[~np.isnan(estimate)]
    least, most = (float(f"{x:.2g}") for x in (sd.min(), sd.max()))
    text = f"{text}\n(sd {least:g} to {most:g})"
    ax.figure.colorbar(filled, ax=ax).set_label(text, parse_math=False)
    pair[0].label(ax.xaxis)
    pair[1].label(ax.yaxis)


def plot_map(
    fit: Fitted, names: Sequence[str], by: str | None, what: Any, prob: float, ax: Any
) -> Any:
    """Draw a prediction over two columns, with a panel for each value of `by` and category."""
    if len(names) != 2 or names[0] == names[1] or by in names:
        raise OptionError(
            f"A map takes two different columns, and by= a third, not {list(names)!r}."
        )
    design, asked = fit.model.structure, quantity(fit.model.wiring, what)
    parameters = asked.needs.get("parameters")
    infos = [grids.column_info(design, name) for name in names]
    pair = [ruler(fit, info, periods_along(fit, info.name, parameters), POINTS) for info in infos]
    if factors := [side.info.name for side in pair if side.shown.levels is not None]:
        if by is not None:
            raise OptionError(f"A map needs two numbers or dates, and {factors[0]!r} has levels.")
        (along,) = set(names) - {factors[-1]}
        return curves.plot_prediction(fit, along, factors[-1], what, prob, ax)
    strata, categories = curves.split(fit, by), asked.categories or (None,)
    axes = canvas.panels(len(strata) * len(categories), ax)
    held = curves.held(fit, [*names, by], parameters)
    for stratum, row in zip(strata, axes.reshape(len(strata), -1), strict=True):
        given = {side.info.name: side.values for side in pair} | stratum.given
        stats = curves.describe(fit, given, asked, ends(prob))
        rows = np.column_stack([stratum.numbers(info) for info in infos])
        for j, (category, one) in enumerate(zip(categories, row, strict=True)):
            text, style = curves.quantity_label(fit, asked), {}
            if category is not None:
                text = f"P({design.response.name} = {category})"
                text = f"Share of {category}" if design.response.total else text
            if asked.angle:
                style = {"cmap": "twilight", "levels": np.linspace(-np.pi, np.pi, 17)}
            draw_surface(one, pair, stats[:, j], rows, text, **style)
            canvas.label(one, title=curves.title(stratum.title, held))
    return axes[0] if len(axes) == 1 else axes
