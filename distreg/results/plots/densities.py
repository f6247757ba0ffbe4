"""Predicted distributions of chosen rows."""

from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.design.design import Groups
from distreg.errors import DataError
from distreg.results import grids, predictive
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional
from distreg.results.dependence.given import given_query
from distreg.results.plots import canvas
from distreg.results.plots.canvas import Axes
from distreg.results.queries import frame_of
from distreg.results.strata import short

MAX_DENSITIES = 12


def plot_density(fit: Fitted, new: Any, groups: Groups, given: Any, ax: Any) -> Axes:
    """Draw the posterior predictive distribution of each row of `new`."""
    family, frame = fit.model.family, frame_of(fit, new)
    query = given_query(fit, frame, given, groups=groups, thin=True)
    if not 0 < query.rows.n <= MAX_DENSITIES:
        raise DataError(f"Give 1 to {MAX_DENSITIES} complete rows to plot, not {query.rows.n:,}.")
    rows = [c.take([j]) for _, c in query.chunks() for j in range(c.shape[1])]
    (one,), entries = canvas.panels(1, ax), []
    for i, (c, text) in enumerate(zip(rows, _row_labels(fit, frame[query.rows.keep]), strict=True)):
        y = _support(c)
        height = np.exp(predictive.log_average(c.take(np.zeros(len(y), int)).logpdf(y)))
        marker = canvas.MARKERS[i % len(canvas.MARKERS)]
        if family.discrete and len(y) <= 60:
            y = y + canvas.dodge(i, len(rows))
            one.vlines(y, 0, height, color=canvas.colour(i), linewidth=1.2)
            line = one.plot(y, height, marker, color=canvas.colour(i), markersize=4)[0]
        else:
            line = one.plot(y, height, **canvas.line_style(i))[0]
        for atom in family.atoms:
            text += f"; P({atom:g}) = {np.exp(predictive.log_average(c.logpdf(atom)))[0]:.2g}"
        entries.append((line, text.removeprefix("; ")))
    canvas.legend(one, [entry for entry in entries if entry[1]])
    if family.levels is not None:
        canvas.ticks(one.xaxis, family.levels)
    elif family.discrete:
        one.locator_params(axis="x", integer=True)
    one.set_ylim(bottom=0)
    name = fit.model.structure.response.name
    canvas.label(one, name, "Probability" if family.discrete else "Density")
    return one


def _support(c: Conditional) -> Array:
    """Return the values at which to draw one row's distribution, its atoms apart."""
    if c.family.levels is not None:
        return np.arange(len(c.family.levels), dtype=float)
    start, end = 0.0, 1.0
    if np.isinf(c.quantile(0.999)).any():  # Some never have the event.
        end = predictive.cdf(c, predictive.FOREVER)[0]
    for atom in c.family.atoms:  # They lie at the ends of the support.
        before, after = (predictive.cdf(c, y)[0] for y in (predictive.just_below(c, atom), atom))
        start, end = (after, end) if before == 0 else (start, before)
    levels = start + (end - start) * np.array([0.001, 0.1, 0.9, 0.999])
    low, first, third, high = predictive.quantiles(c, levels)[:, 0]
    if third > first:  # A heavy tail must not squeeze the bulk out of sight.
        low, high = max(low, first - 3 * (third - first)), min(high, third + 3 * (third - first))
    if c.family.discrete:
        return np.unique(np.linspace(low, high, 300).round())
    # Midpoints, as a density may be infinite at an end.
    return low + (high - low) * (np.arange(300) + 0.5) / 300


def _row_labels(fit: Fitted, frame: pd.DataFrame) -> list[str]:
    """Tell rows apart by the predictors that differ, or by their index if many do."""
    design, frame = fit.model.structure, frame.rename(columns=str)
    names = [name for name in grids.inputs(design) if name in frame]
    names = [name for name in names if len(frame) == 1 or frame[name].nunique() > 1]
    if len(names) > 3:
        return [f"Row {label}" for label in frame.index]
    cells = [[f"{name} = {short(value)}" for value in frame[name]] for name in names]
    return [", ".join(column[i] for column in cells) for i in range(len(frame))]
