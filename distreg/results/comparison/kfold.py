"""Cross-validation by refitting."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Column
from distreg.data.table import Table
from distreg.errors import (
    DataError,
    DataWarning,
    DistregError,
    InferenceWarning,
    OptionError,
    silenced,
    warn,
)
from distreg.families import Hidden
from distreg.model.specification import Specification
from distreg.progress import bar
from distreg.results.base import Fitted
from distreg.results.comparison import folds
from distreg.results.comparison.outcomes import is_density
from distreg.results.comparison.scores import CrossValidation
from distreg.results.conditional import Conditional, Query
from distreg.results.dependence.given import given_query, own_query, timeline_of
from distreg.results.predictive import log_average
from distreg.results.queries import make_query

_ROUNDING = 1e-12  # what may be left of a weight that was taken in parts

# The weight that a fold takes from each row, and the rows that lie in its future.
type Share = tuple[Array, Any]


def _score(c: Conditional) -> Array:
    logs = c.log_likelihood()
    return log_average(np.where(np.isnan(logs), -np.inf, logs))


def _weight_column(model: Specification) -> str:
    """Return the column through which a refit can be given part of a row's weight."""
    design, weights = model.structure, model.structure.response.weights
    others = [*design.response.required(observed=True), *design.columns_read()]
    if not isinstance(weights, Column) or weights.name in others:
        raise DataError(
            "A weight of 2 is two rows, which kfold may put in different folds. For that the "
            "weights must be a column that the formula uses for nothing else: add one and fit "
            "again, or hold rows out whole, with by=range(fit.nobs)."
        )
    return weights.name


def _predictable(
    model: Specification, weights: Array, shares: Iterable[Share], unseen: dict[str, None]
) -> list[tuple[Any, Array, Any]]:
    """List each fold's rows and their held-out weights, less the rows that a refit needs.

    Those are the rows of a level that the fold would take whole. `unseen` collects their factors.
    Last come the rows that are yet to happen, which the refit does not get in any case.
    """
    cells, plans = folds.cells(model), []
    for held, later in shares:
        for name, codes in cells.items():
            left = np.bincount(codes, np.where(later, 0.0, weights - held))[codes]
            if (alone := (left <= _ROUNDING * weights) & (held > 0)).any():
                held[alone], unseen[name] = 0.0, None
        plans.append((np.flatnonzero(held), held[held > 0], later))
    return plans


def _held_out(fit: Fitted, training: pd.DataFrame, rows: pd.DataFrame, in_turn: bool) -> Query:
    """Return the query that ends with the held-out rows.

    In a series they are given the training rows and, if they come `in_turn`, the earlier ones.
    """
    options: dict[str, Any] = {"response": "all", "warn": False}
    if in_turn and (timeline_of(fit) or fit.model.family.coupled):
        return own_query(fit, pd.concat([training, rows]), earlier=True, **options)
    return given_query(fit, rows, training if timeline_of(fit) else None, **options)


def _are_whole_series(fit: Fitted, clusters: Any) -> bool:
    if clusters is None or (timeline := timeline_of(fit)) is None:
        return False
    series = timeline.series(Table.of(fit.model.data, timeline.columns)).codes
    return bool((pd.Series(clusters).groupby(series).nunique() == 1).all())


def _rescaling(whole: Specification, part: Specification, rows: pd.DataFrame, query: Query) -> Any:
    """Put a refit's densities on the fit's scale, which differs for a response such as scale(y)."""
    ours, theirs = whole.structure.response, part.structure.response
    if ours.y == theirs.y:
        return 0.0
    slopes = ours.log_jacobian(rows), theirs.log_jacobian(rows)
    if slopes[0] is None or slopes[1] is None:
        raise DataError(f"The response {ours.name} changes with the rows. Store it as a column.")
    return np.where(is_density(part.family, query.response), slopes[1] - slopes[0], 0.0)


def _refit(
    model: Specification,
    training: pd.DataFrame,
    rows: pd.DataFrame,
    in_turn: bool,
    options: dict[str, Any],
) -> tuple[Array, tuple[str, ...]]:
    """Return the scores of `rows` under a fit to `training`, and that fit's problems."""
    # The user has seen the warnings about the data, and the others are reported once for all folds.
    with silenced():
        fit = model.with_data(training).fit(**options, progress=False)
    query, own = (
        _held_out(fit, training, rows, in_turn),
        make_query(fit, rows, response="all", warn=False),
    )
    scores = query.spread(query.collect(_score))[-len(rows) :]
    scores[own.rows.keep] += _rescaling(model, fit.model, rows[own.rows.keep], own)
    return scores, fit.draws.problems


