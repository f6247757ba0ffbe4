"""The draws of a term's effect, at any values of its columns. Plots and tables both show these."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from distreg.arrays import Array
from distreg.data.frames import as_frame
from distreg.data.text import squeezed
from distreg.errors import check_choice
from distreg.results import grids
from distreg.results.base import Fitted, draws_of
from distreg.results.plots import canvas
from distreg.terms import Term
from distreg.terms.panels import Curve, EffectPanel, Panel, PathsPanel

# Without the rows, an effect is centred on a grid of so many values of each column.
_CENTRING_POINTS = 20


class TermEffects:
    """Evaluates the curves of one term of one parameter, under all draws or the `thin` ones.

    `data` stands in for the training rows, if the fit has none.
    """

    def __init__(
        self, fit: Fitted, parameter: str, term: Term, *, thin: bool, data: Any = None
    ) -> None:
        self.fit, self.parameter, self.term, self.thin = fit, parameter, term, thin
        self.design = fit.model.structure
        data = fit.model.data if fit.model.has_data else data
        self.data = None if data is None else as_frame(data).rename(columns=str)

    def of_level(self, level: tuple[str, str] | None) -> Any:
        """Select the training rows that have a level of a column, or all of them."""
        by = self.design.columns.get(level[0]) if level else None
        if self.data is None or level is None or by is None or not by.levels:
            return slice(None)
        return by.to_numbers(self.data[by.name]) == by.to_numbers([level[1]])

    def completed(self, rows: pd.DataFrame, along: Sequence[str]) -> pd.DataFrame:
        """Return the rows' values of some columns, with the term's others at typical values."""
        typical = grids.make_grid(self.design, {}, self.term.columns).iloc[[0] * len(rows)]
        return typical.set_axis(rows.index).assign(**{name: rows[name] for name in along})

    def usual_rows(
        self, panel: EffectPanel, level: tuple[str, str] | None, most: int = canvas.MAX_POINTS
    ) -> pd.DataFrame:
        """Return some of the training rows, or of one level's; or else a grid over their range."""
        rows, infos = self.data, [self.design.columns[name] for name in panel.along]
        if rows is None:
            infos.sort(key=lambda info: info.levels is not None)
            spans = {
                info.name: grids.values_at(info, grids.span(self.design, info, _CENTRING_POINTS))
                for info in infos[:2]
            }
            rows = grids.make_grid(self.design, spans, panel.along)
        else:
            rows = rows[self.of_level(level)]
        rows = rows.dropna(subset=list(panel.along))  # as mi() allows
        return self.completed(rows.iloc[canvas.some(len(rows), most)], panel.along)

    def raw(self, curve: Curve, frame: pd.DataFrame, near: pd.DataFrame | None = None) -> Array:
        """Return a curve's draws, (draws, rows), not centred. `near` is as for `Curve.draws`."""
        terms = self.design.predictors[self.parameter].terms
        term = next(term for term in terms if term.name == curve.term)
        draws = draws_of(self.fit, self.parameter, term, thin=self.thin)
        if curve.draws:
            return curve.draws(frame, draws, near)
        assert curve.columns
        return draws.coefficients[:, curve.coefficients or slice(None)] @ curve.columns(frame).T

    def zero(self, panel: EffectPanel, curve: Curve, *, discrete: bool = False) -> Any:
        """Return the draws of what counts as no effect. A `discrete` panel has only levels."""
        if not panel.centred:
            return 0.0
        if not discrete or curve.draws:
            return self.raw(curve, self.usual_rows(panel, curve.level)).mean(axis=1, keepdims=True)
        # Factors are coded against their reference levels, but a 0/1 number may not be.
        infos = [self.design.columns[name] for name in panel.along]
        if not (lowest := {i.name: [i.limits[0]] for i in infos if i.levels is None}):
            return 0.0
        first = {i.name: grids.values_at(i, 0) for i in infos if i.levels is not None}
        return self.raw(curve, grids.make_grid(self.design, first | lowest, self.term.columns))


def panels_of(fit: Fitted, parameter: str | None, overview: bool) -> list[tuple[str, Term, Panel]]:
    """List the panels of one parameter's terms, or of all, with their parameters and terms."""
    if parameter is not None:
        check_choice("parameter", parameter, fit.model.wiring.links)
    design = fit.model.structure
    names = design.of_response.sources() if parameter is None else design.sources([parameter])
    return [
        (name, term, panel)
        for name in names
        for term in design.predictors[name].terms
        for panel in term.panels(design.predictors[name].terms, overview)
    ]


def as_printed(name: Any) -> str:
    """Turn a term as it is typed, ``s(x, k=5, by=g)``, into its name without spaces, ``s(x):g``."""
    text = squeezed(name)
    if not (typed := re.fullmatch(r"(\w+\(.*?)(,\w+=.*)\)", text)):
        return text
    by = re.search(r",by=(.*?)(?:,\w+=|$)", typed[2])
    return f"{typed[1]}){f':{by[1]}' if by else ''}"


def is_called(panel: Panel, name: Any) -> bool:
    """Say whether a user's name for a term, or for one of its columns, is this panel's."""
    along = panel.along.columns if isinstance(panel, PathsPanel) else ()
    return bool(
        {squeezed(name), as_printed(name)} & {*map(squeezed, (panel.title, *panel.names, *along))}
    )
