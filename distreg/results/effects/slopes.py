"""Average slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from distreg.arrays import Array
from distreg.design.design import Groups
from distreg.errors import OptionError
from distreg.results import grids
from distreg.results.base import Fitted
from distreg.results.effects.averaging import Averager, Scenario
from distreg.results.effects.differences import difference_points
from distreg.results.effects.question import Question
from distreg.terms import Block, Rows


def _in_groups_of(rows: Rows, original: Rows) -> Rows:
    """Keep rows in their groups, though a number that also names a group has moved."""

    def regroup(block: Any, old: Any) -> Block | None:
        grouped = block is not None and block.codes is not None
        return block.in_groups_of(old) if grouped else block

    blocks = {k: tuple(map(regroup, x, original.blocks[k])) for k, x in rows.blocks.items()}
    return replace(rows, blocks=blocks)


def _average_slope(averager: Averager, progress: Any) -> Array:
    averager.shift()
    (info,), design, asked = averager.infos, averager.fit.model.structure, averager.quantity
    x = averager.numbers(info)
    query, weights = scenario = averager.scenario(x)
    if not query.rows.n:
        return averager.average(scenario, progress)
    _, sample = next(query.silent_chunks())
    parameters = [name for name in query.rows.blocks if asked.depends_on(sample, name).any()]
    parameters += design.nonlinear.trees.keys() & design.nonlinear.reached(
        asked.needs.get("parameters", design.nonlinear.trees)
    )
    counted = query.rows.keep & (weights > 0)
    start, end = difference_points(
        design, info, averager.frame, x, counted, parameters, averager.groups
    )
    near = (averager.scenario(at, warn=False).query for at in (start, end))
    here, there = (
        Scenario(replace(q, rows=_in_groups_of(q.rows, query.rows)), weights) for q in near
    )
    return averager.average(there, progress, here, 1 / (end - start))


def slope(
    fit: Fitted,
    column: str,
    *,
    what: str | float | None = None,
    weights: str = "observed",
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    by: str | Sequence[str] | None = None,
    bins: int = 4,
    scale: str = "response",
    groups: Groups | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Average the derivative of a prediction in a column: per unit, or per day of a date.

    The jump of a step, such as ``I(age >= 65)``, is no part of it. Arguments and result are
    as for `contrast`. `at` may also hold the column itself, for the slope at that value.
    """
    info = grids.column_info(fit.model.structure, column)
    if info.levels is not None or grids.as_factor(fit.model.structure, info):
        raise OptionError(f"{column!r} is a factor, which has no slope. Use contrast().")
    options: dict[str, Any] = {"weights": weights, "at": at, "new": new, "groups": groups}
    question = Question(
        fit, column, what=what, scale=scale, by=by, bins=bins, prob=prob, moved=True, **options
    )
    if question.quantity.kind == "quantile" and fit.model.family.discrete:
        raise OptionError("A quantile of counts or categories moves in steps. Use contrast().")
    with question.working("Differentiating", 1, 1) as progress:
        slopes = question.pooled(lambda x: _average_slope(x, progress))[:, None]
    return question.report(slopes, pd.Index([column], name="slope"), null=0.0)
