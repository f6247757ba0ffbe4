"""A term's curve as a table: its values, its derivatives, or the gap between two levels."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.columns import ColumnInfo
from distreg.data.text import join_names, squeezed
from distreg.errors import OptionError, check_choice, silenced
from distreg.kernels.threads import one_thread
from distreg.memory import BYTES, capacity, gigabytes
from distreg.results import grids
from distreg.results.base import Fitted, draws_of
from distreg.results.effects.question import crossed, labels_at
from distreg.results.effects.reference import given_numbers, levels_of, read_at
from distreg.results.estimates import simultaneous_limits
from distreg.results.intervals import STATISTICS, check_count, check_flag, ends
from distreg.results.quantities import quantity
from distreg.results.queries import make_query
from distreg.results.summaries import describe_all, ordered_index
from distreg.results.terms.effects import TermEffects, as_printed, is_called, panels_of
from distreg.terms.panels import Curve, EffectPanel, PathsPanel, is_logarithmic

# Along each column of a curve, and of a surface.
POINTS, SURFACE_POINTS = 100, 30
# Central differences, with their step as a share of the column's range. The second needs a longer
# step, since its rounding error grows as the step's square shrinks.
_STENCILS = {1: (1e-5, {-1: -0.5, 1: 0.5}), 2: (1e-3, {-1: 1.0, 0: -2.0, 1: 1.0})}
# Of a curve's draws: for its differences, and for sorting and stretching its band.
_COPIES = 4

# A curve's label, the index of its points, and its draws at those: (draws, points).
type Drawn = tuple[str, pd.Index, Array]


def _is_curve(fit: Fitted, panel: Any) -> bool:
    if isinstance(panel, EffectPanel):
        ordered = not panel.centred  # as mo() is, where a plain factor is not
        return ordered or any(fit.model.structure.columns[x].levels is None for x in panel.along)
    return isinstance(panel, PathsPanel)


def find_curve(fit: Fitted, name: Any, parameter: str | None) -> tuple[TermEffects, Any]:
    """Return the term and the panel that a user names. The first parameter's comes first."""
    curves = [each for each in panels_of(fit, parameter, False) if _is_curve(fit, each[-1])]
    if not curves:
        raise OptionError(f"{parameter or 'The model'} has no curve, such as s(x).")
    found = [each for each in curves if as_printed(each[-1].title) == as_printed(name)]
    found = found or [each for each in curves if is_called(each[-1], name)]
    if not found:
        check_choice("curve", name, dict.fromkeys(panel.title for *_, panel in curves))
    found = [each for each in found if each[0] == fit.model.family.first] or found
    if len(found) > 1:
        each = [f"{panel.title} in {own}" for own, _, panel in found]
        raise OptionError(f"{name!r} could be {join_names(each)}. Name one, and its parameter=.")
    own, term, panel = found[0]
    return TermEffects(fit, own, term, thin=False), panel


class _Points:
    """Where a curve is evaluated: its columns' values, crossed. Numbers come first."""

    def __init__(
        self, effects: TermEffects, names: Sequence[str], at: Any, points: int | None
    ) -> None:
        self.design, self.given = effects.design, read_at(effects.design, at)
        infos = [self.design.columns[name] for name in names]
        self.infos = sorted(infos, key=lambda info: info.levels is not None)
        free = [x for x in infos if x.levels is None and x.name not in self.given]
        if len(free) > 2:
            raise OptionError(
                f"The term has {join_names([x.name for x in free])}. Hold all but one or two of "
                f"them, as in at={{{free[-1].name!r}: ...}}."
            )
        self.count = points or (POINTS if len(free) < 2 else SURFACE_POINTS)
        self.draws = int(np.prod(effects.fit.draws.shape))

    def along(self, info: ColumnInfo) -> Array:
        """Return a column's numbers."""
        if info.name in self.given:
            return self.given[info.name]
        levels = levels_of(self.design, info)
        return np.linspace(*info.limits, self.count) if levels is None else levels

    def table(self, infos: Sequence[ColumnInfo], held: Sequence[str]) -> tuple[pd.Index, Any]:
        """Return the index and the rows of a grid over some columns."""
        numbers = {info.name: self.along(info) for info in infos}
        size = np.prod([len(x) for x in numbers.values()], dtype=float)
        if (needed := _COPIES * BYTES * size * self.draws) > capacity():
            raise OptionError(
                f"The draws at {size:,.0f} points need {gigabytes(needed)}. Ask for fewer points."
            )
        index = crossed([labels_at(info, numbers[info.name]) for info in infos])
        for name in self.given.keys() - numbers.keys():
            if name not in held:
                raise OptionError(f"at= has {name!r}, which does not change this curve.")
            if len(self.given[name]) > 1:
                raise OptionError(f"The curve is not along {name!r}, so at= takes one value of it.")
        columns = self.design.columns
        values = {x: grids.values_at(columns[x], own) for x, own in (self.given | numbers).items()}
        return index, grids.make_grid(
            self.design, {x: values.pop(x) for x in numbers} | values, held
        )


