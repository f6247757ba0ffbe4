"""Estimated marginal means."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from distreg.design.design import Groups
from distreg.errors import OptionError
from distreg.results.base import Fitted
from distreg.results.effects.question import Question, crossed, labels_at

# Each is a pass over the rows.
MAX_MEANS = 10_000


def means(
    fit: Fitted,
    column: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    what: str | float | None = None,
    scale: str = "response",
    weights: str = "equal",
    at: Mapping[str, Any] | None = None,
    new: Any = None,
    bins: int = 4,
    groups: Groups | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Estimate marginal means: the average prediction at each level of a column.

    Predictions are made first, on the scale that is asked for, and then averaged.

    Parameters
    ----------
    column : str or list of str, optional
        With several, each combination of their levels. With none, the overall mean. A number is
        shown at its values if it has up to `bins`, and else at its three quartiles.
    by : str or list of str, optional
        Give a table for each level of these. Under ``weights="observed"`` each level keeps its own
        rows, and a number is cut into `bins` ranges.
    what, scale
        As for `predict`, but for "observation". With ``trials()`` the mean is per trial.
    weights : {"equal", "observed"}
        "equal" averages over a balanced grid, as emmeans does: each combination of the other
        factors counts once, and numbers are at their means. "observed" averages over the rows.
    at : dict, optional
        Values for any columns, such as ``{"age": 40, "dose": [1, 2]}``. Those of `column` and
        `by` are shown, and the others are averaged over.
    new : DataFrame, optional
        The rows to average over, or to take the numbers' means from. By default the training rows.
    bins : int
    groups : bool, "average" or list of str, optional
        As for `predict`. By default "average", for the population of groups, unless the question
        names the groups.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by `column`, then `by`, then any categories of the response, with columns
        ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    options: dict[str, Any] = {
        "weights": weights,
        "at": at,
        "new": new,
        "groups": groups,
        "prob": prob,
    }
    question = Question(fit, column, what=what, scale=scale, by=by, bins=bins, **options)
    values = [
        question.at[x.name] if x.name in question.at else question.reference.shown(x, bins)
        for x in question.infos
    ]
    if (count := math.prod(map(len, values))) > MAX_MEANS:
        raise OptionError(
            f"That is {count:,} means, and the most is {MAX_MEANS:,}. Choose with at=."
        )
    with question.working("Averaging", count, count) as progress:
        draws = question.pooled(lambda x: x.averages_at(values, progress, relative=False))
    names = crossed(list(map(labels_at, question.infos, values))) if values else None
    return question.report(draws, names, angle=question.quantity.angle)
