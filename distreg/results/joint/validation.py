"""Cross-validation of several responses. What is left out is a whole row, with all of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.errors import DistregError, OptionError, silenced
from distreg.progress import bar
from distreg.results.base import once_per_fit
from distreg.results.comparison import folds, loo
from distreg.results.comparison.scores import CrossValidation, JointValidation
from distreg.results.dependence.given import timeline_of
from distreg.results.joint.rows import log_density, row_logs
from distreg.results.queries import make_query


def _require_single_rows(fit: Any, method: str) -> None:
    for name, own in fit.model.settled.items():
        if own.design.response.weights:
            raise OptionError(
                f"{method} leaves out whole rows, but {name!r} has weights that make its rows "
                "count more than once. Score held-out rows with log_density."
            )


def _of_response(
    fit: Any, name: str, kind: str, table: pd.DataFrame, **more: Any
) -> CrossValidation:
    """Report one response's rows of a table."""
    own, member = table.iloc[fit.model.settled[name].rows], fit[name]
    response = make_query(member, None, response="all", warn=False).response
    return CrossValidation(kind, own, (), member.model, response, **more)


def _joint(
    fit: Any, kind: str, table: pd.DataFrame, problems: tuple[str, ...], **more: Any
) -> JointValidation:
    each = {name: _of_response(fit, name, kind, table) for name in fit.model.responses}
    first = each[fit.model.responses[0]]
    return JointValidation(
        kind, table, problems, first.model, first.response, responses=each, **more
    )


def _left_out(fit: Any, name: str | None) -> pd.DataFrame:
    """Score each row, or one response in it, under the posterior without the whole row."""
    _require_single_rows(fit, "loo")
    frame, score = fit.model.data, loo.Scorer.of(fit)
    scores = np.empty((len(frame), 3))
    for rows, logs, _ in row_logs(fit, frame, in_series=True, warn=False):
        own = logs
        if name is not None:
            alone = row_logs(fit, frame.iloc[rows], in_series=True, only=name, warn=False)
            own = np.hstack([each for _, each, _ in alone])
        scores[rows] = score(own, logs, np.ones(logs.shape[1])).T
    table = pd.DataFrame(scores, frame.index, loo.COLUMNS)
    table.insert(0, "weight", 1.0)
    return table


@once_per_fit
def leave_rows_out(fit: Any) -> CrossValidation:
    """Score all the responses of each row."""
    table = _left_out(fit, None)
    problems, good_k = loo.judged(fit[fit.model.responses[0]], table["pareto_k"])
    return _joint(fit, "loo", table, problems, good_k=good_k)


@once_per_fit
def leave_rows_out_of_one(member: Any) -> CrossValidation:
    """Score one response, with no help from the others of its row."""
    name = member.model.structure.response.name
    result = _of_response(member.joint, name, "loo", _left_out(member.joint, name))
    problems, good_k = loo.judged(member, result.pointwise["pareto_k"])
    return replace(result, problems=problems, good_k=good_k)


def cross_validate(
    fit: Any,
    name: str | None,
    k: int | None,
    by: Any,
    rng: np.random.Generator,
    options: dict[str, Any],
    progress: bool,
) -> CrossValidation:
    """Score each fold under a fit to the others: all its responses, or the one of this `name`."""
    _require_single_rows(fit, "kfold")
    if any(timeline_of(fit[x]) for x in fit.model.responses):
        raise OptionError(
            "kfold cannot hold out the series of several responses at once. Use loo(), or kfold "
            "on a fit of each response by itself."
        )

    def scored(own: Any, rows: pd.DataFrame) -> pd.Series:
        return log_density(own, rows) if name is None else own[name].log_density(rows)

    data = fit.model.data
    clusters = None if by is None else folds.group_codes(data, by)
    k, fold, _ = folds.deal(np.ones(len(data)), clusters, k, rng, divisible=False)
    elpd, problems = np.empty(len(data)), list[str]()
    for number, seed in enumerate(bar("Refitting", k, progress, rng.spawn(k))):
        try:
            with silenced():
                refit = fit.model.with_data(data[fold != number])
                refit = refit.fit(**options, seed=seed, progress=False)
                elpd[fold == number] = scored(refit, data[fold == number])
        except DistregError as error:
            error.add_note(f"This came from kfold's refit without fold {number + 1} of {k}.")
            raise
        problems += refit.draws.problems[:1]
    columns = {"weight": 1.0, "lpd": scored(fit, data).to_numpy(), "elpd": elpd, "fold": fold + 1}
    table = pd.DataFrame(columns, data.index)
    report = tuple(f"{len(problems)} of {k} refits cannot be trusted. {x}" for x in problems[:1])
    if name is None:
        return _joint(fit, "kfold", table, report, k=k, clusters=clusters)
    own = None if clusters is None else clusters[fit.model.settled[name].rows]
    return replace(_of_response(fit, name, "kfold", table, k=k, clusters=own), problems=report)
