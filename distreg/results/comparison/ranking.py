"""Rank models by how well they predict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from distreg.errors import DataError, DataWarning, InferenceWarning, OptionError, silenced, warn
from distreg.results.base import Fitted
from distreg.results.comparison.outcomes import Outcome, align, jacobians
from distreg.results.comparison.scores import CrossValidation, total


def _result(name: Any, given: Any) -> CrossValidation:
    if not isinstance(given, Fitted | CrossValidation):
        raise OptionError(
            f"compare takes fits, or results of loo or kfold; {name!r} is a {type(given).__name__}."
        )
    if isinstance(given, CrossValidation):
        return given
    with silenced():  # Its problems are reported with those of the others.
        return given.loo()  # type: ignore[attr-defined]


def _shifts(results: Mapping[Any, CrossValidation], outcomes: Mapping[Any, Outcome]) -> Any:
    """Return the `jacobians`. Several responses must be written alike, and then need none."""
    responses = {name: sorted(result.each) for name, result in results.items()}
    if len(most := max(responses.values(), key=len)) == 1:
        return np.array([*jacobians(outcomes).values()])
    if any(own != most for own in responses.values()):
        listed = "; ".join(f"{name!r} has {', '.join(own)}" for name, own in responses.items())
        raise DataError(
            f"The models do not have the same responses, written in the same way: {listed}. To "
            "compare them on one response, pass that one's fit, as in fit['a']."
        )
    for response in most:
        jacobians(align({name: result.each[response] for name, result in results.items()}))
    return np.zeros((len(results), 1))


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """Rank models of the same rows by cross-validation.

    Responses such as ``log(y)`` and ``y`` are compared on the scale of ``y``.

    Parameters
    ----------
    fits : dict
        From names to fits, which are scored by `Fit.loo`, or to results of `Fit.kfold` that used
        the same folds.

    Returns
    -------
    DataFrame
        Indexed by name, best first. ``elpd``, ``se`` and ``p`` are as in `CrossValidation`;
        ``elpd_diff`` is the difference from the best and ``dse`` its standard error; ``warning``
        marks an unreliable score. Where responses differ, ``jacobian`` is the part of ``elpd``
        that the change of scale added.

    Raises
    ------
    DataError
        If the models differ in their rows, weights, responses or censoring, or if one gives a
        density where another gives a probability.

    Warns
    -----
    InferenceWarning
        If a score is unreliable.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise OptionError("compare takes a dict of named fits: compare({'a': fit_a, 'b': fit_b}).")
    results = {name: _result(name, given) for name, given in fits.items()}
    outcomes = align(results)
    shifts, first = _shifts(results, outcomes), next(iter(outcomes.values()))
    held, seen = (
        np.array([outcome.pointwise[column] for outcome in outcomes.values()])
        for column in ("elpd", "lpd")
    )
    shared = ~np.isnan(held).any(axis=0)
    if not shared.any():
        raise DataError("No row was scored by all the models.")
    # A study of the future only fits its early rows, which have the fold 0.
    if not shared[first.pointwise.get("fold", np.ones(len(shared))) > 0].all():
        warn(
            f"The comparison uses the {shared.sum():,} of {len(shared):,} rows that every model "
            "could score.",
            DataWarning,
        )

    def totals(scores: Any) -> Any:
        weights = first.pointwise["weight"].to_numpy() * shared
        return np.transpose([total(row, weights, first.clusters) for row in scores])

    elpd, se = totals(scores := held + shifts)
    with np.errstate(invalid="ignore"):
        difference, dse = elpd - elpd.max(), totals(scores - scores[elpd.argmax()])[1]
    columns = {"elpd": elpd, "se": se, "p": totals(seen - held)[0]}
    columns |= {"elpd_diff": difference, "dse": dse}
    columns |= {"warning": [result.warning for result in results.values()]}
    columns |= {"jacobian": totals(shifts)[0]} if shifts.any() else {}
    if problems := [f"{name!r}: {x}" for name, r in results.items() for x in r.problems]:
        warn("\n".join(problems), InferenceWarning)
    table = pd.DataFrame(columns, pd.Index(list(results), name="model", tupleize_cols=False))
    return table.sort_values("elpd", ascending=False, kind="stable")