def _differenced(
    value: Callable[[pd.DataFrame, pd.DataFrame], Array],
    frame: pd.DataFrame,
    info: ColumnInfo,
    order: int,
    logarithmic: bool,
) -> Array:
    """Differentiate a function of some rows, and of the rows that those were moved from."""
    share, stencil = _STENCILS[order]
    x, (low, high) = info.to_numbers(frame[info.name]), info.limits
    step = np.full(len(x), share * (high - low))
    if logarithmic and low > 0:
        step = np.minimum(step, share * np.abs(x))
    # A spline turns into a line beyond its ends, so the stencil stays inside them.
    middle = np.where((x >= low) & (x <= high), np.clip(x, low + step, high - step), x)
    moved = {k: frame.assign(**{info.name: info.from_numbers(middle + k * step)}) for k in stencil}
    return sum(weight * value(moved[k], frame) for k, weight in stencil.items()) / step**order


def _curves(
    effects: TermEffects, panel: EffectPanel, name: Any, points: _Points, order: int
) -> Iterator[Drawn]:
    """Yield the panel's curves, or that of the one level which is named."""
    numbers = [info for info in points.infos if info.levels is None]
    factors = [info for info in points.infos if info.levels is not None]
    index, frame = points.table(numbers + factors, ())
    frame = effects.completed(frame, panel.along)
    named = [curve for curve in panel.curves if squeezed(curve.term) == squeezed(name)]
    for curve in named or panel.curves:
        if order:
            value = partial(effects.raw, curve)
            draws = _differenced(value, frame, numbers[0], order, panel.logarithmic)
        else:
            draws = effects.raw(curve, frame) - effects.zero(panel, curve)
        yield curve.label, index, _shown(curve, frame, draws)


def _shown(curve: Curve, frame: pd.DataFrame, draws: Array) -> Array:
    return np.where(curve.hidden(frame), np.nan, draws) if curve.hidden else draws


def _paths(effects: TermEffects, panel: PathsPanel) -> Iterator[Drawn]:
    coefficients = draws_of(effects.fit, effects.parameter, effects.term).coefficients
    info = effects.design.columns.get(panel.along.label)
    for path in panel.paths():
        index = labels_at(info, path.x) if info else pd.Index(path.x, name=panel.along.label)
        yield path.label, index, path.effect(coefficients)


def _level_pairs(info: ColumnInfo, difference: Any) -> list[Sequence[float]]:
    if isinstance(difference, str) and difference == "all":
        return [(b, a) for b in range(len(info.levels or ())) for a in range(b)]
    if not isinstance(difference, list | tuple) or len(difference) != 2:
        raise OptionError(
            f"difference= takes two levels of {info.name!r}, of which the second is subtracted, "
            f"or 'all'. It was {difference!r}."
        )
    return [given_numbers(info, difference).tolist()]


