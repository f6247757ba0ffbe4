"""Bayesian R², after Gelman, Goodrich, Gabry and Vehtari (2019).

Under each draw, with f the rows' fitted means, R² = var(f) / (var(f) + var(y - f)). The residuals
are the real ones, so a family that understates the noise cannot inflate it.
"""

from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.design.design import Groups
from distreg.errors import DataError, unrepeated
from distreg.kernels.threads import one_thread
from distreg.results import predictive
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional
from distreg.results.effects.reference import row_counts
from distreg.results.imputed.tables import frames_of
from distreg.results.intervals import STATISTICS, ends
from distreg.results.quantities import Quantity, quantity, way_back
from distreg.results.queries import make_query
from distreg.results.summaries import describe_all

# A censored value is drawn no further out than this probability, where its quantile is finite.
_LAST = 1 - 1e-12


class _Variance:
    """The weighted variance over rows, under each draw, of chunks (draws, coordinates, rows)."""

    def __init__(self) -> None:
        self._origin: Array | None = None
        self._weight = 0.0
        self._sums: Any = 0.0

    def add(self, x: Array, weights: Array) -> None:
        # From the first row, so that a large mean does not cancel the digits.
        self._origin = x[..., :1] if self._origin is None else self._origin
        x = x - self._origin
        self._weight += weights.sum()
        self._sums = self._sums + np.stack([x @ weights, x**2 @ weights])

    def total(self) -> Array:
        """Return the sum of the coordinates' variances."""
        mean, square = self._sums / self._weight
        return np.maximum(square - mean**2, 0.0).sum(axis=1)


def _completed(c: Conditional, rng: np.random.Generator) -> Array:
    """Return y as (draws, rows), with each censored value drawn from its range."""
    y, (least, most) = c.response.y[None], c.response.extent()
    if c.response.censoring is None or not len(open_rows := np.flatnonzero(least < most)):
        return y
    own, y = c.take(open_rows), np.repeat(y, c.shape[0], axis=0)
    start = np.exp(own.logcdf(predictive.just_below(own, least[open_rows])))
    levels = start + (np.exp(own.logcdf(most[open_rows])) - start) * rng.random(own.shape)
    y[:, open_rows] = own.quantile(levels.clip(max=_LAST)).clip(least[open_rows], most[open_rows])
    return y


def _coordinates(c: Conditional, x: Array) -> Array:
    """Put means or responses in the form whose distances count: (draws, coordinates, rows)."""
    if c.family.response_kind == "ordered":  # so that a near miss costs less than a far one
        return x.cumsum(axis=1)
    if c.family.angles:
        return np.stack([x.real, x.imag], axis=1)
    if x.ndim == 3:
        return x
    return x[:, None] / (1 if c.response.trials is None else np.maximum(c.response.trials, 1))


def _fitted(c: Conditional, mean: Quantity) -> Array:
    return _coordinates(c, c.expect(Conditional.resultant) if mean.angle else mean.draws(c))


def _observed(c: Conditional, mean: Quantity, rng: np.random.Generator) -> tuple[Array, Any]:
    """Return the response's coordinates, and the variance among the trials within each row."""
    if (y := c.response.y).ndim > 1:
        shares = (y.T / np.maximum(y.sum(axis=1), 1 if c.family.discrete else 0))[None]
    else:
        y = mean.back(_completed(c, rng))
        if mean.categories is not None:
            y = 1.0 * (y[:, None] == np.arange(len(mean.categories))[:, None])
        shares = _coordinates(c, np.exp(1j * y) if mean.angle else y)
    has_trials = c.family.needs_trials or (c.response.y.ndim > 1 and c.family.discrete)
    return shares, (shares * (1 - shares)).sum(axis=1) if has_trials else np.zeros((1, c.shape[1]))


@one_thread
def _r2_draws(fit: Fitted, new: Any, mean: Quantity, kinds: list[Groups]) -> list[Array]:
    """Return R² with the groups treated in each of these ways, of which the first is True."""
    design = fit.model.structure
    costly = design.uncertain or design.nonlinear.trees or mean.needs.get("thin")
    options: dict[str, Any] = {"response": "all", "thin": bool(costly or "average" in kinds)}
    own = make_query(fit, new, **options)
    frame = next(frames_of(fit, new)).rename(columns=str)
    weights = row_counts(fit, frame)[own.rows.keep]
    if weights.sum() < 2:
        raise DataError("R² needs two or more complete rows.")
    # Without its group, a row may be complete that was not before.
    incomplete = np.broadcast_to(~own.rows.keep[:, None], frame.shape)
    same = new if new is None or own.rows.keep.all() else frame.mask(incomplete)
    others = [make_query(fit, same, groups=kind, **options).silent_chunks() for kind in kinds[1:]]
    variances, rng = [(_Variance(), _Variance()) for _ in kinds], np.random.default_rng(0)
    within: Any = 0.0
    for (rows, c), *rest in zip(own.chunks(), *others, strict=True):
        y, among_trials = _observed(c, mean, rng)
        within = within + among_trials @ weights[rows] / weights.sum()
        for each, (explained, left) in zip([c, *(x for _, x in rest)], variances, strict=True):
            explained.add(fitted := _fitted(each, mean), weights[rows])
            left.add(y - fitted, weights[rows])
    return [x.total() / (x.total() + left.total() + within) for x, left in variances]


def r2(
    fit: Fitted, new: Any = None, *, scale: str = "response", prob: float = 0.95
) -> pd.DataFrame:
    """Estimate the share of the response's variance that its fitted mean explains.

    Parameters
    ----------
    new : DataFrame, optional
        Rows with their response. By default the training rows; others give a held-out R².
    scale : {"response", "original"}
    prob : float
        As for `predict`.

    Returns
    -------
    DataFrame
        The row ``conditional`` is with each row's own group effects, and ``marginal`` with the
        mean of the population of groups. Without group terms they are equal. Columns are
        ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    ends(prob)
    way_back(fit.model.wiring, scale)
    mean, terms = quantity(fit.model.wiring, None, scale), fit.model.structure.group_terms()
    # Neither heavy-tailed effects nor the earlier steps of a hidden chain can be averaged over.
    averaged = all(term.normal for term in terms) and not fit.model.family.coupled
    kinds: list[Groups] = [True, "average" if averaged else False]
    with unrepeated():
        draws = _r2_draws(fit, new, mean, kinds if terms else kinds[:1])
    numbers = describe_all(np.column_stack([draws[0], draws[-1]]), prob)
    return pd.DataFrame(numbers, pd.Index(["conditional", "marginal"], name="r2"), STATISTICS)
