"""A test of proportional hazards: the score test of Grambsch and Therneau (1994).

Let a term's coefficient be b + c g(t), where g is one minus the Kaplan-Meier curve. Follow-up is
cut into short periods. With O and E each row's observed and fitted events in a period, and x its
columns less their mean among those at risk (weighted by E), the score and information of c are

    U = sum g x (O - E),        I = sum g² x x' E,

where E is scaled to each period's events, as in Cox's partial likelihood. What the fit has already
estimated is projected out of both. U' I^-1 U is then chi-squared if c = 0.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from distreg.arrays import Array
from distreg.draws.predictions import Predictions
from distreg.errors import DataError, OptionError
from distreg.formula.specs import columns_of
from distreg.kernels.threads import one_thread
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional, Query
from distreg.results.queries import make_query
from distreg.results.survival.curves import require_times, untruncated
from distreg.results.survival.kaplan_meier import is_right_censored, observed_curve

# Each period costs a pass over the rows. With this many the statistic is within about one percent
# of that with one for each event.
_PERIODS = 100
# Directions with less than this share of the largest information are redundant columns.
_REDUNDANT = 1e-9
ALL_TERMS = "(all terms)"


def _columns(query: Query) -> tuple[dict[str, Array], set[str]]:
    """Return the columns of each term of the first parameter, and the terms that may vary already.

    A smooth counts as one column, its fitted effect. Terms with levels are held as fitted.
    """
    design, first = query.model.structure, query.model.family.parameters[0]
    own, blocks = design.predictors[first], query.rows.blocks[first]
    values = query.rows.block(first, 0).values
    found = {name: values[:, places] for name, places in own.linear.parts.items()}
    reads = dict(own.linear.part_columns)
    for term, block in zip(own.terms[1:], blocks[1:], strict=True):
        if not term.sparse:
            alone = tuple(x if x is block else None for x in blocks)
            rows = replace(query.rows, blocks={first: alone}, offsets={first: None})
            effect = Predictions(
                design, query.model.variables, query.values, rows, 0, centred=False
            )
            found[term.name], reads[term.name] = effect.at(slice(None))[first].T, term.columns
    shaping = {*columns_of(x for name, x in design.predictors.items() if name != first)}
    return found, {name for name in found if shaping.issuperset(reads[name])}


def _require_proportional(c: Conditional, times: Array) -> None:
    """Refuse a family in which the first parameter does more than multiply the hazard."""
    one, first = c.take([0]), c.family.parameters[0]
    moved = replace(one, eta=one.eta | {first: one.eta[first] + 0.1})
    ratios = [moved.logsf(t) / one.logsf(t) for t in times[-1] * np.array([0.1, 0.4, 1.0])]
    if not np.allclose(ratios, ratios[0], rtol=1e-6):
        raise OptionError(
            f"The {c.family.name} family does not assume proportional hazards, so there is nothing "
            "to test. Check it with plot_survival(by=), or fit family='cox'."
        )


def _moments(query: Query, x: Array) -> tuple[Array, Array]:
    """Return the score and the information, of b for each column of `x` and then of c."""
    response, weights = query.response, query.weights
    y, most = response.extent()
    ended = np.isfinite(most) & (weights > 0)
    entry = np.minimum(response.bounds()[0], np.where(ended, np.nextafter(y, -np.inf), y))
    if len(np.unique(y[ended])) < 2:
        raise DataError("A test of proportional hazards needs events at two times or more.")
    ranks = np.arange(1, _PERIODS + 1) / _PERIODS
    edges = np.unique(np.quantile(y[ended], ranks, weights=weights[ended], method="inverted_cdf"))
    chunks = list(untruncated(query).silent_chunks())
    _require_proportional(chunks[0][1], edges)
    order = np.argsort(y)
    so_far = np.append(0.0, (weights * ended)[order].cumsum())
    clock = 1 - observed_curve(response).at(np.nextafter(y, -np.inf))

    def events_by(t: Any) -> Array:
        return so_far[y[order].searchsorted(t, side="right")]

    score, information = np.zeros(2 * x.shape[1]), np.zeros((2 * x.shape[1],) * 2)
    periods, entered, left = edges.searchsorted(y), events_by(entry), events_by(y)
    before, limits = np.zeros(len(y)), events_by(np.append(-1.0, edges))
    for period, edge in enumerate(edges):
        after, ends = -np.concatenate([c.logsf(edge)[0] for _, c in chunks]), limits[period:][:2]
        # A row's fitted hazard counts once for each of the period's events that it was at risk of.
        expected = weights * (after - before) * (left.clip(*ends) - entered.clip(*ends))
        observed, before = weights * (ended & (periods == period)), after
        if expected.any():
            expected *= observed.sum() / expected.sum()
            centred = x - np.average(x, axis=0, weights=expected)
            g = np.array([1.0, np.average(clock, weights=observed)])
            score += np.kron(g, observed @ centred)
            information += np.kron(np.outer(g, g), (centred.T * expected) @ centred)
    return score, information


def _test(score: Array, information: Array, tested: Any, fitted: Any) -> tuple[float, int, float]:
    """Return chi-squared, its degrees of freedom and the p-value, for some places of the score."""
    inverse = np.linalg.pinv(information[np.ix_(fitted, fitted)], _REDUNDANT, hermitian=True)
    cross = information[np.ix_(tested, fitted)]
    u = score[tested] - cross @ inverse @ score[fitted]
    sizes, axes = np.linalg.eigh(information[np.ix_(tested, tested)] - cross @ inverse @ cross.T)
    kept = sizes > _REDUNDANT * np.diag(information).max()
    statistic, df = float(((u @ axes[:, kept]) ** 2 / sizes[kept]).sum()), int(kept.sum())
    return statistic, df, chdtrc(df, statistic) if df else np.nan


@one_thread
@np.errstate(all="ignore")
def proportional_hazards(fit: Fitted, new: Any = None) -> pd.DataFrame:
    """Test whether each term's hazard ratio drifts with time, as R's ``cox.zph`` does.

    It is for families that assume it does not, such as cox and weibull, and for events that are
    exact or right-censored. Strata, groups and terms that already vary with time are not tested.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.

    Returns
    -------
    DataFrame
        A row for each term, and one for all together, with columns ``chi2``, ``df`` and
        ``p_value``. A small p-value says that the term's effect changes.
    """
    require_times(fit.model.family, "proportional_hazards()")
    if fit.model.wiring.uncertain:
        raise OptionError("The test needs the true predictors, and so is not for me() or mi().")
    if not fit.model.wiring.plain:
        raise OptionError("The test is of linear terms, and so is not for a formula with nl().")
    query = make_query(fit, new, response="all", warn=False)
    if not is_right_censored(query.response) or np.isfinite(query.response.bounds()[1]).any():
        raise OptionError(
            "The test needs to know who was at risk at each event, so it takes no left or interval "
            "censoring and no trunc(ub=). Let the effect vary with time, as in 'baseline ~ x', "
            "and compare the two fits."
        )
    means = {name: draws.mean(axis=0)[None] for name, draws in query.values.items()}
    query = replace(query, values=means, all_draws=False)
    columns, varying = _columns(query)
    if not (names := [name for name in columns if name not in varying]):
        raise OptionError("The model has no term whose hazard ratio is held constant.")
    x = np.hstack(list(columns.values()))
    score, information = _moments(query, x / np.where(x.std(axis=0), x.std(axis=0), 1.0))
    owners = np.repeat(list(columns), [own.shape[1] for own in columns.values()])

    def drifts(terms: Any) -> Any:
        return len(owners) + np.flatnonzero(np.isin(owners, list(terms)))

    fitted = [*range(len(owners)), *drifts(varying)]
    rows = [_test(score, information, drifts(some), fitted) for some in (*zip(names), names)]
    return pd.DataFrame(rows, pd.Index([*names, ALL_TERMS], name="term"), ["chi2", "df", "p_value"])