def _warn_of_other_priors(model: Specification) -> None:
    """Say so if a file of format version 1 has defaults that the refits will not have."""
    if model.defaults is not None:
        return
    with silenced():
        changed = model.priors_unlike(model.with_data(model.data).priors)
    if changed:
        warn(
            "Each refit learns its default priors from its own rows, by this version's rules. The "
            f"saved fit had other defaults, such as that of {changed[1]} in {changed[0]}, so the "
            "scores are those of the model as it would be fitted today.",
            InferenceWarning,
        )


def cross_validate(
    fit: Fitted,
    k: int | None,
    by: Any,
    future: Any,
    rng: np.random.Generator,
    options: dict[str, Any],
    progress: bool,
) -> CrossValidation:
    """Score each fold under a fit to the others. `options` go to `Model.fit`."""
    model, forward = fit.model, future is not False and future is not None
    data, weights = model.data, make_query(fit, None, response="all", warn=False).weights
    if forward and by is not None:
        raise OptionError("kfold holds out groups or the future, so give by= or future=, not both.")
    if isinstance(model.family, Hidden) and forward:
        weights = np.ones(len(data))
    elif isinstance(model.family, Hidden):
        if not model.family.sequence or not (by is None or str(by) == model.family.sequence):
            raise OptionError(
                "The steps of a hidden Markov model are not independent, so kfold holds out whole "
                "sequences only: the family needs sequence=, and by= can be no other column. For "
                "one series, hold out the future, with future=True."
            )
        by, weights = model.family.sequence, np.ones(len(data))
    clusters = None if by is None else folds.group_codes(data, by)
    divisible = clusters is None and model.structure.response.repeats_rows and not forward
    if forward:
        k, fold = folds.periods(folds.times_of(model, future), k)
        shares = [(weights * (fold == number), fold >= number) for number in range(k)]
    else:
        k, fold, dealt = folds.deal(weights, clusters, k, rng, divisible=divisible)
        shares = ((held, np.False_) for held in dealt)  # type: ignore[assignment]
    in_turn = forward or _are_whole_series(fit, clusters)
    query = own_query(fit, None, earlier=in_turn, warn=False)
    column = _weight_column(model) if divisible and weights.max() >= 2 else None
    unseen: dict[str, None] = {}
    plans = _predictable(model, weights, shares, unseen)
    factors = " or ".join(map(repr, unseen))
    if not any(len(rows) for rows, *_ in plans):
        raise DataError(
            f"No fold can be predicted: each takes every row of its levels of {factors}. To "
            "predict new levels, the formula needs them as a group term, such as (1 | g)."
        )

    _warn_of_other_priors(model)
    sums, scored, problems = np.zeros(len(data)), np.zeros(len(data)), list[str]()
    steps = bar("Refitting", k, progress, plans)
    for number, ((rows, held, later), seed) in enumerate(zip(steps, rng.spawn(k), strict=True)):
        if not len(rows):
            continue
        left = np.where(later, 0.0, weights - np.bincount(rows, held, len(data)))
        training = (data if column is None else data.assign(**{column: left}))[
            left > _ROUNDING * weights
        ]
        try:
            scores, found = _refit(
                model, training, data.iloc[rows], in_turn, options | {"seed": seed}
            )
        except DistregError as error:
            error.add_note(
                f"This came from kfold's refit without fold {number + 1} of {k}. A larger "
                "k leaves each refit more rows."
            )
            raise
        sums[rows] += held * scores
        scored[rows] += held
        problems += found[:1]

    if lost := np.count_nonzero((scored == 0) & (fold >= 0)):
        warn(
            f"{lost:,} of {len(data):,} rows are not scored, and are left out of the total: no "
            f"other fold has their level of {factors}. Merge rare levels, or use a larger k.",
            DataWarning,
        )
    elpd = sums / np.where(scored > 0, scored, np.nan)
    columns = {
        "weight": weights,
        "lpd": query.spread(query.collect(_score)),
        "elpd": elpd,
        "fold": fold + 1,
    }
    report = [f"{len(problems)} of {k} refits cannot be trusted. {p}" for p in problems]
    table = pd.DataFrame(columns, data.index)[query.rows.keep]
    clusters = None if clusters is None else clusters[query.rows.keep]
    return CrossValidation("kfold", table, tuple(report[:1]), model, query.response, k, clusters)