def _gaps(
    effects: TermEffects, panel: Any, points: _Points, order: int, difference: Any
) -> Iterator[Drawn]:
    """Yield the differences between levels of the whole predictor, so with their main effect."""
    fit, design, term = effects.fit, effects.design, effects.term
    infos = (design.columns[name] for name in term.columns if name in panel.names)
    factors = [info for info in infos if info.levels is not None]
    if len(factors) != 1 or all(info.levels is not None for info in points.infos):
        raise OptionError(
            f"{panel.title} is not a curve for each level of one factor, so it has no difference "
            "between levels. Fit one with s(x, by=g)."
        )
    (factor,), numbers = factors, [info for info in points.infos if info.levels is None]
    predictor = quantity(fit.model.wiring, effects.parameter, "link")
    groups = {x.name for x in design.group_terms() if {*x.group_columns} == {factor.name}}
    held = [name for name in grids.inputs(design, groups=False) if name != factor.name]
    index, frame = points.table(numbers, held)

    def at_level(level: float, rows: pd.DataFrame, _: Any = None) -> Array:
        rows = rows.assign(**{factor.name: grids.values_at(factor, np.full(len(rows), level))})
        query = make_query(fit, rows, groups=groups, warn=False, **predictor.needs)
        draws = query.spread(query.collect(predictor.draws, query.draws)).T
        own = (x for x in getattr(panel, "curves", ()) if x.label == grids.show(factor, level))
        return next((_shown(curve, rows, draws) for curve in own), draws)

    for first, second in _level_pairs(factor, difference):
        if order:
            logarithmic = getattr(panel, "logarithmic", None) or is_logarithmic(panel.along)
            own = (partial(at_level, level) for level in (first, second))
            a, b = (_differenced(x, frame, numbers[0], order, logarithmic) for x in own)
        else:
            a, b = at_level(first, frame), at_level(second, frame)
        yield f"{grids.show(factor, first)} - {grids.show(factor, second)}", index, a - b


def _band(draws: Array, simultaneous: bool, prob: float) -> Array:
    numbers = describe_all(draws, prob)
    if simultaneous:
        numbers[:, 2:] = simultaneous_limits(draws, ends(prob)).T
    return numbers


@one_thread
def smooth(
    fit: Fitted,
    term: str,
    derivative: int = 0,
    simultaneous: bool = False,
    *,
    difference: Any = None,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    points: int | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Tabulate a term's curve on the link scale, as `plot_terms` draws it, or its derivative.

    Parameters
    ----------
    term : str
        Such as "s(x)", "s(x):g" or "gp(x)", or a column that only one curve has.
    derivative : {0, 1, 2}
        In the term's first column, per unit of the data's own column or per day of a date.
    simultaneous : bool
        If True, the band holds a whole curve with probability `prob`, and not each point by itself.
    difference : pair of levels or "all", optional
        For a curve by a factor: the first level's less the second's, or every such pair. The
        factor's main effect is included, and other columns are at typical values.
    parameter : str, optional
        Needed if the term is in several, but for the first.
    at : dict, optional
        The values of some columns, in place of an even grid.
    points : int, optional
        The size of that grid along each column: by default 100, or 30 for a surface.
    prob : float
        The probability of the band.

    Returns
    -------
    DataFrame
        Indexed by the level, if there is a curve for each, and by the term's columns. Columns are
        ``estimate``, ``sd``, ``lower`` and ``upper``. A curve ends with its own data, and
        values of `at` beyond those get NaN.
    """
    ends(prob)
    check_flag("simultaneous", simultaneous)
    check_count("derivative", derivative, 0)
    if derivative > max(_STENCILS):
        raise OptionError(f"derivative must be 0, 1 or 2, not {derivative}.")
    check_count("points", POINTS if points is None else points, 2)
    effects, panel = find_curve(fit, term, parameter)
    is_paths = isinstance(panel, PathsPanel)
    if derivative > (0 if is_paths else min(curve.derivatives for curve in panel.curves)):
        raise OptionError(
            f"{panel.title} has no {('first', 'second')[derivative - 1]} derivative to tabulate. "
            "For its change over a step, use contrast()."
        )
    where = _Points(effects, panel.along.columns if is_paths else panel.along, at, points)
    if difference is not None:
        drawn = _gaps(effects, panel, where, derivative, difference)
    elif not is_paths:
        drawn = _curves(effects, panel, term, where, derivative)
    elif at is None and points is None:
        drawn = _paths(effects, panel)
    else:
        raise OptionError(f"{panel.title} comes at its own points. For others, use predict().")
    with silenced():  # of points beyond the data, which are left out
        found = [(label, index, _band(x, simultaneous, prob)) for label, index, x in drawn]
    numbers, (label, index, _) = np.vstack([x for *_, x in found]), found[0]
    if label:
        each = (
            [(label, *key) for key in own.to_frame().itertuples(False)] for label, own, _ in found
        )
        legend = panel.legend or next(x.name for x in where.infos if x.levels is not None)
        index = ordered_index(list(itertools.chain(*each)), legend, *index.names)
    table = pd.DataFrame(numbers, index, STATISTICS)
    return table if at else table.dropna()
