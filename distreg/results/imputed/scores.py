"""Cross-validate a fit to imputed tables: each table by itself, and then each row's mean score.

That estimates the score that the complete data would have had. A row whose response was imputed is
not scored, since that would only measure how like the imputation's model the fit is.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distreg.data.imputed import in_table
from distreg.draws.pooling import named_problems
from distreg.errors import DataError, OptionError, silenced
from distreg.progress import bar, bar_if_slow
from distreg.results.base import Fitted
from distreg.results.comparison.scores import CrossValidation
from distreg.results.imputed.tables import count_of, imputed_responses, table

# A row's Pareto k is this quantile over the tables: the largest, of up to five. With more, each has
# fewer draws, and the largest of their noisy estimates would raise false alarms.
PARETO_QUANTILE = 0.8


def mean_scores(
    fit: Fitted, score: Callable[[Fitted], CrossValidation], progress: bool | None = None
) -> CrossValidation:
    """Average what `score` gives for each table. `progress` is None for work that may be quick."""
    if (unobserved := imputed_responses(fit)).all():
        raise DataError("The response differs between the tables in every row, so none is scored.")
    count, label = count_of(fit), "Scoring each table"
    sums, shapes, problems = 0.0, [], []
    with bar_if_slow(label, count) if progress is None else bar(label, count, progress) as steps:
        first = score(table(fit, 1))  # with its warnings, which the others would repeat
        for number in range(1, count + 1):
            with silenced(), in_table(number):
                result = first if number == 1 else score(table(fit, number))
            rows = result.pointwise
            if not np.array_equal(rows.get("fold"), first.pointwise.get("fold")):
                raise OptionError(
                    "The groups to hold out differ between the tables. Pass by= a value for each "
                    "row, such as that column of fit.model.data."
                )
            weights = rows[["weight"]].to_numpy()
            sums += np.hstack([weights, weights * rows[["lpd", "elpd"]].to_numpy()])
            shapes += [] if result.pareto_k is None else [result.pareto_k.to_numpy()]
            problems.append(result.problems)
            steps.update()
    weight, lpd, elpd = np.transpose(sums)
    scores = {"lpd": lpd / weight, "elpd": elpd / weight}
    if shapes:
        scores["pareto_k"] = np.quantile(shapes, PARETO_QUANTILE, axis=0, method="higher")
    # A step of a series that has no response in any table has no row here.
    response = fit.model.structure.transform(fit.model.data, response="all", warn=False)
    scores = {name: np.where(unobserved[response.keep], np.nan, x) for name, x in scores.items()}
    pointwise = first.pointwise.assign(weight=weight / count, **scores)
    return replace(first, pointwise=pointwise, problems=named_problems(problems), model=fit.model)
