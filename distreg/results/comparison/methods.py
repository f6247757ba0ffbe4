"""The methods of `Fit` that refit it, cross-validate it or set it beside another."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.design import RESIDUAL
from distreg.errors import InferenceWarning, OptionError, warn
from distreg.results.base import Fitted
from distreg.results.comparison.kfold import cross_validate
from distreg.results.comparison.loo import leave_one_out
from distreg.results.comparison.scores import CrossValidation
from distreg.results.imputed.scores import mean_scores
from distreg.results.imputed.tables import count_of, frames_of
from distreg.results.intervals import Seed, check_count, check_flag, generator
from distreg.results.predicting import predict
from distreg.results.summaries import ordered_index, summary


def reported(result: CrossValidation) -> CrossValidation:
    """Warn of a result's problems, and return it."""
    if result.problems:
        warn(" ".join(result.problems), InferenceWarning)
    return result


def reported_copy(result: CrossValidation) -> CrossValidation:
    """Do as `reported`, for a result that the fit keeps and the user must not change."""
    return reported(replace(result, pointwise=result.pointwise.copy()))


def _beside(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Join two tables of the same rows, each with a mean and an sd as its first columns."""
    (mean, sd), (other_mean, other_sd) = ((x.iloc[:, 0], x.iloc[:, 1]) for x in (ours, theirs))
    columns = {"mean": mean, "other_mean": other_mean, "sd": sd, "other_sd": other_sd}
    gaps = {"difference": (mean - other_mean) / other_sd, "sd_ratio": sd / other_sd}
    return pd.DataFrame(columns | gaps)


def loo(fit: Fitted) -> CrossValidation:
    """Estimate how well the model predicts each row from all the others, without refitting.

    This is ArviZ's Pareto-smoothed importance sampling. A weight of 2 counts as two rows, which
    are left out one at a time. With correlated residuals, each row is predicted given all the
    others of its series (Bürkner, Gabry and Vehtari 2021).

    Returns
    -------
    CrossValidation
        With ``elpd``, its ``se``, and each row's ``pareto_k``.

    Warns
    -----
    InferenceWarning
        If the estimate is unreliable. Use `kfold` then.
    """
    return reported_copy(leave_one_out(fit))


def kfold(
    fit: Fitted,
    k: int | None = None,
    *,
    by: Any = None,
    future: Any = False,
    method: str | None = None,
    draws: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    seed: Seed = None,
    progress: bool = True,
) -> CrossValidation:
    """Cross-validate by refitting: score each of `k` folds under a fit to the others.

    Parameters
    ----------
    k : int, optional
        The number of folds: 10, or one for each row or group if there are fewer.
    by : str, Series or array, optional
        Groups to hold out whole: a column of the formula, a Series that is matched by its
        index, or a value for each row used. Their rows are predicted as those of new groups.
        With correlated residuals, a row is scored given the rest of its series in the refit or, if
        the whole series is held out, given its earlier rows.
    future : bool, str, Series or array, optional
        Hold out the future instead. The later half of the rows is cut into `k` periods, and each
        is scored under a fit to all that came before it. True goes by the time of the model's
        series; for any model, give the times as for `by`.
    method, draws, chains : optional
        For the refits, as in `distreg.fit`. By default those of this fit.
    cores : int, optional
        As in `distreg.fit`.
    seed : int or Generator, optional
        Decides the folds and the draws. Without one they are the same at every call, so that
        the results of several models can go to `distreg.compare`.
    progress : bool, default True
        Whether to show a progress bar.

    Returns
    -------
    CrossValidation

    Warns
    -----
    DataWarning
        If some rows cannot be scored, because no other fold has their level of a factor or
        their category of the response.
    InferenceWarning
        If a refit cannot be trusted.
    """
    rng, options = fold_generator(k, seed, progress), settings(fit, method, draws, chains, cores)
    if count_of(fit) == 1:
        return reported(cross_validate(fit, k, by, future, rng, options, progress))

    def in_the_same_folds(own: Fitted) -> CrossValidation:
        return cross_validate(own, k, by, future, copy.deepcopy(rng), options, progress=False)

    return reported(mean_scores(fit, in_the_same_folds, progress))


def fold_generator(k: int | None, seed: Seed, progress: bool) -> np.random.Generator:
    """Check the options of a `kfold`, and return what decides its folds and draws."""
    if k is not None:
        check_count("k", k, 2)
    check_flag("progress", progress)
    return generator(0 if seed is None else seed)


def refit[F: Fitted](
    fit: F,
    method: str | None = None,
    *,
    draws: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    seed: Seed = None,
    progress: bool = True,
) -> F:
    """Fit the same model to the same rows again, and return the new fit.

    The arguments are those of `distreg.fit`. `method`, `draws` and `chains` are by default
    those of this fit.
    """
    return fit.model.fit(
        **settings(fit, method, draws, chains, cores), seed=seed, progress=progress
    )


def settings(
    fit: Fitted, method: str | None, draws: int | None, chains: int | None, cores: int | None
) -> dict[str, Any]:
    """Return the options of a refit, which are those of the fit unless given."""
    own = {"method": fit.method, "chains": fit.draws.shape[0], "draws": fit.draws.shape[1]}
    if runs := fit.draws.tables:
        own |= {"chains": fit.draws.shape[0] // len(runs), "draws": runs[0].draws}
    given = {"method": method, "chains": chains, "draws": draws, "cores": cores}
    return own | {name: value for name, value in given.items() if value is not None}


def side_by_side(fit: Fitted, other: Fitted, new: Any = None) -> pd.DataFrame:
    """Set this posterior beside another, such as a Laplace fit beside its refit by MCMC.

    Parameters
    ----------
    other : Fit
        The reference, with the same response, family and links.
    new : DataFrame, optional
        The rows at which to compare the predictors. By default the training rows.

    Returns
    -------
    DataFrame
        Indexed by ``(parameter, term)``: the rows of both summaries and, for each parameter
        that varies, its linear predictor at the row where the two differ most. Columns are
        ``mean``, ``other_mean``, ``sd``, ``other_sd``, the ``difference`` of the means in units
        of ``other_sd``, and ``sd_ratio``.
    """
    if not isinstance(other, Fitted):
        raise OptionError(
            f"other must be a Fit, not {other!r:.40}. Write "
            "fit.side_by_side(fit.refit(method='mcmc'))."
        )
    ours, theirs = (
        f"{x.model.structure.response.name} by {x.model.family!r}" for x in (fit, other)
    )
    if ours != theirs:
        raise OptionError(
            f"One fit models {ours} and the other {theirs}, so their parameters do not mean "
            "the same. distreg.compare ranks different models."
        )
    frame, (first, second) = next(frames_of(fit, new)), (summary(fit), summary(other))
    shown = first.index.union(second.index, sort=False)
    table = _beside(first.reindex(shown), second.reindex(shown))
    rows: dict[tuple[str, str], pd.Series] = {}
    for name in fit.model.wiring.links:
        rows |= {key: row for key, row in table.iterrows() if key[0] == name}
        known = name in other.model.wiring.links
        if not (known and any(x.model.structure.columns_read([name]) for x in (fit, other))):
            continue
        both = _beside(*(predict(x, frame, name, scale="link") for x in (fit, other)))
        if (gaps := both["difference"].abs()).notna().any():
            worst = gaps.argmax()
            rows[name, f"predictor at row {frame.index[worst]}"] = both.iloc[worst]
    rows |= {key: row for key, row in table.iterrows() if key[0] == RESIDUAL}
    index = ordered_index(list(rows), "parameter", "term")
    return pd.DataFrame([row.to_numpy() for row in rows.values()], index, table.columns)
